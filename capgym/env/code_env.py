"""The env itself: one step is one turn of policy code."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces

from capgym.env.options import Options
from capgym.env.privileged import privileged_primitives, true_locator
from capgym.env.prompt import manual, write_prompt
from capgym.env.spaces import Unicode
from capgym.env.toolbox import Dispatcher, Exchange, PrimitiveSource, Toolbox, load_primitives
from capgym.errors import InputError, TaskError, unknown_name
from capgym.primitives import Session
from capgym.primitives.high_level import high_level_primitives
from capgym.primitives.locating import Grounder, locate_by_pointing, locate_by_sight
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.standard import standard_primitives
from capgym.robots.arms import arm_named
from capgym.robots.pose import Array
from capgym.robots.sim.cameras import CameraSettings
from capgym.robots.sim.rendering import choose_renderer
from capgym.sandbox.sandbox import Ending, Sandbox, TurnResult
from capgym.tasks.loading import LoadedTask
from capgym.tasks.state import PrivilegedState
from capgym.tasks.world import World

Observation: TypeAlias = dict[str, Any]
Info: TypeAlias = dict[str, Any]
Step: TypeAlias = tuple[Observation, float, bool, bool, Info]

MAX_INSTRUCTION = 4096


class CodeEnv(gymnasium.Env[Observation, str]):
    """Made by `capgym.make`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        task: LoadedTask,
        options: Options,
        primitives: Sequence[PrimitiveSource] = (),
        render_mode: str | None = None,
        grounder: Grounder | None = None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(unknown_name("render mode", render_mode, self.metadata["render_modes"]))
        self.task, self.options, self.render_mode = task, options, render_mode
        self.renderer = choose_renderer(options.renderer)
        self.primitive_sources = tuple(primitives)
        self.own_primitives = load_primitives(primitives)
        self._played = copy.copy(task.task)
        if options.arm != "panda":
            self._played.rig = task.task.rig.with_arm(arm_named(options.arm))
        rig = self._played.rig
        self.grounder = grounder
        if grounder and (options.level != "high" or options.privileged):
            raise InputError("A grounder is for the high-level set on perception, as in the tiers S2, M1 and M2.")
        if grounder:
            sections = high_level_primitives(rig, partial(locate_by_pointing, grounder), external=True)
        elif options.level == "high":
            sections = high_level_primitives(
                rig, true_locator(self.privileged_state) if options.privileged else locate_by_sight
            )
        else:
            sections = standard_primitives(rig)
            sections["True state"] = privileged_primitives(self.privileged_state) if options.privileged else []
        self._toolbox = Toolbox(sections | {"More primitives": self.own_primitives})
        self.pixels = PixelConvention.named(options.pixels)
        self.prompt = write_prompt(rig, self._toolbox, options)
        """The policy's manual."""
        self._manuals = [
            (name, manual(each, self.pixels, len(rig.arms))) for name, each in self._toolbox.by_name.items()
        ]

        self._cameras = rig.camera_names if options.images else ()
        shape = (options.image_size, options.image_size, 3)
        images = spaces.Dict([(name, spaces.Box(0, 255, shape, np.uint8)) for name in self._cameras])
        self.observation_space = spaces.Dict(
            {"text": Unicode(max(options.output_bytes, MAX_INSTRUCTION)), "images": images}
        )
        self.action_space = Unicode(options.source_bytes)

        self.turn = 0
        """Turns played in this episode."""
        self.last_calls: list[Exchange] = []
        self.last_timed_out = False
        self._episode: tuple[World, Session, Sandbox] | None = None
        self._over = True

    @property
    def world(self) -> World:
        """The simulation. It is privileged: for the harness, the expert and the critic, never for a policy."""
        return self._current()[0]

    @property
    def confinement(self) -> str:
        """How this episode's code is confined: "landlock+seccomp", "seccomp" or "none"."""
        return self._current()[2].confinement

    def privileged_state(self) -> PrivilegedState:
        return self.world.state()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        if seed is not None and (isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0):
            raise InputError(f"A seed must be a whole number, 0 or more; got {seed!r}.")
        super().reset(seed=None if seed is None else int(seed))
        self.close()
        scene_seed = int(self.np_random.integers(1 << 31) if seed is None else seed)
        cameras = CameraSettings(self.renderer, self.options.image_size, self.options.depth_noise)
        world = World(self._played, scene_seed, cameras, self.options.sim_seconds)
        if len(world.instruction) > MAX_INSTRUCTION:
            raise TaskError(f"{self.task.id}: the instruction is over {MAX_INSTRUCTION} characters.")
        # From the settled state and not from the seed, which a policy could find by trying each one.
        policy_seed = int.from_bytes(hashlib.sha256(world.digest().encode()).digest()[:4])
        sandbox = Sandbox(self._manuals, policy_seed, self.options.limits, confined=not self.options.unconfined)
        self._episode = world, Session(world.robot, self.pixels), sandbox
        self.turn, self.last_calls, self.last_timed_out, self._over = 0, [], False, False
        return self._observe(world.instruction, None)

    def step(self, action: str) -> Step:
        if not isinstance(action, str):
            raise InputError(f"An action is a string of Python code, got a {type(action).__name__}.")
        return self.replay_step(action, ())

    def replay_step(self, code: str | None, recorded: Sequence[Exchange]) -> Step:
        """`step`, with external primitives answered from a record. With no code, the record's calls are made."""
        if self._over:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset().")
        world, session, sandbox = self._current()
        # Stays set if a fault interrupts the turn, whose episode then cannot go on.
        self._over = True
        self.turn += 1
        dispatcher = Dispatcher(self._toolbox, session, recorded)
        self.last_calls = dispatcher.exchanges

        def respond(request: bytes, write_line: Callable[[str], None]) -> tuple[bytes, Ending | None]:
            reply = dispatcher.answer(request, write_line)
            if session.finished:
                return reply, Ending(None)
            out_of_time = f"SimTimeLimit: the episode's {self.options.sim_seconds:g} s of robot time are used up."
            return reply, Ending("SimTimeLimit", out_of_time) if world.physics.out_of_time else None

        def settle() -> list[str]:
            world.settle()
            return session.take_notices()

        if code is None:
            for call in recorded:
                respond(call.request, lambda line: None)
            result = TurnResult("\n".join(settle()), None, timed_out=False)
        else:
            result = sandbox.run(code, f"<turn {self.turn}>", respond, settle)
        self.last_timed_out = result.timed_out

        observation, info = self._observe(result.text, result.error)
        terminated = session.finished
        truncated = not terminated and (self.turn >= self.options.turns or world.physics.out_of_time)
        self._over = terminated or truncated
        if self._over:
            sandbox.close()
        return observation, float(self._over and info["success"]), terminated, truncated, info

    def render(self) -> Array | None:
        """The main camera's picture."""
        robot = self.world.robot
        return robot.picture(robot.rig.camera_names[0]).copy() if self.render_mode else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:  # type: ignore[override]
        self.close()

    def close(self) -> None:
        if self._episode:
            self._episode[2].close()
            # They hold the simulation in a cycle, which would keep it and its model until the next collection.
            self._episode[0].physics.watchers.clear()
        self._episode, self._over = None, True

    def _current(self) -> tuple[World, Session, Sandbox]:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("No episode has begun. Call reset().")
        return self._episode

    def _observe(self, text: str, error: str | None) -> tuple[Observation, Info]:
        world, session, _ = self._current()
        shown, session.shown = session.shown, []
        success, progress, at_rest = world.judge()
        images = {name: world.robot.picture(name).copy() for name in self._cameras}
        return {"text": text, "images": images}, {
            "success": success,
            "success_at_rest": at_rest,
            "progress": progress,
            "error": error,
            "shown": shown,
        }
