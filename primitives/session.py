"""This module defines `Session`, the state that the primitives share through one episode.

Primitives are the functions that the policy, usually a language model, calls from its code to see and to move. A turn
is one run of that code. The rig describes the robot's arms and cameras, and its main camera is the first.
"""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from capgym.errors import InputError, unknown_name
from capgym.primitives.arm import Arm
from capgym.primitives.camera import Camera
from capgym.primitives.handle import Handle
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.reasons import CallError, CallReason
from capgym.primitives.scene.seen_scene import SeenScene
from capgym.primitives.vision.learned_outlines import Segmenter
from capgym.primitives.vision.object_detector import ObjectDetector
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array
from capgym.robots.robot import CONTROL_PERIOD, Robot

if TYPE_CHECKING:
    from capgym.primitives.objects import Object


class Grounder(Protocol):
    """A grounder points at what words describe in a picture, as a vision model can."""

    def point(self, rgb: Array, description: str) -> tuple[float, float] | None:
        """Return a pixel (u, v) on the object that is described, or None if it cannot tell."""

    def settings(self) -> dict[str, object]:
        """Return what an episode's record should say about this grounder."""


class Session(Handle):
    """This gives primitives the robot's arms and cameras, and collects what they have to say to the policy.

    A primitive that takes a `Session` is handed the one of the running episode. Primitives run one at a time.

    Attributes:
        robot: The simulated or real robot.
        arms: Its arms, in the rig's order.
        pixels: The convention in which the policy writes pixels.
        segmenter: The model that outlines objects, or None if they are told apart by depth and colour alone.
        grounder: The model that finds objects from words, or None if those are matched to shapes and colours.
        scene: What the primitives have seen of the surroundings.
        seed: The episode's seed for whatever a primitive draws at random.
        finished: Whether the policy has called `done`.
        reason: A primitive sets this to say, for the episode's record, why the running call has found nothing.
            The environment clears it before each call.
        shown: The RGB pictures that the policy has asked to be shown in this turn. The environment empties it.
        listed_objects: The objects that the brief set's `see` last printed. An object's number is its index here.
    """

    # There are no notices between turns.
    FIXED_ATTRIBUTES = ("robot", "pixels", "segmenter", "grounder", "scene", "arms", "_cameras", "_notices")

    def __init__(
        self,
        robot: Robot,
        pixels: PixelConvention | None = None,
        segmenter: Segmenter | None = None,
        grounder: Grounder | ObjectDetector | None = None,
    ) -> None:
        self.robot = robot
        self.pixels = pixels or PixelConvention()
        self.segmenter = segmenter
        self.grounder = grounder
        self.finished = False
        self.reason: CallReason | None = None
        self.shown: list[Array] = []
        self.listed_objects: list[Object] = []
        self.seed = 0
        self.scene = SeenScene(robot.rig)
        self._notices: list[str] = []
        kinematics = Kinematics(robot.rig)
        # The arms get the list and not this session: a cycle would keep each finished episode in memory.
        self.arms = [
            Arm(robot, kinematics, index, self._notices.append, self.scene) for index in range(len(robot.rig.arms))
        ]
        self._cameras = {
            name: Camera(robot, kinematics, name, self.pixels, self.scene) for name in robot.rig.camera_names
        }

    def arm(self, index: int) -> Arm:
        """Return the arm with this number, counted from 0, or raise CallError if there is none."""
        if not 0 <= index < len(self.arms):
            choices = " or ".join(str(arm.index) for arm in self.arms)
            raise CallError(f"arm must be {choices}, got {index}.")
        return self.arms[index]

    def camera(self, name: str | None = None) -> Camera:
        """Return the camera of that name, in upper or lower case. With no name, return the rig's main one."""
        if not self._cameras:
            raise InputError("this robot has no camera.")
        wanted = self.robot.rig.camera_names[0] if name is None else name.strip()
        by_lowercase_name = {camera.name.lower(): camera for camera in self._cameras.values()}
        if wanted.lower() not in by_lowercase_name:
            raise InputError(unknown_name("camera", name, self._cameras))
        return by_lowercase_name[wanted.lower()]

    @property
    def cameras(self) -> list[Camera]:
        """Return all the cameras, in the rig's order."""
        return list(self._cameras.values())

    def look_around(self) -> None:
        """Show the seen scene what every camera sees now."""
        for camera in self.cameras:
            camera.feed_scene()

    def generator(self) -> np.random.Generator:
        """Return a random generator that follows from the seed and the robot's clock, so a replay has the same."""
        return np.random.default_rng([self.seed, round(self.robot.time / CONTROL_PERIOD)])

    def notify(self, text: str) -> None:
        """Send a notice: a line in the text that the policy gets back from its turn, whatever its code prints."""
        self._notices.append(text)

    def take_notices(self) -> list[str]:
        """Return and forget the notices so far, with one added for any object that a hand has lost since."""
        for arm in self.arms:
            arm.check_grip()
        notices = self._notices.copy()
        self._notices.clear()
        return notices
