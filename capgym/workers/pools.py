"""This module starts a pool of workers, and keeps it busy with requests.

A worker is a process that answers requests, most of which ask for one episode. The job holds the run's tasks, agent and
files. An update is the news of an episode that is still being played, and a fault is a failure of the infrastructure.
"""

import itertools
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from capgym.errors import InputError, check_whole_number
from capgym.records.setup import Setup
from capgym.workers.cluster_pool import ClusterPool
from capgym.workers.job import Job
from capgym.workers.local_pool import LocalPool
from capgym.workers.requests import DescribeSetup, Played, Pool, Request, Update
from capgym.workers.spawner import usable_cores

MAX_CONCURRENCY = 1024
CAPACITY_CHECK_SECONDS = 1.0
"""A cluster may grow while nothing ends, so the pool's capacity is looked at again after this long."""
R = TypeVar("R", bound=Request)


@dataclass(frozen=True)
class PoolConfig:
    """This says where episodes are played, and how many at a time.

    Attributes:
        workers: The number of processes on this machine. By default there is one for each core.
        concurrency: The number of episodes in flight. By default there is one for each worker, or two for each thread
            of a cluster. A worker on this machine plays all that it is given at once, each on a thread of its own.
        scheduler: The address of a Dask cluster's scheduler, to play there and not on this machine.
    """

    workers: int | None = None
    concurrency: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.scheduler is not None and self.workers is not None:
            raise InputError("With a scheduler, the workers are the cluster's. Leave out workers (--workers).")
        if self.workers is not None:
            check_whole_number("workers", self.workers, 1, MAX_CONCURRENCY)
        if self.concurrency is not None:
            check_whole_number("concurrency", self.concurrency, 1, MAX_CONCURRENCY)


def open_pool(job: Job, config: PoolConfig, episode_count: int) -> Pool:
    """Return a pool for the job, which the caller closes. A local one has no more workers than there are episodes."""
    if config.scheduler is not None:
        return ClusterPool(job, config.scheduler, config.concurrency)
    worker_count = min(config.workers or usable_cores(), config.concurrency or MAX_CONCURRENCY, episode_count)
    return LocalPool(job, worker_count, config.concurrency or worker_count)


def in_flight(
    pool: Pool,
    next_request: Callable[[], R | None],
    *,
    eager: bool = True,
    on_update: Callable[[R, Update], None] = lambda request, update: None,
) -> Iterator[tuple[R, Future[Any]]]:
    """Keep the pool full of requests, and yield each with its finished future, in the order in which they end.

    Args:
        pool: The workers. Its `capacity`, the number of requests to keep in flight, is always at least 1.
        next_request: A function that gives the next request, or None if there is none for now. The iteration ends
            when it gives None and nothing is in flight.
        eager: Whether to submit the next request before a good answer is yielded, so that no worker waits while the
            caller stores that. An error or a fault is always yielded first, since the caller may want to retry or stop.
            Turn it off if a good answer too may decide whether there is to be a next request.
        on_update: A function that gets each update of a request in flight, on the caller's own thread.
    """
    # The pool's threads put a request's number here, with an update, or with None once the request has ended.
    events: queue.SimpleQueue[tuple[int, Update | None]] = queue.SimpleQueue()
    unanswered: dict[int, tuple[R, Future[Any]]] = {}
    numbers = itertools.count()

    def submit_next() -> bool:
        """Submit one more request if there is one and the pool has room, and return whether that happened."""
        if len(unanswered) >= pool.capacity:
            return False
        request = next_request()
        if request is None:
            return False
        number = next(numbers)
        future = pool.submit(request, lambda update: events.put((number, update)))
        unanswered[number] = (request, future)
        future.add_done_callback(lambda _: events.put((number, None)))
        return True

    while True:
        while submit_next():
            pass
        if not unanswered:
            return
        try:
            number, update = events.get(timeout=CAPACITY_CHECK_SECONDS)
        except queue.Empty:
            continue
        if update is None:
            request, future = unanswered.pop(number)
            if eager and _went_well(future):
                submit_next()
            yield request, future
        # On a cluster an update may come after its request has ended, and is then dropped.
        elif number in unanswered:
            request, _ = unanswered[number]
            on_update(request, update)


def ask(pool: Pool, request: Request) -> Any:
    """Send one request, and return its answer or raise its error."""
    unsent = iter([request])
    [(_, future)] = in_flight(pool, lambda: next(unsent, None))
    return future.result()


def describe_setup(pool: Pool, renderer: str | None) -> Setup:
    """Return the agent, options and versions with which one of the workers would play, using `renderer` if it can."""
    setup: Setup = ask(pool, DescribeSetup(renderer))
    return setup


def _went_well(future: Future[Any]) -> bool:
    """Return whether a request was answered with neither an error, nor an episode that ended in a fault."""
    if future.exception():
        return False
    answer = future.result()
    return not (isinstance(answer, Played) and answer.episode.fault)
