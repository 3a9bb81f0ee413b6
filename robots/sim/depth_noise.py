"""What a stereo depth camera does to a perfect depth image."""

import cv2
import numpy as np

from capgym.robots.pose import Array

GRAIN = 0.002
"""Metres of independent error in each pixel, at 1 m. Stereo error grows with the square of the range."""
RIPPLE = 0.001
"""Metres, at 1 m, of error that neighbouring pixels share, so that averaging does not remove it."""
RIPPLE_PIXELS = 8
EDGE_JUMP = 0.015
"""A step in depth this large, in metres, is an edge, where matching often fails."""
EDGE_HOLES = 0.4
SPECKLE_HOLES = 0.015
SPECKLE_PIXELS = 3
STEP = 0.001
"""Depth is reported in whole millimetres."""


def add_depth_noise(depth: Array, level: float, rng: np.random.Generator) -> Array:
    """Range-dependent noise, holes at edges and in specks, and rounding. `level` scales noise and holes."""
    height, width = depth.shape

    def coarse(pixels: int) -> tuple[int, int]:
        return -(-height // pixels), -(-width // pixels)

    ripple = cv2.resize(
        rng.standard_normal(coarse(RIPPLE_PIXELS), np.float32), (width, height), interpolation=cv2.INTER_CUBIC
    )
    error = rng.standard_normal(depth.shape, np.float32) * GRAIN + ripple * RIPPLE
    noisy: Array = np.round((depth + error * level * depth * depth) / STEP) * STEP

    edges = cv2.morphologyEx(np.nan_to_num(depth), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > EDGE_JUMP
    noisy[edges & (rng.random(depth.shape, np.float32) < EDGE_HOLES * level)] = np.nan
    specks = (rng.random(coarse(SPECKLE_PIXELS)) < SPECKLE_HOLES * level).astype(np.uint8)
    noisy[cv2.resize(specks, (width, height), interpolation=cv2.INTER_NEAREST) > 0] = np.nan
    noisy.flags.writeable = False
    return noisy
