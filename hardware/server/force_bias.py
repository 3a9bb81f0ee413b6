"""This module estimates the bias of a real arm's force sensing: the wrench that it reads while it touches nothing.

The bias depends on the posture, so it is measured at the start and again after motions. A contact must never be taken
for a bias, since the arm would then push harder than it should. So a new measurement is believed only if the motion
ended in free air, and if the result is small, and either close to the last one or smaller than it. The
first measurement only has to be small, so the hand must touch nothing when the server starts.

A wrench is six numbers in the base frame, whose z is up: the force on the hand in newtons, and then the torque in N·m
about the tool point (TCP).
"""

import math
from collections import deque

import numpy as np

from capgym.hardware.driver import Reading
from capgym.hardware.server.paced_driver import STILL_TICKS, PacedDriver
from capgym.robots.pose import Array, norm

MAX_BIAS_FORCE = 10.0
"""A reading of this many newtons or more is no bias, but a load or a wrong payload."""
MAX_BIAS_TORQUE = 2.5
"""The same holds for a reading of this many N·m."""
FORCE_NOISE = 1.0
"""The bias may seem to have changed by this many newtons, though the arm has not moved."""
DRIFT_PER_RADIAN = 10.0
"""The bias may change by this many newtons with each radian that the arm moves."""
FINAL_APPROACH = 0.02
"""A motion's final approach is its last this many radians, as a norm over the joints: about 1 cm at the hand."""
MAX_APPROACH_CHANGE = 2.0
"""A hand whose force changed by more than this many newtons in the final approach may have run into something."""
READINGS_KEPT = 1000
"""This many of a motion's latest readings are searched for the start of its final approach."""


class ForceBias:
    """This keeps each arm's bias, and takes it out of readings. Only the control thread measures it.

    Attributes:
        wrenches: The bias of each arm, one in a row. Any thread may read it, since it is only ever replaced whole.
    """

    def __init__(self, paced_driver: PacedDriver) -> None:
        """Measure the first bias, if the arm is real and senses force. Otherwise the bias stays zero."""
        self._paced_driver = paced_driver
        self._arms = range(len(paced_driver.driver.rig.arms))
        self._has_bias = not paced_driver.driver.simulated and paced_driver.reading.wrenches is not None
        self.wrenches = np.zeros((len(self._arms), 6))
        self._joints_at_measurement = [paced_driver.reading.joints for _ in self._arms]
        self._motion_readings: deque[Reading] = deque(maxlen=READINGS_KEPT)
        if self._has_bias:
            self._measure(before_approach=None)

    def corrected_wrench(self, reading: Reading, arm: int) -> Array:
        """Return the wrench on a hand with the bias taken out, or zeros for an arm that senses no force."""
        wrench: Array = self.raw_wrench(reading, arm) - self.wrenches[arm]
        return wrench

    def raw_wrench(self, reading: Reading, arm: int) -> Array:
        """Return the wrench on a hand as the driver read it, or zeros for an arm that senses no force."""
        if reading.wrenches is None or not self._paced_driver.driver.rig.arms[arm].senses_force:
            return np.zeros(6)
        return reading.wrenches[arm]

    def feels_no_contact(self) -> bool:
        """Return whether every hand senses force, and feels no more than the weight of what it holds."""
        reading = self._paced_driver.reading
        for arm, mount in enumerate(self._paced_driver.driver.rig.arms):
            force = self.corrected_wrench(reading, arm)[:3]
            if is_holding(reading, arm):
                # A downward force is then the held object's weight.
                force[2] = max(force[2], 0.0)
            if not mount.senses_force or norm(force) > FORCE_NOISE:
                return False
        return True

    def record_reading(self) -> None:
        """Keep the newest reading. Call this in each control period of a motion."""
        self._motion_readings.append(self._paced_driver.reading)

    def end_motion(self, may_be_in_contact: bool) -> None:
        """Measure the bias anew, once the arm is at rest, unless the motion was too short to judge.

        Args:
            may_be_in_contact: Whether the motion met something, or was meant to. Nothing is measured then.
        """
        before_approach = self._reading_before_final_approach()
        self._motion_readings.clear()
        if self._has_bias and before_approach and not may_be_in_contact:
            self._measure(before_approach)

    def _reading_before_final_approach(self) -> Reading | None:
        """Return the motion's last reading from before its final approach, or None if it was shorter than that."""
        final_joints = self._paced_driver.reading.joints
        for reading in reversed(self._motion_readings):
            if math.dist(reading.joints, final_joints) > FINAL_APPROACH:
                return reading
        return None

    def _measure(self, before_approach: Reading | None) -> None:
        """Average a few readings, and take that as each arm's bias if it is believable.

        Args:
            before_approach: A reading from before the motion's final approach, or None for the first measurement.
        """
        readings = []
        # Each tick waits for one control period, and reads the arm.
        for _ in range(STILL_TICKS):
            self._paced_driver.tick()
            readings.append(self._paced_driver.reading)
        latest = readings[-1]
        biases = self.wrenches.copy()
        for arm in self._arms:
            old_bias = biases[arm]
            new_bias = np.mean([self.raw_wrench(reading, arm) for reading in readings], axis=0)
            if before_approach:
                approach_change = new_bias - self.raw_wrench(before_approach, arm)
                if norm(approach_change[:3]) > MAX_APPROACH_CHANGE:
                    continue
            if is_holding(latest, arm):
                # The weight of a held object is a real load, and so are that weight's moments.
                new_bias[2] = max(new_bias[2], old_bias[2])
                new_bias[3:] = old_bias[3:]
            is_small = norm(new_bias[:3]) < MAX_BIAS_FORCE and norm(new_bias[3:]) < MAX_BIAS_TORQUE
            joint_distance = math.dist(latest.joints, self._joints_at_measurement[arm])
            is_plausible = before_approach is None or _is_plausible_change(old_bias, new_bias, joint_distance)
            if is_small and is_plausible:
                biases[arm] = new_bias
                self._joints_at_measurement[arm] = latest.joints
        self.wrenches = biases


def is_holding(reading: Reading, arm: int) -> bool:
    """Return whether an arm has a gripper that holds an object."""
    gripper = reading.grippers[arm]
    return gripper is not None and gripper.holding


def _is_plausible_change(old_bias: Array, new_bias: Array, joint_distance: float) -> bool:
    """Return whether the bias can have changed so much while the arm moved by `joint_distance` radians."""
    max_change = FORCE_NOISE + DRIFT_PER_RADIAN * joint_distance
    if norm((new_bias - old_bias)[:3]) < max_change:
        return True
    # A smaller bias is always believed, so that a contact which was taken for one does not stay.
    return norm(new_bias[:3]) < norm(old_bias[:3])
