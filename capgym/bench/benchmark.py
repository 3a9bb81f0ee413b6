"""A benchmark run from start to end."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from capgym.bench.config import MAX_INTEGER, BenchmarkConfig
from capgym.bench.scheduler import Scheduler
from capgym.bench.store import Store
from capgym.bench.videos import film_all, still_to_film
from capgym.env.addons import Describer
from capgym.env.skills import SkillSource
from capgym.env.toolbox import PrimitiveSource
from capgym.errors import InputError, check_whole_number
from capgym.expert import Expert
from capgym.primitives.locators import Grounder
from capgym.primitives.session import Segmenter
from capgym.records.results import Results
from capgym.records.scores import Score
from capgym.report.run_report import write_report
from capgym.source_files import as_list
from capgym.tasks.loader import TaskLike
from capgym.workers.job import AgentSource, make_job
from capgym.workers.pools import ask, describe_setup, open_pool

USUAL_SEEDS = 100
MAX_EPISODES = 1_000_000


@dataclass(frozen=True)
class Progress:
    stage: Literal["episodes", "videos"]
    done: int
    total: int
    results: Results
    score: Score | None = None
    """Of the episode that has just been stored."""
    problem: str | None = None
    """Why the run is about to stop, or a video could not be drawn."""


def bench(
    tasks: TaskLike | Iterable[TaskLike],
    seeds: Iterable[int] | None,
    out: str | os.PathLike[str],
    *,
    agent: AgentSource = Expert,
    tier: str | None = None,
    primitives: Iterable[PrimitiveSource] = (),
    grounder: Grounder | None = None,
    segmenter: Segmenter | None = None,
    describer: Describer | None = None,
    skills: SkillSource | None = None,
    run_tokens: int | None = None,
    workers: int | None = None,
    concurrency: int | None = None,
    scheduler: str | None = None,
    ship: Iterable[str | os.PathLike[str]] = (),
    episode_retries: int = 2,
    video: bool = True,
    watch: Callable[[Progress], None] = lambda progress: None,
    **options: Any,
) -> Results:
    """Play each suite or task on each seed into the folder `out`, or go on with the run that is there.

    With `seeds` None, a task that has a fixed list of starts plays each once, and any other plays 0 to 99.
    `agent` is an agent, of which each episode in flight gets a copy, or what makes one from an env. `workers` is the
    number of processes, by default one a core, and `concurrency` that of episodes in flight, by default one a worker.
    With `scheduler`, the address of a Dask cluster's, the episodes run there, and `ship` names the files and folders
    that they need besides Python files. No episode begins once the folder's have used `run_tokens`. The arguments
    from `tier` to `skills`, and the `options`, are those of `capgym.make`.

    The report is also written when an exception ends the run.
    """
    config = BenchmarkConfig.of(
        tasks,
        seeds,
        out,
        agent,
        tier=tier,
        primitives=primitives,
        grounder=grounder,
        segmenter=segmenter,
        describer=describer,
        skills=skills,
        run_tokens=run_tokens,
        workers=workers,
        concurrency=concurrency,
        scheduler=scheduler,
        ship=ship,
        episode_retries=episode_retries,
        video=video,
        **options,
    )
    return run_benchmark(config, watch)


def run_benchmark(config: BenchmarkConfig, watch: Callable[[Progress], None]) -> Results:
    """Play the episodes that the run's folder lacks, draw the videos, and write the report."""
    job = make_job(config.tasks, config.agent, config.env, as_list(config.ship))
    given = None if config.seeds is None else _seed_list(config.seeds, MAX_EPISODES // len(job.tasks))
    chosen = {task: given or range(starts or USUAL_SEEDS) for task, starts in job.starts.items()}
    total = sum(map(len, chosen.values()))

    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(config.out)))
        pool = open_pool(job, config.pool, total)
        stack.callback(pool.close)
        setup = describe_setup(pool, store.plan.setup.renderer if store.plan else None)
        results = store.begin(setup, job, chosen, pool.capacity, partial(ask, pool))
        try:

            def warn(problem: str) -> None:
                watch(Progress("episodes", done, total, results, problem=problem))

            playing = Scheduler(job, chosen, store, results, config.episode_retries, warn, config.run_tokens)
            watch(Progress("episodes", done := total - playing.remaining, total, results))
            for score in playing.play(pool):
                done += 1
                watch(Progress("episodes", done, total, results, score))
            if unfilmed := still_to_film(results, list(job.tasks)) if config.video else []:
                # The scores can be read while the videos are drawn.
                write_report(results)
                watch(Progress("videos", 0, len(unfilmed), results))
                for done, problem in enumerate(film_all(pool, results, unfilmed), 1):
                    watch(Progress("videos", done, len(unfilmed), results, problem=problem))
        except BaseException:
            pool.close()
            store.free_reserve()
            with suppress(OSError):
                write_report(results)
            raise
        store.free_reserve()
        write_report(results)
    return results


def _seed_list(seeds: Iterable[int], most: int) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise InputError(f"seeds must be several whole numbers, such as range(100); got {seeds!r}.")
    chosen: dict[int, None] = {}
    for seed in seeds:
        check_whole_number("A seed", seed, 0, MAX_INTEGER)
        chosen[int(seed)] = None
        if len(chosen) > most:
            raise InputError(f"A run may have {MAX_EPISODES:,} episodes.")
    if not chosen:
        raise InputError("Give at least one seed.")
    return list(chosen)
