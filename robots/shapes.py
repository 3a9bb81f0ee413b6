"""The solids that arms, tables and objects are made of, as plain data."""

import itertools
import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np

from capgym.errors import InputError
from capgym.robots.pose import IDENTITY, Array, Pose, Quad, Triple, floats, norm, unit

CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
"""Of a box, in its half sides."""


@dataclass(frozen=True)
class Shape:
    """A solid in its body's frame. Cylinders and capsules lie along their own z axis.

    `half_size` is half of the extent on each axis, a capsule's round ends left out. A "hull" is the convex
    hull of its `vertices`. A shape that is not `solid` is only drawn.
    """

    kind: Literal["box", "cylinder", "capsule", "sphere", "hull"]
    half_size: Triple
    position: Triple
    quaternion: Quad
    color: Triple
    solid: bool = True
    friction: float | None = None
    """In place of its body's."""
    vertices: bytes = field(default=b"", repr=False)
    """N x 3 little-endian float32."""

    def __post_init__(self) -> None:
        if isinstance(self.color, str):
            raise InputError(f"A shape's color is three numbers from 0 to 1, such as COLORS[{self.color!r}].")
        # Shapes are keys of a cache, and a user may give lists.
        for name in ("position", "quaternion", "color"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def bounds(self) -> Triple:
        """Half of the sides of the box that encloses the shape."""
        x, y, z = self.half_size
        return (x, y, z + x) if self.kind == "capsule" else (x, y, z)

    @property
    def corners(self) -> Array:
        """A hull's vertices, or the corners of the box around another shape, in its body's frame."""
        own = np.frombuffer(self.vertices, "<f4").reshape(-1, 3) if self.vertices else CORNERS * self.bounds
        return Pose.of(self.position, self.quaternion).apply(own)

    @property
    def volume(self) -> float:
        """The volume that it encloses, in cubic metres."""
        x, y, z = self.half_size
        if self.vertices:
            return _hull_volume(self.vertices)
        if self.kind in ("box", "hull"):
            return 8 * x * y * z
        length = 0.0 if self.kind == "sphere" else 2 * z
        return math.pi * x * x * (length + (0.0 if self.kind == "cylinder" else 4 * x / 3))

    def contains(self, x: Array, y: Array, z: Array, *, margin: float) -> Array:
        """Which points, in the shape's own frame, are within `margin` of it, or for a hull of its bounding box."""
        half_x, half_y, half_z = self.half_size
        inside: Array
        if self.kind in ("box", "hull"):
            inside = (abs(x) < half_x + margin) & (abs(y) < half_y + margin) & (abs(z) < half_z + margin)
        elif self.kind == "cylinder":
            inside = (x * x + y * y < (half_x + margin) ** 2) & (abs(z) < half_z + margin)
        else:
            beyond = np.maximum(abs(z) - (half_z if self.kind == "capsule" else 0.0), 0)
            inside = x * x + y * y + beyond * beyond < (half_x + margin) ** 2
        return inside


@lru_cache(maxsize=1024)
def _hull_volume(vertices: bytes) -> float:
    from scipy.spatial import ConvexHull, QhullError

    try:
        return float(ConvexHull(np.frombuffer(vertices, "<f4").reshape(-1, 3)).volume)
    except QhullError:
        # The points lie in one plane.
        return 0.0


def box(position: Triple, size: Triple, color: Triple, *, solid: bool = True, quaternion: Quad = IDENTITY) -> Shape:
    return Shape("box", (size[0] / 2, size[1] / 2, size[2] / 2), position, quaternion, color, solid)


def sphere(position: Triple, radius: float, color: Triple) -> Shape:
    return Shape("sphere", (radius, radius, radius), position, IDENTITY, color)


def hull(points: Array, color: Triple) -> Shape:
    low, high = points.min(axis=0), points.max(axis=0)
    centre, half_size = ((low + high) / 2).tolist(), ((high - low) / 2).tolist()
    vertices = (points - centre).astype("<f4").tobytes()
    return Shape("hull", tuple(half_size), tuple(centre), IDENTITY, color, vertices=vertices)


def cylinder(start: Triple, end: Triple, radius: float, color: Triple, *, solid: bool = True) -> Shape:
    return _rod("cylinder", start, end, radius, color, solid)


def capsule(start: Triple, end: Triple, radius: float, color: Triple) -> Shape:
    return _rod("capsule", start, end, radius, color, True)


def _rod(
    kind: Literal["cylinder", "capsule"], start: Triple, end: Triple, radius: float, color: Triple, solid: bool
) -> Shape:
    span = floats(end) - floats(start)
    x, y, z = unit(span if span[2] >= 0 else -span)
    centre = (floats(start) + span / 2).tolist()
    quaternion = unit((1 + z, -y, x, 0.0)).tolist()
    return Shape(kind, (radius, radius, norm(span) / 2), tuple(centre), tuple(quaternion), color, solid)
