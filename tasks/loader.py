"""Finding a task by its id, or in a user's file."""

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
from capgym.tasks.catalogue import BUILT_IN, FILE_LOADERS, SUITES, TASKS, installed_tasks
from capgym.tasks.task import Task

TaskLike: TypeAlias = str | os.PathLike[str] | Task | type[Task]


@dataclass(frozen=True)
class LoadedTask:
    id: str
    task: Task
    source: str | None
    """What `load_task` takes to load it again: its id, or "/path/file.py:Class". None if nothing does."""


def load_task(task: TaskLike) -> LoadedTask:
    """Take an id, "file.py", "file.py:Class", "file.bddl", a Task class or an instance of one."""
    if isinstance(task, Task):
        _check_attributes(task)
        known = next((name for name, cls in BUILT_IN.items() if type(task) is cls and not vars(task)), None)
        return LoadedTask(known or type(task).__name__, task, known)
    if isinstance(task, type) and issubclass(task, Task):
        return load_task(_instantiate(task))
    if not isinstance(task, str | os.PathLike):
        raise TaskError(f"A task is an id, a Python file or a Task, got {task!r}.")
    text = os.fspath(task).strip()
    if text.lower() in BUILT_IN:
        return load_task(BUILT_IN[text.lower()])
    if text.lower() in TASKS:
        return LoadedTask(text.lower(), TASKS[text.lower()](), text.lower())
    file, class_name = split_source(text)
    if file is None:
        return _load_installed(text)
    if file.suffix.lower() in FILE_LOADERS:
        return LoadedTask(file.stem, FILE_LOADERS[file.suffix.lower()](file), str(file.resolve()))
    cls = _task_class(file, class_name)
    name = f"{file.stem}:{class_name}" if class_name else file.stem
    return LoadedTask(name, _instantiate(cls), str(file.resolve()) + (f":{class_name}" if class_name else ""))


def tasks_of(name: TaskLike) -> list[TaskLike]:
    """The ids in a suite, which is all that share the part before the slash; or the task itself."""
    if not isinstance(name, str) or split_source(name.strip())[0]:
        return [name]
    suite = name.strip().lower().rstrip("/")
    if suite in SUITES and SUITES[suite].is_selection:
        return list(SUITES[suite].tasks)
    if "/" in suite:
        return [name]
    known = [*TASKS, *installed_tasks()]
    if suite not in (suites := {task.partition("/")[0] for task in known}):
        selections = [each.name for each in SUITES.values() if each.is_selection]
        raise TaskError(f"{unknown_name('suite', name, [*sorted(suites), *selections])} Or give a task's id or file.")
    return [task for task in known if task.partition("/")[0] == suite]


def _load_installed(name: str) -> LoadedTask:
    installed = installed_tasks()
    if (point := installed.get(name.lower())) is None:
        known = [*TASKS, *installed]
        if members := [each for each in known if each.partition("/")[0] == name.lower().rstrip("/")]:
            raise TaskError(f'"{name}" is a suite, which `bench` takes. One of its tasks is "{members[0]}".')
        close = [each for each in known if each.partition("/")[2] == name.lower()]
        close += get_close_matches(name.lower(), known, n=1)
        hint = f' Did you mean "{close[0]}"?' if close else ""
        raise TaskError(
            f'No task "{name[:80]}".{hint} `capgym tasks list` shows them all; your own is a .py or .bddl file.'
        )
    try:
        cls = point.load()
    except Exception as error:
        raise TaskError(f"The task {name} ({point.value}) cannot be loaded: {with_place(error)}") from error
    if not (inspect.isclass(cls) and issubclass(cls, Task)):
        raise TaskError(f"The task {name} names {point.value}, which is no subclass of capgym.tasks.Task.")
    return LoadedTask(point.name, _instantiate(cls), point.name)


def split_source(source: str) -> tuple[Path | None, str]:
    """The file and class name of "file.py:Class". An id has no file."""
    path, _, class_name = source.rpartition(":")
    if not path.lower().endswith(".py"):
        path, class_name = source, ""
    return (Path(path).expanduser() if path.lower().endswith((".py", *FILE_LOADERS)) else None), class_name


def _instantiate(cls: type[Task]) -> Task:
    with author_errors(cls):
        task = cls()
    _check_attributes(task)
    return task


def _check_attributes(task: Task) -> None:
    name = type(task).__name__
    if not isinstance(task.rig, Rig):
        raise TaskError(f"{name}.rig must be a capgym.robots.Rig, got {task.rig!r}. To name an arm, use --arm.")
    if not task.rig.camera_names:
        raise TaskError(f"{name}.rig needs at least one camera.")
    if isinstance(task.version, bool) or not isinstance(task.version, int) or task.version < 1:
        raise TaskError(f"{name}.version must be a whole number, 1 or more, got {task.version!r}.")
    if not isinstance(task.solution, str | None):
        raise TaskError(f"{name}.solution must be a string of code, got a {type(task.solution).__name__}.")


def _task_class(file: Path, name: str) -> type[Task]:
    module = import_file(file, "task file", TaskError)
    classes = {
        key: value
        for key, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Task) and value.__module__ == module.__name__
    }
    if name:
        if name not in classes:
            raise TaskError(f"{file}: {unknown_name('task class', name, classes)}")
        return classes[name]
    concrete = [cls for cls in classes.values() if not inspect.isabstract(cls)] or list(classes.values())
    if not concrete:
        raise TaskError(f"{file} defines no subclass of capgym.tasks.Task.")
    if len(concrete) > 1:
        raise TaskError(f"{file} defines several tasks. Name one, as in {file}:{concrete[0].__name__}.")
    return concrete[0]
