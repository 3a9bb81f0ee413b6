"""This module defines what a simulated env and a real robot's env share: each step runs one turn of policy code.

The policy is whatever writes the code, usually a language model. The code runs in a sandbox. Each call of a primitive
(a robot function, such as `move_to`) comes back to this process, where a dispatcher runs it on the robot. After the
code has ended, the scene settles and is judged, and any feedback is added to what the code printed.

An external primitive is one whose answer may not repeat, such as one that asks a model. A fault is an exception that is
not the policy's doing. It is raised out of the step, and the episode cannot go on. An episode's record is what is
stored of it, and a rig is the robot's arms, cameras and workspace.

A call's request is the bytes that carry its name and arguments from the sandbox. To save room, a recorded call may lack
its request, unless it may have changed something, as a motion does.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import gymnasium
import numpy as np

from capgym.env.addons import Addons
from capgym.env.call_log import MAX_ESSENTIAL_BYTES, Exchange, checksum
from capgym.env.dispatcher import Dispatcher
from capgym.env.feedback.changes import check_rig
from capgym.env.feedback.turn_feedback import TurnFeedback
from capgym.env.hooks import TurnHooks
from capgym.env.options import Options
from capgym.env.past_turn import PastTurn
from capgym.env.prompt.manual import primitive_manual, write_prompt
from capgym.env.spaces import Unicode, observation_space
from capgym.env.toolbox import PrimitiveSource, Sections, Toolbox, built_in_sections, load_primitives
from capgym.errors import InputError, PhysicsError, unknown_name
from capgym.primitives import Session
from capgym.primitives.pixels import PixelConvention
from capgym.robots.pose import Array
from capgym.robots.rig import Rig
from capgym.robots.robot import Robot
from capgym.sandbox.inside import messages
from capgym.sandbox.sandbox import Sandbox, TurnResult
from capgym.sandbox.turn import TurnEnding
from capgym.tasks.success_rule import SuccessRule

Observation: TypeAlias = dict[str, Any]
Info: TypeAlias = dict[str, Any]
Step: TypeAlias = tuple[Observation, float, bool, bool, Info]
"""As in Gymnasium, a step gives the observation, the reward, `terminated`, `truncated` and the info."""

MAX_INSTRUCTION = 4096
"""An instruction has at most this many characters."""
RECORD_FULL = TurnEnding(
    "RecordLimit", f"RecordLimit: the episode's motions and outside answers fill {MAX_ESSENTIAL_BYTES >> 20} MiB."
)
"""This ends an episode once the calls that a replay needs have filled the room for them in its record."""
_QUIET_END = TurnEnding(None)
"""This ends a turn's code with no error, as `done()` does."""


class EpisodeStart(NamedTuple):
    """This is the robot and the instruction of a new episode, with the seed of the policy's own randomness."""

    robot: Robot
    instruction: str
    policy_seed: int


class Verdict(NamedTuple):
    """This says how the task stands. Both kinds of success are None on a real robot, where only a person judges.

    Attributes:
        success: Whether the task is done, by its own rule. Some rules count the first moment at which the goal held.
        progress: How much of the task is done, from 0 to 1.
        success_at_rest: Whether the goal holds now, with the scene at rest.
    """

    success: bool | None
    progress: float
    success_at_rest: bool | None


@dataclass(frozen=True)
class _RunningEpisode:
    """These are the parts of an env that are made anew for each episode.

    The session holds the robot and what its primitives share, such as `finished`, which the policy's `done()` sets.
    """

    session: Session
    sandbox: Sandbox
    dispatcher: Dispatcher
    feedback: TurnFeedback


class TurnEnv(gymnasium.Env[Observation, str], ABC):
    """This is a Gymnasium env whose action is Python code. A subclass supplies the robot, and judges the task.

    Attributes:
        prompt: The policy's manual, which describes the robot and every primitive.
        primitive_sources: The user's primitives and their files, as they were given.
        own_primitives: The user's primitives, once those files have been loaded.
        hooks: The functions that are called while a turn runs.
        turn: How many turns have been played in this episode.
        last_calls: The latest turn's calls of primitives.
        last_timed_out: Whether a limit on CPU time or sleep cut the latest turn short.
        past_turns: This episode's turns, as `repeat_turn` takes them.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        rig: Rig,
        options: Options,
        primitives: Sequence[PrimitiveSource],
        render_mode: str | None,
        addons: Addons,
        success_rule: SuccessRule | None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(unknown_name("render mode", render_mode, self.metadata["render_modes"]))
        addons.check(options)
        if options.changes:
            check_rig(rig, addons.describer)
        self.options = options
        self.render_mode = render_mode
        self.addons = addons
        self.pixels = PixelConvention.named(options.pixels)

        self.primitive_sources = tuple(primitives)
        self.own_primitives = load_primitives(primitives)
        self._toolbox = Toolbox({**self._built_in_sections(rig), "More primitives": self.own_primitives})
        if addons.skills:
            addons.skills.check_names(self._toolbox.by_name)
        self._manuals = [
            (name, primitive_manual(primitive, self.pixels, len(rig.arms)))
            for name, primitive in self._toolbox.by_name.items()
        ]
        self._success_rule = success_rule
        self._write_prompt(rig)

        self._observed_cameras = rig.camera_names if options.images else ()
        max_text_length = max(options.output_bytes, MAX_INSTRUCTION)
        self.observation_space = observation_space(rig, self._observed_cameras, options.image_size, max_text_length)
        self.action_space = Unicode(options.source_bytes)

        self.hooks = TurnHooks()
        self._episode: _RunningEpisode | None = None
        self._is_over = True
        self._forget_turns()

    @property
    def robot(self) -> Robot:
        """Return the robot of the present episode."""
        return self._running_episode().session.robot

    @property
    def primitive_names(self) -> list[str]:
        """Return the name of every primitive that policy code may call."""
        return list(self._toolbox.by_name)

    @property
    def confinement(self) -> str:
        """Return how this episode's code is confined: "landlock+seccomp", "seccomp" or "none"."""
        return self._running_episode().sandbox.confinement

    @property
    def cut_short(self) -> TurnEnding | None:
        """Return what ends the episode now, whatever the policy wants, or None if nothing does."""
        ending = self._robot_ending()
        if ending is None and self._running_episode().dispatcher.log.is_full:
            return RECORD_FULL
        return ending

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        """Begin an episode with a new sandbox, and return the instruction with the first pictures.

        Gymnasium's `options` are ignored, since the env's own are fixed when it is made.
        """
        if seed is not None:
            if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
                raise InputError(f"A seed must be a whole number, 0 or more; got {seed!r}.")
            seed = int(seed)
        super().reset(seed=seed)
        self._end_episode()
        if seed is None:
            seed = int(self.np_random.integers(1 << 31))
        start = self._begin(seed)
        self._open_episode(start.robot, start.instruction, self._start_sandbox(start.policy_seed))
        self._running_episode().session.seed = start.policy_seed
        change_reporter = self._running_episode().feedback.change_reporter
        if change_reporter:
            change_reporter.begin()
        return self._observe(start.instruction, error=None)

    def step(self, action: str) -> Step:
        """Run one turn of policy code. The reward is 1 at the end of a successful episode, and otherwise 0."""
        if not isinstance(action, str):
            raise InputError(f"An action is a string of Python code, got a {type(action).__name__}.")
        return self.replay_step(action, recorded=())

    def replay_step(self, code: str | None, recorded: Sequence[Exchange]) -> Step:
        """Run a turn in which external primitives are answered from the `recorded` calls.

        If `code` is None, the recorded calls are made directly, and no model is asked what has changed in the scene.
        A replay passes None from the first turn that a limit on CPU time or sleep cut short, since where the code
        stopped depends on the machine's speed, and later code would lack that turn's variables.
        """
        self._begin_turn(recorded)
        if code is None:
            self._make_calls(recorded)
            result = TurnResult("\n".join(self._settle_and_report(asks_models=False)), None, timed_out=False)
        else:
            after_code = partial(self._settle_and_report, asks_models=True)
            result = self._running_episode().sandbox.run(code, f"<turn {self.turn}>", self._respond, after_code)
        return self._end_turn(code, result)

    def repeat_turn(self, past: PastTurn) -> tuple[Step, bool]:
        """Play a turn of another copy of this episode, so that the robot does exactly what it did there.

        The code runs again, which brings back its variables. If it gives a primitive other arguments this time, the
        recorded ones are used. If it calls another primitive, it is ended, and the remaining calls are made without it.

        Returns:
            The step, and whether the code made the same calls to its end.
        """
        self._begin_turn(past.calls)
        remaining = deque(past.calls)
        has_deviated = False

        def respond(request: bytes, write_line: Callable[[str], None]) -> tuple[bytes, TurnEnding | None]:
            nonlocal has_deviated
            if not remaining or remaining[0].checksum != checksum(request):
                has_deviated = True
                call, _ = messages.decode_from_sandbox(request)
                if not (remaining and isinstance(call, messages.Call) and call.name == remaining[0].name):
                    return b"", _QUIET_END
                # A recorded request may be missing, but only if its call is taken to have changed nothing.
                request = remaining[0].request or request
            remaining.popleft()
            return self._respond(request, write_line)

        if past.code is not None:
            self._running_episode().sandbox.run(past.code, f"<turn {self.turn}>", respond)
        self._make_calls(remaining)
        self._settle_and_report(asks_models=False)
        step = self._end_turn(past.code, TurnResult(past.text, past.error, past.timed_out))
        made_same_calls = past.code is None or not (has_deviated or remaining)
        return step, made_same_calls

    def printed_so_far(self) -> str:
        """Return what the latest turn has printed, which is all that is left of its text if a fault cut it off."""
        return self._episode.sandbox.last_output.text() if self._episode else ""

    def render(self) -> Array | None:
        """Return the main camera's RGB picture, or None if the env was made with no render mode."""
        session = self._running_episode().session
        if not self.render_mode:
            return None
        return session.robot.picture(session.camera().name).copy()

    def close(self) -> None:
        """End the present episode and its sandbox. A simulated env can still be reset afterwards."""
        self._end_episode()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:  # type: ignore[override]
        self.close()

    @abstractmethod
    def _begin(self, seed: int) -> EpisodeStart:
        """Make the robot and its scene ready for an episode."""

    @abstractmethod
    def _settle(self) -> None:
        """Let the scene come to rest after a turn."""

    @abstractmethod
    def _judge(self) -> Verdict:
        """Say how the task stands now."""

    @abstractmethod
    def _robot_ending(self) -> TurnEnding | None:
        """Return why the robot can do no more in this episode, or None if it can."""

    def _note_instability(self, error: PhysicsError) -> None:
        """Deal with physics that has become unstable in a turn. Raising the error makes it a fault."""
        raise error

    def _built_in_sections(self, rig: Rig) -> Sections:
        """Return those of our primitives that the options call for."""
        return built_in_sections(rig, self.options, self.addons)

    def _write_prompt(self, rig: Rig) -> None:
        self.prompt = write_prompt(rig, self._toolbox, self.options, self.addons, self._success_rule)
        self._cameras_in_prompt = rig.cameras

    def _open_episode(self, robot: Robot, instruction: str, sandbox: Sandbox) -> None:
        """Make the parts of an episode in which no turn has been played."""
        if robot.rig.cameras != self._cameras_in_prompt:
            # A scene may move its cameras anew for each seed.
            self._write_prompt(robot.rig)
        session = Session(robot, self.pixels, self.addons.segmenter, self.addons.grounder)
        feedback = TurnFeedback(session, self.options, self.addons.describer, instruction)
        self._episode = _RunningEpisode(session, sandbox, Dispatcher(self._toolbox, session, self.hooks), feedback)
        self._is_over = False
        self._forget_turns()

    def _start_sandbox(self, policy_seed: int) -> Sandbox:
        """Start the process for one episode's code, with any library of skills already defined in it."""
        skills = self.addons.skills
        prelude = messages.Run(skills.source, f"<{skills.name}>") if skills else None
        is_confined = not self.options.unconfined
        return Sandbox(self._manuals, policy_seed, self.options.limits, confined=is_confined, prelude=prelude)

    def _forget_turns(self) -> None:
        self.turn = 0
        self.last_calls: list[Exchange] = []
        self.last_timed_out = False
        self.past_turns: list[PastTurn] = []
        self._turn_start_time = 0.0

    def _begin_turn(self, recorded: Sequence[Exchange]) -> None:
        if self._is_over:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset().")
        # This stays set if a fault interrupts the turn, after which the episode cannot go on.
        self._is_over = True
        self.turn += 1
        dispatcher = self._running_episode().dispatcher
        dispatcher.begin_turn(recorded)
        # The dispatcher adds to this list as the turn runs.
        self.last_calls = dispatcher.log.turn
        self._turn_start_time = self.robot.time

    def _respond(self, request: bytes, write_line: Callable[[str], None]) -> tuple[bytes, TurnEnding | None]:
        """Answer one call from the sandbox. Return the reply, and what ends the turn's code here, if anything does."""
        episode = self._running_episode()
        try:
            reply = episode.dispatcher.answer(request, write_line)
        except PhysicsError as error:
            self._note_instability(error)
            # No reply is needed, since `cut_short` now ends the code.
            reply = b""
        if episode.session.finished:
            return reply, _QUIET_END
        return reply, self.cut_short

    def _make_calls(self, calls: Iterable[Exchange]) -> None:
        """Make recorded calls without their code. One whose request was not kept is taken to have changed nothing."""
        for call in calls:
            # `packed_request` is the request gzipped, and is empty if it was not kept.
            if call.packed_request:
                self._respond(call.request, write_line=lambda line: None)

    def _settle_and_report(self, *, asks_models: bool) -> list[str]:
        """Let the scene settle, and return the lines that follow the code's own output in the turn's text."""
        episode = self._running_episode()
        try:
            self._settle()
        except PhysicsError as error:
            self._note_instability(error)
        lines = episode.session.take_notices()
        # No policy reads the last turn's text, so no model is paid to describe it.
        is_last_turn = episode.session.finished or self._has_met_limit()
        asks_describer = asks_models and not is_last_turn
        return lines + episode.feedback.lines(self.last_calls, self._turn_start_time, asks_describer=asks_describer)

    def _end_turn(self, code: str | None, result: TurnResult) -> Step:
        episode = self._running_episode()
        self.last_timed_out = result.timed_out
        calls = [call.essentials() for call in self.last_calls]
        self.past_turns.append(PastTurn(code, calls, result.text, result.error, result.timed_out))

        observation, info = self._observe(result.text, result.error)
        terminated = episode.session.finished
        truncated = not terminated and self._has_met_limit()
        self._is_over = terminated or truncated
        if self._is_over:
            episode.sandbox.close()
        reward = 1.0 if self._is_over and info["success"] else 0.0
        return observation, reward, terminated, truncated, info

    def _has_met_limit(self) -> bool:
        return self.turn >= self.options.turns or self.cut_short is not None

    def _observe(self, text: str, error: str | None) -> tuple[Observation, Info]:
        """Return the observation and the info. The caller must keep the info's verdict on the task from the policy.

        The info's "shown" holds the pictures that the code has passed to the primitive `show` in this turn.
        """
        episode = self._running_episode()
        shown = episode.session.shown
        episode.session.shown = []
        for name in self.robot.rig.camera_names:
            episode.session.camera(name).forget_old_look()
        verdict = self._judge()
        observation = {"text": text, "images": episode.feedback.pictures(self._observed_cameras)}
        info = {
            "success": verdict.success,
            "success_at_rest": verdict.success_at_rest,
            "progress": verdict.progress,
            "error": error,
            "shown": shown,
        }
        return observation, info

    def _out_of_time(self) -> TurnEnding:
        message = f"SimTimeLimit: the episode's {self.options.sim_seconds:g} s of robot time are used up."
        return TurnEnding("SimTimeLimit", message)

    def _running_episode(self) -> _RunningEpisode:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("No episode has begun. Call reset().")
        return self._episode

    def _end_episode(self) -> None:
        if self._episode:
            self._episode.sandbox.close()
        self._episode = None
        self._is_over = True
