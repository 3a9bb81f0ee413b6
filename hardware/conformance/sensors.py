"""This module holds the conformance checks that only read a robot at rest: its joints, its limits and its forces.

A check that passes returns a phrase that says what it measured, and `expect` raises if it fails. `robot.rig` describes
the robot's arms and its workspace.
"""

from dataclasses import replace

import numpy as np

from capgym.hardware.conformance import NonconformingError, expect
from capgym.hardware.setup_motions import all_joints
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.pose import Array, norm
from capgym.robots.rig import Rig, describe_rig_limits
from capgym.robots.robot import CONTROL_PERIOD, Robot

SAMPLE_COUNT = 20
"""A sensor is read this many times, one control period apart."""
MAX_ANGLE_PAST_LIMIT = 0.3
"""An arm may have been left folded this many radians past a joint's limit. More means a wrong model or calibration."""
WORKSPACE_TOLERANCE = 0.005
"""A hand counts as inside the workspace until it is this many metres outside."""
MAX_RESTING_FORCE = 6.0
"""A hand that touches nothing must read less than this many newtons."""
MAX_RESTING_TORQUE = 1.5
"""A hand that touches nothing must read less than this many N·m."""


def check_joints(robot: Robot, arrived: float) -> str:
    """Check that the joints read plausible and steady angles.

    Args:
        robot: The robot, which must be at rest.
        arrived: The error of a joint, in radians, at which a motion counts as having arrived. A reading may vary by
            less than twice this.
    """
    samples = []
    for _ in range(SAMPLE_COUNT):
        robot.wait(CONTROL_PERIOD)
        samples.append(all_joints(robot))
    angles = samples[-1]
    for number, (angle, low, high) in enumerate(zip(angles, *robot.rig.joint_limits, strict=True), 1):
        if angle < low - MAX_ANGLE_PAST_LIMIT or angle > high + MAX_ANGLE_PAST_LIMIT:
            raise NonconformingError(f"joint {number} is at {angle:.2f} rad, far outside {low:.2f} to {high:.2f}")
    drift = float(np.ptp(samples, axis=0).max())
    expect(drift < 2 * arrived, f"at rest a joint moves by {drift:.4f} rad, and tracking.arrived is {arrived:g}")
    hand_position = robot.state(0).pose.position
    return f"{_rounded(angles, 3)}, steady to {drift:.4f} rad; the hand is at {_rounded(hand_position, 3)}"


def check_limits(robot: Robot) -> str:
    """Check that the robot, as it stands, is within its workspace and clear of the zones that it must keep out of."""
    limits = describe_rig_limits(robot.rig)
    violation = _describe_limit_violation(robot)
    expect(not violation, f"as it stands, {violation}. {limits}")
    return limits


def check_resting_wrench(robot: Robot, arm: int, bias: Array) -> str:
    """Check that a hand which touches nothing senses little force and torque.

    Args:
        robot: The robot, which must be at rest.
        arm: The index of the arm.
        bias: The sensor's estimated offset: a force in N and then a torque in N·m, in the base frame. The server that
            controls the arm subtracts it from each reading. It is added back here, so it cannot hide a wrong payload.
    """
    if not robot.rig.arms[arm].senses_force:
        return "it senses no force, so it notices contact by its tracking error"
    samples = []
    for _ in range(SAMPLE_COUNT):
        robot.wait(CONTROL_PERIOD)
        state = robot.state(arm)
        samples.append((state.force, state.torque))
    force, torque = np.mean(samples, axis=0) + bias.reshape(2, 3)
    text = f"{_rounded(force, 2)} N and {_rounded(torque, 2)} N·m"
    is_small = norm(force) < MAX_RESTING_FORCE and norm(torque) < MAX_RESTING_TORQUE
    expect(is_small, f"{text}. If the hand touches and holds nothing, set tool.payload")
    if bias.any():
        return f"{text}, which the server takes out as a bias"
    return text


def _describe_limit_violation(robot: Robot) -> str | None:
    """Say which limit the robot is breaking now, if any. The table is left out, since an arm may rest folded on it."""
    rig = robot.rig
    states = [robot.state(arm) for arm in range(len(rig.arms))]
    if any(rig.workspace.distance_outside(state.pose.position) > WORKSPACE_TOLERANCE for state in states):
        return "the hand is outside the workspace"
    # With no `table_depth`, the checker ignores the table.
    workspace_without_table = replace(rig.workspace, table_depth=None)
    collision_checker = WorkspaceCollisionChecker(Rig(rig.arms, (), workspace_without_table))
    collision_checker.set_widths([state.gripper.width if state.gripper else 0.0 for state in states])
    penetration = collision_checker.penetration(all_joints(robot))
    if penetration is None:
        return None
    return f'{penetration.part} is in the keep-out box "{penetration.box}"'


def _rounded(values: Array, decimals: int) -> list[float]:
    """Round numbers for printing. Adding 0 turns -0.0 into 0.0."""
    rounded: list[float] = (values.round(decimals) + 0).tolist()
    return rounded
