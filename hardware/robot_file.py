"""This module reads a robot file: the TOML file that describes one robot's driver, arm, limits and cameras.

The same file serves a real robot and a simulation of it. Each mistake in it is an InputError that names its key.
`capgym.hardware.robot_tables` defines the keys, and docs/robot-file.md explains them.
"""

import hashlib
import os
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from capgym.errors import InputError, unknown_name
from capgym.hardware.calibration.stored import Calibration, read_calibrations
from capgym.hardware.robot_tables import (
    ArmTable,
    CameraTable,
    GripperTable,
    KeepOutTable,
    LimitsTable,
    Point,
    ToolTable,
    TrackingTable,
)
from capgym.hardware.tables import Section, TableT
from capgym.source_files import read_text

FORMAT = 1
WRIST = "wrist"
"""The camera with this name is on the hand, and all others are fixed."""
MAX_BOXES = 64
MAX_CAMERAS = 8
MAX_CAMERA_NAME_LENGTH = 40
QUATERNION_TOLERANCE = 0.02
"""A quaternion's squared length may be this far from 1, since people round the numbers that they type."""
_TOP_LEVEL_KEYS = ("format", "driver", "arm", "gripper", "tool", "limits", "tracking", "keep_out", "cameras")


@dataclass(frozen=True)
class CameraEntry:
    """This is one camera of a robot file.

    Attributes:
        name: The NAME of its table [cameras.NAME].
        table: The keys that every camera has, checked and typed.
        section: The whole table as it was written, with the keys of the camera's driver.
        stored: What the calibration file has under this name, which may be of an earlier camera.
    """

    name: str
    table: CameraTable
    section: Section
    stored: Calibration | None

    @property
    def size(self) -> tuple[int, int]:
        """Return the width and the height in pixels that the file asks for."""
        return self.table.size

    def settings(self, kind: type[TableT]) -> TableT:
        """Read the keys that belong to the camera's driver into the driver's own type of table."""
        return self.section.read(kind, other_keys=CameraTable.__struct_fields__)

    @property
    def identity(self) -> str:
        """Return a digest of the driver and its keys, which tells this camera from another that takes its name.

        It is a digest because it is stored, and a camera's URL may hold a password. It leaves out the keys that can
        change while the device stays the same: `fps`, and general ones such as `size` and `position`. The server
        checks the size itself before it uses a calibrated lens.
        """
        driver_keys = self.section.without("fps", *CameraTable.__struct_fields__).values
        words = [self.table.driver or ""]
        words += [f"{key}={value}" for key, value in sorted(driver_keys.items())]
        text = " ".join(word.strip() for word in words).lower()
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]

    @property
    def calibration(self) -> Calibration | None:
        """Return the stored calibration, if it was made with the same driver and keys."""
        if self.stored and self.stored.identity == self.identity:
            return self.stored
        return None


@dataclass(frozen=True)
class RobotFile:
    """This is the content of a robot file, with a field for each of its tables.

    `RobotFile()` has the default limits and nothing else, which is enough for a simulated driver.

    Attributes:
        path: The file that was read, if there was one.
        driver: The table [driver] as it was written. Only the driver knows its keys, and reads them with `settings`.
    """

    path: Path | None = None
    # With no file the driver is chosen on the command line, so its errors name the flag in place of a path.
    driver: Section = field(default=Section("--driver", "driver"))
    arm: ArmTable = field(default_factory=ArmTable)
    gripper: GripperTable = field(default_factory=GripperTable)
    tool: ToolTable = field(default_factory=ToolTable)
    limits: LimitsTable = field(default_factory=LimitsTable)
    tracking: TrackingTable = field(default_factory=TrackingTable)
    keep_out: tuple[KeepOutTable, ...] = ()
    cameras: tuple[CameraEntry, ...] = ()

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "RobotFile":
        """Read and check a robot file, together with the calibration file beside it."""
        path = Path(path).expanduser()
        root = _parse_toml(path)
        _check_top_level(root)
        limits_section = root.table("limits")
        limits = limits_section.read(LimitsTable)
        _check_corners(limits_section, limits.low, limits.high)
        return cls(
            path=path,
            driver=root.table("driver"),
            arm=root.table("arm").read(ArmTable),
            gripper=root.table("gripper").read(GripperTable),
            tool=root.table("tool").read(ToolTable),
            limits=limits,
            tracking=root.table("tracking").read(TrackingTable),
            keep_out=_read_keep_out_boxes(root),
            cameras=_read_cameras(root.table("cameras"), read_calibrations(path)),
        )

    def settings(self, kind: type[TableT]) -> TableT:
        """Read the keys of [driver], besides its name, into the driver's own type of table."""
        return self.driver.read(kind, other_keys=("name",))

    def with_driver(self, name: str | None = None, **settings: Any) -> "RobotFile":
        """Return a copy with these keys of [driver] replaced. If `name` is another driver, the old keys are dropped."""
        values = dict(self.driver.values)
        old_name = str(values.get("name"))
        if name is not None and name.strip().lower() != old_name.strip().lower():
            values = {"name": name}
        values.update(settings)
        return replace(self, driver=replace(self.driver, values=values))

    def error(self, key: str, problem: str) -> InputError:
        """Return an error to raise, which names this file and a key such as "arm.model"."""
        return InputError(f"{self.path or 'The robot file'}: {key}: {problem}")


def _parse_toml(path: Path) -> Section:
    """Return the top level of a TOML file."""
    try:
        # Text copied from a web page has no-break spaces.
        text = read_text(path, "robot file").replace("\xa0", " ")
        return Section(str(path), "").child("", tomllib.loads(text))
    except InputError as error:
        # It is a ValueError too, and already says what is wrong, so it must not be reworded below.
        raise error from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML: {error}.") from None


def _check_top_level(root: Section) -> None:
    """Refuse a file that has another format, an unknown table, or no settings at all."""
    version = root.values.get("format", 1)
    if str(version) != str(FORMAT):
        raise root.error("format", f"it is {version!s:.20}, and this capgym reads format {FORMAT}.")
    unknown_keys = root.values.keys() - set(_TOP_LEVEL_KEYS)
    if unknown_keys:
        key = next(iter(unknown_keys))
        raise root.error(key[:80], unknown_name("table", key, _TOP_LEVEL_KEYS))
    if not any(value for key, value in root.values.items() if key != "format"):
        raise InputError(
            f"{root.file} describes no robot. It needs at least one key, such as model in the table [arm]."
        )


def _check_corners(section: Section, low: Point | None, high: Point | None) -> None:
    """Refuse a box whose `high` corner is not above its `low` one on every axis."""
    if not low or not high:
        return
    if any(low_value >= high_value for low_value, high_value in zip(low, high, strict=True)):
        raise section.error("high", f"each of x, y and z must be above that of low, {list(low)}; got {list(high)}.")


def _read_keep_out_boxes(root: Section) -> tuple[KeepOutTable, ...]:
    """Read the tables [[keep_out]]. A single table [keep_out] is accepted too."""
    entries = root.values.get("keep_out", [])
    if not isinstance(entries, list):
        entries = [entries]
    if len(entries) > MAX_BOXES:
        raise root.error("keep_out", f"there may be {MAX_BOXES} boxes.")
    boxes = []
    for index, entry in enumerate(entries):
        section = root.child(f"keep_out[{index}]", entry)
        box = section.read(KeepOutTable)
        _check_corners(section, box.low, box.high)
        boxes.append(box)
    return tuple(boxes)


def _read_cameras(cameras: Section, calibrations: dict[str, Calibration]) -> tuple[CameraEntry, ...]:
    """Read the tables [cameras.NAME], and pair each with the calibration that is stored under its name."""
    if len(cameras.values) > MAX_CAMERAS:
        raise cameras.error("", f"there may be {MAX_CAMERAS} cameras.")
    entries = []
    for name, value in cameras.values.items():
        if not name.isidentifier() or len(name) > MAX_CAMERA_NAME_LENGTH:
            raise cameras.error(name[:80], f"a camera's name is one word of up to {MAX_CAMERA_NAME_LENGTH} letters.")
        section = cameras.child(name, value)
        common_section = section
        if "driver" in section.values:
            # The driver checks the other keys when it is loaded. With no driver, they can only be mistakes.
            driver_keys = section.values.keys() - set(CameraTable.__struct_fields__)
            common_section = section.without(*driver_keys)
        table = common_section.read(CameraTable)
        _check_camera_pose(section, table)
        entries.append(CameraEntry(name, table, section, calibrations.get(name)))
    return tuple(entries)


def _check_camera_pose(section: Section, table: CameraTable) -> None:
    """Refuse a pose that is incomplete, given in two ways, or impossible."""
    orientations = [value for value in (table.target, table.quaternion) if value is not None]
    has_no_pose = table.position is None and not orientations
    has_one_pose = table.position is not None and len(orientations) == 1
    if not has_no_pose and not has_one_pose:
        raise section.error("position", "give it with either a target or a quaternion, or none of the three.")
    if table.target and table.target == table.position:
        raise section.error("target", "it must differ from the position.")
    if table.quaternion:
        squared_length = sum(part**2 for part in table.quaternion)
        if abs(squared_length - 1) > QUATERNION_TOLERANCE:
            raise section.error("quaternion", "its length must be 1.")
