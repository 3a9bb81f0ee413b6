"""This module draws a MuJoCo model as it is, with MuJoCo's own OpenGL renderer."""

import hashlib
from collections import OrderedDict
from typing import NamedTuple

import mujoco
import numpy as np

from capgym.robots.pose import Array
from capgym.robots.sim.view import FAR_PLANE, NEAR_PLANE, View, depth_in_metres

MAX_GEOMS = 2000
"""A scene has room for this many geoms."""
KEPT_UPLOADS = 4
"""The uploaded assets of this many recently used models are kept."""

_FONT_SCALE = mujoco.mjtFontScale.mjFONTSCALE_50
_EMPTY_MODEL_XML = '<mujoco><visual><quality shadowsize="0" offsamples="0"/></visual></mujoco>'


class _Upload(NamedTuple):
    """This holds a model's meshes and textures in OpenGL, with a framebuffer of one size and a scene to draw."""

    context: mujoco.MjrContext
    scene: mujoco.MjvScene


class ModelPainter:
    """This draws any model in the current OpenGL context, and keeps the assets that it has uploaded there.

    An upload costs as much as several pictures, so models that have the same assets share one.
    """

    def __init__(self) -> None:
        # The least recently used upload comes first.
        self._uploads: OrderedDict[bytes, _Upload] = OrderedDict()
        self._options = mujoco.MjvOption()
        # Sites only mark frames, and must not appear in a picture.
        self._options.sitegroup[:] = 0
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_USER
        self._last_model: mujoco.MjModel | None = None
        self._last_model_digest = b""
        # A context can exist and still be too old for MuJoCo, in which case this raises.
        mujoco.MjrContext(mujoco.MjModel.from_xml_string(_EMPTY_MODEL_XML), _FONT_SCALE).free()

    def draw(self, model: mujoco.MjModel, data: mujoco.MjData, view: View) -> tuple[Array, Array | None]:
        """Return a camera's RGB picture, and its depth in metres if the view asks for that."""
        width = view.intrinsics.width
        height = view.intrinsics.height
        rgb = np.empty((height, width, 3), np.uint8)
        depth_buffer = None
        if view.with_depth:
            depth_buffer = np.empty((height, width), np.float32)
        context, scene = self._activate_upload(model, width, height)
        _set_camera(scene, view)
        mujoco.mjv_updateScene(model, data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
        viewport = mujoco.MjrRect(0, 0, width, height)
        mujoco.mjr_render(viewport, scene, context)
        mujoco.mjr_readPixels(rgb, depth_buffer, viewport, context)
        # OpenGL's rows run upwards. A reversed view turns them over without a copy.
        if depth_buffer is None:
            return rgb[::-1], None
        return rgb[::-1], depth_in_metres(depth_buffer)[::-1]

    def free(self) -> None:
        """Free the uploads."""
        while self._uploads:
            _, upload = self._uploads.popitem()
            upload.context.free()

    def _activate_upload(self, model: mujoco.MjModel, width: int, height: int) -> _Upload:
        """Return the upload for a model and a picture size, from the cache if possible, and select its framebuffer."""
        # The hash is not renewed while the same model is drawn, so a change to its assets in place goes unnoticed.
        if self._last_model is not model:
            self._last_model_digest = _assets_digest(model)
            self._last_model = model
        key = self._last_model_digest + f"{width}x{height}".encode()
        if key not in self._uploads:
            while len(self._uploads) >= KEPT_UPLOADS:
                _, oldest = self._uploads.popitem(last=False)
                oldest.context.free()
            self._uploads[key] = _upload(model, width, height)
        self._uploads.move_to_end(key)
        upload = self._uploads[key]
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, upload.context)
        return upload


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


def _set_camera(scene: mujoco.MjvScene, view: View) -> None:
    """Give both of the scene's stereo eyes the pose and the view frustum of one pinhole camera."""
    rotation = view.pose.rotation
    left, right, upper, lower = view.slopes
    for eye in scene.camera:
        eye.pos = view.pose.position
        eye.forward = rotation[:, 2]
        eye.up = -rotation[:, 1]
        eye.frustum_near = NEAR_PLANE
        eye.frustum_far = FAR_PLANE
        eye.frustum_top = -NEAR_PLANE * upper
        eye.frustum_bottom = -NEAR_PLANE * lower
        eye.frustum_center = NEAR_PLANE * (left + right) / 2
        eye.frustum_width = NEAR_PLANE * (right - left) / 2
