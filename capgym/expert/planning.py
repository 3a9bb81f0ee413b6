"""From a goal and a layout to the moves that remain."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from capgym.expert.layout import Item, Layout
from capgym.expert.naming import in_comment
from capgym.robots.pose import Array, floats
from capgym.robots.rig import Rig
from capgym.tasks.goals import Predicate
from capgym.tasks.predicates import Held, Lifted, Near, On
from capgym.tasks.thing import Thing

CARRY_CLEARANCE = 0.04
MIN_LIFT = 0.1
LIFT_STEP = 0.05
"""Lifts are whole multiples of this, so that the code carries no measurement of true state."""
FINGER_ROOM = 0.04
EASY_REACH = (0.12, 0.84)
"""Shares of the way from an arm's least reach to its greatest."""
ASIDE_DISTANCES = (0.12, 0.2, 0.28)
# Sideways first, where one object hides no other from the front.
DIRECTIONS = ((0, 1), (0, -1), (-0.7, 0.7), (-0.7, -0.7), (0.7, 0.7), (0.7, -0.7), (-1, 0), (1, 0))

Suits: TypeAlias = Callable[[str, Array], bool]
"""Whether the named thing may be put down at an (x, y)."""


@dataclass(frozen=True)
class Move:
    """Pick a thing up by `lift` metres; then put it `onto` another, or `aside` by an offset, or keep it."""

    thing: str
    lift: float
    onto: str | None = None
    aside: tuple[float, float] | None = None
    beside: str | None = None
    """What the offset is from, if not from the thing's own place."""
    spot: tuple[float, float] | None = None
    """Or the place on the table that it is from."""
    arm: int = 0
    withdraws: bool = False
    """Whether the arm takes it home, out of another arm's way."""
    gently: bool = False
    """For what may have shifted in the hand, and has to be felt down from higher up."""

    @property
    def names(self) -> list[str]:
        return [self.thing, *filter(None, (self.onto, self.beside))]

    @property
    def puts_down(self) -> bool:
        return self.onto is not None or self.aside is not None

    @property
    def heading(self) -> str:
        """A comment for the turn that puts it down."""
        return f"# Put it on the {in_comment(self.onto)}." if self.onto else "# Put it down on the table."


def things_named(predicates: Sequence[Predicate]) -> list[Thing]:
    return [value for predicate in predicates for value in vars(predicate).values() if isinstance(value, Thing)]


def plan(
    predicates: Sequence[Predicate], layout: Layout, is_met: Callable[[Predicate], bool], suits: Suits
) -> list[Move]:
    """For predicates that picking up and putting down achieve, in their order."""
    layout, moves = dict(layout), list[Move]()

    def make(move: Move) -> None:
        item, anchor = layout[move.thing], layout[move.onto or move.beside or move.thing]
        place = anchor.position[:2] + (move.aside or (0, 0))
        layout[item.name] = item.moved_to(np.array([*place, (anchor.top if move.onto else 0) + item.size[2] / 2]))
        moves.append(move)

    def clear(name: str, staying: Sequence[str] = ()) -> None:
        for other in [o.name for o in layout.values() if o.rests_on(layout[name]) and o.name not in staying]:
            clear(other)
            make(set_aside(other, layout, suits))

    for predicate in predicates:
        assert isinstance(predicate, On | Near | Lifted | Held)
        name = predicate.thing.name
        if is_met(predicate) and all(move.thing != name for move in moves):
            continue
        clear(name)
        if isinstance(predicate, On):
            # Things that share a support stand on it in a row.
            row = [each.thing.name for each in predicates if isinstance(each, On) and each.support == predicate.support]
            clear(predicate.support.name, staying=row)
            pitch = 2 * max(layout[other].radius for other in row) + FINGER_ROOM / 2
            offset = (0.0, round((row.index(name) - (len(row) - 1) / 2) * pitch, 2) + 0.0)
            make(Move(name, _carrying_lift(layout[name], layout), onto=predicate.support.name, aside=offset))
        elif isinstance(predicate, Near):
            other = layout[predicate.other.name]
            distance = min(other.radius + layout[name].radius + FINGER_ROOM / 2, predicate.within - 0.01)
            offset = _free_offset(layout[name], layout, other.position[:2], [distance], suits, ignoring=other)
            make(Move(name, _carrying_lift(layout[name], layout), aside=offset, beside=other.name))
        else:
            height = predicate.height if isinstance(predicate, Lifted) else 0.0
            moves.append(Move(name, whole_lift(height + CARRY_CLEARANCE - layout[name].position[2])))
    return moves


def set_aside(name: str, layout: Layout, suits: Suits, around: tuple[float, float] | None = None) -> Move:
    item = layout[name]
    anchor, distances = (item.position[:2], ASIDE_DISTANCES) if around is None else (floats(around), (0.0, 0.1, 0.18))
    return Move(
        name, _carrying_lift(item, layout), aside=_free_offset(item, layout, anchor, distances, suits), spot=around
    )


def in_easy_reach(rig: Rig, name: str, spot: Array) -> bool:
    """Of any of the rig's arms."""
    return any(
        EASY_REACH[0]
        < (math.dist(spot, mount.position[:2]) - mount.model.reach[0]) / np.ptp(mount.model.reach)
        < EASY_REACH[1]
        for mount in rig.arms
    )


def whole_lift(needed: float) -> float:
    return round(max(math.ceil(needed / LIFT_STEP) * LIFT_STEP, MIN_LIFT), 2)


def _carrying_lift(item: Item, layout: Layout) -> float:
    tallest = max((other.top for other in layout.values() if other is not item), default=0.0)
    return whole_lift(tallest + CARRY_CLEARANCE - (item.top - item.size[2]))


def _free_offset(
    item: Item, layout: Layout, anchor: Array, distances: Sequence[float], suits: Suits, ignoring: Item | None = None
) -> tuple[float, float]:
    """The first offset from `anchor` that suits and leaves room for the fingers; failing that, the roomiest."""
    others = [other for other in layout.values() if other is not item and other is not ignoring]

    def room(offset: tuple[float, float]) -> float:
        spot = anchor + offset
        gaps = [math.dist(spot, other.position[:2]) - other.radius - item.radius for other in others]
        return min([*gaps, FINGER_ROOM]) - (0 if suits(item.name, spot) else 1)

    x, y = max(((x * distance, y * distance) for distance in distances for x, y in DIRECTIONS), key=room)
    return round(x, 2) + 0.0, round(y, 2) + 0.0
