"""This module runs a task's `build` method for one seed, and checks what it returns."""

import copy

import numpy as np
from numpy.random import Generator

from capgym.errors import TaskError
from capgym.tasks.author_errors import author_errors
from capgym.tasks.goals import FirstMoment, Goal
from capgym.tasks.scene import NoRoomError, Scene
from capgym.tasks.task import Task

LAYOUT_TRIES = 20
"""A scene in which some object finds no free place is drawn again, up to this many times in all."""


def build_scene(original: Task, seed: int) -> tuple[Task, Scene, Goal]:
    """Draw the scene and the goal of one episode, and leave the task that is given as it is.

    Returns:
        The copy of the task that built them, which has the episode's instruction; the scene; and the goal. If the
        task's success rule counts the first moment at which the goal holds, the goal is wrapped in `FirstMoment`.
    """
    rng = np.random.default_rng(seed)
    with author_errors(original):
        task, scene, goal = _build_with_retries(original, rng, seed)

    name = type(task).__name__
    if not isinstance(goal, Goal):
        raise TaskError(f"{name}.build must return a goal, such as On(a, b); it returned {goal!r}.")
    if not isinstance(task.instruction, str) or not task.instruction.strip():
        raise TaskError(f"{name} has no instruction. Set `instruction` on the class or in `build`.")
    if task.success_rule.counts_first_moment:
        goal = FirstMoment(goal)
    return task, scene, goal


def _build_with_retries(original: Task, rng: Generator, seed: int) -> tuple[Task, Scene, Goal]:
    """Build until all the objects fit. The generator runs on, so each try draws another layout."""
    for _ in range(LAYOUT_TRIES - 1):
        try:
            return _build_once(original, rng, seed)
        except NoRoomError:
            continue
    return _build_once(original, rng, seed)


def _build_once(original: Task, rng: Generator, seed: int) -> tuple[Task, Scene, Goal]:
    """Build on a copy of the task, so that what `build` stores on the task cannot reach a later episode."""
    # The rig is immutable, so the copy shares it.
    task = copy.deepcopy(original, memo={id(original.rig): original.rig})
    scene = Scene(task.rig, rng, seed)
    goal = task.build(scene, rng)
    return task, scene, goal
