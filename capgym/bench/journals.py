"""This module keeps the journals of a run's unfinished episodes, as files in its folder.

A journal holds the turns that an episode has played, each a piece of the agent's code with what came of it. The episode
can go on from there after an interruption, or after a failure of the infrastructure.
"""

import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from capgym.errors import InputError
from capgym.records.layout import safe_name
from capgym.runs.journal import FORMAT, Journal
from capgym.stored import read_versioned, write_atomically

UNFINISHED_FOLDER = "unfinished"


class Journals:
    """This keeps each journal in memory, and in the file `unfinished/TASK/SEED.json` of the run's folder."""

    def __init__(self, run: Path) -> None:
        self._folder = run / UNFINISHED_FOLDER
        self._in_memory: dict[tuple[str, int], Journal] = {}

    def exist(self) -> bool:
        """Return whether the folder holds any journal."""
        return any(self._folder.glob("*/*.json"))

    def read(self, task: str, seed: int) -> Journal | None:
        """Return an episode's journal, or None if it has none."""
        if (task, seed) in self._in_memory:
            return self._in_memory[task, seed]
        file = self._file(task, seed)
        if not file.exists():
            return None
        try:
            return read_versioned(file, Journal, FORMAT)
        except InputError as error:
            raise InputError(f"{error} Delete it, and that episode is played from its start.") from error

    def write(self, task: str, seed: int, journal: Journal) -> None:
        """Keep an episode's journal, in memory and if possible in its file.

        If the file cannot be written, as on a full disk, any older one stays, and a later process goes on from that.
        """
        self._in_memory[task, seed] = journal
        file = self._file(task, seed)
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, msgspec.json.encode(journal))

    def remove(self, task: str, seed: int) -> None:
        """Forget the journal of an episode that has ended, and remove the folders that this leaves empty."""
        self._in_memory.pop((task, seed), None)
        file = self._file(task, seed)
        with suppress(OSError):
            file.unlink()
            # A folder that still holds other journals raises here, and stays.
            file.parent.rmdir()
            self._folder.rmdir()

    def clear(self, task: str | None = None) -> None:
        """Delete the files of one task's journals, or of all. Call this before any `write`, since memory is kept."""
        folder = self._folder / safe_name(task) if task else self._folder
        shutil.rmtree(folder, ignore_errors=True)

    def _file(self, task: str, seed: int) -> Path:
        return self._folder / safe_name(task) / f"{seed}.json"
