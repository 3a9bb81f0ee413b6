"""This module manages a benchmark run's folder: its lock, its manifest, and its episodes' records.

The manifest says what the run was asked to play, and with which setup: the agent, the options and the software. The job
is the same run as its worker processes get it. A journal holds the turns of an unfinished episode, from which it can go
on. An episode is judged if it is a success or a failure, and not an error of the infrastructure.
"""

import errno
import fcntl
import math
import os
import shutil
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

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
"""This much disk is set aside for each episode in flight, so that a full disk loses nothing that has been paid for."""
MAX_RESERVE_BYTES = 256 << 20

Verifier: TypeAlias = Callable[[Verify], list[str]]
"""This function has a worker check a run's data files and scenes, and returns a sentence for each change."""


class Store:
    """This is the one writer of a run's folder, and stores each episode whole or not at all.

    It holds the folder's lock until it is closed. The kernel lets go of that however the process ends.

    Attributes:
        folder: The run's folder.
        manifest: What the run was asked to do, or None for a new run before `begin`.
        journals: The journals of the unfinished episodes.
        has_been_full: Whether `add` has found the disk full, and so has given up the reserve.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journals = Journals(folder)
        self.has_been_full = False
        self._scratch = folder / SCRATCH_FOLDER
        self._reserve = self._scratch / "reserve"
        self._is_new_folder = not folder.exists()
        with writing_in(folder):
            self._refuse_other_contents()
            self._lock_file = (folder / LOCK_FILE).open("a+b", buffering=0)
        try:
            self._take_lock()
            self.manifest = read_manifest(folder)
        except BaseException:
            self._lock_file.close()
            raise
        shutil.rmtree(self._scratch, ignore_errors=True)

    def begin(
        self, setup: Setup, job: Job, seeds: Mapping[str, Sequence[int]], concurrency: int, verify: Verifier
    ) -> Results:
        """Add the job's tasks and seeds to the manifest, and return the results of what has been played so far.

        Call this once, before anything is stored. `seeds` are by task, and `concurrency` is the number of episodes in
        flight, for which disk is reserved.

        More tasks and seeds may join a run. Once an episode has been judged, a change of a setting, a task or a file
        that could alter a score raises an InputError.
        """
        manifest = self.manifest or BenchmarkManifest(setup=setup, tasks={}, seeds={})
        results = read_results(self.folder, manifest)
        self._reconcile(manifest, results, setup, job, verify)

        manifest.tasks |= job.task_digests
        if not results.task_versions:
            # No record that can be read has been judged, so the run starts afresh. If there is one that cannot be read,
            # `_reconcile` has already refused other settings.
            manifest.format = FORMAT
            manifest.setup = setup
            manifest.seeds = {}
        # The way in which the agent's model is reached, such as its number of retries, may have changed.
        manifest.setup.agent = setup.agent
        for task in job.tasks:
            manifest.seeds[task] = sorted({*manifest.seeds.get(task, ()), *seeds[task]})
        # Only a task with a fixed list of initial states has a count of them.
        manifest.starts |= {task: count for task, count in job.starts.items() if count}
        self._scratch.mkdir()
        self._save_manifest(manifest)
        self._set_aside_reserve(concurrency)

        results.setup = manifest.setup
        results.planned = manifest.episode_count
        results.task_digests |= manifest.tasks
        # These are the tasks of which two of the run's seeds give the same initial state.
        results.repeating = manifest.repeating
        return results

    def add(self, episode: Episode, files: Mapping[str, bytes], *, replaces_an_error: bool) -> None:
        """Store an episode with its files, using the reserve if the disk is full.

        A record that is in its place is deleted if it `replaces_an_error`. Otherwise that record is one that could not
        be read, and it is kept under `damaged/`.
        """
        try:
            self._write_record(episode, files, replaces_an_error)
        except OSError as error:
            if self.has_been_full or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.has_been_full = True
            self.free_reserve()
            self._write_record(episode, files, replaces_an_error)

    def note_data_files(self, digests: Mapping[str, str]) -> None:
        """Remember the files that a worker has read, and raise an InputError if one is not as it was earlier."""
        assert self.manifest is not None
        if add_digests(self.manifest.data_files, digests):
            self._save_manifest(self.manifest)

    def free_reserve(self) -> None:
        """Give back the room on the disk that was set aside."""
        self._reserve.unlink(missing_ok=True)

    def close(self) -> None:
        """Let go of the lock. A folder that was made for a run which never began is removed."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        if self.manifest is None and self._is_new_folder:
            with suppress(OSError):
                (self.folder / LOCK_FILE).unlink()
                self.folder.rmdir()
        self._lock_file.close()

    def _refuse_other_contents(self) -> None:
        """Raise an InputError if the folder is no benchmark run's, and holds files that one would overwrite."""
        if (self.folder / MANIFEST_FILE).exists():
            return
        for name in (*REPORT_FILES, EPISODES_FOLDER):
            if (self.folder / name).exists():
                raise InputError(
                    f"{self.folder} has {name} and no {MANIFEST_FILE}: it is no benchmark run. Choose another."
                )

    def _take_lock(self) -> None:
        """Lock the folder, and write into the lock's file who holds it, for the message that a second run gets."""
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.pread(self._lock_file.fileno(), 200, 0).decode(errors="replace")
            raise InputError(f"{self.folder} is in use by another run ({holder or 'just starting'}).") from None
        with suppress(OSError):
            self._lock_file.truncate(0)
            self._lock_file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())

    def _reconcile(
        self, manifest: BenchmarkManifest, results: Results, setup: Setup, job: Job, verify: Verifier
    ) -> None:
        """Refuse a change that would mix unlike scores, and drop any unfinished episode that a change has outdated."""
        # `task_versions` has only the tasks of which an episode has been judged. A record that cannot be read may have
        # been judged too.
        has_scores = bool(results.task_versions or results.unreadable)
        has_progress = has_scores or self.journals.exist()
        differences = _differences(manifest, results, setup, job)
        if has_progress and not differences:
            differences = verify(Verify(setup.renderer, manifest.data_files, _scenes_to_verify(results, job)))
        if differences and has_scores:
            raise InputError(
                f"{self.folder} holds a run with other settings: {'; '.join(differences)}. Choose another folder."
            )
        if differences or not has_progress:
            self.journals.clear()
            manifest.data_files = {}
        for task, digest in job.task_digests.items():
            if manifest.tasks.get(task, digest) != digest:
                self.journals.clear(task)

    def _set_aside_reserve(self, concurrency: int) -> None:
        """Write a file that takes up room for the episodes in flight and the report, as far as the disk allows."""
        with suppress(OSError), self._reserve.open("wb") as file:
            free_bytes = shutil.disk_usage(self.folder).free
            size = min(RESERVE_BYTES * (concurrency + 1), MAX_RESERVE_BYTES, free_bytes // 2)
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.write(bytes(size))

    def _save_manifest(self, manifest: BenchmarkManifest) -> None:
        # It is written in the scratch folder, so that a kill leaves no partial file at the top of the run.
        write_atomically(self._scratch / MANIFEST_FILE, to_json(manifest), sync=True)
        (self._scratch / MANIFEST_FILE).replace(self.folder / MANIFEST_FILE)
        self.manifest = manifest

    def _write_record(self, episode: Episode, files: Mapping[str, bytes], replaces_an_error: bool) -> None:
        """Write a record in the scratch folder, move aside any that is in its place, and move the new one there."""
        shutil.rmtree(self._scratch / "new", ignore_errors=True)
        writer = EpisodeWriter(self._scratch / "new")
        for name, content in files.items():
            writer.add_file(name, content)
        writer.write_episode(episode)

        destination = episode_folder(self.folder, episode.task, episode.seed)
        replaced = self._scratch / "old"
        if destination.exists() and replaces_an_error:
            destination.rename(replaced)
        elif destination.exists():
            damaged = self.folder / DAMAGED_FOLDER
            damaged.mkdir(exist_ok=True)
            destination.rename(damaged / f"{destination.parent.name}-{destination.name}-{os.getpid()}")
        writer.move_to(destination)
        shutil.rmtree(replaced, ignore_errors=True)


def _differences(manifest: BenchmarkManifest, results: Results, setup: Setup, job: Job) -> list[str]:
    """Say how the settings, and the tasks that have been judged, differ from those in the folder."""
    differences = setup.differences(manifest.setup, "{} is {} now, and was {}")
    # The timeout of the model's replies may change, unless the old or the new one would have cut off an earlier reply.
    timeout = setup.timeout
    old_timeout = manifest.setup.timeout
    longest = results.longest_reply_seconds
    if timeout and old_timeout and timeout != old_timeout and longest >= min(timeout, old_timeout):
        differences.append(
            f"the timeout is {timeout:g} s now, and was {old_timeout:g} s, and a reply ran for {longest:g} s"
        )
    for task, old_version in results.task_versions.items():
        if task not in job.tasks:
            continue
        digest = job.task_digests[task]
        if job.task_versions[task] != old_version:
            differences.append(f"{task} is version {job.task_versions[task]} now, and was version {old_version}")
        elif manifest.tasks.get(task, digest) != digest:
            differences.append(f"the code or data of {task} has changed")
    return differences


def _scenes_to_verify(results: Results, job: Job) -> dict[tuple[str, int], str]:
    """Return the scenes' digests of an evenly spread sample of each task's judged episodes, by task and seed."""
    with_digests = [score for score in results.scores if score.is_judged and score.scene_digest]
    scenes = {}
    for task in job.tasks:
        scores = [score for score in with_digests if score.task == task]
        stride = max(math.ceil(len(scores) / VERIFIED_SCENES), 1)
        for score in scores[::stride]:
            scenes[task, score.seed] = score.scene_digest
    return scenes
