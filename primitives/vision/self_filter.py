"""This module takes the robot out of a picture, by testing each pixel's point against the shapes of its links."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from capgym.robots.camera import Frame
from capgym.robots.pose import Array
from capgym.robots.shapes import CORNERS, Shape

Solid: TypeAlias = tuple[Shape, Array, Array]
"""A solid is one shape of the robot, with its position and its rotation matrix in the base frame."""

MARGIN = 0.006
"""A point is on the robot within this many metres of a shape. That allows for trim, flex and a pixel's width."""
NOISE_SIGMAS = 3.5
"""That margin grows by this many standard deviations of the depth noise."""
MIN_DEPTH = 0.005
"""A point that is less than this many metres ahead of the camera cannot be projected reliably."""


def remove_robot(mask: Array, frame: Frame, solids: Sequence[Solid], noise: float) -> None:
    """Clear, in place, the pixels of `mask` whose points lie on the robot.

    `noise` is the standard deviation of the depth at 1 m, in metres. It grows with the square of the depth.
    """
    positions = np.array([position for _, position, _ in solids])
    rotations = np.array([rotation for _, _, rotation in solids])
    half_sizes = np.array([shape.bounds for shape, _, _ in solids]) + MARGIN
    # `project` gives each point's column, row and depth.
    margins = MARGIN + NOISE_SIGMAS * noise * frame.project(positions)[:, 2] ** 2

    # For speed, each solid is tested only in the window of the picture that its bounding box covers.
    corners = (CORNERS * half_sizes[:, None]) @ rotations.transpose(0, 2, 1) + positions[:, None]
    projected_corners = frame.project(corners)
    corner_pixels = projected_corners[..., :2]
    corner_depths = projected_corners[..., 2]
    image_size = np.array([frame.intrinsics.width, frame.intrinsics.height])
    # A solid that reaches behind the camera may show anywhere.
    reaches_behind = corner_depths.min(axis=1, keepdims=True) < MIN_DEPTH
    starts = np.where(reaches_behind, 0, corner_pixels.min(axis=1).clip(0, image_size))
    stops = np.where(reaches_behind, image_size, (corner_pixels.max(axis=1) + 1).clip(0, image_size))
    bounds = np.hstack([starts, stops]).astype(int).tolist()
    are_ahead = corner_depths.max(axis=1) > 0

    for solid, margin, bound, is_ahead in zip(solids, margins.tolist(), bounds, are_ahead, strict=True):
        shape, position, rotation = solid
        left, top, right, bottom = bound
        window = (slice(top, bottom), slice(left, right))
        if is_ahead and mask[window].any():
            x, y, z = (frame.distances_along(axis, window, position) for axis in rotation.T)
            mask[window] &= ~shape.contains(x, y, z, margin=margin)
