"""The class that a task extends."""

from abc import ABC, abstractmethod

from numpy.random import Generator

from capgym.robots.rig import Rig
from capgym.tasks.goals import Goal
from capgym.tasks.scene import Scene
from capgym.tasks.state import PrivilegedState
from capgym.tasks.success_rule import AT_REST, SuccessRule


class Task(ABC):
    """A scene and a goal, drawn anew from each seed."""

    instruction: str = ""
    """What the policy is told. `build` may set it."""
    version: int = 1
    """Raise it whenever the goal, the instruction or the scene changes, since earlier scores then do not compare."""
    rig: Rig = Rig()
    """The arms and cameras."""
    solution: str | None = None
    """A reference program, which the expert plays in place of planning."""
    starts: int | None = None
    """If it has a fixed list of starts, how many: seeds beyond that repeat them."""
    digest: str = ""
    """Of the data files that define it, for the record."""
    success_rule: SuccessRule = AT_REST
    """This says when the goal has to hold. A benchmark with an official rule of its own names that here."""

    @abstractmethod
    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the objects to `scene` and return the goal. Take all randomness from `rng`."""

    def expert_turn(self, state: PrivilegedState) -> str | None:
        """Code for the expert's next turn, where its own planning would not do. None leaves the turn to it."""
        return None


class DataTask(Task):
    """This is a task that is defined by data files and not by Python code, as LIBERO's tasks are.

    Its `digest` covers all that it builds, and its errors name the place in those files themselves.
    """
