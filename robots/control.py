"""This module is the control loop that executes a trajectory, on simulated and real servos alike.

A motion has up to three phases. The servos first follow the trajectory's setpoints. The arm then settles at the last
one, while an integral term, the trim, takes out the steady error. If the motion ends early, a third phase brings the
arm to rest. Throughout, the motion's guard (its limits on force and on tracking error) is checked once a tick, which
is one control period.

The rig is the whole setup of one or more arms. A probing motion is one that is meant to end on contact, and its guard
has a `touch`. A compliant motion lets the hand yield to force, and an `Admittance` computes its deflection.
"""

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
"""A trajectory must start within this many radians of each joint's present angle."""
MAX_LIMIT_USAGE = 1 + 1e-6
"""A trajectory may use this share of the velocity and acceleration limits, which allows for rounding."""
STRAIN_FORCE = 3.0
"""An arm strains against a constraint once trimming has added this many newtons to the force on the hands."""
STRAINED_TOLERANCE = 3e-3
"""An arm that strains has arrived when each joint is within this many radians of its goal."""
STILL_DEFLECTION_SPEED = 0.001
"""A compliant hand has settled when its deflection changes by less than this, in m/s."""
SETTLING_TICKS = 100
"""An arm gets this many ticks to settle, plus ten times its servos' delay. Then it is blocked, unless compliant."""
TRIM_GAIN = 0.12
"""Each tick, this share of the remaining error is added to the setpoints. It lifts an arm that a payload drags down."""
TRIM_DELAY_TICKS = 6
"""The servos get this many ticks to finish by themselves before trimming starts."""
RELEASE_TICKS = 10
"""The preload, which is the setpoints' offset from the trajectory's start, is faded out over this many ticks."""
REST_TICKS = 15
"""An arm that was stopped early gets this many ticks to come to rest."""
HEADING_DISTANCE = 0.002
"""The direction in which a hand sets off is measured over this many metres of its path."""
KEPT_PRESSURE_SHARE = 0.3
"""A probing motion keeps this share of its tracking error at contact, so that the hand rests on what it touched."""


@dataclass(frozen=True)
class Tracking:
    """This says how closely an arm follows its setpoints. The defaults are the simulator's.

    `max_lag` and `touch_lag` are not read here. The server of a real arm checks them in its `Servos`.

    Attributes:
        arrived: A motion has arrived when each joint is within this many radians of its goal. The default is half a
            millimetre at the hand.
        still: A joint stands still when it is slower than this, in rad/s.
        delay: The seconds by which the joints may trail their setpoints in free motion.
        max_lag: The tracking error at which the arm is "blocked", in radians. It is the norm over all joints, and does
            not count what the delay explains.
        touch_lag: A probing hand that senses no force has made "contact" when it is held back by this many metres.
    """

    arrived: float = 4e-4
    still: float = 0.01
    delay: float = 0.0
    max_lag: float = Guard.max_lag
    touch_lag: float = 0.001


class Servos(Protocol):
    """These are position-controlled joints and their sensors. Each joint vector covers all the joints of the rig."""

    def setpoints(self) -> Array:
        """Return the joint angles that were last commanded, in radians."""

    def joints(self) -> Sequence[float]:
        """Return the measured joint angles, in radians."""

    def velocities(self) -> Sequence[float]:
        """Return the measured joint velocities, in rad/s."""

    def force(self, arm: int) -> Triple:
        """Return the force that the world exerts on an arm's hand, in newtons in the base frame."""

    def torque(self, arm: int) -> Triple:
        """Return the torque that the world exerts on an arm's hand about its tool point, in N·m in the base frame."""

    def advance(self, rows: Array) -> Iterator[Status | None]:
        """Move to each row of setpoints in one control period and yield None.

        If the motion may not go on, yield instead the status with which it ends, such as "stopped" or "timeout".
        """

    def hold(self, setpoints: Array) -> None:
        """Command the joints to stand still at these angles, with immediate effect."""


def check_trajectory(rig: Rig, trajectory: Trajectory, joints: Array) -> None:
    """Raise an InputError if a trajectory breaks a joint's limits or does not start at `joints`.

    Collisions and the workspace are not checked here.
    """
    rows = trajectory.joints
    if rows.ndim != 2 or not len(rows) or rows.shape[1] != len(joints) or not np.isfinite(rows).all():
        raise InputError(f"A trajectory needs rows of {len(joints)} finite joint angles.")
    if abs(rows[0] - joints).max() > MAX_START_GAP:
        raise InputError("A trajectory must start where the arm is.")
    if _leaves_joint_limits(rig, trajectory):
        raise InputError("The trajectory leaves the joint limits.")
    if limit_usage(rig, rows) > MAX_LIMIT_USAGE:
        raise InputError("The trajectory exceeds the joints' velocity or acceleration limits.")


class GuardedMotion:
    """This executes one trajectory once, and stops it early if its guard trips."""

    def __init__(
        self,
        servos: Servos,
        kinematics: Kinematics,
        trajectory: Trajectory,
        guard: Guard,
        compliance: Compliance | None,
        tracking: Tracking = Tracking(),
    ) -> None:
        """Check the trajectory and prepare to run it. Nothing moves yet."""
        check_trajectory(kinematics.rig, trajectory, floats(servos.joints()))
        self._servos = servos
        self._guard = guard
        self._tracking = tracking
        self._guard_checks = [(arm, self._new_guard_check(kinematics, trajectory, arm)) for arm in trajectory.arms]
        self._admittances: list[tuple[int, Admittance]] = []
        if compliance:
            self._admittances = [(arm, Admittance(kinematics, arm, compliance)) for arm in trajectory.arms]
        self._is_moving = _moving_joints(kinematics.rig, trajectory)
        self._joints = servos.joints()
        self._previous_joints = self._joints
        # The arms that take no part keep the setpoints that they have.
        self._rows = np.where(self._is_moving, trajectory.joints, servos.setpoints())

    def run(self) -> Outcome:
        """Execute the motion, and return how it ended."""
        status = self._follow_trajectory() or self._settle()
        checks = [check for _, check in self._guard_checks]
        reason = ""
        if status == "reached" and any(check.overloaded for check in checks):
            peak_force = max(check.peak_force for check in checks)
            status = "contact"
            reason = (
                f"it went the whole way, but a load from before made it feel {peak_force:.0f} N, "
                f"over the limit of {self._guard.max_force:g} N"
            )
        if status == "reached":
            return Outcome(status, tuple(check.counted_peak_force for check in checks))
        self._come_to_rest(status)
        return Outcome(status, tuple(check.peak_force for check in checks), reason)

    def _new_guard_check(self, kinematics: Kinematics, trajectory: Trajectory, arm: int) -> GuardCheck:
        force = self._servos.force(arm)
        # The hand's heading takes time to compute, and matters only if the force is already near its limit or over it.
        if math.hypot(*force) + LOAD_ALLOWANCE <= self._guard.max_force:
            return GuardCheck(self._guard, force)
        return GuardCheck(self._guard, force, _initial_heading(kinematics, trajectory, arm))

    def _follow_trajectory(self) -> Status | None:
        """Command all of the trajectory's setpoints. Return the status that stopped it, or None if nothing did."""
        rows = self._rows.copy()
        release_ticks = min(RELEASE_TICKS, len(rows))
        # The motion before may have left a trim in the setpoints, or a pressure on a surface.
        preload = self._servos.setpoints() - rows[0]
        rows[:release_ticks] += np.linspace(1, 0, release_ticks)[:, None] * preload
        if not self._admittances:
            return self._command_rows(rows)
        for row in rows:
            status = self._tick(row)
            if status:
                return status
        return None

    def _settle(self) -> Status:
        """Hold the last setpoints until the arm is still. Unless it is compliant, trim them until it is at its goal."""
        tracking = self._tracking
        delay_ticks = round(tracking.delay / CONTROL_PERIOD)
        # Trimming faster than a slow servo responds would make it oscillate.
        trim_gain = TRIM_GAIN / (1 + TRIM_GAIN * delay_ticks)
        trim_delay_ticks = TRIM_DELAY_TICKS + 2 * delay_ticks
        strained_tolerance = max(STRAINED_TOLERANCE, tracking.arrived)

        goal = self._rows[-1]
        setpoints = goal
        force_before_trim = self._total_force()
        for tick in range(SETTLING_TICKS + 10 * delay_ticks):
            status = self._tick(setpoints)
            if status:
                return status
            is_still = max(map(abs, self._servos.velocities())) < tracking.still
            if self._admittances:
                # A compliant arm is not meant to end exactly at its goal, so it is not trimmed.
                if is_still and self._is_deflection_still():
                    return "reached"
                continue
            error = (goal - floats(self._joints)) * self._is_moving
            # A force that trimming increases is not a weight but a constraint, such as a second arm.
            is_straining = tick > trim_delay_ticks and self._total_force() > force_before_trim + STRAIN_FORCE
            tolerance = strained_tolerance if is_straining else tracking.arrived
            if is_still and abs(error).max() < tolerance:
                return "reached"
            if tick <= trim_delay_ticks:
                force_before_trim = self._total_force()
            elif not is_straining or abs(error).max() >= strained_tolerance:
                setpoints = setpoints + trim_gain * error
        return "reached" if self._admittances else "blocked"

    def _is_deflection_still(self) -> bool:
        return all(admittance.deflection_speed < STILL_DEFLECTION_SPEED for _, admittance in self._admittances)

    def _total_force(self) -> float:
        """Return the sum of the magnitudes of the forces on the moving hands, in newtons."""
        return sum(math.hypot(*self._servos.force(arm)) for arm, _ in self._guard_checks)

    def _tick(self, setpoints: Array) -> Status | None:
        """Command one row of setpoints, after any compliance has deflected it. Return a status if the motion ends."""
        servos = self._servos
        for arm, admittance in self._admittances:
            wrench = np.array((*servos.force(arm), *servos.torque(arm)))
            setpoints = admittance.adjust(setpoints, wrench)
            if admittance.is_deflected_too_far:
                return "blocked"
        return self._command_rows(setpoints[None])

    def _command_rows(self, rows: Array) -> Status | None:
        """Command one row of setpoints a tick, and check the guard after each. Return a status if the motion ends."""
        servos = self._servos
        for row, servo_status in zip(rows.tolist(), servos.advance(rows), strict=True):
            if servo_status:
                return servo_status
            self._previous_joints = self._joints
            self._joints = servos.joints()
            lag = math.dist(row, self._joints)
            for arm, check in self._guard_checks:
                guard_status = check.update(servos.force(arm), lag)
                if guard_status:
                    return guard_status
        return None

    def _come_to_rest(self, status: Status) -> None:
        """Stop pushing, and let the arm come to rest where it is."""
        servos = self._servos
        rest_joints = floats(self._joints)
        setpoints = servos.setpoints()
        if status == "contact" and self._guard.touch:
            rest_joints = rest_joints + KEPT_PRESSURE_SHARE * (setpoints - rest_joints)
        elif status == "contact":
            # The arm has flexed against what it hit. A tick earlier the force was still within the limit.
            rest_joints = floats(self._previous_joints)
        rest_setpoints = np.where(self._is_moving, rest_joints, setpoints)
        servos.hold(rest_setpoints)
        for _ in servos.advance(np.tile(rest_setpoints, (REST_TICKS, 1))):
            # The motion has already ended, and these updates only record the peak force.
            for arm, check in self._guard_checks:
                check.update(servos.force(arm), 0.0)


def _moving_joints(rig: Rig, trajectory: Trajectory) -> Array:
    """Return a mask of the rig's joints that belong to the arms which follow the trajectory."""
    is_moving = np.zeros(trajectory.joints.shape[1], dtype=bool)
    for arm in trajectory.arms:
        is_moving[rig.joint_slices[arm]] = True
    return is_moving


def _leaves_joint_limits(rig: Rig, trajectory: Trajectory) -> bool:
    """Return whether a trajectory goes further beyond a joint limit than it starts, or a moving arm ends beyond one.

    An arm that was left folded beyond a limit may thus come back, and do nothing else.
    """
    low, high = rig.joint_limits
    rows = trajectory.joints
    violations = np.maximum(np.maximum(low - rows, rows - high), 0.0)
    is_moving = _moving_joints(rig, trajectory)
    if not violations.any():
        return False
    return bool(violations[-1, is_moving].any() or (violations > violations[0]).any())


def _initial_heading(kinematics: Kinematics, trajectory: Trajectory, arm: int) -> Triple:
    """Return the unit direction in which the hand sets off, or zero if it stays where it is."""
    start = kinematics.pose(arm, trajectory.joints[0]).position
    displacement = np.zeros(3)
    for row in trajectory.joints[1:]:
        displacement = kinematics.pose(arm, row).position - start
        if norm(displacement) > HEADING_DISTANCE:
            break
    x, y, z = (displacement / (norm(displacement) or 1.0)).tolist()
    return x, y, z
