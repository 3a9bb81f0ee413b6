"""Goals: conditions on the true state, each with a truth value and a distance to being true."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from capgym.errors import TaskError
from capgym.robots.pose import norm
from capgym.tasks.objects import Thing
from capgym.tasks.state import PrivilegedState, ThingState

GRASP_COST = 0.05
"""Metres that taking hold of something, or letting go of it, counts as in a distance."""
UNMET_PROGRESS = 0.99
"""Progress stays below 1 until the goal really holds."""


class Goal(ABC):
    """What a task asks for. Combine goals with `&`."""

    @abstractmethod
    def holds(self, state: PrivilegedState) -> bool: ...

    @abstractmethod
    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        """From 0, no nearer than at `start`, to 1, which means that it holds."""

    @property
    @abstractmethod
    def predicates(self) -> tuple["Predicate", ...]: ...

    def __and__(self, other: "Goal") -> "All":
        return All(self, other)

    def __bool__(self) -> bool:
        raise TaskError("Combine goals with & or All(...): `and` would keep only one of them.")


class Predicate(Goal):
    """One condition. A subclass gives `holds`, and `distance` if it can say how far off it is."""

    def distance(self, state: PrivilegedState) -> float:
        """Roughly the metres of hand travel that remain; 0 when it holds."""
        return 0.0 if self.holds(state) else 1.0

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        if self.holds(state):
            return 1.0
        initial = self.distance(start)
        return min(max(1 - self.distance(state) / initial, 0.0), UNMET_PROGRESS) if initial > 0 else 0.0

    @property
    def predicates(self) -> tuple["Predicate", ...]:
        return (self,)


class All(Goal):
    """Every one of the goals at once."""

    def __init__(self, *goals: Goal) -> None:
        if not goals or not all(isinstance(goal, Goal) for goal in goals):
            raise TaskError(f"All takes one or more goals, got {goals!r}.")
        self.goals: tuple[Goal, ...] = tuple(
            part for goal in goals for part in (goal.goals if isinstance(goal, All) else (goal,))
        )

    def holds(self, state: PrivilegedState) -> bool:
        return all(goal.holds(state) for goal in self.goals)

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        return sum(goal.progress(state, start) for goal in self.goals) / len(self.goals)

    @property
    def predicates(self) -> tuple[Predicate, ...]:
        return tuple(predicate for goal in self.goals for predicate in goal.predicates)


@dataclass(frozen=True)
class On(Predicate):
    """`thing` rests on top of `support`, and the robot has let go of both."""

    thing: Thing
    support: Thing

    def holds(self, state: PrivilegedState) -> bool:
        top, below = state[self.thing], state[self.support]
        offset = top.position - below.position
        over = bool((abs(offset[:2]) <= below.extent[:2] / 2).all() and offset[2] > below.extent[2] / 2)
        borne_by_table = "table" in top.touching
        released = not top.touched_by and not below.held_by
        return self.support.name in top.touching and over and released and not borne_by_table

    def distance(self, state: PrivilegedState) -> float:
        if self.holds(state):
            return 0.0
        top, below = state[self.thing], state[self.support]
        place = below.position + (0, 0, (below.extent[2] + top.extent[2]) / 2)  # noqa: RUF005 (an array)
        return _to_grasp(state, top) + norm(place - top.position) + GRASP_COST


@dataclass(frozen=True)
class Lifted(Predicate):
    """The centre of `thing` is more than `height` above the table, and the robot holds it."""

    thing: Thing
    height: float = 0.1

    def holds(self, state: PrivilegedState) -> bool:
        lifted = state[self.thing]
        return bool(lifted.position[2] > self.height and lifted.held_by)

    def distance(self, state: PrivilegedState) -> float:
        lifted = state[self.thing]
        return _to_grasp(state, lifted) + max(self.height - float(lifted.position[2]), 0.0)


def _to_grasp(state: PrivilegedState, target: ThingState) -> float:
    if target.held_by:
        return 0.0
    return min(norm(hand.pose.position - target.position) for hand in state.hands) + GRASP_COST
