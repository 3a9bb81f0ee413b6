"""This module cleans up point clouds: those from the mask of a learned model, and those from several cameras."""

import cv2
import numpy as np

from capgym.robots.camera import Frame
from capgym.robots.pose import Array

FRINGE_DEPTH = 0.01
"""A pixel at a mask's edge shows the background if it lies this many metres behind the mask's interior near it."""
VOXEL_SIZE = 0.002
"""The points of several cameras are merged within cubes of this many metres a side."""
_VOXEL_KEY_WEIGHTS = [1 << 42, 1 << 21, 1]
"""These pack a voxel's three indices into one integer, with 21 bits for each."""


def without_background_fringe(frame: Frame, mask: Array) -> Array:
    """Return the mask without those pixels at its edge that lie well behind the object.

    A learned mask may be a pixel too wide, and there its points would lie on whatever is far behind.
    """
    interior = cv2.erode(mask.astype(np.uint8), np.ones((5, 5), np.uint8)).view(bool) & np.isfinite(frame.depth)
    interior_depth = np.where(interior, frame.depth, 0).astype(np.float32)
    # This is 0 where the mask is too thin to have an interior nearby, and there every pixel is kept.
    farthest_nearby = cv2.dilate(interior_depth, np.ones((7, 7), np.uint8))
    trimmed: Array = mask & ((farthest_nearby == 0) | (frame.depth < farthest_nearby + FRINGE_DEPTH))
    return trimmed


def fuse_points(points: Array) -> Array:
    """Return the mean of the points in each voxel, so that a surface that several cameras see counts once."""
    _, voxel_of_point, counts = np.unique(_voxel_keys(points, VOXEL_SIZE), return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(voxel_of_point, weights=coordinates) for coordinates in points.T])
    means: Array = sums / counts[:, None]
    return means


def one_per_voxel(points: Array, size: float) -> Array:
    """Return, in rising order, the index of the first point in each cube of this side."""
    _, firsts = np.unique(_voxel_keys(points, size), return_index=True)
    return np.sort(firsts)


def _voxel_keys(points: Array, size: float) -> Array:
    return np.asarray(np.floor(points / size).astype(np.int64) @ _VOXEL_KEY_WEIGHTS)
