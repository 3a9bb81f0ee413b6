"""This module compares objects across pictures of one fixed camera, to tell which of them are the same object.

A sighting is one object as it looked in one picture. Lengths are in metres.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capgym.primitives.shape_fits import subsample
from capgym.primitives.vision.colors import color_features, is_same_color
from capgym.primitives.vision.detections import Detection
from capgym.primitives.vision.regions import EMPTY, ON_SURFACE, visibility
from capgym.primitives.vision.segmentation import Segmentation
from capgym.robots.camera import Frame
from capgym.robots.pose import Array

SURFACE_SAMPLES = 300
CONTRADICTED_SHARE = 0.15
"""An object is absent from a picture that contradicts more than this share of its surface."""
CONFIRMED_SHARE = 0.3
"""Otherwise it is present in a picture that confirms more than this share."""
OVERLAP_MARGIN = 0.005
"""One sighting's points are in another's place within this distance of its box."""
MAX_GROWTH = 2.2
"""An object may look up to this many times as long as before, or as short, and still be taken for the same."""
MAX_GROWTH_IN_ANY_COLOR = 1.4
"""This is the same limit for an object whose colour may have changed too."""
WALL_THICKNESS = 0.01
"""A piece of an object's wall or handle lies within this distance of the faces of its box."""
PIECE_RATIO = 6
"""An object has more than this many times the pixels of such a piece."""


@dataclass(frozen=True, eq=False)
class Sighting:
    """This is a detected object, with a sample of its surface.

    Attributes:
        points: The sample's N x 3 points, in the base frame.
        colors: Their 4 x N `color_features`, which are the shares of red, green and blue and the log of brightness.
    """

    detection: Detection
    points: Array
    colors: Array

    @classmethod
    def of(cls, detection: Detection, frame: Frame) -> "Sighting":
        """Sample a detection in the frame in which it was made."""
        u = subsample(detection.region.u, SURFACE_SAMPLES)
        v = subsample(detection.region.v, SURFACE_SAMPLES)
        points = subsample(detection.region.points, SURFACE_SAMPLES)
        return cls(detection, points, color_features(frame.rgb[v, u]))

    @property
    def length(self) -> float:
        """Return the longest side of the object's box."""
        return float(self.detection.box.size.max())

    def is_present_in(self, frame: Frame) -> bool | None:
        """Return whether another picture shows the object in this same place, or None if it would be hidden there."""
        # A point is `EMPTY` if the camera sees past it, and `ON_SURFACE` if the depth there agrees or is unknown.
        answers = visibility(frame, self.points, self.detection.region)
        height, width = frame.depth.shape
        u, v = np.rint(frame.project(self.points)[:, :2]).clip(0, (width - 1, height - 1)).astype(np.intp).T
        has_same_depth = (answers == ON_SURFACE) & np.isfinite(frame.depth[v, u])
        is_confirmed = has_same_depth & is_same_color(self.colors, color_features(frame.rgb[v, u]))
        is_contradicted = (answers == EMPTY) | (has_same_depth & ~is_confirmed)
        if is_contradicted.mean() > CONTRADICTED_SHARE:
            return False
        if is_confirmed.mean() > CONFIRMED_SHARE:
            return True
        return None

    def overlaps(self, other: "Sighting") -> bool:
        """Return whether the two are of one colour, and much of one lies within the box of the other."""
        share_of_other = self.detection.box.contains(other.points, OVERLAP_MARGIN).mean()
        share_of_self = other.detection.box.contains(self.points, OVERLAP_MARGIN).mean()
        return max(share_of_other, share_of_self) > CONFIRMED_SHARE and self.has_color_of(other)

    def has_color_of(self, other: "Sighting") -> bool:
        """Return whether the two have the same colour word, or median colours that differ only as lighting could."""
        if self.detection.color == other.detection.color:
            return True
        return bool(is_same_color(np.median(self.colors, axis=1), np.median(other.colors, axis=1)))


def whole_object_sightings(segmentation: Segmentation) -> list[Sighting]:
    """Return a sighting of each object, leaving out pieces of a wall or a handle that were detected apart."""
    return [
        Sighting.of(detection, segmentation.frame)
        for detection in segmentation.objects
        if not any(_is_piece_of(detection, other) for other in segmentation.objects)
    ]


def match_sightings(
    earlier: Sequence[Sighting], later: Sequence[Sighting], *, any_color: bool = False
) -> dict[Sighting, Sighting]:
    """Return the later sighting of each earlier one that has a match, which is of its colour unless `any_color`.

    They are paired greedily. Pairs with the same colour word go first, and among them those that differ least in size
    and place.
    """

    def cost(pair: tuple[Sighting, Sighting]) -> tuple[bool, float]:
        old, new = pair
        distance = math.dist(old.detection.box.centre, new.detection.box.centre)
        # A metre of distance weighs as much as a change of length by the factor e.
        return old.detection.color != new.detection.color, _log_growth(old, new) + distance

    max_growth = MAX_GROWTH_IN_ANY_COLOR if any_color else MAX_GROWTH
    possible_pairs = [(old, new) for old in earlier for new in later if any_color or old.has_color_of(new)]
    matches: dict[Sighting, Sighting] = {}
    for old, new in sorted(possible_pairs, key=cost):
        is_taken = old in matches or new in matches.values()
        if not is_taken and _log_growth(old, new) < math.log(max_growth):
            matches[old] = new
    return matches


def fullest_sighting(old: Sighting, later: Sequence[Sighting]) -> Sighting:
    """Return the sighting with the most pixels, among `old` and the later ones of that object in that place."""
    same_object = [new for new in later if new.overlaps(old) and new.length < MAX_GROWTH * old.length]
    return max([old, *same_object], key=lambda sighting: len(sighting.detection.region))


def _log_growth(old: Sighting, new: Sighting) -> float:
    """Return the log of the factor by which the longer of the two is longer."""
    return abs(math.log(old.length / new.length))


def _is_piece_of(piece: Detection, whole: Detection) -> bool:
    """Return whether a much smaller detection lies at the sides of the other's box, and not in its middle."""
    if len(whole.region) <= PIECE_RATIO * len(piece.region):
        return False
    points = piece.region.points
    points_at_mid_height = points * (1, 1, 0) + (0, 0, whole.box.centre[2])
    is_in_middle = whole.box.contains(points_at_mid_height, -2 * WALL_THICKNESS).any()
    return bool(whole.box.contains(points, WALL_THICKNESS).all() and not is_in_middle)
