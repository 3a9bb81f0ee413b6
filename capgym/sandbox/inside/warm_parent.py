"""The process that has done the imports, and forks one child for each episode. It runs no policy code.

The host sends a request of one number: 0, with two descriptors, to fork; or a child's pid, to end it.
"""

import gc
import json
import os
import signal
import socket
import struct
from contextlib import suppress
from typing import NoReturn

from . import interpreter, messages
from .confinement import Confinement
from .preload import forget_installation, preload

REQUEST = struct.Struct("<q")


def main(control_descriptor: int, packages: list[str], use_landlock: bool) -> None:
    control = socket.socket(fileno=control_descriptor)
    preload()
    confinement = Confinement(packages, use_landlock)
    forget_installation()
    # Otherwise a collection in the child would touch, and so copy, every page of the imports.
    gc.freeze()
    children: set[int] = set()
    with suppress(ConnectionError):
        control.sendall(json.dumps([confinement.mode, confinement.problem]).encode() + b"\n")
        while (received := socket.recv_fds(control, REQUEST.size, 2))[0]:
            (pid,) = REQUEST.unpack(received[0])
            if pid:
                children.discard(pid)
                answer = _end(pid)
            else:
                if not (answer := os.fork()):
                    control.close()
                    _become_sandbox(*received[1], confinement=confinement)
                children.add(answer)
                for descriptor in received[1]:
                    os.close(descriptor)
            control.sendall(REQUEST.pack(answer))
    for pid in children:
        _end(pid)
    os._exit(0)


def _end(pid: int) -> int:
    """A child is reaped only here, so until then its pid cannot pass to another process."""
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _become_sandbox(channel: int, output: int, *, confinement: Confinement) -> NoReturn:
    try:
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.dup2(channel, interpreter.CHANNEL)
        start, _ = interpreter.receive()
        assert isinstance(start, messages.Start)
        try:
            policy = interpreter.Interpreter(start)
            confinement.apply(start.memory, start.confined)
        except Exception as error:
            interpreter.send(messages.encode(messages.Ready(f"{type(error).__name__}: {error}")))
        else:
            policy.serve()
    finally:
        os._exit(1)
