"""This module defines `Task`, the class that every task extends.

The policy is the agent under test. It plays an episode in turns, each of which is one block of Python code that drives
the robot. The scripted expert is a built-in agent that writes such code from the task's goal and the true state.
"""

from abc import ABC, abstractmethod

from numpy.random import Generator

from capgym.robots.rig import Rig
from capgym.tasks.goals import Goal
from capgym.tasks.scene import Scene
from capgym.tasks.state import PrivilegedState
from capgym.tasks.success_rule import AT_REST, SuccessRule


class Task(ABC):
    """A task draws a scene and a goal anew from each seed. A subclass defines `build`, and gives an `instruction`.

    Attributes:
        instruction: What the policy is told to do. Set it on the class, or in `build` if it depends on the seed.
        version: Increase this whenever the goal, the instruction or the scene changes, since earlier scores then do not
            compare with later ones.
        rig: The arms and the cameras.
        solution: The code of a reference program, which the scripted expert plays as one turn, in place of planning.
        starts: The number of initial states, if the task has a fixed list of them. Seeds beyond that repeat them.
        digest: A hash of the data files that define the task, if it has any. Each episode's record keeps it.
        success_rule: This says when the goal has to hold. By default that is at the end, once the scene has come to
            rest. A suite that has an official rule sets that here.
    """

    instruction: str = ""
    version: int = 1
    rig: Rig = Rig()
    solution: str | None = None
    starts: int | None = None
    digest: str = ""
    success_rule: SuccessRule = AT_REST

    @abstractmethod
    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the objects to `scene` and return the goal. Take all randomness from `rng`."""

    def expert_turn(self, state: PrivilegedState) -> str | None:
        """Return the code of the scripted expert's next turn, or None to let the expert plan that turn itself.

        This is not called if the task has a `solution`, nor in the expert's text mode, in which it does not read the
        true state and plans from the goal and from what its turns print. It is always in that mode at the "brief"
        level, a set of robot functions for small models. By default it also is in an env that has no images, the
        low-level robot functions and more than one turn.
        """
        return None


class DataTask(Task):
    """This is a task that is defined by data files and not by Python code.

    The class adds no methods, but capgym treats its subclasses differently in two ways:

    - A resumed evaluation tells whether the task has changed by its `digest`, and not by comparing the objects and the
      goal that it builds. So `digest` must cover every file that defines them.
    - A TaskError that it raises is not prefixed with a line of Python, so it should name the place in the data file.
    """
