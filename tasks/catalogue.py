"""This module lists the tasks that have an id: those of the built-in suites, and those of installed packages."""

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
    """Import every module in `capgym.tasks.suites`, and return its suites by name, with those to download last."""
    found: list[Suite] = []
    for module in pkgutil.iter_modules(suites.__path__, prefix=f"{suites.__name__}."):
        found += importlib.import_module(module.name).SUITES
    found.sort(key=lambda suite: suite.download is not None)
    return {suite.name: suite for suite in found}


SUITES = _find_suites()
TASKS: dict[str, Callable[[], Task]] = {
    task_id: make_task for suite in SUITES.values() for task_id, make_task in suite.tasks.items()
}
"""These are all the tasks of the suites, each under its id."""
BUILT_IN: dict[str, type[Task]] = {task_id: make for task_id, make in TASKS.items() if isinstance(make, type)}
"""These are the tasks that are classes of our own, and so need no downloaded files."""
HELD_OUT = frozenset(task_id for suite in SUITES.values() for task_id in suite.held_out)
"""No policy is to be trained on these tasks."""
FILE_LOADERS = {suffix: load for suite in SUITES.values() for suffix, load in suite.file_loaders.items()}
"""These functions load a task from a data file, by the file's suffix."""


def suite_of(task_id: str) -> Suite | None:
    """Return the built-in suite whose name is the part of the task's id before the slash, if there is one."""
    return SUITES.get(task_id.partition("/")[0])


def installed_tasks() -> dict[str, EntryPoint]:
    """Return the tasks that other packages declare, by their ids in lower case. None replaces a built-in task."""
    declared = {point.name.lower(): point for point in entry_points(group=ENTRY_POINTS)}
    return {task_id: point for task_id, point in declared.items() if task_id not in BUILT_IN}
