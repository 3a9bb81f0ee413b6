"""This module finds and reads the calibration file that LeRobot makes for an SO-101, and refuses a flawed one.

With `lerobot-calibrate`, the user sweeps each joint by hand from one mechanical stop to the other. The file holds the
range of encoder counts that each servo covered. A joint's zero angle is the middle of that range, so a sweep that ends
short of a stop shifts every angle of the joint by half the shortfall. The exception is `wrist_roll`, which LeRobot may
leave unswept and give the encoder's whole turn as its range.
"""

import os
from pathlib import Path
from typing import Annotated, Any

import msgspec

from capgym.errors import InputError
from capgym.hardware.tables import Section
from capgym.source_files import read_text

COUNTS_PER_TURN = 4095
"""The encoder has 4096 counts, from 0 to this. LeRobot takes this number for a whole turn, and so does capgym."""
PLAUSIBLE_SPANS = {
    "shoulder_pan": (2380, 2900),
    "shoulder_lift": (2200, 2650),
    "elbow_flex": (2080, 2450),
    "wrist_flex": (2130, 2650),
    "wrist_roll": (3650, 4000),
    "gripper": (1050, 1900),
}
"""These are the least and the most counts between each motor's two stops, which vary among 3D-printed arms."""
MOTOR_NAMES = tuple(PLAUSIBLE_SPANS)
WRAP_MARGIN = 30
"""A range that ends within this many counts of 0 or 4095 has been cut off where the encoder wraps."""
ROBOT_FOLDERS = ("so_follower", "so101_follower", "so100_follower")
"""LeRobot's releases have kept this arm's calibrations in folders of these names."""
CALIBRATION_FOLDER_BY_VARIABLE = {
    "HF_LEROBOT_CALIBRATION": "",
    "HF_LEROBOT_HOME": "calibration",
    "HF_HOME": "lerobot/calibration",
    "XDG_CACHE_HOME": "huggingface/lerobot/calibration",
}
"""LeRobot heeds these environment variables in this order, and keeps calibrations at this path below each."""
DEFAULT_CALIBRATION_FOLDER = "~/.cache/huggingface/lerobot/calibration"
RECALIBRATION_ADVICE = (
    "Run lerobot-calibrate again. Begin with each joint in its middle, and then move it from stop to stop."
)

Count = Annotated[int, msgspec.Meta(ge=0, le=COUNTS_PER_TURN)]


class MotorCalibration(msgspec.Struct):
    """This is one motor's entry in LeRobot's file.

    Attributes:
        id: The servo's id on the bus.
        homing_offset: The counts by which the servo shifts its encoder's reading. The servo stores this too.
        range_min: The lowest count of the sweep.
        range_max: The highest count of the sweep.
        drive_mode: LeRobot's flag for a reversed motor, which must be 0 here.
    """

    id: Annotated[int, msgspec.Meta(ge=0, le=253)]
    homing_offset: int
    range_min: Count
    range_max: Count
    drive_mode: int = 0

    @property
    def spans_whole_turn(self) -> bool:
        """Return whether the range covers the encoder's whole turn."""
        return self.range_min < WRAP_MARGIN and self.range_max > COUNTS_PER_TURN - WRAP_MARGIN


def find_calibration(driver_section: Section, name: str) -> Path:
    """Return the path of a calibration file.

    Args:
        driver_section: The `[driver]` table of the robot's TOML file. Errors name that table, and a relative path
            starts from that file's folder.
        name: The path of a JSON file, or the id that LeRobot stored one under.
    """
    if name.lower().endswith(".json"):
        return driver_section.resolve_path(name)
    roots = _calibration_roots()
    for root in roots:
        candidates = [root / "robots" / folder / f"{name}.json" for folder in ROBOT_FOLDERS]
        files = [file for file in candidates if file.is_file()]
        if files:
            # After an upgrade of LeRobot there may be two, and the servos hold the later one.
            return max(files, key=lambda file: file.stat().st_mtime)
    known_ids = ", ".join(_stored_ids(roots)) or "none"
    searched = " or ".join(map(str, roots))
    raise driver_section.error("calibration", f'LeRobot has no "{name}" in {searched}. It has: {known_ids}.')


def read_motor_calibrations(file: Path, motor_names: tuple[str, ...]) -> list[MotorCalibration]:
    """Return the calibrations of the named motors in order, or raise an InputError that names the flawed motors."""
    entries = _read_entries(file)
    motors: list[MotorCalibration] = []
    for name in motor_names:
        if name not in entries:
            raise InputError(f"{file}: {name}: it is missing.")
        try:
            motor = msgspec.convert(entries[name], MotorCalibration, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{file}: {name}: {error}.") from None
        is_id_taken = any(motor.id == earlier.id for earlier in motors)
        if motor.range_min > motor.range_max or motor.drive_mode or is_id_taken:
            raise InputError(f"{file}: {name}: it needs range_min under range_max, drive_mode 0, and an id of its own.")
        motors.append(motor)
    flaws = []
    for name, motor in zip(motor_names, motors, strict=True):
        flaw = _describe_range_flaw(name, motor)
        if flaw:
            flaws.append(flaw)
    if flaws:
        raise InputError(f"{file}: {' '.join(flaws)} {RECALIBRATION_ADVICE}")
    return motors


def _read_entries(file: Path) -> dict[str, Any]:
    """Return the file's unchecked entries, keyed by the motor's name in lower case."""
    try:
        entries = msgspec.json.decode(read_text(file, "calibration"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file} is no calibration of LeRobot's: {error}.") from None
    return {name.strip().lower(): entry for name, entry in entries.items()}


def _describe_range_flaw(name: str, motor: MotorCalibration) -> str | None:
    """Say why a motor's range cannot be that of a full sweep, or return None if it can."""
    if name == "wrist_roll" and motor.spans_whole_turn:
        # LeRobot gives this joint that range without sweeping it.
        return None
    least, most = PLAUSIBLE_SPANS[name]
    span = motor.range_max - motor.range_min
    prefix = f"{name}: its range, {motor.range_min} to {motor.range_max},"
    if motor.range_min < WRAP_MARGIN or motor.range_max > COUNTS_PER_TURN - WRAP_MARGIN:
        return f"{prefix} runs into the place where the encoder wraps."
    if span < least:
        return f"{prefix} was not swept in full: it is {_degrees(span)}, and the joint turns {_degrees(least)} or more."
    if span > most:
        return f"{prefix} is {_degrees(span)}, and the joint turns {_degrees(most)} at most."
    return None


def _degrees(counts: int) -> str:
    """Write a number of encoder counts as whole degrees."""
    return f"{360 * counts / COUNTS_PER_TURN:.0f}°"


def _calibration_roots() -> list[Path]:
    """Return every folder in which LeRobot may have stored calibrations, with its preferred one first.

    All of them are searched, since the file may have been made before one of the variables was set.
    """
    roots = []
    for variable, subfolder in CALIBRATION_FOLDER_BY_VARIABLE.items():
        if os.environ.get(variable):
            roots.append(Path(os.environ[variable], subfolder))
    roots.append(Path(DEFAULT_CALIBRATION_FOLDER))
    unique_roots = dict.fromkeys(root.expanduser() for root in roots)
    return list(unique_roots)


def _stored_ids(roots: list[Path]) -> list[str]:
    """Return the sorted ids of all the calibrations of this kind of arm below the given folders."""
    ids: set[str] = set()
    for root in roots:
        for folder in ROBOT_FOLDERS:
            ids.update(file.stem for file in root.glob(f"robots/{folder}/*"))
    return sorted(ids)
