"""This module keeps a pool of worker processes on this machine.

A request asks a worker for one piece of work, usually an episode, and the job holds all that it needs for any request
of the run. An update is the news of an episode that is still being played.
"""

import itertools
import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from capgym.workers.job import Job, pickled
from capgym.workers.requests import DescribeSetup, Request, Update, UpdateListener, Verify, WorkerLostError
from capgym.workers.spawner import spawn, usable_cores

CLOSING_SECONDS = 3.0
"""A worker that has been hung up on gets this long to end by itself, and is then killed."""


class WorkerProcess:
    """This is our handle on one worker process. Any thread may submit requests to it.

    A receiving thread calls the listeners and completes the futures. A listener that raises ends the process.

    Attributes:
        alive: Whether the process can still answer.
    """

    def __init__(self, job: Job) -> None:
        self.alive = True
        self._pending: dict[int, tuple[Future[Any], UpdateListener]] = {}
        self._request_numbers = itertools.count()
        self._lock = threading.Lock()
        """This lets one thread send at a time, and keeps a request from being added once `alive` is False."""
        # The job goes with the first request, since sending it would wait for the process to finish starting.
        self._unsent_job: bytes | None = pickled(job)
        self._process, self._socket = spawn(job.copied_working_directory)
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._receiver = threading.Thread(target=self._receive_replies, daemon=True)
        self._receiver.start()

    @property
    def load(self) -> int:
        """Return the number of requests that it has not yet answered."""
        return len(self._pending)

    def submit(self, request: Request, listener: UpdateListener) -> Future[Any]:
        """Send a request, and return its answer's future. If the process dies, that raises WorkerLostError."""
        future: Future[Any] = Future()
        with self._lock:
            if not self.alive:
                future.set_exception(self._lost_error())
                return future
            number = next(self._request_numbers)
            self._pending[number] = (future, listener)
            # If the process has just died, the receiving thread is about to fail this future.
            with suppress(OSError):
                if self._unsent_job:
                    self._connection.send_bytes(self._unsent_job)
                self._unsent_job = None
                self._connection.send((number, request))
        return future

    def hang_up(self) -> None:
        """Close the socket, at which the process ends, and return at once."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """End the process, and wait until it has gone."""
        self.hang_up()
        self._receiver.join()

    def _receive_replies(self) -> None:
        """Deliver replies until the socket closes. Then make sure the process ends, and fail what is unanswered."""
        # Whatever goes wrong, those who wait must hear of it.
        with suppress(Exception):
            while True:
                number, reply = self._connection.recv()
                self._deliver(number, reply)
        self.hang_up()
        try:
            self._process.wait(CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        with self._lock:
            self.alive = False
            self._connection.close()
            self._socket.close()
        while self._pending:
            _, (future, _) = self._pending.popitem()
            future.set_exception(self._lost_error())

    def _deliver(self, number: int, reply: object) -> None:
        """Pass an update to its request's listener, or complete that request's future with an answer or an error."""
        future, listener = self._pending[number]
        if isinstance(reply, Update):
            listener(reply)
            return
        del self._pending[number]
        if isinstance(reply, BaseException):
            future.set_exception(reply)
        else:
            future.set_result(reply)

    def _lost_error(self) -> WorkerLostError:
        code = self._process.wait()
        # A negative code is the number of the signal that killed the process.
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return WorkerLostError(f"The worker process ended ({cause}).")


class LocalPool:
    """This gives each request to its least busy process, and replaces any that has died. Use it from one thread.

    Attributes:
        capacity: How many requests should be kept in flight, which may be more than there are processes.
    """

    def __init__(self, job: Job, workers: int, concurrency: int) -> None:
        self.capacity = concurrency
        self._job = job
        self._full_size = workers
        # While it starts, a worker and its sandbox for the agent's code keep two cores busy. Starting all the workers
        # now would hold up the first answer.
        initial_size = min(workers, max(usable_cores() // 2, 1))
        self._workers = [WorkerProcess(job) for _ in range(initial_size)]

    def submit(self, request: Request, listener: UpdateListener) -> Future[Any]:
        """Hand a request to a worker, and return its answer's future. The first episode or video starts the others."""
        for index, worker in enumerate(self._workers):
            if not worker.alive:
                self._workers[index] = WorkerProcess(self._job)
        # These two only prepare the run, which may yet be refused, and one worker can answer them.
        if not isinstance(request, DescribeSetup | Verify):
            while len(self._workers) < self._full_size:
                self._workers.append(WorkerProcess(self._job))
        least_busy = min(self._workers, key=lambda worker: worker.load)
        return least_busy.submit(request, listener)

    def close(self) -> None:
        """End all the processes together."""
        for worker in self._workers:
            worker.hang_up()
        for worker in self._workers:
            worker.close()
