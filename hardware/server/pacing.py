"""Running a driver in real time, and sharing its newest reading."""

import math
import threading
import time

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.driver import Driver, Reading
from capgym.robots.control import Tracking
from capgym.robots.pose import Array, norm

FRESH = 0.03
"""Seconds for which a reading counts as the present."""
MAX_WIDTH = 0.5
STILL_TICKS = 5
SETTLING = 3.0
"""Seconds that an arm gets to stand still for a picture."""


class PacedDriver:
    """The control thread ticks it and commands it. Any thread may ask what it senses."""

    def __init__(self, driver: Driver, tracking: Tracking, patience: float) -> None:
        self.driver, self.tracking, self._patience = driver, tracking, patience
        self._changed = threading.Condition()
        self._due = self._read_at = self._still_since = time.monotonic()
        self._still_ticks = 0
        self.tick()
        self.setpoints, self._sag = self.reading.joints.copy(), np.zeros_like(self.reading.joints)

    @property
    def is_still(self) -> bool:
        return self._still_ticks >= STILL_TICKS

    @property
    def stall(self) -> str | None:
        late = time.monotonic() - self._read_at > self._patience
        return f"The driver has given no reading for {self._patience:g} s." if late else None

    def command(self, joints: Array) -> None:
        self.driver.command(self._against_sag(joints))
        self.setpoints = joints

    def hold(self, joints: Array) -> None:
        self.driver.hold(self._against_sag(joints))
        self.setpoints = joints

    def take_up_sag(self) -> None:
        """With the hand free, take the setpoints to be where the arm is, and go on sending what holds it there.

        A soft arm hangs below its setpoints. Told again and again to hold where it is, it would sink each time.
        """
        joints, limit = self.reading.joints, self.tracking.max_lag
        if math.dist(self.setpoints, joints) > limit:
            # It has been guided by hand.
            self.hold(joints)
        elif self.tracking.delay and norm(sag := self._sag + self.setpoints - joints) < limit:
            self.setpoints, self._sag = joints, sag

    def tick(self) -> None:
        """Let the control period pass, and read."""
        now, period = time.monotonic(), self.driver.period
        # Time that was lost stays lost: making up for it would move the arm faster than was checked.
        self._due = max(self._due + period, now + period / 4)
        time.sleep(self._due - now)
        reading = self.driver.read()
        self._check(reading)
        with self._changed:
            self.reading, self._read_at = reading, time.monotonic()
            if reading.fingers_moving or abs(reading.velocities).max() >= self.tracking.still:
                self._still_ticks, self._still_since = 0, self._read_at
            else:
                self._still_ticks += 1
            self._changed.notify_all()

    def fresh(self) -> Reading:
        earliest = time.monotonic() - FRESH
        with self._changed:
            if not self._changed.wait_for(lambda: self._read_at > earliest, self._patience):
                raise DriverError(f"The driver has given no reading for {self._patience:g} s.")
            return self.reading

    def settled(self) -> float:
        """Wait for the arm to stand still, and give the moment since which it has."""
        self.fresh()
        with self._changed:
            if not self._changed.wait_for(lambda: self.is_still, SETTLING):
                raise DriverError(f"The arm has not stood still for a picture in {SETTLING:g} s. See tracking.still.")
            return self._still_since

    def _against_sag(self, joints: Array) -> Array:
        low, high = self.driver.rig.joint_limits
        sent: Array = (joints + self._sag).clip(np.minimum(low, joints), np.maximum(high, joints))
        return sent

    def _check(self, reading: Reading) -> None:
        rig = self.driver.rig
        shapes = [np.shape(each) for each in (reading.joints, reading.velocities, *(reading.wrenches or ()))]
        feeling = reading.wrenches is not None or any(mount.senses_force for mount in rig.arms)
        if shapes != [rig.home.shape] * 2 + [(6,)] * len(rig.arms) * feeling or len(reading.grippers) != len(rig.arms):
            got = f"arrays of the shapes {shapes}, and {len(reading.grippers)} grippers"
            raise DriverError(f"The driver reads {got}, and the {rig.arms[0].model.name} has {len(rig.home)} joints.")
        gaps = [gripper.width for gripper in reading.grippers if gripper]
        if not np.isfinite(np.concatenate([reading.joints, reading.velocities, gaps, *(reading.wrenches or ())])).all():
            raise DriverError("The driver's reading is not a number.")
        if max(gaps, default=0.0) > MAX_WIDTH:
            raise DriverError(f"The driver gives a gripper's width as {max(gaps):g}, which cannot be in metres.")
