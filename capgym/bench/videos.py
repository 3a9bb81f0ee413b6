"""This module chooses the few episodes of a benchmark run that get a video, and has the workers draw them."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from capgym.errors import InputError
from capgym.records.layout import VIDEO_FILE, episode_folder
from capgym.records.motion import RecordedMotion
from capgym.records.results import Results
from capgym.records.scores import Score
from capgym.stored import write_atomically
from capgym.workers.pools import in_flight
from capgym.workers.requests import Film, Pool

FAILURES_PER_TASK = 2
MIN_SIM_SECONDS = 0.1
"""An episode in which less simulated time has passed has nothing to show."""


def episodes_to_film(results: Results, tasks: list[str]) -> list[Score]:
    """Choose each task's first success and its first failures, and return those that have no video yet.

    Failures of different causes, such as "reach" and "grasp", are preferred, and an episode in which hardly any time
    passed is never chosen.
    """
    all_scores = results.scores
    chosen = []
    for task in tasks:
        scores = [score for score in all_scores if score.task == task and score.sim_seconds > MIN_SIM_SECONDS]
        successes = [score for score in scores if score.outcome == "success"]
        failures = [score for score in scores if score.outcome == "failure"]
        chosen += successes[:1]
        chosen += _new_causes_first(failures)[:FAILURES_PER_TASK]
    return [score for score in chosen if not _video_path(results, score.task, score.seed).exists()]


def film_all(pool: Pool, results: Results, scores: list[Score]) -> Iterator[str | None]:
    """Draw and store the episodes' videos, and yield for each either None or the reason why it has none.

    A video that cannot be drawn spoils no result, so it stops nothing. One that cannot be written raises OSError.
    """
    waiting = deque(scores)
    unreadable: list[str] = []

    def next_request() -> Film | None:
        while waiting:
            score = waiting.popleft()
            try:
                episode = results.episode(score.task, score.seed)
                motion = RecordedMotion.read(episode_folder(results.folder, score.task, score.seed))
            except InputError as error:
                unreadable.append(str(error))
            else:
                return Film(episode, motion)
        return None

    for request, future in in_flight(pool, next_request):
        episode = request.episode
        if future.exception():
            yield f"No video of {episode.task}, seed {episode.seed}: {future.exception()}"
        else:
            write_atomically(_video_path(results, episode.task, episode.seed), future.result())
            yield None
    yield from unreadable


def _new_causes_first(failures: list[Score]) -> list[Score]:
    """Put the first failure of each cause before all those that repeat a cause."""
    first_by_cause: dict[str | None, Score] = {}
    repeats = []
    for score in failures:
        if score.cause in first_by_cause:
            repeats.append(score)
        else:
            first_by_cause[score.cause] = score
    return [*first_by_cause.values(), *repeats]


def _video_path(results: Results, task: str, seed: int) -> Path:
    return episode_folder(results.folder, task, seed) / VIDEO_FILE
