"""Pinhole cameras. Whole pixel coordinates are pixel centres; a camera looks along its z axis."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np

from capgym.robots.pose import Array, Pose

Window: TypeAlias = tuple[slice, slice]
"""Rows and columns of a picture."""
WHOLE: Window = (slice(None), slice(None))
MAX_DEPTH = 10.0


@dataclass(frozen=True)
class Intrinsics:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @classmethod
    def from_field_of_view(cls, width: int, height: int, field_of_view: float) -> "Intrinsics":
        focal = height / 2 / math.tan(field_of_view / 2)
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def rays(self, u: Array | float, v: Array | float) -> Array:
        """The camera-frame point at depth 1 behind each pixel."""
        x, y = np.broadcast_arrays((u - self.cx) / self.fx, (v - self.cy) / self.fy)
        return np.stack([x, y, np.ones_like(x)], axis=-1)


@lru_cache(maxsize=4)
def pixel_rays(intrinsics: Intrinsics) -> Array:
    """`Intrinsics.rays` for every pixel of the picture, row by row."""
    rays = intrinsics.rays(np.arange(intrinsics.width)[None, :], np.arange(intrinsics.height)[:, None])
    rays.flags.writeable = False
    return rays


@dataclass(frozen=True, kw_only=True)
class Imager:
    """What a fixed camera and one on a hand have in common."""

    intrinsics: Intrinsics | None = None
    """A real camera's own. Without them a picture is square, and as large as the env's options say."""
    senses_depth: bool = True
    """If not, each pixel is taken to show the table."""


def table_depth(intrinsics: Intrinsics, pose: Pose, height: float) -> Array:
    """The depth at which each pixel's ray meets the level plane at `height`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        depth = (height - pose.position[2]) / (pixel_rays(intrinsics) @ pose.rotation[2])
    return np.where((depth > 0) & (depth < MAX_DEPTH), depth, np.nan).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Frame:
    """One RGB-D picture. Depth is float32 metres along the camera's z axis, NaN where unknown."""

    rgb: Array
    depth: Array
    intrinsics: Intrinsics
    pose: Pose

    @cached_property
    def _pixel_to_base(self) -> Array:
        matrix: Array = self.pose.rotation @ np.linalg.inv(self.intrinsics.matrix)
        return matrix

    def deproject(self, u: Array | float, v: Array | float, depth: Array | float) -> Array:
        """The base-frame points that lie at `depth` behind the pixels."""
        scaled = np.array([u * depth, v * depth, depth], dtype=np.float64)
        points: Array = np.moveaxis(scaled, 0, -1) @ self._pixel_to_base.T + self.pose.position
        return points

    def project(self, points: Array) -> Array:
        """(u, v, depth) of base-frame points. u and v mean nothing where the depth is not positive."""
        scaled: Array = (points - self.pose.position) @ (self.intrinsics.matrix @ self.pose.rotation.T).T
        scaled[..., :2] /= np.maximum(scaled[..., 2:], 1e-9)
        return scaled

    def distances_along(self, direction: Array, window: Window = WHOLE, origin: Array | float = 0.0) -> Array:
        """For every pixel of the window, how far its point lies from `origin` along `direction`."""
        per_u, per_v, constant = (direction @ self._pixel_to_base).tolist()
        rows, columns = self._indices
        distances: Array = (columns[window[1]] * per_u + constant) + (rows[window[0]] * per_v)[:, None]
        distances *= self.depth[window]
        distances += float(direction @ (self.pose.position - origin))
        return distances

    @cached_property
    def _indices(self) -> tuple[Array, Array]:
        height, width = self.depth.shape
        return np.arange(height, dtype=np.float32), np.arange(width, dtype=np.float32)

    def points(self, mask: Array | None = None, *, stride: int = 1) -> Array:
        """The N x 3 points of the pixels in `mask` whose depth is known."""
        depth = self.depth[::stride, ::stride]
        known = np.isfinite(depth)
        v, u = np.nonzero(known if mask is None else known & mask[::stride, ::stride])
        return self.deproject(u * stride, v * stride, depth[v, u])
