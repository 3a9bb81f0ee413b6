"""This module defines what a suite of tasks is: its tasks, and all that the rest of capgym has to know about them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from capgym.tasks.success_rule import AT_REST, SuccessRule
from capgym.tasks.task import Task

ProgressCallback: TypeAlias = Callable[[str, int, int], None]
"""A download calls this with the title of what it is fetching, the bytes done so far, and the bytes in all."""


@dataclass(frozen=True)
class Budget:
    """This limits a suite's episodes, so that its scores can be compared.

    Attributes:
        max_turns: The most turns that a run may allow. A turn is one block of code from the agent under test.
        sim_seconds: The simulated seconds that each episode is allowed. A run may set neither more nor fewer.
    """

    max_turns: int
    sim_seconds: float


@dataclass(frozen=True)
class Download:
    """This says how to get the files of a suite that is built from another project's data.

    Attributes:
        name: The name that `capgym tasks fetch` takes.
        fetch: A function that gets the files, and returns their folder. It is given local clones of the authors'
            repositories to copy from in place of downloading, and a function to report progress to.
    """

    name: str
    fetch: Callable[[Sequence[Path], ProgressCallback], Path]


@dataclass(frozen=True, kw_only=True, eq=False)
class Suite:
    """This is a named set of tasks that `capgym bench` can play.

    A task's id is "SUITE/NAME", after the suite that it belongs to. A suite may also be a selection of other suites'
    tasks, as "tabletop-train" is. Only its `tasks` and its `budget` then matter.

    Attributes:
        name: The suite's name, in lower case.
        tasks: Each task's id, with a class or a function that makes the task.
        budget: The limits that a run has to keep to if it names this suite. Without them, the user's options apply.
        success_rule: The rule by which its tasks are judged. The default, `AT_REST`, asks that the goal hold at the
            end, once the scene has come to rest. With that default, a task that names another rule keeps its own.
        port_of: The name of the benchmark that the suite imitates, if it does so with capgym's own arms and objects.
        caveats: Each task whose score does not mean what its instruction suggests, with a sentence that says why.
        held_out: The ids of the tasks that are kept for testing. No model is to be trained on them.
        download: How to get the suite's files, if it needs any.
        file_loaders: For each kind of task file that the suite is made of, its suffix with the dot, such as ".bddl",
            and a function that loads one. Users can then play files of that kind that they have written themselves.
    """

    name: str
    tasks: Mapping[str, Callable[[], Task]]
    budget: Budget | None = None
    success_rule: SuccessRule = AT_REST
    port_of: str | None = None
    caveats: Mapping[str, str] = field(default_factory=dict)
    held_out: frozenset[str] = frozenset()
    download: Download | None = None
    file_loaders: Mapping[str, Callable[[Path], Task]] = field(default_factory=dict)

    @property
    def is_selection(self) -> bool:
        """Return whether the tasks belong to other suites, and this one only selects them."""
        return not any(task.startswith(f"{self.name}/") for task in self.tasks)

    @property
    def notes(self) -> list[str]:
        """Return a report's warning if the suite is a port. A report adds the `caveats` and the rule's note itself."""
        if self.port_of is None:
            return []
        return [
            f"The {self.name} tasks are ports from {self.port_of}. Scores are not comparable with its published ones."
        ]
