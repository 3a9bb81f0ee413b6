"""This module starts the first workers of a command ahead of need, as forks of the command's own process.

A worker is a process that plays episodes. Most of its start is spent importing the simulator, which the command has to
import too. A fork that is made just after those imports has them already. It is safe only that early, while the process
has no threads, no OpenGL context, and none of the user's code.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np

from capgym.robots.sim import egl_probe
from capgym.sandbox.launcher import Launcher, share_launcher
from capgym.workers import spawner
from capgym.workers.spawner import ONE_THREAD, SpawnedWorker, usable_cores

MAX_SPARES = 4
"""Each fork holds the command up for some milliseconds, so any further workers are started as new processes."""
WAIT_SECONDS = 0.005
"""A fork that is waited for is looked at this often."""


class ForkedProcess:
    """This is a child process, with those members of `subprocess.Popen` that a pool of workers uses."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        """Return the exit code, or minus the signal that ended it. Raise `TimeoutExpired` after `timeout` seconds."""
        began = time.monotonic()
        while self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.returncode = os.waitstatus_to_exitcode(status)
            elif timeout is not None and time.monotonic() > began + timeout:
                raise subprocess.TimeoutExpired("a worker", timeout)
            else:
                time.sleep(WAIT_SECONDS)
        return self.returncode

    def kill(self) -> None:
        """Kill the process, unless it has been waited for."""
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)


def start_spares(worker_count: int | None, *, opens_renderer: bool) -> None:
    """Start the first of this many workers, or with None of one for each core. `spawner.spawn` then returns them.

    With `opens_renderer`, the very first opens the best renderer while it waits for its job. Pass it only if the run is
    sure to use that one, since a process that has opened one may be unable to use another.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        spawner.waiting_workers.append(spawner.spawn())
        return
    # These two work on another core while this process imports.
    egl_probe.start()
    launcher: Launcher | None = Launcher()
    # Nothing that is imported becomes garbage. Freezing it also spares each fork copying it in a collection.
    gc.disable()
    try:
        with _without_glfw():
            from capgym.workers import data_files, request_handler, worker  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
    # Only this process can wait for the probe, so it does that before the forks, which inherit the answer.
    egl_probe.has_osmesa_but_no_egl()

    sys.stdout.flush()
    sys.stderr.flush()
    for _ in range(min(worker_count or usable_cores(), MAX_SPARES)):
        our_end, worker_end = socket.socketpair()
        pid = os.fork()
        if pid == 0:
            try:
                our_end.close()
                _become_worker(worker_end, launcher, opens_renderer)
            except BaseException:
                traceback.print_exc()
            finally:
                # Whatever happens, the fork must never return into the command.
                os._exit(1)
        worker_end.close()
        spawner.waiting_workers.append(SpawnedWorker(ForkedProcess(pid), our_end))
        if launcher:
            launcher.disconnect()
            launcher = None


@contextmanager
def _without_glfw() -> Iterator[None]:
    """Keep MuJoCo from importing GLFW where there is no display. It could not work, and takes long to import."""
    is_blocked = "glfw" not in sys.modules and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if is_blocked:
        sys.modules["glfw"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if is_blocked:
            del sys.modules["glfw"]


def _become_worker(channel: socket.socket, launcher: Launcher | None, opens_renderer: bool) -> NoReturn:
    """Make a fresh fork like a worker that `spawner.spawn` has started, and serve the channel.

    Only the very first is given a `launcher`. It prepares for the run while the command is still preparing its job.
    """
    from capgym.robots.sim.renderers import choose_renderer
    from capgym.runs.provenance import versions
    from capgym.workers import worker

    # This keeps the terminal's Ctrl-C from it, which is for the run to handle.
    os.setsid()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    for earlier_worker in spawner.waiting_workers:
        earlier_worker.channel.close()
    spawner.waiting_workers.clear()
    # Python's own generator is seeded anew in a fork, but NumPy's would give every worker the same numbers.
    np.random.seed()  # noqa: NPY002
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        # NumPy has been loaded, and so has already read that variable.
        from threadpoolctl import threadpool_limits

        threadpool_limits(1, user_api="blas")
    os.environ.update(ONE_THREAD | dict(os.environ))
    if launcher:
        share_launcher(launcher)
        versions()
        if opens_renderer:
            choose_renderer("auto")
    worker.main(channel.detach(), may_be_unneeded=launcher is None)
