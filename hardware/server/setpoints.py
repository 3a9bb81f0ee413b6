"""This module keeps the arm's joint setpoints, and compensates for the arm's sag under gravity.

A real arm under position control hangs a little below the goal that it is sent. That steady-state error is its *sag*.
Whenever its measured position became its new goal, as at a stop or at the start of a motion, it would sink by that much
again. So the rest of the server deals in measured positions, and the sag is added here to all that is sent:

    goal sent to the driver = setpoints + sag

All three are vectors of joint angles, in radians.
"""

import math
from collections.abc import Callable

import numpy as np

from capgym.hardware.server.force_bias import MAX_BIAS_FORCE, is_holding
from capgym.hardware.server.paced_driver import PacedDriver
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, norm
from capgym.robots.robot import CONTROL_PERIOD

SAG_CORRECTIONS = 2
"""An arm that sinks gets up to this many corrections.

One is not always enough: if the driver was holding the arm at an unknown goal, the first may itself make it dip.
"""
NOISE_SHARE = 0.25
"""A joint error under this share of `Tracking.arrived`, a motion's tolerance, is taken for the encoder's noise."""
MIN_DOWNWARD_SHARE = 0.3
"""A hand has sunk only if at least this share of its shift is downwards. Otherwise something has pushed it."""
MAX_REST_SECONDS = 1.0
"""The arm is given this many seconds to come to rest."""


class Setpoints:
    """This sends the driver its goals, with the sag added. Only the control thread uses it.

    An error beyond `Tracking.max_lag`, at which an arm counts as blocked, is too large to be sag and is never
    compensated.

    Attributes:
        joints: The setpoints, which are where the arm is meant to be.
    """

    def __init__(self, paced_driver: PacedDriver, kinematics: Kinematics) -> None:
        """Take the arm's position as the setpoints, and bring a real arm back up if it sinks from there."""
        self._paced_driver = paced_driver
        self._kinematics = kinematics
        self._tracking = paced_driver.tracking
        self.joints = paced_driver.reading.joints
        self._sag = np.zeros_like(self.joints)
        # A simulated arm begins exactly at its setpoints, and sags only under what it picks up.
        self._is_sag_known = paced_driver.driver.simulated
        takeover = paced_driver.driver.takeover
        if takeover and math.dist(takeover.goal, self.joints) < self._tracking.max_lag:
            # The driver has said where the arm was when it took hold, and which goal it has held it at since.
            self.joints = takeover.joints
            self._sag = takeover.goal - takeover.joints
            self._is_sag_known = True
        if not paced_driver.driver.simulated:
            # Many controllers take hold at the measured position, and so have just begun to sink.
            self._undo_sinking(is_permitted=lambda: True)
            self.measure_sag()

    def command(self, joints: Array) -> None:
        """Move the arm to these setpoints within one control period."""
        self._paced_driver.command(self._with_sag(joints))
        self.joints = joints

    def hold(self, joints: Array) -> None:
        """Stop the arm now, and have it stand at these setpoints."""
        self._paced_driver.driver.hold(self._with_sag(joints))
        self.joints = joints

    def hold_after_recovery(self) -> None:
        """Hold the arm where it is after a fault. If it then yields, let it: the fault may have been a collision."""
        joints = self._paced_driver.reading.joints
        takeover = self._paced_driver.driver.takeover
        if takeover:
            # This is where the driver took hold again, before the arm could sink.
            joints = takeover.joints
        # If the sag is unknown and the arm has not moved, the driver keeps its goal, since a new one would let it sink.
        if self._is_sag_known or math.dist(joints, self.joints) > self._tracking.arrived:
            self.hold(joints)

    def prepare_for_motion(self, is_permitted: Callable[[], bool]) -> None:
        """Get ready for a motion that was planned from the measured position. The arm moves only while permitted."""
        measured = self._paced_driver.reading.joints
        if math.dist(self.joints, measured) > self._tracking.max_lag:
            # The arm has been guided by hand.
            self.hold(measured)
        elif not self._is_sag_known and is_permitted():
            # The motion's first setpoint would make the arm dip anyway. This way it comes back up before it sets off.
            self.command(measured)
            self._undo_sinking(is_permitted)
            self._is_sag_known = True

    def measure_sag(self) -> None:
        """Count the arm's present error as sag, and make its measured position the setpoints. The goal stays the same.

        Call this only while the hand touches nothing.
        """
        measured = self._paced_driver.reading.joints
        sag = self._sag + self.joints - measured
        if norm(sag) < self._tracking.max_lag:
            self.joints = measured
            self._sag = sag

    def wait_until_still(self) -> None:
        """Let control periods pass until the arm is at rest, or its time is up."""
        for _ in range(round(MAX_REST_SECONDS / CONTROL_PERIOD)):
            if self._paced_driver.is_still:
                return
            self._paced_driver.tick()

    def _undo_sinking(self, is_permitted: Callable[[], bool]) -> None:
        """Watch the arm settle, and if it sinks from its setpoints, send it the goal that brings it back to them."""
        self._wait_for_response()
        for _ in range(SAG_CORRECTIONS):
            sag = self._sag + self.joints - self._paced_driver.reading.joints
            if not self._has_sunk() or norm(sag) > self._tracking.max_lag or not is_permitted():
                return
            self._sag = sag
            self._is_sag_known = True
            self.command(self.joints)
            self._wait_for_response()

    def _has_sunk(self) -> bool:
        """Return whether the arm has left its setpoints under its own weight, and not because something pushes it."""
        reading = self._paced_driver.reading
        if abs(self.joints - reading.joints).max() < NOISE_SHARE * self._tracking.arrived:
            return False
        for arm in range(len(self._kinematics.rig.arms)):
            intended_position = self._kinematics.pose(arm, self.joints).position
            measured_position = self._kinematics.pose(arm, reading.joints).position
            drop = intended_position[2] - measured_position[2]
            if drop < MIN_DOWNWARD_SHARE * norm(intended_position - measured_position):
                return False
            force = np.zeros(3)
            if reading.wrenches:
                force = reading.wrenches[arm][:3].copy()
            if is_holding(reading, arm):
                # A downward force is then the held object's weight, and no push.
                force[2] = max(force[2], 0.0)
            # A force that is too large to be the sensor's bias means that something pushes the hand.
            if norm(force) > MAX_BIAS_FORCE:
                return False
        return True

    def _wait_for_response(self) -> None:
        """Wait out twice the servos' delay, so that the arm has begun to follow its goal, and let it come to rest."""
        for _ in range(1 + round(2 * self._tracking.delay / CONTROL_PERIOD)):
            self._paced_driver.tick()
        self.wait_until_still()

    def _with_sag(self, joints: Array) -> Array:
        """Return the goal for these setpoints. The sag never takes a joint past its limit, or further past it."""
        low, high = self._paced_driver.driver.rig.joint_limits
        goal: Array = (joints + self._sag).clip(np.minimum(low, joints), np.maximum(high, joints))
        return goal
