"""This module names colours, and tells a change of colour from a mere change of lighting."""

from collections import Counter

import cv2
import numpy as np

from capgym.robots.pose import Array

HUE_WORDS = (
    (14, "red"),
    (40, "orange"),
    (72, "yellow"),
    (165, "green"),
    (200, "cyan"),
    (255, "blue"),
    (300, "purple"),
    (345, "pink"),
    (361, "red"),
)
"""Each word names the hues from the number in the entry before it up to its own, in degrees."""
CHESTNUT_HUE = 7
OLIVE_HUE = 55
CRIMSON_HUE = 336
"""Beyond these hues, a dull dark red is brown, a dark yellow is green, and a deep pink is red."""
COLOR_WORDS = frozenset({"black", "white", "gray", "brown", *(word for _, word in HUE_WORDS)})

# Saturation and value are those of HSV, and run from 0 to 1.
BLACK_VALUE = 0.22
"""A gray with a lower value is black."""
DARKEST_COLOR_VALUE = 0.12
"""So is any colour with a lower value than this."""
BROWN_VALUE = 0.6
"""A colour is dark if it has less than this share of the value of white."""
LIGHT_VALUE = 0.65
"""Above this share of the value of white, a gray is white. Above this value, a pale red is pink."""
DIMMEST_WHITE = 0.7
"""White is taken to have at least this value, since a picture may have nothing white in it."""
GRAY_SATURATION = 0.25
MIN_CHROMA = 0.06
"""A pixel has a hue if it has more saturation than the first, and its saturation times its value exceeds the second."""
PALE_SATURATION = 0.5
DULL_SATURATION = 0.65
"""A colour with less saturation than these is pale, or dull. A pale orange, as of wood or cardboard, is brown."""
MAX_SPECKLE = 0.05
"""If neighbouring pixels typically differ by this share of its value, a thing is speckled gray and not white."""
MINOR_SHARE = 0.12
DARK_VALUE = 0.3
"""A thing may also be called by a colour that this share of it has, and a gray under this value may be called black."""
COLORED_SHARE = 0.2
"""A thing is named by its hue if this share of it has one."""
HUE_WIDTH = 25
"""Hues that are within this many degrees of each other vote together."""
MAX_SAMPLES = 200

CHROMATICITY_STEP = 0.1
"""Two colours differ if their shares of red, green and blue differ by this much in all."""
MAX_SHADE_RATIO = 2.0
"""Light alone makes one face of an object at most this many times as bright as another."""
DARK_OFFSET = 8.0
"""This is added to each 8-bit channel, since the chromaticity of a nearly black pixel is noise."""


def color_word(pixels: Array, white: float = 1.0) -> str:
    """Return what a person would call the colour of N x 3 8-bit RGB pixels, in the order of a picture's rows.

    People name a thing by its strongest hue if a fair share of it has one, whatever print or pale inside it also has.
    They judge a gray against the brightest things round it, and `white` is the value that those have.
    """
    hues, saturations, values, is_colored = _sampled_hsv(pixels)
    # A faint hue may be only the light's, so it counts for less.
    if (is_colored * (saturations / PALE_SATURATION).clip(max=1)).mean() < COLORED_SHARE:
        if np.median(values) < BLACK_VALUE:
            return "black"
        speckle = np.median(abs(np.diff(pixels[:, 1].astype(np.int16)))) / 255 if len(pixels) > 1 else 0.0
        is_even = speckle < MAX_SPECKLE * _well_lit(values)
        return "white" if is_even and _well_lit(values) > LIGHT_VALUE * white else "gray"

    # Hues wrap round at 360 degrees. The commonest is the one with the most colour near it.
    offsets = (hues[is_colored] - np.arange(0, 360, 10)[:, None] + 180) % 360 - 180
    weights = (1 - abs(offsets) / HUE_WIDTH).clip(min=0) * saturations[is_colored]
    commonest = weights.sum(axis=1).argmax()
    is_of_hue = abs(offsets[commonest]) < HUE_WIDTH
    hue = (10 * commonest + np.median(offsets[commonest][is_of_hue])) % 360
    saturation = np.median(saturations[is_colored][is_of_hue])
    value = _well_lit(values[is_colored][is_of_hue])
    if value < DARKEST_COLOR_VALUE:
        return "black"
    return _hue_word(hue, saturation, value, is_dark=value < BROWN_VALUE * white)


def minor_color_words(pixels: Array, white: float) -> set[str]:
    """Return the further colours by which a person might call a thing, as in "the yellow and white mug"."""
    hues, saturations, values, is_colored = _sampled_hsv(pixels)
    counts = Counter(
        _hue_word(hue, saturation, value, is_dark=value < BROWN_VALUE * white)
        for hue, saturation, value in np.column_stack([hues, saturations, values])[is_colored].tolist()
    )
    grays = values[~is_colored]
    counts["black"] = int(np.count_nonzero(grays < DARK_VALUE))
    counts["gray"] = int(np.count_nonzero((grays >= BLACK_VALUE) & (grays < LIGHT_VALUE)))
    counts["white"] = int(np.count_nonzero(grays > LIGHT_VALUE * white))
    return {word for word, count in counts.items() if count > MINOR_SHARE * len(values)}


def _sampled_hsv(pixels: Array) -> tuple[Array, Array, Array, Array]:
    """Return the hues, saturations and values of a sample of RGB pixels, and whether each is more than a gray."""
    pixels = pixels[:: max(len(pixels) // MAX_SAMPLES, 1)]
    hues, saturations, values = cv2.cvtColor(pixels[None] / np.float32(255), cv2.COLOR_RGB2HSV)[0].T
    return hues, saturations, values, (saturations > GRAY_SATURATION) & (saturations * values > MIN_CHROMA)


def _hue_word(hue: float, saturation: float, value: float, is_dark: bool) -> str:
    """Return the name of a colour that has a hue. Some hues go by another name when they are dark or pale."""
    word = next(word for hue_limit, word in HUE_WORDS if hue < hue_limit)
    if word == "orange" and (is_dark or saturation < PALE_SATURATION):
        return "brown"
    if word == "yellow" and hue > OLIVE_HUE and is_dark:
        return "green"
    if word == "pink" and hue > CRIMSON_HUE and (saturation > PALE_SATURATION or value < LIGHT_VALUE):
        return "red"
    if word == "red" and CHESTNUT_HUE < hue < 180 and is_dark and saturation < DULL_SATURATION:
        return "brown"
    if word == "red" and saturation < PALE_SATURATION and value > LIGHT_VALUE:
        return "pink"
    return word


def white_value(rgb: Array) -> float:
    """Return the value, from 0 to 1, that something white would have in a picture's light."""
    values = rgb[::16, ::16].max(axis=2).ravel()
    brightest = np.partition(values, len(values) * 99 // 100)[len(values) * 99 // 100]
    return max(float(brightest) / 255, DIMMEST_WHITE)


def _well_lit(values: Array) -> float:
    """Return the value of a part that is in the light, and yet is no highlight."""
    return float(np.sort(values)[len(values) * 4 // 5])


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


def color_distance(first: Array, second: Array) -> float:
    """Return how different two `color_features` are, where 1 is about as much as lighting could explain."""
    change = abs(first - second)
    return float(change[:3].sum() / CHROMATICITY_STEP + change[3] / np.log(MAX_SHADE_RATIO))


def is_same_tint(first: Array, second: Array) -> Array:
    """Return where two sets of `color_features` differ in nothing but their brightness."""
    is_same: Array = abs(first[:3] - second[:3]).sum(axis=0) < CHROMATICITY_STEP
    return is_same
