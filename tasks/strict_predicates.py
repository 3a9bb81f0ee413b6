"""This module defines predicates for built-in tasks whose instructions ask for more than a standard predicate checks.

A predicate is one condition of a task's goal. Most of these extend a standard one, so the scripted expert, the built-in
agent that plans from a goal, treats them as it does that one. The last three describe what must not happen, and are
meant for `Never`. Episodes' records store the names of these classes, so they must not be renamed.

A "thing" is an object of the scene. A joint's `opening` and `target_opening` are shares of its travel, from 0 for shut
to 1. The table's top is at z = `state.table_rise`.
"""

import math
from dataclasses import dataclass

from capgym.robots.pose import Triple
from capgym.tasks.goals import Goal, Predicate
from capgym.tasks.joint_predicates import PRESSED_SHARE, Closed, Open, TurnedOn
from capgym.tasks.predicates import Around, Lifted, Near, On
from capgym.tasks.scene import TABLE
from capgym.tasks.state import PrivilegedState
from capgym.tasks.thing import Thing


class OpenBy(Open):
    """This holds when a drawer or a door is open by at least `amount` metres or radians."""

    def __init__(self, thing: Thing, amount: float) -> None:
        super().__init__(thing)
        self.target_opening = _share_of_travel(thing, amount)


class TurnedBy(TurnedOn):
    """This holds when a knob is turned by at least `angle` radians."""

    def __init__(self, thing: Thing, angle: float) -> None:
        super().__init__(thing)
        self.target_opening = _share_of_travel(thing, angle)


class ShutWithin(Closed):
    """This holds when a drawer is within `gap` metres of shut."""

    def __init__(self, thing: Thing, gap: float) -> None:
        super().__init__(thing)
        self.target_opening = _share_of_travel(thing, gap)


class Raised(Lifted):
    """This holds when at least `arms` arms hold `thing`, with all of it over `clearance` metres above the table."""

    def __init__(self, thing: Thing, clearance: float, arms: int = 1) -> None:
        # The expert plans by `height`, which is where the centre then is if the thing stays level.
        super().__init__(thing, height=clearance + thing.size[2] / 2, arms=arms)
        self.clearance = clearance

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether enough arms hold the thing, and its lowest point is high enough."""
        thing_state = state[self.thing]
        return len(thing_state.held_by) >= self.arms and thing_state.bottom > state.table_rise + self.clearance

    def _remaining_distance(self, state: PrivilegedState) -> float:
        return max(state.table_rise + self.clearance - state[self.thing].bottom, 0.0)


class NearOnTable(Near):
    """This holds when `thing` is let go beside the other, and rests on the table."""

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether `Near` holds, and the thing touches the table."""
        return super().holds(state) and TABLE in state[self.thing].touching


class AroundOnTable(Around):
    """This holds when a nut has dropped over a peg, all the way down to the table."""

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether `Around` holds, and the nut touches the table."""
        return super().holds(state) and TABLE in state[self.thing].touching


@dataclass(eq=False)
class LeftOn(On):
    """This holds when `thing` rests on `support`, and the hand has moved away from it."""

    clearance: float

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether `On` holds, with the first arm's hand more than `clearance` metres from the thing's centre."""
        return super().holds(state) and state.hands[0].pose.distance(state[self.thing].pose) > self.clearance


@dataclass(eq=False)
class Moved(Predicate):
    """This holds when `thing` is no longer where it started."""

    thing: Thing
    start: Triple
    tolerance: float

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return only the thing."""
        return (self.thing,)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the thing's centre is more than `tolerance` metres from `start`, in the base frame."""
        return math.dist(state[self.thing].position, self.start) > self.tolerance


@dataclass(eq=False)
class Forced(Predicate):
    """This holds once something has pressed on `thing` too hard."""

    thing: Thing
    limit: float

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return only the thing."""
        return (self.thing,)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the force on the thing has been more than `limit` newtons at any physics step."""
        return state[self.thing].peak_force > self.limit


@dataclass(eq=False)
class PushedUnless(Predicate):
    """This holds while `button` is pushed in at a time when `condition` does not hold.

    The condition is only asked whether it holds, so it must not be a goal that remembers earlier states.
    """

    button: Thing
    condition: Goal

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return only the button."""
        return (self.button,)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the button is in at this moment, although the condition does not hold."""
        return state[self.button].opening >= PRESSED_SHARE and not self.condition.holds(state)


def _share_of_travel(fixture: Thing, amount: float) -> float:
    """Convert metres or radians of a fixture's joint to a share of its travel."""
    assert fixture.joint is not None
    return amount / fixture.joint.travel
