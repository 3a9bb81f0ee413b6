"""The journals of a run's unfinished episodes, as files in its folder."""

import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from capgym.errors import InputError
from capgym.records.layout import safe_name
from capgym.runs.journal import FORMAT, Journal
from capgym.stored import read_versioned, write_atomically

UNFINISHED = "unfinished"


class Journals:
    def __init__(self, run: Path) -> None:
        self._folder = run / UNFINISHED
        self._latest: dict[tuple[str, int], Journal] = {}

    def __bool__(self) -> bool:
        return any(self._folder.glob("*/*.json"))

    def read(self, task: str, seed: int) -> Journal | None:
        file = self._file(task, seed)
        if (task, seed) not in self._latest and file.exists():
            try:
                return read_versioned(file, Journal, FORMAT)
            except InputError as error:
                raise InputError(f"{error} Delete it, and that episode is played from its start.") from error
        return self._latest.get((task, seed))

    def write(self, task: str, seed: int, journal: Journal) -> None:
        """Keep an episode's journal. A full disk does not stop the episode, whose record has room set aside."""
        self._latest[task, seed] = journal
        with suppress(OSError):
            self._file(task, seed).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._file(task, seed), msgspec.json.encode(journal))

    def remove(self, task: str, seed: int) -> None:
        self._latest.pop((task, seed), None)
        file = self._file(task, seed)
        with suppress(OSError):
            file.unlink()
            file.parent.rmdir()
            self._folder.rmdir()

    def clear(self, task: str | None = None) -> None:
        """Forget one task's journals, or all."""
        shutil.rmtree(self._folder / safe_name(task) if task else self._folder, ignore_errors=True)

    def _file(self, task: str, seed: int) -> Path:
        return self._folder / safe_name(task) / f"{seed}.json"
