"""The robot's cameras, as calibrated pinholes."""

import math
from contextlib import ExitStack
from dataclasses import replace

import cv2
import numpy as np

from capgym.errors import DriverError
from capgym.hardware.cameras.camera import CameraDriver, Shot, Stream
from capgym.hardware.driver import Driver
from capgym.hardware.plugins import CAMERA_DRIVERS, load_class
from capgym.hardware.robot_file import WRIST, CameraEntry, RobotFile
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Array

SIMULATED_SIZE = 512
FIRST_PICTURE = 10.0
"""Seconds that a camera gets to start."""


class Views:
    def __init__(self, robot: RobotFile, driver: Driver, cleanup: ExitStack) -> None:
        self._driver, self.rig = driver, driver.rig
        """With each camera's true intrinsics."""
        self._streams: dict[str, Stream] = {}
        self._straightening: dict[str, tuple[Array, Array]] = {}
        self.uncalibrated: list[str] = []
        self.unknown_lenses = [
            name for name in self.rig.camera_names if not self.rig.camera(name).senses_depth and driver.simulated
        ]
        """The cameras whose intrinsics only calibration can tell."""
        self.packages: list[str] = []
        for name in self.rig.camera_names:
            self._restate(name, self.rig.intrinsics(name, SIMULATED_SIZE), self.rig.camera(name).senses_depth)
        for entry in (each for each in robot.cameras if each.table.driver or not driver.simulated):
            # A rehearsal in simulation finds a misspelt driver too.
            kind = load_class(entry.section, "driver", CAMERA_DRIVERS, CameraDriver)
            if driver.simulated:
                continue
            camera = kind(entry)
            self._streams[entry.name] = stream = Stream(entry.name, camera)
            cleanup.callback(stream.close)
            self._learn(entry, camera, stream.take(-math.inf, FIRST_PICTURE))

    def take(self, name: str, still_since: float, raw: bool) -> Shot:
        if self._driver.simulated:
            return self._driver.picture(name)
        shot, lens = self._streams[name].take(still_since), self.rig.intrinsics(name, 0)
        if shot.rgb.shape != (lens.height, lens.width, 3):
            raise DriverError(f'The camera "{name}" has changed the size of its pictures.')
        if name in self._straightening and not raw:
            maps = self._straightening[name]
            depth = (
                None if shot.depth is None else cv2.remap(shot.depth, *maps, cv2.INTER_NEAREST, borderValue=math.nan)
            )
            return Shot(cv2.remap(shot.rgb, *maps, cv2.INTER_LINEAR), depth)
        return shot

    def _learn(self, entry: CameraEntry, camera: CameraDriver, first: Shot) -> None:
        (height, width), table, found = first.rgb.shape[:2], entry.table, entry.calibration
        if (width, height) != table.size:
            raise entry.section.error("size", f"the camera gives [{width}, {height}], and not {list(table.size)}.")
        if not camera.intrinsics and found and (found.intrinsics.width, found.intrinsics.height) != table.size:
            found = None
        guess = Intrinsics.from_field_of_view(width, height, self.rig.camera(entry.name).field_of_view)
        lens = camera.intrinsics or (found.intrinsics if found else guess)
        if found and not camera.intrinsics and any(found.distortion):
            self._straightening[entry.name] = cv2.initUndistortRectifyMap(
                lens.matrix, np.array(found.distortion), np.eye(3), lens.matrix, (width, height), cv2.CV_16SC2
            )
        if not found and (entry.stored or not table.position or not (camera.intrinsics or table.field_of_view)):
            self.uncalibrated.append(entry.name)
        self._restate(entry.name, lens, first.depth is not None and table.senses_depth is not False)
        self.unknown_lenses += [entry.name] * (camera.intrinsics is None)
        self.packages += camera.packages

    def _restate(self, name: str, lens: Intrinsics, senses_depth: bool) -> None:
        rig, mounts = self.rig, list(self.rig.arms)
        if name.startswith(WRIST) and (arm := rig.wrist_cameras.get(name)) is not None:
            model = mounts[arm].model
            camera = model.hand.camera and replace(model.hand.camera, intrinsics=lens, senses_depth=senses_depth)
            mounts[arm] = replace(mounts[arm], model=replace(model, hand=replace(model.hand, camera=camera)))
        fixed = (replace(c, intrinsics=lens, senses_depth=senses_depth) if c.name == name else c for c in rig.cameras)
        self.rig = replace(rig, arms=tuple(mounts), cameras=tuple(fixed))
