"""This module renders a MuJoCo scene without OpenGL, by casting one ray for each pixel.

It is the fallback for a machine on which no OpenGL back end works. Surfaces have flat colours with no textures, and
are lit diffusely by the scene's lights, which are all treated as directional.
"""

import mujoco
import numpy as np

from capgym.robots.camera import MAX_DEPTH, pixel_rays
from capgym.robots.pose import Array
from capgym.robots.sim.rays import cast_rays
from capgym.robots.sim.scenery.surfaces import Scenery
from capgym.robots.sim.view import View


def render(model: mujoco.MjModel, data: mujoco.MjData, scenery: Scenery | None, view: View) -> tuple[Array, Array]:
    """Return a camera's RGB picture, and its depth in metres, which is NaN where nothing is seen."""
    intrinsics = view.intrinsics
    # Each ray has z = 1 in the camera's frame, so a distance in units of its length is the depth.
    rays = pixel_rays(intrinsics).reshape(-1, 3) @ view.pose.rotation.T
    geoms, distances, normals = cast_rays(model, data, scenery, view.pose.position, rays, MAX_DEPTH)

    towards_lights = -data.light_xdir.astype(np.float32)
    light_cosines = np.maximum(normals.astype(np.float32) @ towards_lights.T, 0)
    brightness = light_cosines @ model.light_diffuse.mean(axis=1) + model.light_ambient.mean(axis=1).sum()
    lit_colors = _color_palette(model).take(geoms, axis=0) * brightness[:, None]
    # Adding 0.5 makes the conversion round to the nearest integer.
    rgb = np.minimum(lit_colors + 0.5, 255).astype(np.uint8)
    depth = np.where(geoms < 0, np.nan, distances).astype(np.float32)
    return rgb.reshape(intrinsics.height, intrinsics.width, 3), depth.reshape(intrinsics.height, intrinsics.width)


def _color_palette(model: mujoco.MjModel) -> Array:
    """Return each geom's RGB colour from 0 to 255. A last row is black, and the id -1 of a miss selects it."""
    rgba = model.geom_rgba
    if model.nmat:
        has_material = model.geom_matid[:, None] >= 0
        rgba = np.where(has_material, model.mat_rgba[model.geom_matid], rgba)
    return np.vstack([rgba[:, :3] * 255, np.zeros((1, 3), np.float32)])
