"""This module keeps meshes, textures and framebuffers in OpenGL, within a fixed amount of memory.

Import it only once a context exists, since PyOpenGL binds to one platform when it is imported. All that is here needs
that context to be current.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import cv2
import numpy as np
from OpenGL import GL

from capgym.robots.pose import Array
from capgym.robots.sim.scenery import direct_gl
from capgym.robots.sim.scenery.clusters import Clusters
from capgym.robots.sim.scenery.textures import read_texture
from capgym.robots.triangle_mesh import TriangleMesh

BYTES_PER_PIXEL = 8
"""A framebuffer has this many bytes of colour and depth for each pixel."""


class Upload(Protocol):
    """This is something that takes memory in OpenGL until it is freed."""

    byte_count: int

    def free(self) -> None:
        """Give the memory back."""


U = TypeVar("U", bound=Upload)


class UploadCache(Generic[U]):
    """This keeps the most recently used uploads, and frees the others once they take more than `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._byte_count = 0
        # The least recently used comes first.
        self._uploads: OrderedDict[Hashable, U] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], U]) -> U:
        """Return the upload that is kept under `key`, or else make it. It stays valid until the next call."""
        if key in self._uploads:
            self._uploads.move_to_end(key)
            return self._uploads[key]
        upload = make()
        self._byte_count += upload.byte_count
        while self._uploads and self._byte_count > self._max_bytes:
            _, oldest = self._uploads.popitem(last=False)
            self._byte_count -= oldest.byte_count
            oldest.free()
        self._uploads[key] = upload
        return upload


class MeshUpload:
    """This is a mesh's vertices. Its triangles are sent with each picture, since only some of them are needed."""

    def __init__(self, mesh: TriangleMesh) -> None:
        vertices = np.hstack([mesh.texture_coordinates, mesh.normals, mesh.positions])
        self._buffer = int(GL.glGenBuffers(1))
        GL.glBindBuffer(GL.GL_ARRAY_BUFFER, self._buffer)
        GL.glBufferData(GL.GL_ARRAY_BUFFER, vertices, GL.GL_STATIC_DRAW)
        self._mesh = mesh
        self.byte_count: int = vertices.nbytes + mesh.triangles.nbytes

    @cached_property
    def clusters(self) -> Clusters:
        """Return the clusters of the mesh's triangles."""
        return Clusters(self._mesh)

    def draw(self, triangles: Array) -> None:
        """Draw the triangles that have these vertex indices."""
        indices = np.ascontiguousarray(triangles, np.int32)
        direct_gl.bind_buffer(GL.GL_ARRAY_BUFFER, self._buffer)
        direct_gl.interleaved_arrays(GL.GL_T2F_N3F_V3F, 0, None)
        direct_gl.draw_elements(GL.GL_TRIANGLES, indices.size, GL.GL_UNSIGNED_INT, indices.ctypes.data)

    def free(self) -> None:
        """Give the memory back."""
        GL.glDeleteBuffers(1, [self._buffer])


class TextureUpload:
    """This is a picture with its mipmaps, which are copies of half the size, a quarter, and so on."""

    def __init__(self, path: Path) -> None:
        picture = cv2.cvtColor(read_texture(path), cv2.COLOR_BGR2RGBA)
        self._texture = int(GL.glGenTextures(1))
        self._blends_mipmaps: bool | None = None
        GL.glBindTexture(GL.GL_TEXTURE_2D, self._texture)
        GL.glTexParameteri(GL.GL_TEXTURE_2D, GL.GL_TEXTURE_MAG_FILTER, GL.GL_LINEAR)
        height, width, _ = picture.shape
        GL.glTexImage2D(GL.GL_TEXTURE_2D, 0, GL.GL_RGBA8, width, height, 0, GL.GL_RGBA, GL.GL_UNSIGNED_BYTE, picture)
        GL.glGenerateMipmap(GL.GL_TEXTURE_2D)
        # The mipmaps add a third.
        self.byte_count: int = picture.nbytes * 4 // 3

    def bind(self, *, blends_mipmaps: bool) -> None:
        """Use this texture for what is drawn next, either from the two nearest mipmaps or from only the nearest."""
        direct_gl.bind_texture(GL.GL_TEXTURE_2D, self._texture)
        if blends_mipmaps != self._blends_mipmaps:
            self._blends_mipmaps = blends_mipmaps
            mode = GL.GL_LINEAR_MIPMAP_LINEAR if blends_mipmaps else GL.GL_LINEAR_MIPMAP_NEAREST
            GL.glTexParameteri(GL.GL_TEXTURE_2D, GL.GL_TEXTURE_MIN_FILTER, mode)

    def free(self) -> None:
        """Give the memory back."""
        GL.glDeleteTextures([self._texture])


class Framebuffer:
    """This is a picture that can be drawn into, with its depth."""

    def __init__(self, width: int, height: int) -> None:
        self._rectangle = (0, 0, width, height)
        self._framebuffer = int(GL.glGenFramebuffers(1))
        self._renderbuffers = GL.glGenRenderbuffers(2).tolist()
        self.bind()
        formats = {GL.GL_COLOR_ATTACHMENT0: GL.GL_RGBA8, GL.GL_DEPTH_ATTACHMENT: GL.GL_DEPTH_COMPONENT32F}
        for renderbuffer, (attachment, pixel_format) in zip(self._renderbuffers, formats.items(), strict=True):
            GL.glBindRenderbuffer(GL.GL_RENDERBUFFER, renderbuffer)
            GL.glRenderbufferStorage(GL.GL_RENDERBUFFER, pixel_format, width, height)
            GL.glFramebufferRenderbuffer(GL.GL_FRAMEBUFFER, attachment, GL.GL_RENDERBUFFER, renderbuffer)
        self.byte_count = width * height * BYTES_PER_PIXEL

    def bind(self) -> None:
        """Draw into this picture, and read from it, from now on."""
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, self._framebuffer)
        GL.glViewport(*self._rectangle)

    def copy_from(self, source: "Framebuffer") -> None:
        """Take the colours and the depths of another picture of the same size, and bind this one."""
        self.bind()
        GL.glBindFramebuffer(GL.GL_READ_FRAMEBUFFER, source._framebuffer)
        both_buffers = GL.GL_COLOR_BUFFER_BIT | GL.GL_DEPTH_BUFFER_BIT
        GL.glBlitFramebuffer(*self._rectangle, *self._rectangle, both_buffers, GL.GL_NEAREST)
        self.bind()

    def free(self) -> None:
        """Give the memory back."""
        GL.glDeleteFramebuffers(1, [self._framebuffer])
        GL.glDeleteRenderbuffers(2, self._renderbuffers)
