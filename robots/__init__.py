"""What a robot is: its description, its interface, and the mathematics of moving it."""

from capgym.robots.arms import SO_101, UR5E, WIDOWX_250
from capgym.robots.camera import Frame, Intrinsics
from capgym.robots.guards import Compliance, Guard
from capgym.robots.panda import PANDA, PANDA_WITH_WIPER
from capgym.robots.paths import arc, line, polyline
from capgym.robots.pose import Pose
from capgym.robots.rig import FixedCamera, Mount, Rig, Workspace
from capgym.robots.robot import Robot
from capgym.robots.shapes import Shape, box, cylinder

__all__ = [
    "PANDA",
    "PANDA_WITH_WIPER",
    "SO_101",
    "UR5E",
    "WIDOWX_250",
    "Compliance",
    "FixedCamera",
    "Frame",
    "Guard",
    "Intrinsics",
    "Mount",
    "Pose",
    "Rig",
    "Robot",
    "Shape",
    "Workspace",
    "arc",
    "box",
    "cylinder",
    "line",
    "polyline",
]
