"""This module says which spots a person would point at: a handle, a hinge, the floor of a drawer, the ends of a bar.

A landmark's true position only ever chooses a pixel. Lengths are in metres, in the base frame.
"""

import numpy as np

from capgym.expert.planning.aims import Placing
from capgym.expert.steps import Landmark, Work
from capgym.robots.pose import Array, Pose, floats, norm, unit
from capgym.tasks.objects import HANDLE
from capgym.tasks.scene import TABLE
from capgym.tasks.state import PrivilegedState, ThingState

HANDLE_TOLERANCE = 0.02
HINGE_TOLERANCE = 0.04
CABINET_TOLERANCE = 0.05
BEHIND_HANDLE = 0.08
"""A drawer's way is judged from a spot on the cabinet, this far behind where its handle is when it is shut."""
KNOB_RADIUS = 0.025
"""A hinged part whose handle is this close to its axis is a knob."""
UPRIGHT_COSINE = 0.7
DOOR_PUSH_SHARE = 0.75
"""A door is pushed this far along from its hinge."""
LEAST_PLACE_TOLERANCE = 0.02
FLOOR_TOLERANCE = 0.025
"""A point is on the floor of a place if it is this close to the height of its bottom."""
WIPING_SPACING = 0.025


def work_on(state: PrivilegedState, fixture: ThingState, opens: bool, arm: int, attempt: int) -> Work:
    """Return the step that opens or shuts a fixture. Later tries hold it and push it in turn."""
    joint = fixture.thing.joint
    assert joint is not None
    own = frozenset({fixture.thing.name})
    axis = fixture.pose.rotation @ floats(joint.axis)
    is_upright = abs(axis[2]) > UPRIGHT_COSINE
    corners = fixture.moving_pose.apply(np.concatenate([shape.corners for shape in joint.shapes]))
    middle = (corners.min(axis=0) + corners.max(axis=0)) / 2
    top = floats((*middle[:2], corners[:, 2].max()))
    has_handle = fixture.thing.part(HANDLE) is not None
    handle = Landmark("handle", top_of(*fixture.part(HANDLE)) if has_handle else top, own, HANDLE_TOLERANCE)
    if joint.kind == "slide" and is_upright and not has_handle:
        return Work(fixture, "button", opens, arm, Landmark("top", top, own))
    if joint.kind == "slide":
        behind = handle.position - (joint.travel * fixture.opening + BEHIND_HANDLE) * axis
        behind[2] = top_of(fixture.pose, floats(fixture.thing.size))[2]
        cabinet = Landmark("behind", behind, family(state, fixture), CABINET_TOLERANCE)
        return Work(fixture, "drawer", opens, arm, handle, cabinet, pushes=attempt % 2 == opens)

    pivot = fixture.pose.apply(floats(joint.anchor))
    hinge = pivot + axis * ((handle.position - pivot) @ axis)
    is_clockwise = bool((axis[2] < 0) == opens)
    if norm(handle.position - hinge) < KNOB_RADIUS:
        return Work(fixture, "knob", opens, arm, handle, is_clockwise=is_clockwise)
    if not is_upright:
        return Work(fixture, "lid", opens, arm, handle, Landmark("hinge", hinge, own, HINGE_TOLERANCE))
    hinge = floats((*hinge[:2], top[2]))
    base = Landmark("hinge", hinge, family(state, fixture), HINGE_TOLERANCE)
    if opens or attempt % 2:
        return Work(fixture, "door", opens, arm, handle, base, is_clockwise)
    edge = Landmark("edge", hinge + 2 * DOOR_PUSH_SHARE * (top - hinge), own, HINGE_TOLERANCE, FLOOR_TOLERANCE)
    return Work(fixture, "door", opens, arm, edge, base, is_clockwise, pushes=True)


def place_landmark(state: PrivilegedState, placing: Placing) -> Landmark:
    """Return the spot in the middle of a place, or of as much of a drawer as has come out."""
    assert placing.centre is not None
    assert placing.half_sides is not None
    tolerance = max(float(placing.half_sides[:2].min()), LEAST_PLACE_TOLERANCE)
    if placing.anchor is None:
        return Landmark("spot", floats((*placing.centre[:2], state.table_rise)), frozenset({TABLE}), tolerance)
    position = placing.centre.copy()
    owners = placing.owners
    if placing.is_inside:
        # What cannot see a container's middle has not seen enough of it.
        tolerance = min(tolerance, FLOOR_TOLERANCE)
        position[2] -= placing.half_sides[2]
        # A shelf's lowest floor is the table.
        owners |= {TABLE} if position[2] < state.table_rise + FLOOR_TOLERANCE else set()
    joint = placing.anchor.joint
    if placing.is_inside and joint and joint.kind == "slide":
        drawer = state[placing.anchor]
        axis = drawer.pose.rotation @ floats(joint.axis)
        position += axis * max(abs(axis) @ placing.half_sides - joint.travel * drawer.opening / 2, 0)
        owners = frozenset({placing.anchor.name})
    return Landmark("spot", position, owners, tolerance, FLOOR_TOLERANCE)


def part_landmark(thing: ThingState, part: str) -> Landmark:
    """Return the spot on top of a named part."""
    return Landmark("grip", top_of(*thing.part(part)), frozenset({thing.thing.name}), HANDLE_TOLERANCE)


def ends_of(
    thing: ThingState, box: tuple[Pose, Array], share: float, names: tuple[str, str]
) -> tuple[Landmark, Landmark]:
    """Return two spots on top of a level box, this share of its length from its middle. The one nearer the thing's
    own middle comes first."""
    pose, size = box
    along = pose.rotation[:, size.argmax()] * size.max() * share
    ends = [top_of(pose, size) + sign * along for sign in (-1, 1)]
    ends.sort(key=lambda end: round(norm((end - thing.position)[:2]), 3))
    first, second = (Landmark(name, end, frozenset({thing.thing.name})) for name, end in zip(names, ends, strict=True))
    return first, second


def wiping_path(marks: Array, table: float) -> tuple[Landmark, ...]:
    """Return spots through the middle of the marks, from one end, always on to the nearest that remain."""
    here = marks[np.linalg.norm(marks - marks.mean(axis=0), axis=1).argmax()]
    path = []
    while len(marks):
        here = marks[np.linalg.norm(marks - here, axis=1).argmin()]
        is_close = np.linalg.norm(marks - here, axis=1) < WIPING_SPACING
        path.append(Landmark("mark", floats((*marks[is_close].mean(axis=0), table)), frozenset({TABLE})))
        marks = marks[~is_close]
    return tuple(path)


def top_of(pose: Pose, size: Array) -> Array:
    """Return the point straight above a box's centre, at the height of its top."""
    return np.asarray(pose.position + unit((0, 0, 1)) * (abs(pose.rotation[2]) @ size) / 2)


def family(state: PrivilegedState, fixture: ThingState) -> frozenset[str]:
    """Return the names of a fixture's housing and of all its moving parts."""
    relatives = [each for each in state.things.values() if each.thing.fixed and each.pose.distance(fixture.pose) == 0]
    return frozenset(each.thing.name for each in relatives)
