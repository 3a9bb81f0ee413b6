"""This module has the rules by which a piece with a shape of its own is still a part of another.

Each is asked of a larger piece and a smaller one near it. They find handles, caps and knobs, and the far end of a thing
that something stands in front of. Lengths are in metres, and a footprint is a convex hull as seen from above.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from capgym.primitives.vision.colors import is_same_tint
from capgym.primitives.vision.pieces import (
    LEVEL_COSINE,
    RIM_BAND,
    TOUCHING_GAP,
    WALL_THICKNESS,
    Piece,
    depth_within,
    footprint_of,
)
from capgym.primitives.vision.regions import EMPTY, HIDDEN, visibility
from capgym.primitives.vision.support import SupportPlane
from capgym.primitives.vision.surface_rules import MIN_HIDDEN_SHARE, MOST
from capgym.robots.pose import Array

MAX_HANDLE_WIDTH = 0.035
"""A handle is no thicker than this, so that a hand can take it."""
MAX_POST_WIDTH = 0.02
MIN_CLEARANCE = 0.006
"""A piece hangs if it is this far above all that is under it, plus the tolerance."""
MIN_OPEN_SHARE = 0.3
"""The camera must see through this share of the space under it."""
MAX_CAP_HEIGHT = 0.045
MAX_CAP_SHARE = 0.75
"""A cap is no broader than this share of its bottle."""
MAX_LID_HEIGHT = 0.02
"""A lid, which is as broad as its jar, is no taller than this."""
MAX_KNOB_WIDTH = 0.03
MAX_SKEW = 0.15
"""A shaft is square to its head, and in its middle, to within this many radians and this share of the head's length."""
MAX_SEEN_THROUGH_SHARE = 0.02
MAX_HIDDEN_LENGTH = 0.16
"""Two pieces are not taken for the ends of one object if more than this is hidden between them."""


def hangs_from(larger: Piece, smaller: Piece, ground: SupportPlane, pieces: Sequence[Piece]) -> bool:
    """Return whether the smaller is thin, touches the larger, and would fall if it were not fixed to it."""
    centre = smaller.points.mean(axis=0)
    floor = ground.z_at(*centre[:2])
    if smaller.low[2] - floor < MIN_CLEARANCE + smaller.tolerance:
        return False
    if smaller.width > MAX_HANDLE_WIDTH and not smaller.is_sheet:
        return False
    # Noisy depth has holes where a thin bar meets a wall.
    if not smaller.touching_share(larger, TOUCHING_GAP + 2 * smaller.tolerance + 8 * smaller.region.noise):
        return False
    if any(_holds_up(other, smaller) for other in pieces if other is not smaller):
        return False
    is_slender = smaller.breadths[0] < MAX_POST_WIDTH or not smaller.has_solid_top
    if is_slender and smaller.has_bulk and smaller.outline.hidden_share < 2 * MIN_HIDDEN_SHARE:
        # It is not the top of a box, and so much of it shows that it does not go on downwards behind something.
        return True
    beneath = np.repeat(smaller.points[None, ::6], 3, axis=0)
    beneath[..., 2] = floor + np.array([[0.4], [0.6], [0.8]]) * (smaller.low[2] - floor)
    return bool((visibility(smaller.frame, beneath, smaller.region) == EMPTY).mean() > MIN_OPEN_SHARE)


def peeps_out(larger: Piece, smaller: Piece, ground: SupportPlane) -> bool:
    """Return whether the smaller is a handle on the far side of a mug or a pot, which hides where it is fixed."""
    is_thin = smaller.width < MAX_HANDLE_WIDTH / 2 and smaller.high[2] < larger.high[2] + RIM_BAND
    is_raised = ground.height_of(smaller.low) > MIN_CLEARANCE + smaller.tolerance
    if not (is_thin and is_raised and larger.has_rim and smaller.shares_colors(larger)):
        return False
    insets = depth_within(larger.footprint, smaller.points)
    is_just_outside = insets.min() > -1.5 * MAX_HANDLE_WIDTH and insets.mean() < 0
    return bool(is_just_outside and smaller.outline.hidden_share > MIN_HIDDEN_SHARE)


def is_cap(larger: Piece, smaller: Piece) -> bool:
    """Return whether the smaller sits on the larger, which narrows to meet it or which it closes."""
    height = smaller.high[2] - larger.high[2]
    band = RIM_BAND + smaller.tolerance
    if not 0 < height < MAX_CAP_HEIGHT + band or abs(smaller.low[2] - larger.high[2]) > 2 * band:
        return False
    if not smaller.seam_share(larger) or (depth_within(smaller.footprint, larger.top_points) > -band).mean() < MOST:
        return False
    if _are_square_blocks(larger, smaller):
        return False
    if smaller.breadths[1] < MAX_CAP_SHARE * larger.breadths[1]:
        offset = np.linalg.norm(_long_axis(larger)[0] - _long_axis(smaller)[0])
        # A bowl in the middle of a hotplate is no cap.
        is_on_slab = smaller.is_hollow and larger.high[2] - larger.low[2] < height
        return bool(offset < larger.breadths[1] / 4) and not larger.has_solid_top and not is_on_slab
    is_lid = height < MAX_LID_HEIGHT and smaller.breadths[1] < larger.breadths[1] + 2 * band
    is_on_jar = larger.high[2] - larger.low[2] > 2 * height and not smaller.is_hollow
    return bool(is_lid and is_on_jar and smaller.round_shape)


def is_knob(larger: Piece, smaller: Piece) -> bool:
    """Return whether the smaller is a knob or a fin on top of the larger, which has no flat top for it to stand on."""
    band = RIM_BAND + smaller.tolerance
    # A covered block may show only one face, which is as thin as a fin.
    is_thin = smaller.breadths[0] < WALL_THICKNESS or (smaller.is_sheet and smaller.width < WALL_THICKNESS)
    is_fin = is_thin and not (larger.is_block and smaller.is_block)
    is_small = smaller.breadths[1] < MAX_KNOB_WIDTH or is_fin
    is_on_top = smaller.high[2] > larger.high[2] and smaller.low[2] > larger.high[2] - 2 * band
    is_on_top = is_on_top or (smaller.low[2] > (larger.low[2] + larger.high[2]) / 2 and not larger.is_hollow)
    if not (is_small and is_on_top) or larger.has_solid_top or larger.breadths[1] < 2 * smaller.breadths[0]:
        return False
    if _are_square_blocks(larger, smaller) and not is_same_tint(larger.color, smaller.color):
        return False
    is_over = (depth_within(larger.footprint, smaller.points) > -2 * band).mean() > MOST
    return bool(is_over and smaller.seam_share(larger))


def is_shaft(head: Piece, shaft: Piece) -> bool:
    """Return whether the second is a long bar that runs squarely into the middle of the first, as in a hammer."""
    shaft_width, shaft_length = shaft.breadths
    head_width, head_length = head.breadths
    is_bar = shaft_width < MAX_HANDLE_WIDTH + 2 * shaft.tolerance and shaft_length > 4 * shaft_width
    is_head = 1.5 * head_width < head_length < shaft_length and abs(head.high[2] - shaft.high[2]) < shaft_width / 2
    if not (is_bar and is_head and shaft.seam_share(head)):
        return False
    shaft_centre, shaft_axis = _long_axis(shaft)
    head_centre, head_axis = _long_axis(head)
    is_square = abs(shaft_axis @ head_axis) < MAX_SKEW
    is_centred = abs((head_centre - shaft_centre) @ head_axis) < MAX_SKEW * head_length
    return bool(is_square and is_centred)


def is_pan_handle(larger: Piece, smaller: Piece) -> bool:
    """Return whether the smaller is a bar of the larger one's colour that runs straight out from its round rim."""
    width, length = smaller.breadths
    is_bar = width < MAX_HANDLE_WIDTH + 2 * smaller.tolerance and length > 2.5 * width
    if not (is_bar and larger.is_hollow and smaller.seam_share(larger) and larger.round_shape):
        return False
    centre, axis = _long_axis(smaller)
    outwards = centre - larger.round_shape.axis
    distance = np.linalg.norm(outwards)
    is_radial = abs(axis @ outwards) > math.cos(2 * MAX_SKEW) * distance and distance > larger.round_shape.radius
    reaches_rim = smaller.high[2] > larger.high[2] - RIM_BAND
    return bool(is_radial and reaches_rim and smaller.shares_colors(larger))


def is_other_half(larger: Piece, smaller: Piece) -> bool:
    """Return whether both are arcs of one circle, that begin at one height, with something lying across them."""
    if abs(larger.low[2] - smaller.low[2]) > smaller.tolerance or not smaller.shares_colors(larger):
        return False
    if not (larger.round_shape and smaller.round_shape):
        return False
    offset = math.dist(larger.round_shape.axis, smaller.round_shape.axis)
    return offset + abs(larger.round_shape.radius - smaller.round_shape.radius) < 3 * smaller.tolerance


def is_other_end(larger: Piece, smaller: Piece) -> bool:
    """Return whether the smaller is the larger again, showing beyond something that is in front of it or on it."""
    band = 0.002 + smaller.tolerance
    if abs(larger.high[2] - smaller.high[2]) > band:
        return False
    if (larger.is_plain or smaller.is_plain) and not larger.shares_colors(smaller):
        return False
    # The top between the two has to be hidden in part, and the camera must see through it nowhere.
    between = np.linspace(larger.top_points[:24], smaller.top_points[:24], 24)
    between[..., 2] = min(larger.high[2], smaller.high[2]) - band - RIM_BAND * (not larger.has_solid_top)
    answers = visibility(larger.frame, between, larger.region)
    if (answers == EMPTY).mean() > MAX_SEEN_THROUGH_SHARE:
        return False
    is_behind_another = (answers == HIDDEN) & ~larger.covers(between) & ~smaller.covers(between)
    if is_behind_another.mean() < MIN_HIDDEN_SHARE:
        return False
    if larger.round_shape and smaller.round_shape:
        return False
    # Blocks in a row may have a taller one between them, which then touches them and does not hide them.
    is_hidden = max(larger.outline.hidden_share, smaller.outline.hidden_share) > MIN_HIDDEN_SHARE
    return is_hidden or not (larger.is_block and smaller.is_block)


def _are_square_blocks(larger: Piece, smaller: Piece) -> bool:
    return larger.is_block and smaller.is_block and not larger.round_shape and not smaller.round_shape


def _holds_up(lower: Piece, upper: Piece) -> bool:
    """Return whether the upper piece's middle is over the lower one, at its top or at a ledge of it."""
    band = MIN_CLEARANCE + 2 * upper.tolerance
    if lower.low[2] > upper.low[2] + upper.tolerance or lower.high[2] < upper.low[2] - band:
        return False
    centre = upper.points.mean(axis=0)[None]
    if depth_within(lower.footprint, centre)[0] < -upper.tolerance:
        return False
    is_contents = lower.is_hollow and upper.breadths[1] < 2 * upper.breadths[0]
    if lower.high[2] < upper.low[2] + band or is_contents:
        return True
    region = lower.region
    ledge = region.points[(region.normals[:, 2] > LEVEL_COSINE) & (abs(region.points[:, 2] - upper.low[2]) < band)]
    ledge = ledge[depth_within(upper.footprint, ledge) > -band]
    if len(ledge) < len(upper.edge_points) / 4:
        return False
    return bool(depth_within(footprint_of(ledge), centre)[0] > -upper.breadths[0] / 4)


def _long_axis(piece: Piece) -> tuple[Array, Array]:
    """Return the centre of the least rectangle round a piece's footprint, and the direction of its longer sides."""
    corners = cv2.boxPoints(cv2.minAreaRect(piece.footprint))
    sides = np.diff(corners[:3], axis=0)
    lengths = np.linalg.norm(sides, axis=1)
    return corners.mean(axis=0), sides[lengths.argmax()] / lengths.max()
