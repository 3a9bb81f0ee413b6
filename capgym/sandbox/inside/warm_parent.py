"""This module is the main program of the warm parent, the process that forks one sandbox process for each episode.

It is "warm" because it has already done the slow imports. Only its children run policy code, which is the Python that a
language model writes to control the robot.

It serves the host, the process that runs the simulator, over a control socket. First it sends one line of JSON that
says how the kernel can confine a process. After that, each request and each reply is one number:

- The request 0, which comes with two descriptors, asks for a new sandbox process. The reply is its pid.
- Any other request is the pid of a sandbox process to kill. The reply is its exit code.
"""

import gc
import json
import os
import signal
import socket
import struct
from contextlib import suppress
from typing import NoReturn

from . import channel, messages
from .confinement import Confinement
from .interpreter import Interpreter
from .preload import preload_modules, restrict_import_path

# The host's `launcher` module has a copy of these two.
CONTROL_MESSAGE = struct.Struct("<q")
FORK_REQUEST = 0

STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


def main(control_descriptor: int, readable_paths: list[str], use_landlock: bool) -> None:
    """Serve requests until the host closes the control socket. Then kill every sandbox process that is left, and exit.

    Args:
        control_descriptor: This process's end of the control socket.
        readable_paths: The packages that policy code may read, beside the standard library.
        use_landlock: If this is False, processes are confined as on a kernel that has no Landlock.
    """
    control = socket.socket(fileno=control_descriptor)
    preload_modules()
    confinement = Confinement(readable_paths, use_landlock)
    restrict_import_path()
    # Otherwise a garbage collection in a child would touch, and so copy, every page of the imports.
    gc.freeze()
    child_pids: set[int] = set()
    with suppress(ConnectionError):
        greeting = json.dumps([confinement.mode, confinement.problem])
        control.sendall(greeting.encode() + b"\n")
        while True:
            data, descriptors, _, _ = socket.recv_fds(control, CONTROL_MESSAGE.size, maxfds=2)
            if not data:
                break
            (request,) = CONTROL_MESSAGE.unpack(data)
            if request == FORK_REQUEST:
                child_pid = os.fork()
                if child_pid == 0:
                    control.close()
                    _become_sandbox(*descriptors, confinement=confinement)
                child_pids.add(child_pid)
                for descriptor in descriptors:
                    os.close(descriptor)
                reply = child_pid
            else:
                child_pids.discard(request)
                reply = _kill_and_reap(request)
            control.sendall(CONTROL_MESSAGE.pack(reply))
    for child_pid in child_pids:
        _kill_and_reap(child_pid)
    os._exit(0)


def _kill_and_reap(pid: int) -> int:
    """Kill a child, and return its exit code, or minus the number of the signal that ended it.

    A child is reaped only here. Until then its pid cannot pass to another process, so the host may safely signal it.
    """
    os.kill(pid, signal.SIGKILL)
    _, status = os.waitpid(pid, 0)
    return os.waitstatus_to_exitcode(status)


def _become_sandbox(channel_descriptor: int, output_descriptor: int, *, confinement: Confinement) -> NoReturn:
    """Turn a newly forked child into a sandbox process, which applies the confinement before it reads policy code.

    The host's `Start` message says how. `start.memory` is the bytes that the code may map beyond what the process has
    already. If `start.confined` is False, as with `--unconfined`, the process keeps its access to files and to system
    calls.

    Args:
        channel_descriptor: The socket over which the process exchanges messages with the host.
        output_descriptor: The pipe from which the host reads what the process prints.
    """
    try:
        os.dup2(output_descriptor, STDOUT_DESCRIPTOR)
        os.dup2(output_descriptor, STDERR_DESCRIPTOR)
        os.dup2(channel_descriptor, channel.CHANNEL_DESCRIPTOR)
        start, _ = channel.receive()
        assert isinstance(start, messages.Start)
        try:
            interpreter = Interpreter(start)
            confinement.apply(start.memory, start.confined)
        except Exception as error:
            failure = messages.Ready(problem=f"{type(error).__name__}: {error}")
            channel.send(messages.encode(failure))
        else:
            interpreter.serve()
    finally:
        # Whatever happens, the child must never return into the parent's loop.
        os._exit(1)
