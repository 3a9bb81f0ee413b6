"""This module degrades a perfect depth image in the ways that a stereo depth camera does.

It adds noise that grows with the square of the range, rounds the depths, and leaves holes (NaN) at the edges of objects
and in small specks.
"""

import math

import cv2
import numpy as np

from capgym.robots.pose import Array

PIXEL_NOISE = 0.002
"""Each pixel has an independent error with this standard deviation in metres, at a range of 1 m."""
RIPPLE = 0.001
"""Neighbouring pixels share an error of this many metres at a range of 1 m, which averaging does not remove."""
RIPPLE_PIXELS = 8
"""That shared error varies smoothly over about this many pixels."""
EDGE_JUMP = 0.015
"""A step in depth of more than this many metres is an edge, where stereo matching often fails."""
EDGE_HOLE_PROBABILITY = 0.4
"""A pixel at an edge has no depth with this probability."""
SPECK_PROBABILITY = 0.015
"""A small square of pixels anywhere in the image has no depth with this probability."""
SPECK_PIXELS = 3
"""Such a square has sides of this many pixels."""
DEPTH_RESOLUTION = 0.001
"""Depth is reported in multiples of this many metres, which is in whole millimetres."""


def add_depth_noise(depth: Array, level: float, rng: np.random.Generator) -> Array:
    """Return a noisy, read-only copy of a depth image. `level` scales both the noise and the chance of holes."""
    height, width = depth.shape

    coarse_ripple = rng.standard_normal(_grid_shape(depth, RIPPLE_PIXELS), np.float32)
    ripple = cv2.resize(coarse_ripple, (width, height), interpolation=cv2.INTER_CUBIC)
    error_at_one_metre = rng.standard_normal(depth.shape, np.float32) * PIXEL_NOISE + ripple * RIPPLE
    measured = depth + error_at_one_metre * level * depth * depth
    noisy: Array = np.round(measured / DEPTH_RESOLUTION) * DEPTH_RESOLUTION

    depth_jumps = cv2.morphologyEx(np.nan_to_num(depth), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    is_edge = depth_jumps > EDGE_JUMP
    fails_to_match = rng.random(depth.shape, np.float32) < EDGE_HOLE_PROBABILITY * level
    noisy[is_edge & fails_to_match] = np.nan

    coarse_specks = rng.random(_grid_shape(depth, SPECK_PIXELS)) < SPECK_PROBABILITY * level
    specks = cv2.resize(coarse_specks.astype(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    noisy[specks > 0] = np.nan
    noisy.flags.writeable = False
    return noisy


def _grid_shape(image: Array, cell_pixels: int) -> tuple[int, int]:
    """Return how many rows and columns of square cells of this size it takes to cover an image."""
    height, width = image.shape
    return math.ceil(height / cell_pixels), math.ceil(width / cell_pixels)
