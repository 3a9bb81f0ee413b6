"""What a real arm's force sensing reads when the hand touches nothing."""

import math
from collections import deque

import numpy as np

from capgym.hardware.driver import Reading
from capgym.hardware.server.paced_driver import STILL_TICKS, PacedDriver
from capgym.robots.pose import Array, norm

MAX_FORCE, MAX_TORQUE = 10.0, 2.5
"""Newtons and N·m. A larger reading is no bias, but a load or a wrong payload."""
NOISE = 1.0
"""Newtons by which the bias may seem to have changed, though the arm has not moved."""
DRIFT = 10.0
"""Newtons by which it may change with each radian that the arm moves, since it depends on the posture."""
LAST_STRETCH, STEADY = 0.02, 2.0
"""Radians, which is about a centimetre at the hand, and newtons. A hand whose force changed by less than that over the
last stretch of its motion has not run into anything."""
READINGS_KEPT = 1000


class ForceBias:
    """It is taken out of what the arm feels. Only the control thread measures it, and any thread may ask for it.

    A touch must never be taken for a bias. So it is measured anew only after a motion that ended in free air.
    """

    def __init__(self, paced: PacedDriver) -> None:
        self._paced = paced
        self._arms = range(len(paced.driver.rig.arms))
        self._is_biased = not paced.driver.simulated and paced.reading.wrenches is not None
        self.wrenches = np.zeros((len(self._arms), 6))
        self._measured_at = [paced.reading.joints for _ in self._arms]
        self._motion: deque[Reading] = deque(maxlen=READINGS_KEPT)
        if self._is_biased:
            self._measure(earlier=None)

    def felt(self, reading: Reading, arm: int) -> Array:
        """The wrench on the hand, which is zero for an arm that senses none."""
        felt: Array = self.raw(reading, arm) - self.wrenches[arm]
        return felt

    def raw(self, reading: Reading, arm: int) -> Array:
        if reading.wrenches is None or not self._paced.driver.rig.arms[arm].senses_force:
            return np.zeros(6)
        return reading.wrenches[arm]

    def feels_nothing(self) -> bool:
        """Whether every hand senses force, and feels no more than the weight of what it holds."""
        reading = self._paced.reading
        for arm, mount in enumerate(self._paced.driver.rig.arms):
            force = self.felt(reading, arm)[:3]
            if _holds(reading, arm):
                force[2] = max(force[2], 0.0)
            if not mount.senses_force or norm(force) > NOISE:
                return False
        return True

    def watch(self) -> None:
        """Call it each control period of a motion."""
        self._motion.append(self._paced.reading)

    def end_motion(self, may_press: bool) -> None:
        """Call it once the arm is at rest. `may_press` is whether the motion met something, or was meant to."""
        now = self._paced.reading
        far_enough = (each for each in reversed(self._motion) if math.dist(each.joints, now.joints) > LAST_STRETCH)
        earlier = next(far_enough, None)
        self._motion.clear()
        if self._is_biased and earlier and not may_press:
            self._measure(earlier)

    def _measure(self, earlier: Reading | None) -> None:
        """`earlier` is a reading from before the motion's last stretch, or None at the start."""
        readings = []
        for _ in range(STILL_TICKS):
            self._paced.tick()
            readings.append(self._paced.reading)
        wrenches, now = self.wrenches.copy(), readings[-1]
        for arm in self._arms:
            old, new = wrenches[arm], np.mean([self.raw(reading, arm) for reading in readings], axis=0)
            if earlier and norm((new - self.raw(earlier, arm))[:3]) > STEADY:
                continue
            if _holds(now, arm):
                # The weight of what it holds is a true load, and so are that weight's moments.
                new[2], new[3:] = max(new[2], old[2]), old[3:]
            is_small = norm(new[:3]) < MAX_FORCE and norm(new[3:]) < MAX_TORQUE
            allowance = NOISE + DRIFT * math.dist(now.joints, self._measured_at[arm])
            # A smaller bias is always believed, so that a touch which was taken for one does not stay.
            is_plausible = earlier is None or norm((new - old)[:3]) < allowance or norm(new[:3]) < norm(old[:3])
            if is_small and is_plausible:
                wrenches[arm], self._measured_at[arm] = new, now.joints
        self.wrenches = wrenches


def _holds(reading: Reading, arm: int) -> bool:
    gripper = reading.grippers[arm]
    return gripper is not None and gripper.holding
