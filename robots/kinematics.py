"""This module computes forward kinematics, inverse kinematics and self-collision for the arms of a rig.

A rig is a setup of one or more arms. The module uses a MuJoCo model that holds the arms and no scene, so it serves a
real robot as well as a simulated one. Inverse kinematics is solved by damped least squares. Poses are those of an arm's
tool frame, which lies between the fingertips, in the base frame of the rig's first arm.
"""

import weakref
from collections.abc import Sequence

import mujoco
import numpy as np

from capgym.robots.kinematic_model import compile_kinematic_model
from capgym.robots.pose import Array, Pose, norm, rotation_between
from capgym.robots.rig import Rig
from capgym.robots.robot import Robot
from capgym.robots.shapes import Shape

POSITION_TOLERANCE = 5e-5
"""A solution puts the tool point within this many metres of its target."""
ANGLE_TOLERANCE = 3e-4
"""A solution puts the tool's orientation within this many radians of its target."""
DAMPING = 1e-5
"""This damping keeps a step finite at a singularity, and is too small to slow convergence elsewhere."""
MAX_STEP = 0.4
"""One iteration moves the joints by at most this many radians, since the Jacobian says little about longer steps."""
LIMIT_MARGIN = 0.01
"""Solutions keep this many radians clear of each joint limit, which leaves the servo room to overshoot."""
FULL_POSE_JOINTS = 6
"""An arm needs this many joints to choose both the position and the orientation of its tool."""
MAX_TILT = 0.9
"""An arm with fewer joints gets as near to the orientation as it can, if that is within this many radians."""
CONVERGED_STEP = 1e-3
"""Such an arm is as near as it can get once an iteration would move its joints by less than this many radians."""
POSITION_DAMPING = 1e-8
"""Such an arm solves for the position first, with so little damping that the position is met exactly."""
ORIENTATION_DAMPING = 0.01
"""It then solves for the orientation with much more damping, since some turns are beyond it."""


class Kinematics:
    """This computes the kinematics of a rig's arms. An instance serves one thread.

    In every method, `arm` is an index into the rig's arms, and `joints` is the vector of the angles of ALL the rig's
    joints, in radians.

    Attributes:
        widths: The opening of each arm's gripper in metres, as it was last set. At first they are closed.
    """

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        compiled = compile_kinematic_model(rig.arms)
        self._compiled = compiled
        self._model = compiled.model
        try:
            # Allocating an MjData is slow, so each instance leaves its own behind for a later one.
            self._data = compiled.unused_data.pop()
        except IndexError:
            self._data = mujoco.MjData(compiled.model)
        weakref.finalize(self, compiled.unused_data.append, self._data)
        self._qpos = self._data.qpos
        self._qpos[:] = 0.0
        self.widths: Sequence[float] = [0.0] * len(rig.arms)

        self._jacobian_buffer = np.zeros((6, self._model.nv))
        self._jacobian_columns = []
        for arm_joints in rig.joint_slices:
            joint_ids = compiled.joint_ids[arm_joints]
            self._jacobian_columns.append(slice(joint_ids[0], joint_ids[-1] + 1))
        self._damping = DAMPING * np.eye(6)
        self._low = rig.joint_limits[0] + LIMIT_MARGIN
        self._high = rig.joint_limits[1] - LIMIT_MARGIN

    def set_widths(self, widths: Sequence[float]) -> None:
        """Set the opening of each arm's gripper, in metres, for `self_collision` and `solids`."""
        self.widths = widths
        for fingers, width in zip(self._compiled.finger_joint_ids, widths, strict=True):
            self._qpos[fingers] = width / 2

    def pose(self, arm: int, joints: Array) -> Pose:
        """Return the pose of an arm's tool at these joint angles."""
        self._set_joints(joints)
        site = self._compiled.tool_sites[arm]
        return Pose(self._data.site_xpos[site].copy(), self._data.site_xquat[site].copy())

    def solve(self, arm: int, target: Pose, guess: Array, iterations: int = 20) -> Array | None:
        """Return joint angles near `guess` and within the limits that put the tool at `target`, or None on failure.

        An arm with fewer than six joints meets the position, but may miss the orientation by up to MAX_TILT.
        """
        joints = guess.copy()
        for _ in range(iterations):
            has_converged = self.step_towards(arm, target, joints)
            if has_converged:
                return joints
        return None

    def step_towards(self, arm: int, target: Pose, joints: Array) -> bool:
        """Change `joints` in place by one damped least-squares step, or return True if they need no further step."""
        self._set_joints(joints)
        site = self._compiled.tool_sites[arm]
        position_error = target.position - self._data.site_xpos[site]
        rotation_error = rotation_between(self._data.site_xquat[site], target.quaternion)
        is_in_position = norm(position_error) < POSITION_TOLERANCE
        if is_in_position and norm(rotation_error) < ANGLE_TOLERANCE:
            return True

        error = np.concatenate((position_error, rotation_error))
        jacobian = self._current_jacobian(arm)
        arm_joints = self.rig.joint_slices[arm]
        angles = joints[arm_joints]
        low = self._low[arm_joints]
        high = self._high[arm_joints]
        unclamped = angles + self._least_squares_step(jacobian, error)
        new_angles = np.minimum(np.maximum(unclamped, low), high)
        is_clamped = new_angles != unclamped
        if is_clamped.any():
            # The joints that met a limit stop there, and the others make up for them.
            clamped_step = (new_angles - angles) * is_clamped
            free_step = self._least_squares_step(jacobian * ~is_clamped, error - jacobian @ clamped_step)
            unclamped = angles + clamped_step + free_step
            new_angles = np.minimum(np.maximum(unclamped, low), high)

        may_stay_tilted = is_in_position and len(angles) < FULL_POSE_JOINTS and norm(rotation_error) < MAX_TILT
        if may_stay_tilted and norm(new_angles - angles) < CONVERGED_STEP:
            return True
        joints[arm_joints] = new_angles
        return False

    def predict(self, arm: int, joints: Array, change: Array, relax: float) -> Array:
        """Return a guess for `solve` that moves the tool as `joints + change` would, and drifts towards home.

        Home is the posture in which the arm starts. The drift is in the Jacobian's null space, so it does not move the
        tool. Without it a redundant arm winds up, motion after motion, until it is against its limits.

        Args:
            change: The expected change in all the rig's joint angles.
            relax: The share of the distance to their home angles that the joints are pulled.
        """
        arm_joints = self.rig.joint_slices[arm]
        homeward = (self.rig.home[arm_joints] - joints[arm_joints]) * relax
        # The first joint aims the arm and the last one turns the hand, so they have no angle to return to.
        homeward[0] = 0.0
        homeward[-1] = 0.0
        self._set_joints(joints)
        jacobian = self._current_jacobian(arm)
        remaining_tool_motion = jacobian @ (change[arm_joints] - homeward)
        angles = joints[arm_joints] + homeward + self._least_squares_step(jacobian, remaining_tool_motion)
        guess = joints.copy()
        guess[arm_joints] = np.minimum(np.maximum(angles, self._low[arm_joints]), self._high[arm_joints])
        return guess

    def jacobian(self, arm: int, joints: Array) -> Array:
        """Return the 6 x N matrix from an arm's joint velocities to its tool point's linear and angular velocity.

        Those are in the base frame, and N is the number of this arm's joints.
        """
        self._set_joints(joints)
        return self._current_jacobian(arm).copy()

    def at_limit(self, arm: int, joints: Array, within: float) -> list[int]:
        """Return the numbers, counted from 1, of the arm's joints that are `within` radians of a limit.

        The limits are those that `solve` keeps to, which lie LIMIT_MARGIN inside the true ones.
        """
        distances = np.minimum(joints - self._low, self._high - joints)
        is_near_limit = distances[self.rig.joint_slices[arm]] < within
        return [int(index) + 1 for index in np.flatnonzero(is_near_limit)]

    def self_collision(self, joints: Array) -> tuple[float, str] | None:
        """Find the two parts of the rig that are closest to each other, or return None if none are too close.

        Parts are too close when they come within the margin `kinematic_model.CLEARANCE` that each has around it.

        Returns:
            The gap between them in metres, which is negative if they overlap, and their names joined by "and".
        """
        self._set_joints(joints)
        mujoco.mj_collision(self._model, self._data)
        if not self._data.ncon:
            return None
        contacts = self._data.contact
        closest = int(np.argmin(contacts.dist))
        bodies = self._model.geom_bodyid[contacts.geom[closest]]
        names = " and ".join(self._model.body(body).name for body in bodies)
        return float(contacts.dist[closest]), names

    def solids(self, joints: Array) -> list[tuple[Shape, Array, Array]]:
        """Return each solid shape of the rig, with its position and its rotation matrix in the base frame."""
        self._set_joints(joints)
        compiled = self._compiled
        body_rotations = self._data.xmat[compiled.solid_bodies].reshape(-1, 3, 3)
        offsets = (body_rotations @ compiled.solid_positions[..., None])[..., 0]
        positions = self._data.xpos[compiled.solid_bodies] + offsets
        rotations = body_rotations @ compiled.solid_rotations
        return list(zip(compiled.solids, positions, rotations, strict=True))

    def link_frames(self, arm: int, knots: Array) -> tuple[list[Pose], Array, Array]:
        """Return, for each row of joint angles, an arm's tool pose and its links' positions and rotation matrices."""
        bodies = self._model.jnt_bodyid[self._compiled.joint_ids[self.rig.joint_slices[arm]]]
        tool_poses = []
        positions = np.empty((len(knots), len(bodies), 3))
        rotations = np.empty((len(knots), len(bodies), 9))
        for index, joints in enumerate(knots):
            tool_poses.append(self.pose(arm, joints))
            positions[index] = self._data.xpos[bodies]
            rotations[index] = self._data.xmat[bodies]
        return tool_poses, positions, rotations.reshape(len(knots), len(bodies), 3, 3)

    def _set_joints(self, joints: Array) -> None:
        """Put the model in this configuration, and compute the poses of all its bodies."""
        self._qpos[self._compiled.joint_ids] = joints
        mujoco.mj_kinematics(self._model, self._data)

    def _current_jacobian(self, arm: int) -> Array:
        """Return an arm's Jacobian in the configuration that was last set, as a view that the next call overwrites."""
        buffer = self._jacobian_buffer
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_jacSite(self._model, self._data, buffer[:3], buffer[3:], self._compiled.tool_sites[arm])
        return buffer[:, self._jacobian_columns[arm]]

    def _least_squares_step(self, jacobian: Array, error: Array) -> Array:
        """Return the change in joint angles, of at most MAX_STEP, that best removes an error in the tool's pose."""
        step: Array
        if jacobian.shape[1] < FULL_POSE_JOINTS:
            step = _position_first_step(jacobian, error)
        else:
            # The step is Jᵀ (J Jᵀ + damping)⁻¹ error.
            system = jacobian @ jacobian.T + self._damping
            weights = np.empty(6)
            mujoco.mju_cholFactor(system, 0.0)
            mujoco.mju_cholSolve(weights, system, error)
            step = weights @ jacobian
        length = norm(step)
        if length < MAX_STEP:
            return step
        return step * (MAX_STEP / length)


def _position_first_step(jacobian: Array, error: Array) -> Array:
    """Return a step that removes the position error, and as much of the rotation error as its null space allows."""
    linear = jacobian[:3]
    angular = jacobian[3:]
    pseudoinverse = linear.T @ np.linalg.inv(linear @ linear.T + POSITION_DAMPING * np.eye(3))
    position_step = pseudoinverse @ error[:3]

    null_space = np.eye(jacobian.shape[1]) - pseudoinverse @ linear
    free_angular = angular @ null_space
    remaining_rotation = error[3:] - angular @ position_step
    system = free_angular @ free_angular.T + ORIENTATION_DAMPING * np.eye(3)
    rotation_step = free_angular.T @ np.linalg.solve(system, remaining_rotation)
    step: Array = position_step + rotation_step
    return step


def read_joints(robot: Robot, kinematics: Kinematics) -> Array:
    """Read the robot's state, set the grippers' openings in `kinematics` from it, and return all its joint angles."""
    states = [robot.state(arm) for arm in range(len(robot.rig.arms))]
    kinematics.set_widths([state.gripper.width if state.gripper else 0.0 for state in states])
    return np.concatenate([state.joints for state in states])
