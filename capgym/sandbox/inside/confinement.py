"""Asking the kernel to confine this process: resource limits, Landlock and a seccomp allow-list."""

import ctypes
import errno
import os
import resource
import signal
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_OPEN_FILES = 32
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 1, 22, 38, 2
INSTRUCTION_SIZE = 8
_libc = ctypes.CDLL(None, use_errno=True)

SYSTEM_CALLS = """
    read readv pread64 write writev close lseek fstat
    mmap munmap mremap mprotect madvise brk
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall
    clock_gettime clock_getres gettimeofday clock_nanosleep nanosleep
    futex sched_yield getpid gettid getrandom exit exit_group
""".split()  # noqa: SIM905
IMPORT_CALLS = ("stat", "lstat", "newfstatat", "statx", "getdents64")
"""With `openat`, what an import needs. They are allowed only where Landlock says what may be opened."""
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


class Confinement:
    """Prepared once in the warm parent, and applied in each of its children."""

    def __init__(self, packages: list[str], use_landlock: bool) -> None:
        self.problem: str | None = None
        self._ruleset: Any = None
        self._filter: Any = None
        if sys.platform != "linux":
            self.problem = f"confinement needs Linux, and this is {sys.platform}"
            return
        if use_landlock:
            # Kernels before 5.13, and some containers, have no Landlock.
            with suppress(Exception):
                self._ruleset = _readable(packages)
        try:
            self._filter = _allow_list(opens=self._ruleset is not None)
        except Exception as error:
            self.problem = f"seccomp cannot be used ({error}); it needs the system's libseccomp"

    @property
    def mode(self) -> str:
        return "none" if self.problem else "landlock+seccomp" if self._ruleset else "seccomp"

    def apply(self, memory: int, confined: bool) -> None:
        _limit(resource.RLIMIT_CORE, 0)
        if sys.platform == "linux":
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            # The imports alone map hundreds of MiB, which is not the policy's doing.
            pages = int(os.read(os.open("/proc/self/statm", os.O_RDONLY), 64).split()[0])
            _limit(resource.RLIMIT_AS, pages * resource.getpagesize() + memory)
        if confined and self._ruleset:
            self._ruleset.apply()
        os.closerange(4, 256)
        if confined:
            _limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
            _load(self._filter)


def _limit(kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))


def _readable(packages: list[str]) -> Any:
    from landlock import FSAccess, Ruleset

    ruleset = Ruleset()
    library = Path(sysconfig.get_path("stdlib"))
    # Other packages are often installed inside the standard library's folder.
    entries = [entry for entry in library.iterdir() if entry.name not in ("site-packages", "dist-packages")]
    for path in filter(Path.exists, [*entries, *map(Path, packages)]):
        if not (path.is_symlink() and path in entries):
            ruleset.allow(path, rules=FSAccess.READ_FILE | (FSAccess.READ_DIR if path.is_dir() else 0))
    return ruleset


def _allow_list(opens: bool) -> "_Program":
    import pyseccomp

    allowed = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    for name in (*SYSTEM_CALLS, *(IMPORT_CALLS if opens else ())):
        allowed.add_rule(pyseccomp.ALLOW, name)
    if opens:
        allowed.add_rule(pyseccomp.ALLOW, "openat", pyseccomp.Arg(2, pyseccomp.MASKED_EQ, WRITING_FLAGS, 0))
    # Compiled here, once: that takes longer than the rest of a child's start.
    # It fits a pipe, and conda's Python has no memfd_create.
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source:
        with os.fdopen(writing, "wb") as sink:
            allowed.export_bpf(sink)
        program = source.read()
    return _Program(len(program) // INSTRUCTION_SIZE, program)


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def prctl(option: int, *arguments: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:4])):
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed: {os.strerror(ctypes.get_errno())}")


def _load(program: _Program) -> None:
    """The filter binds only the calling thread, and a forked child has no other."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))
