"""This module makes a position-controlled arm compliant, by admittance control.

The wrench that is measured at the hand drives a virtual spring and damper. Their deflection is added to the planned
pose of the hand, and inverse kinematics turns the result into joint setpoints. Each vector of six numbers has three
linear components and then three angular ones, in the base frame. That is the frame of the first arm of the rig, which
is the whole setup of one or more arms.
"""

import numpy as np

from capgym.robots.guards import Compliance
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, floats, norm, unit
from capgym.robots.robot import CONTROL_PERIOD

DAMPING = np.array([500.0, 500.0, 500.0, 25.0, 25.0, 25.0])
"""The damping is in N·s/m and N·m·s/rad. With less, the loop rings against a rigid surface at this control period."""
MAX_LINEAR_DEFLECTION = 0.1
"""The motion counts as blocked once the hand has been pushed this many metres off its path."""
MAX_ANGULAR_DEFLECTION = 0.6
"""The motion also counts as blocked once the hand has been turned this many radians off its path."""
JOINT_VELOCITY_SHARE = 0.1
"""The deflection may use this share of each joint's velocity limit, which is what a trajectory leaves unused."""


class Admittance:
    """This is a virtual spring and damper between one arm's planned path and its hand, for one motion.

    Attributes:
        deflection_speed: The norm of the deflection's rate of change in the last control period, in m/s and rad/s.
    """

    def __init__(self, kinematics: Kinematics, arm: int, compliance: Compliance) -> None:
        self._kinematics = kinematics
        self._arm = arm
        # These are in m/N and in rad/(N·m), and 0 means stiff.
        axis_compliance = floats((*compliance.linear, *compliance.angular))
        # This matrix keeps the components of a wrench in which the hand is compliant.
        self._selection = np.diag((axis_compliance > 0).astype(np.float64))
        # This one is the share of the deflection that is left after the spring has pulled for one control period. It
        # comes from an implicit Euler step, which is stable however stiff the spring is.
        time_constants = axis_compliance * DAMPING
        self._decay = np.diag(time_constants / (time_constants + CONTROL_PERIOD))
        self._press_wrench = np.zeros(6)
        if compliance.press:
            # `press` is a force that the hand is to exert. Along it there is a damper and no spring, so the hand moves
            # until a surface pushes back that hard.
            self._press_wrench[:3] = compliance.press
            direction = unit(self._press_wrench)
            along_press = np.outer(direction, direction)
            across_press = np.eye(6) - along_press
            self._selection = across_press @ self._selection @ across_press + along_press
            self._decay = across_press @ self._decay @ across_press + along_press
        self._deflection = np.zeros(6)
        # This is what the deflection adds to the planned joint angles.
        self._joint_offset = np.zeros_like(kinematics.rig.home)
        self._max_joint_change = JOINT_VELOCITY_SHARE * CONTROL_PERIOD * kinematics.rig.max_velocities
        self.deflection_speed = 0.0

    @property
    def is_deflected_too_far(self) -> bool:
        """Return whether the hand is so far off its path that the motion counts as blocked."""
        if norm(self._deflection[:3]) > MAX_LINEAR_DEFLECTION:
            return True
        return norm(self._deflection[3:]) > MAX_ANGULAR_DEFLECTION

    def adjust(self, planned_joints: Array, wrench: Array) -> Array:
        """Advance by one control period, and return the joint setpoints that put the hand at its deflected pose.

        Args:
            planned_joints: The trajectory's setpoints for all the joints of the rig, in radians.
            wrench: The force in newtons and the torque in N·m, about the tool point, that the world exerts on the hand.
        """
        displacement = self._selection @ (wrench + self._press_wrench) * (CONTROL_PERIOD / DAMPING)
        deflection = self._decay @ (self._deflection + displacement)
        self.deflection_speed = norm(deflection - self._deflection) / CONTROL_PERIOD
        self._deflection = deflection

        planned_pose = self._kinematics.pose(self._arm, planned_joints)
        target = planned_pose.shifted(deflection[:3]).turned(deflection[3:])
        joints: Array = planned_joints + self._joint_offset
        # This changes `joints` in place. It takes only one iteration, and the next period goes on from there.
        self._kinematics.step_towards(self._arm, target, joints)

        # If any joint would move too fast, all are slowed alike, so that the hand keeps its direction.
        joint_change = joints - planned_joints - self._joint_offset
        slowdown = max(1.0, float((abs(joint_change) / self._max_joint_change).max()))
        self._joint_offset += joint_change / slowdown
        setpoints: Array = planned_joints + self._joint_offset
        return setpoints
