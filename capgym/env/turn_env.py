"""What a simulated env and one across the bridge share: one step is one turn of policy code."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces

from capgym.env.addons import Addons
from capgym.env.call_log import MAX_ESSENTIAL_BYTES, Exchange, checksum
from capgym.env.feedback.changes import ChangeReporter, check_rig
from capgym.env.feedback.marks import marked
from capgym.env.feedback.trace import trace
from capgym.env.hooks import TurnHooks
from capgym.env.options import Options
from capgym.env.past_turn import PastTurn
from capgym.env.prompt import manual, write_prompt
from capgym.env.spaces import Unicode
from capgym.env.toolbox import Dispatcher, PrimitiveSource, Toolbox, load_primitives
from capgym.errors import InputError, PhysicsError, unknown_name
from capgym.primitives import Primitive, Session
from capgym.primitives.brief import brief_primitives
from capgym.primitives.high_level import high_level_primitives
from capgym.primitives.locators import locate_by_pointing, locate_by_sight
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.standard import standard_primitives
from capgym.robots.pose import Array
from capgym.robots.rig import Rig
from capgym.robots.robot import Robot
from capgym.sandbox.inside import messages
from capgym.sandbox.sandbox import Ending, Sandbox, TurnResult
from capgym.tasks.success_rule import SuccessRule

Observation: TypeAlias = dict[str, Any]
Info: TypeAlias = dict[str, Any]
Step: TypeAlias = tuple[Observation, float, bool, bool, Info]
Sections: TypeAlias = Mapping[str, Sequence[Primitive[..., Any]]]

MAX_INSTRUCTION = 4096
RECORD_FULL = Ending(
    "RecordLimit", f"RecordLimit: the episode's motions and outside answers fill {MAX_ESSENTIAL_BYTES >> 20} MiB."
)


class TurnEnv(gymnasium.Env[Observation, str], ABC):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    _success_rule: SuccessRule | None = None

    def __init__(
        self,
        rig: Rig,
        options: Options,
        primitives: Sequence[PrimitiveSource],
        render_mode: str | None,
        aids: Addons,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(unknown_name("render mode", render_mode, self.metadata["render_modes"]))
        aids.check(options)
        if options.changes:
            check_rig(rig, aids.describer)
        self.options, self.render_mode, self.addons = options, render_mode, aids
        self.primitive_sources = tuple(primitives)
        self.own_primitives = load_primitives(primitives)
        self._toolbox = Toolbox({**self._sections(rig), "More primitives": self.own_primitives})
        for each in aids.skills.functions if aids.skills else ():
            if each.name in self._toolbox.by_name:
                raise InputError(f"The skill {each.name} has the name of a primitive. Rename it.")
        self.pixels = PixelConvention.named(options.pixels)
        self.prompt = write_prompt(rig, self._toolbox, options, aids, self._success_rule)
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

        self.hooks = TurnHooks()
        self.turn = 0
        """Turns played in this episode."""
        self.last_calls: list[Exchange] = []
        self.last_timed_out = False
        self.past_turns: list[PastTurn] = []
        """This episode's turns, as `repeat_turn` takes them."""
        self._episode: tuple[Session, Sandbox] | None = None
        self._differencer: ChangeReporter | None = None
        self._running_dispatcher: Dispatcher | None = None
        self._turn_began = 0.0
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
    def cut_short(self) -> Ending | None:
        """What ends the episode now, whatever the policy wants."""
        return self._robot_ending() or (RECORD_FULL if self._dispatcher.log.is_full else None)

    @abstractmethod
    def _robot_ending(self) -> Ending | None:
        """Why the robot can do no more in this episode, if it cannot."""

    def _note_instability(self, error: PhysicsError) -> None:
        """Called when the physics has become unstable in a turn. Raising makes that a fault."""
        raise error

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
            self.prompt = write_prompt(robot.rig, self._toolbox, self.options, self.addons, self._success_rule)
            self._cameras_in_prompt = robot.rig.cameras
        chosen, skills = self.options, self.addons.skills
        prelude = messages.Run(skills.source, f"<{skills.name}>") if skills else None
        sandbox = Sandbox(self._manuals, policy_seed, chosen.limits, confined=not chosen.unconfined, prelude=prelude)
        self._episode = (session := Session(robot, self.pixels, self.addons.segmenter)), sandbox
        self._differencer = (
            ChangeReporter(session, self.addons.describer, instruction, chosen.marks) if chosen.changes else None
        )
        self.turn, self.last_calls, self.last_timed_out, self._over = 0, [], False, False
        self._running_dispatcher, self.past_turns = Dispatcher(self._toolbox, session, self.hooks), []
        return self._observe(instruction, None)

    def step(self, action: str) -> Step:
        if not isinstance(action, str):
            raise InputError(f"An action is a string of Python code, got a {type(action).__name__}.")
        return self.replay_step(action, ())

    def replay_step(self, code: str | None, recorded: Sequence[Exchange]) -> Step:
        """`step`, with external primitives answered from a record. With no code, the record's calls are made."""
        self._begin_turn(recorded)
        if code is None:
            self._make_calls(recorded)
            result = TurnResult("\n".join(self._feedback(asks_models=False)), None, timed_out=False)
        else:
            feedback = partial(self._feedback, asks_models=True)
            result = self._current()[1].run(code, f"<turn {self.turn}>", self._respond, feedback)
        return self._end_turn(code, result)

    def repeat_turn(self, past: PastTurn) -> tuple[Step, bool]:
        """Play a turn of another copy of this episode, so that the robot does exactly what it did there.

        The code runs again, which brings back its variables. If it gives a primitive other arguments this time, the
        recorded ones are used. If it calls another primitive, it is ended, and the remaining calls are made without it.
        Returns the step, and whether the code made the same calls to its end.
        """
        self._begin_turn(past.calls)
        remaining, repeats = deque(past.calls), True

        def respond(request: bytes, write_line: Callable[[str], None]) -> tuple[bytes, Ending | None]:
            nonlocal repeats
            if not remaining or remaining[0].checksum != checksum(request):
                repeats = False
                call, _ = messages.decode_from_sandbox(request)
                if not remaining or remaining[0].name != getattr(call, "name", None):
                    return b"", Ending(None)
                request = remaining[0].request or request
            remaining.popleft()
            return self._respond(request, write_line)

        if past.code is not None:
            self._current()[1].run(past.code, f"<turn {self.turn}>", respond)
        self._make_calls(remaining)
        self._feedback(asks_models=False)
        step = self._end_turn(past.code, TurnResult(past.text, past.error, past.timed_out))
        return step, past.code is None or (repeats and not remaining)

    def printed_so_far(self) -> str:
        """What the latest turn has printed, which is all that is left of its text if a fault has cut it off."""
        return self._episode[1].last_output.text() if self._episode else ""

    def _begin_turn(self, recorded: Sequence[Exchange]) -> None:
        if self._over:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset().")
        # Stays set if a fault interrupts the turn, whose episode then cannot go on.
        self._over = True
        self.turn += 1
        self._dispatcher.begin_turn(recorded)
        self.last_calls, self._turn_began = self._dispatcher.log.turn, self.robot.time

    def _respond(self, request: bytes, write_line: Callable[[str], None]) -> tuple[bytes, Ending | None]:
        try:
            reply = self._dispatcher.answer(request, write_line)
        except PhysicsError as error:
            self._note_instability(error)
            reply = b""
        return reply, Ending(None) if self._current()[0].finished else self.cut_short

    def _make_calls(self, calls: Iterable[Exchange]) -> None:
        """Make recorded calls without their code. One whose request was not kept changed nothing."""
        for call in calls:
            if call.packed_request:
                self._respond(call.request, lambda line: None)

    def _feedback(self, *, asks_models: bool) -> list[str]:
        """Let the scene settle, and return the lines that follow the turn's own output."""
        session, _ = self._current()
        try:
            self._settle()
        except PhysicsError as error:
            self._note_instability(error)
        lines = session.take_notices()
        if self.options.trace:
            lines += trace(self.last_calls, self._turn_began)
        if self._differencer:
            is_last = session.finished or self.turn >= self.options.turns or self.cut_short
            lines += self._differencer.lines(wanted=asks_models and not is_last)
        return lines

    def _end_turn(self, code: str | None, result: TurnResult) -> Step:
        session, sandbox = self._current()
        self.last_timed_out = result.timed_out
        calls = [call.essentials() for call in self.last_calls]
        self.past_turns.append(PastTurn(code, calls, result.text, result.error, result.timed_out))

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
        self._episode = self._differencer = self._running_dispatcher = None
        self._over = True

    def _sections(self, rig: Rig) -> Sections:
        if self.options.level == "brief":
            return brief_primitives(rig)
        if self.addons.grounder:
            return high_level_primitives(rig, partial(locate_by_pointing, self.addons.grounder), external=True)
        if self.options.level == "high":
            return high_level_primitives(rig, locate_by_sight)
        return standard_primitives(rig, learned_segmenter=bool(self.addons.segmenter))

    def _out_of_time(self) -> Ending:
        return Ending(
            "SimTimeLimit", f"SimTimeLimit: the episode's {self.options.sim_seconds:g} s of robot time are used up."
        )

    @property
    def _dispatcher(self) -> Dispatcher:
        if self._running_dispatcher is None:
            raise gymnasium.error.ResetNeeded("No episode has begun. Call reset().")
        return self._running_dispatcher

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
                images[name], camera.segmentation().objects if camera.senses_depth and not number else (), self.pixels
            )
        return {"text": text, "images": images}, {
            "success": success,
            "success_at_rest": at_rest,
            "progress": progress,
            "error": error,
            "shown": shown,
        }
