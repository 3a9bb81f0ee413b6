"""This module measures how far points are from the surface of a robot, which is made of convex solids.

A distance is signed: it is negative inside a solid. Lengths are in metres, and points are in the base frame.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from capgym.robots.pose import Array
from capgym.robots.shapes import Shape

Solid: TypeAlias = tuple[Shape, Array, Array]
"""A solid is one shape of the robot, with its position and its rotation matrix in the base frame."""


class NearestSurface(NamedTuple):
    """This gives, for each of some points, the part of the robot's surface that is nearest to it.

    Attributes:
        distances: The signed distances, which are infinite for the points that are out of range.
        normals: The N x 3 unit directions in which those distances grow.
    """

    distances: Array
    normals: Array


def nearest_surface(points: Array, solids: Sequence[Solid], reach: float) -> NearestSurface:
    """Return the nearest surface to each point that is within about `reach` of one."""
    nearest = NearestSurface(np.full(len(points), np.inf), np.zeros_like(points))
    if not len(points) or not solids:
        return nearest
    positions = np.array([position for _, position, _ in solids])
    radii = np.linalg.norm([shape.bounds for shape, _, _ in solids], axis=1) + reach
    squared = (points**2).sum(axis=1) - 2 * positions @ points.T + (positions**2).sum(axis=1)[:, None]
    are_near = squared < radii[:, None] ** 2
    for index in np.flatnonzero(are_near.any(axis=1)).tolist():
        shape, position, rotation = solids[index]
        near = np.flatnonzero(are_near[index])
        distances, normals = _signed_distances(shape, (points[near] - position) @ rotation)
        is_nearer = distances < np.minimum(nearest.distances[near], reach)
        nearer = near[is_nearer]
        nearest.distances[nearer] = distances[is_nearer]
        nearest.normals[nearer] = normals[is_nearer] @ rotation.T
    return nearest


def _signed_distances(shape: Shape, points: Array) -> tuple[Array, Array]:
    """Return the signed distances of points in a shape's frame from it, and the directions in which they grow."""
    radius, _, half_length = shape.half_size
    if shape.vertices:
        planes = _hull_planes(shape.vertices)
        beyond = points @ planes[:, :3].T + planes[:, 3]
        return beyond.max(axis=1), planes[beyond.argmax(axis=1), :3]
    if shape.kind in ("box", "hull"):
        distances, weights = _beyond_corner(abs(points) - shape.half_size)
        return distances, weights * np.sign(points)
    if shape.kind == "cylinder":
        from_axis = np.hypot(points[:, 0], points[:, 1]) + 1e-12
        distances, weights = _beyond_corner(np.column_stack([from_axis - radius, abs(points[:, 2]) - half_length]))
        outwards = points[:, :2] / from_axis[:, None]
        return distances, np.column_stack([outwards * weights[:, :1], np.sign(points[:, 2]) * weights[:, 1]])
    # A sphere is a capsule of no length.
    offsets = points.copy()
    if shape.kind == "capsule":
        offsets[:, 2] -= points[:, 2].clip(-half_length, half_length)
    lengths = np.linalg.norm(offsets, axis=1) + 1e-12
    return lengths - radius, offsets / lengths[:, None]


def _beyond_corner(excesses: Array) -> tuple[Array, Array]:
    """Return the signed distance from a corner, given how far points lie beyond each of its faces, and its gradient."""
    greatest = excesses.max(axis=1, keepdims=True)
    outside = excesses.clip(min=0)
    lengths = np.linalg.norm(outside, axis=1, keepdims=True)
    gradients = np.where(greatest > 0, outside / (lengths + 1e-12), excesses == greatest)
    return np.where(greatest > 0, lengths, greatest)[:, 0], gradients


@lru_cache(maxsize=256)
def _hull_planes(vertices: bytes) -> Array:
    """Return a row for each face of a hull: its outward normal, and the signed distance of the origin from it."""
    from scipy.spatial import ConvexHull

    # Joggling the points gives even a flat shape a hull.
    hull = ConvexHull(np.frombuffer(vertices, "<f4").reshape(-1, 3), qhull_options="QJ")
    return np.asarray(hull.equations)
