"""This module aligns one point cloud with another, by Open3D's iterative closest point (ICP) method."""

import math

import numpy as np

from capgym.errors import MissingExtraError
from capgym.primitives.shape_fits import subsample
from capgym.robots.pose import Array, about_z, to_matrix

MAX_SOURCE_POINTS = 3000
MAX_TARGET_POINTS = 30_000
INITIAL_YAWS = 8
"""ICP finds only the nearest fit, so it is started from this many turns about z, and from the clouds as they lie."""
REFINEMENT_STAGES = 3
"""From each start, ICP runs this many times, and pairs only nearer points each time."""


def register(source: Array, target: Array, tolerance: float) -> tuple[Array, float, float]:
    """Find the rigid transform that lays the N x 3 `source` points onto the `target` points.

    Returns:
        The 4 x 4 transform, the share of source points that it brings within `tolerance` metres of a target point, and
        the RMS error of those in metres. Both figures are measured on subsamples of large clouds.
    """
    try:
        import open3d
    except ImportError as error:
        raise MissingExtraError("open3d", error) from error

    def to_cloud(points: Array, max_points: int) -> "open3d.geometry.PointCloud":
        distinct_points = np.unique(subsample(points, max_points), axis=0)
        return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(distinct_points))

    source_cloud = to_cloud(source, MAX_SOURCE_POINTS)
    target_cloud = to_cloud(target, MAX_TARGET_POINTS)
    source_extent = float(np.ptp(source, axis=0).max())
    first_pairing_distance = max(source_extent / 4, tolerance)
    fits = []
    for transform in _initial_transforms(source, target):
        for pairing_distance in np.geomspace(first_pairing_distance, tolerance, REFINEMENT_STAGES):
            fit = open3d.pipelines.registration.registration_icp(
                source_cloud, target_cloud, pairing_distance, transform
            )
            transform = fit.transformation
        fits.append(fit)
    # A fit scores by the share of points that match, and by how closely they do. The score is rounded so that a
    # symmetric object's equal fits tie. The first of them is then taken, and the first starts have no turn.
    best = max(fits, key=lambda fit: round(fit.fitness * (1 - fit.inlier_rmse / tolerance), 2))
    return np.array(best.transformation), float(best.fitness), float(best.inlier_rmse)


def _initial_transforms(source: Array, target: Array) -> list[Array]:
    """Return the identity, and then evenly spaced turns about z that bring the two centroids together."""
    transforms = [np.eye(4)]
    for yaw in np.linspace(0, 2 * math.pi, INITIAL_YAWS, endpoint=False):
        transform = np.eye(4)
        transform[:3, :3] = to_matrix(about_z(yaw))
        transform[:3, 3] = target.mean(axis=0) - transform[:3, :3] @ source.mean(axis=0)
        transforms.append(transform)
    return transforms
