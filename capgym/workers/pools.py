"""This module starts a pool of workers, and keeps it busy with requests."""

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
from capgym.workers.requests import Describe, Played, Pool, Request, Update
from capgym.workers.spawner import usable_cores

MAX_CONCURRENCY = 1024
R = TypeVar("R", bound=Request)


@dataclass(frozen=True)
class PoolConfig:
    """This says where episodes are played, and how many at a time.

    Attributes:
        workers: The number of processes on this machine. By default there is one for each core.
        concurrency: The number of episodes in flight. By default there is one for each worker.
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
    """Start the workers for a job, though no more of them than there are episodes to play. The caller closes it."""
    if config.scheduler is not None:
        return ClusterPool(job, config.scheduler, config.concurrency)
    worker_count = min(config.workers or usable_cores(), config.concurrency or MAX_CONCURRENCY, episode_count)
    return LocalPool(job, worker_count, config.concurrency or worker_count)


def in_flight(
    pool: Pool,
    take: Callable[[], R | None],
    *,
    eager: bool = True,
    hear: Callable[[R, Update], None] = lambda request, update: None,
) -> Iterator[tuple[R, Future[Any]]]:
    """Yield each request with its answer, as they end.

    `take` gives the next request, or None if there is none for now. `hear` gets the updates of those in flight.
    """
    events: queue.SimpleQueue[tuple[int, Update | None]] = queue.SimpleQueue()
    flying: dict[int, tuple[R, Future[Any]]] = {}
    numbers = itertools.count()

    def submit_next() -> bool:
        request = take() if len(flying) < pool.capacity else None
        if request is None:
            return False
        number = next(numbers)
        future = pool.submit(request, lambda update: events.put((number, update)))
        flying[number] = request, future
        future.add_done_callback(lambda _: events.put((number, None)))
        return True

    while True:
        while submit_next():
            pass
        if not flying:
            return
        try:
            # With a timeout, since a cluster may grow meanwhile.
            number, update = events.get(timeout=1.0)
        except queue.Empty:
            continue
        if update is not None:
            if number in flying:
                hear(flying[number][0], update)
            continue
        answered, future = flying.pop(number)
        if eager and _went_well(future):
            # The worker need not wait while its answer is stored.
            submit_next()
        yield answered, future


def ask(pool: Pool, request: Request) -> Any:
    """A worker's answer to one request."""
    asked = [request]
    ((_, answer),) = in_flight(pool, lambda: asked.pop() if asked else None)
    return answer.result()


def describe_setup(pool: Pool, renderer: str | None) -> Setup:
    """How a worker would play."""
    setup: Setup = ask(pool, Describe(renderer))
    return setup


def _went_well(future: Future[Any]) -> bool:
    return not future.exception() and not (isinstance(answer := future.result(), Played) and answer.episode.fault)
