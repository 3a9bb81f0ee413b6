"""The surface that objects stand on, and how noisy the depth is, measured on that surface."""

from dataclasses import dataclass

import numpy as np

from capgym.robots.camera import Frame
from capgym.robots.pose import Array, unit
from capgym.robots.rig import Workspace

SAMPLES_A_SIDE = 48
LEVEL_STEP = 0.01
SEARCH = 0.03
"""Metres around the table's stated height, which covers a camera's calibration error."""
MIN_SAMPLES = 40
MAX_SLOPE = 0.1
SIGMAS_PER_MEDIAN = 1.4826


@dataclass(frozen=True, eq=False)
class Support:
    normal: Array
    offset: float
    noise: float
    """The standard deviation of depth at 1 m. It grows with the square of the depth."""

    def height_of(self, point: Array) -> float:
        return float(point @ self.normal) - self.offset

    def z_at(self, x: float, y: float) -> float:
        return float((self.offset - self.normal[0] * x - self.normal[1] * y) / self.normal[2])


def inside(points: Array, workspace: Workspace) -> Array:
    return np.asarray(((points >= workspace.low) & (points <= workspace.high)).all(axis=-1))


def find_support(frame: Frame, workspace: Workspace) -> Support:
    """The most common level in the workspace, refined to a plane."""
    points = frame.points(stride=max(frame.intrinsics.width // SAMPLES_A_SIDE, 1))
    points = points[inside(points, workspace)]
    if workspace.table is not None:
        points = points[abs(points[:, 2] - workspace.table) < SEARCH]
    fallback = Support(np.array([0.0, 0.0, 1.0]), workspace.table or 0.0, 0.0)
    if len(points) < MIN_SAMPLES:
        return fallback

    levels = np.rint((points[:, 2] - workspace.low[2]) / LEVEL_STEP).astype(np.intp)
    errors = points[:, 2] - (np.bincount(levels).argmax() * LEVEL_STEP + workspace.low[2])
    design = np.column_stack([points[:, :2], np.ones(len(points))])
    tolerance = LEVEL_STEP
    for _ in range(3):
        close = abs(errors) < tolerance
        rows = design[close]
        plane = np.linalg.solve(rows.T @ rows + np.diag([1e-6, 1e-6, 1e-12]), rows.T @ points[close, 2])
        errors = points[:, 2] - design @ plane
        tolerance = 3 * SIGMAS_PER_MEDIAN * median(abs(errors[close])) + 1e-4
    if max(abs(plane[:2])) > MAX_SLOPE:
        return fallback

    # An error in depth moves a point along its ray, and only part of that is height.
    rays = points - frame.pose.position
    scale = abs(rays[:, 2]) * (rays @ frame.pose.rotation[:, 2])
    noise = SIGMAS_PER_MEDIAN * median(abs(errors) / np.maximum(scale, 1e-3))
    normal = unit((-plane[0], -plane[1], 1.0))
    return Support(normal, float(plane[2] * normal[2]), noise)


def quantile(values: Array, share: float) -> float:
    """The nearest sample. On a few hundred values numpy's own spends ten times as long on checks."""
    rank = round(share * (len(values) - 1))
    return float(np.partition(values, rank)[rank])


def median(values: Array) -> float:
    return quantile(values, 0.5)
