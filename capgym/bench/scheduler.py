"""This module decides which episode of a benchmark run is played next, and what becomes of each one that comes back.

An episode that ended in a success or a failure is stored. One that met a fault of the infrastructure goes on from its
journal, a few times, and is then stored as an error. A problem is an InputError that ended an episode. If it would
spoil every episode, it stops the run.

The journal holds the turns that the episode has played, each a piece of the agent's code with what came of it. A worker
sends it back in an update at each turn, with digests of the user's files that it has read.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TypeAlias

from capgym.agents.completion import check_same_models
from capgym.bench.config import BenchmarkConfig
from capgym.bench.store import Store
from capgym.errors import FaultError, InputError, ModelSetupError, ModerationError, RequestRefusedError, TaskError
from capgym.records.episode import Attempt, Episode
from capgym.records.results import Results
from capgym.records.scores import Score
from capgym.runs.journal import Journal
from capgym.tasks.catalogue import suite_of
from capgym.workers.job import Job
from capgym.workers.pools import in_flight
from capgym.workers.requests import Play, Played, Pool, Update

SEEDS_PER_ROUND = 10
"""This many seeds of a task are played in a row.

That is enough to reuse its compiled scene, and so few that a run which is cut short has still covered every task.
"""
MAX_ERRORS_IN_A_ROW = 50
"""After this many episodes in a row have ended in an error, something is down for good."""

EpisodeKey: TypeAlias = tuple[str, int]
"""An episode is known by its task's id and its seed."""


def playing_order(seeds_by_task: Mapping[str, Sequence[int]]) -> Iterator[EpisodeKey]:
    """Yield one seed of every task, so that a task that cannot be played shows at once, and then the rest in rounds.

    A suite's tasks from downloaded files, such as LIBERO's, skip that first pass. Their files have been read already,
    and their scenes are slow to build.
    """
    remaining_seeds = {}
    for task, seeds in seeds_by_task.items():
        suite = suite_of(task)
        if suite and suite.download:
            remaining_seeds[task] = seeds
        else:
            yield task, seeds[0]
            remaining_seeds[task] = seeds[1:]
    most_seeds = max(len(seeds) for seeds in remaining_seeds.values())
    for first in range(0, most_seeds, SEEDS_PER_ROUND):
        for task, seeds in remaining_seeds.items():
            for seed in seeds[first : first + SEEDS_PER_ROUND]:
                yield task, seed


class Scheduler:
    """This plays the episodes that a run's results lack, or have only as errors.

    All its methods run on the thread that iterates over `play`, including those that the workers' updates lead to.
    """

    def __init__(
        self,
        job: Job,
        seeds_by_task: Mapping[str, Sequence[int]],
        store: Store,
        results: Results,
        config: BenchmarkConfig,
    ) -> None:
        self._job = job
        self._seeds_by_task = seeds_by_task
        self._store = store
        self._results = results
        self._max_retries = config.episode_retries
        self._warn: Callable[[str], None] = lambda problem: None
        self._tokens_left = math.inf
        if config.run_tokens is not None:
            self._tokens_left = config.run_tokens - sum(_tokens(score) for score in results.scores)

        self._waiting = deque(key for key in playing_order(seeds_by_task) if not _is_finished(results.score(*key)))
        self._in_flight_count = 0
        self._attempts: dict[EpisodeKey, list[Attempt]] = {}
        """These are the faults so far of each episode that is to go on."""
        self._to_play_alone: set[EpisodeKey] = set()
        """A dying worker takes all its episodes with it, so those that it leaves with one try have that try alone."""
        self._is_playing_alone = False
        self._has_finished_any = any(_is_finished(score) for score in results.scores)
        self._errors_in_a_row = 0
        self._have_files_changed = False
        self._stop_cause: Exception | None = None

    @property
    def remaining(self) -> int:
        """Return how many episodes are waiting for a worker."""
        return len(self._waiting)

    def play(self, pool: Pool, warn: Callable[[str], None]) -> Iterator[Score]:
        """Yield each episode's score once it is stored.

        Whatever has to stop the run is told to `warn` at once, and is raised when the episodes in flight have ended.
        """
        self._warn = warn
        # `eager` gives a free worker its next episode before the last is stored, and so before its tokens are counted.
        # A budget turns that off. Episodes still run in parallel, and those in flight may overshoot the budget.
        has_budget = math.isfinite(self._tokens_left)
        for request, future in in_flight(pool, self._next_request, eager=not has_budget, on_update=self._keep_update):
            self._in_flight_count -= 1
            if self._in_flight_count == 0:
                self._is_playing_alone = False
            try:
                played = future.result()
            except InputError as error:
                self._stop(error)
                continue
            except FaultError as error:
                played = self._lost_episode(request, error)
            if has_budget and not _reports_usage(played.episode):
                self._stop(
                    ModelSetupError("The agent or a server does not report its usage, so no budget can be kept.")
                )
            self._keep_update(request, played.update)
            # The episode may have read the changed file, so it is not stored.
            if self._have_files_changed:
                continue
            score = self._handle(played)
            if score:
                yield score
        if self._stop_cause:
            raise self._stop_cause
        if self._waiting:
            warn(f"The run's tokens are spent, with {self.remaining} episodes to play. A larger budget goes on.")

    def _next_request(self) -> Play | None:
        """Return the request for the next episode, or None if none may begin now."""
        if not self._waiting or self._stop_cause:
            return None
        key = self._waiting[0]
        # An episode that is being retried is finished even when the budget is spent.
        if self._tokens_left <= 0 and key not in self._attempts:
            return None
        plays_alone = key in self._to_play_alone
        if self._in_flight_count and (self._is_playing_alone or plays_alone):
            return None
        task, seed = self._waiting.popleft()
        self._in_flight_count += 1
        self._is_playing_alone = plays_alone
        retries_left = self._max_retries - len(self._attempts.get(key, ()))
        journal = self._store.journals.read(task, seed) or Journal()
        return Play(self._results.setup, task, seed, journal, retries_left, dict(self._results.answered_by))

    def _keep_update(self, request: Play, update: Update) -> None:
        """Keep what a worker has reported. Once one of the run's files has changed, no journal is kept any more."""
        try:
            self._store.note_data_files(update.data_files)
        except InputError as error:
            self._stop(error)
            self._have_files_changed = True
        except OSError as error:
            self._stop_for_disk(error)
        if update.journal and not self._have_files_changed:
            self._store.journals.write(request.task, request.seed, update.journal)

    def _handle(self, played: Played) -> Score | None:
        """Store an episode and return its score, or else queue it to go on, or stop the run."""
        episode = played.episode
        key = (episode.task, episode.seed)
        problem = played.problem
        # A task that cannot be built on its first seed stops the run. On a later seed, only that episode is an error.
        is_bad_seed = isinstance(problem, TaskError) and episode.seed != self._seeds_by_task[episode.task][0]
        if problem and not is_bad_seed and not self._is_refusal_of_one_request(problem):
            if isinstance(problem, TaskError):
                problem = type(problem)(f"{episode.task}, seed {episode.seed}: {problem}")
            self._stop(problem)
            return None
        # A server must answer under the same model's name throughout the run.
        try:
            check_same_models(self._results.answered_by, episode.answered_by)
        except ModelSetupError as error:
            self._stop(error)
            return None

        # The episode's own attempts are the retries that its worker made. They count towards the same limit.
        attempts = [*self._attempts.pop(key, []), *episode.attempts]
        if episode.fault and not problem and len(attempts) < self._max_retries and not self._stop_cause:
            self._attempts[key] = [*attempts, Attempt(episode.fault)]
            self._waiting.appendleft(key)
            return None
        episode.attempts = attempts
        return self._store_episode(played, is_bad_seed)

    def _is_refusal_of_one_request(self, problem: Exception) -> bool:
        """Return whether a model's server refused a request only for its contents, so that others may still pass."""
        if isinstance(problem, ModerationError):
            return True
        # Until some episode has finished, a refusal may as well mean that the model's settings are wrong.
        return isinstance(problem, RequestRefusedError) and self._has_finished_any

    def _store_episode(self, played: Played, is_bad_seed: bool) -> Score | None:
        """Store an episode for good, in place of any earlier error of the same task and seed."""
        episode = played.episode
        earlier_error = self._results.score(episode.task, episode.seed)
        if earlier_error:
            episode.attempts = [*self._earlier_attempts(episode), *episode.attempts]
        try:
            self._store.add(episode, played.files, replaces_an_error=earlier_error is not None)
        except OSError as error:
            self._stop_for_disk(error)
            return None

        if episode.fault and not is_bad_seed:
            self._errors_in_a_row += 1
        else:
            self._errors_in_a_row = 0
        if self._store.has_been_full:
            self._stop(FaultError(f"The disk of {self._store.folder} is full."))
        elif self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            message = f"{MAX_ERRORS_IN_A_ROW} episodes in a row ended in an error. The last: {episode.fault}"
            self._stop(FaultError(message))
        if not episode.fault:
            self._has_finished_any = True
            self._store.journals.remove(episode.task, episode.seed)

        score = self._results.add(episode)
        self._tokens_left -= _tokens(score)
        if earlier_error:
            # The new score includes the earlier one's tokens, which have been counted already.
            self._tokens_left += _tokens(earlier_error)
        return score

    def _earlier_attempts(self, episode: Episode) -> list[Attempt]:
        """Return the faults of the error that this episode replaces, with its tokens if its turns were lost."""
        earlier = self._results.episode(episode.task, episode.seed)
        earlier_code = [turn.code for turn in earlier.turns]
        opening_code = [turn.code for turn in episode.turns[: len(earlier.turns)]]
        # If it went on from the earlier turns, their tokens are already in its own.
        if opening_code == earlier_code:
            return [*earlier.attempts, Attempt(str(earlier.fault))]
        return [*earlier.attempts, Attempt(str(earlier.fault), earlier.usage)]

    def _lost_episode(self, request: Play, error: FaultError) -> Played:
        """Make up the record of an episode from which nothing came back, as when its worker died."""
        key = (request.task, request.seed)
        # Its next try is its last.
        if len(self._attempts.get(key, ())) == self._max_retries - 1:
            self._to_play_alone.add(key)
        setup = request.setup
        source = self._job.tasks[request.task]
        episode = Episode(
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
        return Played(episode, files={})

    def _stop_for_disk(self, error: OSError) -> None:
        self._stop(FaultError(f"Cannot write to {self._store.folder}: {error.strerror}."))

    def _stop(self, cause: Exception) -> None:
        """Begin no more episodes. Only the first cause is kept."""
        if self._stop_cause:
            return
        if self._in_flight_count:
            self._warn(f"Stopping once the episodes in flight ({self._in_flight_count}) have ended. {cause}")
        self._stop_cause = cause


def _tokens(score: Score) -> int:
    return score.input_tokens + score.output_tokens


def _reports_usage(episode: Episode) -> bool:
    """Return whether the tokens of every call of a model in the episode are known."""
    # An agent that plays turns and reports no call at all may be calling a model that we cannot see.
    if episode.turns and not episode.usages:
        return False
    return None not in episode.usages


def _is_finished(score: Score | None) -> bool:
    """Return whether an episode has been played, and need not be played again."""
    return score is not None and score.outcome != "error"
