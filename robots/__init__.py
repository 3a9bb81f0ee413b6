"""What a robot is: its description, its interface, and the mathematics of moving it."""

from capgym.robots.arm_model import ArmModel
from capgym.robots.arms import SO_101, UR5E, WIDOWX_250, WIDOWX_AI
from capgym.robots.camera import Frame, Intrinsics
from capgym.robots.guards import Compliance, Guard
from capgym.robots.panda import FR3, PANDA, PANDA_WITH_WIPER
from capgym.robots.paths import arc, line, polyline
from capgym.robots.pose import Pose
from capgym.robots.rig import FixedCamera, KeepOut, Mount, Rig, Workspace
from capgym.robots.robot import ArmState, Outcome, Robot, Trajectory
from capgym.robots.shapes import Shape, box, capsule, cylinder, hull, sphere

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
