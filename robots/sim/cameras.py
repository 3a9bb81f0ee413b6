"""A simulated rig's cameras. A picture is drawn only when asked for, and once for each moment."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from capgym.robots import mjcf
from capgym.robots.camera import Frame, Intrinsics
from capgym.robots.pose import Array, Pose
from capgym.robots.rig import Rig
from capgym.robots.sim.depth_noise import add_depth_noise
from capgym.robots.sim.physics import Physics
from capgym.robots.sim.rendering import render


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
        (pose, field_of_view), physics, size = self._view(camera), self._physics, self._settings.image_size
        intrinsics = Intrinsics.from_field_of_view(size, size, field_of_view)
        rgb, depth = render(
            self._settings.renderer, physics.model, physics.data, pose, intrinsics, with_depth=with_depth
        )
        # Read-only, since callers share them.
        rgb.flags.writeable = False
        self._pictures[camera] = rgb
        if depth is not None:
            depth.flags.writeable = False
            self._frames[camera] = Frame(rgb, depth, intrinsics, pose)

    def _view(self, name: str) -> tuple[Pose, float]:
        for fixed in self._rig.cameras:
            if fixed.name == name:
                return Pose.looking_at(fixed.position, fixed.target), fixed.field_of_view
        arm = self._rig.wrist_cameras[name]
        mount = self._rig.arms[arm].model.hand.camera
        assert mount is not None
        tool = self._physics.data.body(mjcf.part_name(arm, "hand"))
        on_hand = Pose.looking_at(mount.position, mount.target, mount.up)
        return Pose.of(tool.xpos, tool.xquat) @ on_hand, mount.field_of_view
