"""This module says which nouns, such as "mug" or "cube", fit the shape of a detected object.

Lengths are in metres, and an object's size has its height last.
"""

import math
from collections.abc import Sequence

import cv2

from capgym.primitives.vision.detections import Detection
from capgym.primitives.vision.pieces import LEVEL_COSINE, UPRIGHT_RISE
from capgym.robots.pose import Array

SQUARE_FILL = 0.87
"""An outline is square if it fills more than this share of its rectangle. A circle fills 0.79, and a rectangle all."""
EVEN_RATIO = 1.25
"""A cube's or a ball's longest side is less than this many times its shortest."""
BAR_RATIO = 2.5
"""A bar's longest side is more than this many times the next."""
PLATE_RATIO = 4
"""A plate's longest side is more than this many times its shortest."""
ROUNDED_SHARE = 0.33
"""A top is rounded if more than this share of the thing's surface is neither level nor upright."""
CUP_RATIO = 0.75
"""A cup is taller than this share of its width, and a bowl is not."""
MIN_OUTLINE_PIXELS = 14
"""An outline of fewer pixels than this across may be of any shape."""
MIN_PLATE_WIDTH = 0.09
MAX_MUG_WIDTH = 0.13


def shape_words(size: Array, outline: str) -> set[str]:
    """Return the words that fit a solid object's shape.

    Args:
        size: The sides of its box.
        outline: "square" or "round", as it looks from above, or "dome" if it has no flat top.
    """
    shortest, middle, longest = sorted(size.tolist())
    has_even_sides = longest < EVEN_RATIO * shortest
    words = set()
    if outline == "square":
        words.add("box")
        if has_even_sides:
            words.add("cube")
        if longest > BAR_RATIO * middle:
            words.add("bar")
    elif outline == "round":
        words.add("cylinder")
        if longest > PLATE_RATIO * shortest:
            words.add("plate")
    elif has_even_sides:
        words.add("ball")
    return words


def nouns_for(detection: Detection, others: Sequence[Detection]) -> set[str]:
    """Return the nouns that fit an object, judged by its outline from above, its top, its hollow and its parts."""
    if detection.guessed_noun:
        return {detection.guessed_noun}
    box = detection.box
    outline_area = cv2.contourArea(detection.piece.footprint)
    is_square = not box.is_round and outline_area > SQUARE_FILL * math.prod(box.size[:2])
    part_names = {part.name for part in detection.parts}
    # A can's lid lies a little below its rim too.
    if detection.is_container and detection.hollow_depth > box.size[2] / 3:
        return _container_nouns(detection, has_handle="handle" in part_names)
    if "cap" in part_names and box.size[2] > box.size[:2].max():
        return {"bottle"}
    if "handle" in part_names:
        return {"pot"} if box.size[2] > box.size[:2].min() / 2 else set()

    # Segmentation sets the bottom of a box that stands on another to the very height of that one's top. So this tests
    # for equal heights, and needs no allowance for noise.
    is_covered = any(other is not detection and abs(other.box.low[2] - box.high[2]) < 1e-6 for other in others)
    if is_covered and not box.is_round:
        # Its outline does not show, so it may be of any shape that has a flat top.
        return shape_words(box.size, "square") | shape_words(box.size, "round")
    rises = detection.piece.normals[:, 2]
    is_rounded = ((rises > UPRIGHT_RISE) & (rises < LEVEL_COSINE)).mean() > ROUNDED_SHARE
    is_coarse = box.size[:2].max() < MIN_OUTLINE_PIXELS * detection.region.spacing
    if is_coarse:
        return set().union(*(shape_words(box.size, outline) for outline in ("square", "round", "dome")))
    if is_rounded and not detection.is_container and not is_covered:
        return shape_words(box.size, "square" if is_square else "dome")
    words = shape_words(box.size, "square" if is_square else "round")
    # An outline that is no square may be of any shape, and a flat thing is a plate only if it is seen to be round.
    return words if box.is_round and box.size[0] > MIN_PLATE_WIDTH else words - {"plate"}


def _container_nouns(detection: Detection, has_handle: bool) -> set[str]:
    width = detection.box.size[:2].min()
    height = detection.box.size[2]
    is_flat = width > PLATE_RATIO * height
    if not detection.box.is_round:
        if has_handle and not is_flat:
            return {"pot", "bin"}
        return {"bin", "box", "tray", "basket"}
    if has_handle:
        if height > CUP_RATIO * width and width < MAX_MUG_WIDTH:
            return {"mug", "cup"}
        return {"pan"} if width > 3 * height else {"pot"}
    if is_flat:
        return {"plate"}
    return {"cup", "mug"} if height > CUP_RATIO * width else {"bowl"}
