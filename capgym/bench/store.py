"""A benchmark run's folder: who may use it, what it is for, and its episodes, each stored whole or not at all."""

import errno
import fcntl
import os
import shutil
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from capgym.bench.job import Job
from capgym.errors import InputError
from capgym.runs.episode import DAMAGED, EPISODE_FILE, EPISODES, SCRATCH, Episode, episode_folder
from capgym.runs.report import OUTPUTS
from capgym.runs.results import Results, read_results
from capgym.runs.setup import SETUP_FILE, Plan, Setup, read_plan
from capgym.stored import to_json, writing_in

LOCK_FILE = ".capgym-lock"
RESERVE_BYTES = 2 << 20
"""For each episode in flight. It is given up when the disk is full, so that what has been paid for is still stored."""
MAX_RESERVE_BYTES = 256 << 20


class Store:
    """It holds the folder's lock until it is closed. The kernel lets go of that however the process ends."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._scratch, self._is_new = folder, folder / SCRATCH, not folder.exists()
        self.full = False
        """Whether the disk has been full."""
        with writing_in(folder):
            if not (folder / SETUP_FILE).exists() and (
                taken := [n for n in (*OUTPUTS, EPISODES) if (folder / n).exists()]
            ):
                raise InputError(
                    f"{folder} has {taken[0]} and no {SETUP_FILE}: it is no benchmark run. Choose another."
                )
            self._lock = (folder / LOCK_FILE).open("a+b", buffering=0)
        try:
            self._take_lock()
            self.plan = read_plan(folder)
        except BaseException:
            self._lock.close()
            raise
        shutil.rmtree(self._scratch, ignore_errors=True)

    def begin(self, setup: Setup, job: Job, seeds: Mapping[str, Sequence[int]], in_flight: int) -> Results:
        """What has been played so far. More tasks and seeds may join a run, and nothing else may change,
        unless nothing has been judged under it."""
        plan, tasks = self.plan or Plan(setup=setup, tasks={}, seeds={}), job.task_digests
        results = read_results(self.folder, plan)
        judged = {score.task for score in results.scores if score.outcome != "error"}
        differences = setup.differences(plan.setup, "{} is {} now, and was {}") if judged or results.unreadable else []
        changed = (task for task, now in tasks.items() if task in judged and plan.tasks.get(task, now) != now)
        differences += [f"the code or data of {task} has changed" for task in changed]
        if differences:
            raise InputError(
                f"{self.folder} holds a run with other settings: {'; '.join(differences)}. Choose another folder."
            )
        plan.tasks |= tasks
        if not judged:
            plan.setup, plan.seeds = setup, {}
        plan.seeds |= {task: sorted({*plan.seeds.get(task, ()), *seeds[task]}) for task in tasks}
        plan.starts |= {task: count for task, count in job.starts.items() if count}
        self._scratch.mkdir()
        _write(self._scratch / SETUP_FILE, to_json(plan))
        (self._scratch / SETUP_FILE).replace(self.folder / SETUP_FILE)
        self.plan = plan
        with suppress(OSError), (self._scratch / "reserve").open("wb") as reserve:
            size = min(RESERVE_BYTES * (in_flight + 1), MAX_RESERVE_BYTES, shutil.disk_usage(self.folder).free // 2)
            os.posix_fallocate(reserve.fileno(), 0, size) if hasattr(os, "posix_fallocate") else reserve.write(
                bytes(size)
            )
        results.setup, results.planned = plan.setup, sum(map(len, plan.seeds.values()))
        results.task_digests |= plan.tasks
        results.repeating = plan.repeating
        return results

    def add(self, episode: Episode, files: Mapping[str, bytes], *, replaces_an_error: bool) -> None:
        """Any other record that is in its place could not be read, and is kept under damaged/."""
        try:
            self._add(episode, files, replaces_an_error)
        except OSError as error:
            if self.full or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.full = True
            self.free_reserve()
            self._add(episode, files, replaces_an_error)

    def free_reserve(self) -> None:
        (self._scratch / "reserve").unlink(missing_ok=True)

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        if self.plan is None and self._is_new:
            with suppress(OSError):
                (self.folder / LOCK_FILE).unlink()
                self.folder.rmdir()
        self._lock.close()

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.pread(self._lock.fileno(), 200, 0).decode(errors="replace")
            raise InputError(f"{self.folder} is in use by another run ({holder or 'just starting'}).") from None
        with suppress(OSError):
            self._lock.truncate(0)
            self._lock.write(f"process {os.getpid()} on {socket.gethostname()}".encode())

    def _add(self, episode: Episode, files: Mapping[str, bytes], replaces_an_error: bool) -> None:
        new, old, place = (
            self._scratch / "new",
            self._scratch / "old",
            episode_folder(self.folder, episode.task, episode.seed),
        )
        shutil.rmtree(new, ignore_errors=True)
        new.mkdir()
        for name, content in files.items():
            (new / Path(name).name).write_bytes(content)
        _write(new / EPISODE_FILE, to_json(episode))
        place.parent.mkdir(parents=True, exist_ok=True)
        if place.exists():
            kept = self.folder / DAMAGED / f"{place.parent.name}-{place.name}-{os.getpid()}"
            if not replaces_an_error:
                kept.parent.mkdir(exist_ok=True)
            place.rename(old if replaces_an_error else kept)
        new.rename(place)
        shutil.rmtree(old, ignore_errors=True)


def _write(path: Path, content: bytes) -> None:
    """Through to the disk, so that a name never leads to an empty file after a power cut."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
