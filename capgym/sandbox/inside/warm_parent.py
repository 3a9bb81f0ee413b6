"""This module is the main program of the warm parent, the process that forks one sandbox process for each episode.

It is "warm" because it has already done the slow imports. Only its children run policy code, which is the Python that a
language model writes to control the robot.

It serves the host, the process that runs the simulator, over a control socket. First it sends one line of JSON that
says how the kernel can confine a process. After that it answers requests, which `control` lists.
"""

import gc
import json
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from . import channel, control, messages
from .confinement import Confinement
from .interpreter import Interpreter
from .preload import preload_modules, restrict_import_path


def main(control_descriptor: int, readable_paths: list[str], use_landlock: bool) -> None:
    """Serve requests until the host closes the control socket. Then kill every sandbox process that is left, and exit.

    Args:
        control_descriptor: This process's end of the control socket.
        readable_paths: The packages that policy code may read, beside the standard library.
        use_landlock: If this is False, processes are confined as on a kernel that has no Landlock.
    """
    connection = socket.socket(fileno=control_descriptor)
    confinement = Confinement(readable_paths, use_landlock)
    if not _children_file().exists():
        # A copy that did not report to the host could not be found and killed.
        confinement.gate = None
    child_pids: set[int] = set()
    with suppress(ConnectionError):
        greeting = json.dumps([confinement.mode, confinement.problem])
        connection.sendall(greeting.encode() + b"\n")
        # The host goes on with its own start meanwhile, and waits only when it asks for the first process.
        _prepare_for_forks()
        while True:
            data, descriptors, _, _ = socket.recv_fds(connection, control.REQUEST.size, maxfds=2)
            if not data:
                break
            kind, pid = control.REQUEST.unpack(data)
            if kind == control.FORK:
                child_pid = os.fork()
                if child_pid == 0:
                    connection.close()
                    _become_sandbox(*descriptors, confinement=confinement)
                child_pids.add(child_pid)
                for descriptor in descriptors:
                    os.close(descriptor)
                reply = child_pid
            elif kind == control.KILL:
                child_pids.discard(pid)
                reply = _kill_and_reap(pid)
            elif kind == control.ADOPT:
                is_stray = pid in _all_children() - child_pids
                if is_stray:
                    child_pids.add(pid)
                reply = int(is_stray)
            else:
                for stray in _all_children() - child_pids:
                    _kill_and_reap(stray)
                reply = 0
            connection.sendall(control.REPLY.pack(reply))
    for child_pid in child_pids | _all_children():
        _kill_and_reap(child_pid)
    os._exit(0)


def _prepare_for_forks() -> None:
    """Import what policy code may use."""
    # Nothing that is imported becomes garbage, so collections would only take time.
    gc.disable()
    preload_modules()
    restrict_import_path()
    # Otherwise a garbage collection in a child would touch, and so copy, every page of the imports.
    gc.freeze()
    gc.enable()


def _children_file() -> Path:
    """Return the file in which Linux lists this process's children. Some kernels are built without it."""
    return Path(f"/proc/self/task/{os.getpid()}/children")


def _all_children() -> set[int]:
    """Return the pids of all children, including the copies that they have made of themselves."""
    if not _children_file().exists():
        return set()
    return {int(pid) for pid in _children_file().read_bytes().split()}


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
        for number in channel.OUTPUT_DESCRIPTORS:
            os.dup2(output_descriptor, number)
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
            interpreter.serve(confinement.gate)
    finally:
        # Whatever happens, the child must never return into the parent's loop.
        os._exit(1)
