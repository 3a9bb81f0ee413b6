"""This module opens a robot's cameras for the bridge's server, and presents each as a calibrated pinhole camera.

A camera's intrinsics come from its driver, or else from its stored calibration, or else from a guess at its field of
view. If they come from a calibration that found distortion, the pictures are undistorted here. With a simulated arm, no
camera is opened, and the arm's driver renders the pictures. The server runs beside the arm, and the robot file is the
TOML file that lists the cameras.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import cv2
import numpy as np

from capgym.errors import DriverError
from capgym.hardware.calibration.recognition import device_digest, find_mismatched_calibrations, make_view
from capgym.hardware.calibration.stored import Calibration
from capgym.hardware.cameras.camera import CameraDriver, Shot
from capgym.hardware.cameras.conventions import check_intrinsics
from capgym.hardware.cameras.latency import Movement
from capgym.hardware.cameras.stream import CameraStream
from capgym.hardware.driver import Driver
from capgym.hardware.plugins import CAMERA_DRIVERS, load_class
from capgym.hardware.robot_file import CameraEntry, RobotFile
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Array

SIMULATED_IMAGE_SIZE = 512
"""A simulated camera with no intrinsics of its own renders a square of this many pixels a side."""
FIRST_PICTURE_TIMEOUT = 10.0
"""A camera gets this many seconds to start."""


class CalibratedCameras:
    """This takes undistorted pictures with the robot's cameras, and knows how well each is calibrated.

    Attributes:
        rig: The driver's description of the robot, with each camera's actual intrinsics and depth sensing filled in.
        uncalibrated: The cameras whose pose or intrinsics are only a guess, or whose calibration cannot be trusted.
        unknown_lenses: The cameras whose intrinsics only calibration can tell.
        devices: For each real camera, a digest of which physical device it is, or "" if it cannot tell.
        packages: The installed distributions that the cameras' drivers use.
    """

    def __init__(self, robot: RobotFile, driver: Driver, log: Callable[[str], None], cleanup: ExitStack) -> None:
        """Open the robot file's cameras, which `cleanup` closes, and wait for a first picture from each."""
        self._driver = driver
        self._streams: dict[str, CameraStream] = {}
        self._undistortion_maps: dict[str, tuple[Array, Array]] = {}
        self.rig = driver.rig
        self.uncalibrated: list[str] = []
        self.unknown_lenses: list[str] = []
        self.devices: dict[str, str] = {}
        self.packages: list[str] = []
        for name in self.rig.camera_names:
            senses_depth = self.rig.camera(name).senses_depth
            if driver.simulated and not senses_depth:
                # It stands for a webcam, which does not know its own lens.
                self.unknown_lenses.append(name)
            self._update_rig(name, self.rig.intrinsics(name, SIMULATED_IMAGE_SIZE), senses_depth)
        if driver.simulated:
            _check_camera_keys(robot.cameras)
        else:
            self._open_streams(robot.cameras, cleanup)
            self._apply_calibrations(robot.cameras, log)

    def intrinsics(self, name: str) -> Intrinsics:
        """Return the intrinsics of a camera's pictures."""
        return self.rig.intrinsics(name, SIMULATED_IMAGE_SIZE)

    def take_picture(self, name: str, movements: Sequence[Movement], raw: bool) -> Shot:
        """Return a picture that was exposed after the arm's last movement. `raw` leaves the lens's distortion in."""
        if self._driver.simulated:
            return self._driver.picture(name)
        shot = self._streams[name].take(movements)
        intrinsics = self.intrinsics(name)
        if shot.rgb.shape != (intrinsics.height, intrinsics.width, 3):
            raise DriverError(f'The camera "{name}" has changed the size of its pictures.')
        if raw or name not in self._undistortion_maps:
            return shot
        maps = self._undistortion_maps[name]
        depth = None
        if shot.depth is not None:
            # Interpolating across an edge would make up depths at which there is nothing.
            depth = cv2.remap(shot.depth, *maps, cv2.INTER_NEAREST, borderValue=math.nan)
        return Shot(cv2.remap(shot.rgb, *maps, cv2.INTER_LINEAR), depth)

    def latency(self, name: str, movements: Sequence[Movement]) -> float | None:
        """Return the most seconds by which a camera is late, or None if the arm's movements have not shown that."""
        if self._driver.simulated:
            return 0.0
        return self._streams[name].latency(movements)

    def _open_streams(self, entries: Sequence[CameraEntry], cleanup: ExitStack) -> None:
        """Open each camera, and begin to read it in the background."""
        for entry in entries:
            driver_class = load_class(entry.section, "driver", CAMERA_DRIVERS, CameraDriver)
            stream = CameraStream(entry.name, driver_class(entry))
            self._streams[entry.name] = stream
            cleanup.callback(stream.close)
            self.devices[entry.name] = device_digest(stream.driver.device_id)

    def _apply_calibrations(self, entries: Sequence[CameraEntry], log: Callable[[str], None]) -> None:
        """Set each camera up from its first picture, and from its calibration unless that seems to be another's.

        Such a camera is listed as uncalibrated and loses the stored lens, but keeps the stored pose that `rig` has.
        """
        # There are no movements of the arm to wait for yet.
        first_shots = {name: stream.take((), FIRST_PICTURE_TIMEOUT) for name, stream in self._streams.items()}
        thumbnails = {name: make_view(shot.rgb) for name, shot in first_shots.items()}
        distrust_reasons = find_mismatched_calibrations(entries, self.devices, thumbnails)
        for entry in entries:
            calibration = entry.calibration
            if entry.name in distrust_reasons:
                calibration = None
            self._set_up_camera(entry, calibration, first_shots[entry.name])
        for name, reason in distrust_reasons.items():
            log(f'The camera "{name}" counts as not calibrated: {reason}.')
            if name not in self.uncalibrated:
                self.uncalibrated.append(name)

    def _set_up_camera(self, entry: CameraEntry, calibration: Calibration | None, first_shot: Shot) -> None:
        """Choose a real camera's intrinsics, and note whether it still needs to be calibrated."""
        name = entry.name
        self._check_first_shot(entry, first_shot)
        camera_driver = self._streams[name].driver
        intrinsics = camera_driver.intrinsics
        if intrinsics is None:
            self.unknown_lenses.append(name)
            if calibration and (calibration.intrinsics.width, calibration.intrinsics.height) != entry.size:
                # The lens was calibrated for pictures of another size.
                calibration = None
            if calibration:
                intrinsics = calibration.intrinsics
                if any(calibration.distortion):
                    self._undistortion_maps[name] = _undistortion_maps(calibration)
            else:
                intrinsics = Intrinsics.from_field_of_view(*entry.size, self.rig.camera(name).field_of_view)
        has_stated_lens = camera_driver.intrinsics or entry.table.field_of_view
        # The robot file can stand in for a calibration, but not for one that was stored and no longer applies.
        is_file_enough = entry.table.position and has_stated_lens and not entry.stored
        if not calibration and not is_file_enough:
            self.uncalibrated.append(name)
        senses_depth = first_shot.depth is not None and entry.table.senses_depth is not False
        self._update_rig(name, intrinsics, senses_depth)
        self.packages += camera_driver.packages

    def _check_first_shot(self, entry: CameraEntry, shot: Shot) -> None:
        """Refuse a camera whose pictures do not have the size that was asked for, or do not fit its own intrinsics."""
        height, width = shot.rgb.shape[:2]
        if (width, height) != entry.size:
            raise entry.section.error("size", f"the camera gives [{width}, {height}], and not {list(entry.size)}.")
        stream = self._streams[entry.name]
        if stream.driver.intrinsics:
            try:
                check_intrinsics(stream.driver.intrinsics, width, height)
            except DriverError as error:
                raise stream.unusable_error(str(error)) from None

    def _update_rig(self, name: str, intrinsics: Intrinsics, senses_depth: bool) -> None:
        """Replace `rig` with a copy in which one camera, fixed or on a hand, has these properties."""
        mounts = list(self.rig.arms)
        arm = self.rig.wrist_cameras.get(name)
        if arm is not None:
            model = mounts[arm].model
            assert model.hand.camera is not None
            wrist_camera = replace(model.hand.camera, intrinsics=intrinsics, senses_depth=senses_depth)
            hand = replace(model.hand, camera=wrist_camera)
            mounts[arm] = replace(mounts[arm], model=replace(model, hand=hand))
        fixed_cameras = list(self.rig.cameras)
        for index, camera in enumerate(fixed_cameras):
            if camera.name == name:
                fixed_cameras[index] = replace(camera, intrinsics=intrinsics, senses_depth=senses_depth)
        self.rig = replace(self.rig, arms=tuple(mounts), cameras=tuple(fixed_cameras))


def _check_camera_keys(entries: Sequence[CameraEntry]) -> None:
    """Check each camera's driver and keys without opening it, so that a rehearsal in simulation finds misspellings."""
    for entry in entries:
        if entry.table.driver:
            driver_class = load_class(entry.section, "driver", CAMERA_DRIVERS, CameraDriver)
            if hasattr(driver_class, "Settings"):
                entry.settings(driver_class.Settings)


def _undistortion_maps(calibration: Calibration) -> tuple[Array, Array]:
    """Return the maps with which `cv2.remap` takes the distortion out of a picture, and keeps its intrinsics."""
    intrinsics = calibration.intrinsics
    distortion = np.array(calibration.distortion)
    size = (intrinsics.width, intrinsics.height)
    return cv2.initUndistortRectifyMap(intrinsics.matrix, distortion, np.eye(3), intrinsics.matrix, size, cv2.CV_16SC2)
