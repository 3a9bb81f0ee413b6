"""This module degrades a perfect depth image in the ways that a structured-light or stereo depth camera does.

Such a camera measures disparity, which is proportional to the inverse of the depth. So its errors are added to that
inverse, and in metres they grow with the square of the range. The sizes below were measured on bare tables in public
pictures from a Kinect, an Xtion and a RealSense. Little of their error is independent from pixel to pixel, so averaging
removes little of it.
"""

import math

import cv2
import numpy as np

from capgym.robots.pose import Array

ERROR_LAYERS = ((1, 0.0003), (4, 0.0012), (16, 0.0012), (96, 0.0015))
"""The error is a sum of grain, ripple, swell and warp. Each has a width in pixels, and metres of deviation at 1 m."""
DISPARITY_STEP = 0.002
"""Disparity comes in steps, which are this many metres of depth apart at a range of 1 m."""
TYPICAL_ERROR = math.sqrt(sum(deviation**2 for _, deviation in ERROR_LAYERS) + DISPARITY_STEP**2 / 12)
"""This is the standard deviation of all that together, in metres at a range of 1 m."""
DEPTH_RESOLUTION = 0.001
"""Depth is reported in whole millimetres."""
BASELINE = 0.05
"""The projector is this many metres to the right of the lens. What it cannot light is a shadow with no depth."""
SHADOW_PIXELS = 1.0
"""A pixel is in shadow if something nearer covers it by more than this many pixels, as the projector sees them."""
EDGE_JUMP = 0.015
"""A step in depth of more than this many metres is an edge, where matching often fails."""
RAGGED_PIXELS = 0.45
"""An edge wanders about its place in the colour picture with this standard deviation, in pixels."""
RAGGED_WIDTH = 4
"""It wanders smoothly over about this many pixels."""
EDGE_HOLE_PROBABILITY = 0.25
"""A pixel at an edge has no depth with this probability."""
FLYING_PROBABILITY = 0.1
"""With this probability it is a flying pixel, whose depth lies anywhere between those of the edge's two sides."""
SPECK_PROBABILITY = 0.005
"""A small square of pixels anywhere in the image has no depth with this probability."""
SPECK_PIXELS = 3
"""Such a square has sides of this many pixels."""


def add_depth_noise(depth: Array, focal_length: float, level: float, rng: np.random.Generator) -> Array:
    """Return a noisy, read-only copy of a depth image. `level` scales every flaw, and `focal_length` is in pixels."""
    is_shadow = _projector_shadow(depth, focal_length * BASELINE * min(level, 1.0))
    inverse_depth = 1 / _with_flawed_edges(depth, level, rng)
    for width, deviation in ERROR_LAYERS:
        inverse_depth += level * deviation * _smooth_noise(depth, width, rng)
    step = level * DISPARITY_STEP
    steps = np.round(inverse_depth / step)
    # Noise can take the disparity of something very far away down to nothing.
    steps[steps <= 0] = np.nan
    noisy: Array = np.round(1 / (steps * step) / DEPTH_RESOLUTION) * DEPTH_RESOLUTION

    coarse_specks = rng.random(_grid_shape(depth, SPECK_PIXELS)) < SPECK_PROBABILITY * level
    specks = cv2.resize(coarse_specks.astype(np.uint8), depth.shape[::-1], interpolation=cv2.INTER_NEAREST)
    noisy[is_shadow | (specks > 0)] = np.nan
    noisy.flags.writeable = False
    return noisy


def _projector_shadow(depth: Array, disparity_at_one_metre: float) -> Array:
    """Return the mask of the pixels that something to their right hides from the projector."""
    columns = np.arange(depth.shape[1], dtype=np.float32)
    projector_columns = columns - disparity_at_one_metre / depth
    leftmost_so_far = np.fmin.accumulate(projector_columns[:, ::-1], axis=1)[:, ::-1]
    is_shadow: Array = projector_columns > leftmost_so_far + SHADOW_PIXELS
    return is_shadow


def _with_flawed_edges(depth: Array, level: float, rng: np.random.Generator) -> Array:
    """Return a copy of the depth in which edges are ragged, and have holes and flying pixels."""
    height, width = depth.shape
    known_depth = np.nan_to_num(depth)
    nearer = cv2.erode(known_depth, np.ones((3, 3), np.uint8))
    farther = cv2.dilate(known_depth, np.ones((3, 3), np.uint8))
    rows, columns = np.nonzero((farther - nearer > EDGE_JUMP) & (nearer > 0))

    row_shifts, column_shifts = (
        np.rint(level * RAGGED_PIXELS * _smooth_noise(depth, RAGGED_WIDTH, rng)[rows, columns]).astype(np.intp)
        for _ in range(2)
    )
    edge_depths = depth[(rows + row_shifts).clip(0, height - 1), (columns + column_shifts).clip(0, width - 1)]
    is_flying = rng.random(len(rows)) < FLYING_PROBABILITY * level
    edge_depths[is_flying] = rng.uniform(nearer[rows, columns], farther[rows, columns])[is_flying]
    edge_depths[rng.random(len(rows)) < EDGE_HOLE_PROBABILITY * level] = np.nan
    flawed = depth.copy()
    flawed[rows, columns] = edge_depths
    return flawed


def _smooth_noise(image: Array, cell_pixels: int, rng: np.random.Generator) -> Array:
    """Return noise of the image's shape, with a deviation of about 1, that varies smoothly over this many pixels."""
    coarse = rng.standard_normal(_grid_shape(image, cell_pixels), np.float32)
    return cv2.resize(coarse, image.shape[::-1], interpolation=cv2.INTER_CUBIC)


def _grid_shape(image: Array, cell_pixels: int) -> tuple[int, int]:
    """Return how many rows and columns of square cells of this size it takes to cover an image."""
    height, width = image.shape
    return math.ceil(height / cell_pixels), math.ceil(width / cell_pixels)
