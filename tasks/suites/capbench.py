"""This module ports the seven tasks of the CaP-Bench benchmark to capgym's own arms and objects.

The objects, and the ranges in which they start, follow the benchmark's. Lengths are in metres, angles in radians and
masses in kilograms. Positions are in the base frame of the first arm, with x forward and y to its left. The first line
of each task's docstring is what `capgym tasks list` shows. A task's `version` goes up with each change that makes
earlier scores incomparable. `box` and `Part` take a centre and the whole sides, and a `Part` only names a volume. A
`Thing` takes a name, the sides of its bounding box, its main colour, its shapes and its parts.
"""

import math

import numpy as np
from numpy.random import Generator

from capgym.robots import PANDA_WITH_WIPER, FixedCamera, Mount, Rig, box
from capgym.tasks.goals import Goal
from capgym.tasks.objects import HANDLE, Cube, Nut, Peg, tray_inside, tray_shapes
from capgym.tasks.predicates import Lifted, On, Wiped
from capgym.tasks.region import Region
from capgym.tasks.scene import Scene
from capgym.tasks.strict_predicates import AroundOnTable, Raised
from capgym.tasks.suite import Suite
from capgym.tasks.task import Task
from capgym.tasks.thing import COLORS, Part, Thing
from capgym.tasks.two_arm_predicates import CarriedByHandles, HandedOver

LIFT_REGION = Region.around(0.5, 0.0, dx=0.03, dy=0.03)
STACK_REGION = Region.around(0.5, 0.0, dx=0.18, dy=0.12)
"""The two cubes that are to be stacked start in this region."""
RESTACK_REGION = Region(x=(0.38, 0.66), y=(-0.12, 0.12))

SPILL_MARKS = 100
"""The spill is made of this many marks, which are small discs on the table that go when they are rubbed."""
MARK_SPACING = 0.0028
"""The marks are this many metres apart along the spill's line."""
MARK_SCATTER = 0.011
"""A mark lies up to this many metres to either side of the line. With the marks' radius, the spill is 4 cm wide."""

POT_HANDLES_FROM = 0.08
"""A hand that is further than this from the pot's centre, along the pot's x axis, is on a handle.

The walls are at 0.07 m, but a hand that grips one can be half a finger beyond that.
"""
FACING_ARMS = Rig(
    arms=(Mount(), Mount(position=(1.2, 0, 0), yaw=math.pi)),
    # The two points are where the camera stands and what it looks at. The field of view is the vertical one.
    cameras=(FixedCamera("front", (0.55, -0.72, 0.66), (0.55, 0, 0.1), field_of_view=1.0),),
)
"""This rig has two arms that face each other 1.2 m apart, and a camera that sees them from the side."""


class Lift(Task):
    """Pick a cube up."""

    instruction = "Pick up the red cube and hold it above the table."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add one cube of a random size, whose centre must be held more than 4 cm above the table."""
        size = rng.uniform(0.04, 0.044)
        cube = scene.add(Cube("red cube", size=size, color="red"), within=LIFT_REGION)
        return Lifted(cube, height=0.04)


class Stack(Task):
    """Put one cube on a larger one."""

    instruction = "Stack the red cube on the green cube."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the two cubes at random places."""
        red = scene.add(Cube("red cube", size=0.04, color="red"), within=STACK_REGION)
        green = scene.add(Cube("green cube", size=0.05, color="green"), within=STACK_REGION)
        return On(red, green)


class Restack(Task):
    """Turn a tower of two cubes upside down."""

    instruction = "The green cube is on the red cube. Restack them so that the red cube is on the green cube."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add two cubes of the same size, with the green one on top."""
        red = scene.add(Cube("red cube", size=0.04, color="red"), within=RESTACK_REGION)
        green = scene.add(Cube("green cube", size=0.04, color="green"), on=red)
        return On(red, green)


class NutAssembly(Task):
    """Drop a square nut over a square peg."""

    instruction = "Put the brown square nut over the yellow peg, so that it drops to the table, and let it go."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the peg at a fixed place, and the nut at a random place and yaw."""
        peg = scene.add(Peg("yellow peg"), at=(0.62, -0.05), yaw=0)
        nut = scene.add(Nut("brown nut", friction=0.5), within=Region(x=(0.39, 0.41), y=(0.08, 0.2)))
        return AroundOnTable(nut, peg)


class Wipe(Task):
    """Wipe a spill off the table."""

    instruction = "Wipe the whole brown spill off the table, by pressing the wiper on the table and moving over it."
    version = 2
    rig = Rig(arms=(Mount(PANDA_WITH_WIPER),))

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Scatter marks along a line whose heading follows a random walk."""
        first_heading = rng.uniform(-math.pi, math.pi)
        headings = first_heading + np.cumsum(rng.normal(0, 0.1, SPILL_MARKS))
        tangents = np.column_stack([np.cos(headings), np.sin(headings)])
        line = np.cumsum(tangents * MARK_SPACING, axis=0)

        # The line is moved so that the centre of its bounding box lies near a point in front of the arm.
        spill_centre = np.array((0.52, 0.0)) + rng.uniform(-0.04, 0.04, 2)
        line_centre = (line.min(axis=0) + line.max(axis=0)) / 2
        line += spill_centre - line_centre

        normals = np.column_stack([tangents[:, 1], -tangents[:, 0]])
        sideways_offsets = rng.uniform(-MARK_SCATTER, MARK_SCATTER, (SPILL_MARKS, 1))
        scene.spill((line + normals * sideways_offsets).tolist())
        return Wiped()


class TwoArmLift(Task):
    """Lift a pot by both handles."""

    instruction = "Lift the red pot by its two handles, one with each arm, until all of it is over 10 cm off the table."
    version = 2
    rig = FACING_ARMS

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the pot midway between the arms, turned by up to 60° either way."""
        yaw = rng.uniform(-1, 1) * math.pi / 3
        pot = scene.add(_pot(), within=Region.around(0.6, 0, dx=0.03, dy=0.03), yaw=yaw)
        # A `clearance` is the height above the table that the object's lowest point has to pass.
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
        """Add the hammer near the first arm."""
        hammer = scene.add(_hammer(), within=Region.around(0.4, -0.2, dx=0.03, dy=0.04))
        return HandedOver(hammer, giver=0, taker=1) & Raised(hammer, clearance=0.1)


def _pot() -> Thing:
    """Return a square red pot with a green handle towards -x and a blue one towards +x. Each is a bar on two struts."""
    body_size = (0.14, 0.14, 0.1)
    shapes = tray_shapes((0, 0, 0), body_size, COLORS["red"])
    parts = [tray_inside((0, 0, 0), body_size)]
    for side, color in ((-1, "green"), (1, "blue")):
        bar = Part(f"{color} handle", (side * 0.14, 0, 0.04), (0.018, 0.09, 0.018))
        parts.append(bar)
        shapes.append(box(bar.position, bar.size, COLORS[color]))
        for strut_y in (-0.041, 0.041):
            shapes.append(box((side * 0.101, strut_y, 0.04), (0.062, 0.008, 0.018), COLORS[color]))
    return Thing("red pot", (0.298, 0.14, 0.1), "red", shapes, parts, mass=0.6)


def _hammer() -> Thing:
    """Return a hammer that lies along x, with its head at the -x end."""
    handle = Part(HANDLE, (0.015, 0, -0.002), (0.22, 0.026, 0.026))
    head = Part("gray head", (-0.11, 0, 0), (0.03, 0.09, 0.03))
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
