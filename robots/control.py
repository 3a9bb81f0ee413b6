"""The loop that runs a trajectory under its guard, on whatever drives the joints."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from capgym.errors import InputError
from capgym.robots.admittance import Admittance
from capgym.robots.guards import LOAD_ALLOWANCE, Compliance, Guard, GuardCheck
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, Triple, floats, norm
from capgym.robots.rig import Rig
from capgym.robots.robot import CONTROL_PERIOD, Outcome, Status, Trajectory
from capgym.robots.time_parameterization import limit_usage

MAX_START_GAP = 0.01
"""Radians between an arm and the start of its trajectory."""
NEARLY_ARRIVED = 3e-3
STRAIN = 3.0
"""Radians that are close enough, once getting closer has cost this many newtons."""
STILL_YIELDING = 0.001
"""m/s."""
ARRIVAL_TICKS = 100
TRIM_GAIN = 0.12
"""Of the remaining error, the share added to the setpoint each tick. It takes out a payload's sag."""
TRIM_DELAY = 6
"""Ticks for the servo to finish by itself before trimming starts."""
RELEASE_TICKS = 10
"""Ticks over which the last motion's preload is let go."""
REST_TICKS = 15
HEADING_DISTANCE = 0.002
"""Metres of a path from which the direction that it sets off in is taken."""
TOUCH_KEPT = 0.3
"""Of the pressure at which a probe tripped, the share that stays on, so the hand rests on what it found."""


@dataclass(frozen=True)
class Tracking:
    """How closely an arm follows its setpoints. The defaults are the simulator's."""

    arrived: float = 4e-4
    """Radians of each joint's error at which a motion has arrived. The default is half a millimetre at the hand."""
    still: float = 0.01
    """rad/s under which a joint stands still."""
    delay: float = 0.0
    """Seconds by which the joints may trail their setpoints in free motion."""
    max_lag: float = Guard.max_lag
    """Radians, of all joints together and beyond that delay, at which the arm is "blocked"."""
    touch_lag: float = 0.001
    """Metres by which a probing hand that senses no force is held back when it has made "contact"."""


class Servos(Protocol):
    """Position-controlled joints, and what they sense. Vectors cover all the joints of the rig."""

    def setpoints(self) -> Array: ...

    def joints(self) -> Sequence[float]: ...

    def velocities(self) -> Sequence[float]: ...

    def force(self, arm: int) -> Triple: ...

    def torque(self, arm: int) -> Triple: ...

    def advance(self, rows: Array) -> Iterator[Status | None]:
        """Move to each row of setpoints in one control period, and yield None; or yield why it may not."""

    def hold(self, setpoints: Array) -> None:
        """Make `setpoints` the place to stand still at, at once."""


def check_trajectory(rig: Rig, trajectory: Trajectory, joints: Array) -> None:
    """Refuse a trajectory that breaks a limit or does not start at `joints`, whoever planned it."""
    rows = trajectory.joints
    if rows.ndim != 2 or not len(rows) or rows.shape[1] != len(joints) or not np.isfinite(rows).all():
        raise InputError(f"A trajectory needs rows of {len(joints)} finite joint angles.")
    if abs(rows[0] - joints).max() > MAX_START_GAP:
        raise InputError("A trajectory must start where the arm is.")
    low, high = rig.joint_limits
    outside = np.maximum(np.maximum(low - rows, rows - high), 0.0)
    # An arm that was left folded beyond a limit may come back, and do nothing else.
    own = [joint for arm in trajectory.arms for joint in range(len(joints))[rig.joint_slices[arm]]]
    if outside.any() and (outside[-1, own].any() or (outside > outside[0]).any()):
        raise InputError("The trajectory leaves the joint limits.")
    if limit_usage(rig, rows) > 1 + 1e-6:
        raise InputError("The trajectory exceeds the joints' velocity or acceleration limits.")


class GuardedMotion:
    """One run of one trajectory."""

    def __init__(
        self,
        servos: Servos,
        kinematics: Kinematics,
        trajectory: Trajectory,
        guard: Guard,
        compliance: Compliance | None,
        tracking: Tracking = Tracking(),
    ) -> None:
        check_trajectory(kinematics.rig, trajectory, floats(servos.joints()))
        self._servos, self._guard, self._tracking = servos, guard, tracking
        self._checks = [(arm, self._check(kinematics, trajectory, arm)) for arm in trajectory.arms]
        self._yielding = [(arm, Admittance(kinematics, arm, compliance)) for arm in trajectory.arms if compliance]
        self._moving = np.zeros(trajectory.joints.shape[1], dtype=bool)
        for arm in trajectory.arms:
            self._moving[kinematics.rig.joint_slices[arm]] = True
        self._joints = self._joints_before = servos.joints()
        self._rows = np.where(self._moving, trajectory.joints, servos.setpoints())

    def run(self) -> Outcome:
        status = self._travel() or self._arrive()
        checks, reason = [check for _, check in self._checks], ""
        if status == "reached" and any(check.overloaded for check in checks):
            felt = max(check.peak_force for check in checks)
            status = "contact"
            reason = (
                f"it went the whole way, but a load from before made it feel {felt:.0f} N, "
                f"over the limit of {self._guard.max_force:g} N"
            )
        if status == "reached":
            return Outcome(status, tuple(check.own_peak_force for check in checks))
        self._halt(status)
        return Outcome(status, tuple(check.peak_force for check in checks), reason)

    def _check(self, kinematics: Kinematics, trajectory: Trajectory, arm: int) -> GuardCheck:
        force = self._servos.force(arm)
        # Where the hand is heading matters only under a load, and takes time to find.
        if math.hypot(*force) + LOAD_ALLOWANCE <= self._guard.max_force:
            return GuardCheck(self._guard, force)
        return GuardCheck(self._guard, force, _heading(kinematics, trajectory, arm))

    def _travel(self) -> Status | None:
        rows = self._rows.copy()
        released = min(RELEASE_TICKS, len(rows))
        rows[:released] += np.linspace(1, 0, released)[:, None] * (self._servos.setpoints() - rows[0])
        if not self._yielding:
            return self._follow(rows)
        return next(filter(None, map(self._tick, rows)), None)

    def _arrive(self) -> Status:
        goal = self._rows[-1]
        setpoints, loads = goal, self._loads()
        tracking, late = self._tracking, round(self._tracking.delay / CONTROL_PERIOD)
        # Trimming faster than a slow servo answers would make it swing.
        gain, delay = TRIM_GAIN / (1 + TRIM_GAIN * late), TRIM_DELAY + 2 * late
        nearly = max(NEARLY_ARRIVED, tracking.arrived)
        for tick in range(ARRIVAL_TICKS + 10 * late):
            if status := self._tick(setpoints):
                return status
            still = max(map(abs, self._servos.velocities())) < tracking.still
            if self._yielding:
                if still and all(admittance.speed < STILL_YIELDING for _, admittance in self._yielding):
                    return "reached"
                continue
            error = (goal - floats(self._joints)) * self._moving
            # A load that trimming increases is no weight but a constraint, such as a second arm.
            straining = tick > delay and self._loads() > loads + STRAIN
            if still and abs(error).max() < (nearly if straining else tracking.arrived):
                return "reached"
            if tick <= delay:
                loads = self._loads()
            elif not straining or abs(error).max() >= nearly:
                setpoints = setpoints + gain * error
        return "reached" if self._yielding else "blocked"

    def _loads(self) -> float:
        return sum(math.hypot(*self._servos.force(arm)) for arm, _ in self._checks)

    def _tick(self, setpoints: Array) -> Status | None:
        servos = self._servos
        for arm, admittance in self._yielding:
            setpoints = admittance.adjust(setpoints, np.array(servos.force(arm) + servos.torque(arm)))
            if admittance.exhausted:
                return "blocked"
        return self._follow(setpoints[None])

    def _follow(self, rows: Array) -> Status | None:
        servos = self._servos
        for row, refusal in zip(rows.tolist(), servos.advance(rows), strict=True):
            if refusal:
                return refusal
            self._joints_before, self._joints = self._joints, servos.joints()
            lag = math.dist(row, self._joints)
            for arm, check in self._checks:
                if status := check.trip(servos.force(arm), lag):
                    return status
        return None

    def _halt(self, status: Status) -> None:
        """Stop pushing, and let the arm come to rest where it is."""
        servos = self._servos
        place, setpoints = floats(self._joints), servos.setpoints()
        if status == "contact":
            # The arm has flexed against what it hit. A tick earlier the force was still within the limit.
            place = place + TOUCH_KEPT * (setpoints - place) if self._guard.touch else floats(self._joints_before)
        rest = np.where(self._moving, place, setpoints)
        servos.hold(rest)
        for _ in servos.advance(np.tile(rest, (REST_TICKS, 1))):
            for arm, check in self._checks:
                check.trip(servos.force(arm), 0.0)


def _heading(kinematics: Kinematics, trajectory: Trajectory, arm: int) -> Triple:
    """The unit direction in which the hand sets off, or zero if it stays in its place."""
    start, shift = kinematics.pose(arm, trajectory.joints[0]).position, np.zeros(3)
    for row in trajectory.joints[1:]:
        shift = kinematics.pose(arm, row).position - start
        if norm(shift) > HEADING_DISTANCE:
            break
    x, y, z = (shift / (norm(shift) or 1.0)).tolist()
    return x, y, z
