"""This module defines the primitives that read the simulator's true state, for the option `privileged` alone.

A primitive is a function that the policy's code may call. With this option, the low-level set of them gains
`true_objects`, and the high-level set, which takes objects by name, looks them up in the true state. A thing is one of
the task's objects. A spill is a patch of flat marks on the table, which is there to be wiped away. Lengths are in
metres, and poses and points are in the first arm's base frame.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from capgym.primitives import Primitive, Result, Session, primitive
from capgym.primitives.descriptions import choose_object, words_of
from capgym.primitives.locators import LocatedObject, Locator, camera_right_direction
from capgym.primitives.relations import DescribedObject
from capgym.primitives.shape_fits import level_box
from capgym.primitives.vision.shape_names import shape_words
from capgym.primitives.vision.support import SupportPlane
from capgym.robots.pose import Array, Pose, canonical, floats
from capgym.robots.shapes import Shape
from capgym.tasks.objects import HANDLE
from capgym.tasks.scene_model import MARK_RADIUS
from capgym.tasks.state import PrivilegedState, ThingState

SAMPLE_SPACING = 0.0015
"""The points that stand in for a camera's point cloud lie this many metres apart, on a small shape."""
MAX_SAMPLES_PER_SIDE = 40
BOX_TOLERANCE = 1e-4
"""A point belongs to an object if it lies within this many metres of the object's bounding box."""
_OUTLINE_BY_SHAPE = {"box": "square", "cylinder": "round", "sphere": "dome"}
"""This gives the outline that `shape_words` takes for each kind of shape."""


@dataclass(frozen=True, eq=False)
class TrueObject(Result):
    """This is an object's exact bounding box, in metres and in the first arm's base frame."""

    position: Array
    quaternion: Array
    size: Array


class _Nameable(NamedTuple):
    """This is something that a description may name, with the words that fit it and the pose of its box."""

    described: DescribedObject
    pose: Pose


def privileged_primitives(read_state: Callable[[], PrivilegedState]) -> list[Primitive[..., Any]]:
    """Return the primitives that give the low-level set true state, which they get from `read_state`."""

    @primitive
    def true_objects() -> dict[str, TrueObject]:
        """Each object by name, with its exact `.position`, `.quaternion` and `.size`, from the simulator."""
        state = read_state()
        objects = {}
        for name, thing in state.things.items():
            pose, size = state.bounding_box(thing)
            objects[name] = TrueObject(pose.position, canonical(pose.quaternion), size)
        return objects

    return [true_objects]


def true_locator(read_state: Callable[[], PrivilegedState]) -> Locator:
    """Return a function that finds objects for the high-level primitives in true state, and not by camera."""

    def locate(session: Session, description: str) -> LocatedObject:
        state = read_state()
        described, pose = _named_object(session, state, description)
        surfaces = [_surface_points(thing) for thing in state.things.values()]
        all_points = np.concatenate([np.empty((0, 3)), *surfaces])
        in_box_frame = pose.inverse().apply(all_points)
        is_on_object = (abs(in_box_frame) < described.size / 2 + BOX_TOLERANCE).all(axis=1)
        # The plane is given by its normal, its height and its depth noise. The table is exactly level, with no noise.
        # `workspace.table` is the z that planning takes for the table's top, or None if that is not known.
        table = SupportPlane(floats((0, 0, 1)), session.robot.rig.workspace.table or 0.0, 0.0)
        return LocatedObject(pose, described.size, all_points[is_on_object], all_points, table)

    return locate


def _named_object(session: Session, state: PrivilegedState, description: str) -> _Nameable:
    """Return the object whose name is the description, or else the one that its words fit best."""
    nameables = list(_nameables(state, camera_right_direction(session)))
    words = words_of(description)
    if HANDLE not in words:
        # A cabinet's drawer and that drawer's handle are both parts, and the handle's name has all the drawer's words.
        # So the parts of such a drawer are left out unless a handle is asked for.
        prefixes = tuple(f"{name}'s " for name, thing in state.things.items() if state.is_fixture_joint(thing))
        nameables = [nameable for nameable in nameables if not nameable.described.label.startswith(prefixes)]
    exact_matches = [nameable for nameable in nameables if words_of(nameable.described.label) == words]
    if len(exact_matches) == 1:
        return exact_matches[0]
    index, unchecked_words = choose_object(description, [nameable.described for nameable in nameables])
    if unchecked_words:
        session.notify(f'no object is called "{description}"; this is the {nameables[index].described.label}')
    return nameables[index]


def _nameables(state: PrivilegedState, right: Array) -> Iterator[_Nameable]:
    """Yield each object, each of its parts, and any spill. `right` points to the right in the main picture.

    Parts are flagged `is_part`, so that `choose_object` picks one only if no whole object fits the description. A thing
    that stands for one joint of a larger fixture, such as a cabinet's drawer, counts as a part.
    """

    def nameable(label: str, more_words: set[str], pose: Pose, size: Array, is_part: bool) -> _Nameable:
        words = frozenset({*words_of(label), *more_words})
        return _Nameable(DescribedObject(words, pose.position, size, label, right, is_part), pose)

    for name, thing_state in state.things.items():
        thing = thing_state.thing
        pose, size = state.bounding_box(thing_state)
        words = {thing.color}
        if len(thing.shapes) == 1 and thing.shapes[0].kind in _OUTLINE_BY_SHAPE:
            words.update(shape_words(size, _OUTLINE_BY_SHAPE[thing.shapes[0].kind]))
        yield nameable(name, words, pose, size, state.is_fixture_joint(thing_state))
        for part in thing.parts:
            part_pose, part_size = thing_state.part(part.name)
            yield nameable(f"{name}'s {part.name}", set(), part_pose, part_size, is_part=True)
    if len(state.marks):
        # Each mark is an (x, y), and `table_rise` is the z of the simulated table's top, on which it lies.
        mark_centres = np.column_stack([state.marks, np.full(len(state.marks), state.table_rise)])
        pose, size = level_box(mark_centres)
        yield nameable("brown spill", set(), pose, size + floats((2 * MARK_RADIUS, 2 * MARK_RADIUS, 0)), is_part=False)


def _surface_points(state: ThingState) -> Array:
    """Return N x 3 points on the faces of all an object's shapes, including those of its moving part."""
    points = [_shape_points(shape, state.pose) for shape in state.thing.shapes]
    if state.thing.joint:
        points += [_shape_points(shape, state.moving_pose) for shape in state.thing.joint.shapes]
    return np.concatenate(points)


def _shape_points(shape: Shape, body_pose: Pose) -> Array:
    """Lay a grid over a shape's bounding box, and return the outermost layer of the points that are inside it."""
    axes = []
    spacings = []
    for half_side in shape.bounds:
        count = min(int(2 * half_side / SAMPLE_SPACING) + 2, MAX_SAMPLES_PER_SIDE)
        axes.append(np.linspace(-half_side, half_side, count))
        spacings.append(2 * half_side / (count - 1))
    grid = np.meshgrid(*axes)
    is_inside = shape.contains(*grid, margin=1e-6)
    # A negative margin shrinks the shape. This one is just under a step of the grid, so the second layer is deep.
    is_deep_inside = shape.contains(*grid, margin=-max(spacings) * 0.9)
    shell = np.stack(grid, axis=-1)[is_inside & ~is_deep_inside]
    return (body_pose @ Pose.of(shape.position, shape.quaternion)).apply(shell)
