"""What may stop or bend a motion. These rules see only the wrench and the joint encoders."""

import math
from dataclasses import dataclass
from typing import Literal

from capgym.robots.pose import Triple

LOAD_ALLOWANCE = 3.0
"""Newtons by which a load that was there before a motion may grow, so that a loaded arm can move away."""
ALIGNED = 0.6
"""The cosine beyond which a hand moves into a load, or away from it. Friction turns a push by up to 45 degrees."""
EASING_TICKS = 50
"""Control periods in which a hand that backs away from a load must have shed what is over its limit."""
MAX_GIVE = (0.05,) * 3 + (5.0,) * 3
"""The softest compliance, along and about each axis."""


@dataclass(frozen=True)
class Guard:
    """The conditions that stop a motion early."""

    max_force: float = 40.0
    """Newtons on the hand, in any direction, that end it as "contact"."""
    touch: Triple | None = None
    """A push, in newtons. Once the hand pushes that hard, besides carrying its load, it is "contact"."""
    max_lag: float = 0.02
    """Radians by which the joints, taken together, may trail their setpoints before the arm is "blocked"."""


@dataclass(frozen=True)
class Compliance:
    """How the hand yields to what it feels, along and about the base frame's axes."""

    linear: Triple = (0.0, 0.0, 0.0)
    """Metres per newton; 0 is stiff."""
    angular: Triple = (0.0, 0.0, 0.0)
    """Radians per newton-metre."""
    press: Triple | None = None
    """A force to keep on the surface. In its direction the hand follows the surface and not the path."""


class GuardCheck:
    """One arm's guard through one motion. `heading` is the unit direction in which the hand sets off, or zero.

    A hand that starts under a load may move, so that it can get free, unless it pushes on into that load. The motion
    is still `overloaded`, unless it backs straight away and the load promptly falls within the limit.
    """

    def __init__(self, guard: Guard, start_force: Triple, heading: Triple = (0.0, 0.0, 0.0)) -> None:
        self.peak_force = start = math.hypot(*start_force)
        self._guard = guard
        along = sum(force * step for force, step in zip(start_force, heading, strict=True))
        self._ceiling = 0.0 if along < -ALIGNED * start else start + LOAD_ALLOWANCE
        """The force up to which a loaded hand may go on moving, though it is over the limit."""
        self._easing_ticks = EASING_TICKS if start > guard.max_force and along > ALIGNED * start else 0
        self.own_peak_force = start
        """The peak, without a load from before that the hand promptly backed away from."""
        # A downward force is the weight of what the hand holds. Any other is a touch that is already there.
        self._load = min(start_force[2], 0.0)

    @property
    def overloaded(self) -> bool:
        """Whether the motion has felt more than its limit, and so may not end as "reached"."""
        return self.own_peak_force > self._guard.max_force

    def trip(self, force: Triple, lag: float) -> Literal["contact", "blocked"] | None:
        guard, magnitude = self._guard, math.hypot(*force)
        if magnitude > self.own_peak_force:
            self.own_peak_force = magnitude
            self.peak_force = max(self.peak_force, magnitude)
        if self._easing_ticks:
            self._easing_ticks -= 1
            if magnitude <= guard.max_force:
                self._easing_ticks, self.own_peak_force = 0, magnitude
        if magnitude > guard.max_force and magnitude > self._ceiling:
            return "contact"
        if magnitude + LOAD_ALLOWANCE <= guard.max_force:
            # The load has been shed, and may not be taken up again.
            self._ceiling = 0.0
        if guard.touch and self._touched(guard.touch, force):
            return "contact"
        return "blocked" if lag > guard.max_lag else None

    def _touched(self, touch: Triple, force: Triple) -> bool:
        (x, y, z), (felt_x, felt_y, felt_z) = touch, force
        return x * (felt_x + x) + y * (felt_y + y) + z * (felt_z - self._load + z) < 0
