"""This module cuts an RGB-D picture into regions: connected pixels of one colour, with no jump in depth between them.

A printed surface, such as a carton's, stays one region despite its colours. Distances in the scene are often measured
here in pixel widths, where one is what a pixel covers at that depth.

Wherever a function takes `noise`, that is the standard deviation of the depth at 1 m, in metres. It grows with the
square of the depth.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from capgym.primitives.vision.colors import color_features, color_word, is_same_color
from capgym.robots.camera import WHOLE_PICTURE, Frame, Window
from capgym.robots.pose import Array

# These are the answers of `visibility`.
EMPTY = 1
ON_SURFACE = 0
HIDDEN = -1

MIN_REGION_PIXELS = 12
JUMP_PIXEL_WIDTHS = 6.0
"""A step in depth of this many pixel widths is an edge, and not a surface that is seen at a slant."""
JUMP_SIGMAS = 4.0
"""With noisy depth, an edge's step has to be larger still, by this many standard deviations of the noise."""
NEGLIGIBLE_POINT_NOISE = 1e-4
"""A region's points are taken to be exact if their error is no more than this many metres."""
SMOOTHING_NOISE = 2e-4
"""A region's depth is smoothed if its noise is over this many metres."""
SMOOTHING_PIXELS = 1.3
"""This is the standard deviation of the Gaussian that smooths it."""
PRINT_WINDOW = 11
"""Print is looked for in square windows of this many pixels a side."""
PRINT_LINES = 3.0
"""A window shows print if its colour edges add up to more than this many lines across it."""
CREASE_PIXEL_WIDTHS = 1.0
"""In a concave crease, the depth bends by more than this many pixel widths, over two pixels to each side."""
_SECOND_DIFFERENCE = np.array([[1, 0, -2, 0, 1]], np.float32)


@dataclass(frozen=True, eq=False)
class ImageRegion:
    """This is a set of pixels that belong together, with the point that each of them shows.

    Attributes:
        u: The pixels' columns.
        v: Their rows.
        points: Their N x 3 points, in metres in the base frame.
        spacing: The metres that one pixel covers at the region's depth.
        noise: The standard deviation of the error that is left in a point, in metres.
    """

    u: Array
    v: Array
    points: Array
    spacing: float
    noise: float

    def __len__(self) -> int:
        return len(self.u)

    def select(self, is_chosen: Array) -> "ImageRegion":
        """Return the region of those pixels for which `is_chosen` is true."""
        return ImageRegion(self.u[is_chosen], self.v[is_chosen], self.points[is_chosen], self.spacing, self.noise)

    def joined(self, other: "ImageRegion") -> "ImageRegion":
        """Return one region with the pixels of both, and with this one's spacing and noise."""
        u = np.concatenate([self.u, other.u])
        v = np.concatenate([self.v, other.v])
        points = np.concatenate([self.points, other.points])
        return ImageRegion(u, v, points, self.spacing, self.noise)

    def pixel_distance(self, u: float, v: float) -> float:
        """Return the distance, in pixels, from (u, v) to the region's nearest pixel."""
        return float(np.hypot(self.u - u, self.v - v).min())

    def innermost_pixel(self) -> tuple[tuple[int, int], float]:
        """Return the pixel (u, v) that is farthest from the region's edge, and how many pixels that is.

        It is a safer place to point at than the centroid, which may be in a hole or on something in front.
        """
        left = int(self.u.min()) - 1
        top = int(self.v.min()) - 1
        mask = np.zeros((self.v.max() - top + 2, self.u.max() - left + 2), np.uint8)
        mask[self.v - top, self.u - left] = 1
        _, distance, _, (u, v) = cv2.minMaxLoc(cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_3))
        return (u + left, v + top), distance


def region_color(frame: Frame, region: ImageRegion) -> str:
    """Return the name of the region's colour."""
    return color_word(frame.rgb[region.v, region.u])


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


def find_regions(frame: Frame, mask: Array, noise: float) -> Iterator[ImageRegion]:
    """Yield the regions that the pixels of `mask` fall into, leaving out any of under `MIN_REGION_PIXELS`.

    Each connected blob of the mask is handled in a small window of the picture, which is what keeps this fast.
    """
    outlines, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for outline in outlines:
        left, top, width, height = cv2.boundingRect(outline)
        if width * height < MIN_REGION_PIXELS:
            continue
        window = (slice(top, top + height), slice(left, left + width))
        blob = np.zeros((height, width), np.uint8)
        cv2.drawContours(blob, [outline], 0, (1,), cv2.FILLED, offset=(-left, -top))
        labels = label_regions(frame, blob.view(bool) & mask[window], noise, window)
        pixel_counts = np.bincount(labels.ravel())
        # The label 0 is for what lies outside the mask.
        pixel_counts[0] = 0
        for label in np.flatnonzero(pixel_counts >= MIN_REGION_PIXELS):
            yield _region_from_mask(frame, labels == label, window, noise)


def label_regions(frame: Frame, mask: Array, noise: float, window: Window = WHOLE_PICTURE) -> Array:
    """Return the number of each pixel's region in the window, or 0 outside `mask`, which is of the window's size."""
    depth = frame.depth[window]
    colors = color_features(frame.rgb[window])
    jump = depth * (JUMP_PIXEL_WIDTHS / frame.intrinsics.fx + JUMP_SIGMAS * noise * depth)

    # On a grid of twice the size, each cell between two pixels is a link that says whether they are joined.
    grid = np.zeros((2 * depth.shape[0] - 1, 2 * depth.shape[1] - 1), np.uint8)
    grid[::2, ::2] = mask
    # Each entry has a view of the links in one direction, and the slices of the pixels on their two sides.
    directions = [
        (grid[::2, 1::2], np.s_[..., :-1], np.s_[..., 1:]),
        (grid[1::2, ::2], np.s_[..., :-1, :], np.s_[..., 1:, :]),
    ]
    color_edges = np.zeros(depth.shape, np.float32)
    continuities = []
    for links, first, second in directions:
        is_continuous = mask[first] & mask[second] & (abs(depth[first] - depth[second]) < jump[first])
        is_joined = is_continuous & is_same_color(colors[first], colors[second])
        links[:] = is_joined
        color_edges[first] += is_continuous & ~is_joined
        continuities.append(is_continuous)

    is_printed = _find_print(color_edges, depth, frame.intrinsics.fx)
    if is_printed is not None:
        for (links, first, second), is_continuous in zip(directions, continuities, strict=True):
            links |= is_continuous & is_printed[first] & is_printed[second]
    _, grid_labels = cv2.connectedComponents(grid, connectivity=4)
    labels: Array = grid_labels[::2, ::2]
    return labels


def _find_print(color_edges: Array, depth: Array, focal_length: float) -> Array | None:
    """Return the pixels at which a change of colour is only print on a surface, or None if there are none.

    Two plain objects meet in a line or two, whereas print has many. Where an object stands on another there is a
    concave crease, which is never taken for print. `color_edges` counts, for each pixel, the changes of colour to its
    right and below it that have no jump in depth. `focal_length` is in pixels.
    """
    window_size = (PRINT_WINDOW, PRINT_WINDOW)
    edge_counts = cv2.boxFilter(color_edges, -1, window_size, normalize=False, borderType=cv2.BORDER_CONSTANT)
    has_many_edges = edge_counts > PRINT_LINES * PRINT_WINDOW
    if not has_many_edges.any():
        return None
    finite_depth = np.nan_to_num(depth).astype(np.float32)
    bend_across = cv2.filter2D(finite_depth, -1, _SECOND_DIFFERENCE)
    bend_down = cv2.filter2D(finite_depth, -1, _SECOND_DIFFERENCE.T)
    is_crease = np.minimum(bend_across, bend_down) < -CREASE_PIXEL_WIDTHS * depth / focal_length
    is_near_many_edges = cv2.dilate(has_many_edges.view(np.uint8), np.ones(window_size, np.uint8)).view(bool)
    is_near_crease = cv2.dilate(is_crease.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    is_printed: Array = is_near_many_edges & ~is_near_crease
    return is_printed


def _region_from_mask(frame: Frame, mask: Array, window: Window, noise: float) -> ImageRegion:
    """Return the region for a mask of the window's size, with its depth smoothed if that is noisy."""
    rows, columns = np.nonzero(mask)
    depths = frame.depth[window][rows, columns]
    mean_depth = float(depths.mean())
    point_noise = noise * mean_depth**2
    if point_noise > SMOOTHING_NOISE:
        # Blurring the depth and the mask together, and then dividing, averages over this region's pixels alone.
        layers = np.zeros((*mask.shape, 2), np.float32)
        layers[rows, columns, 0] = depths
        layers[rows, columns, 1] = 1.0
        blurred = cv2.GaussianBlur(layers, (0, 0), SMOOTHING_PIXELS, borderType=cv2.BORDER_CONSTANT)[rows, columns]
        depths = blurred[:, 0] / blurred[:, 1]
        # The smoothing is taken to halve the error.
        point_noise /= 2
    u = columns + window[1].start
    v = rows + window[0].start
    return ImageRegion(u, v, frame.deproject(u, v, depths), mean_depth / frame.intrinsics.fx, point_noise)
