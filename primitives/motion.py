"""This module defines the primitives that move the robot.

Primitives are the functions that the policy, usually a language model, calls from its code. Their docstrings are its
prompt, where they appear in this order. It does not pass their `session`, and only chooses their `arm` by number.

Positions are in metres in the base frame, quaternions are (w, x, y, z), and forces are in newtons. Each motion runs
under a `Guard`, which stops it at a force limit. A probe is a motion that is meant to end on contact. Its guard also
has a `touch`: the force vector with which the hand is pushing when it stops. A `Compliance` lets the hand yield to
forces, and by default is stiff. Speeds are the hand's, in metres a second, and the gripper points along its z axis.
"""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from capgym.errors import InputError
from capgym.primitives import avoidance
from capgym.primitives.arguments import Angle, Between, Direction, Quaternion, Vector
from capgym.primitives.arm import DEFAULT_SPEED, Arm
from capgym.primitives.definition import primitive
from capgym.primitives.motion_arguments import MAX_FORCE, ComplianceArgument, Force, Speed, Waypoints
from capgym.primitives.motion_results import Grip, Motion
from capgym.primitives.reasons import CallError
from capgym.primitives.results import Result
from capgym.primitives.session import Session
from capgym.robots.detours import plan_detour
from capgym.robots.guards import Compliance, Guard
from capgym.robots.paths import arc, line, polyline
from capgym.robots.pose import Array, Pose, canonical, floats

CONTACT_SPEED = 0.1
"""By default, a motion that is likely to stay in contact with something runs at this many metres a second."""
PROBING_SPEED = 0.04
"""By default, the hand feels for a surface at this many metres a second."""
SHORT_PROBE = 0.012
"""A probe of up to this many metres is gentle all the way. A longer one slows down near what has been seen."""
GRIP_FORCE = 30.0
WIDTH_TOLERANCE = 1e-4
"""A width within this many metres of the gripper's widest counts as the widest, since results are rounded."""
SURFACE_STANDOFF = 0.02
"""A pressing path begins to feel for the surface this many metres short of its first waypoint."""
SURFACE_SEARCH = 0.05
"""A pressing path feels for the surface up to this many metres past its first waypoint."""
SURFACE_TOUCH_FORCE = 3.0
"""A pressing path has found the surface once it pushes with this many newtons, or with its `press` if that is less."""


@dataclass(frozen=True, eq=False)
class RobotState(Result):
    """This is what `robot_state` returns. For a hand with no gripper, `width` is 0 and `holding` is False."""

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
    speed: Speed = DEFAULT_SPEED,
    max_force: Force = MAX_FORCE,
    compliance: ComplianceArgument | None = None,
) -> Motion:
    """Move the point between the fingertips in a straight line. With no quaternion it keeps its orientation."""
    if quaternion is None:
        quaternion = arm.state().pose.quaternion
    return arm.move_to(Pose(position, quaternion), speed=speed, guard=Guard(max_force), compliance=compliance)


@primitive
def move_by(
    arm: Arm,
    offset: Vector,
    speed: Speed = DEFAULT_SPEED,
    max_force: Force = MAX_FORCE,
    compliance: ComplianceArgument | None = None,
) -> Motion:
    """Move in a straight line by `offset`, which is in the base frame."""
    target = arm.state().pose.shifted(offset)
    return arm.move_to(target, speed=speed, guard=Guard(max_force), compliance=compliance)


@primitive
def move_until_contact(
    session: Session,
    arm: Arm,
    direction: Direction,
    distance: Annotated[float, Between(0.0, 2.0, "metres")] = 0.2,
    force: Force = 5.0,
    speed: Annotated[float, Between(0.001, 0.1, "m/s")] | None = None,
    compliance: ComplianceArgument | None = None,
) -> Motion:
    """Move gently until the hand pushes with `force`, giving status "contact"; "reached" means it touched nothing.

    It stays pressing.
    """
    start = arm.state().pose
    # The limit is raised by the force that is asked for, so that a firm touch does not count as an overload.
    guard = Guard(MAX_FORCE + force, touch=tuple((direction * force).tolist()))
    path = line(start, start.shifted(direction * distance))
    # The blow of the first touch grows with the speed, and is over before any guard can act.
    gentle_speed = avoidance.gentle_speed(force)
    if speed is None and distance <= SHORT_PROBE:
        speed = min(PROBING_SPEED, gentle_speed)
    elif speed is None and gentle_speed < PROBING_SPEED:
        session.look_around()
        path = avoidance.slowed_near_contact(arm, path, gentle_speed)
    return arm.follow(path, speed=speed or PROBING_SPEED, guard=guard, compliance=compliance)


@primitive
def follow(
    arm: Arm,
    path: Waypoints,
    press: Annotated[float, Between(0.0, 30.0, "N")] = 0.0,
    speed: Speed = CONTACT_SPEED,
    max_force: Force = MAX_FORCE,
    compliance: ComplianceArgument | None = None,
) -> Motion:
    """Move through a list of points [x, y, z], or [x, y, z, qw, qx, qy, qz], in straight lines.

    With `press`, the hand feels for the surface at the first point (within 5 cm, the way that it points), and pushes
    on it with that force all along, as for wiping. That counts towards `max_force`.
    """
    start = arm.state().pose
    guard = Guard(max_force)
    if path.shape[1] == 7:
        waypoints = [Pose.of(row[:3], row[3:]) for row in path]
    else:
        waypoints = [Pose.of(row, start.quaternion) for row in path]
    whole_path = polyline([start, *waypoints])
    if not press:
        return arm.follow(whole_path, speed=speed, guard=guard, compliance=compliance)
    # Pressing takes several motions, and none of them may begin if the last would be refused.
    refusal = arm.check_path(whole_path, speed)
    if refusal is not None:
        return refusal
    return _press_along(arm, waypoints, press, speed, guard, compliance or Compliance())


def _press_along(
    arm: Arm, waypoints: list[Pose], press: float, speed: float, guard: Guard, compliance: Compliance
) -> Motion:
    """Approach the first waypoint, feel for the surface, and follow the rest while pushing with `press` newtons."""
    forward = waypoints[0].rotation[:, 2]
    # Stop short, since the first waypoint may lie a little inside the surface.
    standoff = waypoints[0].shifted(-forward * SURFACE_STANDOFF)
    approach = arm.move_to(standoff, speed=max(speed, DEFAULT_SPEED), guard=guard)
    if approach.status != "reached":
        return approach

    search_start = arm.state().pose
    search_path = line(search_start, search_start.shifted(forward * (SURFACE_STANDOFF + SURFACE_SEARCH)))
    touch = forward * min(press, SURFACE_TOUCH_FORCE)
    probe_guard = Guard(guard.max_force, touch=tuple(touch.tolist()))
    # With `if_untouched`, a probe that touches nothing ends as "unreachable", and its message ends with this text.
    probe = arm.follow(search_path, speed=PROBING_SPEED, guard=probe_guard, if_untouched="so did not follow the path")
    probe = replace(probe, peak_force=max(approach.peak_force, probe.peak_force))
    if probe.status != "contact":
        return probe
    # A light touch and an overload both have the status "contact".
    if probe.peak_force > arm.force_limit(guard):
        return arm.report_overload(probe.peak_force, guard)

    contact = arm.state().pose
    # The rest of the path is shifted along the push, by as much as the surface lay beyond the first waypoint.
    surface_offset = forward * float((contact.position - waypoints[0].position) @ forward)
    on_surface = [waypoint.shifted(surface_offset) for waypoint in waypoints[1:]]
    pressing = Compliance(compliance.linear, compliance.angular, press=tuple((forward * press).tolist()))
    stroke = arm.follow(polyline([contact, *on_surface]), speed=speed, guard=guard, compliance=pressing)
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
    compliance: ComplianceArgument | None = None,
) -> Motion:
    """Swing the hand by `angle` (right-hand rule) about the line through `center` along `axis`."""
    path = arc(arm.state().pose, center, axis, angle, turn_hand=turn_hand)
    motion = arm.follow(path, speed=speed, guard=Guard(max_force), compliance=compliance)
    if motion.status in ("contact", "blocked"):
        # The point of the arc that is nearest to the hand tells, to a hundredth, what share of it was done.
        stopped_at = arm.state().pose
        share_done = min(np.linspace(0, 1, 101), key=lambda share: line(stopped_at, path.at(share)).length)
        session.notify(f"it had turned by about {share_done * angle:.2f} rad")
    return motion


@primitive
def move_joints(arm: Arm, joints: np.ndarray, speed: Speed = DEFAULT_SPEED, max_force: Force = MAX_FORCE) -> Motion:
    """Move straight through joint space to these angles. The hand's path is curved."""
    return arm.move_joints(joints, speed=speed, guard=Guard(max_force))


@primitive
def home(
    session: Session, arm: Arm, *, speed: Speed = 0.5, max_force: Force = MAX_FORCE, planned: bool = False
) -> Motion:
    """Go to the home posture, which clears the cameras' view. Its path is curved and may dip, unless `planned`."""
    if not planned:
        return move_joints(arm, floats(arm.model.home), speed, max_force)
    session.look_around()
    start = arm.joint_angles()
    goal = start.copy()
    goal[session.robot.rig.joint_slices[arm.index]] = arm.model.home
    plan = plan_detour(avoidance.clearance_checker(arm), start, [goal], speed, session.generator())
    return arm.run(plan, None, Guard(max_force))


@primitive
def move_arms(
    session: Session,
    positions: list[Vector | None],
    quaternions: list[Quaternion | None] | None = None,
    speed: Speed = DEFAULT_SPEED,
    max_force: Force = MAX_FORCE,
    compliance: ComplianceArgument | None = None,
) -> list[Motion]:
    """Move all arms at once in straight lines that start and end together; None keeps an arm's position or
    orientation. Gives a list with each arm's motion."""
    arms = session.arms
    if quaternions is None:
        quaternions = [None for _ in arms]
    if len(positions) != len(arms) or len(quaternions) != len(arms):
        raise InputError(f"positions and quaternions must each have one item for each of the {len(arms)} arms.")
    targets = []
    for arm, position, quaternion in zip(arms, positions, quaternions, strict=True):
        present = arm.state().pose
        if position is None:
            position = present.position
        if quaternion is None:
            quaternion = present.quaternion
        targets.append(Pose(position, quaternion))
    return Arm.move_together(arms, targets, speed=speed, guard=Guard(max_force), compliance=compliance)


@primitive
def open_gripper(arm: Arm, width: float | None = None) -> Grip:
    """Open the fingers fully, or to `width`. Inside a container open them only a little."""
    widest = arm.gripper.max_width
    if width is None:
        width = widest
    elif not 0 < width <= widest + WIDTH_TOLERANCE:
        raise CallError(f"width must be above 0 and at most {widest:g} metres, got {width:g}.")
    return arm.grip(min(width, widest), GRIP_FORCE)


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
    return RobotState(
        position=state.pose.position,
        quaternion=canonical(state.pose.quaternion),
        joints=state.joints,
        force=state.force,
        torque=state.torque,
        width=state.gripper.width if state.gripper else 0.0,
        holding=state.gripper.holding if state.gripper else False,
    )


@primitive
def wait(session: Session, seconds: Annotated[float, Between(0.0, 600.0, "seconds")]) -> None:
    """Let time pass with the robot still. Use this and not time.sleep."""
    session.robot.wait(seconds)


@primitive
def done(session: Session) -> None:
    """End the episode at once."""
    session.finished = True
