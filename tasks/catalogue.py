"""This module lists the tasks that have an id: those of the built-in suites, and those of installed packages.

The built-in suites are all those that capgym declares. The tasks of some, such as LIBERO's, are made from files that
have to be downloaded first. `TASKS` has both kinds of task, and `BUILT_IN` has only those that need no download.
"""

import importlib
import pkgutil
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points

from capgym.tasks import suites
from capgym.tasks.suite import Suite
from capgym.tasks.task import Task

ENTRY_POINTS = "capgym.tasks"
"""Another package declares its tasks in this group of entry points."""


def _find_suites() -> dict[str, Suite]:
    """Import every module in `capgym.tasks.suites`, and return its suites by name."""
    found: list[Suite] = []
    for module in pkgutil.iter_modules(suites.__path__, prefix=f"{suites.__name__}."):
        found += importlib.import_module(module.name).SUITES
    # Lists of tasks follow this order, so those that can be played with no download come first.
    found.sort(key=lambda suite: suite.download is not None)
    return {suite.name: suite for suite in found}


SUITES = _find_suites()
TASKS: dict[str, Callable[[], Task]] = {
    task_id: make_task for suite in SUITES.values() for task_id, make_task in suite.tasks.items()
}
"""For the id of each task of the built-in suites, this has a class or a function that makes the task."""
BUILT_IN: dict[str, type[Task]] = {task_id: make for task_id, make in TASKS.items() if isinstance(make, type)}
"""These are the tasks that are Python classes in capgym, and so need no downloaded files."""
HELD_OUT = frozenset(task_id for suite in SUITES.values() for task_id in suite.held_out)
"""These are the ids of the tasks that are kept for testing. No model is to be trained on them."""
FILE_LOADERS = {suffix: load for suite in SUITES.values() for suffix, load in suite.file_loaders.items()}
"""These functions load a task from a data file, by the file's suffix with its dot, such as ".bddl"."""


def suite_of(task_id: str) -> Suite | None:
    """Return the built-in suite whose name is the part of the task's id before the slash, if there is one."""
    return SUITES.get(task_id.partition("/")[0])


def installed_tasks() -> dict[str, EntryPoint]:
    """Return the tasks that other packages declare, by their ids in lower case.

    A package cannot replace a task of one of our suites, so such an id is left out.
    """
    declared = {point.name.lower(): point for point in entry_points(group=ENTRY_POINTS)}
    return {task_id: point for task_id, point in declared.items() if task_id not in TASKS}
