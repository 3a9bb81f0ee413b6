"""Laying one point cloud onto another, with Open3D's ICP."""

import math

import numpy as np

from capgym.errors import MissingExtraError
from capgym.primitives.shape_fits import thinned
from capgym.robots.pose import Array, about_z, to_matrix

MAX_POINTS = 3000
START_YAWS = 8


def register(source: Array, target: Array, tolerance: float) -> tuple[Array, float, float]:
    """The transform, the share of source points that it matches, and their RMS error.

    ICP only finds the nearest fit, so it starts from the clouds as they lie and from several turns about z.
    """
    try:
        import open3d
    except ImportError as error:
        raise MissingExtraError("open3d", error) from error

    icp = open3d.pipelines.registration
    moving, fixed = (
        open3d.geometry.PointCloud(open3d.utility.Vector3dVector(np.unique(points, axis=0)))
        for points in (thinned(source, MAX_POINTS), thinned(target, 10 * MAX_POINTS))
    )
    starts = [np.eye(4)]
    for yaw in np.linspace(0, 2 * math.pi, START_YAWS, endpoint=False):
        start = np.eye(4)
        start[:3, :3] = to_matrix(about_z(yaw))
        start[:3, 3] = target.mean(axis=0) - start[:3, :3] @ source.mean(axis=0)
        starts.append(start)

    widest = max(float(np.ptp(source, axis=0).max()) / 4, tolerance)
    fits = []
    for transform in starts:
        for distance in np.geomspace(widest, tolerance, 3):
            fit = icp.registration_icp(moving, fixed, distance, transform)
            transform = fit.transformation
        fits.append(fit)
    # Rounded, so that of a symmetric object's equal fits the first, which turns least, is taken.
    best = max(fits, key=lambda fit: round(fit.fitness * (1 - fit.inlier_rmse / tolerance), 2))
    return np.array(best.transformation), float(best.fitness), float(best.inlier_rmse)
