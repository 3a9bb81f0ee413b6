"""This module measures an opening: the mouth of a container, a slot, or a cavity that opens sideways.

The thing is cut into slices parallel to its top, and to each of its sides. A mouth is a hole in a slice that has
material all round it, and through which a camera has seen. Lengths are in metres, in the base frame.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from capgym.primitives.results import Result
from capgym.primitives.scene.surfaces import Surfaces, is_near
from capgym.primitives.shape_fits import subsample, tool_frame
from capgym.robots.pose import Array, Pose, floats

CELL_SIZE = 0.002
MAX_CELLS = 300
"""A cell is larger if the thing would be more than this many across."""
GAP_WIDTH = 0.008
"""Gaps between points are closed up to this width, so a narrower opening is not found."""
SLICE_STEP = 0.01
SLICE_THICKNESS = 0.03
MARGIN = 0.02
"""What other views have shown counts as part of the thing within this distance of its box."""
SPOT_REACH = 0.22
"""A single spot stands for all that was seen this far to each side of it."""
MIN_DEPTH = 0.008
MIN_SEEN_SHARE = 0.5
"""This share of a mouth must have been seen to be empty."""
SAME_MOUTH_SHARE = 0.8
"""A hole in an outer slice is preferred to the largest, if it has this share of that one's area."""
INNER_SHARE = 0.3
"""The depth is measured within this share of the mouth's sides from its middle."""
_HEADINGS = np.radians(np.arange(90))


@dataclass(frozen=True, eq=False)
class Opening(Result):
    """This is the mouth of a hollow.

    Attributes:
        position: Its middle.
        direction: The unit direction that leads in.
        size: Its sides: the width and the height of one that opens sideways, or the longer first if it opens upwards.
        depth: How far it goes in, up to the first thing that was seen, or to the far side of the thing.
    """

    position: Array
    direction: Array
    size: Array
    depth: float


def largest_opening(points: Array, surfaces: Surfaces) -> Opening | None:
    """Return the largest opening of the thing that has these points, or that leads to this one spot, or else None."""
    spot = points[0] if len(points) == 1 else None
    if spot is not None:
        around = surfaces.within(spot - SPOT_REACH, spot + SPOT_REACH)
        points = floats(around.points[~around.is_guessed])
    if not len(points):
        return None
    nearby = surfaces.within(points.min(axis=0) - MARGIN, points.max(axis=0) + MARGIN)
    is_own = is_near(nearby.points[:, :2], points[:, :2], MARGIN)
    material = np.concatenate([points, nearby.points[is_own]])
    heading = _wall_heading(points)
    sides = [floats((math.cos(angle), math.sin(angle), 0)) for angle in heading + np.arange(4) * math.pi / 2]
    openings = []
    for direction in [floats((0, 0, -1)), *sides]:
        mouths = list(_mouths(tool_frame(direction), material, surfaces, spot))
        largest = max((math.prod(mouth.size) for mouth in mouths), default=0.0)
        openings += [mouth for mouth in mouths if math.prod(mouth.size) >= SAME_MOUTH_SHARE * largest][:1]
    return max(openings, key=lambda opening: math.prod(opening.size), default=None)


def _wall_heading(points: Array) -> float:
    """Return the heading along which the points line up best. An open door would mislead a fitted box."""
    footprint = subsample(points, 3000)[:, :2]

    def sharpness(heading: float) -> float:
        axes = floats([[math.cos(heading), -math.sin(heading)], [math.sin(heading), math.cos(heading)]])
        bins = ((footprint - footprint.mean(axis=0)) @ axes / GAP_WIDTH * 2).astype(int)
        return float(sum((np.bincount(column - column.min()) ** 2).sum() for column in bins.T))

    return float(max(_HEADINGS, key=sharpness))


def _mouths(frame: Pose, material: Array, surfaces: Surfaces, spot: Array | None) -> Iterator[Opening]:
    """Yield a hole of each slice across a frame's z axis, from the outside in: the largest, or the one at the spot."""
    local = material @ frame.rotation
    low = local.min(axis=0)
    high = local.max(axis=0)
    cell_size = max(CELL_SIZE, float((high - low)[:2].max()) / MAX_CELLS)
    gap_cells = math.ceil(GAP_WIDTH / cell_size) | 1
    origin = low[:2] - gap_cells * cell_size
    cells = np.rint((local[:, :2] - origin) / cell_size).astype(int)
    spot_cell = None if spot is None else ((spot @ frame.rotation)[:2] - origin) / cell_size
    for front in np.arange(low[2], high[2] - MIN_DEPTH, SLICE_STEP).tolist():
        is_in_slice = (local[:, 2] >= front) & (local[:, 2] < front + min(SLICE_THICKNESS, (high[2] - front) / 2))
        image = np.zeros(cells.max(axis=0)[::-1] + gap_cells + 1, np.uint8)
        image[cells[is_in_slice, 1], cells[is_in_slice, 0]] = 1
        walls = cv2.dilate(image, np.ones((gap_cells, gap_cells), np.uint8))
        hole = _hole(walls, spot_cell, MARGIN / cell_size)
        if hole is None:
            continue
        depth_of_rim = float(np.median(local[is_in_slice, 2]))
        samples = subsample(hole, 200) * cell_size + origin
        # Seen from behind, a cavity is a hole too. But the way to it is not free.
        planes = [np.column_stack([samples, np.full(len(samples), depth)]) for depth in (front, low[2] - MIN_DEPTH)]
        if any(surfaces.is_free(frame.apply(plane)).mean() < MIN_SEEN_SHARE for plane in planes):
            continue
        is_sideways = abs(frame.rotation[2, 2]) < 0.5
        middle, sides = _rectangle(hole, is_sideways)
        middle = middle * cell_size + origin
        # The walls were thickened to close their gaps.
        sides = (sides + gap_cells) * cell_size
        is_behind = (np.linalg.norm(local[:, :2] - middle, axis=1) < INNER_SHARE * sides.min()) & (local[:, 2] > front)
        mouth_depth = min(front + SLICE_STEP, depth_of_rim) if front > low[2] else front
        depth = float(local[is_behind, 2].min(initial=high[2])) - mouth_depth
        if depth >= MIN_DEPTH:
            yield Opening(frame.apply(floats((*middle, mouth_depth))), frame.rotation[:, 2], sides, depth)


def _hole(image: Array, spot: Array | None, reach: float) -> Array | None:
    """Return the columns and rows of a patch of empty cells that does not reach the image's edge.

    It is the largest, or else the nearest to a spot, which must be within `reach` cells of it.
    """
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(1 - image, connectivity=4)
    areas = statistics[:, cv2.CC_STAT_AREA].copy()
    areas[[0, labels[0, 0]]] = 0
    if not areas.any():
        return None
    label = areas.argmax()
    if spot is not None:
        rows, columns = np.nonzero(areas[labels.astype(np.intp)])
        distances = np.hypot(columns - spot[0], rows - spot[1])
        if distances.min() > reach:
            return None
        label = labels[rows, columns][distances.argmin()]
    return np.argwhere(labels == label)[:, ::-1]


def _rectangle(cells: Array, is_sideways: bool) -> tuple[Array, Array]:
    """Return the middle and the sides, in cells, of the rectangle round a hole."""
    if is_sideways:
        # The frame's y axis is level.
        return (cells.min(axis=0) + cells.max(axis=0)) / 2, floats(np.ptp(cells, axis=0)[::-1] + 1)
    middle, sides, _ = cv2.minAreaRect(cells.astype(np.float32))
    return floats(middle), floats(sorted(sides, reverse=True)) + 1
