"""This module notices which files a user's tasks, primitives and agent read in a worker.

Such a file, a mesh or a table of settings for example, decides an episode as much as the code does. So a run keeps a
digest of each, and refuses to mix episodes from before and after a change. Only what Python opens is seen, and not
what compiled code reads by itself.

Primitives are the functions that an agent's code may call. The job is the run as a worker process gets it. It carries
the files that the user named, whose digests the run has already.
"""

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
"""A file in or below the folder of one that the user named is known by its path from there, so the folder may move.

An example is task.py/../meshes/mug.obj.
"""
MISSING = "missing"
"""This stands in place of the digest of a file that cannot be read."""
WRITTEN = "written"
"""This stands in place of the digest of a file that the run writes itself. A log or a cache is no input."""

_read_paths: dict[str, None] = {}
_written_paths: set[str] = set()


def watch_files() -> None:
    """From now on, note each file that Python opens in this process."""
    sys.addaudithook(_note_audit_event)


def _note_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        is_write = bool(flags & (os.O_WRONLY | os.O_RDWR))
    elif event == "os.rename":
        # The destination counts as written.
        path = arguments[1]
        is_write = True
    else:
        return
    # A file that is opened by its descriptor has no path.
    with suppress(OSError, TypeError, ValueError):
        absolute_path = os.path.abspath(os.fsdecode(path))  # noqa: PTH100
        if not is_write:
            _read_paths[absolute_path] = None
        # Python writes such a cache for each module that it imports, which does not make the module an output.
        elif not absolute_path.endswith(".pyc"):
            _written_paths.add(absolute_path)


class DataFiles:
    """This reports the digests of the files that this process has read, apart from those that the job carries."""

    def __init__(self, job: Job) -> None:
        self._job_files = {job.local_path(path) for path in job.files}
        self._folder_by_source = {Path(path).name: Path(job.local_path(path)).parent for path in job.sources}
        """This gives the folder of each file that the user named, by that file's name."""
        self._identities: dict[str, tuple[Path, list[str]]] = {}
        """This caches `_identify` for each path that was opened."""
        self._reported: dict[Path, tuple[int, int]] = {}
        """This holds each file's time of modification and its size, as they were when it was last reported."""
        self._lock = threading.Lock()

    def new_digests(self) -> dict[str, str]:
        """Return the digest of each file that has first been read, or has changed, since the last call.

        Any thread may call this. A change is noticed by the file's time or size, and a deleted file is not reported.
        """
        digests: dict[str, str] = {}
        with self._lock:
            for opened in list(_read_paths):
                if opened not in self._identities:
                    self._identities[opened] = self._identify(opened)
                path, names = self._identities[opened]
                if names and self._note_version(path):
                    digest = WRITTEN if opened in _written_paths else _digest(path)
                    digests |= dict.fromkeys(names, digest)
        return digests

    def changes(self, known_digests: dict[str, str]) -> list[str]:
        """Say which of the files that earlier episodes read are no longer as they were."""
        changes = set()
        for name, known_digest in known_digests.items():
            path = self._path_of(name)
            if path is None or known_digest == WRITTEN:
                continue
            digest = _digest(path)
            if digest != known_digest:
                what = "is missing" if digest == MISSING else "has changed"
                changes.add(f"{path}, which its episodes read, {what}")
        return sorted(changes)

    def _path_of(self, name: str) -> Path | None:
        """Return the file that a run knows by this name, or None if it lies beside a task that is not played now."""
        if BESIDE not in name:
            return Path(name)
        source, _, relative_path = name.partition(BESIDE)
        if source not in self._folder_by_source:
            return None
        return self._folder_by_source[source] / relative_path

    def _identify(self, opened: str) -> tuple[Path, list[str]]:
        """Return the file behind an opened path, with a run's names for it, or none if it is not to be tracked."""
        # An import that reads the cached bytecode stands for its source file.
        if opened.endswith(".pyc"):
            with suppress(ValueError):
                opened = source_from_cache(opened)
        path = Path(opened)
        if opened.startswith(SYSTEM_FOLDERS) or is_installed(opened) or path.is_relative_to(data_folder()):
            return path, []
        if str(path.resolve()) in self._job_files:
            return path, []
        relative_names = [
            f"{source}{BESIDE}{path.relative_to(folder)}"
            for source, folder in self._folder_by_source.items()
            if path.is_relative_to(folder)
        ]
        if relative_names:
            return path, relative_names
        # Caches and credentials live in the home's hidden folders, and change by themselves.
        if opened.startswith(f"{Path.home()}/."):
            return path, []
        return path, [opened]

    def _note_version(self, path: Path) -> bool:
        """Note a file's time and size, and return whether they are new."""
        if not path.is_file():
            return False
        status = path.stat()
        version = (status.st_mtime_ns, status.st_size)
        is_new = self._reported.get(path) != version
        self._reported[path] = version
        return is_new


def add_digests(known: dict[str, str], reported: Mapping[str, str]) -> bool:
    """Add the digests that a worker has `reported` to those `known` to the run, and return whether any was new.

    A file that has changed since the run first read it raises an InputError, and then nothing is added.
    """
    new_digests = {}
    for name, digest in reported.items():
        if known.get(name) in (digest, WRITTEN):
            continue
        if name in known and digest != WRITTEN:
            _, _, file = name.rpartition(BESIDE)
            raise InputError(f"{file} has changed since the run began. Put it back, and run the same command.")
        new_digests[name] = digest
    known.update(new_digests)
    return bool(new_digests)


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return MISSING
