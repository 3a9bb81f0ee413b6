"""This module names colours, and tells a change of colour from a mere change of lighting."""

import colorsys

import numpy as np

from capgym.robots.pose import Array

HUE_WORDS = (
    (14, "red"),
    (42, "orange"),
    (72, "yellow"),
    (165, "green"),
    (200, "cyan"),
    (255, "blue"),
    (300, "purple"),
    (345, "pink"),
    (361, "red"),
)
"""Each word names the hues from the number in the entry before it up to its own, in degrees."""
COLOR_WORDS = frozenset({"black", "white", "gray", "brown", *(word for _, word in HUE_WORDS)})

# Saturation and value are those of HSV, and run from 0 to 1.
BLACK_VALUE = 0.16
"""Any colour with a lower value is black."""
BROWN_VALUE = 0.55
"""An orange with a lower value is brown."""
LIGHT_VALUE = 0.6
"""Above this value, a gray is white and a pale red is pink."""
GRAY_SATURATION = 0.2
"""A colour with less saturation is white, gray or black."""
PALE_SATURATION = 0.5
"""A red with less saturation is pale."""

CHROMATICITY_STEP = 0.1
"""Two colours differ if their shares of red, green and blue differ by this much in all."""
MAX_SHADE_RATIO = 2.0
"""Light alone makes one face of an object at most this many times as bright as another."""
DARK_OFFSET = 8.0
"""This is added to each 8-bit channel, since the chromaticity of a nearly black pixel is noise."""


def color_word(pixels: Array) -> str:
    """Return the colour's name for N x 3 8-bit RGB pixels, judged by the one at the 80th percentile of brightness."""
    brightness = pixels.sum(axis=1, dtype=np.int32)
    rank = len(pixels) * 4 // 5
    well_lit_pixel = pixels[np.argpartition(brightness, rank)[rank]]
    hue, saturation, value = colorsys.rgb_to_hsv(*(well_lit_pixel / 255).tolist())
    if value < BLACK_VALUE:
        return "black"
    if saturation < GRAY_SATURATION:
        return "white" if value > LIGHT_VALUE else "gray"
    word = next(word for hue_limit, word in HUE_WORDS if hue * 360 < hue_limit)
    if word == "orange" and value < BROWN_VALUE:
        return "brown"
    if word == "red" and saturation < PALE_SATURATION and value > LIGHT_VALUE:
        return "pink"
    return word


def color_features(rgb: Array) -> Array:
    """Return four planes, along a new first axis: the shares of red, green and blue, and the log of the brightness."""
    planes = np.moveaxis(rgb, -1, 0).astype(np.float32, order="C") + DARK_OFFSET
    brightness = planes.sum(axis=0, keepdims=True)
    return np.concatenate([planes / brightness, np.log(brightness)])


def is_same_color(first: Array, second: Array) -> Array:
    """Return where two sets of `color_features` could be one colour under different light."""
    change = abs(first - second)
    is_same: Array = (change[0] + change[1] + change[2] < CHROMATICITY_STEP) & (change[3] < np.log(MAX_SHADE_RATIO))
    return is_same
