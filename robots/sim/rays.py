"""This module casts rays at all that is visible in a scene: the geoms of its model, and the meshes of its scenery.

MuJoCo does the casting. Each of a scenery's meshes gets a model of its own for that, which all scenes share.
"""

import threading
from functools import lru_cache

import mujoco
import numpy as np

from capgym.robots.pose import Array
from capgym.robots.sim.model_rays import RayHits, cast_at_model, mesh_model
from capgym.robots.sim.scenery.mesh_files import KEPT_MESHES
from capgym.robots.sim.scenery.surfaces import GeomPoses, Scenery
from capgym.robots.triangle_mesh import TriangleMesh, unit_rows

_lock = threading.Lock()
"""Casting uses the working memory of a mesh's shared `MjData`, so only one thread may do it at a time."""


def cast_rays(
    model: mujoco.MjModel, data: mujoco.MjData, scenery: Scenery | None, origin: Array, rays: Array, cutoff: float
) -> RayHits:
    """Cast rays from one point in the world frame. Geoms that are over `cutoff` metres from it may be ignored."""
    hits = cast_at_model(model, data, origin, rays, cutoff)
    if scenery is None:
        return hits
    poses = scenery.placed(GeomPoses.of(data))
    box_corners = poses.box_corners
    centres = box_corners.mean(axis=1) - origin
    radii = np.linalg.norm(box_corners[:, 0] - box_corners[:, -1], axis=1) / 2
    unit_rays = unit_rows(rays)
    for index in np.flatnonzero(scenery.is_stand_in).tolist():
        candidates = _rays_through_sphere(unit_rays, centres[index], radii[index])
        if not len(candidates):
            continue
        surface = scenery.surfaces[index]
        rotation = poses.rotations[index]
        local_origin = (origin - poses.positions[index]) @ rotation
        local_rays = rays[candidates] @ rotation
        with _lock:
            mesh_hits = cast_at_model(*_shared_mesh_model(surface.mesh), local_origin, local_rays, cutoff)
        is_nearer = (hits.geoms[candidates] < 0) | (mesh_hits.distances < hits.distances[candidates])
        is_nearer &= mesh_hits.geoms >= 0
        replaced = candidates[is_nearer]
        hits.geoms[replaced] = surface.geom
        hits.distances[replaced] = mesh_hits.distances[is_nearer]
        hits.normals[replaced] = mesh_hits.normals[is_nearer] @ rotation.T
    return hits


def _rays_through_sphere(unit_rays: Array, centre: Array, radius: float) -> Array:
    """Return the indices of the rays from the origin that meet a sphere. From inside it, they all do."""
    squared_tangent = centre @ centre - radius**2
    if squared_tangent <= 0:
        return np.arange(len(unit_rays))
    return np.flatnonzero(unit_rays @ centre >= np.sqrt(squared_tangent))


@lru_cache(maxsize=KEPT_MESHES)
def _shared_mesh_model(mesh: TriangleMesh) -> tuple[mujoco.MjModel, mujoco.MjData]:
    return mesh_model(mesh)
