"""This module keeps an episode's account of its calls of language models, beyond the replies that make its turns.

A turn is one piece of code for the robot. Models are called from several places: by the agent that writes it, by the
threads in which an ensemble of models proposes code to that agent, and by perception inside the env. So the episode's
meter is held in a context variable, where each of them finds it without its being passed along.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from capgym.records.agent import SideCall


@dataclass
class Meter:
    """This is one episode's account of its calls of models. It is stored with an interrupted episode.

    Attributes:
        side_calls: The calls that cost tokens, but whose reply is not a turn's, such as an ensemble's proposals.
        retries: How many requests were sent again after a transient failure.
        answered_by: For each model that was asked for, the name under which its server answered. It may not change.
        expected: The `answered_by` of the episodes that the benchmark run has already judged, which this one must
            match.
        longest_reply_seconds: The longest time for which a model kept writing one streamed reply. The model's timeout
            limits this time.
        shortened: Whether text or pictures were left out of a conversation because its server would not take them.
    """

    side_calls: list[SideCall] = field(default_factory=list)
    retries: int = 0
    answered_by: dict[str, str] = field(default_factory=dict)
    expected: dict[str, str] = field(default_factory=dict)
    longest_reply_seconds: float = 0.0
    shortened: bool = False


_current_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


@contextmanager
def metered(meter: Meter) -> Iterator[None]:
    """Count on `meter` the calls of models that are made within this block, or within copies of its context."""
    token = _current_meter.set(meter)
    try:
        yield
    finally:
        _current_meter.reset(token)


def running_meter() -> Meter:
    """Return the meter of the episode that is being played. Outside an episode it is a new one, which nobody reads."""
    return _current_meter.get() or Meter()
