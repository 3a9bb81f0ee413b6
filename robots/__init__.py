"""This package describes robots and moves them, in the same way for the simulator and for real hardware.

A `Rig` describes a setup of arms, cameras and a workspace, and `Robot` is the interface through which a rig is driven.
The package also holds the kinematics, the motion planner, the control loop, and the readers of URDF and MJCF files.
Lengths are in metres and angles in radians. Quaternions are in the order w, x, y, z.
"""

from capgym.robots.arm_model import ArmModel
from capgym.robots.arms import UR5E
from capgym.robots.camera import Frame, Intrinsics
from capgym.robots.guards import Compliance, Guard
from capgym.robots.panda import FR3, PANDA, PANDA_WITH_WIPER
from capgym.robots.paths import arc, line, polyline
from capgym.robots.pose import Pose
from capgym.robots.rig import FixedCamera, KeepOut, Mount, Rig, Workspace
from capgym.robots.robot import ArmState, Outcome, Robot, Trajectory
from capgym.robots.shapes import Shape, box, capsule, cylinder, hull, sphere
from capgym.robots.small_arms import SO_101, WIDOWX_250, WIDOWX_AI

__all__ = [
    "FR3",
    "PANDA",
    "PANDA_WITH_WIPER",
    "SO_101",
    "UR5E",
    "WIDOWX_250",
    "WIDOWX_AI",
    "ArmModel",
    "ArmState",
    "Compliance",
    "FixedCamera",
    "Frame",
    "Guard",
    "Intrinsics",
    "KeepOut",
    "Mount",
    "Outcome",
    "Pose",
    "Rig",
    "Robot",
    "Shape",
    "Trajectory",
    "Workspace",
    "arc",
    "box",
    "capsule",
    "cylinder",
    "hull",
    "line",
    "polyline",
    "sphere",
]
