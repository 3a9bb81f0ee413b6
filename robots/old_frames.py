"""Arms in the frames that capgym 0.1 gave them, for reading the records and calibrations that it stored."""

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
from capgym.robots.model_file import naming
from capgym.robots.pose import HALF_TURN, IDENTITY, Pose
from capgym.robots.ratings import Rating, joint_rating
from capgym.robots.rig import Mount, Rig


@dataclass(frozen=True, eq=False)
class OldArm:
    """An arm as it was modelled then."""

    model: ArmModel
    base: Pose
    """The arm's present base frame, in the old one."""

    def tool_in(self, present: ArmModel) -> Pose:
        """The old tool frame, in the tool frame of the arm's present model."""
        return (self.base @ _tool(present)).inverse() @ _tool(self.model)


def old_arm(name: str) -> OldArm:
    """The UR5e was turned by 180°. A file's arm had the file's world as its base, and a gripper along a body's z."""
    in_file = file_and_frame(name)
    if in_file is None:
        model = arm_named(name)
        if model is not UR5E:
            return OldArm(model, Pose.of())
        links = (replace(model.links[0], quaternion=IDENTITY), *model.links[1:])
        home = (round(model.home[0] - math.pi, 9), *model.home[1:])
        return OldArm(replace(model, links=links, home=home), Pose.of(quaternion=HALF_TURN))

    file = ArmFile(*in_file)
    with naming(file.path):
        ratings = {joint: _old_rating(file.model, joint) for joint in file.joints + file.fingers}
        flange = Pose.of(file.data.xpos[file.body], file.data.xquat[file.body])
        model = with_home(file.assemble(ratings, 0, lambda: flange))
    return OldArm(model, base_frame(file.model, file.data, file.joints))


def _old_rating(model: mujoco.MjModel, joint: int) -> Rating:
    """Of a joint's range, only the hard limits were read. The home, the reach and the tool's frame follow from them."""
    low, high = model.jnt_range[joint].tolist() if model.jnt_limited[joint] else (-math.inf, math.inf)
    return Rating(low, high, effort=joint_rating(model, joint, None).effort)


def _tool(model: ArmModel) -> Pose:
    return Kinematics(Rig((Mount(model),))).pose(0, np.zeros(len(model.links)))
