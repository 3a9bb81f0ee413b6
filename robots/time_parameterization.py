"""This module times a path through joint space so that it keeps to the joints' velocity and acceleration limits.

The path is given as knots, which are joint configurations at known distances along the tool's path. A cubic spline is
laid through them. A forward and a backward pass over a grid of points then find the fastest speed profile from rest to
rest. Finally that profile is sampled at the control period and smoothed, to bound the jerk.

The rig is the whole setup of one or more arms, and supplies the limits. The tool is the point between a hand's
fingertips.
"""

import math
from collections.abc import Sequence

import numpy as np

from capgym.robots.pose import Array
from capgym.robots.rig import Rig
from capgym.robots.robot import CONTROL_PERIOD

VELOCITY_SHARE = 0.9
"""A trajectory aims to use at most this share of each joint's velocity limit."""
ACCELERATION_SHARE = 0.4
"""This share of each joint's acceleration limit is for speeding up along the path, and as much again for its bends."""
TOOL_ACCELERATION = 2.0
"""The hand speeds up or slows down by at most this, in m/s². Its inertia then reads as under 2 N of force."""
SMOOTHING_TICKS = 6
"""Acceleration builds up over this many control periods, which bounds the jerk."""
SAMPLES_PER_KNOT = 8
"""The grid on which speeds are computed has this many intervals between two knots."""
LANDING_HEIGHT = 0.004
"""The fingertips are landing when they are within this many metres of the table."""
LANDING_SPEED = 0.03
"""Fingertips that are landing descend no faster than this, in m/s, so that they meet the table gently."""
EXTRA_SLOWDOWN = 1.02
"""A result that breaks a limit is slowed by this factor more than it seems to need, so that few retries are made."""
_EPSILON = 1e-9
"""A length below this is taken as zero, and a divisor is kept at least this large."""


def time_parameterize(
    rig: Rig,
    distances: Array,
    knots: Array,
    heights: Array,
    speed: float,
    slow_stretches: Sequence[tuple[float, float, float]] = (),
) -> Array:
    """Return joint setpoints, one row for each control period, that go from rest to rest through the knots.

    Args:
        distances: How many metres along the tool's path each knot lies. They must rise strictly, unless the path
            has no length, which gives one row.
        knots: The angles of all the rig's joints at each knot.
        heights: How many metres the fingertips are above the table at each knot.
        speed: The tool's top speed, in m/s.
        slow_stretches: For each stretch with a lower top speed, the distances at which it begins and ends, and that.
    """
    if distances[-1] - distances[0] < _EPSILON:
        return knots[-1:].clip(*rig.joint_limits)
    low, high = rig.joint_limits
    # An arm that starts beyond a limit must be able to move from where it is.
    spline = _HermiteSpline(distances, knots, low=np.minimum(low, knots[0]), high=np.maximum(high, knots[0]))

    knot_indices = np.arange(SAMPLES_PER_KNOT * (len(knots) - 1) + 1) / SAMPLES_PER_KNOT
    grid = np.interp(knot_indices, np.arange(len(knots)), distances)
    grid_heights = np.interp(grid, distances, heights)
    max_tool_speeds = np.minimum(_landing_speeds(grid, grid_heights), speed)
    for begin, end, slow_speed in slow_stretches:
        is_slow = (grid[1:-1] > begin - _EPSILON) & (grid[1:-1] < end + _EPSILON)
        max_tool_speeds[is_slow] = max_tool_speeds[is_slow].clip(max=slow_speed)
    speeds = _fastest_speeds(rig, grid, spline(grid), max_tool_speeds)

    # The acceleration is constant within each interval of the grid.
    interval_seconds = 2 * _differences(grid) / (speeds[:-1] + speeds[1:])
    accelerations = _differences(speeds) / interval_seconds
    grid_times = np.concatenate(([0.0], np.cumsum(interval_seconds)))

    duration = float(grid_times[-1])
    while True:
        # A longer duration samples the same profile more often, which slows the whole motion evenly.
        sample_times = np.linspace(0, grid_times[-1], math.ceil(duration / CONTROL_PERIOD) + 1)
        intervals = np.searchsorted(grid_times, sample_times, side="right") - 1
        intervals = np.minimum(intervals, len(interval_seconds) - 1)
        elapsed = sample_times - grid_times[intervals]
        travelled = grid[intervals] + elapsed * (speeds[intervals] + accelerations[intervals] * elapsed / 2)
        setpoints = spline(_moving_average(travelled))
        # The grid can miss a peak between its points, so the result itself is what gets checked.
        usage = limit_usage(rig, setpoints)
        if usage <= 1:
            return setpoints
        duration *= usage * EXTRA_SLOWDOWN


def limit_usage(rig: Rig, joints: Array) -> float:
    """Return the factor by which rows of setpoints would have to be slowed to just meet the joints' limits.

    The rows are one control period apart, and start and end at rest. A result of at most 1 means that they keep to the
    velocity and acceleration limits.
    """
    velocities = _differences(_repeat_ends(joints, 1)) / CONTROL_PERIOD
    accelerations = _differences(velocities) / CONTROL_PERIOD
    velocity_usage = float((abs(velocities) / rig.max_velocities).max())
    # Accelerations fall with the square of a slowdown.
    acceleration_usage = math.sqrt((abs(accelerations) / rig.max_accelerations).max())
    return max(velocity_usage, acceleration_usage)


def _differences(values: Array) -> Array:
    """Return np.diff along the first axis, without its checks, which cost more than the subtraction on small arrays."""
    differences: Array = values[1:] - values[:-1]
    return differences


def _repeat_ends(values: Array, count: int) -> Array:
    """Pad an array with `count` more copies of its first row and of its last."""
    leading = [values[:1]] * count
    trailing = [values[-1:]] * count
    return np.concatenate([*leading, values, *trailing])


def _moving_average(values: Array) -> Array:
    """Smooth values over SMOOTHING_TICKS. The result is longer, so that it still has the same first and last value."""
    kernel = np.ones(SMOOTHING_TICKS) / SMOOTHING_TICKS
    return np.convolve(_repeat_ends(values, SMOOTHING_TICKS - 1), kernel, "valid")


def _landing_speeds(grid: Array, heights: Array) -> Array:
    """Return, for each inner point of the grid, the highest tool speed at which the fingertips land gently."""
    # A level or rising path gets a tiny descent, and so in effect no limit.
    descent_per_metre = np.maximum((heights[:-2] - heights[2:]) / (grid[2:] - grid[:-2]), _EPSILON)
    is_landing = heights[2:] < LANDING_HEIGHT
    return np.where(is_landing, LANDING_SPEED / descent_per_metre, np.inf)


def _fastest_speeds(rig: Rig, grid: Array, joints: Array, max_tool_speeds: Array) -> Array:
    """Return the highest speed at each grid point that can be reached from rest and still lets the arm stop at the end.

    Args:
        grid: The distances along the path, in metres.
        joints: The joint angles at each point of the grid.
        max_tool_speeds: The speed limit at each inner point of the grid, in m/s.
    """
    # These are the magnitudes of the first and second derivatives of the joint angles by distance.
    spacing = _differences(grid)
    signed_slopes = _differences(joints) / spacing[:, None]
    slopes = abs(signed_slopes) + _EPSILON
    inner_spacing = (spacing[:-1] + spacing[1:]) / 2
    curvatures = abs(_differences(signed_slopes)) / inner_spacing[:, None] + _EPSILON
    allowed_accelerations = ACCELERATION_SHARE * rig.max_accelerations

    # Each point has a limit on the squared speed, from the joints' velocities, the tool's speed and the curvature.
    inner_slopes = np.maximum(slopes[:-1], slopes[1:])
    joint_limited_speeds = (VELOCITY_SHARE * rig.max_velocities / inner_slopes).min(axis=1)
    velocity_limits = np.minimum(joint_limited_speeds, max_tool_speeds) ** 2
    curvature_limits = (allowed_accelerations / curvatures).min(axis=1)
    squared_limits = np.concatenate(([0.0], np.minimum(velocity_limits, curvature_limits), [0.0]))

    # The squared speed changes by at most 2·a·ds in an interval, which turns both passes into running minima.
    path_accelerations = np.minimum((allowed_accelerations / slopes).min(axis=1), TOOL_ACCELERATION)
    cumulative_gains = np.concatenate(([0.0], np.cumsum(2 * path_accelerations * spacing)))
    forward_pass = np.minimum.accumulate(squared_limits - cumulative_gains) + cumulative_gains
    backward_pass = np.minimum.accumulate((squared_limits + cumulative_gains)[::-1])[::-1] - cumulative_gains
    speeds: Array = np.sqrt(np.maximum(np.minimum(forward_pass, backward_pass), 0.0))
    return speeds


class _HermiteSpline:
    """This is a cubic Hermite spline from distance along the path to joint angles, which it clamps to limits.

    SciPy has one too, but importing it takes longer than running a whole episode.
    """

    def __init__(self, distances: Array, knots: Array, low: Array, high: Array) -> None:
        self._distances = distances
        self._knots = knots
        self._low = low
        self._high = high
        self._spacing = _differences(distances)
        spacing = self._spacing[:, None]
        chord_slopes = _differences(knots) / spacing

        # The slope at each knot is that of the parabola through it and its neighbours.
        inner_slopes = chord_slopes
        if len(knots) > 2:
            before = spacing[:-1]
            after = spacing[1:]
            inner_slopes = (chord_slopes[:-1] * after + chord_slopes[1:] * before) / (before + after)
        first_slope = 2 * chord_slopes[:1] - inner_slopes[:1]
        last_slope = 2 * chord_slopes[-1:] - inner_slopes[-1:]
        slopes = np.concatenate((first_slope, inner_slopes[: len(knots) - 2], last_slope))

        # Each piece is its chord plus a cubic, which is set by how the tangents at its ends differ from the chord.
        self._chords = chord_slopes * spacing
        self._start_deviations = slopes[:-1] * spacing - self._chords
        self._end_deviations = slopes[1:] * spacing - self._chords

    def __call__(self, distances: Array) -> Array:
        """Return one row of joint angles for each distance."""
        pieces = self._distances[1:-1].searchsorted(distances)
        fraction = ((distances - self._distances[pieces]) / self._spacing[pieces])[:, None]
        remainder = 1 - fraction
        cubic = remainder * (remainder * self._start_deviations[pieces] - fraction * self._end_deviations[pieces])
        joints: Array = np.maximum(self._knots[pieces] + fraction * (self._chords[pieces] + cubic), self._low)
        np.minimum(joints, self._high, out=joints)
        return joints
