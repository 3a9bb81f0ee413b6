"""This module reports an exception in a task's code as a mistake of the task's author, with its file and line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capgym.errors import TaskError
from capgym.source_files import place_in
from capgym.tasks.task import DataTask, Task


@contextmanager
def author_errors(task: Task | type[Task], missing: str = "") -> Iterator[None]:
    """Turn any exception in the block into a TaskError, such as "my_task.py, line 7: NameError: ...".

    Args:
        task: The task whose code the block runs, or its class.
        missing: What a KeyError in this block means, if it has a known meaning. The message then says that.
    """
    task_class = task if isinstance(task, type) else type(task)
    try:
        yield
    except Exception as error:
        if missing and isinstance(error, KeyError):
            raise TaskError(f"{task_class.__name__}: {missing}: {error}.") from error
        if not isinstance(error, TaskError):
            raise TaskError(f"{_location(task_class, error)}: {type(error).__name__}: {error}") from error
        if issubclass(task_class, DataTask):
            # Such a task is defined by a data file and not by code, and its errors already name the line of that file.
            raise
        raise TaskError(f"{_location(task_class, error)}: {error}") from error


def _location(task_class: type[Task], error: Exception) -> str:
    """Return the last line of the task's file that the exception passed through, or else the name of its class."""
    build_code = getattr(task_class.build, "__code__", None)
    task_file = getattr(build_code, "co_filename", None)
    if not task_file:
        return task_class.__name__
    return place_in(Path(task_file), error) or task_class.__name__
