"""This module takes a benchmark run from its start to its end: the episodes, then the videos, then the report.

A suite is a named set of tasks, and an episode is one task played on one seed. Worker processes play the episodes, and
this process hands them out and stores them. The job is the run as the workers get it: its tasks, agent and files.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from capgym.bench.config import BenchmarkConfig, check_episode_count
from capgym.bench.scheduler import Scheduler
from capgym.bench.store import Store
from capgym.bench.videos import episodes_to_film, film_all
from capgym.env.addons import Describer
from capgym.env.skills import SkillSource
from capgym.env.toolbox import PrimitiveSource
from capgym.expert import Expert
from capgym.primitives import Grounder, ObjectDetector, Segmenter
from capgym.records.results import Results
from capgym.records.scores import Score
from capgym.report.run_report import write_report
from capgym.tasks.loader import TaskLike
from capgym.workers.job import AgentSource, Job, make_job
from capgym.workers.pools import ask, describe_setup, open_pool
from capgym.workers.requests import Pool

DEFAULT_SEED_COUNT = 100


@dataclass(frozen=True)
class Progress:
    """This is the news of a running benchmark that `watch` is given.

    Attributes:
        stage: Whether the run is playing episodes or drawing videos.
        done: How many of those are finished.
        total: How many there are in all.
        results: The run's results so far.
        score: The score of the episode that has just been stored, if that is the news.
        problem: Why the run is about to stop, or why a video could not be drawn, if that is the news.
    """

    stage: Literal["episodes", "videos"]
    done: int
    total: int
    results: Results
    score: Score | None = None
    problem: str | None = None


def bench(
    tasks: TaskLike | Iterable[TaskLike],
    seeds: Iterable[int] | None,
    out: str | os.PathLike[str],
    *,
    agent: AgentSource = Expert,
    tier: str | None = None,
    primitives: Iterable[PrimitiveSource] = (),
    grounder: Grounder | ObjectDetector | None = None,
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

    The report is also written when an exception ends the run. The arguments from `tier` to `skills`, and the
    `options`, are those of `capgym.make`.

    Args:
        tasks: One or more suites, task ids, task files or `Task` objects.
        seeds: The seeds to play. With None, a task that has a fixed list of starts plays each of them once, and any
            other task plays 0 to 99.
        out: The run's folder.
        agent: An agent, of which each episode in flight gets a copy, or a class or function that makes one. The default
            is the scripted expert, which reads the simulator's true state.
        run_tokens: A budget of tokens. No episode begins once those in the folder have used this many.
        workers: The number of processes, by default one for each core.
        concurrency: The number of episodes in flight, by default one for each worker, or two for each thread of a
            cluster.
        scheduler: The address of a Dask cluster's scheduler, to play the episodes there.
        ship: The files and folders, besides Python files, that the episodes need on that cluster.
        episode_retries: How many times an episode is resumed after a failure of the infrastructure.
        video: Whether to draw videos of one success and two failures of each task.
        watch: A function that is given the run's progress.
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
    """Play the episodes that the run's folder lacks, draw the videos, write the report, and return the results."""
    job = make_job(config.tasks, config.agent, config.env, config.ship)
    seeds_by_task = _seeds_by_task(job, config.seeds)
    episode_count = sum(len(seeds) for seeds in seeds_by_task.values())
    with closing(Store(config.out)) as store, closing(open_pool(job, config.pool, episode_count)) as pool:
        # A run that goes on keeps its renderer, since another would draw other pictures.
        earlier_renderer = store.manifest.setup.renderer if store.manifest else None
        # The setup is the agent, the options and the software with which a worker would play.
        setup = describe_setup(pool, earlier_renderer)
        # Once the folder has scores, `begin` refuses a change that could alter one. It compares the setup and the tasks
        # with the folder's, and uses `verify` to have a worker check the data files and a sample of the played scenes.
        results = store.begin(setup, job, seeds_by_task, pool.capacity, verify=partial(ask, pool))
        try:
            scheduler = Scheduler(job, seeds_by_task, store, results, config)
            _play_episodes(scheduler, pool, results, episode_count, watch)
            if config.video:
                _draw_videos(pool, results, list(job.tasks), watch)
        except BaseException:
            # The workers are ended first, so that nothing more is spent while the report is written.
            pool.close()
            # The store has set some disk space aside, so that the report fits even if the disk has filled up.
            store.free_reserve()
            with suppress(OSError):
                write_report(results)
            raise
        store.free_reserve()
        write_report(results)
    return results


def _seeds_by_task(job: Job, given_seeds: Sequence[int] | None) -> dict[str, Sequence[int]]:
    """Return the given seeds for every task, or else one for each of its fixed starts, or the default number."""
    if given_seeds is None:
        return {task: range(start_count or DEFAULT_SEED_COUNT) for task, start_count in job.starts.items()}
    check_episode_count(len(given_seeds) * len(job.tasks))
    return dict.fromkeys(job.tasks, given_seeds)


def _play_episodes(
    scheduler: Scheduler, pool: Pool, results: Results, total: int, watch: Callable[[Progress], None]
) -> None:
    done = total - scheduler.remaining

    def warn(problem: str) -> None:
        watch(Progress("episodes", done, total, results, problem=problem))

    watch(Progress("episodes", done, total, results))
    for score in scheduler.play(pool, warn):
        done += 1
        watch(Progress("episodes", done, total, results, score))


def _draw_videos(pool: Pool, results: Results, tasks: list[str], watch: Callable[[Progress], None]) -> None:
    scores = episodes_to_film(results, tasks)
    if not scores:
        return
    # The scores can then be read while the videos are drawn.
    write_report(results)
    watch(Progress("videos", 0, len(scores), results))
    for done, problem in enumerate(film_all(pool, results, scores), 1):
        watch(Progress("videos", done, len(scores), results, problem=problem))
