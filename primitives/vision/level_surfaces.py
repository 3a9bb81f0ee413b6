"""This module finds every level surface in a picture that things could stand on: tables, shelves, tops and the floor.

It works on a coarse grid of the picture's pixels. Lengths are in metres, in the base frame.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from capgym.primitives.vision.depth_cleaning import CleanDepth
from capgym.primitives.vision.patches import connected_pixels
from capgym.primitives.vision.support import median
from capgym.primitives.vision.surfaces import NEIGHBOURS
from capgym.robots.pose import Array

SAMPLES_PER_ROW = 128
MAX_SLOPE = 0.12
"""A surface is level if it rises by less than this between two samples, for each metre, plus their noise."""
HEIGHT_TOLERANCE = 0.004
"""A point is on a surface if it is this near to its height, plus the noise. Surfaces that near may be one."""
MIN_SIDE = 0.06
"""A support is at least this wide. It is also at least `MIN_AREA` square metres, so that a cube's top is none."""
MIN_AREA = 0.008
MAX_NOISE = 0.01
MIN_SAMPLES = 20
MAX_HIDDEN_GAP = 0.15
"""Two patches of one height are one surface if they are this near, and nothing lower shows between them."""


@dataclass(frozen=True, eq=False)
class LevelSurface:
    """This is a level surface: its height, and the N x 3 points of it that were sampled."""

    height: float
    points: Array


def find_level_surfaces(clean: CleanDepth, mask: Array) -> list[LevelSurface]:
    """Return the level surfaces among the pixels of `mask`, from the lowest to the highest."""
    frame = clean.frame
    stride = max(frame.intrinsics.width // SAMPLES_PER_ROW, 1)
    grid = (slice(None, None, stride), slice(None, None, stride))
    x, y, z = (frame.distances_along(axis, grid) for axis in np.eye(3))
    noise = np.minimum(2 * clean.noise * frame.depth[grid] ** 2, MAX_NOISE)
    across, down = (
        abs(z[first] - z[second]) < MAX_SLOPE * np.hypot(x[first] - x[second], y[first] - y[second]) + noise[first]
        for first, second in NEIGHBOURS
    )
    # A row of samples runs level along a wall too, so a sample has to be level with its neighbours both ways.
    is_level = mask[grid].copy()
    is_level[:, :-1] &= across
    is_level[:-1] &= down
    labels = connected_pixels(is_level, (across, down))

    patches = []
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:] >= MIN_SAMPLES) + 1:
        is_chosen = labels == label
        height = median(z[is_chosen])
        is_chosen &= abs(z - height) < HEIGHT_TOLERANCE + 2 * noise
        patches.append(LevelSurface(height, np.column_stack([x[is_chosen], y[is_chosen], z[is_chosen]]).astype(float)))

    surfaces: list[LevelSurface] = []
    for patch in sorted(patches, key=lambda patch: len(patch.points), reverse=True):
        index = next((index for index, other in enumerate(surfaces) if _are_one(clean, other, patch)), None)
        if index is None:
            surfaces.append(patch)
        else:
            surfaces[index] = LevelSurface(
                surfaces[index].height, np.concatenate([surfaces[index].points, patch.points])
            )
    return sorted(filter(_is_large, surfaces), key=lambda surface: surface.height)


def _are_one(clean: CleanDepth, larger: LevelSurface, smaller: LevelSurface) -> bool:
    """Return whether two patches are one surface, which something stands on or in front of."""
    if abs(larger.height - smaller.height) > HEIGHT_TOLERANCE + 2 * clean.noise:
        return False
    middle = smaller.points.mean(axis=0)
    start = larger.points[np.linalg.norm(larger.points - middle, axis=1).argmin()]
    end = smaller.points[np.linalg.norm(smaller.points - start, axis=1).argmin()]
    u, v, depths = clean.frame.project(np.linspace(start, end, 20)).T
    seen_beyond = clean.frame.depth[np.rint(v).astype(np.intp), np.rint(u).astype(np.intp)] - depths
    return bool(np.linalg.norm(end - start) < MAX_HIDDEN_GAP and not (seen_beyond > 3 * HEIGHT_TOLERANCE).any())


def _is_large(surface: LevelSurface) -> bool:
    hull = cv2.convexHull(surface.points[:, :2].astype(np.float32))
    _, sides, _ = cv2.minAreaRect(hull)
    if min(sides) < MIN_SIDE or cv2.contourArea(hull) < MIN_AREA:
        return False
    # A rim has a large hull too, but no room on it.
    cells = np.floor((surface.points[:, :2] - hull.min(axis=0)) / (MIN_SIDE / 3)).clip(min=0).astype(np.intp)
    occupied = np.zeros(cells.max(axis=0) + 1, np.uint8)
    occupied[cells[:, 0], cells[:, 1]] = 1
    return bool(cv2.erode(occupied, np.ones((3, 3), np.uint8), borderValue=0).any())
