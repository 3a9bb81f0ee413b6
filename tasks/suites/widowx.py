"""This module ports the four WidowX tasks of the SimplerEnv benchmark, with its instructions and starts.

The arm, a WidowX 250, and the objects are capgym's own models. Each task has 24 fixed layouts, called starts, and seed
N takes start N mod 24. The starts are written in SimplerEnv's world frame, in which the arm faces along -x, and
converted to the arm's base frame. Lengths are in metres. The first line of each task's docstring is what `capgym tasks
list` shows. A task's `version` goes up with each change that makes earlier scores incomparable.

`box` takes a centre and the whole sides. `cylinder` and `capsule` take the two ends of the axis, and a radius. A shape
with `solid=False` is only drawn. A `Thing` takes a name, the sides of its bounding box, its main colour and its shapes,
and a mass in kilograms.
"""

import itertools
import math
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from capgym.robots import WIDOWX_250, FixedCamera, Mount, Rig, box, cylinder
from capgym.robots.pose import floats
from capgym.robots.shapes import capsule, hull
from capgym.tasks.goals import Goal
from capgym.tasks.objects import Bin, Box, Cube, Cylinder
from capgym.tasks.predicates import In, On
from capgym.tasks.scene import Scene
from capgym.tasks.suite import Suite
from capgym.tasks.task import Task
from capgym.tasks.thing import COLORS, Thing

_TablePoint: TypeAlias = tuple[float, float]

START_COUNT = 24
FIELD_OF_VIEW = 0.948
"""The square pictures here span this many radians, as the longer, horizontal side of SimplerEnv's picture does."""
BASE_AT_TABLE = (0.147, 0.028)
"""The arm stands here in SimplerEnv's frame, in the three tasks on the bare table."""
BASE_AT_SINK = (0.127, 0.06)
"""The arm stands here in SimplerEnv's frame, in the task at the sink."""
SQUARE_CENTRE_X = -0.16
"""On the bare table, the objects start at the corners of a square whose centre has this x in SimplerEnv's frame."""
RING_ANGLES = [2 * math.pi * step / 12 for step in range(12)]
"""A round outline is approximated by points at these angles."""


class _WidowXTask(Task):
    """This has the arm, the camera and the number of starts that the four tasks share."""

    rig = Rig(
        arms=(Mount(WIDOWX_250),),
        # The two points are where the camera stands and what it looks at, in the arm's base frame.
        cameras=(FixedCamera("front", (0, -0.16, 0.36), (0.332, 0.024, 0), FIELD_OF_VIEW),),
    )
    starts = START_COUNT
    version = 2


class SpoonOnTowel(_WidowXTask):
    """Put a spoon on a towel."""

    instruction = "put the spoon on the towel"

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the spoon, and a thin rigid box that stands for the towel."""
        spoon = _spoon()
        towel = Box("blue towel", (0.1, 0.1, 0.01), "blue")
        _add_at_corners(scene, spoon, towel, yaws=(0, math.pi / 2))
        return On(spoon, towel)


class CarrotOnPlate(_WidowXTask):
    """Put a carrot on a plate."""

    instruction = "put carrot on plate"

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the carrot, and a disc that stands for the plate."""
        carrot = _carrot()
        plate = Cylinder("yellow plate", radius=0.055, height=0.006, color="yellow")
        _add_at_corners(scene, carrot, plate, yaws=(math.pi, -math.pi / 2))
        return On(carrot, plate)


class StackCube(_WidowXTask):
    """Stack a green cube on a yellow one."""

    instruction = "stack the green block on the yellow block"

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the cubes at two corners of a square, which is 10 cm wide in 12 starts and 20 cm wide in the rest."""
        corner_pairs = _corner_pairs(half_side=0.05) + _corner_pairs(half_side=0.1)
        green_corner, yellow_corner = corner_pairs[scene.seed % START_COUNT]
        green = scene.add(Cube("green block", 0.03, "green"), at=green_corner, yaw=0)
        yellow = scene.add(Cube("yellow block", 0.03, "yellow"), at=yellow_corner, yaw=0)
        return On(green, yellow)


class EggplantInBasket(_WidowXTask):
    """Move an eggplant from a sink into a basket."""

    instruction = "put eggplant into yellow basket"
    rig = Rig(
        arms=_WidowXTask.rig.arms,
        cameras=(FixedCamera("front", (-0.003, -0.21, 0.39), (0.357, -0.048, 0), FIELD_OF_VIEW),),
    )

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the sink and the basket, and put the eggplant at one of 2 by 4 points, with one of 3 yaws."""
        # This position is in the arm's base frame already. The others are in SimplerEnv's, and are converted.
        sink = scene.add(Bin("sink", (0.24, 0.19, 0.05), "white", fixed=True), at=(0.25, -0.135), yaw=0)
        basket = Bin("yellow basket", (0.15, 0.11, 0.05), "yellow", fixed=True)
        scene.add(basket, at=_to_base_frame(-0.125, 0.025, BASE_AT_SINK), yaw=0)

        x_offsets = (-0.01, 0.01)
        y_offsets = np.linspace(-0.015, 0.015, 4)
        yaws = (0, math.pi / 4, -math.pi / 4)
        point_index, yaw_index = divmod(scene.seed % START_COUNT, len(yaws))
        x_index, y_index = divmod(point_index, len(y_offsets))
        point = _to_base_frame(-0.105 + x_offsets[x_index], 0.206 + y_offsets[y_index], BASE_AT_SINK)
        eggplant = scene.add(_eggplant(), inside=sink, at=point, yaw=math.pi + yaws[yaw_index])
        return In(eggplant, basket)


def _to_base_frame(x: float, y: float, base: _TablePoint) -> _TablePoint:
    """Convert a point of SimplerEnv's frame to the frame of an arm at `base`. The two are half a turn apart."""
    return base[0] - x, base[1] - y


def _corner_pairs(half_side: float) -> list[tuple[_TablePoint, ...]]:
    """Return the 12 ordered pairs of different corners of a square on the table, in the arm's base frame."""
    corners = []
    for x_sign in (-1, 1):
        for y_sign in (-1, 1):
            corners.append(_to_base_frame(SQUARE_CENTRE_X + x_sign * half_side, y_sign * half_side, BASE_AT_TABLE))
    return list(itertools.permutations(corners, 2))


def _add_at_corners(scene: Scene, thing: Thing, support: Thing, yaws: tuple[float, float]) -> None:
    """Add an object and the support that it is to be put on, at two corners of a square that is 15 cm wide.

    The seed picks the corners, and one of the object's two `yaws`, which are radians in SimplerEnv's frame.
    """
    pair_index, yaw_index = divmod(scene.seed % START_COUNT, len(yaws))
    thing_corner, support_corner = _corner_pairs(half_side=0.075)[pair_index]
    scene.add(thing, at=thing_corner, yaw=yaws[yaw_index] + math.pi)
    scene.add(support, at=support_corner, yaw=0)


def _spoon() -> Thing:
    """Return a spoon that lies along x, with a green handle and a flat oval scoop at the +x end."""
    scoop_vertices = []
    for angle in RING_ANGLES:
        for z in (-0.007, 0.007):
            scoop_vertices.append((0.045 + 0.025 * math.cos(angle), 0.0173 * math.sin(angle), z))
    handle = box((-0.024, 0, 0), (0.092, 0.014, 0.014), COLORS["green"])
    scoop = hull(floats(scoop_vertices), COLORS["gray"])
    return Thing("green spoon", (0.14, 0.0346, 0.014), "green", [handle, scoop], mass=0.03)


def _carrot() -> Thing:
    """Return a carrot that lies along x, with its tip at the -x end. Its leaves are only drawn."""
    root_vertices = []
    for x, radius in ((-0.0575, 0.007), (0.0, 0.016), (0.04, 0.016)):
        for angle in RING_ANGLES:
            root_vertices.append((x, radius * math.cos(angle), radius * math.sin(angle)))
    root = hull(floats(root_vertices), COLORS["orange"])
    leaves = cylinder((0.04, 0, 0), (0.0575, 0, 0), 0.007, COLORS["green"], solid=False)
    return Thing("orange carrot", (0.115, 0.032, 0.032), "orange", [root, leaves])


def _eggplant() -> Thing:
    """Return an eggplant that lies along x. Its stem is only drawn."""
    body = capsule((-0.0204, 0, 0), (0.0204, 0, 0), 0.0187, COLORS["purple"])
    stem = cylinder((0.03, 0, 0), (0.0391, 0, 0), 0.011, COLORS["green"], solid=False)
    return Thing("eggplant", (0.0782, 0.0374, 0.0374), "purple", [body, stem], mass=0.03)


SUITES = [
    Suite(
        name="widowx",
        port_of="SimplerEnv",
        tasks={
            "widowx/spoon-on-towel": SpoonOnTowel,
            "widowx/carrot-on-plate": CarrotOnPlate,
            "widowx/stack-cube": StackCube,
            "widowx/eggplant-in-basket": EggplantInBasket,
        },
    )
]
