"""The primitives that read true state. A policy has them only with the option `privileged`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from capgym.primitives import Primitive, Result, Session, primitive
from capgym.primitives.descriptions import DescribedObject, choose, shape_words, words_of
from capgym.primitives.locators import LocatedObject, Locator, rightwards
from capgym.primitives.shape_fits import level_box
from capgym.primitives.vision.support import Support
from capgym.robots.pose import Array, Pose, canonical, floats
from capgym.tasks.objects import HANDLE
from capgym.tasks.scene_model import MARK_RADIUS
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
        now = state()
        boxes = {name: now.box(true) for name, true in now.things.items()}
        return {
            name: TrueObject(pose.position, canonical(pose.quaternion), size) for name, (pose, size) in boxes.items()
        }

    return [true_objects]


def true_locator(state: Callable[[], PrivilegedState]) -> Locator:
    """Gives the high-level set the simulator's own objects in place of what the cameras see."""

    def locate(session: Session, description: str) -> LocatedObject:
        now = state()
        entries = list(_entries(now, rightwards(session)))
        if HANDLE not in words_of(description):
            # A cabinet's drawer and its handle are both parts, and the drawer's name is all in the handle's.
            drawers = tuple(f"{name}'s " for name, true in now.things.items() if now.is_part(true))
            entries = [entry for entry in entries if not entry[0].label.startswith(drawers)]
        named = [entry for entry in entries if words_of(entry[0].label) == words_of(description)]
        if len(named) != 1:
            index, unchecked = choose(description, [candidate for candidate, _ in entries])
            named = [entries[index]]
            if unchecked:
                session.notify(f'no object is called "{description}"; this is the {named[0][0].label}')
        (candidate, pose), everything = (
            named[0],
            np.concatenate([np.empty((0, 3)), *map(_surface, now.things.values())]),
        )
        own = (abs(pose.inverse().apply(everything)) < candidate.size / 2 + 1e-4).all(axis=1)
        table = Support(floats((0, 0, 1)), session.robot.rig.workspace.table or 0.0, 0.0)
        return LocatedObject(pose, candidate.size, everything[own], everything, table)

    return locate


def _entries(state: PrivilegedState, right: Array) -> Iterator[tuple[DescribedObject, Pose]]:
    """Each thing, each of its parts, and the spill."""

    def entry(
        label: str, words: set[str], pose: Pose, size: Array, is_part: bool = False
    ) -> tuple[DescribedObject, Pose]:
        return DescribedObject(
            frozenset({*words_of(label), *words}), pose.position, size, label, float(pose.position @ right), is_part
        ), pose

    for name, true in state.things.items():
        thing, (pose, size) = true.thing, state.box(true)
        outline = (
            {"box": "square", "cylinder": "round", "sphere": "dome"}.get(thing.shapes[0].kind)
            if len(thing.shapes) == 1
            else None
        )
        yield entry(
            name, {thing.color, *(shape_words(size, outline) if outline else ())}, pose, size, state.is_part(true)
        )
        for part in thing.parts:
            yield entry(f"{name}'s {part.name}", set(), *true.part(part.name), is_part=True)
    if len(state.marks):
        pose, size = level_box(np.column_stack([state.marks, np.full(len(state.marks), state.table_rise)]))
        yield entry("brown spill", set(), pose, size + floats((2 * MARK_RADIUS, 2 * MARK_RADIUS, 0)))


def _surface(true: ThingState) -> Array:
    """Points on all of its shapes' faces."""
    points = []
    moving = true.thing.joint.shapes if true.thing.joint else ()
    for shape, frame in [
        *((each, true.pose) for each in true.thing.shapes),
        *((each, true.moving_pose) for each in moving),
    ]:
        counts = [min(int(2 * half / SAMPLE_SPACING) + 2, MAX_SAMPLES) for half in shape.bounds]
        grid = np.meshgrid(*(np.linspace(-half, half, count) for half, count in zip(shape.bounds, counts, strict=True)))
        depth = max(2 * half / (count - 1) for half, count in zip(shape.bounds, counts, strict=True))
        shell = shape.contains(*grid, margin=1e-6) & ~shape.contains(*grid, margin=-depth * 0.9)
        points.append((frame @ Pose.of(shape.position, shape.quaternion)).apply(np.stack(grid, axis=-1)[shell]))
    return np.concatenate(points)
