"""This module defines `Expert`, the scripted agent that plays any task whose goal is made of standard predicates.

It is privileged, but only in what it decides: it reads true state to choose its next step and the pixel to point at.
Every position, offset and angle in its code is measured by a primitive, or is the same in every scene.
"""

from collections import Counter
from collections.abc import Mapping

from capgym.agents.agent import Action
from capgym.env.code_env import CodeEnv
from capgym.errors import InputError, TaskError
from capgym.expert import plays
from capgym.expert.planning.aims import is_plain, require_standard
from capgym.expert.planning.planner import Planner
from capgym.expert.steps import Carry
from capgym.records.agent import AgentInfo
from capgym.robots.pose import Array
from capgym.tasks.task import Task


class Expert:
    """This agent reads true state to choose its next step and the pixel to point at, and never to place the hand.

    In text mode it reads only the goal, which is the instruction's meaning, and what its turns print. That mode is the
    default in an env with no images, unless there is no turn to spare for looking, or the primitives are the high-level
    ones, which take names and not pixels.
    """

    def __init__(self, env: CodeEnv, *, text_mode: bool | None = None) -> None:
        options = env.options
        can_look = options.turns > 1 and options.level != "high"
        if text_mode and not can_look:
            raise InputError("The expert's text mode needs the low-level primitives and more than one turn.")
        if text_mode is None:
            text_mode = can_look and not options.images
        self._env = env
        self._is_in_text_mode = text_mode or options.level == "brief"
        self._script: plays.Script | None = None

    def describe(self) -> AgentInfo:
        """Return the expert's description for the record."""
        return AgentInfo("expert", "scripted expert", privileged=True, settings={"text_mode": self._is_in_text_mode})

    def reset(self, prompt: str) -> None:
        """Begin an episode, or raise a TaskError that says why its task is beyond the expert."""
        self._script = None
        world = self._env.world
        options = self._env.options
        has_own_turns = not self._is_in_text_mode and type(world.task).expert_turn is not Task.expert_turn
        if (world.task.solution or has_own_turns) and options.level != "brief":
            return
        require_standard(world.goal.predicates)
        if options.turns == 1 and world.goal.agenda != world.goal.predicates:
            raise TaskError("The expert plans one stage at a time, so for this task it needs more than one turn.")
        if self._is_in_text_mode or options.level == "high":
            self._require_plain_task()
        if self._is_in_text_mode:
            self._require_distinct_colors()

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        """Return the next turn's code, given what the last one printed, or None once there is no more to do."""
        try:
            if self._script is None:
                self._script = plays.play(self._env, self._is_in_text_mode)
                return Action(next(self._script))
            return Action(self._script.send(text))
        except StopIteration:
            return None

    def _require_plain_task(self) -> None:
        """Raise a TaskError unless picking up and putting down things in plain view, with one arm, solves the task."""
        world = self._env.world
        rig = world.scene.rig
        is_any_hidden = any(placement.hidden for placement in world.scene.placements.values())
        is_enough = all(map(is_plain, world.goal.predicates)) and not is_any_hidden and len(rig.arms) == 1
        if is_enough and not self._is_in_text_mode:
            is_enough = isinstance(Planner(world.goal, rig, world.start, Counter()).next_step(), Carry | None)
        if not is_enough:
            raise TaskError(
                "For this task the expert has to point at pixels: it needs images and the low-level primitives."
            )

    def _require_distinct_colors(self) -> None:
        """Raise a TaskError if a thing that the goal names has the colour of another, from which no text tells it."""
        world = self._env.world
        colors = Counter(placement.thing.color for placement in world.scene.placements.values())
        for predicate in world.goal.predicates:
            for thing in predicate.named_things:
                if colors[thing.color] > 1:
                    raise TaskError(
                        f'The expert cannot tell "{thing.name}" from another {thing.color} object by the printed list. '
                        "For this task it needs images and the low-level primitives."
                    )
