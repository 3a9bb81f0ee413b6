"""What is in the way: of the fingers, of a drawer or door, or on top of something."""

import numpy as np

from capgym.expert.rules import Rules, carried, opened
from capgym.robots.pose import Array, Pose, floats, norm
from capgym.tasks.objects import INSIDE
from capgym.tasks.predicates import In
from capgym.tasks.state import PrivilegedState, ThingState

FINGER_ZONE = 0.018
"""Metres beside an object at which a finger comes down."""
SWEEP_MARGIN = 0.01
SWEEP_STEPS = 8
RESTING = 0.008


def beside(state: PrivilegedState, true: ThingState, rules: Rules, hemmed_in: bool) -> str | None:
    """A neighbour that must go before the fingers fit round the thing, on the axis that is easiest to clear.

    `hemmed_in` says that `grasps` has just found no room, in which case the nearest has to go in any case.
    """
    neighbours = [other for other in _loose(state) if other is not true and not other.thing.parts]
    movable = [other for other in neighbours if rules.allow(carried(other, 0.1))]

    def blockers(axis: int) -> list[ThingState]:
        reach = floats([(true.thing.size[axis] / 2 + FINGER_ZONE) * (axis == each) for each in range(3)])
        spots = true.pose.apply(floats([reach, -reach]))
        return [
            other
            for other in neighbours
            if (abs(other.pose.inverse().apply(spots)) < floats(other.thing.size) / 2 + (0.006, 0.006, 0))
            .all(axis=1)
            .any()
        ]

    easiest = min(map(blockers, (0, 1)), key=lambda some: (any(each not in movable for each in some), len(some)))
    if hemmed_in and movable and not easiest:
        return min(movable, key=lambda other: norm(other.position - true.position)).thing.name
    return next((other.thing.name for other in easiest if other in movable), None)


def on_top(state: PrivilegedState, true: ThingState) -> str | None:
    """The highest of what stands on the thing, and on that."""
    top = true.position[2] + true.extent[2] / 2
    for other in _loose(state):
        if true.thing.name in other.touching and other.position[2] - other.extent[2] / 2 > top - RESTING:
            return on_top(state, other) or other.thing.name
    return None


def in_the_sweep(state: PrivilegedState, fixture: ThingState, opening: float) -> str | None:
    """Something that the fixture's moving part would run into on its way to that opening."""
    top, span = fixture.position[2] + fixture.extent[2] / 2, (fixture.opening, opening)
    for other in _loose(state):
        rides = fixture.thing.part(INSIDE) and In(other.thing, fixture.thing).holds(state)
        above, radius = other.position[2] - other.extent[2] / 2 > top - RESTING, other.thing.footprint[1]
        # What the moving part only leaves behind is in no way.
        left_behind = not opening and not sweeps(fixture, (span[0] * 0.7, 0.0), other.position, radius)
        if not (rides or above or left_behind) and sweeps(fixture, span, other.position, radius):
            return on_top(state, other) or other.thing.name
    return None


def sweeps(fixture: ThingState, span: tuple[float, float], point: Array, radius: float) -> bool:
    """Whether the moving part passes within `radius` of the point between two openings, seen from above."""
    assert fixture.thing.joint is not None
    for opening in np.linspace(*span, SWEEP_STEPS).tolist():
        frame = opened(fixture, opening).moving_pose
        for shape in fixture.thing.joint.shapes:
            place = frame @ Pose.of(shape.position, shape.quaternion)
            local = place.inverse().apply(floats((*point[:2], place.position[2])))
            if norm(np.maximum(abs(local) - shape.bounds, 0)) < radius + SWEEP_MARGIN:
                return True
    return False


def _loose(state: PrivilegedState) -> list[ThingState]:
    return [true for true in state.things.values() if not true.thing.fixed]
