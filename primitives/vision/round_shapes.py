"""This module recognises what is round when seen from above, such as a plate, a mug or a can, and finds its axis.

The convex hull of such a thing's points follows its widest circle wherever that shows. So an arc of the hull gives the
axis, even if a handle sticks out, or if the picture's edge or another object hides the rest. Lengths are in metres.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from capgym.robots.pose import Array

HULL_SAMPLES = 72
"""The hull is sampled at this many places, evenly along its length."""
TRIAL_SPANS = (8, 13, 20)
"""Circles are tried through three samples that are each of these numbers of samples apart."""
MIN_ARC = math.radians(110)
"""The hull must follow the circle without a break for this angle."""
MIN_AREA_PIXELS = 60
"""A hull of fewer pixels than this is too coarse to tell a circle from a square."""
MIN_INSIDE_SHARE = 0.7
"""This share of the points must lie within the circle. The rest may be a handle."""
SQUARE_FILL = 0.93
"""A hull that fills this share of its least rectangle is not round. A circle fills 0.79."""
SIDE_SINE = 0.8
"""A point is on a side if the level part of its normal is longer than this."""
MIN_SIDE_POINTS = 15
MAX_ERROR_SHARE = 0.6
"""The arc must be nearer to the circle than this share of its distance from that rectangle."""


@dataclass(frozen=True, eq=False)
class RoundShape:
    """This is the widest circle of something round: the x and y of its upright axis, and its radius."""

    axis: Array
    radius: float


def find_round_shape(hull: Array, points: Array, normals: Array, spacing: float, noise: float) -> RoundShape | None:
    """Return the circle that something's outline follows as seen from above, or None if it is not round.

    Args:
        hull: The corners of its convex hull as seen from above, as float32.
        points: A sample of its points.
        normals: The normals at those.
        spacing: The width that one pixel covers there.
        noise: The standard deviation of a point's error.
    """
    rectangle = cv2.minAreaRect(hull)
    area = cv2.contourArea(hull)
    if area < MIN_AREA_PIXELS * spacing**2 or area > SQUARE_FILL * math.prod(rectangle[1]):
        return None

    samples, step = _even_samples(hull.astype(np.float64))
    tolerance = 0.0005 + 0.4 * spacing + 2 * noise
    centres, radii = _trial_circles(samples)
    errors = abs(np.linalg.norm(samples - centres[:, None], axis=2) - radii[:, None])
    # A huge circle would follow any straight edge.
    scores = (1 - errors / tolerance).clip(min=0).sum(axis=1) * (radii < max(rectangle[1]))
    on_arc = errors[scores.argmax()] < tolerance
    for _ in range(2):
        if np.count_nonzero(on_arc) < 3:
            return None
        centre, radius = _fit_circle(samples[on_arc])
        circle_errors = abs(np.linalg.norm(samples - centre, axis=1) - radius)
        on_arc = circle_errors < tolerance

    if _longest_run(on_arc) * step < MIN_ARC * radius:
        return None
    is_inside = np.linalg.norm(points[:, :2] - centre, axis=1) < radius + 2 * tolerance
    if is_inside.mean() < MIN_INSIDE_SHARE:
        return None
    if circle_errors[on_arc].mean() > MAX_ERROR_SHARE * _distances_to_rectangle(samples[on_arc], rectangle).mean():
        return None
    if _sides_are_flat(points[:, :2] - centre, normals):
        return None
    return RoundShape(centre, radius)


def _sides_are_flat(offsets: Array, normals: Array) -> bool:
    """Return whether the sides face in a box's four directions rather than away from the circle's centre.

    Noise rounds the corners of a small box, so that its outline alone may pass for a circle.
    """
    is_side = np.hypot(normals[:, 0], normals[:, 1]) > SIDE_SINE
    if np.count_nonzero(is_side) < MIN_SIDE_POINTS:
        return False
    headings = np.arctan2(normals[is_side, 1], normals[is_side, 0])
    bearings = np.arctan2(offsets[is_side, 1], offsets[is_side, 0])
    # Four times an angle is the same for all of a box's faces, and for a round wall's inside and outside.
    return bool(abs(np.exp(4j * headings).mean()) > np.cos(4 * (headings - bearings)).mean())


def _even_samples(hull: Array) -> tuple[Array, float]:
    """Return `HULL_SAMPLES` points along a closed polygon, and the distance from each to the next."""
    corners = np.vstack([hull, hull[:1]])
    distances = np.concatenate([[0.0], np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum()])
    places, step = np.linspace(0, distances[-1], HULL_SAMPLES, endpoint=False, retstep=True)
    return np.column_stack([np.interp(places, distances, coordinates) for coordinates in corners.T]), float(step)


def _trial_circles(samples: Array) -> tuple[Array, Array]:
    """Return the centres and radii of circles through triples of the samples."""
    middles = np.tile(np.arange(0, len(samples), 2), len(TRIAL_SPANS))
    spans = np.repeat(TRIAL_SPANS, len(samples) // 2)
    before = samples[middles - spans] - samples[middles]
    after = samples[(middles + spans) % len(samples)] - samples[middles]
    twice_area = before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]
    twice_area[abs(twice_area) < 1e-12] = 1e-12
    # This is the usual formula for the circumcentre of a triangle that has a corner at the origin.
    turned = (before**2).sum(axis=1, keepdims=True) * after - (after**2).sum(axis=1, keepdims=True) * before
    offsets = turned[:, ::-1] * (1, -1) / (2 * twice_area[:, None])
    return samples[middles] + offsets, np.linalg.norm(offsets, axis=1)


def _fit_circle(points: Array) -> tuple[Array, float]:
    """Return the centre and the radius of the least-squares circle through points in the plane."""
    design = np.column_stack([2 * points, np.ones(len(points))])
    centre = np.linalg.lstsq(design, (points**2).sum(axis=1))[0][:2]
    return centre, float(np.linalg.norm(points - centre, axis=1).mean())


def _longest_run(flags: Array) -> int:
    """Return the most true flags that follow each other round a ring."""
    breaks = np.flatnonzero(~flags)
    if not len(breaks):
        return len(flags)
    return int(np.diff(breaks, append=breaks[0] + len(flags)).max()) - 1


def _distances_to_rectangle(points: Array, rectangle: cv2.typing.RotatedRect) -> Array:
    """Return how far each of the points inside a rectangle is from its nearest side."""
    centre, sides, degrees = rectangle
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    local = (points - centre) @ np.array([[cos, -sin], [sin, cos]])
    return np.asarray((np.divide(sides, 2) - abs(local)).min(axis=1))
