"""This module renders MuJoCo scenes through OpenGL, with contexts that all simulations in a process share.

A back end is one of MuJoCo's means of getting a context: "egl", "osmesa", "glfw" or "cgl". Each is opened when it is
first needed, and a failure to open it is remembered. Any thread may render, and a lock lets one in at a time.
"""

import atexit
import importlib
import os
import sys
import threading
import warnings
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import mujoco

from capgym.errors import RendererError
from capgym.robots.pose import Array
from capgym.robots.sim import gpus
from capgym.robots.sim.model_painter import ModelPainter
from capgym.robots.sim.scenery.surfaces import Scenery
from capgym.robots.sim.view import View

if TYPE_CHECKING:
    from capgym.robots.sim.scenery.painter import SceneryPainter

MAX_PROBLEM_CHARACTERS = 200
"""The message of an error from a back end is cut to this length."""


class _Renderer:
    """This has one back end's two painters. Each has a context to itself, since each leaves settings in it."""

    def __init__(self, backend: str) -> None:
        self._backend = importlib.import_module(f"mujoco.{backend}")
        # The first context settles on which device all are opened.
        with gpus.least_used_gpu() if backend == "egl" else nullcontext():
            self._model_context = self._new_context()
        with self._model_context.as_current():
            self._model_painter = ModelPainter()
        self._scenery_context: Any = None
        self._scenery_painter: SceneryPainter | None = None

    def draw(
        self, model: mujoco.MjModel, data: mujoco.MjData, scenery: Scenery | None, view: View
    ) -> tuple[Array, Array | None]:
        """Return a camera's RGB picture, and its depth in metres if the view asks for that."""
        if scenery is None:
            with self._model_context.as_current():
                return self._model_painter.draw(model, data, view)
        from capgym.robots.sim.scenery.painter import SceneryPainter

        if self._scenery_context is None:
            self._scenery_context = self._new_context()
        with self._scenery_context.as_current():
            if self._scenery_painter is None:
                self._scenery_painter = SceneryPainter()
            return self._scenery_painter.draw(model, data, scenery, view)

    def close(self) -> None:
        """Free the uploads and the contexts."""
        with self._model_context.as_current():
            self._model_painter.free()
        self._model_context.free()
        if self._scenery_context:
            self._scenery_context.free()

    def _new_context(self) -> Any:
        # All drawing goes to offscreen framebuffers, so the size that is given here does not matter.
        return self._backend.GLContext(16, 16)


_lock = threading.Lock()
_backends: dict[str, _Renderer | str] = {}
"""For each back end that has been tried, this has its renderer or the reason why it does not work."""
_inherited_backends: list[_Renderer | str] = []
"""In a forked process this keeps the parent's renderers alive, so that they are never freed here."""


def problem(backend: str) -> str | None:
    """Return the reason why a back end does not work in this process, or None if it works."""
    with _lock:
        renderer_or_problem = _open_backend(backend)
    if isinstance(renderer_or_problem, str):
        return renderer_or_problem
    return None


def render(
    backend: str, model: mujoco.MjModel, data: mujoco.MjData, scenery: Scenery | None, view: View
) -> tuple[Array, Array | None]:
    """Return a camera's RGB picture, and its depth in metres if the view asks for that.

    Raises:
        RendererError: The back end does not work in this process.
    """
    with _lock:
        renderer_or_problem = _open_backend(backend)
        if isinstance(renderer_or_problem, str):
            message = f'The renderer "{backend}" does not work here: {renderer_or_problem}.'
            if _inherited_backends:
                message += ' A forked process may be unable to use the GPU: start it with "spawn".'
            raise RendererError(message)
        return renderer_or_problem.draw(model, data, scenery, view)


def _open_backend(backend: str) -> _Renderer | str:
    """Return a back end's renderer, or the reason why it does not work. The caller must hold the lock."""
    if backend in _backends:
        return _backends[backend]
    has_display = "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    if backend == "glfw" and sys.platform == "linux" and not has_display:
        return "there is no display"
    # Mesa's worker threads do not survive a fork, and the child would wait for them for ever.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    modules_before = set(sys.modules)
    was_platform_set = "PYOPENGL_PLATFORM" in os.environ
    try:
        with warnings.catch_warnings(action="ignore"):
            renderer = _Renderer(backend)
        _backends[backend] = renderer
        atexit.register(_close_backend, backend, renderer)
    except Exception as error:
        one_line_message = " ".join(str(error).split())
        _backends[backend] = f"{type(error).__name__}: {one_line_message[:MAX_PROBLEM_CHARACTERS]}"
        # PyOpenGL binds to one platform when it is imported. Unbind it for the next back end.
        for name in set(sys.modules) - modules_before:
            if name.startswith(("OpenGL", f"mujoco.{backend}")):
                del sys.modules[name]
        if not was_platform_set:
            os.environ.pop("PYOPENGL_PLATFORM", None)
    return _backends[backend]


def _close_backend(backend: str, renderer: _Renderer) -> None:
    """Close a renderer at exit, unless it belongs to a parent process."""
    if _backends.get(backend) is renderer:
        del _backends[backend]
        renderer.close()


def _forget_after_fork() -> None:
    """Set the parent's contexts aside in a forked child, which must neither use nor free them, and opens new ones."""
    global _lock
    _lock = threading.Lock()
    _inherited_backends.extend(_backends.values())
    _backends.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
