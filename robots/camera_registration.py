"""This module checks a depth camera's pose against two things whose place is known: the table, and the robot's body.

The table is level and at its stated height, which fixes the camera's tilt and height. The robot's joints say where its
links are, which fixes the rest. Both are fitted together, by least squares on the distances of the seen points from
those surfaces. What neither shows stays as it was calibrated.

A robot's model is never exact, so a pose is corrected only if it is off by clearly more than the fit's own error.
Lengths are in metres. A twist is a small move of all the seen points: a shift, and then a rotation vector about the
camera's centre, both along the base frame's axes.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from capgym.robots.camera import Frame
from capgym.robots.pose import Array, Pose
from capgym.robots.rig import Rig, Workspace
from capgym.robots.solid_distances import Solid, nearest_surface


class Play(NamedTuple):
    """This says how far a kind of camera is likely to be from its calibration, along and about each axis.

    Attributes:
        reach: Its picture of the robot or the table is looked for within this many metres of where it should be.
    """

    shift: float
    turn: float
    reach: float


FIXED_PLAY = Play(0.008, math.radians(1.5), 0.07)
WRIST_PLAY = Play(0.002, math.radians(0.8), 0.02)
"""These are standard deviations for each axis, so a whole error of 14 mm and 2.6 degrees is usual for the first."""
MAX_PLAYS = 6.0
"""A fit that moves the camera by more than this many times its play has found something else, and is not used."""
MAX_TABLE_PLAYS = 3.5
"""With no robot to confirm it, a plane that is tilted by more than this many times the play is not the table."""
SAMPLES_PER_ROW = 72
MAX_TABLE_POINTS = 400
MAX_BODY_POINTS = 300
MIN_POINTS = 40
"""The table, or the robot, counts as seen if it has this many of the sampled points."""
MIN_TABLE_SPREAD = 0.04
"""The table's points must have this standard deviation in its narrowest direction, or its tilt is not measured."""
PLANE_TRIALS = 30
PLANE_TOLERANCE = 0.004
"""A point 1 m away is on the table if it is within this distance of its plane."""
TABLE_LEVEL_ERROR = math.radians(0.1)
TABLE_HEIGHT_ERROR = 0.002
"""A table is taken to be level, and at its stated height, to within these standard deviations."""
MIN_TILT = math.radians(0.5)
"""A table that looks tilted by less than this may only be warped, and is no reason to correct the pose."""
WARP_SHARE = 0.7
"""This share of a table's roughness may be one slow wave across it, which looks like a tilt."""
MIN_BODY_SHIFT = 0.002
"""Nor is a robot that looks displaced by less than this, plus three times the median misfit that the fit leaves."""
MAX_MISFIT_SHARE = 0.5
"""Nor is a fit that leaves more than this share of the robot's misfit."""
MAX_BODY_ERROR = 0.006
MIN_BODY_SHARE = 0.6
"""What is near the robot's place is the robot if this share of it fits the model to within that error."""
MIN_BODY_HEIGHT = 0.015
"""Only points that are this far above the table are matched to the robot."""
BODY_MEASUREMENTS = 20
"""A model's errors are shared by many points, so all of them together count as this many independent measurements."""
EXACT_DISTANCE = 0.0003
EXACT_SHARE = 0.4
"""A table is exactly in its place if this share of the whole picture lies within that distance of it."""
MAX_STEPS = 16
CONVERGED_SHIFT = 0.0003
"""The fit ends once a step moves the robot's points by less than this."""


@dataclass(frozen=True, eq=False)
class Correction:
    """This is a better pose for a camera.

    Attributes:
        error: By how many metres the old pose misplaced what the camera sees, at the median.
        saw_robot: Whether the robot's body was used. The table alone cannot show a shift along it, or a turn about z.
    """

    pose: Pose
    error: float
    saw_robot: bool


@dataclass(frozen=True, eq=False)
class Registration:
    """This is what a camera's pictures have shown about its calibration so far.

    Attributes:
        offset: The camera's true pose in the frame of its calibrated one, or None if no error has shown.
        evidence: A checksum of the depth image that gave this offset, which is not asked a second time.
    """

    offset: Pose | None = None
    evidence: int = 0

    def apply(self, frame: Frame) -> Frame:
        """Return a frame of this camera with its pose corrected."""
        return replace(frame, pose=frame.pose @ self.offset) if self.offset else frame

    def updated(self, frame: Frame, solids: Sequence[Solid], workspace: Workspace, play: Play) -> "Registration":
        """Return this registration, or a new one if a frame, which has the calibrated pose, shows it to be wrong."""
        evidence = zlib.crc32(frame.depth[::4, ::4].tobytes())
        if self.offset and evidence == self.evidence:
            return self
        correction = correct_pose(self.apply(frame), solids, workspace, play)
        return Registration(frame.pose.inverse() @ correction.pose, evidence) if correction else self


class _Table(NamedTuple):
    """This is the plane that a camera sees as the table: the middle of its points, and its upward unit normal.

    Attributes:
        tilt_error: The radians by which the camera's own warp may tilt it.
    """

    centre: Array
    normal: Array
    tilt_error: float

    @property
    def tilt(self) -> float:
        return math.acos(min(float(self.normal[2]), 1.0))


def play_of(rig: Rig, camera: str) -> Play:
    """Return the play of one of a rig's cameras."""
    return WRIST_PLAY if camera in rig.wrist_cameras else FIXED_PLAY


def correct_pose(frame: Frame, solids: Sequence[Solid], workspace: Workspace, play: Play) -> Correction | None:
    """Return a better pose for a frame's camera, or None if the frame gives no reason to doubt the one that it has."""
    points = frame.points(stride=max(frame.intrinsics.width // SAMPLES_PER_ROW, 1))
    if _is_plainly_right(points, solids, workspace, play):
        return None
    table = _find_table(points, frame.pose.position, workspace, play)
    is_tilted = table is not None and table.tilt > max(MIN_TILT, table.tilt_error)
    if table:
        points = points[(points - table.centre) @ table.normal > MIN_BODY_HEIGHT]
    points = _spread(points, 3 * MAX_BODY_POINTS)
    misfit = _misfit(points, solids, play)
    if not is_tilted and (misfit < MIN_BODY_SHIFT / 2 or math.isinf(misfit)):
        return None

    fit = _Fit(frame.pose, workspace.table, play, table)
    start = fit.table_twist() if is_tilted else np.zeros(6)
    correction, remaining_misfit = fit.with_body(start, points, solids)
    # If the robot is about where it should be, a tilted plane may be a ramp, and only the robot can show otherwise.
    trusts_table = is_tilted and misfit > MAX_BODY_ERROR / 2
    if correction:
        is_large = is_tilted or correction.error > MIN_BODY_SHIFT + 3 * remaining_misfit
        if trusts_table or (is_large and remaining_misfit < MAX_MISFIT_SHARE * misfit):
            return correction
    if table and trusts_table and table.tilt < MAX_TABLE_PLAYS * play.turn:
        return fit.correction(start, table.centre[None], saw_robot=False)
    return None


def _is_plainly_right(points: Array, solids: Sequence[Solid], workspace: Workspace, play: Play) -> bool:
    """Return whether the table and the robot are both exactly in their places. This spares a look the whole check."""
    if workspace.table is None:
        return False
    heights = points[:, 2] - workspace.table
    if np.count_nonzero(abs(heights) < EXACT_DISTANCE) < EXACT_SHARE * len(points):
        return False
    raised = points[heights > MIN_BODY_HEIGHT]
    is_over_table = ((raised[:, :2] > workspace.low[:2]) & (raised[:, :2] < workspace.high[:2])).all(axis=1)
    return _misfit(_spread(raised[is_over_table], 2 * MIN_POINTS), solids, play) < EXACT_DISTANCE


def _misfit(points: Array, solids: Sequence[Solid], play: Play) -> float:
    """Return the median distance from the robot of the points near it, or infinity if they are too few."""
    distances, _ = nearest_surface(points, solids, play.reach)
    distances = abs(distances[np.isfinite(distances)])
    return float(np.median(distances)) if len(distances) >= MIN_POINTS else math.inf


def _spread(points: Array, count: int) -> Array:
    """Return at most `count` of the points, from all over."""
    if len(points) <= count:
        return points
    return np.asarray(points[np.linspace(0, len(points) - 1, count).astype(np.intp)])


def _find_table(points: Array, viewpoint: Array, workspace: Workspace, play: Play) -> _Table | None:
    """Return the nearly level plane near the table's stated height that most points lie in, if it is wide enough."""
    if workspace.table is None:
        return None
    is_over_table = ((points[:, :2] > workspace.low[:2]) & (points[:, :2] < workspace.high[:2])).all(axis=1)
    points = _spread(points[is_over_table & (abs(points[:, 2] - workspace.table) < 1.5 * play.reach)], MAX_TABLE_POINTS)
    if len(points) < MIN_POINTS:
        return None
    tolerances = PLANE_TOLERANCE * np.linalg.norm(points - viewpoint, axis=1).clip(min=0.5)
    # The seed is fixed, so that the result depends on the picture alone.
    triangles = points[np.random.default_rng(0).integers(len(points), size=(PLANE_TRIALS, 3))]
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    are_inliers = abs(normals @ points.T - (normals * triangles[:, 0]).sum(axis=1, keepdims=True)) < tolerances
    is_level = abs(normals[:, 2]) > math.cos(MAX_PLAYS * play.turn)
    is_inlier = are_inliers[(are_inliers.sum(axis=1) * is_level).argmax()]
    for _ in range(2):
        if not is_level.any() or np.count_nonzero(is_inlier) < max(MIN_POINTS, len(points) / 2):
            return None
        centre = points[is_inlier].mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(points[is_inlier].T))
        normal = axes[:, 0] * np.sign(axes[2, 0])
        is_inlier = abs((points - centre) @ normal) < tolerances
    spread = math.sqrt(variances[1])
    roughness = _deviation(abs((points - centre) @ normal))
    return _Table(centre, normal, WARP_SHARE * roughness / spread) if spread > MIN_TABLE_SPREAD else None


@dataclass(frozen=True)
class _Fit:
    """This fits a camera's pose, starting from `pose`, in which the table and the robot's points are given."""

    pose: Pose
    table_height: float | None
    play: Play
    table: _Table | None

    def table_twist(self) -> Array:
        """Return the least twist that makes the table level, and puts it at its height."""
        twist = np.zeros(6)
        for _ in range(2):
            twist += self._step(twist, [self._table_equations(twist, trusts_height=True)])
        return twist

    def with_body(self, start: Array, points: Array, solids: Sequence[Solid]) -> tuple[Correction | None, float]:
        """Lay those of the points that are near the robot on it, beginning with a twist.

        Returns:
            The correction, or None if the points are too few or are not the robot, and the median misfit left.
        """
        twist = start.copy()
        is_near = np.isfinite(nearest_surface(self._move(twist).apply(points), solids, self.play.reach).distances)
        if np.count_nonzero(is_near) < MIN_POINTS:
            return None, math.inf

        body = _spread(points[is_near], MAX_BODY_POINTS)
        lever = float(np.linalg.norm(body.mean(axis=0) - self.pose.position))
        for _ in range(MAX_STEPS):
            equations = [self._body_equations(twist, body, solids)]
            if self.table:
                equations.append(self._table_equations(twist, trusts_height=False))
            step = self._step(twist, equations)
            twist += step
            if np.linalg.norm(step[:3]) + lever * np.linalg.norm(step[3:]) < CONVERGED_SHIFT:
                break

        errors = abs(nearest_surface(self._move(twist).apply(body), solids, self.play.reach).distances)
        is_robot = errors < MAX_BODY_ERROR
        if is_robot.mean() < MIN_BODY_SHARE:
            return None, math.inf
        return self.correction(twist, body[is_robot], saw_robot=True), float(np.median(errors))

    def _move(self, twist: Array) -> Pose:
        """Return the rigid move of the base frame's points that a twist stands for."""
        return self._moved_pose(twist) @ self.pose.inverse()

    def _moved_pose(self, twist: Array) -> Pose:
        return self.pose.turned(twist[3:]).shifted(twist[:3])

    def correction(self, twist: Array, points: Array, saw_robot: bool) -> Correction | None:
        """Return the correction that a twist makes to these points, or None if it is too large to be believed."""
        if np.linalg.norm(twist / np.repeat(self.play[:2], 3)) > MAX_PLAYS * math.sqrt(2):
            return None
        error = float(np.median(np.linalg.norm(self._move(twist).apply(points) - points, axis=1)))
        return Correction(self._moved_pose(twist), error, saw_robot)

    def _step(self, twist: Array, equations: list[Array]) -> Array:
        """Return the Gauss-Newton step. An equation is a row of six derivatives and an error, in deviations."""
        prior = np.column_stack([np.eye(6), twist]) / np.repeat(self.play[:2], 3)[:, None]
        rows = np.concatenate([prior, *equations])
        return np.asarray(np.linalg.solve(rows[:, :6].T @ rows[:, :6], -rows[:, :6].T @ rows[:, 6]))

    def _point_equations(self, twist: Array, points: Array, normals: Array, errors: Array) -> Array:
        """Return the unscaled equations that move points along their normals."""
        levers = points - self.pose.position - twist[:3]
        return np.column_stack([normals, np.cross(levers, normals), errors])

    def _table_equations(self, twist: Array, trusts_height: bool) -> Array:
        assert self.table is not None and self.table_height is not None
        move = self._move(twist)
        centre = move.apply(self.table.centre)
        x, y, z = (move.rotation @ self.table.normal).tolist()
        level = np.array([[0, 0, 0, 0, z, -y, x], [0, 0, 0, -z, 0, x, y]]) / TABLE_LEVEL_ERROR
        height_error = centre[2] - self.table_height
        deviation = TABLE_HEIGHT_ERROR
        if not trusts_height:
            # If the robot says otherwise, it is the stated height that is wrong.
            deviation += abs(height_error)
        height = self._point_equations(twist, centre[None], np.array([[0.0, 0.0, 1.0]]), np.array([height_error]))
        return np.concatenate([level, height / deviation])

    def _body_equations(self, twist: Array, body: Array, solids: Sequence[Solid]) -> Array:
        points = self._move(twist).apply(body)
        distances, normals = nearest_surface(points, solids, self.play.reach)
        # A camera cannot have seen a face that is turned away from it.
        rays = points - self.pose.position
        is_used = np.isfinite(distances) & ((normals * rays).sum(axis=1) < 0.3 * np.linalg.norm(rays, axis=1))
        if not is_used.any():
            return np.empty((0, 7))
        distances = distances[is_used]
        deviation = max(_deviation(abs(distances)), MIN_BODY_SHIFT / 4)
        # What lies far off the surface, compared with the rest, may be an object or a cable, and counts little.
        weights = 1 / (1 + (distances / (2 * deviation)) ** 2)
        equations = self._point_equations(twist, points[is_used], normals[is_used], distances)
        return np.asarray(equations * weights[:, None] * math.sqrt(BODY_MEASUREMENTS / len(weights)) / deviation)


def _deviation(absolute_errors: Array) -> float:
    """Return the standard deviation of normal errors that have the same median size as these."""
    return 1.4826 * float(np.median(absolute_errors))
