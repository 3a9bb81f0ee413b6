"""This module makes one list of the objects that several cameras see, in which each object stands once.

Two cameras' detections are of one object if their boxes fill much the same space, or if one is a partial view that lies
on the other's surface. Lengths are in metres, and a box is turned only about z.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from capgym.primitives.shape_fits import subsample
from capgym.primitives.vision.bounding_boxes import BoundingBox, visible_box
from capgym.primitives.vision.detections import Detection
from capgym.robots.pose import Array

MARGIN = 0.006
"""Two cameras may disagree by this much, plus the tolerance of their points."""
MIN_OVERLAP = 0.3
"""Two boxes are of one object if the space in both is this share of the space in either."""
MIN_SHARED_SURFACE = 0.4
"""So are two detections of one colour, if this share of the points of one lies on the other's surface."""
MIN_SHARED_POINTS = 0.8
"""So are two of any colours, if this share of the points of one lies among the other's points."""
MAX_COMPARED_POINTS = 4000
_GRID = np.array(list(itertools.product(np.linspace(0.1, 0.9, 5), repeat=3)))


@dataclass(eq=False)
class FusedObject:
    """This is one object, with each camera's detections of it. The clearest view comes first."""

    views: list[tuple[str, Detection]] = field(default_factory=list)

    @property
    def points(self) -> Array:
        """Return the points that all the cameras see of it."""
        return np.concatenate([detection.region.points for _, detection in self.views])

    def box(self) -> BoundingBox:
        """Return the box of the clearest view or, if even that shows only a part, the box round all the views."""
        best, *others = (detection for _, detection in self.views)
        measured = [other for other in others if not other.guess_error]
        if not best.is_partial or not measured or best.box.is_round or best.guess_error:
            return best.box
        box = visible_box(best.region.joined([other.region for other in measured]), viewpoint=None)
        box.low[2] = min(detection.box.low[2] for detection in (best, *measured))
        return box


def fuse_detections(detections: Mapping[str, Sequence[Detection]]) -> list[FusedObject]:
    """Return the objects in the order of the first camera's list, followed by those that only later cameras see."""
    objects: list[FusedObject] = []
    for camera, seen in detections.items():
        scores = [
            (max(likeness(detection, other) for _, other in known.views), index, known)
            for index, detection in enumerate(seen)
            for known in objects
        ]
        owners: dict[int, FusedObject] = {}
        for score, index, known in sorted(scores, key=lambda entry: -entry[0]):
            # A second detection may join the same object only as a piece of its surface.
            is_taken = known in owners.values() and score > 1 and not seen[index].is_hidden
            if score > 0 and index not in owners and not is_taken:
                owners[index] = known
        for index, detection in enumerate(seen):
            if index not in owners:
                owners[index] = FusedObject()
                objects.append(owners[index])
            owners[index].views.append((camera, detection))
    for fused in objects:
        length = max(detection.box.size.max() for _, detection in fused.views)
        fused.views.sort(key=lambda view: _rank(view[1], length))
    return objects


def _rank(detection: Detection, length: float) -> tuple[bool, int]:
    """Return a key that sorts the views of an object of this length, with the clearest first and mere pieces last."""
    # The steps are coarse, so that a later camera's view is preferred only if it is clearly better.
    return bool(detection.box.size.max() < length / 2), int(detection.uncertainty / MARGIN)


def likeness(first: Detection, second: Detection) -> float:
    """Return a score that is above 0 if two detections are of one object, and higher the surer that is."""
    margin = MARGIN + first.piece.tolerance + second.piece.tolerance + first.guess_error + second.guess_error
    distance = np.linalg.norm(first.box.centre - second.box.centre)
    if distance > (np.linalg.norm(first.box.size) + np.linalg.norm(second.box.size)) / 2 + margin:
        return 0.0
    shares = (_share_within(first.box, second.box), _share_within(second.box, first.box))
    overlap = 1 / (1 / shares[0] + 1 / shares[1] - 1) if min(shares) > 0 else 0.0
    if overlap > MIN_OVERLAP:
        return 1 + overlap
    is_alike = first.color == second.color or first.piece.shares_colors(second.piece)
    if first.guess_error or second.guess_error:
        return float(is_alike and distance < 2 * margin)
    shared = max(_share_on_surface(first, second, margin), _share_on_surface(second, first, margin))
    if is_alike:
        return shared if shared > MIN_SHARED_SURFACE else 0.0
    # A part of another colour, such as a hinge, may be listed by itself in one view. Its very points are in the other.
    shared = max(_share_at_points(first, second, MARGIN), _share_at_points(second, first, MARGIN))
    return shared if shared > MIN_SHARED_POINTS else 0.0


def _share_within(box: BoundingBox, other: BoundingBox) -> float:
    """Return the share of a box's volume that lies in another."""
    return float(other.contains((box.low + _GRID * box.size) @ box.rotation.T, margin=0.001).mean())


def _share_on_surface(part: Detection, whole: Detection, margin: float) -> float:
    """Return the share of one detection's points that lie at the other's points, in its box, or in its walls."""
    points = part.piece.points
    is_in_solid = whole.box.contains(points, margin / 2)
    if whole.is_container:
        is_in_solid &= ~whole.box.contains(points * (1, 1, 0) + (0, 0, whole.box.centre[2]), -margin / 2)
    return max(float(is_in_solid.mean()), _share_at_points(part, whole, margin))


def _share_at_points(part: Detection, whole: Detection, margin: float) -> float:
    """Return the share of one detection's points that lie within `margin` of one of the other's."""
    points = part.piece.points
    others = subsample(whole.region.points, MAX_COMPARED_POINTS)
    squared = (others**2).sum(axis=1) - 2 * points @ others.T
    return float((squared.min(axis=1) + (points**2).sum(axis=1) < margin**2).mean())
