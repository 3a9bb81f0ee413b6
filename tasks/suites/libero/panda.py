"""The official arm: robosuite's Panda, gripper and mount, under the names that our controller looks for."""

import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco

from capgym.robots.arm_model import ArmModel, WristCamera
from capgym.robots.mjcf import part_name
from capgym.robots.model_file import solid_shapes
from capgym.robots.panda import PANDA, WHITE
from capgym.robots.pose import Pose, about_z
from capgym.robots.shapes import Shape
from capgym.tasks.suites.libero.assets import Piece, child, numbers, read_piece
from capgym.tasks.suites.libero.facts import PANDA_FILES

HOME = (0.0, -0.161037389, 0.0, -2.44459747, 0.0, 2.2267522, math.pi / 4)
TORQUES = (80.0,) * 5 + (12.0,) * 2
ACCELERATIONS = (5.0, 5.0, 7.0, 8.0, 8.0, 5.0, 7.0)
"""rad/s². Its rotors are so heavy that the maker's limits would need more than those torques."""
VELOCITIES = (0.8, 1.0, 0.8, 1.0, 0.7, 0.9, 0.7)
"""rad/s. The file gives the fingertips such inertia that MuJoCo's air drags on them as on boxes 2 m wide."""
GRIP_FORCE = 20.0
TOOL = Pose.of((0, 0, 0.097), about_z(math.pi))
"""Its grip site, in the frame of the hand's body, turned to our convention."""


def panda_piece(folder: Path, *, mounted: bool) -> Piece:
    """With its base at the origin."""
    arm, gripper, mount = (
        read_piece(folder / "robosuite" / name, prefix)
        for name, prefix in zip(PANDA_FILES, ("arm0/", "gripper/", "mount/"), strict=True)
    )
    for number, joint in enumerate(arm.world.iter("joint"), 1):
        damping = "0.1" if number <= 5 else "0.01"
        joint.attrib |= {"damping": damping, "frictionloss": "0.1", "armature": repr(5 / number)}
    hand = SubElement(
        child(arm.world, ".//body[@name='arm0/right_hand']"), "body", _placed(TOOL), name=part_name(0, "hand")
    )
    SubElement(hand, "site", name=part_name(0, "tool"))
    SubElement(hand, "body", _placed(TOOL.inverse())).append(child(gripper.world, "body"))
    for official, side in (("rightfinger", "left"), ("leftfinger", "right")):
        joint = child(body := child(hand, f".//body[@name='gripper/{official}']"), "joint")
        body.attrib["name"] = joint.attrib["name"] = part_name(0, f"{side}_finger")
        if side == "left":
            # The same joint, counted outwards.
            joint.attrib |= {"axis": "0 -1 0", "range": "0 0.04"}
    if mounted:
        child(mount.world, "body").set("pos", "0 0 0.01")
        child(arm.world, "body").append(child(mount.world, "body"))
    return Piece([*arm.assets, *gripper.assets, *mount.assets * mounted], arm.world)


@lru_cache(maxsize=4)
def panda_model(folder: Path, mounted: bool) -> ArmModel:
    """For kinematics and perception: our table of links, with the official shapes. Its last link has none."""
    piece, root = panda_piece(folder, mounted=mounted), Element("mujoco")
    for body in piece.world.iter("body"):
        for geom in body.findall("geom[@group='1']"):
            body.remove(geom)
    used = {geom.get("mesh") for geom in piece.world.iter("geom")}
    SubElement(root, "compiler", angle="radian")
    SubElement(root, "asset").extend(each for each in piece.assets if each.tag == "mesh" and each.get("name") in used)
    root.append(piece.world)
    model = mujoco.MjModel.from_xml_string(tostring(root, "unicode"))
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))

    def pose(name: str) -> Pose:
        return Pose.of(data.body(part_name(0, name)).xpos, data.body(part_name(0, name)).xquat)

    def shapes(name: str, frame: Pose, first: int = 0, last: int = model.nbody) -> tuple[Shape, ...]:
        weld = model.body(part_name(0, name)).weldid[0]
        bodies = (body for body in range(first, last) if model.body_weldid[body] == weld)
        return tuple(shape for body in bodies for shape in solid_shapes(model, data, body, frame, WHITE))

    hand_body, tool = model.body(part_name(0, "hand")).id, pose("hand")
    links = tuple(
        replace(
            link,
            shapes=shapes(f"link{n}", pose(f"link{n}"), last=hand_body) or link.shapes,
            max_torque=torque,
            max_acceleration=most,
            max_velocity=fastest,
        )
        for n, (link, torque, most, fastest) in enumerate(
            zip(PANDA.links, TORQUES, ACCELERATIONS, VELOCITIES, strict=True), 1
        )
    )
    assert PANDA.hand.gripper is not None
    gripper = replace(
        PANDA.hand.gripper,
        max_force=GRIP_FORCE,
        finger=shapes("left_finger", tool),
        depth=0.031,
        palm_size=(0.064, 0.208),
    )
    place, camera = (
        pose("link7").inverse() @ tool,
        WristCamera((-0.05, 0.0, -0.097), (-0.05, 0.0, 0.0), (-1.0, 0.0, 0.0), math.radians(75)),
    )
    hand = replace(
        PANDA.hand,
        position=tuple(place.position.tolist()),
        quaternion=tuple(place.quaternion.tolist()),
        shapes=shapes("hand", tool, first=hand_body),
        gripper=gripper,
        camera=camera,
    )
    return replace(PANDA, base=shapes("base", Pose.of()), links=links, hand=hand, home=HOME, is_rigid=True)


def _placed(pose: Pose) -> dict[str, str]:
    return {"pos": numbers(pose.position.tolist()), "quat": numbers(pose.quaternion.tolist())}
