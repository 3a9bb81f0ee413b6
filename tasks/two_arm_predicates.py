"""This module defines the predicates of the built-in tasks that have two arms.

A predicate is one condition of a task's goal. The final state cannot show whether an object ("thing") was really handed
over, or really carried by both arms. These predicates therefore observe the state each 50 simulated ms, and remember
how the thing got into the air. The table's top is at z = `state.table_rise`.
"""

import math
from collections.abc import Collection

from capgym.robots.pose import Array
from capgym.tasks.objects import HANDLE
from capgym.tasks.predicates import Held
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.strict_predicates import Raised
from capgym.tasks.thing import Thing

AIRBORNE_HEIGHT = 0.01
"""A thing that is this many metres above the table has been picked up, and is no longer just tipped or dragged."""
GRIP_MEMORY = 0.075
"""A grip counts for this many seconds after it was seen. That forgives one observation with a finger out of contact."""


class _RecentGrips:
    """This remembers which arms have held a thing within the last `GRIP_MEMORY` seconds."""

    def __init__(self) -> None:
        self._last_seen: dict[int, float] = {}

    def update(self, holding_arms: Collection[int], time: float) -> set[int]:
        """Note the arms that hold the thing at this time, and return those that count as holding it."""
        for arm in holding_arms:
            self._last_seen[arm] = time
        return {arm for arm, seen_at in self._last_seen.items() if time - seen_at < GRIP_MEMORY}


class HandedOver(Held):
    """This holds when one arm has picked `thing` up and passed it in the air to another, which holds its handle.

    Args:
        giver: The number of the arm that must pick it up alone.
        taker: The number of the arm that must hold it alone in the end. It is kept as `arm`.
    """

    needs_monitoring = True

    def __init__(self, thing: Thing, giver: int, taker: int) -> None:
        super().__init__(thing, arm=taker, by=HANDLE)
        self.giver = giver
        self._forget()

    def _forget(self) -> None:
        self._grips = _RecentGrips()
        self._is_airborne = False
        self._is_lifted_by_giver = False
        self._is_passed = False

    def begin(self, state: PrivilegedState) -> None:
        """Forget any earlier handover."""
        self._forget()
        super().begin(state)

    def observe(self, state: PrivilegedState) -> None:
        """Follow the thing from the table into the giver's hand, and from there into the taker's."""
        thing_state = state[self.thing]
        holders = self._grips.update(thing_state.held_by, state.time)
        was_airborne = self._is_airborne
        self._is_airborne = thing_state.bottom > state.table_rise + AIRBORNE_HEIGHT
        if self._is_passed and self.arm in holders:
            # The handover stands for as long as the taker keeps hold.
            return
        if not self._is_airborne or self.giver not in holders:
            self._is_lifted_by_giver = False
        elif not was_airborne:
            # The thing has just left the table, and the taker must not have helped.
            self._is_lifted_by_giver = self.arm not in holders
        # The handover begins at a grip of the taker's that is seen now. A remembered grip only keeps it up, as above.
        self._is_passed = self._is_lifted_by_giver and self.arm in thing_state.held_by

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the thing was passed in the air, and the taker alone now holds it by its handle."""
        return self._is_passed and super().holds(state)

    def _is_on_part(self, thing_state: ThingState, hand_position: Array) -> bool:
        """Return whether the hand is on the handle.

        `Held` allows a margin round the handle. There is none at its -x end, or a grip on a hammer's head would pass.
        """
        handle_pose, handle_size = thing_state.part(HANDLE)
        x_along_handle = handle_pose.inverse().apply(hand_position)[0]
        return super()._is_on_part(thing_state, hand_position) and bool(x_along_handle > -handle_size[0] / 2)


class CarriedByHandles(Raised):
    """This holds when `thing` is in the air, and has had one handle in each of two hands ever since it left the table.

    Args:
        clearance: The metres by which all of it must be above the table.
        handles_from: The metres from its centre at which the two handles begin. They stick out along its x axis.
    """

    needs_monitoring = True

    def __init__(self, thing: Thing, clearance: float, handles_from: float) -> None:
        super().__init__(thing, clearance, arms=2)
        self._handles_from = handles_from
        self._forget()

    def _forget(self) -> None:
        self._grips = _RecentGrips()
        self._is_mishandled = False

    def begin(self, state: PrivilegedState) -> None:
        """Forget any earlier lift."""
        self._forget()
        super().begin(state)

    def observe(self, state: PrivilegedState) -> None:
        """Note if the thing is in the air without a hand on each handle. Setting it down allows another try."""
        holders = self._grips.update(self._arms_on_handles(state), state.time)
        if state[self.thing].bottom <= state.table_rise + AIRBORNE_HEIGHT:
            self._is_mishandled = False
        elif len(holders) < self.arms:
            self._is_mishandled = True

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the thing was lifted properly, is still held by both handles, and is high enough."""
        return not self._is_mishandled and len(self._arms_on_handles(state)) == self.arms and super().holds(state)

    def _arms_on_handles(self, state: PrivilegedState) -> list[int]:
        """Return the arms that hold the thing by a handle, with at most one arm for each handle."""
        thing_state = state[self.thing]
        arm_by_side = {}
        for arm in thing_state.held_by:
            hand_x = thing_state.pose.inverse().apply(state.hands[arm].pose.position)[0]
            if abs(hand_x) > self._handles_from:
                side = math.copysign(1, hand_x)
                arm_by_side[side] = arm
        return list(arm_by_side.values())
