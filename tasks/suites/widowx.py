"""Ports of SimplerEnv's four WidowX tasks: its instructions and starts, on our own arm and objects."""

import itertools
import math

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

STARTS = 24
FIELD_OF_VIEW = 0.948
"""Across its camera's picture, which is wider than high. Ours are square."""
TABLE_BASE, SINK_BASE = (0.147, 0.028), (0.127, 0.06)
"""Where the arm stands in SimplerEnv's frame, in which it faces along -x."""
_ROUND = [2 * math.pi * step / 12 for step in range(12)]


def _from_base(x: float, y: float, base: tuple[float, float] = TABLE_BASE) -> tuple[float, float]:
    return base[0] - x, base[1] - y


def _corner_pairs(half_edge: float) -> list[tuple[tuple[float, float], ...]]:
    corners = [_from_base(-0.16 + x * half_edge, y * half_edge) for x in (-1, 1) for y in (-1, 1)]
    return list(itertools.permutations(corners, 2))


class _Bridge(Task):
    rig = Rig((Mount(WIDOWX_250),), (FixedCamera("front", (0, -0.16, 0.36), (0.332, 0.024, 0), FIELD_OF_VIEW),))
    starts = STARTS
    version = 2

    def _lay_out(self, scene: Scene, thing: Thing, target: Thing, yaws: tuple[float, float]) -> tuple[Thing, Thing]:
        pair, turn = divmod(scene.seed % STARTS, 2)
        first, second = _corner_pairs(0.075)[pair]
        return scene.add(thing, at=first, yaw=yaws[turn] + math.pi), scene.add(target, at=second, yaw=0)


class SpoonOnTowel(_Bridge):
    """Put a spoon on a towel."""

    instruction = "put the spoon on the towel"

    def build(self, scene: Scene, rng: Generator) -> Goal:
        scoop = [(0.045 + 0.025 * math.cos(a), 0.0173 * math.sin(a), z) for a in _ROUND for z in (-0.007, 0.007)]
        shapes = [box((-0.024, 0, 0), (0.092, 0.014, 0.014), COLORS["green"]), hull(floats(scoop), COLORS["gray"])]
        spoon = Thing("green spoon", (0.14, 0.0346, 0.014), "green", shapes, mass=0.03)
        return On(*self._lay_out(scene, spoon, Box("blue towel", (0.1, 0.1, 0.01), "blue"), (0, math.pi / 2)))


class CarrotOnPlate(_Bridge):
    """Put a carrot on a plate."""

    instruction = "put carrot on plate"

    def build(self, scene: Scene, rng: Generator) -> Goal:
        rings = ((-0.0575, 0.007), (0.0, 0.016), (0.04, 0.016))
        root = [(x, radius * math.cos(a), radius * math.sin(a)) for x, radius in rings for a in _ROUND]
        leaves = cylinder((0.04, 0, 0), (0.0575, 0, 0), 0.007, COLORS["green"], solid=False)
        carrot = Thing("orange carrot", (0.115, 0.032, 0.032), "orange", [hull(floats(root), COLORS["orange"]), leaves])
        plate = Cylinder("yellow plate", 0.055, 0.006, "yellow")
        return On(*self._lay_out(scene, carrot, plate, (math.pi, -math.pi / 2)))


class StackCube(_Bridge):
    """Stack a green cube on a yellow one."""

    instruction = "stack the green block on the yellow block"

    def build(self, scene: Scene, rng: Generator) -> Goal:
        places = [*_corner_pairs(0.05), *_corner_pairs(0.1)][scene.seed % STARTS]
        cubes = [Cube(f"{color} block", 0.03, color) for color in ("green", "yellow")]
        return On(*(scene.add(cube, at=place, yaw=0) for cube, place in zip(cubes, places, strict=True)))


class EggplantInBasket(_Bridge):
    """Move an eggplant from a sink into a basket."""

    instruction = "put eggplant into yellow basket"
    rig = Rig(_Bridge.rig.arms, (FixedCamera("front", (-0.003, -0.21, 0.39), (0.357, -0.048, 0), FIELD_OF_VIEW),))

    def build(self, scene: Scene, rng: Generator) -> Goal:
        spot, turn = divmod(scene.seed % STARTS, 3)
        x, y = -0.105 + (-0.01, 0.01)[spot // 4], 0.206 + np.linspace(-0.015, 0.015, 4)[spot % 4]
        sink = scene.add(Bin("sink", (0.24, 0.19, 0.05), "white", fixed=True), at=(0.25, -0.135), yaw=0)
        basket = Bin("yellow basket", (0.15, 0.11, 0.05), "yellow", fixed=True)
        scene.add(basket, at=_from_base(-0.125, 0.025, SINK_BASE), yaw=0)
        body = capsule((-0.0204, 0, 0), (0.0204, 0, 0), 0.0187, COLORS["purple"])
        stem = cylinder((0.03, 0, 0), (0.0391, 0, 0), 0.011, COLORS["green"], solid=False)
        eggplant = Thing("eggplant", (0.0782, 0.0374, 0.0374), "purple", [body, stem], mass=0.03)
        yaw = math.pi + (0, math.pi / 4, -math.pi / 4)[turn]
        scene.add(eggplant, inside=sink, at=_from_base(x, y, SINK_BASE), yaw=yaw)
        return In(eggplant, basket)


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
