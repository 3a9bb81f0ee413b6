"""This module says which objects stand in a relation, such as "on" or "next to", to others.

The others are called anchors. Each object is known by the centre and the sides of its box, in metres in the base frame.
Left, right, front and behind are as the main camera sees them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from capgym.robots.pose import Array

CONTACT_GAP = 0.015
"""One object is on another if its bottom is within this distance of the other's top."""
MAX_NEIGHBOR_GAP = 0.15
"""Objects are next to each other only if no more than this lies between them."""
CLEAR_MARGIN = 0.02
"""The nearest object, or the one most nearly between two, must lead the next by this much for the words to mean it."""
MAX_DETOUR_SHARE = 0.4
"""An object is between two others if it is off the line through them by less than this share of their distance."""


@dataclass(frozen=True, eq=False)
class DescribedObject:
    """This is one object, or one part of an object, that a description might mean.

    Attributes:
        words: The words that are known to fit it.
        position: Its centre.
        size: The sides of its box, with the height last.
        label: What to call it in a message.
        right: The level direction that is to the right, as the main camera sees it.
        is_part: Whether it is a part of an object, such as a handle. A part is meant only if no whole object fits.
        owner: The object that it is a part of, if that is known.
        minor_words: Further words that fit it less well, and count only if nothing fits without them.
    """

    words: frozenset[str]
    position: Array
    size: Array
    label: str
    right: Array
    is_part: bool = False
    owner: "DescribedObject | None" = None
    minor_words: frozenset[str] = frozenset()

    @property
    def whole(self) -> "DescribedObject":
        """Return the object that it is, or is a part of."""
        return self.owner or self

    @property
    def rightward_offset(self) -> float:
        """Return how far it lies to the right."""
        return float(self.position @ self.right)

    @property
    def backward_offset(self) -> float:
        """Return how far it lies from the camera, along the table."""
        return float(self.position[:2] @ (-self.right[1], self.right[0]))

    @property
    def bottom(self) -> float:
        """Return the z of its bottom."""
        return float(self.position[2] - self.size[2] / 2)

    @property
    def top(self) -> float:
        """Return the z of its top."""
        return float(self.position[2] + self.size[2] / 2)


Objects = Sequence[DescribedObject]


def related_objects(relation: str, candidates: Objects, anchors: Objects, second_anchors: Objects = ()) -> Objects:
    """Return the candidates that stand in a relation to one of the anchors. "between" takes second anchors too."""
    if relation == "between":
        firsts, seconds = (np.array([each.position[:2] for each in group]) for group in (anchors, second_anchors))
        return _nearest(candidates, lambda whole: _least_detour(whole, firsts, seconds))
    if relation == "next to":
        return _nearest(candidates, lambda whole: min(_gap(whole, anchor) for anchor in anchors))
    holds = _TESTS[relation]
    return [
        each for each in candidates if any(each.whole is not other and holds(each.whole, other) for other in anchors)
    ]


def _nearest(candidates: Objects, distance: Callable[[DescribedObject], float]) -> Objects:
    """Return the candidate with the least finite distance, and those that it does not clearly lead."""
    distances = [distance(candidate.whole) for candidate in candidates]
    limit = min(distances, default=0.0) + CLEAR_MARGIN
    return [candidate for candidate, each in zip(candidates, distances, strict=True) if each < limit]


def _is_over(upper: DescribedObject, lower: DescribedObject) -> bool:
    is_higher = upper.position[2] > lower.position[2] or upper.bottom > lower.bottom
    return bool(is_higher and math.dist(upper.position[:2], lower.position[:2]) < lower.size[:2].max() / 2)


def _is_on(upper: DescribedObject, lower: DescribedObject) -> bool:
    """Return whether one rests on the other's top, or stands out of it, as on a plate."""
    return _is_over(upper, lower) and upper.bottom < lower.top + CONTACT_GAP and upper.position[2] > lower.top


def _is_in(inner: DescribedObject, outer: DescribedObject) -> bool:
    is_narrower = inner.size[:2].min() < outer.size[:2].min()
    is_within = math.dist(inner.position[:2], outer.position[:2]) < outer.size[:2].max() / 2
    return bool(is_narrower and is_within and outer.bottom - CONTACT_GAP < inner.bottom < outer.top - CONTACT_GAP / 3)


def _gap(first: DescribedObject, second: DescribedObject) -> float:
    """Return about how far apart two objects are, or infinity if they are not side by side."""
    if first is second or _is_on(first, second) or _is_on(second, first) or _is_in(first, second):
        return math.inf
    gap = math.dist(first.position[:2], second.position[:2]) - (first.size[:2].mean() + second.size[:2].mean()) / 2
    return gap if gap < MAX_NEIGHBOR_GAP else math.inf


def _least_detour(middle: DescribedObject, firsts: Array, seconds: Array) -> float:
    """Return how far an object lies off the nearest line between a first place and a second, or else infinity."""
    spans = seconds - firsts[:, None]
    offsets = (middle.position[:2] - firsts)[:, None]
    lengths = np.linalg.norm(spans, axis=2)
    shares = (offsets * spans).sum(axis=2) / (lengths**2 + 1e-9)
    detours = np.linalg.norm(offsets - shares[..., None] * spans, axis=2)
    is_between = (abs(shares - 0.5) < 0.4) & (detours < MAX_DETOUR_SHARE * lengths)
    return float(detours[is_between].min(initial=math.inf))


_TESTS: dict[str, Callable[[DescribedObject, DescribedObject], bool]] = {
    "on": lambda each, anchor: _is_on(each, anchor) or _is_in(each, anchor),
    "in": _is_in,
    "above": _is_over,
    "under": lambda each, anchor: _is_over(anchor, each),
    "left of": lambda each, anchor: each.rightward_offset < anchor.rightward_offset - CLEAR_MARGIN,
    "right of": lambda each, anchor: each.rightward_offset > anchor.rightward_offset + CLEAR_MARGIN,
    "in front of": lambda each, anchor: each.backward_offset < anchor.backward_offset - CLEAR_MARGIN,
    "behind": lambda each, anchor: each.backward_offset > anchor.backward_offset + CLEAR_MARGIN,
}
