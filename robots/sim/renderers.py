"""Choosing a renderer, and drawing with it."""

import ctypes.util
import os
import subprocess
import sys
from functools import cache

import mujoco

from capgym.errors import InputError, RendererError, unknown_name
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Array, Pose
from capgym.robots.sim import egl_trial, opengl, raycast

RAYCAST = "raycast"
RENDERERS = ("auto", "egl", "osmesa", "glfw", "cgl", RAYCAST)
_GL_OFF = ("disable", "disabled", "off", "false", "0")
_PLATFORM_BACKENDS = {"linux": ("egl", "osmesa", "glfw"), "darwin": ("cgl", "glfw")}


def candidate_backends() -> tuple[str, ...]:
    """The OpenGL back ends that "auto" tries, in order. `MUJOCO_GL` puts one first, or rules all out."""
    wish = os.environ.get("MUJOCO_GL", "").strip().lower()
    if wish in _GL_OFF:
        return ()
    return tuple(sorted(_PLATFORM_BACKENDS.get(sys.platform, ("glfw",)), key=lambda backend: backend != wish))


def choose_renderer(wish: str) -> str:
    """The renderer to use. One that was asked for by name is never swapped for another."""
    if wish not in RENDERERS:
        raise InputError(unknown_name("renderer", wish, RENDERERS))
    if wish == "auto":
        backends = candidate_backends()
        if backends[:2] == ("egl", "osmesa") and _osmesa_but_no_egl():
            backends = backends[1:]
        return next((backend for backend in backends if not opengl.problem(backend)), RAYCAST)
    if wish != RAYCAST and (problem := opengl.problem(wish)):
        raise RendererError(f'The renderer "{wish}" does not work here: {problem}. `capgym doctor` shows what does.')
    return wish


@cache
def _osmesa_but_no_egl() -> bool:
    """Once EGL's library is loaded MuJoCo cannot use OSMesa, so where both exist EGL is tried elsewhere first."""
    if "mujoco.egl" in sys.modules or not ctypes.util.find_library("OSMesa"):
        return False
    trial = [sys.executable, "-I", "-S", egl_trial.__file__]
    return subprocess.run(trial, capture_output=True, stdin=subprocess.DEVNULL).returncode != 0


def render(
    renderer: str, model: mujoco.MjModel, data: mujoco.MjData, pose: Pose, intrinsics: Intrinsics, *, with_depth: bool
) -> tuple[Array, Array | None]:
    """An upright RGB image and, if asked for or free, its metric depth, which is NaN where nothing is seen."""
    if renderer == RAYCAST:
        return raycast.render(model, data, pose, intrinsics)
    return opengl.render(renderer, model, data, pose, intrinsics, with_depth)
