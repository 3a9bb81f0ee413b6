"""The rigid objects that a scene can have. Hollow ones are built of convex pieces, so they collide as they look."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from capgym.robots.pose import Triple
from capgym.robots.shapes import Shape, box, cylinder, hull, sphere
from capgym.tasks.thing import Material, Part, Thing, between, length, rgb, sides

WALL = 0.006
ROUND_SEGMENTS = 16
INSIDE = "inside"
HANDLE = "handle"
"""The names of the parts that goals and the expert look for."""


class Box(Thing):
    def __init__(self, name: str, size: Sequence[float], color: str, **material: Unpack[Material]) -> None:
        size = sides(name, size)
        super().__init__(name, size, color, [box((0, 0, 0), size, rgb(name, color))], **material)


class Cube(Box):
    def __init__(self, name: str, size: float, color: str, **material: Unpack[Material]) -> None:
        super().__init__(name, (size, size, size), color, **material)


class Peg(Box):
    """A square post, bolted to the table."""

    def __init__(
        self, name: str, width: float = 0.032, height: float = 0.1, color: str = "yellow", **material: Unpack[Material]
    ) -> None:
        material.setdefault("fixed", True)
        super().__init__(name, (width, width, height), color, **material)


class Cylinder(Thing):
    def __init__(self, name: str, radius: float, height: float, color: str, **material: Unpack[Material]) -> None:
        radius, height = length(name, "radius", radius), length(name, "height", height)
        shape = cylinder((0, 0, -height / 2), (0, 0, height / 2), radius, rgb(name, color))
        super().__init__(name, (2 * radius, 2 * radius, height), color, [shape], **material)


class Sphere(Thing):
    def __init__(self, name: str, radius: float, color: str, **material: Unpack[Material]) -> None:
        width = 2 * length(name, "radius", radius)
        super().__init__(name, (width, width, width), color, [sphere((0, 0, 0), radius, rgb(name, color))], **material)


class Bowl(Thing):
    def __init__(
        self, name: str, radius: float = 0.07, height: float = 0.045, color: str = "white", **material: Unpack[Material]
    ) -> None:
        radius, height = (
            between(name, "radius", radius, 0.02, 1.0, "m"),
            between(name, "height", height, 0.01, 1.0, "m"),
        )
        paint, foot, bottom = rgb(name, color), max(radius - 0.6 * height, radius / 2), -height / 2
        shapes = [cylinder((0, 0, bottom), (0, 0, bottom + WALL), foot, paint)]
        profile = [(foot, bottom), (foot - WALL, bottom + WALL), (radius, -bottom), (radius - WALL, -bottom)]
        for segment in range(ROUND_SEGMENTS):
            angles = [2 * math.pi * (segment + end) / ROUND_SEGMENTS for end in (0, 1)]
            shapes.append(
                hull(np.array([(r * math.cos(a), r * math.sin(a), z) for r, z in profile for a in angles]), paint)
            )
        inside = Part(INSIDE, (0, 0, WALL / 2), (1.6 * radius, 1.6 * radius, height - WALL))
        super().__init__(name, (2 * radius, 2 * radius, height), color, shapes, [inside], **material)

    @property
    def footprint(self) -> tuple[float, float]:
        return 0.0, self.size[0] / 2


class Plate(Cylinder):
    def __init__(self, name: str, radius: float = 0.07, color: str = "white", **material: Unpack[Material]) -> None:
        super().__init__(name, radius, 0.012, color, **material)

    @property
    def footprint(self) -> tuple[float, float]:
        return 0.0, self.size[0] / 2


class Bin(Thing):
    """An open box."""

    def __init__(
        self, name: str, size: Sequence[float] = (0.14, 0.16, 0.045), color: str = "gray", **material: Unpack[Material]
    ) -> None:
        size = sides(name, size)
        between(name, "size", min(size), 3 * WALL, 2.0, "m")
        super().__init__(
            name, size, color, tray((0, 0, 0), size, rgb(name, color)), [inside_of((0, 0, 0), size)], **material
        )


class Nut(Thing):
    """A square ring with a handle along its x axis."""

    def __init__(self, name: str, hole: float = 0.046, color: str = "brown", **material: Unpack[Material]) -> None:
        ring, reach, height, paint = length(name, "hole", hole) + 0.036, 0.055, 0.02, rgb(name, color)
        centre: Triple = (-reach / 2, 0, 0)
        handle = Part(HANDLE, (ring / 2, 0, 0), (reach, 0.026, height))
        shapes = [
            *walls(centre, (ring, ring, height), (ring - hole) / 2, paint),
            box(handle.position, handle.size, paint),
        ]
        parts = [handle, Part("hole", centre, (hole, hole, height))]
        super().__init__(name, (ring + reach, ring, height), color, shapes, parts, **material)


def walls(centre: Triple, size: Triple, thickness: float, color: Triple) -> list[Shape]:
    """Four upright walls whose outside is the box of `size`."""
    (x, y, z), (depth, width, height) = centre, size
    return [
        shape
        for side in (-1, 1)
        for shape in (
            box((x + side * (depth - thickness) / 2, y, z), (thickness, width, height), color),
            box((x, y + side * (width - thickness) / 2, z), (depth - 2 * thickness, thickness, height), color),
        )
    ]


def tray(centre: Triple, size: Triple, color: Triple) -> list[Shape]:
    (x, y, z), (depth, width, height) = centre, size
    floor = box((x, y, z + (WALL - height) / 2), (depth, width, WALL), color)
    return [floor, *walls((x, y, z + WALL / 2), (depth, width, height - WALL), WALL, color)]


def inside_of(centre: Triple, size: Triple) -> Part:
    """The room within a `tray`."""
    (x, y, z), (depth, width, height) = centre, size
    return Part(INSIDE, (x, y, z + WALL / 2), (depth - 2 * WALL, width - 2 * WALL, height - WALL))
