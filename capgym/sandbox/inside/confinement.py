"""This module asks the Linux kernel to confine the calling process, before that process runs any policy code.

Policy code is the Python that a language model writes to control the robot. Three mechanisms are used, and none of them
can be undone from within the process:

- Resource limits bound its memory and its open files, and forbid core dumps.
- Landlock lets it read only the standard library and a few packages, and write no file.
- A seccomp filter makes every system call fail that is not on a short allow-list. Where there is no Landlock, that list
  has no call to open a file.
"""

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
"""An import needs only a few descriptors at a time."""
FIRST_UNNEEDED_DESCRIPTOR = 4
"""A sandbox process keeps only standard input, output and error, and its socket to the simulator's process."""
DESCRIPTOR_BOUND = 256
"""Every descriptor that it inherits is below this."""

# These are the values in <linux/prctl.h> and <linux/seccomp.h>.
PR_SET_PDEATHSIG = 1
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2
BPF_INSTRUCTION_BYTES = 8

ALLOWED_SYSTEM_CALLS = """
    read readv pread64 write writev close lseek fstat
    mmap munmap mremap mprotect madvise brk
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall
    clock_gettime clock_getres gettimeofday clock_nanosleep nanosleep
    futex sched_yield getpid gettid getrandom exit exit_group
""".split()  # noqa: SIM905
"""Line by line, these serve the descriptors that are already open, memory, signal handlers, time, and the runtime."""
IMPORT_SYSTEM_CALLS = ("stat", "lstat", "newfstatat", "statx", "getdents64")
"""An import needs these and `openat`. They are allowed only if Landlock is there to limit what can be opened."""
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
"""`openat` is refused if it has any of these flags."""
OPENAT_FLAGS_ARGUMENT = 2
"""This is the index of the flags among the arguments of `openat`."""

_libc = ctypes.CDLL(None, use_errno=True)


class _BpfProgram(ctypes.Structure):
    """This is the kernel's `struct sock_fprog`, in which it takes a compiled seccomp filter."""

    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


class Confinement:
    """This holds the rules, which are prepared once in the parent process and then applied in each forked sandbox.

    Attributes:
        problem: Why a process cannot be confined on this machine, or None if it can.
    """

    def __init__(self, readable_paths: list[str], use_landlock: bool) -> None:
        """Prepare rules under which only the standard library and the `readable_paths` can be read.

        Without `use_landlock`, the rules are those for a kernel that has no Landlock, and no file can be opened.
        """
        self.problem: str | None = None
        self._landlock_ruleset: Any = None
        self._seccomp_filter: Any = None
        if sys.platform != "linux":
            self.problem = f"confinement needs Linux, and this is {sys.platform}"
            return
        if use_landlock:
            # Kernels before 5.13, and some containers, have no Landlock.
            with suppress(Exception):
                self._landlock_ruleset = _build_landlock_ruleset(readable_paths)
        try:
            self._seccomp_filter = _compile_seccomp_filter(allow_imports=self._landlock_ruleset is not None)
        except Exception as error:
            self.problem = f"seccomp cannot be used ({error}); it needs the system's libseccomp"

    @property
    def mode(self) -> str:
        """Return the mechanisms that are available, as "landlock+seccomp", "seccomp" or "none"."""
        if self.problem:
            return "none"
        if self._landlock_ruleset:
            return "landlock+seccomp"
        return "seccomp"

    def apply(self, memory_bytes: int, confined: bool) -> None:
        """Confine the calling process for good. The order matters: each step may forbid what the earlier ones needed.

        Args:
            memory_bytes: How much address space the process may map beyond what it has now.
            confined: If this is False, the process keeps its access to files and to system calls. Core dumps are
                forbidden all the same, and on Linux memory is limited. It must be False if there is a `problem`.
        """
        _set_resource_limit(resource.RLIMIT_CORE, 0)
        if sys.platform == "linux":
            # The kernel kills this process if its parent dies.
            _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            # The imports alone map hundreds of MiB, which is not the policy's doing.
            _set_resource_limit(resource.RLIMIT_AS, _mapped_bytes() + memory_bytes)
        if confined and self._landlock_ruleset:
            self._landlock_ruleset.apply()
        os.closerange(FIRST_UNNEEDED_DESCRIPTOR, DESCRIPTOR_BOUND)
        if confined:
            _set_resource_limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
            _load_seccomp_filter(self._seccomp_filter)


def _mapped_bytes() -> int:
    """Return the size of this process's address space. `Confinement.apply` closes the descriptor with the others."""
    descriptor = os.open("/proc/self/statm", os.O_RDONLY)
    page_count = int(os.read(descriptor, 64).split()[0])
    return page_count * resource.getpagesize()


def _set_resource_limit(kind: int, value: int) -> None:
    """Set both the soft and the hard limit to `value`, or to the present hard limit if that is lower."""
    _, hard_limit = resource.getrlimit(kind)
    if hard_limit != resource.RLIM_INFINITY:
        value = min(value, hard_limit)
    resource.setrlimit(kind, (value, value))


def _build_landlock_ruleset(readable_paths: list[str]) -> Any:
    """Return a ruleset that allows only reading, and only of the standard library and the given paths."""
    from landlock import FSAccess, Ruleset

    ruleset = Ruleset()
    library_folder = Path(sysconfig.get_path("stdlib"))
    # Other packages are often installed inside the standard library's folder, so its entries are allowed one by one.
    library_paths = [path for path in library_folder.iterdir() if path.name not in ("site-packages", "dist-packages")]
    package_paths = [Path(path) for path in readable_paths]
    for path in [*library_paths, *package_paths]:
        if not path.exists():
            continue
        # A rule for a link would allow its target, which could be anywhere.
        if path.is_symlink() and path in library_paths:
            continue
        access = FSAccess.READ_FILE
        if path.is_dir():
            access |= FSAccess.READ_DIR
        ruleset.allow(path, rules=access)
    return ruleset


def _compile_seccomp_filter(allow_imports: bool) -> _BpfProgram:
    """Return a filter under which every system call that is not allowed fails with EPERM.

    It is compiled once, in the parent, since that takes longer than all the rest of a sandbox's start.
    """
    import pyseccomp

    syscall_filter = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    for name in ALLOWED_SYSTEM_CALLS:
        syscall_filter.add_rule(pyseccomp.ALLOW, name)
    if allow_imports:
        for name in IMPORT_SYSTEM_CALLS:
            syscall_filter.add_rule(pyseccomp.ALLOW, name)
        is_read_only = pyseccomp.Arg(OPENAT_FLAGS_ARGUMENT, pyseccomp.MASKED_EQ, WRITING_FLAGS, 0)
        syscall_filter.add_rule(pyseccomp.ALLOW, "openat", is_read_only)
    # libseccomp exports only to a descriptor. The program fits in a pipe, and conda's Python has no memfd_create.
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as reader:
        with os.fdopen(write_descriptor, "wb") as writer:
            syscall_filter.export_bpf(writer)
        instructions = reader.read()
    return _BpfProgram(len(instructions) // BPF_INSTRUCTION_BYTES, instructions)


def _load_seccomp_filter(program: _BpfProgram) -> None:
    """Install the filter. It binds only the calling thread, and a forked process has no other."""
    # The kernel takes a filter from an unprivileged process only after this.
    _prctl(PR_SET_NO_NEW_PRIVS, 1)
    _prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))


def _prctl(option: int, first: int, second: int = 0) -> None:
    """Call prctl(2), and raise `OSError` if it fails. Its unused arguments have to be zero."""
    arguments = [ctypes.c_ulong(argument) for argument in (first, second, 0, 0)]
    if _libc.prctl(option, *arguments) != 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, f"prctl({option}) failed: {os.strerror(error_number)}")
