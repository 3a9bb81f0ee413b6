"""This module starts the warm parent, and asks it to fork and to kill sandbox processes.

A sandbox process runs policy code, which is the Python that a language model writes to control the robot. The warm
parent is a helper process that has already imported numpy, scipy and OpenCV, so that a sandbox process forked from it
starts quickly. The host, which is the process that runs the simulator, cannot be forked instead: its memory holds the
true state of the scene and perhaps an API key. Each host process shares one warm parent among its episodes.
`inside/warm_parent.py` is the other end of the control socket.
"""

import atexit
import importlib.util
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capgym.errors import SandboxError
from capgym.sandbox.inside import control

REPLY_TIMEOUT_SECONDS = 120.0
"""The warm parent may take this long to reply. The first fork waits for all its imports."""
EXIT_TIMEOUT_SECONDS = 5
"""The warm parent gets this long to kill its children and exit, before it is killed itself."""
MAX_QUOTED_LOG_LENGTH = 2000
"""An error quotes at most this many characters from the end of what the warm parent printed."""

POLICY_PACKAGES = ("numpy", "scipy", "cv2")
"""Policy code may read these packages' files."""
SANDBOX_PACKAGES = ("pyseccomp", "landlock", "msgspec")
"""The sandbox's own code needs these."""

FIXED_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
}
"""These variables make policy code repeatable, and keep the libraries from starting threads."""
INHERITED_VARIABLES = ("LD_LIBRARY_PATH", "OPENBLAS_CORETYPE")
"""Only these are taken from the host, since some installations cannot start, or compute correctly, without them."""
PYTHON_FLAGS = ("-B", "-P", "-S")
"""With these, Python writes no bytecode, and has neither the working folder nor site-packages on its path."""

# This is the warm parent's main program. Each sandbox process gives descriptors 0 to 3 a fixed meaning, so the control
# socket is moved out of their way, to 16 or above, and 3 is kept occupied.
_BOOTSTRAP = """
import fcntl, json, os, sys
control, paths, *settings = json.loads(sys.argv.pop())
sys.path += paths
moved = fcntl.fcntl(control, fcntl.F_DUPFD, 16)
os.close(control)
os.dup2(0, 3)
from inside.warm_parent import main
main(moved, *settings)
"""


class KernelSupport(NamedTuple):
    """This says how well this machine can confine a process.

    Attributes:
        mode: One of "landlock+seccomp", "seccomp" and "none".
        problem: The reason, if the mode is "none".
    """

    mode: str
    problem: str | None


class Launcher:
    """This is the host's handle on a warm parent. Several threads may use it at once.

    The warm parent is started by exec, so it has never held the simulator, a key or the user's environment.

    Attributes:
        process: The warm parent's process.
        copying_lock: Whoever has a sandbox process copy itself holds this meanwhile.
    """

    def __init__(self, use_landlock: bool = True) -> None:
        """Start the warm parent, and return without waiting for its imports.

        Without `use_landlock`, its children are confined as on a kernel that has no Landlock, and can open no file.
        """
        if not hasattr(os, "fork"):
            raise SandboxError("The sandbox cannot run on Windows. Use WSL 2.")
        # This is held from each request to its reply, since a reply does not say which request it answers.
        self._lock = threading.Lock()
        self.copying_lock = threading.Lock()
        self._has_forked = False
        self._abandoned_pids: list[int] = []
        self._kernel_support: KernelSupport | None = None
        self._control, parent_end = socket.socketpair()
        self._control.settimeout(REPLY_TIMEOUT_SECONDS)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = _warm_parent_command(parent_end.fileno(), use_landlock)
        inherited_environment = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        with parent_end:
            self.process = subprocess.Popen(
                command,
                env=FIXED_ENVIRONMENT | inherited_environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[parent_end.fileno()],
                # This puts it out of reach of the terminal's Ctrl-C. It exits when the host does.
                start_new_session=True,
            )

    def confinement(self) -> KernelSupport:
        """Return what the kernel offers. The first call waits for the warm parent's greeting, a line of JSON."""
        with self._lock:
            if self._kernel_support is None:
                greeting = b""
                while not greeting.endswith(b"\n"):
                    greeting += self._receive(4096)
                mode, problem = json.loads(greeting)
                self._kernel_support = KernelSupport(mode, problem)
            return self._kernel_support

    def fork(self, channel_descriptor: int, output_descriptor: int) -> int:
        """Start a sandbox process that talks on the first descriptor and prints to the second, and return its pid."""
        self._has_forked = True
        self.kill_abandoned()
        return self._request(control.FORK, descriptors=[channel_descriptor, output_descriptor])

    def kill(self, pid: int) -> int:
        """Kill a sandbox process, and return its exit code, or minus the number of the signal that ended it.

        Call this only once for a pid, even if the process has died. It is reaped here, and its pid is then free.
        """
        return self._request(control.KILL, pid)

    def adopt(self, pid: int) -> bool:
        """Have a copy that a sandbox process has made kept like any other. Return False if the pid is no new copy's."""
        return bool(self._request(control.ADOPT, pid))

    def kill_strays(self) -> None:
        """Kill every copy that has not been adopted."""
        self._request(control.KILL_STRAYS)

    def kill_later(self, pid: int) -> None:
        """Have a process killed before the next one starts. This takes no lock, so a finalizer may call it."""
        self._abandoned_pids.append(pid)

    def kill_abandoned(self) -> None:
        """Kill the processes that were given to `kill_later`."""
        with suppress(IndexError):
            while True:
                self.kill(self._abandoned_pids.pop())

    @property
    def alive(self) -> bool:
        """Return whether the warm parent is running, and this process is still connected to it."""
        return self._control.fileno() >= 0 and not self._has_hung_up(seconds=0)

    def close(self) -> None:
        """End the warm parent and all its sandbox processes."""
        # The warm parent need not be this process's child, so it is watched through its socket.
        if self.alive:
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
            # Until it has forked it has no children, and it may be too busy with its imports to notice the socket.
            timeout = EXIT_TIMEOUT_SECONDS if self._has_forked else 0
            if not self._has_hung_up(timeout):
                with suppress(ProcessLookupError):
                    os.kill(self.process.pid, signal.SIGKILL)
        self.disconnect()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_TIMEOUT_SECONDS)

    def disconnect(self) -> None:
        """Close this process's end of the control socket. The warm parent exits once no process holds that end."""
        self._control.close()
        self._log.close()

    def _has_hung_up(self, seconds: float) -> bool:
        """Return whether the warm parent has closed its end of the socket, as it does by exiting, within this time."""
        poll = select.poll()
        poll.register(self._control, select.POLLHUP)
        return bool(poll.poll(seconds * 1000))

    def _request(self, kind: int, pid: int = 0, descriptors: Sequence[int] = ()) -> int:
        """Send one request to the warm parent, and return its reply."""
        # The greeting has to be read before any reply.
        self.confinement()
        with self._lock:
            try:
                socket.send_fds(self._control, [control.REQUEST.pack(kind, pid)], descriptors)
                (reply,) = control.REPLY.unpack(self._receive(control.REPLY.size))
                return int(reply)
            except OSError as error:
                raise SandboxError(f"The sandbox's parent process is gone: {error}") from error
            except KeyboardInterrupt:
                # The reply to this request would be taken for the reply to the next.
                self.disconnect()
                raise

    def _receive(self, max_bytes: int) -> bytes:
        """Read from the control socket. If the warm parent has failed, raise an error with what it printed."""
        try:
            data = self._control.recv(max_bytes)
            if data:
                return data
            self._log.seek(0)
            log_text = self._log.read().decode(errors="replace")
            cause = log_text[-MAX_QUOTED_LOG_LENGTH:].strip() or "it said nothing"
        except OSError as error:
            cause = str(error)
        self.close()
        raise SandboxError(f"The sandbox's parent process failed: {cause}")


def _warm_parent_command(control_descriptor: int, use_landlock: bool) -> list[str]:
    """Return the command line of a warm parent that uses the same Python and the same packages as the host."""
    locations = {name: _package_location(name) for name in (*SANDBOX_PACKAGES, *POLICY_PACKAGES)}
    # With this module's folder on the path, `inside` can be imported without the rest of capgym.
    import_paths = [str(Path(__file__).parent)]
    import_paths += dict.fromkeys(str(location.parent) for location in locations.values() if location)
    readable_paths = [str(locations[name]) for name in POLICY_PACKAGES]
    arguments = json.dumps([control_descriptor, import_paths, readable_paths, use_landlock])
    return [sys.executable, *PYTHON_FLAGS, "-c", _BOOTSTRAP, arguments]


def _package_location(name: str) -> Path | None:
    """Return the folder of a package or the file of a module, without importing it. It is None if there is none."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        return None
    if spec.submodule_search_locations:
        return Path(spec.origin).parent
    return Path(spec.origin)


_shared_launcher: Launcher | None = None
_shared_lock = threading.Lock()
_inherited_launchers: list[Launcher] = []
"""A forked host keeps the original's launchers here. If collected, each would try to reap another process's child."""


def shared_launcher() -> Launcher:
    """Return this process's launcher, and start one if need be. The warm parent's imports go on in the background."""
    global _shared_launcher
    with _shared_lock:
        if _shared_launcher is None or not _shared_launcher.alive:
            close_shared_launcher()
            _shared_launcher = Launcher()
        return _shared_launcher


def share_launcher(launcher: Launcher) -> None:
    """Make this the launcher that `shared_launcher` returns. The process that started it must have disconnected."""
    global _shared_launcher
    _shared_launcher = launcher


@atexit.register
def close_shared_launcher() -> None:
    """End this process's warm parent, if it has one."""
    if _shared_launcher:
        _shared_launcher.close()


def _forget_launcher_after_fork() -> None:
    """Make a forked copy of the host start a warm parent of its own, since two hosts cannot share one socket."""
    global _shared_launcher, _shared_lock
    if _shared_launcher:
        _shared_launcher.disconnect()
        _inherited_launchers.append(_shared_launcher)
    _shared_launcher = None
    # Another thread may have held the lock at the moment of the fork.
    _shared_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_launcher_after_fork)
