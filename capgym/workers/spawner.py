"""This module starts the worker processes that play episodes.

It imports little, so that a worker can start while this process is still importing the simulator.
"""

import atexit
import os
import socket
import subprocess
import sys
from typing import NamedTuple, Protocol

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
"""Each worker has one core, on which libraries' own threads would only compete, so these turn them off.

A value that the user has set in the environment takes precedence.
"""
_BOOTSTRAP = """
import sys
sys.path += [path for path in sys.argv[2:] if path not in sys.path]
from capgym.workers.worker import main
main(int(sys.argv[1]))
"""
"""A worker runs this script. Its arguments are its socket's file descriptor, and the folders to import from."""


class ChildProcess(Protocol):
    """This is a process of ours. These members are as in `subprocess.Popen`."""

    def wait(self, timeout: float | None = None) -> int:
        """Wait until it has ended, and return its exit code, or minus the signal that ended it."""

    def kill(self) -> None:
        """End it at once."""


class SpawnedWorker(NamedTuple):
    """This is a worker process that has been started, with our end of the socket that leads to it."""

    process: ChildProcess
    channel: socket.socket


waiting_workers: list[SpawnedWorker] = []
"""These workers have been started ahead of need, and `spawn` returns them in order."""


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def spawn(folder: str | None = None) -> SpawnedWorker:
    """Return a spare worker, or start a new Python process, which inherits no OpenGL context, lock or open file.

    That is given this process's `sys.path`, unless it has another `folder` as its working directory.
    """
    if waiting_workers and folder is None:
        return waiting_workers.pop(0)
    import_folders = [] if folder else [str(path) for path in sys.path]
    our_end, worker_end = socket.socketpair()
    with worker_end:
        process = subprocess.Popen(
            # With -P, a user's file in the working directory cannot hide one of our modules.
            [sys.executable, "-P", "-c", _BOOTSTRAP, str(worker_end.fileno()), *import_folders],
            env=ONE_THREAD | dict(os.environ),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            pass_fds=[worker_end.fileno()],
            # This keeps the terminal's Ctrl-C from it, which is for the run to handle.
            start_new_session=True,
        )
    return SpawnedWorker(process, our_end)


@atexit.register
def _end_spares() -> None:
    """Hang up on each spare that was never used, at which it ends by itself."""
    for spare in waiting_workers:
        spare.channel.close()
    for spare in waiting_workers:
        spare.process.wait()
