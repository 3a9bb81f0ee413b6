"""This module measures a depth image's flaws on the table, which is known to be flat, and reduces them.

Depth cameras measure disparity, which is proportional to the inverse of the depth. So the work is done on that inverse,
in which the noise is the same at every range and a plane is linear. An error of `noise` in it is one of
`noise * depth²` metres in the depth.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from capgym.primitives.vision.support import NEGLIGIBLE_NOISE, SIGMAS_PER_MEDIAN, SupportPlane, median
from capgym.robots.camera import Frame
from capgym.robots.pose import Array

TABLE_SIGMAS = 3.0
"""A pixel may be the table's if it is within this many standard deviations of the noise from it."""
MIN_TABLE_SHARE = 0.01
"""The flaws are measured on the table if it fills this share of the picture."""
WARP_STRIDE = 8
"""The warp is fitted to every so many pixels of a picture that is `USUAL_WIDTH` wide."""
USUAL_WIDTH = 640
WARP_WIDTHS = (12.0, 4.0, 4.0)
"""The warp is fitted again and again, with a Gaussian that is this many samples wide, to the inliers of the last."""
SMOOTHING_CHOICES = (1.0, 1.5, 2.0, 3.0, 4.0)
"""The depth is smoothed by the narrowest of these Gaussians, in pixels, that leaves the table looking flat."""
MAX_FALSE_BEND = math.radians(8)
"""The table looks flat if its normal seems to bend by less than this, as a standard deviation."""
MAX_SMOOTHING = 0.004
"""Smoothing is no wider than this many metres, since more would blur small objects away."""
EDGE_SIGMAS = 2.5
"""Smoothing stops at a step of about this many deviations of the noise."""
TILE_PIXELS = 160
"""The false bend is measured in a square of this many pixels a side."""
SPECK_PIXELS = 5
"""A hole in the depth is filled if it is narrower than this many pixels, and lies within one surface."""


@dataclass(frozen=True, eq=False)
class CleanDepth:
    """This is a frame whose depth has been unwarped and smoothed, with the measure of the flaws that are left.

    Attributes:
        frame: The frame. Its smallest holes are filled.
        noise: The standard deviation of its depth at 1 m, in metres.
        blur: The standard deviation of the smoothing, in pixels. It is 0 for exact depth.
        false_bend: The standard deviation, in radians, by which a flat surface at 1 m still seems to bend.
    """

    frame: Frame
    noise: float = 0.0
    blur: float = 0.0
    false_bend: float = 0.0


def bend_reach(blur: float) -> int:
    """Return how many pixels to each side of a point the normals are compared, in depth that has this blur."""
    return max(round(1.25 * blur), 1) + 1


def clean_depth(frame: Frame, support: SupportPlane) -> CleanDepth:
    """Take the table's warp out of a frame's depth, and smooth it as much as the noise on the table calls for."""
    if support.noise <= NEGLIGIBLE_NOISE:
        return CleanDepth(frame)
    inverse_depth = 1 / frame.depth
    camera_height = max(abs(support.height_of(frame.pose.position)), 0.01)
    # This is how far each pixel's inverse depth is from that of the table's plane.
    errors = (frame.distances_along(support.normal) - support.offset) * inverse_depth / camera_height
    warp, roughness = _fit_warp(errors, support.noise)
    errors -= warp
    is_table = abs(errors) < TABLE_SIGMAS * roughness
    focal_length = frame.intrinsics.fx
    if np.count_nonzero(is_table) > MIN_TABLE_SHARE * is_table.size:
        typical_depth = median(frame.depth[is_table][::WARP_STRIDE])
        blur, false_bend, noise = _choose_smoothing(errors, is_table, typical_depth, focal_length)
    else:
        # With no table to measure them on, the flaws are taken to be in their usual proportions.
        warp = np.zeros_like(warp)
        roughness = support.noise
        typical_depth = float(np.nanmedian(frame.depth[::WARP_STRIDE]))
        blur = 2.0
        false_bend = 0.2 * roughness * focal_length
        noise = 0.8 * roughness
    # A slanted surface changes by about one pixel's width in each pixel, which must not count as a step.
    step = EDGE_SIGMAS * roughness + blur / (focal_length * typical_depth)
    filled = _with_specks_filled(np.nan_to_num(inverse_depth - warp), step)
    smoothed = cv2.bilateralFilter(filled, 2 * round(2 * blur) + 1, step, blur)
    smoothed[filled <= 0] = np.nan
    return CleanDepth(replace(frame, depth=1 / smoothed), noise, blur, false_bend)


def _fit_warp(errors: Array, noise: float) -> tuple[Array, float]:
    """Return the smooth part of the table's errors at every pixel, and the standard deviation of the rest.

    Under an object, the warp is a mean of that round it. Far from the table it fades to nothing.
    """
    height, width = errors.shape
    stride = max(WARP_STRIDE * width // USUAL_WIDTH, 1)
    samples = errors[stride // 2 :: stride, stride // 2 :: stride]
    warp = np.zeros(samples.shape, np.float32)
    for gaussian_width in WARP_WIDTHS:
        is_inlier = abs(samples - warp) < TABLE_SIGMAS * noise
        if not is_inlier.any():
            break
        layers = np.dstack([np.where(is_inlier, samples - warp, 0), is_inlier]).astype(np.float32)
        blurred = cv2.GaussianBlur(layers, (0, 0), gaussian_width)
        warp += blurred[..., 0] / (blurred[..., 1] + 0.02)
        noise = max(SIGMAS_PER_MEDIAN * median(abs(samples - warp)[is_inlier]), NEGLIGIBLE_NOISE)
    return cv2.resize(warp, (width, height)), noise


def _choose_smoothing(errors: Array, is_table: Array, depth: float, focal_length: float) -> tuple[float, float, float]:
    """Return the blur to use, and the false bend and the noise that it leaves on the table, both at 1 m."""
    table_counts = cv2.blur(is_table[::4, ::4].astype(np.float32), (TILE_PIXELS // 4, TILE_PIXELS // 4), borderType=0)
    _, _, _, (column, row) = cv2.minMaxLoc(table_counts)
    top = max(4 * row - TILE_PIXELS // 2, 0)
    left = max(4 * column - TILE_PIXELS // 2, 0)
    tile = np.s_[top : top + TILE_PIXELS, left : left + TILE_PIXELS]
    layers = np.dstack([np.where(is_table[tile], errors[tile], 0), is_table[tile]]).astype(np.float32)
    for blur in SMOOTHING_CHOICES:
        blurred = cv2.GaussianBlur(layers, (0, 0), blur)
        smoothed = blurred[..., 0] / (blurred[..., 1] + 1e-6)
        slopes = np.gradient(smoothed, axis=0) * focal_length
        bends = slopes - np.roll(slopes, 2 * bend_reach(blur), axis=0)
        false_bend = SIGMAS_PER_MEDIAN * median(abs(bends[is_table[tile]]))
        if false_bend * depth < MAX_FALSE_BEND or (blur + 0.5) * depth / focal_length > MAX_SMOOTHING:
            break
    return blur, false_bend, SIGMAS_PER_MEDIAN * median(abs(smoothed[is_table[tile]]))


def _with_specks_filled(inverse_depth: Array, step: float) -> Array:
    """Return the inverse depth, in which 0 is unknown, with each tiny hole that has no step across it filled."""
    kernel = np.ones((SPECK_PIXELS, SPECK_PIXELS), np.uint8)
    is_known = inverse_depth > 0
    is_speck = cv2.morphologyEx(is_known.view(np.uint8), cv2.MORPH_CLOSE, kernel).view(bool) & ~is_known
    nearest = cv2.dilate(inverse_depth, kernel)
    farthest = cv2.erode(np.where(is_known, inverse_depth, np.inf), kernel)
    is_speck &= nearest - farthest < 3 * step
    filled = inverse_depth.clip(min=0)
    filled[is_speck] = (nearest[is_speck] + farthest[is_speck]) / 2
    return filled
