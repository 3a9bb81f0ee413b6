"""This module defines `Camera`, through which primitives get one camera's frames and what can be seen in them.

Primitives are the functions that the policy, usually a language model, calls from its code. A pixel is (u, v), with u
to the right and v down. The policy may count both in pixels or from 0 to 1000, as its `PixelConvention` says.
"""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from capgym.errors import FaultError, InputError, ModelSetupError, with_place
from capgym.primitives.handle import Handle
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.scene.depth_views import Picture
from capgym.primitives.scene.seen_scene import SeenScene
from capgym.primitives.vision.learned_outlines import Segmenter, refine_pieces
from capgym.primitives.vision.segmentation import Segmentation, segment_frame
from capgym.primitives.vision.self_filter import RobotBody
from capgym.primitives.vision.silhouettes import segment_silhouettes
from capgym.robots.camera import Frame
from capgym.robots.camera_registration import Registration, play_of
from capgym.robots.kinematics import Kinematics, read_joints
from capgym.robots.pose import Array
from capgym.robots.robot import Robot, hand_poses

SAME_SURFACE_SHARE = 0.03
"""Neighbouring depths that differ by less than this share lie on one surface, and may be interpolated."""
HOLE_RADIUS = 3
"""A hole in the depth image is filled from up to this many pixels away."""


@dataclass(eq=False)
class _Look:
    """This is one captured frame, with all that has been worked out from it.

    Attributes:
        time: The robot's clock when it was captured.
        frame: The same picture with its registered pose.
        segmentations: What was found in it without a segmenter (under False) and with one (under True).
        picture: The frame as the seen scene was shown it, if it was.
    """

    captured: Frame
    time: float
    body: RobotBody
    registration: Registration
    frame: Frame
    segmentations: dict[bool, Segmentation] = field(default_factory=dict)
    picture: Picture | None = None


class Camera(Handle):
    """This captures frames from one of the robot's cameras, segments them, and turns their pixels into points.

    A primitive that takes a `Camera` gets the one that the policy chose with `camera=`.

    Attributes:
        name: The camera's name.
        pixels: The convention in which the policy writes pixels.
        senses_depth: Whether the camera measures depth. If it does not, its frames have the depth of the table's plane,
            so `point` gives a point on the table, and `segmentation` goes by silhouettes.
        registration: What has been learnt so far about the error in the camera's calibration.
        is_learning: Whether a look may change that, and feeds the seen scene. It does only during a call that a replay
            makes again, so that neither the feedback's looks nor a learned model's can change the course of an episode.
    """

    FIXED_ATTRIBUTES = (
        "name",
        "pixels",
        "senses_depth",
        "is_learning",
        "_robot",
        "_kinematics",
        "_scene",
        "_last_look",
    )

    def __init__(
        self, robot: Robot, kinematics: Kinematics, name: str, pixels: PixelConvention, scene: SeenScene | None = None
    ) -> None:
        self.name = name
        self.pixels = pixels
        self.senses_depth = robot.rig.camera(name).senses_depth
        self.is_learning = False
        self.registration = Registration()
        self._robot = robot
        self._kinematics = kinematics
        self._scene = scene or SeenScene(robot.rig)
        self._last_look: _Look | None = None
        # This is the robot's clock when the seen scene was last shown a picture.
        self._feeding_time: float | None = None

    def frame(self) -> Frame:
        """Return the present RGB-D frame, with the camera's intrinsics and its registered pose."""
        return self._look().frame

    def segmentation(self, segmenter: Segmenter | None = None) -> Segmentation:
        """Return the table's plane and the objects, which a segmenter may improve. They are found once for a frame."""
        look = self._look()
        is_refined = bool(segmenter) and self.senses_depth
        if is_refined not in look.segmentations:
            look.segmentations[is_refined] = self._segment(look, segmenter)
        if look.picture and not is_refined:
            self._scene.note_segmentation(look.picture, look.segmentations[False])
        return look.segmentations[is_refined]

    def feed_scene(self) -> None:
        """Show the seen scene the present picture, unless it has had one of this moment."""
        if not self._has_fed(self._robot.time):
            self._learn_from(self._look())

    def forget_old_look(self) -> None:
        """Drop what was seen before the robot's present time, which takes megabytes and is of no more use."""
        if self._last_look and self._last_look.time != self._robot.time:
            self._last_look = None

    def point(self, u: float, v: float) -> Array:
        """Return the base-frame point, in metres, of the surface that is seen at a pixel.

        `u` and `v` are in the policy's units. If the pixel is off the image or has no depth, this raises InputError.
        """
        frame = self.frame()
        column, row = self.pixels.to_pixels(u, v, frame.intrinsics)
        depth = _depth_at(frame.depth, column, row)
        if math.isnan(depth):
            pixel = self.pixels.ordered(u, v)
            raise InputError(f"the depth at {pixel} is unknown. Try a pixel nearby, or another camera.")
        return frame.deproject(column, row, depth)

    def _look(self) -> _Look:
        """Capture a frame, and check its pose. A simulated robot returns the very same frame until time passes."""
        captured = self._robot.capture(self.name)
        if self._last_look is None or self._last_look.captured is not captured:
            body = self._robot_body()
            registration = self.registration
            if self.senses_depth:
                rig = self._robot.rig
                registration = registration.updated(captured, body.solids, rig.workspace, play_of(rig, self.name))
            self._last_look = _Look(captured, self._robot.time, body, registration, registration.apply(captured))
        if self.is_learning:
            self._learn_from(self._last_look)
        return self._last_look

    def _learn_from(self, look: _Look) -> None:
        """Keep what a look has shown about the camera's pose, and about the surroundings."""
        self.registration = look.registration
        if self._has_fed(look.time):
            return
        self._feeding_time = look.time
        hands = hand_poses(self._robot)
        is_from_wrist = self.name in self._robot.rig.wrist_cameras
        look.picture = Picture(self.name, look.frame, look.body, hands, self.senses_depth, is_from_wrist)
        self._scene.note_look(look.picture)

    def _has_fed(self, time: float) -> bool:
        """Return whether the seen scene has had a picture of this moment. A real room changes while the clock rests."""
        return self._feeding_time == time and not self._robot.is_live

    def _robot_body(self) -> RobotBody:
        """Return the robot as its joint encoders now place it."""
        joints = read_joints(self._robot, self._kinematics)
        states = [self._robot.state(arm) for arm in range(len(self._robot.rig.arms))]
        grips = [state.pose.position for state in states if state.gripper and state.gripper.holding]
        return RobotBody(self._kinematics.solids(joints), grips)

    def _segment(self, look: _Look, segmenter: Segmenter | None) -> Segmentation:
        workspace = self._robot.rig.workspace
        try:
            if not self.senses_depth:
                return segment_silhouettes(look.frame, workspace, look.body)
            refine = partial(refine_pieces, segmenter) if segmenter else None
            return segment_frame(look.frame, workspace, look.body, refine)
        except ModelSetupError:
            raise
        except InputError as error:
            # No argument goes into a segmentation, so this is reported as capgym's own failure, and not the policy's.
            raise FaultError(f"Perception failed: {with_place(error)}") from error


def _depth_at(depth: Array, u: float, v: float) -> float:
    """Return the depth at the fractional column `u` and row `v`, or NaN if none is known there or nearby.

    It is interpolated on a smooth surface. At an edge or in a hole it is taken from the nearest pixels that have one.
    """
    left = min(int(u), depth.shape[1] - 2)
    top = min(int(v), depth.shape[0] - 2)
    corners = depth[top : top + 2, left : left + 2].astype(np.float64)
    # This is false if any of the four is NaN.
    if corners.max() - corners.min() < SAME_SURFACE_SHARE * corners.min():
        across = u - left
        down = v - top
        # On a plane it is the inverse of the depth that is linear across the image.
        inverse_depth = np.array([1 - down, down]) @ (1 / corners) @ np.array([1 - across, across])
        return float(1 / inverse_depth)

    column = round(u)
    row = round(v)
    for radius in range(HOLE_RADIUS + 1):
        patch = depth[max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1]
        known_depths = sorted(patch[np.isfinite(patch)].tolist())
        if known_depths:
            # The lower median is a real sample, whereas a mean across an edge would lie in mid-air.
            return float(known_depths[(len(known_depths) - 1) // 2])
    return math.nan
