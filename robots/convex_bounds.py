"""This module bounds a convex solid by a few dozen planes, so that many points can be tested against it at once.

One kind of bound serves boxes, cylinders, capsules, meshes and whatever a hand holds. It is never smaller than the
solid, and at most a few percent larger. Lengths are in metres, in the frame of the body that the solid belongs to.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from capgym.robots.pose import Array, Pose, floats
from capgym.robots.shapes import Shape

MAX_OWN_FACES = 12
"""A mesh adds this many of its largest faces to the fixed directions, so that a tapered finger is bounded closely."""
SHELL_SPACING = 0.01
MIN_CELL_SIZE = 0.04
"""The spheres that cover a solid each cover a cell of its box. A cell's side is about this long, or longer."""
MAX_CELLS_PER_SIDE = 4


def _fixed_directions() -> Array:
    """Return unit vectors to a cube's faces, edges and corners, with more between them round each of its axes."""
    directions = {step for step in itertools.product((-1.0, 0.0, 1.0), repeat=3) if any(step)}
    slope = float(np.tan(np.pi / 8))
    for long, short in itertools.product((-1.0, 1.0), (-slope, slope)):
        directions.update(itertools.permutations((long, short, 0.0)))
    vectors = floats(sorted(directions))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


DIRECTIONS = _fixed_directions()


@dataclass(frozen=True, eq=False)
class ConvexBound:
    """This is the space behind some planes, which encloses a convex solid.

    Attributes:
        normals: The planes' outward unit normals.
        offsets: How far each plane lies from the origin.
        corners: The points at which the solid touches the planes.
        sphere_centres: The centres of a few spheres that together cover the solid.
        sphere_radius: The radius of those spheres.
    """

    normals: Array
    offsets: Array
    corners: Array
    sphere_centres: Array
    sphere_radius: float

    @classmethod
    def touching(cls, normals: Array, touching_points: Array) -> "ConvexBound":
        """Return the bound whose planes have these normals, and each pass through one of the points."""
        low = touching_points.min(axis=0)
        sides = touching_points.max(axis=0) - low
        counts = np.clip(np.rint(sides / max(sides.min(), MIN_CELL_SIZE)), 1, MAX_CELLS_PER_SIDE).astype(int)
        cells = floats(list(np.ndindex(*counts)))
        return cls(
            normals=normals.astype(np.float32),
            offsets=(normals * touching_points).sum(axis=1).astype(np.float32),
            corners=np.unique(touching_points, axis=0),
            sphere_centres=low + (cells + 0.5) * sides / counts,
            sphere_radius=float(np.linalg.norm(sides / counts) / 2),
        )

    @classmethod
    def around(cls, points: Array, axes: Array) -> "ConvexBound":
        """Return a bound of the points' convex hull. It is exact for a box whose axes are the columns of `axes`."""
        normals = DIRECTIONS @ axes.T
        return cls.touching(normals, points[(points @ normals.T).argmax(axis=0)])

    @cached_property
    def shell(self) -> Array:
        """Return points of a grid that lie just under the bound's surface."""
        ends = zip(self.corners.min(axis=0), self.corners.max(axis=0), strict=True)
        axes = [np.linspace(low, high, round((high - low) / SHELL_SPACING) + 2) for low, high in ends]
        grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
        return np.asarray(grid[abs(self.distances(grid) + SHELL_SPACING / 2) < SHELL_SPACING * 0.6])

    def distances(self, points: Array) -> Array:
        """Return how far each point is outside the bound, which is negative inside it."""
        return np.asarray((self.normals @ points.T - self.offsets[:, None]).max(axis=0))


@lru_cache(maxsize=512)
def bound_of(shape: Shape) -> ConvexBound:
    """Return the bound of a shape, in the frame of its body."""
    pose = Pose.of(shape.position, shape.quaternion)
    if shape.vertices:
        vertices = shape.corners
        normals = np.concatenate([DIRECTIONS @ pose.rotation.T, _largest_faces(vertices)])
        return ConvexBound.touching(normals, vertices[(vertices @ normals.T).argmax(axis=0)])
    return ConvexBound.touching(DIRECTIONS @ pose.rotation.T, pose.apply(_farthest_points(shape)))


def _farthest_points(shape: Shape) -> Array:
    """Return the point of a shape that is no mesh that lies farthest along each of the fixed directions."""
    radius, _, half_length = shape.half_size
    signs = np.where(DIRECTIONS < 0, -1.0, 1.0)
    if shape.kind in ("box", "hull"):
        return np.asarray(signs * shape.half_size)
    if shape.kind == "sphere":
        return DIRECTIONS * radius
    ends = signs * (0, 0, half_length)
    if shape.kind == "capsule":
        return np.asarray(ends + DIRECTIONS * radius)
    outwards = DIRECTIONS * (1, 1, 0)
    lengths = np.linalg.norm(outwards, axis=1, keepdims=True).clip(min=1e-9)
    return np.asarray(ends + outwards / lengths * radius)


def _largest_faces(vertices: Array) -> Array:
    """Return the outward normals of the largest triangles of the vertices' convex hull."""
    from scipy.spatial import ConvexHull

    # Joggling the points gives even a flat shape a hull.
    hull = ConvexHull(vertices, qhull_options="QJ")
    first, second, third = vertices[hull.simplices].transpose(1, 0, 2)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    return np.asarray(hull.equations[np.argsort(-areas, kind="stable")[:MAX_OWN_FACES], :3])
