"""Playing a step's episodes on the benchmark runner's workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from capgym.bench.requests import Play, Played, Pool
from capgym.bench.scheduling import describe, in_flight
from capgym.errors import FaultError, RequestRefusedError, TaskError
from capgym.runs.episode import Episode
from capgym.runs.moments import STATES_FILE, States
from capgym.train.critic import Trace


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    trace: Trace


class Roller:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._setup = pool, describe(pool, None)

    def play(self, starts: Sequence[tuple[str, int]]) -> tuple[list[list[Rollout]], list[str]]:
        """The episodes in groups by their start, and the errors, which are left out. Bad input is raised."""
        waiting, errors = [Play(self._setup, *start) for start in reversed(starts)], []
        groups: dict[tuple[str, int], list[Rollout]] = {start: [] for start in starts}
        for request, answer in in_flight(self._pool, lambda: waiting.pop() if waiting else None):
            try:
                played: Played = answer.result()
            except FaultError as error:
                errors.append(str(error))
                continue
            # What is wrong with one task's seed, or one long episode, spoils only that.
            if played.problem and not isinstance(played.problem, TaskError | RequestRefusedError):
                raise played.problem
            if (episode := played.episode).fault:
                errors.append(f"{episode.task}, seed {episode.seed}: {episode.fault}")
            elif episode.turns:
                moments = msgspec.json.decode(played.files[STATES_FILE], type=States).moments
                groups[request.task, request.seed].append(Rollout(episode, Trace.of(moments, bool(episode.success))))
        if not any(groups.values()):
            raise FaultError(f"Every episode of a step ended in an error. The last: {errors[-1]}")
        return [group for group in groups.values() if group], errors
