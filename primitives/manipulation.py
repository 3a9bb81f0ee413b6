"""This module defines the primitives that understand the scene: they grasp, place, and move round what was seen.

Primitives are the functions that the policy, usually a language model, calls from its code. Their docstrings are its
prompt, where they appear in this order. It does not pass their `session`, and only chooses their `arm` by number. Each
first looks through every camera, and then goes by the seen scene, which also remembers what earlier looks have shown.
Lengths are in metres in the base frame, and quaternions are (w, x, y, z).
"""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from capgym.errors import InputError
from capgym.primitives import avoidance, mechanisms, shape_fits
from capgym.primitives.arguments import (
    Angle,
    Between,
    Convert,
    Direction,
    MismatchError,
    Points,
    Quaternion,
    Vector,
    converter_for,
    finite_array,
)
from capgym.primitives.arm import DEFAULT_SPEED, Arm
from capgym.primitives.camera import Camera
from capgym.primitives.definition import primitive
from capgym.primitives.handling.choices import Destination, Grasp, Placement, choose_grasps, choose_placements
from capgym.primitives.handling.floors import MAX_SPOT_POINTS
from capgym.primitives.handling.openings import Opening, largest_opening
from capgym.primitives.handling.rests import Aim
from capgym.primitives.motion_arguments import MAX_FORCE, Force, Speed
from capgym.primitives.motion_results import Motion
from capgym.primitives.reasons import CallError
from capgym.primitives.results import Result
from capgym.primitives.session import Session
from capgym.robots.detours import plan_detour_to_pose
from capgym.robots.guards import Guard
from capgym.robots.pose import Array, Pose

MAX_EXTENT = 3.0
"""The points of an object or of a place may span this many metres."""
LOW_RIM = 0.025
"""A thing that is lower than this many metres, and wider than the fingers open, is taken for a plate."""
FEELING_IN = "move_until_contact(grasp.approach, distance=0.01, force=3)"
"""A grasp keeps clear of everything. On a plate's low rim that leaves it too shallow, and touch has to do the rest."""


def _to_approach(value: Any) -> Array | None:
    """Return a unit direction, or None for the word "any"."""
    if isinstance(value, str) and value.strip().lower() == "any":
        return None
    try:
        direction: Array = converter_for(Direction)(value)
    except MismatchError as expected:
        raise MismatchError(f'"any" or {expected}') from None
    return direction


def _to_thing(value: Any) -> Array:
    points: Array = converter_for(Points)(value)
    if np.ptp(points, axis=0).max() > MAX_EXTENT:
        raise MismatchError(f"points that lie within {MAX_EXTENT:g} metres of each other")
    return points


def _to_place(value: Any) -> Array:
    """Return the points of a place. A few stand for the one spot in their middle."""
    try:
        few = finite_array(value, "", (3,), *((count, 3) for count in range(1, MAX_SPOT_POINTS + 1)))
        return np.asarray(few.reshape(-1, 3).mean(axis=0, keepdims=True))
    except MismatchError:
        try:
            return _to_thing(value)
        except MismatchError as expected:
            raise MismatchError(f"one point, or {expected}") from None


Place = Annotated[Array, Convert(_to_place)]
Approach = Annotated[Array | None, Convert(_to_approach)]


@dataclass(frozen=True, eq=False)
class HeldObject(Result):
    """This is what `held_object` returns. `size` is that of its level box, which is turned by `yaw`."""

    position: Array
    size: Array
    yaw: float
    hangs: float
    points: Array = field(repr=False)


@primitive
def grasps(
    session: Session,
    arm: Arm,
    camera: Camera,
    points: Place,
    approach: Approach = (0, 0, -1),  # type: ignore[assignment]
    *,
    target: Place | None = None,
    lying: bool = False,
) -> list[Grasp]:
    """Up to 5 ways to pinch an object, some points or one spot, best first, along `approach` or from "any" side.

    Each is in reach and free: open to `.opening`, go to `.position` with `.quaternion`, and close on its `.width`.
    With `target`, only those that `placements(target, lying=lying)` can then set down. If there is none, it says why.
    """
    session.look_around()
    points = _completed(session, points)
    try:
        destination = None
        if target is not None:
            destination = Destination(arm, session.scene, points, Aim(_completed(session, target), is_lying=lying))
        found = choose_grasps(arm, points, arm.obstacles(), approach, destination)
    except CallError as failure:
        _report_none(session, arm, failure)
        return []
    if arm.senses_force and _is_like_plate(points, arm.gripper.max_width):
        session.notify(f"so low a rim gives only a shallow hold. Before you close, call {FEELING_IN}")
    return found


@primitive
def held_object(session: Session, arm: Arm) -> HeldObject | None:
    """What is in the hand, or None: its `.position`, `.size`, `.yaw`, `.points`, and how far it `.hangs` below the
    hand's position."""
    session.look_around()
    load = arm.load()
    if load is None:
        return None
    hand = arm.state().pose
    points = hand.apply(load.points)
    box, size = shape_fits.level_box(points)
    yaw = float(np.arctan2(box.rotation[1, 0], box.rotation[0, 0]))
    hangs = float(hand.position[2] - points[:, 2].min())
    return HeldObject(box.position, size, yaw, hangs, points.astype(np.float32))


@primitive
def placements(
    session: Session, arm: Arm, points: Place, near: Vector | None = None, lying: bool = False
) -> list[Placement]:
    """Up to 5 free hand poses that set what it holds on or in an object, some points or one spot, upright as
    it stood or else `lying`. The best is nearest the middle, or `near`. If the hand fits no lower, let it `.drop`."""
    session.look_around()
    load = arm.load()
    if load is None:
        raise InputError("the hand holds nothing. Pick the object up first, or ask grasps(points, target=...).")
    try:
        return choose_placements(arm, load, Aim(_completed(session, points), near, lying), arm.obstacles())
    except CallError as failure:
        _report_none(session, arm, failure)
        return []


@primitive
def find_opening(session: Session, points: Place) -> Opening | None:
    """The mouth of a hollow object or spot, or None: its `.position`, `.size`, `.depth`, and the `.direction` in."""
    session.look_around()
    return largest_opening(points, session.scene.surfaces())


@primitive
def check_move(
    session: Session, arm: Arm, position: Vector, quaternion: Quaternion | None = None
) -> avoidance.MoveCheck:
    """A dry run of `move_to`: `.ok`, or else its `.status`, or the `.part` that would hit a seen `.point`."""
    session.look_around()
    return avoidance.check_line(arm, _target(arm, position, quaternion))


@primitive
def move_planned(
    session: Session,
    arm: Arm,
    position: Vector,
    quaternion: Quaternion | None = None,
    speed: Speed = DEFAULT_SPEED,
    max_force: Force = MAX_FORCE,
) -> Motion:
    """Like `move_to`, by a way that keeps the arm and what it holds clear of all that was seen."""
    session.look_around()
    target = _target(arm, position, quaternion)
    plan = plan_detour_to_pose(avoidance.clearance_checker(arm), arm.joint_angles(), target, speed, session.generator())
    return arm.run(plan, target, Guard(max_force))


@primitive
def pull(
    session: Session,
    arm: Arm,
    direction: Direction,
    distance: Annotated[float, Between(0.0, 2.0, "metres")] = 0.3,
    force: Annotated[float, Between(2.0, 60.0, "N")] = 20.0,
) -> mechanisms.Stroke:
    """Follow the slide or hinge of what the hand holds or pushes, starting along `direction`, as for a drawer, door
    or lid. Gives its `.travel` and `.angle`, and `.at_stop` if it goes no further and the robot hit nothing."""
    session.look_around()
    return mechanisms.follow_mechanism(arm, direction, distance, force)


@primitive
def twist(arm: Arm, axis: Direction, angle: Angle) -> mechanisms.Stroke:
    """Like `pull`, for a held knob: turn it about `axis` (right-hand rule) by `angle`, or to its stop."""
    return mechanisms.turn_knob(arm, axis, angle)


def _completed(session: Session, points: Array) -> Array:
    """Return a round thing's points with its far side, which may be hidden or out of the picture."""
    return session.scene.with_far_side(points) if len(points) > MAX_SPOT_POINTS else points


def _is_like_plate(points: Array, max_width: float) -> bool:
    """Return whether the points are those of a low thing that fingers which open this far cannot span."""
    if len(points) <= MAX_SPOT_POINTS:
        return False
    _, size = shape_fits.level_box(points)
    return bool(size[2] < LOW_RIM and size[:2].min() > max_width)


def _target(arm: Arm, position: Array, quaternion: Array | None) -> Pose:
    return Pose(position, arm.state().pose.quaternion if quaternion is None else quaternion)


def _report_none(session: Session, arm: Arm, failure: CallError) -> None:
    """Tell the policy, and the episode's record, why a search has found nothing."""
    which_arm = f" for arm {arm.index}" if len(session.arms) > 1 else ""
    session.notify(f"found none{which_arm}: {failure}")
    session.reason = failure.reason
