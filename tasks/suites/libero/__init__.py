"""This package builds the suites of LIBERO and LIBERO-PRO from their authors' files.

This module only declares the suites. The code that reads the files is imported when one of their tasks is loaded.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from capgym.tasks.success_rule import SuccessRule
from capgym.tasks.suite import Budget, Download, ProgressCallback, Suite
from capgym.tasks.suites.libero import suite_files
from capgym.tasks.task import Task

FIRST_MOMENT = SuccessRule(
    counts_first_moment=True,
    prompt="The task counts as won if its goal holds at any moment. You are not told when it does.",
    note="LIBERO counts the first moment that the goal holds. At rest, it must hold at the end.",
)
CAPX_BUDGET = Budget(max_turns=11, sim_seconds=120.0)
"""The six suites on which CaP-X reports allow at most the turns of the tiers M1 and M2."""


def _load_official_task(suite: str, number: int) -> Task:
    from capgym.tasks.suites.libero.task import official_task

    return official_task(suite, number)


def _load_bddl_file(file: Path) -> Task:
    from capgym.tasks.suites.libero.task import LiberoTask

    return LiberoTask(file)


def _fetch(benchmark: str, clones: Sequence[Path], on_progress: ProgressCallback) -> Path:
    from capgym.tasks.suites.libero.sources import fetch

    return fetch(benchmark, clones, on_progress)


def _official_suite(name: str, size: int) -> Suite:
    """Declare one of the authors' suites, whose tasks are numbered from 0 in the authors' order."""
    tasks = {f"{name}/{number}": partial(_load_official_task, name, number) for number in range(size)}
    benchmark = suite_files.benchmark_of(name)
    return Suite(
        name=name,
        tasks=tasks,
        success_rule=FIRST_MOMENT,
        caveats={task: caveat for task, caveat in suite_files.CAVEATS.items() if task in tasks},
        download=Download(benchmark, partial(_fetch, benchmark)),
        file_loaders={".bddl": _load_bddl_file},
    )


_OFFICIAL = {name: _official_suite(name, size) for name, size in suite_files.SIZES.items()}


def _selection(name: str, members: Sequence[str], budget: Budget | None = None) -> Suite:
    """Declare a suite that joins several of the authors' own."""
    tasks = {task: make for member in members for task, make in _OFFICIAL[member].tasks.items()}
    return Suite(name=name, tasks=tasks, budget=budget, download=_OFFICIAL[members[0]].download)


_CAPX_MEMBERS = [f"libero-pro-{base}-{change}" for base in ("object", "goal", "spatial") for change in ("swap", "task")]

SUITES = [
    *_OFFICIAL.values(),
    _selection("libero-pro-capx", _CAPX_MEMBERS, CAPX_BUDGET),
    _selection("libero-pro", suite_files.PRO),
]
