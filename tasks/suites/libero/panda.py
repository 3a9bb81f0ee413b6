"""This module builds LIBERO's official robot from robosuite's files of the Franka Panda, its gripper and its pedestal.

robosuite is the simulator on which the LIBERO benchmark is built. The robot is needed in two forms: as MJCF for the
simulated scene, with the names that capgym's controller looks for, and as an `ArmModel` for kinematics, motion planning
and perception. The tool frame has its origin between the fingertips.
"""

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
from capgym.tasks.suites.libero.assets import MjcfFragment, find_element, format_numbers, read_fragment
from capgym.tasks.suites.libero.suite_files import PANDA_FILES

HOME_JOINTS = (0.0, -0.161037389, 0.0, -2.44459747, 0.0, 2.2267522, math.pi / 4)
"""These are the joint angles, in radians, at which LIBERO starts the arm."""
MAX_TORQUES = (80.0, 80.0, 80.0, 80.0, 80.0, 12.0, 12.0)
"""These are robosuite's limits for the seven joints, in N·m."""
MAX_ACCELERATIONS = (5.0, 5.0, 7.0, 8.0, 8.0, 5.0, 7.0)
"""These are in rad/s². robosuite's rotors are so heavy that Franka's own limits would need more than those torques."""
MAX_VELOCITIES = (0.8, 1.0, 0.8, 1.0, 0.7, 0.9, 0.7)
"""These are in rad/s, and are low because of air drag.

MuJoCo computes a body's drag from its inertia. robosuite's file gives each fingertip that of a box 2 m wide.
"""
JOINT_DAMPINGS = ("0.1", "0.1", "0.1", "0.1", "0.1", "0.01", "0.01")
"""These are in N·m·s/rad. robosuite sets them in its code, as it does the joints' friction and armature."""
MAX_GRIP_FORCE = 20.0
"""Each finger presses with up to this many newtons."""
GRIPPER_DEPTH = 0.031
"""The palm is this many metres behind the point between the fingertips."""
PALM_SIZE = (0.064, 0.208)
"""These are the palm's extent along the tool frame's x and y, in metres. The fingers slide along y."""
TOOL_IN_HAND = Pose.of((0, 0, 0.097), about_z(math.pi))
"""This is the tool frame in the frame of robosuite's hand body: its grip site, turned to capgym's convention."""
WRIST_CAMERA = WristCamera((-0.05, 0.0, -0.097), (-0.05, 0.0, 0.0), (-1.0, 0.0, 0.0), math.radians(75))
"""This is robosuite's wrist camera: position, target and up direction in the tool frame, and vertical field of view."""


def panda_fragment(libero_folder: Path, *, has_pedestal: bool) -> MjcfFragment:
    """Return the MJCF of the whole robot, with the arm's base at the origin."""
    arm_file, gripper_file, pedestal_file = PANDA_FILES
    arm = read_fragment(libero_folder / arm_file, prefix="arm0/")
    gripper = read_fragment(libero_folder / gripper_file, prefix="gripper/")
    pedestal = read_fragment(libero_folder / pedestal_file, prefix="mount/")
    joints = arm.worldbody.iter("joint")
    for number, (joint, damping) in enumerate(zip(joints, JOINT_DAMPINGS, strict=False), 1):
        joint.set("damping", damping)
        # This is dry friction, in N·m.
        joint.set("frictionloss", "0.1")
        # This is the rotor's inertia in kg·m². robosuite gives the nth joint 5/n.
        joint.set("armature", repr(5 / number))
    _attach_gripper(arm, gripper)
    assets = [*arm.assets, *gripper.assets]
    if has_pedestal:
        pedestal_body = find_element(pedestal.worldbody, "body")
        pedestal_body.set("pos", "0 0 0.01")
        find_element(arm.worldbody, "body").append(pedestal_body)
        assets += pedestal.assets
    return MjcfFragment(assets, arm.worldbody)


def _attach_gripper(arm: MjcfFragment, gripper: MjcfFragment) -> None:
    """Put the gripper on the arm, inside a body whose frame is the tool frame."""
    flange = find_element(arm.worldbody, ".//body[@name='arm0/right_hand']")
    hand = SubElement(flange, "body", _pose_attributes(TOOL_IN_HAND), name=part_name(0, "hand"))
    SubElement(hand, "site", name=part_name(0, "tool"))
    # This body undoes the hand's offset, so that the gripper sits exactly where robosuite has it.
    gripper_mount = SubElement(hand, "body", _pose_attributes(TOOL_IN_HAND.inverse()))
    gripper_mount.append(find_element(gripper.worldbody, "body"))
    # The tool frame is turned half round, so left and right change places.
    for official_name, side in (("rightfinger", "left"), ("leftfinger", "right")):
        finger = find_element(hand, f".//body[@name='gripper/{official_name}']")
        joint = find_element(finger, "joint")
        name = part_name(0, f"{side}_finger")
        finger.set("name", name)
        joint.set("name", name)
        if side == "left":
            # robosuite's joint is negative when open. This is the same joint, counted outwards like the other.
            joint.set("axis", "0 -1 0")
            joint.set("range", "0 0.04")


def _pose_attributes(pose: Pose) -> dict[str, str]:
    return {"pos": format_numbers(pose.position.tolist()), "quat": format_numbers(pose.quaternion.tolist())}


class _CollisionModel:
    """This is the robot alone, compiled without its visual geoms, from which poses and collision shapes are read.

    The visual geoms, which robosuite keeps in group 1, are removed from the `fragment` that is passed in.
    """

    def __init__(self, fragment: MjcfFragment) -> None:
        for body in fragment.worldbody.iter("body"):
            for visual_geom in body.findall("geom[@group='1']"):
                body.remove(visual_geom)
        used_meshes = {geom.get("mesh") for geom in fragment.worldbody.iter("geom")}
        meshes = [asset for asset in fragment.assets if asset.tag == "mesh" and asset.get("name") in used_meshes]
        root = Element("mujoco")
        SubElement(root, "compiler", angle="radian")
        SubElement(root, "asset").extend(meshes)
        root.append(fragment.worldbody)
        self._model = mujoco.MjModel.from_xml_string(tostring(root, "unicode"))
        self._data = mujoco.MjData(self._model)
        mujoco.mj_kinematics(self._model, self._data)

        # The hand is welded to the last link, so only the order of the bodies tells the two apart.
        hand_id = self._model.body(part_name(0, "hand")).id
        self.all_bodies = range(self._model.nbody)
        self.arm_bodies = range(hand_id)
        self.hand_bodies = range(hand_id, self._model.nbody)

    def pose(self, part: str) -> Pose:
        """Return the pose of a part, such as "link3", with every joint at zero."""
        body = self._data.body(part_name(0, part))
        return Pose.of(body.xpos, body.xquat)

    def shapes(self, part: str, frame: Pose, body_ids: range) -> tuple[Shape, ...]:
        """Return, in `frame`, the collision shapes of those of the bodies that move rigidly with a part."""
        weld_id = self._model.body(part_name(0, part)).weldid[0]
        shapes: list[Shape] = []
        for body_id in body_ids:
            if self._model.body_weldid[body_id] == weld_id:
                shapes += solid_shapes(self._model, self._data, body_id, frame, WHITE)
        return tuple(shapes)


@lru_cache(maxsize=4)
def panda_model(libero_folder: Path, has_pedestal: bool) -> ArmModel:
    """Return capgym's model of the Panda, with the official robot's collision shapes, limits and hand."""
    official = _CollisionModel(panda_fragment(libero_folder, has_pedestal=has_pedestal))
    links = []
    for index, link in enumerate(PANDA.links):
        name = f"link{index + 1}"
        shapes = official.shapes(name, official.pose(name), official.arm_bodies)
        official_link = replace(
            link,
            # The official last link has no shapes, so it keeps capgym's.
            shapes=shapes or link.shapes,
            max_torque=MAX_TORQUES[index],
            max_acceleration=MAX_ACCELERATIONS[index],
            max_velocity=MAX_VELOCITIES[index],
        )
        links.append(official_link)

    tool_pose = official.pose("hand")
    assert PANDA.hand.gripper is not None
    gripper = replace(
        PANDA.hand.gripper,
        max_force=MAX_GRIP_FORCE,
        # These are the shapes of the finger on the tool frame's +y side, with the gripper closed.
        finger=official.shapes("left_finger", tool_pose, official.all_bodies),
        depth=GRIPPER_DEPTH,
        palm_size=PALM_SIZE,
    )
    tool_in_last_link = official.pose("link7").inverse() @ tool_pose
    hand = replace(
        PANDA.hand,
        position=tuple(tool_in_last_link.position.tolist()),
        quaternion=tuple(tool_in_last_link.quaternion.tolist()),
        shapes=official.shapes("hand", tool_pose, official.hand_bodies),
        gripper=gripper,
        camera=WRIST_CAMERA,
    )
    base_shapes = official.shapes("base", Pose.of(), official.all_bodies)
    # `is_rigid` says that this wrist has no flex, so that its force readings have to be smoothed.
    return replace(PANDA, base=base_shapes, links=tuple(links), hand=hand, home=HOME_JOINTS, is_rigid=True)
