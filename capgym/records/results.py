"""This module gathers a run's results from the records in its folder.

A score is the short summary of one episode, and a tally sums up many. An episode is judged if it is a success or a
failure, and not an error of the infrastructure or a robot's trial with no verdict.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from capgym.errors import InputError, unknown_name
from capgym.records.episode import Episode, load_episode
from capgym.records.layout import EPISODE_FILE, EPISODES_FOLDER, episode_folder
from capgym.records.manifest import BenchmarkManifest, read_manifest
from capgym.records.scores import Score, Tally
from capgym.records.setup import Setup


@dataclass(eq=False)
class Results:
    """This holds one score for each episode of a run, and reads an episode's whole record when it is asked for.

    Attributes:
        folder: The run's folder.
        setup: What all its episodes were played with.
        task_digests: Each task's id, with a digest of its data files, and of its code if it is not built in.
        planned: How many episodes were asked for. It is 0 for a folder that was read without a manifest.
        unreadable: The folder of each record that had to be left out, with what is wrong with it.
        versions: For each library, every version that any episode ran on.
        repeating: Each task of which two seeds give the same initial state, with the number of states that it has.
        task_versions: The version of each task of which an episode has been judged.
        answered_by: For each model that was asked for, the name under which its server answered.
        longest_reply_seconds: The longest time that a streamed reply took in a judged episode.
    """

    folder: Path
    setup: Setup
    task_digests: dict[str, str]
    planned: int = 0
    unreadable: dict[Path, str] = field(default_factory=dict)
    versions: dict[str, list[str]] = field(default_factory=dict)
    repeating: dict[str, int] = field(default_factory=dict)
    task_versions: dict[str, int] = field(default_factory=dict)
    answered_by: dict[str, str] = field(default_factory=dict)
    longest_reply_seconds: float = 0.0
    _scores: dict[tuple[str, int], Score] = field(default_factory=dict, repr=False)

    @property
    def scores(self) -> list[Score]:
        """Return every episode's score, ordered by task and then by seed."""
        task_order = {task: index for index, task in enumerate(self.task_digests)}
        return sorted(self._scores.values(), key=lambda score: (task_order[score.task], score.seed))

    @property
    def tasks(self) -> dict[str, Tally]:
        """Return the tally of each task."""
        scores_by_task: dict[str, list[Score]] = {}
        for score in self.scores:
            scores_by_task.setdefault(score.task, []).append(score)
        return {task: Tally.of(scores) for task, scores in scores_by_task.items()}

    @property
    def overall(self) -> Tally:
        """Return the tally of all the episodes, each with the same weight."""
        return Tally.of(self.scores)

    @property
    def missing(self) -> int:
        """Return how many episodes were asked for and have not been played."""
        return max(self.planned - len(self._scores), 0)

    def score(self, task: str, seed: int) -> Score | None:
        """Return one episode's score, or None if it has not been played."""
        return self._scores.get((task, seed))

    def episode(self, task: str, seed: int) -> Episode:
        """Read one episode's whole record from the run's folder."""
        if task not in self.task_digests:
            raise InputError(f"{self.folder}: {unknown_name('task', task, self.task_digests)}")
        return load_episode(episode_folder(self.folder, task, seed))

    def add(self, episode: Episode) -> Score:
        """Count an episode, in place of any earlier one of the same task and seed, and return its score."""
        score = Score.of(episode)
        self._scores[score.task, score.seed] = score
        if self.unreadable:
            self.unreadable.pop(episode_folder(self.folder, episode.task, episode.seed), None)
        self.task_digests.setdefault(episode.task, _task_digest(episode))
        if score.is_judged:
            self.task_versions[episode.task] = episode.task_version
            self.answered_by |= episode.answered_by
            self.longest_reply_seconds = max(self.longest_reply_seconds, episode.longest_reply_seconds)
        for library, version in episode.versions.items():
            known_versions = self.versions.setdefault(library, [])
            if version not in known_versions:
                known_versions.append(version)
        return score


def results_of(folder: Path, episode: Episode) -> Results:
    """Return the results of a run that consists of one episode."""
    results = Results(folder, Setup.of(episode), task_digests={}, planned=1)
    results.add(episode)
    return results


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Read the results that `bench` or `run` has left in a folder. The run may still be going on."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    return read_results(folder, read_manifest(folder))


def read_results(folder: Path, manifest: BenchmarkManifest | None) -> Results:
    """Read every record in a run's folder.

    Only a benchmark run has a manifest, which says what it was asked to play. Without one, the first record stands for
    the run's setup.
    """
    results = None
    if manifest:
        results = Results(
            folder, manifest.setup, dict(manifest.tasks), manifest.episode_count, repeating=manifest.repeating
        )
    unreadable = {}
    for path in sorted(folder.glob(f"{EPISODES_FOLDER}/*/[0-9]*/")):
        try:
            episode = _load_in_place(folder, path)
        except InputError as error:
            unreadable[path] = str(error)
            continue
        if results is None:
            results = Results(folder, Setup.of(episode), task_digests={})
        results.add(episode)
    if results is None:
        problems = list(unreadable.values())
        raise InputError(problems[0] if problems else f"{folder} holds no run of `capgym bench` or `capgym run`.")
    results.unreadable = unreadable
    return results


def _load_in_place(run: Path, path: Path) -> Episode:
    """Read the record in `path`, and refuse one that lies in the folder of another task or seed."""
    episode = load_episode(path)
    if episode_folder(run, episode.task, episode.seed) != path:
        raise InputError(f"{path / EPISODE_FILE} is of {episode.task}, seed {episode.seed}, and is misplaced.")
    return episode


def _task_digest(episode: Episode) -> str:
    """Join the digest of the task's own file, if it came from one, to that of its data files."""
    task_files = [file for file in episode.source_files if file.path not in episode.primitive_files]
    return "".join(file.sha256[:16] for file in task_files) + episode.task_digest
