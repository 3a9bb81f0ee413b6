"""This module separates touching objects of one colour, which no crease parts since their sides are flush.

The region's points are drawn on a grid, as seen from above. It is cut where its top has a waist, or where one top
stands higher than another. Each cut is made only if it leaves a piece whose top looks like that of a whole object.
Lengths are in metres.

A region is a set of pixels with their points. Its `spacing` is the width that one pixel covers there, and its `noise`
is the standard deviation of a point's error. Its top is its highest level, and a region whose top is not flat is never
cut. A waist is a place where a top narrows between two wider parts. `top` and `hull` are the grid's masks of the top
and of its convex hull.
"""

import cv2
import numpy as np

from capgym.primitives.vision.regions import EMPTY, ImageRegion, visibility
from capgym.primitives.vision.tops import find_top
from capgym.robots.camera import Frame
from capgym.robots.pose import Array

MAX_PIECES = 12
MIN_PIECE_POINTS = 40
MIN_PIECE_WIDTH = 0.012
"""A narrower piece is a detail of an object, such as a handle or a wall."""
MIN_STEP = 0.005
"""Two tops are at different heights if they differ by this much plus twice the points' noise."""
TOP_TOLERANCE = 0.001
"""A point is above a lower top if it is higher by this much plus twice the points' noise."""
LOWER_TOP_STRAY_SHARE = 0.06
"""This share of the points beside a higher top may lie above the lower top, being on the taller object's sides."""
WHOLE_TOP_SHARE = 0.8
"""A top must cover more than this share of its convex hull to be an object's whole top, and not a ring."""
CONVEX_SHARE = 0.93
"""A top that covers more than this share of its convex hull has no waist."""
CORE_SHARE = 0.72
"""The cores of separate objects lie farther from a top's edge than this share of the greatest such distance."""
MAX_CELLS = 200
BORDER_CELLS = 4


def split_touching_objects(frame: Frame, region: ImageRegion) -> list[ImageRegion]:
    """Cut a region, and then its pieces, until each seems to be one object or there are about `MAX_PIECES`."""
    pending = [region]
    finished: list[ImageRegion] = []
    while pending:
        region = pending.pop()
        pieces = None
        if len(finished) + len(pending) < MAX_PIECES:
            pieces = _split_once(frame, region)
        if pieces:
            pending += pieces
        else:
            finished.append(region)
    return finished


class _PlanView:
    """This is a region seen from above, on a grid. A mask of that grid has 1 in its cells and 0 elsewhere.

    Attributes:
        cell_size: The side of a cell, which is no finer than the region's pixels.
        columns: The column of the cell that each of the region's points falls in.
        rows: The row of that cell.
    """

    def __init__(self, region: ImageRegion) -> None:
        footprint = region.points[:, :2]
        self._low = footprint.min(axis=0)
        extent = float((footprint.max(axis=0) - self._low).max())
        self.cell_size = max(region.spacing, extent / MAX_CELLS)
        cells = np.rint((footprint - self._low) / self.cell_size).astype(np.intp) + BORDER_CELLS
        self.columns, self.rows = cells.T
        self._shape = (self.rows.max() + BORDER_CELLS + 1, self.columns.max() + BORDER_CELLS + 1)

    def points_of_cells(self, rows: Array, columns: Array, height: float) -> Array:
        """Return the base-frame points that lie in these cells at one height."""
        footprint = (np.column_stack([columns, rows]) - BORDER_CELLS) * self.cell_size + self._low
        return np.column_stack([footprint, np.full(len(footprint), height)])

    def mask_of(self, chosen_points: Array) -> Array:
        """Return the mask that the region's points at these indices cover, with small gaps closed."""
        mask = np.zeros(self._shape, np.uint8)
        mask[self.rows[chosen_points], self.columns[chosen_points]] = 1
        return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))

    def convex_hull(self, mask: Array) -> Array:
        """Return the mask that fills this one's convex hull."""
        corners = cv2.convexHull(cv2.findNonZero(mask))
        return cv2.fillConvexPoly(np.zeros(self._shape, np.uint8), corners, (1,))

    def cells_to(self, mask: Array) -> Array:
        """Return how many cells each of the region's points lies from the mask."""
        distances: Array = _distance_map(mask)[self.rows, self.columns]
        return distances

    def is_whole_top(self, mask: Array) -> bool:
        """Return whether a mask is wide enough, and solid enough, to be the top of a whole object."""
        if not mask.any():
            return False
        _, sides_in_cells, _ = cv2.minAreaRect(cv2.findNonZero(mask))
        if min(sides_in_cells) * self.cell_size < MIN_PIECE_WIDTH:
            return False
        return bool(np.count_nonzero(mask) > WHOLE_TOP_SHARE * np.count_nonzero(self.convex_hull(mask)))


def _split_once(frame: Frame, region: ImageRegion) -> list[ImageRegion] | None:
    """Return the pieces from the first kind of cut that applies, or None if the region seems to be one object."""
    if len(region) < 2 * MIN_PIECE_POINTS:
        return None
    top_height, on_top = find_top(region)
    if on_top is None:
        return None
    view = _PlanView(region)
    top = view.mask_of(on_top)
    hull = view.convex_hull(top)
    # A notch in the top may be no more than something in front of it, so fill it unless the camera sees through it.
    rows, columns = np.nonzero(hull > top)
    top[rows, columns] = visibility(frame, view.points_of_cells(rows, columns, top_height), region) != EMPTY
    return _split_at_waist(region, view, top, hull) or _split_at_step(region, view, top, hull, top_height)


def _split_at_waist(region: ImageRegion, view: _PlanView, top: Array, hull: Array) -> list[ImageRegion] | None:
    """Separate tops of one height. Each lies around a core, and the cut runs through the narrows between the cores."""
    if np.count_nonzero(top) > CONVEX_SHARE * np.count_nonzero(hull):
        return None
    if has_large_hole(top, view.cell_size):
        # A ring has waists all round.
        return None
    distances_from_edge = cv2.distanceTransform(top, cv2.DIST_L2, cv2.DIST_MASK_5)
    is_core = distances_from_edge > CORE_SHARE * distances_from_edge.max()
    label_count, core_labels = cv2.connectedComponents(is_core.astype(np.uint8))
    # The label 0 is for the cells that are in no core.
    cores = [core_labels == label for label in range(1, label_count)]
    if len(cores) < 2:
        return None

    piece_numbers = range(len(cores))
    piece_of_cell = _nearest_mask(cores)
    # A top's corner may be nearer to another core than to its own. So each top is fitted with a rectangle, and the
    # cells are then shared out again between those.
    rectangles = [_bulk_rectangle(top * (piece_of_cell == number)) for number in piece_numbers]
    piece_of_cell = _nearest_mask(rectangles)
    if not all(view.is_whole_top(top * (piece_of_cell == number)) for number in piece_numbers):
        return None
    piece_of_point = piece_of_cell[view.rows, view.columns]
    pieces = [region.select(piece_of_point == number) for number in piece_numbers]
    if min(map(len, pieces)) < MIN_PIECE_POINTS:
        return None
    return pieces


def _split_at_step(
    region: ImageRegion, view: _PlanView, top: Array, hull: Array, top_height: float
) -> list[ImageRegion] | None:
    """Separate the object with the highest top from a lower one that it stands on or beside."""
    distances_from_top = view.cells_to(hull) * view.cell_size
    is_outside = distances_from_top > 2 * view.cell_size + region.noise
    if np.count_nonzero(is_outside) < MIN_PIECE_POINTS or not view.is_whole_top(top):
        return None
    lower_height, on_lower_top = find_top(region.select(is_outside), stray_share=LOWER_TOP_STRAY_SHARE)
    if on_lower_top is None or top_height - lower_height < MIN_STEP + 2 * region.noise:
        return None

    heights = region.points[:, 2]
    cut_height = lower_height + TOP_TOLERANCE + 2 * region.noise
    lower_hull = view.convex_hull(view.mask_of(is_outside))
    # One stands on the other if the middle of the higher top lies over the lower object.
    is_stacked = lower_hull[_centroid_cell(hull)]
    if is_stacked:
        is_upper = ~is_outside & (heights > cut_height)
    else:
        # They stand side by side, so the taller object keeps its sides right down to the table.
        lower_top = view.mask_of(np.flatnonzero(is_outside)[on_lower_top])
        if not view.is_whole_top(lower_top):
            return None
        is_near_lower_top = view.cells_to(view.convex_hull(lower_top)) < 3 + 2 * region.noise / view.cell_size
        is_low_and_apart = (heights < cut_height) & (distances_from_top > view.cell_size)
        is_lower = is_near_lower_top & (is_outside | is_low_and_apart)
        is_upper = ~is_lower & (distances_from_top < MIN_PIECE_WIDTH)
    if np.count_nonzero(is_upper) < MIN_PIECE_POINTS:
        return None
    return [region.select(is_upper), region.select(~is_upper)]


def has_large_hole(mask: Array, cell_size: float) -> bool:
    """Return whether the mask encloses a hole that is larger than the smallest piece."""
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for contour, (*_, parent) in zip(contours, hierarchy[0], strict=True):
        is_hole = parent >= 0
        if is_hole and cv2.contourArea(contour) * cell_size**2 > MIN_PIECE_WIDTH**2:
            return True
    return False


def _distance_map(mask: Array) -> Array:
    """Return how many cells each cell of the grid lies from the mask."""
    return np.asarray(cv2.distanceTransform((mask == 0).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5))


def _nearest_mask(masks: list[Array]) -> Array:
    """Return, for each cell of the grid, the index of the mask that is nearest to it."""
    return np.asarray(np.argmin([_distance_map(mask) for mask in masks], axis=0))


def _centroid_cell(mask: Array) -> tuple[int, int]:
    """Return the row and the column of the mask's centroid."""
    moments = cv2.moments(mask)
    return round(moments["m01"] / moments["m00"]), round(moments["m10"] / moments["m00"])


def _bulk_rectangle(top: Array) -> Array:
    """Return the mask of the rectangle that fits a top's interior, grown back towards the top's edges."""
    distances_from_edge = cv2.distanceTransform(top.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    inset = float(distances_from_edge.max()) / 2
    interior = (distances_from_edge >= inset).astype(np.uint8)
    centre, (width, height), angle = cv2.minAreaRect(cv2.findNonZero(interior))
    corners = cv2.boxPoints((centre, (width + inset, height + inset), angle))
    return cv2.fillConvexPoly(np.zeros(top.shape, np.uint8), np.rint(corners).astype(np.int32), (1,))
