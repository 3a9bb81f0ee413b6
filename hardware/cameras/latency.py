"""This module measures how late a camera's pictures arrive, from when they show the arm's movements.

The server that runs beside the arm knows when the arm moved, and notes when a picture arrives that has visibly changed.
A latency "explains" a change if the arm was moving that long before the change arrived. The estimate tries every
latency on a grid, keeps those that explain nearly as many changes as the best one, and takes the longest of them. All
times are seconds of `time.monotonic`.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from capgym.robots.pose import Array

MAX_LATENCY = 6.0
"""No latency of this many seconds or more is looked for."""
ASSUMED_LATENCY = 3.0
"""Where a camera's latency could not be measured, the server waits this many seconds for it after a movement."""
CANDIDATE_LATENCIES = np.arange(0.0, MAX_LATENCY, 0.02)
THUMBNAIL_SIZE = (80, 60)
"""Pictures are compared at this width and height. Each pixel is then the mean of so many that sensor noise is gone."""
CHANGE_THRESHOLD = 12
"""A thumbnail has changed if any colour of any pixel differs by more than this, out of 255."""
MAX_CHANGES_KEPT = 600
AFTER_MOVEMENT_SECONDS = 0.15
"""For this long after it ends, a movement may still change a picture, as the arm creeps or the next exposure ends."""
MAX_STRAY_CHANGES = 2
"""This many changes, such as a video's key frames, may be left unexplained."""
UNEXPLAINED_RATIO = 1.5
"""A latency is plausible if, strays apart, it leaves at most this many times as much unexplained as the best one."""


class Movement(NamedTuple):
    """This is an interval of `time.monotonic` in which the arm or its fingers moved."""

    began: float
    ended: float


class ChangeLog:
    """This notes the times at which a camera's picture visibly changes.

    Attributes:
        times: The arrival times of the latest pictures that differed from those before, oldest first.
    """

    def __init__(self) -> None:
        """Begin with no picture to compare with."""
        self.times: deque[float] = deque(maxlen=MAX_CHANGES_KEPT)
        self._reference: Array | None = None

    def add(self, rgb: Array, arrived_at: float) -> None:
        """Take the camera's next picture, and note its arrival time if it has changed."""
        thumbnail = cv2.resize(rgb, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        if self._reference is None:
            self._reference = thumbnail
            return
        # The reference is the last picture that counted as a change, so that a slow movement adds up to one.
        if cv2.absdiff(thumbnail, self._reference).max() > CHANGE_THRESHOLD:
            self._reference = thumbnail
            self.times.append(arrived_at)


def latency_bound(change_times: Sequence[float], movements: Sequence[Movement]) -> float | None:
    """Return the longest latency, in seconds, that explains the changes about as well as any other.

    The camera may see only a part of a movement, so a whole range of latencies can fit. The longest is the safe one to
    wait for. The result is None if too few changes fit any movement, or if the range is too wide to say anything, as
    when the pictures change all the time. A result just under `MAX_LATENCY` is the end of the grid, and the true
    latency may be longer.

    Args:
        change_times: When each picture arrived that had visibly changed.
        movements: When the arm moved, in order of time.
    """
    if not change_times or not movements:
        return None
    is_explained = _explained_changes(change_times, movements)
    # A change that no latency explains comes from something else in the scene, and is left out.
    is_explained = is_explained[:, is_explained.any(axis=0)]
    if is_explained.shape[1] <= MAX_STRAY_CHANGES:
        return None
    unexplained_counts = (~is_explained).sum(axis=1)
    # The allowance is a ratio, since the more else is going on, the less a small difference means.
    is_plausible = unexplained_counts <= UNEXPLAINED_RATIO * unexplained_counts.min() + MAX_STRAY_CHANGES
    plausible_latencies = CANDIDATE_LATENCIES[is_plausible]
    if is_plausible[-1] and plausible_latencies.min() < ASSUMED_LATENCY:
        # The very longest latency fits, so the changes set no upper bound. Nor do they show that the wait for an
        # unmeasured camera is too short, since a latency below it fits too.
        return None
    return float(plausible_latencies.max())


def _explained_changes(change_times: Sequence[float], movements: Sequence[Movement]) -> Array:
    """Return whether each candidate latency (a row) puts the exposure of each change (a column) in a movement."""
    start_times, end_times = np.array(movements).T
    exposure_times = np.array(change_times)[None, :] - CANDIDATE_LATENCIES[:, None]
    # This is the index of the last movement that began by each exposure, or -1 if none did.
    last_movement = np.searchsorted(start_times, exposure_times, side="right") - 1
    is_before_its_end = exposure_times <= end_times[last_movement] + AFTER_MOVEMENT_SECONDS
    is_explained: Array = (last_movement >= 0) & is_before_its_end
    return is_explained
