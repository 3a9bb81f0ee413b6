"""This module defines the sandbox of one episode, which starts a confined process and runs turns of policy code in it.

The policy is the language model, or other program, that controls the robot. It does so with Python that calls
primitives, which are the robot's functions, such as `move_to`. A turn is one block of that code. Its variables last
into the next turn, as in a notebook. If a turn's process has to be killed, the next turn gets a new one.
`capgym.sandbox.turn` holds each turn to its limits.
"""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from capgym.errors import SandboxError, SkillsError
from capgym.sandbox.copier import copy_process
from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import WireError
from capgym.sandbox.launcher import Launcher, shared_launcher
from capgym.sandbox.output import OutputBuffer
from capgym.sandbox.process import DeadlineError, SandboxProcess
from capgym.sandbox.turn import Responder, RunningTurn, SandboxLimits, TurnEnding
from capgym.source_files import normalize_newlines

STARTUP_SECONDS = 60.0
"""A new process has this long to confine itself and say that it is ready."""
STARTUP_OUTPUT_BYTES = 2000
"""This much of what it prints until then is kept, for the error message if it fails."""


@dataclass(frozen=True)
class TurnResult:
    """This is the outcome of one turn.

    Attributes:
        text: All that the policy is shown of it.
        error: The name of the exception or the limit that ended it, if any.
        timed_out: Whether that was a limit which depends on the machine's speed.
    """

    text: str
    error: str | None
    timed_out: bool


class Sandbox:
    """This runs the policy code of one episode, one turn at a time. It takes no lock.

    Attributes:
        confinement: What confines the process, which is "landlock+seccomp", "seccomp" or "none".
        last_output: The text of the latest turn, even if that turn was cut short by an exception in the host.
    """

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
        """Check that the code can be confined. The process itself starts with the first turn.

        Args:
            primitives: The name and the docstring of each function that policy code may call.
            seed: The seed of the random generators in the process.
            limits: The limits on each turn.
            confined: If this is False, the code runs with the user's own rights. The `limits` still apply.
            launcher: This returns the launcher that forks the process.
            prelude: Code that each new process runs first, such as a user's library of functions for the policy
                ("skills"). Its functions may call primitives, but its top level may not.
        """
        self._prelude = prelude
        self._start_message = messages.Start(list(primitives), seed, limits.memory_bytes, confined)
        self._limits = limits
        self._confined = confined
        self._get_launcher = launcher
        self._process: SandboxProcess | None = None
        self.last_output = OutputBuffer(limits.output_bytes)
        support = launcher().confinement()
        if confined and support.problem:
            raise SandboxError(
                f"Policy code cannot be confined here: {support.problem}. To run it with your own rights anyway, "
                "pass unconfined=True (--unconfined)."
            )
        self.confinement = support.mode if confined else "none"

    def run(
        self, source: str, filename: str, respond: Responder, closing_lines: Callable[[], list[str]] = list
    ) -> TurnResult:
        """Run one turn. An error in the code is part of the result, and a failure of the sandbox itself is raised.

        Args:
            source: The policy's code.
            filename: The name that tracebacks give to that code.
            respond: This carries out each call of a primitive, on the calling thread.
            closing_lines: This is called when the code has ended, and returns lines to add to the turn's text. The
                default, `list`, returns none.
        """
        output = OutputBuffer(self._limits.output_bytes)
        self.last_output = output
        limit = self._limits.source_bytes
        # The first test spares encoding a huge string.
        if len(source) > limit or len(source.encode(errors="replace")) > limit:
            ending = TurnEnding("SourceLimit", f"SourceLimit: the code is over {limit} bytes. Nothing ran.")
            timed_out = False
        else:
            process = self._process or self._start_process()
            turn = RunningTurn(process, self._limits, output, respond, self._confined)
            try:
                # This replaces any lone surrogates, which cannot be sent.
                valid_source = source.encode(errors="replace").decode()
                ending = turn.run(messages.encode(messages.Run(normalize_newlines(valid_source), filename)))
            finally:
                if not turn.process_survived:
                    self.close()
            timed_out = turn.timed_out
        for line in [ending.text, *closing_lines()]:
            if line:
                output.write_line(line)
        return TurnResult(output.text(), ending.error, timed_out)

    def copy(self) -> "Sandbox | None":
        """Return another sandbox with the same variables, between turns. Return None if they cannot be copied.

        They cannot if the code is not confined, or the kernel is older than 5.9, or the code keeps a file open.
        """
        twin = copy.copy(self)
        if self._process:
            twin._process = copy_process(self._process)
            if twin._process is None:
                return None
        return twin

    def close(self) -> None:
        """Kill the process, if there is one."""
        if self._process:
            self._process.close()
            self._process = None

    def _start_process(self) -> SandboxProcess:
        """Start a process, wait until it is confined, and run the prelude in it."""
        launcher = self._get_launcher()
        process = SandboxProcess(launcher, launcher.fork)
        output = OutputBuffer(STARTUP_OUTPUT_BYTES)
        deadline = time.monotonic() + STARTUP_SECONDS
        try:
            process.send(messages.encode(self._start_message))
            frame = process.receive_greeting(output, lambda: deadline - time.monotonic())
            greeting, _ = messages.decode_from_sandbox(frame)
            problem = greeting.problem if isinstance(greeting, messages.Ready) else "it did not greet"
        except (DeadlineError, EOFError, OSError, WireError) as error:
            problem = f"{type(error).__name__} {output.text()}"
        if problem:
            process.close()
            raise SandboxError(f"The sandbox did not start: {problem}")
        if self._prelude:
            turn = RunningTurn(process, self._limits, output, _refuse_call, self._confined)
            ending = turn.run(messages.encode(self._prelude))
            if ending.error or not turn.process_survived:
                process.close()
                raise SkillsError(f"{self._prelude.filename} cannot be loaded.\n{ending.text}".strip())
        self._process = process
        return process


def _refuse_call(request: bytes, write_line: Callable[[str], None]) -> tuple[bytes, TurnEnding]:
    """End the prelude at its first call of a primitive. With an ending, the empty reply is never sent."""
    return b"", TurnEnding("Call", "It calls a primitive outside a function.")
