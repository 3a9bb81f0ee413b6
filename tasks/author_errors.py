"""Reporting a mistake in a task's own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capgym.errors import TaskError
from capgym.source_files import place_in
from capgym.tasks.task import DataTask, Task


@contextmanager
def author_errors(task: Task | type[Task], missing: str = "") -> Iterator[None]:
    """Report a mistake in a task's own code with its file and line."""
    cls = task if isinstance(task, type) else type(task)
    try:
        yield
    except Exception as error:
        if missing and isinstance(error, KeyError):
            raise TaskError(f"{cls.__name__}: {missing}: {error}.") from error
        if isinstance(error, TaskError) and issubclass(cls, DataTask):
            # It names the line of its own file.
            raise
        own_file = getattr(getattr(cls.build, "__code__", None), "co_filename", None)
        place = (own_file and place_in(Path(own_file), error)) or cls.__name__
        kind = "" if isinstance(error, TaskError) else f"{type(error).__name__}: "
        raise TaskError(f"{place}: {kind}{error}") from error
