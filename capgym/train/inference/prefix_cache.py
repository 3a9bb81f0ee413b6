"""What a model has already read. Each turn's context begins with the last one's, and reading it is most of the cost."""

from typing import Any

import numpy as np

from capgym.robots.pose import Array

MAX_BYTES, MAX_ENTRIES = 1 << 30, 256


class Prefixes:
    """The keys and values of recent sequences. It holds only while the weights do not change."""

    def __init__(self) -> None:
        self._entries: list[tuple[Array, Any]] = []
        """Token ids, and a tensor of layers x 2 x heads x tokens x width."""

    def clear(self) -> None:
        self._entries.clear()

    def longest(self, ids: list[int]) -> Any:
        """Of the longest known beginning that leaves a token to be read; or None."""
        wanted = np.array(ids[:-1])
        shares = [_shared(known, wanted) for known, _ in self._entries]
        return self._entries[int(np.argmax(shares))][1][..., : max(shares), :] if any(shares) else None

    def add(self, ids: list[int], states: Any) -> None:
        new = np.array(ids)
        self._entries = [*((old, each) for old, each in self._entries if _shared(old, new) < len(old)), (new, states)]
        while len(self._entries) > MAX_ENTRIES or sum(each.nbytes for _, each in self._entries) > MAX_BYTES:
            del self._entries[0]


def _shared(one: Array, other: Array) -> int:
    length = min(len(one), len(other))
    return int(np.append(one[:length] == other[:length], False).argmin())
