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
from capgym.hardware.server.interlock import Interlock, Job
from capgym.hardware.server.pacing import PacedDriver
from capgym.hardware.server.servos import CheckedServos
from capgym.robots.control import GuardedMotion
from capgym.robots.fence import Fence
from capgym.robots.guards import Compliance, Guard
from capgym.robots.kinematics import Kinematics
from capgym.robots.robot import CONTROL_PERIOD, GripperState, Outcome, Trajectory

MAX_GRIP_SECONDS = 10.0
MAX_REST_SECONDS = 1.0
STALLED_TICKS, STALLED_WIDTH = 12, 0.0005
STRAY = 0.005
"""Metres out of bounds that are a fault, besides a joint's tolerance on a lever of a metre."""


class ControlLoop:
    def __init__(self, paced: PacedDriver, interlock: Interlock, tell: Callable[[str], None]) -> None:
        self._paced, self._interlock, self._tell = paced, interlock, tell
        self._kinematics, self._fence = Kinematics(paced.driver.rig), Fence(paced.driver.rig)
        self._backstop = Backstop(Kinematics(paced.driver.rig), STRAY + paced.tracking.arrived)
        self._leases_ended, self._is_broken, self._is_pressing = 0, False, False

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
        if not self._is_pressing or math.dist(paced.setpoints, paced.reading.joints) > paced.tracking.max_lag:
            paced.take_up_sag()
        servos = CheckedServos(paced, self._kinematics, self._fence, trajectory.arms, guard, permitted, self._backstop)
        try:
            # The servos watch the lag, since they know the arm's delay.
            unlagged = replace(guard, max_lag=math.inf)
            motion = GuardedMotion(servos, self._kinematics, trajectory, unlagged, compliance, paced.tracking)
        except InputError:
            return Outcome("blocked", (), "the arm had moved since this motion was planned")
        outcome = motion.run()
        self._is_pressing = outcome.status == "contact" or compliance is not None
        if outcome.status == "reached":
            paced.hold(paced.setpoints)
        else:
            for _ in range(round(MAX_REST_SECONDS / CONTROL_PERIOD)):
                if paced.is_still:
                    break
                paced.tick()
        return replace(outcome, reason=servos.reason or outcome.reason)

    def grip(self, arm: int, width: float, force: float, job: Job) -> Outcome:
        paced = self._paced
        if not self._interlock.permits(job):
            return Outcome("stopped", ())
        seen = [paced.reading.grippers[arm] or GripperState(0.0, False)]
        paced.driver.grip(arm, width, force)
        for _ in range(round(MAX_GRIP_SECONDS / CONTROL_PERIOD)):
            paced.tick()
            if not paced.reading.fingers_moving:
                return Outcome("reached", ())
            seen.append(paced.reading.grippers[arm] or seen[0])
            if not self._interlock.permits(job):
                if width or not _has_gripped(seen):
                    paced.driver.grip(arm, seen[-1].width, force)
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
