"""Cutting a picture into regions of one colour, or one printed surface, with no jump in depth."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from capgym.primitives.vision.colors import alike, tints
from capgym.robots.camera import WHOLE, Frame, Window
from capgym.robots.pose import Array

EMPTY, HIDDEN = 1, -1
JUMP_PIXELS = 6.0
"""A step in depth of this many pixel widths is an edge, and not a surface seen at a slant."""
JUMP_SIGMAS = 4.0
MIN_PIXELS = 12
NOISY = 2e-4
"""Metres of depth noise above which a region is smoothed before it is measured."""
SMOOTHING_PIXELS = 1.3
PRINT_WINDOW, PRINT_LINES = 11, 3.0
"""Pixels a side, and how many edges of that length within it make a pattern."""
CREASE = 1.0
"""Pixel widths by which the depth bends, over two pixels to each side, in a hollow edge."""
_BEND = np.array([[1, 0, -2, 0, 1]], np.float32)


@dataclass(frozen=True, eq=False)
class ImageRegion:
    """Pixels that belong together, with their points."""

    u: Array
    v: Array
    points: Array
    spacing: float
    """Metres from one pixel to the next."""
    noise: float
    """Metres of error left in a point."""

    def select(self, chosen: Array) -> "ImageRegion":
        return ImageRegion(self.u[chosen], self.v[chosen], self.points[chosen], self.spacing, self.noise)

    def joined(self, other: "ImageRegion") -> "ImageRegion":
        u, v, points = (
            np.concatenate(pair) for pair in ((self.u, other.u), (self.v, other.v), (self.points, other.points))
        )
        return ImageRegion(u, v, points, self.spacing, self.noise)

    def __len__(self) -> int:
        return len(self.u)


def sight(frame: Frame, points: Array, near: ImageRegion) -> Array:
    """EMPTY for a point that the camera sees past, HIDDEN for one behind something, and otherwise 0.

    `near` gives the tolerance.
    """
    u, v, depth = np.moveaxis(frame.project(points), -1, 0)
    rows, columns = (
        np.rint(pixel).clip(0, side - 1).astype(np.intp) for pixel, side in zip((v, u), frame.depth.shape, strict=True)
    )
    beyond, tolerance = frame.depth[rows, columns] - depth, 2 * near.spacing + 6 * near.noise
    return np.where(beyond > tolerance, EMPTY, np.where(beyond < -tolerance, HIDDEN, 0))


def label_regions(frame: Frame, mask: Array, noise: float, window: Window = WHOLE) -> Array:
    """A label for each pixel of the window; 0 outside `mask`, which is the window's size."""
    depth, colors = frame.depth[window], tints(frame.rgb[window])
    jump = depth * (JUMP_PIXELS / frame.intrinsics.fx + JUMP_SIGMAS * noise * depth)
    # On a grid of twice the size, the cells between pixels say whether the two are joined.
    grid = np.zeros((2 * depth.shape[0] - 1, 2 * depth.shape[1] - 1), np.uint8)
    grid[::2, ::2] = mask
    edges, links = np.zeros(depth.shape, np.float32), []
    for cells, one, other in (
        (grid[::2, 1::2], np.s_[..., :-1], np.s_[..., 1:]),
        (grid[1::2, ::2], np.s_[..., :-1, :], np.s_[..., 1:, :]),
    ):
        smooth = mask[one] & mask[other] & (abs(depth[one] - depth[other]) < jump[one])
        cells[:] = plain = smooth & alike(colors[one], colors[other])
        edges[one] += smooth & ~plain
        links.append((cells, smooth, one, other))
    if (printed := _printed(edges, depth, frame.intrinsics.fx)) is not None:
        for cells, smooth, one, other in links:
            cells |= smooth & printed[one] & printed[other]
    labels: Array = cv2.connectedComponents(grid, connectivity=4)[1][::2, ::2]
    return labels


def _printed(edges: Array, depth: Array, focal: float) -> Array | None:
    """The pixels at which a change of colour is print on a surface; None if there are none.

    Two plain objects meet in a line or two, and print has many. Where an object stands on another there is a crease.
    """
    busy = (
        cv2.boxFilter(edges, -1, (PRINT_WINDOW,) * 2, normalize=False, borderType=cv2.BORDER_CONSTANT)
        > PRINT_LINES * PRINT_WINDOW
    )
    if not busy.any():
        return None
    steps = np.nan_to_num(depth).astype(np.float32)
    bends = [cv2.filter2D(steps, -1, kernel) for kernel in (_BEND, _BEND.T)]
    creases = np.minimum(*bends) < -CREASE * depth / focal
    near, wide = np.ones((3, 3), np.uint8), np.ones((PRINT_WINDOW,) * 2, np.uint8)
    printed: Array = cv2.dilate(busy.view(np.uint8), wide).view(bool) & ~cv2.dilate(creases.view(np.uint8), near).view(
        bool
    )
    return printed


def find_parts(frame: Frame, mask: Array, noise: float) -> Iterator[ImageRegion]:
    """The regions of `mask`. Each blob is handled in its own small window, which is what keeps this fast."""
    for outline in cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        if width * height < MIN_PIXELS:
            continue
        window = (slice(top, top + height), slice(left, left + width))
        blob = cv2.drawContours(
            np.zeros((height, width), np.uint8), [outline], 0, (1,), cv2.FILLED, offset=(-left, -top)
        )
        labels = label_regions(frame, blob.view(bool) & mask[window], noise, window)
        for label in np.flatnonzero(np.bincount(labels.ravel())[1:] >= MIN_PIXELS) + 1:
            yield _part(frame, labels == label, window, noise)


def _part(frame: Frame, region: Array, window: Window, noise: float) -> ImageRegion:
    v, u = np.nonzero(region)
    depth = frame.depth[window][v, u]
    distance = float(depth.mean())
    error = noise * distance**2
    if error > NOISY:
        layers = np.zeros((*region.shape, 2), np.float32)
        layers[v, u, 0], layers[v, u, 1] = depth, 1.0
        blurred = cv2.GaussianBlur(layers, (0, 0), SMOOTHING_PIXELS, borderType=cv2.BORDER_CONSTANT)[v, u]
        depth, error = blurred[:, 0] / blurred[:, 1], error / 2
    u, v = u + window[1].start, v + window[0].start
    return ImageRegion(u, v, frame.deproject(u, v, depth), distance / frame.intrinsics.fx, error)
