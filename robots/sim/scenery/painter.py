"""This module draws a scenery through OpenGL, and spares the work that a picture does not need.

Surfaces outside the camera's view are left out. The others are drawn from near to far, so that hidden pixels are not
shaded. A fixed camera starts from a backdrop, which is a kept picture of all that has not moved since the episode
began. What is in the backdrop follows from the scene's state alone, so a picture never depends on earlier ones.

Import this module only once a context exists, since PyOpenGL binds to one platform when it is imported.
"""

import math
from functools import partial

import cv2
import mujoco
import numpy as np
from OpenGL import GL

from capgym.robots.pose import Array, floats
from capgym.robots.sim.scenery import direct_gl, lighting
from capgym.robots.sim.scenery.shape_meshes import sky_directions
from capgym.robots.sim.scenery.surfaces import Finish, GeomPoses, PlacedSurfaces, Scenery, Surface
from capgym.robots.sim.scenery.uploads import Framebuffer, MeshUpload, TextureUpload, UploadCache
from capgym.robots.sim.scenery.view_volume import ViewVolume
from capgym.robots.sim.view import FAR_PLANE, NEAR_PLANE, View, depth_in_metres

# A process keeps at most this many bytes of each kind in OpenGL.
MAX_MESH_BYTES = 64 << 20
MAX_TEXTURE_BYTES = 384 << 20
MAX_BACKDROP_BYTES = 80 << 20
MAX_CANVAS_BYTES = 32 << 20
MIN_CLUSTERED_TRIANGLES = 800
"""Drawing all of a smaller mesh is quicker than finding out which of its triangles are needed."""
UNMOVED_DISTANCE = 5e-5
"""A fixed camera shows a surface where it began until some part of it is this many metres from there."""
LARGE_HALF_SIDE = 0.4
"""A surface may be a table, a floor or a wall if it reaches this many metres from its centre along two axes."""
DEPTH_MARGIN = 0.002
"""This many metres are added to a depth from the depth buffer, which covers its rounding at any distance."""
MAX_STRIP_PIXELS = 1 << 16
SKY_RADIUS = 0.7 * FAR_PLANE


class SceneryPainter:
    """This draws any scenery in the current OpenGL context, which nothing else may use."""

    def __init__(self) -> None:
        self._meshes = UploadCache[MeshUpload](MAX_MESH_BYTES)
        self._textures = UploadCache[TextureUpload](MAX_TEXTURE_BYTES)
        self._backdrops = UploadCache[Framebuffer](MAX_BACKDROP_BYTES)
        self._canvases = UploadCache[Framebuffer](MAX_CANVAS_BYTES)
        self._finish_lists: dict[Finish, int] = {}
        self._lights = lighting.Lights()
        GL.glEnable(GL.GL_DEPTH_TEST)
        GL.glEnable(GL.GL_CULL_FACE)
        GL.glBlendFunc(GL.GL_SRC_ALPHA, GL.GL_ONE_MINUS_SRC_ALPHA)

    def draw(
        self, model: mujoco.MjModel, data: mujoco.MjData, scenery: Scenery, view: View
    ) -> tuple[Array, Array | None]:
        """Return a camera's RGB picture, and its depth in metres if the view asks for that."""
        size = (view.intrinsics.width, view.intrinsics.height)
        canvas = self._canvases.get(size, partial(Framebuffer, *size))
        canvas.bind()
        GL.glMatrixMode(GL.GL_PROJECTION)
        GL.glLoadMatrixd(_projection_matrix(view).T.copy())
        GL.glMatrixMode(GL.GL_MODELVIEW)
        GL.glLoadMatrixd(_view_matrix(view).T.copy())
        self._lights.place(model, data)

        poses = scenery.placed(GeomPoses.of(data))
        is_shown = scenery.is_shown(model)
        is_solid = is_shown & scenery.is_opaque
        if view.start_poses is None:
            _clear(scenery, view)
            self._draw_surfaces(scenery, poses, is_solid, view)
        else:
            start_poses = scenery.placed(view.start_poses)
            shifts = abs(poses.box_corners - start_poses.box_corners).max(axis=(1, 2))
            # The robot is sure to move, at which the backdrop would have to be drawn again.
            is_in_backdrop = is_solid & ~scenery.is_driven & (shifts < UNMOVED_DISTANCE)
            canvas.copy_from(self._backdrop(scenery, start_poses, is_in_backdrop, view))
            self._draw_surfaces(scenery, poses, is_solid & ~is_in_backdrop, view)

        GL.glEnable(GL.GL_BLEND)
        GL.glDepthMask(GL.GL_FALSE)
        try:
            self._draw_surfaces(scenery, poses, is_shown & ~scenery.is_opaque, view, farthest_first=True)
        finally:
            GL.glDepthMask(GL.GL_TRUE)
            GL.glDisable(GL.GL_BLEND)
        rgb = _read_rgb(*size)
        depth = _read_depth(*size) if view.with_depth else None
        return rgb, depth

    def _backdrop(self, scenery: Scenery, poses: PlacedSurfaces, is_included: Array, view: View) -> Framebuffer:
        """Return the picture of the included surfaces at these poses, and draw it only if it is not kept."""

        def draw_backdrop() -> Framebuffer:
            backdrop = Framebuffer(view.intrinsics.width, view.intrinsics.height)
            _clear(scenery, view)
            self._draw_surfaces(scenery, poses, is_included, view)
            return backdrop

        arrays = (view.pose.position, view.pose.quaternion, is_included, poses.positions, poses.rotations)
        key = (scenery, view.intrinsics, b"".join(array.tobytes() for array in arrays))
        return self._backdrops.get(key, draw_backdrop)

    def _draw_surfaces(
        self, scenery: Scenery, poses: PlacedSurfaces, is_wanted: Array, view: View, *, farthest_first: bool = False
    ) -> None:
        """Draw those of the wanted surfaces that the camera may see."""
        if not is_wanted.any():
            return
        corner_offsets = poses.box_corners - view.pose.position
        volume = ViewVolume.of(view)
        is_visible = is_wanted & volume.may_hold(corner_offsets)
        # Going by its farthest corner puts a table after what stands on it, and the floor and the walls last.
        distances = np.linalg.norm(corner_offsets, axis=2).max(axis=1)
        order = np.argsort(-distances if farthest_first else distances, kind="stable")
        order = order[is_visible[order]]

        model_matrices = np.tile(np.eye(4), (len(order), 1, 1))
        model_matrices[:, :3, :3] = poses.rotations[order]
        model_matrices[:, :3, 3] = poses.positions[order]
        # OpenGL reads a matrix column by column.
        matrices = (_view_matrix(view) @ model_matrices).transpose(0, 2, 1).copy()
        has_measured_depth = False
        for index, matrix in zip(order.tolist(), matrices, strict=True):
            if not is_visible[index]:
                continue
            surface = scenery.surfaces[index]
            direct_gl.load_matrix(matrix.ctypes.data)
            self._draw_surface(surface, poses.positions[index], poses.rotations[index], view, volume)
            if _may_fill_picture(surface) and not has_measured_depth and index != order[-1]:
                # If a table now fills the picture, all that lies beyond its farthest pixel is hidden.
                has_measured_depth = True
                volume = ViewVolume.of(view, _greatest_depth(view))
                is_visible &= volume.may_hold(corner_offsets)

    def _draw_surface(self, surface: Surface, position: Array, rotation: Array, view: View, volume: ViewVolume) -> None:
        """Draw those triangles of a surface at this pose that the camera may see."""
        upload = self._meshes.get(surface.mesh.digest, partial(MeshUpload, surface.mesh))
        triangles = surface.mesh.triangles
        if surface.is_opaque and len(triangles) >= MIN_CLUSTERED_TRIANGLES:
            eye = (view.pose.position - position) @ rotation
            triangles = upload.clusters.visible_triangles(eye, volume.along(rotation))
        if len(triangles):
            self._use_look_of(surface, view)
            upload.draw(triangles)

    def _use_look_of(self, surface: Surface, view: View) -> None:
        """Give what is drawn next a surface's finish and texture."""
        # A display list makes all of a finish's calls for the price of one.
        if surface.finish not in self._finish_lists:
            display_list = GL.glGenLists(1)
            GL.glNewList(display_list, GL.GL_COMPILE)
            lighting.set_finish(surface.finish)
            GL.glEndList()
            self._finish_lists[surface.finish] = display_list
        direct_gl.call_list(self._finish_lists[surface.finish])
        if surface.texture:
            texture = self._textures.get(surface.texture, partial(TextureUpload, surface.texture))
            # Blending is slow in software. A camera that moves pays for every pixel, and is too close to need it much.
            texture.bind(blends_mipmaps=view.start_poses is not None)
            direct_gl.enable(GL.GL_TEXTURE_2D)
        else:
            direct_gl.disable(GL.GL_TEXTURE_2D)


def _clear(scenery: Scenery, view: View) -> None:
    """Empty the picture, and draw the sky if the camera sees above the horizon. The sky has no depth."""
    top, bottom = floats(scenery.sky)
    red, green, blue = ((top + bottom) / 2).tolist()
    GL.glClearColor(red, green, blue, 1)
    GL.glClear(GL.GL_COLOR_BUFFER_BIT | GL.GL_DEPTH_BUFFER_BIT)
    left, right, upper, lower = view.slopes
    corner_rays = floats([(x, y, 1) for x in (left, right) for y in (upper, lower)]) @ view.pose.rotation.T
    if corner_rays[:, 2].max() <= 0:
        return
    directions = sky_directions()
    colors = bottom + (top - bottom) * (directions[:, 2:] + 1) / 2
    vertices = np.hstack([colors, view.pose.position + SKY_RADIUS * directions]).astype(np.float32)
    GL.glPushAttrib(GL.GL_ENABLE_BIT)
    for feature in (GL.GL_LIGHTING, GL.GL_TEXTURE_2D, GL.GL_DEPTH_TEST):
        GL.glDisable(feature)
    GL.glLoadMatrixd(_view_matrix(view).T.copy())
    GL.glBindBuffer(GL.GL_ARRAY_BUFFER, 0)
    GL.glInterleavedArrays(GL.GL_C3F_V3F, 0, vertices)
    GL.glDrawArrays(GL.GL_TRIANGLES, 0, len(vertices))
    GL.glPopAttrib()


def _may_fill_picture(surface: Surface) -> bool:
    """Return whether a surface is opaque, and as large as a table."""
    _, half_size = surface.mesh.bounds
    return surface.is_opaque and sorted(half_size.tolist())[1] > LARGE_HALF_SIDE


def _greatest_depth(view: View) -> float:
    """Return a depth in metres that no pixel drawn so far exceeds. It is infinite if some pixel is still empty."""
    greatest = _read_depth_buffer(view.intrinsics.width, view.intrinsics.height).max()
    depth = float(depth_in_metres(np.array([1 - greatest], np.float32))[0])
    return math.inf if math.isnan(depth) else depth + DEPTH_MARGIN


def _view_matrix(view: View) -> Array:
    """Return the matrix from the world frame to OpenGL's eye frame, which looks along -z with y up the picture."""
    world_to_eye = view.pose.rotation.T * floats((1, -1, -1))[:, None]
    matrix = np.eye(4)
    matrix[:3, :3] = world_to_eye
    matrix[:3, 3] = -world_to_eye @ view.pose.position
    return matrix


def _projection_matrix(view: View) -> Array:
    """Return the perspective projection of the view, from the eye frame."""
    left, right, upper, lower = view.slopes
    width = right - left
    height = lower - upper
    depth = FAR_PLANE - NEAR_PLANE
    return floats(
        [
            (2 / width, 0, (right + left) / width, 0),
            (0, 2 / height, -(lower + upper) / height, 0),
            (0, 0, -(FAR_PLANE + NEAR_PLANE) / depth, -2 * FAR_PLANE * NEAR_PLANE / depth),
            (0, 0, -1, 0),
        ]
    )


def _read_rgb(width: int, height: int) -> Array:
    """Return the picture upright. It is read as it is stored, since OpenCV drops the alpha faster than OpenGL does."""
    rgba = np.empty((height, width, 4), np.uint8)
    GL.glReadPixels(0, 0, width, height, GL.GL_RGBA, GL.GL_UNSIGNED_BYTE, rgba)
    rgb = np.empty((height, width, 3), np.uint8)
    # OpenCV would give a larger strip to its threads, which then spin for longer than all this takes.
    strip_height = max(MAX_STRIP_PIXELS // width, 1)
    for top in range(0, height, strip_height):
        strip = slice(top, top + strip_height)
        cv2.cvtColor(rgba[strip], cv2.COLOR_RGBA2RGB, dst=rgb[strip])
    return rgb[::-1]


def _read_depth(width: int, height: int) -> Array:
    """Return the depth upright and in metres, with NaN where nothing is seen."""
    buffer = _read_depth_buffer(width, height)
    # Reversed, the buffer is what MuJoCo's renderer gives.
    np.subtract(np.float32(1), buffer, out=buffer)
    return depth_in_metres(buffer)[::-1]


def _read_depth_buffer(width: int, height: int) -> Array:
    """Return OpenGL's own depths, which run from 0 at the near plane to 1 at the far one."""
    buffer = np.empty((height, width), np.float32)
    GL.glReadPixels(0, 0, width, height, GL.GL_DEPTH_COMPONENT, GL.GL_FLOAT, buffer)
    return buffer
