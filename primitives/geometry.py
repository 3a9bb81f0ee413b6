"""The primitives that compute: shapes from points, grasps and rotations."""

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
    finite,
)
from capgym.primitives.arm import Arm
from capgym.primitives.camera import Camera
from capgym.primitives.definition import primitive
from capgym.primitives.grasp_sampler import candidate_grasps
from capgym.primitives.reasons import CallError
from capgym.primitives.results import Result, rounded
from capgym.primitives.session import Session
from capgym.primitives.vision.support import Support
from capgym.robots import pose as rotations
from capgym.robots.pose import DOWN, Array, Pose, canonical, floats

MAX_GRASPS = 5
MAX_REACH_CHECKS = 12
STANDOFF = 0.08
"""Metres back along the approach from which a grasp must be reachable too."""
MAX_NORMALS = 100_000


def _rotation_matrix(value: Any) -> Array:
    expected = "a 3 x 3 rotation matrix, or a 4 x 4 pose"
    matrix = finite(value, expected, (3, 3), (4, 4))[:3, :3]
    if abs(matrix @ matrix.T - np.eye(3)).max() > 0.02 or np.linalg.det(matrix) < 0:
        raise MismatchError(expected)
    return matrix


@dataclass(frozen=True, eq=False)
class Box(Result):
    position: Array
    size: Array
    quaternion: Array
    yaw: float


@dataclass(frozen=True, eq=False)
class Plane(Result):
    position: Array
    normal: Array
    inliers: Array = field(repr=False)


@dataclass(frozen=True, eq=False)
class Circle(Result):
    position: Array
    normal: Array
    radius: float
    error: float


@dataclass(frozen=True, eq=False)
class Registration(Result):
    transform: Array
    fitness: float
    error: float


@dataclass(frozen=True, eq=False)
class Grasp(Result):
    position: Array
    quaternion: Array
    width: float
    opening: float
    score: float


@primitive
def fit_box(points: Points, upright: bool = True) -> Box:
    """The box that hugs the points: its centre `.position`, `.size`, `.quaternion` and `.yaw`.

    It stands level unless `upright` is False. Hidden parts are not guessed.
    """
    frame, size = shape_fits.fit_box(points, upright)
    x_axis = frame.rotation[:, 0]
    return Box(frame.position, size, canonical(frame.quaternion), float(np.arctan2(x_axis[1], x_axis[0])))


@primitive
def fit_plane(points: Points, tolerance: Annotated[float, Between(1e-5, 1.0, "metres")] = 0.003) -> Plane:
    """The plane that most points lie within `tolerance` of: a `.position` on it, its `.normal` (upwards, or for a
    wall towards the robot's base, even if the other side was seen), and which of the finite points are `.inliers`."""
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


# Open3D sums on several threads, so its last digits do not repeat.
@primitive(external=True)
def register(
    source: Points, target: Points, tolerance: Annotated[float, Between(1e-4, 1.0, "metres")] = 0.005
) -> Registration:
    """The 4 x 4 `.transform` that lays `source` onto `target` (ICP), with the share of points that then match
    within `tolerance` (`.fitness`) and their `.error`."""
    return Registration(*registration.register(source, target, tolerance))


@primitive
def grasps(session: Session, arm: Arm, camera: Camera, points: Points, approach: Direction = (0, 0, -1)) -> list[Grasp]:  # type: ignore[assignment]
    """Up to 5 ways to pinch an object's points, best first, coming in along `approach`.

    Each is in reach and clear of all else that the camera sees, if the fingers open no wider than its
    `.opening`. Move to `.position` with `.quaternion`, and close. `.width` is the object's there, and
    `.score` runs from 0 to 1. If there is none, the list is empty and the reason is printed.
    """
    survey = camera.segmentation()
    found, hindrance = reachable_grasps(arm, points, survey.obstacles(), survey.support, approach)
    if not found:
        session.notify(f"found none{f' for arm {arm.index}' if len(session.arms) > 1 else ''}: {hindrance}")
        session.reason = hindrance.reason
    return found


def reachable_grasps(
    arm: Arm, points: Array, obstacles: Array, support: Support, approach: Array
) -> tuple[list[Grasp], CallError]:
    """The best grasps, and the error that says why if there is none."""
    found = []
    candidates, hindrance = candidate_grasps(points, obstacles, support, approach, arm.gripper)
    here = arm.state().pose
    for candidate in candidates[:MAX_REACH_CHECKS]:
        # The fingers are alike, so a half turn is the same grasp.
        poses = sorted((candidate.pose, candidate.pose.turned(approach * np.pi)), key=here.angle)
        reachable = (pose for pose in poses if arm.can_reach(pose, pose.shifted(-approach * STANDOFF)))
        if pose := next(reachable, None):
            found.append(
                Grasp(
                    pose.position,
                    canonical(pose.quaternion),
                    candidate.width,
                    candidate.opening,
                    candidate.score,
                )
            )
        if len(found) == MAX_GRASPS:
            break
    if candidates:
        return found, CallError("all are out of reach, or would make the robot touch itself", "out_of_reach")
    return found, CallError(hindrance, "no_grasp")


@primitive
def gripper_down(yaw: Angle = 0.0) -> Array:
    """The quaternion that points the gripper down, turned by `yaw` about z. At 0 the fingers close along y."""
    return _tidy(rotations.multiply(rotations.about_z(yaw), floats(DOWN)))


@primitive
def gripper_towards(direction: Direction, roll: Angle = 0.0) -> Array:
    """The quaternion that points the gripper along `direction`. At `roll` 0 the fingers close horizontally, and a
    wrist camera is on top. `roll` turns it about `direction`, by the right-hand rule."""
    return _tidy(shape_fits.tool_frame(direction).turned(direction * roll).quaternion)


@primitive
def rotate(quaternion: Quaternion, axis: Direction, angle: Angle) -> Array:
    """An orientation turned further by `angle` about an axis of the base frame."""
    return _tidy(Pose.of(quaternion=quaternion).turned(axis * angle).quaternion)


@primitive
def quaternion_to_matrix(quaternion: Quaternion) -> Array:
    """The 3 x 3 rotation matrix. For the gripper, column 2 is where it points and column 1 where it closes."""
    return rounded(rotations.to_matrix(quaternion))


@primitive
def matrix_to_quaternion(matrix: Annotated[Array, Convert(_rotation_matrix)]) -> Array:
    """The quaternion of a rotation matrix."""
    return _tidy(rotations.from_matrix(matrix))


def _tidy(quaternion: Array) -> Array:
    return rounded(canonical(quaternion))
