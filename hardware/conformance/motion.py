"""This module holds the conformance checks that move a robot, whether it is simulated or real.

They move the fingers too. No single motion turns a joint by more than about a quarter of a radian, and each runs under
`SETUP_GUARD`, which ends it early if the hand meets a force or the joints fall behind. The argument `arrived` is the
driver's `Tracking.arrived`: the error of a joint, in radians, at which a motion counts as having arrived. The checks
allow twice that.
"""

from dataclasses import replace

import numpy as np

from capgym.errors import InputError
from capgym.hardware.conformance import InconclusiveError, expect
from capgym.hardware.setup_motions import SETUP_GUARD, SETUP_SPEED, all_joints, go_to_joints, plan_to_joints
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, norm, unit
from capgym.robots.robot import CONTROL_PERIOD, Robot, Trajectory

SMALL_TURN = 0.08
"""A test motion turns every joint by this many radians."""
UNFOLDING_TURN = 0.25
"""An arm with a joint more than this many radians from home moves towards home instead, by that much."""
PROBE_FORCE = 5.0
"""A probe is a motion that feels for a surface. It ends at this many newtons, the default of `move_until_contact`."""
PROBE_SPEED = 0.05
"""A probing motion moves the hand at this many m/s."""
CRAWL_SPEED = 0.01
"""A motion that is to be stopped moves the hand at this many m/s, so that it is still going on by then."""
HALT_COUNT = 4
MAX_CREEP = 0.005
"""Even an exact arm may go this many radians, in all, before the motions of `check_halts` are halted."""
GRIP_FORCE = 20.0
"""The fingers are tested with this many newtons, or as near to that as the gripper allows."""
WIDTH_TOLERANCE = 0.004
"""The fingers must come within this many metres of the width that they are sent to."""
SQUEEZE_SECONDS = 2.5
"""The fingers squeeze for this long, which is longer than a servo's overload protection takes to trip."""
BAD_TRAJECTORY_STEPS = 20
"""Each invalid trajectory lasts for this many control periods."""
WRONG_START_OFFSET = 0.03
"""The trajectory that starts in the wrong place has one joint this many radians from where it is."""


def plan_small_motion(robot: Robot, arm: int, speed: float = SETUP_SPEED) -> Trajectory:
    """Plan a short test motion from where the arm is, with the hand at `speed` m/s.

    An arm that is far from home, as one that rests folded is, moves towards home if it can. Otherwise every joint
    turns a little, in whichever direction there is room for.
    """
    joints = robot.state(arm).joints
    to_home = robot.rig.home[robot.rig.joint_slices[arm]] - joints
    distance_to_home = abs(to_home).max()
    changes: list[Array | float] = [SMALL_TURN, -SMALL_TURN]
    if distance_to_home > UNFOLDING_TURN:
        changes.insert(0, to_home * UNFOLDING_TURN / distance_to_home)
    refusal_reasons = []
    for change in changes:
        plan = plan_to_joints(robot, arm, joints + change, speed)
        if plan.trajectory:
            return plan.trajectory
        refusal_reasons.append(plan.refusal.reason if plan.refusal else "")
    raise InconclusiveError(f"it has no room to move: {refusal_reasons[0]}")


def check_arrival(robot: Robot, arm: int, arrived: float) -> str:
    """Check that the arm reaches the end of a small motion through free air, and then bring it back."""
    start_joints = robot.state(arm).joints
    trajectory = plan_small_motion(robot, arm)
    start_time = robot.time
    outcome = robot.execute(trajectory, SETUP_GUARD)
    expect(outcome.status == "reached", f'a motion through free air ended as "{outcome.status}" {outcome.reason}')
    error = float(abs(all_joints(robot) - trajectory.joints[-1]).max())
    seconds = robot.time - start_time
    expect(error < 2 * arrived, f"it ended {error:.4f} rad from its goal")
    # The planner may refuse to fold an arm up again as it began, so "unreachable" is no failure.
    back = go_to_joints(robot, arm, start_joints)
    expect(back.status in ("reached", "unreachable"), f'the way back ended as "{back.status}" {back.reason}')
    return f"it arrived within {error:.4f} rad, in {seconds:.2f} s for a trajectory of {trajectory.duration:.2f} s"


def check_probe(robot: Robot, arm: int) -> str:
    """Check that a motion which stops at a light touch feels nothing in free air, going out or coming back.

    A bias in the sensed force would end such a motion in mid-air. So would the arm's sag below its setpoints under
    gravity, if that were taken for resistance.
    """
    start_joints = robot.state(arm).joints
    kinematics = Kinematics(robot.rig)
    _expect_no_contact(robot, arm, kinematics, plan_small_motion(robot, arm, PROBE_SPEED))
    return_trajectory = plan_to_joints(robot, arm, start_joints, PROBE_SPEED).trajectory
    # The planner may refuse to fold an arm up again as it began.
    if return_trajectory is not None:
        _expect_no_contact(robot, arm, kinematics, return_trajectory)
    return f"a probe of {PROBE_FORCE:g} N through free air felt nothing"


def check_halts(robot: Robot, arm: int, arrived: float) -> str:
    """Check that the arm stays in place when several motions are each halted as they begin.

    A real arm hangs a little below its setpoints. If a halt made its measured position the new setpoint, the arm
    would sink by that much each time.
    """
    start = robot.state(arm)
    for _ in range(HALT_COUNT):
        # No real arm follows to within 1e-9 rad, so the motion is halted as soon as it begins.
        outcome = robot.execute(plan_small_motion(robot, arm, CRAWL_SPEED), replace(SETUP_GUARD, max_lag=1e-9))
        if outcome.status == "reached":
            go_to_joints(robot, arm, start.joints)
            return "its joints read exactly what they are sent, so it cannot sink"
        expect(outcome.status == "blocked", f'a motion that was to be halted ended as "{outcome.status}"')
    end = robot.state(arm)
    shift = norm(end.pose.position - start.pose.position)
    text = f"in {HALT_COUNT} motions that were halted as they began, the hand sank or crept by {1000 * shift:.1f} mm"
    expect(abs(end.joints - start.joints).max() < max(2 * arrived, MAX_CREEP), text)
    return text


def check_gripper(robot: Robot, arm: int) -> str:
    """Check that the empty fingers go half open, closed and fully open, and never report that they hold something."""
    gripper = robot.rig.arms[arm].model.hand.gripper
    if gripper is None:
        return "it has none"
    force = max(min(GRIP_FORCE, gripper.max_force), gripper.least_force)
    errors = []
    for width in (gripper.max_width / 2, 0.0, gripper.max_width):
        state = robot.grip(arm, width, force)
        if width == 0:
            robot.wait(SQUEEZE_SECONDS)
        error = abs(state.width - width)
        expect(error < WIDTH_TOLERANCE, f"sent to {width:g} m, the fingers went to {state.width:.4f}")
        expect(not state.holding, "with nothing between the fingers, it says that it holds something")
        errors.append(error)
    return f"the fingers went within {1000 * max(errors):.1f} mm of three widths, and never claimed to hold anything"


def check_bad_trajectories(robot: Robot, arrived: float) -> str:
    """Check that the robot refuses several kinds of invalid trajectory without moving."""
    start_joints = all_joints(robot)
    for flaw, rows in _bad_trajectories(robot, start_joints).items():
        try:
            is_refused = robot.execute(Trajectory((0,), rows), SETUP_GUARD).status == "out_of_bounds"
        except InputError:
            is_refused = True
        expect(is_refused, f"a trajectory {flaw} was not refused")
    expect(abs(all_joints(robot) - start_joints).max() < 2 * arrived, "a refused trajectory moved the arm")
    return "refused, and nothing moved"


def _expect_no_contact(robot: Robot, arm: int, kinematics: Kinematics, trajectory: Trajectory) -> None:
    """Run a trajectory that is to stop if the hand meets `PROBE_FORCE` on its way, and fail the check if it stops."""
    start_position = kinematics.pose(arm, trajectory.joints[0]).position
    end_position = kinematics.pose(arm, trajectory.joints[-1]).position
    touch_force = PROBE_FORCE * unit(end_position - start_position)
    status = robot.execute(trajectory, replace(SETUP_GUARD, touch=tuple(touch_force.tolist()))).status
    expect(status == "reached", f'a probe of {PROBE_FORCE:g} N through free air ended as "{status}"')


def _bad_trajectories(robot: Robot, start_joints: Array) -> dict[str, Array]:
    """Return the joint positions of invalid trajectories, keyed by a phrase that names the flaw.

    Each is as harmless as it can be, in case the robot does run it: only the first arm's last joint moves, a little,
    and towards home.
    """
    rig = robot.rig
    last_joint = rig.joint_slices[0].stop - 1
    direction = np.zeros(len(start_joints))
    # The small term gives a direction to a joint that is exactly at home.
    direction[last_joint] = np.sign(rig.home[last_joint] - start_joints[last_joint] + 1e-9)
    standing_still = np.tile(start_joints, (BAD_TRAJECTORY_STEPS, 1))
    middle = BAD_TRAJECTORY_STEPS // 2

    # This one takes a single step at twice the joint's top speed.
    too_fast = standing_still.copy()
    too_fast[middle:] += 2 * CONTROL_PERIOD * rig.max_velocities * direction
    with_nan = standing_still.copy()
    with_nan[middle] = np.nan
    return {
        "that starts elsewhere": standing_still + WRONG_START_OFFSET * direction,
        "that is too fast": too_fast,
        "that is not a number": with_nan,
        "with too few joints": standing_still[:, 1:],
    }
