"""The one thread that touches the driver: it reads each control period, and runs what the interlock lets through."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from capgym.errors import CapgymError, InputError
from capgym.hardware.protocol import Latch
from capgym.hardware.server.interlock import Interlock, Job
from capgym.hardware.server.pacing import PacedDriver
from capgym.hardware.server.servos import CheckedServos
from capgym.robots.control import GuardedMotion
from capgym.robots.fence import Fence
from capgym.robots.guards import Compliance, Guard
from capgym.robots.kinematics import Kinematics
from capgym.robots.robot import CONTROL_PERIOD, Outcome, Trajectory

MAX_GRIP_SECONDS = 10.0
MAX_REST_SECONDS = 1.0


class ControlLoop:
    def __init__(self, paced: PacedDriver, interlock: Interlock, tell: Callable[[str], None]) -> None:
        self._paced, self._interlock, self._tell = paced, interlock, tell
        self._kinematics, self._fence = Kinematics(paced.driver.rig), Fence(paced.driver.rig)
        self._leases_ended, self._is_broken = 0, False

    def run(self, closing: threading.Event) -> None:
        while not closing.is_set():
            if latch := self._interlock.take_clearing():
                self._clear(latch)
            job, outcome = self._interlock.take_job(), Outcome("stopped", ())
            try:
                if self._is_broken:
                    closing.wait(CONTROL_PERIOD)
                elif job:
                    outcome = job.run(job)
                else:
                    self._rest()
            except Exception as error:
                self._is_broken = True
                self._interlock.stop(f"The arm has a fault. {in_words(error)}", fault=True)
                with suppress(Exception):
                    self._paced.hold(self._paced.reading.joints)
            if job:
                self._interlock.finish(job, outcome)

    def move(self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None, job: Job) -> Outcome:
        paced, permitted = self._paced, partial(self._interlock.permits, job)
        # It may have been guided by hand since it last moved.
        if math.dist(paced.setpoints, paced.reading.joints) > paced.tracking.max_lag:
            paced.hold(paced.reading.joints)
        servos = CheckedServos(paced, self._kinematics, self._fence, trajectory.arms, guard, permitted)
        try:
            # The servos watch the lag, since they know the arm's delay.
            unlagged = replace(guard, max_lag=math.inf)
            motion = GuardedMotion(servos, self._kinematics, trajectory, unlagged, compliance, paced.tracking)
        except InputError:
            return Outcome("blocked", (), "the arm had moved since this motion was planned")
        outcome = motion.run()
        if outcome.status == "reached":
            paced.hold(paced.setpoints)
        else:
            for _ in range(round(MAX_REST_SECONDS / CONTROL_PERIOD)):
                if paced.is_still:
                    break
                paced.tick()
        return replace(outcome, reason=servos.reason)

    def grip(self, arm: int, width: float, force: float, job: Job) -> Outcome:
        paced = self._paced
        if not self._interlock.permits(job):
            return Outcome("stopped", ())
        paced.driver.grip(arm, width, force)
        for _ in range(round(MAX_GRIP_SECONDS / CONTROL_PERIOD)):
            paced.tick()
            if not paced.reading.fingers_moving:
                return Outcome("reached", ())
            if not self._interlock.permits(job):
                # What they have already gripped is not dropped.
                if (gripper := paced.reading.grippers[arm]) and not gripper.holding:
                    paced.driver.grip(arm, gripper.width, force)
                return Outcome("stopped", ())
        raise TimeoutError(f"The fingers were still moving after {MAX_GRIP_SECONDS:g} s.")

    def _rest(self) -> None:
        if self._leases_ended != (ended := self._interlock.leases_ended):
            self._leases_ended = ended
            self._paced.driver.released(self._tell)
        self._paced.tick()

    def _clear(self, latch: Latch) -> None:
        try:
            if latch.fault:
                self._paced.driver.recover()
                self._paced.tick()
                self._paced.hold(self._paced.reading.joints)
        except Exception as error:
            self._interlock.cleared(latch, f"The arm has not recovered. {in_words(error)}")
        else:
            self._is_broken = False
            self._interlock.cleared(latch)


def in_words(error: Exception) -> str:
    text = " ".join(str(error).split())[:600].rstrip(".")
    return f"{text}." if isinstance(error, CapgymError) else f"{type(error).__name__}: {text}."
