"""Predicates for the built-in tasks, where an instruction asks for more than a standard predicate does."""

import math
from dataclasses import dataclass

from capgym.robots.pose import Triple
from capgym.tasks.goals import Goal, Predicate
from capgym.tasks.predicates import PRESSED, Around, Closed, Lifted, Near, On, Open, TurnedOn
from capgym.tasks.scene import TABLE
from capgym.tasks.state import PrivilegedState
from capgym.tasks.thing import Thing


def _share(thing: Thing, amount: float) -> float:
    """Metres or radians of a fixture's joint, as a share of its travel."""
    assert thing.joint is not None
    return amount / thing.joint.travel


class OpenBy(Open):
    """A drawer or door is open by at least `amount` metres or radians."""

    def __init__(self, thing: Thing, amount: float) -> None:
        super().__init__(thing)
        self.target = _share(thing, amount)


class TurnedBy(TurnedOn):
    """A knob is turned by at least `angle` radians."""

    def __init__(self, thing: Thing, angle: float) -> None:
        super().__init__(thing)
        self.target = _share(thing, angle)


class ShutWithin(Closed):
    """A drawer is within `gap` metres of shut."""

    def __init__(self, thing: Thing, gap: float) -> None:
        super().__init__(thing)
        self.target = _share(thing, gap)


class Raised(Lifted):
    """All of `thing` is more than `clearance` metres above the table, and at least `arms` arms hold it."""

    def __init__(self, thing: Thing, clearance: float, arms: int = 1) -> None:
        # The expert plans by `height`, which is where the centre then is if the thing stays level.
        super().__init__(thing, clearance + thing.size[2] / 2, arms)
        self.clearance = clearance

    def holds(self, state: PrivilegedState) -> bool:
        true = state[self.thing]
        return len(true.held_by) >= self.arms and true.bottom > state.table_rise + self.clearance

    def _remaining(self, state: PrivilegedState) -> float:
        return max(state.table_rise + self.clearance - state[self.thing].bottom, 0.0)


class NearOnTable(Near):
    """`Near`, and resting on the table."""

    def holds(self, state: PrivilegedState) -> bool:
        return super().holds(state) and TABLE in state[self.thing].touching


class AroundOnTable(Around):
    """`Around`, and all the way down on the table."""

    def holds(self, state: PrivilegedState) -> bool:
        return super().holds(state) and TABLE in state[self.thing].touching


@dataclass(eq=False)
class LeftOn(On):
    """`On`, with the hand more than `clearance` metres from the centre of `thing`."""

    clearance: float

    def holds(self, state: PrivilegedState) -> bool:
        return super().holds(state) and state.hands[0].pose.distance(state[self.thing].pose) > self.clearance


@dataclass(eq=False)
class Moved(Predicate):
    """The centre of `thing` is more than `tolerance` metres from `start`."""

    thing: Thing
    start: Triple
    tolerance: float

    @property
    def named_things(self) -> tuple[Thing, ...]:
        return (self.thing,)

    def holds(self, state: PrivilegedState) -> bool:
        return math.dist(state[self.thing].position, self.start) > self.tolerance


@dataclass(eq=False)
class Forced(Predicate):
    """Something has pressed on `thing` with more than `limit` newtons."""

    thing: Thing
    limit: float

    @property
    def named_things(self) -> tuple[Thing, ...]:
        return (self.thing,)

    def holds(self, state: PrivilegedState) -> bool:
        return state[self.thing].peak_force > self.limit


@dataclass(eq=False)
class PushedUnless(Predicate):
    """A button is pushed in at this moment, although `condition` does not hold."""

    button: Thing
    condition: Goal

    @property
    def named_things(self) -> tuple[Thing, ...]:
        return (self.button,)

    def holds(self, state: PrivilegedState) -> bool:
        return state[self.button].opening >= PRESSED and not self.condition.holds(state)
