"""A scene: things and where they start. It is plain data, which any engine can build."""

import math
from dataclasses import dataclass
from typing import TypeVar

from numpy.random import Generator

from capgym.errors import TaskError
from capgym.robots.pose import Triple
from capgym.robots.rig import Rig
from capgym.tasks.objects import Thing

ThingT = TypeVar("ThingT", bound=Thing)
PLACEMENT_TRIES = 500
TABLE = "table"


@dataclass(frozen=True)
class Region:
    """The ranges, on the table, that an object's centre is drawn from."""

    x: tuple[float, float]
    y: tuple[float, float]

    @classmethod
    def around(cls, x: float, y: float, *, dx: float, dy: float) -> "Region":
        return cls((x - dx, x + dx), (y - dy, y + dy))


NEAR = Region.around(0.5, 0.0, dx=0.12, dy=0.18)
"""In easy reach, and in plain view of the front camera."""


@dataclass(frozen=True)
class Placement:
    thing: Thing
    position: Triple
    yaw: float

    @property
    def top(self) -> float:
        return self.position[2] + self.thing.size[2] / 2


class Scene:
    """What a task's `build` fills. The table's top is z = 0."""

    def __init__(self, rig: Rig, rng: Generator) -> None:
        self.rig = rig
        self.placements: dict[str, Placement] = {}
        self._rng = rng

    def add(
        self,
        thing: ThingT,
        *,
        within: Region | None = None,
        at: tuple[float, float] | None = None,
        on: Thing | None = None,
        yaw: float | None = None,
    ) -> ThingT:
        """Stand a thing somewhere free `within` a region, `at` a point, or `on` the middle of another.

        Without a `yaw` it gets a random one.
        """
        if not isinstance(thing, Thing):
            raise TaskError(f"scene.add takes an object such as a Cube, got {thing!r}.")
        if thing.name in self.placements or thing.name == TABLE:
            raise TaskError(f'The scene already has something named "{thing.name}".')
        if sum(where is not None for where in (within, at, on)) > 1:
            raise TaskError(f"{thing.name}: give only one of within, at and on.")
        height = 0.0
        if on is not None:
            below = self.placement(on)
            (x, y, _), height = below.position, below.top
        else:
            x, y = at if at is not None else self._free_spot(thing, within or NEAR)
        yaw = self._rng.uniform(-math.pi, math.pi) if yaw is None else yaw
        if not all(map(math.isfinite, (x, y, yaw))):
            raise TaskError(f"{thing.name}: its place must be finite numbers, got ({x}, {y}) and yaw {yaw}.")
        self.placements[thing.name] = Placement(thing, (float(x), float(y), height + thing.size[2] / 2), float(yaw))
        return thing

    def placement(self, thing: Thing) -> Placement:
        if not isinstance(thing, Thing) or thing.name not in self.placements:
            raise TaskError(f"{thing!r} is not in the scene: add it with scene.add first.")
        return self.placements[thing.name]

    def _free_spot(self, thing: Thing, region: Region) -> tuple[float, float]:
        for _ in range(PLACEMENT_TRIES):
            spot = self._rng.uniform(*region.x), self._rng.uniform(*region.y)
            others = self.placements.values()
            if all(math.dist(spot, other.position[:2]) > thing.radius + other.thing.radius for other in others):
                return spot
        raise TaskError(f"{thing.name}: found no free place in {region}. Widen it, or add fewer objects.")
