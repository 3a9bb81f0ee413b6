"""This module builds a rig's arms as bodies and joints in a MuJoCo model specification.

A rig is a setup of one or more arms, and `arm` is an index into them. The simulator, the kinematics and the collision
checker all build their models with this module, so they agree on the geometry and on the names of the parts. A name has
the form "arm0/link3". Actuators and sensors are added in `sim/actuation.py`.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from capgym.robots.arm_model import Gripper
from capgym.robots.pose import HALF_TURN, IDENTITY, Triple, about_z
from capgym.robots.rig import Mount, Rig
from capgym.robots.shapes import Shape

GEOM_TYPES = {
    "box": mujoco.mjtGeom.mjGEOM_BOX,
    "cylinder": mujoco.mjtGeom.mjGEOM_CYLINDER,
    "capsule": mujoco.mjtGeom.mjGEOM_CAPSULE,
    "sphere": mujoco.mjtGeom.mjGEOM_SPHERE,
    "hull": mujoco.mjtGeom.mjGEOM_MESH,
}

ROTOR_INERTIA = 0.004
"""A geared motor adds this many kg·m² of inertia to its joint, for each newton-metre of its torque limit."""
NEIGHBOUR_DISTANCE = 2
"""Links this close in the chain never collide. They overlap at their joints, and joint limits keep them apart."""
_HIDDEN_GROUP = 5
"""MuJoCo does not draw the sites of this group by default."""


@dataclass(frozen=True)
class _Part:
    """This is a body of an arm, with the shapes and the mass in kilograms that it is still to be given."""

    body: mujoco.MjsBody
    shapes: Sequence[Shape]
    mass: float


def part_name(arm: int, part: str) -> str:
    """Return the name that a body, joint, site, sensor or actuator of this arm has in the model."""
    return f"arm{arm}/{part}"


def joint_names(rig: Rig, arm: int) -> list[str]:
    """Return the names of an arm's revolute joints, from the base to the hand."""
    joint_count = len(rig.arms[arm].model.links)
    return [part_name(arm, f"joint{number}") for number in range(1, joint_count + 1)]


def finger_joint_names(rig: Rig, arm: int) -> list[str]:
    """Return the names of an arm's left and right finger joints, if it has a gripper. Their bodies share the names."""
    if not rig.arms[arm].model.hand.gripper:
        return []
    return [part_name(arm, "left_finger"), part_name(arm, "right_finger")]


def arm_joint_ids(model: mujoco.MjModel, rig: Rig) -> list[int]:
    """Return the ids in a compiled model of all the arms' revolute joints, in the order of the rig's joint vector."""
    joint_ids = []
    for arm in range(len(rig.arms)):
        joint_ids += [model.joint(name).id for name in joint_names(rig, arm)]
    return joint_ids


def finger_joint_ids(model: mujoco.MjModel, rig: Rig) -> list[list[int]]:
    """Return, for each arm, the ids of its finger joints in a compiled model."""
    ids_by_arm = []
    for arm in range(len(rig.arms)):
        ids_by_arm.append([model.joint(name).id for name in finger_joint_names(rig, arm)])
    return ids_by_arm


def new_spec() -> mujoco.MjSpec:
    """Return an empty model specification whose angles are in radians."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    return spec


def add_shapes(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, shapes: Sequence[Shape], mass: float = 0.0
) -> list[mujoco.MjsGeom]:
    """Add one geom to the body for each shape and return them, with `mass` spread evenly through the solid ones.

    A shape that is not solid is only drawn, and does not collide.
    """
    solid_volume = sum(shape.volume for shape in shapes if shape.solid)
    geoms = []
    for shape in shapes:
        geom_mass = 0.0
        if shape.solid and solid_volume:
            geom_mass = mass * shape.volume / solid_volume
        geom = body.add_geom(
            type=GEOM_TYPES[shape.kind],
            size=_geom_size(shape),
            pos=shape.position,
            quat=shape.quaternion,
            rgba=(*shape.color, 1.0),
            contype=int(shape.solid),
            conaffinity=int(shape.solid),
            mass=geom_mass,
        )
        if shape.friction is not None:
            geom.friction[0] = shape.friction
        if shape.vertices:
            geom.meshname = f"hull{len(spec.meshes)}"
            spec.add_mesh(name=geom.meshname, uservert=np.frombuffer(shape.vertices, "<f4"))
        geoms.append(geom)
    return geoms


def add_arm(spec: mujoco.MjSpec, arm: int, mount: Mount) -> list[tuple[mujoco.MjsGeom, Shape]]:
    """Add an arm's bodies and joints, and return each of its geoms with the shape that it came from."""
    parts = _add_bodies(spec, arm, mount)

    # The parts are in the order base, links, hand, fingers. The fingers count as being where the hand is in the chain.
    hand_index = len(mount.model.links) + 1
    for first, second in itertools.combinations(range(len(parts)), 2):
        if min(second, hand_index) - first <= NEIGHBOUR_DISTANCE:
            spec.add_exclude(bodyname1=parts[first].body.name, bodyname2=parts[second].body.name)

    geoms_with_shapes: list[tuple[mujoco.MjsGeom, Shape]] = []
    for part in parts:
        # The arm's own weight is compensated, as a real arm's controller does.
        part.body.gravcomp = 1.0
        geoms = add_shapes(spec, part.body, part.shapes, part.mass)
        geoms_with_shapes += zip(geoms, part.shapes, strict=True)
    return geoms_with_shapes


def add_fingers(hand: mujoco.MjsBody, arm: int, gripper: Gripper) -> list[mujoco.MjsBody]:
    """Add the left and the right finger to a hand, as bodies on sliding joints with no shapes yet, and return them."""
    fingers = []
    # The right finger is the left one, turned by 180° about the tool's z axis.
    for side, quaternion in (("left", IDENTITY), ("right", HALF_TURN)):
        name = part_name(arm, f"{side}_finger")
        finger = hand.add_body(name=name, quat=quaternion)
        finger.add_joint(name=name, type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(0, 1, 0), range=(0, gripper.max_width / 2))
        fingers.append(finger)
    return fingers


def _add_bodies(spec: mujoco.MjSpec, arm: int, mount: Mount) -> list[_Part]:
    """Add an arm's base, links, hand and fingers with their joints, and return them in that order."""
    model = mount.model
    body = spec.worldbody.add_body(name=part_name(arm, "base"), pos=mount.position, quat=about_z(mount.yaw))
    parts = [_Part(body, model.base, mass=0.0)]
    for number, link in enumerate(model.links, 1):
        body = body.add_body(name=part_name(arm, f"link{number}"), pos=link.position, quat=link.quaternion)
        body.add_joint(
            name=part_name(arm, f"joint{number}"),
            axis=link.axis,
            range=link.limits,
            armature=ROTOR_INERTIA * link.max_torque,
        )
        parts.append(_Part(body, link.shapes, link.mass))

    hand = model.hand
    hand_body = body.add_body(name=part_name(arm, "hand"), pos=hand.position, quat=hand.quaternion)
    # This site is the tool frame, which lies between the fingertips with z pointing out of the hand.
    hand_body.add_site(name=part_name(arm, "tool"), group=_HIDDEN_GROUP)
    parts.append(_Part(hand_body, hand.shapes, hand.mass))
    if hand.gripper:
        for finger in add_fingers(hand_body, arm, hand.gripper):
            parts.append(_Part(finger, hand.gripper.finger, hand.gripper.finger_mass))
    return parts


def _geom_size(shape: Shape) -> Triple:
    """Return a shape's size as MuJoCo wants it: a box's half sides, or else a radius and a half length."""
    if shape.kind == "box":
        return shape.half_size
    radius, _, half_length = shape.half_size
    return radius, half_length, 0
