"""This module works out which objects have moved between pictures of one fixed camera, from depth and colour.

Only positive evidence counts: seeing past a surface that was there, or seeing a surface where there was none. So the
arm may hide objects and uncover them without any change being reported. A sighting is one object as it looked in one
picture. Positions are in metres in the base frame. The camera's view must not change between the pictures.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capgym.primitives.vision.bounding_boxes import BoundingBox
from capgym.primitives.vision.detections import Detection
from capgym.primitives.vision.segmentation import Segmentation
from capgym.primitives.vision.sightings import Sighting, fullest_sighting, match_sightings, whole_object_sightings
from capgym.robots.pose import Array

MIN_MOVE_DISTANCE = 0.01
"""An object has moved if its centre has shifted by more than this. A smaller shift may come from a partial view."""
MIN_TURN = math.radians(15)
"""An object has turned if the heading of its long side has changed by more than this."""
OBLONG_RATIO = 1.4
"""A turn can be measured only if the footprint is at least this many times as long as it is wide."""
RESTING_GAP = 0.012
"""An object may rest on another if its bottom is less than this far above the other's top."""
TOUCHING_DISTANCE = 0.01
"""A part, such as a cap, touches its object if it comes this near to the object's box."""


@dataclass(frozen=True)
class Change:
    """This is what has happened to one object.

    Attributes:
        before: The object as it was last seen, or None if it is new.
        after: The object as it is now, or None if it has left its place and cannot be seen.
        resting_on: The object that it now rests on or is in, if there is one.
        is_held: Whether, having left its place, it seems to be in a hand. For each hand that holds something, the
            vanished object that stood nearest to it is chosen, however far off that was.
    """

    before: Detection | None
    after: Detection | None
    resting_on: Detection | None = None
    is_held: bool = False


@dataclass(frozen=True)
class _Evidence:
    """This sorts the sightings by what the last picture and the new one say about each other.

    Attributes:
        departed: The remembered sightings whose place the new picture shows to be empty.
        remaining: The other remembered sightings, which are still there or are hidden.
        hidden: Those of the remaining ones that the new picture can say nothing about.
        arrived: The new sightings whose place the last picture showed to be empty.
        unexplained: The arrived ones, and any other new sighting that is not of a remaining object.
        familiar: The rest of the new sightings, each of which is of a remaining object.
    """

    departed: list[Sighting]
    remaining: list[Sighting]
    hidden: list[Sighting]
    arrived: list[Sighting]
    unexplained: list[Sighting]
    familiar: list[Sighting]


class ChangeTracker:
    """This remembers each object where it was last seen, even while it is hidden or held, and reports changes."""

    def __init__(self, segmentation: Segmentation) -> None:
        """Begin with the objects of a first picture."""
        self._last_frame = segmentation.frame
        self._in_place = whole_object_sightings(segmentation)
        # These have left their places, and have not been seen since.
        self._missing: list[Sighting] = []

    def changes(self, segmentation: Segmentation, hands: Sequence[Array]) -> list[Change]:
        """Return what has changed since the last picture. `hands` has the position of each hand that is holding."""
        evidence = self._compare_with(segmentation)
        matches = self._match(evidence)
        vanished = [old for old in evidence.departed if old not in matches]
        appeared = _unmatched(evidence.arrived, matches)

        changes = self._moves(matches, segmentation)
        held = _nearest_to_hands(vanished, hands)
        for old in vanished:
            changes.append(Change(old.detection, None, is_held=old in held))
        for new in appeared:
            changes.append(Change(None, new.detection, _object_beneath(new.detection, segmentation)))

        self._last_frame = segmentation.frame
        self._missing = [old for old in self._missing if old not in matches] + vanished
        unmoved = [fullest_sighting(old, evidence.familiar) for old in evidence.remaining if old not in matches]
        # Two remembered pieces of one object may now have the same sighting, which is kept once.
        self._in_place = list(dict.fromkeys(unmoved)) + evidence.unexplained
        return changes

    def _compare_with(self, segmentation: Segmentation) -> _Evidence:
        """Look for each remembered object in the new picture, and for each new object in the last picture."""
        # Each answer is True, False, or None if the picture cannot tell.
        is_still_there = {old: old.is_present_in(segmentation.frame) for old in self._in_place}
        departed = [old for old in self._in_place if is_still_there[old] is False]
        remaining = [old for old in self._in_place if is_still_there[old] is not False]
        hidden = [old for old in remaining if is_still_there[old] is None]

        sightings = whole_object_sightings(segmentation)
        arrived = [new for new in sightings if new.is_present_in(self._last_frame) is False]
        unexplained = [new for new in sightings if new in arrived or not any(map(new.overlaps, remaining))]
        familiar = [new for new in sightings if new not in unexplained]
        return _Evidence(departed, remaining, hidden, arrived, unexplained, familiar)

    def _match(self, evidence: _Evidence) -> dict[Sighting, Sighting]:
        """Return the new sighting of each remembered object that may have moved, taking the surest matches first."""
        displaced = evidence.departed + self._missing
        matches = match_sightings(displaced, evidence.unexplained)

        # An object that came towards the camera hides its old place, and the arm may hide any.
        perhaps_moved = [
            old for old in evidence.remaining if old in evidence.hidden or any(map(old.overlaps, evidence.arrived))
        ]
        matches.update(match_sightings(perhaps_moved, _unmatched(evidence.arrived, matches)))

        # A printed object's colour changes with the side that is seen.
        still_displaced = [old for old in displaced if old not in matches]
        matches.update(match_sightings(still_displaced, _unmatched(evidence.arrived, matches), any_color=True))
        return matches

    def _moves(self, matches: dict[Sighting, Sighting], segmentation: Segmentation) -> list[Change]:
        """Return a change for each matched object that has moved, turned or come back, and is no part of another."""
        moves = []
        for old, new in matches.items():
            if old in self._missing or _has_moved(old.detection, new.detection):
                moves.append(Change(old.detection, new.detection, _object_beneath(new.detection, segmentation)))
        return [move for move in moves if not any(_is_part_of(move, other) for other in moves)]


def turn_between(before: Detection, after: Detection) -> float:
    """Return the radians by which an object has turned about z, or 0 if that is little or its outline cannot tell."""
    if not _is_oblong(before.box) or not _is_oblong(after.box):
        return 0.0
    difference = _long_side_heading(after.box) - _long_side_heading(before.box)
    # A box looks the same after half a turn.
    turn = float((difference + math.pi / 2) % math.pi - math.pi / 2)
    return turn if abs(turn) > MIN_TURN else 0.0


def _is_oblong(box: BoundingBox) -> bool:
    return bool(box.size[:2].max() >= OBLONG_RATIO * box.size[:2].min())


def _long_side_heading(box: BoundingBox) -> float:
    """Return the direction of the footprint's longer side, in radians from the base frame's x axis."""
    if box.size[1] > box.size[0]:
        return box.yaw + math.pi / 2
    return box.yaw


def _has_moved(before: Detection, after: Detection) -> bool:
    return math.dist(before.box.centre, after.box.centre) > MIN_MOVE_DISTANCE or turn_between(before, after) != 0


def _unmatched(new_sightings: list[Sighting], matches: dict[Sighting, Sighting]) -> list[Sighting]:
    return [new for new in new_sightings if new not in matches.values()]


def _nearest_to_hands(sightings: list[Sighting], hands: Sequence[Array]) -> list[Sighting]:
    """Return, for each hand, the sighting that is nearest to it. With no sightings, return none."""
    if not sightings:
        return []
    nearest = []
    for hand in hands:
        distances = [math.dist(sighting.detection.box.centre, hand) for sighting in sightings]
        nearest.append(sightings[int(np.argmin(distances))])
    return nearest


def _is_part_of(part: Change, whole: Change) -> bool:
    """Return whether one is a much smaller thing, such as a cap, that touches the other and has moved with it."""
    assert part.before and part.after and whole.before and whole.after
    is_much_smaller = len(whole.after.region) > 2 * len(part.after.region)
    stays_in_touch = _touches(part.before, whole.before) and _touches(part.after, whole.after)
    distance_before = math.dist(part.before.box.centre, whole.before.box.centre)
    distance_after = math.dist(part.after.box.centre, whole.after.box.centre)
    return is_much_smaller and stays_in_touch and abs(distance_before - distance_after) < MIN_MOVE_DISTANCE


def _touches(smaller: Detection, larger: Detection) -> bool:
    return bool(larger.box.contains(smaller.region.points, TOUCHING_DISTANCE).any())


def _object_beneath(detection: Detection, segmentation: Segmentation) -> Detection | None:
    """Return the highest object that this one rests on or is in, or None if there is none."""
    others = [other for other in segmentation.objects if other is not detection]
    beneath = [other for other in others if _is_on_or_in(detection.box, other.box)]
    return max(beneath, key=lambda other: other.box.high[2], default=None)


def _is_on_or_in(box: BoundingBox, other: BoundingBox) -> bool:
    """Return whether a box is centred over the other, and either stands on it or lies inside it as in a container."""
    x, y, z = box.centre
    is_over = other.contains(np.array([[x, y, other.centre[2]]]), margin=0.0)[0]
    is_within_height = other.low[2] < z and box.low[2] < other.high[2] + RESTING_GAP
    is_other_lower = other.centre[2] < z - MIN_MOVE_DISTANCE
    is_other_wider = other.size[:2].min() > box.size[:2].max()
    return bool(is_over and is_within_height and (is_other_lower or is_other_wider))
