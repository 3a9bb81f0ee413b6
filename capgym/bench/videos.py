"""The videos that a run gets by default."""

from collections.abc import Iterator

from capgym.errors import InputError
from capgym.records.layout import VIDEO_FILE, episode_folder
from capgym.records.motion import RecordedMotion
from capgym.records.results import Results
from capgym.records.scores import Score
from capgym.stored import write_atomically
from capgym.workers.pools import in_flight
from capgym.workers.requests import Film, Pool

FAILURES_A_TASK = 2


def still_to_film(results: Results, tasks: list[str]) -> list[Score]:
    """Of each task, the first success and the first failures, with different causes before repeated ones."""
    chosen, scores = [], results.scores
    for task in tasks:
        own = [score for score in scores if score.task == task and score.sim_seconds > 0.1]
        failures = [score for score in own if score.outcome == "failure"]
        firsts = {score.cause: score for score in reversed(failures)}
        chosen += [score for score in own if score.outcome == "success"][:1]
        chosen += sorted(failures, key=lambda score: firsts[score.cause] is not score)[:FAILURES_A_TASK]
    return [s for s in chosen if not (episode_folder(results.folder, s.task, s.seed) / VIDEO_FILE).exists()]


def film_all(pool: Pool, results: Results, scores: list[Score]) -> Iterator[str | None]:
    """For each, None, or why it has no video. That spoils no result, so it stops nothing."""
    waiting, problems = list(reversed(scores)), list[str]()

    def take() -> Film | None:
        while waiting:
            score = waiting.pop()
            try:
                return Film(
                    results.episode(score.task, score.seed),
                    RecordedMotion.read(episode_folder(results.folder, score.task, score.seed)),
                )
            except InputError as error:
                problems.append(str(error))
        return None

    for request, future in in_flight(pool, take):
        episode = request.episode
        if error := future.exception():
            yield f"No video of {episode.task}, seed {episode.seed}: {error}"
        else:
            write_atomically(episode_folder(results.folder, episode.task, episode.seed) / VIDEO_FILE, future.result())
            yield None
    yield from problems
