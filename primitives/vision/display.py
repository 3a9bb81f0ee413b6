"""This module turns an image that a model asks to be shown, such as a mask or a depth image, into 8-bit RGB."""

import numpy as np

from capgym.robots.pose import Array

MAX_DISCRETE_LEVELS = 50
"""One channel with more distinct values than this is taken for a continuous quantity, such as depth."""
SAMPLE_STRIDE = 97
"""The distinct values are counted on one pixel in this many."""


def to_rgb_bytes(image: Array) -> Array:
    """Return a copy of an image of one or three channels, as height x width x 3 bytes. Bytes are not rescaled."""
    if image.dtype != np.uint8:
        image = _scale_to_bytes(image)
    if image.ndim != 3:
        image = np.dstack([image] * 3)
    return np.array(image)


def _scale_to_bytes(image: Array) -> Array:
    """Scale an image to bytes, with black wherever it is not finite.

    Colours keep their scale, be it 0 to 1 or 0 to 255, and so does an image of one value. Any other single channel is
    stretched over the whole range.
    """
    with np.errstate(all="ignore"):
        values = image.astype(np.float64)
        is_known = np.isfinite(values)
        black = 0.0
        white = 1.0
        if is_known.any():
            black = values[is_known].min()
            white = values[is_known].max()
        if image.ndim == 2 and len(np.unique(values[is_known][::SAMPLE_STRIDE])) > MAX_DISCRETE_LEVELS:
            # Show each value's rank, or a far wall would take the whole range and leave the table black.
            values[is_known] = np.searchsorted(np.sort(values[is_known]), values[is_known])
            black = 0.0
            white = values[is_known].max()
        if image.ndim == 3 or black == white:
            black = 0.0
            white = 1.0 if white <= 1 else 255.0
        scaled = np.nan_to_num((values - black) / (white - black), posinf=0.0)
    return np.asarray((scaled.clip(0, 1) * 255).round(), dtype=np.uint8)
