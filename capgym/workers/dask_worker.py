"""This module runs on each worker of a Dask cluster, and hands the requests on to a worker process of our own.

So a crash spares the Dask worker, and a user's modules do not linger in it from one run to the next.

A request asks for one piece of work, usually an episode, and the job holds the run's tasks, agent and files. An update
is the news of an episode that is still being played.
"""

import pickle
import secrets
import shutil
import tempfile
import threading
import time
from pathlib import Path

from capgym.workers.job import Job
from capgym.workers.local_pool import WorkerProcess
from capgym.workers.requests import Update

IDLE_SECONDS = 30.0
"""After this long with no request, as when the run was killed, its worker process is ended."""


class _HostedRun:
    """This is one run's worker process on this Dask worker, with its copy of the user's files."""

    def __init__(self, job: Job, scratch_folder: str) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="capgym-", dir=scratch_folder)).resolve()
        self.process = WorkerProcess(job.unpacked(self._root))
        self.last_used = time.monotonic()

    @property
    def is_idle(self) -> bool:
        # The load is the number of requests that the process has not yet answered.
        return not self.process.load and time.monotonic() > self.last_used + IDLE_SECONDS

    def close(self) -> None:
        self.process.close()
        shutil.rmtree(self._root, ignore_errors=True)


_runs: dict[str, _HostedRun] = {}
"""These are the runs that this Dask worker hosts, by their ids. Its threads change them only under the lock."""
_lock = threading.Lock()


def answer(run_id: str, key: str, pickled_job: bytes, pickled_request: bytes) -> tuple[str, bytes | None, object]:
    """Have a request answered, and publish its updates under the topic `run_id`, marked with its Dask `key`.

    Returns:
        A new id for this execution, its last update as a pickle if it had any, and its answer or its error. The id lets
        the client notice that Dask has run the same key again, as it does when a Dask worker dies. The update has also
        been published, but that copy may reach the client after this result.
    """
    from distributed import get_worker

    worker = get_worker()
    execution_id = secrets.token_hex(8)
    last_update = None

    def publish(update: Update) -> None:
        nonlocal last_update
        last_update = pickle.dumps(update)
        worker.log_event(run_id, (key, execution_id, last_update))

    with _lock:
        if run_id in _runs and not _runs[run_id].process.alive:
            _runs.pop(run_id).close()
        if run_id not in _runs:
            # Dask clears a worker's own folder, even after a kill.
            _runs[run_id] = _HostedRun(pickle.loads(pickled_job), str(worker.local_directory))
            threading.Thread(target=_end_when_idle, args=(run_id, _runs[run_id]), daemon=True).start()
        run = _runs[run_id]
        future = run.process.submit(pickle.loads(pickled_request), publish)
    reply = future.exception() or future.result()
    run.last_used = time.monotonic()
    return execution_id, last_update, reply


def end_run(run_id: str) -> None:
    """End a run's worker process on this Dask worker, if it has one, and delete the copies of its files."""
    with _lock:
        if run_id in _runs:
            _runs.pop(run_id).close()


def _end_when_idle(run_id: str, run: _HostedRun) -> None:
    """Look at a run each second, until it has been ended or has been idle for too long."""
    while _runs.get(run_id) is run:
        time.sleep(1.0)
        with _lock:
            if _runs.get(run_id) is run and run.is_idle:
                _runs.pop(run_id).close()
