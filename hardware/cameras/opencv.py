"""This module reads any camera that OpenCV can open, such as a USB webcam or a network stream.

Such a camera has no depth, and its intrinsics are known only from calibration. Its settings come from the robot file,
the TOML file that describes the robot.
"""

import cv2

from capgym.errors import DriverError
from capgym.hardware.calibration.recognition import device_digest
from capgym.hardware.cameras.camera import CameraDriver, Shot
from capgym.hardware.cameras.video_devices import device_ids, device_number
from capgym.hardware.robot_file import CameraEntry
from capgym.hardware.tables import TomlTable

STREAM_TIMEOUT_MS = 2000
"""A network stream gets this long to open, and this long to give each picture."""


class OpenCVCamera(CameraDriver):
    """This driver reads colour pictures through `cv2.VideoCapture`, and opens the camera again after a failure."""

    packages = ("opencv-python-headless",)

    class Settings(TomlTable):
        """These are this driver's keys in a camera's table of the robot file.

        Attributes:
            source: A video device's number, a device's path such as /dev/v4l/by-id/..., or a stream's URL.
        """

        source: int | str

    def __init__(self, entry: CameraEntry) -> None:
        """Open the camera, or raise a DriverError that names its key in the robot file."""
        self._source = entry.settings(self.Settings).source
        self._size = entry.size
        number = device_number(self._source)
        if number is not None:
            # Numbers change with a reboot, so the camera that was calibrated is opened wherever it is now.
            # Any other kind of source has no `device_id`.
            ids_by_number = device_ids()
            self._source = _number_of_calibrated_device(entry, ids_by_number, default=number)
            self.device_id = ids_by_number.get(self._source, "")
        self._capture = self._open()
        if not self._capture.isOpened():
            # The message leaves out the source itself, since a URL may hold a password.
            raise DriverError(str(entry.section.error("source", "OpenCV cannot open it.")))

    def read(self) -> Shot:
        """Wait for the next picture. If none comes, open the camera again for the next call, and raise."""
        has_picture, bgr = self._capture.read()
        if not has_picture:
            self._capture.release()
            self._capture = self._open()
            raise DriverError("it gives no picture")
        return Shot(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))

    def close(self) -> None:
        """Release the camera."""
        self._capture.release()

    def _open(self) -> cv2.VideoCapture:
        """Return a new capture of the source, which is not open if the camera is absent."""
        if isinstance(self._source, str) and "://" in self._source:
            open_timeout = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, STREAM_TIMEOUT_MS]
            read_timeout = [cv2.CAP_PROP_READ_TIMEOUT_MSEC, STREAM_TIMEOUT_MS]
            return cv2.VideoCapture(self._source, cv2.CAP_FFMPEG, open_timeout + read_timeout)
        if self.device_id:
            # A camera that was unplugged may come back under another number, and another camera under its old one.
            numbers = [number for number, device_id in device_ids().items() if device_id == self.device_id]
            if not numbers:
                # This capture is not open, so `read` fails and tries again.
                return cv2.VideoCapture()
            self._source = numbers[0]
        width, height = self._size
        capture = cv2.VideoCapture(self._source)
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        return capture


def _number_of_calibrated_device(entry: CameraEntry, ids_by_number: dict[int, str], default: int) -> int:
    """Return the present number of the device that the entry was calibrated with, or `default` if there is none."""
    calibration = entry.calibration
    if calibration is None:
        return default
    for number, device_id in ids_by_number.items():
        if device_digest(device_id) == calibration.device:
            return number
    return default
