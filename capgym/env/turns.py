"""What a simulated env and one across the bridge share: one step is one turn of policy code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces

from capgym.env.aids import Aids
from capgym.env.differencing import Differencer, check_rig
from capgym.env.forking import PastTurn
from capgym.env.marks import marked
from capgym.env.options import Options
from capgym.env.prompt import Setting, manual, write_prompt
from capgym.env.spaces import Unicode
from capgym.env.toolbox import Dispatcher, Exchange, PrimitiveSource, Toolbox, load_primitives
from capgym.env.trace import trace
from capgym.errors import InputError, unknown_name
from capgym.primitives import Primitive, Session
from capgym.primitives.brief import brief_primitives
from capgym.primitives.high_level import high_level_primitives
from capgym.primitives.locating import locate_by_pointing, locate_by_sight
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.standard import standard_primitives
from capgym.robots.pose import Array
from capgym.robots.rig import Rig
from capgym.robots.robot import Robot
from capgym.sandbox.inside import messages
from capgym.sandbox.sandbox import Ending, Sandbox, TurnResult

Observation: TypeAlias = dict[str, Any]
Info: TypeAlias = dict[str, Any]
Step: TypeAlias = tuple[Observation, float, bool, bool, Info]
Sections: TypeAlias = Mapping[str, Sequence[Primitive[..., Any]]]

MAX_INSTRUCTION = 4096


class TurnEnv(gymnasium.Env[Observation, str], ABC):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    _setting: Setting = "bridge"

    def __init__(
        self,
        rig: Rig,
        options: Options,
        primitives: Sequence[PrimitiveSource],
        render_mode: str | None,
        aids: Aids,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(unknown_name("render mode", render_mode, self.metadata["render_modes"]))
        aids.check(options)
        if options.changes:
            check_rig(rig, aids.describer)
        self.options, self.render_mode, self.aids = options, render_mode, aids
        self.primitive_sources = tuple(primitives)
        self.own_primitives = load_primitives(primitives)
        self._toolbox = Toolbox({**self._sections(rig), "More primitives": self.own_primitives})
        for each in aids.skills.functions if aids.skills else ():
            if each.name in self._toolbox.by_name:
                raise InputError(f"The skill {each.name} has the name of a primitive. Rename it.")
        self.pixels = PixelConvention.named(options.pixels)
        self.prompt = write_prompt(rig, self._toolbox, options, aids, self._setting)
        """The policy's manual."""
        self._cameras_in_prompt = rig.cameras
        self._manuals = [
            (name, manual(each, self.pixels, len(rig.arms))) for name, each in self._toolbox.by_name.items()
        ]

        self._cameras = rig.camera_names if options.images else ()
        lenses = [(name, rig.intrinsics(name, options.image_size)) for name in self._cameras]
        images = spaces.Dict([(name, spaces.Box(0, 255, (n.height, n.width, 3), np.uint8)) for name, n in lenses])
        self.observation_space = spaces.Dict(
            {"text": Unicode(max(options.output_bytes, MAX_INSTRUCTION)), "images": images}
        )
        self.action_space = Unicode(options.source_bytes)

        self.turn = 0
        """Turns played in this episode."""
        self.last_calls: list[Exchange] = []
        self.last_timed_out = False
        self._past: list[PastTurn] = []
        self._episode: tuple[Session, Sandbox] | None = None
        self._differencer: Differencer | None = None
        self._over = True

    @property
    def robot(self) -> Robot:
        return self._current()[0].robot

    @property
    def primitive_names(self) -> list[str]:
        return list(self._toolbox.by_name)

    @property
    def confinement(self) -> str:
        """How this episode's code is confined: "landlock+seccomp", "seccomp" or "none"."""
        return self._current()[1].confinement

    @property
    @abstractmethod
    def cut_short(self) -> Ending | None:
        """What ends the episode now, whatever the policy wants."""

    @abstractmethod
    def _begin(self, seed: int) -> tuple[Robot, str, int]:
        """The robot, the instruction, and the seed of the policy's own randomness."""

    @abstractmethod
    def _settle(self) -> None:
        """After each turn."""

    @abstractmethod
    def _judge(self) -> tuple[bool | None, float, bool | None]:
        """Success, progress, and success at rest."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        if seed is not None and (isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0):
            raise InputError(f"A seed must be a whole number, 0 or more; got {seed!r}.")
        super().reset(seed=None if seed is None else int(seed))
        self._end()
        robot, instruction, policy_seed = self._begin(int(self.np_random.integers(1 << 31) if seed is None else seed))
        if robot.rig.cameras != self._cameras_in_prompt:
            # A scene may move its cameras anew for each seed.
            self.prompt = write_prompt(robot.rig, self._toolbox, self.options, self.aids, self._setting)
            self._cameras_in_prompt = robot.rig.cameras
        chosen, skills = self.options, self.aids.skills
        prelude = messages.Run(skills.source, f"<{skills.name}>") if skills else None
        sandbox = Sandbox(self._manuals, policy_seed, chosen.limits, confined=not chosen.unconfined, prelude=prelude)
        self._episode = (session := Session(robot, self.pixels, self.aids.segmenter)), sandbox
        self._differencer = (
            Differencer(session, self.aids.describer, instruction, chosen.marks) if chosen.changes else None
        )
        self.turn, self.last_calls, self.last_timed_out, self._over = 0, [], False, False
        self._past = []
        return self._observe(instruction, None)

    def step(self, action: str) -> Step:
        if not isinstance(action, str):
            raise InputError(f"An action is a string of Python code, got a {type(action).__name__}.")
        return self.replay_step(action, ())

    def replay_step(self, code: str | None, recorded: Sequence[Exchange]) -> Step:
        """`step`, with external primitives answered from a record. With no code, the record's calls are made."""
        if self._over:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset().")
        session, sandbox = self._current()
        # Stays set if a fault interrupts the turn, whose episode then cannot go on.
        self._over = True
        self.turn += 1
        dispatcher, began = Dispatcher(self._toolbox, session, recorded), session.robot.time
        self.last_calls = dispatcher.exchanges

        def respond(request: bytes, write_line: Callable[[str], None]) -> tuple[bytes, Ending | None]:
            reply = dispatcher.answer(request, write_line)
            return reply, Ending(None) if session.finished else self.cut_short

        def settle() -> list[str]:
            self._settle()
            lines = session.take_notices() + (trace(self.last_calls, began) if self.options.trace else [])
            if self._differencer:
                is_last = session.finished or self.turn >= self.options.turns or self.cut_short
                lines += self._differencer.lines(wanted=code is not None and not is_last)
            return lines

        if code is None:
            for call in recorded:
                respond(call.request, lambda line: None)
            result = TurnResult("\n".join(settle()), None, timed_out=False)
        else:
            result = sandbox.run(code, f"<turn {self.turn}>", respond, settle)
        self.last_timed_out, tools = result.timed_out, self._toolbox.by_name
        calls = [call if tools[call.name].external else replace(call, reply=b"") for call in self.last_calls]
        self._past.append(PastTurn(code, calls, result.text, result.timed_out))

        observation, info = self._observe(result.text, result.error)
        terminated = session.finished
        truncated = not terminated and (self.turn >= self.options.turns or self.cut_short is not None)
        self._over = terminated or truncated
        if self._over:
            sandbox.close()
        return observation, float(bool(self._over and info["success"])), terminated, truncated, info

    def render(self) -> Array | None:
        """The main camera's picture."""
        robot = self.robot
        return robot.picture(robot.rig.camera_names[0]).copy() if self.render_mode else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:  # type: ignore[override]
        self.close()

    def close(self) -> None:
        self._end()

    def _end(self) -> None:
        if self._episode:
            self._episode[1].close()
        self._episode, self._differencer, self._over = None, None, True

    def _sections(self, rig: Rig) -> Sections:
        if self.options.level == "brief":
            return brief_primitives(rig)
        if self.aids.grounder:
            return high_level_primitives(rig, partial(locate_by_pointing, self.aids.grounder), external=True)
        if self.options.level == "high":
            return high_level_primitives(rig, locate_by_sight)
        return standard_primitives(rig, learned_segmenter=bool(self.aids.segmenter))

    def _out_of_time(self) -> Ending:
        return Ending(
            "SimTimeLimit", f"SimTimeLimit: the episode's {self.options.sim_seconds:g} s of robot time are used up."
        )

    def _current(self) -> tuple[Session, Sandbox]:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("No episode has begun. Call reset().")
        return self._episode

    def _observe(self, text: str, error: str | None) -> tuple[Observation, Info]:
        session, _ = self._current()
        shown, session.shown = session.shown, []
        success, progress, at_rest = self._judge()
        images = {name: session.robot.picture(name).copy() for name in self._cameras}
        for number, name in enumerate(images if self.options.marks else ()):
            camera = session.camera(name)
            images[name] = marked(
                images[name], camera.survey().objects if camera.senses_depth and not number else (), self.pixels
            )
        return {"text": text, "images": images}, {
            "success": success,
            "success_at_rest": at_rest,
            "progress": progress,
            "error": error,
            "shown": shown,
        }
