"""Keeping a pool busy, and deciding what becomes of each answer."""

import math
import queue
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import Any, TypeVar

from capgym.bench.job import Job
from capgym.bench.requests import Describe, Play, Played, Pool, Request
from capgym.bench.store import Store
from capgym.errors import FaultError, InputError, ModelSetupError, RequestRefusedError, TaskError
from capgym.runs.episode import Attempt, Episode
from capgym.runs.results import Results, Score
from capgym.runs.setup import Setup
from capgym.tasks.libero import suites as libero

SEEDS_A_ROUND = 10
"""Of one task before the next: enough to reuse its compiled scene, and few enough that a run cut short covers all."""
ERRORS_IN_A_ROW = 50
"""After so many, something is down for good."""
R = TypeVar("R", bound=Request)


def in_flight(pool: Pool, take: Callable[[], R | None], *, eager: bool = True) -> Iterator[tuple[R, Future[Any]]]:
    """Each request with its answer, as they end. `take` gives the next request, or None if there is none for now."""
    ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    flying: dict[Future[Any], R] = {}
    while True:
        while len(flying) < pool.capacity and (request := take()) is not None:
            flying[future := pool.submit(request)] = request
            future.add_done_callback(ended.put)
        if not flying:
            return
        try:
            # With a timeout, since a cluster may grow meanwhile.
            future = ended.get(timeout=1.0)
        except queue.Empty:
            continue
        answered = flying.pop(future)
        if eager and len(flying) < pool.capacity and _went_well(future) and (request := take()) is not None:
            # The worker need not wait while its answer is stored.
            flying[early := pool.submit(request)] = request
            early.add_done_callback(ended.put)
        yield answered, future


def describe(pool: Pool, renderer: str | None) -> Setup:
    """How a worker would play."""
    asked = [Describe(renderer)]
    ((_, answer),) = in_flight(pool, lambda: asked.pop() if asked else None)
    setup: Setup = answer.result()
    return setup


def _went_well(future: Future[Any]) -> bool:
    return not future.exception() and not (isinstance(answer := future.result(), Played) and answer.episode.fault)


def playing_order(seeds: Mapping[str, Sequence[int]]) -> Iterator[tuple[str, int]]:
    """One seed of every task first, so that a task that cannot be played shows at once.

    LIBERO's tasks are left out of that round: their files have been read already, and their scenes are slow to build.
    """
    tried = {task: int(task not in libero.IDS) for task in seeds}
    yield from ((task, own[0]) for task, own in seeds.items() if tried[task])
    for at in range(0, max(map(len, seeds.values())), SEEDS_A_ROUND):
        for task, own in seeds.items():
            yield from ((task, seed) for seed in own[at + tried[task] : at + tried[task] + SEEDS_A_ROUND])


class Scheduler:
    """Plays what the results lack, or have only as an error."""

    def __init__(
        self,
        job: Job,
        seeds: Mapping[str, Sequence[int]],
        store: Store,
        results: Results,
        retries: int,
        warn: Callable[[str], None],
        tokens: int | None = None,
    ) -> None:
        spent = sum(score.input_tokens + score.output_tokens for score in results.scores)
        self._tokens_left = math.inf if tokens is None else tokens - spent
        self._job, self._seeds, self._store, self._results, self._retries = job, seeds, store, results, retries
        self._waiting = deque(pair for pair in playing_order(seeds) if not _is_judged(results.score(*pair)))
        self._attempts: dict[tuple[str, int], list[Attempt]] = {}
        self._stopping: Exception | None = None
        self._errors, self._flying, self._warn = 0, 0, warn
        self._has_judged = any(map(_is_judged, results.scores))
        self._alone: set[tuple[str, int]] = set()
        """On their last try after a worker died, which only one of them may have caused."""
        self._playing_alone = False

    @property
    def remaining(self) -> int:
        return len(self._waiting)

    def play(self, pool: Pool) -> Iterator[Score]:
        """Each score once it is stored. What has to stop the run is raised when the episodes in flight have ended."""
        for request, future in in_flight(pool, self._take, eager=math.isinf(self._tokens_left)):
            self._flying, self._playing_alone = self._flying - 1, self._playing_alone and self._flying > 1
            try:
                played = future.result()
            except InputError as error:
                self._stop(error)
                continue
            except FaultError as error:
                played, key = Played(self._lost(request, error), {}), (request.task, request.seed)
                if len(self._attempts.get(key, ())) == self._retries - 1:
                    self._alone.add(key)
            self._spend(played.episode)
            if score := self._settle(played):
                yield score
        if self._stopping:
            raise self._stopping
        if self._waiting:
            self._warn(f"The run's tokens are spent, with {self.remaining} episodes to play. A larger budget goes on.")

    def _spend(self, episode: Episode) -> None:
        self._tokens_left -= episode.usage.input_tokens + episode.usage.output_tokens
        if math.isfinite(self._tokens_left) and (None in episode.usages or (episode.turns and not episode.usages)):
            self._stop(ModelSetupError("The agent or a server does not report its usage, so no budget can be kept."))

    def _take(self) -> Play | None:
        if (
            not self._waiting
            or self._stopping
            or (self._tokens_left <= 0 and self._waiting[0] not in self._attempts)
            or (self._flying and (self._playing_alone or self._waiting[0] in self._alone))
        ):
            return None
        self._flying, self._playing_alone = self._flying + 1, self._waiting[0] in self._alone
        return Play(self._results.setup, *self._waiting.popleft())

    def _settle(self, played: Played) -> Score | None:
        episode, problem = played.episode, played.problem
        key = episode.task, episode.seed
        # What went right for other episodes spoils only this one.
        is_own = isinstance(problem, TaskError) and episode.seed != self._seeds[episode.task][0]
        if problem and not (is_own or (isinstance(problem, RequestRefusedError) and self._has_judged)):
            self._stop(
                type(problem)(f"{episode.task}, seed {episode.seed}: {problem}")
                if isinstance(problem, TaskError)
                else problem
            )
            return None
        attempts = self._attempts.pop(key, [])
        if episode.fault and not problem and len(attempts) < self._retries and not self._stopping:
            self._attempts[key] = [*attempts, Attempt(episode.fault, episode.usage)]
            self._waiting.appendleft(key)
            return None
        earlier = self._results.episode(*key) if self._results.score(*key) else None
        episode.attempts = (
            [*earlier.attempts, Attempt(str(earlier.fault), earlier.usage), *attempts] if earlier else attempts
        )
        try:
            self._store.add(episode, played.files, replaces_an_error=earlier is not None)
        except OSError as error:
            self._stop(FaultError(f"Cannot write to {self._store.folder}: {error.strerror}."))
            return None
        self._errors = self._errors + 1 if episode.fault and not is_own else 0
        self._has_judged = self._has_judged or not episode.fault
        if self._store.full:
            self._stop(FaultError(f"The disk of {self._store.folder} is full."))
        elif self._errors >= ERRORS_IN_A_ROW:
            self._stop(FaultError(f"{ERRORS_IN_A_ROW} episodes in a row ended in an error. The last: {episode.fault}"))
        return self._results.add(episode)

    def _stop(self, cause: Exception) -> None:
        if self._flying and not self._stopping:
            self._warn(f"Stopping once the episodes in flight ({self._flying}) have ended. {cause}")
        self._stopping = self._stopping or cause

    def _lost(self, request: Play, error: FaultError) -> Episode:
        """The record of an episode from which nothing came back."""
        setup, source = request.setup, self._job.tasks[request.task]
        return Episode(
            task=request.task,
            task_source=source if isinstance(source, str) else None,
            seed=request.seed,
            options=setup.options,
            agent=setup.agent,
            versions=setup.versions,
            renderer=setup.renderer,
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            prompt="",
            fault=f"{type(error).__name__}: {error}",
        )


def _is_judged(score: Score | None) -> bool:
    return score is not None and score.outcome != "error"
