"""A worker process. It ends as soon as its socket closes."""

import os
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NoReturn

from capgym.errors import CapgymError, FaultError, InputError, portable, with_place
from capgym.sandbox.launcher import shared_launcher

if TYPE_CHECKING:
    from capgym.workers.requests import Listener, Request

MAX_THREADS = 1024


def main(descriptor: int) -> NoReturn:
    # Started first, so that the sandbox's imports run beside the simulator's.
    launcher = shared_launcher()
    connection, sending = Connection(descriptor), threading.Lock()
    os.set_inheritable(descriptor, False)

    def send(number: int, reply: object) -> None:
        try:
            message = pickle.dumps((number, reply))
        except Exception as error:
            message = pickle.dumps((number, FaultError(f"A worker's answer cannot be sent: {error}")))
        with sending, suppress(OSError):
            connection.send_bytes(message)

    def respond(number: int, request: "Request") -> None:
        try:
            reply = answer(request, partial(send, number))
        except BaseException as error:
            reply = portable(error)
        send(number, reply)

    with suppress(EOFError, OSError):
        from capgym.workers import data_files

        job = connection.recv_bytes()
        data_files.watch_files()
        answer, threads = _load(job), ThreadPoolExecutor(MAX_THREADS)
        while True:
            threads.submit(respond, *connection.recv())
    launcher.close()
    os._exit(0)


def _load(job: bytes) -> Callable[["Request", "Listener"], object]:
    """What answers requests. If the job cannot be loaded, that says why."""
    from capgym.workers.request_handler import RequestHandler

    try:
        return RequestHandler(pickle.loads(job)).answer
    except Exception as error:
        cause = str(error) if isinstance(error, CapgymError) else with_place(error)

    def refuse(request: "Request", listener: "Listener") -> object:
        raise InputError(f"A worker cannot load the run: {cause}")

    return refuse
