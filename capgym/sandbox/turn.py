"""This module watches over one turn of policy code in a sandbox process, and holds it to its limits.

The policy is the language model, or other program, that controls the robot, and a turn is one block of its Python. This
module runs in the host, the process that has the simulator. A frame is one encoded message between the two processes.

Each time that the code calls a primitive (one of the robot's functions, such as `move_to`), the process sends the call
here and waits for the reply. At a limit, the code is first interrupted, so that its variables survive. If it does not
stop, its process is killed. All that comes back from the process is treated as hostile, since policy code can write any
bytes to its socket.
"""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from capgym.errors import SandboxError
from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import WireError
from capgym.sandbox.output import OutputBuffer
from capgym.sandbox.process import DeadlineError, SandboxProcess
from capgym.sandbox.time_budget import TimeBudget

# Interrupted code gets this much CPU time, and this much sleep, to unwind before its process is killed.
GRACE_CPU_SECONDS = 0.3
GRACE_SLEEP_SECONDS = 2.0
TIME_LIMIT_ERRORS = ("CpuLimit", "WallClockLimit", "PrimitiveTimeLimit")
"""These errors depend on the machine's speed, and so may not repeat when a saved episode is run again."""


@dataclass(frozen=True)
class SandboxLimits:
    """These are the limits on each turn of policy code.

    Attributes:
        cpu_seconds: The CPU time of the code itself, without that of the primitives which it calls.
        memory_bytes: The memory that it may use beyond that of the preloaded modules.
        source_bytes: The size of its source, in UTF-8.
        output_bytes: How much of what it prints is kept.
        calls: The number of its calls of primitives.
    """

    cpu_seconds: float
    memory_bytes: int
    source_bytes: int
    output_bytes: int
    calls: int

    @property
    def sleep_seconds(self) -> float:
        """Return how long a turn's code may sleep or block. It has no setting, and grows with `cpu_seconds`."""
        return 3 * self.cpu_seconds + 2

    @property
    def primitive_seconds(self) -> float:
        """Return the CPU time that the host may spend on a turn's calls. It is checked only as a call begins."""
        return max(12 * self.cpu_seconds, 60.0)


@dataclass(frozen=True)
class TurnEnding:
    """This says why a turn ends.

    Attributes:
        error: The name of the exception or the limit. It is None if the code finished, or itself asked to stop.
        text: The traceback or the explanation, which the policy sees after what its code printed.
    """

    error: str | None
    text: str = ""


class Responder(Protocol):
    """This is the function that carries out the calls of primitives in the host."""

    def __call__(self, request: bytes, write_line: Callable[[str], None]) -> tuple[bytes, TurnEnding | None]:
        """Return the frame that replies to a call's frame, and an ending if the turn has to stop there.

        With an ending, the reply is not sent. `write_line` adds a line to the turn's text. A malformed call raises
        `WireError`.
        """


class RunningTurn:
    """This supervises one turn: it answers the code's calls, and stops the code at a limit.

    Attributes:
        process_survived: Whether the turn has ended and left the process fit for another.
        timed_out: Whether the turn met a limit that depends on the machine's speed.
    """

    def __init__(
        self, process: SandboxProcess, limits: SandboxLimits, output: OutputBuffer, respond: Responder, confined: bool
    ) -> None:
        self.process_survived = False
        self.timed_out = False
        self._process = process
        self._limits = limits
        self._output = output
        self._respond = respond
        self._confined = confined
        # This is set once the host has decided to stop the code, which may then take a while to unwind.
        self._forced_ending: TurnEnding | None = None
        self._call_count = 0
        self._primitive_seconds = 0.0
        self._budget = TimeBudget(process, limits.cpu_seconds, limits.sleep_seconds)

    def run(self, run_frame: bytes) -> TurnEnding:
        """Send the encoded `Run` message, and serve the process until its code has ended."""
        # `_finish` paused the process at the end of the turn before.
        self._process.send_signal(signal.SIGCONT)
        outgoing_frame = run_frame
        try:
            while True:
                self._process.send(outgoing_frame)
                incoming_frame = self._receive_frame()
                if incoming_frame is None:
                    return self._discard_process(self._forced_ending)
                message, _ = messages.decode_from_sandbox(incoming_frame)
                if isinstance(message, messages.Finished):
                    return self._finish(message)
                if not isinstance(message, messages.Call):
                    raise WireError("an unexpected message")
                outgoing_frame = self._reply_to_call(incoming_frame)
        except WireError as error:
            crash = TurnEnding("Crash", f"Crash: the interpreter broke the protocol: {error}.")
            return self._discard_process(self._forced_ending or crash)

    def _receive_frame(self) -> bytes | None:
        """Wait for a frame, and interrupt the code at a time limit. Return None if it has died, or will not stop."""
        while True:
            try:
                return self._process.receive(self._output, self._budget.seconds_left)
            except (EOFError, ConnectionError):
                return None
            except DeadlineError:
                if self._forced_ending:
                    return None
                self._force_ending(self._time_limit_ending())
                # The interpreter handles this signal by raising an exception in the policy's code.
                self._process.send_signal(signal.SIGUSR1)

    def _reply_to_call(self, request: bytes) -> bytes:
        """Carry out a call of a primitive and return the reply, or return `EndTurn` if the turn has to stop."""
        self._call_count += 1
        if not self._forced_ending:
            self._enforce_call_limits()
        if self._forced_ending:
            return messages.encode(messages.EndTurn())
        cpu_before = time.thread_time()
        reply, ending = self._respond(request, self._output.write_line)
        self._primitive_seconds += time.thread_time() - cpu_before
        self._budget.refund_call(len(request) + len(reply))
        if ending:
            self._force_ending(ending)
            return messages.encode(messages.EndTurn())
        return reply

    def _enforce_call_limits(self) -> None:
        """Force an ending if the turn has made too many calls, or if they have taken too much of the host's time."""
        limits = self._limits
        if self._call_count > limits.calls:
            self._force_ending(TurnEnding("CallLimit", f"CallLimit: a turn may call primitives {limits.calls} times."))
        elif self._primitive_seconds > limits.primitive_seconds:
            text = f"PrimitiveTimeLimit: a turn's calls may compute for {limits.primitive_seconds:g} s."
            self._force_ending(TurnEnding("PrimitiveTimeLimit", text))

    def _time_limit_ending(self) -> TurnEnding:
        """Return the ending for whichever of the CPU time and the sleep has run out."""
        if self._budget.is_cpu_spent():
            return TurnEnding("CpuLimit", f"CpuLimit: the code used its {self._limits.cpu_seconds:g} s of CPU time.")
        advice = "To let the robot's time pass, call wait(seconds)."
        return TurnEnding("WallClockLimit", f"WallClockLimit: the code slept or waited too long. {advice}")

    def _force_ending(self, ending: TurnEnding) -> None:
        """Decide how the turn ends, and leave the code only a short time to unwind."""
        self._forced_ending = ending
        self.timed_out = ending.error in TIME_LIMIT_ERRORS
        self._budget = TimeBudget(self._process, GRACE_CPU_SECONDS, GRACE_SLEEP_SECONDS)

    def _finish(self, message: messages.Finished) -> TurnEnding:
        """End a turn whose process reports that its code has ended."""
        # Policy code could have forged the report and gone on computing, so the process is paused between turns.
        self._process.send_signal(signal.SIGSTOP)
        self.process_survived = not message.memory_full
        if self._forced_ending is None:
            ending = TurnEnding(_safe_error_name(message.error), message.traceback)
        elif self._forced_ending.error:
            ending = TurnEnding(self._forced_ending.error, message.traceback + self._forced_ending.text)
        else:
            # The code was stopped with no error, as when it ends the episode with `done()`, so no traceback is shown.
            ending = TurnEnding(self._forced_ending.error)
        if self.process_survived:
            return ending
        return self._discard_process(ending)

    def _discard_process(self, ending: TurnEnding | None) -> TurnEnding:
        """Kill the process. If the turn ends in an error, tell the policy that its variables are lost.

        With no `ending`, the process has crashed.
        """
        self._process.read_output(self._output)
        if not self._process.launcher.alive:
            raise SandboxError("The sandbox's parent process was ended from outside.")
        had_died = self._process.is_exiting
        exit_code = self._process.close()
        if ending is None:
            # Confined code can send no signal, so a SIGKILL came from the machine, as when its memory runs out.
            if had_died and exit_code == -signal.SIGKILL and self._confined:
                raise SandboxError("The sandbox's process was killed from outside.")
            ending = TurnEnding("Crash", f"Crash: the interpreter ended ({_describe_exit(exit_code)}).")
        if not ending.error:
            return TurnEnding(ending.error)
        restart_notice = "\nThe interpreter was restarted, so all variables are lost."
        return TurnEnding(ending.error, ending.text.rstrip() + restart_notice)


def _safe_error_name(name: str | None) -> str | None:
    """Return an exception's name if it is a plain one. A policy names its own, and must not pass one off as a limit."""
    if name is None:
        return None
    is_plain = name.isidentifier() and len(name) <= messages.MAX_ERROR_NAME_LENGTH
    if is_plain and not name.endswith(("Limit", "Crash")):
        return name
    return "Exception"


def _describe_exit(exit_code: int | None) -> str | None:
    """Put an exit code into words. A negative one is minus the number of a signal."""
    if exit_code is not None and exit_code < 0:
        return signal.strsignal(-exit_code)
    return f"exit code {exit_code}"
