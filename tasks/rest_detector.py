"""This module decides when the objects of a simulated scene have come to rest. The robot may go on moving.

The simulation advances in ticks. A tick is one control period, which is 10 ms. `WATCH_TICKS` is the 5 ticks
between two frames of an episode's recorded motion.
"""

import mujoco
import numpy as np

from capgym.robots.pose import Array
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.physics import WATCH_TICKS, Physics

REST_SPEED = 0.003
"""An object is still if it moves slower than this many m/s along each axis."""
REST_ANGULAR_SPEED = 0.05
"""To be still, an object must also turn slower than this many rad/s about each axis."""
REST_TICKS = WATCH_TICKS
"""The objects are at rest once they have been still for this many ticks in a row, which is 50 ms."""
AVERAGING_TICKS = 30
"""Objects that may vibrate on the spot are also at rest if their mean velocities over this many ticks are low."""


class RestDetector:
    """This tells whether the objects are still, and runs the simulation until they are.

    Args:
        has_disturbances: Whether the scene may push its objects with external forces.
        has_stiff_contacts: Whether an object may vibrate on the spot for ever, so that its mean speed has to decide.
    """

    def __init__(self, physics: Physics, *, has_disturbances: bool, has_stiff_contacts: bool) -> None:
        self._physics = physics
        self._has_disturbances = has_disturbances
        self._has_stiff_contacts = has_stiff_contacts
        self._speed_limits = _speed_limits(physics.model)

    def is_still(self) -> bool:
        """Return whether the objects are still at this instant. They may be just about to fall."""
        return self._are_slow(self._physics.data.qvel)

    def run_until_rest(self, max_seconds: float) -> bool:
        """Simulate until the objects are at rest, but for at most `max_seconds`. Return whether they are."""
        physics = self._physics
        deadline = physics.time + max_seconds
        first_tick = physics.ticks
        earlier_qpos = physics.data.qpos.copy()
        still_ticks = 0
        while still_ticks < REST_TICKS and physics.time < deadline:
            physics.tick()
            # A push that has just begun has yet to move anything.
            if self.is_still() and not self._is_pushing():
                still_ticks += 1
            else:
                still_ticks = 0
            # This test goes by the motion alone, so it may pass during a push.
            if self._has_stiff_contacts and (physics.ticks - first_tick) % AVERAGING_TICKS == 0:
                present_qpos = physics.data.qpos.copy()
                if self._are_slow(self._mean_velocities(earlier_qpos, present_qpos)):
                    return True
                earlier_qpos = present_qpos
        return still_ticks >= REST_TICKS

    def _is_pushing(self) -> bool:
        """Return whether a disturbance is applying its force."""
        return self._has_disturbances and bool(self._physics.data.xfrc_applied.any())

    def _mean_velocities(self, earlier_qpos: Array, present_qpos: Array) -> Array:
        """Return the mean `qvel` between two sets of positions that are `AVERAGING_TICKS` apart."""
        model = self._physics.model
        velocities = np.empty(model.nv)
        mujoco.mj_differentiatePos(model, velocities, AVERAGING_TICKS * CONTROL_PERIOD, earlier_qpos, present_qpos)
        return velocities

    def _are_slow(self, velocities: Array) -> bool:
        return bool((abs(velocities) < self._speed_limits).all())


def _speed_limits(model: mujoco.MjModel) -> Array:
    """Return the speed under which each degree of freedom counts as still. It is infinite for those of the robot."""
    limits = np.full(model.nv, np.inf)
    for joint in range(model.njnt):
        joint_type = int(model.jnt_type[joint])
        first_dof = int(model.jnt_dofadr[joint])
        if joint_type == mujoco.mjtJoint.mjJNT_FREE:
            limits[first_dof : first_dof + 3] = REST_SPEED
            limits[first_dof + 3 : first_dof + 6] = REST_ANGULAR_SPEED
        elif _is_robot_joint(model, joint):
            continue
        elif joint_type == mujoco.mjtJoint.mjJNT_SLIDE:
            limits[first_dof] = REST_SPEED
        else:
            # This is a hinge. Of a ball joint, only the first axis would be checked.
            limits[first_dof] = REST_ANGULAR_SPEED
    return limits


def _is_robot_joint(model: mujoco.MjModel, joint: int) -> bool:
    """Return whether the joint is in a kinematic tree whose root is an arm's base, named as in "arm0/base"."""
    root = model.body_rootid[model.jnt_bodyid[joint]]
    return bool(model.body(root).name.endswith("/base"))
