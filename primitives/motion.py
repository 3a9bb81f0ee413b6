"""The primitives that move the robot."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, TypeAlias

import numpy as np

from capgym.errors import InputError
from capgym.primitives.arguments import (
    Angle,
    Between,
    Convert,
    Direction,
    MismatchError,
    Quaternion,
    Vector,
    finite,
)
from capgym.primitives.arm import SPEED, Arm, Grip, Motion
from capgym.primitives.definition import primitive
from capgym.primitives.reasons import CallError
from capgym.primitives.results import Result
from capgym.primitives.session import Session
from capgym.robots.guards import MAX_GIVE, Compliance, Guard
from capgym.robots.paths import arc, line, polyline
from capgym.robots.pose import Array, Pose, canonical, floats, norm

MAX_FORCE = Guard().max_force
CONTACT_SPEED = 0.1
PROBING_SPEED = 0.04
GRIP_FORCE = 30.0
SURFACE_SEARCH = 0.05
"""Metres past its first point that a pressing path looks for the surface."""
SURFACE_STANDOFF = 0.02
SURFACE_TOUCH = 3.0
MAX_WAYPOINTS = 1000


def _compliance(value: Any) -> Compliance:
    expected = f"1 or 3 numbers from 0 to {MAX_GIVE[0]:g} m/N, or 6 with the last 3 up to {MAX_GIVE[3]:g} rad per N·m"
    give = finite(value, expected, (), (3,), (6,))
    if (give < 0).any() or (give > MAX_GIVE[: give.size]).any():
        raise MismatchError(expected)
    x, y, z, roll, pitch, yaw = [*np.resize(give, max(give.size, 3)).tolist(), 0.0, 0.0, 0.0][:6]
    return Compliance((x, y, z), (roll, pitch, yaw))


def _waypoints(value: Any) -> Array:
    expected = f"a list of 1 to {MAX_WAYPOINTS} points, all [x, y, z] or all [x, y, z, qw, qx, qy, qz]"
    rows = finite(value, expected)
    if rows.ndim != 2 or rows.shape[1] not in (3, 7) or not 1 <= len(rows) <= MAX_WAYPOINTS:
        raise MismatchError(expected)
    if rows.shape[1] == 7 and min(map(norm, rows[:, 3:])) < 1e-6:
        raise MismatchError(f"{expected} with no zero quaternion")
    return rows


Speed: TypeAlias = Annotated[float, Between(0.001, 1.0, "m/s")]
Force: TypeAlias = Annotated[float, Between(1.0, 100.0, "N")]
Give: TypeAlias = Annotated[Compliance, Convert(_compliance)]


@dataclass(frozen=True, eq=False)
class RobotState(Result):
    position: Array
    quaternion: Array
    joints: Array = field(repr=False)
    force: Array
    torque: Array = field(repr=False)
    width: float
    holding: bool


@primitive
def move_to(
    arm: Arm,
    position: Vector,
    quaternion: Quaternion | None = None,
    speed: Speed = SPEED,
    max_force: Force = MAX_FORCE,
    compliance: Give | None = None,
) -> Motion:
    """Move the point between the fingertips in a straight line. With no quaternion it keeps its orientation."""
    target = Pose(position, arm.state().pose.quaternion if quaternion is None else quaternion)
    return arm.move_to(target, speed=speed, guard=Guard(max_force), compliance=compliance)


@primitive
def move_by(
    arm: Arm,
    offset: Vector,
    speed: Speed = SPEED,
    max_force: Force = MAX_FORCE,
    compliance: Give | None = None,
) -> Motion:
    """Move in a straight line by `offset`, which is in the base frame."""
    return arm.move_to(arm.state().pose.shifted(offset), speed=speed, guard=Guard(max_force), compliance=compliance)


@primitive
def move_until_contact(
    arm: Arm,
    direction: Direction,
    distance: Annotated[float, Between(0.0, 2.0, "metres")] = 0.2,
    force: Force = 5.0,
    speed: Annotated[float, Between(0.001, 0.1, "m/s")] = PROBING_SPEED,
    compliance: Give | None = None,
) -> Motion:
    """Move slowly until the hand pushes with `force`, giving status "contact"; "reached" means it touched nothing.

    It stays pressing, so back off a little before you probe sideways.
    """
    start = arm.state().pose
    guard = Guard(MAX_FORCE + force, touch=tuple((direction * force).tolist()))
    return arm.follow(line(start, start.shifted(direction * distance)), speed=speed, guard=guard, compliance=compliance)


@primitive
def follow(
    arm: Arm,
    path: Annotated[Array, Convert(_waypoints)],
    press: Annotated[float, Between(0.0, 30.0, "N")] = 0.0,
    speed: Speed = CONTACT_SPEED,
    max_force: Force = MAX_FORCE,
    compliance: Give | None = None,
) -> Motion:
    """Move through a list of points [x, y, z], or [x, y, z, qw, qx, qy, qz], in straight lines.

    With `press`, the hand goes to the first point, moves the way that the gripper points until it feels the
    surface (within 5 cm), and pushes on it with that force all along the path, as for wiping. That push counts
    towards `max_force`.
    """
    start, guard = arm.state().pose, Guard(max_force)
    poses = [Pose.of(row[:3], row[3:] if len(row) == 7 else start.quaternion) for row in path]
    if not press:
        return arm.follow(polyline([start, *poses]), speed=speed, guard=guard, compliance=compliance)
    if (refusal := arm.refusal(polyline([start, *poses]), speed)) is not None:
        return refusal
    forward = poses[0].rotation[:, 2]
    # Stop short, since the first point may lie a little inside the surface.
    approach = arm.move_to(poses[0].shifted(-forward * SURFACE_STANDOFF), speed=max(speed, SPEED), guard=guard)
    if approach.status != "reached":
        return approach
    search = line(here := arm.state().pose, here.shifted(forward * (SURFACE_STANDOFF + SURFACE_SEARCH)))
    touch = Guard(max_force, touch=tuple((forward * min(press, SURFACE_TOUCH)).tolist()))
    probe = arm.follow(search, speed=PROBING_SPEED, guard=touch, if_untouched="so did not follow the path")
    probe = replace(probe, peak_force=max(approach.peak_force, probe.peak_force))
    if probe.status != "contact":
        return probe
    if probe.peak_force > arm.force_limit(guard):
        return arm.overloaded(probe.peak_force, guard)
    here = arm.state().pose
    on_surface = [pose.shifted(forward * float((here.position - poses[0].position) @ forward)) for pose in poses[1:]]
    give = compliance or Compliance()
    pressing = Compliance(give.linear, give.angular, tuple((forward * press).tolist()))
    stroke = arm.follow(polyline([here, *on_surface]), speed=speed, guard=guard, compliance=pressing)
    return replace(stroke, peak_force=max(probe.peak_force, stroke.peak_force))


@primitive
def move_arc(
    session: Session,
    arm: Arm,
    center: Vector,
    axis: Direction,
    angle: Angle,
    turn_hand: bool = True,
    speed: Speed = CONTACT_SPEED,
    max_force: Force = MAX_FORCE,
    compliance: Give | None = None,
) -> Motion:
    """Swing the hand by `angle` (right-hand rule) about the line through `center` along `axis`, as for a door."""
    path = arc(arm.state().pose, center, axis, angle, turn_hand=turn_hand)
    motion = arm.follow(path, speed=speed, guard=Guard(max_force), compliance=compliance)
    if motion.status in ("contact", "blocked"):
        here = arm.state().pose
        share = min(np.linspace(0, 1, 101), key=lambda each: line(here, path.at(each)).length)
        session.notify(f"it had turned by about {share * angle:.2f} rad")
    return motion


@primitive
def move_joints(arm: Arm, joints: np.ndarray, speed: Speed = SPEED, max_force: Force = MAX_FORCE) -> Motion:
    """Move straight through joint space to these angles. The hand's path is curved."""
    return arm.move_joints(joints, speed=speed, guard=Guard(max_force))


@primitive
def home(arm: Arm, *, speed: Speed = 0.5, max_force: Force = MAX_FORCE) -> Motion:
    """Go to the arm's home posture, which leaves the cameras a clear view. Its path is curved and may dip, so
    first lift the hand well clear."""
    return move_joints(arm, floats(arm.model.home), speed, max_force)


@primitive
def move_arms(
    session: Session,
    positions: list[Vector | None],
    quaternions: list[Quaternion | None] | None = None,
    speed: Speed = SPEED,
    max_force: Force = MAX_FORCE,
    compliance: Give | None = None,
) -> list[Motion]:
    """Move all arms at once in straight lines that start and end together; None keeps an arm's position or
    orientation. Gives a list with each arm's motion."""
    arms = session.arms
    turns = [None] * len(arms) if quaternions is None else quaternions
    if len(positions) != len(arms) or len(turns) != len(arms):
        raise InputError(f"positions and quaternions must each have one item for each of the {len(arms)} arms.")
    targets = [
        Pose(now.position if position is None else position, now.quaternion if turn is None else turn)
        for now, position, turn in zip((arm.state().pose for arm in arms), positions, turns, strict=True)
    ]
    return Arm.move_together(arms, targets, speed=speed, guard=Guard(max_force), compliance=compliance)


@primitive
def open_gripper(arm: Arm, width: float | None = None) -> Grip:
    """Open the fingers fully, or to `width`. Inside a container open them only a little, or they may carry it off."""
    widest = arm.gripper.max_width
    if width is not None and not 0 < width <= widest + 1e-4:
        raise CallError(f"width must be above 0 and at most {widest:g} metres, got {width:g}.")
    return arm.grip(min(width or widest, widest), GRIP_FORCE)


@primitive
def close_gripper(arm: Arm, force: Annotated[float, Between(2.0, 200.0, "N")] = GRIP_FORCE) -> Grip:
    """Close the fingers and keep squeezing, with `force` or the hand's most. `.holding` says if something is
    between them, `.width` how wide."""
    return arm.grip(0.0, force)


@primitive
def robot_state(arm: Arm) -> RobotState:
    """The hand's `.position` and `.quaternion`, the `.joints`, the `.force` and `.torque` that the world exerts on
    the hand, and the gripper's `.width` and `.holding`."""
    state = arm.state()
    width, holding = (state.gripper.width, state.gripper.holding) if state.gripper else (0.0, False)
    pose = state.pose
    return RobotState(
        pose.position, canonical(pose.quaternion), state.joints, state.force, state.torque, width, holding
    )


@primitive
def wait(session: Session, seconds: Annotated[float, Between(0.0, 600.0, "seconds")]) -> None:
    """Let time pass with the robot still. Use this and not time.sleep."""
    session.robot.wait(seconds)


@primitive
def done(session: Session) -> None:
    """End the episode at once. Call it when you have checked that the task is complete."""
    session.finished = True
