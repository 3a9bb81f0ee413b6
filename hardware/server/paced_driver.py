"""Running a driver in real time, and sharing its newest reading."""

import threading
import time
from collections import deque

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.cameras.latency import Movement
from capgym.hardware.driver import Driver, Reading
from capgym.robots.control import Tracking
from capgym.robots.pose import Array

FRESH = 0.03
"""Seconds for which a reading counts as the present."""
MAX_WIDTH = 0.5
STILL_TICKS = 5
SETTLING = 3.0
"""Seconds that an arm gets to stand still for a picture."""
MAX_JUMP, MAX_JOINT_SPEED = 0.5, 10.0
"""Radians, and rad/s besides, by which a joint can have moved since the last reading. More is a wrapped encoder."""
MOVEMENTS_KEPT = 200


class PacedDriver:
    """The control thread ticks it and commands it. Any thread may ask what it senses."""

    def __init__(self, driver: Driver, tracking: Tracking, patience: float) -> None:
        self.driver, self.tracking, self._patience = driver, tracking, patience
        self._changed = threading.Condition()
        self._still_ticks, self._was_commanded = 0, False
        self._movements: deque[Movement] = deque(maxlen=MOVEMENTS_KEPT)
        self.reading = self._read()
        self._due = self._read_at = time.monotonic()

    @property
    def is_still(self) -> bool:
        return self._still_ticks >= STILL_TICKS

    @property
    def stall(self) -> str | None:
        late = time.monotonic() - self._read_at > self._patience
        return f"The driver has given no reading for {self._patience:g} s." if late else None

    def command(self, joints: Array) -> None:
        self.driver.command(joints)
        self._was_commanded = True

    def tick(self) -> None:
        """Let the control period pass, and read."""
        now, period = time.monotonic(), self.driver.period
        # Time that was lost stays lost: making up for it would move the arm faster than was checked.
        self._due = max(self._due + period, now + period / 4)
        time.sleep(self._due - now)
        reading = self._read()
        self._check_continuity(reading)
        is_moving = reading.fingers_moving or abs(reading.velocities).max() >= self.tracking.still
        with self._changed:
            self.reading, self._read_at = reading, time.monotonic()
            # A crawling arm is slower than `still`, and its cameras see it move all the same.
            if is_moving or self._was_commanded:
                self._note_movement()
                self._still_ticks, self._was_commanded = 0, False
            else:
                self._still_ticks += 1
            self._changed.notify_all()

    def fresh(self) -> Reading:
        earliest = time.monotonic() - FRESH
        with self._changed:
            if not self._changed.wait_for(lambda: self._read_at > earliest, self._patience):
                raise DriverError(f"The driver has given no reading for {self._patience:g} s.")
            return self.reading

    def settled(self) -> list[Movement]:
        """Wait for the arm to stand still, and give its latest movements."""
        self.fresh()
        with self._changed:
            if not self._changed.wait_for(lambda: self.is_still, SETTLING):
                raise DriverError(f"The arm has not stood still for a picture in {SETTLING:g} s. See tracking.still.")
            return list(self._movements)

    def _note_movement(self) -> None:
        goes_on = self._movements and not self.is_still
        began = self._movements.pop().began if goes_on else self._read_at
        self._movements.append(Movement(began, self._read_at))

    def _read(self) -> Reading:
        rig, reading = self.driver.rig, self.driver.read()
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
        return reading

    def _check_continuity(self, reading: Reading) -> None:
        """A wrapped reading is never kept, since holding the arm there would send the joint round a whole turn."""
        possible = min(MAX_JUMP + MAX_JOINT_SPEED * (time.monotonic() - self._read_at), np.pi)
        jumps = abs(reading.joints - self.reading.joints)
        joint = int(jumps.argmax())
        if jumps[joint] > possible:
            raise DriverError(
                f"Joint {joint + 1} jumped from {self.reading.joints[joint]:.2f} to {reading.joints[joint]:.2f} rad, "
                "as it does when its encoder wraps. Turn it back, or calibrate it and restart the server."
            )
