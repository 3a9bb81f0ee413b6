"""One sandboxed process, with reads and writes that can never hold the host up."""

import os
import select
import socket
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from capgym.errors import SandboxError
from capgym.sandbox.inside import messages
from capgym.sandbox.launcher import Launcher
from capgym.sandbox.output import Output

CHUNK = 1 << 16
MAX_PIPE_CHUNKS = 16
SAMPLE_SECONDS = 0.05
"""While the host waits, it looks this often at whether the process is asleep."""
LONGEST_SAMPLE = 0.5
"""The most seconds of sleep that one look may count. After a longer gap, it was the host that stood still."""
RUNNING_STATES = ("R", "D")
"""In /proc/PID/stat: running or waiting for a core, and waiting for the disk."""
EXITING_FLAG = 0x4
"""The kernel's PF_EXITING, which it sets before it closes a process's descriptors."""


class DeadlineError(Exception):
    """The time ran out. The transfer can be taken up again."""


class SandboxProcess:
    """`patience` says how many more seconds may be waited. It is asked again after each wait."""

    def __init__(self, launcher: Launcher) -> None:
        self._channel, theirs = socket.socketpair()
        pipe, their_pipe = os.pipe()
        self._pipe = open(pipe, "rb", buffering=0)  # noqa: SIM115, PTH123
        try:
            self.pid = launcher.fork(theirs.fileno(), their_pipe)
        except BaseException:
            self._channel.close()
            self._pipe.close()
            raise
        finally:
            theirs.close()
            os.close(their_pipe)
        self._channel.setblocking(False)
        os.set_blocking(pipe, False)
        self.launcher = launcher
        self._poll = select.poll()
        self._poll.register(pipe, select.POLLIN)
        self._incoming, self._outgoing = bytearray(), memoryview(b"")
        self._pipe_open = True
        self._cpu = 0.0
        self._unsampled = 0.0
        self.slept_seconds = 0.0
        """How long it has kept the host waiting by its own choice. Waiting for a core or for the host is not that."""
        self._finalizer = weakref.finalize(self, _abandon, self._channel, self._pipe.close, launcher, self.pid)

    def cpu_seconds(self) -> float:
        """Used so far, by the kernel's count. Elsewhere than on Linux, all of its time counts as sleep."""
        if sys.platform == "linux":
            with suppress(OSError):
                # The clock of another process, as clock_getcpuclockid(3) numbers it.
                self._cpu = time.clock_gettime((~self.pid << 3) | 2)
        return self._cpu

    @property
    def is_exiting(self) -> bool:
        """Whether the process has died or is dying, as opposed to having closed its channel and lived on."""
        fields = self._kernel_status()
        return bool(fields) and bool(int(fields[6]) & EXITING_FLAG)

    def send(self, frame: bytes) -> None:
        """Queue a frame. It goes out during the next `receive`."""
        self._outgoing = memoryview(frame)

    def receive(self, output: Output, patience: Callable[[], float]) -> bytes:
        """The next frame, with all that was printed before it written to `output`. EOFError if it died."""
        while True:
            if (seconds := patience()) <= 0:
                raise DeadlineError
            with suppress(BlockingIOError):
                if self._outgoing:
                    self._outgoing = self._outgoing[self._channel.send(self._outgoing) :]
            self._poll.register(self._channel, select.POLLOUT if self._outgoing else select.POLLIN)
            ready = self._wait(seconds)
            if self._pipe.fileno() in ready:
                self.drain(output)
            if not self._outgoing and self._channel.fileno() in ready and (frame := self._read()):
                self.drain(output)
                return frame

    def drain(self, output: Output) -> None:
        for _ in range(MAX_PIPE_CHUNKS if self._pipe_open else 0):
            if (data := self._pipe.read(CHUNK)) == b"":
                self._pipe_open = False
                self._poll.unregister(self._pipe)
            if not data:
                return
            output.write(data)

    def signal(self, number: int) -> None:
        if self.launcher.alive:
            os.kill(self.pid, number)

    def close(self) -> int | None:
        """End the process. Returns its exit code, or minus the signal that ended it, if that is known."""
        try:
            # In a forked copy of the host the launcher is disowned, which spares the original's sandbox.
            if self._finalizer.detach() and self.launcher.alive:
                with suppress(SandboxError):
                    return self.launcher.end(self.pid)
            return None
        finally:
            self._channel.close()
            self._pipe.close()

    def _wait(self, seconds: float) -> dict[int, int]:
        """Wait until there is something to read or write, and count the time if the process spent it asleep."""
        began = time.monotonic()
        ready = dict(self._poll.poll(min(seconds, SAMPLE_SECONDS - self._unsampled) * 1000))
        self._unsampled += time.monotonic() - began
        if self._unsampled >= SAMPLE_SECONDS:
            if self._is_asleep():
                self.slept_seconds += min(self._unsampled, LONGEST_SAMPLE)
            self._unsampled = 0.0
        return ready

    def _is_asleep(self) -> bool:
        fields = self._kernel_status()
        if fields and fields[0] in RUNNING_STATES:
            return False
        # A process that has left the host something to do may be waiting for just that.
        return not self._poll.poll(0)

    def _kernel_status(self) -> list[str]:
        """The fields of /proc/PID/stat from the state on, or none where there is no such file."""
        try:
            return Path(f"/proc/{self.pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
        except OSError:
            return []

    def _read(self) -> bytes | None:
        while True:
            known = len(self._incoming) >= messages.HEADER.size
            size = messages.frame_size(self._incoming, limited=True) if known else messages.HEADER.size
            if known and len(self._incoming) == size:
                frame, self._incoming = bytes(self._incoming), bytearray()
                return frame
            try:
                data = self._channel.recv(min(size - len(self._incoming), 1 << 20))
            except BlockingIOError:
                return None
            if not data:
                raise EOFError
            self._incoming += data


def _abandon(channel: socket.socket, close_pipe: Callable[[], None], launcher: Launcher, pid: int) -> None:
    """For a process that was never closed. A collection can strike while the launcher is in use."""
    channel.close()
    close_pipe()
    launcher.end_later(pid)
