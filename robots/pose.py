"""This module defines rigid poses, and the arithmetic of quaternions in the order w, x, y, z.

A rotation vector is a rotation's axis times its angle in radians. The arithmetic is done on plain floats, because on
four numbers that is many times faster than NumPy or SciPy.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Triple: TypeAlias = tuple[float, float, float]
Quad: TypeAlias = tuple[float, float, float, float]

IDENTITY: Quad = (1.0, 0.0, 0.0, 0.0)
"""This quaternion is no rotation."""
DOWN: Quad = (0.0, 0.0, 1.0, 0.0)
"""This is a rotation by 180° about y, which is the orientation of a hand that points straight down.

A hand's z axis points out between its fingertips, and its fingers close along its y axis. The base frame has z up. So
here the hand's z is the base's -z, its x is the base's -x, and its y is the base's y.
"""
HALF_TURN: Quad = (0.0, 0.0, 0.0, 1.0)
"""This is a rotation by 180° about z."""
_SMALL_ANGLE = 1e-12
"""Below this many radians, a formula that would divide by the angle is replaced by its limit."""
_PARALLEL_SINE = 1e-9
"""Two directions are parallel if their cross product is shorter than this."""


def floats(values: ArrayLike) -> Array:
    """Return the values as a new array of float64."""
    return np.array(values, dtype=np.float64)


def norm(vector: Array) -> float:
    """Return a vector's Euclidean length."""
    return math.hypot(*vector.tolist())


def unit(vector: ArrayLike) -> Array:
    """Return the vector scaled to a length of 1."""
    array = floats(vector)
    return array / norm(array)


def multiply(first: Array, second: Array) -> Array:
    """Return the product of two quaternions, which is the rotation `second` followed by `first`."""
    w1, x1, y1, z1 = first.tolist()
    w2, x2, y2, z2 = second.tolist()
    return np.array(
        [
            w1 * w2 - x1 * x2 - y1 * y2 - z1 * z2,
            w1 * x2 + x1 * w2 + y1 * z2 - z1 * y2,
            w1 * y2 - x1 * z2 + y1 * w2 + z1 * x2,
            w1 * z2 + x1 * y2 - y1 * x2 + z1 * w2,
        ]
    )


def conjugate(quaternion: Array) -> Array:
    """Return a quaternion's conjugate, which is the inverse rotation."""
    w, x, y, z = quaternion.tolist()
    return np.array([w, -x, -y, -z])


def from_rotation_vector(vector: Array) -> Array:
    """Return the quaternion of a rotation vector."""
    x, y, z = vector.tolist()
    angle = math.hypot(x, y, z)
    scale = 0.5
    if angle > _SMALL_ANGLE:
        scale = math.sin(angle / 2) / angle
    return np.array([math.cos(angle / 2), x * scale, y * scale, z * scale])


def to_rotation_vector(quaternion: Array) -> Array:
    """Return the rotation vector of a quaternion, with an angle of at most 180°."""
    w, x, y, z = quaternion.tolist()
    half_angle_sine = math.hypot(x, y, z)
    scale = 2.0
    if half_angle_sine > _SMALL_ANGLE:
        scale = 2 * math.atan2(half_angle_sine, abs(w)) / half_angle_sine
    scale = math.copysign(scale, w)
    return np.array([x * scale, y * scale, z * scale])


def rotation_between(start: Array, end: Array) -> Array:
    """Return the rotation vector, in the parent frame, that turns the quaternion `start` into `end`."""
    return to_rotation_vector(multiply(end, conjugate(start)))


def about_z(angle: float) -> Array:
    """Return the quaternion of a rotation by `angle` radians about the z axis."""
    return np.array([math.cos(angle / 2), 0.0, 0.0, math.sin(angle / 2)])


def to_matrix(quaternion: Array) -> Array:
    """Return the 3 x 3 rotation matrix of a unit quaternion."""
    return np.array(_matrix_rows(quaternion))


def _matrix_rows(quaternion: Array) -> tuple[Triple, Triple, Triple]:
    """Return the rows of a unit quaternion's rotation matrix, as plain numbers."""
    w, x, y, z = quaternion.tolist()
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )


def from_matrix(matrix: Array) -> Array:
    """Return the unit quaternion of a 3 x 3 rotation matrix."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = matrix.tolist()
    # Each row is the quaternion times four times one of its components. The largest of those is the best conditioned.
    rows = [
        [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
        [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
        [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
        [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
    ]
    best_row = max(range(4), key=lambda index: rows[index][index])
    return unit(rows[best_row])


def canonical(quaternion: Array) -> Array:
    """Return whichever of q and -q has a positive largest component, so that equal rotations print alike."""
    if max(quaternion.tolist(), key=abs) > 0:
        return quaternion
    return -quaternion


@dataclass(frozen=True, eq=False, slots=True)
class Pose:
    """This is the position and orientation of a frame in a parent frame, which is usually the robot's base frame.

    Attributes:
        position: The frame's origin, in metres.
        quaternion: The frame's orientation, as a unit quaternion in the order w, x, y, z.
    """

    position: Array
    quaternion: Array

    @classmethod
    def of(cls, position: ArrayLike = (0.0, 0.0, 0.0), quaternion: ArrayLike = IDENTITY) -> "Pose":
        """Make a pose from any sequences of numbers. They are copied, and the quaternion is normalized."""
        return cls(floats(position), unit(quaternion))

    @classmethod
    def looking_at(cls, position: ArrayLike, target: ArrayLike, up: ArrayLike = (0.0, 0.0, 1.0)) -> "Pose":
        """Return a camera's pose, with z towards `target`, x to the right of the picture and y down it.

        `up` is the direction that is to appear upwards in the picture. All three arguments are in the parent frame.
        """
        forward = unit(floats(target) - floats(position))
        right = np.cross(forward, floats(up))
        if norm(right) < _PARALLEL_SINE:
            # The camera looks along `up`, so the x axis has to stand in for it.
            right = np.cross(forward, (1.0, 0.0, 0.0))
        right = unit(right)
        down = np.cross(forward, right)
        return cls(floats(position), from_matrix(np.column_stack([right, down, forward])))

    @property
    def rotation(self) -> Array:
        """Return the rotation matrix, whose columns are this frame's axes in the parent frame."""
        return to_matrix(self.quaternion)

    def shifted(self, offset: ArrayLike) -> "Pose":
        """Return this pose moved by an offset that is given in the parent frame."""
        return Pose(self.position + floats(offset), self.quaternion)

    def turned(self, rotation_vector: Array) -> "Pose":
        """Return this pose rotated about its origin, by a rotation vector that is given in the parent frame."""
        return Pose(self.position, multiply(from_rotation_vector(rotation_vector), self.quaternion))

    def apply(self, points: Array) -> Array:
        """Transform one point, or an N x 3 array of them, from this frame into the parent frame."""
        transformed: Array = points @ self.rotation.T + self.position
        return transformed

    def inverse(self) -> "Pose":
        """Return the pose of the parent frame in this frame."""
        return Pose(-(self.position @ self.rotation), conjugate(self.quaternion))

    def __matmul__(self, other: "Pose") -> "Pose":
        """Transform a pose that is given in this frame into the parent frame."""
        # For a single point, plain numbers are quicker than `apply`.
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = _matrix_rows(self.quaternion)
        x, y, z = other.position.tolist()
        origin_x, origin_y, origin_z = self.position.tolist()
        position = [
            origin_x + xx * x + xy * y + xz * z,
            origin_y + yx * x + yy * y + yz * z,
            origin_z + zx * x + zy * y + zz * z,
        ]
        return Pose(np.array(position), multiply(self.quaternion, other.quaternion))

    def distance(self, other: "Pose") -> float:
        """Return the metres between the two poses' positions."""
        return norm(self.position - other.position)

    def angle(self, other: "Pose") -> float:
        """Return the radians, from 0 to pi, between the two poses' orientations."""
        return norm(rotation_between(self.quaternion, other.quaternion))
