"""This module draws marks on a picture that help a vision model to point: pixel axes, and numbered outlines.

Everything is drawn within the picture, so that each pixel keeps its coordinates: u runs to the right, and v runs down.
The axes are labelled in the `PixelConvention` in which the model writes pixels. They count pixels, unless that
convention is `scaled`, in which case each runs from 0 to `SCALED_RANGE` (1000) across the picture.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from capgym.primitives.pixels import SCALED_RANGE, PixelConvention
from capgym.primitives.vision.detections import Detection
from capgym.robots.pose import Array

WHITE = (255, 255, 255)
BLACK = (0, 0, 0)
FONT = cv2.FONT_HERSHEY_SIMPLEX
PIXELS_PER_FONT_SCALE = 1300
"""The lettering grows with the picture, and has OpenCV's scale of 1 where the shorter side has this many pixels."""
MIN_FONT_SCALE = 0.28
"""Smaller lettering cannot be read."""
NUMBER_ENLARGEMENT = 1.2
"""An object's number is this many times as large as the lettering on the axes."""
NUMBER_MARGIN = 6
"""An object's number needs a free square that is this many pixels larger than itself."""
MAX_TICKS = 11
MIN_TICK_SPACING = 40
"""The ticks of an axis are at least about this many pixels apart."""
TICK_STEPS = (10, 20, 50, 100, 200, 500, 1000, 10_000)
PALE = 150
"""An object is pale if the median, over its pixels, of the lowest of R, G and B (0 to 255) is above this.

A pale object is outlined in black, and any other in white.
"""


def with_marks(rgb: Array, detections: Sequence[Detection], pixels: PixelConvention) -> Array:
    """Return a copy of the picture with axes in the policy's pixel convention, and each detection numbered from 0."""
    picture = rgb.copy()
    font_scale = max(min(rgb.shape[:2]) / PIXELS_PER_FONT_SCALE, MIN_FONT_SCALE)
    _draw_axis(picture, "u", pixels, font_scale)
    _draw_axis(picture, "v", pixels, font_scale)
    # This marks the pixels that no number may cover: the axes, the objects, and the numbers already placed.
    occupied = (picture != rgb).any(axis=2).astype(np.uint8)
    for detection in detections:
        _draw_outline(picture, rgb, detection)
        occupied[detection.region.v, detection.region.u] = 1
    for number, detection in enumerate(detections):
        _draw_number(picture, occupied, str(number), detection.pixel, NUMBER_ENLARGEMENT * font_scale)
    return picture


def _draw_outline(picture: Array, rgb: Array, detection: Detection) -> None:
    """Outline the largest visible piece of an object, in a shade that stands out against it."""
    rows = detection.region.v
    columns = detection.region.u
    mask = np.zeros(rgb.shape[:2], np.uint8)
    mask[rows, columns] = 1
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest = sorted(outlines, key=cv2.contourArea)[-1:]
    is_pale = np.median(rgb[rows, columns].min(axis=1)) > PALE
    cv2.drawContours(picture, largest, -1, BLACK if is_pale else WHITE)


def _draw_number(picture: Array, occupied: Array, text: str, target: tuple[int, int], font_scale: float) -> None:
    """Put a number on the nearest free spot, since it would hide a small object, and join it to the `target` pixel."""
    (width, height), _ = cv2.getTextSize(text, FONT, font_scale, 1)
    side = max(width, height) + NUMBER_MARGIN
    too_close = cv2.dilate(occupied, np.ones((side, side), np.uint8), borderValue=1)
    free_v, free_u = np.nonzero(too_close == 0)
    spot = target
    if len(free_u):
        nearest = np.hypot(free_u - target[0], free_v - target[1]).argmin()
        spot = (int(free_u[nearest]), int(free_v[nearest]))
    cv2.line(picture, spot, target, BLACK, 3)
    cv2.line(picture, spot, target, WHITE, 1)
    _draw_label(picture, text, spot[0] - width // 2, spot[1] - height // 2, font_scale)
    cv2.circle(occupied, spot, side // 2, 1, cv2.FILLED)


def _draw_axis(picture: Array, axis: str, pixels: PixelConvention, font_scale: float) -> None:
    """Draw the axis "u" or "v": ticks on two opposite edges, and labels along the top or the left one."""
    shorter_side = min(picture.shape[:2])
    tick_length = max(shorter_side // 80, 2)
    max_ticks = min(MAX_TICKS, shorter_side // MIN_TICK_SPACING + 1)
    # For "v" the view is transposed, so that a position on either axis is a column of the view.
    view = picture if axis == "u" else picture.swapaxes(0, 1)
    side = view.shape[1]
    span = SCALED_RANGE if pixels.scaled else side
    step = next(step for step in TICK_STEPS if span / step <= max_ticks)
    for value in range(step, span, step):
        # A scaled value counts from the picture's edge, which is half a pixel before the centre of pixel 0.
        position = round(value * side / SCALED_RANGE - 0.5) if pixels.scaled else value
        # Both edges get ticks, so that no pixel is more than half the picture away from them.
        for edge in (view[:tick_length], view[-tick_length:]):
            edge[:, position - 1 : position + 2] = BLACK
            edge[:, position : position + 1] = WHITE
        text = f"{axis}={value}" if value == step else str(value)
        (width, height), _ = cv2.getTextSize(text, FONT, font_scale, 1)
        if axis == "u":
            _draw_label(picture, text, position - width // 2, tick_length + 1, font_scale)
        else:
            _draw_label(picture, text, tick_length + 1, position - height // 2, font_scale)


def _draw_label(picture: Array, text: str, left: int, top: int, font_scale: float) -> None:
    """Write white text on a black box, which is moved as far as is needed to lie within the picture."""
    (width, height), _ = cv2.getTextSize(text, FONT, font_scale, 1)
    left = int(np.clip(left, 1, picture.shape[1] - width - 2))
    top = int(np.clip(top, 1, picture.shape[0] - height - 2))
    cv2.rectangle(picture, (left - 1, top), (left + width, top + height + 1), BLACK, cv2.FILLED)
    cv2.putText(picture, text, (left, top + height - 1), FONT, font_scale, WHITE, 1, cv2.LINE_AA)
