"""The expert's turn-by-turn loop: look, plan, do one step, check it."""

from collections.abc import Generator, Mapping
from functools import partial
from typing import TypeAlias

from capgym.agents.agent import Action, AgentInfo
from capgym.env.code_env import CodeEnv
from capgym.errors import InputError, TaskError
from capgym.expert import writing, writing_high_level
from capgym.expert.layout import Layout, printed_layout, true_layout
from capgym.expert.planning import Move, ordered_predicates, plan, things_named
from capgym.expert.pointing import pixel_on
from capgym.robots.pose import Array
from capgym.tasks.goals import On, Predicate

Script: TypeAlias = Generator[str, str, None]
"""Yields each turn's code, and is sent what that turn printed."""

MAX_SETBACKS = 4


class Expert:
    """It reads true state to choose its next step and the pixel to point at, and never to place the hand.

    In text mode it reads only the goal, which is the instruction's meaning, and what its turns print.
    That mode is the default in an env with no images, unless there is no turn to spare for looking, or
    the primitives are the high-level ones, which take names and not pixels.
    """

    def __init__(self, env: CodeEnv, *, text_mode: bool | None = None) -> None:
        self._env = env
        self._high_level = env.options.level == "high"
        can_look = env.options.turns > 1 and not self._high_level
        if text_mode and not can_look:
            raise InputError("The expert's text mode needs the low-level primitives and more than one turn.")
        self._text_mode = can_look and not env.options.images if text_mode is None else text_mode
        self._script: Script | None = None

    def describe(self) -> AgentInfo:
        return AgentInfo("expert", "scripted expert", privileged=True, settings={"text_mode": self._text_mode})

    def reset(self, prompt: str) -> None:
        self._predicates = ordered_predicates(self._env.world.goal)
        self._script = None
        if self._high_level and len(self._env.world.robot.rig.arms) > 1:
            raise TaskError("The expert cannot use the high-level set with several arms.")

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        try:
            if self._script is None:
                self._script = self._play()
                return Action(next(self._script))
            return Action(self._script.send(text))
        except StopIteration:
            return None

    def _play(self) -> Script:
        look = f"\n{writing.LOOK}" if self._text_mode else ""
        printed = (yield writing.LOOK) if self._text_mode else ""
        setbacks, expected = 0, None
        while setbacks <= MAX_SETBACKS:
            layout = self._layout(printed)
            moves = None if layout is None else plan(self._predicates, layout, partial(self._is_met, layout))
            if moves == []:
                break
            if moves and expected is not None and len(moves) > expected:
                setbacks += 1
            if layout and moves and self._turns_left() < 2 * len(moves):
                yield self._all_at_once(moves, layout)
                return

            picking = self._pick(moves[0], layout) if layout and moves else None
            if moves and picking:
                move, expected = moves[0], len(moves) - 1
                printed = yield picking
                if self._holds(move, printed):
                    if not move.puts_down:
                        break
                    printed = yield self._place(move) + look
                    if _let_go(printed):
                        continue
            setbacks, expected = setbacks + 1, None
            printed = yield writing_high_level.RETREAT if self._high_level else writing.RETREAT + look
        yield writing.FINISH

    def _pick(self, move: Move, layout: Layout) -> str | None:
        if self._high_level:
            return writing_high_level.pick(move)
        finders = self._finders(move, layout)
        return writing.pick(move, finders) if finders else None

    def _place(self, move: Move) -> str:
        return writing_high_level.place(move) if self._high_level else writing.place(move)

    def _all_at_once(self, moves: list[Move], layout: Layout) -> str:
        """With too few turns to look between steps, things are found by their colour or their name instead."""
        steps = []
        for move in moves:
            by_color = {name: writing.by_color(layout[name].color) for name in filter(None, [move.thing, move.onto])}
            steps.append(writing_high_level.pick(move) if self._high_level else writing.pick(move, by_color))
            steps += [self._place(move)] if move.puts_down else []
        return "\n\n".join([*steps, writing.FINISH])

    def _turns_left(self) -> int:
        return self._env.options.turns - self._env.turn

    def _layout(self, printed: str) -> Layout | None:
        """None if something that the goal names cannot be seen."""
        if not self._text_mode:
            return true_layout(self._env.privileged_state())
        named = things_named(self._predicates)
        layout = printed_layout(printed, named)
        return layout if all(thing.name in layout for thing in named) else None

    def _is_met(self, layout: Layout, predicate: Predicate) -> bool:
        if not self._text_mode:
            return predicate.holds(self._env.privileged_state())
        return isinstance(predicate, On) and layout[predicate.thing.name].rests_on(layout[predicate.support.name])

    def _holds(self, move: Move, printed: str) -> bool:
        if self._text_mode:
            return "holding=True" in printed and "slipped" not in printed
        return bool(self._env.privileged_state()[move.thing].held_by)

    def _finders(self, move: Move, layout: Layout) -> dict[str, str] | None:
        """An expression for each thing that the move involves, or None if one is hidden."""
        names = [move.thing, *filter(None, [move.onto])]
        if self._text_mode:
            return {name: f"objects[{layout[name].index}]" for name in names}
        world, state = self._env.world, self._env.privileged_state()
        cameras, finders = world.robot.rig.camera_names, {}
        for name in names:
            for camera in cameras:
                frame = world.robot.capture(camera)
                if pixel := pixel_on(world, frame, state[name]):
                    first, second = self._env.pixels.whole(*pixel, frame.intrinsics)
                    choice = "" if camera == cameras[0] else f', "{camera}"'
                    finders[name] = f"object_at({first}, {second}{choice})"
                    break
        return finders if len(finders) == len(names) else None


def _let_go(printed: str) -> bool:
    """Placing prints its probe's status only if it got as far as putting the thing down."""
    return bool({"contact", "reached"} & set(printed.splitlines()))
