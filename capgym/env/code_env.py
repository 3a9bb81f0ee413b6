"""The env of a simulated task."""

import copy
import hashlib
from collections.abc import Callable, Sequence

import gymnasium
import mujoco

from capgym.env.addons import Addons
from capgym.env.options import Options
from capgym.env.privileged import privileged_primitives, true_locator
from capgym.env.toolbox import PrimitiveSource
from capgym.env.turn_env import MAX_INSTRUCTION, Sections, TurnEnv
from capgym.errors import ForkError, PhysicsError, TaskError
from capgym.primitives.high_level import high_level_primitives
from capgym.robots.arms import arm_named
from capgym.robots.rig import Rig
from capgym.robots.robot import Robot
from capgym.robots.sim.cameras import CameraSettings
from capgym.robots.sim.renderers import choose_renderer
from capgym.sandbox.sandbox import Ending
from capgym.tasks.loader import LoadedTask
from capgym.tasks.state import PrivilegedState
from capgym.tasks.world import World

UNSTABLE = "PhysicsLimit"
"""The error of a turn in which the policy made the physics unstable."""


class CodeEnv(TurnEnv):
    """Made by `capgym.make`."""

    def __init__(
        self,
        task: LoadedTask,
        options: Options,
        primitives: Sequence[PrimitiveSource] = (),
        render_mode: str | None = None,
        aids: Addons | None = None,
    ) -> None:
        self.task, self.renderer = task, choose_renderer(options.renderer)
        self._played = copy.copy(task.task)
        self._played.rig = rig_with(task.task.rig, options.arm)
        self._world: World | None = None
        self._instability: Ending | None = None
        self._success_rule = task.task.success_rule
        super().__init__(self._played.rig, options, primitives, render_mode, aids or Addons())

    @property
    def world(self) -> World:
        """The simulation. It is privileged: for the harness, the expert and the critic, never for a policy."""
        if self._world is None:
            raise gymnasium.error.ResetNeeded("No episode has begun. Call reset().")
        return self._world

    def privileged_state(self) -> PrivilegedState:
        return self.world.state()

    def fork(self, follow: "Callable[[CodeEnv, str], object] | None" = None) -> "CodeEnv":
        """An independent copy of the running episode, with the policy's variables. Close it like any env.

        The copy plays the earlier turns again. Before each of those turns, `follow` gets the copy and the text
        that the policy had, so that an agent can be brought along.
        """
        if self._over:
            raise gymnasium.error.ResetNeeded("No episode is running, so there is none to fork.")
        twin = CodeEnv(self.task, self.options, self.own_primitives, self.render_mode, self.addons)
        twin.primitive_sources, twin._cameras = self.primitive_sources, ()
        try:
            text = twin.reset(seed=self._seed)[0]["text"]
            for past in self.past_turns:
                if follow:
                    follow(twin, text)
                _, repeats = twin.repeat_turn(past)
                if not (repeats or past.timed_out):
                    raise ForkError(
                        f"The episode cannot be forked: turn {twin.turn}'s code does not repeat. Does it read a clock?"
                    )
                text = past.text
            if twin.world.digest() != self.world.digest():
                raise ForkError("The episode cannot be forked: the same calls led to another state.")
        except BaseException:
            twin.close()
            raise
        twin._cameras, twin.np_random = self._cameras, copy.deepcopy(self.np_random)
        return twin

    def _sections(self, rig: Rig) -> Sections:
        if not self.options.privileged:
            return super()._sections(rig)
        if self.options.level == "high":
            return high_level_primitives(rig, true_locator(self.privileged_state))
        return {**super()._sections(rig), "True state": privileged_primitives(self.privileged_state)}

    def _begin(self, seed: int) -> tuple[Robot, str, int]:
        cameras = CameraSettings(self.renderer, self.options.image_size, self.options.depth_noise)
        world = World(self._played, seed, cameras, self.options.sim_seconds)
        if len(world.instruction) > MAX_INSTRUCTION:
            raise TaskError(f"{self.task.id}: the instruction is over {MAX_INSTRUCTION} characters.")
        self._world, self._seed, self._instability = world, seed, None
        # From the settled state and not from the seed, which a policy could find by trying each one.
        return world.robot, world.instruction, int.from_bytes(hashlib.sha256(world.digest().encode()).digest()[:4])

    def _settle(self) -> None:
        if not self._instability:
            self.world.settle()

    def _judge(self) -> tuple[bool, float, bool]:
        return (False, 0.0, False) if self._instability else self.world.judge()

    def _robot_ending(self) -> Ending | None:
        return self._instability or (self._out_of_time() if self.world.physics.out_of_time else None)

    def _note_instability(self, error: PhysicsError) -> None:
        """Fail the episode, unless the scene came apart before the policy had done anything to it."""
        if not self._dispatcher.has_acted:
            raise error
        self._instability = Ending(UNSTABLE, f"{UNSTABLE}: the episode is lost. {error}")
        # The last pictures and the record need a state that is finite.
        physics = self.world.physics
        mujoco.mj_resetData(physics.model, physics.data)
        self.world.pass_through(self.world.motion()[-1])

    def _end(self) -> None:
        super()._end()
        if self._world:
            # They hold the simulation in a cycle, which would keep it and its model until the next collection.
            self._world.physics.clear_watchers()
        self._world = None


def rig_with(rig: Rig, arm: str) -> Rig:
    """A task's rig, as the option `arm` changes it."""
    if arm.lower().endswith(".toml"):
        from capgym.hardware.rigs import simulated_rig
        from capgym.hardware.robot_file import RobotFile

        return simulated_rig(RobotFile.read(arm), rig)
    return rig if arm == "task" else rig.with_arm(arm_named(arm))
