"""This module turns whatever a user names as a task into a `Task`.

A task may be named by its id, such as "capbench/stack", which is that of a built-in task or of one that an installed
package declares. It may also be in a file: "file.py", "file.py:Class", or a data file of a kind that some suite reads.
"""

import copy
import inspect
import os
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TypeAlias

from capgym.errors import TaskError, unknown_name, with_place
from capgym.robots.rig import Rig
from capgym.source_files import import_file
from capgym.tasks.author_errors import author_errors
from capgym.tasks.catalogue import BUILT_IN, FILE_LOADERS, SUITES, TASKS, installed_tasks, suite_of
from capgym.tasks.success_rule import AT_REST
from capgym.tasks.task import Task

TaskLike: TypeAlias = str | os.PathLike[str] | Task | type[Task]

MAX_QUOTED_LENGTH = 80
"""An error quotes at most this many characters of an unknown id."""


@dataclass(frozen=True)
class LoadedTask:
    """This is a task, with the names by which an episode's record refers to it.

    Attributes:
        id: The task's id if it has one, or else the name of its file or its class.
        source: What `load_task` takes to load it again: its id, its file's absolute path, or "/path/file.py:Class". It
            is None for a class or an instance that a user has passed in, unless that is an unchanged built-in task.
    """

    id: str
    task: Task
    source: str | None


def load_task(task: TaskLike) -> LoadedTask:
    """Load a task from its id in any letter case, from its file, from its class or from an instance."""
    if isinstance(task, Task):
        return _load_instance(task)
    if isinstance(task, type) and issubclass(task, Task):
        return _load_instance(_instantiate(task))
    if not isinstance(task, str | os.PathLike):
        raise TaskError(f"A task is an id, a Python file or a Task, got {task!r}.")

    name = os.fspath(task).strip()
    task_id = name.lower()
    # `BUILT_IN` has the tasks that are classes. The rest of `TASKS` are made from downloaded files.
    if task_id in BUILT_IN:
        return load_task(BUILT_IN[task_id])
    if task_id in TASKS:
        return _in_suite(task_id, TASKS[task_id]())
    file, class_name = split_source(name)
    if file is None:
        return _load_installed(name)
    return _load_file(file, class_name)


def tasks_of(name: TaskLike) -> list[TaskLike]:
    """Return the ids of a suite's tasks. If the name is that of one task, return a list of just that.

    A suite is all the ids that share the part before the slash. The exception is a selection, such as "tabletop-train",
    which is a named list of other suites' tasks.
    """
    if not isinstance(name, str):
        return [name]
    file, _ = split_source(name.strip())
    if file is not None:
        return [name]
    suite_name = name.strip().lower().rstrip("/")
    if suite_name in SUITES and SUITES[suite_name].is_selection:
        return list(SUITES[suite_name].tasks)
    if "/" in suite_name:
        return [name]

    known_ids = [*TASKS, *installed_tasks()]
    suite_names = {_suite_name(task_id) for task_id in known_ids}
    if suite_name not in suite_names:
        selections = [suite.name for suite in SUITES.values() if suite.is_selection]
        choices = [*sorted(suite_names), *selections]
        raise TaskError(f"{unknown_name('suite', name, choices)} Or give a task's id or file.")
    return [task_id for task_id in known_ids if _suite_name(task_id) == suite_name]


def split_source(source: str) -> tuple[Path | None, str]:
    """Split "file.py:Class" into the file and the class name, which may be "". For an id, the file is None."""
    path, _, class_name = source.rpartition(":")
    if not path.lower().endswith(".py"):
        # There is no colon, or it is a part of the path.
        path = source
        class_name = ""
    if not path.lower().endswith(_task_file_suffixes()):
        return None, class_name
    return Path(path).expanduser(), class_name


def _task_file_suffixes() -> tuple[str, ...]:
    return (".py", *FILE_LOADERS)


def _suite_name(task_id: str) -> str:
    """Return the part of an id before its slash."""
    return task_id.partition("/")[0]


def _load_instance(task: Task) -> LoadedTask:
    """Give an instance its id. That is a built-in task's only if it is of that very class, with nothing set on it."""
    _check_attributes(task)
    for task_id, task_class in BUILT_IN.items():
        if type(task) is task_class and not vars(task):
            return _in_suite(task_id, task)
    return LoadedTask(type(task).__name__, task, source=None)


def _in_suite(task_id: str, task: Task) -> LoadedTask:
    """Give a task of a built-in suite its id, and the suite's success rule unless that is the default, `AT_REST`."""
    suite = suite_of(task_id)
    if suite and suite.success_rule not in (AT_REST, task.success_rule):
        # The instance may be the caller's, which must not change.
        task = copy.copy(task)
        task.success_rule = suite.success_rule
    return LoadedTask(task_id, task, source=task_id)


def _load_file(file: Path, class_name: str) -> LoadedTask:
    """Load a task from a data file or a Python file. Without a class name, a Python file must have only one task."""
    suffix = file.suffix.lower()
    if suffix in FILE_LOADERS:
        return LoadedTask(file.stem, FILE_LOADERS[suffix](file), source=str(file.resolve()))
    task = _instantiate(_find_task_class(file, class_name))
    if class_name:
        return LoadedTask(f"{file.stem}:{class_name}", task, source=f"{file.resolve()}:{class_name}")
    return LoadedTask(file.stem, task, source=str(file.resolve()))


def _load_installed(name: str) -> LoadedTask:
    """Load a task that another package declares as an entry point."""
    installed = installed_tasks()
    entry_point = installed.get(name.lower())
    if entry_point is None:
        raise TaskError(_unknown_task_message(name, known_ids=[*TASKS, *installed]))
    try:
        task_class = entry_point.load()
    except Exception as error:
        raise TaskError(f"The task {name} ({entry_point.value}) cannot be loaded: {with_place(error)}") from error
    if not (inspect.isclass(task_class) and issubclass(task_class, Task)):
        raise TaskError(f"The task {name} names {entry_point.value}, which is no subclass of capgym.tasks.Task.")
    return LoadedTask(entry_point.name, _instantiate(task_class), source=entry_point.name)


def _unknown_task_message(name: str, known_ids: list[str]) -> str:
    """Say that there is no such task, and guess whether the user gave half of an id or misspelt one."""
    lower_name = name.lower()
    suite_members = [task_id for task_id in known_ids if _suite_name(task_id) == lower_name.rstrip("/")]
    if suite_members:
        return f'"{name}" is a suite, which `bench` takes. One of its tasks is "{suite_members[0]}".'

    suggestions = [task_id for task_id in known_ids if task_id.partition("/")[2] == lower_name]
    suggestions += get_close_matches(lower_name, known_ids, n=1)
    sentences = [f'No task "{name[:MAX_QUOTED_LENGTH]}".']
    if suggestions:
        sentences.append(f'Did you mean "{suggestions[0]}"?')
    suffixes = " or ".join(_task_file_suffixes())
    sentences.append(f"`capgym tasks list` shows them all; your own is a {suffixes} file.")
    return " ".join(sentences)


def _find_task_class(file: Path, class_name: str) -> type[Task]:
    """Run a Python file, and return the task class of that name which it defines, or else its only one."""
    module = import_file(file, "task file", TaskError)
    task_classes: dict[str, type[Task]] = {}
    for name, value in vars(module).items():
        if inspect.isclass(value) and issubclass(value, Task) and value.__module__ == module.__name__:
            task_classes[name] = value
    if class_name:
        if class_name not in task_classes:
            raise TaskError(f"{file}: {unknown_name('task class', class_name, task_classes)}")
        return task_classes[class_name]

    candidates = [task_class for task_class in task_classes.values() if not inspect.isabstract(task_class)]
    if not candidates:
        # Instantiating an abstract class gives an error that names the method which it lacks.
        candidates = list(task_classes.values())
    if not candidates:
        raise TaskError(f"{file} defines no subclass of capgym.tasks.Task.")
    if len(candidates) > 1:
        raise TaskError(f"{file} defines several tasks. Name one, as in {file}:{candidates[0].__name__}.")
    return candidates[0]


def _instantiate(task_class: type[Task]) -> Task:
    """Make an instance of a task class, and check its attributes."""
    with author_errors(task_class):
        task = task_class()
    _check_attributes(task)
    return task


def _check_attributes(task: Task) -> None:
    """Raise a TaskError if the task's author has set a `rig`, a `version` or a `solution` that cannot be used."""
    name = type(task).__name__
    if not isinstance(task.rig, Rig):
        raise TaskError(f"{name}.rig must be a capgym.robots.Rig, got {task.rig!r}. To name an arm, use --arm.")
    if not task.rig.camera_names:
        raise TaskError(f"{name}.rig needs at least one camera.")
    if isinstance(task.version, bool) or not isinstance(task.version, int) or task.version < 1:
        raise TaskError(f"{name}.version must be a whole number, 1 or more, got {task.version!r}.")
    if not isinstance(task.solution, str | None):
        raise TaskError(f"{name}.solution must be a string of code, got a {type(task.solution).__name__}.")
