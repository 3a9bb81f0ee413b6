"""This module reads a camera on a background thread, and picks out a picture that shows the scene as it is now.

A camera's pictures can arrive seconds after they were exposed. So after the arm has moved, a request for a picture
waits for the camera's measured latency, and then for the picture to stop changing. All times are seconds of
`time.monotonic`.
"""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.cameras.camera import CameraDriver, Shot
from capgym.hardware.cameras.conventions import standard_depth, standard_rgb
from capgym.hardware.cameras.latency import ASSUMED_LATENCY, ChangeLog, Movement, latency_bound

LATENCY_MARGIN = 0.1
"""This many seconds are added to a measured latency, which varies from picture to picture."""
SETTLE_SECONDS = 0.15
"""The picture has settled once it has gone this long without a visible change."""
MAX_AGE_SECONDS = 0.1
"""A request may be answered with a picture that arrived up to this long before it."""
MAX_SILENT_SECONDS = 2.0
"""A camera that sends no picture for this long counts as frozen."""
MAX_REPEATING_SECONDS = 11.0
"""A camera that sends the very same picture for this long counts as frozen.

A video of a still scene repeats until its next key frame, and by default x264 makes one every 250 pictures.
"""
POLL_SECONDS = 0.05
PAUSE_AFTER_ERROR_SECONDS = 0.1
"""The reading thread rests for this long after the driver has raised, so that it does not spin."""
PAUSE_AFTER_REPEAT_SECONDS = 0.005
"""It rests for this long after a picture that was a repeat or was refused."""


class CameraStream:
    """This reads one camera all the time, since a camera that is left alone queues up old pictures.

    Attributes:
        driver: The camera's driver, which the reading thread closes when it ends.
    """

    def __init__(self, name: str, driver: CameraDriver) -> None:
        """Start the thread that reads `driver`. Errors call the camera by `name`."""
        self.driver = driver
        self._name = name
        self._updated = threading.Condition()
        """This guards the latest picture, its times and `_changes`, which only the reading thread writes."""
        self._closing = threading.Event()
        self._latest: Shot | None = None
        self._changes = ChangeLog()
        self._any_picture_at = time.monotonic()
        """This is when the last picture arrived, even if it was a repeat."""
        self._new_picture_at = -math.inf
        """This is when the last picture arrived that was not a repeat."""
        self._reason_for_silence = "it sends nothing"
        """This is what the error will say if no more pictures come."""
        self._format_error = ""
        """This says why the last picture's colours could not be converted, and is empty if they could."""
        self._thread = threading.Thread(target=self._read_until_closed, name=f"camera {name}", daemon=True)
        self._thread.start()

    def latency(self, movements: Sequence[Movement]) -> float | None:
        """Return an upper bound on the camera's latency in seconds, or None if its pictures do not show it."""
        with self._updated:
            change_times = list(self._changes.times)
        return latency_bound(change_times, movements)

    def take(self, movements: Sequence[Movement], timeout: float = MAX_SILENT_SECONDS) -> Shot:
        """Wait for a recent picture that was exposed after the arm last moved, and return it in standard form.

        That form is a byte each for red, green and blue, and depth as float32 metres with NaN where it is unknown.

        Args:
            movements: When the arm has moved, in order of time.
            timeout: The seconds for which the camera may send nothing before this raises a DriverError.
        """
        earliest_arrival = time.monotonic() - MAX_AGE_SECONDS
        if movements:
            earliest_arrival = max(earliest_arrival, self._wait_until_caught_up(movements, timeout))
        with self._updated:
            while self._latest is None or self._new_picture_at <= earliest_arrival:
                self._check_working(timeout)
                self._updated.wait(POLL_SECONDS)
            shot = self._latest
        if shot.depth is None:
            return Shot(shot.rgb)
        try:
            return Shot(shot.rgb, standard_depth(shot.depth, shot.rgb.shape[:2]))
        except DriverError as error:
            raise self.unusable_error(str(error)) from None

    def unusable_error(self, cause: str) -> DriverError:
        """Return the error which says that this camera cannot be used, and why."""
        return DriverError(f'The camera "{self._name}" cannot be used: {cause.rstrip(".")}.')

    def close(self) -> None:
        """Tell the reading thread to end, and wait for a few seconds at most until it has."""
        self._closing.set()
        self._thread.join(MAX_SILENT_SECONDS + 1)

    def _wait_until_caught_up(self, movements: Sequence[Movement], timeout: float) -> float:
        """Wait until the arriving pictures are from after the last movement, and return the time at which they were."""
        last_movement = movements[-1]
        while True:
            latency = self.latency(movements)
            if latency is None:
                latency = ASSUMED_LATENCY
            expected_at = last_movement.ended + LATENCY_MARGIN + latency
            with self._updated:
                self._check_working(timeout)
                changed_at = self._changes.times[-1] if self._changes.times else -math.inf
            # A stream can fall further behind than it was, so it also has to show this movement and then settle.
            # That wait has a limit, since the movement may be out of sight, or the scene never still.
            settled_at = last_movement.ended + ASSUMED_LATENCY
            if changed_at > last_movement.began:
                settled_at = min(changed_at + SETTLE_SECONDS, settled_at)
            caught_up_at = max(expected_at, settled_at)
            if time.monotonic() >= caught_up_at:
                return caught_up_at
            seconds_left = max(caught_up_at - time.monotonic(), 0.0)
            time.sleep(min(seconds_left, POLL_SECONDS))

    def _check_working(self, timeout: float) -> None:
        """Raise if the camera's pictures cannot be converted, have stopped, or have been the same for too long."""
        now = time.monotonic()
        if self._format_error:
            raise self.unusable_error(self._format_error)
        if now - self._any_picture_at > timeout:
            raise DriverError(f'The camera "{self._name}" is frozen: {self._reason_for_silence}.')
        if self._latest is not None and self._any_picture_at - self._new_picture_at > MAX_REPEATING_SECONDS:
            raise DriverError(f'The camera "{self._name}" is frozen: it sends the same picture again and again.')

    def _read_until_closed(self) -> None:
        """Run the reading thread, which goes on after any error of the driver."""
        while not self._closing.is_set():
            try:
                shot = self.driver.read()
                is_new = self._store_if_new(shot)
            except Exception as error:
                self._reason_for_silence = str(error).rstrip(".")
                self._closing.wait(PAUSE_AFTER_ERROR_SECONDS)
            else:
                self._closing.wait(0.0 if is_new else PAUSE_AFTER_REPEAT_SECONDS)
        with suppress(Exception):
            self.driver.close()

    def _store_if_new(self, shot: Shot) -> bool:
        """Make a picture the latest unless it is a repeat or cannot be converted, and return whether it was stored."""
        arrived_at = time.monotonic()
        try:
            rgb = standard_rgb(shot.rgb)
        except DriverError as error:
            self._format_error = str(error)
            return False
        # A real sensor's noise never repeats, so an identical picture is no new exposure.
        is_new = self._latest is None or not np.array_equal(rgb, self._latest.rgb)
        with self._updated:
            self._any_picture_at = arrived_at
            self._reason_for_silence = "it has stopped sending"
            self._format_error = ""
            if is_new:
                self._latest = Shot(rgb, shot.depth)
                self._new_picture_at = arrived_at
                self._changes.add(rgb, arrived_at)
                self._updated.notify_all()
        return is_new
