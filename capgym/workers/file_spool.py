"""This module keeps the files of an episode that is being played, until they are sent to the run at its end.

A worker may have dozens of episodes in flight, and each turn of each adds pictures. So all but the first few go to a
temporary file, and not into memory.
"""

from tempfile import SpooledTemporaryFile

MAX_BYTES_IN_MEMORY = 1 << 20


class FileSpool:
    """This collects files by their names. Close it when they have been read."""

    def __init__(self) -> None:
        self._contents = SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        self._sizes: list[tuple[str, int]] = []

    def add(self, name: str, content: bytes) -> None:
        """Keep one more file."""
        self._contents.write(content)
        self._sizes.append((name, len(content)))

    def read(self) -> dict[str, bytes]:
        """Return the content of each file."""
        self._contents.seek(0)
        return {name: self._contents.read(size) for name, size in self._sizes}

    def close(self) -> None:
        """Delete what was kept."""
        self._contents.close()
