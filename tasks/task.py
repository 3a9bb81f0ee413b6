"""The class that a task extends."""

from abc import ABC, abstractmethod
from typing import ClassVar

from numpy.random import Generator

from capgym.robots.rig import Rig
from capgym.tasks.goals import Goal
from capgym.tasks.scene import Scene


class Task(ABC):
    """A scene and a goal, drawn anew from each seed."""

    instruction: str = ""
    """What the policy is told. `build` may set it."""
    rig: ClassVar[Rig] = Rig()
    """The arms and cameras."""

    @abstractmethod
    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the objects to `scene` and return the goal. Take all randomness from `rng`."""
