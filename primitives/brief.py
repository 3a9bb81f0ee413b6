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
from capgym.primitives import geometry, motion, perception
from capgym.primitives.arm import Arm
from capgym.primitives.definition import Primitive, primitive
from capgym.primitives.objects import Object
from capgym.primitives.session import Session
from capgym.robots.pose import Array, floats
from capgym.robots.rig import Rig

UP = floats((0, 0, 1))
LIFT_HEIGHT = 0.12
"""An object is lifted by this many metres, so that it is carried over the others. The pre-grasp is as high."""
MIN_CARRY_HEIGHT = 0.04
"""An object is brought over its placement at least this many metres above it."""
PRE_PLACE_HEIGHT = 0.006
"""An object is lowered to this many metres above its placement, and from there by feel."""
LOWERING_DISTANCE = 0.5
"""The hand feels this many metres downwards for a surface on which to set an object."""
RELEASE_OPENING = 0.02
"""The fingers let go by opening only this many metres further, so that they disturb no neighbour."""
RETREAT_HEIGHT = 0.08
"""The hand rises by this many metres once it has let go."""
RESTING_GAP = 0.008
"""One object rests on another if its bottom is within this many metres of the other's top."""
FINGER_ROOM = 0.05
"""A gap of this many metres between two objects leaves room for a finger."""
FREE_GAPS = (FINGER_ROOM + 0.02, 3 * FINGER_ROOM)
"""A free placement is looked for at these gaps, in metres, from where the object now stands."""
NEIGHBOR_GAP = 0.012
"""An object that is put next to another is left this many metres from it."""
PLACEMENT_DIRECTIONS = 16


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
    if _pick_up(session, chosen) is not None:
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
    if on is not None:
        lower = _object_numbered(session, on)
        placement = lower.position + UP * (lower.size[2] + chosen.size[2]) / 2
    elif near is not None:
        placement = _free_placement(session, chosen, neighbor=_object_numbered(session, near))
    else:
        placement = _free_placement(session, chosen, neighbor=None)

    grasp_position = _pick_up(session, chosen)
    if grasp_position is not None:
        hand_target = placement + grasp_position - chosen.position
        carry_height = max(arm.state().pose.position[2], hand_target[2] + MIN_CARRY_HEIGHT)
        if motion.move_to(arm, floats((*hand_target[:2], carry_height))):
            motion.move_to(arm, hand_target + PRE_PLACE_HEIGHT * UP)
        # If it could not be carried there, it is set down wherever the hand now is.
        _set_down(arm)
    motion.home(arm)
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


def _pick_up(session: Session, chosen: Object) -> Array | None:
    """Grasp the object from above and lift it. Return where the hand took hold of it, or None if it did not."""
    arm = session.arm(0)
    fingers = arm.state().gripper
    if fingers and fingers.holding:
        _set_down(arm)
        motion.home(arm)
    grasps = geometry.grasps(session, arm, session.camera(), chosen.points.astype(np.float64), -UP)
    if not grasps:
        return None
    grasp = grasps[0]
    motion.open_gripper(arm, grasp.opening)
    if not motion.move_to(arm, grasp.position + LIFT_HEIGHT * UP, grasp.quaternion):
        return None
    is_holding = motion.move_to(arm, grasp.position) and motion.close_gripper(arm)
    motion.move_by(arm, LIFT_HEIGHT * UP)
    return grasp.position if is_holding else None


def _set_down(arm: Arm) -> None:
    """Lower what the hand holds until it touches something, let go of it, and retreat upwards."""
    motion.move_until_contact(arm, -UP, LOWERING_DISTANCE)
    fingers = arm.state().gripper
    width = fingers.width if fingers else 0.0
    motion.open_gripper(arm, min(width + RELEASE_OPENING, arm.gripper.max_width))
    motion.move_by(arm, RETREAT_HEIGHT * UP)


def _free_placement(session: Session, chosen: Object, neighbor: Object | None) -> Array:
    """Return a position on the table for the object's centre, next to `neighbor` or else near where it now stands.

    Of the positions that leave room for the fingers, it is the one nearest to the middle of the arm's reach. If none
    does, it is the one with the most room. Whether the arm can get there is not checked.
    """
    rig = session.robot.rig
    anchor = neighbor or chosen
    gaps = (NEIGHBOR_GAP,) if neighbor else FREE_GAPS
    angles = np.linspace(0, 2 * np.pi, PLACEMENT_DIRECTIONS, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    touching_distance = _footprint_radius(anchor) + _footprint_radius(chosen)
    candidates = np.concatenate([anchor.position[:2] + directions * (touching_distance + gap) for gap in gaps])

    obstacles = [other for other in session.listed_objects if other is not chosen and other is not neighbor]
    # `reach` is the least and the greatest horizontal distance from the base at which the hand can work.
    middle_of_reach = (sum(rig.arms[0].model.reach) / 2, 0.0)

    def cost(candidate: Array) -> tuple[float, float]:
        # More room than a finger needs is no better.
        room = FINGER_ROOM
        for obstacle in obstacles:
            distance = math.dist(candidate, obstacle.position[:2])
            room = min(room, distance - _footprint_radius(obstacle) - _footprint_radius(chosen))
        return -room, math.dist(candidate, middle_of_reach)

    x, y = min(candidates, key=cost)
    table_height = rig.workspace.table or 0.0
    return floats((x, y, table_height + chosen.size[2] / 2))
