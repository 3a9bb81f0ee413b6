"""This module renders MuJoCo scenes through OpenGL, with one context that all simulations in a process share.

A back end is one of MuJoCo's means of getting a context: "egl", "osmesa", "glfw" or "cgl". Each is opened when it is
first needed, and a failure to open it is remembered. Any thread may render, and a lock lets one in at a time.

A camera's `pose` is in the model's world frame. It looks along its z axis, with x to the right and y down the picture,
and depth is measured along that z axis.
"""

import atexit
import hashlib
import importlib
import os
import sys
import threading
import warnings
from collections import OrderedDict
from typing import NamedTuple

import mujoco
import numpy as np

from capgym.errors import RendererError
from capgym.robots.camera import MAX_DEPTH, Intrinsics
from capgym.robots.pose import Array, Pose

NEAR_PLANE = 0.01
"""Nothing that is closer to a camera than this many metres is drawn."""
FAR_PLANE = MAX_DEPTH
"""Nothing that is further from a camera than this many metres is drawn."""
MAX_GEOMS = 2000
"""A scene has room for this many geoms."""
KEPT_UPLOADS = 4
"""The uploaded assets of this many recently used models are kept."""
LARGE_MODEL_BYTES = 16 << 20
"""Uploading a larger model than this takes hundreds of megabytes, so no other upload is kept beside it."""
MAX_PROBLEM_CHARACTERS = 200
"""The message of an error from a back end is cut to this length."""

_FONT_SCALE = mujoco.mjtFontScale.mjFONTSCALE_50
_EMPTY_MODEL_XML = '<mujoco><visual><quality shadowsize="0" offsamples="0"/></visual></mujoco>'


class _Upload(NamedTuple):
    """This holds a model's meshes and textures in OpenGL, with a framebuffer of one size and a scene to draw."""

    context: mujoco.MjrContext
    scene: mujoco.MjvScene


class _Renderer:
    """This is one OpenGL context, with a cache of the assets that have been uploaded to it.

    An upload costs as much as several pictures, so models that have the same assets share one.
    """

    def __init__(self, backend: str) -> None:
        # All drawing goes to offscreen framebuffers, so the size that is given here does not matter.
        self._gl = importlib.import_module(f"mujoco.{backend}").GLContext(16, 16)
        # The least recently used upload comes first.
        self._uploads: OrderedDict[bytes, _Upload] = OrderedDict()
        self._options = mujoco.MjvOption()
        # Sites only mark frames, and must not appear in a picture.
        self._options.sitegroup[:] = 0
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_USER
        self._last_model: mujoco.MjModel | None = None
        self._last_model_digest = b""
        with self._gl.as_current():
            # A context can exist and still be too old for MuJoCo, in which case this raises.
            mujoco.MjrContext(mujoco.MjModel.from_xml_string(_EMPTY_MODEL_XML), _FONT_SCALE).free()

    def draw(
        self, model: mujoco.MjModel, data: mujoco.MjData, pose: Pose, intrinsics: Intrinsics, with_depth: bool
    ) -> tuple[Array, Array | None]:
        """Return the RGB image of a camera at `pose`, and its depth in metres if that is asked for."""
        width = intrinsics.width
        height = intrinsics.height
        rgb = np.empty((height, width, 3), np.uint8)
        depth_buffer = None
        if with_depth:
            depth_buffer = np.empty((height, width), np.float32)
        with self._gl.as_current():
            context, scene = self._activate_upload(model, width, height)
            _set_camera(scene, pose, intrinsics)
            mujoco.mjv_updateScene(model, data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
            viewport = mujoco.MjrRect(0, 0, width, height)
            mujoco.mjr_render(viewport, scene, context)
            mujoco.mjr_readPixels(rgb, depth_buffer, viewport, context)
        # OpenGL's rows run upwards. A reversed view turns them over without a copy.
        if depth_buffer is None:
            return rgb[::-1], None
        return rgb[::-1], _depth_in_metres(depth_buffer)[::-1]

    def close(self) -> None:
        """Free the uploads and the context."""
        with self._gl.as_current():
            while self._uploads:
                _, upload = self._uploads.popitem()
                upload.context.free()
        self._gl.free()

    def _activate_upload(self, model: mujoco.MjModel, width: int, height: int) -> _Upload:
        """Return the upload for a model and a picture size, from the cache if possible, and select its framebuffer."""
        # The hash is not renewed while the same model is drawn, so a change to its assets in place goes unnoticed.
        if self._last_model is not model:
            self._last_model_digest = _assets_digest(model)
            self._last_model = model
        key = self._last_model_digest + f"{width}x{height}".encode()
        if key not in self._uploads:
            capacity = 1 if model.nbuffer > LARGE_MODEL_BYTES else KEPT_UPLOADS
            while len(self._uploads) >= capacity:
                _, oldest = self._uploads.popitem(last=False)
                oldest.context.free()
            self._uploads[key] = _upload(model, width, height)
        self._uploads.move_to_end(key)
        upload = self._uploads[key]
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, upload.context)
        return upload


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
    backend: str, model: mujoco.MjModel, data: mujoco.MjData, pose: Pose, intrinsics: Intrinsics, with_depth: bool
) -> tuple[Array, Array | None]:
    """Return the RGB image of a camera at `pose`, and its depth in metres if that is asked for.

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
        return renderer_or_problem.draw(model, data, pose, intrinsics, with_depth)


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


def _upload(model: mujoco.MjModel, width: int, height: int) -> _Upload:
    """Upload a model's assets to the current OpenGL context, with a framebuffer of this size."""
    model.vis.global_.offwidth = width
    model.vis.global_.offheight = height
    context = mujoco.MjrContext(model, _FONT_SCALE)
    context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
    scene = mujoco.MjvScene(model, MAX_GEOMS)
    # In software, shadows and reflections cost ten times as much as the rest of the picture.
    scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
    scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
    return _Upload(context, scene)


def _assets_digest(model: mujoco.MjModel) -> bytes:
    """Return a hash of everything that MuJoCo uploads for a model."""
    plane_sizes = model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE]
    quality = np.array([model.vis.quality.numslices, model.vis.quality.numstacks, model.vis.quality.offsamples])
    meshes = (model.mesh_vert, model.mesh_face, model.mesh_texcoord)
    digest = hashlib.sha256()
    for array in (plane_sizes, quality, *meshes, model.tex_data, model.hfield_data):
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _set_camera(scene: mujoco.MjvScene, pose: Pose, intrinsics: Intrinsics) -> None:
    """Give both of the scene's stereo eyes the pose and the view frustum of one pinhole camera."""
    rotation = pose.rotation
    for eye in scene.camera:
        eye.pos = pose.position
        eye.forward = rotation[:, 2]
        eye.up = -rotation[:, 1]
        eye.frustum_near = NEAR_PLANE
        eye.frustum_far = FAR_PLANE
        # Whole coordinates are pixel centres, so the picture's border lies half a pixel further out.
        eye.frustum_top = NEAR_PLANE * (intrinsics.cy + 0.5) / intrinsics.fy
        eye.frustum_bottom = -NEAR_PLANE * (intrinsics.height - intrinsics.cy - 0.5) / intrinsics.fy
        eye.frustum_center = NEAR_PLANE * (intrinsics.width / 2 - intrinsics.cx - 0.5) / intrinsics.fx
        eye.frustum_width = NEAR_PLANE * intrinsics.width / 2 / intrinsics.fx


def _depth_in_metres(buffer: Array) -> Array:
    """Convert a reversed depth buffer to metres in place. In it 1 is the near plane, and 0 is the far plane."""
    if buffer.min() == 0:
        buffer[buffer == 0] = np.nan
    buffer += np.float32(NEAR_PLANE / (FAR_PLANE - NEAR_PLANE))
    np.divide(np.float32(NEAR_PLANE * FAR_PLANE / (FAR_PLANE - NEAR_PLANE)), buffer, out=buffer)
    return buffer
