"""This module defines what a policy gets back from moving an arm or its fingers, and explains how a motion ended.

A guard is the set of conditions that stop a motion early. A probe is a motion whose guard has a `touch`, so that it is
meant to end on contact. For a probe, then, "contact" is success, and "reached" means that it touched nothing.
"""

from dataclasses import dataclass, field

from capgym.primitives.reasons import MotionReason
from capgym.primitives.results import Result
from capgym.robots.clearance import Part
from capgym.robots.guards import Guard
from capgym.robots.pose import Array
from capgym.robots.robot import Status

_STOP_MESSAGES = {
    "blocked": "something holds the arm back from its path",
    "timeout": "the episode's time ran out",
    "stopped": "the operator stopped the robot",
}


@dataclass(frozen=True, eq=False)
class Motion(Result):
    """This is the result of one motion of one arm.

    Attributes:
        status: How the motion ended, such as "reached" or "contact".
        position: Where the point between the fingertips now is, in metres in the base frame.
        quaternion: The hand's orientation now, as (w, x, y, z).
        peak_force: The largest force on the hand, in newtons. It is 0 for an arm that senses no force.
        slipped: Whether the hand lost what it held.
        message: Why the motion did not go as asked, in plain words. It is empty if it did.
        reason: Why it did not, as one fixed word for programs to read. It is None if the motion went as asked.
        touched: After "contact" or "blocked", the part that most likely met something.
        direction: The unit direction in which that part is pushed, if it can be told.
    """

    status: Status
    position: Array
    quaternion: Array = field(repr=False)
    peak_force: float
    slipped: bool = field(repr=False)
    message: str = field(repr=False)
    reason: MotionReason | None = field(default=None, repr=False)
    touched: Part | None = None
    direction: Array | None = field(default=None, repr=False)

    def _shown_fields(self) -> dict[str, object]:
        """Leave out `touched` if nothing did."""
        return {name: value for name, value in super()._shown_fields().items() if value is not None}

    def __bool__(self) -> bool:
        """Return whether the motion went as asked and lost nothing, so that `if move_to(...)` can test for that."""
        return self.status in ("reached", "contact") and self.reason is None and not self.slipped


@dataclass(frozen=True)
class Grip(Result):
    """This is the result of opening or closing the fingers. It is true in an `if` when they did as asked.

    Attributes:
        holding: Whether something is held between the fingers.
        width: The gap between them, in metres.
        as_asked: Whether closing took hold of something, or opening got to its width.
    """

    holding: bool
    width: float
    as_asked: bool = field(repr=False)

    def __bool__(self) -> bool:
        return self.as_asked


def reason_for(status: Status, is_probe: bool) -> MotionReason | None:
    """Return why a motion that ran did not end as asked, or None if it did."""
    if status == "reached":
        return "no_contact" if is_probe else None
    if status == "contact":
        return None if is_probe else "force_limit"
    if status in ("unreachable", "out_of_bounds"):
        return "refused"
    if status == "blocked":
        return "held_back"
    return "interrupted"


def message_for(status: Status, guard: Guard, peak_force: float) -> str:
    """Return in plain words why a motion that ran did not end as asked, or an empty string if it did."""
    if status == "reached":
        return "it went the whole way and touched nothing" if guard.touch else ""
    if status == "contact":
        if guard.touch:
            return ""
        if not peak_force:
            # This arm senses no force, so there is no figure to give.
            return "stopped on feeling something in the way"
        return f"stopped on feeling {peak_force:.0f} N, over the limit of {guard.max_force:g} N"
    return _STOP_MESSAGES.get(status, status)
