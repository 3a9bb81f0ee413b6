"""Turns of policy code, within their limits. All that comes back from the sandbox is treated as hostile."""

import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from capgym.errors import SandboxError, SkillsError
from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import WireError
from capgym.sandbox.launcher import Launcher, shared_launcher
from capgym.sandbox.output import Output
from capgym.sandbox.process import DeadlineError, SandboxProcess
from capgym.source_files import normalize_newlines

GRACE_CPU = 0.3
GRACE_SLEEP = 2.0
"""Seconds for interrupted code to unwind before its process is killed."""
CALL_CPU, BYTE_CPU = 1e-4, 2e-9
"""Seconds of CPU that a turn is given back for each call and each byte of it, since the sandbox has to carry them."""
START_SECONDS = 60.0

TIME_LIMITS = ("CpuLimit", "WallClockLimit", "PrimitiveTimeLimit")
"""The endings that depend on the machine's speed, and so may not repeat."""


@dataclass(frozen=True)
class SandboxLimits:
    cpu_seconds: float
    memory_bytes: int
    source_bytes: int
    output_bytes: int
    calls: int

    @property
    def sleep_seconds(self) -> float:
        """How long a turn's code may sleep or block."""
        return 3 * self.cpu_seconds + 2

    @property
    def primitive_seconds(self) -> float:
        """The CPU time that the primitives which a turn calls may use."""
        return max(12 * self.cpu_seconds, 60.0)


@dataclass(frozen=True)
class Ending:
    """Why a turn stops before its code does. `error` is None when the policy asked for that itself."""

    error: str | None
    text: str = ""


@dataclass(frozen=True)
class TurnResult:
    text: str
    error: str | None
    timed_out: bool


class Responder(Protocol):
    def __call__(self, request: bytes, write_line: Callable[[str], None]) -> tuple[bytes, Ending | None]:
        """The reply to a call's frame, and whether that ends the turn. WireError if it is malformed."""


class Sandbox:
    """One episode's policy process. If it has to be killed, the next turn gets a new one."""

    def __init__(
        self,
        primitives: Sequence[tuple[str, str]],
        seed: int,
        limits: SandboxLimits,
        *,
        confined: bool = True,
        launcher: Callable[[], Launcher] = shared_launcher,
        prelude: messages.Run | None = None,
    ) -> None:
        """Each process first runs the `prelude`, which may call no primitive."""
        self._prelude = prelude
        self._start = messages.Start(list(primitives), seed, limits.memory_bytes, confined)
        self._limits, self._launcher = limits, launcher
        self._process: SandboxProcess | None = None
        self.last_output = Output(limits.output_bytes)
        mode, problem = launcher().confinement()
        if confined and problem:
            raise SandboxError(
                f"Policy code cannot be confined here: {problem}. To run it with your own rights anyway, "
                "pass unconfined=True (--unconfined)."
            )
        self.confinement = mode if confined else "none"

    def run(self, source: str, filename: str, respond: Responder, after: Callable[[], list[str]] = list) -> TurnResult:
        """Run a turn. `after` is called when its code has ended, and gives lines to add to the text."""
        self.last_output = output = Output(self._limits.output_bytes)
        limit = self._limits.source_bytes
        if len(source) > limit or len(encoded := source.encode(errors="replace")) > limit:
            ending, timed_out = (
                Ending("SourceLimit", f"SourceLimit: the code is over {limit} bytes. Nothing ran."),
                False,
            )
        else:
            turn = _RunningTurn(self._process or self._launch(), self._limits, output, respond, self._start.confined)
            try:
                text = normalize_newlines(encoded.decode())
                ending = turn.run(messages.encode(messages.Run(text, filename)))
            finally:
                if not turn.survived:
                    self.close()
            timed_out = turn.timed_out
        for line in filter(None, [ending.text, *after()]):
            output.write_line(line)
        return TurnResult(output.text(), ending.error, timed_out)

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None

    def _launch(self) -> SandboxProcess:
        process, output = SandboxProcess(self._launcher()), Output(2000)
        deadline = time.monotonic() + START_SECONDS
        try:
            process.send(messages.encode(self._start))
            ready, _ = messages.decode_from_sandbox(process.receive(output, lambda: deadline - time.monotonic()))
            problem = ready.problem if isinstance(ready, messages.Ready) else "it did not greet"
        except (DeadlineError, EOFError, OSError, WireError) as error:
            problem = f"{type(error).__name__} {output.text()}"
        if problem:
            process.close()
            raise SandboxError(f"The sandbox did not start: {problem}")
        if self._prelude:
            refusal = Ending("Call", "It calls a primitive outside a function.")
            turn = _RunningTurn(
                process, self._limits, output, lambda request, write_line: (b"", refusal), self._start.confined
            )
            if (ending := turn.run(messages.encode(self._prelude))).error or not turn.survived:
                process.close()
                raise SkillsError(f"{self._prelude.filename} cannot be loaded.\n{ending.text}".strip())
        self._process = process
        return process


class _RunningTurn:
    def __init__(
        self, process: SandboxProcess, limits: SandboxLimits, output: Output, respond: Responder, confined: bool
    ) -> None:
        self._confined = confined
        self.survived = self.timed_out = False
        self._process, self._limits, self._output, self._respond = process, limits, output, respond
        self._ending: Ending | None = None
        self._calls = 0
        self._primitive_seconds = 0.0
        self._allow(limits.cpu_seconds, limits.sleep_seconds)

    def run(self, frame: bytes) -> Ending:
        self._process.signal(signal.SIGCONT)
        try:
            while True:
                self._process.send(frame)
                if (request := self._next_frame()) is None:
                    return self._lost(self._ending)
                message, _ = messages.decode_from_sandbox(request)
                if isinstance(message, messages.Finished):
                    # It could have said so and gone on computing.
                    self._process.signal(signal.SIGSTOP)
                    self.survived = not message.memory_full
                    ending = self._finished(message)
                    return ending if self.survived else self._lost(ending)
                if not isinstance(message, messages.Call):
                    raise WireError("an unexpected message")
                frame = self._answer(request)
        except WireError as error:
            return self._lost(self._ending or Ending("Crash", f"Crash: the interpreter broke the protocol: {error}."))

    def _next_frame(self) -> bytes | None:
        """None if the process has died, or will not stop."""
        while True:
            try:
                return self._process.receive(self._output, self._patience)
            except (EOFError, ConnectionError):
                return None
            except DeadlineError:
                if self._ending:
                    return None
                self._end(self._time_limit())
                self._process.signal(signal.SIGUSR1)

    def _answer(self, request: bytes) -> bytes:
        self._calls += 1
        if not self._ending and (limit := self._call_limit()):
            self._end(limit)
        if self._ending:
            return messages.encode(messages.EndTurn())
        cpu = time.thread_time()
        reply, ending = self._respond(request, self._output.write_line)
        self._primitive_seconds += time.thread_time() - cpu
        self._cpu_end += CALL_CPU + BYTE_CPU * (len(request) + len(reply))
        if ending:
            self._end(ending)
            return messages.encode(messages.EndTurn())
        return reply

    def _call_limit(self) -> Ending | None:
        if self._calls > self._limits.calls:
            return Ending("CallLimit", f"CallLimit: a turn may call primitives {self._limits.calls} times.")
        if self._primitive_seconds > (limit := self._limits.primitive_seconds):
            return Ending("PrimitiveTimeLimit", f"PrimitiveTimeLimit: a turn's calls may compute for {limit:g} s.")
        return None

    def _time_limit(self) -> Ending:
        if self._process.cpu_seconds() >= self._cpu_end:
            return Ending("CpuLimit", f"CpuLimit: the code used its {self._limits.cpu_seconds:g} s of CPU time.")
        advice = "To let the robot's time pass, call wait(seconds)."
        return Ending("WallClockLimit", f"WallClockLimit: the code slept or waited too long. {advice}")

    def _end(self, ending: Ending) -> None:
        self._ending, self.timed_out = ending, ending.error in TIME_LIMITS
        self._allow(GRACE_CPU, GRACE_SLEEP)

    def _allow(self, cpu: float, sleep: float) -> None:
        self._cpu_end = self._process.cpu_seconds() + cpu
        self._sleep_end = self._process.slept_seconds + sleep

    def _patience(self) -> float:
        cpu_left = self._cpu_end - self._process.cpu_seconds()
        return min(max(cpu_left, 0.005) if cpu_left > 0 else 0.0, self._sleep_end - self._process.slept_seconds)

    def _finished(self, message: messages.Finished) -> Ending:
        if self._ending is None:
            # A policy names its own exceptions, and must not pass one off as a limit of ours.
            name = message.error
            plain = name is None or (name.isidentifier() and len(name) <= 80 and not name.endswith(("Limit", "Crash")))
            return Ending(name if plain else "Exception", message.traceback)
        return Ending(self._ending.error, message.traceback + self._ending.text if self._ending.error else "")

    def _lost(self, ending: Ending | None) -> Ending:
        self._process.drain(self._output)
        if not self._process.launcher.alive:
            raise SandboxError("The sandbox's parent process was ended from outside.")
        had_died = self._process.is_exiting
        code = self._process.close()
        # Confined code can send no signal, so that one came from the machine, as when its memory runs out.
        if ending is None and had_died and code == -signal.SIGKILL and self._confined:
            raise SandboxError("The sandbox's process was killed from outside.")
        if ending is None:
            cause = signal.strsignal(-code) if code and code < 0 else f"exit code {code}"
            ending = Ending("Crash", f"Crash: the interpreter ended ({cause}).")
        restart = "\nThe interpreter was restarted, so all variables are lost."
        return Ending(ending.error, ending.text.rstrip() + restart if ending.error else "")
