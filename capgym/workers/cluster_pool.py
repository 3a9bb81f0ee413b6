"""This module sends requests to a Dask cluster. `capgym.workers.dask_worker` holds the code that answers them there.

A request asks for one piece of work, usually an episode, and the job holds all that a worker needs for any request of
the run. While it plays, a worker sends updates with the episode's turns so far. A turn is one block of code from the
agent under test, which controls the robot, together with what came of it.
"""

import math
import pickle
import secrets
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from capgym.errors import FaultError, InputError, MissingExtraError
from capgym.workers import dask_worker
from capgym.workers.job import Job, pickled
from capgym.workers.requests import Request, UpdateListener, WorkerLostError

CONNECT_SECONDS = 10
RECOUNT_SECONDS = 5.0
"""A cluster may grow or shrink, so its threads are counted again after this long."""


@dataclass
class _SubmittedRequest:
    """This is a request that Dask has been given, and has not yet answered.

    Attributes:
        future: The future that our caller waits on.
        listener: The function that gets the request's updates.
        dask_future: Dask's own future for it.
        execution_id: The id of the first execution that we heard from. When a Dask worker dies, Dask starts another
            execution by itself.
    """

    future: Future[Any]
    listener: UpdateListener
    dask_future: Any = None
    execution_id: str | None = None


class ClusterPool:
    """This is a pool whose workers are those of the Dask scheduler at `address`.

    Dask's own threads call `_on_update` and `_on_done`, and so the listeners, which may get the last update twice.
    """

    def __init__(self, job: Job, address: str, concurrency: int | None) -> None:
        try:
            import distributed
        except ImportError as error:
            raise MissingExtraError("dask", error) from error
        try:
            self._client: Any = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
        self._run_id = secrets.token_hex(8)
        self._concurrency = concurrency
        # The job is a Dask task's result, and not scattered data, so that Dask can make it again when its holder dies.
        self._job_future = self._client.submit(bytes, pickled(job), key=f"capgym-job-{self._run_id}")
        self._thread_count = 0
        self._count_time = -math.inf
        self._submitted: dict[str, _SubmittedRequest] = {}
        self._client.subscribe_topic(self._run_id, self._on_update)

    @property
    def capacity(self) -> int:
        """Return the given concurrency, or else twice the cluster's threads, so that none idles on the network."""
        if time.monotonic() > self._count_time + RECOUNT_SECONDS:
            try:
                self._thread_count = sum(self._client.nthreads().values())
            except Exception as error:
                raise FaultError(f"The Dask scheduler is gone: {error}") from error
            self._count_time = time.monotonic()
        return self._concurrency or max(2 * self._thread_count, 1)

    def submit(self, request: Request, listener: UpdateListener) -> Future[Any]:
        """Hand a request to the cluster, and return its answer's future."""
        key = f"capgym-{type(request).__name__.lower()}-{secrets.token_hex(8)}"
        submitted = _SubmittedRequest(Future(), listener)
        self._submitted[key] = submitted
        submitted.dask_future = self._client.submit(
            dask_worker.answer, self._run_id, key, self._job_future, pickle.dumps(request), key=key
        )
        submitted.dask_future.add_done_callback(self._on_done)
        return submitted.future

    def close(self) -> None:
        """Cancel what is in flight, and end this run's processes on the cluster. The cluster itself goes on."""
        with suppress(Exception):
            self._client.cancel([submitted.dask_future for submitted in list(self._submitted.values())])
            self._client.run(dask_worker.end_run, self._run_id, callback_timeout=CONNECT_SECONDS)
        self._client.close()

    def _on_update(self, event: tuple[float, tuple[str, str, bytes]]) -> None:
        """Pass on an update, which comes through the scheduler as an event with a time stamp."""
        _, (key, execution_id, pickled_update) = event
        submitted = self._submitted.get(key)
        if submitted and self._accept_execution(submitted, execution_id):
            submitted.listener(pickle.loads(pickled_update))

    def _on_done(self, dask_future: Any) -> None:
        """Complete a request's future with what Dask has returned for it."""
        submitted = self._submitted.pop(dask_future.key)
        try:
            execution_id, last_update, reply = dask_future.result()
        except BaseException as error:
            _complete(submitted.future, WorkerLostError(f"Dask could not run it: {type(error).__name__}: {error}"))
            return
        if not self._accept_execution(submitted, execution_id):
            return
        # The last update may not have come through the scheduler yet.
        if last_update:
            submitted.listener(pickle.loads(last_update))
        _complete(submitted.future, reply)

    def _accept_execution(self, submitted: _SubmittedRequest, execution_id: str) -> bool:
        """Return whether this is the request's first execution that we heard from. If it is not, fail the request.

        A later execution starts the episode afresh, which would give the agent a second chance.
        """
        if submitted.execution_id is None:
            submitted.execution_id = execution_id
        if submitted.execution_id == execution_id:
            return True
        _complete(submitted.future, WorkerLostError("Its Dask worker ended."))
        return False


def _complete(future: Future[Any], reply: object) -> None:
    """Give a future its answer or its error, unless it already has one."""
    with suppress(InvalidStateError):
        if isinstance(reply, BaseException):
            future.set_exception(reply)
        else:
            future.set_result(reply)
