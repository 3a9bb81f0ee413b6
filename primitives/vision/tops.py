"""This module finds the height of a region's top, and tells a flat top from a rounded one or a mere side.

A region is a set of pixels with their points, in metres in the base frame. Its `spacing` is the width that one pixel
covers there, and its `noise` is the standard deviation of a point's error.
"""

import numpy as np

from capgym.primitives.vision.regions import NEGLIGIBLE_POINT_NOISE, ImageRegion
from capgym.primitives.vision.support import median, quantile
from capgym.robots.pose import Array

FLATNESS_TOLERANCE = 0.0007
"""A point is on a flat top if its height is off by less than this many metres plus `FLATNESS_SIGMAS` of the noise."""
FLATNESS_SIGMAS = 2.5
MIN_FLAT_SHARE = 0.04
"""At least this share of a region's points must lie at its highest level for that to be a flat top."""
MIN_DENSITY_RATIO = 1.5
"""A flat top has at least this many times as many points as a band of the same thickness below it."""


def find_top(region: ImageRegion, stray_share: float = 0.01) -> tuple[float, Array | None]:
    """Return the z of the region's top, and a mask of the points on it. The mask is None if the top is not flat.

    Args:
        region: The pixels and points of an object, or of a part of one.
        stray_share: The share of the points that may lie higher than the top, as noise.
    """
    heights = region.points[:, 2]
    tolerance = FLATNESS_TOLERANCE + FLATNESS_SIGMAS * region.noise
    highest = quantile(heights, 1 - stray_share)
    top_height = median(heights[heights > highest - 2 * tolerance])
    on_top = abs(heights - top_height) < tolerance

    # A side has points at every height, a row of pixels apart. A top has far more at one height than lie in a band
    # below it. Two bands are tried, since one of them may hold a neighbour's top.
    half_band = max(tolerance, region.spacing)

    def points_in_band(half_bands_down: int) -> int:
        return int(np.count_nonzero(abs(heights - top_height + half_bands_down * half_band) < half_band))

    is_large = np.count_nonzero(on_top) >= MIN_FLAT_SHARE * len(region)
    is_dense = points_in_band(0) >= MIN_DENSITY_RATIO * min(points_in_band(2), points_in_band(6))
    if is_large and is_dense:
        return top_height, on_top
    # The very highest of noisy points would lie above the true top.
    if region.noise > NEGLIGIBLE_POINT_NOISE:
        return highest, None
    return float(heights.max()), None
