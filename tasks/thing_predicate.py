"""This module defines the base of the predicates that are about one object, and how far one is from holding.

A predicate is one condition of a task's goal. Besides saying whether it holds, it gives a distance: roughly the metres
that the hand has yet to travel. An episode's progress is computed from that.
"""

from abc import abstractmethod
from dataclasses import dataclass, fields

from capgym.errors import TaskError
from capgym.robots.pose import norm
from capgym.tasks.goals import Predicate
from capgym.tasks.objects import HANDLE
from capgym.tasks.state import PrivilegedState
from capgym.tasks.thing import Thing

GRASP_COST = 0.05
"""In a distance, grasping something counts as this many metres, and so does letting go of it."""


@dataclass(eq=False)
class ThingPredicate(Predicate):
    """This is the base of the predicates that ask for something to be done with one `thing`.

    A thing is an object of the scene. A subclass defines `holds` and `_remaining_distance`. One that has to remember
    earlier states sets `needs_monitoring`, so that the simulation shows them to it as the episode runs.
    """

    thing: Thing
    needs_monitoring = False

    def __post_init__(self) -> None:
        for argument in fields(self):
            if argument.type is Thing:
                value = getattr(self, argument.name)
                self._require(isinstance(value, Thing), f"an object as its {argument.name}, not {value!r}")

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return the objects that the condition is about: the thing to be moved. A subclass adds any it goes to."""
        return (self.thing,)

    def distance(self, state: PrivilegedState) -> float:
        """Return the metres that it takes to reach and grasp the thing, to move it, and to let go of it."""
        if self.holds(state):
            return 0.0
        return self._distance_to_grasp(state) + self._remaining_distance(state) + GRASP_COST

    @abstractmethod
    def _remaining_distance(self, state: PrivilegedState) -> float:
        """Return the metres that the thing itself has yet to move."""

    def _distance_to_grasp(self, state: PrivilegedState) -> float:
        """Return the metres for the nearest hand to reach and grasp the thing, by its handle if it has one."""
        thing_state = state[self.thing]
        if thing_state.held_by:
            return 0.0
        grasp_point = thing_state.position
        if self.thing.part(HANDLE):
            handle_pose, _ = thing_state.part(HANDLE)
            grasp_point = handle_pose.position
        return min(norm(hand.pose.position - grasp_point) for hand in state.hands) + GRASP_COST

    def _require(self, condition: object, need: str) -> None:
        """Raise a TaskError that says what the predicate needs, unless the condition is true."""
        if not condition:
            raise TaskError(f"{type(self).__name__} needs {need}.")
