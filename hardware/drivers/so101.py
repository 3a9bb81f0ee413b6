"""This module drives the SO-101, through Feetech's SDK and LeRobot's calibration. It has never moved a physical arm.

The SO-101 is a 3D-printed arm with six position servos on one serial bus: five joints, and a gripper with one moving
jaw. The servos work in encoder counts, and the calibration file gives the count at which each angle is zero. Arrays
over motors are in the order of `MOTOR_NAMES`, and lack the last entry if the arm has no gripper. The driver's settings
come from the robot file, the TOML file that describes the robot.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from capgym.errors import DriverError, InputError
from capgym.hardware.driver import Driver, Reading, Takeover
from capgym.hardware.drivers.feetech import Register, ServoBus, ServoStates, decode_signed
from capgym.hardware.drivers.fingers import ServoFingers
from capgym.hardware.drivers.lerobot_calibration import (
    COUNTS_PER_TURN,
    MOTOR_NAMES,
    RECALIBRATION_ADVICE,
    find_calibration,
    read_motor_calibrations,
)
from capgym.hardware.robot_file import RobotFile
from capgym.hardware.tables import TomlTable
from capgym.robots.control import Tracking
from capgym.robots.pose import Array

# These three are indices into MOTOR_NAMES.
JOINTS = [0, 1, 2, 3, 4]
WRIST_ROLL = 4
GRIPPER = 5

SIGNS = np.array([-1.0, 1.0, 1.0, 1.0, -1.0, 1.0])
"""These turn LeRobot's angles into capgym's, whose base axis points up and whose roll axis points out of the hand."""
ROLL_AT_LEROBOT_ZERO = 1.6195
"""The wrist's roll is this many radians where LeRobot's is 0. That puts the moving jaw on the tool's +y side."""
ROLL_STOPS = (113, 3981)
"""The wrist's housing stops it at these counts, if it was in its middle when it was calibrated."""
ROLL_MARGIN = 60
"""The wrist keeps this many counts away from those stops, since that middle was judged by eye."""
RADIANS_PER_COUNT = 2 * math.pi / COUNTS_PER_TURN
RANGE_TOLERANCE = 100
"""A joint may be this many counts beyond its calibrated range, since the printed parts flex."""
MAX_SAG = 100
"""A servo that is more than this many counts from its goal is not holding that goal."""
HOMING_OFFSET_SIGN_BIT = 11
JAW_LENGTH = 0.075
"""The moving jaw measures this many metres from its pivot to its tip."""
GRIPPER_TORQUE_LIMIT = 220
"""This is in thousandths of full torque. LeRobot has the gripper's servo report an overload after 2 s above 250."""
SQUEEZE_LEAD = 0.0055
"""The jaw aims this many metres past an object, or 48 counts. With LeRobot's gain that is a fifth of full torque."""

AngleOffset = Annotated[float, msgspec.Meta(ge=-math.pi, le=math.pi)]


class SO101(Driver):
    """This driver sends goal positions to the servos of an SO-101, which senses no force."""

    # A motion has arrived within `arrived` rad of its goal, and a joint is at rest under `still` rad/s. The joints may
    # trail their setpoints by `delay` s. Beyond that, `max_lag` rad of error means blocked, and a hand that feels for a
    # surface without sensing force has touched it once it is held back by `touch_lag` m.
    tracking = Tracking(arrived=0.012, still=0.09, delay=0.2, max_lag=0.15, touch_lag=0.005)
    packages = ("feetech-servo-sdk",)

    class Settings(TomlTable):
        """These are this driver's keys in the `[driver]` table of a robot file.

        Attributes:
            port: The serial port of the servos' bus.
            calibration: The path of LeRobot's calibration file, or the id that it was made under.
            offsets: Radians to add to each joint, where the middle of its calibrated range is not its true zero.
        """

        port: str
        calibration: str
        offsets: tuple[AngleOffset, AngleOffset, AngleOffset, AngleOffset, AngleOffset] = (0.0,) * 5

    def __init__(self, file: RobotFile) -> None:
        """Read the calibration and check it against the servos. Only then switch them on, where they are."""
        settings = file.settings(self.Settings)
        calibration_file = find_calibration(file.driver, settings.calibration)
        motor_names = MOTOR_NAMES if file.gripper.present else MOTOR_NAMES[:GRIPPER]
        self._motors = read_motor_calibrations(calibration_file, motor_names)
        self._signs = SIGNS[: len(self._motors)]
        # Each array of ranges has two rows: the motors' lowest counts, and their highest.
        self._calibrated_ranges = np.array([(motor.range_min, motor.range_max) for motor in self._motors], float).T
        self._zero_counts = self._counts_at_zero_angle(settings.offsets)
        self._safe_ranges = self._ranges_inside_stops()
        # A negative sign swaps the two ends of a range, hence the sort.
        angle_ranges = np.sort(self._to_angles(self._safe_ranges), axis=0).T
        super().__init__(_with_narrowed_joint_limits(file, angle_ranges[JOINTS]))
        self._fingers: ServoFingers | None = None
        self._last_counts: list[int] = []
        servo_names = {motor.id: name for motor, name in zip(self._motors, motor_names, strict=True)}
        self._bus = ServoBus(settings.port, servo_names)
        try:
            self._check_calibration(calibration_file)
            self._switch_on()
        except BaseException:
            self._bus.close()
            raise

    def read(self) -> Reading:
        """Read the servos, raise if one has lost its torque, and send the jaw its next target."""
        states = self._read_states()
        for name, is_on in zip(MOTOR_NAMES, states.torque_on, strict=False):
            if not is_on:
                raise DriverError(f"The servo {name} has lost its torque, as it does after a dip in its supply.")
        angles = self._to_angles(states.counts)
        velocities = states.speeds * RADIANS_PER_COUNT * self._signs
        gripper = None
        fingers_moving = False
        if self._fingers:
            previous_target = self._fingers.target
            gripper = self._fingers.update(_jaw_width(angles[GRIPPER]))
            if self._fingers.target != previous_target:
                self._send_goals([GRIPPER], np.array([_jaw_angle(self._fingers.target)]))
            fingers_moving = bool(self._fingers.is_moving)
        return Reading(angles[JOINTS], velocities[JOINTS], [gripper], fingers_moving)

    def command(self, joints: Array) -> None:
        """Send the five joints their next goals, in radians."""
        self._send_goals(JOINTS, joints)

    def grip(self, arm: int, width: float, force: float) -> None:
        """Begin to move the jaw to `width` metres.

        `force` is ignored. The jaw always squeezes alike, since with any less the servo's friction would stop it.
        """
        assert self._fingers is not None
        self._fingers.begin(width)

    def recover(self) -> None:
        """Open the port again, and switch every servo on where it is."""
        self._bus.reopen()
        self._switch_on()

    def close(self) -> None:
        """Close the port. The torque stays on, since without it the arm drops."""
        self._bus.close()

    def _counts_at_zero_angle(self, offsets: tuple[float, ...]) -> Array:
        """Return each motor's count at an angle of 0: the middle of a joint's range, and the jaw's closed end."""
        angles_at_middle = np.add(offsets, (0, 0, 0, 0, ROLL_AT_LEROBOT_ZERO))
        middles = self._calibrated_ranges.mean(axis=0)[JOINTS]
        joint_zeros = middles - angles_at_middle * SIGNS[JOINTS] / RADIANS_PER_COUNT
        # The slice is empty if there is no gripper.
        return np.append(joint_zeros, self._calibrated_ranges[0, GRIPPER:])

    def _ranges_inside_stops(self) -> Array:
        """Return the calibrated ranges, with a wrist roll that LeRobot did not sweep cut down to clear its stops."""
        ranges: Array = self._calibrated_ranges.copy()
        if self._motors[WRIST_ROLL].spans_whole_turn:
            ranges[0, WRIST_ROLL] = ROLL_STOPS[0] + ROLL_MARGIN
            ranges[1, WRIST_ROLL] = ROLL_STOPS[1] - ROLL_MARGIN
        return ranges

    def _to_angles(self, counts: Array) -> Array:
        """Convert the encoder counts of all the motors to radians."""
        angles: Array = (counts - self._zero_counts) * RADIANS_PER_COUNT * self._signs
        return angles

    def _read_states(self, *, ignore_alarms: bool = False) -> ServoStates:
        """Read the servos, and raise if a position is outside its range or has jumped since the last read."""
        states = self._bus.read_states(ignore_alarms=ignore_alarms)
        problem = self._describe_out_of_range(states.counts)
        for name, before, now in zip(MOTOR_NAMES, self._last_counts, states.counts, strict=False):
            if abs(now - before) > COUNTS_PER_TURN / 2:
                problem = f"{name} jumped from count {before} to {now}."
        if problem:
            raise DriverError(f"{problem} Its encoder has wrapped, or its horn has slipped. {RECALIBRATION_ADVICE}")
        self._last_counts = states.counts.tolist()
        return states

    def _describe_out_of_range(self, counts: Array) -> str | None:
        """Describe the first motor that is well outside its calibrated range, or return None if there is none."""
        for name, count, (low, high) in zip(MOTOR_NAMES, counts, self._calibrated_ranges.T, strict=False):
            if not low - RANGE_TOLERANCE <= count <= high + RANGE_TOLERANCE:
                return f"{name} is at count {count:.0f}, outside its calibrated range of {low:.0f} to {high:.0f}."
        return None

    def _send_goals(self, motor_indices: list[int], angles: Array) -> None:
        """Send goal angles in radians to the given motors."""
        counts = self._zero_counts[motor_indices] + angles * self._signs[motor_indices] / RADIANS_PER_COUNT
        # The goals are clipped, since a servo goes wherever it is told, even through the arm's frame.
        lowest, highest = self._allowed_ranges[:, motor_indices]
        goals = counts.clip(lowest, highest).round().astype(int).tolist()
        servo_ids = [self._motors[index].id for index in motor_indices]
        self._bus.write(Register.GOAL_POSITION, dict(zip(servo_ids, goals, strict=True)))

    def _check_calibration(self, file: Path) -> None:
        """Raise unless the calibration is this arm's, and each servo is in position mode and within its range.

        Alarms are ignored here and in `_switch_on`, since an overload lasts until the servo gets a new goal. `read`
        raises for any that remains.
        """
        # LeRobot keeps each homing offset in its servo too. If the two differ, the file belongs to another arm.
        offset_words = self._bus.read(Register.HOMING_OFFSET, 1, ignore_alarms=True)
        for name, motor, (word,) in zip(MOTOR_NAMES, self._motors, offset_words, strict=False):
            servo_offset = decode_signed(word, HOMING_OFFSET_SIGN_BIT)
            if servo_offset != motor.homing_offset:
                raise InputError(
                    f"{file}: {name}.homing_offset is {motor.homing_offset}, and the servo's is {servo_offset}. "
                    "Name this arm's own file, or run lerobot-calibrate again."
                )
        mode_words = self._bus.read(Register.MODE, 1, ignore_alarms=True)
        for name, (word,) in zip(MOTOR_NAMES, mode_words, strict=False):
            # The mode is the low byte, and 0 is position mode.
            if word & 0xFF:
                raise DriverError(f"The servo {name} is not in position mode. Run lerobot-calibrate.")
        problem = self._describe_out_of_range(self._bus.read_states(ignore_alarms=True).counts)
        if problem:
            raise InputError(f"{file}: {problem} {RECALIBRATION_ADVICE}")

    def _switch_on(self) -> None:
        """Switch on every servo's torque without moving the arm."""
        servo_ids = [motor.id for motor in self._motors]
        states = self._read_states(ignore_alarms=True)
        # A servo that holds its goal keeps it. With its position for a goal, the arm would sink and the jaw let go.
        is_holding_goal = states.torque_on & (abs(states.goals - states.counts) <= MAX_SAG)
        goal_counts = np.where(is_holding_goal, states.goals, states.counts)
        # A servo that begins outside its safe range may stay there, so that clipping its goal does not move it.
        lowest = np.minimum(self._safe_ranges[0], goal_counts)
        highest = np.maximum(self._safe_ranges[1], goal_counts)
        self._allowed_ranges = np.array([lowest, highest])
        angles = self._to_angles(states.counts)
        goal_angles = self._to_angles(goal_counts)
        gripper = self.rig.arms[0].model.hand.gripper
        if gripper:
            width = _jaw_width(angles[GRIPPER])
            self._fingers = ServoFingers(gripper, SQUEEZE_LEAD, width, target=_jaw_width(goal_angles[GRIPPER]))
        self._bus.write(Register.TORQUE_LIMIT, dict.fromkeys(servo_ids[GRIPPER:], GRIPPER_TORQUE_LIMIT))
        # The goals are sent before the torque goes on, or the arm would leap to old ones.
        self._send_goals(list(range(len(servo_ids))), goal_angles)
        self._bus.write(Register.TORQUE_ENABLE, dict.fromkeys(servo_ids, 1), size=1)
        # From the measured angles and the goals that hold them, the server learns how far the arm sags.
        self.takeover = Takeover(angles[JOINTS], goal_angles[JOINTS])


def _with_narrowed_joint_limits(file: RobotFile, ranges: Array) -> RobotFile:
    """Return the robot file with its joint limits cut down to `ranges`, whose rows are a low and a high angle."""
    requested_limits = file.limits.joints or ranges.tolist()
    if len(requested_limits) != len(ranges):
        # Building the rig reports that mistake.
        return file
    limits = []
    for requested, (low, high) in zip(requested_limits, ranges.tolist(), strict=True):
        limits.append((max(requested[0], low), min(requested[1], high)))
    return replace(file, limits=msgspec.structs.replace(file.limits, joints=tuple(limits)))


def _jaw_width(angle: float) -> float:
    """Return the gap in metres between the jaws' tips, when the moving jaw is open by `angle` radians."""
    return 2 * JAW_LENGTH * math.sin(angle / 2)


def _jaw_angle(width: float) -> float:
    """Return the radians by which the moving jaw is open, when the gap between the tips is `width` metres."""
    return 2 * math.asin(min(width / (2 * JAW_LENGTH), 1.0))
