"""Timing a path through joint space so that it keeps to the velocity and acceleration limits."""

import math

import numpy as np

from capgym.robots.pose import Array
from capgym.robots.rig import Rig
from capgym.robots.robot import CONTROL_PERIOD

VELOCITY_SHARE = 0.9
ACCELERATION_SHARE = 0.4
"""Of each joint's limit: this much for speeding up along the path, and as much again for its bends."""
TOOL_ACCELERATION = 2.0
"""m/s². The hand's own inertia then reads as under 2 N, well below any guard."""
SMOOTHING = 6
"""Control periods over which acceleration builds up, which bounds the jerk."""
SAMPLES_PER_KNOT = 8
LANDING_HEIGHT = 0.004
LANDING_SPEED = 0.03
"""Within this height of the table, in metres, fingertips descend no faster than this, in m/s."""


def time_path(rig: Rig, distances: Array, knots: Array, heights: Array, speed: float) -> Array:
    """Setpoints from rest to rest through `knots`, which lie `distances` metres along the path.

    `heights` gives the fingertips' height above the table at each knot.
    """
    if distances[-1] - distances[0] < 1e-9:
        return knots[-1:].clip(*rig.joint_limits)
    low, high = rig.joint_limits
    curve = _Curve(distances, knots, (np.minimum(low, knots[0]), np.maximum(high, knots[0])))
    grid = np.interp(
        np.arange(SAMPLES_PER_KNOT * (len(knots) - 1) + 1) / SAMPLES_PER_KNOT, np.arange(len(knots)), distances
    )
    caps = np.minimum(_landing_speeds(grid, np.interp(grid, distances, heights)), speed)
    speeds = _fastest_speeds(rig, grid, curve(grid), caps)
    steps = 2 * _steps(grid) / (speeds[:-1] + speeds[1:])
    times, accelerations = np.concatenate(([0.0], np.cumsum(steps))), _steps(speeds) / steps

    duration = float(times[-1])
    while True:
        ticks = np.linspace(0, times[-1], math.ceil(duration / CONTROL_PERIOD) + 1)
        piece = np.minimum(np.searchsorted(times, ticks, side="right") - 1, len(steps) - 1)
        elapsed = ticks - times[piece]
        travelled = grid[piece] + elapsed * (speeds[piece] + accelerations[piece] * elapsed / 2)
        joints = curve(np.convolve(_padded(travelled, SMOOTHING - 1), np.ones(SMOOTHING) / SMOOTHING, "valid"))
        # The grid can miss a peak between its samples, so the result itself is what gets checked.
        if (excess := limit_usage(rig, joints)) <= 1:
            return joints
        duration *= excess * 1.02


def limit_usage(rig: Rig, joints: Array) -> float:
    """The factor by which setpoints, from rest to rest, would have to be slowed to just meet the limits."""
    velocities = _steps(_padded(joints, 1)) / CONTROL_PERIOD
    accelerations = _steps(velocities) / CONTROL_PERIOD
    fastest = float((abs(velocities) / rig.max_velocities).max())
    return max(fastest, math.sqrt((abs(accelerations) / rig.max_accelerations).max()))


def _steps(values: Array) -> Array:
    """np.diff, without the checks that cost more than the subtraction on arrays this small."""
    steps: Array = values[1:] - values[:-1]
    return steps


def _padded(values: Array, count: int) -> Array:
    return np.concatenate([values[:1]] * count + [values] + [values[-1:]] * count)


def _landing_speeds(grid: Array, heights: Array) -> Array:
    """For the grid's inner points: the speed that lets the fingertips meet the table gently."""
    descent = np.maximum((heights[:-2] - heights[2:]) / (grid[2:] - grid[:-2]), 1e-9)
    return np.where(heights[2:] < LANDING_HEIGHT, LANDING_SPEED / descent, np.inf)


def _fastest_speeds(rig: Rig, grid: Array, joints: Array, tool_speeds: Array) -> Array:
    """The highest speed at each point of the grid from which the arm can still stop at the end."""
    spacing = _steps(grid)
    slopes = _steps(joints) / spacing[:, None]
    bends = abs(_steps(slopes)) / ((spacing[:-1] + spacing[1:]) / 2)[:, None] + 1e-9
    slopes = abs(slopes) + 1e-9
    allowed = ACCELERATION_SHARE * rig.max_accelerations

    by_velocity = (VELOCITY_SHARE * rig.max_velocities / np.maximum(slopes[:-1], slopes[1:])).min(axis=1)
    inner = np.minimum(np.minimum(by_velocity, tool_speeds) ** 2, (allowed / bends).min(axis=1))
    caps = np.concatenate(([0.0], inner, [0.0]))
    # Squared speed changes by at most 2·a·ds a step, which turns both passes into running minima.
    gains = 2 * np.minimum((allowed / slopes).min(axis=1), TOOL_ACCELERATION) * spacing
    gained = np.concatenate(([0.0], np.cumsum(gains)))
    forward = np.minimum.accumulate(caps - gained) + gained
    backward = np.minimum.accumulate((caps + gained)[::-1])[::-1] - gained
    speeds: Array = np.sqrt(np.maximum(np.minimum(forward, backward), 0.0))
    return speeds


class _Curve:
    """A cubic Hermite curve through the knots. scipy's takes longer to import than a whole episode runs."""

    def __init__(self, distances: Array, knots: Array, limits: tuple[Array, Array]) -> None:
        self._distances, self._knots, self._limits = distances, knots, limits
        self._spacing = _steps(distances)
        # At each knot, the slope of the parabola through it and its neighbours.
        chords = (knots[1:] - knots[:-1]) / self._spacing[:, None]
        before, after = self._spacing[:-1, None], self._spacing[1:, None]
        inner = (chords[:-1] * after + chords[1:] * before) / (before + after) if len(knots) > 2 else chords
        ends = 2 * chords[:1] - inner[:1], 2 * chords[-1:] - inner[-1:]
        slopes = np.concatenate((ends[0], inner[: len(knots) - 2], ends[1]))
        self._chords = chords * self._spacing[:, None]
        self._early = slopes[:-1] * self._spacing[:, None] - self._chords
        self._late = slopes[1:] * self._spacing[:, None] - self._chords

    def __call__(self, at: Array) -> Array:
        piece = self._distances[1:-1].searchsorted(at)
        t = ((at - self._distances[piece]) / self._spacing[piece])[:, None]
        rest = 1 - t
        bow = rest * (rest * self._early[piece] - t * self._late[piece])
        joints: Array = np.maximum(self._knots[piece] + t * (self._chords[piece] + bow), self._limits[0])
        np.minimum(joints, self._limits[1], out=joints)
        return joints
