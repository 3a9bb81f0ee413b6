"""This module plans the steps that pick a thing up: with which arm, how high at first, and to which side it goes aside.

It never chooses a free spot, which is for `placements` to find. Lengths are in metres.
"""

from capgym.expert.planning import arms, obstacles
from capgym.expert.planning.imagination import Rules, carried, on_table
from capgym.expert.steps import Carry, Destination, Landmark, Side
from capgym.robots.pose import Array, floats, unit
from capgym.robots.rig import Rig
from capgym.tasks.state import PrivilegedState, ThingState

CARRYING_LIFTS = (0.05, 0.02)
"""A thing that is to be put down is lifted by the first of these that the rules allow. A planned move does the rest."""
PLANNED_RISE = 0.25
"""A planned move may take a thing this much higher."""
HOLDING_LIFTS = (0.1, 0.2, 0.3)
"""A thing that is to be held up is lifted by the first of these that is enough."""
SPARE_HEIGHT = 0.03
LIFT_SLACK = 0.005
ASIDE_DISTANCE = 0.15
"""A thing that is set aside goes about this far."""
SIDES: tuple[Side, ...] = ((0, 1), (0, -1), (-1, 1), (-1, -1), (1, 1), (1, -1), (-1, 0), (1, 0))
"""Sideways comes first, where one thing hides no other from the front."""
BESIDE_GAP = 0.015
DISH_WIDTH = 0.1
FLAT_HEIGHT = 0.025
"""A thing that is wider than the first and lower than this is a dish. Any that is this low is flat."""


class Carrier:
    """This plans the carrying of things at one moment."""

    def __init__(self, rig: Rig, state: PrivilegedState, rules: Rules) -> None:
        self._rig = rig
        self._state = state
        self._rules = rules

    def carry(self, thing: ThingState, destination: Destination) -> Carry:
        """Return the step that takes a thing to a destination, or between the arms if only the other reaches that."""
        arm = self.arm_for(thing.position, destination.position, holding=thing)
        if not arms.reaches(self._rig.arms[arm], destination.position) and self.arm_for(destination.position) != arm:
            return self.relay(thing, arm)
        stays_low = not self._rules.allow(carried(thing, PLANNED_RISE, arm))
        return Carry(thing, destination, arm, self._carrying_lift(thing), stays_low=stays_low, is_dish=_is_dish(thing))

    def relay(self, thing: ThingState, arm: int) -> Carry:
        """Return the step that puts a thing down between the two arms."""
        return Carry(thing, Destination("between", None, arms.midway(self._rig)), arm, self._carrying_lift(thing))

    def hold(self, thing: ThingState, arm: int, height: float, grip: Landmark | None, withdraws: bool) -> Carry:
        """Return the step that picks a thing up and keeps it, with its centre at least this far above the table."""
        return Carry(thing, None, arm, self.holding_lift(thing, height), grip, withdraws, is_dish=_is_dish(thing))

    def holding_lift(self, thing: ThingState, height: float) -> float:
        """Return the lift that takes a thing's centre this far above the table, or the greatest if none does."""
        needed = self._state.table_rise + height + SPARE_HEIGHT - thing.position[2]
        lift = next((lift for lift in HOLDING_LIFTS if lift >= needed), HOLDING_LIFTS[-1])
        return lift if self._rules.allow(carried(thing, lift + LIFT_SLACK)) else self._carrying_lift(thing)

    def set_aside(self, thing: ThingState) -> Carry:
        """Return the step that puts a thing down on the table, some way from where it is."""
        side = self._best_side(thing, thing.position, ASIDE_DISTANCE)
        position = thing.position + unit((*side, 0)) * ASIDE_DISTANCE
        return self.carry(thing, Destination("aside", None, position, side=side))

    def beside(self, thing: ThingState, other: ThingState) -> Destination:
        """Return the destination on the table that is next to another thing."""
        distance = float(thing.extent[:2].max() + other.extent[:2].max()) / 2 + BESIDE_GAP
        side = self._best_side(thing, other.position, distance, ignoring=other)
        return Destination("beside", other, other.position + unit((*side, 0)) * distance / 2, side=side)

    def may_hold(self, thing: ThingState, arm: int) -> bool:
        """Return whether the rules let an arm pick a thing up."""
        return self._rules.allow(carried(thing, CARRYING_LIFTS[-1] + LIFT_SLACK, arm))

    def busy_arms(self) -> list[int]:
        """Return the arms that hold something."""
        return [arm for thing in self._state.things.values() for arm in thing.held_by]

    def arm_for(self, *points: Array, holding: ThingState | None = None) -> int:
        """Return the arm that is to work at these points, of those that may hold a thing. One that does keeps it."""
        if holding and holding.held_by:
            return min(holding.held_by)
        barred = [arm for arm in range(len(self._rig.arms)) if holding and not self.may_hold(holding, arm)]
        return arms.best_arm(self._rig, points, self.busy_arms(), barred)

    def _carrying_lift(self, thing: ThingState) -> float:
        allowed = (lift for lift in CARRYING_LIFTS if self._rules.allow(carried(thing, lift + SPARE_HEIGHT)))
        return next(allowed, CARRYING_LIFTS[-1])

    def _best_side(self, thing: ThingState, origin: Array, distance: float, ignoring: ThingState | None = None) -> Side:
        """Return the first side on which a thing would be within the rules, in easy reach, and clear of fixtures."""
        things = [each for each in self._state.things.values() if each is not thing and each is not ignoring]

        def merit(side: Side) -> tuple[bool, bool, bool]:
            there = on_table(thing, origin + unit((*side, 0)) * distance, self._state.table_rise)
            fixtures = [each for each in things if each.thing.joint]
            is_swept = any(
                obstacles.sweeps(each, (0.0, 1.0), there.position, floats(2 * there.extent)) for each in fixtures
            )
            is_in_reach = any(arms.reaches_easily(mount, there.position) for mount in self._rig.arms)
            return self._rules.allow(there), is_in_reach, not is_swept

        return max(SIDES, key=merit)


def _is_dish(thing: ThingState) -> bool:
    return bool(thing.extent[2] < FLAT_HEIGHT and thing.extent[:2].min() > DISH_WIDTH)
