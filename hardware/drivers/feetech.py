"""This module reads and writes the registers of Feetech STS servos on one serial bus, through Feetech's SDK.

A servo's settings and measurements are registers, each at a byte address. One packet reads or writes the same registers
of all the servos. Positions are in counts of a servo's encoder.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.plugins import vendor_library
from capgym.robots.pose import Array

READ_ATTEMPTS = 3
"""A read is tried this many times, since a packet is garbled now and then, which is no reason to end a run."""
WORD_BYTES = 2
STATE_SIGN_BIT = 15
"""This bit of a position or a speed holds its sign."""
_ALARM_NAMES = {1: "a wrong voltage", 2: "an angle sensor fault", 4: "overheating", 8: "overcurrent", 32: "an overload"}
"""Every reply of a servo has a status byte, whose bits stand for these alarms."""


class Register(IntEnum):
    """These are the byte addresses of the registers that capgym uses."""

    HOMING_OFFSET = 31
    MODE = 33
    TORQUE_ENABLE = 40
    GOAL_POSITION = 42
    TORQUE_LIMIT = 48
    PRESENT_POSITION = 56
    PRESENT_SPEED = 58


@dataclass(frozen=True, eq=False)
class ServoStates:
    """This is the state of all the servos on a bus. Each array has one entry for each servo.

    Attributes:
        torque_on: Whether the servo's motor is switched on.
        goals: The position that the servo was last sent to, in encoder counts.
        counts: Its measured position, in encoder counts.
        speeds: Its measured speed, in counts a second.
    """

    torque_on: Array
    goals: Array
    counts: Array
    speeds: Array


def decode_signed(word: int, sign_bit: int) -> int:
    """Return the number in a register that holds a sign in `sign_bit`, and a magnitude in the bits below it."""
    magnitude = word & ((1 << sign_bit) - 1)
    if (word >> sign_bit) & 1:
        return -magnitude
    return magnitude


class ServoBus:
    """This is an open serial port with servos on it."""

    def __init__(self, port: str, servo_names: Mapping[int, str]) -> None:
        """Open the port.

        Args:
            port: The serial device, such as "/dev/ttyACM0".
            servo_names: For each servo's id, what to call it in an error. Reads return the servos in this order.
        """
        self._sdk = vendor_library("scservo_sdk", "so101")
        self._port = self._sdk.PortHandler(port)
        # The 0 chooses little-endian words, which STS servos use.
        self._packets = self._sdk.PacketHandler(0)
        self._servo_names = servo_names
        self.reopen()

    def reopen(self) -> None:
        """Close the port if it is open, and open it again for this process alone."""
        self.close()
        try:
            self._port.openPort()
            # Otherwise a second program's packets could mix with this one's.
            self._port.ser.exclusive = True
        except OSError as error:
            self.close()
            raise DriverError(f"Cannot open {self._port.port_name}: {error}. Are you in the group dialout?") from error

    def read(self, register: Register, word_count: int, *, ignore_alarms: bool = False) -> list[list[int]]:
        """Return `word_count` 16-bit words from each servo, beginning at `register`.

        This raises a DriverError if a servo does not answer, or if it reports an alarm that is not to be ignored. The
        SDK's own GroupSyncRead is not used, since it drops the alarms, and after a failure gives the last values again.
        """
        servo_ids = list(self._servo_names)
        for _ in range(READ_ATTEMPTS):
            replies = self._read_once(servo_ids, register, word_count, ignore_alarms)
            if len(replies) == len(servo_ids):
                return replies
        silent_servo = self._servo_names[servo_ids[len(replies)]]
        raise DriverError(f"The servo {silent_servo} does not answer. Check its cable and the power supply.")

    def read_states(self, *, ignore_alarms: bool = False) -> ServoStates:
        """Return the state of every servo. One read is enough, since the registers lie close together."""
        first = Register.TORQUE_ENABLE
        word_count = (Register.PRESENT_SPEED - first) // WORD_BYTES + 1
        replies = self.read(first, word_count, ignore_alarms=ignore_alarms)

        def values_of(register: Register) -> Array:
            index = (register - first) // WORD_BYTES
            return np.array([decode_signed(words[index], STATE_SIGN_BIT) for words in replies])

        return ServoStates(
            # This register is one byte, which is the low byte of the first word.
            torque_on=np.array([bool(words[0] & 0xFF) for words in replies]),
            goals=values_of(Register.GOAL_POSITION),
            counts=values_of(Register.PRESENT_POSITION),
            speeds=values_of(Register.PRESENT_SPEED),
        )

    def write(self, register: Register, values: Mapping[int, int], size: int = WORD_BYTES) -> None:
        """Write a register of `size` bytes in several servos, with `values` keyed by servo id. They send no reply."""
        data = []
        for servo_id, value in values.items():
            data.append(servo_id)
            data.extend(value.to_bytes(size, "little"))
        # An exchange that failed may have left the SDK's busy flag set.
        self._port.is_using = False
        if not data:
            return
        result = self._packets.syncWriteTxOnly(self._port, register, size, data, len(data))
        if result != self._sdk.COMM_SUCCESS:
            raise DriverError(f"Cannot write to {self._port.port_name}.")

    def close(self) -> None:
        """Close the port, and leave the servos as they are."""
        if self._port.is_open:
            with suppress(OSError):
                self._port.closePort()

    def _read_once(
        self, servo_ids: list[int], register: Register, word_count: int, ignore_alarms: bool
    ) -> list[list[int]]:
        """Send one request, and return the words of each servo in turn, up to the first that fails to answer."""
        byte_count = WORD_BYTES * word_count
        # An exchange that failed may have left bytes in the buffer, and the SDK's busy flag set.
        self._port.ser.reset_input_buffer()
        self._port.is_using = False
        result = self._packets.syncReadTx(self._port, register, byte_count, servo_ids, len(servo_ids))
        if result != self._sdk.COMM_SUCCESS:
            return []
        replies = []
        for servo_id in servo_ids:
            data, result, alarm_bits = self._packets.readRx(self._port, servo_id, byte_count)
            if result != self._sdk.COMM_SUCCESS or len(data) != byte_count:
                break
            if alarm_bits and not ignore_alarms:
                raise DriverError(f"The servo {self._servo_names[servo_id]} reports {_describe_alarms(alarm_bits)}.")
            replies.append([data[low] | (data[low + 1] << 8) for low in range(0, byte_count, WORD_BYTES)])
        return replies


def _describe_alarms(alarm_bits: int) -> str:
    """Put a servo's status byte into words, such as "overheating and an overload"."""
    names = [name for bit, name in _ALARM_NAMES.items() if alarm_bits & bit]
    return " and ".join(names) or f"alarm {alarm_bits}"
