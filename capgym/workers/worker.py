"""This module is the main program of a worker process, which answers requests until its socket closes.

The first message on the socket is the pickled job. Each later one is a request with its number, which is answered on a
thread of its own. The updates and the answer go back under the same number.

The job holds the run's tasks, agent and files. Most requests ask for one episode, and an update is the news of one that
is still being played. The agent's code runs in a sandbox, which the launcher starts.
"""

import os
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from capgym.errors import CapgymError, FaultError, InputError, portable, with_place
from capgym.sandbox.launcher import close_shared_launcher, shared_launcher

if TYPE_CHECKING:
    from capgym.workers.requests import Request, UpdateListener

MAX_THREADS = 1024

AnswerFunction: TypeAlias = Callable[["Request", "UpdateListener"], object]


def main(descriptor: int, *, may_be_unneeded: bool = False) -> NoReturn:
    """Serve the socket with this file descriptor, and end the process once it closes.

    A worker that `may_be_unneeded` leaves the cores to the others until its job comes.
    """
    if not may_be_unneeded:
        # This starts first, so that the sandbox's imports run beside the simulator's.
        shared_launcher()
    connection = Connection(descriptor)
    # A process that this one starts must not hold the socket open, or the run would not see this worker die.
    os.set_inheritable(descriptor, False)
    send_lock = threading.Lock()

    def send(number: int, reply: object) -> None:
        try:
            message = pickle.dumps((number, reply))
        except Exception as error:
            message = pickle.dumps((number, FaultError(f"A worker's answer cannot be sent: {error}")))
        with send_lock, suppress(OSError):
            connection.send_bytes(message)

    def respond(answer: AnswerFunction, number: int, request: "Request") -> None:
        try:
            reply = answer(request, partial(send, number))
        except BaseException as error:
            # It is sent as one of capgym's own classes, which the run is sure to be able to unpickle.
            reply = portable(error)
        send(number, reply)

    with suppress(EOFError, OSError):
        # The simulator is imported now, while the run is still preparing the job.
        from capgym.workers import data_files, request_handler  # noqa: F401

        pickled_job = connection.recv_bytes()
        shared_launcher()
        # From here on, the files that the user's code reads are noted, so that the run can tell if one changes.
        data_files.watch_files()
        answer = _load_job(pickled_job)
        threads = ThreadPoolExecutor(MAX_THREADS)
        while True:
            number, request = connection.recv()
            threads.submit(respond, answer, number, request)
    close_shared_launcher()
    # An ordinary exit would wait for the episodes in flight, whose answers nobody wants now.
    os._exit(0)


def _load_job(pickled_job: bytes) -> AnswerFunction:
    """Return the function that answers requests. If the job cannot be loaded, that function raises and says why."""
    from capgym.workers.request_handler import RequestHandler

    try:
        return RequestHandler(pickle.loads(pickled_job)).answer
    except Exception as error:
        cause = str(error) if isinstance(error, CapgymError) else with_place(error)

    def refuse(request: "Request", listener: "UpdateListener") -> object:
        raise InputError(f"A worker cannot load the run: {cause}")

    return refuse
