"""This module starts the worker processes that play episodes.

It imports little, so that a worker can start while this process is still importing the simulator.
"""

import atexit
import os
import socket
import subprocess
import sys
from typing import NamedTuple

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


class SpawnedWorker(NamedTuple):
    """This is a worker process that has been started, with our end of the socket that leads to it."""

    process: subprocess.Popen[bytes]
    channel: socket.socket


_spares: list[SpawnedWorker] = []


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def start_spare() -> None:
    """Start a worker ahead of need, which the next call of `spawn` without a folder will return."""
    _spares.append(spawn())


def spawn(folder: str | None = None) -> SpawnedWorker:
    """Start a worker as a new Python process, which inherits no OpenGL context, lock or open file.

    It is given this process's `sys.path`, unless it has another `folder` as its working directory.
    """
    if _spares and folder is None:
        return _spares.pop()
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
    for spare in _spares:
        spare.channel.close()
        spare.process.wait()
