"""The host's handle on the warm parent, of which each host process has one."""

import atexit
import importlib.util
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from capgym.errors import SandboxError

REQUEST = struct.Struct("<q")
START_SECONDS = 120.0
POLICY_PACKAGES = ("numpy", "scipy", "cv2")
OWN_PACKAGES = ("pyseccomp", "landlock", "msgspec")

ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
}
LOADER_SETTINGS = ("LD_LIBRARY_PATH", "OPENBLAS_CORETYPE")
"""The only settings taken from the host: some installations cannot start, or compute rightly, without them."""

# The descriptor is moved out of the way of the ones that each child gives a fixed meaning.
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


class Launcher:
    """Started by exec, so it has never held the simulator, a key or the user's environment."""

    def __init__(self, use_landlock: bool = True) -> None:
        if not hasattr(os, "fork"):
            raise SandboxError("The sandbox cannot run on Windows. Use WSL 2.")
        self._lock = threading.Lock()
        self._abandoned: list[int] = []
        self._greeting: tuple[str, str | None] | None = None
        self._control, theirs = socket.socketpair()
        self._control.settimeout(START_SECONDS)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        homes = {name: _home(name) for name in (*OWN_PACKAGES, *POLICY_PACKAGES)}
        paths = [
            str(Path(__file__).parent),
            *dict.fromkeys(str(home.parent) for home in homes.values() if home),
        ]
        readable = [str(homes[name]) for name in POLICY_PACKAGES]
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-B",
                    "-P",
                    "-S",
                    "-c",
                    _BOOTSTRAP,
                    json.dumps([theirs.fileno(), paths, readable, use_landlock]),
                ],
                env=ENVIRONMENT | {name: os.environ[name] for name in LOADER_SETTINGS if name in os.environ},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                # Out of reach of the terminal's Ctrl-C: it ends when the host does.
                start_new_session=True,
            )

    def confinement(self) -> tuple[str, str | None]:
        """What the kernel offers ("landlock+seccomp", "seccomp" or "none"), and for "none" the reason."""
        with self._lock:
            if self._greeting is None:
                line = b""
                while not line.endswith(b"\n"):
                    line += self._receive(4096)
                mode, problem = json.loads(line)
                self._greeting = mode, problem
            return self._greeting

    def fork(self, channel: int, output: int) -> int:
        """Start a child that talks on `channel` and prints to `output`, and return its pid."""
        while self._abandoned:
            self.end(self._abandoned.pop())
        return self._ask(0, [channel, output])

    def end(self, pid: int) -> int:
        """Kill a child, and return its exit code, or minus the signal that ended it."""
        return self._ask(pid, [])

    def end_later(self, pid: int) -> None:
        """Like `end`, but it takes no lock."""
        self._abandoned.append(pid)

    @property
    def alive(self) -> bool:
        return self._control.fileno() >= 0 and self.process.poll() is None

    def close(self) -> None:
        self.disown()
        try:
            # It has no children before it has greeted, and would not notice the closed socket for a while.
            self.process.wait(5 if self._greeting else 0)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def disown(self) -> None:
        self._control.close()
        self._log.close()

    def _ask(self, pid: int, descriptors: list[int]) -> int:
        self.confinement()
        with self._lock:
            try:
                socket.send_fds(self._control, [REQUEST.pack(pid)], descriptors)
                return int(REQUEST.unpack(self._receive(REQUEST.size))[0])
            except OSError as error:
                raise SandboxError(f"The sandbox's parent process is gone: {error}") from error
            except KeyboardInterrupt:
                # Its answer would be taken for that of the next request.
                self.disown()
                raise

    def _receive(self, size: int) -> bytes:
        try:
            if data := self._control.recv(size):
                return data
            self._log.seek(0)
            cause = self._log.read().decode(errors="replace")[-2000:].strip() or "it said nothing"
        except OSError as error:
            cause = str(error)
        self.close()
        raise SandboxError(f"The sandbox's parent process failed: {cause}")


def _home(package: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)


_shared: Launcher | None = None
_inherited: list[Launcher] = []
_shared_lock = threading.Lock()


def shared_launcher() -> Launcher:
    """This process's launcher. It returns at once, and the imports go on in the background."""
    global _shared
    with _shared_lock:
        if _shared is None or not _shared.alive:
            _close_shared()
            _shared = Launcher()
        return _shared


@atexit.register
def _close_shared() -> None:
    if _shared:
        _shared.close()


def _forget_after_fork() -> None:
    global _shared, _shared_lock
    if _shared:
        _shared.disown()
        _inherited.append(_shared)
    _shared, _shared_lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
