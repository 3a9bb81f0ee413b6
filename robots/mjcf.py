"""A rig's bodies in MuJoCo, for the simulator and for the kinematics alike."""

import itertools
from collections.abc import Sequence

import mujoco
import numpy as np

from capgym.robots.arm_model import Gripper
from capgym.robots.pose import about_z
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
"""kg·m² that a geared motor adds to its joint, per newton-metre of its rating."""

NEIGHBOURS = 2
"""Links this close in the chain overlap at their joints, and joint limits keep them from crossing."""


def part_name(arm: int, part: str) -> str:
    return f"arm{arm}/{part}"


def joint_names(rig: Rig, arm: int) -> list[str]:
    return [part_name(arm, f"joint{number + 1}") for number in range(len(rig.arms[arm].model.links))]


def new_spec() -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    return spec


def add_shapes(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, shapes: Sequence[Shape], mass: float = 0.0
) -> list[mujoco.MjsGeom]:
    """Give a body its shapes, with `mass` spread evenly through the solid ones."""
    volume, geoms = sum(shape.volume for shape in shapes if shape.solid), []
    for shape in shapes:
        geom = body.add_geom(
            type=GEOM_TYPES[shape.kind],
            size=shape.half_size if shape.kind == "box" else (shape.half_size[0], shape.half_size[2], 0),
            pos=shape.position,
            quat=shape.quaternion,
            rgba=(*shape.color, 1.0),
            contype=int(shape.solid),
            conaffinity=int(shape.solid),
            mass=mass * shape.volume / volume if shape.solid and volume else 0.0,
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
    model, hand = mount.model, mount.model.hand
    body = spec.worldbody.add_body(name=part_name(arm, "base"), pos=mount.position, quat=about_z(mount.yaw))
    parts = [(body, model.base, 0.0)]
    for number, link in enumerate(model.links, 1):
        body = body.add_body(name=part_name(arm, f"link{number}"), pos=link.position, quat=link.quaternion)
        body.add_joint(
            name=part_name(arm, f"joint{number}"),
            axis=link.axis,
            range=link.limits,
            armature=ROTOR_INERTIA * link.max_torque,
        )
        parts.append((body, link.shapes, link.mass))
    body = body.add_body(name=part_name(arm, "hand"), pos=hand.position, quat=hand.quaternion)
    body.add_site(name=part_name(arm, "tool"), group=5)
    parts.append((body, hand.shapes, hand.mass))
    if hand.gripper:
        fingers = add_fingers(body, arm, hand.gripper)
        parts += [(finger, hand.gripper.finger, hand.gripper.finger_mass) for finger in fingers]

    for (first, (one, *_)), (second, (other, *_)) in itertools.combinations(enumerate(parts), 2):
        if min(second, len(model.links) + 1) - first <= NEIGHBOURS:
            spec.add_exclude(bodyname1=one.name, bodyname2=other.name)
    geoms: list[tuple[mujoco.MjsGeom, Shape]] = []
    for body, shapes, mass in parts:
        body.gravcomp = 1.0
        geoms += zip(add_shapes(spec, body, shapes, mass), shapes, strict=True)
    return geoms


def add_fingers(hand: mujoco.MjsBody, arm: int, gripper: Gripper) -> list[mujoco.MjsBody]:
    fingers = []
    for side, quaternion in (("left", (1, 0, 0, 0)), ("right", (0, 0, 0, 1))):
        name = part_name(arm, f"{side}_finger")
        finger = hand.add_body(name=name, quat=quaternion)
        finger.add_joint(name=name, type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(0, 1, 0), range=(0, gripper.max_width / 2))
        fingers.append(finger)
    return fingers


def finger_joint_names(rig: Rig, arm: int) -> list[str]:
    sides = ("left", "right") if rig.arms[arm].model.hand.gripper else ()
    return [part_name(arm, f"{side}_finger") for side in sides]
