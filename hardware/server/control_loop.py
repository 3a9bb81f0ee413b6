"""The one thread that touches the driver: it reads each control period, and runs what the interlock lets through."""

import math
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from capgym.errors import CapgymError, InputError
from capgym.hardware.protocol import Latch
from capgym.hardware.server.bounds import Backstop
from capgym.hardware.server.force_bias import ForceBias
from capgym.hardware.server.interlock import Interlock, MotionJob
from capgym.hardware.server.paced_driver import PacedDriver
from capgym.hardware.server.servos import CheckedServos
from capgym.hardware.server.setpoints import Setpoints
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.control import GuardedMotion
from capgym.robots.guards import Compliance, Guard
from capgym.robots.kinematics import Kinematics
from capgym.robots.robot import CONTROL_PERIOD, GripperState, Outcome, Trajectory

GRIP_PATIENCE = 10.0
"""Seconds that fingers get, besides the time of their whole stroke."""
STALLED_TICKS, STALLED_WIDTH = 12, 0.0005
STRAY = 0.005
"""Metres out of bounds that are a fault, besides a joint's tolerance on a lever of a metre."""


class ControlLoop:
    def __init__(self, paced: PacedDriver, interlock: Interlock, tell: Callable[[str], None]) -> None:
        self._paced, self._interlock, self._tell = paced, interlock, tell
        self._kinematics, self._fence = Kinematics(paced.driver.rig), WorkspaceCollisionChecker(paced.driver.rig)
        self._backstop = Backstop(Kinematics(paced.driver.rig), STRAY + paced.tracking.arrived)
        self._setpoints = Setpoints(paced, self._kinematics)
        self.bias = ForceBias(paced)
        self._is_broken = False
        self._is_free = True
        """Whether the hands touch nothing, as far as can be told. Only then is the sag measured."""

    def run(self, closing: threading.Event) -> None:
        while not closing.is_set():
            if latch := self._interlock.take_clearing():
                self._clear(latch)
            job, outcome = self._interlock.take_job(), Outcome("stopped", ())
            try:
                if self._is_broken:
                    closing.wait(CONTROL_PERIOD)
                else:
                    self._follow_trials()
                    if job:
                        outcome = job.run(job)
                    else:
                        self._paced.tick()
            except Exception as error:
                self._is_broken = True
                self._interlock.stop(f"The arm has a fault. {in_words(error)}", fault=True)
            if job:
                self._interlock.finish(job, outcome)

    def move(self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None, job: MotionJob) -> Outcome:
        permitted = partial(self._interlock.permits, job)
        try:
            self._setpoints.prepare(permitted)
            if self._is_free:
                self._setpoints.take_up_sag()
            outcome = self._run_motion(trajectory, guard, compliance, permitted)
        except Exception:
            self._is_free = False
            with suppress(Exception):
                self._setpoints.hold(self._paced.reading.joints)
            raise
        if outcome.status == "reached":
            self._setpoints.hold(self._setpoints.joints)
        else:
            self._setpoints.come_to_rest()
        may_press = outcome.status == "contact" or compliance is not None
        self.bias.end_motion(may_press)
        self._is_free = not may_press or self.bias.feels_nothing()
        if self._is_free:
            # A fault may come before the next motion, and clearing it needs the sag.
            self._setpoints.take_up_sag()
        return outcome

    def grip(self, arm: int, width: float, force: float, job: MotionJob) -> Outcome:
        paced = self._paced
        if not self._interlock.permits(job):
            return Outcome("stopped", ())
        seen = [paced.reading.grippers[arm] or GripperState(0.0, False)]
        paced.driver.grip(arm, width, force)
        gripper = paced.driver.rig.arms[arm].model.hand.gripper
        assert gripper is not None
        patience = GRIP_PATIENCE + gripper.max_width / gripper.speed
        for _ in range(round(patience / CONTROL_PERIOD)):
            paced.tick()
            if not paced.reading.fingers_moving:
                return Outcome("reached", ())
            seen.append(paced.reading.grippers[arm] or seen[0])
            if not self._interlock.permits(job):
                paced.driver.stop_fingers(arm, seen[-1].width, force, has_gripped=not width and _has_gripped(seen))
                return Outcome("stopped", ())
        raise TimeoutError(f"The fingers were still moving after {patience:.0f} s.")

    def _run_motion(
        self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None, permitted: Callable[[], bool]
    ) -> Outcome:
        limits = self._kinematics, self._fence, self._backstop
        servos = CheckedServos(self._paced, self._setpoints, self.bias, *limits, trajectory.arms, guard, permitted)
        # The servos watch the lag, since they know the arm's delay.
        unlagged = replace(guard, max_lag=math.inf)
        try:
            motion = GuardedMotion(servos, self._kinematics, trajectory, unlagged, compliance, self._paced.tracking)
        except InputError:
            if not permitted():
                return Outcome("stopped", ())
            return Outcome("blocked", (), "the arm had moved since this motion was planned")
        outcome = motion.run()
        return replace(outcome, reason=servos.reason or outcome.reason)

    def _follow_trials(self) -> None:
        """A trial is judged before the next command runs, since that may be the return to the start."""
        events, driver = self._interlock.trial_events, self._paced.driver
        while events:
            if events.popleft():
                driver.begin_trial()
            elif verdict := driver.judge_trial(self._paced.tick):
                self._tell(verdict)

    def _clear(self, latch: Latch) -> None:
        try:
            if latch.fault:
                self._paced.driver.recover()
                self._paced.tick()
                self._setpoints.hold_after_recovery()
        except Exception as error:
            self._interlock.cleared(latch, f"The arm has not recovered. {in_words(error)}")
        else:
            self._is_broken = False
            self._backstop.forget()
            self._interlock.cleared(latch)


def _has_gripped(seen: list[GripperState]) -> bool:
    """Whether closing fingers have met something, which a stop must not drop."""
    first, lately, last = seen[0], seen[-STALLED_TICKS:][0], seen[-1]
    return first.holding or last.holding or first.width - last.width > STALLED_WIDTH > lately.width - last.width


def in_words(error: Exception) -> str:
    text = " ".join(str(error).split()).encode(errors="replace").decode()[:600].rstrip(".")
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{text}." if isinstance(error, CapgymError) else f"{type(error).__name__}: {text}{place}."
