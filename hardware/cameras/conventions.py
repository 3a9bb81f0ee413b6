"""This module converts what a camera's driver returns to capgym's conventions for colour and depth.

Camera libraries differ in their types, their units and their marks for an unknown depth. A picture is converted if it
can mean only one thing, and is refused with a DriverError if its meaning would have to be guessed. Each error's text
is a clause, which the caller puts after the camera's name.
"""

import numpy as np

from capgym.errors import DriverError
from capgym.robots.camera import MAX_DEPTH, Intrinsics
from capgym.robots.pose import Array

MIN_DEPTH = 0.02
"""No depth camera measures anything nearer than this many metres."""
NEAR_QUANTILE = 0.05
"""This quantile of a picture's depths stands for its nearest surface, so that a few stray pixels do not count."""
MIN_FOCAL_LENGTH = 0.05
"""A real lens has a focal length of more than this many picture widths."""
MAX_FOCAL_LENGTH = 50.0
"""A real lens has a focal length of less than this many picture widths."""
_ADVICE = "Give floats in metres along the camera's axis, one for each colour pixel, and NaN where unknown."


def standard_rgb(rgb: Array) -> Array:
    """Return a picture as bytes of shape (height, width, 3). It may be grey, have alpha, or be floats from 0 to 1.

    Floats are taken to run from 0 to 255 if any is over 1.
    """
    if rgb.ndim == 2:
        rgb = rgb[..., None]
    if rgb.ndim != 3 or rgb.shape[2] not in (1, 3, 4) or not rgb.size:
        raise DriverError(f"its colours have the shape {rgb.shape}, and not (height, width, 3)")
    if rgb.shape[2] == 1:
        rgb = rgb.repeat(3, axis=2)
    # This drops any alpha channel.
    rgb = rgb[..., :3]
    if rgb.dtype != np.uint8:
        is_numeric = rgb.dtype.kind in "iuf"
        if not is_numeric or not 0 <= rgb.min() <= rgb.max() <= 255:
            raise DriverError(f"its colours are of the type {rgb.dtype}, and not all from 0 to 255")
        if rgb.dtype.kind == "f" and rgb.max() <= 1:
            rgb = rgb * 255.0
        rgb = np.rint(rgb)
    return np.ascontiguousarray(rgb, np.uint8)


def standard_depth(depth: Array, shape: tuple[int, ...]) -> Array:
    """Return a depth image as float32 metres, with NaN for all that is not from `MIN_DEPTH` to `MAX_DEPTH`.

    That covers the usual marks for an unknown depth, such as 0, -1 and infinity.

    Args:
        depth: The depth as the camera's driver gave it.
        shape: The height and the width of the colour picture, which the depth must match.
    """
    if depth.squeeze().shape != shape:
        raise DriverError(f"its depth has the shape {depth.shape}, and its colours {shape}. {_ADVICE}")
    if depth.dtype.kind != "f":
        raise DriverError(
            f"its depth is of the type {depth.dtype}, whose unit differs from camera to camera. {_ADVICE}"
        )
    depth = depth.reshape(shape).astype(np.float64)
    _check_sign_and_unit(depth[np.isfinite(depth)])
    is_known = (depth >= MIN_DEPTH) & (depth <= MAX_DEPTH)
    return np.where(is_known, depth, np.nan).astype(np.float32)


def check_intrinsics(lens: Intrinsics, width: int, height: int) -> None:
    """Raise unless the intrinsics are for pictures of this size, and in pixels from the top left corner."""
    if (lens.width, lens.height) != (width, height):
        raise DriverError(
            f"its intrinsics are for {lens.width} x {lens.height} pixels, and it gives {width} x {height}"
        )
    shortest = MIN_FOCAL_LENGTH * width
    longest = MAX_FOCAL_LENGTH * width
    is_focal_length_plausible = shortest < lens.fx < longest and shortest < lens.fy < longest
    # Intrinsics that are normalised, or measured from the picture's middle, have a principal point under 1.
    is_principal_point_plausible = 1 < lens.cx < width and 1 < lens.cy < height
    if not (is_focal_length_plausible and is_principal_point_plausible):
        raise DriverError(f"its intrinsics are not in pixels from the top left corner: {lens}")


def _check_sign_and_unit(finite_depths: Array) -> None:
    """Raise if the depths are measured backwards, or are too large or too small to be metres."""
    negative = finite_depths[finite_depths < 0]
    # If they are all the same number, such as -1, that is only a mark for the unknown.
    if negative.size and np.ptp(negative) > 0:
        raise DriverError(f"its depth is negative, as it is for a camera that looks along -z. {_ADVICE}")
    measured = finite_depths[finite_depths > 0]
    if not measured.size:
        return
    nearest, median = np.quantile(measured, (NEAR_QUANTILE, 0.5))
    if nearest > MAX_DEPTH:
        raise DriverError(f"its depth is about {median:.0f}, which is millimetres or another small unit. {_ADVICE}")
    if median < MIN_DEPTH:
        raise DriverError(f"its depth is about {median:.2g}, which is too small to be metres. {_ADVICE}")
