"""This module improves the objects that depth has found, with a model that outlines what is at a pixel, such as SAM.

Depth says what rises from the table, and the model says which of that belongs together. It is asked about the middle of
each object. An object that it takes for two is split, and touching ones that it takes for one are joined. Where its
answer is the table or nothing, the object stays as it was.
"""

from typing import Protocol

import cv2
import numpy as np

from capgym.primitives.vision.pieces import Piece
from capgym.primitives.vision.regions import ImageRegion
from capgym.primitives.vision.surface_rules import is_whole_solid, open_share
from capgym.robots.pose import Array

MAX_QUESTIONS = 80
"""The model is asked about at most this many pixels of a picture."""
COVERED_SHARE = 0.85
"""An outline covers a piece if this share of the piece lies in it."""
MIN_SPLIT_SHARE = 0.15
"""An object is split only into pieces that each have this share of it."""
MAX_SHARED_SHARE = 0.15
"""The outlines of two such pieces have no more than this share in common."""
MAX_SPILL = 0.35
"""An outline is not of an object if more than this share of it lies on what does not rise from the table."""
MIN_OPEN_SHARE = 0.2
"""Nor do they form one convex solid: this share of the lines between them comes out into the open."""
MIN_WIDTH = 0.012
"""A piece that is split off is at least this many metres wide."""


class Segmenter(Protocol):
    """A segmenter is a model, such as SAM, that outlines the object at a pixel or in a box."""

    def mask(self, rgb: Array, corners: Array) -> Array:
        """Return the object's mask, as booleans of the picture's height and width.

        Args:
            rgb: The picture.
            corners: One row with a pixel (u, v), or two rows with a box's top left and bottom right.
        """

    def settings(self) -> dict[str, object]:
        """Return what an episode's record should say about this segmenter."""


def refine_pieces(segmenter: Segmenter, pieces: list[Piece]) -> list[Piece]:
    """Split and join the pieces of one frame, which come with the largest first, as the segmenter outlines them."""
    if not pieces:
        return pieces
    outliner = _Outliner(segmenter, pieces)
    pending = list(pieces)
    finished: list[tuple[Piece, Array | None]] = []
    while pending:
        piece = pending.pop(0)
        outline = outliner.outline_of(piece)
        halves = None if outline is None else _split(piece, outline, outliner)
        if halves:
            finished.append((halves[0], outline))
            pending.insert(0, halves[1])
            continue
        for index, (other, other_outline) in enumerate(finished):
            if _are_one(other, other_outline, piece, outline):
                finished[index] = (other.joined([piece]), other_outline)
                break
        else:
            finished.append((piece, outline))
    return [piece for piece, _ in finished]


class _Outliner:
    """This asks the segmenter about the pieces of one frame, and checks its answers against the depth."""

    def __init__(self, segmenter: Segmenter, pieces: list[Piece]) -> None:
        self._segmenter = segmenter
        self._frame = pieces[0].frame
        self._answers: dict[tuple[int, int], Array] = {}
        is_raised = np.zeros(self._frame.depth.shape, np.uint8)
        for piece in pieces:
            is_raised[piece.region.v, piece.region.u] = 1
        self._is_bare = (cv2.dilate(is_raised, np.ones((5, 5), np.uint8)) == 0) & np.isfinite(self._frame.depth)

    def outline_of(self, piece: Piece) -> Array | None:
        """Return the mask of what is in the piece's middle, or None if the answer is of no use."""
        pixel, _ = piece.region.innermost_pixel()
        if pixel not in self._answers:
            if len(self._answers) >= MAX_QUESTIONS:
                return None
            self._answers[pixel] = np.asarray(self._segmenter.mask(self._frame.rgb, np.array([pixel])), bool)
        mask = self._answers[pixel]
        return mask if mask.any() and self._is_bare[mask].mean() < MAX_SPILL else None


def _split(piece: Piece, outline: Array, outliner: _Outliner) -> tuple[Piece, Piece] | None:
    """Return what of the piece is in the outline and what is not, if those are two things."""
    region = piece.region
    is_inside = outline[region.v, region.u]
    # The model also outlines a handle or a cap by itself, and those have been found to be parts.
    if piece.parts or not MIN_SPLIT_SHARE < is_inside.mean() < 1 - MIN_SPLIT_SHARE:
        return None
    rest = Piece(piece.frame, region.select(~is_inside))
    other_outline = outliner.outline_of(rest) if rest.width > MIN_WIDTH else None
    if other_outline is None or _share_in(region.select(is_inside), other_outline) > MAX_SHARED_SHARE:
        return None
    if _share_in(region, other_outline) < MIN_SPLIT_SHARE:
        return None
    # Colour and depth are a little out of line, so a fringe that is in neither outline goes to the nearer one.
    distances = [cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3) for mask in (outline, other_outline)]
    is_first = distances[0][region.v, region.u] <= distances[1][region.v, region.u]
    first, second = (Piece(piece.frame, region.select(is_chosen)) for is_chosen in (is_first, ~is_first))
    # The model also outlines a face, a label or the inside of a mug by itself, and none of those is a solid.
    larger, smaller = sorted((first, second), key=len, reverse=True)
    if not (first.has_bulk and second.has_bulk) or open_share(larger, smaller) < MIN_OPEN_SHARE:
        return None
    return first, second


def _are_one(larger: Piece, larger_outline: Array | None, smaller: Piece, smaller_outline: Array | None) -> bool:
    """Return whether the outline of the larger covers the smaller, which has no outline apart from it."""
    if larger_outline is None or _share_in(smaller.region, larger_outline) < COVERED_SHARE:
        return False
    # The model also outlines a heap or a stack as one, so it may not join what is plainly a thing by itself.
    if is_whole_solid(smaller) or (smaller.has_bulk and not smaller.shares_colors(larger)):
        return False
    if smaller_outline is None:
        return smaller.seam_share(larger) > 0
    return _share_in(larger.region, smaller_outline) > 0.5


def _share_in(region: ImageRegion, mask: Array) -> float:
    return float(mask[region.v, region.u].mean())
