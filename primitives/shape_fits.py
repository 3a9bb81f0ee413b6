"""This module fits boxes, planes, circles and surface normals to points, which are N x 3 arrays in metres.

The points are in the robot's base frame, with z up. A box's sides are given along the x, y and z axes of its pose.
A level box is one that is turned only about z, so that its top is horizontal. A footprint is the points' x and y.
"""

import math

import cv2
import numpy as np

from capgym.errors import InputError
from capgym.robots.pose import Array, Pose, about_z, from_matrix, norm, unit

SEARCH_POINTS = 2000
"""A search looks at no more than this many points. The final fit uses all of them."""
BOX_SEARCH_POINTS = 10_000
"""The axis of a tilted box is chosen by fitting boxes to this many points."""
HULL_FACES = 24
"""A tilted box is tried against this many of the largest faces of the points' convex hull."""
SIDE_POINTS = 150
"""A footprint's outline is its convex hull and this many points from the object's sides."""
TOP_BAND = 0.004
"""Points within this many metres of the highest belong to the top, and not to a side."""
YAW_SEARCH_RANGES = (math.pi / 4, math.radians(3.5))
"""A footprint's yaw is searched for coarsely and then finely, by this many radians to each side of the best so far."""
YAW_SEARCH_STEPS = 19
RANSAC_TRIALS = 200
PLANE_REFINEMENTS = 2
CIRCLE_REFINEMENTS = 10
NORMALS_BATCH = 2000
"""Normals are computed for this many points at a time, which bounds the memory that is used."""
WALL_NORMAL_Z = 0.2
"""A plane is taken for a wall if its unit normal's vertical part is no larger than this."""


def subsample(points: Array, max_count: int) -> Array:
    """Return at most `max_count` rows, taken at an even stride."""
    stride = max(math.ceil(len(points) / max_count), 1)
    return points[::stride]


def tool_frame(direction: Array) -> Pose:
    """Return the orientation of a hand whose z axis is the unit `direction`, and whose y axis is horizontal.

    The fingers close along that y axis.
    """
    y_axis = np.array([-direction[1], direction[0], 0.0])
    if norm(y_axis) <= 1e-3:
        # The hand points straight up or down, where any y axis is horizontal, so take the one nearest to the base's.
        y_axis = np.array([0.0, 1.0, 0.0]) - direction * direction[1]
    y_axis = unit(y_axis)
    rotation = np.column_stack([np.cross(y_axis, direction), y_axis, direction])
    return Pose.of(quaternion=from_matrix(rotation))


def footprint_yaw(points: Array) -> float:
    """Return the yaw, within ±π/4, of the rectangle whose edges lie closest to the points' outline from above.

    The rectangle of least area would not do. Two visible sides make an L, which a diagonal rectangle covers as tightly.
    """
    footprint = (points[:, :2] - points[0, :2]).astype(np.float32)
    side_points = footprint[points[:, 2] < points[:, 2].max() - TOP_BAND]
    outline = np.concatenate([cv2.convexHull(footprint)[:, 0], subsample(side_points, SIDE_POINTS)])
    x, y = outline.T
    best_yaw = 0.0
    for search_range in YAW_SEARCH_RANGES:
        yaws = (best_yaw + np.linspace(-search_range, search_range, YAW_SEARCH_STEPS)).astype(np.float32)
        cos = np.cos(yaws)[:, None]
        sin = np.sin(yaws)[:, None]
        # The array's axes are the rectangle's axis, the yaw and the point.
        local = np.stack([x * cos + y * sin, y * cos - x * sin])
        gaps = np.minimum(local - local.min(axis=2, keepdims=True), local.max(axis=2, keepdims=True) - local)
        gaps_to_nearest_edge = gaps.min(axis=0)
        best_yaw = float(yaws[gaps_to_nearest_edge.sum(axis=1).argmin()])
    return (best_yaw + math.pi / 4) % (math.pi / 2) - math.pi / 4


def level_box(points: Array) -> tuple[Pose, Array]:
    """Return the pose of the centre, and the sides, of the level box around the points."""
    frame = Pose.of(quaternion=about_z(footprint_yaw(points)))
    local = points @ frame.rotation
    low = local.min(axis=0)
    high = local.max(axis=0)
    return Pose(frame.apply((low + high) / 2), frame.quaternion), high - low


def fit_box(points: Array, upright: bool) -> tuple[Pose, Array]:
    """Return the pose of the centre, and the sides, of the box around the points. It is level if `upright`."""
    if upright:
        return level_box(points)
    search_points = subsample(points, BOX_SEARCH_POINTS)
    scored_points = subsample(points, SEARCH_POINTS)

    def mean_gap_to_faces(axis: Array) -> float:
        frame, size = _box_with_axis(search_points, axis)
        gaps = size / 2 - abs(frame.inverse().apply(scored_points))
        return float(gaps.min(axis=1).mean())

    # As with a footprint, the best box is the one whose faces lie closest to the points.
    best_axis = min(_candidate_box_axes(points), key=mean_gap_to_faces)
    return _box_with_axis(points, best_axis)


def _candidate_box_axes(points: Array) -> list[Array]:
    """Return the principal axes, and the normals of the hull's larger faces, against one of which a box lies flat."""
    from scipy.spatial import ConvexHull, QhullError

    axes = list(_principal_axes(points))
    try:
        hull = ConvexHull(subsample(points, SEARCH_POINTS))
    except QhullError:
        # Points in one plane have no hull.
        return axes
    corners = hull.points[hull.simplices]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    largest_faces = np.argsort(-areas)[:HULL_FACES]
    return axes + list(hull.equations[largest_faces, :3])


def _box_with_axis(points: Array, axis: Array) -> tuple[Pose, Array]:
    """Return the box around the points that has two faces at right angles to `axis`."""
    if axis[2] < 0:
        axis = -axis
    tilt = tool_frame(axis)
    frame, size = level_box(points @ tilt.rotation)
    return tilt @ frame, size


def fit_plane(points: Array, tolerance: float) -> tuple[Array, Array, Array]:
    """Find the plane that most points lie within `tolerance` metres of, by RANSAC and then least squares.

    Returns:
        A point on the plane, its unit normal, and for each of the points whether it is an inlier.
    """
    centre, normal = _ransac_plane(subsample(points, SEARCH_POINTS), tolerance)
    for _ in range(PLANE_REFINEMENTS):
        inliers = points[abs((points - centre) @ normal) <= tolerance]
        if len(inliers) >= 3:
            centre = inliers.mean(axis=0)
            normal = _principal_axes(inliers)[2]
    is_inlier = abs((points - centre) @ normal) <= tolerance
    return centre, _oriented_normal(normal, centre), is_inlier


def _ransac_plane(points: Array, tolerance: float) -> tuple[Array, Array]:
    """Return a point and the normal of the best plane through three random points. The seed is fixed, so it repeats."""
    triangles = points[np.random.default_rng(0).integers(len(points), size=(RANSAC_TRIALS, 3))]
    cross_products = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    lengths = np.linalg.norm(cross_products, axis=1)
    has_area = lengths > 1e-12
    if not has_area.any():
        raise InputError("points lie on one line, so no plane is defined.")
    plane_normals = cross_products[has_area] / lengths[has_area, None]
    origins = triangles[has_area, 0]
    distances = abs(points @ plane_normals.T - (origins * plane_normals).sum(axis=1))
    best = (distances < tolerance).sum(axis=0).argmax()
    return origins[best], plane_normals[best]


def fit_circle(points: Array) -> tuple[Array, Array, float, float]:
    """Return the centre, the unit normal, the radius and the RMS error of the circle through the points.

    An algebraic fit in the points' plane gives the first guess. Gauss-Newton steps on the true distances then refine
    it, which a short arc needs.
    """
    centroid = points.mean(axis=0)
    axes = _principal_axes(points)
    in_plane = (points - centroid) @ axes[:2].T
    if np.ptp(in_plane[:, 1]) <= 1e-6 * max(np.ptp(in_plane[:, 0]), 1e-3):
        raise InputError("points lie on one line, so no circle is defined.")
    ones = np.ones((len(in_plane), 1))
    # A circle's points satisfy |p|² = 2 p·centre + constant, which is linear in the centre.
    centre = np.linalg.lstsq(np.hstack([2 * in_plane, ones]), (in_plane**2).sum(axis=1))[0][:2]
    for _ in range(CIRCLE_REFINEMENTS):
        distances = np.maximum(np.linalg.norm(in_plane - centre, axis=1), 1e-12)
        jacobian = np.hstack([(in_plane - centre) / distances[:, None], ones])
        centre = centre + np.linalg.lstsq(jacobian, distances)[0][:2]
    position = centroid + centre @ axes[:2]
    radii = np.linalg.norm(in_plane - centre, axis=1)
    error = math.hypot(radii.std(), (points @ axes[2]).std())
    return position, _oriented_normal(axes[2], position), float(radii.mean()), error


def normals(points: Array, neighbors: int, viewpoint: Array) -> Array:
    """Return the unit normal at each point, from a plane through its nearest `neighbors`, facing the viewpoint."""
    from scipy.spatial import KDTree

    # Repeated points say nothing more, and they make the search take quadratic time.
    distinct_points = np.unique(points, axis=0)
    ranks = range(1, min(neighbors, len(distinct_points)) + 1)
    _, neighbor_indices = KDTree(distinct_points).query(points, k=ranks)
    directions = np.empty_like(points)
    for start in range(0, len(points), NORMALS_BATCH):
        batch = slice(start, start + NORMALS_BATCH)
        patches = distinct_points[neighbor_indices[batch]]
        patches -= patches.mean(axis=1, keepdims=True)
        # The first eigenvector of a patch's scatter matrix is the direction in which it spreads least.
        _, eigenvectors = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)
        directions[batch] = eigenvectors[:, :, 0]
    faces_away = (directions * (viewpoint - points)).sum(axis=1, keepdims=True) < 0
    return np.where(faces_away, -directions, directions)


def _principal_axes(points: Array) -> Array:
    """Return the points' principal axes as rows, from the longest spread to the shortest."""
    centred = points - points.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(centred.T @ centred)
    axes: Array = eigenvectors.T[::-1]
    return axes


def _oriented_normal(normal: Array, position: Array) -> Array:
    """Return the normal or its opposite, whichever points upwards or, for a wall, towards the robot's base."""
    is_wall = abs(normal[2]) <= WALL_NORMAL_Z
    agreement = -(normal @ position) if is_wall else normal[2]
    return normal if agreement >= 0 else -normal
