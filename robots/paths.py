"""Paths of the tool through space."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from capgym.robots.pose import Pose, floats, from_rotation_vector, norm, rotation_between, to_matrix, unit

TURN_RADIUS = 0.2
"""Metres that one radian of turning counts as, so that one speed governs moving and turning."""
SHARP_CORNER = math.radians(20)
"""The hand comes to rest at a corner sharper than this, and flows through a gentler one."""


@dataclass(frozen=True)
class Path:
    """A pose for each fraction from 0 to 1, covered at an even rate."""

    at: Callable[[float], Pose]
    length: float
    """Metres travelled, or the turn's worth in metres if that is more."""
    knots: tuple[float, ...] = ()
    """Fractions that the hand must pass through exactly."""
    stops: tuple[float, ...] = ()
    """The knots at which it comes to rest."""


def line(start: Pose, end: Pose, *, long_way: bool = False) -> Path:
    """A straight line, turning evenly. With `long_way` the hand turns the other way round."""
    shift = end.position - start.position
    turn = rotation_between(start.quaternion, end.quaternion)
    if long_way and norm(turn) > 0:
        turn = turn * (1 - 2 * math.pi / norm(turn))

    def at(fraction: float) -> Pose:
        return Pose(start.position + shift * fraction, start.quaternion).turned(turn * fraction)

    return Path(at, max(norm(shift), norm(turn) * TURN_RADIUS))


def arc(start: Pose, center: ArrayLike, axis: ArrayLike, angle: float, *, turn_hand: bool = True) -> Path:
    """A turn by `angle` about `axis` through `center`."""
    pivot, along = floats(center), unit(axis)
    spoke = start.position - pivot
    radius = norm(spoke - along * float(spoke @ along))

    def at(fraction: float) -> Pose:
        turn = along * (angle * fraction)
        pose = Pose(pivot + to_matrix(from_rotation_vector(turn)) @ spoke, start.quaternion)
        return pose.turned(turn) if turn_hand else pose

    eighths = math.ceil(abs(angle) / (math.pi / 8))
    knots = tuple(step / eighths for step in range(1, eighths))
    return Path(at, abs(angle) * max(radius, TURN_RADIUS if turn_hand else 0.0), knots)


def polyline(poses: Sequence[Pose]) -> Path:
    """Straight lines through the poses in turn."""
    kept = [poses[0]]
    for pose in poses[1:]:
        if line(kept[-1], pose).length > 1e-4:
            kept.append(pose)
    legs = [line(start, end) for start, end in itertools.pairwise(kept)]
    if not legs:
        return line(poses[0], poses[-1])
    length = sum(leg.length for leg in legs)
    starts = [0.0, *itertools.accumulate(leg.length / length for leg in legs[:-1])]

    def at(fraction: float) -> Pose:
        index = max(bisect_right(starts, fraction) - 1, 0)
        return legs[index].at((fraction - starts[index]) * length / legs[index].length)

    corners = zip(starts[1:], itertools.pairwise(legs), strict=True)
    stops = tuple(start for start, (before, after) in corners if _bend(before, after) > SHARP_CORNER)
    return Path(at, length, tuple(starts[1:]), stops)


def _bend(before: Path, after: Path) -> float:
    """By how much the hand's velocity, turning included, changes direction between two lines."""
    changes = []
    for leg in (before, after):
        start, end = leg.at(0.0), leg.at(1.0)
        turn = rotation_between(start.quaternion, end.quaternion) * TURN_RADIUS
        changes.append([value / leg.length for value in (*(end.position - start.position), *turn)])
    return math.dist(*changes)
