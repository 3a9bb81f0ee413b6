"""A scene: things and where they start. It is plain data, which any engine can build."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.random import Generator

from capgym.errors import TaskError
from capgym.robots.pose import Pose, Triple, about_z, floats, unit
from capgym.robots.rig import Rig
from capgym.robots.robot import CONTROL_PERIOD
from capgym.tasks.compiled_scene import CompiledScene
from capgym.tasks.objects import INSIDE
from capgym.tasks.thing import Thing, between

if TYPE_CHECKING:
    from capgym.tasks.goals import Goal

ThingT = TypeVar("ThingT", bound=Thing)
PLACEMENT_TRIES = 500
MAX_THINGS = 100
MAX_MARKS = 500
TABLE = "table"


class NoRoomError(TaskError):
    """Earlier objects may have been drawn unluckily, so the whole scene is worth drawing again."""


@dataclass(frozen=True)
class Region:
    """The ranges, on the table, that an object's centre is drawn from."""

    x: tuple[float, float]
    y: tuple[float, float]

    def __post_init__(self) -> None:
        for name, given in (("x", self.x), ("y", self.y)):
            try:
                low, high = map(float, given)
            except (TypeError, ValueError):
                low = high = math.nan
            if isinstance(given, str) or not -math.inf < low <= high < math.inf:
                raise TaskError(f"Region: {name} must be (lowest, highest) in metres, got {given!r}.")
            object.__setattr__(self, name, (low, high))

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
    lying: bool = False
    opening: float = 0.0
    hidden: bool = False
    out_of_reach: bool = False

    @property
    def pose(self) -> Pose:
        return Pose.of(self.position, about_z(self.yaw)) @ Pose.of(quaternion=(1, 0, float(self.lying), 0))

    @property
    def top(self) -> float:
        return self.position[2] + self.thing.size[0 if self.lying else 2] / 2

    @property
    def circle(self) -> tuple[tuple[float, float], float]:
        """The centre and radius of the room that it takes on the table."""
        ahead, radius = (0.0, math.hypot(*self.thing.size[1:]) / 2) if self.lying else self.thing.footprint
        return (self.position[0] + ahead * math.cos(self.yaw), self.position[1] + ahead * math.sin(self.yaw)), radius


@dataclass(frozen=True)
class Variation:
    """Factors on a thing's properties."""

    color: Triple
    mass: float
    friction: float


@dataclass(frozen=True)
class Disturbance:
    thing: Thing
    when: "Goal"
    force: Triple
    seconds: float


class Scene:
    """What a task's `build` fills. The table's top is z = `rig.table_rise`, which is 0 without a robot file."""

    def __init__(self, rig: Rig, rng: Generator, seed: int = 0) -> None:
        self.rig, self.seed = rig, seed
        """The seed is for a task that has numbered starts. Take all else from `rng`."""
        self.compiled: CompiledScene | None = None
        self.placements: dict[str, Placement] = {}
        self.marks: tuple[tuple[float, float], ...] = ()
        self.disturbances: list[Disturbance] = []
        self.variations: dict[str, Variation] = {}
        self.brightness, self.light_turn = 1.0, 0.0
        self._timestep = 0.002
        self._rng = rng

    @property
    def timestep(self) -> float:
        """Seconds a physics step. It must divide the control period."""
        return self._timestep

    @timestep.setter
    def timestep(self, seconds: float) -> None:
        steps = CONTROL_PERIOD / between("scene", "timestep", seconds, 1e-4, 0.0025, "s")
        if not math.isclose(steps, round(steps)):
            raise TaskError(f"scene: timestep must divide the control period of {CONTROL_PERIOD} s, got {seconds}.")
        self._timestep = seconds

    def add(
        self,
        thing: ThingT,
        *,
        within: Region | None = None,
        at: tuple[float, float] | None = None,
        on: Thing | None = None,
        inside: Thing | None = None,
        yaw: float | None = None,
        gap: float = 0.0,
        lying: bool = False,
        opening: float = 0.0,
        hidden: bool = False,
        out_of_reach: bool = False,
    ) -> ThingT:
        """Stand a thing somewhere `within` a region and `gap` from the rest, `at` a point, `on` another or `inside` it.

        Without a `yaw` it gets a random one, or for a fixture 0, which faces the front camera. `lying` tips its z
        axis onto its x axis. `opening` is the share of its travel at which a joint starts. `hidden` and
        `out_of_reach` tell `capgym tasks check` that this is on purpose.
        """
        if not isinstance(thing, Thing):
            raise TaskError(f"scene.add takes an object such as a Cube, got {thing!r}.")
        if thing.name in self.placements or thing.name == TABLE:
            raise TaskError(f'The scene already has something named "{thing.name}".')
        if len(self.placements) >= MAX_THINGS:
            raise TaskError(f"A scene may have {MAX_THINGS} objects.")
        if sum(where is not None for where in (within, on, inside or at)) > 1:
            raise TaskError(f"{thing.name}: give only one of within, at, on and inside, or at with inside.")
        opening = between(thing.name, "opening", opening, 0.0, 1.0)
        if opening and not thing.joint:
            raise TaskError(f"{thing.name} has no joint, so it takes no opening.")
        half_height = thing.size[0 if lying else 2] / 2

        def place(x: float, y: float, floor: float = self.rig.table_rise) -> Placement:
            turn = yaw if yaw is not None else 0.0 if thing.joint else self._rng.uniform(-math.pi, math.pi)
            if not all(map(math.isfinite, (x, y, turn))):
                raise TaskError(f"{thing.name}: its place must be finite numbers, got ({x}, {y}) and yaw {turn}.")
            return Placement(
                thing, (float(x), float(y), floor + half_height), float(turn), lying, opening, hidden, out_of_reach
            )

        if on is not None:
            placement = place(*self.placement(on).position[:2], self.placement(on).top)
        elif inside is not None:
            x, y, floor = self._floor_of(inside)
            placement = place(*((x, y) if at is None else self.rig.within_reach(*at)), floor)
        elif at is not None:
            placement = place(*self.rig.within_reach(*at))
        else:
            region = within or NEAR
            spots = ((self._rng.uniform(*region.x), self._rng.uniform(*region.y)) for _ in range(PLACEMENT_TRIES))
            tries = (place(*self.rig.within_reach(*spot)) for spot in spots)
            if (free := next((each for each in tries if self._is_free(each, gap)), None)) is None:
                raise NoRoomError(f"{thing.name}: found no free place in {region}. Widen it, or add fewer objects.")
            placement = free
        self.placements[thing.name] = placement
        return thing

    def placement(self, thing: Thing) -> Placement:
        if not isinstance(thing, Thing) or thing.name not in self.placements:
            raise TaskError(f"{thing!r} is not in the scene: add it with scene.add first.")
        return self.placements[thing.name]

    def spill(self, points: Sequence[Sequence[float]]) -> None:
        """Put a mark at each (x, y). One goes when a hand with no gripper, such as a wiper, rubs over it."""
        marks = floats(points)
        if marks.ndim != 2 or marks.shape[1] != 2 or len(marks) > MAX_MARKS or not np.isfinite(marks).all():
            raise TaskError(f"scene.spill takes up to {MAX_MARKS} points (x, y).")
        self.marks += tuple((x, y) for x, y in marks.tolist())

    def disturb(self, thing: Thing, *, when: "Goal", force: Sequence[float], seconds: float = 0.1) -> None:
        """Push a thing with `force` newtons, once, at the first moment that `when` holds."""
        self.placement(thing)
        if not hasattr(when, "observe"):
            raise TaskError(f"scene.disturb: when must be a goal, such as On(a, b); got {when!r}.")
        x, y, z = (between(thing.name, "force", part, -1000, 1000, "N") for part in force)
        self.disturbances.append(Disturbance(thing, when, (x, y, z), between(thing.name, "seconds", seconds, 0.05, 10)))

    def randomize(
        self, *, color: float = 0, light: float = 0, camera: float = 0, mass: float = 0, friction: float = 0
    ) -> None:
        """Vary the things added so far, and the light, by up to these shares; move each fixed camera by up to
        `camera` metres. Call it last, so that a seed's layout is the same with and without it."""
        for name, amount in (
            ("color", color),
            ("light", light),
            ("camera", camera),
            ("mass", mass),
            ("friction", friction),
        ):
            between("scene.randomize", name, amount, 0.0, 0.9)

        def factor(share: float) -> float:
            return 1 + self._rng.uniform(-share, share)

        for name in self.placements:
            self.variations[name] = Variation(
                (factor(color), factor(color), factor(color)), factor(mass), factor(friction)
            )
        self.brightness, self.light_turn = factor(light), (factor(light) - 1) * math.pi
        shifts = (unit(self._rng.normal(size=3)) * self._rng.uniform(0, camera) for _ in self.rig.cameras)
        cameras = [
            replace(each, position=tuple((shift + each.position).tolist()))
            for each, shift in zip(self.rig.cameras, shifts, strict=True)
        ]
        self.rig = replace(self.rig, cameras=tuple(cameras))

    def _floor_of(self, container: Thing) -> Triple:
        """The middle of its floor; in a drawer, of the part that comes out."""
        placed = self.placement(container)
        if (room := container.part(INSIDE)) is None:
            raise TaskError(f"{container.name} has no inside. A Bin, a Bowl or a Drawer has.")
        ahead = placed.opening * container.joint.travel + room.size[0] / 8 if container.joint else 0.0
        x, y, z = placed.pose.apply(floats(room.position) + floats((ahead, 0, -room.size[2] / 2))).tolist()
        return x, y, z

    def _is_free(self, placement: Placement, gap: float) -> bool:
        centre, radius = placement.circle
        others = (other.circle for other in self.placements.values())
        return all(math.dist(centre, spot) > radius + room + gap for spot, room in others)
