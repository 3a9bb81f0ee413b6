"""Checks of any Robot that move it: no joint by more than a quarter of a radian, and the fingers."""

import numpy as np

from capgym.errors import InputError
from capgym.hardware.conformance import NonconformingError, expect
from capgym.hardware.moving import GUARD, SPEED, all_joints, go_to_joints, plan_to_joints
from capgym.robots.pose import Array
from capgym.robots.robot import CONTROL_PERIOD, Robot, Trajectory

TURN, UNFOLDING = 0.08, 0.25
WIDTH_TOLERANCE = 0.004


def excursion(robot: Robot, arm: int, speed: float = SPEED) -> Trajectory:
    """Every joint turns a little, or if it is far from home, towards that."""
    now, refusals = robot.state(arm).joints, []
    away = robot.rig.home[robot.rig.joint_slices[arm]] - now
    homewards = [away * UNFOLDING / abs(away).max()] if abs(away).max() > UNFOLDING else []
    for change in (*homewards, TURN, -TURN):
        plan = plan_to_joints(robot, arm, now + change, speed)
        if plan.trajectory:
            return plan.trajectory
        refusals.append(plan.refusal.reason if plan.refusal else "")
    raise NonconformingError(f"it has no room to move: {refusals[0]}")


def arrival(robot: Robot, arm: int, arrived: float) -> str:
    start, trajectory, began = robot.state(arm).joints, excursion(robot, arm), robot.time
    outcome = robot.execute(trajectory, GUARD)
    expect(outcome.status == "reached", f'a motion through free air ended as "{outcome.status}" {outcome.reason}')
    error, took = float(abs(all_joints(robot) - trajectory.joints[-1]).max()), robot.time - began
    expect(error < 2 * arrived, f"it ended {error:.4f} rad from its goal")
    back = go_to_joints(robot, arm, start)
    expect(back.status in ("reached", "unreachable"), f'the way back ended as "{back.status}" {back.reason}')
    return f"it arrived within {error:.4f} rad, in {took:.2f} s for a trajectory of {trajectory.duration:.2f} s"


def gripper(robot: Robot, arm: int) -> str:
    if (model := robot.rig.arms[arm].model.hand.gripper) is None:
        return "it has none"
    errors = []
    for width in (model.max_width / 2, 0.0, model.max_width):
        state = robot.grip(arm, width, min(20.0, model.max_force))
        errors.append(abs(state.width - width))
        expect(errors[-1] < WIDTH_TOLERANCE, f"sent to {width:g} m, the fingers went to {state.width:.4f}")
        expect(not state.holding, "with nothing between the fingers, it says that it holds something")
    return f"the fingers went within {1000 * max(errors):.1f} mm of three widths, and held no air"


def bad_trajectories(robot: Robot, arrived: float) -> str:
    start = all_joints(robot)
    for fault, rows in _faulty(robot, start).items():
        try:
            status: str = robot.execute(Trajectory((0,), rows), GUARD).status
        except InputError:
            status = "out_of_bounds"
        expect(status == "out_of_bounds", f"a trajectory {fault} was not refused")
    expect(abs(all_joints(robot) - start).max() < 2 * arrived, "a refused trajectory moved the arm")
    return "refused, and nothing moved"


def _faulty(robot: Robot, start: Array) -> dict[str, Array]:
    """Each is as harmless as it can be, in case that it is run."""
    rig, last = robot.rig, robot.rig.joint_slices[0].stop - 1
    nudge, still = np.eye(len(start))[last] * np.sign(rig.home[last] - start[last] + 1e-9), np.tile(start, (20, 1))
    return {
        "that starts elsewhere": still + 0.03 * nudge,
        "that is too fast": still + (np.arange(20) >= 10)[:, None] * 2 * CONTROL_PERIOD * rig.max_velocities * nudge,
        "that is not a number": np.where(np.arange(20)[:, None] == 10, np.nan, still),
        "with too few joints": still[:, 1:],
    }
