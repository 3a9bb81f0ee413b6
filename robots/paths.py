"""This module defines Cartesian paths for the tool: straight lines, circular arcs and polylines.

A path is only geometry. The planner solves inverse kinematics along it and times it, which makes it a trajectory. Poses
are those of the tool frame, which lies between the hand's fingertips, in the robot's base frame.
"""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from capgym.robots.pose import Pose, floats, from_rotation_vector, norm, rotation_between, to_matrix, unit

TURN_RADIUS = 0.2
"""One radian of rotation counts as this many metres of travel, so that one speed governs both."""
SHARP_CORNER = math.radians(20)
"""The hand comes to rest at a corner that is sharper than this, and moves on through a gentler one."""
ARC_WAYPOINT_ANGLE = math.pi / 8
"""An arc's waypoints are at most this many radians apart, so that even a small arc stays round."""
MIN_SEGMENT_LENGTH = 1e-4
"""A polyline skips a pose that is within this many metres of the one before it."""


@dataclass(frozen=True)
class Path:
    """This is a curve of tool poses, whose parameter is the fraction of its length from 0 to 1.

    Attributes:
        at: The function that returns the pose at a fraction.
        length: The metres that the tool travels, or its rotation times TURN_RADIUS if that is more.
        waypoints: The fractions that the hand must pass through exactly.
        stops: The waypoints at which the hand comes to rest.
        slow_stretch: The metres along it at which a stretch begins and ends, and the hand's top speed there in m/s.
    """

    at: Callable[[float], Pose]
    length: float
    waypoints: tuple[float, ...] = ()
    stops: tuple[float, ...] = ()
    slow_stretch: tuple[float, float, float] | None = None


def line(start: Pose, end: Pose, *, long_way: bool = False) -> Path:
    """Return the straight path between two poses, along which the hand rotates at an even rate.

    With `long_way` the hand rotates in the opposite direction, through more than 180°.
    """
    translation = end.position - start.position
    rotation = rotation_between(start.quaternion, end.quaternion)
    if long_way and norm(rotation) > 0:
        rotation = rotation * (1 - 2 * math.pi / norm(rotation))

    def pose_at(fraction: float) -> Pose:
        position = start.position + translation * fraction
        return Pose(position, start.quaternion).turned(rotation * fraction)

    return Path(pose_at, length=max(norm(translation), norm(rotation) * TURN_RADIUS))


def arc(start: Pose, center: ArrayLike, axis: ArrayLike, angle: float, *, turn_hand: bool = True) -> Path:
    """Return the path that swings the tool from `start` by `angle` radians about an `axis` through `center`.

    With `turn_hand` the hand rotates by the same angle, as if it held a door. Otherwise it keeps its orientation.
    """
    pivot = floats(center)
    unit_axis = unit(axis)
    start_offset = start.position - pivot
    radius = norm(start_offset - unit_axis * float(start_offset @ unit_axis))

    def pose_at(fraction: float) -> Pose:
        rotation = unit_axis * (angle * fraction)
        offset = to_matrix(from_rotation_vector(rotation)) @ start_offset
        pose = Pose(pivot + offset, start.quaternion)
        if turn_hand:
            return pose.turned(rotation)
        return pose

    metres_per_radian = radius
    if turn_hand:
        metres_per_radian = max(radius, TURN_RADIUS)
    segment_count = math.ceil(abs(angle) / ARC_WAYPOINT_ANGLE)
    waypoints = tuple(index / segment_count for index in range(1, segment_count))
    return Path(pose_at, abs(angle) * metres_per_radian, waypoints)


def polyline(poses: Sequence[Pose]) -> Path:
    """Return the path of straight segments through the poses in turn. The hand stops at each sharp corner."""
    distinct_poses = [poses[0]]
    for pose in poses[1:]:
        if line(distinct_poses[-1], pose).length > MIN_SEGMENT_LENGTH:
            distinct_poses.append(pose)
    segments = [line(start, end) for start, end in itertools.pairwise(distinct_poses)]
    if not segments:
        return line(poses[0], poses[-1])
    length = sum(segment.length for segment in segments)
    waypoints = tuple(itertools.accumulate(segment.length / length for segment in segments[:-1]))
    segment_starts = [0.0, *waypoints]

    def pose_at(fraction: float) -> Pose:
        index = max(bisect_right(segment_starts, fraction) - 1, 0)
        segment = segments[index]
        return segment.at((fraction - segment_starts[index]) * length / segment.length)

    stops = []
    for waypoint, (before, after) in zip(waypoints, itertools.pairwise(segments), strict=True):
        # The distance between two unit vectors is close to the angle between them, as long as that is small.
        corner_angle = math.dist(_direction(before), _direction(after))
        if corner_angle > SHARP_CORNER:
            stops.append(waypoint)
    return Path(pose_at, length, waypoints, tuple(stops))


def _direction(segment: Path) -> list[float]:
    """Return a straight segment's translation and rotation per metre of its length, as six numbers."""
    start = segment.at(0.0)
    end = segment.at(1.0)
    translation = end.position - start.position
    rotation = rotation_between(start.quaternion, end.quaternion) * TURN_RADIUS
    return [component / segment.length for component in (*translation, *rotation)]
