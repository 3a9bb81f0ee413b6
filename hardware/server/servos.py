"""This module puts the last safety checks between `GuardedMotion`, the loop that follows a trajectory, and a driver.

The trajectory has been checked in advance, but the loop changes it as it runs: compliance bends it to yield to forces,
and at the end the loop trims the setpoints to take out the remaining error. "In bounds" means inside the workspace, and
clear of the table, the keep-out boxes and the robot itself. Each setpoint is checked again here, in this order:

1. The measured arm is in bounds, and is keeping up with its setpoints.
2. The step is clipped to the joints' limits, and scaled down to the joints' and the hand's speed limits.
3. The new setpoint is in bounds, and does not push on into a force that is over the limit.
4. The client's heartbeat is alive, and nobody has stopped the arm.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from capgym.hardware.server.bounds import BoundsWatchdog, MotionBounds
from capgym.hardware.server.force_bias import ForceBias
from capgym.hardware.server.paced_driver import PacedDriver
from capgym.hardware.server.setpoints import Setpoints
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.guards import Guard
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, Triple, norm, unit
from capgym.robots.robot import CONTROL_PERIOD, Status

TRIM_TOLERANCE = 0.002
"""A setpoint may lie this many metres out of bounds, to hold the arm itself within them against a load."""


class CheckedServos:
    """This implements `Servos` on a driver, for one motion. Vectors cover all the rig's joints, in radians.

    Attributes:
        halt_reason: Which bound ended the motion, in words, or "" if none did.
    """

    def __init__(
        self,
        *,
        paced_driver: PacedDriver,
        setpoints: Setpoints,
        force_bias: ForceBias,
        kinematics: Kinematics,
        collision_checker: WorkspaceCollisionChecker,
        watchdog: BoundsWatchdog,
        arms: Sequence[int],
        guard: Guard,
        is_permitted: Callable[[], bool],
    ) -> None:
        """Begin a motion of `arms` from the present setpoints. `is_permitted` says whether it may still go on.

        `guard` has the client's conditions for ending the motion early. Only its lag and its touch are used here.
        """
        self._paced_driver = paced_driver
        self._setpoints = setpoints
        self._force_bias = force_bias
        self._kinematics = kinematics
        self._watchdog = watchdog
        self._arms = arms
        self._is_permitted = is_permitted
        rig = kinematics.rig
        start = setpoints.joints
        tracking = paced_driver.tracking
        self._bounds = MotionBounds(kinematics, collision_checker, arms, start, paced_driver.reading)
        # A joint that begins beyond its limit must not be snapped back to it.
        self._lowest_joints = np.minimum(rig.joint_limits[0], start)
        self._highest_joints = np.maximum(rig.joint_limits[1], start)
        # The lag is in radians, as a norm over the joints. A guard that is stricter than the default, `Guard.max_lag`,
        # tightens this arm's own limit in proportion.
        self._max_lag = tracking.max_lag * min(guard.max_lag / Guard.max_lag, 1.0)
        # A real servo trails its setpoints, so it may be near any of those that were sent within its delay.
        self._recent_setpoints = deque([start], maxlen=1 + round(tracking.delay / CONTROL_PERIOD))
        # A probe is a motion that is meant to end on contact. `touch` is its push, in the base frame.
        self._probe_direction = unit(guard.touch) if guard.touch else None
        self._arms_without_force_sensing = [arm for arm in arms if not rig.arms[arm].senses_force]
        self._is_halted = False
        self.halt_reason = ""

    def setpoints(self) -> Array:
        """Return the setpoints that were last commanded or held."""
        return self._setpoints.joints

    def joints(self) -> Sequence[float]:
        """Return the measured joint angles."""
        return list(self._paced_driver.reading.joints.tolist())

    def velocities(self) -> Sequence[float]:
        """Return the measured joint velocities."""
        return list(self._paced_driver.reading.velocities.tolist())

    def force(self, arm: int) -> Triple:
        """Return the force on a hand, in newtons in the base frame, with the sensor's bias taken out."""
        x, y, z = self._wrench(arm)[:3].tolist()
        return x, y, z

    def torque(self, arm: int) -> Triple:
        """Return the torque on a hand, in N·m in the base frame, with the sensor's bias taken out."""
        x, y, z = self._wrench(arm)[3:].tolist()
        return x, y, z

    def advance(self, rows: Array) -> Iterator[Status | None]:
        """Send one row of setpoints in each control period and yield None, or yield why the motion must end.

        After `hold`, the periods pass and nothing is sent.
        """
        for row in rows:
            if not self._is_halted:
                halt_status = self._check_measured_state() or self._try_to_send(row)
                if halt_status:
                    yield halt_status
                    return
            self._paced_driver.tick()
            self._force_bias.record_reading()
            yield None

    def hold(self, setpoints: Array) -> None:
        """Halt the arm at these setpoints, for the rest of this motion."""
        self._is_halted = True
        self._setpoints.hold(setpoints)

    def _check_measured_state(self) -> Status | None:
        """Return why the motion must end if the arm is not keeping up. An arm that is out of bounds is a fault."""
        self._watchdog.check(self._paced_driver.reading)
        # An arm that senses no force can notice contact only by being held back.
        for arm in self._arms_without_force_sensing:
            if self._probe_lag(arm) > self._paced_driver.tracking.touch_lag:
                return "contact"
        joints = self._paced_driver.reading.joints
        lag = min(math.dist(joints, setpoints) for setpoints in self._recent_setpoints)
        if lag > self._max_lag:
            if self._arms_without_force_sensing and self._probe_direction is not None:
                return "contact"
            return "blocked"
        return None

    def _try_to_send(self, requested: Array) -> Status | None:
        """Limit the step to the next setpoint and send it, or return why the motion must end instead."""
        last = self._setpoints.joints
        step = requested.clip(self._lowest_joints, self._highest_joints) - last
        hand_shifts = {}
        for arm in self._arms:
            hand_shifts[arm] = self._hand_position(arm, last + step) - self._hand_position(arm, last)
        periods_needed = self._least_seconds_for(step, hand_shifts) / CONTROL_PERIOD
        setpoint = last + step / max(1.0, periods_needed)
        breach = self._bounds.breach(setpoint, TRIM_TOLERANCE)
        if breach:
            self.halt_reason = f"it stopped, since {breach}"
            return "out_of_bounds"
        for arm, hand_shift in hand_shifts.items():
            if self._pushes_past_force_limit(arm, hand_shift):
                return "contact"
        if not self._is_permitted():
            return "stopped"
        self._setpoints.command(setpoint)
        self._recent_setpoints.append(setpoint)
        return None

    def _least_seconds_for(self, step: Array, hand_shifts: dict[int, Array]) -> float:
        """Return how long a step must take for every joint and every hand to keep to its speed limit."""
        rig = self._kinematics.rig
        joint_seconds = abs(step) / rig.max_velocities
        hand_seconds = [norm(shift) / rig.max_speed for shift in hand_shifts.values()]
        return float(max([*joint_seconds, *hand_seconds]))

    def _pushes_past_force_limit(self, arm: int, hand_shift: Array) -> bool:
        """Return whether a hand would move against a force that is already over the robot's limit.

        A motion's guard lets a load that is already there grow a little. Without this check, that growth would add up
        from one motion to the next.
        """
        # The raw reading counts too, so that a contact that was taken for a bias cannot loosen the limit.
        for wrench in (self._wrench(arm), self._force_bias.raw_wrench(self._paced_driver.reading, arm)):
            force = wrench[:3]
            if norm(force) > self._kinematics.rig.max_force and force @ hand_shift < 0:
                return True
        return False

    def _probe_lag(self, arm: int) -> float:
        """Return the metres by which a probing hand is behind even the oldest recent setpoint, or 0 with no probe."""
        if self._probe_direction is None:
            return 0.0
        expected_position = self._hand_position(arm, self._recent_setpoints[0])
        measured_position = self._hand_position(arm, self._paced_driver.reading.joints)
        return float((expected_position - measured_position) @ self._probe_direction)

    def _hand_position(self, arm: int, joints: Array) -> Array:
        return self._kinematics.pose(arm, joints).position

    def _wrench(self, arm: int) -> Array:
        return self._force_bias.corrected_wrench(self._paced_driver.reading, arm)
