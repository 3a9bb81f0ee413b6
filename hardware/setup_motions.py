"""The slow, guarded motions of setting a robot up."""

import numpy as np

from capgym.robots.guards import Guard
from capgym.robots.kinematics import Kinematics, sense
from capgym.robots.planner import MotionPlan, plan_joints, plan_lines
from capgym.robots.pose import Array, Pose
from capgym.robots.robot import Outcome, Robot

SPEED = 0.12
GUARD = Guard(max_force=20.0)


def all_joints(robot: Robot) -> Array:
    return np.concatenate([robot.state(arm).joints for arm in range(len(robot.rig.arms))])


def plan_to_joints(robot: Robot, arm: int, joints: Array, speed: float = SPEED) -> MotionPlan:
    low, high = robot.rig.joint_limits[:, robot.rig.joint_slices[arm]]
    return plan_joints(*_sensed(robot), arm, joints.clip(low, high), speed)


def go_to_joints(robot: Robot, arm: int, joints: Array) -> Outcome:
    return _go(robot, plan_to_joints(robot, arm, joints))


def go_to_pose(robot: Robot, arm: int, pose: Pose) -> Outcome:
    return _go(robot, plan_lines(*_sensed(robot), {arm: (robot.state(arm).pose, pose)}, SPEED))


def _sensed(robot: Robot) -> tuple[Kinematics, Array]:
    kinematics = Kinematics(robot.rig)
    return kinematics, sense(robot, kinematics)


def _go(robot: Robot, plan: MotionPlan) -> Outcome:
    if plan.refusal:
        return Outcome(plan.refusal.status, (), plan.refusal.reason)
    assert plan.trajectory is not None
    return robot.execute(plan.trajectory, GUARD)
