"""This module defines what may stop a motion early (a guard) and how a motion may yield to force (compliance).

These rules use only what a real robot senses: the wrench at the hand and the joint encoders. Forces are those that the
world exerts on the hand, in newtons in the base frame, unless something else is said. A load is a force that is already
on the hand when a motion begins. A probing hand is one that moves in order to find a surface by touch.
"""

import math
from dataclasses import dataclass
from typing import Literal

from capgym.robots.pose import Triple

LOAD_ALLOWANCE = 3.0
"""A load that was there before a motion may grow by this many newtons, so that a loaded arm can move away."""
ALIGNED_COSINE = 0.6
"""A hand moves into a load, or away from it, if the cosine between its heading and that force is beyond ± this.

The angle is this wide because friction turns a push by up to 45 degrees.
"""
UNLOADING_TICKS = 50
"""A hand that backs away from a load has this many control periods to get the force within its limit."""
MAX_COMPLIANCE = (0.05, 0.05, 0.05, 5.0, 5.0, 5.0)
"""This is the softest compliance that is allowed: along each axis in m/N, and then about each axis in rad/(N·m)."""


@dataclass(frozen=True)
class Guard:
    """These are the conditions that stop a motion early.

    Attributes:
        max_force: A force of more than this many newtons on the hand, in any direction, ends the motion as "contact".
        touch: The push with which a probing hand feels for a surface, in newtons in the base frame. Once the hand
            pushes that hard in that direction, besides carrying its load, the motion ends as "contact".
        max_lag: The arm is "blocked" once its joints trail their setpoints by more than this many radians, taken as
            the norm over all joints.
    """

    max_force: float = 40.0
    touch: Triple | None = None
    max_lag: float = 0.02


@dataclass(frozen=True)
class Compliance:
    """This says how the hand yields to the wrench on it, along and about the axes of the base frame.

    Attributes:
        linear: The compliance along each axis, in metres per newton. With 0 the hand is stiff along that axis.
        angular: The compliance about each axis, in radians per newton-metre.
        press: A force that the hand keeps on a surface, in newtons. In the direction of that force the hand follows
            the surface and not the path.
    """

    linear: Triple = (0.0, 0.0, 0.0)
    angular: Triple = (0.0, 0.0, 0.0)
    press: Triple | None = None


class GuardCheck:
    """This applies a guard to one arm throughout one motion.

    A hand that starts under a load may move, so that it can get free, unless it pushes on into that load. If the load
    is over the limit, the motion is still `overloaded`, unless the hand backs straight away and the force promptly
    falls within the limit.

    Attributes:
        peak_force: The largest force that the hand has felt, in newtons.
        counted_peak_force: The same, but without an initial load that the hand promptly backed away from.
    """

    def __init__(self, guard: Guard, start_force: Triple, heading: Triple = (0.0, 0.0, 0.0)) -> None:
        """Begin a motion with `start_force` on the hand, which sets off in the unit direction `heading` (or zero)."""
        self._guard = guard
        start_magnitude = math.hypot(*start_force)
        self.peak_force = start_magnitude
        self.counted_peak_force = start_magnitude

        force_along_heading = sum(force * direction for force, direction in zip(start_force, heading, strict=True))
        pushes_into_load = force_along_heading < -ALIGNED_COSINE * start_magnitude
        backs_away_from_load = force_along_heading > ALIGNED_COSINE * start_magnitude
        # A loaded hand may go on moving up to this force, even where that is over the guard's limit. With 0, only
        # that limit counts.
        self._tolerated_force = start_magnitude + LOAD_ALLOWANCE
        if pushes_into_load:
            self._tolerated_force = 0.0
        self._unloading_ticks_left = 0
        if start_magnitude > guard.max_force and backs_away_from_load:
            self._unloading_ticks_left = UNLOADING_TICKS
        # A downward force is the weight of what the hand holds. Any other force is a touch that is already there.
        self._payload_force_z = min(start_force[2], 0.0)

    @property
    def overloaded(self) -> bool:
        """Return whether the motion has felt more than its limit, and so may not end as "reached"."""
        return self.counted_peak_force > self._guard.max_force

    def update(self, force: Triple, lag: float) -> Literal["contact", "blocked"] | None:
        """Take one control period's readings, and return the status with which the motion must stop, if it must.

        Args:
            force: The force on the hand.
            lag: The norm of the joints' tracking errors, in radians.
        """
        guard = self._guard
        magnitude = math.hypot(*force)
        if magnitude > self.counted_peak_force:
            self.counted_peak_force = magnitude
            self.peak_force = max(self.peak_force, magnitude)
        if self._unloading_ticks_left:
            self._unloading_ticks_left -= 1
            if magnitude <= guard.max_force:
                # The hand got free in time, so the initial load no longer counts.
                self._unloading_ticks_left = 0
                self.counted_peak_force = magnitude
        if magnitude > guard.max_force and magnitude > self._tolerated_force:
            return "contact"
        if magnitude + LOAD_ALLOWANCE <= guard.max_force:
            # The load has been shed, and may not be taken up again.
            self._tolerated_force = 0.0
        if guard.touch and self._has_touched(guard.touch, force):
            return "contact"
        if lag > guard.max_lag:
            return "blocked"
        return None

    def _has_touched(self, touch: Triple, force: Triple) -> bool:
        """Return whether the force on the hand, less the payload's weight, more than cancels the push `touch`."""
        push_x, push_y, push_z = touch
        force_x, force_y, force_z = force
        net_x = force_x + push_x
        net_y = force_y + push_y
        net_z = force_z - self._payload_force_z + push_z
        return push_x * net_x + push_y * net_y + push_z * net_z < 0
