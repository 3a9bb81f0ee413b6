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
    curve = _Curve(distances, knots, rig.joint_limits)
    grid = np.interp(np.linspace(0, len(knots) - 1, SAMPLES_PER_KNOT * len(knots)), np.arange(len(knots)), distances)
    caps = np.minimum(_landing_speeds(grid, np.interp(grid, distances, heights)), speed)
    speeds = _fastest_speeds(rig, grid, curve(grid), caps)
    steps = 2 * np.diff(grid) / (speeds[:-1] + speeds[1:])
    times, accelerations = np.concatenate(([0.0], np.cumsum(steps))), np.diff(speeds) / steps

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
    velocities = np.diff(_padded(joints, 1), axis=0) / CONTROL_PERIOD
    accelerations = np.diff(velocities, axis=0) / CONTROL_PERIOD
    fastest = float((abs(velocities) / rig.max_velocities).max())
    return max(fastest, math.sqrt((abs(accelerations) / rig.max_accelerations).max()))


def _padded(values: Array, count: int) -> Array:
    return np.concatenate([values[:1]] * count + [values] + [values[-1:]] * count)


def _landing_speeds(grid: Array, heights: Array) -> Array:
    """For the grid's inner points: the speed that lets the fingertips meet the table gently."""
    descent = np.maximum((heights[:-2] - heights[2:]) / (grid[2:] - grid[:-2]), 1e-9)
    return np.where(heights[2:] < LANDING_HEIGHT, LANDING_SPEED / descent, np.inf)


def _fastest_speeds(rig: Rig, grid: Array, joints: Array, tool_speeds: Array) -> Array:
    """The highest speed at each point of the grid from which the arm can still stop at the end."""
    spacing = np.diff(grid)
    slopes = np.diff(joints, axis=0) / spacing[:, None]
    bends = abs(np.diff(slopes, axis=0)) / ((spacing[:-1] + spacing[1:]) / 2)[:, None] + 1e-9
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

    def __init__(self, distances: Array, knots: Array, limits: Array) -> None:
        self._distances, self._knots, self._limits = distances, knots, limits
        self._spacing = np.diff(distances)
        self._slopes = np.gradient(knots, distances, axis=0, edge_order=2 if len(knots) > 2 else 1)

    def __call__(self, at: Array) -> Array:
        piece = np.clip(np.searchsorted(self._distances, at) - 1, 0, len(self._spacing) - 1)
        spacing = self._spacing[piece][:, None]
        t = (at - self._distances[piece])[:, None] / spacing
        start, rise = self._knots[piece], self._knots[piece + 1] - self._knots[piece]
        early, late = self._slopes[piece] * spacing - rise, self._slopes[piece + 1] * spacing - rise
        joints: Array = start + t * (rise + (1 - t) * ((1 - t) * early - t * late))
        return joints.clip(*self._limits)
