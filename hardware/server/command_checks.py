"""Checking a whole command against the robot's limits, before anything moves."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from capgym.errors import InputError
from capgym.hardware.driver import Reading
from capgym.hardware.protocol import Execute, Grip, RefusedError, Yielding
from capgym.hardware.server.bounds import SLACK, Bounds, widths
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.control import RELEASE_TICKS, check_trajectory
from capgym.robots.guards import MAX_GIVE, Guard
from capgym.robots.kinematics import Kinematics
from capgym.robots.planner import MAX_DURATION
from capgym.robots.pose import norm
from capgym.robots.robot import CONTROL_PERIOD, Trajectory

MAX_SETPOINTS = round(2 * MAX_DURATION / CONTROL_PERIOD)
"""The planner's longest motion, with as long again for its bends."""


def vet_motion(
    command: Execute, kinematics: Kinematics, fence: WorkspaceCollisionChecker, now: Reading
) -> tuple[Trajectory, Guard]:
    """The trajectory, and the guard as the robot's limit tightens it."""
    rig, arms, count = kinematics.rig, command.arms, len(now.joints)
    _require(len(set(arms)) == len(arms) and max(arms) < len(rig.arms), "arms must be some of this robot's, each once.")
    length, rest = divmod(len(command.joints), 8 * count)
    _require(not rest and 0 < length <= MAX_SETPOINTS, f"joints must be 1 to {MAX_SETPOINTS} rows of {count} float64.")
    guard = Guard(**msgspec.structs.asdict(command.guard))
    _require(guard.max_force > 0 and guard.max_lag > 0, "The guard's max_force and max_lag must be above 0.")
    _require(not guard.touch or 0.01 < math.hypot(*guard.touch) < 1000, "touch must be from 0.01 to 1000 N.")
    if command.compliance:
        _require(all(rig.arms[arm].senses_force for arm in arms), "This arm senses no force, so it cannot give way.")
        _vet_compliance(command.compliance, rig.max_force)

    rows = np.frombuffer(command.joints, "<f8").reshape(length, count).copy()
    for resting in set(range(len(rig.arms))) - set(arms):
        rows[:, rig.joint_slices[resting]] = now.joints[rig.joint_slices[resting]]
    try:
        with np.errstate(all="ignore"):
            check_trajectory(rig, Trajectory(arms, rows), now.joints)
    except InputError as error:
        raise RefusedError("invalid", str(error)) from None
    for arm in arms:
        steps = np.diff([kinematics.pose(arm, row).position for row in rows], axis=0)
        speed = float(np.linalg.norm(steps, axis=1).max(initial=0.0)) / CONTROL_PERIOD
        _require(speed <= rig.max_speed, f"The hand would go at {speed:.3f} m/s, and the limit is {rig.max_speed:g}.")
    bounds = Bounds(kinematics, fence, arms, now.joints, now)
    if command.compliance and (breach := bounds.breach(now.joints, gain=math.inf)):
        raise RefusedError("bounds", f"{breach} as it is now, and may only be moved out, with no compliance")
    if breach := next(filter(None, map(bounds.breach, rows)), None):
        raise RefusedError("bounds", breach)
    # Or a run of motions, each a little deeper than the last, would get anywhere.
    if breach := bounds.breach(rows[-1], gain=2 * SLACK):
        raise RefusedError("bounds", f"{breach} as it is now, and may only be moved out")
    # A short one lasts long enough for the gap at its start to be closed gently.
    trajectory = Trajectory(arms, np.concatenate([rows, *[rows[-1:]] * (RELEASE_TICKS - length)]))
    return trajectory, replace(guard, max_force=min(guard.max_force, rig.max_force))


def vet_grip(
    command: Grip, kinematics: Kinematics, fence: WorkspaceCollisionChecker, now: Reading
) -> tuple[float, float]:
    """The width, and the force as the robot's limit lowers it."""
    arms = kinematics.rig.arms
    if command.arm >= len(arms) or (gripper := arms[command.arm].model.hand.gripper) is None:
        raise RefusedError("invalid", f"Arm {command.arm} has no gripper.")
    _require(0 <= command.width <= gripper.max_width, f"width must be from 0 to {gripper.max_width:g} m.")
    _require(command.force >= 1, "force must be at least 1 N.")
    _require(
        command.width > 0 or command.force >= gripper.least_force,
        f"force must be at least {gripper.least_force:g} N, since this gripper cannot squeeze with less.",
    )
    fence.begin(now.joints, gaps := widths(now))
    for gap in np.linspace(gaps[command.arm], command.width, 20).tolist():
        gaps[command.arm] = gap
        fence.set_widths(gaps)
        if breach := fence.breach(now.joints, SLACK):
            raise RefusedError("bounds", breach)
    return command.width, min(command.force, gripper.max_force)


def _vet_compliance(compliance: Yielding, max_force: float) -> None:
    gives = zip((*compliance.linear, *compliance.angular), MAX_GIVE, strict=True)
    _require(all(0 <= give <= most for give, most in gives), f"compliance must be from 0 to {MAX_GIVE}.")
    press = compliance.press
    _require(not press or 0 < norm(np.array(press)) <= max_force, f"press must be above 0 and at most {max_force:g} N.")


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise RefusedError("invalid", message)
