"""A turn that has been played, as a fork or a resumed episode needs it in order to come to the same state."""

from dataclasses import dataclass

from capgym.env.call_log import Exchange


@dataclass(frozen=True)
class PastTurn:
    code: str | None
    calls: list[Exchange]
    text: str
    """What the policy was told after the turn."""
    error: str | None
    timed_out: bool
    """Whether a time limit cut it short, at a point that depends on the machine's speed."""
