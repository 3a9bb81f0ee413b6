"""Who may move the arm, and until when: the lease, the heartbeat and the latched stop.

A command is only armed when it is accepted. It starts with a fresh beat that names it, and runs only while such
beats go on. So nothing runs that a living client does not want at that moment.
"""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from capgym.hardware.protocol import COMMAND_LIFE, LEASE_LIFE, Beat, Latch, Leased, RefusedError, State
from capgym.robots.robot import Outcome

MAX_TRIAL_EVENTS = 100
HOW_TO_CLEAR = "When all is safe, the operator clears it with `capgym bridge stop --robot ADDRESS --clear`."


@dataclass(eq=False)
class MotionJob:
    lease: str
    sequence: int
    run: Callable[["MotionJob"], Outcome]
    deadline: float
    started: bool = False
    outcome: Outcome | None = None


class Interlock:
    """Every thread of the server calls it, and no call blocks."""

    def __init__(self, heartbeat: float, tell: Callable[[str], None]) -> None:
        self._heartbeat, self._tell = heartbeat, tell
        self._lock, self._began = threading.RLock(), time.monotonic()
        self._lease: str | None = None
        self._lease_deadline, self._sequence = 0.0, 0
        self._ended = ("", "")
        """The last lease, and why it ended."""
        self._job: MotionJob | None = None
        self._latch: Latch | None = None
        self._clearing: Latch | None = None
        self._trial: Literal["implied", "begun"] | None = None
        self.trial_events: deque[bool] = deque(maxlen=MAX_TRIAL_EVENTS)
        """For the control loop to take: True where a trial has begun, and False where one has ended."""

    @property
    def clock(self) -> float:
        return time.monotonic() - self._began

    @property
    def has_job(self) -> bool:
        """Whether a command runs, or may start at any moment."""
        with self._lock:
            self._expire()
            return self._is_busy or bool(self._job and not self._job.outcome and self._job.lease == self._lease)

    def state(self) -> State:
        with self._lock:
            self._expire()
            return State(self._latch, self._lease is not None, self._is_busy)

    def acquire(self) -> str:
        with self._lock:
            self._expire()
            self._refuse_if_latched()
            if self._lease or self._is_busy:
                raise RefusedError("busy", "Another client controls the arm.")
            self._lease, self._sequence, self._job = secrets.token_hex(16), 0, None
            self._lease_deadline = self.clock + LEASE_LIFE
            self._tell("A client has taken control.")
            self._trial = "implied"
            self.trial_events.append(True)
            return self._lease

    def release(self, lease: str) -> None:
        with self._lock:
            self._check_lease(lease)
            self._end_lease("the client gave it up")

    def trial(self, lease: str, running: bool) -> None:
        """A lease is one trial, unless its client says otherwise. One that only ends a trial has played none."""
        with self._lock:
            self._check_lease(lease)
            if running or self._trial == "begun":
                self.trial_events.append(running)
            self._trial = "begun" if running else None

    def admit(self, command: Leased) -> None:
        """Refuse a command that is old, repeated or another's. Its number is used up whatever becomes of it."""
        with self._lock:
            self._check_lease(command.lease)
            if command.sequence <= self._sequence:
                raise RefusedError("stale", f"The sequence number must be above {self._sequence}.")
            self._sequence = command.sequence
            if not 0 <= self.clock - command.seen <= COMMAND_LIFE:
                raise RefusedError("stale", f"The command took over {COMMAND_LIFE:g} s to arrive.")
            self._refuse_if_latched()
            if self._is_busy:
                raise RefusedError("busy", "The arm is moving, and commands are never queued.")

    def arm(self, command: Leased, run: Callable[[MotionJob], Outcome]) -> None:
        with self._lock:
            self._check_lease(command.lease)
            self._refuse_if_latched()
            if self._is_busy:
                raise RefusedError("busy", "The arm is moving, and commands are never queued.")
            self._job = MotionJob(command.lease, command.sequence, run, self.clock + COMMAND_LIFE)

    def beat(self, beat: Beat) -> State:
        with self._lock:
            self._check_lease(beat.lease)
            now, job = self.clock, self._job if self._job and self._job.sequence == beat.sequence else None
            if not beat.seen <= now:
                raise RefusedError("invalid", "seen must be the clock of an earlier reply.")
            self._lease_deadline = max(self._lease_deadline, beat.seen + LEASE_LIFE)
            # Counted from when the beat's own cause left here, so that a slow link is no better than a cut one.
            deadline = beat.seen + self._heartbeat
            if job and job.started:
                job.deadline = max(job.deadline, deadline)
            elif job and not job.outcome and deadline > now:
                job.started, job.deadline = True, deadline
            return State(self._latch, True, self._is_busy, job.outcome if job else None)

    def stop(self, reason: str, *, fault: bool = False, quietly: bool = False) -> None:
        with self._lock:
            # The first fault is the cause, and stays. The id is new, so that no clear on its way can undo this.
            old, name = self._latch, secrets.token_hex(8)
            self._latch = Latch(name, old.reason, True) if old and old.fault else Latch(name, reason, fault)
            if self._job and not self._job.started and not self._job.outcome:
                self._job.outcome = Outcome("stopped", ())
            if not quietly and (not old or old.reason != self._latch.reason):
                self._tell(f"{reason} {HOW_TO_CLEAR}")

    def ask_to_clear(self, latch: str) -> None:
        with self._lock:
            if not self._latch or self._latch.id != latch:
                raise RefusedError("stale", "That is not the stop that is latched now.")
            self._clearing = self._latch

    def take_clearing(self) -> Latch | None:
        with self._lock:
            latch, self._clearing = self._clearing, None
            return latch if latch is self._latch else None

    def cleared(self, latch: Latch, failure: str | None = None) -> None:
        """The client that was stopped loses its lease, or its program would simply go on."""
        with self._lock:
            if failure:
                self._latch = Latch(secrets.token_hex(8), failure, True)
                self._tell(failure)
            elif latch is self._latch:
                self._end_lease("the arm was stopped")
                self._latch = None
                self._tell("The operator has cleared the stop.")

    def take_job(self) -> MotionJob | None:
        with self._lock:
            self._expire()
            return self._job if self._is_busy else None

    def permits(self, job: MotionJob) -> bool:
        """Asked before every setpoint."""
        with self._lock:
            self._expire()
            return self._latch is None and job.lease == self._lease

    def finish(self, job: MotionJob, outcome: Outcome) -> None:
        with self._lock:
            job.outcome = outcome

    @property
    def _is_busy(self) -> bool:
        return bool(self._job and self._job.started and not self._job.outcome)

    def _expire(self) -> None:
        job, now = self._job, self.clock
        # After a stop the arm is already holding, and the client is owed that news and no other.
        if job and not job.outcome and not self._latch and now > job.deadline:
            self._end_lease("its heartbeat was lost or late, so the arm was told to stop and hold")
        elif now > self._lease_deadline:
            self._end_lease(f"it was silent for {LEASE_LIFE:g} s")

    def _end_lease(self, reason: str) -> None:
        if self._lease:
            self._ended, self._lease = (self._lease, reason), None
            if self._trial:
                self.trial_events.append(False)
            self._tell(f"The client's control has ended: {reason}.")

    def _check_lease(self, lease: str) -> None:
        self._expire()
        if not self._lease or not secrets.compare_digest(lease.encode(), self._lease.encode()):
            ended = lease and lease == self._ended[0]
            cause = f"This client's control has ended: {self._ended[1]}." if ended else "This client has no control."
            raise RefusedError("lease", cause)

    def _refuse_if_latched(self) -> None:
        if latch := self._latch:
            raise RefusedError("fault" if latch.fault else "stopped", f"{latch.reason} {HOW_TO_CLEAR}")
