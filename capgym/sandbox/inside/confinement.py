"""This module asks the Linux kernel to confine the calling process, before that process runs any policy code.

Policy code is the Python that a language model writes to control the robot. Three mechanisms are used, and none of them
can be undone from within the process:

- Resource limits bound its memory and its open files, and forbid core dumps.
- Landlock lets it read only the standard library and a few packages, and write no file.
- A seccomp filter makes every system call fail that is not on a short allow-list. Where there is no Landlock, that list
  has no call to open a file. A process may copy itself only when the host lets it, as `cloning` describes.
"""

import errno
import os
import resource
import signal
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

from .cloning import CloningGate, add_cloning_rules
from .seccomp import PR_SET_PDEATHSIG, BpfProgram, compile_filter, install_filter, prctl

MAX_OPEN_FILES = 32
"""An import needs only a few descriptors at a time."""
FIRST_UNNEEDED_DESCRIPTOR = 4
"""A sandbox process keeps only standard input, output and error, and its socket to the simulator's process."""
DESCRIPTOR_BOUND = 256
"""Every descriptor that it inherits is below this."""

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


class Confinement:
    """This holds the rules, which are prepared once in the parent process and then applied in each forked sandbox.

    Attributes:
        problem: Why a process cannot be confined on this machine, or None if it can.
        gate: The means by which a confined process copies itself, or None if it cannot.
    """

    def __init__(self, readable_paths: list[str], use_landlock: bool) -> None:
        """Prepare rules under which only the standard library and the `readable_paths` can be read.

        Without `use_landlock`, the rules are those for a kernel that has no Landlock, and no file can be opened.
        """
        self.problem: str | None = None
        self._landlock_ruleset: Any = None
        # This has the filter for a process that is behind the gate (True), and for one that is not.
        self._seccomp_filters: dict[bool, BpfProgram] = {}
        self.gate: CloningGate | None = None
        if sys.platform != "linux":
            self.problem = f"confinement needs Linux, and this is {sys.platform}"
            return
        if use_landlock:
            # Kernels before 5.13, and some containers, have no Landlock.
            with suppress(Exception):
                self._landlock_ruleset = _build_landlock_ruleset(readable_paths)
        allow_imports = self._landlock_ruleset is not None
        try:
            for allow_cloning in (False, True):
                self._seccomp_filters[allow_cloning] = _compile_seccomp_filter(allow_imports, allow_cloning)
            self.gate = CloningGate()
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
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            # The imports alone map hundreds of MiB, which is not the policy's doing.
            _set_resource_limit(resource.RLIMIT_AS, _mapped_bytes() + memory_bytes)
        if confined and self._landlock_ruleset:
            self._landlock_ruleset.apply()
        os.closerange(FIRST_UNNEEDED_DESCRIPTOR, DESCRIPTOR_BOUND)
        if confined:
            _set_resource_limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
            is_behind_gate = self.gate is not None and self.gate.install()
            install_filter(self._seccomp_filters[is_behind_gate])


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


def _compile_seccomp_filter(allow_imports: bool, allow_cloning: bool) -> BpfProgram:
    """Return a filter under which every system call that is not allowed fails with EPERM."""
    import pyseccomp

    syscall_filter = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    for name in ALLOWED_SYSTEM_CALLS:
        syscall_filter.add_rule(pyseccomp.ALLOW, name)
    if allow_imports:
        for name in IMPORT_SYSTEM_CALLS:
            syscall_filter.add_rule(pyseccomp.ALLOW, name)
        is_read_only = pyseccomp.Arg(OPENAT_FLAGS_ARGUMENT, pyseccomp.MASKED_EQ, WRITING_FLAGS, 0)
        syscall_filter.add_rule(pyseccomp.ALLOW, "openat", is_read_only)
    if allow_cloning:
        # The gate's filter also judges these calls, and the stricter of the two verdicts counts.
        add_cloning_rules(syscall_filter, pyseccomp.ALLOW)
    return compile_filter(syscall_filter)
