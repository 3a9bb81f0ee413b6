"""What words name besides whole objects: handles, and marks that lie flat on the table."""

import cv2
import numpy as np

from capgym.primitives.vision.colors import alike, tints
from capgym.primitives.vision.regions import MIN_PIXELS, ImageRegion
from capgym.primitives.vision.segmentation import MIN_HEIGHT, Detection, Segmentation

ATTACHED = 0.008
THIN = 0.032
"""Metres. A handle is no thicker than this, so that a hand can take it."""
MIN_LENGTH = 0.03
CELL = 0.002


def is_handle(found: Detection, survey: Segmentation) -> bool:
    """Thin, and attached to the side of something that is much taller or much shorter than it is long."""
    own = found.part.points
    if np.ptp(own[:, 2]) > THIN:
        return False
    for other in survey.objects:
        beside = (
            other is not found
            and other.box.high[2] > own[:, 2].min() + ATTACHED
            and other.box.contains(own, ATTACHED).any()
        )
        if beside and (other.box.size[2] > 2 * THIN or max(found.box.size[:2]) > 2 * max(other.box.size[:2])):
            return True
    return False


def protrusion(part: ImageRegion) -> ImageRegion | None:
    """The narrow piece that sticks out of an object of one colour, seen from above."""
    border = round(THIN / CELL)
    columns, rows = (np.rint((part.points[:, :2] - part.points[:, :2].min(axis=0)) / CELL).astype(np.intp) + border).T
    grid = np.zeros((rows.max() + border, columns.max() + border), np.uint8)
    grid[rows, columns] = 1
    outlines = cv2.findContours(
        cv2.morphologyEx(grid, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )[0]
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (border + 3, border + 3))
    body = cv2.morphologyEx(cv2.drawContours(grid, outlines, -1, (1,), cv2.FILLED), cv2.MORPH_OPEN, disc)
    if not body.any():
        return None
    away = cv2.distanceTransform(1 - body, cv2.DIST_L2, cv2.DIST_MASK_5)[rows, columns] * CELL
    return part.select(away > 0.01) if away.max() > MIN_LENGTH else None


def marks(survey: Segmentation) -> ImageRegion | None:
    """All the pixels of the table's surface that are not of the table's colour."""
    frame, support = survey.frame, survey.support
    flat = abs(frame.distances_along(support.normal) - support.offset) < MIN_HEIGHT + 3 * support.noise
    # An object's foot is as low as the table, so keep clear of all that rises from it.
    flat &= cv2.erode((flat | np.isnan(frame.depth)).view(np.uint8), np.ones((13, 13), np.uint8)).view(bool)
    if not flat.any():
        return None
    colors = tints(frame.rgb)
    v, u = np.nonzero(flat & ~alike(colors, np.median(colors[:, flat][:, ::50], axis=1)[:, None, None]))
    if len(u) < MIN_PIXELS:
        return None
    depth = frame.depth[v, u]
    return ImageRegion(u, v, frame.deproject(u, v, depth), float(depth.mean()) / frame.intrinsics.fx, 0.0)
