"""Naming colours, and telling a change of colour from a change of shade."""

import colorsys

import numpy as np

from capgym.robots.pose import Array

HUES = (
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
"""The hue, in degrees, below which each word applies."""
COLOR_WORDS = frozenset({"black", "white", "gray", "brown", *(word for _, word in HUES)})
COLORLESS = 0.2
"""Saturation under which a colour is white, gray or black."""
TINT_STEP = 0.1
"""The summed change in the shares of red, green and blue that marks a new colour."""
SHADE_RATIO = 2.0
"""Light alone makes one face of an object at most this many times as bright as another."""
DARKNESS = 8.0
"""Added to each channel, since the tint of a nearly black pixel is noise."""


def color_word(pixels: Array) -> str:
    """The word for N x 3 RGB pixels, judged by their best-lit ones."""
    brightness = pixels.sum(axis=1, dtype=np.int32)
    rank = len(pixels) * 4 // 5
    hue, saturation, value = colorsys.rgb_to_hsv(*(pixels[np.argpartition(brightness, rank)[rank]] / 255).tolist())
    if value < 0.16:
        return "black"
    if saturation < COLORLESS:
        return "white" if value > 0.6 else "gray"
    word = next(word for limit, word in HUES if hue * 360 < limit)
    if word == "orange" and value < 0.55:
        return "brown"
    return "pink" if word == "red" and saturation < 0.5 and value > 0.6 else word


def tints(rgb: Array) -> Array:
    """The shares of red, green and blue, and the log of the brightness, as four planes."""
    planes = np.moveaxis(rgb, -1, 0).astype(np.float32, order="C") + DARKNESS
    total = planes.sum(axis=0, keepdims=True)
    return np.concatenate([planes / total, np.log(total)])


def alike(first: Array, second: Array) -> Array:
    """Where two sets of `tints` could be one colour under different light."""
    change = abs(first - second)
    same: Array = (change[0] + change[1] + change[2] < TINT_STEP) & (change[3] < np.log(SHADE_RATIO))
    return same
