"""The standard predicates. Each gives a truth value and a distance to being true."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, fields

import numpy as np

from capgym.errors import TaskError
from capgym.robots.pose import Array, floats, norm
from capgym.tasks.goals import Predicate
from capgym.tasks.objects import HANDLE, INSIDE, Bowl
from capgym.tasks.scene import TABLE
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.thing import Thing

GRASP_COST = 0.05
"""Metres that taking hold of something, or letting go of it, counts as in a distance."""
UPRIGHT_TILT = math.radians(10)
SPILLING_TILT = math.radians(45)
PART_SLACK = 0.015
DROPPED = 0.05
"""Metres above the table under which a nut's hole has dropped over its peg, with room for another nut below it."""
OPEN, SHUT, PRESSED = 0.7, 0.03, 0.7
"""Shares of a joint's travel."""


def _has_fallen(true: ThingState, state: PrivilegedState) -> bool:
    """Whether it has gone over the table's edge, which undoes any placement."""
    return bool(true.position[2] < state.table_rise)


@dataclass(eq=False)
class About(Predicate):
    """A predicate about one thing, which looks only at the present."""

    thing: Thing
    watches = False

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            self._require(
                each.type is not Thing or isinstance(value, Thing), f"an object as its {each.name}, not {value!r}"
            )

    @property
    def named_things(self) -> tuple[Thing, ...]:
        return (self.thing,)

    def distance(self, state: PrivilegedState) -> float:
        return 0.0 if self.holds(state) else self._reach(state) + self._remaining(state) + GRASP_COST

    @abstractmethod
    def _remaining(self, state: PrivilegedState) -> float:
        """Metres that the thing itself has yet to move."""

    def _reach(self, state: PrivilegedState) -> float:
        true = state[self.thing]
        if true.held_by:
            return 0.0
        target = true.part(HANDLE)[0].position if self.thing.part(HANDLE) else true.position
        return min(norm(hand.pose.position - target) for hand in state.hands) + GRASP_COST

    def _require(self, satisfied: object, what: str) -> None:
        if not satisfied:
            raise TaskError(f"{type(self).__name__} needs {what}.")


@dataclass(eq=False)
class On(About):
    """`thing` rests on top of `support`, and the robot has let go of both."""

    support: Thing

    @property
    def named_things(self) -> tuple[Thing, ...]:
        return (self.thing, self.support)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.support.joint or not self.support.part(INSIDE), f"a top; for {self.support.name}, use In")

    def holds(self, state: PrivilegedState) -> bool:
        top, below = state[self.thing], state[self.support]
        offset = top.position - below.position
        over = bool((abs(offset[:2]) <= below.extent[:2] / 2).all() and offset[2] > below.extent[2] / 2)
        released = not top.touched_by and not below.held_by
        rests = self.support.name in top.touching and TABLE not in top.touching and not _has_fallen(top, state)
        return rests and over and released

    def _remaining(self, state: PrivilegedState) -> float:
        top, below = state[self.thing], state[self.support]
        return norm(below.position + floats((0, 0, (below.extent[2] + top.extent[2]) / 2)) - top.position)


@dataclass(eq=False)
class In(About):
    """`thing` is within the container's walls, down past half of their height, and let go."""

    container: Thing

    @property
    def named_things(self) -> tuple[Thing, ...]:
        return (self.thing, self.container)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.container.part(INSIDE), f"a container, and {self.container.name} has no inside")

    def holds(self, state: PrivilegedState) -> bool:
        true, (room, size) = state[self.thing], state[self.container].part(INSIDE)
        if room.rotation[2, 2] < math.cos(SPILLING_TILT) or _has_fallen(true, state):
            return False
        x, y, z = room.inverse().apply(true.position).tolist()
        # The box that stands for a bowl's inside also takes in some of the room under its flared wall.
        if isinstance(self.container, Bowl) and (TABLE in true.touching or math.hypot(x, y) > size[0] / 2):
            return False
        lowest = z - float(abs(room.rotation[:, 2] @ true.pose.rotation) @ self.thing.size) / 2
        return abs(x) < size[0] / 2 and abs(y) < size[1] / 2 and z > -size[2] / 2 and lowest < 0 and not true.touched_by

    def _remaining(self, state: PrivilegedState) -> float:
        return norm(state[self.container].part(INSIDE)[0].position - state[self.thing].position)


@dataclass(eq=False)
class Near(About):
    """`thing` is let go beside the other, not on it: seen from above, their centres are `within` this many metres."""

    other: Thing
    within: float = 0.1

    @property
    def named_things(self) -> tuple[Thing, ...]:
        return (self.thing, self.other)

    def holds(self, state: PrivilegedState) -> bool:
        true, other = state[self.thing], state[self.other]
        on_top = self.other.name in true.touching and true.position[2] > other.position[2] + other.extent[2] / 2
        return self._remaining(state) == 0 and not true.touched_by and not on_top and not _has_fallen(true, state)

    def _remaining(self, state: PrivilegedState) -> float:
        return max(norm((state[self.thing].position - state[self.other].position)[:2]) - self.within, 0.0)


@dataclass(eq=False)
class Around(About):
    """A nut has dropped over a peg: its hole is around the peg's axis, it is under 5 cm high, and let go."""

    peg: Thing

    @property
    def named_things(self) -> tuple[Thing, ...]:
        return (self.thing, self.peg)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.thing.part("hole"), f"a Nut, and {self.thing.name} has no hole")

    def holds(self, state: PrivilegedState) -> bool:
        true, (hole, size) = state[self.thing], state[self.thing].part("hole")
        # A nut that stands on its edge beside the peg has its hole close to the axis too.
        if abs(hole.rotation[2, 2]) < math.cos(SPILLING_TILT) or _has_fallen(true, state):
            return False
        offset = self._offset(state)
        axis_in_hole = hole.rotation.T @ (offset * (-1, -1, 0))
        return bool((abs(axis_in_hole[:2]) < size[:2] / 2).all() and offset[2] < DROPPED and not true.touched_by)

    def _remaining(self, state: PrivilegedState) -> float:
        return norm(self._offset(state))

    def _offset(self, state: PrivilegedState) -> Array:
        foot = floats((*state[self.peg].position[:2], state.table_rise))
        offset: Array = state[self.thing].part("hole")[0].position - foot
        return offset


@dataclass(eq=False)
class Upright(About):
    """`thing` stands with its own z axis up, let go."""

    def holds(self, state: PrivilegedState) -> bool:
        true = state[self.thing]
        return self._tilt(state) < UPRIGHT_TILT and not true.touched_by and not _has_fallen(true, state)

    def _remaining(self, state: PrivilegedState) -> float:
        return self._tilt(state) * self.thing.size[2]

    def _tilt(self, state: PrivilegedState) -> float:
        return math.acos(np.clip(state[self.thing].pose.rotation[2, 2], -1, 1))


@dataclass(eq=False)
class Lifted(About):
    """The centre of `thing` is more than `height` above the table, and at least `arms` arms hold it."""

    height: float = 0.1
    arms: int = 1

    def holds(self, state: PrivilegedState) -> bool:
        lifted = state[self.thing]
        return bool(lifted.position[2] > state.table_rise + self.height and len(lifted.held_by) >= self.arms)

    def _remaining(self, state: PrivilegedState) -> float:
        return max(state.table_rise + self.height - float(state[self.thing].position[2]), 0.0)


@dataclass(eq=False)
class Held(About):
    """A hand has both fingers on `thing`. With `arm`, that one and no other; with `by`, on that part of it."""

    arm: int | None = None
    by: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            self.by is None or self.thing.part(self.by), f'a part that {self.thing.name} has, not "{self.by}"'
        )

    def holds(self, state: PrivilegedState) -> bool:
        self._require(self.arm in (None, *range(len(state.hands))), f"an arm that the rig has, not arm={self.arm}")
        true = state[self.thing]
        if self.arm is not None and not true.held_by == true.touched_by == {self.arm}:
            return False
        return any(self._is_on_part(true, state.hands[arm].pose.position) for arm in true.held_by)

    def _is_on_part(self, true: ThingState, hand: Array) -> bool:
        if self.by is None:
            return True
        pose, size = true.part(self.by)
        return bool((abs(pose.inverse().apply(hand)) < size / 2 + PART_SLACK).all())

    def _remaining(self, state: PrivilegedState) -> float:
        return 0.0 if self.arm is None else norm(state.hands[self.arm].pose.position - state[self.thing].position)


@dataclass(eq=False)
class _AboutJoint(About):
    target = OPEN

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.thing.joint, f"a fixture with a joint, and {self.thing.name} has none")

    def holds(self, state: PrivilegedState) -> bool:
        return state[self.thing].opening >= self.target

    def _remaining(self, state: PrivilegedState) -> float:
        return abs(state[self.thing].opening - self.target) * 4 * GRASP_COST


class Open(_AboutJoint):
    """A drawer or door is at least 70% open."""


class TurnedOn(_AboutJoint):
    """A knob is at least 70% turned."""


class Closed(_AboutJoint):
    """A drawer, door or knob is within 3% of shut."""

    target = SHUT

    def holds(self, state: PrivilegedState) -> bool:
        return state[self.thing].opening <= self.target


@dataclass(eq=False)
class Pressed(_AboutJoint):
    """A button has been pushed 70% of the way in, now or earlier."""

    since: float = field(default=math.inf, init=False)
    released: bool = field(default=True, init=False)
    target = PRESSED
    watches = True

    def holds(self, state: PrivilegedState) -> bool:
        return state.time >= self.since or (self.released and super().holds(state))

    def begin(self, state: PrivilegedState) -> None:
        # A press that is still going on belongs to the stage before.
        self.since, self.released = math.inf, not super().holds(state)

    def observe(self, state: PrivilegedState) -> None:
        self.glance(state)

    def glance(self, state: PrivilegedState) -> bool:
        before, opening = (self.since, self.released), state[self.thing].opening
        if self.released and opening >= self.target:
            self.since = min(self.since, state.time)
        self.released = self.released or opening < PRESSED / 2
        return (self.since, self.released) != before


class Wiped(Predicate):
    """No mark of the scene's spill is left."""

    watches = False

    def holds(self, state: PrivilegedState) -> bool:
        return not len(state.marks)

    def distance(self, state: PrivilegedState) -> float:
        return 0.004 * len(state.marks)
