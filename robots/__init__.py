"""What a robot is: its description, its interface, and the mathematics of moving it."""

from capgym.robots.camera import Frame, Intrinsics
from capgym.robots.guards import Compliance, Guard
from capgym.robots.panda import PANDA
from capgym.robots.paths import arc, line, polyline
from capgym.robots.pose import Pose
from capgym.robots.rig import FixedCamera, Mount, Rig, Workspace
from capgym.robots.robot import Robot

__all__ = [
    "PANDA",
    "Compliance",
    "FixedCamera",
    "Frame",
    "Guard",
    "Intrinsics",
    "Mount",
    "Pose",
    "Rig",
    "Robot",
    "Workspace",
    "arc",
    "line",
    "polyline",
]
