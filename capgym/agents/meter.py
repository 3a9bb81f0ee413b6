"""What an episode's calls of models amount to besides its turns' own replies, wherever those calls are made."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from capgym.records.agent import SideCall


@dataclass
class Meter:
    """One episode's account of its calls of models."""

    side_calls: list[SideCall] = field(default_factory=list)
    retries: int = 0
    """How many requests were sent again after a passing failure."""
    answered_by: dict[str, str] = field(default_factory=dict)
    """For each model that was asked for, the name under which its server answered. It may not change."""
    expected: dict[str, str] = field(default_factory=dict)
    """The same, for the episodes that the run has already judged."""
    longest_reply_seconds: float = 0.0
    """The longest that a streamed reply ran on, which is what a model's timeout limits."""
    shortened: bool = False
    """Whether text or pictures were left out of a conversation, because its server would not take them."""


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


@contextmanager
def metered(meter: Meter) -> Iterator[None]:
    """Within this block, and within copies of its context, calls of models are counted on `meter`."""
    token = _meter.set(meter)
    try:
        yield
    finally:
        _meter.reset(token)


def running_meter() -> Meter:
    """The meter of the episode that is being played. Outside an episode it is a new one, which nobody reads."""
    return _meter.get() or Meter()
