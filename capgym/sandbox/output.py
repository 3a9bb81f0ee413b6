"""A turn's text, kept within a size."""

import re

# Control characters would let a policy redraw the terminal of whoever reads its output, or reorder a line.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
OMISSION_LENGTH = 64
"""An upper bound on the note that stands for what was left out."""


def printable(text: str) -> str:
    return _CONTROL.sub("?", text.replace("\r\n", "\n").replace("\r", "\n"))


class Output:
    """Keeps the head and the tail of what is written to it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head, self._tail = bytearray(), bytearray()
        self._total = 0

    def write(self, data: bytes) -> None:
        self._total += len(data)
        room = self._limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(len(self._tail) - (self._limit - self._limit // 2), 0)]

    def write_line(self, text: str) -> None:
        if self._total and not (self._tail or self._head).endswith(b"\n"):
            self.write(b"\n")
        self.write(text.rstrip("\n").encode(errors="replace") + b"\n")

    def text(self) -> str:
        if self._total <= self._limit:
            return printable((self._head + self._tail).decode(errors="ignore"))
        # The note takes its room from the head, so the whole stays within the limit.
        head = self._head[:-OMISSION_LENGTH]
        note = f"\n[... {self._total - len(head) - len(self._tail)} bytes left out ...]\n"
        return printable(head.decode(errors="ignore") + note + self._tail.decode(errors="ignore"))
