"""This module has the slow motions with which a robot is checked, calibrated, and sent back to where it began.

An arm is sent back between trials, which are attempts at a task. Each motion runs under a guard, which ends it early if
the hand meets something. Angles are in radians, and `arm` is an index into the robot's arms.
"""

import numpy as np

from capgym.robots.guards import Guard
from capgym.robots.kinematics import Kinematics, read_joints
from capgym.robots.planner import MotionPlan, plan_joints, plan_lines
from capgym.robots.pose import Array, Pose
from capgym.robots.robot import Outcome, Robot

SETUP_SPEED = 0.12
"""In these motions the hand moves at up to this many metres a second."""
SETUP_GUARD = Guard(max_force=20.0)
"""These motions end if the hand feels this many newtons."""


def all_joints(robot: Robot) -> Array:
    """Return the measured angles of all the robot's arms, in one vector."""
    return np.concatenate([robot.state(arm).joints for arm in range(len(robot.rig.arms))])


def plan_to_joints(robot: Robot, arm: int, joints: Array, speed: float = SETUP_SPEED) -> MotionPlan:
    """Plan a motion of one arm from where it is to `joints`, which are first clipped to its limits."""
    low, high = robot.rig.joint_limits[:, robot.rig.joint_slices[arm]]
    kinematics = Kinematics(robot.rig)
    start_joints = read_joints(robot, kinematics)
    return plan_joints(kinematics, start_joints, arm, joints.clip(low, high), speed)


def go_to_joints(robot: Robot, arm: int, joints: Array) -> Outcome:
    """Move one arm to these joint angles."""
    return _execute_plan(robot, plan_to_joints(robot, arm, joints))


def go_to_pose(robot: Robot, arm: int, pose: Pose) -> Outcome:
    """Move one arm's tool along a straight line to a pose in the base frame."""
    kinematics = Kinematics(robot.rig)
    start_joints = read_joints(robot, kinematics)
    start_pose = robot.state(arm).pose
    plan = plan_lines(kinematics, start_joints, {arm: (start_pose, pose)}, SETUP_SPEED)
    return _execute_plan(robot, plan)


def _execute_plan(robot: Robot, plan: MotionPlan) -> Outcome:
    """Follow a plan. If the planner refused it, return that as the outcome, and move nothing."""
    if plan.refusal:
        return Outcome(plan.refusal.status, (), plan.refusal.reason)
    assert plan.trajectory is not None
    return robot.execute(plan.trajectory, SETUP_GUARD)
