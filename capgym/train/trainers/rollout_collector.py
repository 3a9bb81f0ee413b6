"""This module plays the episodes, or rollouts, of each step of reinforcement learning on a pool of workers.

A scene is a task with one seed, and the rollouts from the same scene form a group. The module also keeps a record of
what has been played and under which conditions, so that a run is not resumed after its tasks have changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from capgym.errors import FaultError, InputError, TaskError
from capgym.records.episode import Episode
from capgym.records.setup import Setup
from capgym.records.snapshots import STATES_FILE, States
from capgym.stored import read_versioned
from capgym.train.critic.features import EpisodeFeatures
from capgym.workers.data_files import add_digests
from capgym.workers.pools import ask, describe_setup, in_flight
from capgym.workers.requests import VERIFIED_SCENES, Play, Played, Pool, Verify

FORMAT = 1
PLAYED_FILE = "played.json"


@dataclass(frozen=True)
class Rollout:
    """This is the record of one episode, with the features of its states, from which the critic predicts success."""

    episode: Episode
    features: EpisodeFeatures


@dataclass(frozen=True)
class StepRollouts:
    """This is what the episodes of one training step have produced.

    Attributes:
        groups: The rollouts, in one list for each scene that has any.
        errors: A message for each episode that was left out, because the infrastructure or its scene failed.
    """

    groups: list[list[Rollout]]
    errors: list[str]

    @property
    def rollouts(self) -> list[Rollout]:
        """Return all rollouts, one group after another."""
        return [rollout for group in self.groups for rollout in group]


class _PlayedFile(msgspec.Struct):
    """This is the whole of `played.json`, which says what had been played when a step was saved.

    Attributes:
        episodes: The task and seed of each group.
        setup: The conditions under which the workers played, such as the options and the versions of the software.
        data_files: A digest of each file that the user's code has read.
        scenes: For each task that the user wrote, the digests of its first scenes by their seeds.
    """

    format: int
    episodes: list[tuple[str, int]]
    setup: Setup
    data_files: dict[str, str]
    scenes: dict[str, dict[int, str]]


class RolloutCollector:
    """This plays episodes on a pool whose workers already have the tasks and the agent.

    Attributes:
        played_scenes: The task and seed of each group that has been returned.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        # None leaves the choice of the renderer to the workers.
        self._setup = describe_setup(pool, None)
        self.played_scenes: list[tuple[str, int]] = []
        self._data_file_digests: dict[str, str] = {}
        self._scene_digests: dict[str, dict[int, str]] = {}

    def play(self, scenes: Sequence[tuple[str, int]]) -> StepRollouts:
        """Play one episode for each (task, seed) in `scenes`, where a scene is repeated to make a group.

        All episodes of one scene form a single group, wherever they stand in the list.

        Whatever the model in training does must count in its group. So an episode is left out only if the
        infrastructure failed or its scene could not be built, and any other error is raised.
        """
        unsent_requests = (Play(self._setup, task, seed, is_rollout=True) for task, seed in scenes)
        groups_by_scene: dict[tuple[str, int], list[Rollout]] = {scene: [] for scene in scenes}
        errors = []
        for request, answer in in_flight(self._pool, lambda: next(unsent_requests, None)):
            try:
                played: Played = answer.result()
            except FaultError as error:
                errors.append(str(error))
                continue
            episode = played.episode
            # This raises if a file that the user's code reads has changed during the run.
            add_digests(self._data_file_digests, played.update.data_files)
            # `problem` is a bad input that ended the episode, and would recur. But a scene that cannot be built spoils
            # only the episodes of that scene.
            is_unbuildable_scene = isinstance(played.problem, TaskError) and not episode.turns
            if played.problem and not is_unbuildable_scene:
                raise played.problem
            # `fault` is the message of any error that ended the episode, including that of such a scene.
            if episode.fault:
                errors.append(f"{episode.task}, seed {episode.seed}: {episode.fault}")
                continue
            self._note_scene_digest(episode)
            groups_by_scene[request.task, request.seed].append(_rollout_of(played))

        groups = [group for group in groups_by_scene.values() if group]
        if not groups:
            raise FaultError(f"Every episode of a step ended in an error. The last: {errors[-1]}")
        self.played_scenes += [(group[0].episode.task, group[0].episode.seed) for group in groups]
        return StepRollouts(groups, errors)

    def save(self, step_folder: Path) -> None:
        """Write what has been played into the folder of a saved step."""
        record = _PlayedFile(FORMAT, self.played_scenes, self._setup, self._data_file_digests, self._scene_digests)
        (step_folder / PLAYED_FILE).write_bytes(msgspec.json.encode(record))

    def restore(self, step_folder: Path) -> None:
        """Go on from a saved step, or raise an InputError if the workers would now play differently."""
        record = read_versioned(step_folder / PLAYED_FILE, _PlayedFile, FORMAT)
        changes = self._changes_since(record)
        if changes:
            raise InputError(f"{step_folder} was played with other settings: {changes[0]}. Choose another folder.")
        self.played_scenes = record.episodes
        self._data_file_digests = record.data_files
        self._scene_digests = record.scenes

    def _changes_since(self, record: _PlayedFile) -> list[str]:
        """Describe how the setup has changed. If it has not, have a worker check the data files and the scenes."""
        setup_changes = self._setup.differences(record.setup, "{} is {} now, and was {}")
        if setup_changes:
            return setup_changes
        digest_by_scene = {}
        for task, digest_by_seed in record.scenes.items():
            for seed, digest in digest_by_seed.items():
                digest_by_scene[task, seed] = digest
        return list(ask(self._pool, Verify(self._setup.renderer, record.data_files, digest_by_scene)))

    def _note_scene_digest(self, episode: Episode) -> None:
        """Keep the digests of each task's first scenes, which a resumed run builds again to compare."""
        if not episode.scene_digest:
            return
        digest_by_seed = self._scene_digests.setdefault(episode.task, {})
        if len(digest_by_seed) < VERIFIED_SCENES:
            digest_by_seed[episode.seed] = episode.scene_digest


def _rollout_of(played: Played) -> Rollout:
    """Make a rollout of a worker's answer, which has snapshots of the true state among its files."""
    episode = played.episode
    snapshots = msgspec.json.decode(played.files[STATES_FILE], type=States).snapshots
    # `of` drops the last snapshot, as the one after the final turn. If that turn made the physics unstable, it may have
    # left none, and then the one before it is repeated.
    snapshots_before_turns = snapshots[: len(episode.turns)]
    features = EpisodeFeatures.of([*snapshots_before_turns, snapshots[-1]], bool(episode.success))
    return Rollout(episode, features)
