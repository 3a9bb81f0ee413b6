"""Playing a step's episodes on the benchmark runner's workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from capgym.bench.requests import Play, Played, Pool
from capgym.bench.scheduling import describe, in_flight
from capgym.errors import FaultError, TaskError
from capgym.runs.episode import Episode
from capgym.runs.moments import STATES_FILE, States
from capgym.train.critic import Trace


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    trace: Trace


class Roller:
    def __init__(self, pool: Pool) -> None:
        self._pool, self.setup = pool, describe(pool, None)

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
            # A scene that cannot be built spoils only its own episodes.
            if played.problem and (episode.turns or not isinstance(played.problem, TaskError)):
                raise played.problem
            if episode.fault:
                errors.append(f"{episode.task}, seed {episode.seed}: {episode.fault}")
                continue
            moments = msgspec.json.decode(played.files[STATES_FILE], type=States).moments
            # The state before each turn, and the last. A turn that made the physics unstable may have left none.
            trace = Trace.of([*moments[: len(episode.turns)], moments[-1]], bool(episode.success))
            groups[request.task, request.seed].append(Rollout(episode, trace))
        if not any(groups.values()):
            raise FaultError(f"Every episode of a step ended in an error. The last: {errors[-1]}")
        return [group for group in groups.values() if group], errors
