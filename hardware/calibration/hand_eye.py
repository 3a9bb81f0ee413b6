"""This module solves hand-eye calibration: it finds a camera's pose, and perhaps its lens, from pictures of a board.

Either the camera is on the hand and the board lies on the table, or the camera is fixed and the board is on the hand.
Both cases are one problem. The camera and the board are each rigidly attached to a "mount", which is the hand for one
and the arm's base for the other, and the arm's kinematics give the pose between the two mounts in each picture.

OpenCV's closed-form solver gives a first guess. Robust least squares then minimises the reprojection error of every
corner, over the camera's pose on its mount, the board's pose on its mount, and optionally the lens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from capgym.errors import CalibrationError
from capgym.hardware.calibration.stored import Calibration
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Array, Pose, canonical, from_matrix, from_rotation_vector, norm

MIN_PICTURES = 8
MAX_POSITION_ERROR = 0.01
"""A calibration is refused unless the standard error of the camera's position is under this many metres."""
MAX_ANGLE_ERROR = 0.035
"""It is refused unless the standard error of the camera's orientation is under this many radians, which is 2°."""
MAX_SCALE_ERROR = 0.02
"""It is refused if the arm's motion shows the board to differ from its stated size by more than this fraction."""
OUTLIER_PIXELS = 2.0
"""The fit gives less weight to a corner whose reprojection error is over this many pixels."""
FOCAL_LENGTH_RATIOS = (0.2, 5)
"""A rough estimate of the focal length is believed only if its ratio to the given guess lies between these."""

# The fit's parameters are corrections to the first guess, in this order. The rotations are rotation vectors.
_CAMERA_POSITION = slice(0, 3)
_CAMERA_ROTATION = slice(3, 6)
_BOARD_POSITION = slice(6, 9)
_BOARD_ROTATION = slice(9, 12)
# These two are there only if the lens is fitted. They are fx, fy, cx and cy, and then OpenCV's k1, k2, p1 and p2.
_INTRINSICS = slice(12, 16)
_DISTORTION = slice(16, 20)


@dataclass(frozen=True, eq=False)
class Sighting:
    """This is one picture's view of the board, with the arm's pose at that time.

    Attributes:
        corners: The positions of the detected corners in the board's frame, in metres, of shape (n, 3).
        pixels: Where the picture shows those corners, of shape (n, 2).
        board_mount: The pose of what carries the board, in the frame of what carries the camera.
    """

    corners: Array
    pixels: Array
    board_mount: Pose


@dataclass(frozen=True, eq=False)
class _Estimate:
    """This is a value for every unknown. The poses of the camera and the board are each in the frame of its mount."""

    camera: Pose
    board: Pose
    lens: Intrinsics
    distortion: Array


@dataclass(frozen=True, eq=False)
class _ReprojectionProblem:
    """This gives the residuals of the least-squares fit, as a function of the corrections to a first guess."""

    sightings: Sequence[Sighting]
    first_guess: _Estimate
    fit_lens: bool

    @property
    def parameter_count(self) -> int:
        """Return the length of a vector of corrections."""
        if self.fit_lens:
            return _DISTORTION.stop
        return _BOARD_ROTATION.stop

    def estimate(self, corrections: Array) -> _Estimate:
        """Return the first guess with the corrections applied."""
        if not self.fit_lens:
            corrections = np.pad(corrections, (0, _DISTORTION.stop - len(corrections)))
        guess = self.first_guess
        fx, fy, cx, cy = corrections[_INTRINSICS].tolist()
        lens = guess.lens
        return _Estimate(
            camera=guess.camera.shifted(corrections[_CAMERA_POSITION]).turned(corrections[_CAMERA_ROTATION]),
            board=guess.board.shifted(corrections[_BOARD_POSITION]).turned(corrections[_BOARD_ROTATION]),
            lens=replace(lens, fx=lens.fx + fx, fy=lens.fy + fy, cx=lens.cx + cx, cy=lens.cy + cy),
            distortion=np.array(corrections[_DISTORTION]),
        )

    def residuals(self, corrections: Array, board_scale: float = 1.0) -> Array:
        """Return the predicted less the detected pixel coordinates of all corners, as one flat array."""
        estimate = self.estimate(corrections)
        points_in_camera = []
        for sighting in self.sightings:
            board_in_camera = estimate.camera.inverse() @ sighting.board_mount @ estimate.board
            points_in_camera.append(board_in_camera.apply(board_scale * sighting.corners))
        predicted, _ = cv2.projectPoints(
            np.concatenate(points_in_camera), np.zeros(3), np.zeros(3), estimate.lens.matrix, estimate.distortion
        )
        detected = np.concatenate([sighting.pixels for sighting in self.sightings])
        return np.asarray(predicted.ravel() - detected.ravel())


def solve(sightings: Sequence[Sighting], lens: Intrinsics, *, fit_lens: bool) -> tuple[Calibration, Pose]:
    """Return the camera's calibration, which has its pose on its mount, and the board's pose on the other mount.

    Args:
        sightings: The views of the board, from varied poses of the hand.
        lens: The camera's intrinsics. With `fit_lens` they are only a first guess.
        fit_lens: Whether to fit the intrinsics and the distortion too.

    Raises:
        CalibrationError: The pictures are too few, disagree with each other, or show a board of another size.
    """
    if len(sightings) < MIN_PICTURES:
        raise CalibrationError(f"The board was seen in {len(sightings)} pictures, and {MIN_PICTURES} are needed.")
    if fit_lens:
        lens = _with_estimated_focal_length(sightings, lens)
    problem = _ReprojectionProblem(sightings, _first_guess(sightings, lens), fit_lens)
    fit = _robust_least_squares(problem.residuals, np.zeros(problem.parameter_count))
    # The fitted scale is only a check on the printed board. The result keeps to the stated size.
    board_scale = _fit_board_scale(problem, fit.x)
    standard_errors = _standard_errors(fit.jac, fit.fun, [sighting.pixels.size for sighting in sightings])
    position_error = norm(standard_errors[_CAMERA_POSITION])
    angle_error = norm(standard_errors[_CAMERA_ROTATION])
    _check_fit(position_error, angle_error, board_scale)
    best = problem.estimate(fit.x)
    calibration = Calibration(
        position=tuple(best.camera.position.tolist()),
        quaternion=tuple(canonical(best.camera.quaternion).tolist()),
        intrinsics=best.lens,
        distortion=tuple(best.distortion.tolist()),
        pictures=len(sightings),
        # Each corner has two residuals, so its mean squared distance is twice theirs.
        pixel_error=float(np.sqrt(2 * np.mean(fit.fun**2))),
        position_error=position_error,
        angle_error=angle_error,
    )
    return calibration, best.board


def _check_fit(position_error: float, angle_error: float, board_scale: float) -> None:
    """Raise a CalibrationError if the camera's pose is too uncertain, or the board is not of its stated size."""
    if not (position_error < MAX_POSITION_ERROR and angle_error < MAX_ANGLE_ERROR):
        raise CalibrationError(
            f"The pictures do not agree on where the camera is: to {1000 * position_error:.0f} mm and "
            f"{np.degrees(angle_error):.1f}°. Check --square, and that neither the board nor the camera can slip."
        )
    if abs(board_scale - 1) > MAX_SCALE_ERROR:
        raise CalibrationError(
            f"By the arm's motion, the squares are {board_scale:.0%} of the size given. Measure --square."
        )


def _robust_least_squares(residuals: Callable[[Array], Array], start: ArrayLike) -> Any:
    """Minimise residuals in pixels, with less weight on outliers, and return SciPy's result."""
    from scipy.optimize import least_squares

    return least_squares(residuals, start, loss="soft_l1", f_scale=OUTLIER_PIXELS, x_scale="jac")


def _fit_board_scale(problem: _ReprojectionProblem, corrections: Array) -> float:
    """Fit again with the board's size free too, and return that size as a multiple of the stated one."""

    def residuals(parameters: Array) -> Array:
        return problem.residuals(parameters[1:], board_scale=parameters[0])

    return float(_robust_least_squares(residuals, [1.0, *corrections]).x[0])


def _with_estimated_focal_length(sightings: Sequence[Sighting], guess: Intrinsics) -> Intrinsics:
    """Return the guess with a rough focal length from the board's perspective, unless that estimate is absurd."""
    corners = [sighting.corners.astype(np.float32) for sighting in sightings]
    pixels = [sighting.pixels.astype(np.float32) for sighting in sightings]
    focal_length = float(cv2.initCameraMatrix2D(corners, pixels, (guess.width, guess.height))[0, 0])
    lowest_ratio, highest_ratio = FOCAL_LENGTH_RATIOS
    if lowest_ratio < focal_length / guess.fx < highest_ratio:
        return replace(guess, fx=focal_length, fy=focal_length)
    return guess


def _first_guess(sightings: Sequence[Sighting], lens: Intrinsics) -> _Estimate:
    """Solve for the two poses in closed form, by Park and Martin's method, taking the lens to have no distortion."""
    boards_in_camera = [_board_in_camera(sighting, lens) for sighting in sightings]
    # Each of these is the pose of the camera's mount, in the frame of the board's mount.
    camera_mounts = [sighting.board_mount.inverse() for sighting in sightings]
    try:
        rotation, position = cv2.calibrateHandEye(
            [pose.rotation for pose in camera_mounts],
            [pose.position for pose in camera_mounts],
            [pose.rotation for pose in boards_in_camera],
            [pose.position for pose in boards_in_camera],
            method=cv2.CALIB_HAND_EYE_PARK,
        )
        is_solved = bool(np.isfinite(rotation).all() and np.isfinite(position).all())
    except cv2.error:
        is_solved = False
    if not is_solved:
        raise CalibrationError("The board does not move as the hand does. Is it, or the camera, fixed to the hand?")
    camera = Pose(position.ravel(), from_matrix(rotation))
    board = camera_mounts[0] @ camera @ boards_in_camera[0]
    return _Estimate(camera, board, lens, distortion=np.zeros(4))


def _board_in_camera(sighting: Sighting, lens: Intrinsics) -> Pose:
    """Return the board's pose in the camera's frame, from one picture alone."""
    _, rotation_vector, position = cv2.solvePnP(
        sighting.corners, sighting.pixels, lens.matrix, np.zeros(4), flags=cv2.SOLVEPNP_IPPE
    )
    return Pose(position.ravel(), from_rotation_vector(rotation_vector.ravel()))


def _standard_errors(jacobian: Array, residuals: Array, residuals_per_picture: list[int]) -> Array:
    """Return each parameter's standard error, from how the solution changes when each picture in turn is left out.

    This is the jackknife, to first order. It leaves out whole pictures because the corners of one picture are not
    independent: an error in the arm's pose moves them all.
    """
    normal_matrix = jacobian.T @ jacobian
    boundaries = np.cumsum(residuals_per_picture)[:-1]
    pictures = zip(np.split(jacobian, boundaries), np.split(residuals, boundaries), strict=True)
    changes = []
    for rows, picture_residuals in pictures:
        try:
            changes.append(np.linalg.solve(normal_matrix - rows.T @ rows, rows.T @ picture_residuals))
        except np.linalg.LinAlgError:
            return np.full(jacobian.shape[1], np.inf)
    return np.asarray(np.sqrt(len(residuals_per_picture) - 1) * np.array(changes).std(axis=0))
