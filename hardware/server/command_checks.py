"""This module checks a client's whole command against the robot's limits, before anything moves.

It runs in the server beside the arm, which trusts no client's planner. A failed check raises a RefusedError, which is
sent to the client. Its code is "bounds" if the robot would leave its workspace or hit the table, a keep-out box or
itself, and otherwise "invalid". Comparisons are written as what must hold, so that NaN fails them.
"""

import math
from dataclasses import replace

import numpy as np

from capgym.errors import InputError
from capgym.hardware.driver import Reading
from capgym.hardware.protocol import ComplianceSettings, Execute, GuardSettings, MoveGripper, RefusedError
from capgym.hardware.server.bounds import PATH_TOLERANCE, MotionBounds, gripper_widths
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.control import RELEASE_TICKS, check_trajectory
from capgym.robots.guards import MAX_COMPLIANCE, Guard
from capgym.robots.kinematics import Kinematics
from capgym.robots.planner import MAX_DURATION
from capgym.robots.pose import Array, norm
from capgym.robots.rig import Rig
from capgym.robots.robot import CONTROL_PERIOD, Trajectory

MAX_SETPOINTS = round(2 * MAX_DURATION / CONTROL_PERIOD)
"""This is enough for the planner's longest motion, with as long again for slowing down at its bends."""
FLOAT64_BYTES = 8
MIN_TOUCH_FORCE = 0.01
"""The push with which a hand feels for a surface must be over this many newtons, so that it has a direction."""
MAX_TOUCH_FORCE = 1000
"""That push must be under this many newtons."""
MIN_GRIP_FORCE = 1
"""Any gripper has to be given at least this many newtons."""
MIN_RETREAT = 2 * PATH_TOLERANCE
"""An arm that begins out of bounds must come back by this many metres, or motions could creep ever deeper."""
STROKE_SAMPLES = 20
"""The fingers are checked for collisions at this many widths along their stroke."""


def check_motion_command(
    command: Execute, kinematics: Kinematics, collision_checker: WorkspaceCollisionChecker, reading: Reading
) -> tuple[Trajectory, Guard]:
    """Check a trajectory that is to start from the `reading`, and return it with the guard to run it under.

    The guard, which ends a motion early, is the client's own, with its force lowered to the robot's limit.
    """
    rig = kinematics.rig
    arms = command.arms
    _require(len(set(arms)) == len(arms) and max(arms) < len(rig.arms), "arms must be some of this robot's, each once.")
    setpoints = _decode_setpoints(command.joints, joint_count=len(reading.joints))
    guard = _checked_guard(command.guard)
    if command.compliance:
        _require(all(rig.arms[arm].senses_force for arm in arms), "This arm senses no force, so it cannot give way.")
        _check_compliance(command.compliance, rig.max_force)

    # An arm that the command does not name stays where it is, whatever its columns say.
    for resting_arm in set(range(len(rig.arms))) - set(arms):
        columns = rig.joint_slices[resting_arm]
        setpoints[:, columns] = reading.joints[columns]
    _check_joint_motion(rig, Trajectory(arms, setpoints), reading.joints)
    for arm in arms:
        _check_hand_speed(kinematics, arm, setpoints)
    bounds = MotionBounds(kinematics, collision_checker, arms, reading.joints, reading)
    if command.compliance:
        # A hand that yields may leave its path, so it must begin in bounds. An infinite retreat excuses no breach.
        breach = bounds.breach(reading.joints, min_retreat=math.inf)
        if breach:
            raise RefusedError("bounds", f"{breach} as it is now, and may only be moved out, with no compliance")
    _check_bounds(bounds, setpoints)

    trajectory = Trajectory(arms, _pad_short_trajectory(setpoints))
    return trajectory, replace(guard, max_force=min(guard.max_force, rig.max_force))


def check_grip_command(
    command: MoveGripper, kinematics: Kinematics, collision_checker: WorkspaceCollisionChecker, reading: Reading
) -> tuple[float, float]:
    """Check a motion of the fingers, and return its width and its force, which is lowered to the gripper's limit.

    The stroke is checked against the table and the keep-out boxes, but not against the robot itself.
    """
    mounts = kinematics.rig.arms
    gripper = None
    if command.arm < len(mounts):
        gripper = mounts[command.arm].model.hand.gripper
    if gripper is None:
        raise RefusedError("invalid", f"Arm {command.arm} has no gripper.")
    _require(0 <= command.width <= gripper.max_width, f"width must be from 0 to {gripper.max_width:g} m.")
    _require(command.force >= MIN_GRIP_FORCE, f"force must be at least {MIN_GRIP_FORCE} N.")
    _require(
        command.width > 0 or command.force >= gripper.least_force,
        f"force must be at least {gripper.least_force:g} N, since this gripper cannot squeeze with less.",
    )
    widths = gripper_widths(reading)
    collision_checker.begin(reading.joints, widths)
    for width in np.linspace(widths[command.arm], command.width, STROKE_SAMPLES).tolist():
        widths[command.arm] = width
        collision_checker.set_widths(widths)
        breach = collision_checker.breach(reading.joints, PATH_TOLERANCE)
        if breach:
            raise RefusedError("bounds", breach)
    return command.width, min(command.force, gripper.max_force)


def _decode_setpoints(data: bytes, joint_count: int) -> Array:
    """Return the bytes of a trajectory as a writable array, with one row of joint angles for each control period."""
    row_count, extra_bytes = divmod(len(data), FLOAT64_BYTES * joint_count)
    _require(
        not extra_bytes and 0 < row_count <= MAX_SETPOINTS,
        f"joints must be 1 to {MAX_SETPOINTS} rows of {joint_count} float64.",
    )
    return np.frombuffer(data, "<f8").reshape(row_count, joint_count).copy()


def _checked_guard(settings: GuardSettings) -> Guard:
    """Check the conditions on which the client wants the motion to end early, and return them as a Guard."""
    guard = Guard(max_force=settings.max_force, touch=settings.touch, max_lag=settings.max_lag)
    _require(guard.max_force > 0 and guard.max_lag > 0, "The guard's max_force and max_lag must be above 0.")
    if guard.touch:
        _require(
            MIN_TOUCH_FORCE < math.hypot(*guard.touch) < MAX_TOUCH_FORCE,
            f"touch must be from {MIN_TOUCH_FORCE} to {MAX_TOUCH_FORCE} N.",
        )
    return guard


def _check_compliance(compliance: ComplianceSettings, max_force: float) -> None:
    """Refuse a compliance that is negative or too soft, or that presses with more than `max_force` newtons."""
    # The three linear values are in m/N, and the three angular ones in rad/(N·m).
    for softness, limit in zip((*compliance.linear, *compliance.angular), MAX_COMPLIANCE, strict=True):
        _require(0 <= softness <= limit, f"compliance must be from 0 to {MAX_COMPLIANCE}.")
    if compliance.press:
        press_force = norm(np.array(compliance.press))
        _require(0 < press_force <= max_force, f"press must be above 0 and at most {max_force:g} N.")


def _check_joint_motion(rig: Rig, trajectory: Trajectory, measured_joints: Array) -> None:
    """Refuse a trajectory that starts elsewhere, or breaks a joint's limit of angle, velocity or acceleration."""
    try:
        # A client's numbers may overflow, which needs no warning besides the refusal.
        with np.errstate(all="ignore"):
            check_trajectory(rig, trajectory, measured_joints)
    except InputError as error:
        raise RefusedError("invalid", str(error)) from None


def _check_hand_speed(kinematics: Kinematics, arm: int, setpoints: Array) -> None:
    """Refuse a trajectory in which an arm's tool point is ever faster than the robot's limit."""
    positions = [kinematics.pose(arm, joints).position for joints in setpoints]
    step_lengths = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    speed = float(step_lengths.max(initial=0.0)) / CONTROL_PERIOD
    max_speed = kinematics.rig.max_speed
    _require(speed <= max_speed, f"The hand would go at {speed:.3f} m/s, and the limit is {max_speed:g}.")


def _check_bounds(bounds: MotionBounds, setpoints: Array) -> None:
    """Refuse a trajectory that goes out of bounds, or that begins out of bounds and does not head back."""
    for joints in setpoints:
        breach = bounds.breach(joints)
        if breach:
            raise RefusedError("bounds", breach)
    breach = bounds.breach(setpoints[-1], min_retreat=MIN_RETREAT)
    if breach:
        raise RefusedError("bounds", f"{breach} as it is now, and may only be moved out")


def _pad_short_trajectory(setpoints: Array) -> Array:
    """Repeat the last row until there is time to blend gently from the arm's present setpoints into the trajectory."""
    # That blend takes `RELEASE_TICKS` control periods.
    missing_rows = max(RELEASE_TICKS - len(setpoints), 0)
    return np.concatenate([setpoints, np.repeat(setpoints[-1:], missing_rows, axis=0)])


def _require(condition: bool, message: str) -> None:
    """Refuse the command as invalid, unless the condition holds."""
    if not condition:
        raise RefusedError("invalid", message)
