"""This module restates the predicates of a goal as the few kinds of aim that the expert plans for, and orders them.

It is the only module of the expert that knows LIBERO's predicates. A predicate is one condition of a goal.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from capgym.errors import TaskError
from capgym.robots.pose import Array, floats
from capgym.tasks.goals import Goal, Predicate
from capgym.tasks.joint_predicates import Closed, Open, Pressed, TurnedOn
from capgym.tasks.objects import INSIDE
from capgym.tasks.predicates import Around, Held, In, Lifted, Near, On, Upright, Wiped
from capgym.tasks.state import PrivilegedState
from capgym.tasks.suites.libero.goals import InRegion, OnObject, Put, Worked
from capgym.tasks.thing import Thing

PLACING = (On, In, Near, Around, Put)
WORKING = (Closed, Worked, Open, TurnedOn, Pressed)
ORDER = (Upright, *PLACING, Wiped, *WORKING, Held, Lifted)
"""Things move first, and a drawer is opened as that needs. Last comes what has to stay in the hand."""


@dataclass(frozen=True, eq=False)
class Placing:
    """This says where a predicate wants a thing.

    Attributes:
        anchor: What it goes on, in, beside or round. It is None for a place on the table.
        is_inside: Whether it goes into the anchor.
        centre: The middle of the place, if that is only a part of the anchor or of the table.
        half_sides: How far that place reaches from its middle, along the base frame's axes.
        owners: The names of the anchor and of its moving parts.
    """

    thing: Thing
    anchor: Thing | None
    is_inside: bool = False
    centre: Array | None = None
    half_sides: Array | None = None
    owners: frozenset[str] = frozenset()


def require_standard(predicates: Sequence[Predicate]) -> None:
    """Raise a TaskError if the expert cannot plan for one of the predicates."""
    for predicate in predicates:
        if not isinstance(predicate, ORDER):
            raise TaskError(
                f"The expert cannot plan for {type(predicate).__name__}. Give the task a `solution` or an "
                "`expert_turn`, or play it with a program or a model."
            )


def is_plain(predicate: Predicate) -> bool:
    """Return whether picking a thing up and putting it down, with any one arm and with no pointing, achieves it."""
    if isinstance(predicate, Held):
        return predicate.arm is None and predicate.by is None
    return isinstance(predicate, On | Near) or (isinstance(predicate, Lifted) and predicate.arms == 1)


def moved_and_anchor(predicate: Predicate) -> tuple[Thing, Thing | None]:
    """Return the thing that a placing predicate moves, and the one that it goes to."""
    moved, *others = predicate.named_things
    # Being near goes both ways, so it is the loose one that moves.
    if isinstance(predicate, Near) and moved.fixed:
        return predicate.other, moved
    return moved, others[0] if others else None


def placing_of(predicate: Predicate, state: PrivilegedState) -> Placing:
    """Return where a placing predicate wants its thing, in the present state."""
    thing, anchor = moved_and_anchor(predicate)
    if isinstance(predicate, Put) and not isinstance(predicate, OnObject):
        pose = predicate.place.at(state)
        half_sides = abs(pose.rotation) @ predicate.place.half
        return Placing(thing, anchor, isinstance(predicate, InRegion), pose.position, half_sides, predicate.place.parts)
    assert anchor is not None
    owners = frozenset({anchor.name})
    if isinstance(predicate, In) and anchor.joint:
        pose, size = state[anchor].part(INSIDE)
        return Placing(thing, anchor, True, pose.position, abs(pose.rotation) @ size / 2, owners)
    if isinstance(predicate, On) and anchor.joint:
        half_sides = state[anchor].extent / 2
        top = state[anchor].position + half_sides * (0, 0, 1)
        return Placing(thing, anchor, False, top, half_sides * floats((1, 1, 0)), owners)
    return Placing(thing, anchor, isinstance(predicate, In), owners=owners)


def worked_part(predicate: Predicate, state: PrivilegedState) -> tuple[Thing, bool]:
    """Return the moving part that a working predicate is about, and whether it has to be opened or shut."""
    if not isinstance(predicate, Worked):
        return predicate.named_things[0], not isinstance(predicate, Closed)
    return max(predicate.parts, key=lambda part: state[part].opening), predicate.opening


def ordered_agenda(goal: Goal, state: PrivilegedState) -> list[Predicate]:
    """Return the predicates of the goal's present stage, in the order in which they are brought about."""
    pairs = [moved_and_anchor(predicate) for predicate in goal.agenda if isinstance(predicate, PLACING)]
    anchors = {thing.name: anchor.name for thing, anchor in pairs if anchor}

    def rank(predicate: Predicate) -> tuple[int, int, int]:
        kind = next(index for index, each in enumerate(ORDER) if isinstance(predicate, each))
        if isinstance(predicate, WORKING):
            # A drawer that is shut is in the way of none.
            return ORDER.index(WORKING[0]), int(worked_part(predicate, state)[1]), kind
        if not isinstance(predicate, PLACING):
            return kind, 0, 0
        # What a thing is put on, in or beside comes to its own place first.
        name = moved_and_anchor(predicate)[0].name
        depth = 0
        while name in anchors and depth <= len(anchors):
            name = anchors[name]
            depth += 1
        return ORDER.index(PLACING[0]), depth, kind

    # A task's own turns see to any other kind of predicate.
    return sorted((predicate for predicate in goal.agenda if isinstance(predicate, ORDER)), key=rank)
