"""This module defines the score of one episode, and the tally of many.

A turn is one piece of the agent's code. A fault is a failure of the infrastructure, and an episode that ends in one has
the outcome "error". An episode on a robot is "unjudged" if nobody gave a verdict on it.
"""

import sys
from collections import Counter
from collections.abc import Sequence

import msgspec

from capgym.records.episode import CAUSES, Cause, Episode, Outcome
from capgym.records.statistics import wilson

MAX_DETAIL_LENGTH = 500


class Score(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """This is a short summary of one episode, small enough that a run keeps a million of them in memory.

    Attributes:
        success_at_rest: Whether the goal held at the end, with the scene at rest. It is False if nothing judged it.
        progress: How near the goal was at the end, from 0 to 1.
        input_tokens: The tokens sent in every call of a model, including tries that ended in an error.
        output_tokens: The tokens that came back from those calls.
        uncounted_calls: How many calls are missing from the tokens, because their server reported no usage.
        sim_seconds: The robot's clock after the last turn.
        ending: Why the episode ended, such as "done" or "turn_limit".
        cause: What a failure is put down to.
        cause_turn: The turn in which that began, counted from 1.
        detail: The failure's cause in words, or the error.
        tries: One more than the number of faults after which the episode went on.
        start_state: A digest of the simulator's state at the start.
        end_state: A digest of its state at the end.
        scene_digest: A digest of the objects, the instruction and the goal, if the task or the arm is the user's own.
        retries: How often it went on after a fault, or sent a request to a model again.
        shortened: Whether text or pictures were left out of the conversation, because the server would not take them.
    """

    task: str
    seed: int
    outcome: Outcome
    success_at_rest: bool
    progress: float
    turns: int
    input_tokens: int
    output_tokens: int
    uncounted_calls: int
    sim_seconds: float
    wall_seconds: float
    ending: str
    cause: Cause | None
    cause_turn: int | None
    detail: str
    tries: int
    start_state: str | None
    end_state: str | None
    scene_digest: str = ""
    retries: int = 0
    shortened: bool = False

    @property
    def is_judged(self) -> bool:
        """Return whether the episode counts in a success rate."""
        return self.outcome in ("success", "failure")

    @classmethod
    def of(cls, episode: Episode) -> "Score":
        """Summarise an episode's record."""
        usages = [episode.usage, *(attempt.usage for attempt in episode.attempts)]
        failure = episode.failure
        last_turn = episode.turns[-1] if episode.turns else None
        detail = episode.fault or (failure.detail if failure else "")
        return cls(
            # All the scores of a task then share one string.
            task=sys.intern(episode.task),
            seed=episode.seed,
            outcome=episode.outcome,
            success_at_rest=bool(episode.success_at_rest),
            progress=episode.progress,
            turns=len(episode.turns),
            input_tokens=sum(usage.input_tokens for usage in usages),
            output_tokens=sum(usage.output_tokens for usage in usages),
            uncounted_calls=episode.usages.count(None),
            sim_seconds=last_turn.time if last_turn else 0.0,
            wall_seconds=episode.wall_seconds,
            ending=episode.ending,
            cause=failure.cause if failure else None,
            cause_turn=failure.turn if failure else None,
            detail=detail[:MAX_DETAIL_LENGTH],
            tries=len(usages),
            start_state=episode.state,
            end_state=last_turn.state if last_turn else episode.state,
            scene_digest=episode.scene_digest,
            retries=episode.retries + len(episode.attempts),
            shortened=episode.shortened,
        )


class Tally(msgspec.Struct, frozen=True, kw_only=True):
    """This sums up the scores of several episodes.

    Errors and unjudged episodes count among the `episodes` and in the tokens, but in no rate and no mean. A rate or a
    mean is None if no episode was judged.

    Attributes:
        success_low: The lower end of Wilson's 95% interval for the success rate.
        success_high: Its upper end.
        successes_at_rest: How many had the goal hold at the end, with the scene at rest. This differs from
            `successes` only in a suite that has an official rule of its own, as LIBERO counts the first moment that
            the goal holds.
        causes: How many failures are put down to each cause.
        retries: How often the episodes went on after a fault, or sent a request to a model again.
    """

    episodes: int
    successes: int
    failures: int
    errors: int
    unjudged: int
    success_rate: float | None
    success_low: float
    success_high: float
    successes_at_rest: int
    mean_progress: float | None
    mean_turns: float | None
    mean_sim_seconds: float | None
    mean_wall_seconds: float | None
    input_tokens: int
    output_tokens: int
    causes: dict[Cause, int]
    retries: int = 0

    @classmethod
    def of(cls, scores: Sequence[Score]) -> "Tally":
        """Sum up the scores."""
        judged = [score for score in scores if score.is_judged]
        outcomes = Counter(score.outcome for score in scores)
        causes = Counter(score.cause for score in judged)
        success_low, success_high = wilson(outcomes["success"], len(judged))
        return cls(
            episodes=len(scores),
            successes=outcomes["success"],
            failures=outcomes["failure"],
            errors=outcomes["error"],
            unjudged=outcomes["unjudged"],
            success_rate=_mean([score.outcome == "success" for score in judged]),
            success_low=success_low,
            success_high=success_high,
            successes_at_rest=sum(score.success_at_rest for score in judged),
            mean_progress=_mean([score.progress for score in judged]),
            mean_turns=_mean([score.turns for score in judged]),
            mean_sim_seconds=_mean([score.sim_seconds for score in judged]),
            mean_wall_seconds=_mean([score.wall_seconds for score in judged]),
            input_tokens=sum(score.input_tokens for score in scores),
            output_tokens=sum(score.output_tokens for score in scores),
            causes={cause: causes[cause] for cause in CAUSES},
            retries=sum(score.retries for score in scores),
        )


def _mean(values: Sequence[float]) -> float | None:
    """Return the mean, or None if there are no values."""
    return sum(values) / len(values) if values else None
