"""A space for any text. Gymnasium's own has a fixed alphabet, and goes stale in shared memory."""

import ctypes
import multiprocessing
import string
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import utils

SAMPLE_LENGTH = 24
_CODEC = ("utf-32-le", "surrogatepass")


class Unicode(gymnasium.Space[str]):
    """All strings of up to `max_length` characters."""

    def __init__(self, max_length: int, seed: int | np.random.Generator | None = None) -> None:
        self.max_length = max_length
        super().__init__(seed=seed)

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: None = None, probability: None = None) -> str:
        length = self.np_random.integers(min(self.max_length, SAMPLE_LENGTH) + 1)
        return "".join(self.np_random.choice(list(string.ascii_lowercase + " °"), length))

    def contains(self, x: Any) -> bool:
        return isinstance(x, str) and len(x) <= self.max_length

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unicode) and other.max_length == self.max_length

    def __hash__(self) -> int:
        return hash(self.max_length)

    def __repr__(self) -> str:
        return f"Unicode({self.max_length})"


class _SharedTexts(Sequence[str]):
    """A live view. The async env reads shared memory only once, and expects what it got to follow the writes."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        row = self._rows[index]
        return row[1 : 1 + row[0]].tobytes().decode(*_CODEC)

    def __deepcopy__(self, memo: dict[int, Any]) -> tuple[str, ...]:
        return tuple(self)


def _rows(space: Unicode, memory: Any) -> np.ndarray:
    """For each env, its text's length and then its code points."""
    return np.frombuffer(memory.get_obj(), dtype="<u4").reshape(-1, space.max_length + 1)


@utils.create_shared_memory.register(Unicode)
def _create(space: Unicode, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return ctx.Array(ctypes.c_uint32, n * (space.max_length + 1))


@utils.read_from_shared_memory.register(Unicode)
def _read(space: Unicode, shared_memory: Any, n: int = 1) -> Any:
    return _SharedTexts(_rows(space, shared_memory))


@utils.write_to_shared_memory.register(Unicode)
def _write(space: Unicode, index: int, value: str, shared_memory: Any) -> None:
    row = _rows(space, shared_memory)[index]
    row[0], row[1 : 1 + len(value)] = len(value), np.frombuffer(value.encode(*_CODEC), dtype="<u4")
