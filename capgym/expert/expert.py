"""The expert's turn-by-turn loop: look, plan, do one step, check it."""

import math
from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from capgym.agents.agent import Action
from capgym.env.code_env import CodeEnv
from capgym.errors import InputError, TaskError
from capgym.expert import writing, writing_high_level
from capgym.expert.brief import play_briefly
from capgym.expert.choosing import Chooser
from capgym.expert.geometric.steps import GEOMETRIC, Steps
from capgym.expert.layout import Layout, printed_layout
from capgym.expert.ordering import is_plain, ordered_agenda, require_standard
from capgym.expert.planning import Move, in_easy_reach, plan, things_named
from capgym.expert.pointing import HiddenError, Pointer
from capgym.expert.skill import Skill
from capgym.expert.two_arms import with_arm
from capgym.records.agent import AgentInfo
from capgym.robots.pose import Array
from capgym.tasks.author_errors import author_errors
from capgym.tasks.goals import Predicate
from capgym.tasks.predicates import Held, Lifted, Near, On
from capgym.tasks.task import Task

Script: TypeAlias = Generator[str, str, None]
"""Yields each turn's code, and is sent what that turn printed."""

MAX_TRIES = 4
"""Of one step, before the expert gives up."""


class Expert:
    """It reads true state to choose its next step and the pixel to point at, and never to place the hand.

    In text mode it reads only the goal, which is the instruction's meaning, and what its turns print.
    That mode is the default in an env with no images, unless there is no turn to spare for looking, or
    the primitives are the high-level ones, which take names and not pixels.
    """

    def __init__(self, env: CodeEnv, *, text_mode: bool | None = None) -> None:
        self._env, self._pointer = env, Pointer(env)
        self._high_level = env.options.level == "high"
        can_look = env.options.turns > 1 and not self._high_level
        if text_mode and not can_look:
            raise InputError("The expert's text mode needs the low-level primitives and more than one turn.")
        self._text_mode = can_look and not env.options.images if text_mode is None else text_mode
        self._text_mode |= env.options.level == "brief"
        self._script: Script | None = None
        self._hemmed_in: str | None = None

    def describe(self) -> AgentInfo:
        return AgentInfo("expert", "scripted expert", privileged=True, settings={"text_mode": self._text_mode})

    def reset(self, prompt: str) -> None:
        """TaskError if the task is beyond it."""
        self._script, self._hemmed_in, world = None, None, self._env.world
        has_own_steps = world.task.solution or (
            not self._text_mode and type(world.task).expert_turn is not Task.expert_turn
        )
        if has_own_steps and self._env.options.level != "brief":
            return
        require_standard(world.goal.predicates)
        plain = all(map(is_plain, world.goal.predicates)) and not any(p.hidden for p in world.scene.placements.values())
        is_searched = any(isinstance(each, GEOMETRIC) for each in world.goal.predicates)
        if is_searched and (self._text_mode or self._high_level or self._env.options.turns == 1):
            raise TaskError("For this task the expert needs images, the low-level primitives and more than one turn.")
        if self._env.options.turns == 1 and world.goal.agenda != world.goal.predicates:
            raise TaskError("The expert plans one stage at a time, so for this task it needs more than one turn.")
        if plain and self._high_level:
            # That leaves only pushing.
            with suppress(HiddenError):
                plain = not isinstance(Chooser(self._pointer, world, world.start, None).next_step(), Skill)
        if (self._text_mode or self._high_level) and not (plain and len(world.scene.rig.arms) == 1):
            raise TaskError(
                "For this task the expert has to point at pixels: it needs images and the low-level primitives."
            )

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        try:
            if self._script is None:
                self._script = self._play()
                return Action(next(self._script))
            return Action(self._script.send(text))
        except StopIteration:
            return None

    def _play(self) -> Script:
        if self._env.options.level == "brief":
            yield from play_briefly(self._env.world.goal)
            return
        if solution := self._env.world.task.solution:
            yield solution
            return
        look = f"\n{writing.LOOK}" if self._text_mode else ""
        printed = (yield writing.LOOK) if self._text_mode else ""
        tries: Counter[str] = Counter()
        goal = self._env.world.goal
        stage = goal.agenda
        while max(tries.values(), default=0) < MAX_TRIES:
            if goal.agenda != stage:
                stage, tries = goal.agenda, Counter()
            try:
                skill = self._next_skill(printed, tries)
            except HiddenError:
                skill = Skill("clear the view", [self._retreat() + look])
            if skill is None:
                break
            tries[skill.name] += 1
            if len(skill.turns) > self._turns_left():
                yield "\n\n".join(skill.turns)
                continue
            printed = yield skill.turns[0]
            self._hemmed_in = skill.thing if "in the hand's way" in printed else None
            if skill.thing and ("Traceback" in printed or not self._holds(skill.thing, printed)):
                printed = yield self._retreat() + look
            elif skill.turns[1:]:
                printed = yield skill.turns[1] + look
                if skill.thing and self._is_stuck(skill.thing, printed):
                    printed = yield self._retreat() + look
            elif skill.thing and self._text_mode:
                if goal.agenda == stage:
                    break
                printed = yield writing.PUT_DOWN + look
        yield writing.FINISH

    def _next_skill(self, printed: str, tries: Counter[str]) -> Skill | None:
        """None when nothing is left that it can do."""
        world = self._env.world
        if self._text_mode:
            plain = ordered_agenda(world.goal)
            layout = printed_layout(printed, named := things_named(plain), world.scene.rig.table_rise)
            if any(thing.name not in layout for thing in named):
                raise HiddenError
            suits = partial(in_easy_reach, world.scene.rig)
            return self._carry(plan(plain, layout, partial(_seems_met, layout), suits), layout)

        state = self._env.privileged_state()
        with author_errors(world.task):
            if not isinstance(code := world.task.expert_turn(state), str | None):
                raise TaskError(f"expert_turn must return a string of code or None, not a {type(code).__name__}.")
            if code:
                return Skill(code, [code])
        if any(isinstance(each, GEOMETRIC) for each in world.goal.agenda):
            return Steps(world, self._pointer, state, tries).next()
        chooser = Chooser(self._pointer, world, state, self._hemmed_in)
        if not isinstance(step := chooser.next_step(), Skill):
            return self._carry(chooser.all_moves() if self._turns_left() < 2 else step, chooser.layout)
        return Skill("let go", [self._retreat()]) if self._high_level else step

    def _carry(self, moves: list[Move], layout: Layout) -> Skill | None:
        if not moves:
            return None
        if self._turns_left() < 2 * len(moves) and self._turns_left() < 3:
            # With too few turns to look between steps, things are found by their colour or their name instead.
            steps = [
                turn
                for move in moves
                for turn in self._turns(move, {n: writing.by_color(layout[n].color) for n in move.names})
            ]
            return Skill("all at once", ["\n\n".join([*steps, writing.FINISH])])
        move = moves[0]
        if self._text_mode:
            finders = {name: f"objects[{layout[name].index}]" for name in move.names}
        else:
            state = self._env.privileged_state()
            finders = {name: "" if self._high_level else self._pointer.thing(state[name]) for name in move.names}
        return Skill(f"carry {move.thing} to {move.onto or move.spot}", self._turns(move, finders), move.thing)

    def _turns(self, move: Move, finders: dict[str, str]) -> list[str]:
        picking = writing_high_level.pick(move) if self._high_level else writing.pick(move, finders)
        place = writing_high_level.place if self._high_level else writing.place
        turns = [picking, place(move, self._env.world.scene.rig.table_rise)] if move.puts_down else [picking]
        return [with_arm(turn, move.arm) for turn in turns]

    def _retreat(self) -> str:
        return writing_high_level.RETREAT if self._high_level else writing.retreat(self._env.world.scene.rig)

    def _turns_left(self) -> int:
        return self._env.options.turns - self._env.turn

    def _holds(self, thing: str, printed: str) -> bool:
        if self._text_mode:
            return "holding=True" in printed and "slipped" not in printed
        return bool(self._env.privileged_state()[thing].held_by)

    def _is_stuck(self, thing: str, printed: str) -> bool:
        """Whether a skill's last turn left the thing in the hand against the goal."""
        if self._text_mode:
            # Placing prints its probe's status only if it got as far as putting the thing down.
            return not {"contact", "reached"} & set(printed.splitlines())
        state = self._env.privileged_state()
        wanted = any(isinstance(each, Held | Lifted) and each.holds(state) for each in self._env.world.goal.predicates)
        return bool(state[thing].held_by) and not wanted


def _seems_met(layout: Layout, predicate: Predicate) -> bool:
    if isinstance(predicate, Near):
        places = (layout[thing.name].position[:2] for thing in (predicate.thing, predicate.other))
        return math.dist(*places) < predicate.within
    return isinstance(predicate, On) and layout[predicate.thing.name].rests_on(layout[predicate.support.name])
