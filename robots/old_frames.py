"""This module rebuilds arms in the frames that capgym 0.1 gave them, to read the episodes and calibrations it stored.

In that version the UR5e's base frame was turned by 180° about z. An arm from a URDF or MJCF file had the file's world
frame as its base frame. If it had no hand, a gripper was added along the z axis of the body in which the arm ends. The
tool frame lies between the fingertips.
"""

import math
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from capgym.robots.arm_file import ArmFile
from capgym.robots.arm_model import ArmModel
from capgym.robots.arms import UR5E, arm_named, file_and_frame
from capgym.robots.base_frame import base_frame
from capgym.robots.home_posture import with_home
from capgym.robots.kinematics import Kinematics
from capgym.robots.model_file import errors_prefixed_with
from capgym.robots.pose import HALF_TURN, IDENTITY, Pose
from capgym.robots.ratings import Rating, joint_rating
from capgym.robots.rig import Mount, Rig


@dataclass(frozen=True, eq=False)
class OldArm:
    """This is an arm as capgym 0.1 modelled it.

    Attributes:
        base: The pose of the arm's present base frame in the old base frame.
    """

    model: ArmModel
    base: Pose

    def tool_in(self, present: ArmModel) -> Pose:
        """Return the pose of the old tool frame in the tool frame of the arm's present model."""
        present_tool = self.base @ _tool_pose_at_zero(present)
        return present_tool.inverse() @ _tool_pose_at_zero(self.model)


def old_arm(name: str) -> OldArm:
    """Return the arm that a name stood for in capgym 0.1.

    The name is a built-in arm's, or else FILE:BODY or FILE:SITE, which gives a URDF or MJCF file and the body or site
    in which the arm ends.
    """
    location = file_and_frame(name)
    if location is None:
        return _old_built_in_arm(arm_named(name))

    file = ArmFile(*location)
    with errors_prefixed_with(file.path):
        ratings = {joint: _old_rating(file.model, joint) for joint in file.joints + file.finger_joints}
        # The old flange is the end body's own frame, even if the name is that of a site on this body.
        flange = Pose.of(file.data.xpos[file.end_body], file.data.xquat[file.end_body])
        # `base` is the id of the arm's first body. With 0, the world's id, the whole chain to the end body is the arm.
        model = with_home(file.assemble(ratings, base=0, locate_flange=lambda: flange))
    return OldArm(model, base_frame(file.model, file.data, file.joints))


def _old_built_in_arm(model: ArmModel) -> OldArm:
    if model is not UR5E:
        return OldArm(model, Pose.of())
    links = (replace(model.links[0], quaternion=IDENTITY), *model.links[1:])
    # Rounding removes the error of adding pi and subtracting it again, so that old episodes replay exactly.
    home = (round(model.home[0] - math.pi, 9), *model.home[1:])
    return OldArm(replace(model, links=links, home=home), Pose.of(quaternion=HALF_TURN))


def _old_rating(model: mujoco.MjModel, joint: int) -> Rating:
    """Return a joint's limits as capgym 0.1 read them, which was without soft limits or the ranges of actuators.

    The home posture, the reach and the tool frame all follow from the joints' ranges.
    """
    effort = joint_rating(model, joint, None).effort
    if not model.jnt_limited[joint]:
        return Rating(effort=effort)
    low, high = model.jnt_range[joint].tolist()
    return Rating(low, high, effort=effort)


def _tool_pose_at_zero(model: ArmModel) -> Pose:
    """Return the pose of an arm's tool frame in its base frame, with all its joints at 0."""
    return Kinematics(Rig((Mount(model),))).pose(0, np.zeros(len(model.links)))
