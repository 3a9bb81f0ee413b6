"""This module casts rays at all that is visible in a scene: the geoms of its model, and the meshes of its scenery.

MuJoCo does the casting. Each of a scenery's meshes gets a model of its own for that, which all scenes share.
"""

import threading
from functools import lru_cache
from typing import NamedTuple

import mujoco
import numpy as np

from capgym.robots.pose import Array
from capgym.robots.sim.scenery.mesh_files import KEPT_MESHES
from capgym.robots.sim.scenery.surfaces import VISIBLE_GROUPS, GeomPoses, Scenery
from capgym.robots.triangle_mesh import TriangleMesh, unit_rows

MESH_MODEL_MEMORY_BYTES = 1 << 16
"""A model of one mesh is never simulated, and needs only this much working memory."""

_lock = threading.Lock()
"""Casting uses the working memory of a mesh's shared `MjData`, so only one thread may do it at a time."""


class RayHits(NamedTuple):
    """This has the first hit of each of some rays.

    Attributes:
        geoms: The id of the geom that each ray hits, or -1 if it hits none.
        distances: The distance to each hit, as a multiple of the ray's direction vector, or -1.
        normals: The normal of the surface at each hit.
    """

    geoms: Array
    distances: Array
    normals: Array


def cast_rays(
    model: mujoco.MjModel, data: mujoco.MjData, scenery: Scenery | None, origin: Array, rays: Array, cutoff: float
) -> RayHits:
    """Cast rays from one point in the world frame. Geoms that are over `cutoff` metres from it may be ignored."""
    hits = _cast_at_model(model, data, origin, rays, cutoff)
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
        with _lock:
            mesh_hits = _cast_at_model(*_mesh_model(surface.mesh), local_origin, rays[candidates] @ rotation, cutoff)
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


def _cast_at_model(model: mujoco.MjModel, data: mujoco.MjData, origin: Array, rays: Array, cutoff: float) -> RayHits:
    ray_count = len(rays)
    hits = RayHits(np.empty(ray_count, np.int32), np.empty(ray_count), np.empty((ray_count, 3)))
    include_static_geoms = True
    no_excluded_body = -1
    mujoco.mj_multiRay(
        model,
        data,
        origin,
        rays.ravel(),
        VISIBLE_GROUPS,
        include_static_geoms,
        no_excluded_body,
        hits.geoms,
        hits.distances,
        hits.normals.ravel(),
        ray_count,
        cutoff,
    )
    return hits


@lru_cache(maxsize=KEPT_MESHES)
def _mesh_model(mesh: TriangleMesh) -> tuple[mujoco.MjModel, mujoco.MjData]:
    """Return a model whose world frame is the mesh's, and whose only geom is that mesh, with its data."""
    spec = mujoco.MjSpec()
    spec.memory = MESH_MODEL_MEMORY_BYTES
    # A visual mesh need not enclose a volume.
    inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
    spec.add_mesh(name="mesh", uservert=mesh.positions.ravel(), userface=mesh.triangles.ravel(), inertia=inertia)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh", contype=0, conaffinity=0)
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return model, data
