"""Checks of any Robot that move nothing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from capgym.hardware.conformance import expect
from capgym.hardware.moving import all_joints
from capgym.robots.camera import Frame
from capgym.robots.fence import Fence
from capgym.robots.pose import Array, norm
from capgym.robots.rig import Rig, Workspace, limits_in_words
from capgym.robots.robot import CONTROL_PERIOD, Robot

SAMPLES = 20
FOLDED = 0.3
"""Radians past a limit at which an arm may have been left resting. More means a wrong model or calibration."""
MAX_RESTING_FORCE, MAX_RESTING_TORQUE = 6.0, 1.5
MAX_TABLE_ERROR = MAX_DISAGREEMENT = 0.01
NEAR_TABLE, RAISED, HIDDEN = 0.05, 0.015, 0.03
MIN_POINTS = 30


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
    fence = Fence(Rig(rig.arms, (), replace(rig.workspace, table_depth=None)))
    fence.set_widths([state.gripper.width if state.gripper else 0.0 for state in states])
    breach = fence.breach(all_joints(robot))
    return breach and breach.replace("would be", "is")


def resting_wrench(robot: Robot, arm: int) -> str:
    if not robot.rig.arms[arm].senses_force:
        return "it senses no force, so it notices contact by its tracking error"
    states = [robot.state(arm) for _ in _moments(robot)]
    force, torque = np.mean([(state.force, state.torque) for state in states], axis=0)
    text = f"{(force.round(2) + 0).tolist()} N and {(torque.round(2) + 0).tolist()} N·m"
    is_small = norm(force) < MAX_RESTING_FORCE and norm(torque) < MAX_RESTING_TORQUE
    expect(is_small, f"{text}. If the hand touches and holds nothing, set tool.payload")
    return text


def picture(robot: Robot, camera: str, frame: Frame) -> str:
    lens, table = frame.intrinsics, robot.rig.workspace.table
    expect(frame.rgb.std() > 1, "its picture is of one colour")
    text = f"{lens.width} x {lens.height}"
    if not robot.rig.camera(camera).senses_depth:
        return f"{text}, with no depth"
    known, heights = (
        np.isfinite(frame.depth).mean(),
        _in(frame.points(stride=4), robot.rig.workspace)[:, 2] - (table or 0),
    )
    expect(known > 0.01, "it has no depth anywhere")
    text += f", with depth in {known:.0%}"
    if table is None or len(near := heights[abs(heights) < NEAR_TABLE]) < MIN_POINTS:
        return f"{text}; it sees no table within {NEAR_TABLE:g} m of limits.table"
    text += f"; it sees the table {1000 * (error := float(np.median(near))):+.1f} mm from limits.table"
    expect(abs(error) < MAX_TABLE_ERROR, f"{text}. Correct that key, or calibrate")
    return text


def agreement(one: Frame, other: Frame, workspace: Workspace) -> str:
    """From each point that the first camera sees, and the second should, to the nearest of the second's."""
    points, lens = _in(one.points(stride=3), workspace), other.intrinsics
    u, v, depth = other.project(points).T
    inside = (depth > 0) & (u >= 0) & (v >= 0) & (u < lens.width - 1) & (v < lens.height - 1)
    points = points[inside][
        other.depth[v[inside].round().astype(int), u[inside].round().astype(int)] > depth[inside] - HIDDEN
    ]
    if len(points) < MIN_POINTS:
        return "they see nothing in common"
    from scipy.spatial import KDTree

    gaps = KDTree(other.points()).query(points)[0]
    figures = [float(np.median(gaps))]
    text = f"they disagree by {1000 * figures[0]:.1f} mm at the median"
    # A flat table hides an error along it, and the edges of things do not.
    if len(raised := gaps[points[:, 2] > (workspace.table or 0) + RAISED]) >= MIN_POINTS:
        figures.append(float(np.quantile(raised, 0.75)))
        text += f". On objects alone, the upper quartile is {1000 * figures[1]:.1f} mm"
    expect(max(figures) < MAX_DISAGREEMENT, f"{text}. Calibrate them")
    return text


def _moments(robot: Robot) -> Iterator[None]:
    for _ in range(SAMPLES):
        robot.wait(CONTROL_PERIOD)
        yield


def _in(points: Array, workspace: Workspace) -> Array:
    return np.asarray(points[((points >= workspace.low) & (points <= workspace.high)).all(axis=1)])
