"""This module defines `Scene`, in which a task lists its objects ("things") and where they start.

A scene is plain data, from which any physics engine could build its model. Lengths are in metres and angles in radians.
Positions are in the base frame of the first arm, with x forward, y to its left and z up. A fixture is a thing that is
bolted to the table and has one joint, such as a drawer.
"""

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
from capgym.tasks.region import NEAR, Region
from capgym.tasks.thing import Thing
from capgym.tasks.validation import checked_number

if TYPE_CHECKING:
    from capgym.tasks.goals import Goal

ThingT = TypeVar("ThingT", bound=Thing)

TABLE = "table"
"""The table has this name among the things that an object touches, so no thing may have it."""
MAX_THINGS = 100
MAX_MARKS = 500
PLACEMENT_TRIES = 500
"""This many places are drawn for a thing before its region is taken to be full."""
DEFAULT_TIMESTEP = 0.002
MAX_VARIATION = 0.9
"""`randomize` takes no amount above this, so that masses and frictions stay positive."""


class NoRoomError(TaskError):
    """A region has no free place. Earlier objects may have been drawn unluckily, so another try may succeed."""


@dataclass(frozen=True)
class Placement:
    """This says where and how one thing starts.

    Attributes:
        position: The position of its centre.
        yaw: Its rotation about the vertical.
        lying: Whether it is first tipped over, so that its z axis lies where its x axis was.
        opening: The share of its travel at which a fixture's joint starts.
        hidden: Whether it is on purpose that no camera sees it.
        out_of_reach: Whether it is on purpose that no arm reaches it.
    """

    thing: Thing
    position: Triple
    yaw: float
    lying: bool = False
    opening: float = 0.0
    hidden: bool = False
    out_of_reach: bool = False

    @property
    def pose(self) -> Pose:
        """Return the thing's starting pose."""
        # Once it is normalised, (1, 0, 1, 0) is a quarter turn about y. With `lying` false, it is no turn at all.
        tipping = Pose.of(quaternion=(1, 0, float(self.lying), 0))
        return Pose.of(self.position, about_z(self.yaw)) @ tipping

    @property
    def height(self) -> float:
        """Return how tall the thing is as it stands or lies."""
        if self.lying:
            return self.thing.size[0]
        return self.thing.size[2]

    @property
    def top(self) -> float:
        """Return the z of the thing's top."""
        return self.position[2] + self.height / 2

    @property
    def footprint_circle(self) -> tuple[tuple[float, float], float]:
        """Return the centre (x, y) and the radius of the circle on the table that the thing needs to itself."""
        if self.lying:
            offset = 0.0
            radius = math.hypot(*self.thing.size[1:]) / 2
        else:
            offset, radius = self.thing.footprint
        x = self.position[0] + offset * math.cos(self.yaw)
        y = self.position[1] + offset * math.sin(self.yaw)
        return (x, y), radius


@dataclass(frozen=True)
class Variation:
    """These are the random factors by which one thing's red, green and blue, mass and friction are multiplied."""

    color: Triple
    mass: float
    friction: float


@dataclass(frozen=True)
class Disturbance:
    """This is one push on a thing, which lasts for `seconds` and begins when the goal `when` first holds.

    `force` is in newtons, along the axes of the base frame.
    """

    thing: Thing
    when: "Goal"
    force: Triple
    seconds: float


class Scene:
    """This is what a task's `build` method fills with objects.

    The table's top is at z = `rig.table_rise`, which is 0 unless a user's robot file, which describes their own setup,
    moves it.

    Attributes:
        rig: The arms and the cameras.
        seed: The episode's seed, for a task that has numbered starts. Take all other randomness from `rng`.
        compiled: The MuJoCo model of a task that builds one itself. Otherwise one is compiled from the placements.
        placements: Each thing's placement, by the thing's name.
        marks: The (x, y) of each mark of a spill. A mark is a small disc on the table that is to be wiped away.
        disturbances: The pushes that `disturb` has arranged.
        variations: The factors that `randomize` has drawn, by the thing's name.
        brightness: The factor on the strength of the lights.
        light_yaw: The angle by which the lights are turned about the vertical.
    """

    def __init__(self, rig: Rig, rng: Generator, seed: int = 0) -> None:
        self.rig = rig
        self.seed = seed
        self.compiled: CompiledScene | None = None
        self.placements: dict[str, Placement] = {}
        self.marks: tuple[tuple[float, float], ...] = ()
        self.disturbances: list[Disturbance] = []
        self.variations: dict[str, Variation] = {}
        self.brightness = 1.0
        self.light_yaw = 0.0
        self._timestep = DEFAULT_TIMESTEP
        self._rng = rng

    @property
    def timestep(self) -> float:
        """Return the seconds of one physics step. A task may set it to a divisor of the 10 ms control period."""
        return self._timestep

    @timestep.setter
    def timestep(self, seconds: float) -> None:
        steps = CONTROL_PERIOD / checked_number("scene", "timestep", seconds, 1e-4, 0.0025, "s")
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
        """Place a thing in the scene, and return it.

        Give one of `within`, `at`, `on` and `inside`, or `at` together with `inside`. The default is `within=NEAR`.
        If the task is played with another arm, regions and points are moved to suit that arm's reach.

        Args:
            within: A region in which to draw a place that is free of the things added so far.
            at: The (x, y) of the thing's centre.
            on: A thing on whose top to stand it.
            inside: A container on whose floor to stand it.
            yaw: Its rotation about the vertical. The default is random, or for a fixture 0, facing the front camera.
            gap: The least distance between its footprint, the circle of the table that it needs, and those of the
                others. It applies only to a place that is drawn from a region.
            lying: Whether to tip its z axis onto its x axis.
            opening: The share of its travel at which a fixture's joint starts.
            hidden: This tells `capgym tasks check` that no camera is meant to see it.
            out_of_reach: This tells `capgym tasks check` that no arm is meant to reach it.
        """
        self._check_can_add(thing)
        choices = [choice for choice in (within, on, inside or at) if choice is not None]
        if len(choices) > 1:
            raise TaskError(f"{thing.name}: give only one of within, at, on and inside, or at with inside.")
        opening = checked_number(thing.name, "opening", opening, 0.0, 1.0)
        if opening and not thing.joint:
            raise TaskError(f"{thing.name} has no joint, so it takes no opening.")

        # The position and the yaw are filled in below.
        draft = Placement(thing, (0.0, 0.0, 0.0), 0.0, lying, opening, hidden, out_of_reach)
        if on is not None:
            support = self.placement(on)
            x, y, _ = support.position
            placement = self._stood_at(draft, x, y, support.top, yaw)
        elif inside is not None:
            x, y, floor_z = self._floor_point(inside)
            if at is not None:
                x, y = self.rig.scale_to_reach(*at)
            placement = self._stood_at(draft, x, y, floor_z, yaw)
        elif at is not None:
            x, y = self.rig.scale_to_reach(*at)
            placement = self._stood_at(draft, x, y, self.rig.table_rise, yaw)
        else:
            placement = self._draw_free_placement(draft, within or NEAR, yaw, gap)
        self.placements[thing.name] = placement
        return thing

    def placement(self, thing: Thing) -> Placement:
        """Return where a thing that has already been added starts."""
        if not isinstance(thing, Thing) or thing.name not in self.placements:
            raise TaskError(f"{thing!r} is not in the scene: add it with scene.add first.")
        return self.placements[thing.name]

    def spill(self, points: Sequence[Sequence[float]]) -> None:
        """Put a mark on the table at each (x, y). It goes when a hand with no gripper, such as a wiper, rubs it."""
        marks = floats(points)
        if marks.ndim != 2 or marks.shape[1] != 2 or len(marks) > MAX_MARKS or not np.isfinite(marks).all():
            raise TaskError(f"scene.spill takes up to {MAX_MARKS} points (x, y).")
        self.marks += tuple((x, y) for x, y in marks.tolist())

    def disturb(self, thing: Thing, *, when: "Goal", force: Sequence[float], seconds: float = 0.1) -> None:
        """Push a thing once, for `seconds`, with a `force` of (x, y, z) newtons in the base frame.

        The push begins when the goal `when` is first seen to hold. That is checked each 50 simulated ms, and so is its
        end, so `seconds` is in effect rounded up to a multiple of 50 ms.
        """
        # This raises if the thing is not in the scene.
        self.placement(thing)
        if not hasattr(when, "observe"):
            raise TaskError(f"scene.disturb: when must be a goal, such as On(a, b); got {when!r}.")
        x, y, z = (checked_number(thing.name, "force", component, -1000, 1000, "N") for component in force)
        seconds = checked_number(thing.name, "seconds", seconds, 0.05, 10)
        self.disturbances.append(Disturbance(thing, when, (x, y, z), seconds))

    def randomize(
        self, *, color: float = 0, light: float = 0, camera: float = 0, mass: float = 0, friction: float = 0
    ) -> None:
        """Vary the things added so far, the lights and the fixed cameras, for domain randomisation.

        Each camera moves by up to `camera` metres. The other arguments are shares: `mass=0.2` multiplies each mass by
        a factor from 0.8 to 1.2. `light` also turns the lights about the vertical, by up to that share of half a turn.
        Call this last, so that a seed's layout is the same with and without it.
        """
        amounts = {"color": color, "light": light, "camera": camera, "mass": mass, "friction": friction}
        for argument, amount in amounts.items():
            checked_number("scene.randomize", argument, amount, 0.0, MAX_VARIATION)

        for name in self.placements:
            color_factors = (self._draw_factor(color), self._draw_factor(color), self._draw_factor(color))
            self.variations[name] = Variation(color_factors, self._draw_factor(mass), self._draw_factor(friction))
        self.brightness = self._draw_factor(light)
        self.light_yaw = (self._draw_factor(light) - 1) * math.pi

        moved_cameras = []
        for fixed_camera in self.rig.cameras:
            direction = unit(self._rng.normal(size=3))
            position = direction * self._rng.uniform(0, camera) + fixed_camera.position
            moved_cameras.append(replace(fixed_camera, position=tuple(position.tolist())))
        self.rig = replace(self.rig, cameras=tuple(moved_cameras))

    def _draw_factor(self, share: float) -> float:
        """Draw a factor that differs from 1 by at most `share`."""
        return 1 + self._rng.uniform(-share, share)

    def _check_can_add(self, thing: Thing) -> None:
        """Raise unless this is a thing with a new name, and the scene may have one more."""
        if not isinstance(thing, Thing):
            raise TaskError(f"scene.add takes an object such as a Cube, got {thing!r}.")
        if thing.name in self.placements or thing.name == TABLE:
            raise TaskError(f'The scene already has something named "{thing.name}".')
        if len(self.placements) >= MAX_THINGS:
            raise TaskError(f"A scene may have {MAX_THINGS} objects.")

    def _stood_at(self, draft: Placement, x: float, y: float, floor_z: float, yaw: float | None) -> Placement:
        """Complete a placement that lacks its position and yaw, so that the thing stands on the point given."""
        thing = draft.thing
        if yaw is None and thing.joint:
            yaw = 0.0
        elif yaw is None:
            yaw = self._rng.uniform(-math.pi, math.pi)
        if not all(map(math.isfinite, (x, y, yaw))):
            raise TaskError(f"{thing.name}: its place must be finite numbers, got ({x}, {y}) and yaw {yaw}.")
        return replace(draft, position=(float(x), float(y), floor_z + draft.height / 2), yaw=float(yaw))

    def _draw_free_placement(self, draft: Placement, region: Region, yaw: float | None, gap: float) -> Placement:
        """Draw places on the table, by rejection sampling, until one is at least `gap` from the other things."""
        for _ in range(PLACEMENT_TRIES):
            x = self._rng.uniform(*region.x)
            y = self._rng.uniform(*region.y)
            x, y = self.rig.scale_to_reach(x, y)
            candidate = self._stood_at(draft, x, y, self.rig.table_rise, yaw)
            if self._is_free(candidate, gap):
                return candidate
        raise NoRoomError(f"{draft.thing.name}: found no free place in {region}. Widen it, or add fewer objects.")

    def _is_free(self, candidate: Placement, gap: float) -> bool:
        """Return whether the candidate's footprint is more than `gap` from that of every thing added so far."""
        centre, radius = candidate.footprint_circle
        circles = (placement.footprint_circle for placement in self.placements.values())
        return all(
            math.dist(centre, other_centre) > radius + other_radius + gap for other_centre, other_radius in circles
        )

    def _floor_point(self, container: Thing) -> Triple:
        """Return the middle of a container's floor.

        In a drawer, it is the middle of the front three quarters of the floor, so that a thing there comes out from
        under the cabinet as the drawer opens. Any container with a joint is taken to slide out along its x axis.
        """
        placement = self.placement(container)
        inside = container.part(INSIDE)
        if inside is None:
            raise TaskError(f"{container.name} has no inside. A Bin, a Bowl or a Drawer has.")
        forward = 0.0
        if container.joint:
            forward = placement.opening * container.joint.travel + inside.size[0] / 8
        point_in_container = floats(inside.position) + floats((forward, 0, -inside.size[2] / 2))
        x, y, z = placement.pose.apply(point_in_container).tolist()
        return x, y, z
