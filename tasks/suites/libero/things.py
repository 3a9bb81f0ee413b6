"""This module describes the bodies of a LIBERO scene as Things, the form in which the rest of capgym knows an object.

Goals, the true state and the scripted expert, which plans from a goal, all work with Things. A Thing's frame has its
origin at the centre of its bounding box, and its z axis is up when it stands upright. That is seldom the frame of
LIBERO's own body, so each Thing is bound to its body with the offset between the two. A Thing has at most one joint, so
each drawer, door or knob of a fixture, such as a cabinet, is a further Thing.
"""

import re
from dataclasses import dataclass

import mujoco
import numpy as np

from capgym.robots.model_file import solid_shapes
from capgym.robots.pose import Pose, about_z, floats
from capgym.robots.shapes import Shape
from capgym.tasks.compiled_scene import Binding
from capgym.tasks.objects import HANDLE
from capgym.tasks.suites.libero.object_kinds import MECHANISMS, start_orientation
from capgym.tasks.suites.libero.scene_objects import SceneObject
from capgym.tasks.thing import COLORS, Joint, Part, Thing

MIN_PANEL_HALF_SIDE = 0.05
"""A drawer or a door has a panel whose two long sides are at least twice this many metres. A knob has none."""


@dataclass(frozen=True, eq=False)
class BoundThing:
    """This is a Thing together with its place in the MuJoCo model.

    Attributes:
        scene_object: The object or fixture of the task that it is, or is a moving part of.
        frame_in_body: The pose of the Thing's frame in the frame of that object's root body.
        binding: What the simulator needs to read the Thing's state from the model. That is the root body's name and
            the Thing's frame in it, and for a moving part, the same for its own body and the sign in which it opens.
        joint_id: The id of the joint that moves it, if it is a moving part.
    """

    scene_object: SceneObject
    thing: Thing
    frame_in_body: Pose
    binding: Binding
    joint_id: int | None = None


def bind_things(objects: dict[str, SceneObject], model: mujoco.MjModel) -> list[BoundThing]:
    """Return a Thing for each object, followed at once by a Thing for each of its moving parts."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    bound_things = []
    for scene_object in objects.values():
        bodies = _ObjectBodies(scene_object, model, data)
        whole = bodies.bind_whole(_display_name(scene_object, objects))
        bound_things.append(whole)
        if scene_object.is_fixture:
            bound_things += [bodies.bind_moving_part(whole, joint_id) for joint_id in bodies.joint_ids()]
    return bound_things


def _display_name(scene_object: SceneObject, objects: dict[str, SceneObject]) -> str:
    """Return the name that an agent sees, such as "plate 2". The only object of a kind goes by its kind alone."""
    others = [other for other in objects.values() if other is not scene_object]
    is_kind_ambiguous = any(scene_object.kind in (other.kind, other.name) for other in others)
    name = scene_object.name if is_kind_ambiguous else scene_object.kind
    return name.replace("_", " ")


class _ObjectBodies:
    """This measures the bodies of one object, in the model's default configuration."""

    def __init__(self, scene_object: SceneObject, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._object = scene_object
        self._model = model
        self._data = data
        self._root_id = model.body(scene_object.body_name).id
        self._root_pose = Pose.of(data.xpos[self._root_id], data.xquat[self._root_id])
        self._body_ids = np.flatnonzero(model.body_rootid == self._root_id)

    def joint_ids(self) -> list[int]:
        """Return the ids of all the object's joints."""
        joint_ids: list[int] = np.flatnonzero(np.isin(self._model.jnt_bodyid, self._body_ids)).tolist()
        return joint_ids

    def bind_whole(self, name: str) -> BoundThing:
        """Return the object as a Thing, whose shapes and box are those of its rigid part."""
        if self._object.is_fixture:
            upright_rotation = Pose.of(quaternion=about_z(0))
        else:
            upright_rotation = Pose.of(quaternion=start_orientation(self._object.kind, self._object.collection).upright)
        upright_in_body = upright_rotation.inverse()
        weld_id = self._model.body_weldid[self._root_id]
        upright_shapes = self._shapes(weld_id, self._root_pose @ upright_in_body)
        corners = np.concatenate([shape.corners for shape in upright_shapes])
        box_centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
        frame_in_body = upright_in_body @ Pose.of(box_centre)

        size = tuple(np.ptp(corners, axis=0).tolist())
        color = next((word for word in self._object.kind.split("_") if word in COLORS), "gray")
        shapes = self._shapes(weld_id, self._root_pose @ frame_in_body)
        mass = float(self._model.body_subtreemass[self._root_id])
        thing = Thing(name, size, color, shapes, mass=mass, fixed=self._object.is_fixture)
        return BoundThing(self._object, thing, frame_in_body, Binding(self._object.body_name, frame_in_body))

    def bind_moving_part(self, whole: BoundThing, joint_id: int) -> BoundThing:
        """Return a drawer, door or knob as a Thing that is like the `whole` fixture, but has this one joint."""
        moving_body = self._model.body(self._model.jnt_bodyid[joint_id])
        # `opens_at` is the position beyond which the joint counts as open. It is shut at about 0.
        opening_sign = float(np.sign(MECHANISMS[self._object.kind].opens_at))
        frame_in_body = whole.frame_in_body
        joint = self._describe_joint(joint_id, opening_sign, self._root_pose @ frame_in_body)

        moving_body_pose = Pose.of(self._data.xpos[moving_body.id], self._data.xquat[moving_body.id])
        frame_in_moving_body = moving_body_pose.inverse() @ self._root_pose @ frame_in_body
        binding = Binding(self._object.body_name, frame_in_body, moving_body.name, frame_in_moving_body, opening_sign)

        fixture = whole.thing
        part_name = _moving_part_name(moving_body.name.removeprefix(self._object.name), opening_sign)
        name = f"{fixture.name}'s {part_name}"
        thing = Thing(name, fixture.size, fixture.color, fixture.shapes, _find_handles(joint), joint, mass=fixture.mass)
        return BoundThing(self._object, thing, frame_in_body, binding, joint_id)

    def _describe_joint(self, joint_id: int, opening_sign: float, thing_pose: Pose) -> Joint:
        """Return a joint in the Thing's frame, with its axis turned so that positive motion opens it."""
        world_in_thing = thing_pose.inverse()
        is_slide = self._model.jnt_type[joint_id] == mujoco.mjtJoint.mjJNT_SLIDE
        axis = opening_sign * world_in_thing.rotation @ self._data.xaxis[joint_id]
        anchor = world_in_thing.apply(floats(self._data.xanchor[joint_id]))
        travel = float(abs(self._model.jnt_range[joint_id]).max())
        shapes = self._shapes(self._model.jnt_bodyid[joint_id], thing_pose)
        return Joint(
            "slide" if is_slide else "hinge", tuple(axis.tolist()), tuple(anchor.tolist()), travel, tuple(shapes)
        )

    def _shapes(self, weld_id: int, frame: Pose) -> list[Shape]:
        """Return, in `frame`, the collision shapes of the object's bodies that move rigidly with body `weld_id`."""
        is_welded = self._model.body_weldid[self._body_ids] == weld_id
        shapes: list[Shape] = []
        for body_id in self._body_ids[is_welded].tolist():
            shapes += solid_shapes(self._model, self._data, body_id, frame, COLORS["gray"])
        return shapes


def _moving_part_name(body_name: str, opening_sign: float) -> str:
    """Name a moving part. A drawer's body has its level in its name, and only a knob opens in the positive sense."""
    level = re.search(r"top|middle|bottom", body_name)
    if level:
        return f"{level[0]} drawer"
    if opening_sign > 0:
        return "knob"
    return "door"


def _find_handles(joint: Joint) -> list[Part]:
    """Return the handle of a drawer or a door, or nothing for a knob.

    The files name no handles, so the handle is taken to be the shape that sticks out furthest as the part opens.
    """
    # The panel is the shape with the largest face. A shape's `bounds` are the half sides of its box.
    panel = max(joint.shapes, key=lambda shape: np.sort(shape.bounds)[1:].prod())
    middle_half_side = np.sort(panel.bounds)[1]
    if middle_half_side < MIN_PANEL_HALF_SIDE:
        return []
    opening_direction = floats(joint.axis)
    if joint.kind != "slide":
        opening_direction = np.cross(joint.axis, floats(panel.position) - joint.anchor)

    def prominence(shape: Shape) -> tuple[float, float]:
        # Of shapes that stick out about equally far, the largest wins.
        return round(float(opening_direction @ shape.position), 3), shape.volume

    handle = max(joint.shapes, key=prominence)
    size = tuple(np.ptp(handle.corners, axis=0).tolist())
    return [Part(HANDLE, handle.position, size)]
