"""This module finds the box, cylinder, bowl, ball or disc that stands on the table and has a given silhouette.

The silhouette's lower edge lies on the table, which fixes how far away it is. The rest of its outline then gives the
solid's size. One view cannot always tell depth from height, so even sides are preferred, and what remains in doubt is
reported as the fit's error. Outlines are compared by how far they reach in each of many directions, in pixels.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capgym.primitives.vision.bounding_boxes import BoundingBox
from capgym.robots.camera import Frame
from capgym.robots.pose import Array, about_z, to_matrix
from capgym.robots.shapes import CORNERS

_ANGLES = np.arange(32) * 2 * math.pi / 32
DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
PIXEL_ERROR = 0.7
"""An outline's reach is measured to this many pixels, as a standard deviation."""
UNEVENNESS = 0.5
"""The logarithm of the ratio of two of an object's sides is expected to have this standard deviation."""
OPEN_WEIGHT = 0.05
"""Reaching beyond the outline counts this much where the object may go on out of sight."""
START_YAWS = (0.0, math.pi / 6, math.pi / 3)
RIVAL_COST = 3.0
"""Another fit may as well be the true one if its cost is within this of the best one's."""
ROUGH_FIT_PIXELS = 2.0
ROUGH_FIT_SHARE = 0.5
"""A solid that misses the outline by that many pixels is not the object's shape, and may be off by this share of it."""
ERROR_SIGMAS = 3.0
MAX_EVALUATIONS = 25

_RING = DIRECTIONS[::2]
_CYLINDER = np.concatenate([np.column_stack([_RING, np.full(len(_RING), z)]) for z in (-1, 1)])
_BALL = np.concatenate([np.column_stack([_RING * math.cos(a), np.full(len(_RING), math.sin(a))]) for a in _ANGLES[-8:]])
_BALL = np.concatenate([_BALL, _BALL * (1, 1, -1), np.column_stack([_RING, np.zeros(len(_RING))])])


class _Kind(NamedTuple):
    """This is a kind of solid. Its parameters are x and y, the logarithms of its free half sides, and a box's yaw.

    Attributes:
        vertices: Its points when all its half sides are 1.
        sides: Which of the free half sides it has along x, y and z.
        flattening: The factor on its height.
    """

    vertices: Array
    sides: list[int]
    is_round: bool
    flattening: float = 1.0

    def log_sides(self, parameters: Array) -> Array:
        return np.asarray(parameters[2:].clip(max=0)[self.sides])

    def half_sides(self, parameters: Array) -> Array:
        return np.asarray(np.exp(self.log_sides(parameters)) * (1, 1, self.flattening))

    def yaw(self, parameters: Array) -> float:
        return 0.0 if self.is_round else float(parameters[-1])

    def centre(self, parameters: Array, table_height: float) -> Array:
        return np.append(parameters[:2], table_height + self.half_sides(parameters)[2])

    def points(self, parameters: Array, table_height: float) -> Array:
        rotation = to_matrix(about_z(self.yaw(parameters)))
        points: Array = self.vertices * self.half_sides(parameters) @ rotation.T + self.centre(parameters, table_height)
        return points


_BOX_KIND = _Kind(CORNERS, [0, 1, 2], is_round=False)
_CYLINDER_KIND = _Kind(_CYLINDER, [0, 0, 1], is_round=True)
_DISC_KIND = _Kind(_CYLINDER, [0, 0, 0], is_round=True, flattening=0.05)
_BOWL_KIND = _Kind(_CYLINDER * np.where(_CYLINDER[:, 2:] < 0, (0.5, 0.5, 1), 1), [0, 0, 1], is_round=True)
_BALL_KIND = _Kind(_BALL, [0, 0, 0], is_round=True)


class _Trial(NamedTuple):
    """This is the best solid from one start, with its cost, and the standard deviation of its centre in metres."""

    kind: _Kind
    parameters: Array
    cost: float
    deviation: float


@dataclass(frozen=True, eq=False)
class SolidFit:
    """This is the solid that fits a silhouette: its vertices, its box, and the metres by which that may be off."""

    vertices: Array
    box: BoundingBox
    error: float
    is_bowl: bool

    def surface_at(self, frame: Frame, u: Array, v: Array) -> tuple[Array, Array]:
        """Return the points and the normals at which the rays of these pixels meet the solid, or pass it nearest."""
        from scipy.spatial import ConvexHull

        planes = np.unique(ConvexHull(self.vertices).equations.round(6), axis=0)
        heights = planes[:, :3] @ frame.pose.position + planes[:, 3]
        # A ray enters a convex solid through the last of the faces that are turned towards the camera.
        planes = planes[heights > 0]
        rays = frame.intrinsics.rays(u, v) @ frame.pose.rotation.T
        depths = heights[heights > 0] / np.maximum(-rays @ planes[:, :3].T, 1e-6)
        points = frame.pose.position + rays * depths.max(axis=1, keepdims=True)
        local = (points @ self.box.rotation).clip(self.box.low, self.box.high)
        return local @ self.box.rotation.T, planes[depths.argmax(axis=1), :3]


def fit_solid(frame: Frame, edge: Array, is_open: Array, table_height: float) -> SolidFit:
    """Fit a solid to a silhouette, in a frame whose depth is that of the table.

    Args:
        edge: The N x 2 pixels (u, v) of the silhouette's edge.
        is_open: Whether each borders on something else or on the picture's edge, so that the object may go on there.
    """
    reaches = edge @ DIRECTIONS.T
    # A pixel's centre lies inside the true outline, by less where that runs at a slant.
    seen_reach = reaches.max(axis=0) + 0.3
    may_go_on = is_open[reaches.argmax(axis=0)]

    def misfit(kind: _Kind, parameters: Array) -> Array:
        reach = (frame.project(kind.points(parameters, table_height))[:, :2] @ DIRECTIONS.T).max(axis=0)
        excess = (reach - seen_reach) / PIXEL_ERROR
        log_sides = kind.log_sides(parameters)
        excess[may_go_on & (excess > 0)] *= OPEN_WEIGHT
        return np.append(excess, (log_sides - log_sides.mean()) / UNEVENNESS)

    u, v = edge.T
    depths = frame.depth[v, u]
    shadow = frame.deproject(u, v, depths)
    half_side = np.ptp(edge, axis=0).mean() * depths.mean() / frame.intrinsics.fx / 2.5
    start = [*shadow[:, :2].mean(axis=0), *[math.log(half_side)] * 3]
    starts = [(_BOX_KIND, [*start, yaw]) for yaw in START_YAWS]
    starts += [(_CYLINDER_KIND, start[:4]), (_BOWL_KIND, start[:4]), (_BALL_KIND, start[:3]), (_DISC_KIND, start[:3])]
    trials = [_refine(kind, np.array(parameters), misfit) for kind, parameters in starts]
    best = min(trials, key=lambda trial: trial.cost)

    centre = best.kind.centre(best.parameters, table_height)
    half_sides = best.kind.half_sides(best.parameters)
    rivals = [trial for trial in trials if trial.cost < best.cost + RIVAL_COST]
    disagreement = max(math.dist(trial.kind.centre(trial.parameters, table_height), centre) for trial in rivals)
    roughness = min(PIXEL_ERROR * math.sqrt(2 * best.cost / len(DIRECTIONS)) / ROUGH_FIT_PIXELS, 1.0)
    error = ERROR_SIGMAS * best.deviation + disagreement + roughness**2 * ROUGH_FIT_SHARE * 2 * half_sides.max()
    if is_open[depths.argmin()]:
        # Its foot borders on something else. If it stands on that, it is nearer and higher than it seems.
        error += 2 * half_sides.max() * math.dist(centre, frame.pose.position) / (frame.pose.position[2] - table_height)
    return SolidFit(
        best.kind.points(best.parameters, table_height), _box_of(best, centre), error, best.kind is _BOWL_KIND
    )


def _refine(kind: _Kind, start: Array, misfit: Callable[[_Kind, Array], Array]) -> _Trial:
    from scipy.optimize import least_squares

    result = least_squares(lambda parameters: misfit(kind, parameters), start, x_scale="jac", max_nfev=MAX_EVALUATIONS)
    covariance = np.linalg.pinv(result.jac.T @ result.jac)
    height_variance = covariance[2 + kind.sides[2], 2 + kind.sides[2]] * kind.half_sides(result.x)[2] ** 2
    return _Trial(kind, result.x, result.cost, math.sqrt(covariance[0, 0] + covariance[1, 1] + height_variance))


def _box_of(trial: _Trial, centre: Array) -> BoundingBox:
    """Return the solid's box, with its yaw within an eighth of a turn."""
    half_sides = trial.kind.half_sides(trial.parameters)
    quarter_turns = round(trial.kind.yaw(trial.parameters) / (math.pi / 2))
    yaw = trial.kind.yaw(trial.parameters) - quarter_turns * math.pi / 2
    if quarter_turns % 2:
        half_sides = half_sides[[1, 0, 2]]
    local = centre @ to_matrix(about_z(yaw))
    has_flat_top = trial.kind is not _BALL_KIND
    return BoundingBox(yaw, local - half_sides, local + half_sides, has_flat_top, trial.kind.is_round)
