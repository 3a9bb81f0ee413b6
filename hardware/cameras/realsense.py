"""RealSense cameras, with depth aligned to colour."""

import time
from typing import Annotated, Any

import cv2
import numpy as np
from msgspec import Meta

from capgym.errors import DriverError
from capgym.hardware.cameras.camera import CameraDriver, Shot
from capgym.hardware.plugins import vendor_library
from capgym.hardware.robot_file import CameraEntry
from capgym.hardware.tables import TomlTable
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Array

TIMEOUT_MS = 1000


class RealSense(CameraDriver):
    packages = ("pyrealsense2",)

    class Settings(TomlTable):
        serial: str | int | None = None
        recording: str | None = None
        """A file to play in place of a camera."""
        fps: Annotated[int, Meta(ge=5, le=90)] = 30

    def __init__(self, entry: CameraEntry) -> None:
        settings, rs = entry.settings(self.Settings), vendor_library("pyrealsense2", "realsense")
        self._config = config = rs.config()
        if settings.recording:
            config.enable_device_from_file(str(entry.section.beside(settings.recording)), repeat_playback=False)
        elif settings.serial is None:
            raise entry.section.error("serial", f"this key is needed. {_connected(rs)}")
        else:
            config.enable_device(str(settings.serial).strip())
        config.enable_stream(rs.stream.color, *entry.size, rs.format.rgb8, settings.fps)
        config.enable_stream(rs.stream.depth, rs.format.z16, settings.fps)
        self._pipeline, self._align = rs.pipeline(), rs.align(rs.stream.color)
        try:
            profile = self._pipeline.start(config)
        except RuntimeError as error:
            problem = f"no camera gives this size and fps ({error}). {'' if settings.recording else _connected(rs)}"
            raise DriverError(f"{entry.section.error('', problem)}") from error
        self._depth_scale = np.float32(profile.get_device().first_depth_sensor().get_depth_scale())
        lens = profile.get_stream(rs.stream.color).as_video_stream_profile().get_intrinsics()
        self.intrinsics = Intrinsics(lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy)
        self._straightening = _straightening(rs, lens, self.intrinsics) if any(lens.coeffs) else None
        self._depth_number = -1

    def read(self) -> Shot:
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while True:
            frames = self._pipeline.wait_for_frames(TIMEOUT_MS)
            # When one sensor stalls, the pipeline pairs the other's new pictures with its last.
            if (number := frames.get_depth_frame().get_frame_number()) != self._depth_number:
                break
            if time.monotonic() > deadline:
                raise DriverError("its depth has stopped")
        self._depth_number, aligned = number, self._align.process(frames)
        rgb, counts = np.array(aligned.get_color_frame().get_data()), np.array(aligned.get_depth_frame().get_data())
        if self._straightening is not None:
            rgb = cv2.remap(rgb, self._straightening[0], self._straightening[1], cv2.INTER_LINEAR)
            counts = cv2.remap(counts, self._straightening[0], self._straightening[1], cv2.INTER_NEAREST)
        return Shot(rgb, np.where(counts == 0, np.float32("nan"), counts * self._depth_scale))

    def close(self) -> None:
        self._pipeline.stop()


def _connected(rs: Any) -> str:
    try:
        serials = [device.get_info(rs.camera_info.serial_number) for device in rs.context().query_devices()]
    except RuntimeError as error:
        return f"The connected cameras cannot be listed: {error}."
    return f"Connected: {', '.join(serials) or 'none'}."


def _straightening(rs: Any, lens: Any, ideal: Intrinsics) -> Array:
    """For each pixel of a pinhole's picture, the u and the v in the camera's. The library knows each lens's model."""
    rays = ideal.rays(np.arange(ideal.width)[None, :], np.arange(ideal.height)[:, None]).reshape(-1, 3)
    pixels = np.array([rs.rs2_project_point_to_pixel(lens, ray) for ray in rays.tolist()], np.float32)
    return np.ascontiguousarray(pixels.T).reshape(2, ideal.height, ideal.width)
