"""What a camera's driver is, and the thread that keeps its newest picture."""

import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.robot_file import CameraEntry
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Array

EXPOSURE_DELAY = 0.2
"""Seconds by which a picture may be older than its arrival."""
MAX_AGE = 0.1
PATIENCE = 2.0
"""Seconds with no new picture after which a camera counts as frozen."""


@dataclass(frozen=True, eq=False)
class Shot:
    rgb: Array
    depth: Array | None = None
    """float32 metres at each of the colour pixels, NaN where unknown."""

    def __post_init__(self) -> None:
        # Copies, since a library may write its next picture into the same array.
        object.__setattr__(self, "rgb", np.array(self.rgb))
        object.__setattr__(self, "depth", None if self.depth is None else np.array(self.depth, np.float32))


class CameraDriver(ABC):
    """One thread reads it."""

    intrinsics: Intrinsics | None = None
    """If the camera knows them. Its pictures are then free of distortion."""
    packages: tuple[str, ...] = ()

    def __init__(self, entry: CameraEntry) -> None:  # noqa: B027
        """Open the camera, at `entry.size`."""

    @abstractmethod
    def read(self) -> Shot:
        """Wait for the next picture, and raise if none comes. It is called again after that."""

    def close(self) -> None:  # noqa: B027
        pass


class Stream:
    """Reads all the time, since a camera that is left alone queues up old pictures."""

    def __init__(self, name: str, driver: CameraDriver) -> None:
        self.driver, self._name = driver, name
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._latest: Shot | None = None
        self._arrived, self._problem = -np.inf, "it sends nothing"
        self._thread = threading.Thread(target=self._read, name=f"camera {name}", daemon=True)
        self._thread.start()

    def take(self, still_since: float, patience: float = PATIENCE) -> Shot:
        """A picture that is new, and was exposed after that moment of `time.monotonic`."""
        earliest = max(still_since + EXPOSURE_DELAY, time.monotonic() - MAX_AGE)
        with self._changed:
            if not self._changed.wait_for(lambda: self._arrived > earliest, patience) or self._latest is None:
                raise DriverError(f'The camera "{self._name}" is frozen: {self._problem}.')
            return self._latest

    def close(self) -> None:
        self._closing.set()
        self._thread.join(PATIENCE + 1)

    def _read(self) -> None:
        while not self._closing.is_set():
            try:
                shot = self.driver.read()
            except Exception as error:
                self._problem = str(error).rstrip(".")
                self._closing.wait(0.1)
                continue
            # A real sensor's noise never repeats.
            if self._latest is not None and np.array_equal(shot.rgb, self._latest.rgb):
                self._problem = "it sends the same picture again and again"
                self._closing.wait(0.005)
                continue
            with self._changed:
                self._latest, self._arrived, self._problem = shot, time.monotonic(), "it has stopped sending"
                self._changed.notify_all()
        with suppress(Exception):
            self.driver.close()
