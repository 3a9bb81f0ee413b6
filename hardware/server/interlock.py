"""This module decides who may move the arm behind a bridge, the server beside a real arm, and until when.

- The *lease* is the right to move the arm. One client at a time has it, and keeps it with heartbeats (*beats*).
- A command that has been accepted becomes a *job*, which does not move the arm yet. It starts with a fresh beat that
  names it, and runs only while such beats go on. So nothing runs that a living client does not want at that instant.
- A stop or a fault sets the *latch*, which holds off all motion until the operator clears it. The operator is the
  person who watches over the arm.

Times are seconds on the server's clock. Each reply carries that clock, and a client quotes the latest one as `seen`.
"""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from capgym.hardware.protocol import COMMAND_LIFE, LEASE_LIFE, Beat, Latch, LeasedRequest, RefusedError, State
from capgym.robots.robot import Outcome

MAX_TRIAL_EVENTS = 100
HOW_TO_CLEAR = "When all is safe, the operator clears it with `capgym bridge stop --robot ADDRESS --clear`."

TrialEvent: TypeAlias = Literal["began", "ended"]


@dataclass(eq=False)
class MotionJob:
    """This is an accepted command to move the arm or its fingers.

    Attributes:
        lease: The lease under which it was accepted.
        sequence: The number by which beats name it.
        run: The function that carries it out on the control thread, which is passed this job.
        deadline: The time by which it needs its first or its next beat.
        has_started: Whether that first beat has come.
        outcome: How it ended, or None until then.
    """

    lease: str
    sequence: int
    run: Callable[["MotionJob"], Outcome]
    deadline: float
    has_started: bool = False
    outcome: Outcome | None = None


class Interlock:
    """This keeps the lease, the one job and the latch. Every thread of the server calls it, and no call blocks.

    It has no timer: the calls that depend on a deadline first check whether it has passed.

    Attributes:
        trial_events: The beginnings and ends of trials, or attempts at a task, that the control loop has yet to take.
            It takes them without the lock, which guards everything else here.
    """

    def __init__(self, heartbeat: float, log: Callable[[str], None]) -> None:
        """Make an interlock under which a motion goes on for `heartbeat` seconds without a beat."""
        self._heartbeat = heartbeat
        self._log = log
        self._lock = threading.RLock()
        self._start_time = time.monotonic()
        self._lease: str | None = None
        self._lease_deadline = 0.0
        self._last_sequence = 0
        self._ended_lease = ""
        self._end_reason = ""
        self._job: MotionJob | None = None
        self._latch: Latch | None = None
        self._latch_to_clear: Latch | None = None
        self._trial: Literal["implied", "announced"] | None = None
        """This says whether the lease implies its trial or the client announced one. An announced end makes it None."""
        self.trial_events: deque[TrialEvent] = deque(maxlen=MAX_TRIAL_EVENTS)

    @property
    def clock(self) -> float:
        """Return the seconds since the server started."""
        return time.monotonic() - self._start_time

    @property
    def has_job(self) -> bool:
        """Return whether a job runs, or may start at any instant."""
        with self._lock:
            self._check_deadlines()
            job = self._job
            return self._is_job_running or bool(job and not job.outcome and job.lease == self._lease)

    def state(self) -> State:
        """Return the latch, whether a client has the lease, and whether a job runs."""
        with self._lock:
            self._check_deadlines()
            return State(latch=self._latch, controlled=self._lease is not None, moving=self._is_job_running)

    def acquire(self) -> str:
        """Grant a new lease, unless the latch is set, another client has the lease, or the arm is still moving."""
        with self._lock:
            self._check_deadlines()
            self._refuse_if_latched()
            if self._lease or self._is_job_running:
                raise RefusedError("busy", "Another client controls the arm.")
            self._lease = secrets.token_hex(16)
            self._last_sequence = 0
            self._job = None
            self._lease_deadline = self.clock + LEASE_LIFE
            self._log("A client has taken control.")
            self._trial = "implied"
            self.trial_events.append("began")
            return self._lease

    def release(self, lease: str) -> None:
        """End a lease at its client's request."""
        with self._lock:
            self._check_lease(lease)
            self._end_lease("the client gave it up")

    def announce_trial(self, lease: str, running: bool) -> None:
        """Note that a trial begins or has ended.

        A lease implies one trial, unless its client announces its own. A client that only announces an end has played
        none, so there is nothing to judge.
        """
        with self._lock:
            self._check_lease(lease)
            if running:
                self.trial_events.append("began")
                self._trial = "announced"
            else:
                if self._trial == "announced":
                    self.trial_events.append("ended")
                self._trial = None

    def admit(self, command: LeasedRequest) -> None:
        """Refuse a command that is old, repeated or another client's. Its number is used up whatever becomes of it."""
        with self._lock:
            self._check_lease(command.lease)
            if command.sequence <= self._last_sequence:
                raise RefusedError("stale", f"The sequence number must be above {self._last_sequence}.")
            self._last_sequence = command.sequence
            if not 0 <= self.clock - command.seen <= COMMAND_LIFE:
                raise RefusedError("stale", f"The command took over {COMMAND_LIFE:g} s to arrive.")
            self._refuse_if_latched()
            self._refuse_if_moving()

    def create_job(self, command: LeasedRequest, run: Callable[[MotionJob], Outcome]) -> None:
        """Make an admitted command the job that waits for its first beat."""
        with self._lock:
            # Checking the command's path since `admit` took time, in which any of these may have changed.
            self._check_lease(command.lease)
            self._refuse_if_latched()
            self._refuse_if_moving()
            self._job = MotionJob(command.lease, command.sequence, run, self.clock + COMMAND_LIFE)

    def beat(self, beat: Beat) -> State:
        """Extend the lease, and start or extend the job that the beat names. The reply has that job's outcome."""
        with self._lock:
            self._check_lease(beat.lease)
            now = self.clock
            # Written this way, it refuses NaN too.
            if not beat.seen <= now:
                raise RefusedError("invalid", "seen must be the clock of an earlier reply.")
            self._lease_deadline = max(self._lease_deadline, beat.seen + LEASE_LIFE)
            job = self._job
            if job is None or job.sequence != beat.sequence:
                return State(latch=self._latch, controlled=True, moving=self._is_job_running)
            # This counts from when the quoted reply was sent, so that a slow link is no better than a cut one.
            deadline = beat.seen + self._heartbeat
            if job.has_started:
                job.deadline = max(job.deadline, deadline)
            elif not job.outcome and deadline > now:
                job.has_started = True
                job.deadline = deadline
            return State(latch=self._latch, controlled=True, moving=self._is_job_running, outcome=job.outcome)

    def stop(self, reason: str, *, fault: bool = False, quietly: bool = False) -> None:
        """Set the latch, which halts a running job and cancels a waiting one. `quietly` keeps it out of the log."""
        with self._lock:
            old_latch = self._latch
            # The id is always new, so that no clear which is already on its way can undo this stop.
            latch_id = secrets.token_hex(8)
            if old_latch and old_latch.fault:
                # The first fault is the cause, so its reason stays.
                self._latch = Latch(latch_id, old_latch.reason, fault=True)
            else:
                self._latch = Latch(latch_id, reason, fault)
            if self._job and not self._job.has_started and not self._job.outcome:
                self._job.outcome = Outcome("stopped", ())
            is_new_reason = not old_latch or old_latch.reason != self._latch.reason
            if is_new_reason and not quietly:
                self._log(f"{reason} {HOW_TO_CLEAR}")

    def request_clear(self, latch_id: str) -> None:
        """Ask the control loop to clear the latch, if it is still the one that has this id."""
        with self._lock:
            if not self._latch or self._latch.id != latch_id:
                raise RefusedError("stale", "That is not the stop that is latched now.")
            self._latch_to_clear = self._latch

    def take_clear_request(self) -> Latch | None:
        """Hand the control loop the latch that it is asked to clear, unless a newer one has been set since."""
        with self._lock:
            latch = self._latch_to_clear
            self._latch_to_clear = None
            if latch is self._latch:
                return latch
            return None

    def clear(self, latch: Latch) -> None:
        """Remove a latch, unless a newer one has been set. The lease ends, or the stopped program would just go on."""
        with self._lock:
            if latch is self._latch:
                self._end_lease("the arm was stopped")
                self._latch = None
                self._log("The operator has cleared the stop.")

    def fail_to_clear(self, reason: str) -> None:
        """Replace the latch with a new fault, since the driver has not recovered."""
        with self._lock:
            self._latch = Latch(secrets.token_hex(8), reason, fault=True)
            self._log(reason)

    def running_job(self) -> MotionJob | None:
        """Return the job that has started and has not ended, for the control loop to run."""
        with self._lock:
            self._check_deadlines()
            if self._is_job_running:
                return self._job
            return None

    def permits(self, job: MotionJob) -> bool:
        """Return whether a job may go on. The control loop asks this before every setpoint."""
        with self._lock:
            self._check_deadlines()
            return self._latch is None and job.lease == self._lease

    def finish_job(self, job: MotionJob, outcome: Outcome) -> None:
        """Record how a job ended, for the next beat to report."""
        with self._lock:
            job.outcome = outcome

    @property
    def _is_job_running(self) -> bool:
        return bool(self._job and self._job.has_started and not self._job.outcome)

    def _check_deadlines(self) -> None:
        """End the lease if its job has missed a beat, or if its client has been silent for too long."""
        job = self._job
        now = self.clock
        # After a stop the arm is already holding, and the client should hear of that stop and not of a lost beat.
        if job and not job.outcome and not self._latch and now > job.deadline:
            self._end_lease("its heartbeat was lost or late, so the arm was told to stop and hold")
        elif now > self._lease_deadline:
            self._end_lease(f"it was silent for {LEASE_LIFE:g} s")

    def _end_lease(self, reason: str) -> None:
        """End the lease, if there is one, and with it any trial. The reason is kept for the client's next request."""
        if not self._lease:
            return
        self._ended_lease = self._lease
        self._end_reason = reason
        self._lease = None
        if self._trial:
            self.trial_events.append("ended")
        self._log(f"The client's control has ended: {reason}.")

    def _check_lease(self, lease: str) -> None:
        """Refuse a request unless it has the lease that is in force."""
        self._check_deadlines()
        if self._lease and secrets.compare_digest(lease.encode(), self._lease.encode()):
            return
        if lease and lease == self._ended_lease:
            raise RefusedError("lease", f"This client's control has ended: {self._end_reason}.")
        raise RefusedError("lease", "This client has no control.")

    def _refuse_if_latched(self) -> None:
        latch = self._latch
        if latch:
            raise RefusedError("fault" if latch.fault else "stopped", f"{latch.reason} {HOW_TO_CLEAR}")

    def _refuse_if_moving(self) -> None:
        if self._is_job_running:
            raise RefusedError("busy", "The arm is moving, and commands are never queued.")
