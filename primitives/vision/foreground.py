"""This module finds the pixels that stand out from a support, such as the table, by their height and their colour.

With exact depth, height alone decides. A real camera makes a bare table look rough, so there a pixel of the table's own
colour has to be higher before it counts, and one of another colour less high.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from capgym.primitives.vision.colors import color_distance, color_features, is_same_color
from capgym.primitives.vision.depth_cleaning import CleanDepth
from capgym.primitives.vision.pieces import depth_within, footprint_of
from capgym.primitives.vision.regions import MIN_REGION_PIXELS, ImageRegion, region_at
from capgym.primitives.vision.support import SupportPlane
from capgym.robots.camera import Window
from capgym.robots.pose import Array

MIN_HEIGHT = 0.003
"""Nothing that is lower than this many metres is an object."""
SURE_SIGMAS = 5.0
"""A pixel of any colour stands out if it is higher than that by this many standard deviations of the noise."""
COLORED_SIGMAS = 1.0
"""One that is not of the support's colour needs only this many."""
GAP_PIXELS = 7
"""A gap of fewer pixels than this in a container's outline is only missing depth."""
COLOR_STRIDE = 8
"""The support's colour is sampled at every so many pixels."""
COLOR_WIDTH = 5.0
"""Its colour at a place is a mean over a Gaussian of this many samples, since the light varies across it."""


@dataclass(frozen=True, eq=False)
class Foreground:
    """This compares the pixels of a frame with one support's plane."""

    clean: CleanDepth
    support: SupportPlane

    @cached_property
    def heights(self) -> Array:
        """Return each pixel's height above the plane, in metres."""
        heights = self.clean.frame.distances_along(self.support.normal)
        heights -= self.support.offset
        return heights

    def raised_mask(self) -> Array:
        """Return the mask of the pixels that lie above the support by more than the depth's noise could explain."""
        if not self.clean.blur:
            return self.heights > MIN_HEIGHT
        frame = self.clean.frame
        # A depth is off by noise * depth², and camera_height / depth of that error is in the height.
        camera_height = abs(self.support.height_of(frame.pose.position))
        sigmas = (self.heights - MIN_HEIGHT) / (self.clean.noise * camera_height * frame.depth + 1e-9)
        mask: Array = sigmas > SURE_SIGMAS
        rows, columns = np.nonzero((sigmas > COLORED_SIGMAS) & ~mask)
        mask[rows, columns] = ~self.has_support_color(columns, rows)
        return mask

    def has_support_color(self, u: Array, v: Array) -> Array:
        """Return whether each of these pixels is of the colour that the bare support has near it."""
        return is_same_color(color_features(self.clean.frame.rgb[v, u]), color_features(self._support_color_at(u, v)))

    def with_floor(self, region: ImageRegion, is_bowl: bool) -> ImageRegion:
        """Return a container's region with its floor added, if that is too thin to stand out by its height.

        A floor is what the region encloses in the support's plane. What shows through a ring is the support itself,
        and the two are told apart by their colours. A bowl's ring is closed even if its near rim does not show.
        """
        frame = self.clean.frame
        mask, window = region.mask(frame, GAP_PIXELS)
        closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((GAP_PIXELS, GAP_PIXELS), np.uint8))
        outlines, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if is_bowl:
            outlines = [cv2.convexHull(np.concatenate(outlines))]
        filled = cv2.drawContours(np.zeros_like(mask), outlines, -1, (1,), cv2.FILLED)
        rows, columns = np.nonzero((filled > mask) & self._is_low(window))
        if len(rows) < MIN_REGION_PIXELS:
            return region
        floor = region_at(frame, columns + window[1].start, rows + window[0].start, self.clean.noise)
        floor = floor.select(depth_within(footprint_of(region.points), floor.points) > 0)
        if len(floor) < MIN_REGION_PIXELS:
            return region
        floor_color = _median_color(frame.rgb[floor.v, floor.u])
        wall_color = _median_color(frame.rgb[region.v, region.u])
        support_color = _median_color(self._support_color_at(floor.u, floor.v))
        is_like_wall = color_distance(floor_color, wall_color) < color_distance(floor_color, support_color)
        if is_like_wall or not is_same_color(floor_color, support_color):
            return region.joined([floor])
        return region

    def _support_color_at(self, u: Array, v: Array) -> Array:
        return np.asarray(self._support_colors[v // COLOR_STRIDE, u // COLOR_STRIDE])

    def _is_low(self, window: Window) -> Array:
        """Return the mask of the window's pixels that lie in the support's plane, give or take the noise."""
        is_low: Array = abs(self.heights[window]) < MIN_HEIGHT + SURE_SIGMAS * self.clean.noise
        return is_low

    @cached_property
    def _support_colors(self) -> Array:
        """Return a small RGB picture of the bare support, filled in under whatever covers it."""
        samples = (slice(None, None, COLOR_STRIDE), slice(None, None, COLOR_STRIDE))
        is_bare = self._is_low(samples)
        colors = self.clean.frame.rgb[samples].astype(np.float32)
        if not is_bare.any():
            return colors
        layers = np.dstack([colors, np.ones(is_bare.shape, np.float32)]) * is_bare[..., None]
        blurred = cv2.GaussianBlur(layers, (0, 0), COLOR_WIDTH) + 1e-3 * layers[is_bare].mean(axis=0)
        return np.asarray(blurred[..., :3] / blurred[..., 3:])


def _median_color(pixels: Array) -> Array:
    """Return the median `color_features` of N x 3 RGB pixels."""
    return np.asarray(np.median(color_features(pixels), axis=1))
