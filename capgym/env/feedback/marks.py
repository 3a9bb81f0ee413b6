"""Pictures that a model can point in: with pixel axes, and the objects outlined and numbered."""

from collections.abc import Sequence

import cv2
import numpy as np

from capgym.primitives.pixels import SCALE, PixelConvention
from capgym.primitives.vision.segmentation import Detection
from capgym.robots.pose import Array

WHITE, BLACK = (255, 255, 255), (0, 0, 0)
FONT = cv2.FONT_HERSHEY_SIMPLEX
MAX_TICKS = 11
PALE = 150


def marked(rgb: Array, objects: Sequence[Detection], pixels: PixelConvention) -> Array:
    """All is drawn within the picture, so that every pixel keeps its place."""
    picture, size = rgb.copy(), max(min(rgb.shape[:2]) / 1300, 0.28)
    _draw_axes(picture, pixels, size)
    taken = (picture != rgb).any(axis=2).astype(np.uint8)
    for found in objects:
        mask = np.zeros(rgb.shape[:2], np.uint8)
        mask[found.part.v, found.part.u] = taken[found.part.v, found.part.u] = 1
        outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        is_pale = np.median(rgb[found.part.v, found.part.u].min(axis=1)) > PALE
        cv2.drawContours(picture, sorted(outlines, key=cv2.contourArea)[-1:], -1, BLACK if is_pale else WHITE)
    for number, found in enumerate(objects):
        # Beside it, since a label would cover a small object; and with a line to its `.pixel`.
        (width, height), _ = cv2.getTextSize(str(number), FONT, 1.2 * size, 1)
        room = max(width, height) + 6
        v, u = np.nonzero(cv2.dilate(taken, np.ones((room, room), np.uint8), borderValue=1) == 0)
        nearest = int(np.hypot(u - found.pixel[0], v - found.pixel[1]).argmin()) if len(u) else None
        spot = found.pixel if nearest is None else (int(u[nearest]), int(v[nearest]))
        for color, thickness in ((BLACK, 3), (WHITE, 1)):
            cv2.line(picture, spot, found.pixel, color, thickness)
        _label(picture, str(number), spot[0] - width // 2, spot[1] - height // 2, 1.2 * size)
        cv2.circle(taken, spot, room // 2, 1, cv2.FILLED)
    return picture


def _draw_axes(picture: Array, pixels: PixelConvention, size: float) -> None:
    height, width, _ = picture.shape
    length, roomy = max(min(width, height) // 80, 2), min(MAX_TICKS, min(width, height) // 40 + 1)
    for name, side in (("u", width), ("v", height)):
        span = SCALE if pixels.scaled else side
        step = next(each for each in (10, 20, 50, 100, 200, 500, 1000, 10_000) if span / each <= roomy)
        for value in range(step, span, step):
            at = round(value * side / SCALE - 0.5) if pixels.scaled else value
            text = f"{name}={value}" if value == step else str(value)
            (across, down), _ = cv2.getTextSize(text, FONT, size, 1)
            # Ticks on both edges, since the far one is nearer to half of the picture.
            for edge in (np.s_[:length], np.s_[-length:]):
                for part, color in ((np.s_[at - 1 : at + 2], BLACK), (np.s_[at : at + 1], WHITE)):
                    picture[(edge, part) if name == "u" else (part, edge)] = color
            left, top = (at - across // 2, length + 1) if name == "u" else (length + 1, at - down // 2)
            _label(picture, text, left, top, size)


def _label(picture: Array, text: str, left: int, top: int, size: float) -> None:
    (width, height), _ = cv2.getTextSize(text, FONT, size, 1)
    left, top = (
        int(np.clip(at, 1, room - 2))
        for at, room in zip((left, top), (picture.shape[1] - width, picture.shape[0] - height), strict=True)
    )
    cv2.rectangle(picture, (left - 1, top), (left + width, top + height + 1), BLACK, cv2.FILLED)
    cv2.putText(picture, text, (left, top + height - 1), FONT, size, WHITE, 1, cv2.LINE_AA)
