"""The primitives that read true state. A policy has them only with the option `privileged`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from capgym.primitives import Primitive, Result, Session, primitive
from capgym.primitives.grounding import Candidate, choose, shape_words, words_of
from capgym.primitives.locating import Located, Locator
from capgym.primitives.vision.support import Support
from capgym.robots.pose import Array, Pose, canonical, floats
from capgym.tasks.state import PrivilegedState, ThingState

SAMPLE_SPACING = 0.0015
MAX_SAMPLES = 40
"""Along one side of a shape."""


@dataclass(frozen=True, eq=False)
class TrueObject(Result):
    position: Array
    quaternion: Array
    size: Array


def privileged_primitives(state: Callable[[], PrivilegedState]) -> list[Primitive[..., Any]]:
    @primitive
    def true_objects() -> dict[str, TrueObject]:
        """Each object by name, with its exact `.position`, `.quaternion` and `.size`, from the simulator."""
        return {
            name: TrueObject(true.position, canonical(true.pose.quaternion), np.array(true.thing.size))
            for name, true in state().things.items()
        }

    return [true_objects]


def true_locator(state: Callable[[], PrivilegedState]) -> Locator:
    """Gives the high-level set the simulator's own objects in place of what the cameras see."""

    def locate(session: Session, description: str) -> Located:
        things = list(state().things.values())
        named = [true for true in things if words_of(true.thing.name) == words_of(description)]
        if len(named) != 1:
            index, unchecked = choose(description, list(map(_candidate, things)))
            named = [things[index]]
            if unchecked:
                session.notify(f'no object is called "{description}"; this is the {named[0].thing.name}')
        surfaces = {true.thing.name: _surface(true) for true in things}
        table = Support(floats((0, 0, 1)), session.robot.rig.workspace.table or 0.0, 0.0)
        (true,), everything = named, np.concatenate(list(surfaces.values()))
        return Located(true.pose, floats(true.thing.size), surfaces[true.thing.name], everything, table)

    return locate


def _candidate(true: ThingState) -> Candidate:
    thing, size = true.thing, floats(true.thing.size)
    shapes = shape_words(size, "square" if thing.shapes[0].kind == "box" else "round")
    return Candidate(frozenset({*words_of(thing.name), thing.color, *shapes}), true.position, size, thing.name)


def _surface(true: ThingState) -> Array:
    """Points on all of its shapes' faces."""
    points = []
    for shape in true.thing.shapes:
        counts = [min(int(2 * half / SAMPLE_SPACING) + 2, MAX_SAMPLES) for half in shape.bounds]
        grid = np.meshgrid(*(np.linspace(-half, half, count) for half, count in zip(shape.bounds, counts, strict=True)))
        depth = max(2 * half / (count - 1) for half, count in zip(shape.bounds, counts, strict=True))
        shell = shape.contains(*grid, margin=1e-6) & ~shape.contains(*grid, margin=-depth * 0.9)
        points.append((true.pose @ Pose.of(shape.position, shape.quaternion)).apply(np.stack(grid, axis=-1)[shell]))
    return np.concatenate(points)
