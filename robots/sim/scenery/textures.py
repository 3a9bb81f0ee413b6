"""This module loads the pictures that are used as textures, and lays them on surfaces as MuJoCo does.

Texture coordinates (u, v) run from 0 to 1 across a picture, from its top left corner, and repeat beyond that.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from capgym.errors import FaultError
from capgym.robots.pose import Array
from capgym.source_files import data_folder
from capgym.stored import write_atomically

MAX_TEXTURE_SIDE = 1024
"""Textures are scaled down to at most this many pixels a side. One of 4096 takes 50 MB, for detail that never shows."""
SMALL_TEXTURE_BYTES = 100_000
"""A texture file smaller than this is used as it is."""

_CUBE_FACE_AXES = np.array(
    [
        [[0, 0, -1], [0, -1, 0]],
        [[0, 0, 1], [0, -1, 0]],
        [[1, 0, 0], [0, 0, 1]],
        [[1, 0, 0], [0, 0, -1]],
        [[1, 0, 0], [0, -1, 0]],
        [[-1, 0, 0], [0, -1, 0]],
    ]
)
"""These are OpenGL's directions of u and v on the faces of a cube map, in the order +x, -x, +y, -y, +z and -z."""


@dataclass(frozen=True)
class TextureMapping:
    """This says how a picture is laid on a surface that has no texture coordinates of its own.

    Attributes:
        is_cube: Whether the picture is on each face of a cube round the surface. Otherwise it is projected along z.
        repeat: How often a projected picture repeats along x and y.
        is_uniform: Whether that count is for every two metres, and not for the whole surface.
    """

    is_cube: bool
    repeat: tuple[float, float]
    is_uniform: bool

    def coordinates(self, corner_positions: Array, half_size: Array) -> Array:
        """Return the (u, v) of each corner of some triangles, whose bounding box has these half sides round 0."""
        scaled = corner_positions if self.is_uniform else corner_positions / np.where(half_size > 0, half_size, 1)
        if self.is_cube:
            return _cube_coordinates(scaled)
        projected: Array = scaled[:, :2] * self.repeat * (0.5, -0.5) - 0.5
        return projected


def _cube_coordinates(directions: Array) -> Array:
    """Project each triangle from the origin onto the face of a cube behind its centre, and return its (u, v) there."""
    centres = np.repeat(directions.reshape(-1, 3, 3).mean(axis=1), 3, axis=0)
    rows = np.arange(len(centres))
    axes = abs(centres).argmax(axis=1)
    faces = 2 * axes + (centres[rows, axes] < 0)
    distances = np.maximum(abs(directions[rows, axes]), np.finfo(np.float32).eps)
    on_face = np.einsum("nij,nj->ni", _CUBE_FACE_AXES[faces], directions) / distances[:, None]
    coordinates: Array = (on_face + 1) / 2
    return coordinates


def read_texture(path: Path) -> Array:
    """Return a texture's picture, scaled down if it is large, with its channels in the order blue, green, red."""
    return _read_picture(downscaled_texture(path))


def downscaled_texture(path: Path) -> Path:
    """Return the path of a smaller copy of a texture, which is made once and kept in the cache.

    The texture's own path is returned if its file is small, or if no copy can be made.
    """
    with suppress(OSError):
        content = path.read_bytes()
        if len(content) < SMALL_TEXTURE_BYTES:
            return path
        digest = hashlib.sha256(content).hexdigest()[:32]
        copy_path = data_folder() / "textures" / f"{digest}-{MAX_TEXTURE_SIDE}.png"
        if not copy_path.exists():
            _, png = cv2.imencode(".png", _read_picture(path))
            copy_path.parent.mkdir(exist_ok=True)
            write_atomically(copy_path, png.tobytes())
        return copy_path
    return path


def _read_picture(path: Path) -> Array:
    """Read a picture, and halve it until it is small enough."""
    picture = cv2.imread(str(path), cv2.IMREAD_COLOR)
    if picture is None:
        raise FaultError(f"{path} is no picture. `capgym tasks fetch` mends damaged files.")
    while max(picture.shape) > MAX_TEXTURE_SIDE:
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return picture
