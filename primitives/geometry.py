"""This module defines the primitives that compute: shapes from points, and orientations of the gripper.

Primitives are the functions that the policy, usually a language model, calls from its code. Their docstrings are its
prompt, where they appear in this order. It only chooses their `camera`.
Lengths are in metres in the base frame, angles are in radians, and quaternions are (w, x, y, z). None of them moves the
robot.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from capgym.primitives import registration, shape_fits
from capgym.primitives.arguments import (
    Angle,
    Between,
    Convert,
    Direction,
    MismatchError,
    Points,
    Quaternion,
    finite_array,
)
from capgym.primitives.camera import Camera
from capgym.primitives.definition import primitive
from capgym.primitives.reasons import CallError
from capgym.primitives.results import Result, rounded
from capgym.robots import pose as rotations
from capgym.robots.pose import DOWN, Array, Pose, canonical, floats

MAX_NORMALS = 100_000
ORTHONORMAL_TOLERANCE = 0.02
"""A matrix times its transpose may differ from the identity by this much, and still be taken for a rotation."""


def _to_rotation_matrix(value: Any) -> Array:
    """Check a policy's rotation matrix, or take the one out of its 4 x 4 pose."""
    expected = "a 3 x 3 rotation matrix, or a 4 x 4 pose"
    matrix = finite_array(value, expected, (3, 3), (4, 4))[:3, :3]
    if abs(matrix @ matrix.T - np.eye(3)).max() > ORTHONORMAL_TOLERANCE or np.linalg.det(matrix) < 0:
        raise MismatchError(expected)
    return matrix


@dataclass(frozen=True, eq=False)
class Box(Result):
    """This is what `fit_box` returns. `size` is along the box's axes, and `yaw` is the heading of its x axis."""

    position: Array
    size: Array
    quaternion: Array
    yaw: float


@dataclass(frozen=True, eq=False)
class Plane(Result):
    """This is what `fit_plane` returns. `inliers` has one boolean for each point."""

    position: Array
    normal: Array
    inliers: Array = field(repr=False)


@dataclass(frozen=True, eq=False)
class Circle(Result):
    """This is what `fit_circle` returns. `error` is the RMS distance of the points from the circle."""

    position: Array
    normal: Array
    radius: float
    error: float


@dataclass(frozen=True, eq=False)
class Registration(Result):
    """This is what `register` returns. `fitness` is the share of points that match, and `error` their RMS distance."""

    transform: Array
    fitness: float
    error: float


@primitive
def fit_box(points: Points, upright: bool = True) -> Box:
    """The box that hugs the points: its centre `.position`, `.size`, `.quaternion` and `.yaw`.

    It stands level unless `upright` is False. Hidden parts are not guessed.
    """
    frame, size = shape_fits.fit_box(points, upright)
    x_axis = frame.rotation[:, 0]
    yaw = float(np.arctan2(x_axis[1], x_axis[0]))
    return Box(frame.position, size, canonical(frame.quaternion), yaw)


@primitive
def fit_plane(points: Points, tolerance: Annotated[float, Between(1e-5, 1.0, "metres")] = 0.003) -> Plane:
    """The plane that most points lie on: a `.position` on it, its `.normal` (upwards, or for a wall towards the
    robot's base), and which finite points are `.inliers`."""
    return Plane(*shape_fits.fit_plane(points, tolerance))


@primitive
def fit_circle(points: Points) -> Circle:
    """The circle through points on a rim or an arc: its centre `.position`, `.normal`, `.radius` and `.error`."""
    return Circle(*shape_fits.fit_circle(points))


@primitive
def normals(camera: Camera, points: Points, neighbors: Annotated[int, Between(3, 64)] = 16) -> Array:
    """The unit surface normal at each finite point (N x 3, up to 100000), facing the camera."""
    if len(points) > MAX_NORMALS:
        raise CallError(f"points must be at most {MAX_NORMALS}, got {len(points)}. Thin them, as in points[::4].")
    return shape_fits.normals(points, neighbors, camera.frame().pose.position)


# Open3D sums on several threads, so its last digits do not repeat. `external` makes a replay use the recorded answer.
@primitive(external=True)
def register(
    source: Points, target: Points, tolerance: Annotated[float, Between(1e-4, 1.0, "metres")] = 0.005
) -> Registration:
    """The 4 x 4 `.transform` that lays `source` onto `target` (ICP), the share of points that then match
    (`.fitness`), and their `.error`."""
    return Registration(*registration.register(source, target, tolerance))


@primitive
def gripper_down(yaw: Angle = 0.0) -> Array:
    """The quaternion that points the gripper down, turned by `yaw` about z. At 0 the fingers close along y."""
    return _rounded_quaternion(rotations.multiply(rotations.about_z(yaw), floats(DOWN)))


@primitive
def gripper_towards(direction: Direction, roll: Angle = 0.0) -> Array:
    """The quaternion that points the gripper along `direction`. At `roll` 0 the fingers close horizontally, and a
    wrist camera is on top. `roll` turns it about `direction`, by the right-hand rule."""
    return _rounded_quaternion(shape_fits.tool_frame(direction).turned(direction * roll).quaternion)


@primitive
def rotate(quaternion: Quaternion, axis: Direction, angle: Angle) -> Array:
    """An orientation turned further by `angle` about an axis of the base frame."""
    return _rounded_quaternion(Pose.of(quaternion=quaternion).turned(axis * angle).quaternion)


@primitive
def quaternion_to_matrix(quaternion: Quaternion) -> Array:
    """The 3 x 3 rotation matrix. For the gripper, column 2 is where it points and column 1 where it closes."""
    return rounded(rotations.to_matrix(quaternion))


@primitive
def matrix_to_quaternion(matrix: Annotated[Array, Convert(_to_rotation_matrix)]) -> Array:
    """The quaternion of a rotation matrix."""
    return _rounded_quaternion(rotations.from_matrix(matrix))


def _rounded_quaternion(quaternion: Array) -> Array:
    """Round a quaternion, and choose between it and its negative so that one rotation always prints the same."""
    return rounded(canonical(quaternion))
