"""Hand-eye calibration: the camera's pose, and perhaps its lens, that best explain every corner seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from capgym.errors import CalibrationError
from capgym.hardware.calibration.stored import Calibration
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Array, Pose, canonical, from_matrix, from_rotation_vector, norm

MIN_PICTURES = 8
MAX_POSITION_ERROR, MAX_ANGLE_ERROR = 0.01, 0.035
MAX_SCALE_ERROR = 0.02
OUTLIER_PIXELS = 2.0


@dataclass(frozen=True, eq=False)
class Sighting:
    corners: Array
    pixels: Array
    holder: Pose
    """What holds the board, in the frame of what holds the camera. One is the hand, and the other the base."""


def solve(sightings: Sequence[Sighting], lens: Intrinsics, *, fit_lens: bool) -> tuple[Calibration, Pose]:
    """The calibration, and the board's pose on what holds it. With `fit_lens`, `lens` is only a first guess."""
    from scipy.optimize import least_squares

    if len(sightings) < MIN_PICTURES:
        raise CalibrationError(f"The board was seen in {len(sightings)} pictures, and {MIN_PICTURES} are needed.")
    if fit_lens:
        lens = _rough_lens(sightings, lens)
    camera, board = _first_guess(sightings, lens)

    def unpack(values: Array) -> tuple[Pose, Pose, Intrinsics, Array]:
        fx, fy, cx, cy, *distortion = np.pad(values[12:20], (0, 8))[:8].tolist() if fit_lens else [0.0] * 8
        fitted = replace(lens, fx=lens.fx + fx, fy=lens.fy + fy, cx=lens.cx + cx, cy=lens.cy + cy)
        poses = camera.shifted(values[:3]).turned(values[3:6]), board.shifted(values[6:9]).turned(values[9:12])
        return *poses, fitted, np.array(distortion)

    def misses(values: Array, scale: float = 1.0) -> Array:
        eye, paper, fitted, distortion = unpack(values)
        points = [(eye.inverse() @ each.holder @ paper).apply(scale * each.corners) for each in sightings]
        seen = cv2.projectPoints(np.concatenate(points), np.zeros(3), np.zeros(3), fitted.matrix, distortion)[0]
        return np.asarray(seen.ravel() - np.concatenate([each.pixels for each in sightings]).ravel())

    settings = {"loss": "soft_l1", "f_scale": OUTLIER_PIXELS, "x_scale": "jac"}
    fit = least_squares(misses, np.zeros(20 if fit_lens else 12), **settings)
    scale = least_squares(lambda values: misses(values[1:], values[0]), [1.0, *fit.x], **settings).x[0]
    errors = _standard_errors(fit.jac, fit.fun, [each.pixels.size for each in sightings])
    (eye, paper, fitted, distortion), pixel_error = unpack(fit.x), float(np.sqrt(2 * np.mean(fit.fun**2)))
    if not (norm(errors[:3]) < MAX_POSITION_ERROR and norm(errors[3:6]) < MAX_ANGLE_ERROR):
        raise CalibrationError(
            f"The pictures do not agree on where the camera is: to {1000 * norm(errors[:3]):.0f} mm and "
            f"{np.degrees(norm(errors[3:6])):.1f}°. Check --square, and that neither the board nor the camera can slip."
        )
    if abs(scale - 1) > MAX_SCALE_ERROR:
        raise CalibrationError(f"By the arm's motion, the squares are {scale:.0%} of the size given. Measure --square.")
    calibration = Calibration(
        position=tuple(eye.position.tolist()),
        quaternion=tuple(canonical(eye.quaternion).tolist()),
        intrinsics=fitted,
        distortion=tuple(distortion.tolist()),
        pictures=len(sightings),
        pixel_error=pixel_error,
        position_error=norm(errors[:3]),
        angle_error=norm(errors[3:6]),
    )
    return calibration, paper


def _rough_lens(sightings: Sequence[Sighting], guess: Intrinsics) -> Intrinsics:
    corners, pixels = ([getattr(each, name).astype(np.float32) for each in sightings] for name in ("corners", "pixels"))
    focal = float(cv2.initCameraMatrix2D(corners, pixels, (guess.width, guess.height))[0, 0])
    return replace(guess, fx=focal, fy=focal) if 0.2 < focal / guess.fx < 5 else guess


def _first_guess(sightings: Sequence[Sighting], lens: Intrinsics) -> tuple[Pose, Pose]:
    views = []
    for each in sightings:
        _, turn, shift = cv2.solvePnP(each.corners, each.pixels, lens.matrix, np.zeros(4), flags=cv2.SOLVEPNP_IPPE)
        views.append(Pose(shift.ravel(), from_rotation_vector(turn.ravel())))
    hands = [each.holder.inverse() for each in sightings]
    try:
        rotation, position = cv2.calibrateHandEye(
            *([getattr(pose, part) for pose in poses] for poses in (hands, views) for part in ("rotation", "position")),  # type: ignore[call-overload]
            method=cv2.CALIB_HAND_EYE_PARK,
        )
    except cv2.error:
        rotation = position = np.full(3, np.nan)
    if not (np.isfinite(rotation).all() and np.isfinite(position).all()):
        raise CalibrationError("The board does not move as the hand does. Is it, or the camera, fixed to the hand?")
    camera = Pose(position.ravel(), from_matrix(rotation))
    return camera, hands[0] @ camera @ views[0]


def _standard_errors(jacobian: Array, misses: Array, sizes: list[int]) -> Array:
    """The jackknife over whole pictures, to first order. An error in the arm's pose moves all of one's corners."""
    normal, cuts = jacobian.T @ jacobian, np.cumsum(sizes)[:-1]
    parts = zip(np.split(jacobian, cuts), np.split(misses, cuts), strict=True)
    try:
        changes = np.array([np.linalg.solve(normal - rows.T @ rows, rows.T @ own) for rows, own in parts])
    except np.linalg.LinAlgError:
        return np.full(jacobian.shape[1], np.inf)
    return np.asarray(np.sqrt(len(sizes) - 1) * changes.std(axis=0))
