"""This module builds a state of the scene from the list of objects that the expert's own code has printed.

In text mode the planner gets that state in place of the true one. The things that the goal names are known by their
colours, and any other is taken for a box. Lengths are in metres.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from capgym.robots.pose import Array, Pose, about_z, floats
from capgym.robots.rig import Rig
from capgym.tasks.objects import Box
from capgym.tasks.scene import TABLE
from capgym.tasks.state import HandState, PrivilegedState, ThingState
from capgym.tasks.thing import Thing

CONTACT_GAP = 0.008
"""Two faces that are this close count as touching, which covers the error of perception."""
UNNAMED_COLOR = "gray"
BRIEF_SIZE = 0.04
BRIEF_SPACING = 0.5
"""The brief list gives no positions, so its objects are imagined as cubes of that size, in piles this far apart."""
_OBJECT = re.compile(r"Object\(color='(\w+)', position=(\[.*?\]), size=(\[.*?\]), yaw=([-\d.e]+)")
_BRIEF_LIST = re.compile(r"^\[(?:see|put)\] (\w+=\d+(?: on \d+)*(?:, .*)?|nothing)$", re.MULTILINE)
_BRIEF_ENTRY = re.compile(r"(\w+)=(\d+)(?: on (\d+))?")


@dataclass(frozen=True, eq=False)
class Listed:
    """This is one object of a printed list."""

    color: str
    position: Array
    size: Array
    yaw: float = 0.0


@dataclass(frozen=True, eq=False)
class Reading:
    """This is the state that a list describes, and each thing's number in that list, by its name."""

    state: PrivilegedState
    numbers: dict[str, int]


def listed_objects(text: str) -> list[Listed]:
    """Return the objects of `find_objects` that a turn has printed."""
    return [
        Listed(color, floats(json.loads(position)), floats(json.loads(size)), float(yaw))
        for color, position, size, yaw in _OBJECT.findall(text)
    ]


def briefly_listed_objects(text: str, table: float) -> list[Listed] | None:
    """Return the objects of the last brief list that a turn has printed, or None if it has printed none."""
    lists = _BRIEF_LIST.findall(text)
    if not lists:
        return None
    entries = _BRIEF_ENTRY.findall(lists[-1])
    supports = {int(number): int(below) for _, number, below in entries if below}
    objects = []
    for number, (color, _, _) in enumerate(entries):
        bottom = number
        level = 0
        while bottom in supports and level < len(entries):
            bottom = supports[bottom]
            level += 1
        position = floats((0, bottom * BRIEF_SPACING, table + (level + 0.5) * BRIEF_SIZE))
        objects.append(Listed(color, position, np.full(3, BRIEF_SIZE)))
    return objects


def read(objects: Sequence[Listed], named: Iterable[Thing], rig: Rig) -> Reading:
    """Return the state in which these objects are all that there is. A named thing that is not listed is left out."""
    unclaimed = {thing.color: thing for thing in named}
    things = []
    for number, each in enumerate(objects):
        known = unclaimed.pop(each.color, None)
        name = known.name if known else f"{each.color} object {number}"
        # A listed size that is too small for a thing has been rounded.
        box = Box(name, each.size.clip(min=CONTACT_GAP).tolist(), UNNAMED_COLOR, fixed=bool(known and known.fixed))
        object.__setattr__(box, "color", each.color)
        things.append(_state_of(box, each))
    states = {each.thing.name: replace(each, touching=_supports_of(each, things)) for each in things}
    hands = tuple(HandState(Pose.of(mount.position), 0.0, np.zeros(3)) for mount in rig.arms)
    state = PrivilegedState(0.0, states, hands, np.empty((0, 2)), rig.table_rise)
    return Reading(state, {name: number for number, name in enumerate(states)})


def _state_of(thing: Thing, listed: Listed) -> ThingState:
    pose = Pose(listed.position, about_z(listed.yaw))
    return ThingState(thing, pose, np.zeros(3), np.zeros(3), 0.0, pose, frozenset(), frozenset(), frozenset(), 0.0)


def _supports_of(upper: ThingState, things: Sequence[ThingState]) -> frozenset[str]:
    """Return the names of what a thing stands on, which is the table if it is nothing else."""
    names = []
    for lower in things:
        gap = upper.position[2] - lower.position[2] - (upper.extent[2] + lower.extent[2]) / 2
        is_over = math.dist(upper.position[:2], lower.position[:2]) < math.hypot(*lower.thing.size[:2]) / 2
        if lower is not upper and abs(gap) < CONTACT_GAP and is_over:
            names.append(lower.thing.name)
    return frozenset(names or [TABLE])
