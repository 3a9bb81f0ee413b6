"""This module has a sandbox process copy itself, so that a fork of an episode gets the policy's variables as they are.

The process runs untrusted code, which may have tampered with the interpreter, so nothing that it says is relied on. The
kernel holds its `clone` up until this module lets exactly one through, and then names the copy. The copy's channel and
output are replaced from outside, and it is refused if it still shares memory or a file with the original.
`inside/cloning.py` is the sandbox's side.
"""

import os
import signal
from collections.abc import Callable
from pathlib import Path

from capgym.sandbox.inside import messages
from capgym.sandbox.inside.channel import CHANNEL_DESCRIPTOR, OUTPUT_DESCRIPTORS
from capgym.sandbox.inside.cloning import CLONE_FLAGS
from capgym.sandbox.inside.seccomp import PR_SET_PDEATHSIG
from capgym.sandbox.inside.values import WireError
from capgym.sandbox.listener import HeldCall, Listener
from capgym.sandbox.output import OutputBuffer
from capgym.sandbox.process import SAMPLE_SECONDS, DeadlineError, SandboxProcess
from capgym.sandbox.time_budget import TimeBudget

COPY_CPU_SECONDS = 2.0
"""Each of the two processes may compute this long for a copy. The kernel needs milliseconds."""
COPY_SLEEP_SECONDS = 3.0
"""Each may also sleep or block this long. The time in which the original waits for a core does not count."""
MAX_REFUSED_CALLS = 1000
DISCARDED_OUTPUT_BYTES = 256


class _NotCopiedError(Exception):
    """This is raised when a process does not do its part, or its copy would not be independent."""


def copy_process(original: SandboxProcess) -> SandboxProcess | None:
    """Return a paused copy of a process that is paused between turns, or None if it cannot be copied."""
    listener = original.listener
    launcher = original.launcher
    if listener is None or not launcher.alive:
        return None
    launcher.kill_abandoned()
    copy = None
    # While one copy is under way, any child that the warm parent does not know of is taken to be that copy.
    with launcher.copying_lock:
        try:
            original.send_signal(signal.SIGCONT)
            original.send_now(messages.encode(messages.Copy()))
            try:
                copy = _start_copy(original, listener)
                _await_readiness(copy)
            except (_NotCopiedError, OSError):
                if copy:
                    copy.close()
                    copy = None
            _await_readiness(original)
        except (_NotCopiedError, OSError):
            # The original has been tampered with, or is gone. Its next turn will show that.
            if copy:
                copy.close()
                copy = None
        finally:
            original.send_signal(signal.SIGSTOP)
            if copy is None:
                launcher.kill_strays()
    return copy


def _start_copy(original: SandboxProcess, listener: Listener) -> SandboxProcess:
    """Let the original clone itself once, and connect the copy to this process."""
    launcher = original.launcher

    def is_clone(call: HeldCall) -> bool:
        return call.pid == original.pid and call.first_argument == CLONE_FLAGS

    def is_from_new_copy(call: HeldCall) -> bool:
        return call.first_argument == PR_SET_PDEATHSIG and launcher.adopt(call.pid)

    clone = _await_call(original, listener, is_clone)
    try:
        listener.allow(clone)
    except OSError:
        # The original would wait for ever.
        listener.refuse(clone)
        raise
    first_call = _await_call(original, listener, is_from_new_copy)

    def connect(channel_descriptor: int, output_descriptor: int) -> int:
        try:
            _check_independence(first_call.pid)
            listener.give_descriptor(first_call, channel_descriptor, CHANNEL_DESCRIPTOR)
            for number in OUTPUT_DESCRIPTORS:
                listener.give_descriptor(first_call, output_descriptor, number)
            listener.allow(first_call)
        except BaseException:
            launcher.kill(first_call.pid)
            raise
        return first_call.pid

    copy = SandboxProcess(launcher, connect)
    copy.listener = listener
    return copy


def _await_call(original: SandboxProcess, listener: Listener, is_awaited: Callable[[HeldCall], bool]) -> HeldCall:
    """Return the first held call that is the awaited one, and refuse those before it."""
    cpu_deadline = original.cpu_seconds() + COPY_CPU_SECONDS
    slept_seconds = 0.0
    refused_count = 0
    while original.cpu_seconds() < cpu_deadline and slept_seconds < COPY_SLEEP_SECONDS:
        call = listener.next_call(SAMPLE_SECONDS)
        if call is None:
            slept_seconds += 0.0 if original.is_running else SAMPLE_SECONDS
        elif is_awaited(call):
            return call
        elif refused_count < MAX_REFUSED_CALLS:
            refused_count += 1
            listener.refuse(call)
        else:
            break
    raise _NotCopiedError


def _check_independence(pid: int) -> None:
    """Refuse a copy that has shared memory which can be written, or an open file, whose position would be shared."""
    folder = Path("/proc", str(pid))
    has_open_files = any(int(name) > CHANNEL_DESCRIPTOR for name in os.listdir(folder / "fd"))  # noqa: PTH208
    # Code that has closed its standard input gets that number for the next file that it opens.
    standard_input = folder / "fd/0"
    has_open_files |= standard_input.is_symlink() and standard_input.readlink() != Path(os.devnull)
    # No file can be opened for writing, so only anonymous memory can be both shared and written. It is listed so.
    memory_map = (folder / "maps").read_bytes()
    has_shared_memory = b"/dev/zero" in memory_map or b"/anon_hugepage" in memory_map
    if has_open_files or has_shared_memory:
        raise _NotCopiedError


def _await_readiness(process: SandboxProcess) -> None:
    """Wait until a process says that it is ready for a turn, and pause it."""
    budget = TimeBudget(process, COPY_CPU_SECONDS, COPY_SLEEP_SECONDS)
    try:
        frame = process.receive(OutputBuffer(DISCARDED_OUTPUT_BYTES), budget.seconds_left)
        message, _ = messages.decode_from_sandbox(frame)
    except (DeadlineError, EOFError, WireError):
        raise _NotCopiedError from None
    if not isinstance(message, messages.Ready):
        raise _NotCopiedError
    process.send_signal(signal.SIGSTOP)
