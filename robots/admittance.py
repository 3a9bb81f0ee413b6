"""Compliance for an arm under position control: the setpoint moves with the measured wrench."""

import numpy as np

from capgym.robots.guards import Compliance
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, floats, norm, unit
from capgym.robots.robot import CONTROL_PERIOD

DAMPING = np.array([500.0] * 3 + [25.0] * 3)
"""N·s/m and N·m·s/rad. With less, the loop rings against a rigid surface at this control period."""
MAX_SHIFT = 0.1
MAX_TURN = 0.6
"""Metres and radians that the hand may yield before the motion counts as blocked."""
JOINT_SHARE = 0.1
"""Of each joint's top speed, what yielding may add to the trajectory's own share."""


class Admittance:
    """A spring and a damper between one arm's path and its hand."""

    def __init__(self, kinematics: Kinematics, arm: int, compliance: Compliance) -> None:
        self._kinematics, self._arm = kinematics, arm
        give = floats((*compliance.linear, *compliance.angular))
        self._yielding = np.diag((give > 0).astype(np.float64))
        # An implicit step, which is stable however stiff the spring is.
        self._retained = np.diag(give * DAMPING / (give * DAMPING + CONTROL_PERIOD))
        self._press = np.zeros(6)
        if compliance.press:
            self._press[:3] = compliance.press
            along = np.outer(unit(self._press), unit(self._press))
            across = np.eye(6) - along
            self._yielding = across @ self._yielding @ across + along
            self._retained = across @ self._retained @ across + along
        self._offset = np.zeros(6)
        self._joint_offset = np.zeros_like(kinematics.rig.home)
        self._max_change = JOINT_SHARE * CONTROL_PERIOD * kinematics.rig.max_velocities
        self.speed = 0.0

    @property
    def exhausted(self) -> bool:
        return norm(self._offset[:3]) > MAX_SHIFT or norm(self._offset[3:]) > MAX_TURN

    def adjust(self, planned: Array, wrench: Array) -> Array:
        """The joint setpoints that put the hand where it has yielded to, instead of at `planned`."""
        pushed = self._yielding @ (wrench + self._press) * (CONTROL_PERIOD / DAMPING)
        offset = self._retained @ (self._offset + pushed)
        self.speed = norm(offset - self._offset) / CONTROL_PERIOD
        self._offset = offset
        target = self._kinematics.pose(self._arm, planned).shifted(offset[:3]).turned(offset[3:])
        joints: Array = planned + self._joint_offset
        self._kinematics.improve(self._arm, target, joints)
        change = joints - planned - self._joint_offset
        self._joint_offset += change / max(1.0, float((abs(change) / self._max_change).max()))
        adjusted: Array = planned + self._joint_offset
        return adjusted
