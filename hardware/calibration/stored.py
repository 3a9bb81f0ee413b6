"""This module reads and writes the calibration file, which holds the calibrations of one robot's cameras.

It lies beside the robot file, which describes the robot: for `robot.toml` it is `robot.calibration.json`.
"""

from pathlib import Path

import msgspec
import numpy as np

from capgym.errors import InputError
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Quad, Triple
from capgym.source_files import read_text
from capgym.stored import check_format, to_json, write_atomically

FORMAT = 2
"""This is the version of the file's layout. Format 1, which capgym 0.1 wrote, can still be read.

A calibration of format 1 has no `device` and no `view`, and its pose is in the frames of capgym 0.1. There the UR5e's
base frame was turned by 180° about z. An arm from a URDF or MJCF file had the file's world frame as its base frame, and
may have had another tool frame. The pose is returned as it was stored, so whoever uses it must convert it with
`in_present_frames`, from migration.py.
"""
VIEW_SIZE = (16, 12)
"""This is the width and the height, in pixels, of the tiny picture that a calibration keeps in `view`."""
QUATERNION_LENGTH_TOLERANCE = 0.02
"""A stored quaternion's length may differ from 1 by this much."""


class Calibration(msgspec.Struct, frozen=True, kw_only=True):
    """This is one camera's measured pose and lens, with their accuracy and the means to recognise the camera.

    Attributes:
        identity: A digest of the camera's driver, and of the keys in the robot file that pick the device, such as its
            serial. If those change, this calibration is taken to be of another camera.
        position: The camera's position in metres, in the base frame, or for the wrist camera in the tool frame.
        quaternion: The camera's orientation in the same frame, with w first. It looks along its z, and y is down its
            pictures.
        tool_offset: The robot file's `tool.offset` at the time, which moves the tool frame's origin by these metres
            along its own axes. With it, a wrist camera's position can be corrected if the offset is changed later.
        intrinsics: The camera's focal lengths and principal point.
        distortion: OpenCV's coefficients k1, k2, p1 and p2.
        pictures: The number of pictures that the fit used.
        pixel_error: The root mean square of the reprojection error over all corners, in pixels.
        position_error: The standard error of the position in metres, from leaving out each picture in turn.
        angle_error: The standard error of the orientation in radians, found in the same way.
        device: A digest of the id that the driver read from the physical camera, or "" if it gave none. This shows that
            the camera was replaced or swapped even if the robot file, and so `identity`, has not changed.
        view: What a fixed camera saw, as 8-bit grey pixels of `VIEW_SIZE`, row by row. If there is no `device`, it is
            compared with what the cameras see now, to notice that two of them have swapped.
        format: The format that was current when this camera was calibrated. The file's may be newer, if it has been
            written again for another camera.
    """

    identity: str = ""
    position: Triple
    quaternion: Quad
    tool_offset: Triple = (0.0, 0.0, 0.0)
    intrinsics: Intrinsics
    distortion: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    pictures: int
    pixel_error: float
    position_error: float
    angle_error: float
    device: str = ""
    view: bytes = b""
    format: int = FORMAT

    def __post_init__(self) -> None:
        lens = self.intrinsics
        if abs(np.linalg.norm(self.quaternion) - 1) > QUATERNION_LENGTH_TOLERANCE or min(lens.fx, lens.fy) <= 0:
            raise ValueError("the quaternion's length must be 1, and the focal lengths positive")
        if not all(32 <= side <= 2048 for side in (lens.width, lens.height)):
            raise ValueError("each side of the picture must be from 32 to 2048 pixels")
        view_width, view_height = VIEW_SIZE
        if len(self.view) not in (0, view_width * view_height):
            raise ValueError(f"a view must have {view_width} x {view_height} pixels")


class _FileHeader(msgspec.Struct):
    """This reads only the format's version, which is checked before the fields that depend on it."""

    format: int


class _CalibrationFile(_FileHeader):
    """This is the whole file, with a calibration for each camera's name."""

    cameras: dict[str, Calibration]


def calibration_path(robot_file: Path) -> Path:
    """Return the path of the calibration file that belongs to a robot file."""
    return robot_file.with_suffix(".calibration.json")


def read_calibrations(robot_file: Path) -> dict[str, Calibration]:
    """Return the stored calibrations of a robot's cameras by name. There are none if the file does not exist."""
    path = calibration_path(robot_file)
    if not path.exists():
        return {}
    # A user may have saved this file from an editor, so it is read like the robot file, in any common encoding.
    text = read_text(path, "calibration")
    try:
        check_format(path, msgspec.json.decode(text, type=_FileHeader).format, FORMAT)
        contents = msgspec.json.decode(text, type=_CalibrationFile)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    calibrations = {}
    for name, calibration in contents.cameras.items():
        # In a file of format 1 the cameras state no format, and so were decoded with the newest.
        calibrations[name] = msgspec.structs.replace(calibration, format=min(calibration.format, contents.format))
    return calibrations


def store_calibration(robot_file: Path, name: str, calibration: Calibration) -> Path:
    """Write one camera's calibration into the file, keep those of the other cameras, and return the file's path."""
    path = calibration_path(robot_file)
    calibrations = read_calibrations(robot_file)
    calibrations[name] = calibration
    write_atomically(path, to_json(_CalibrationFile(FORMAT, calibrations)))
    return path
