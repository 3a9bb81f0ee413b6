"""Ports of CaP-Bench's tasks: its objects and ranges, on our own models."""

import math

import numpy as np
from numpy.random import Generator

from capgym.robots import PANDA_WITH_WIPER, FixedCamera, Mount, Rig, box
from capgym.tasks.conditions import AroundOnTable, Raised
from capgym.tasks.goals import Goal
from capgym.tasks.objects import Cube, Nut, Peg, inside_of, tray
from capgym.tasks.predicates import Lifted, On, Wiped
from capgym.tasks.scene import Region, Scene
from capgym.tasks.suite import Suite
from capgym.tasks.task import Task
from capgym.tasks.thing import COLORS, Part, Thing
from capgym.tasks.two_arms import CarriedByHandles, HandedOver

CENTRE = Region.around(0.5, 0.0, dx=0.03, dy=0.03)
WIDE = Region.around(0.5, 0.0, dx=0.18, dy=0.12)
TOWER = Region(x=(0.38, 0.66), y=(-0.12, 0.12))
POT_HANDLES_FROM = 0.08
"""Metres from the pot's centre beyond which a hand is on a handle. One on a wall can be half a finger beyond 0.07."""
FACING_ARMS = Rig(
    arms=(Mount(), Mount(position=(1.2, 0, 0), yaw=math.pi)),
    cameras=(FixedCamera("front", (0.55, -0.72, 0.66), (0.55, 0, 0.1), field_of_view=1.0),),
)


class Lift(Task):
    """Pick a cube up."""

    instruction = "Pick up the red cube and hold it above the table."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        cube = scene.add(Cube("red cube", size=rng.uniform(0.04, 0.044), color="red"), within=CENTRE)
        return Lifted(cube, height=0.04)


class Stack(Task):
    """Put one cube on a larger one."""

    instruction = "Stack the red cube on the green cube."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        red = scene.add(Cube("red cube", size=0.04, color="red"), within=WIDE)
        green = scene.add(Cube("green cube", size=0.05, color="green"), within=WIDE)
        return On(red, green)


class Restack(Task):
    """Turn a tower of two cubes upside down."""

    instruction = "The green cube is on the red cube. Restack them so that the red cube is on the green cube."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        red = scene.add(Cube("red cube", size=0.04, color="red"), within=TOWER)
        green = scene.add(Cube("green cube", size=0.04, color="green"), on=red)
        return On(red, green)


class NutAssembly(Task):
    """Drop a square nut over a square peg."""

    instruction = "Put the brown square nut over the yellow peg, so that it drops to the table, and let it go."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        peg = scene.add(Peg("yellow peg"), at=(0.62, -0.05), yaw=0)
        nut = scene.add(Nut("brown nut", friction=0.5), within=Region((0.39, 0.41), (0.08, 0.2)))
        return AroundOnTable(nut, peg)


class Wipe(Task):
    """Wipe a spill off the table."""

    instruction = "Wipe the whole brown spill off the table, by pressing the wiper on the table and moving over it."
    version = 2
    rig = Rig(arms=(Mount(PANDA_WITH_WIPER),))

    def build(self, scene: Scene, rng: Generator) -> Goal:
        headings = rng.uniform(-math.pi, math.pi) + np.cumsum(rng.normal(0, 0.1, 100))
        ahead = np.column_stack([np.cos(headings), np.sin(headings)])
        line = np.cumsum(ahead * 0.0028, axis=0)
        line += (0.52, 0.0) + rng.uniform(-0.04, 0.04, 2) - (line.min(axis=0) + line.max(axis=0)) / 2  # noqa: RUF005
        # With the marks' own radius, this makes the line 4 cm wide.
        scene.spill((line + ahead[:, ::-1] * (1, -1) * rng.uniform(-0.011, 0.011, (100, 1))).tolist())
        return Wiped()


class TwoArmLift(Task):
    """Lift a pot by both handles."""

    instruction = "Lift the red pot by its two handles, one with each arm, until all of it is over 10 cm off the table."
    version = 2
    rig = FACING_ARMS

    def build(self, scene: Scene, rng: Generator) -> Goal:
        pot = scene.add(_pot(), within=Region.around(0.6, 0, dx=0.03, dy=0.03), yaw=rng.uniform(-1, 1) * math.pi / 3)
        return CarriedByHandles(pot, clearance=0.1, handles_from=POT_HANDLES_FROM)


class Handover(Task):
    """Pass a hammer from one arm to the other."""

    instruction = (
        "Pick the hammer up off the table with arm 0 alone, and pass it to arm 1 in the air, so that arm 1 alone holds "
        "its handle, with all of the hammer over 10 cm off the table."
    )
    version = 2
    rig = FACING_ARMS

    def build(self, scene: Scene, rng: Generator) -> Goal:
        hammer = scene.add(_hammer(), within=Region.around(0.4, -0.2, dx=0.03, dy=0.04))
        return HandedOver(hammer, giver=0, taker=1) & Raised(hammer, clearance=0.1)


def _pot() -> Thing:
    body = (0.14, 0.14, 0.1)
    shapes, parts = tray((0, 0, 0), body, COLORS["red"]), [inside_of((0, 0, 0), body)]
    for side, color in ((-1, "green"), (1, "blue")):
        parts.append(bar := Part(f"{color} handle", (side * 0.14, 0, 0.04), (0.018, 0.09, 0.018)))
        struts = [box((side * 0.101, y, 0.04), (0.062, 0.008, 0.018), COLORS[color]) for y in (-0.041, 0.041)]
        shapes += [box(bar.position, bar.size, COLORS[color]), *struts]
    return Thing("red pot", (0.298, 0.14, 0.1), "red", shapes, parts, mass=0.6)


def _hammer() -> Thing:
    handle, head = (
        Part("handle", (0.015, 0, -0.002), (0.22, 0.026, 0.026)),
        Part("gray head", (-0.11, 0, 0), (0.03, 0.09, 0.03)),
    )
    shapes = [box(handle.position, handle.size, COLORS["brown"]), box(head.position, head.size, COLORS["gray"])]
    return Thing("hammer", (0.25, 0.09, 0.03), "brown", shapes, [handle, head], mass=0.2)


SUITES = [
    Suite(
        name="capbench",
        port_of="CaP-Bench",
        tasks={
            "capbench/lift": Lift,
            "capbench/stack": Stack,
            "capbench/restack": Restack,
            "capbench/nut-assembly": NutAssembly,
            "capbench/wipe": Wipe,
            "capbench/two-arm-lift": TwoArmLift,
            "capbench/handover": Handover,
        },
    )
]
