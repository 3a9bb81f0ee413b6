"""The true state of a scene. Only tasks, the expert and the critic may read it."""

from collections.abc import Mapping
from dataclasses import dataclass

from capgym.robots.pose import Array, Pose
from capgym.tasks.objects import Thing


@dataclass(frozen=True, eq=False)
class ThingState:
    thing: Thing
    pose: Pose
    velocity: Array
    angular_velocity: Array
    touching: frozenset[str]
    """The names of the things, and "table", that it is in contact with."""
    touched_by: frozenset[int]
    """The arms in contact with it."""
    held_by: frozenset[int]
    """The arms that have both fingers on it."""

    @property
    def position(self) -> Array:
        return self.pose.position

    @property
    def extent(self) -> Array:
        """The sides of the box around it that is aligned with the base frame."""
        extent: Array = abs(self.pose.rotation) @ self.thing.size
        return extent


@dataclass(frozen=True, eq=False)
class HandState:
    pose: Pose
    width: float


@dataclass(frozen=True, eq=False)
class PrivilegedState:
    """A snapshot that shares no memory with the simulator. Index it with a thing or its name."""

    time: float
    things: Mapping[str, ThingState]
    hands: tuple[HandState, ...]

    def __getitem__(self, thing: Thing | str) -> ThingState:
        return self.things[thing if isinstance(thing, str) else thing.name]
