"""This module is the server's control thread, the only thread that reads and commands the arm's driver.

The server runs beside a real arm, and takes motions from clients. This thread reads the arm in every control period of
10 ms, which is a *tick*. It runs a *job*, which is an accepted motion of the arm or the fingers, when the *interlock*
releases one. The interlock permits the job for as long as its client sends heartbeats and nobody stops the arm. Any
exception becomes a *latched* fault, which holds off all motion until the operator, who watches over the arm, clears it.

The arm's *sag* is how far it hangs below its setpoints under gravity, and its *force bias* is the wrench that it reads
while it touches nothing. Both are measured again after motions that end in free air.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from capgym.errors import InputError
from capgym.hardware.protocol import Latch
from capgym.hardware.server.bounds import BoundsWatchdog
from capgym.hardware.server.error_text import describe_error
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

GRIP_TIMEOUT = 10.0
"""Fingers get this many seconds to come to rest, besides the time that their whole stroke takes."""
STALL_READINGS = 12
"""Fingers have stalled if they have hardly closed over this many readings."""
STALL_TRAVEL = 0.0005
"""They have hardly closed if it was by less than this many metres."""
MAX_STRAY = 0.005
"""It is a fault if a moving arm strays this many metres out of its workspace, or into an obstacle or itself.

`Tracking.arrived`, a joint's tolerance in radians, is added to this as the metres that it makes on a lever of a metre.
"""


class ControlLoop:
    """This runs the jobs that the interlock releases, and recovers the driver when the operator clears a fault.

    It is made before the control thread starts. `move` and `grip` are the bodies of jobs, and only `run` calls them.

    Attributes:
        force_bias: The offset of the arm's force sensing, which the loop keeps up to date.
    """

    def __init__(self, paced_driver: PacedDriver, interlock: Interlock, log: Callable[[str], None]) -> None:
        """Take hold of the arm, and measure its sag under gravity and its force bias. `log` takes a line of text."""
        self._paced_driver = paced_driver
        self._interlock = interlock
        self._log = log
        rig = paced_driver.driver.rig
        self._kinematics = Kinematics(rig)
        self._collision_checker = WorkspaceCollisionChecker(rig)
        self._watchdog = BoundsWatchdog(Kinematics(rig), MAX_STRAY + paced_driver.tracking.arrived)
        self._setpoints = Setpoints(paced_driver, self._kinematics)
        self.force_bias = ForceBias(paced_driver)
        self._has_failed = False
        self._are_hands_free = True
        """This says whether the hands touch nothing, as far as can be told. Only then is the sag measured."""

    def run(self, closing: threading.Event) -> None:
        """Run the loop until `closing` is set. After an exception it leaves the driver alone, until a clear."""
        while not closing.is_set():
            latch_to_clear = self._interlock.take_clear_request()
            if latch_to_clear:
                self._clear(latch_to_clear)
            job = self._interlock.running_job()
            # This is the job's outcome if a fault keeps it from running or cuts it short. It has no peak forces.
            outcome = Outcome("stopped", ())
            try:
                if self._has_failed:
                    closing.wait(CONTROL_PERIOD)
                else:
                    self._handle_trial_events()
                    if job:
                        outcome = job.run(job)
                    else:
                        self._paced_driver.tick()
            except Exception as error:
                self._has_failed = True
                self._interlock.stop(f"The arm has a fault. {describe_error(error)}", fault=True)
            if job:
                self._interlock.finish_job(job, outcome)

    def move(self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None, job: MotionJob) -> Outcome:
        """Run the job of following a trajectory that has been checked, and leave the arm holding its position."""
        is_permitted = partial(self._interlock.permits, job)
        try:
            self._setpoints.prepare_for_motion(is_permitted)
            if self._are_hands_free:
                self._setpoints.measure_sag()
            outcome = self._follow_trajectory(trajectory, guard, compliance, is_permitted)
        except Exception:
            self._are_hands_free = False
            with suppress(Exception):
                self._setpoints.hold(self._paced_driver.reading.joints)
            raise
        if outcome.status == "reached":
            self._setpoints.hold(self._setpoints.joints)
        else:
            # If the motion began at all, it has already told the arm to hold.
            self._setpoints.wait_until_still()
        may_be_in_contact = outcome.status == "contact" or compliance is not None
        self.force_bias.end_motion(may_be_in_contact)
        self._are_hands_free = not may_be_in_contact or self.force_bias.feels_no_contact()
        if self._are_hands_free:
            # A fault may come before the next motion, and clearing it needs the sag.
            self._setpoints.measure_sag()
        return outcome

    def grip(self, arm: int, width: float, force: float, job: MotionJob) -> Outcome:
        """Run the job of moving an arm's fingers to `width` metres. It is a fault if they never come to rest."""
        paced_driver = self._paced_driver
        if not self._interlock.permits(job):
            return Outcome("stopped", ())
        history = [paced_driver.reading.grippers[arm] or GripperState(0.0, False)]
        paced_driver.driver.grip(arm, width, force)
        gripper = paced_driver.driver.rig.arms[arm].model.hand.gripper
        assert gripper is not None
        timeout = GRIP_TIMEOUT + gripper.max_width / gripper.speed
        for _ in range(round(timeout / CONTROL_PERIOD)):
            paced_driver.tick()
            if not paced_driver.reading.fingers_moving:
                return Outcome("reached", ())
            history.append(paced_driver.reading.grippers[arm] or history[0])
            if not self._interlock.permits(job):
                has_gripped = width == 0 and _has_gripped(history)
                paced_driver.driver.stop_fingers(arm, history[-1].width, force, has_gripped=has_gripped)
                return Outcome("stopped", ())
        raise TimeoutError(f"The fingers were still moving after {timeout:.0f} s.")

    def _follow_trajectory(
        self, trajectory: Trajectory, guard: Guard, compliance: Compliance | None, is_permitted: Callable[[], bool]
    ) -> Outcome:
        """Follow a trajectory with the same loop as a simulated robot, on servos that check each setpoint."""
        servos = CheckedServos(
            paced_driver=self._paced_driver,
            setpoints=self._setpoints,
            force_bias=self.force_bias,
            kinematics=self._kinematics,
            collision_checker=self._collision_checker,
            watchdog=self._watchdog,
            arms=trajectory.arms,
            guard=guard,
            is_permitted=is_permitted,
        )
        # The guard ends a motion on force or on lag. The servos watch the lag instead, since they know the arm's delay.
        force_guard = replace(guard, max_lag=math.inf)
        tracking = self._paced_driver.tracking
        try:
            motion = GuardedMotion(servos, self._kinematics, trajectory, force_guard, compliance, tracking)
        except InputError:
            # The trajectory passed these same checks when it was accepted, so only the arm's position has changed.
            if not is_permitted():
                return Outcome("stopped", ())
            return Outcome("blocked", (), "the arm had moved since this motion was planned")
        outcome = motion.run()
        return replace(outcome, reason=servos.halt_reason or outcome.reason)

    def _handle_trial_events(self) -> None:
        """Tell a simulated driver which trials, or attempts at its task, have begun or ended, and log its verdicts.

        This comes before the next job, which may be the return to the start and so would undo the trial's result.
        """
        events = self._interlock.trial_events
        driver = self._paced_driver.driver
        while events:
            if events.popleft() == "began":
                driver.begin_trial()
                continue
            verdict = driver.judge_trial(self._paced_driver.tick)
            if verdict:
                self._log(verdict)

    def _clear(self, latch: Latch) -> None:
        """Clear a stop or a fault for the operator. After a fault, the driver first has to recover and be read."""
        try:
            if latch.fault:
                self._paced_driver.driver.recover()
                self._paced_driver.tick()
                self._setpoints.hold_after_recovery()
        except Exception as error:
            self._interlock.fail_to_clear(f"The arm has not recovered. {describe_error(error)}")
        else:
            self._has_failed = False
            self._watchdog.reset()
            self._interlock.clear(latch)


def _has_gripped(history: list[GripperState]) -> bool:
    """Guess from their states so far whether closing fingers have met an object, which a stop must not drop."""
    first = history[0]
    recent = history[-STALL_READINGS:][0]
    last = history[-1]
    has_closed = first.width - last.width > STALL_TRAVEL
    has_stalled = recent.width - last.width < STALL_TRAVEL
    return first.holding or last.holding or (has_closed and has_stalled)
