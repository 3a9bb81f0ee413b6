"""Playing a step's episodes on the benchmark runner's workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from capgym.errors import FaultError, TaskError
from capgym.records.episode import Episode
from capgym.records.setup import Setup
from capgym.records.snapshots import STATES_FILE, States
from capgym.train.critic.forest import Trace
from capgym.workers.data_files import add_digests
from capgym.workers.pools import ask, describe_setup, in_flight
from capgym.workers.requests import VERIFIED_SCENES, Play, Played, Pool, Verify


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    trace: Trace


class RolloutCollector:
    def __init__(self, pool: Pool) -> None:
        self._pool, self.setup = pool, describe_setup(pool, None)
        self.data_files: dict[str, str] = {}
        """A digest of each file that the user's code has read."""
        self.scenes: dict[str, dict[int, str]] = {}
        """For each task of the user's own, the digests of its first scenes by their seeds."""

    def go_on_from(self, setup: Setup, data_files: dict[str, str], scenes: dict[str, dict[int, str]]) -> list[str]:
        """Take over what an interrupted run had played with, and say what has changed since."""
        self.data_files, self.scenes = data_files, scenes
        starts = {(task, seed): digest for task, digests in scenes.items() for seed, digest in digests.items()}
        changes = self.setup.differences(setup, "{} is {} now, and was {}")
        return changes or list(ask(self._pool, Verify(self.setup.renderer, data_files, starts)))

    def play(self, starts: Sequence[tuple[str, int]]) -> tuple[list[list[Rollout]], list[str]]:
        """The episodes in groups by their start, and the infrastructure's errors, which are left out.

        Whatever the policy does must count in its group, so a problem that may be of its making is raised.
        """
        waiting, errors = [Play(self.setup, *start) for start in reversed(starts)], []
        groups: dict[tuple[str, int], list[Rollout]] = {start: [] for start in starts}
        for request, answer in in_flight(self._pool, lambda: waiting.pop() if waiting else None):
            try:
                played: Played = answer.result()
            except FaultError as error:
                errors.append(str(error))
                continue
            episode = played.episode
            add_digests(self.data_files, played.update.data_files)
            # A scene that cannot be built spoils only its own episodes.
            if played.problem and (episode.turns or not isinstance(played.problem, TaskError)):
                raise played.problem
            if episode.fault:
                errors.append(f"{episode.task}, seed {episode.seed}: {episode.fault}")
                continue
            if episode.scene_digest and len(self.scenes.setdefault(episode.task, {})) < VERIFIED_SCENES:
                self.scenes[episode.task][episode.seed] = episode.scene_digest
            moments = msgspec.json.decode(played.files[STATES_FILE], type=States).snapshots
            # The state before each turn, and the last. A turn that made the physics unstable may have left none.
            trace = Trace.of([*moments[: len(episode.turns)], moments[-1]], bool(episode.success))
            groups[request.task, request.seed].append(Rollout(episode, trace))
        if not any(groups.values()):
            raise FaultError(f"Every episode of a step ended in an error. The last: {errors[-1]}")
        return [group for group in groups.values() if group], errors
