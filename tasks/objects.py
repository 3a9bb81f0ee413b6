"""This module defines the ready-made rigid objects that a task can add to its scene.

MuJoCo collides only convex shapes, so hollow objects are built of convex pieces, and collide as they look. Lengths are
in metres, and each object's origin is the centre of its bounding box. Every class takes a name first, a colour by its
name, and the keywords of `Material`: `mass`, `friction`, `softness` and `fixed`. A `Part` is a named box in an object's
frame, such as its "inside", given by its centre and its sides. It only marks a volume, and nothing collides with it.
`box` takes a centre and the whole sides too, and `cylinder` takes the centres of its two ends and a radius.
"""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from capgym.robots.pose import Triple
from capgym.robots.shapes import Shape, box, cylinder, hull, sphere
from capgym.tasks.thing import Material, Part, Thing, rgb_of
from capgym.tasks.validation import MAX_LENGTH, checked_length, checked_number, checked_size

WALL_THICKNESS = 0.006
"""The walls and the floor of a hollow object are this many metres thick."""
BOWL_SEGMENTS = 16
"""A bowl's round wall is made of this many convex pieces."""
PLATE_HEIGHT = 0.012

# Goals and the scripted expert, which plans from a goal, look for parts by these names.
INSIDE = "inside"
HANDLE = "handle"
HOLE = "hole"


class Box(Thing):
    """This is a solid box, whose `size` gives its sides along x, y and z."""

    def __init__(self, name: str, size: Sequence[float], color: str, **material: Unpack[Material]) -> None:
        size = checked_size(name, size)
        shape = box((0, 0, 0), size, rgb_of(name, color))
        super().__init__(name, size, color, [shape], **material)


class Cube(Box):
    """This is a solid cube, whose `size` is the length of an edge."""

    def __init__(self, name: str, size: float, color: str, **material: Unpack[Material]) -> None:
        super().__init__(name, (size, size, size), color, **material)


class Peg(Box):
    """This is a square post, which is bolted to the table unless it is given `fixed=False`."""

    def __init__(
        self, name: str, width: float = 0.032, height: float = 0.1, color: str = "yellow", **material: Unpack[Material]
    ) -> None:
        material.setdefault("fixed", True)
        super().__init__(name, (width, width, height), color, **material)


class Cylinder(Thing):
    """This is a solid cylinder that stands on one end."""

    def __init__(self, name: str, radius: float, height: float, color: str, **material: Unpack[Material]) -> None:
        radius = checked_length(name, "radius", radius)
        height = checked_length(name, "height", height)
        shape = cylinder((0, 0, -height / 2), (0, 0, height / 2), radius, rgb_of(name, color))
        super().__init__(name, (2 * radius, 2 * radius, height), color, [shape], **material)


class Sphere(Thing):
    """This is a solid ball."""

    def __init__(self, name: str, radius: float, color: str, **material: Unpack[Material]) -> None:
        diameter = 2 * checked_length(name, "radius", radius)
        shape = sphere((0, 0, 0), radius, rgb_of(name, color))
        super().__init__(name, (diameter, diameter, diameter), color, [shape], **material)


class Bowl(Thing):
    """This is a round bowl with a flat base, and a wall that flares out to `radius` at the rim."""

    def __init__(
        self, name: str, radius: float = 0.07, height: float = 0.045, color: str = "white", **material: Unpack[Material]
    ) -> None:
        radius = checked_number(name, "radius", radius, 0.02, 1.0, "m")
        height = checked_number(name, "height", height, 0.01, 1.0, "m")
        shapes = _bowl_shapes(radius, height, rgb_of(name, color))
        # Parts are boxes, so the inside is a square that is somewhat narrower than the rim.
        inside = Part(INSIDE, (0, 0, WALL_THICKNESS / 2), (1.6 * radius, 1.6 * radius, height - WALL_THICKNESS))
        super().__init__(name, (2 * radius, 2 * radius, height), color, shapes, [inside], **material)

    @property
    def footprint(self) -> tuple[float, float]:
        """Return the circle of the table that the bowl takes up, as (offset along x, radius). It is that of the rim."""
        return 0.0, self.size[0] / 2


class Plate(Cylinder):
    """This is a flat disc, 12 mm thick."""

    def __init__(self, name: str, radius: float = 0.07, color: str = "white", **material: Unpack[Material]) -> None:
        super().__init__(name, radius, PLATE_HEIGHT, color, **material)

    @property
    def footprint(self) -> tuple[float, float]:
        """Return the circle of the table that the plate takes up, as (offset along x, radius)."""
        return 0.0, self.size[0] / 2


class Bin(Thing):
    """This is a box that is open at the top, whose `size` gives its outer dimensions."""

    def __init__(
        self, name: str, size: Sequence[float] = (0.14, 0.16, 0.045), color: str = "gray", **material: Unpack[Material]
    ) -> None:
        size = checked_size(name, size)
        # There must be some room between two walls.
        checked_number(name, "size", min(size), 3 * WALL_THICKNESS, MAX_LENGTH, "m")
        shapes = tray_shapes((0, 0, 0), size, rgb_of(name, color))
        inside = tray_inside((0, 0, 0), size)
        super().__init__(name, size, color, shapes, [inside], **material)


class Nut(Thing):
    """This is a flat square ring with a handle along its x axis. `hole` is the side of its square hole."""

    def __init__(self, name: str, hole: float = 0.046, color: str = "brown", **material: Unpack[Material]) -> None:
        # The ring is 18 mm wide on each side of the hole.
        ring_side = checked_length(name, "hole", hole) + 0.036
        handle_length = 0.055
        height = 0.02
        rgb = rgb_of(name, color)

        # The origin is the centre of the ring and the handle together.
        ring_centre: Triple = (-handle_length / 2, 0, 0)
        handle = Part(HANDLE, (ring_side / 2, 0, 0), (handle_length, 0.026, height))
        shapes = _four_walls(ring_centre, (ring_side, ring_side, height), (ring_side - hole) / 2, rgb)
        shapes.append(box(handle.position, handle.size, rgb))
        parts = [handle, Part(HOLE, ring_centre, (hole, hole, height))]
        super().__init__(name, (ring_side + handle_length, ring_side, height), color, shapes, parts, **material)


def tray_shapes(centre: Triple, size: Triple, rgb: Triple) -> list[Shape]:
    """Return the floor and the four walls of an open box that has this centre and outer size."""
    x, y, z = centre
    depth, width, height = size
    floor = box((x, y, z + (WALL_THICKNESS - height) / 2), (depth, width, WALL_THICKNESS), rgb)
    walls = _four_walls((x, y, z + WALL_THICKNESS / 2), (depth, width, height - WALL_THICKNESS), WALL_THICKNESS, rgb)
    return [floor, *walls]


def tray_inside(centre: Triple, size: Triple) -> Part:
    """Return the "inside" part of an open box that has this centre and outer size."""
    x, y, z = centre
    depth, width, height = size
    return Part(
        INSIDE,
        (x, y, z + WALL_THICKNESS / 2),
        (depth - 2 * WALL_THICKNESS, width - 2 * WALL_THICKNESS, height - WALL_THICKNESS),
    )


def _four_walls(centre: Triple, size: Triple, thickness: float, rgb: Triple) -> list[Shape]:
    """Return four upright walls whose outer faces lie on the box that has this centre and size."""
    x, y, z = centre
    depth, width, height = size
    walls = []
    for side in (-1, 1):
        walls.append(box((x + side * (depth - thickness) / 2, y, z), (thickness, width, height), rgb))
        walls.append(box((x, y + side * (width - thickness) / 2, z), (depth - 2 * thickness, thickness, height), rgb))
    return walls


def _bowl_shapes(radius: float, height: float, rgb: Triple) -> list[Shape]:
    """Return a bowl's base, and the segments of its wall."""
    # The wall leans out by 0.6 of its height, unless that would leave a base of under half the rim's radius.
    base_radius = max(radius - 0.6 * height, radius / 2)
    bottom = -height / 2
    top = height / 2
    shapes = [cylinder((0, 0, bottom), (0, 0, bottom + WALL_THICKNESS), base_radius, rgb)]

    # These are the corners of the wall's cross-section, as (distance from the axis, z).
    profile = [
        (base_radius, bottom),
        (base_radius - WALL_THICKNESS, bottom + WALL_THICKNESS),
        (radius, top),
        (radius - WALL_THICKNESS, top),
    ]
    for segment in range(BOWL_SEGMENTS):
        start_angle = 2 * math.pi * segment / BOWL_SEGMENTS
        end_angle = 2 * math.pi * (segment + 1) / BOWL_SEGMENTS
        vertices = []
        for distance, z in profile:
            for angle in (start_angle, end_angle):
                vertices.append((distance * math.cos(angle), distance * math.sin(angle), z))
        shapes.append(hull(np.array(vertices), rgb))
    return shapes
