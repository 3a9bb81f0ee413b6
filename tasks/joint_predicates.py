"""This module defines the predicates about a fixture's joint, such as a drawer's slide or a button's.

A predicate is one condition of a task's goal, and a fixture is an object that is bolted down and has one joint. A
joint's opening is a share of its travel, from 0 when it is shut to 1 when it is fully open or pressed in.
"""

import math
from dataclasses import dataclass, field

from capgym.tasks.state import PrivilegedState
from capgym.tasks.thing_predicate import GRASP_COST, ThingPredicate

JOINT_TRAVEL_COST = 4 * GRASP_COST
"""A predicate's distance estimates the hand's remaining travel. A joint's whole travel counts as this many metres."""
OPEN_SHARE = 0.7
"""A joint is open once it has covered this share of its travel."""
SHUT_SHARE = 0.03
"""A joint is shut within this share of its travel."""
PRESSED_SHARE = 0.7
"""A button is pressed once it has covered this share of its travel."""
RELEASED_SHARE = PRESSED_SHARE / 2
"""A button has been released, and can be pressed anew, once it is back within this share of its travel."""


@dataclass(eq=False)
class _JointPredicate(ThingPredicate):
    """This is the base of the predicates that compare a joint with `target_opening`, a share of its travel."""

    target_opening = OPEN_SHARE

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.thing.joint, f"a fixture with a joint, and {self.thing.name} has none")

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the joint is open at least as far as the target."""
        return state[self.thing].opening >= self.target_opening

    def _remaining_distance(self, state: PrivilegedState) -> float:
        return abs(state[self.thing].opening - self.target_opening) * JOINT_TRAVEL_COST


class Open(_JointPredicate):
    """This holds when a drawer or a door is at least 70% open."""


class TurnedOn(_JointPredicate):
    """This holds when a knob is turned through at least 70% of its travel."""


class Closed(_JointPredicate):
    """This holds when a drawer, a door or a knob is within 3% of shut."""

    target_opening = SHUT_SHARE

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the joint is open no further than the target."""
        return state[self.thing].opening <= self.target_opening


@dataclass(eq=False)
class Pressed(_JointPredicate):
    """This holds once a button has been pushed 70% of the way in, at any moment of this predicate's stage.

    A stage is one step of an `InOrder` goal, or else the whole episode. The simulation calls `begin` when it starts,
    `glance` after every physics step, and `observe` each 50 simulated ms.

    Attributes:
        pressed_at: The simulated time of the first press that counts, or infinity.
        was_released: Whether the button has been up since the stage began. No press counts until it has.
    """

    pressed_at: float = field(default=math.inf, init=False)
    was_released: bool = field(default=True, init=False)
    target_opening = PRESSED_SHARE
    needs_monitoring = True

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the button was pressed by the time of this state, or is being pressed in it."""
        if state.time >= self.pressed_at:
            return True
        return self.was_released and super().holds(state)

    def begin(self, state: PrivilegedState) -> None:
        """Forget earlier presses. A press that is still going on belongs to the stage before."""
        self.pressed_at = math.inf
        self.was_released = not super().holds(state)

    def observe(self, state: PrivilegedState) -> None:
        """Note a press or a release, as `glance` does."""
        self.glance(state)

    def glance(self, state: PrivilegedState) -> bool:
        """Note the first press or the first release, and return whether this state shows one."""
        opening = state[self.thing].opening
        if self.was_released and opening >= self.target_opening and state.time < self.pressed_at:
            self.pressed_at = state.time
            return True
        if not self.was_released and opening < RELEASED_SHARE:
            self.was_released = True
            return True
        return False
