"""This module defines the "brief" set of primitives, for a model that is too small to write the steps of a grasp.

Primitives are the functions that the model's code may call. `see` prints the objects with numbers. `lift` does a whole
pick of a numbered object, and `put` a whole pick and place. They are built on the low-level primitives, and their
docstrings go into the model's prompt. Positions are in metres in the base frame. An object's `position` is its centre,
and its `size` has its height last.

A `Session` is the state that the primitives share through one episode, and its `notify` prints a line for the model.
The result of a motion or a grip is true if it went as asked.
"""

import math
from typing import Any

import numpy as np

from capgym.errors import InputError
from capgym.primitives import manipulation, motion, perception
from capgym.primitives.definition import Primitive, primitive
from capgym.primitives.handling.rests import release_opening
from capgym.primitives.objects import Object
from capgym.primitives.session import Session
from capgym.robots.pose import Array, floats
from capgym.robots.rig import Rig

UP = floats((0, 0, 1))
LIFT_HEIGHT = 0.12
"""An object is lifted by this many metres."""
LOWERING_DISTANCE = 0.5
"""The hand feels this many metres downwards for a surface on which to set an object."""
RESTING_GAP = 0.008
"""One object rests on another if its bottom is within this many metres of the other's top."""
ASIDE_DISTANCE = 0.13
"""An object that is put on the table is put about this many metres from where it stood."""
ASIDE_DIRECTIONS = 16


def brief_primitives(rig: Rig) -> dict[str, list[Primitive[..., Any]]]:
    """Return the brief set under the title of its section in the prompt, or raise InputError if the rig is unfit."""
    if len(rig.arms) > 1 or rig.arms[0].model.hand.gripper is None:
        raise InputError('The level "brief" is for one arm with a gripper.')
    return {"Functions": [see, lift, put, motion.done]}


@primitive
def see(session: Session) -> None:
    """Print the objects from left to right, with their numbers and what each stands on: "red=0, green=1 on 0".

    Call it first. Numbers are those of the latest list, and change when things move. What is held is not listed.
    """
    objects = perception.find_objects(session)
    session.listed_objects = objects
    entries = []
    for number, upper in enumerate(objects):
        entry = f"{upper.color}={number}"
        for lower_number, lower in enumerate(objects):
            if _rests_on(upper, lower):
                entry += f" on {lower_number}"
        entries.append(entry)
    session.notify(", ".join(entries) or "nothing")


@primitive
def lift(session: Session, number: int) -> None:
    """Pick an object up and hold it. What was held is put down first."""
    chosen = _object_numbered(session, number)
    if _pick_up(session, chosen):
        session.notify(f"holding {chosen.color}")


@primitive
def put(session: Session, number: int, on: int | None = None, near: int | None = None) -> None:
    """Move an object onto another, or next to another, or else to a free place on the table, and print the new list.

    Nothing may stand on the object, or on the one that it goes onto.
    """
    arm = session.arm(0)
    chosen = _object_numbered(session, number)
    if number in (on, near) or (on is not None and near is not None):
        raise InputError("give one other object.")
    table = perception.find_supports(session.camera())
    aim = None
    if on is not None:
        lower = _object_numbered(session, on)
        target = (lower.position + UP * lower.size[2] / 2)[None]
    elif table:
        target = max(table, key=lambda support: support.size.prod()).points.astype(np.float64)
        aim = _aside(session, chosen) if near is None else _object_numbered(session, near).position
    else:
        raise InputError("no table is in view.")
    if _pick_up(session, chosen):
        _set_down(session, target, aim)
    motion.home(session, arm, planned=True)
    see(session)


def _object_numbered(session: Session, number: int) -> Object:
    """Return the object that has this number in the list that `see` last printed."""
    objects = session.listed_objects
    if not objects:
        raise InputError("call see() first.")
    if not 0 <= number < len(objects):
        raise InputError(f"no object has the number {number}.")
    return objects[number]


def _rests_on(upper: Object, lower: Object) -> bool:
    gap = upper.position[2] - lower.position[2] - (upper.size[2] + lower.size[2]) / 2
    is_over = math.dist(upper.position[:2], lower.position[:2]) < _footprint_radius(lower)
    return bool(upper.position[2] > lower.position[2] and abs(gap) < RESTING_GAP and is_over)


def _footprint_radius(seen_object: Object) -> float:
    """Return the radius of the circle around the object's box, seen from above."""
    return math.hypot(*seen_object.size[:2]) / 2


def _pick_up(session: Session, chosen: Object) -> bool:
    """Grasp the object from above and lift it. Return whether the hand holds it."""
    arm = session.arm(0)
    fingers = arm.state().gripper
    if fingers and fingers.holding:
        _set_down(session, (arm.state().pose.position - UP * LIFT_HEIGHT)[None], None)
        motion.home(session, arm, planned=True)
    grasps = manipulation.grasps(session, arm, session.camera(), chosen.points.astype(np.float64), -UP)
    if not grasps:
        return False
    motion.open_gripper(arm, grasps[0].opening)
    if not manipulation.move_planned(session, arm, grasps[0].position, grasps[0].quaternion):
        return False
    is_holding = bool(motion.close_gripper(arm))
    motion.move_by(arm, LIFT_HEIGHT * UP)
    return is_holding


def _set_down(session: Session, target: Array, aim: Array | None) -> None:
    """Put what the hand holds on the target and let go. If it cannot be carried there, it goes down where it is."""
    arm = session.arm(0)
    placements = manipulation.placements(session, arm, target, aim) if arm.load() else []
    if placements:
        manipulation.move_planned(session, arm, placements[0].position, placements[0].quaternion)
    if not motion.move_until_contact(session, arm, -UP, LOWERING_DISTANCE):
        return
    fingers = arm.state().gripper
    motion.open_gripper(arm, release_opening(fingers.width if fingers else 0.0, arm.model.hand))


def _aside(session: Session, chosen: Object) -> Array:
    """Return a point well to the side of an object, towards the middle of the arm's reach and away from the others."""
    # `reach` is the least and the greatest horizontal distance from the base at which the hand can work.
    least, greatest = session.arm(0).model.reach
    angles = np.linspace(0, 2 * np.pi, ASIDE_DIRECTIONS, endpoint=False)
    spots = chosen.position[:2] + ASIDE_DISTANCE * np.column_stack([np.cos(angles), np.sin(angles)])

    def cost(spot: Array) -> tuple[float, float]:
        # More room than the distance that it is moved is no better.
        room = min(math.dist(spot, other.position[:2]) for other in session.listed_objects)
        return -round(min(room, ASIDE_DISTANCE), 2), math.dist(spot, ((least + greatest) / 2, 0.0))

    return floats((*min(spots, key=cost), 0.0))
