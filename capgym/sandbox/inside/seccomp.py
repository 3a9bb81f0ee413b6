"""This module compiles and installs seccomp filters, with which the Linux kernel judges a process's system calls."""

import ctypes
import os
from typing import Any

# These are the values in <linux/prctl.h> and <linux/seccomp.h>.
PR_SET_PDEATHSIG = 1
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2
BPF_INSTRUCTION_BYTES = 8

libc = ctypes.CDLL(None, use_errno=True)


class BpfProgram(ctypes.Structure):
    """This is the kernel's `struct sock_fprog`, in which it takes a compiled seccomp filter."""

    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def compile_filter(syscall_filter: Any) -> BpfProgram:
    """Compile a libseccomp filter. That takes longer than all the rest of a sandbox's start, so do it in the parent."""
    # libseccomp exports only to a descriptor. The program fits in a pipe, and conda's Python has no memfd_create.
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as reader:
        with os.fdopen(write_descriptor, "wb") as writer:
            syscall_filter.export_bpf(writer)
        instructions = reader.read()
    return BpfProgram(len(instructions) // BPF_INSTRUCTION_BYTES, instructions)


def install_filter(program: BpfProgram) -> None:
    """Install a filter. It binds only the calling thread, and a forked process has no other."""
    forbid_new_privileges()
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))


def forbid_new_privileges() -> None:
    """Give up gaining rights for good. The kernel takes a filter from an unprivileged process only after this."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)


def prctl(option: int, first: int, second: int = 0) -> None:
    """Call prctl(2), and raise `OSError` if it fails. Its unused arguments have to be zero."""
    arguments = [ctypes.c_ulong(argument) for argument in (first, second, 0, 0)]
    if libc.prctl(option, *arguments) != 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, f"prctl({option}) failed: {os.strerror(error_number)}")
