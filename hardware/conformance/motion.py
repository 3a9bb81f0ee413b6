"""Checks of any Robot that move it: no joint by more than a quarter of a radian, and the fingers."""

from dataclasses import replace

import numpy as np

from capgym.errors import InputError
from capgym.hardware.conformance import InconclusiveError, expect
from capgym.hardware.setup_motions import GUARD, SPEED, all_joints, go_to_joints, plan_to_joints
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, norm, unit
from capgym.robots.robot import CONTROL_PERIOD, Robot, Trajectory

TURN, UNFOLDING = 0.08, 0.25
WIDTH_TOLERANCE = 0.004
PROBE_FORCE = 5.0
"""Newtons, as `move_until_contact` has by default."""
PROBE_SPEED, CRAWL = 0.05, 0.01
"""m/s. A crawl is still going on when it is to be stopped."""
HALTS = 4
MAX_CREEP = 0.005
"""Radians that even an exact arm may have gone in the first moments of those motions."""
SQUEEZE_SECONDS = 2.5
"""Longer than a servo's overload protection takes to trip."""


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
    raise InconclusiveError(f"it has no room to move: {refusals[0]}")


def arrival(robot: Robot, arm: int, arrived: float) -> str:
    start, trajectory, began = robot.state(arm).joints, excursion(robot, arm), robot.time
    outcome = robot.execute(trajectory, GUARD)
    expect(outcome.status == "reached", f'a motion through free air ended as "{outcome.status}" {outcome.reason}')
    error, took = float(abs(all_joints(robot) - trajectory.joints[-1]).max()), robot.time - began
    expect(error < 2 * arrived, f"it ended {error:.4f} rad from its goal")
    back = go_to_joints(robot, arm, start)
    expect(back.status in ("reached", "unreachable"), f'the way back ended as "{back.status}" {back.reason}')
    return f"it arrived within {error:.4f} rad, in {took:.2f} s for a trajectory of {trajectory.duration:.2f} s"


def probe(robot: Robot, arm: int) -> str:
    """A bias in the force, or a sag that is taken for resistance, would end a probe in mid-air."""
    start, kinematics = robot.state(arm).joints, Kinematics(robot.rig)
    there = excursion(robot, arm, PROBE_SPEED)
    for leg in ("out", "back"):
        trajectory = there if leg == "out" else plan_to_joints(robot, arm, start, PROBE_SPEED).trajectory
        if trajectory is None:
            # An arm that began folded cannot be sent back there.
            break
        first, last = (kinematics.pose(arm, row).position for row in trajectory.joints[[0, -1]])
        touch = tuple((PROBE_FORCE * unit(last - first)).tolist())
        status = robot.execute(trajectory, replace(GUARD, touch=touch)).status
        expect(status == "reached", f'a probe of {PROBE_FORCE:g} N through free air ended as "{status}"')
    return f"a probe of {PROBE_FORCE:g} N through free air felt nothing"


def halts(robot: Robot, arm: int, arrived: float) -> str:
    """An arm that hangs below its setpoints would sink each time that it is told to hold where it is."""
    start = robot.state(arm)
    for _ in range(HALTS):
        # No arm follows this closely, so the motion is halted as soon as it begins.
        outcome = robot.execute(excursion(robot, arm, CRAWL), replace(GUARD, max_lag=1e-9))
        if outcome.status == "reached":
            go_to_joints(robot, arm, start.joints)
            return "its joints read exactly what they are sent, so it cannot sink"
        expect(outcome.status == "blocked", f'a motion that was to be halted ended as "{outcome.status}"')
    end = robot.state(arm)
    shift = norm(end.pose.position - start.pose.position)
    text = f"in {HALTS} motions that were halted as they began, the hand sank or crept by {1000 * shift:.1f} mm"
    expect(abs(end.joints - start.joints).max() < max(2 * arrived, MAX_CREEP), text)
    return text


def gripper(robot: Robot, arm: int) -> str:
    if (model := robot.rig.arms[arm].model.hand.gripper) is None:
        return "it has none"
    errors = []
    for width in (model.max_width / 2, 0.0, model.max_width):
        state = robot.grip(arm, width, max(min(20.0, model.max_force), model.least_force))
        if width == 0:
            robot.wait(SQUEEZE_SECONDS)
        errors.append(abs(state.width - width))
        expect(errors[-1] < WIDTH_TOLERANCE, f"sent to {width:g} m, the fingers went to {state.width:.4f}")
        expect(not state.holding, "with nothing between the fingers, it says that it holds something")
    return f"the fingers went within {1000 * max(errors):.1f} mm of three widths, and never claimed to hold anything"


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
