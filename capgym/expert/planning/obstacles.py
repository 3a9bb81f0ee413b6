"""This module finds what is in the way: of the fingers, of a drawer or a door, or on top of something.

It only says which thing has to be moved first. Lengths are in metres.
"""

from collections.abc import Set

import numpy as np

from capgym.expert.planning.imagination import Rules, carried, opened
from capgym.robots.pose import Array, Pose, floats, norm
from capgym.tasks.state import PrivilegedState, ThingState

FINGER_ZONE = 0.018
"""A finger comes down this far beside an object."""
FINGER_MARGIN = (0.006, 0.006, 0.0)
"""A neighbour is in a finger's way if its box, grown by this much, holds that place."""
CROWDING_DISTANCE = 0.16
"""Only a thing whose centre is this close to another's can leave the hand no room at it."""
SWEEP_MARGIN = 0.005
SWEEP_STEPS = 8
RESTING_GAP = 0.008
"""One thing stands on another that it touches if its bottom is no more than this below the other's top."""
USUAL_LIFT = 0.1
LEFT_BEHIND_SHARE = 0.7
"""What a shutting part no longer meets at this share of its opening was only beside it, and is in no way."""


def beside(state: PrivilegedState, thing: ThingState, rules: Rules, is_hemmed_in: bool) -> ThingState | None:
    """Return a neighbour that must go before the fingers fit round a thing, on the axis that is easiest to clear.

    `is_hemmed_in` says that `grasps` has found no room, in which case the nearest has to go in any case.
    """
    neighbours = [other for other in loose_things(state) if other is not thing and not other.thing.parts]
    neighbours = [other for other in neighbours if other.pose.distance(thing.pose) < CROWDING_DISTANCE]
    movable = [other for other in neighbours if rules.allow(carried(other, USUAL_LIFT))]

    def blockers(axis: int) -> list[ThingState]:
        reach = np.eye(3)[axis] * (thing.thing.size[axis] / 2 + FINGER_ZONE)
        spots = thing.pose.apply(floats([reach, -reach]))
        return [other for other in neighbours if _holds_any(other, spots)]

    easiest = min(map(blockers, (0, 1)), key=lambda some: (any(each not in movable for each in some), len(some)))
    if is_hemmed_in and movable and not easiest:
        return min(movable, key=lambda other: other.pose.distance(thing.pose))
    return next((other for other in easiest if other in movable), None)


def on_top(state: PrivilegedState, thing: ThingState, staying: frozenset[str] = frozenset()) -> ThingState | None:
    """Return the highest of what stands on a thing, and on that. Those named in `staying` are left out."""
    top = thing.position[2] + thing.extent[2] / 2
    for other in loose_things(state):
        is_above = other.position[2] - other.extent[2] / 2 > top - RESTING_GAP
        if thing.thing.name in other.touching and is_above and other.thing.name not in staying:
            return on_top(state, other) or other
    return None


def in_the_sweep(state: PrivilegedState, fixture: ThingState, opening: float, staying: Set[str]) -> ThingState | None:
    """Return something, other than those `staying`, that a fixture's moving part would run into on its way there."""
    for other in loose_things(state):
        if other.thing.name in staying or (fixture.thing.name in other.touching and rides_on(fixture, other)):
            continue
        end = (fixture.opening * LEFT_BEHIND_SHARE, 0.0) if not opening else (fixture.opening, opening)
        if sweeps(fixture, end, other.position, other.extent):
            return on_top(state, other) or other
    return None


def sweeps(fixture: ThingState, openings: tuple[float, float], centre: Array, extent: Array) -> bool:
    """Return whether a fixture's moving part, between two openings, meets an upright thing of this extent."""
    assert fixture.thing.joint is not None
    radius = float(extent[:2].min()) / 2 + SWEEP_MARGIN
    for opening in np.linspace(*openings, SWEEP_STEPS).tolist():
        frame = opened(fixture, opening).moving_pose
        for shape in fixture.thing.joint.shapes:
            place = frame @ Pose.of(shape.position, shape.quaternion)
            half_height = float(abs(place.rotation[2]) @ shape.bounds)
            if abs(place.position[2] - centre[2]) > half_height + extent[2] / 2 - SWEEP_MARGIN:
                continue
            local = place.inverse().apply(floats((*centre[:2], place.position[2])))
            if norm(np.maximum(abs(local) - shape.bounds, 0)) < radius:
                return True
    return False


def rides_on(fixture: ThingState, thing: ThingState) -> bool:
    """Return whether a thing is over a fixture's moving part, as it is in a drawer."""
    assert fixture.thing.joint is not None
    corners = np.concatenate([shape.corners for shape in fixture.thing.joint.shapes])
    local = fixture.moving_pose.inverse().apply(thing.position)
    return bool((local > corners.min(axis=0)).all() and (local[:2] < corners.max(axis=0)[:2]).all())


def loose_things(state: PrivilegedState) -> list[ThingState]:
    """Return the things that are not bolted down."""
    return [each for each in state.things.values() if not each.thing.fixed]


def _holds_any(thing: ThingState, points: Array) -> bool:
    is_inside = abs(thing.pose.inverse().apply(points)) < floats(thing.thing.size) / 2 + FINGER_MARGIN
    return bool(is_inside.all(axis=1).any())
