"""Noticing which files a user's tasks, primitives and agent read in a worker, since those decide behaviour too."""

import hashlib
import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from capgym.errors import InputError
from capgym.runs.provenance import is_installed
from capgym.source_files import data_folder
from capgym.workers.job import Job

SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/var/run/", "/usr/lib/", "/usr/share/")
BESIDE = "/../"
"""A file near one of the run's own is named from there, as in task.py/../meshes/mug.obj, so the folder may move."""
MISSING, WRITTEN = "missing", "written"
"""In place of a digest. A file that the run writes itself, such as a log or a cache, is no input."""

_read: dict[str, None] = {}
_written: set[str] = set()


def watch_files() -> None:
    """From now on, note each file that Python opens in this process."""
    sys.addaudithook(_note_opening)


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, is_write = arguments[0], bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
    elif event == "os.rename":
        path, is_write = arguments[1], True
    else:
        return
    # A descriptor has no name.
    with suppress(OSError, TypeError, ValueError):
        name = os.path.abspath(os.fsdecode(path))  # noqa: PTH100
        if not is_write:
            _read[name] = None
        elif not name.endswith(".pyc"):
            _written.add(name)


class DataFiles:
    """The digests of the files that this process has read, but for the job's own, which the job has digests of."""

    def __init__(self, job: Job) -> None:
        self._own = {job.here(path) for path in job.files}
        self._neighbours = {Path(path).name: Path(job.here(path)).parent for path in job.sources}
        self._names: dict[str, tuple[Path, list[str]]] = {}
        self._reported: dict[Path, tuple[int, int]] = {}
        """When each file had been modified, and its size."""
        self._lock = threading.Lock()

    def news(self) -> dict[str, str]:
        """The digest of each file that has been read, or has changed, since the last call."""
        digests: dict[str, str] = {}
        with self._lock:
            for opened in list(_read):
                if opened not in self._names:
                    self._names[opened] = self._names_of(opened)
                path, names = self._names[opened]
                if names and self._has_changed(path):
                    digests |= dict.fromkeys(names, WRITTEN if opened in _written else _digest(path))
        return digests

    def changes(self, known: dict[str, str]) -> list[str]:
        """Say which of the files that earlier episodes read are no longer as they were."""
        changed = set()
        for name, digest in known.items():
            neighbour, is_beside, rest = name.partition(BESIDE)
            # It then belongs to a task that is not being played now.
            if is_beside and neighbour not in self._neighbours:
                continue
            if digest == WRITTEN:
                continue
            path = self._neighbours[neighbour] / rest if is_beside else Path(name)
            if (now := _digest(path)) != digest:
                changed.add(f"{path}, which its episodes read, {'is missing' if now == MISSING else 'has changed'}")
        return sorted(changed)

    def _names_of(self, opened: str) -> tuple[Path, list[str]]:
        """The file, and the names under which a run knows it. It has none if it is no data of the user's."""
        with suppress(ValueError):
            opened = source_from_cache(opened) if opened.endswith(".pyc") else opened
        path = Path(opened)
        if opened.startswith(SYSTEM_FOLDERS) or is_installed(opened) or path.is_relative_to(data_folder()):
            return path, []
        if str(path.resolve()) in self._own:
            return path, []
        near = {name: folder for name, folder in self._neighbours.items() if path.is_relative_to(folder)}
        if near:
            return path, [f"{name}{BESIDE}{path.relative_to(folder)}" for name, folder in near.items()]
        # Caches and credentials live in the hidden folders of the home, and change by themselves.
        return path, [] if opened.startswith(f"{Path.home()}/.") else [opened]

    def _has_changed(self, path: Path) -> bool:
        if not path.is_file():
            return False
        status = path.stat()
        before, self._reported[path] = self._reported.get(path), (status.st_mtime_ns, status.st_size)
        return before != self._reported[path]


def add_digests(known: dict[str, str], reported: Mapping[str, str]) -> bool:
    """Add a worker's news to a run's digests, and return whether any were new. A changed file is an InputError."""
    for name, digest in reported.items():
        if WRITTEN not in (digest, known.get(name)) and known.get(name, digest) != digest:
            file = name.rpartition(BESIDE)[2]
            raise InputError(f"{file} has changed since the run began. Put it back, and run the same command.")
    news = {name: digest for name, digest in reported.items() if known.get(name) not in (digest, WRITTEN)}
    known |= news
    return bool(news)


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return MISSING
