"""From a goal and a layout to the moves that remain."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from capgym.errors import TaskError
from capgym.expert.layout import Item, Layout
from capgym.tasks.goals import Goal, Lifted, On, Predicate
from capgym.tasks.objects import Thing

CARRY_CLEARANCE = 0.04
MIN_LIFT = 0.1
LIFT_STEP = 0.05
"""Lifts are whole multiples of this, so that the code carries no measurement of true state."""
FINGER_ROOM = 0.04
EASY_REACH = (0.33, 0.68)
ASIDE_OFFSETS = [
    (x * distance, y * distance)
    for distance in (0.12, 0.2, 0.28)
    # Sideways first, where one object hides no other from the front.
    for x, y in ((0, 1), (0, -1), (-0.75, 0.75), (-0.75, -0.75), (0.75, 0.75), (0.75, -0.75), (-1, 0), (1, 0))
]


@dataclass(frozen=True)
class Move:
    """Pick a thing up by `lift` metres; then put it `onto` another, or `aside` by an offset, or keep it."""

    thing: str
    lift: float
    onto: str | None = None
    aside: tuple[float, float] | None = None

    @property
    def puts_down(self) -> bool:
        return self.onto is not None or self.aside is not None

    @property
    def heading(self) -> str:
        """A comment for the turn that puts it down."""
        return (
            f"# Put it on the {' '.join(self.onto.split())}." if self.onto else "# Put it on the table, out of the way."
        )


def ordered_predicates(goal: Goal) -> list[On | Lifted]:
    """Towers from the bottom up, and last what must stay in the hand."""
    known = [predicate for predicate in goal.predicates if isinstance(predicate, On | Lifted)]
    if others := [predicate for predicate in goal.predicates if predicate not in known]:
        raise TaskError(
            f"The expert cannot plan for {type(others[0]).__name__}. Play this task with a program or a model."
        )
    supports = {predicate.thing.name: predicate.support.name for predicate in known if isinstance(predicate, On)}

    def level(predicate: On | Lifted) -> float:
        name, height = predicate.thing.name, 0
        while name in supports and height <= len(supports):
            name, height = supports[name], height + 1
        return height if isinstance(predicate, On) else math.inf

    return sorted(known, key=level)


def things_named(predicates: Sequence[On | Lifted]) -> list[Thing]:
    return [
        thing
        for each in predicates
        for thing in ((each.thing, each.support) if isinstance(each, On) else (each.thing,))
    ]


def plan(predicates: Sequence[On | Lifted], layout: Layout, is_met: Callable[[Predicate], bool]) -> list[Move]:
    layout, moves = dict(layout), list[Move]()

    def put(item: Item, onto: Item | None) -> None:
        tallest = max((other.top for other in layout.values() if other is not item), default=0.0)
        lift = _whole_lift(tallest + CARRY_CLEARANCE - (item.top - item.size[2]))
        if onto:
            moves.append(Move(item.name, lift, onto=onto.name))
            position = np.array([*onto.position[:2], onto.top + item.size[2] / 2])
        else:
            moves.append(Move(item.name, lift, aside=(offset := _free_offset(item, layout))))
            position = np.array([*(item.position[:2] + offset), item.size[2] / 2])
        layout[item.name] = item.moved_to(position)

    def clear(name: str) -> None:
        for other in [other.name for other in layout.values() if other.rests_on(layout[name])]:
            clear(other)
            put(layout[other], None)

    for predicate in predicates:
        name = predicate.thing.name
        if is_met(predicate) and all(move.thing != name for move in moves):
            continue
        clear(name)
        if isinstance(predicate, On):
            if not layout[name].rests_on(layout[predicate.support.name]):
                clear(predicate.support.name)
            put(layout[name], layout[predicate.support.name])
        else:
            moves.append(Move(name, _whole_lift(predicate.height + CARRY_CLEARANCE - layout[name].position[2])))
    return moves


def _whole_lift(needed: float) -> float:
    return round(max(math.ceil(needed / LIFT_STEP) * LIFT_STEP, MIN_LIFT), 2)


def _free_offset(item: Item, layout: Layout) -> tuple[float, float]:
    """The first offset that leaves room for the fingers, in easy reach; failing that, the roomiest."""

    def room(offset: tuple[float, float]) -> float:
        spot = item.position[:2] + offset
        gaps = [
            math.dist(spot, other.position[:2]) - other.radius - item.radius
            for other in layout.values()
            if other is not item
        ]
        return min([*gaps, FINGER_ROOM]) - (0 if EASY_REACH[0] < math.hypot(*spot) < EASY_REACH[1] else 1)

    x, y = max(ASIDE_OFFSETS, key=room)
    return round(x, 2) + 0.0, round(y, 2) + 0.0
