"""A LIBERO scene's bodies as the Things that goals and the expert know. Each moving part of a fixture is one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import mujoco
import numpy as np

from capgym.robots.model_file import solid_shapes
from capgym.robots.pose import Pose, about_z, floats
from capgym.robots.shapes import Shape
from capgym.tasks.compiled_scene import Binding
from capgym.tasks.objects import HANDLE
from capgym.tasks.suites.libero.facts import MECHANISMS, resting_turn
from capgym.tasks.suites.libero.scene_model import Item
from capgym.tasks.thing import COLORS, Joint, Part, Thing

GRAY = COLORS["gray"]
PANEL = 0.05
"""Half the side, in metres, under which a part has no panel, and is a knob."""


@dataclass(frozen=True, eq=False)
class Bound:
    item: Item
    thing: Thing
    frame: Pose
    binding: Binding
    joint: int | None = None


def name_of(item: Item, items: dict[str, Item]) -> str:
    """Its number is left out where it is the only one of its kind."""
    is_alone = sum(other.entity.kind == item.entity.kind for other in items.values()) == 1
    is_alone &= not any(other is not item and other.entity.name == item.entity.kind for other in items.values())
    return (item.entity.kind if is_alone else item.entity.name).replace("_", " ")


def bind(items: dict[str, Item], model: mujoco.MjModel) -> Iterator[Bound]:
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    for item in items.values():
        root, name = model.body(item.body).id, name_of(item, items)
        place, own = Pose.of(data.xpos[root], data.xquat[root]), np.flatnonzero(model.body_rootid == root)

        def shapes(weld: int, frame: Pose, own: np.ndarray = own) -> list[Shape]:
            bodies = own[model.body_weldid[own] == weld].tolist()
            return [shape for body in bodies for shape in solid_shapes(model, data, body, frame, GRAY)]

        # A thing's z axis is up as it stands, and its origin is the middle of its box.
        upright = Pose.of(
            quaternion=about_z(0) if item.is_fixture else resting_turn(item.entity.kind, item.collection)[0]
        ).inverse()
        corners = np.concatenate([shape.corners for shape in shapes(model.body_weldid[root], place @ upright)])
        frame = upright @ Pose.of((corners.min(axis=0) + corners.max(axis=0)) / 2)
        x, y, z = np.ptp(corners, axis=0).tolist()
        color = next((word for word in item.entity.kind.split("_") if word in COLORS), "gray")
        mass, body = float(model.body_subtreemass[root]), shapes(model.body_weldid[root], place @ frame)
        yield Bound(
            item,
            Thing(name, (x, y, z), color, body, mass=mass, fixed=item.is_fixture),
            frame,
            Binding(item.body, frame),
        )

        for joint in np.flatnonzero(np.isin(model.jnt_bodyid, own) & item.is_fixture).tolist():
            moving, sign = model.body(model.jnt_bodyid[joint]), np.sign(MECHANISMS[item.entity.kind].opens_at)
            local = (place @ frame).inverse()
            made = Joint(
                "slide" if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE else "hinge",
                tuple((sign * local.rotation @ data.xaxis[joint]).tolist()),
                tuple(local.apply(floats(data.xanchor[joint])).tolist()),
                float(abs(model.jnt_range[joint]).max()),
                tuple(shapes(moving.id, place @ frame)),
            )
            level = re.search(r"top|middle|bottom", moving.name.removeprefix(item.entity.name))
            part = f"{level[0]} drawer" if level else "knob" if sign > 0 else "door"
            follows = Pose.of(data.xpos[moving.id], data.xquat[moving.id]).inverse() @ place @ frame
            binding = Binding(item.body, frame, moving.name, follows, float(sign))
            parts = [handle] if (handle := _handle(made)) else []
            thing = Thing(f"{name}'s {part}", (x, y, z), color, body, parts, made, mass=mass)
            yield Bound(item, thing, frame, binding, joint)


def _handle(joint: Joint) -> Part | None:
    """What sticks out of a drawer or door. The files name no handles."""
    bulk = max(joint.shapes, key=lambda shape: np.sort(shape.bounds)[1:].prod())
    if np.sort(bulk.bounds)[1] < PANEL:
        return None
    centre = floats(bulk.position)
    outwards = floats(joint.axis) if joint.kind == "slide" else np.cross(joint.axis, centre - joint.anchor)
    furthest = max(joint.shapes, key=lambda shape: (round(float(outwards @ shape.position), 3), shape.volume))
    return Part(HANDLE, furthest.position, tuple(np.ptp(furthest.corners, axis=0).tolist()))
