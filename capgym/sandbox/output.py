"""This module collects the text that a turn of policy code prints, within a size limit, and makes it safe to show.

The policy is the language model that controls the robot, and a turn is one block of its Python, which is not trusted.
"""

import re

# With these characters a policy could redraw the terminal of whoever reads its output, or reorder a line.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
MAX_OMISSION_NOTE_BYTES = 64
"""The note that stands for the omitted middle of a long output is never longer than this."""


def printable(text: str) -> str:
    """Return `text` with plain newlines, and with "?" for every other control character but the tab."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL_CHARACTERS.sub("?", text)


class OutputBuffer:
    """This keeps the head and the tail of what is written to it, and never holds more than `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head_limit = limit // 2
        self._tail_limit = limit - self._head_limit
        self._head = bytearray()
        self._tail = bytearray()
        self._written_bytes = 0

    def write(self, data: bytes) -> None:
        """Append some bytes. Once the buffer is full, the oldest bytes of the tail are dropped."""
        self._written_bytes += len(data)
        room_in_head = self._head_limit - len(self._head)
        self._head += data[:room_in_head]
        self._tail += data[room_in_head:]
        excess = max(len(self._tail) - self._tail_limit, 0)
        del self._tail[:excess]

    def write_line(self, text: str) -> None:
        """Append `text` as a line of its own, even if the policy left its last line unfinished."""
        latest_bytes = self._tail or self._head
        if self._written_bytes and not latest_bytes.endswith(b"\n"):
            self.write(b"\n")
        self.write(text.rstrip("\n").encode(errors="replace") + b"\n")

    def text(self) -> str:
        """Return what was kept as printable text, with a note in place of anything that was dropped."""
        if self._written_bytes <= self._limit:
            return printable((self._head + self._tail).decode(errors="ignore"))
        # The note takes its room from the head, so that the whole stays within any limit of twice its size or more.
        head = self._head[:-MAX_OMISSION_NOTE_BYTES]
        omitted_bytes = self._written_bytes - len(head) - len(self._tail)
        note = f"\n[... {omitted_bytes} bytes left out ...]\n"
        return printable(head.decode(errors="ignore") + note + self._tail.decode(errors="ignore"))
