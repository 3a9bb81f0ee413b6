"""A simulated rig's cameras. A picture is drawn only when asked for, and once for each moment."""

import zlib
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from capgym.robots import mjcf
from capgym.robots.camera import Frame, table_depth
from capgym.robots.pose import Array, Pose
from capgym.robots.rig import Rig
from capgym.robots.sim.depth_noise import add_depth_noise
from capgym.robots.sim.physics import Physics
from capgym.robots.sim.renderers import render


@dataclass(frozen=True)
class CameraSettings:
    renderer: str
    image_size: int
    depth_noise: float = 0.0


class SimCameras:
    def __init__(self, physics: Physics, rig: Rig, settings: CameraSettings) -> None:
        self._physics, self._rig, self._settings = physics, rig, settings
        self._moment = -1
        self._pictures: dict[str, Array] = {}
        self._frames: dict[str, Frame] = {}
        self._noisy: dict[str, Frame] = {}

    def picture(self, camera: str) -> Array:
        self._forget_the_past()
        if camera not in self._pictures:
            # The main camera's depth is nearly always wanted next, and reading it now saves drawing twice.
            self._draw(camera, with_depth=camera == self._rig.camera_names[0])
        return self._pictures[camera]

    def capture(self, camera: str) -> Frame:
        self._forget_the_past()
        if camera not in self._frames:
            self._draw(camera, with_depth=True)
        frame, level = self._frames[camera], self._settings.depth_noise
        if level and camera not in self._noisy:
            # Seeded by the state: looking more often changes nothing, and the pattern gives no seed away.
            moment = zlib.crc32(self._physics.data.qpos), self._rig.camera_names.index(camera), self._moment
            noisy = add_depth_noise(frame.depth, level, np.random.default_rng(moment))
            self._noisy[camera] = replace(frame, depth=noisy)
        return self._noisy[camera] if level else frame

    def _forget_the_past(self) -> None:
        if self._moment != self._physics.ticks:
            self._moment, self._pictures, self._frames, self._noisy = self._physics.ticks, {}, {}, {}

    def _draw(self, camera: str, with_depth: bool) -> None:
        rig, physics = self._rig, self._physics
        pose, intrinsics = camera_pose(rig, camera, physics.data), rig.intrinsics(camera, self._settings.image_size)
        rgb, depth = render(
            self._settings.renderer, physics.model, physics.data, pose, intrinsics, with_depth=with_depth
        )
        if not rig.camera(camera).senses_depth:
            depth = table_depth(intrinsics, pose, rig.workspace.table or 0.0)
        # Read-only, since callers share them.
        rgb.flags.writeable = False
        self._pictures[camera] = rgb
        if depth is not None:
            depth.flags.writeable = False
            self._frames[camera] = Frame(rgb, depth, intrinsics, pose)


def camera_pose(rig: Rig, name: str, data: mujoco.MjData) -> Pose:
    pose = rig.camera(name).pose
    if name not in rig.wrist_cameras:
        return pose
    tool = data.body(mjcf.part_name(rig.wrist_cameras[name], "hand"))
    return Pose.of(tool.xpos, tool.xquat) @ pose
