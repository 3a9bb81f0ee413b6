"""What has moved between pictures of one fixed camera, measured from depth and colour.

Only seeing past an old surface, or a new one where there was none, counts. So the arm may hide things and uncover them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from capgym.primitives.shape_fits import thinned
from capgym.primitives.vision.colors import alike, tints
from capgym.primitives.vision.regions import EMPTY, sight
from capgym.primitives.vision.segmentation import Detection, Segmentation
from capgym.robots.camera import Frame
from capgym.robots.pose import Array

MOVED = 0.01
"""Metres. Less is within the error of a centre that is seen in part."""
TURNED = math.radians(15)
CONTRADICTED, CONFIRMED = 0.15, 0.3
"""The shares of a surface that another picture must contradict, or else confirm, to tell anything."""
OBLONG = 1.4
MAX_GROWTH = 2.2
"""How much longer an object may look than before, and still be taken for the same."""
RESTING = 0.012
WALL, PIECE_RATIO = 0.01, 6
SAMPLES = 300


@dataclass(frozen=True, eq=False)
class Seen:
    """An object, with a sample of its surface and of the colours there."""

    found: Detection
    points: Array
    tints: Array

    @classmethod
    def of(cls, found: Detection, frame: Frame) -> "Seen":
        u, v, points = (thinned(each, SAMPLES) for each in (found.part.u, found.part.v, found.part.points))
        return cls(found, points, tints(frame.rgb[v, u]))

    def is_in(self, frame: Frame) -> bool | None:
        """None if it would be hidden."""
        verdicts, (height, width) = sight(frame, self.points, self.found.part), frame.depth.shape
        u, v = np.rint(frame.project(self.points)[:, :2]).clip(0, (width - 1, height - 1)).astype(np.intp).T
        level = (verdicts == 0) & np.isfinite(frame.depth[v, u])
        same = level & alike(self.tints, tints(frame.rgb[v, u]))
        if ((verdicts == EMPTY) | (level & ~same)).mean() > CONTRADICTED:
            return False
        return True if same.mean() > CONFIRMED else None

    def overlaps(self, other: "Seen") -> bool:
        shares = (a.found.box.contains(b.points, MOVED / 2).mean() for a, b in ((self, other), (other, self)))
        return max(shares) > CONFIRMED and self.resembles(other)

    def resembles(self, other: "Seen") -> bool:
        medians = (np.median(each.tints, axis=1) for each in (self, other))
        return self.found.color == other.found.color or bool(alike(*medians))


@dataclass(frozen=True)
class Change:
    before: Detection | None
    """As it was last seen. None for what is new."""
    after: Detection | None
    """None for what has left and cannot be seen."""
    support: Detection | None = None
    """What it now rests on, or is in."""
    is_held: bool = False


class ChangeTracker:
    """It remembers each object where it was last seen, also while that is hidden or in the hand."""

    def __init__(self, survey: Segmentation) -> None:
        self._frame, self._away = survey.frame, list[Seen]()
        self._placed = _wholes(survey)

    def changes(self, survey: Segmentation, hands: Sequence[Array]) -> list[Change]:
        """Since the last survey. `hands` are the positions of those that hold something."""
        is_there = {old: old.is_in(survey.frame) for old in self._placed}
        was_there = {new: new.is_in(self._frame) for new in _wholes(survey)}
        left = [old for old, verdict in is_there.items() if verdict is False]
        stayed = [old for old in self._placed if old not in left]
        came = [new for new, verdict in was_there.items() if verdict is False]
        unknown = [new for new in was_there if new in came or not any(map(new.overlaps, stayed))]

        pairs = dict(_matches([*left, *self._away], unknown))
        # One that came towards the camera hides its own old place, and the arm may hide any.
        suspects = [old for old in stayed if is_there[old] is None or any(map(old.overlaps, came))]
        pairs |= dict(_matches(suspects, [new for new in came if new not in pairs.values()]))
        # A printed thing's colour changes with the side that is seen.
        loose = [old for old in (*left, *self._away) if old not in pairs]
        pairs |= dict(_matches(loose, [new for new in came if new not in pairs.values()], any_color=True))
        lost = [old for old in left if old not in pairs]
        held = [min(lost, key=lambda old: math.dist(old.found.box.centre, hand)) for hand in hands if lost]

        changes = [
            Change(old.found, new.found, _support(new.found, survey))
            for old, new in pairs.items()
            if old in self._away or _differs(old.found, new.found)
        ]
        changes = [each for each in changes if not any(_goes_with(each, other) for other in changes)]
        changes += [Change(old.found, None, is_held=old in held) for old in lost]
        changes += [Change(None, new.found, _support(new.found, survey)) for new in came if new not in pairs.values()]
        self._frame, self._away = survey.frame, [old for old in (*self._away, *lost) if old not in pairs]
        known = [new for new in was_there if new not in unknown]
        self._placed = [*dict.fromkeys(_fullest(old, known) for old in stayed if old not in pairs), *unknown]
        return changes


def turn_between(before: Detection, after: Detection) -> float:
    """Radians about the vertical, or 0 where the outline cannot tell."""
    boxes = before.box, after.box
    if any(box.size[:2].max() < OBLONG * box.size[:2].min() for box in boxes):
        return 0.0
    first, second = (box.yaw + (box.size[1] > box.size[0]) * math.pi / 2 for box in boxes)
    turn = float((second - first + math.pi / 2) % math.pi - math.pi / 2)
    return turn if abs(turn) > TURNED else 0.0


def _goes_with(part: Change, whole: Change) -> bool:
    """Whether it is a much smaller thing that touches the other and has moved just as that has, such as its cap."""
    assert part.before and part.after and whole.before and whole.after
    pairs = (part.before, whole.before), (part.after, whole.after)
    gaps = [math.dist(small.box.centre, large.box.centre) for small, large in pairs]
    touches = all(large.box.contains(small.part.points, WALL).any() for small, large in pairs)
    return touches and len(whole.after.part) > 2 * len(part.after.part) and abs(gaps[0] - gaps[1]) < MOVED


def _differs(before: Detection, after: Detection) -> bool:
    return math.dist(before.box.centre, after.box.centre) > MOVED or bool(turn_between(before, after))


def _matches(olds: Sequence[Seen], news: Sequence[Seen], *, any_color: bool = False) -> Iterator[tuple[Seen, Seen]]:
    """Of one colour. The likest in size go together first, and among equals the nearest."""

    def growth(pair: tuple[Seen, Seen]) -> float:
        return abs(math.log(pair[0].found.box.size.max() / pair[1].found.box.size.max()))

    def cost(pair: tuple[Seen, Seen]) -> tuple[bool, float]:
        old, new = (each.found for each in pair)
        return old.color != new.color, growth(pair) + math.dist(old.box.centre, new.box.centre)

    taken: set[Seen] = set()
    for pair in sorted(((old, new) for old in olds for new in news if any_color or old.resembles(new)), key=cost):
        if taken.isdisjoint(pair) and growth(pair) < math.log(OBLONG if any_color else MAX_GROWTH):
            taken.update(pair)
            yield pair


def _fullest(old: Seen, views: Sequence[Seen]) -> Seen:
    same = (
        each
        for each in views
        if each.overlaps(old) and each.found.box.size.max() < MAX_GROWTH * old.found.box.size.max()
    )
    return max([old, *same], key=lambda each: len(each.found.part))


def _wholes(survey: Segmentation) -> list[Seen]:
    """Without the pieces of a larger object's wall or handle that the survey lists apart."""

    def is_piece(found: Detection, of: Detection) -> bool:
        points, box = found.part.points, of.box
        level = points * (1, 1, 0) + (0, 0, box.centre[2])
        is_at_its_wall = box.contains(points, WALL).all() and not box.contains(level, -2 * WALL).any()
        return bool(len(of.part) > PIECE_RATIO * len(found.part) and is_at_its_wall)

    return [
        Seen.of(each, survey.frame)
        for each in survey.objects
        if not any(is_piece(each, other) for other in survey.objects)
    ]


def _support(found: Detection, survey: Segmentation) -> Detection | None:
    centre, bottom = found.box.centre, found.box.low[2]
    under = (
        other
        for other in survey.objects
        if other is not found
        and other.box.contains(np.array([[*centre[:2], other.box.centre[2]]]), 0.0)[0]
        and bottom < other.box.high[2] + RESTING
        and (other.box.centre[2] < centre[2] - MOVED or other.box.size[:2].min() > found.box.size[:2].max())
        and other.box.low[2] < centre[2]
    )
    return max(under, key=lambda other: other.box.high[2], default=None)
