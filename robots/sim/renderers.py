"""This module chooses a renderer that works on this machine, and renders with it.

A renderer is one of MuJoCo's OpenGL back ends, or "raycast", which is slower and plainer but works everywhere.
"""

import os
import sys

import mujoco

from capgym.errors import InputError, RendererError, unknown_name
from capgym.robots.pose import Array
from capgym.robots.sim import egl_probe, opengl, raycast
from capgym.robots.sim.scenery.surfaces import Scenery
from capgym.robots.sim.view import View

RAYCAST = "raycast"
RENDERERS = ("auto", "egl", "osmesa", "glfw", "cgl", RAYCAST)
_GL_DISABLED_VALUES = ("disable", "disabled", "off", "false", "0")
"""These values of the environment variable MUJOCO_GL switch OpenGL off."""
_PLATFORM_BACKENDS = {"linux": ("egl", "osmesa", "glfw"), "darwin": ("cgl", "glfw")}
"""These are the back ends of each platform, with the best first. Any other platform has only GLFW."""


def candidate_backends() -> tuple[str, ...]:
    """Return the OpenGL back ends that "auto" tries, in order. `MUJOCO_GL` puts one first, or rules all out."""
    preferred = os.environ.get("MUJOCO_GL", "").strip().lower()
    if preferred in _GL_DISABLED_VALUES:
        return ()
    backends = _PLATFORM_BACKENDS.get(sys.platform, ("glfw",))
    if preferred not in backends:
        return backends
    others = [backend for backend in backends if backend != preferred]
    return (preferred, *others)


def choose_renderer(requested: str) -> str:
    """Return the renderer to use. "auto" picks one that works, but one that is named is never swapped for another."""
    if requested not in RENDERERS:
        raise InputError(unknown_name("renderer", requested, RENDERERS))
    if requested == "auto":
        return _first_working_renderer()
    if requested == RAYCAST:
        return requested
    problem = opengl.problem(requested)
    if problem:
        raise RendererError(
            f'The renderer "{requested}" does not work here: {problem}. `capgym doctor` shows what does.'
        )
    return requested


def render(
    renderer: str, model: mujoco.MjModel, data: mujoco.MjData, scenery: Scenery | None, view: View
) -> tuple[Array, Array | None]:
    """Return a camera's upright RGB picture, and its depth in metres, which is NaN where nothing is seen.

    A model that has no `scenery` is drawn as it is. If the view does not ask for the depth, that is None, unless the
    renderer gets it at no extra cost.
    """
    if renderer == RAYCAST:
        return raycast.render(model, data, scenery, view)
    return opengl.render(renderer, model, data, scenery, view)


def _first_working_renderer() -> str:
    backends = candidate_backends()
    if backends[:2] == ("egl", "osmesa") and egl_probe.has_osmesa_but_no_egl():
        backends = backends[1:]
    for backend in backends:
        if not opengl.problem(backend):
            return backend
    return RAYCAST
