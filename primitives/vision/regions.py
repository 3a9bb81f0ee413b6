"""This module defines a region of a picture with its points, and compares points with what a depth image shows.

Distances in the scene are often measured here in pixel widths, where one is what a pixel covers at that depth.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from capgym.robots.camera import Frame, Window
from capgym.robots.pose import Array

# These are the answers of `visibility`.
EMPTY = 1
ON_SURFACE = 0
HIDDEN = -1

MIN_REGION_PIXELS = 12
NEGLIGIBLE_POINT_NOISE = 1e-4
"""A region's points are taken to be exact if their error is no more than this many metres."""
OUTLINE_PIXELS = 2
"""What borders on a region is looked at up to this many pixels away, or twice as far in noisy depth."""
SHADOW_PIXELS = 24
"""A depth camera's shadow is taken to be no wider than this."""
STEP_PIXEL_WIDTHS = 7.0
"""What borders on it lies in front or behind if the depths differ by this many pixel widths, plus the noise."""


@dataclass(frozen=True, eq=False)
class ImageRegion:
    """This is a set of pixels that belong together, with the point that each of them shows.

    Attributes:
        u: The pixels' columns.
        v: Their rows.
        points: Their N x 3 points, in metres in the base frame.
        normals: The N x 3 unit normals of the surface there, which are zero where they are unknown.
        spacing: The metres that one pixel covers at the region's depth.
        noise: The standard deviation of the error that is left in a point, in metres.
    """

    u: Array
    v: Array
    points: Array
    normals: Array
    spacing: float
    noise: float

    def __len__(self) -> int:
        return len(self.u)

    def select(self, is_chosen: Array) -> "ImageRegion":
        """Return the region of those pixels for which `is_chosen` is true."""
        u = self.u[is_chosen]
        v = self.v[is_chosen]
        return ImageRegion(u, v, self.points[is_chosen], self.normals[is_chosen], self.spacing, self.noise)

    def joined(self, others: Sequence["ImageRegion"]) -> "ImageRegion":
        """Return one region with these pixels and those of the others, and with this one's spacing and noise."""
        regions = [self, *others]
        u = np.concatenate([region.u for region in regions])
        v = np.concatenate([region.v for region in regions])
        points = np.concatenate([region.points for region in regions])
        normals = np.concatenate([region.normals for region in regions])
        return ImageRegion(u, v, points, normals, self.spacing, self.noise)

    def mask(self, frame: Frame, margin: int) -> tuple[Array, Window]:
        """Return the region as a uint8 mask, and its window: the region's bounds plus a margin, within the picture."""
        height, width = frame.depth.shape
        left = max(int(self.u.min()) - margin, 0)
        top = max(int(self.v.min()) - margin, 0)
        right = min(int(self.u.max()) + margin + 1, width)
        bottom = min(int(self.v.max()) + margin + 1, height)
        mask = np.zeros((bottom - top, right - left), np.uint8)
        mask[self.v - top, self.u - left] = 1
        return mask, (slice(top, bottom), slice(left, right))

    def pixel_distance(self, u: float, v: float) -> float:
        """Return the distance, in pixels, from (u, v) to the region's nearest pixel."""
        return float(np.hypot(self.u - u, self.v - v).min())

    def innermost_pixel(self) -> tuple[tuple[int, int], float]:
        """Return the pixel (u, v) that is farthest from the region's edge, and how many pixels that is.

        It is a safer place to point at than the centroid, which may be in a hole or on something in front.
        """
        innermost = self.pixels_from_edge.argmax()
        return (int(self.u[innermost]), int(self.v[innermost])), float(self.pixels_from_edge[innermost])

    @cached_property
    def is_at_edge(self) -> Array:
        """Return whether each of its pixels borders on one that is not in the region."""
        is_at_edge: Array = self.pixels_from_edge < 1.5
        return is_at_edge

    @cached_property
    def pixels_from_edge(self) -> Array:
        """Return how many pixels each of its own is from the nearest that is not."""
        rows = self.v - self.v.min() + 1
        columns = self.u - self.u.min() + 1
        mask = np.zeros((rows.max() + 2, columns.max() + 2), np.uint8)
        mask[rows, columns] = 1
        return np.asarray(cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_3)[rows, columns])


class Outline(NamedTuple):
    """This says what borders on a region in the picture.

    Attributes:
        hidden_share: The share of its outermost pixels that border on something in front of the region.
        free_share: The share that border on something well behind it.
    """

    hidden_share: float
    free_share: float


def region_at(frame: Frame, u: Array, v: Array, noise: float) -> ImageRegion:
    """Return the region of these pixels, with no normals. `noise` is the deviation of the depth at 1 m, in metres."""
    depths = frame.depth[v, u]
    mean_depth = float(depths.mean())
    points = frame.deproject(u, v, depths)
    return ImageRegion(u, v, points, np.zeros_like(points), mean_depth / frame.intrinsics.fx, noise * mean_depth**2)


def find_blobs(mask: Array) -> Iterator[tuple[Array, Window]]:
    """Yield each connected set of a mask's pixels, with any that it encloses, as a small mask and its window."""
    outlines, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for outline in outlines:
        left, top, width, height = cv2.boundingRect(outline)
        if width * height >= MIN_REGION_PIXELS and min(width, height) > 1:
            window = (slice(top, top + height), slice(left, left + width))
            blob = np.zeros((height, width), np.uint8)
            cv2.drawContours(blob, [outline], 0, (1,), cv2.FILLED, offset=(-left, -top))
            yield blob.view(bool) & mask[window], window


def is_cut_off(frame: Frame, region: ImageRegion) -> bool:
    """Return whether a region reaches the edge of the picture, or of the part of it that has depth."""
    rows = np.flatnonzero(np.isfinite(frame.depth[:, ::8]).any(axis=1))
    columns = np.flatnonzero(np.isfinite(frame.depth[::8]).any(axis=0))
    if not len(rows) or not len(columns):
        return False
    slack = 3 if region.noise > NEGLIGIBLE_POINT_NOISE else 0
    is_at_side = region.u.min() <= columns[0] + slack or region.u.max() >= columns[-1] - slack
    return bool(is_at_side or region.v.min() <= rows[0] + slack or region.v.max() >= rows[-1] - slack)


def find_outline(frame: Frame, region: ImageRegion) -> Outline:
    """Compare the depth at the region's edge with that just outside it."""
    is_noisy = region.noise > NEGLIGIBLE_POINT_NOISE
    mask, window = region.mask(frame, SHADOW_PIXELS if is_noisy else OUTLINE_PIXELS)
    # What lies in a container or on a top makes a hole in the region, and hides nothing of its extent.
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    columns, rows = np.concatenate(outlines)[:, 0].T
    edge = (rows, columns)
    is_enclosed = cv2.drawContours(np.zeros_like(mask), outlines, -1, (1,), cv2.FILLED).view(bool)

    depth = frame.depth[window]
    is_inside = mask.view(bool)
    outside_depth = np.where(is_enclosed, np.nan, depth)
    reach = OUTLINE_PIXELS
    if is_noisy:
        # A real camera leaves a band with no depth beside whatever is in front, which stands for that thing here.
        reach *= 2
        is_unknown = np.isnan(depth) & ~is_enclosed
        borders_unknown = cv2.dilate(is_unknown.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        across_band = cv2.erode(_or_infinity(outside_depth, borders_unknown), np.ones((5, 2 * SHADOW_PIXELS), np.uint8))
        outside_depth[is_unknown] = across_band[is_unknown]
    kernel = np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)
    nearest_inside = cv2.erode(_or_infinity(depth, is_inside), kernel)[edge]
    farthest_inside = cv2.dilate(np.where(is_inside, depth, 0), kernel)[edge]
    nearest_outside = cv2.erode(_or_infinity(outside_depth, ~is_inside), kernel)[edge]
    farthest_outside = cv2.dilate(np.nan_to_num(outside_depth, posinf=0), kernel)[edge]
    step = (STEP_PIXEL_WIDTHS + reach) * region.spacing + 3 * region.noise
    hidden_share = float((nearest_outside < nearest_inside - step).mean())
    free_share = float((farthest_outside > farthest_inside + step).mean())
    return Outline(hidden_share, free_share)


def _or_infinity(depth: Array, mask: Array) -> Array:
    """Return the known depths within the mask, and infinity elsewhere."""
    return np.where(mask & ~np.isnan(depth), depth, np.inf)


def visibility(frame: Frame, points: Array, nearby: ImageRegion) -> Array:
    """Compare base-frame points with the depth image, within a tolerance set by the spacing and noise of `nearby`.

    Returns:
        For each point, `EMPTY` if the camera sees past it, and `HIDDEN` if it is behind something. Otherwise it is
        `ON_SURFACE`, as it also is where the depth is unknown. A point outside the picture is compared with the nearest
        pixel of its edge.
    """
    u, v, point_depths = np.moveaxis(frame.project(points), -1, 0)
    height, width = frame.depth.shape
    rows = np.rint(v).clip(0, height - 1).astype(np.intp)
    columns = np.rint(u).clip(0, width - 1).astype(np.intp)
    seen_beyond = frame.depth[rows, columns] - point_depths
    tolerance = 2 * nearby.spacing + 6 * nearby.noise
    answers = np.full(seen_beyond.shape, ON_SURFACE)
    answers[seen_beyond > tolerance] = EMPTY
    answers[seen_beyond < -tolerance] = HIDDEN
    return answers


def is_in_the_open(frame: Frame, points: Array, tolerance: float) -> Array:
    """Return whether the camera sees more than `tolerance` past each point, and past the pixels to its sides too."""
    u, v, point_depths = np.moveaxis(frame.project(points), -1, 0)
    height, width = frame.depth.shape
    is_open = np.ones(u.shape, bool)
    for across, down in ((1.5, 0), (-1.5, 0), (0, 1.5), (0, -1.5)):
        rows = np.rint(v + down).clip(0, height - 1).astype(np.intp)
        columns = np.rint(u + across).clip(0, width - 1).astype(np.intp)
        is_open &= frame.depth[rows, columns] > point_depths + tolerance
    return is_open
