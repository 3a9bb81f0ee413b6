"""This module talks to one sandbox process, in such a way that the process can never hold the host up.

A sandbox process runs untrusted code, and the host is the process that runs the simulator. The two exchange frames,
which are encoded messages that begin with their size, over a socket called the channel. The host also reads what the
process prints from a pipe. Every read and write is non-blocking, and every wait has a deadline. The module also
measures how long the process has computed and how long it has slept.
"""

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
from capgym.sandbox.listener import Listener
from capgym.sandbox.output import OutputBuffer

CHANNEL_READ_BYTES = 1 << 20
PIPE_READ_BYTES = 1 << 16
MAX_PIPE_READS = 16
"""The pipe is read at most this many times in a row, so that endless printing cannot keep the host from its checks."""
SAMPLE_SECONDS = 0.05
"""While the host waits, it looks this often at whether the process is asleep."""
MAX_SLEEP_PER_SAMPLE = 0.5
"""One look counts at most this many seconds of sleep. After a longer gap, it was the host that stood still."""

# These are about the fields of /proc/PID/stat, counted from the one after the process's name.
STATE_FIELD = 0
FLAGS_FIELD = 6
RUNNING_STATES = ("R", "D")
"""A process in the first state is running or waiting for a core, and one in the second is waiting for the disk."""
EXITING_FLAG = 0x4
"""This is the kernel's PF_EXITING, which it sets before it closes a process's descriptors."""


class DeadlineError(Exception):
    """This is raised when the time to wait for a frame has run out. A later `receive` goes on with the same frame."""


class SandboxProcess:
    """This is the host's handle on one sandbox process. It takes no lock, so one thread uses it at a time.

    Attributes:
        pid: The id of the process.
        launcher: The handle on the process's parent, which alone can kill and reap it.
        listener: The means of letting the process copy itself, or None if it cannot.
        slept_seconds: How long it has kept the host waiting by sleeping or blocking. The time in which it waited for a
            core, or for the host, does not count.
    """

    def __init__(self, launcher: Launcher, start: Callable[[int, int], int]) -> None:
        """Connect to a new process. `start` hands it its ends of the channel and of the pipe, and returns its pid."""
        self._channel, child_channel = socket.socketpair()
        pipe_descriptor, child_pipe_descriptor = os.pipe()
        self._pipe = open(pipe_descriptor, "rb", buffering=0)  # noqa: SIM115, PTH123
        try:
            self.pid = start(child_channel.fileno(), child_pipe_descriptor)
        except BaseException:
            self._channel.close()
            self._pipe.close()
            raise
        finally:
            child_channel.close()
            os.close(child_pipe_descriptor)
        self._channel.setblocking(False)
        os.set_blocking(pipe_descriptor, False)
        self.launcher = launcher
        self.listener: Listener | None = None
        self._accepts_listener = False
        self._poll = select.poll()
        self._poll.register(pipe_descriptor, select.POLLIN)
        self._incoming = bytearray()
        self._outgoing = memoryview(b"")
        self._is_pipe_open = True
        self._cpu_seconds = 0.0
        self._seconds_since_sample = 0.0
        self.slept_seconds = 0.0
        self._finalizer = weakref.finalize(self, _abandon, self._channel, self._pipe.close, launcher, self.pid)

    def cpu_seconds(self) -> float:
        """Return the CPU time that it has used. On any system but Linux this is 0, and all its time counts as sleep."""
        if sys.platform == "linux":
            # This is the id of another process's CPU clock, as clock_getcpuclockid(3) computes it.
            clock_id = (~self.pid << 3) | 2
            with suppress(OSError):
                self._cpu_seconds = time.clock_gettime(clock_id)
        return self._cpu_seconds

    @property
    def is_exiting(self) -> bool:
        """Return whether the process has died or is dying, as opposed to having closed its channel and lived on.

        Ask before `close`: a dead process stays in /proc only until that reaps it. Without /proc, this is always False.
        """
        fields = self._stat_fields()
        if not fields:
            return False
        return bool(int(fields[FLAGS_FIELD]) & EXITING_FLAG)

    @property
    def is_running(self) -> bool:
        """Return whether the process is computing, or is waiting for a core or for the disk."""
        fields = self._stat_fields()
        return bool(fields) and fields[STATE_FIELD] in RUNNING_STATES

    def send(self, frame: bytes) -> None:
        """Queue a frame, which goes out during the next `receive`. The frame before it must have been answered."""
        self._outgoing = memoryview(frame)

    def send_now(self, frame: bytes) -> None:
        """Send a frame of a few bytes at once. The frame before it must have been answered."""
        self._channel.sendall(frame)

    def receive_greeting(self, output: OutputBuffer, seconds_left: Callable[[], float]) -> bytes:
        """Do as `receive` does for the answer to `Start`, and keep the listener if one comes before that."""
        self._accepts_listener = True
        try:
            frame = self.receive(output, seconds_left)
        finally:
            self._accepts_listener = False
        message, _ = messages.decode_from_sandbox(frame)
        if isinstance(message, messages.Listening):
            return self.receive(output, seconds_left)
        return frame

    def receive(self, output: OutputBuffer, seconds_left: Callable[[], float]) -> bytes:
        """Send the queued frame, and return the next frame from the process.

        Args:
            output: All that the process printed before its frame is written here.
            seconds_left: This says how much longer the host may wait. It is asked again after each wait.

        Raises:
            DeadlineError: The time has run out.
            EOFError: The process has died, or has closed its channel. This may also show as a `ConnectionError`.
            WireError: The frame is larger than is allowed.
        """
        while True:
            timeout = seconds_left()
            if timeout <= 0:
                raise DeadlineError
            if self._outgoing:
                with suppress(BlockingIOError):
                    sent_bytes = self._channel.send(self._outgoing)
                    self._outgoing = self._outgoing[sent_bytes:]
            awaited_event = select.POLLOUT if self._outgoing else select.POLLIN
            self._poll.register(self._channel, awaited_event)
            ready_descriptors = self._wait(timeout)
            if self._pipe.fileno() in ready_descriptors:
                self.read_output(output)
            if self._outgoing or self._channel.fileno() not in ready_descriptors:
                continue
            frame = self._read_frame()
            if frame:
                self.read_output(output)
                return frame

    def read_output(self, output: OutputBuffer) -> None:
        """Move what the process has printed so far into `output`, without waiting for more."""
        if not self._is_pipe_open:
            return
        for _ in range(MAX_PIPE_READS):
            data = self._pipe.read(PIPE_READ_BYTES)
            if data is None:
                # The pipe is empty for now.
                return
            if not data:
                self._is_pipe_open = False
                self._poll.unregister(self._pipe)
                return
            output.write(data)

    def send_signal(self, number: int) -> None:
        """Signal the process. Nothing is sent once its parent is gone, since the pid may then be another's."""
        if self.launcher.alive:
            os.kill(self.pid, number)

    def close(self) -> int | None:
        """Kill the process. Return its exit code, or minus the signal that ended it, or None if that is not known."""
        try:
            was_open = self._finalizer.detach() is not None
            # In a forked copy of the host the launcher is disconnected, which spares the original's sandbox.
            if was_open and self.launcher.alive:
                with suppress(SandboxError):
                    return self.launcher.kill(self.pid)
            return None
        finally:
            self._channel.close()
            self._pipe.close()
            self.listener = None

    def _wait(self, timeout: float) -> dict[int, int]:
        """Wait for something to read or write, and return the events by descriptor. Count any sleep of the process."""
        wait_began = time.monotonic()
        seconds_to_next_sample = SAMPLE_SECONDS - self._seconds_since_sample
        timeout_ms = min(timeout, seconds_to_next_sample) * 1000
        events = dict(self._poll.poll(timeout_ms))
        self._seconds_since_sample += time.monotonic() - wait_began
        if self._seconds_since_sample >= SAMPLE_SECONDS:
            if self._is_asleep():
                self.slept_seconds += min(self._seconds_since_sample, MAX_SLEEP_PER_SAMPLE)
            self._seconds_since_sample = 0.0
        return events

    def _is_asleep(self) -> bool:
        """Return whether the process is sleeping or blocked by its own choice."""
        if self.is_running:
            return False
        # If the channel or the pipe is ready for the host, the process may only be waiting for the host to serve it.
        return not self._poll.poll(0)

    def _stat_fields(self) -> list[str]:
        """Return the fields of /proc/PID/stat after the process's name, or none if there is no such file."""
        try:
            status = Path(f"/proc/{self.pid}/stat").read_text(errors="replace")
        except OSError:
            return []
        # The name is in brackets, and may itself hold spaces and brackets.
        _, _, after_name = status.rpartition(")")
        return after_name.split()

    def _read_frame(self) -> bytes | None:
        """Read what has arrived of the next frame, and no further. Return the frame if it is now whole."""
        while True:
            wanted_bytes = messages.HEADER.size
            if len(self._incoming) >= messages.HEADER.size:
                wanted_bytes = messages.frame_size(self._incoming, limited=True)
                if len(self._incoming) == wanted_bytes:
                    frame = bytes(self._incoming)
                    self._incoming = bytearray()
                    return frame
            try:
                data = self._read_channel(min(wanted_bytes - len(self._incoming), CHANNEL_READ_BYTES))
            except BlockingIOError:
                return None
            if not data:
                raise EOFError
            self._incoming += data

    def _read_channel(self, max_bytes: int) -> bytes:
        """Read what has arrived. A descriptor is taken only before any policy code has run."""
        if not self._accepts_listener:
            return self._channel.recv(max_bytes)
        data, descriptors, _, _ = socket.recv_fds(self._channel, max_bytes, maxfds=1)
        for descriptor in descriptors:
            self.listener = Listener(descriptor)
        return data


def _abandon(channel: socket.socket, close_pipe: Callable[[], None], launcher: Launcher, pid: int) -> None:
    """Clean up after a process that was garbage-collected without being closed."""
    channel.close()
    close_pipe()
    # A collection can strike while this very thread holds the launcher's lock.
    launcher.kill_later(pid)
