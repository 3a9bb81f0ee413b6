"""Workers on a Dask cluster. Each Dask worker hands its requests to a worker process of ours.

So a crash spares the Dask worker, and a user's modules do not linger in it from one run to the next.
"""

import pickle
import secrets
import shutil
import tempfile
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capgym.errors import FaultError, InputError, MissingExtraError
from capgym.workers.job import Job, pickled
from capgym.workers.local_pool import WorkerProcess
from capgym.workers.requests import Listener, Request, Update, WorkerLostError

CONNECT_SECONDS = 10
RECOUNT_SECONDS = 5.0
IDLE_SECONDS = 30.0
"""After this long with no request, as when the run was killed, a worker process ends by itself."""


@dataclass
class _Flight:
    """A request that Dask has been given."""

    future: Future[Any]
    listener: Listener
    remote: Any = None
    execution: str | None = None
    """Names the execution whose updates have been heard. Dask starts another by itself when its worker dies."""


class ClusterPool:
    def __init__(self, job: Job, address: str, concurrency: int | None) -> None:
        try:
            import distributed
        except ImportError as error:
            raise MissingExtraError("dask", error) from error
        try:
            self._client: Any = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
        self._run, self._limit = secrets.token_hex(8), concurrency
        # A task's result, and not scattered data, so that Dask can make it again when its holder dies.
        self._job = self._client.submit(bytes, pickled(job), key=f"capgym-job-{self._run}")
        self._threads, self._counted_at = 0, -RECOUNT_SECONDS
        self._flying: dict[str, _Flight] = {}
        self._client.subscribe_topic(self._run, self._hear)

    @property
    def capacity(self) -> int:
        """Twice the threads that the cluster has now, so that none waits for the network."""
        if time.monotonic() > self._counted_at + RECOUNT_SECONDS:
            try:
                self._threads, self._counted_at = sum(self._client.nthreads().values()), time.monotonic()
            except Exception as error:
                raise FaultError(f"The Dask scheduler is gone: {error}") from error
        return self._limit or max(2 * self._threads, 1)

    def submit(self, request: Request, listener: Listener) -> Future[Any]:
        key = f"capgym-{type(request).__name__.lower()}-{secrets.token_hex(8)}"
        flight = self._flying[key] = _Flight(Future(), listener)
        flight.remote = self._client.submit(_answer, self._run, key, self._job, pickle.dumps(request), key=key)
        flight.remote.add_done_callback(self._relay)
        return flight.future

    def _hear(self, event: tuple[float, tuple[str, str, bytes]]) -> None:
        _, (key, execution, update) = event
        flight = self._flying.get(key)
        if flight and self._is_first(flight, execution):
            flight.listener(pickle.loads(update))

    def _relay(self, remote: Any) -> None:
        flight = self._flying.pop(remote.key)
        try:
            execution, last_update, reply = remote.result()
        except BaseException as error:
            reply = WorkerLostError(f"Dask could not run it: {type(error).__name__}: {error}")
        else:
            if not self._is_first(flight, execution):
                return
            # It may not have come through the scheduler yet.
            if last_update:
                flight.listener(pickle.loads(last_update))
        with suppress(InvalidStateError):
            if isinstance(reply, BaseException):
                flight.future.set_exception(reply)
            else:
                flight.future.set_result(reply)

    def _is_first(self, flight: _Flight, execution: str) -> bool:
        """Whether this is the execution that began the episode. A later one starts afresh, so it is given up."""
        flight.execution = flight.execution or execution
        if flight.execution != execution:
            with suppress(InvalidStateError):
                flight.future.set_exception(WorkerLostError("Its Dask worker ended."))
        return flight.execution == execution

    def close(self) -> None:
        with suppress(Exception):
            self._client.cancel([flight.remote for flight in list(self._flying.values())])
            self._client.run(_end, self._run, callback_timeout=CONNECT_SECONDS)
        self._client.close()


class _Guest:
    """On a Dask worker: one run's process, and its copy of the user's files."""

    def __init__(self, job: Job) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="capgym-", dir=_scratch())).resolve()
        self.process = WorkerProcess(job.unpacked(self._root))
        self.used_at = time.monotonic()

    def close(self) -> None:
        self.process.close()
        shutil.rmtree(self._root, ignore_errors=True)


_guests: dict[str, _Guest] = {}
_lock = threading.Lock()


def _answer(run: str, key: str, job: bytes, request: bytes) -> tuple[str, bytes | None, object]:
    """On a Dask worker. Returns a name for this execution, its last update, and its reply or its error."""
    from distributed import get_worker

    worker, execution, last_update = get_worker(), secrets.token_hex(8), None

    def pass_on(update: Update) -> None:
        nonlocal last_update
        last_update = pickle.dumps(update)
        worker.log_event(run, (key, execution, last_update))

    with _lock:
        if run in _guests and not _guests[run].process.alive:
            _guests.pop(run).close()
        if run not in _guests:
            _guests[run] = _Guest(pickle.loads(job))
            threading.Thread(target=_end_when_idle, args=(run, _guests[run]), daemon=True).start()
        guest = _guests[run]
        future = guest.process.submit(pickle.loads(request), pass_on)
    reply = future.exception() or future.result()
    guest.used_at = time.monotonic()
    return execution, last_update, reply


def _end(run: str) -> None:
    with _lock:
        if run in _guests:
            _guests.pop(run).close()


def _end_when_idle(run: str, guest: _Guest) -> None:
    while _guests.get(run) is guest:
        time.sleep(1.0)
        with _lock:
            if _guests.get(run) is guest and not guest.process.load and time.monotonic() > guest.used_at + IDLE_SECONDS:
                _guests.pop(run).close()


def _scratch() -> str:
    """Dask clears a worker's own folder, even after a kill."""
    from distributed import get_worker

    return str(get_worker().local_directory)
