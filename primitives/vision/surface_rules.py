"""This module has the rules by which two pieces of surface belong to one body.

Each is asked of a larger piece and a smaller one near it. It says yes only if the smaller could not be a thing by
itself: a label, a face that is seen edge on, or the inside of a mug. Lengths are in metres, and a footprint is a convex
hull as seen from above.
"""

import cv2
import numpy as np

from capgym.primitives.vision.colors import is_same_color, is_same_tint
from capgym.primitives.vision.pieces import (
    RIM_BAND,
    UPRIGHT_RISE,
    WALL_THICKNESS,
    Piece,
    depth_within,
    footprint_of,
)
from capgym.primitives.vision.regions import is_in_the_open
from capgym.primitives.vision.support import quantile

MOST = 0.85
"""This share of a piece's points counts as all of it, since the rest may be strays."""
MIN_SEAM_SHARE = 0.1
"""Two pieces meet in a seam, and not at a point, if this share of the smaller one's outline touches the larger."""
MAX_OPEN_SHARE = 0.07
"""Two pieces form one convex solid if no more than this share of the lines between their points come out of it."""
FREE_SHARE = 0.3
"""A piece stands out, as the contents of a container do, if more than this share of its outline is in front."""
MIN_HIDDEN_SHARE = 0.08
"""A piece is partly hidden if this share of its outline borders on something in front of it."""
MAX_RING_GROWTH = 1.25
"""A whole rim is at most this many times as broad as its far half."""
MAX_FLOOR_THICKNESS = 0.009
STRIP_PIXELS = 5
"""A strip is narrower than this many pixels."""
FLAKE_RATIO = 4
CHIP_RATIO = 20
"""A body has at least this many times the pixels of a narrow flake of it, and of a broader chip of its own colour."""


def is_same_paint(larger: Piece, smaller: Piece) -> bool:
    """Return whether the two are faces of one plain solid, which may be lit very differently."""
    if not (larger.is_plain and is_same_tint(larger.color, smaller.color)):
        return False
    # A side that is seen almost edge on falls apart into strips, each a jump in depth from the last.
    is_strip = smaller.width < STRIP_PIXELS * smaller.region.spacing
    is_strip = is_strip and smaller.high[2] < larger.high[2] + smaller.tolerance
    if is_strip and larger.region.pixel_distance(smaller.region.u.mean(), smaller.region.v.mean()) < 2 * STRIP_PIXELS:
        return True
    return completes_solid(larger, smaller)


def completes_solid(larger: Piece, smaller: Piece) -> bool:
    """Return whether the two touch, and together form one convex solid, as the faces of a box do."""
    # The long, narrow top of a wall may show its seam only at one end.
    least_seam = min(MIN_SEAM_SHARE, smaller.width / (len(smaller.edge_points) * smaller.region.spacing))
    if smaller.seam_share(larger) < least_seam or _are_two_blocks(larger, smaller):
        return False
    return open_share(larger, smaller) < MAX_OPEN_SHARE


def open_share(larger: Piece, smaller: Piece) -> float:
    """Return the share of the lines between the two that come out into the open. In a convex solid, none do."""
    shares = np.array([0.2, 0.4, 0.6, 0.8])[:, None, None, None]
    between = larger.points[::5, None] * shares + smaller.points[::5] * (1 - shares)
    is_open = is_in_the_open(smaller.frame, between, smaller.tolerance).any(axis=0)
    return float(is_open.mean())


def shares_rim(larger: Piece, smaller: Piece) -> bool:
    """Return whether their tops form one ring, as the inside and the outside of a bowl, a mug or a bin do."""
    if abs(larger.high[2] - smaller.high[2]) > RIM_BAND + smaller.tolerance:
        return False
    wall = WALL_THICKNESS + smaller.tolerance
    if _are_one_circle(larger, smaller, wall):
        return True
    if not larger.has_rim or _leaves_circle(larger, smaller, wall):
        return False
    if not smaller.has_rim:
        # A padded or folded wall is thick, and is known by its colour instead.
        if is_whole_solid(smaller) or not smaller.shares_colors(larger):
            return False
        wall *= 2
    ring = footprint_of(np.concatenate([larger.top_points, smaller.top_points]))
    share_on_ring = min((depth_within(ring, piece.top_points) < wall).mean() for piece in (larger, smaller))
    if share_on_ring > MOST and smaller.touching_share(larger, 2 * wall) > 0:
        return True
    # Handles bend the ring, and a real camera sees no depth where the wall turns away. So less will do if one is a far
    # wall that the other hides, and the ring is no larger than that wall makes it.
    _, ring_sides, _ = cv2.minAreaRect(ring)
    for piece in (larger, smaller):
        if piece.is_hollow and max(ring_sides) < MAX_RING_GROWTH * piece.breadths[1] and share_on_ring > 0.5:
            return piece.outline.hidden_share > MIN_HIDDEN_SHARE or share_on_ring > MOST
    return _are_near_and_far_walls(larger, smaller, wall)


def lies_within(larger: Piece, smaller: Piece) -> bool:
    """Return whether the smaller is a label on the larger, or its floor or inner wall, and not its contents."""
    margin = smaller.tolerance
    if smaller.high[2] > larger.high[2] + margin:
        return False
    insets = depth_within(larger.footprint, smaller.points)
    if (insets > -margin).mean() < MOST and larger.round_shape:
        # The far side of a round thing may not show, but its circle says where that is.
        insets = larger.round_shape.radius - np.linalg.norm(smaller.points[:, :2] - larger.round_shape.axis, axis=1)
    if (insets > -margin).mean() < MOST:
        return False
    if smaller.width < 4 * margin and not smaller.is_block:
        return not _are_two_blocks(larger, smaller)
    is_stood_on = smaller.high[2] < larger.low[2] + margin and smaller.high[2] - smaller.low[2] > 2 * margin
    if is_stood_on:
        return False
    is_upright = abs(smaller.normals[:, 2]).mean() < UPRIGHT_RISE
    if not smaller.has_bulk and not is_upright:
        is_lid = smaller.high[2] > larger.high[2] - margin and smaller.breadths[1] > larger.breadths[1] / 2
        if is_lid or smaller.outline.free_share < FREE_SHARE:
            return True
    is_underside = smaller.normals[:, 2].mean() < 0 and larger.is_hollow
    # Only one side may show of a box on a shelf, so an inner wall has to be of its container's colour.
    is_inner_wall = is_upright and not is_whole_solid(smaller) and smaller.shares_colors(larger)
    is_skin = quantile(insets, MOST) < WALL_THICKNESS and not _are_two_blocks(larger, smaller)
    if is_skin and smaller.is_sheet and smaller.outline.hidden_share > 0.5:
        # It shows through a gap in something else, and so need not touch the rest.
        return True
    return (is_underside or is_inner_wall or is_skin) and smaller.seam_share(larger) > 0


def is_floor_of(larger: Piece, smaller: Piece) -> bool:
    """Return whether the larger is the floor of a shallow container, and the smaller its walls."""
    return not larger.has_bulk and smaller.breadths[1] > larger.breadths[1] and lies_within(smaller, larger)


def is_scrap(larger: Piece, smaller: Piece) -> bool:
    """Return whether the smaller is a flake or a chip of the larger one's surface, too slight to be anything else."""
    if len(larger) < FLAKE_RATIO * len(smaller):
        return False
    is_flake = smaller.width < 4 * smaller.tolerance and not smaller.is_block
    if is_flake:
        return smaller.seam_share(larger) > 2 * MIN_SEAM_SHARE and not _are_two_blocks(larger, smaller)
    is_chip = len(larger) > CHIP_RATIO * len(smaller) and smaller.width < 2 * WALL_THICKNESS
    if not is_chip or (smaller.is_block and smaller.has_solid_top):
        return False
    return smaller.shares_colors(larger) and smaller.seam_share(larger) > 2 * MIN_SEAM_SHARE


def is_wall_or_floor(larger: Piece, smaller: Piece) -> bool:
    """Return whether the larger is open, like a tray or a basket, and the smaller is one more thin side of it."""
    if not larger.is_hollow or not smaller.shares_colors(larger):
        return False
    is_floor = smaller.high[2] < larger.low[2] + MAX_FLOOR_THICKNESS
    if is_floor and (depth_within(larger.footprint, smaller.points) > 0).mean() > MOST:
        return True
    is_wall = abs(smaller.normals[:, 2]).mean() < UPRIGHT_RISE and not smaller.has_bulk and not smaller.round_shape
    if is_floor or is_wall:
        return smaller.seam_share(larger) > MIN_SEAM_SHARE
    is_rail = smaller.breadths[0] < WALL_THICKNESS + smaller.tolerance and smaller.breadths[1] > 4 * smaller.breadths[0]
    return is_rail and smaller.seam_share(larger) > 0


def interlocks(larger: Piece, smaller: Piece) -> bool:
    """Return whether both are open shells that share a long seam and much of their space, like a lined basket."""
    if any(piece.has_solid_top or not (piece.has_rim or piece.is_hollow) for piece in (larger, smaller)):
        return False
    shared_height = min(larger.high[2], smaller.high[2]) - max(larger.low[2], smaller.low[2])
    if shared_height < 2 * smaller.tolerance or larger.round_shape or smaller.round_shape:
        return False
    is_inside = depth_within(larger.footprint, smaller.points) > -WALL_THICKNESS
    is_wall_sized = smaller.breadths[1] > larger.breadths[1] / 2 and (larger.is_hollow or smaller.is_hollow)
    return bool(is_wall_sized and is_inside.mean() > 0.6 and smaller.seam_share(larger) > MIN_SEAM_SHARE)


def is_whole_solid(piece: Piece) -> bool:
    """Return whether a piece shows the top and a side of a box, or the outside of something round."""
    return piece.has_bulk and (piece.has_solid_top or piece.round_shape is not None)


def _are_near_and_far_walls(larger: Piece, smaller: Piece, wall: float) -> bool:
    """Return whether one is a square container's inside, and the other is the outside that meets it and hides it."""
    inside, outside = sorted((larger, smaller), key=lambda piece: not piece.is_hollow)
    if not inside.is_hollow or outside.is_hollow or not outside.has_rim or outside.round_shape:
        return False
    is_hidden = inside.outline.hidden_share > 2 * MIN_HIDDEN_SHARE
    is_as_broad = 1 / MAX_RING_GROWTH < outside.breadths[1] / inside.breadths[1] < MAX_RING_GROWTH
    return is_hidden and is_as_broad and outside.shares_colors(inside) and outside.touching_share(inside, wall) > 0


def _are_one_circle(larger: Piece, smaller: Piece, wall: float) -> bool:
    """Return whether one is round, one is open or flat, and the other one's top follows that circle."""
    if larger.has_bulk and smaller.has_bulk and not larger.is_hollow:
        return False
    for disc, other in ((larger, smaller), (smaller, larger)):
        if disc.round_shape and other.breadths[1] > disc.round_shape.radius:
            distances = np.linalg.norm(other.top_points[:, :2] - disc.round_shape.axis, axis=1)
            if (abs(distances - disc.round_shape.radius) < wall).mean() > MOST:
                return True
    return False


def _leaves_circle(larger: Piece, smaller: Piece, wall: float) -> bool:
    """Return whether one is round, and the other one's top lies mostly outside its circle."""
    for bowl, other in ((larger, smaller), (smaller, larger)):
        if bowl.round_shape:
            distances = np.linalg.norm(other.top_points[:, :2] - bowl.round_shape.axis, axis=1)
            if np.median(distances) > bowl.round_shape.radius + wall:
                return True
    return False


def _are_two_blocks(larger: Piece, smaller: Piece) -> bool:
    """Return whether they look like blocks of two colours, side by side or stacked, which may well be flush."""
    if is_same_color(larger.color, smaller.color) or not (larger.is_block and smaller.is_plain):
        return False
    margin = 2 * smaller.tolerance
    # Of a block that is under another, no more than a narrow strip may show.
    if not smaller.is_block and smaller.high[2] > larger.low[2] + margin:
        return False
    lower, upper = sorted((larger, smaller), key=lambda piece: piece.high[2])
    if upper.low[2] > lower.high[2] - margin and upper.high[2] > lower.high[2] + margin:
        return bool(lower.high[2] - lower.low[2] > margin)
    is_beside = depth_within(larger.footprint, smaller.points.mean(axis=0)[None])[0] < -smaller.tolerance
    return bool(is_beside and larger.has_solid_top and smaller.has_solid_top)
