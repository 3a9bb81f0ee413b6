"""This module reads RealSense cameras through pyrealsense2, with the depth aligned to the colour picture.

A camera's settings come from the robot file, the TOML file that describes the robot. `rs` is the pyrealsense2 module,
which is optional and so is imported only when a camera is opened.
"""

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

PICTURE_TIMEOUT_MS = 1000
"""The camera gets this long to give each picture."""


class RealSense(CameraDriver):
    """This driver gives colour and depth without lens distortion, and takes its intrinsics from the camera."""

    packages = ("pyrealsense2",)

    class Settings(TomlTable):
        """These are this driver's keys in a camera's table of the robot file.

        Attributes:
            serial: The camera's serial number, which is needed unless there is a recording.
            recording: A file to play in place of a camera.
            fps: The frame rate of both the colour and the depth.
        """

        serial: str | int | None = None
        recording: str | None = None
        fps: Annotated[int, Meta(ge=5, le=90)] = 30

    def __init__(self, entry: CameraEntry) -> None:
        """Start the colour and the depth streams, and read the camera's intrinsics and its unit of depth."""
        settings = entry.settings(self.Settings)
        rs = vendor_library("pyrealsense2", "realsense")
        self._config = _stream_config(rs, entry, settings)
        self._pipeline = rs.pipeline()
        self._align_to_color = rs.align(rs.stream.color)
        try:
            profile = self._pipeline.start(self._config)
        except RuntimeError as error:
            problem = f"no camera gives this size and fps ({error}). "
            if not settings.recording:
                problem += _describe_connected_cameras(rs)
            raise DriverError(str(entry.section.error("", problem))) from error
        self._metres_per_depth_unit = np.float32(profile.get_device().first_depth_sensor().get_depth_scale())
        lens = profile.get_stream(rs.stream.color).as_video_stream_profile().get_intrinsics()
        self.intrinsics = Intrinsics(lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy)
        self._undistortion_maps: Array | None = None
        if any(lens.coeffs):
            self._undistortion_maps = _undistortion_maps(rs, lens, self.intrinsics)
        self._last_depth_number = -1

    def read(self) -> Shot:
        """Wait for the next picture that has a new depth, and return it with the depth in metres."""
        frames = self._align_to_color.process(self._wait_for_new_depth())
        rgb = np.array(frames.get_color_frame().get_data())
        raw_depth = np.array(frames.get_depth_frame().get_data())
        if self._undistortion_maps is not None:
            map_u, map_v = self._undistortion_maps
            rgb = cv2.remap(rgb, map_u, map_v, cv2.INTER_LINEAR)
            # Depth is not interpolated, which would put points in the air at every edge.
            raw_depth = cv2.remap(raw_depth, map_u, map_v, cv2.INTER_NEAREST)
        depth = np.where(raw_depth == 0, np.float32("nan"), raw_depth * self._metres_per_depth_unit)
        return Shot(rgb, depth)

    def close(self) -> None:
        """Stop the camera's streams."""
        self._pipeline.stop()

    def _wait_for_new_depth(self) -> Any:
        """Return the next set of frames whose depth frame has not been returned before."""
        deadline = time.monotonic() + PICTURE_TIMEOUT_MS / 1000
        while True:
            frames = self._pipeline.wait_for_frames(PICTURE_TIMEOUT_MS)
            # When one sensor stalls, the pipeline pairs its last frame with the other sensor's new ones.
            depth_number = frames.get_depth_frame().get_frame_number()
            if depth_number != self._last_depth_number:
                self._last_depth_number = depth_number
                return frames
            if time.monotonic() > deadline:
                raise DriverError("its depth has stopped")


def _stream_config(rs: Any, entry: CameraEntry, settings: RealSense.Settings) -> Any:
    """Return the library's configuration that picks the camera or the recording, and asks for colour and depth."""
    config = rs.config()
    if settings.recording:
        config.enable_device_from_file(str(entry.section.resolve_path(settings.recording)), repeat_playback=False)
    elif settings.serial is None:
        raise entry.section.error("serial", f"this key is needed. {_describe_connected_cameras(rs)}")
    else:
        config.enable_device(str(settings.serial).strip())
    config.enable_stream(rs.stream.color, *entry.size, rs.format.rgb8, settings.fps)
    config.enable_stream(rs.stream.depth, rs.format.z16, settings.fps)
    return config


def _describe_connected_cameras(rs: Any) -> str:
    """Return a sentence for an error, which lists the serials of the connected cameras."""
    try:
        serials = [device.get_info(rs.camera_info.serial_number) for device in rs.context().query_devices()]
    except RuntimeError as error:
        return f"The connected cameras cannot be listed: {error}."
    return f"Connected: {', '.join(serials) or 'none'}."


def _undistortion_maps(rs: Any, lens: Any, pinhole: Intrinsics) -> Array:
    """Return the two maps with which `cv2.remap` turns the camera's picture into that of an ideal pinhole camera.

    For each pixel of the ideal picture, they hold the column u and the row v at which the real lens shows the same
    ray. The library projects the rays, since it knows the distortion model of each `lens`.
    """
    columns = np.arange(pinhole.width)[None, :]
    rows = np.arange(pinhole.height)[:, None]
    rays = pinhole.rays(columns, rows).reshape(-1, 3)
    pixels = np.array([rs.rs2_project_point_to_pixel(lens, ray) for ray in rays.tolist()], np.float32)
    return np.ascontiguousarray(pixels.T).reshape(2, pinhole.height, pinhole.width)
