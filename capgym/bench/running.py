"""A benchmark run from start to end."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from capgym.bench.cluster import ClusterPool
from capgym.bench.filming import film_all, still_to_film
from capgym.bench.job import AgentSource, make_job
from capgym.bench.local import LocalPool
from capgym.bench.requests import Pool
from capgym.bench.scheduling import Scheduler, ask, describe
from capgym.bench.spawning import usable_cores
from capgym.bench.store import Store
from capgym.env.aids import Aids, Describer
from capgym.env.options import Options
from capgym.env.skills import SkillSource
from capgym.env.toolbox import PrimitiveSource
from capgym.errors import InputError
from capgym.expert import Expert
from capgym.primitives.locating import Grounder
from capgym.primitives.session import Segmenter
from capgym.runs.report import write_report
from capgym.runs.results import Results, Score
from capgym.source_files import listed
from capgym.tasks.libero.suites import CAPX_SECONDS, CAPX_SIX, CAPX_TURNS
from capgym.tasks.loading import TaskLike

USUAL_SEEDS = 100
MAX_EPISODES = 1_000_000
MAX_CONCURRENCY = 1024
MAX_SEED = 2**63 - 1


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
    if scheduler is not None and workers is not None:
        raise InputError("With a scheduler, the workers are the cluster's. Leave out workers (--workers).")
    _check_range("workers", workers, 1, MAX_CONCURRENCY)
    _check_range("concurrency", concurrency, 1, MAX_CONCURRENCY)
    _check_range("episode_retries", episode_retries, 0, 100)
    _check_range("run_tokens", run_tokens, 1, MAX_SEED)
    tasks, aids = listed(tasks), Aids.of(grounder, segmenter, describer, skills)
    job = make_job(tasks, agent, _budgeted(tasks, tier, options), listed(primitives), aids, listed(ship))
    given = None if seeds is None else _seed_list(seeds, MAX_EPISODES // len(job.tasks))
    chosen = {task: given or range(starts or USUAL_SEEDS) for task, starts in job.starts.items()}
    total = sum(map(len, chosen.values()))

    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(Path(out).expanduser())))
        pool: Pool
        if scheduler is None:
            count = min(workers or usable_cores(), concurrency or MAX_CONCURRENCY, total)
            pool = LocalPool(job, count, concurrency or count)
        else:
            pool = ClusterPool(job, scheduler, concurrency)
        stack.callback(pool.close)
        setup = describe(pool, store.plan.setup.renderer if store.plan else None)
        results = store.begin(setup, job, chosen, pool.capacity, partial(ask, pool))
        try:

            def warn(problem: str) -> None:
                watch(Progress("episodes", done, total, results, problem=problem))

            playing = Scheduler(job, chosen, store, results, episode_retries, warn, run_tokens)
            watch(Progress("episodes", done := total - playing.remaining, total, results))
            for score in playing.play(pool):
                done += 1
                watch(Progress("episodes", done, total, results, score))
            if unfilmed := still_to_film(results, list(job.tasks)) if video else []:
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


def _budgeted(tasks: list[TaskLike], tier: str | None, given: dict[str, Any]) -> Options:
    """A preset's budget is fixed, so that its scores can be compared."""
    if not any(isinstance(task, str) and task.strip().lower().rstrip("/") == CAPX_SIX for task in tasks):
        return Options.of(tier, **given)
    options = Options.of(tier, **{"sim_seconds": CAPX_SECONDS} | ({} if tier else {"turns": CAPX_TURNS}) | given)
    if options.turns > CAPX_TURNS or options.sim_seconds != CAPX_SECONDS:
        raise InputError(
            f"{CAPX_SIX} allows up to {CAPX_TURNS} turns, and {CAPX_SECONDS:g} simulated seconds. "
            "For another budget, name its suites."
        )
    return options


def _check_range(name: str, value: object, low: int, high: int) -> None:
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high
    ):
        raise InputError(f"{name} must be a whole number from {low} to {high}, got {value!r}.")


def _seed_list(seeds: Iterable[int], most: int) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise InputError(f"seeds must be several whole numbers, such as range(100); got {seeds!r}.")
    chosen: dict[int, None] = {}
    for seed in seeds:
        _check_range("A seed", -1 if seed is None else seed, 0, MAX_SEED)
        chosen[int(seed)] = None
        if len(chosen) > most:
            raise InputError(f"A run may have {MAX_EPISODES:,} episodes.")
    if not chosen:
        raise InputError("Give at least one seed.")
    return list(chosen)
