"""This module finds what a description may name besides objects and their parts: protrusions, and marks on the table.

A description is a few words that ask for something, such as "the nut's handle". The marks are those of a spill that is
to be wiped away. Lengths are in metres, and points are in the robot's base frame, whose z axis points up.
"""

import cv2
import numpy as np

from capgym.primitives.vision.colors import color_features, is_same_color
from capgym.primitives.vision.foreground import MIN_HEIGHT
from capgym.primitives.vision.regions import MIN_REGION_PIXELS, ImageRegion, region_at
from capgym.primitives.vision.segmentation import Segmentation

MAX_HANDLE_THICKNESS = 0.032
"""A handle is no thicker than this, so that a hand can take it."""
MIN_PROTRUSION_LENGTH = 0.03
"""A narrow piece has to stick out by more than this to be a handle."""
PROTRUSION_START = 0.01
"""Such a handle is taken to begin this far from the object's body."""
CELL_SIZE = 0.002
"""An object is drawn from above on a grid with cells of this size."""
FOOT_WINDOW = 13
"""A pixel may be a mark only if all is flat in a square of this many pixels a side around it."""
TABLE_COLOR_STRIDE = 50
"""The table's colour is the median of one flat pixel in this many."""


def find_protrusion(region: ImageRegion) -> ImageRegion | None:
    """Return the narrow piece that sticks out of an object, seen from above, or None if there is none.

    This finds a handle that has its object's colour, and meets it without a crease.

    The object's body is what a morphological opening leaves of its outline, with a disc that is wider than a handle.
    If several pieces stick out, they are returned as one region.
    """
    handle_cells = round(MAX_HANDLE_THICKNESS / CELL_SIZE)
    footprint = region.points[:, :2] - region.points[:, :2].min(axis=0)
    # The grid has a margin of one handle's thickness.
    columns, rows = (np.rint(footprint / CELL_SIZE).astype(np.intp) + handle_cells).T
    grid = np.zeros((rows.max() + handle_cells, columns.max() + handle_cells), np.uint8)
    grid[rows, columns] = 1
    closed = cv2.morphologyEx(grid, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    outlines, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    silhouette = cv2.drawContours(grid, outlines, -1, (1,), cv2.FILLED)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (handle_cells + 3, handle_cells + 3))
    body = cv2.morphologyEx(silhouette, cv2.MORPH_OPEN, disc)
    if not body.any():
        return None
    distances_from_body = cv2.distanceTransform(1 - body, cv2.DIST_L2, cv2.DIST_MASK_5)[rows, columns] * CELL_SIZE
    if distances_from_body.max() > MIN_PROTRUSION_LENGTH:
        return region.select(distances_from_body > PROTRUSION_START)
    return None


def find_marks(segmentation: Segmentation) -> ImageRegion | None:
    """Return, as one region, the pixels of the table's surface that are not of its colour, or None if there are few.

    All that lies in the table's plane counts, even outside the workspace.
    """
    frame = segmentation.frame
    support = segmentation.support
    # A pixel is flat if it is nearer to the table's plane than an object's least height, plus an allowance for noise.
    # `support.noise` is the standard deviation of the depth at 1 m from the camera, and is used here at every depth.
    is_flat = abs(frame.distances_along(support.normal) - support.offset) < MIN_HEIGHT + 3 * support.noise
    # An object's foot is as low as the table, so keep clear of all that rises from it.
    is_flat_or_unknown = is_flat | np.isnan(frame.depth)
    is_flat &= cv2.erode(is_flat_or_unknown.view(np.uint8), np.ones((FOOT_WINDOW, FOOT_WINDOW), np.uint8)).view(bool)
    if not is_flat.any():
        return None
    colors = color_features(frame.rgb)
    table_color = np.median(colors[:, is_flat][:, ::TABLE_COLOR_STRIDE], axis=1)
    v, u = np.nonzero(is_flat & ~is_same_color(colors, table_color[:, None, None]))
    if len(u) < MIN_REGION_PIXELS:
        return None
    # The region declares its points exact, although their depths are the camera's own, with no smoothing.
    return region_at(frame, u, v, noise=0.0)
