"""Fitting boxes, planes, circles and normals to points."""

import math

import cv2
import numpy as np

from capgym.errors import InputError
from capgym.robots.pose import Array, Pose, about_z, from_matrix, norm, unit

PLANE_TRIALS = 200
SAMPLE = 2000
"""Points that a search looks at. The final fit uses all of them."""
BOX_SAMPLE = 10_000
"""Points from which a tilted box's axis is chosen."""
OUTLINE_SAMPLE = 150
TOP_BAND = 0.004
"""Metres below the highest point within which points belong to the top and not to a side."""
HULL_FACES = 24


def thinned(points: Array, count: int) -> Array:
    return points[:: -(-len(points) // count) or 1]


def tool_frame(direction: Array) -> Pose:
    """The tool's orientation when it points along `direction` with its fingers closing horizontally."""
    across = np.array([-direction[1], direction[0], 0.0])
    across = unit(across) if norm(across) > 1e-3 else unit(np.array([0.0, 1.0, 0.0]) - direction * direction[1])
    return Pose.of(quaternion=from_matrix(np.column_stack([np.cross(across, direction), across, direction])))


def footprint_yaw(points: Array) -> float:
    """The turn, within ±45°, of the rectangle whose edges the points' outline hugs most closely.

    Smallest area is no guide: two visible sides make an L, which a diagonal rectangle covers as tightly.
    """
    flat = (points[:, :2] - points[0, :2]).astype(np.float32)
    sides = flat[points[:, 2] < points[:, 2].max() - TOP_BAND]
    outline = np.concatenate([cv2.convexHull(flat)[:, 0], thinned(sides, OUTLINE_SAMPLE)])
    best = 0.0
    for reach in (math.pi / 4, math.radians(3.5)):
        angles = (best + np.linspace(-reach, reach, 19)).astype(np.float32)
        cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
        local = np.stack([outline[:, 0] * cos + outline[:, 1] * sin, outline[:, 1] * cos - outline[:, 0] * sin])
        gaps = np.minimum(local - local.min(axis=2, keepdims=True), local.max(axis=2, keepdims=True) - local)
        best = float(angles[gaps.min(axis=0).sum(axis=1).argmin()])
    return (best + math.pi / 4) % (math.pi / 2) - math.pi / 4


def level_box(points: Array) -> tuple[Pose, Array]:
    frame = Pose.of(quaternion=about_z(footprint_yaw(points)))
    local = points @ frame.rotation
    low, high = local.min(axis=0), local.max(axis=0)
    return Pose(frame.apply((low + high) / 2), frame.quaternion), high - low


def fit_box(points: Array, upright: bool) -> tuple[Pose, Array]:
    if upright:
        return level_box(points)
    from scipy.spatial import ConvexHull, QhullError

    # The box lies flat against one of the hull's larger faces. As in a footprint, the best hugs the points.
    axes = list(_principal_axes(points))
    try:
        hull = ConvexHull(thinned(points, SAMPLE))
        corners = hull.points[hull.simplices]
        areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
        axes += list(hull.equations[np.argsort(-areas)[:HULL_FACES], :3])
    except QhullError:
        pass
    searched, sample = thinned(points, BOX_SAMPLE), thinned(points, SAMPLE)

    def mean_gap(axis: Array) -> float:
        frame, size = _box_across(searched, axis)
        return float((size / 2 - abs(frame.inverse().apply(sample))).min(axis=1).mean())

    return _box_across(points, min(axes, key=mean_gap))


def _box_across(points: Array, axis: Array) -> tuple[Pose, Array]:
    """The box around the points that has two faces across `axis`."""
    tilt = tool_frame(axis if axis[2] >= 0 else -axis)
    frame, size = level_box(points @ tilt.rotation)
    return tilt @ frame, size


def fit_plane(points: Array, tolerance: float) -> tuple[Array, Array, Array]:
    """A point on the dominant plane, its normal and its inliers: RANSAC, then least squares."""
    sample = thinned(points, SAMPLE)
    triples = sample[np.random.default_rng(0).integers(len(sample), size=(PLANE_TRIALS, 3))]
    crosses = np.cross(triples[:, 1] - triples[:, 0], triples[:, 2] - triples[:, 0])
    lengths = np.linalg.norm(crosses, axis=1)
    if not (usable := lengths > 1e-12).any():
        raise InputError("points lie on one line, so no plane is defined.")
    directions, origins = crosses[usable] / lengths[usable, None], triples[usable, 0]
    best = (abs(sample @ directions.T - (origins * directions).sum(axis=1)) < tolerance).sum(axis=0).argmax()
    centre, normal = origins[best], directions[best]
    for _ in range(2):
        inliers = abs((points - centre) @ normal) <= tolerance
        if inliers.sum() >= 3:
            centre, normal = points[inliers].mean(axis=0), _principal_axes(points[inliers])[2]
    return centre, _facing(normal, centre), abs((points - centre) @ normal) <= tolerance


def fit_circle(points: Array) -> tuple[Array, Array, float, float]:
    """Centre, normal, radius and RMS error: an algebraic fit, refined on true distances, which short arcs need."""
    mean, axes = points.mean(axis=0), _principal_axes(points)
    flat = (points - mean) @ axes[:2].T
    if np.ptp(flat[:, 1]) <= 1e-6 * max(np.ptp(flat[:, 0]), 1e-3):
        raise InputError("points lie on one line, so no circle is defined.")
    ones = np.ones((len(flat), 1))
    centre = np.linalg.lstsq(np.hstack([2 * flat, ones]), (flat**2).sum(axis=1))[0][:2]
    for _ in range(10):
        distances = np.maximum(np.linalg.norm(flat - centre, axis=1), 1e-12)
        slopes = np.hstack([(flat - centre) / distances[:, None], ones])
        centre = centre + np.linalg.lstsq(slopes, distances)[0][:2]
    position = mean + centre @ axes[:2]
    radii = np.linalg.norm(flat - centre, axis=1)
    return position, _facing(axes[2], position), float(radii.mean()), math.hypot(radii.std(), (points @ axes[2]).std())


def normals(points: Array, neighbors: int, viewpoint: Array) -> Array:
    from scipy.spatial import KDTree

    # Repeated points say nothing more, and they make the search take quadratic time.
    distinct = np.unique(points, axis=0)
    nearest = KDTree(distinct).query(points, k=range(1, min(neighbors, len(distinct)) + 1))[1]
    found = np.empty_like(points)
    for start in range(0, len(points), SAMPLE):
        patches = distinct[nearest[start : start + SAMPLE]]
        patches -= patches.mean(axis=1, keepdims=True)
        found[start : start + SAMPLE] = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)[1][:, :, 0]
    return np.where((found * (viewpoint - points)).sum(axis=1, keepdims=True) < 0, -found, found)


def _principal_axes(points: Array) -> Array:
    """As rows, from the longest spread to the shortest."""
    centred = points - points.mean(axis=0)
    axes: Array = np.linalg.eigh(centred.T @ centred)[1].T[::-1]
    return axes


def _facing(normal: Array, position: Array) -> Array:
    outwards = normal[2] if abs(normal[2]) > 0.2 else -(normal @ position)
    return normal if outwards >= 0 else -normal
