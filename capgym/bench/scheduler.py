"""Keeping a pool busy, and deciding what becomes of each answer."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from capgym.agents.completion import check_same_models
from capgym.bench.store import Store
from capgym.errors import FaultError, InputError, ModelSetupError, ModerationError, RequestRefusedError, TaskError
from capgym.records.episode import Attempt, Episode
from capgym.records.results import Results
from capgym.records.scores import Score
from capgym.runs.journal import Journal
from capgym.tasks.catalogue import BUILT_IN, TASKS
from capgym.workers.job import Job
from capgym.workers.pools import in_flight
from capgym.workers.requests import Play, Played, Pool, Update

SEEDS_A_ROUND = 10
"""Of one task before the next: enough to reuse its compiled scene, and few enough that a run cut short covers all."""
ERRORS_IN_A_ROW = 50
"""After so many, something is down for good."""


def playing_order(seeds: Mapping[str, Sequence[int]]) -> Iterator[tuple[str, int]]:
    """One seed of every task first, so that a task that cannot be played shows at once.

    A suite's tasks from downloaded files skip that round: those have been read already, and are slow to build.
    """
    tried = {task: int(task in BUILT_IN or task not in TASKS) for task in seeds}
    yield from ((task, own[0]) for task, own in seeds.items() if tried[task])
    for at in range(0, max(map(len, seeds.values())), SEEDS_A_ROUND):
        for task, own in seeds.items():
            yield from ((task, seed) for seed in own[at + tried[task] : at + tried[task] + SEEDS_A_ROUND])


class Scheduler:
    """Plays what the results lack, or have only as an error. An episode that was begun goes on from its journal."""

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
        spent = sum(map(_tokens, results.scores))
        self._tokens_left = math.inf if tokens is None else tokens - spent
        self._job, self._seeds, self._store, self._results, self._retries = job, seeds, store, results, retries
        self._waiting = deque(pair for pair in playing_order(seeds) if not _is_judged(results.score(*pair)))
        self._attempts: dict[tuple[str, int], list[Attempt]] = {}
        self._stopping: Exception | None = None
        self._errors, self._flying, self._warn = 0, 0, warn
        self._has_judged = any(map(_is_judged, results.scores))
        self._alone: set[tuple[str, int]] = set()
        """On their last try after a worker died, which only one of them may have caused."""
        self._playing_alone = self._files_changed = False

    @property
    def remaining(self) -> int:
        return len(self._waiting)

    def play(self, pool: Pool) -> Iterator[Score]:
        """Each score once it is stored. What has to stop the run is raised when the episodes in flight have ended."""
        for request, future in in_flight(pool, self._take, eager=math.isinf(self._tokens_left), hear=self._hear):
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
            self._check_usage(played.episode)
            self._hear(request, played.update)
            if not self._files_changed and (score := self._settle(played)):
                yield score
        if self._stopping:
            raise self._stopping
        if self._waiting:
            self._warn(f"The run's tokens are spent, with {self.remaining} episodes to play. A larger budget goes on.")

    def _hear(self, request: Play, update: Update) -> None:
        """Keep what a worker has reported. Once one of the run's files has changed, nothing more is kept."""
        try:
            self._store.note_data_files(update.data_files)
        except InputError as error:
            self._stop(error)
            self._files_changed = True
        except OSError as error:
            self._stop(FaultError(f"Cannot write to {self._store.folder}: {error.strerror}."))
        if update.journal and not self._files_changed:
            self._store.journals.write(request.task, request.seed, update.journal)

    def _check_usage(self, episode: Episode) -> None:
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
        task, seed = self._waiting.popleft()
        retries = self._retries - len(self._attempts.get((task, seed), ()))
        journal = self._store.journals.read(task, seed) or Journal()
        return Play(self._results.setup, task, seed, journal, retries, dict(self._results.answered_by))

    def _settle(self, played: Played) -> Score | None:
        episode, problem = played.episode, played.problem
        key = episode.task, episode.seed
        # What went right for other episodes spoils only this one.
        is_own = isinstance(problem, TaskError) and episode.seed != self._seeds[episode.task][0]
        is_refused = isinstance(problem, RequestRefusedError) and self._has_judged
        if problem and not (is_own or is_refused or isinstance(problem, ModerationError)):
            self._stop(
                type(problem)(f"{episode.task}, seed {episode.seed}: {problem}")
                if isinstance(problem, TaskError)
                else problem
            )
            return None
        try:
            check_same_models(self._results.answered_by, episode.answered_by)
        except ModelSetupError as error:
            self._stop(error)
            return None
        attempts = [*self._attempts.pop(key, []), *episode.attempts]
        if episode.fault and not problem and len(attempts) < self._retries and not self._stopping:
            self._attempts[key] = [*attempts, Attempt(episode.fault)]
            self._waiting.appendleft(key)
            return None
        earlier = self._results.score(*key)
        episode.attempts = [*self._earlier_attempts(episode), *attempts] if earlier else attempts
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
        if not episode.fault:
            self._store.journals.remove(*key)
        score = self._results.add(episode)
        self._tokens_left -= _tokens(score) - (_tokens(earlier) if earlier else 0)
        return score

    def _earlier_attempts(self, episode: Episode) -> list[Attempt]:
        """The faults of the error that this episode replaces, with its tokens if its turns were not carried over."""
        earlier = self._results.episode(episode.task, episode.seed)
        carried_over = [turn.code for turn in episode.turns[: len(earlier.turns)]] == [t.code for t in earlier.turns]
        last = Attempt(str(earlier.fault)) if carried_over else Attempt(str(earlier.fault), earlier.usage)
        return [*earlier.attempts, last]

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


def _tokens(score: Score) -> int:
    return score.input_tokens + score.output_tokens


def _is_judged(score: Score | None) -> bool:
    return score is not None and score.outcome != "error"
