"""This module simulates the cameras of a rig, which is a setup of one or more arms with fixed and wrist cameras.

Rendering is slow, so a picture is rendered only when it is asked for, and is kept until the simulation advances by a
tick, which is one control period. A change to the state between two ticks therefore goes unnoticed. The base frame is
the first arm's, and is also MuJoCo's world frame.
"""

import math
import zlib
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from capgym.robots import mjcf
from capgym.robots.camera import Frame, table_depth
from capgym.robots.pose import Array, Pose, unit
from capgym.robots.rig import Rig
from capgym.robots.sim.depth_noise import add_depth_noise
from capgym.robots.sim.physics import Physics
from capgym.robots.sim.renderers import render
from capgym.robots.sim.view import View

FIXED_CAMERA_ERROR = (0.01, math.radians(2))
WRIST_CAMERA_ERROR = (0.003, math.radians(1))
"""At a `calibration_error` of 1, such a camera's pose is off by these metres and radians, in random directions."""


@dataclass(frozen=True)
class CameraSettings:
    """These settings apply to all the simulated cameras of a rig.

    Attributes:
        renderer: The name of an OpenGL back end, or "raycast".
        image_size: The side of a square picture in pixels, for a camera that has no calibrated intrinsics.
        depth_noise: The level of noise in depth images, where 0 is none and 1 is a typical stereo camera's.
        calibration_error: How wrong the poses that come with the frames are, where 0 is exact.
    """

    renderer: str
    image_size: int
    depth_noise: float = 0.0
    calibration_error: float = 0.0


class SimCameras:
    """This renders the cameras of a simulated rig by their names. The arrays that it returns are read-only."""

    STATE_ATTRIBUTES = ("_cached_tick", "_pictures", "_exact_frames", "_noisy_frames", "_pose_errors")

    def __init__(self, physics: Physics, rig: Rig, settings: CameraSettings) -> None:
        self._physics = physics
        self._rig = rig
        self._settings = settings
        self._cached_tick = -1
        # The depth of these has been asked for since their last picture was drawn.
        self._captured_cameras: set[str] = set()
        self._pictures: dict[str, Array] = {}
        self._exact_frames: dict[str, Frame] = {}
        self._noisy_frames: dict[str, Frame] = {}
        self._pose_errors: dict[str, Pose] = {}

    def draw_calibration_errors(self, seed: int) -> None:
        """Choose how each camera's calibration is wrong in this episode, if the settings ask for that."""
        if not self._settings.calibration_error:
            return
        # With the state mixed in, a policy that measures the error cannot find the episode's seed by trying each one.
        rng = np.random.default_rng((seed, zlib.crc32(self._physics.data.qpos)))
        for name in self._rig.camera_names:
            distance, angle = WRIST_CAMERA_ERROR if name in self._rig.wrist_cameras else FIXED_CAMERA_ERROR
            shift = unit(rng.standard_normal(3)) * distance * self._settings.calibration_error
            turn = unit(rng.standard_normal(3)) * angle * self._settings.calibration_error
            self._pose_errors[name] = Pose.of(shift).turned(turn)

    def true_frame(self, camera: str) -> Frame:
        """Return `capture`'s frame with the pose from which it was really drawn. No policy may be given this."""
        frame = self.capture(camera)
        if camera not in self._pose_errors:
            return frame
        return replace(frame, pose=camera_pose(self._rig, camera, self._physics.data))

    def picture(self, camera: str) -> Array:
        """Return a camera's colour image of the present state."""
        self._drop_stale_images()
        if camera not in self._pictures:
            # Reading the depth now saves rendering twice, if it is wanted next. It likely is if it was the last time.
            is_first_of_main_camera = camera == self._rig.camera_names[0] and self._physics.ticks == 0
            self._render(camera, with_depth=is_first_of_main_camera or camera in self._captured_cameras)
            self._captured_cameras.discard(camera)
        return self._pictures[camera]

    def capture(self, camera: str) -> Frame:
        """Return a camera's RGB-D frame of the present state, with depth noise if the settings ask for it."""
        self._drop_stale_images()
        self._captured_cameras.add(camera)
        if camera not in self._exact_frames:
            self._render(camera, with_depth=True)
        frame = self._exact_frames[camera]
        if not self._settings.depth_noise or not self._rig.camera(camera).senses_depth:
            return frame
        if camera not in self._noisy_frames:
            # The seed comes from the state. Looking more often then changes nothing, and the pattern of the noise
            # does not reveal the episode's seed.
            state_checksum = zlib.crc32(self._physics.data.qpos)
            rng = np.random.default_rng((state_checksum, self._rig.camera_names.index(camera), self._cached_tick))
            # `add_depth_noise` returns a read-only copy, so callers can share it as they do the exact depth.
            noisy_depth = add_depth_noise(frame.depth, frame.intrinsics.fx, self._settings.depth_noise, rng)
            self._noisy_frames[camera] = replace(frame, depth=noisy_depth)
        return self._noisy_frames[camera]

    def _drop_stale_images(self) -> None:
        """Empty the caches if the simulation has advanced since they were filled."""
        if self._cached_tick != self._physics.ticks:
            self._cached_tick = self._physics.ticks
            self._pictures = {}
            self._exact_frames = {}
            self._noisy_frames = {}

    def _render(self, camera: str, with_depth: bool) -> None:
        """Render one camera, and put its picture in the cache, and also its frame if there is depth."""
        rig = self._rig
        physics = self._physics
        pose = camera_pose(rig, camera, physics.data)
        intrinsics = rig.intrinsics(camera, self._settings.image_size)
        start_poses = None if camera in rig.wrist_cameras else physics.start_poses
        view = View(pose, intrinsics, with_depth, start_poses)
        rgb, depth = render(self._settings.renderer, physics.model, physics.data, physics.scenery, view)
        if camera in self._pose_errors:
            pose = pose @ self._pose_errors[camera]
        if not rig.camera(camera).senses_depth:
            # As with a real camera that measures no depth, each pixel is taken to show the table.
            # `workspace.table` is the z of its top in metres, or None if that is unknown, and then z = 0 is assumed.
            depth = table_depth(intrinsics, pose, rig.workspace.table or 0.0)
        # All callers share these arrays.
        rgb.flags.writeable = False
        self._pictures[camera] = rgb
        if depth is not None:
            depth.flags.writeable = False
            self._exact_frames[camera] = Frame(rgb, depth, intrinsics, pose)


def camera_pose(rig: Rig, name: str, data: mujoco.MjData) -> Pose:
    """Return a camera's pose in the base frame. A wrist camera's follows from where its hand is in `data`.

    The camera's axes are OpenCV's and not MuJoCo's: it looks along z, with x to the right of the picture and y down it.
    """
    mounted_pose = rig.camera(name).pose
    if name not in rig.wrist_cameras:
        return mounted_pose
    hand = data.body(mjcf.part_name(rig.wrist_cameras[name], "hand"))
    return Pose.of(hand.xpos, hand.xquat) @ mounted_pose
