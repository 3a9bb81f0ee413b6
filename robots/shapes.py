"""This module defines the solids that arms, tables and objects are made of, as plain and hashable data.

Lengths are in metres, and a shape's position and orientation are given in the frame of the body that it belongs to. A
quaternion is in the order w, x, y, z. A colour is red, green and blue, each from 0 to 1.
"""

import itertools
import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np

from capgym.errors import InputError
from capgym.robots.pose import IDENTITY, Array, Pose, Quad, Triple, floats, norm, unit

CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
"""These are the eight corners of a box, as multiples of its half sides."""


@dataclass(frozen=True)
class Shape:
    """This is one convex solid of a body. A cylinder or a capsule lies along the z axis of the shape's frame.

    Attributes:
        kind: Which solid it is. A "hull" is the convex hull of its `vertices`.
        half_size: Half of its extent along each of its axes, with a capsule's round ends left out.
        solid: Whether it collides. A shape that does not is only drawn.
        friction: A coefficient of sliding friction that takes the place of its body's.
        vertices: A hull's points in the shape's frame, as N x 3 little-endian float32.
    """

    kind: Literal["box", "cylinder", "capsule", "sphere", "hull"]
    half_size: Triple
    position: Triple
    quaternion: Quad
    color: Triple
    solid: bool = True
    friction: float | None = None
    vertices: bytes = field(default=b"", repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.color, str):
            raise InputError(f"A shape's color is three numbers from 0 to 1, such as COLORS[{self.color!r}].")
        # A user may pass lists, but shapes are keys of a cache.
        for name in ("position", "quaternion", "color"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def bounds(self) -> Triple:
        """Return the half sides of the shape's bounding box, along the shape's axes."""
        half_x, half_y, half_z = self.half_size
        if self.kind == "capsule":
            return half_x, half_y, half_z + half_x
        return half_x, half_y, half_z

    @property
    def corners(self) -> Array:
        """Return a hull's vertices, or the corners of any other shape's bounding box, in the body's frame."""
        pose = Pose.of(self.position, self.quaternion)
        if self.vertices:
            return pose.apply(_unpack_vertices(self.vertices))
        return pose.apply(CORNERS * self.bounds)

    @property
    def volume(self) -> float:
        """Return the volume that the shape encloses, in cubic metres."""
        half_x, half_y, half_z = self.half_size
        if self.vertices:
            return _hull_volume(self.vertices)
        if self.kind in ("box", "hull"):
            return 8 * half_x * half_y * half_z
        radius = half_x
        cross_section = math.pi * radius * radius
        # A sphere, or a capsule's two round ends, has the volume of a cylinder of this length.
        sphere_length = 4 * radius / 3
        if self.kind == "sphere":
            return cross_section * sphere_length
        if self.kind == "cylinder":
            return cross_section * (2 * half_z)
        return cross_section * (2 * half_z + sphere_length)

    def contains(self, x: Array, y: Array, z: Array, *, margin: float) -> Array:
        """Return a mask of the points that lie inside the shape when it is grown by `margin` metres.

        The points' coordinates are in the shape's frame. A hull is treated as its bounding box.
        """
        half_x, half_y, half_z = self.half_size
        is_inside: Array
        if self.kind in ("box", "hull"):
            is_inside = (abs(x) < half_x + margin) & (abs(y) < half_y + margin) & (abs(z) < half_z + margin)
        elif self.kind == "cylinder":
            is_inside = (x * x + y * y < (half_x + margin) ** 2) & (abs(z) < half_z + margin)
        else:
            # A sphere is a capsule of no length.
            half_length = half_z if self.kind == "capsule" else 0.0
            beyond_end = np.maximum(abs(z) - half_length, 0)
            is_inside = x * x + y * y + beyond_end * beyond_end < (half_x + margin) ** 2
        return is_inside


def box(position: Triple, size: Triple, color: Triple, *, solid: bool = True, quaternion: Quad = IDENTITY) -> Shape:
    """Return a box whose centre is at `position`, and whose whole sides are `size`."""
    half_size = (size[0] / 2, size[1] / 2, size[2] / 2)
    return Shape("box", half_size, position, quaternion, color, solid)


def sphere(position: Triple, radius: float, color: Triple) -> Shape:
    """Return a sphere whose centre is at `position`."""
    return Shape("sphere", (radius, radius, radius), position, IDENTITY, color)


def hull(points: Array, color: Triple) -> Shape:
    """Return the convex hull of N x 3 points. Its position is the centre of their bounding box."""
    low = points.min(axis=0)
    high = points.max(axis=0)
    centre = ((low + high) / 2).tolist()
    half_size = ((high - low) / 2).tolist()
    vertices = (points - centre).astype("<f4").tobytes()
    return Shape("hull", tuple(half_size), tuple(centre), IDENTITY, color, vertices=vertices)


def cylinder(start: Triple, end: Triple, radius: float, color: Triple, *, solid: bool = True) -> Shape:
    """Return a cylinder whose flat ends have their centres at `start` and `end`."""
    return _shape_between("cylinder", start, end, radius, color, solid=solid)


def capsule(start: Triple, end: Triple, radius: float, color: Triple) -> Shape:
    """Return a capsule whose round ends have their centres at `start` and `end`."""
    return _shape_between("capsule", start, end, radius, color, solid=True)


def _shape_between(
    kind: Literal["cylinder", "capsule"], start: Triple, end: Triple, radius: float, color: Triple, *, solid: bool
) -> Shape:
    """Return a cylinder or a capsule whose axis runs between two points."""
    span = floats(end) - floats(start)
    centre = (floats(start) + span / 2).tolist()
    # The quaternion is the shortest rotation from z to the axis. It would be undefined for an axis that is -z.
    upward_span = span if span[2] >= 0 else -span
    x, y, z = unit(upward_span)
    quaternion = unit((1 + z, -y, x, 0.0)).tolist()
    return Shape(kind, (radius, radius, norm(span) / 2), tuple(centre), tuple(quaternion), color, solid)


def _unpack_vertices(vertices: bytes) -> Array:
    return np.frombuffer(vertices, "<f4").reshape(-1, 3)


@lru_cache(maxsize=1024)
def _hull_volume(vertices: bytes) -> float:
    from scipy.spatial import ConvexHull, QhullError

    try:
        return float(ConvexHull(_unpack_vertices(vertices)).volume)
    except QhullError:
        # The points lie in one plane.
        return 0.0
