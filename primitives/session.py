"""What the primitives share through one episode."""

from typing import Protocol

from capgym.errors import InputError, unknown_name
from capgym.primitives.arm import Arm
from capgym.primitives.camera import Camera
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.reasons import CallError, CallReason
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array
from capgym.robots.robot import Robot


class Segmenter(Protocol):
    """Something that outlines what is pointed at, such as SAM."""

    def mask(self, rgb: Array, corners: Array) -> Array:
        """Booleans of the picture's shape. `corners` is one pixel (u, v), or a box's top left and bottom right."""

    def settings(self) -> dict[str, object]:
        """For the record."""


class Session:
    """A robot as its policy may use it. A primitive that takes a `Session` is handed this one."""

    def __init__(self, robot: Robot, pixels: PixelConvention | None = None, segmenter: Segmenter | None = None) -> None:
        self.robot, self.segmenter = robot, segmenter
        self.pixels = pixels or PixelConvention()
        self.finished = False
        self.reason: CallReason | None = None
        """This says, for the record, why the running call has found nothing or has raised."""
        self.shown: list[Array] = []
        self._notices: list[str] = []
        kinematics = Kinematics(robot.rig)
        # The arms get the list and not this session: a cycle would keep each finished episode in memory.
        self.arms = [Arm(robot, kinematics, index, self._notices.append) for index in range(len(robot.rig.arms))]
        self._cameras = {name: Camera(robot, kinematics, name, self.pixels) for name in robot.rig.camera_names}

    def arm(self, index: int) -> Arm:
        if not 0 <= index < len(self.arms):
            raise CallError(f"arm must be {' or '.join(str(arm.index) for arm in self.arms)}, got {index}.")
        return self.arms[index]

    def camera(self, name: str | None = None) -> Camera:
        """The camera of that name, or the main one."""
        if not self._cameras:
            raise InputError("this robot has no camera.")
        key = self.robot.rig.camera_names[0] if name is None else name.strip().lower()
        cameras = {known.lower(): camera for known, camera in self._cameras.items()}
        if key.lower() not in cameras:
            raise InputError(unknown_name("camera", name, self._cameras))
        return cameras[key.lower()]

    def notify(self, text: str) -> None:
        """Write a line into the turn's text, whether or not the policy prints the result."""
        self._notices.append(text)

    def take_notices(self) -> list[str]:
        """What has been notified since the last call, and any object lost since then."""
        for arm in self.arms:
            arm.check_grip()
        notices = self._notices.copy()
        self._notices.clear()
        return notices
