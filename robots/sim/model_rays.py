"""This module has MuJoCo cast rays at a model, and makes a model of a single mesh for that."""

from typing import NamedTuple

import mujoco
import numpy as np

from capgym.robots.pose import Array
from capgym.robots.triangle_mesh import TriangleMesh

VISIBLE_GROUPS = np.array([1, 1, 1, 0, 0, 0], dtype=np.uint8)
"""This mask selects the geom groups 0 to 2, which are those that MuJoCo's OpenGL renderer draws by default."""
MESH_MODEL_MEMORY_BYTES = 1 << 16
"""A model of one mesh is never simulated, and needs only this much working memory."""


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


def cast_at_model(model: mujoco.MjModel, data: mujoco.MjData, origin: Array, rays: Array, cutoff: float) -> RayHits:
    """Cast rays from one point at a model's visible geoms. Those over `cutoff` metres from it may be ignored."""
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


def mesh_model(mesh: TriangleMesh) -> tuple[mujoco.MjModel, mujoco.MjData]:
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
