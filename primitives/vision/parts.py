"""This module finds the parts of an object: its handles, its cap or knob, and its rim.

Some were pieces of their own before they were joined to the object, and are known by the rule that joined them. Others
never came apart from it, as in noisy depth, and are found here from its shape. Lengths are in metres, and a box is
turned only about z.
"""

import cv2
import numpy as np

from capgym.primitives.shape_fits import footprint_yaw
from capgym.primitives.vision.bounding_boxes import BoundingBox
from capgym.primitives.vision.part_rules import MAX_HANDLE_WIDTH
from capgym.primitives.vision.pieces import RIM_BAND, STRAY_SHARE, Piece
from capgym.primitives.vision.regions import MIN_REGION_PIXELS, ImageRegion
from capgym.robots.pose import Array, about_z, to_matrix

MIN_HANDLE_LENGTH = 0.012
"""What sticks out of a round body by this much is a handle. Out of a square one, it takes twice as much."""
BOTTLE_RATIO = 1.5
MAX_NECK_SHARE = 0.7
"""A bottle is at least the first times as tall as it is wide, and its top is narrower than the second share of it."""
CAP_HEIGHT = 0.02
"""If a bottle's cap does not stand out by its shape or its colour, it is taken to be this tall."""


def find_parts(piece: Piece, box: BoundingBox, is_container: bool) -> list[tuple[str, ImageRegion]]:
    """Return the name and the region of each part of the object that has this piece and this box."""
    parts = _joined_where_touching(piece)
    region = piece.region
    is_rim = region.points[:, 2] > box.high[2] - RIM_BAND - region.noise
    if box.is_round or is_container:
        beyond_body = _distances_beyond_body(piece, box)
        is_rim &= beyond_body < piece.tolerance
        handles = _round_handles(piece, box, beyond_body) if box.is_round else _square_handles(piece, beyond_body)
        # Round a known body, all that sticks out is a handle, however it was cut up.
        if handles or box.is_round:
            parts = [(name, part) for name, part in parts if name != "handle"]
            parts += [("handle", handle) for handle in handles]
    is_cap = region.points[:, 2] > box.high[2] - CAP_HEIGHT
    if not parts and _is_neck(region.points[is_cap], box):
        parts.append(("cap", region.select(is_cap)))
    if is_container:
        parts.append(("rim", region.select(is_rim)))
    return [(name, part) for name, part in parts if len(part) >= MIN_REGION_PIXELS]


def _joined_where_touching(piece: Piece) -> list[tuple[str, ImageRegion]]:
    """Return a piece's parts, with those of one name that touch, such as a handle's bar and its posts, made one."""
    parts: list[tuple[str, Piece]] = []
    for name, region in piece.parts:
        part = Piece(piece.frame, region)
        touching = [other for other_name, other in parts if other_name == name and part.seam_share(other)]
        parts = [(other_name, other) for other_name, other in parts if other not in touching]
        parts.append((name, part.joined(touching)))
    return [(name, part.region) for name, part in parts]


def _distances_beyond_body(piece: Piece, box: BoundingBox) -> Array:
    """Return how far each point lies outside the body, as seen from above. A square body is known by its lower half."""
    points = piece.region.points
    if box.is_round:
        return np.asarray(np.hypot(*(points - box.centre)[:, :2].T) - box.size[0] / 2)
    lower_half = points[points[:, 2] <= (piece.low[2] + piece.high[2]) / 2]
    rotation = to_matrix(about_z(footprint_yaw(lower_half)))[:, :2]
    # A few flying pixels below a handle must not widen the body.
    low, high = np.quantile(lower_half @ rotation, (STRAY_SHARE, 1 - STRAY_SHARE), axis=0)
    local = points @ rotation
    return np.asarray(np.maximum(low - local, local - high).max(axis=1))


def _round_handles(piece: Piece, box: BoundingBox, beyond_body: Array) -> list[ImageRegion]:
    """Return what sticks out of a round body on the side where that reaches farthest, and on the other, as on a pot."""
    region = piece.region
    offsets = (region.points - box.centre)[:, :2]
    is_on_first_side = offsets @ offsets[beyond_body.argmax()] > 0
    handles = []
    least_pixels = MIN_REGION_PIXELS
    for is_on_side in (is_on_first_side, ~is_on_first_side):
        far_pixels = int(np.count_nonzero(is_on_side & (beyond_body > MIN_HANDLE_LENGTH)))
        if far_pixels >= least_pixels:
            handles.append(region.select(is_on_side & (beyond_body > piece.tolerance)))
        least_pixels = max(least_pixels, far_pixels // 4)
    return handles


def _square_handles(piece: Piece, beyond_body: Array) -> list[ImageRegion]:
    """Return each thin thing that sticks out of a square body. A far wall that shows only its upper half is none."""
    is_outside = beyond_body > MIN_HANDLE_LENGTH / 2 + piece.tolerance
    if np.count_nonzero(beyond_body > 2 * MIN_HANDLE_LENGTH) < MIN_REGION_PIXELS:
        return []
    outside = piece.region.select(is_outside)
    mask, (rows, columns) = outside.mask(piece.frame, margin=3)
    # Noisy depth leaves gaps of a few pixels in a thin bar.
    _, labels = cv2.connectedComponents(cv2.dilate(mask, np.ones((7, 7), np.uint8)))
    label_of_pixel = labels[outside.v - rows.start, outside.u - columns.start]
    handles = []
    for label in np.unique(label_of_pixel):
        is_chosen = label_of_pixel == label
        candidate = Piece(piece.frame, outside.select(is_chosen))
        is_thin = candidate.high[2] - candidate.low[2] < MAX_HANDLE_WIDTH and len(candidate) > 3 * MIN_REGION_PIXELS
        if is_thin and beyond_body[is_outside][is_chosen].max() > 2 * MIN_HANDLE_LENGTH:
            handles.append(candidate.region)
    return handles


def _is_neck(top_points: Array, box: BoundingBox) -> bool:
    """Return whether an object is tall, and these points at its top are much narrower than it."""
    width = box.size[:2].max()
    if box.size[2] < BOTTLE_RATIO * width or not len(top_points):
        return False
    low, high = np.quantile(top_points[:, :2], (STRAY_SHARE, 1 - STRAY_SHARE), axis=0)
    return bool((high - low).max() < MAX_NECK_SHARE * width)
