"""Which skill the goal calls for next, if plain picking and placing will not do."""

from collections.abc import Sequence
from dataclasses import dataclass

from capgym.errors import TaskError
from capgym.expert import fixtures, skills
from capgym.expert.pointing import Pointer
from capgym.robots.pose import floats, norm
from capgym.robots.rig import Rig
from capgym.tasks.goals import Predicate
from capgym.tasks.objects import HANDLE, INSIDE
from capgym.tasks.predicates import Around, Closed, Held, In, Lifted, Near, On, Open, Pressed, TurnedOn, Upright, Wiped
from capgym.tasks.state import PrivilegedState, ThingState

ORDER = (Open, Upright, On, In, Near, Around, Wiped, Closed, TurnedOn, Pressed, Held, Lifted)
"""Open first and shut afterwards; last, what has to stay in the hand."""
FINGER_ZONE = 0.018
"""Metres beside an object at which a finger comes down."""


@dataclass(frozen=True)
class Skill:
    name: str
    turns: list[str]
    thing: str | None = None
    """What must be held between its turns."""


def is_plain(predicate: Predicate) -> bool:
    """Whether picking up and putting down with the first arm achieves it."""
    if isinstance(predicate, Held):
        return not predicate.arm and predicate.by is None
    return isinstance(predicate, On | Near) or (isinstance(predicate, Lifted) and predicate.arms == 1)


def require_standard(predicates: Sequence[Predicate]) -> None:
    for predicate in predicates:
        if not isinstance(predicate, ORDER):
            raise TaskError(
                f"The expert cannot plan for {type(predicate).__name__}. Give the task a `solution` or an "
                "`expert_turn`, or play it with a program or a model."
            )


def choose_skill(
    pointer: Pointer, rig: Rig, state: PrivilegedState, agenda: Sequence[Predicate], goal: Predicate
) -> Skill | None:
    """For `goal`, the first predicate of the agenda that is unmet. HiddenError if it cannot be pointed at."""
    if isinstance(goal, Wiped):
        return Skill("wipe", skills.wipe(pointer, state.marks))
    assert isinstance(goal, ORDER) and not isinstance(goal, Wiped)
    true, name = state[goal.thing], goal.thing.name
    if isinstance(goal, Open | Closed | TurnedOn | Pressed):
        return Skill(
            f"{type(goal).__name__} {name}", [fixtures.move_joint(pointer, true, opening=not isinstance(goal, Closed))]
        )
    for drawer in state.things.values():
        is_shut = drawer.thing.joint and drawer.thing.part(INSIDE) and not Open(drawer.thing).holds(state)
        if is_shut and (In(goal.thing, drawer.thing).holds(state) or getattr(goal, "container", None) == drawer.thing):
            return Skill(f"Open {drawer.thing.name}", [fixtures.move_joint(pointer, drawer, opening=True)])

    if isinstance(goal, In):
        company = sum(isinstance(other, In) and other.container == goal.container for other in agenda) > 1
        turns = skills.put_in(pointer, state, true, state[goal.container], company)
    elif isinstance(goal, Around):
        turns = skills.put_around(pointer, true, state[goal.peg])
    elif isinstance(goal, Upright):
        turns = skills.stand_up(pointer, true)
    elif isinstance(goal, Lifted) and goal.arms > 1:
        turns = skills.lift_together(pointer, rig, true, goal.height)
    elif isinstance(goal, Held) and goal.arm and goal.thing.part(goal.by or HANDLE):
        turns = skills.hand_over(pointer, rig, true, goal.by or HANDLE, giver=0, taker=goal.arm)
    else:
        return None
    return Skill(f"{type(goal).__name__} {name}", turns, name)


def in_the_way(state: PrivilegedState, true: ThingState, hemmed_in: bool) -> str | None:
    """A neighbour that must go before the fingers fit round the thing, on whichever axis has the fewest.

    `hemmed_in` says that `grasps` has just found no room, in which case the nearest has to go in any case.
    """
    neighbours = [
        other
        for other in state.things.values()
        if other is not true and not other.thing.fixed and not other.thing.parts
    ]

    def blockers(axis: int) -> list[str]:
        reach = floats([(true.thing.size[axis] / 2 + FINGER_ZONE) * (axis == each) for each in range(3)])
        spots = true.pose.apply(floats([reach, -reach]))
        return [
            other.thing.name
            for other in neighbours
            if (abs(other.pose.inverse().apply(spots)) < floats(other.thing.size) / 2 + (0.006, 0.006, 0))
            .all(axis=1)
            .any()
        ]

    fewest = min(blockers(0), blockers(1), key=len)
    if hemmed_in and neighbours and not fewest:
        return min(neighbours, key=lambda other: norm(other.position - true.position)).thing.name
    return fewest[0] if fewest else None
