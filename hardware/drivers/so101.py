"""The SO-101, through Feetech's SDK and LeRobot's calibration file. It has never moved a physical arm."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from capgym.errors import DriverError, InputError
from capgym.hardware.driver import Driver, Reading
from capgym.hardware.drivers.feetech import Bus, Register, signed
from capgym.hardware.drivers.fingers import ServoFingers
from capgym.hardware.robot_file import RobotFile
from capgym.hardware.tables import TomlTable
from capgym.robots.control import Tracking
from capgym.robots.pose import Array
from capgym.source_files import read_text

MOTORS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
SIGNS = np.array([-1.0, 1.0, 1.0, 1.0, -1.0, 1.0])
"""From LeRobot's angles to ours, whose first axis points up and whose last points out of the hand."""
ROLL_AT_ZERO = 1.6195
"""Our last angle where LeRobot's is 0. It puts the moving jaw on the tool's +y side."""
STEP = 2 * math.pi / 4095
JAW = 0.075
"""Metres from the moving jaw's pivot to its tip."""
SQUEEZE = 0.012
GRIPPER_TORQUE = 500
"""Of 1000. With more, a gripper that squeezes for long overheats."""
CALIBRATIONS = "~/.cache/huggingface/lerobot/calibration/robots/so_follower"

Count = Annotated[int, msgspec.Meta(ge=0, le=4095)]
Trim = Annotated[float, msgspec.Meta(ge=-math.pi, le=math.pi)]


class Motor(msgspec.Struct):
    id: Annotated[int, msgspec.Meta(ge=0, le=253)]
    homing_offset: int
    range_min: Count
    range_max: Count
    drive_mode: int = 0


class SO101(Driver):
    tracking = Tracking(arrived=0.012, still=0.09, delay=0.2, max_lag=0.15, touch_lag=0.005)
    packages = ("feetech-servo-sdk",)

    class Settings(TomlTable):
        port: str
        calibration: str
        """LeRobot's file, or the id that it was made under."""
        offsets: tuple[Trim, Trim, Trim, Trim, Trim] = (0.0,) * 5
        """Radians to add to each joint, where the middle of its calibrated range is not its true zero."""

    def __init__(self, file: RobotFile) -> None:
        settings = file.settings(self.Settings)
        name = settings.calibration
        calibration = file.driver.beside(name if name.lower().endswith(".json") else f"{CALIBRATIONS}/{name}.json")
        self._motors = _read_motors(calibration, MOTORS if file.gripper.present else MOTORS[:-1])
        self._low, self._high = ranges = np.array([(motor.range_min, motor.range_max) for motor in self._motors]).T
        self._signs, offsets = SIGNS[: len(self._motors)], np.add(settings.offsets, (0, 0, 0, 0, ROLL_AT_ZERO))
        self._zero = np.append(ranges.mean(axis=0)[:5] - offsets * SIGNS[:5] / STEP, self._low[5:])
        super().__init__(_within(file, np.sort((ranges - self._zero) * STEP * self._signs, axis=0).T[:5]))
        self._fingers: ServoFingers | None = None
        self._bus = Bus(settings.port, {motor.id: name for motor, name in zip(self._motors, MOTORS, strict=False)})
        try:
            self._check_calibration(calibration)
            self._switch_on()
        except BaseException:
            self._bus.close()
            raise

    def read(self) -> Reading:
        angles, speeds = self._sense()
        gripper, fingers = None, self._fingers
        if fingers:
            sent, gripper = fingers.target, fingers.update(_width(angles[5]))
            if fingers.target != sent:
                self._send([5], np.array([_angle(fingers.target)]))
        return Reading(angles[:5], speeds[:5], [gripper], bool(fingers and fingers.is_moving))

    def command(self, joints: Array) -> None:
        self._send(list(range(5)), joints)

    def grip(self, arm: int, width: float, force: float) -> None:
        assert self._fingers is not None
        self._fingers.begin(width, force)

    def recover(self) -> None:
        self._bus.reopen()
        self._switch_on()

    def close(self) -> None:
        """The torque stays on: without it the arm drops."""
        self._bus.close()

    def _sense(self, tolerant: bool = False) -> tuple[Array, Array]:
        words = self._bus.read(Register.PRESENT_POSITION, 2, tolerant)
        counts, speeds = np.array([[signed(word, 15) for word in pair] for pair in words]).T
        return (counts - self._zero) * STEP * self._signs, speeds * STEP * self._signs

    def _send(self, motors: list[int], angles: Array) -> None:
        # A servo goes wherever it is told, even through its frame.
        counts = (self._zero[motors] + angles * self._signs[motors] / STEP).clip(self._low[motors], self._high[motors])
        self._bus.write(
            Register.GOAL_POSITION, {self._motors[m].id: round(c) for m, c in zip(motors, counts, strict=True)}
        )

    def _check_calibration(self, file: Path) -> None:
        """LeRobot keeps each offset in its servo too. If they differ, the file is of another arm."""
        offsets = self._bus.read(Register.HOMING_OFFSET, 1, tolerant=True)
        for name, motor, (offset,) in zip(MOTORS, self._motors, offsets, strict=False):
            if signed(offset, 11) != motor.homing_offset:
                raise InputError(
                    f"{file}: {name}.homing_offset is {motor.homing_offset}, and the servo's is {signed(offset, 11)}. "
                    "Name this arm's own file, or run lerobot-calibrate again."
                )
        for name, (mode,) in zip(MOTORS, self._bus.read(Register.MODE, 1, tolerant=True), strict=False):
            if mode & 0xFF:
                raise DriverError(f"The servo {name} is not in position mode. Run lerobot-calibrate.")

    def _switch_on(self) -> None:
        """The goal comes first, or the arm would leap to an old one."""
        ids, (angles, _) = [motor.id for motor in self._motors], self._sense(tolerant=True)
        counts = self._zero + angles * self._signs / STEP
        self._low, self._high = np.minimum(self._low, counts), np.maximum(self._high, counts)
        if gripper := self.rig.arms[0].model.hand.gripper:
            # After a fault, they go on squeezing what they hold.
            self._fingers = self._fingers or ServoFingers(gripper, _width(angles[5]), SQUEEZE)
            angles[5] = _angle(self._fingers.target)
        self._send(list(range(len(ids))), angles)
        self._bus.write(Register.TORQUE_LIMIT, dict.fromkeys(ids[5:], GRIPPER_TORQUE))
        self._bus.write(Register.TORQUE_ENABLE, dict.fromkeys(ids, 1), size=1)


def _within(file: RobotFile, ranges: Array) -> RobotFile:
    """With its joints' limits narrowed to what was calibrated."""
    asked = file.limits.joints or ranges.tolist()
    if len(asked) != len(ranges):
        return file
    joints = tuple(
        (max(own[0], low), min(own[1], high)) for own, (low, high) in zip(asked, ranges.tolist(), strict=True)
    )
    return replace(file, limits=msgspec.structs.replace(file.limits, joints=joints))


def _width(angle: float) -> float:
    return 2 * JAW * math.sin(angle / 2)


def _angle(width: float) -> float:
    return 2 * math.asin(min(width / (2 * JAW), 1.0))


def _read_motors(file: Path, names: tuple[str, ...]) -> list[Motor]:
    try:
        typed = msgspec.json.decode(read_text(file, "calibration"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file} is no calibration of LeRobot's: {error}.") from None
    entries, motors = {name.strip().lower(): entry for name, entry in typed.items()}, []
    for name in names:
        try:
            motors.append(motor := msgspec.convert(entries[name], Motor, strict=False))
        except (KeyError, msgspec.ValidationError) as error:
            raise InputError(f"{file}: {name}: {'it is missing' if name not in entries else error}.") from None
        if motor.range_min >= motor.range_max or motor.drive_mode or motor.id in [each.id for each in motors[:-1]]:
            raise InputError(f"{file}: {name}: it needs range_min under range_max, drive_mode 0, and an id of its own.")
    return motors
