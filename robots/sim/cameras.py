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
        self._exact: dict[str, Frame] = {}
        self._noisy: dict[str, Frame] = {}

    def picture(self, camera: str) -> Array:
        return self._render(camera).rgb

    def capture(self, camera: str) -> Frame:
        frame, settings = self._render(camera), self._settings
        if not settings.depth_noise:
            return frame
        if camera not in self._noisy:
            # Seeded by the state: looking more often changes nothing, and the pattern gives no seed away.
            moment = zlib.crc32(self._physics.data.qpos), self._rig.camera_names.index(camera), self._moment
            rng = np.random.default_rng(moment)
            self._noisy[camera] = replace(
                frame, depth=add_depth_noise(frame.depth, settings.depth_noise, rng)
            )
        return self._noisy[camera]

    def _render(self, camera: str) -> Frame:
        if self._moment != self._physics.ticks:
            self._moment, self._exact, self._noisy = self._physics.ticks, {}, {}
        if camera not in self._exact:
            pose, field_of_view = self._view(camera)
            size = self._settings.image_size
            intrinsics = Intrinsics.from_field_of_view(size, size, field_of_view)
            rgb, depth = render(
                self._settings.renderer, self._physics.model, self._physics.data, pose, intrinsics
            )
            # Frames are shared between callers.
            rgb.flags.writeable = depth.flags.writeable = False
            self._exact[camera] = Frame(rgb, depth, intrinsics, pose)
        return self._exact[camera]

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
