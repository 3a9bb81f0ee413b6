"""This module decides how far a visual mesh is simplified.

The same error in shape matters little in a bowl, and much in a book's thin edges. So a mesh that policies measure is
simplified step by step, and after each step it is compared with the whole mesh in depth pictures from all sides.
"""

import itertools
from dataclasses import dataclass

import mujoco
import numpy as np

from capgym.robots.decimation import simplifications
from capgym.robots.pose import Array, Pose, norm, unit
from capgym.robots.sim.model_rays import cast_at_model, mesh_model
from capgym.robots.triangle_mesh import TriangleMesh

DEPTH_TOLERANCE = 0.001
"""A pixel of a depth picture is right if it is within this many metres of the whole mesh's."""
PICTURE_SIDE = 80
"""Each of the depth pictures has this many pixels a side, and just holds the mesh."""
VIEWING_DISTANCE = 4.0
"""They are taken from this many times the mesh's radius away."""


@dataclass(frozen=True)
class Detail:
    """This says how far a mesh may be simplified.

    Attributes:
        tolerance: How many metres the simplified mesh may stray from the whole one. With 0 it stays whole.
        right_share: The share of its pixels that must be right in the depth picture from every side, or 0 for any.
        enough_triangles: A mesh with no more triangles than this is quick to draw, and is simplified no further.
    """

    tolerance: float
    right_share: float = 0.0
    enough_triangles: int = 200

    def simplify(self, mesh: TriangleMesh) -> TriangleMesh:
        """Return the mesh with as few triangles as this allows."""
        if not self.tolerance or len(mesh.triangles) <= self.enough_triangles:
            return mesh
        true_depths = _depth_pictures(mesh, framed=mesh) if self.right_share else None
        simplest = mesh
        for candidate in simplifications(mesh, self.tolerance):
            if true_depths is not None and _least_right_share(candidate, mesh, true_depths) < self.right_share:
                break
            simplest = candidate
            if len(simplest.triangles) <= self.enough_triangles:
                break
        return simplest


def _least_right_share(candidate: TriangleMesh, mesh: TriangleMesh, true_depths: Array) -> float:
    """Return the share of the pixels on the mesh that are right, in the candidate's worst picture."""
    depths = _depth_pictures(candidate, framed=mesh)
    wrong_counts = (abs(depths - true_depths) > DEPTH_TOLERANCE).sum(axis=1)
    pixel_counts = np.maximum((true_depths >= 0).sum(axis=1), 1)
    return float(1 - (wrong_counts / pixel_counts).max())


def _depth_pictures(mesh: TriangleMesh, framed: TriangleMesh) -> Array:
    """Return a row of depths, with -1 for a miss, from each face and each corner of a cube round the mesh `framed`."""
    centre, half_size = framed.bounds
    radius = norm(half_size)
    slopes = np.linspace(-1, 1, PICTURE_SIDE) / VIEWING_DISTANCE
    rays = np.array([(x, y, 1) for x in slopes for y in slopes])
    directions = [*np.eye(3), *-np.eye(3), *itertools.product((-1, 1), repeat=3)]
    model, data = mesh_model(mesh)
    pictures = []
    for direction in directions:
        # The camera is rolled, so that no row of pixels runs along one of the mesh's straight edges.
        camera = Pose.looking_at(centre + unit(direction) * radius * VIEWING_DISTANCE, centre, up=(0.3, 0.5, 0.8))
        pictures.append(
            cast_at_model(model, data, camera.position, rays @ camera.rotation.T, mujoco.mjMAXVAL).distances
        )
    return np.array(pictures)
