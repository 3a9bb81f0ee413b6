"""A benchmark run's folder: who may use it, what it is for, and its episodes, each stored whole or not at all."""

import errno
import fcntl
import math
import os
import shutil
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from capgym.bench.journals import Journals
from capgym.errors import InputError
from capgym.records.episode import Episode
from capgym.records.episode_writer import EpisodeWriter
from capgym.records.layout import DAMAGED_FOLDER, EPISODES_FOLDER, SCRATCH_FOLDER, episode_folder
from capgym.records.manifest import FORMAT, MANIFEST_FILE, BenchmarkManifest, read_manifest
from capgym.records.results import Results, read_results
from capgym.records.setup import Setup
from capgym.report.run_report import REPORT_FILES
from capgym.stored import to_json, write_atomically, writing_in
from capgym.workers.data_files import add_digests
from capgym.workers.job import Job
from capgym.workers.requests import VERIFIED_SCENES, Verify

LOCK_FILE = ".capgym-lock"
RESERVE_BYTES = 2 << 20
"""For each episode in flight. It is given up when the disk is full, so that what has been paid for is still stored."""
MAX_RESERVE_BYTES = 256 << 20

Verifier = Callable[[Verify], list[str]]


class Store:
    """It holds the folder's lock until it is closed. The kernel lets go of that however the process ends."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._scratch, self._is_new = folder, folder / SCRATCH_FOLDER, not folder.exists()
        self.journals = Journals(folder)
        self.full = False
        """Whether the disk has been full."""
        with writing_in(folder):
            if not (folder / MANIFEST_FILE).exists() and (
                taken := [n for n in (*REPORT_FILES, EPISODES_FOLDER) if (folder / n).exists()]
            ):
                raise InputError(
                    f"{folder} has {taken[0]} and no {MANIFEST_FILE}: it is no benchmark run. Choose another."
                )
            self._lock = (folder / LOCK_FILE).open("a+b", buffering=0)
        try:
            self._take_lock()
            self.plan = read_manifest(folder)
        except BaseException:
            self._lock.close()
            raise
        shutil.rmtree(self._scratch, ignore_errors=True)

    def begin(
        self, setup: Setup, job: Job, seeds: Mapping[str, Sequence[int]], in_flight: int, verify: Verifier
    ) -> Results:
        """Return what has been played so far.

        More tasks and seeds may join a run. Nothing else may change, unless nothing has been judged under it.
        """
        plan, tasks = self.plan or BenchmarkManifest(setup=setup, tasks={}, seeds={}), job.task_digests
        results = read_results(self.folder, plan)
        is_bound = bool(results.task_versions or results.unreadable)
        differences = _differences(plan, results, setup, job)
        if not differences and (is_bound or self.journals):
            differences = verify(Verify(setup.renderer, plan.data_files, _scenes_to_verify(results, job)))
        if differences and is_bound:
            raise InputError(
                f"{self.folder} holds a run with other settings: {'; '.join(differences)}. Choose another folder."
            )
        if differences or not (is_bound or self.journals):
            self.journals.clear()
            plan.data_files = {}
        for task in (task for task, digest in tasks.items() if plan.tasks.get(task, digest) != digest):
            self.journals.clear(task)
        plan.tasks |= tasks
        if not results.task_versions:
            plan.format, plan.setup, plan.seeds = FORMAT, setup, {}
        plan.setup.agent = setup.agent
        plan.seeds |= {task: sorted({*plan.seeds.get(task, ()), *seeds[task]}) for task in tasks}
        plan.starts |= {task: count for task, count in job.starts.items() if count}
        self._scratch.mkdir()
        self._save(plan)
        with suppress(OSError), (self._scratch / "reserve").open("wb") as reserve:
            size = min(RESERVE_BYTES * (in_flight + 1), MAX_RESERVE_BYTES, shutil.disk_usage(self.folder).free // 2)
            os.posix_fallocate(reserve.fileno(), 0, size) if hasattr(os, "posix_fallocate") else reserve.write(
                bytes(size)
            )
        results.setup, results.planned = plan.setup, plan.episode_count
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

    def note_data_files(self, digests: Mapping[str, str]) -> None:
        """Remember the files that a worker has read. It raises InputError if one is not as it was earlier."""
        assert self.plan is not None
        if add_digests(self.plan.data_files, digests):
            self._save(self.plan)

    def free_reserve(self) -> None:
        (self._scratch / "reserve").unlink(missing_ok=True)

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        if self.plan is None and self._is_new:
            with suppress(OSError):
                (self.folder / LOCK_FILE).unlink()
                self.folder.rmdir()
        self._lock.close()

    def _save(self, plan: BenchmarkManifest) -> None:
        write_atomically(self._scratch / MANIFEST_FILE, to_json(plan), sync=True)
        (self._scratch / MANIFEST_FILE).replace(self.folder / MANIFEST_FILE)
        self.plan = plan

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
        writer = EpisodeWriter(new)
        for name, content in files.items():
            writer.add_file(name, content)
        writer.write_episode(episode)
        if place.exists():
            kept = self.folder / DAMAGED_FOLDER / f"{place.parent.name}-{place.name}-{os.getpid()}"
            if not replaces_an_error:
                kept.parent.mkdir(exist_ok=True)
            place.rename(old if replaces_an_error else kept)
        writer.move_to(place)
        shutil.rmtree(old, ignore_errors=True)


def _differences(plan: BenchmarkManifest, results: Results, setup: Setup, job: Job) -> list[str]:
    """How the settings and the judged tasks differ from those that the folder has."""
    differences = setup.differences(plan.setup, "{} is {} now, and was {}")
    now, before = setup.timeout, plan.setup.timeout
    if now and before and now != before and results.longest_reply_seconds >= min(now, before):
        longest = results.longest_reply_seconds
        differences.append(f"the timeout is {now:g} s now, and was {before:g} s, and a reply ran for {longest:g} s")
    for task, version in results.task_versions.items():
        if job.task_versions.get(task, version) != version:
            differences.append(f"{task} is version {job.task_versions[task]} now, and was version {version}")
        elif task in job.tasks and plan.tasks.get(task, job.task_digests[task]) != job.task_digests[task]:
            differences.append(f"the code or data of {task} has changed")
    return differences


def _scenes_to_verify(results: Results, job: Job) -> dict[tuple[str, int], str]:
    scenes: dict[tuple[str, int], str] = {}
    described = [score for score in results.scores if score.is_judged and score.scene_digest]
    for task in job.tasks:
        scores = [score for score in described if score.task == task]
        stride = max(math.ceil(len(scores) / VERIFIED_SCENES), 1)
        scenes |= {(task, score.seed): score.scene_digest for score in scores[::stride]}
    return scenes
