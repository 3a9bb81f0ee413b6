"""Starting a worker process. This module is light, so that one can start before the simulator has been imported."""

import atexit
import os
import socket
import subprocess
import sys
from typing import TypeAlias

Spawned: TypeAlias = tuple[subprocess.Popen[bytes], socket.socket]

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
"""Each worker has one core, on which libraries' own threads would only compete."""
_BOOTSTRAP = """
import sys
sys.path += [path for path in sys.argv[2:] if path not in sys.path]
from capgym.workers.worker import main
main(int(sys.argv[1]))
"""
_spare: list[Spawned] = []


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_spare() -> None:
    """For the next `spawn` to take."""
    _spare.append(spawn())


def spawn(folder: str | None = None) -> Spawned:
    """By exec, so it inherits no GL context, lock or open file.

    Unless it is to work in another `folder`, it can import whatever this process can.
    """
    if _spare and folder is None:
        return _spare.pop()
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, str(theirs.fileno()), *([] if folder else map(str, sys.path))],
            env=ONE_THREAD | dict(os.environ),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            # Out of reach of the terminal's Ctrl-C, which is the run's to handle.
            start_new_session=True,
        )
    return process, ours


@atexit.register
def _end_spares() -> None:
    for process, channel in _spare:
        channel.close()
        process.wait()
