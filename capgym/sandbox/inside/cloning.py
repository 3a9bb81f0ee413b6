"""This module lets a confined sandbox process make a copy of itself, but only while the host allows it.

The host is the process that runs the simulator. A copy has all the policy's variables, and inherits the confinement.

Copying takes two system calls: the `clone` itself, and a `prctl` by which the copy asks to die with its parent. A
seccomp filter, the gate, holds up each of them until whoever has the gate's listener lets it through. Only the host has
that, so policy code which makes the same calls gets nowhere. `capgym.sandbox.copier` is the host's side.
"""

import ctypes
import os
import re
import signal
from contextlib import suppress
from typing import Any

from . import channel
from .seccomp import PR_SET_PDEATHSIG, BpfProgram, compile_filter, forbid_new_privileges, libc, prctl

CLONE_PARENT = 0x8000
CLONE_FLAGS = CLONE_PARENT | signal.SIGCHLD
"""With these the copy shares no memory, and is a child of the warm parent, like every other sandbox process."""
MARKER = 0x63617067
"""Both calls carry this in an argument that the kernel ignores. Without it they fail at once, like any other call."""

MIN_KERNEL_VERSION = (5, 9)
"""From this version of Linux on, a listener can let a call through and give its caller a descriptor."""

SECCOMP_SET_MODE_FILTER = 1
SECCOMP_FILTER_FLAG_NEW_LISTENER = 8


def add_cloning_rules(syscall_filter: Any, action: int) -> None:
    """Make a libseccomp filter take an action on the two calls."""
    from pyseccomp import EQ, Arg

    syscall_filter.add_rule(action, "clone", Arg(0, EQ, CLONE_FLAGS), Arg(1, EQ, 0), Arg(2, EQ, MARKER))
    syscall_filter.add_rule(
        action, "prctl", Arg(0, EQ, PR_SET_PDEATHSIG), Arg(1, EQ, signal.SIGKILL), Arg(2, EQ, MARKER)
    )


class CloningGate:
    """This is the gate's filter, which is compiled once in the warm parent and then installed in each sandbox."""

    def __init__(self) -> None:
        import pyseccomp

        self._clone_number: int = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "clone")
        self._seccomp_number: int = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "seccomp")
        self._program: BpfProgram | None = None
        kernel_version = tuple(int(number) for number in re.findall(r"\d+", os.uname().release)[:2])
        if kernel_version < MIN_KERNEL_VERSION:
            return
        # Before 2.5, libseccomp cannot hold a call up.
        with suppress(Exception):
            syscall_filter = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
            add_cloning_rules(syscall_filter, pyseccomp.NOTIFY)
            self._program = compile_filter(syscall_filter)

    def install(self) -> bool:
        """Put the calling process behind the gate, and send the listener to the host. Return whether that worked.

        It does not where the process already has a listener, as in some containers.
        """
        if self._program is None:
            return False
        forbid_new_privileges()
        flags = SECCOMP_FILTER_FLAG_NEW_LISTENER
        listener = _system_call(self._seccomp_number, SECCOMP_SET_MODE_FILTER, flags, ctypes.addressof(self._program))
        if listener < 0:
            return False
        channel.send_descriptor(listener)
        os.close(listener)
        return True

    def clone(self) -> None:
        """Copy the calling process, if the host lets that through. Both processes return from here.

        Unlike `os.fork`, this runs no hooks, such as the one that would seed the `random` module anew in the copy.
        """
        is_copy = _system_call(self._clone_number, CLONE_FLAGS, 0, MARKER) == 0
        if not is_copy:
            return
        try:
            # While this call waits, the host gives the copy a channel and an output of its own.
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL, MARKER)
        except OSError:
            os._exit(1)


def _system_call(number: int, *arguments: int) -> int:
    """Make a system call for which the C library has no function, and return its result, or -1."""
    padded = (number, *arguments, 0, 0)
    return int(libc.syscall(*map(ctypes.c_long, padded)))
