"""Worker processes on this machine."""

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
from capgym.workers.requests import Describe, Listener, Request, Update, Verify, WorkerLostError
from capgym.workers.spawner import spawn, usable_cores

CLOSING_SECONDS = 3.0


class WorkerProcess:
    """Any thread may submit."""

    def __init__(self, job: Job) -> None:
        self._pending: dict[int, tuple[Future[Any], Listener]] = {}
        self._numbers, self._lock, self.alive = itertools.count(), threading.Lock(), True
        self._job: bytes | None = pickled(job)
        self._process, self._socket = spawn(job.root + job.folder if job.root else None)
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @property
    def load(self) -> int:
        return len(self._pending)

    def submit(self, request: Request, listener: Listener) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if not self.alive:
                future.set_exception(self._loss())
                return future
            self._pending[number := next(self._numbers)] = future, listener
            # If it has died, the listener is about to say so.
            with suppress(OSError):
                if self._job:
                    self._connection.send_bytes(self._job)
                self._job = None
                self._connection.send((number, request))
        return future

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._listener.join()

    def _listen(self) -> None:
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
            future.set_exception(self._loss())

    def _deliver(self, number: int, reply: object) -> None:
        future, listener = self._pending[number]
        if isinstance(reply, Update):
            listener(reply)
            return
        del self._pending[number]
        if isinstance(reply, BaseException):
            future.set_exception(reply)
        else:
            future.set_result(reply)

    def _loss(self) -> WorkerLostError:
        code = self._process.returncode
        return WorkerLostError(
            f"The worker process ended ({signal.strsignal(-code) if code < 0 else f'exit code {code}'})."
        )


class LocalPool:
    """A worker that dies is replaced."""

    def __init__(self, job: Job, workers: int, concurrency: int) -> None:
        self._job, self._count, self.capacity = job, workers, concurrency
        # While it starts, a worker and its sandbox keep two cores busy. More would hold up the first episode.
        self._workers = [WorkerProcess(job) for _ in range(min(workers, max(usable_cores() // 2, 1)))]

    def submit(self, request: Request, listener: Listener) -> Future[Any]:
        self._workers = [worker if worker.alive else WorkerProcess(self._job) for worker in self._workers]
        if not isinstance(request, Describe | Verify):
            self._workers += [WorkerProcess(self._job) for _ in range(self._count - len(self._workers))]
        return min(self._workers, key=lambda worker: worker.load).submit(request, listener)

    def close(self) -> None:
        for worker in self._workers:
            worker.hang_up()
        for worker in self._workers:
            worker.close()
