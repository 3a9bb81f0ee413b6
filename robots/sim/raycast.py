"""Rendering with no OpenGL: one ray a pixel, flat colours, and the scene's directional lights."""

import mujoco
import numpy as np

from capgym.robots.camera import MAX_DEPTH, Intrinsics, pixel_rays
from capgym.robots.pose import Array, Pose

VISIBLE_GROUPS = np.array([1, 1, 1, 0, 0, 0], dtype=np.uint8)


def render(model: mujoco.MjModel, data: mujoco.MjData, pose: Pose, intrinsics: Intrinsics) -> tuple[Array, Array]:
    # Each ray has length 1 along the camera's axis, so the distance along it is the depth.
    rays = pixel_rays(intrinsics).reshape(-1, 3) @ pose.rotation.T
    count = len(rays)
    geoms, distances, normals = np.empty(count, np.int32), np.empty(count), np.empty(3 * count)
    mujoco.mj_multiRay(
        model,
        data,
        pose.position,
        rays.ravel(),
        VISIBLE_GROUPS,
        True,
        -1,
        geoms,
        distances,
        normals,
        count,
        MAX_DEPTH,
    )

    directions, strengths = -data.light_xdir.astype(np.float32), model.light_diffuse.mean(axis=1)
    facing = np.maximum(normals.reshape(-1, 3).astype(np.float32) @ directions.T, 0)
    light = facing @ strengths + model.light_ambient.mean(axis=1).sum()
    materials = model.mat_rgba[model.geom_matid] if model.nmat else model.geom_rgba
    colors = np.where(model.geom_matid[:, None] >= 0, materials, model.geom_rgba)[:, :3] * 255
    # A miss is geom -1, which picks this last row.
    palette = np.vstack([colors, np.zeros((1, 3), np.float32)])
    rgb = np.minimum(palette.take(geoms, axis=0) * light[:, None] + 0.5, 255).astype(np.uint8)
    depth = np.where(geoms < 0, np.nan, distances).astype(np.float32)
    return rgb.reshape(intrinsics.height, intrinsics.width, 3), depth.reshape(intrinsics.height, intrinsics.width)
