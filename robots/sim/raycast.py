"""This module renders a MuJoCo scene without OpenGL, by casting one ray for each pixel.

It is the fallback for a machine on which no OpenGL back end works. Surfaces have flat colours with no textures, and
are lit diffusely by the scene's lights, which are all treated as directional.
"""

import mujoco
import numpy as np

from capgym.robots.camera import MAX_DEPTH, Intrinsics, pixel_rays
from capgym.robots.pose import Array, Pose

VISIBLE_GROUPS = np.array([1, 1, 1, 0, 0, 0], dtype=np.uint8)
"""This mask selects the geom groups 0 to 2, which are those that MuJoCo's OpenGL renderer draws by default."""


def render(model: mujoco.MjModel, data: mujoco.MjData, pose: Pose, intrinsics: Intrinsics) -> tuple[Array, Array]:
    """Return the RGB image of a camera at `pose`, and its depth in metres, which is NaN where nothing is seen.

    `pose` is in the model's world frame. The camera looks along its z axis, with x to the right and y down the picture,
    and depth is measured along that z axis.
    """
    # Each ray has z = 1 in the camera's frame, so a distance in units of its length is the depth.
    rays = pixel_rays(intrinsics).reshape(-1, 3) @ pose.rotation.T
    geoms, distances, normals = _cast_rays(model, data, pose.position, rays)

    towards_lights = -data.light_xdir.astype(np.float32)
    light_cosines = np.maximum(normals.astype(np.float32) @ towards_lights.T, 0)
    brightness = light_cosines @ model.light_diffuse.mean(axis=1) + model.light_ambient.mean(axis=1).sum()
    lit_colors = _color_palette(model).take(geoms, axis=0) * brightness[:, None]
    # Adding 0.5 makes the conversion round to the nearest integer.
    rgb = np.minimum(lit_colors + 0.5, 255).astype(np.uint8)
    depth = np.where(geoms < 0, np.nan, distances).astype(np.float32)
    return rgb.reshape(intrinsics.height, intrinsics.width, 3), depth.reshape(intrinsics.height, intrinsics.width)


def _cast_rays(model: mujoco.MjModel, data: mujoco.MjData, origin: Array, rays: Array) -> tuple[Array, Array, Array]:
    """Return, for each ray, the id of the geom that it hits (or -1), the distance in ray lengths, and the normal."""
    ray_count = len(rays)
    geoms = np.empty(ray_count, np.int32)
    distances = np.empty(ray_count)
    normals = np.empty(3 * ray_count)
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
        geoms,
        distances,
        normals,
        ray_count,
        MAX_DEPTH,
    )
    return geoms, distances, normals.reshape(-1, 3)


def _color_palette(model: mujoco.MjModel) -> Array:
    """Return each geom's RGB colour from 0 to 255. A last row is black, and the id -1 of a miss selects it."""
    rgba = model.geom_rgba
    if model.nmat:
        has_material = model.geom_matid[:, None] >= 0
        rgba = np.where(has_material, model.mat_rgba[model.geom_matid], rgba)
    return np.vstack([rgba[:, :3] * 255, np.zeros((1, 3), np.float32)])
