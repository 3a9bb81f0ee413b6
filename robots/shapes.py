"""The solids that arms, tables and objects are made of, as plain data."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from capgym.robots.pose import IDENTITY, Array, Quad, Triple, floats, norm, unit


@dataclass(frozen=True)
class Shape:
    """A solid in its body's frame. Cylinders and capsules lie along their own z axis.

    `half_size` is half of the extent on each axis, a capsule's round ends left out.
    A shape that is not `solid` is only drawn.
    """

    kind: Literal["box", "cylinder", "capsule"]
    half_size: Triple
    position: Triple
    quaternion: Quad
    color: Triple
    solid: bool = True

    @property
    def bounds(self) -> Triple:
        """Half of the sides of the box that encloses the shape."""
        x, y, z = self.half_size
        return (x, y, z + x) if self.kind == "capsule" else (x, y, z)

    @property
    def volume(self) -> float:
        x, y, z = self.half_size
        if self.kind == "box":
            return 8 * x * y * z
        return math.pi * x * x * (2 * z + (4 * x / 3 if self.kind == "capsule" else 0))

    def contains(self, x: Array, y: Array, z: Array, *, margin: float) -> Array:
        """Which points, given in the shape's own frame, are inside it or within `margin` of it."""
        half_x, half_y, half_z = self.half_size
        inside: Array
        if self.kind == "box":
            inside = (abs(x) < half_x + margin) & (abs(y) < half_y + margin) & (abs(z) < half_z + margin)
        elif self.kind == "cylinder":
            inside = (x * x + y * y < (half_x + margin) ** 2) & (abs(z) < half_z + margin)
        else:
            beyond = np.maximum(abs(z) - half_z, 0)
            inside = x * x + y * y + beyond * beyond < (half_x + margin) ** 2
        return inside


def box(centre: Triple, size: Triple, color: Triple, *, solid: bool = True) -> Shape:
    return Shape("box", (size[0] / 2, size[1] / 2, size[2] / 2), centre, IDENTITY, color, solid)


def cylinder(start: Triple, end: Triple, radius: float, color: Triple, *, solid: bool = True) -> Shape:
    return _rod("cylinder", start, end, radius, color, solid)


def capsule(start: Triple, end: Triple, radius: float, color: Triple) -> Shape:
    return _rod("capsule", start, end, radius, color, True)


def _rod(
    kind: Literal["cylinder", "capsule"],
    start: Triple,
    end: Triple,
    radius: float,
    color: Triple,
    solid: bool,
) -> Shape:
    span = floats(end) - floats(start)
    x, y, z = unit(span if span[2] >= 0 else -span)
    centre = (floats(start) + span / 2).tolist()
    quaternion = unit((1 + z, -y, x, 0.0)).tolist()
    return Shape(kind, (radius, radius, norm(span) / 2), tuple(centre), tuple(quaternion), color, solid)
