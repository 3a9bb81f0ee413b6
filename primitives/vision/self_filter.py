"""Taking the robot out of a picture, from its joint angles and its own model."""

from collections.abc import Sequence

import numpy as np

from capgym.robots.camera import Frame
from capgym.robots.pose import Array
from capgym.robots.shapes import CORNERS, Shape

MARGIN = 0.006
"""Metres around each link: its trim, its flex, and a pixel."""
SIGMAS = 3.5
NEAREST = 0.005


def remove_robot(mask: Array, frame: Frame, solids: Sequence[tuple[Shape, Array, Array]], noise: float) -> None:
    """Clear, in place, the pixels of `mask` whose points lie on the robot."""
    positions, rotations = np.array([solid[1] for solid in solids]), np.array([solid[2] for solid in solids])
    margins = MARGIN + SIGMAS * noise * frame.project(positions)[:, 2] ** 2
    bounds = np.array([solid[0].bounds for solid in solids]) + MARGIN
    corners = frame.project((CORNERS * bounds[:, None]) @ rotations.transpose(0, 2, 1) + positions[:, None])
    size = np.array([frame.intrinsics.width, frame.intrinsics.height])
    # A solid that reaches behind the camera may show anywhere.
    whole = corners[..., 2].min(axis=1, keepdims=True) < NEAREST
    lows = np.where(whole, 0, corners[..., :2].min(axis=1).clip(0, size)).astype(int).tolist()
    highs = np.where(whole, size, (corners[..., :2].max(axis=1) + 1).clip(0, size)).astype(int).tolist()

    for (shape, position, rotation), margin, low, high, ahead in zip(
        solids, margins.tolist(), lows, highs, corners[..., 2].max(axis=1) > 0, strict=True
    ):
        window = (slice(low[1], high[1]), slice(low[0], high[0]))
        if ahead and mask[window].any():
            x, y, z = (frame.distances_along(axis, window, position) for axis in rotation.T)
            mask[window] &= ~shape.contains(x, y, z, margin=margin)
