"""The arm's setpoints, and the sag that has to be added to them."""

import math
from collections.abc import Callable

import numpy as np

from capgym.hardware.server.force_bias import MAX_FORCE
from capgym.hardware.server.paced_driver import PacedDriver
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, norm
from capgym.robots.robot import CONTROL_PERIOD

CORRECTIONS = 2
"""The first may itself make an arm dip, if its driver was holding it at a goal that we did not know."""
NOTABLE_SINKING = 0.25
"""Of `Tracking.arrived`. Less is taken for the encoders' noise."""
DOWNWARDS = 0.3
"""The least share of a hand's shift that is downwards, if it has sunk and not been pushed back by something."""
MAX_REST_SECONDS = 1.0


class Setpoints:
    """Where the arm is meant to be. Only the control thread uses this.

    A real arm hangs below what it is sent. Whenever its measured position became its goal it would sink by that much
    again. So the rest of the server deals in measured positions, and the sag is added here to all that is sent.
    """

    def __init__(self, paced: PacedDriver, kinematics: Kinematics) -> None:
        self._paced, self._kinematics = paced, kinematics
        self.joints = paced.reading.joints
        self._sag = np.zeros_like(self.joints)
        # A simulated arm begins exactly at its setpoints, and sags only under what it picks up.
        self._is_sag_known = paced.driver.simulated
        takeover = paced.driver.takeover
        if takeover and math.dist(takeover.goal, self.joints) < paced.tracking.max_lag:
            self.joints, self._sag, self._is_sag_known = takeover.joints, takeover.goal - takeover.joints, True
        if not paced.driver.simulated:
            # Many controllers take hold at the measured position, and so have just begun to sink.
            self._undo_sinking(permitted=lambda: True)
            self.take_up_sag()

    def command(self, joints: Array) -> None:
        self._paced.command(self._with_sag(joints))
        self.joints = joints

    def hold(self, joints: Array) -> None:
        self._paced.driver.hold(self._with_sag(joints))
        self.joints = joints

    def hold_after_recovery(self) -> None:
        """Hold the arm where it is. If it then gives way it is left to, since the fault may have been a collision."""
        takeover = self._paced.driver.takeover
        joints = takeover.joints if takeover else self._paced.reading.joints
        if self._is_sag_known or math.dist(joints, self.joints) > self._paced.tracking.arrived:
            self.hold(joints)
        # Otherwise the driver's own goal still holds it there, which anything that we could send would not.

    def prepare(self, permitted: Callable[[], bool]) -> None:
        """Call it before a motion, which is planned from the measured position."""
        measured = self._paced.reading.joints
        if math.dist(self.joints, measured) > self._paced.tracking.max_lag:
            # It has been guided by hand.
            self.hold(measured)
        elif not self._is_sag_known and permitted():
            # The motion's first setpoint would make it dip anyway. This way it comes back up before it sets off.
            self.command(measured)
            self._undo_sinking(permitted)
            self._is_sag_known = True

    def take_up_sag(self) -> None:
        """With the hand free, take the setpoints to be where the arm is. What is sent to the driver stays the same."""
        measured = self._paced.reading.joints
        sag = self._sag + self.joints - measured
        if norm(sag) < self._paced.tracking.max_lag:
            self.joints, self._sag = measured, sag

    def come_to_rest(self) -> None:
        for _ in range(round(MAX_REST_SECONDS / CONTROL_PERIOD)):
            if self._paced.is_still:
                return
            self._paced.tick()

    def _undo_sinking(self, permitted: Callable[[], bool]) -> None:
        """Watch the arm settle, and if it sinks from its setpoints, send it what brings it back to them."""
        self._let_it_follow()
        for _ in range(CORRECTIONS):
            sag = self._sag + self.joints - self._paced.reading.joints
            if not self._has_sunk() or norm(sag) > self._paced.tracking.max_lag or not permitted():
                return
            self._sag, self._is_sag_known = sag, True
            self.command(self.joints)
            self._let_it_follow()

    def _has_sunk(self) -> bool:
        """Whether the arm has left its setpoints under its own weight, and not because something pushes on it."""
        reading = self._paced.reading
        if abs(self.joints - reading.joints).max() < NOTABLE_SINKING * self._paced.tracking.arrived:
            return False
        for arm in range(len(self._kinematics.rig.arms)):
            meant, actual = (self._kinematics.pose(arm, each).position for each in (self.joints, reading.joints))
            if meant[2] - actual[2] < DOWNWARDS * norm(meant - actual):
                return False
            gripper = reading.grippers[arm]
            force = reading.wrenches[arm][:3].copy() if reading.wrenches else np.zeros(3)
            if gripper and gripper.holding:
                force[2] = max(force[2], 0.0)
            if norm(force) > MAX_FORCE:
                return False
        return True

    def _let_it_follow(self) -> None:
        for _ in range(1 + round(2 * self._paced.tracking.delay / CONTROL_PERIOD)):
            self._paced.tick()
        self.come_to_rest()

    def _with_sag(self, joints: Array) -> Array:
        low, high = self._paced.driver.rig.joint_limits
        sent: Array = (joints + self._sag).clip(np.minimum(low, joints), np.maximum(high, joints))
        return sent
