"""This module defines the settings of a benchmark run, which are checked once, where the user gives them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from capgym.env.config import EnvConfig
from capgym.errors import InputError, check_whole_number
from capgym.source_files import as_list
from capgym.tasks.catalogue import SUITES
from capgym.tasks.loader import TaskLike
from capgym.workers.job import AgentSource
from capgym.workers.pools import PoolConfig

MAX_INTEGER = 2**63 - 1
"""An episode's stored record holds no larger seed or count."""
MAX_EPISODE_RETRIES = 100
MAX_EPISODES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class BenchmarkConfig:
    """This is all that a benchmark run is asked to do. `capgym.bench.bench` documents each setting."""

    tasks: tuple[TaskLike, ...]
    seeds: tuple[int, ...] | None
    out: Path
    agent: AgentSource
    env: EnvConfig
    pool: PoolConfig
    run_tokens: int | None = None
    ship: tuple[str | os.PathLike[str], ...] = ()
    episode_retries: int = 2
    video: bool = True

    def __post_init__(self) -> None:
        check_whole_number("episode_retries", self.episode_retries, 0, MAX_EPISODE_RETRIES)
        if self.run_tokens is not None:
            check_whole_number("run_tokens", self.run_tokens, 1, MAX_INTEGER)

    @classmethod
    def of(
        cls,
        tasks: TaskLike | Iterable[TaskLike],
        seeds: Iterable[int] | None,
        out: str | os.PathLike[str],
        agent: AgentSource,
        **keywords: Any,
    ) -> "BenchmarkConfig":
        """Sort the keyword arguments of `bench` into the settings of the worker pool, of the run and of the env."""
        pool_keywords = _take(keywords, [field.name for field in fields(PoolConfig)])
        run_keywords = _take(keywords, ["run_tokens", "episode_retries", "video"])
        ship = tuple(as_list(keywords.pop("ship", ())))
        tasks = tuple(as_list(tasks))
        return cls(
            tasks=tasks,
            seeds=None if seeds is None else _checked_seeds(seeds),
            out=Path(out).expanduser(),
            agent=agent,
            ship=ship,
            pool=PoolConfig(**pool_keywords),
            env=_env_within_budgets(tasks, keywords),
            **run_keywords,
        )


def check_episode_count(count: int) -> None:
    """Raise an InputError if a run would have more episodes than it may."""
    if count > MAX_EPISODES:
        raise InputError(f"A run may have {MAX_EPISODES:,} episodes.")


def _checked_seeds(seeds: Iterable[int]) -> tuple[int, ...]:
    """Return the seeds in their order, each once. An endless iterable is refused as soon as it has given too many."""
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise InputError(f"seeds must be several whole numbers, such as range(100); got {seeds!r}.")
    distinct: dict[int, None] = {}
    for seed in seeds:
        check_whole_number("A seed", seed, 0, MAX_INTEGER)
        distinct[int(seed)] = None
        check_episode_count(len(distinct))
    if not distinct:
        raise InputError("Give at least one seed.")
    return tuple(distinct)


def _take(keywords: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove those of the names that are among the keywords, and return them with their values."""
    return {name: keywords.pop(name) for name in names if name in keywords}


def _env_within_budgets(tasks: Iterable[TaskLike], keywords: dict[str, Any]) -> EnvConfig:
    """Return the env's settings, with the budget of any named suite as the default.

    A suite is a named set of tasks, and its budget limits an episode's turns of code and simulated seconds. More turns
    than that are refused, and so is any other number of seconds, even a smaller one.
    """
    names = [task.strip().lower().rstrip("/") for task in tasks if isinstance(task, str)]
    budgets = {suite.name: suite.budget for suite in SUITES.values() if suite.name in names and suite.budget}
    defaults: dict[str, Any] = {}
    for budget in budgets.values():
        defaults["sim_seconds"] = budget.sim_seconds
        # A tier, which is a preset of the env's options, has a number of turns of its own.
        if not keywords.get("tier"):
            defaults["turns"] = budget.max_turns
    env = EnvConfig.of(**(defaults | keywords))
    for name, budget in budgets.items():
        if env.options.turns > budget.max_turns or env.options.sim_seconds != budget.sim_seconds:
            raise InputError(
                f"{name} allows up to {budget.max_turns} turns, and {budget.sim_seconds:g} simulated seconds. "
                "For another budget, name its suites."
            )
    return env
