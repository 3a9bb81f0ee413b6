"""Checks of any Robot that move nothing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from capgym.hardware.conformance import expect
from capgym.hardware.setup_motions import all_joints
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.pose import Array, norm
from capgym.robots.rig import Rig, limits_in_words
from capgym.robots.robot import CONTROL_PERIOD, Robot

SAMPLES = 20
FOLDED = 0.3
"""Radians past a limit at which an arm may have been left resting. More means a wrong model or calibration."""
MAX_RESTING_FORCE, MAX_RESTING_TORQUE = 6.0, 1.5


def joints(robot: Robot, arrived: float) -> str:
    samples = np.array([all_joints(robot) for _ in _moments(robot)])
    (low, high), now, drift = robot.rig.joint_limits, samples[-1], float(np.ptp(samples, axis=0).max())
    for joint in np.flatnonzero((now < low - FOLDED) | (now > high + FOLDED)):
        expect(
            False, f"joint {joint + 1} is at {now[joint]:.2f} rad, far outside {low[joint]:.2f} to {high[joint]:.2f}"
        )
    expect(drift < 2 * arrived, f"at rest a joint moves by {drift:.4f} rad, and tracking.arrived is {arrived:g}")
    angles, place = ((each.round(3) + 0).tolist() for each in (now, robot.state(0).pose.position))
    return f"{angles}, steady to {drift:.4f} rad; the hand is at {place}"


def bounds(robot: Robot) -> str:
    text = limits_in_words(robot.rig)
    expect(not (breach := standing_breach(robot)), f"as it stands, {breach}. {text}")
    return text


def standing_breach(robot: Robot) -> str | None:
    """The table is left out, since an arm may rest folded on it."""
    rig, states = robot.rig, [robot.state(arm) for arm in range(len(robot.rig.arms))]
    if any(rig.workspace.excess(state.pose.position) > 0.005 for state in states):
        return "the hand is outside the workspace"
    fence = WorkspaceCollisionChecker(Rig(rig.arms, (), replace(rig.workspace, table_depth=None)))
    fence.set_widths([state.gripper.width if state.gripper else 0.0 for state in states])
    breach = fence.breach(all_joints(robot))
    return breach and breach.replace("would be", "is")


def resting_wrench(robot: Robot, arm: int, bias: Array) -> str:
    """`bias` is the force and the torque that have been taken out of what the robot reports."""
    if not robot.rig.arms[arm].senses_force:
        return "it senses no force, so it notices contact by its tracking error"
    states = [robot.state(arm) for _ in _moments(robot)]
    force, torque = np.mean([(state.force, state.torque) for state in states], axis=0) + bias.reshape(2, 3)
    text = f"{(force.round(2) + 0).tolist()} N and {(torque.round(2) + 0).tolist()} N·m"
    is_small = norm(force) < MAX_RESTING_FORCE and norm(torque) < MAX_RESTING_TORQUE
    expect(is_small, f"{text}. If the hand touches and holds nothing, set tool.payload")
    return f"{text}, which the server takes out as a bias" if bias.any() else text


def _moments(robot: Robot) -> Iterator[None]:
    for _ in range(SAMPLES):
        robot.wait(CONTROL_PERIOD)
        yield
