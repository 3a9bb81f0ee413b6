"""This package builds the suites of LIBERO and LIBERO-PRO, two manipulation benchmarks, from their authors' files.

This module only declares the suites. The code that reads the files is imported when one of their tasks is loaded.
A task then passes through these modules:

1. `bddl` reads the task's description from its file in BDDL, a Lisp-like language, and `starts` reads its official
   initial states.
2. `scene_model` joins the room, the arm and the objects in one MuJoCo model.
3. `things` describes that model's bodies to the rest of capgym, and `goals` builds the success predicates.
4. `compiled_scene` puts the model in its initial state for each episode.

`task` ties those together, and `fetcher` gets the files. "Upstream" means the authors' own code and files.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from capgym.tasks.success_rule import SuccessRule
from capgym.tasks.suite import Budget, Download, ProgressCallback, Suite
from capgym.tasks.suites.libero import suite_files
from capgym.tasks.task import Task

OFFICIAL_SUCCESS_RULE = SuccessRule(
    counts_first_moment=True,
    prompt="The task counts as won if its goal holds at any moment. You are not told when it does.",
    note="LIBERO counts the first moment that the goal holds. At rest, it must hold at the end.",
)
CAPX_SUITES = (
    "libero-pro-object-swap",
    "libero-pro-object-task",
    "libero-pro-goal-swap",
    "libero-pro-goal-task",
    "libero-pro-spatial-swap",
    "libero-pro-spatial-task",
)
"""CaP-X, a study of code-as-policy agents, reports on these six suites."""
CAPX_BUDGET = Budget(max_turns=11, sim_seconds=120.0)
"""This limits the episodes of "libero-pro-capx", which joins those six suites.

A turn is one block of code from the agent. CaP-X allows 11 in its multi-turn settings, which it calls M1 and M2.
"""


def _load_official_task(suite: str, number: int) -> Task:
    from capgym.tasks.suites.libero.task import official_task

    return official_task(suite, number)


def _load_bddl_file(file: Path) -> Task:
    from capgym.tasks.suites.libero.task import LiberoTask

    return LiberoTask(file)


def _fetch(benchmark: str, clones: Sequence[Path], on_progress: ProgressCallback) -> Path:
    from capgym.tasks.suites.libero.fetcher import fetch

    return fetch(benchmark, clones, on_progress)


def _official_suite(name: str, size: int) -> Suite:
    """Declare one of the authors' suites, whose tasks are numbered from 0 in the authors' order."""
    tasks = {f"{name}/{number}": partial(_load_official_task, name, number) for number in range(size)}
    benchmark = suite_files.benchmark_of(name)
    return Suite(
        name=name,
        tasks=tasks,
        success_rule=OFFICIAL_SUCCESS_RULE,
        caveats={task: caveat for task, caveat in suite_files.CAVEATS.items() if task in tasks},
        download=Download(benchmark, partial(_fetch, benchmark)),
        file_loaders={".bddl": _load_bddl_file},
    )


_OFFICIAL_SUITES = {name: _official_suite(name, size) for name, size in suite_files.SUITE_SIZES.items()}


def _combined_suite(name: str, members: Sequence[str], budget: Budget | None = None) -> Suite:
    """Declare a suite that joins several of the authors' own. Its tasks keep their ids and their success rule."""
    tasks: dict[str, Callable[[], Task]] = {}
    for member in members:
        tasks.update(_OFFICIAL_SUITES[member].tasks)
    return Suite(name=name, tasks=tasks, budget=budget, download=_OFFICIAL_SUITES[members[0]].download)


SUITES = [
    *_OFFICIAL_SUITES.values(),
    _combined_suite("libero-pro-capx", CAPX_SUITES, CAPX_BUDGET),
    _combined_suite("libero-pro", suite_files.PRO_SUITES),
]
