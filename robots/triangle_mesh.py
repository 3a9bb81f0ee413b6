"""This module defines a mesh in the form in which it is drawn, with normals and texture coordinates.

A corner is one of a triangle's three. An array of corners has three rows for each triangle, one after another.
"""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from capgym.robots.pose import Array

CREASE_ANGLE = math.radians(35)
"""Two triangles are shaded as one smooth surface if they meet at less than this angle."""
MERGING_ANGLE = math.radians(8)
"""A corner takes the mean normal at its position if its own is this close. Corners then share their vertices."""
TINY_AREA = 2e-5
TINY_MERGING_ANGLE = math.radians(60)
"""A triangle of under `TINY_AREA` m² is a few pixels of a rough surface. Its corners merge within this angle."""


@dataclass(frozen=True, eq=False)
class TriangleMesh:
    """This is a list of vertices, and the triangles between them.

    Attributes:
        positions: Each vertex's (x, y, z), in metres.
        normals: Each vertex's unit normal.
        texture_coordinates: Each vertex's (u, v), with v counted from the picture's top. Without a texture they are 0.
        triangles: The three vertex indices of each triangle, counter-clockwise as seen from outside.
    """

    positions: Array
    normals: Array
    texture_coordinates: Array
    triangles: Array

    @classmethod
    def of_corners(cls, positions: Array, normals: Array, texture_coordinates: Array) -> "TriangleMesh":
        """Make a mesh from arrays of corners. Equal corners become one vertex."""
        corners = np.hstack([positions, normals, texture_coordinates]).astype(np.float32)
        first_corners, vertex_of_corner = distinct_rows(corners)
        vertices = corners[first_corners]
        return cls(vertices[:, :3], vertices[:, 3:6], vertices[:, 6:], vertex_of_corner.reshape(-1, 3).astype(np.int32))

    @cached_property
    def digest(self) -> bytes:
        """Return a hash that is the same only for equal meshes."""
        arrays = (self.positions, self.normals, self.texture_coordinates, self.triangles)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """Return the centre and the half sides of the smallest box along the axes that holds the mesh."""
        low = self.positions.min(axis=0).astype(np.float64)
        high = self.positions.max(axis=0).astype(np.float64)
        return (low + high) / 2, (high - low) / 2


def face_normals(corner_positions: Array) -> Array:
    """Return each triangle's normal, with a length of twice its area."""
    first, second, third = corner_positions.astype(np.float64).reshape(-1, 3, 3).transpose(1, 0, 2)
    normals: Array = np.cross(second - first, third - first)
    return normals


def crease_normals(corner_positions: Array) -> Array:
    """Return a unit normal for each corner, such that the surface looks smooth except at its creases.

    It is the mean over the triangles at that position which lie within `CREASE_ANGLE` of the corner's own. They are
    weighted by their areas, so that a large flat face does not take on the slope of its bevel.
    """
    weighted_normals = np.repeat(face_normals(corner_positions), 3, axis=0)
    unit_normals = unit_rows(weighted_normals)
    _, point_of_corner = distinct_rows(corner_positions)
    corners_by_point = np.argsort(point_of_corner, kind="stable")
    corner_counts = np.bincount(point_of_corner)
    first_places = np.cumsum(corner_counts) - corner_counts

    sums = np.zeros_like(weighted_normals)
    corners = np.arange(len(corner_positions))
    for rank in range(corner_counts.max()):
        # Each corner is compared with the corner of this rank at its own position, if there are so many.
        corners = corners[corner_counts[point_of_corner[corners]] > rank]
        others = corners_by_point[first_places[point_of_corner[corners]] + rank]
        is_smooth = np.sum(unit_normals[corners] * unit_normals[others], axis=1) > math.cos(CREASE_ANGLE)
        sums[corners[is_smooth]] += weighted_normals[others[is_smooth]]
    normals = unit_rows(sums)

    point_sums = np.zeros((len(corner_counts), 3))
    np.add.at(point_sums, point_of_corner, weighted_normals)
    smooth_normals = unit_rows(point_sums)[point_of_corner]
    is_tiny = np.linalg.norm(weighted_normals, axis=1, keepdims=True) / 2 < TINY_AREA
    merging_angles = np.where(is_tiny, TINY_MERGING_ANGLE, MERGING_ANGLE)
    is_nearly_smooth = np.sum(normals * smooth_normals, axis=1, keepdims=True) > np.cos(merging_angles)
    return np.where(is_nearly_smooth, smooth_normals, normals)


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """Return the index of one row of each distinct value, and for every row the number of its value."""
    # Adding 0 turns -0 into 0, so that rows can be compared by their bytes, which is many times as fast.
    contiguous = np.ascontiguousarray(rows + 0)
    row_bytes = contiguous.view(f"V{contiguous.strides[0]}").ravel()
    _, first_rows, value_of_row = np.unique(row_bytes, return_index=True, return_inverse=True)
    return first_rows, value_of_row


def unit_rows(vectors: Array) -> Array:
    """Return each row scaled to a length of 1. A row of zeros stays as it is."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    units: Array = vectors / np.where(lengths > 0, lengths, 1)
    return units
