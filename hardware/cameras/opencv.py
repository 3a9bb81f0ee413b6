"""Any camera that OpenCV opens. It has no depth, and its lens is known only by calibration."""

import cv2

from capgym.errors import DriverError
from capgym.hardware.cameras.camera import CameraDriver, Shot
from capgym.hardware.robot_file import CameraEntry
from capgym.hardware.tables import TomlTable

TIMEOUT_MS = 2000


class OpenCVCamera(CameraDriver):
    packages = ("opencv-python-headless",)

    class Settings(TomlTable):
        source: int | str
        """A number, a device such as /dev/v4l/by-id/..., or a stream's URL."""

    def __init__(self, entry: CameraEntry) -> None:
        source = entry.settings(self.Settings).source
        self._source, self._size = int(source) if str(source).strip().isdecimal() else source, entry.size
        self._capture = self._open()
        if not self._capture.isOpened():
            # Not the source itself: a URL may hold a password.
            raise DriverError(f"{entry.section.error('source', 'OpenCV cannot open it.')}")

    def read(self) -> Shot:
        found, picture = self._capture.read()
        if not found:
            self._capture.release()
            self._capture = self._open()
            raise DriverError("it gives no picture")
        return Shot(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))

    def close(self) -> None:
        self._capture.release()

    def _open(self) -> cv2.VideoCapture:
        if isinstance(self._source, str) and "://" in self._source:
            limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, TIMEOUT_MS]
            return cv2.VideoCapture(self._source, cv2.CAP_FFMPEG, limits)
        capture = cv2.VideoCapture(self._source)
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, self._size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self._size[1])
        return capture
