"""This module defines the pinhole camera model and the RGB-D frames that cameras capture.

A pixel has the coordinates (u, v), where u is its column and v is its row, and whole numbers are pixel centres. A
camera looks along its z axis, with x to the right of the picture and y down it. Depth is measured along that z axis, in
metres. The base frame is that of the robot's first arm, with z pointing up.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np

from capgym.robots.pose import Array, Pose

Window: TypeAlias = tuple[slice, slice]
"""A window selects the rows and then the columns of a rectangle in a picture."""
WHOLE_PICTURE: Window = (slice(None), slice(None))
"""This window covers the whole picture."""
MAX_DEPTH = 10.0
"""A camera sees nothing that is further away than this many metres."""
_MIN_PROJECTION_DEPTH = 1e-9
"""Projection divides by at least this many metres, so that a point behind the camera gives finite numbers."""


@dataclass(frozen=True)
class Intrinsics:
    """These are a pinhole camera's picture size, focal lengths (fx, fy) and principal point (cx, cy), in pixels."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @classmethod
    def from_field_of_view(cls, width: int, height: int, field_of_view: float) -> "Intrinsics":
        """Return the intrinsics of a centred camera with square pixels and this vertical field of view, in radians."""
        focal_length = height / 2 / math.tan(field_of_view / 2)
        return cls(width, height, fx=focal_length, fy=focal_length, cx=(width - 1) / 2, cy=(height - 1) / 2)

    @property
    def matrix(self) -> Array:
        """Return the 3 x 3 camera matrix K."""
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def rays(self, u: Array | float, v: Array | float) -> Array:
        """Return, for each pixel, the point in the camera's frame that it shows at a depth of 1."""
        x, y = np.broadcast_arrays((u - self.cx) / self.fx, (v - self.cy) / self.fy)
        return np.stack([x, y, np.ones_like(x)], axis=-1)


@lru_cache(maxsize=4)
def pixel_rays(intrinsics: Intrinsics) -> Array:
    """Return `Intrinsics.rays` for every pixel of the picture, as a read-only array of height x width x 3."""
    columns = np.arange(intrinsics.width)[None, :]
    rows = np.arange(intrinsics.height)[:, None]
    rays = intrinsics.rays(columns, rows)
    rays.flags.writeable = False
    return rays


@dataclass(frozen=True, kw_only=True)
class Imager:
    """This holds the properties of the sensor that a fixed camera and a wrist camera have in common.

    Attributes:
        intrinsics: A real camera's calibration. Without it a picture is square, and its size is a setting of the run.
        senses_depth: Whether the camera measures depth. If it does not, each pixel is taken to show the table.
    """

    intrinsics: Intrinsics | None = None
    senses_depth: bool = True


@lru_cache(maxsize=64)
def aimed_pose(position: tuple[float, ...], target: tuple[float, ...], up: tuple[float, ...]) -> Pose:
    """Return `Pose.looking_at` with read-only arrays. It is kept, since every picture needs it."""
    pose = Pose.looking_at(position, target, up)
    pose.position.flags.writeable = False
    pose.quaternion.flags.writeable = False
    return pose


def table_depth(intrinsics: Intrinsics, pose: Pose, height: float) -> Array:
    """Return the depth image of a level plane at z = `height`, for a camera at `pose`. It is NaN where a ray misses."""
    with np.errstate(divide="ignore", invalid="ignore"):
        rise_per_depth = pixel_rays(intrinsics) @ pose.rotation[2]
        depth = (height - pose.position[2]) / rise_per_depth
    is_in_range = (depth > 0) & (depth < MAX_DEPTH)
    return np.where(is_in_range, depth, np.nan).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Frame:
    """This is one RGB-D picture, with the calibration that relates its pixels to points in the base frame.

    Attributes:
        rgb: The colours, as uint8 in an array of height x width x 3.
        depth: The float32 metres along the camera's z axis for each pixel, or NaN where they are unknown.
        pose: The camera's pose in the base frame when the picture was taken.
    """

    rgb: Array
    depth: Array
    intrinsics: Intrinsics
    pose: Pose

    def deproject(self, u: Array | float, v: Array | float, depth: Array | float) -> Array:
        """Return the points, in the base frame, that the pixels show at these depths."""
        homogeneous = np.array([u * depth, v * depth, depth], dtype=np.float64)
        points: Array = np.moveaxis(homogeneous, 0, -1) @ self._pixel_to_base.T + self.pose.position
        return points

    def project(self, points: Array) -> Array:
        """Return (u, v, depth) for points in the base frame. Where the depth is not positive, u and v mean nothing."""
        base_to_pixel = self.intrinsics.matrix @ self.pose.rotation.T
        projected: Array = (points - self.pose.position) @ base_to_pixel.T
        projected[..., :2] /= np.maximum(projected[..., 2:], _MIN_PROJECTION_DEPTH)
        return projected

    def distances_along(self, direction: Array, window: Window = WHOLE_PICTURE, origin: Array | float = 0.0) -> Array:
        """Return, for every pixel of the window, how far its point lies from `origin` along the unit `direction`.

        With the z axis as the direction, for example, the result is a map of heights. No point cloud is built for it.
        """
        # At a depth of 1, the distance from the camera along the direction is linear in u and v.
        per_u, per_v, constant = (direction @ self._pixel_to_base).tolist()
        rows, columns = self._pixel_indices
        row_slice, column_slice = window
        distances: Array = (columns[column_slice] * per_u + constant) + (rows[row_slice] * per_v)[:, None]
        distances *= self.depth[window]
        distances += float(direction @ (self.pose.position - origin))
        return distances

    def points(self, mask: Array | None = None, *, stride: int = 1) -> Array:
        """Return the N x 3 point cloud, in the base frame, of the pixels whose depth is known.

        Args:
            mask: A boolean image of the pixels to use. By default all are used.
            stride: The step between the rows, and between the columns, that are used.
        """
        depth = self.depth[::stride, ::stride]
        is_used = np.isfinite(depth)
        if mask is not None:
            is_used = is_used & mask[::stride, ::stride]
        v, u = np.nonzero(is_used)
        return self.deproject(u * stride, v * stride, depth[v, u])

    @cached_property
    def _pixel_to_base(self) -> Array:
        """Return the matrix that maps (u, v, 1) to that pixel's ray, along the axes of the base frame."""
        matrix: Array = self.pose.rotation @ np.linalg.inv(self.intrinsics.matrix)
        return matrix

    @cached_property
    def _pixel_indices(self) -> tuple[Array, Array]:
        """Return the numbers of all the rows and of all the columns, as float32."""
        height, width = self.depth.shape
        return np.arange(height, dtype=np.float32), np.arange(width, dtype=np.float32)
