"""This module sorts a mesh's triangles into small clusters, so that a picture can leave out most that it cannot show.

A cluster's triangles lie close together and face much the same way. A sphere bounds their positions, and a cone their
normals. A cluster that is outside the view, or that faces away from the camera, would draw no pixel.
"""

import math

import numpy as np

from capgym.robots.pose import Array
from capgym.robots.sim.scenery.view_volume import ViewVolume
from capgym.robots.triangle_mesh import TriangleMesh, face_normals, unit_rows

MAX_CLUSTER_TRIANGLES = 64
SAMPLED_ROWS = 32
"""The width of a group is judged from about this many of its triangles."""
NORMAL_WEIGHT = 0.25
"""When triangles are sorted, a difference of 1 in their normals counts as this share of the mesh's diagonal."""


class Clusters:
    """These are the clusters of one mesh, in that mesh's frame."""

    def __init__(self, mesh: TriangleMesh) -> None:
        corners = mesh.positions[mesh.triangles].astype(np.float64)
        normals = unit_rows(face_normals(corners))
        _, half_size = mesh.bounds
        normal_scale = NORMAL_WEIGHT * 2 * np.linalg.norm(half_size)
        members = _halve_repeatedly(np.hstack([corners.mean(axis=1), normals * normal_scale]).astype(np.float32))
        self._triangles = mesh.triangles[members]

        points = corners[members].reshape(len(members), -1, 3)
        self._centres = (points.min(axis=1) + points.max(axis=1)) / 2
        self._radii = np.linalg.norm(points - self._centres[:, None], axis=2).max(axis=1)
        self._axes = unit_rows(normals[members].sum(axis=1))
        least_cosines = np.einsum("cti,ci->ct", normals[members], self._axes).min(axis=1)
        # A cone of 90 degrees or more gets a sine of 1, with which it never counts as facing away.
        self._cone_sines = np.sqrt(1 - least_cosines.clip(0, 1) ** 2)

    def visible_triangles(self, eye: Array, volume: ViewVolume) -> Array:
        """Return the vertex indices of all the triangles that a camera at `eye` may see in its volume, and few more."""
        offsets = self._centres - eye
        is_in_view = volume.may_hold_spheres(offsets, self._radii)
        distances = np.sqrt(np.einsum("ci,ci->c", offsets, offsets))
        faces_away = np.einsum("ci,ci->c", offsets, self._axes) > self._cone_sines * distances + self._radii
        triangles: Array = self._triangles[is_in_view & ~faces_away]
        return triangles


def _halve_repeatedly(features: Array) -> Array:
    """Split the rows into groups of equal size, each time across the widest column. Return each group's row indices.

    To make the sizes equal, a few rows are repeated. Drawing a triangle twice changes nothing in an opaque mesh.
    """
    split_count = max(math.ceil(math.log2(len(features) / MAX_CLUSTER_TRIANGLES)), 0)
    group_size = math.ceil(len(features) / 2**split_count)
    groups = np.resize(np.arange(len(features)), (1, group_size * 2**split_count))
    for _ in range(split_count):
        values = features[groups]
        sample_stride = max(groups.shape[1] // SAMPLED_ROWS, 1)
        widest_columns = values[:, ::sample_stride].std(axis=1).argmax(axis=1)
        order = np.argsort(values[np.arange(len(groups)), :, widest_columns], axis=1, kind="stable")
        groups = np.take_along_axis(groups, order, axis=1).reshape(2 * len(groups), -1)
    return groups
