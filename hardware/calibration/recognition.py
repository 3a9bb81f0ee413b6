"""This module notices when a calibration belongs to another camera than the one that now has its name.

That happens when a camera is replaced, or when two cameras swap their device numbers or addresses. A calibration stores
two clues to its camera. One is a digest of the device's id, if it has one. The other is a "view": a tiny grey picture
of what a fixed camera saw when it was calibrated.

A view shows only that two cameras have swapped. So a camera with no id that is replaced or moved goes unnoticed.
"""

import hashlib
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from capgym.hardware.calibration.stored import VIEW_SIZE
from capgym.hardware.cameras.video_devices import device_number
from capgym.hardware.robot_file import CameraEntry
from capgym.robots.pose import Array

MIN_CORRELATION = 0.6
"""Two views show the same place if their correlation is above this."""
CORRELATION_MARGIN = 0.2
"""Another camera has taken over a stored view if its correlation with it beats the named camera's by this much."""


def device_digest(device_id: str) -> str:
    """Return the short hash that is sent and stored in place of a device's id, such as its serial, or "" for none."""
    if not device_id:
        return ""
    return hashlib.sha256(device_id.encode(errors="replace")).hexdigest()[:16]


def make_view(rgb: Array) -> bytes:
    """Return a picture's view: a grey copy that is so small that only the layout of the room is left."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, VIEW_SIZE, interpolation=cv2.INTER_AREA).tobytes()


def find_mismatched_calibrations(
    entries: Sequence[CameraEntry], devices: Mapping[str, str], views: Mapping[str, bytes]
) -> dict[str, str]:
    """Find the cameras whose calibration may be another camera's, and return the reason for each by its name.

    Args:
        entries: The cameras that the robot's TOML file lists, with their stored calibrations.
        devices: For every entry's name, the `device_digest` of the camera that is now open under it.
        views: For every entry's name, even a wrist camera's, the view of what it sees now.
    """
    reasons = {}
    numbered_cameras = [entry.name for entry in entries if _is_chosen_by_number(entry)]
    for entry in entries:
        name = entry.name
        calibration = entry.calibration
        if calibration is None:
            continue
        could_swap_numbers = name in numbered_cameras and len(numbered_cameras) > 1
        if calibration.device and calibration.device != devices.get(name):
            reasons[name] = "it is another device than the one that was calibrated"
        elif calibration.format == 1 and could_swap_numbers:
            # That format, which capgym 0.1 wrote, stored neither clue.
            reasons[name] = "its number may have changed, and its calibration does not say which device it is of"
        elif calibration.view and not calibration.device:
            other_name = _other_camera_with_view(calibration.view, name, views)
            if other_name is not None:
                reason = f'"{other_name}" now shows what "{name}" did, so their sources have swapped'
                reasons[name] = reason
                reasons[other_name] = reason
    return reasons


def _is_chosen_by_number(entry: CameraEntry) -> bool:
    """Return whether the robot file picks this camera by a video device's number, which can change with a reboot."""
    return device_number(entry.section.values.get("source", "")) is not None


def _other_camera_with_view(stored_view: bytes, name: str, views: Mapping[str, bytes]) -> str | None:
    """Return the name of a camera that now matches `stored_view` clearly better than the camera `name`, if any does."""
    correlations = {camera: _correlation(stored_view, view) for camera, view in views.items()}
    best_match = max(correlations, key=lambda camera: correlations[camera])
    if correlations[best_match] > max(MIN_CORRELATION, correlations[name] + CORRELATION_MARGIN):
        return best_match
    return None


def _correlation(first_view: bytes, second_view: bytes) -> float:
    """Return the correlation of two views' pixels, from -1 to 1, or 0 if either view is blank."""
    first = np.frombuffer(first_view, np.uint8).astype(np.float64)
    second = np.frombuffer(second_view, np.uint8).astype(np.float64)
    if not first.std() or not second.std():
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])
