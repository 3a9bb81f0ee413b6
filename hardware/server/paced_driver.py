"""This module runs an arm's driver in real time, checks its readings, and shares the newest one among threads.

A *tick* waits out one control period, and then reads the arm. The period is 10 ms, unless a simulator changes its pace.
The module also notes when the arm moved, so that a camera can wait for a picture that was exposed after the arm came to
rest. A driver's *rig* describes its robot. If that has several arms, "the arm" here means all of them.
"""

import threading
import time
from collections import deque

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.cameras.latency import Movement
from capgym.hardware.driver import Driver, Reading
from capgym.robots.control import Tracking
from capgym.robots.pose import Array
from capgym.robots.rig import Rig

MAX_READING_AGE = 0.03
"""A reading counts as the present for this many seconds."""
MAX_GRIPPER_WIDTH = 0.5
"""No gripper opens by more than this many metres, so a greater width is in another unit."""
STILL_TICKS = 5
"""The arm is still once it has neither moved nor been commanded for this many ticks."""
SETTLING_TIMEOUT = 3.0
"""An arm gets this many seconds to stand still for a picture."""
MAX_JUMP = 0.5
"""A joint's encoder has wrapped if it jumps by more than this many radians, besides what its speed allows."""
MAX_JOINT_SPEED = 10.0
"""That speed is this many radians a second."""
MOVEMENTS_KEPT = 200


class PacedDriver:
    """This wraps a driver. Only the control thread ticks and commands it, and any thread may ask what it senses.

    Attributes:
        driver: The driver itself.
        tracking: How closely the arm follows its setpoints. A joint slower than its `still`, in rad/s, is at rest.
        reading: The newest reading that passed the checks.
    """

    def __init__(self, driver: Driver, tracking: Tracking, reading_timeout: float) -> None:
        """Take the first reading. The driver has stalled whenever it gives none for `reading_timeout` seconds."""
        self.driver = driver
        self.tracking = tracking
        self._reading_timeout = reading_timeout
        self._new_reading = threading.Condition()
        """A tick holds this while it updates the reading, its time, the count of still ticks and the movements."""
        self._still_ticks = 0
        self._was_commanded = False
        self._movements: deque[Movement] = deque(maxlen=MOVEMENTS_KEPT)
        self.reading = self._read()
        self._reading_time = time.monotonic()
        self._tick_time = self._reading_time

    @property
    def is_still(self) -> bool:
        """Return whether the arm and its fingers have been at rest for the last few ticks."""
        return self._still_ticks >= STILL_TICKS

    def describe_stall(self) -> str | None:
        """Return a message if the driver has given no reading for too long, and otherwise None."""
        if time.monotonic() - self._reading_time > self._reading_timeout:
            return self._stall_message()
        return None

    def command(self, joints: Array) -> None:
        """Send the driver its next setpoint: the angles of all the rig's joints in one vector, in radians."""
        self.driver.command(joints)
        self._was_commanded = True

    def tick(self) -> None:
        """Let the control period pass, read the arm, and wake the threads that wait for a reading."""
        now = time.monotonic()
        period = self.driver.period
        # A motion sends one setpoint per tick, and sizes each step to keep to the speed limits over a whole period.
        # So time that was lost stays lost, since a run of short ticks to make it up could break those limits. Even a
        # late tick waits for a quarter of a period, so that no setpoint follows hard on the one before.
        self._tick_time = max(self._tick_time + period, now + period / 4)
        time.sleep(self._tick_time - now)
        reading = self._read()
        self._check_continuity(reading)
        is_moving = reading.fingers_moving or abs(reading.velocities).max() >= self.tracking.still
        with self._new_reading:
            self._reading_time = time.monotonic()
            self.reading = reading
            # A commanded arm may crawl more slowly than `still`, and its cameras see it move all the same.
            if is_moving or self._was_commanded:
                self._note_movement()
                self._still_ticks = 0
                self._was_commanded = False
            else:
                self._still_ticks += 1
            self._new_reading.notify_all()

    def fresh_reading(self) -> Reading:
        """Return a reading that counts as the present, and wait for the control thread to take one if need be."""
        earliest_time = time.monotonic() - MAX_READING_AGE
        with self._new_reading:
            if not self._new_reading.wait_for(lambda: self._reading_time > earliest_time, self._reading_timeout):
                raise DriverError(self._stall_message())
            return self.reading

    def wait_until_settled(self) -> list[Movement]:
        """Wait for the arm to be still, and return the intervals in which it has lately moved.

        The control thread must not call this, since it waits for that thread's ticks.
        """
        self.fresh_reading()
        with self._new_reading:
            if not self._new_reading.wait_for(lambda: self.is_still, SETTLING_TIMEOUT):
                raise DriverError(
                    f"The arm has not stood still for a picture in {SETTLING_TIMEOUT:g} s. See tracking.still."
                )
            return list(self._movements)

    def _stall_message(self) -> str:
        return f"The driver has given no reading for {self._reading_timeout:g} s."

    def _note_movement(self) -> None:
        """Extend the last movement to the present, or begin a new one if the arm had been still."""
        start_time = self._reading_time
        if self._movements and not self.is_still:
            start_time = self._movements.pop().began
        self._movements.append(Movement(start_time, self._reading_time))

    def _read(self) -> Reading:
        """Read the driver, and refuse a reading that cannot be right."""
        reading = self.driver.read()
        _check_shapes(reading, self.driver.rig)
        _check_values(reading)
        return reading

    def _check_continuity(self, reading: Reading) -> None:
        """Refuse a reading in which an encoder has wrapped. Holding the arm there would turn the joint right round."""
        elapsed = time.monotonic() - self._reading_time
        max_jump = min(MAX_JUMP + MAX_JOINT_SPEED * elapsed, np.pi)
        jumps = abs(reading.joints - self.reading.joints)
        joint = int(jumps.argmax())
        if jumps[joint] > max_jump:
            raise DriverError(
                f"Joint {joint + 1} jumped from {self.reading.joints[joint]:.2f} to {reading.joints[joint]:.2f} rad, "
                "as it does when its encoder wraps. Turn it back, or calibrate it and restart the server."
            )


def _check_shapes(reading: Reading, rig: Rig) -> None:
    """Refuse a reading that does not have the rig's numbers of joints, wrenches and grippers."""
    wrenches = reading.wrenches or ()
    shapes = [np.shape(array) for array in (reading.joints, reading.velocities, *wrenches)]
    expected_shapes = [rig.home.shape, rig.home.shape]
    if reading.wrenches is not None or any(mount.senses_force for mount in rig.arms):
        expected_shapes += [(6,) for _ in rig.arms]
    if shapes != expected_shapes or len(reading.grippers) != len(rig.arms):
        contents = f"arrays of the shapes {shapes}, and {len(reading.grippers)} grippers"
        raise DriverError(f"The driver reads {contents}, and the {rig.arms[0].model.name} has {len(rig.home)} joints.")


def _check_values(reading: Reading) -> None:
    """Refuse a reading that has NaN or infinity in it, or a gripper's width that is not in metres."""
    wrenches = reading.wrenches or ()
    widths = [gripper.width for gripper in reading.grippers if gripper]
    numbers = np.concatenate([reading.joints, reading.velocities, widths, *wrenches])
    if not np.isfinite(numbers).all():
        raise DriverError("The driver's reading is not a number.")
    if max(widths, default=0.0) > MAX_GRIPPER_WIDTH:
        raise DriverError(f"The driver gives a gripper's width as {max(widths):g}, which cannot be in metres.")
