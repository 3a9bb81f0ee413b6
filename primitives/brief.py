"""The brief set: whole picks and places of numbered objects, for a model too small to write their steps."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from capgym.errors import InputError
from capgym.primitives import geometry, motion, perception
from capgym.primitives.arm import Arm
from capgym.primitives.definition import Primitive, primitive
from capgym.primitives.perception import Object
from capgym.primitives.session import Session
from capgym.robots.pose import Array, floats
from capgym.robots.rig import Rig

UP = floats((0, 0, 1))
CLEARANCE = 0.12
"""Metres by which a thing is lifted, and carried over the others."""
RESTING = 0.008
FINGER_ROOM, BESIDE = 0.05, 0.012

_listed: "WeakKeyDictionary[Session, list[Object]]" = WeakKeyDictionary()


def brief_primitives(rig: Rig) -> dict[str, list[Primitive[..., Any]]]:
    if len(rig.arms) > 1 or rig.arms[0].model.hand.gripper is None:
        raise InputError('The level "brief" is for one arm with a gripper.')
    return {"Functions": [see, lift, put, motion.done]}


@primitive
def see(session: Session) -> None:
    """Print the objects from left to right, with their numbers and what each stands on: "red=0, green=1 on 0".

    Call it first. Numbers are those of the latest list, and change when things move. What is held is not listed.
    """
    things = _listed[session] = perception.find_objects(session.camera())
    entries = [
        f"{thing.color}={number}"
        + "".join(f" on {below}" for below, other in enumerate(things) if _rests_on(thing, other))
        for number, thing in enumerate(things)
    ]
    session.notify(", ".join(entries) or "nothing")


@primitive
def lift(session: Session, number: int) -> None:
    """Pick an object up and hold it. What was held is put down first."""
    if _take(session, thing := _numbered(session, number)) is not None:
        session.notify(f"holding {thing.color}")


@primitive
def put(session: Session, number: int, on: int | None = None, near: int | None = None) -> None:
    """Move an object onto another, or next to another, or else to a free place on the table, and print the new list.

    Nothing may stand on the object, or on the one that it goes onto.
    """
    arm, thing = session.arm(0), _numbered(session, number)
    if number in (on, near) or None not in (on, near):
        raise InputError("give one other object.")
    if on is None:
        spot = _free_spot(session, thing, None if near is None else _numbered(session, near))
    else:
        spot = (support := _numbered(session, on)).position + UP * (support.size[2] + thing.size[2]) / 2
    if (grasped := _take(session, thing)) is not None:
        target = spot + grasped - thing.position
        if motion.move_to(arm, floats((*target[:2], max(arm.state().pose.position[2], target[2] + 0.04)))):
            motion.move_to(arm, target + 0.006 * UP)
        _let_go(arm)
    motion.home(arm)
    see(session)


def _numbered(session: Session, number: int) -> Object:
    things = _listed.get(session, [])
    if not 0 <= number < len(things):
        raise InputError(f"no object has the number {number}." if things else "call see() first.")
    return things[number]


def _rests_on(thing: Object, other: Object) -> bool:
    gap = thing.position[2] - other.position[2] - (thing.size[2] + other.size[2]) / 2
    is_over = math.dist(thing.position[:2], other.position[:2]) < _radius(other)
    return bool(thing.position[2] > other.position[2] and abs(gap) < RESTING and is_over)


def _radius(thing: Object) -> float:
    return math.hypot(*thing.size[:2]) / 2


def _take(session: Session, thing: Object) -> Array | None:
    """Where the hand took hold of it, or None if it did not."""
    arm = session.arm(0)
    if (fingers := arm.state().gripper) and fingers.holding:
        _let_go(arm)
        motion.home(arm)
    if not (options := geometry.grasps(session, arm, session.camera(), thing.points.astype(np.float64), -UP)):
        return None
    grasp = options[0]
    motion.open_gripper(arm, grasp.opening)
    if not motion.move_to(arm, grasp.position + CLEARANCE * UP, grasp.quaternion):
        return None
    holding = motion.move_to(arm, grasp.position) and motion.close_gripper(arm)
    motion.move_by(arm, CLEARANCE * UP)
    return grasp.position if holding else None


def _let_go(arm: Arm) -> None:
    motion.move_until_contact(arm, -UP, 0.5)
    fingers = arm.state().gripper
    motion.open_gripper(arm, min((fingers.width if fingers else 0.0) + 0.02, arm.gripper.max_width))
    motion.move_by(arm, 0.08 * UP)


def _free_spot(session: Session, thing: Object, beside: Object | None) -> Array:
    """The place with room for the fingers that is nearest to the middle of the arm's reach."""
    rig, anchor = session.robot.rig, beside or thing
    others = [each for each in _listed[session] if each is not thing and each is not beside]
    middle, angles = (sum(rig.arms[0].model.reach) / 2, 0.0), np.linspace(0, 2 * np.pi, 16, endpoint=False)
    gaps = [BESIDE] if beside else [FINGER_ROOM + 0.02, 3 * FINGER_ROOM]
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    spots = np.concatenate([anchor.position[:2] + ring * (_radius(anchor) + _radius(thing) + gap) for gap in gaps])

    def crowding(spot: Array) -> tuple[float, float]:
        rooms = (math.dist(spot, other.position[:2]) - _radius(other) - _radius(thing) for other in others)
        return -min(FINGER_ROOM, *rooms, FINGER_ROOM), math.dist(spot, middle)

    return floats((*min(spots, key=crowding), (rig.workspace.table or 0.0) + thing.size[2] / 2))
