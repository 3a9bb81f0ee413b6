"""This module defines the Gymnasium spaces of an env's actions and observations.

Code and output may be any text. Gymnasium's own `Text` space has a fixed alphabet, and goes stale in the shared memory
of an asynchronous vector env. So there is a space `Unicode` here, with its own support for shared memory.
"""

import copy
import ctypes
import multiprocessing
import string
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import utils

from capgym.robots.rig import Rig

MAX_SAMPLE_LENGTH = 24
_ENCODING = "utf-32-le"
"""In this encoding each character is one 32-bit number."""


class Unicode(gymnasium.Space[str]):
    """This is the space of all strings of up to `max_length` characters."""

    def __init__(self, max_length: int, seed: int | np.random.Generator | None = None) -> None:
        self.max_length = max_length
        super().__init__(seed=seed)

    @property
    def is_np_flattenable(self) -> bool:
        """Return False, since a string has no fixed length as an array."""
        return False

    def sample(self, mask: None = None, probability: None = None) -> str:
        """Return a short random string, which may have a character from beyond ASCII."""
        length = self.np_random.integers(min(self.max_length, MAX_SAMPLE_LENGTH) + 1)
        return "".join(self.np_random.choice(list(string.ascii_lowercase + " °"), length))

    def contains(self, x: Any) -> bool:
        """Return whether `x` is a string that is not too long."""
        return isinstance(x, str) and len(x) <= self.max_length

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unicode) and other.max_length == self.max_length

    def __hash__(self) -> int:
        return hash(self.max_length)

    def __repr__(self) -> str:
        return f"Unicode({self.max_length})"


def observation_space(
    rig: Rig, camera_names: Sequence[str], image_size: int, max_text_length: int
) -> gymnasium.spaces.Dict:
    """Return the space of observations, each of which has a text and an RGB picture from each of the named cameras.

    The `rig` describes the robot's cameras, and gives each picture's size in pixels for the option `image_size`.
    """
    pictures: list[tuple[str, gymnasium.Space[Any]]] = []
    for name in camera_names:
        intrinsics = rig.intrinsics(name, image_size)
        pictures.append((name, copy.copy(_picture_space(intrinsics.height, intrinsics.width))))
    return gymnasium.spaces.Dict({"text": Unicode(max_text_length), "images": gymnasium.spaces.Dict(pictures)})


@lru_cache(maxsize=4)
def _picture_space(height: int, width: int) -> gymnasium.spaces.Box:
    """Return the space of RGB pictures. Its bounds take four times a picture's memory, so its copies share them."""
    return gymnasium.spaces.Box(0, 255, (height, width, 3), np.uint8)


class _SharedTexts(Sequence[str]):
    """This is a live view of each env's text in shared memory.

    A vector env reads its shared memory only once, and expects what it got to follow all later writes.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        row = self._rows[index]
        length = row[0]
        return row[1 : 1 + length].tobytes().decode(_ENCODING, "surrogatepass")

    def __deepcopy__(self, memo: dict[int, Any]) -> tuple[str, ...]:
        """Return the texts as they are now, since a copy must not follow later writes."""
        return tuple(self)


def _rows(space: Unicode, shared_memory: Any) -> np.ndarray:
    """Return the shared memory as one row for each env, which holds its text's length and then its code points."""
    return np.frombuffer(shared_memory.get_obj(), dtype="<u4").reshape(-1, space.max_length + 1)


@utils.create_shared_memory.register(Unicode)
def _create_shared_memory(space: Unicode, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return ctx.Array(ctypes.c_uint32, n * (space.max_length + 1))


@utils.read_from_shared_memory.register(Unicode)
def _read_from_shared_memory(space: Unicode, shared_memory: Any, n: int = 1) -> Any:
    return _SharedTexts(_rows(space, shared_memory))


@utils.write_to_shared_memory.register(Unicode)
def _write_to_shared_memory(space: Unicode, index: int, value: str, shared_memory: Any) -> None:
    row = _rows(space, shared_memory)[index]
    row[0] = len(value)
    row[1 : 1 + len(value)] = np.frombuffer(value.encode(_ENCODING, "surrogatepass"), dtype="<u4")
