"""This module defines the standard predicates on where objects are. A task's goal is made of such conditions.

Each says whether it `holds` in a true state of the scene. Each also gives a `distance`: a rough estimate of the metres
that the hand has yet to travel, from which an episode's progress is computed. A "thing" is an object of the scene, and
a thing is "let go" when no arm touches it. Episodes' records store the names of these classes, so they must not be
renamed.

`ThingPredicate` adds the cost of reaching, grasping and letting go to each `_remaining_distance`, which is how far the
thing itself has yet to move. Positions are in the first arm's base frame, where the table's top is at z =
`state.table_rise`.
"""

import math
from dataclasses import dataclass

import numpy as np

from capgym.robots.pose import Array, floats, norm
from capgym.tasks.goals import Predicate
from capgym.tasks.objects import HOLE, INSIDE, Bowl
from capgym.tasks.scene import TABLE
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.thing import Thing
from capgym.tasks.thing_predicate import ThingPredicate

MARK_COST = 0.004
"""A spill is many small marks on the table. In a distance, each that is left counts as this many metres."""
UPRIGHT_TILT = math.radians(10)
"""A thing stands upright if it is tilted by less than this."""
TIPPED_TILT = math.radians(45)
"""A container or a nut that is tilted by more than this has tipped over."""
PART_MARGIN = 0.015
"""A hand is on a part, such as a handle, if it is within this many metres of that part's box."""
DROPPED_HEIGHT = 0.05
"""A nut has dropped if its hole is under this many metres above the table. That leaves room for a nut below it."""


@dataclass(eq=False)
class On(ThingPredicate):
    """This holds when `thing` is let go on top of `support`. An arm may touch the support, but not hold it."""

    support: Thing

    def __post_init__(self) -> None:
        super().__post_init__()
        # A drawer has an inside, but its cabinet has a top as well.
        has_top = self.support.joint or not self.support.part(INSIDE)
        self._require(has_top, f"a top; for {self.support.name}, use In")

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return the thing and then its support."""
        return (self.thing, self.support)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the thing touches the support and not the table, has its centre above it, and is let go."""
        upper = state[self.thing]
        lower = state[self.support]
        touching = upper.touching
        if self.support.name not in touching or TABLE in touching or _has_fallen(upper, state):
            return False
        offset = upper.position - lower.position
        # An `extent` is the sides of a thing's bounding box along the base frame's axes.
        half_extent = lower.extent / 2
        is_above = bool((abs(offset[:2]) <= half_extent[:2]).all() and offset[2] > half_extent[2])
        return is_above and not upper.touched_by and not lower.held_by

    def _remaining_distance(self, state: PrivilegedState) -> float:
        upper = state[self.thing]
        lower = state[self.support]
        stacked_position = lower.position + floats((0, 0, (lower.extent[2] + upper.extent[2]) / 2))
        return norm(stacked_position - upper.position)


@dataclass(eq=False)
class In(ThingPredicate):
    """This holds when `thing` is let go within the walls of `container`, and reaches down past half their height."""

    container: Thing

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.container.part(INSIDE), f"a container, and {self.container.name} has no inside")

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return the thing and then its container."""
        return (self.thing, self.container)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the thing lies in the container's "inside" part, and the container has not tipped over."""
        thing_state = state[self.thing]
        inside_pose, inside_size = state[self.container].part(INSIDE)
        if inside_pose.rotation[2, 2] < math.cos(TIPPED_TILT) or _has_fallen(thing_state, state):
            return False

        # From here on, positions are relative to the centre of the inside, along its axes.
        x, y, z = inside_pose.inverse().apply(thing_state.position).tolist()
        half_x, half_y, half_z = (inside_size / 2).tolist()
        # The box that stands for a bowl's inside also takes in some of the space under its flared wall.
        if isinstance(self.container, Bowl) and (TABLE in thing_state.touching or math.hypot(x, y) > half_x):
            return False
        is_within_walls = abs(x) < half_x and abs(y) < half_y and z > -half_z
        # The thing's height is that of its bounding box, however it lies, along the container's z axis.
        up_in_thing_frame = inside_pose.rotation[:, 2] @ thing_state.pose.rotation
        thing_height = float(abs(up_in_thing_frame) @ self.thing.size)
        lowest_z = z - thing_height / 2
        return is_within_walls and lowest_z < 0 and not thing_state.touched_by

    def _remaining_distance(self, state: PrivilegedState) -> float:
        inside_pose, _ = state[self.container].part(INSIDE)
        return norm(inside_pose.position - state[self.thing].position)


@dataclass(eq=False)
class Near(ThingPredicate):
    """This holds when `thing` is let go beside `other`, with their centres `within` this many metres in x and y."""

    other: Thing
    within: float = 0.1

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return the thing and then the one that it is to be near."""
        return (self.thing, self.other)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the thing is close enough and let go, and is not on top of the other."""
        thing_state = state[self.thing]
        other_state = state[self.other]
        other_top = other_state.position[2] + other_state.extent[2] / 2
        is_on_top = self.other.name in thing_state.touching and thing_state.position[2] > other_top
        is_close = self._remaining_distance(state) == 0
        return is_close and not thing_state.touched_by and not is_on_top and not _has_fallen(thing_state, state)

    def _remaining_distance(self, state: PrivilegedState) -> float:
        offset = state[self.thing].position - state[self.other].position
        return max(norm(offset[:2]) - self.within, 0.0)


@dataclass(eq=False)
class Around(ThingPredicate):
    """This holds when the nut `thing` has dropped over `peg`."""

    peg: Thing

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.thing.part(HOLE), f"a Nut, and {self.thing.name} has no hole")

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return the nut and then the peg."""
        return (self.thing, self.peg)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the nut is let go, with the peg's axis through its hole, and that under 5 cm off the table."""
        nut = state[self.thing]
        hole_pose, hole_size = nut.part(HOLE)
        # A nut that stands on its edge beside the peg has its hole close to the axis too.
        if abs(hole_pose.rotation[2, 2]) < math.cos(TIPPED_TILT) or _has_fallen(nut, state):
            return False
        hole_offset = self._hole_offset(state)
        hole_to_axis = hole_offset * (-1, -1, 0)
        axis_in_hole_frame = hole_pose.rotation.T @ hole_to_axis
        is_axis_in_hole = (abs(axis_in_hole_frame[:2]) < hole_size[:2] / 2).all()
        return bool(is_axis_in_hole and hole_offset[2] < DROPPED_HEIGHT and not nut.touched_by)

    def _remaining_distance(self, state: PrivilegedState) -> float:
        return norm(self._hole_offset(state))

    def _hole_offset(self, state: PrivilegedState) -> Array:
        """Return the vector to the centre of the nut's hole from where the peg's axis meets the table."""
        peg_foot = floats((*state[self.peg].position[:2], state.table_rise))
        hole_pose, _ = state[self.thing].part(HOLE)
        offset: Array = hole_pose.position - peg_foot
        return offset


@dataclass(eq=False)
class Upright(ThingPredicate):
    """This holds when `thing` stands with its z axis up."""

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the thing is let go within 10° of upright, and has not fallen off the table."""
        thing_state = state[self.thing]
        return self._tilt(state) < UPRIGHT_TILT and not thing_state.touched_by and not _has_fallen(thing_state, state)

    def _remaining_distance(self, state: PrivilegedState) -> float:
        # This is the length of the arc along which its top has to swing.
        return self._tilt(state) * self.thing.size[2]

    def _tilt(self, state: PrivilegedState) -> float:
        """Return the angle in radians between the thing's z axis and the vertical."""
        return math.acos(np.clip(state[self.thing].pose.rotation[2, 2], -1, 1))


@dataclass(eq=False)
class Lifted(ThingPredicate):
    """This holds when at least `arms` arms hold `thing`, with its centre more than `height` metres above the table."""

    height: float = 0.1
    arms: int = 1

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the thing is high enough, and enough arms hold it."""
        thing_state = state[self.thing]
        is_high_enough = thing_state.position[2] > state.table_rise + self.height
        return bool(is_high_enough and len(thing_state.held_by) >= self.arms)

    def _remaining_distance(self, state: PrivilegedState) -> float:
        return max(state.table_rise + self.height - float(state[self.thing].position[2]), 0.0)


@dataclass(eq=False)
class Held(ThingPredicate):
    """This holds when a hand has both fingers on `thing`.

    Attributes:
        arm: The number of the arm that must hold it, in which case no other arm may touch it.
        by: The name of the part by which it must be held, such as "handle".
    """

    arm: int | None = None
    by: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by is not None:
            self._require(self.thing.part(self.by), f'a part that {self.thing.name} has, not "{self.by}"')

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the thing is held, and by the required arm and part if those are given."""
        thing_state = state[self.thing]
        if self.arm is not None:
            self._require(self.arm in range(len(state.hands)), f"an arm that the rig has, not arm={self.arm}")
            if thing_state.held_by != {self.arm} or thing_state.touched_by != {self.arm}:
                return False
        return any(self._is_on_part(thing_state, state.hands[arm].pose.position) for arm in thing_state.held_by)

    def _is_on_part(self, thing_state: ThingState, hand_position: Array) -> bool:
        """Return whether a hand at this position is on the part by which the thing must be held, if there is one."""
        if self.by is None:
            return True
        part_pose, part_size = thing_state.part(self.by)
        hand_in_part_frame = part_pose.inverse().apply(hand_position)
        return bool((abs(hand_in_part_frame) < part_size / 2 + PART_MARGIN).all())

    def _remaining_distance(self, state: PrivilegedState) -> float:
        if self.arm is None:
            return 0.0
        # The thing has to get to the required arm's hand.
        return norm(state.hands[self.arm].pose.position - state[self.thing].position)


class Wiped(Predicate):
    """This holds when the scene's spill has been wiped off the table."""

    needs_monitoring = False

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether no mark of the spill is left."""
        return len(state.marks) == 0

    def distance(self, state: PrivilegedState) -> float:
        """Return a distance in proportion to the number of marks that are left."""
        return MARK_COST * len(state.marks)


def _has_fallen(thing_state: ThingState, state: PrivilegedState) -> bool:
    """Return whether the thing's centre is below the table's top, as after a fall, which undoes any placement."""
    return bool(thing_state.position[2] < state.table_rise)
