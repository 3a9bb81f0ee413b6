"""Rendering through OpenGL, with one context a process that every env shares."""

import atexit
import hashlib
import importlib
import os
import sys
import threading
import warnings
from collections import OrderedDict
from typing import Any

import mujoco
import numpy as np

from capgym.errors import RendererError
from capgym.robots.camera import MAX_DEPTH, Intrinsics
from capgym.robots.pose import Array, Pose

NEAR, FAR = 0.01, MAX_DEPTH
MAX_GEOMS = 2000
KEPT_UPLOADS = 4
LARGE_MODEL = 16 << 20
"""Bytes. The upload of such a model takes hundreds of megabytes, so no other is kept beside it."""


class _Display:
    """A GL context with the assets uploaded to it. Uploading costs several pictures, so models share them."""

    def __init__(self, backend: str) -> None:
        self._gl = importlib.import_module(f"mujoco.{backend}").GLContext(16, 16)
        self._uploads: OrderedDict[bytes, tuple[mujoco.MjrContext, mujoco.MjvScene]] = OrderedDict()
        self._options, self._camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_USER
        self._options.sitegroup[:] = 0
        self._last: tuple[Any, bytes] = (None, b"")
        with self._gl.as_current():
            # A context can exist and still be too old for MuJoCo.
            mujoco.MjrContext(mujoco.MjModel.from_xml_string(_PROBE), _FONT).free()

    def draw(
        self, model: mujoco.MjModel, data: mujoco.MjData, pose: Pose, intrinsics: Intrinsics, with_depth: bool
    ) -> tuple[Array, Array | None]:
        width, height = intrinsics.width, intrinsics.height
        rgb, depth = (
            np.empty((height, width, 3), np.uint8),
            np.empty((height, width), np.float32) if with_depth else None,
        )
        with self._gl.as_current():
            context, scene = self._upload(model, width, height)
            _aim(scene, pose, intrinsics)
            mujoco.mjv_updateScene(model, data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
            viewport = mujoco.MjrRect(0, 0, width, height)
            mujoco.mjr_render(viewport, scene, context)
            mujoco.mjr_readPixels(rgb, depth, viewport, context)
        # OpenGL's rows run upwards. A view turns them over for nothing.
        return rgb[::-1], None if depth is None else _metric(depth)[::-1]

    def close(self) -> None:
        with self._gl.as_current():
            while self._uploads:
                self._uploads.popitem()[1][0].free()
        self._gl.free()

    def _upload(self, model: mujoco.MjModel, width: int, height: int) -> tuple[mujoco.MjrContext, mujoco.MjvScene]:
        if self._last[0] is not model:
            self._last = (model, _assets_digest(model))
        key = self._last[1] + f"{width}x{height}".encode()
        if key not in self._uploads:
            while len(self._uploads) >= (1 if model.nbuffer > LARGE_MODEL else KEPT_UPLOADS):
                self._uploads.popitem(last=False)[1][0].free()
            model.vis.global_.offwidth, model.vis.global_.offheight = width, height
            context, scene = mujoco.MjrContext(model, _FONT), mujoco.MjvScene(model, MAX_GEOMS)
            context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
            # Shadows and reflections cost ten times the rest of the picture in software.
            scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
            self._uploads[key] = context, scene
        self._uploads.move_to_end(key)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._uploads[key][0])
        return self._uploads[key]


_FONT = mujoco.mjtFontScale.mjFONTSCALE_50
_PROBE = '<mujoco><visual><quality shadowsize="0" offsamples="0"/></visual></mujoco>'
_lock = threading.Lock()
_displays: dict[str, _Display | str] = {}
_inherited: list[_Display | str] = []


def problem(backend: str) -> str | None:
    """Why a back end does not work in this process, or None if it does."""
    with _lock:
        display = _open(backend)
    return display if isinstance(display, str) else None


def render(
    backend: str, model: mujoco.MjModel, data: mujoco.MjData, pose: Pose, intrinsics: Intrinsics, with_depth: bool
) -> tuple[Array, Array | None]:
    with _lock:
        display = _open(backend)
        if isinstance(display, str):
            hint = ' A forked process may be unable to use the GPU: start it with "spawn".' if _inherited else ""
            raise RendererError(f'The renderer "{backend}" does not work here: {display}.{hint}')
        return display.draw(model, data, pose, intrinsics, with_depth)


def _open(backend: str) -> _Display | str:
    if backend in _displays:
        return _displays[backend]
    if backend == "glfw" and sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
        return "there is no display"
    # Mesa's worker threads do not survive a fork, and the child would wait for them for ever.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    loaded, platform = set(sys.modules), os.environ.get("PYOPENGL_PLATFORM")
    try:
        with warnings.catch_warnings(action="ignore"):
            _displays[backend] = display = _Display(backend)
        atexit.register(_close, backend, display)
    except Exception as error:
        _displays[backend] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        # PyOpenGL binds to one platform when it is imported. Unbind it for the next back end.
        for name in set(sys.modules) - loaded:
            if name.startswith(("OpenGL", f"mujoco.{backend}")):
                del sys.modules[name]
        if platform is None:
            os.environ.pop("PYOPENGL_PLATFORM", None)
    return _displays[backend]


def _close(backend: str, display: _Display) -> None:
    if _displays.get(backend) is display:
        del _displays[backend]
        display.close()


def _forget_after_fork() -> None:
    """The parent's contexts are neither used nor freed in a child, which makes its own."""
    global _lock
    _lock = threading.Lock()
    _inherited.extend(_displays.values())
    _displays.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


def _assets_digest(model: mujoco.MjModel) -> bytes:
    """Of all that MuJoCo uploads for a model."""
    planes = model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE]
    quality = np.array([model.vis.quality.numslices, model.vis.quality.numstacks, model.vis.quality.offsamples])
    digest = hashlib.sha256()
    for array in (
        planes,
        quality,
        model.mesh_vert,
        model.mesh_face,
        model.mesh_texcoord,
        model.tex_data,
        model.hfield_data,
    ):
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _aim(scene: mujoco.MjvScene, pose: Pose, intrinsics: Intrinsics) -> None:
    rotation = pose.rotation
    for eye in scene.camera:
        eye.pos, eye.forward, eye.up = pose.position, rotation[:, 2], -rotation[:, 1]
        eye.frustum_near, eye.frustum_far = NEAR, FAR
        eye.frustum_top = NEAR * (intrinsics.cy + 0.5) / intrinsics.fy
        eye.frustum_bottom = -NEAR * (intrinsics.height - intrinsics.cy - 0.5) / intrinsics.fy
        eye.frustum_center = NEAR * (intrinsics.width / 2 - intrinsics.cx - 0.5) / intrinsics.fx
        eye.frustum_width = NEAR * intrinsics.width / 2 / intrinsics.fx


def _metric(buffer: Array) -> Array:
    """Metres, in place, from a reversed depth buffer, in which 1 is the near plane and 0 the far one."""
    if buffer.min() == 0:
        buffer[buffer == 0] = np.nan
    buffer += np.float32(NEAR / (FAR - NEAR))
    np.divide(np.float32(NEAR * FAR / (FAR - NEAR)), buffer, out=buffer)
    return buffer
