"""This module fits the support plane (the table's top) to a depth image, and measures the depth noise on it."""

from dataclasses import dataclass

import numpy as np

from capgym.robots.camera import Frame
from capgym.robots.pose import Array, unit
from capgym.robots.rig import Workspace

SAMPLES_PER_ROW = 48
"""The plane is fitted to a grid of pixels that has about this many across the image."""
MIN_SAMPLES = 40
HEIGHT_BIN = 0.01
"""The search for the commonest height sorts the points into bins of this many metres."""
TABLE_SEARCH_DISTANCE = 0.03
"""The table is looked for within this many metres of its stated height, which covers a camera's calibration error."""
PLANE_FITS = 3
"""The plane is fitted this many times, each time to the inliers of the last."""
MAX_SLOPE = 0.1
"""A plane that rises by more than this many metres in a metre is not the table."""
SIGMAS_PER_MEDIAN = 1.4826
"""The standard deviation of a normal distribution is this many times its median absolute error."""
NEGLIGIBLE_NOISE = 1e-4
"""Depth whose noise at 1 m is no more than this many metres is taken to be exact."""


@dataclass(frozen=True, eq=False)
class SupportPlane:
    """This is the plane that objects stand on: the base-frame points for which `point @ normal == offset`.

    Attributes:
        normal: The plane's unit normal, which points upwards.
        offset: Its distance from the origin along that normal, in metres.
        noise: The standard deviation of the camera's depth at 1 m, in metres. It grows with the square of the depth.
    """

    normal: Array
    offset: float
    noise: float

    def height_of(self, point: Array) -> float:
        """Return how many metres a point lies above the plane."""
        return float(point @ self.normal) - self.offset

    def z_at(self, x: float, y: float) -> float:
        """Return the plane's z at this x and y."""
        return float((self.offset - self.normal[0] * x - self.normal[1] * y) / self.normal[2])


def find_support(frame: Frame, workspace: Workspace) -> SupportPlane:
    """Return the plane through the commonest height that is seen in the workspace.

    If too little of it shows, or it slopes too much, return a level plane at the table's stated height.
    That height is `workspace.table`, or 0 if it is None.
    """
    stride = max(frame.intrinsics.width // SAMPLES_PER_ROW, 1)
    points = frame.points(stride=stride)
    points = points[((points >= workspace.low) & (points <= workspace.high)).all(axis=-1)]
    if workspace.table is not None:
        points = points[abs(points[:, 2] - workspace.table) < TABLE_SEARCH_DISTANCE]
    if len(points) < MIN_SAMPLES:
        return _stated_plane(frame, workspace, stride)

    bins = np.rint((points[:, 2] - workspace.low[2]) / HEIGHT_BIN).astype(np.intp)
    commonest_height = np.bincount(bins).argmax() * HEIGHT_BIN + workspace.low[2]
    coefficients, height_errors = _fit_heights(points, commonest_height)
    x_slope, y_slope, height_at_origin = coefficients
    if max(abs(x_slope), abs(y_slope)) > MAX_SLOPE:
        return _stated_plane(frame, workspace, stride)

    # An error in depth is noise * depth², and moves a point along its ray, which rises by ray_z / depth for each metre
    # of depth. So the error in height is noise * ray_z * depth.
    rays = points - frame.pose.position
    depths = rays @ frame.pose.rotation[:, 2]
    height_error_per_noise = abs(rays[:, 2]) * depths
    noise = SIGMAS_PER_MEDIAN * median(abs(height_errors) / np.maximum(height_error_per_noise, 1e-3))
    normal = unit((-x_slope, -y_slope, 1.0))
    return SupportPlane(normal, float(height_at_origin * normal[2]), noise)


def plane_through(points: Array, noise: float) -> SupportPlane:
    """Return the nearly level plane that most of the points lie in."""
    (x_slope, y_slope, height_at_origin), _ = _fit_heights(points, median(points[:, 2]))
    normal = unit((-x_slope, -y_slope, 1.0))
    return SupportPlane(normal, float(height_at_origin * normal[2]), noise)


def _stated_plane(frame: Frame, workspace: Workspace, stride: int) -> SupportPlane:
    """Return the table as it is stated, with the noise that shows on whatever flat surfaces are in view."""
    # On a plane, the inverse of the depth is linear across the picture.
    bends = abs(np.diff(1 / frame.depth[::stride, :: max(stride // 2, 1)], n=2, axis=1))
    bends = bends[np.isfinite(bends)]
    # A quartile still falls on a flat surface if most are curved. This factor turns it into a standard deviation.
    noise = 1.3 * quantile(bends, 0.25) if len(bends) else 0.0
    return SupportPlane(np.array([0.0, 0.0, 1.0]), workspace.table or 0.0, noise)


def _fit_heights(points: Array, initial_height: float) -> tuple[Array, Array]:
    """Fit z = a x + b y + c by least squares without the outliers. Return (a, b, c), and each point's error in z."""
    errors = points[:, 2] - initial_height
    design = np.column_stack([points[:, :2], np.ones(len(points))])
    # This keeps the equations solvable if the inliers lie on one line.
    regulariser = np.diag([1e-6, 1e-6, 1e-12])
    tolerance = HEIGHT_BIN
    for _ in range(PLANE_FITS):
        is_inlier = abs(errors) < tolerance
        rows = design[is_inlier]
        coefficients = np.linalg.solve(rows.T @ rows + regulariser, rows.T @ points[is_inlier, 2])
        errors = points[:, 2] - design @ coefficients
        # Allow three standard deviations, and a little more so that exact depth keeps its inliers.
        tolerance = 3 * SIGMAS_PER_MEDIAN * median(abs(errors[is_inlier])) + 1e-4
    return coefficients, errors


def quantile(values: Array, share: float) -> float:
    """Return the sample nearest to a quantile.

    On a few hundred values, `np.quantile` spends ten times as long on its checks.
    """
    rank = round(share * (len(values) - 1))
    return float(np.partition(values, rank)[rank])


def median(values: Array) -> float:
    """Return the middle sample, or one of the two middle ones."""
    return quantile(values, 0.5)
