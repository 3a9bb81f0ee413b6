"""What may stop or bend a motion. These rules see only the wrench and the joint encoders."""

import math
from dataclasses import dataclass
from typing import Literal

from capgym.robots.pose import Triple

LOAD_ALLOWANCE = 3.0
"""Newtons by which a load that was there before a motion may grow, so that a loaded arm can move away."""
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
    """One arm's guard through one motion."""

    def __init__(self, guard: Guard, start_force: Triple) -> None:
        self.peak_force = math.hypot(*start_force)
        self._max_force = max(guard.max_force, self.peak_force + LOAD_ALLOWANCE)
        self._max_lag = guard.max_lag
        self._touch = guard.touch
        # A downward force is the weight of what the hand holds. Any other is a touch that is already there.
        self._load = min(start_force[2], 0.0)

    def trip(self, force: Triple, lag: float) -> Literal["contact", "blocked"] | None:
        magnitude = math.hypot(*force)
        if magnitude > self.peak_force:
            self.peak_force = magnitude
        if magnitude > self._max_force or (self._touch and self._touched(self._touch, force)):
            return "contact"
        return "blocked" if lag > self._max_lag else None

    def _touched(self, touch: Triple, force: Triple) -> bool:
        (x, y, z), (felt_x, felt_y, felt_z) = touch, force
        return x * (felt_x + x) + y * (felt_y + y) + z * (felt_z - self._load + z) < 0
