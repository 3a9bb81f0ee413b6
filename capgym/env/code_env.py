"""This module defines the env of a task that is simulated in MuJoCo.

The policy, usually a language model, acts by writing Python, and each step runs one piece of its code: a turn. The code
calls primitives, which are the functions that see and move. A rig is a robot's arms, cameras and workspace.
"""

import copy
import hashlib
import weakref
from collections.abc import Callable, Sequence

import gymnasium
import mujoco

from capgym.env.addons import Addons
from capgym.env.options import Options
from capgym.env.privileged import privileged_primitives, true_locator
from capgym.env.toolbox import PrimitiveSource, Sections
from capgym.env.turn_env import MAX_INSTRUCTION, EpisodeStart, TurnEnv, Verdict
from capgym.errors import ForkError, PhysicsError, TaskError
from capgym.primitives.high_level import high_level_primitives
from capgym.robots.arms import arm_named
from capgym.robots.rig import Rig
from capgym.robots.robot import Robot
from capgym.robots.sim.cameras import CameraSettings
from capgym.robots.sim.renderers import choose_renderer
from capgym.sandbox.sandbox import Sandbox
from capgym.sandbox.turn import TurnEnding
from capgym.tasks.loader import LoadedTask
from capgym.tasks.state import PrivilegedState
from capgym.tasks.world import World

UNSTABLE = "PhysicsLimit"
"""This is the name of the error of a turn in which the policy made the physics unstable."""


class CodeEnv(TurnEnv):
    """This is the env that `capgym.make` makes. Each `reset` builds the task's scene anew from the seed.

    The argument `primitives` adds the user's own, and `aids` holds any models and skills that help the policy.

    Attributes:
        task: The task, with its id and where it came from.
        renderer: The renderer in use, which the option may have left to be chosen.
    """

    def __init__(
        self,
        task: LoadedTask,
        options: Options,
        primitives: Sequence[PrimitiveSource] = (),
        render_mode: str | None = None,
        aids: Addons | None = None,
    ) -> None:
        self.task = task
        self.renderer = choose_renderer(options.renderer)
        # The option `arm` changes a copy, since other envs may share the task.
        self._task_with_arm = copy.copy(task.task)
        self._task_with_arm.rig = rig_with(task.task.rig, options.arm)
        self._world: World | None = None
        self._seed = 0
        self._instability: TurnEnding | None = None
        super().__init__(
            self._task_with_arm.rig, options, primitives, render_mode, aids or Addons(), task.task.success_rule
        )

    @property
    def world(self) -> World:
        """Return the simulation. It holds the true state, so it must never be handed to a policy."""
        if self._world is None:
            raise gymnasium.error.ResetNeeded("No episode has begun. Call reset().")
        return self._world

    def privileged_state(self) -> PrivilegedState:
        """Return the simulator's true state of every object and hand."""
        return self.world.state()

    def fork(self, follow: "Callable[[CodeEnv, str], object] | None" = None) -> "CodeEnv":
        """Return an independent copy of the running episode, with the policy's variables. Close it like any env.

        The state is copied, so no code or primitive runs again. Where that is impossible, the copy plays the earlier
        turns again. It also does so if `follow` is given, which before each of them gets the copy and the text that the
        policy had, so that an agent can be brought along.
        """
        if self._is_over:
            raise gymnasium.error.ResetNeeded("No episode is running, so there is none to fork.")
        fork = CodeEnv(self.task, self.options, self.own_primitives, self.render_mode, self.addons)
        # The fork was given the loaded primitives, so that their files do not run again. A record still names those.
        fork.primitive_sources = self.primitive_sources
        try:
            if follow or not self._copy_episode_to(fork):
                self._repeat_episode_in(fork, follow)
        except BaseException:
            fork.close()
            raise
        fork.np_random = copy.deepcopy(self.np_random)
        return fork

    def _copy_episode_to(self, fork: "CodeEnv") -> bool:
        """Give another env a copy of this one's state. Return False if the task's or the policy's cannot be copied."""
        # A user's primitive may keep state in a dictionary with weak keys, which would lack the copy's session.
        if weakref.getweakrefcount(self._running_episode().session):
            return False
        try:
            snapshot = self.world.snapshot()
        except ForkError:
            return False
        sandbox = self._running_episode().sandbox.copy()
        if sandbox is None:
            return False
        world = self.world.twin()
        fork._world = world
        fork._open_episode(world.robot, world.instruction, sandbox)
        world.restore(snapshot)
        fork._seed = self._seed
        fork.turn = self.turn
        fork.last_calls = list(self.last_calls)
        fork.last_timed_out = self.last_timed_out
        fork.past_turns = list(self.past_turns)
        return True

    def _repeat_episode_in(self, fork: "CodeEnv", follow: "Callable[[CodeEnv, str], object] | None") -> None:
        """Bring another env to this one's state, by playing the same seed and turns in it."""
        # Nobody sees the pictures of the repeated turns, so none are drawn.
        fork._observed_cameras = ()
        observation, _ = fork.reset(seed=self._seed)
        text = observation["text"]
        for past_turn in self.past_turns:
            if follow:
                follow(fork, text)
            _, made_same_calls = fork.repeat_turn(past_turn)
            # Code that met a time limit may stop at another call this time. The states are compared below in any case.
            if not (made_same_calls or past_turn.timed_out):
                raise ForkError(
                    f"The episode cannot be forked: turn {fork.turn}'s code does not repeat. Does it read a clock?"
                )
            text = past_turn.text
        if fork.world.digest() != self.world.digest():
            raise ForkError("The episode cannot be forked: the same calls led to another state.")
        fork._observed_cameras = self._observed_cameras

    def _open_episode(self, robot: Robot, instruction: str, sandbox: Sandbox) -> None:
        """Make the episode's parts, and have the world's snapshots cover their state."""
        super()._open_episode(robot, instruction, sandbox)
        episode = self._running_episode()
        world = self.world
        world.join("session", episode.session)
        world.join("seen scene", episode.session.scene)
        for arm in episode.session.arms:
            world.join(f"arm {arm.index}", arm)
        for name in robot.rig.camera_names:
            world.join(f"camera {name}", episode.session.camera(name))
        world.join("call log", episode.dispatcher.log)
        world.join("dispatcher", episode.dispatcher)
        if episode.feedback.change_reporter:
            world.join("changes", episode.feedback.change_reporter)

    def _built_in_sections(self, rig: Rig) -> Sections:
        if not self.options.privileged:
            return super()._built_in_sections(rig)
        if self.options.level == "high":
            return high_level_primitives(rig, true_locator(self.privileged_state))
        return {**super()._built_in_sections(rig), "True state": privileged_primitives(self.privileged_state)}

    def _begin(self, seed: int) -> EpisodeStart:
        options = self.options
        cameras = CameraSettings(self.renderer, options.image_size, options.depth_noise, options.calibration_error)
        world = World(self._task_with_arm, seed, cameras, options.sim_seconds)
        if len(world.instruction) > MAX_INSTRUCTION:
            raise TaskError(f"{self.task.id}: the instruction is over {MAX_INSTRUCTION} characters.")
        self._world = world
        self._seed = seed
        self._instability = None
        # If the policy's randomness followed from the seed, its code could find the scene's seed by trying each one.
        state_hash = hashlib.sha256(world.digest().encode()).digest()
        return EpisodeStart(world.robot, world.instruction, policy_seed=int.from_bytes(state_hash[:4]))

    def _settle(self) -> None:
        if not self._instability:
            self.world.settle()

    def _judge(self) -> Verdict:
        if self._instability:
            return Verdict(success=False, progress=0.0, success_at_rest=False)
        success, progress, success_at_rest = self.world.judge()
        return Verdict(success, progress, success_at_rest)

    def _robot_ending(self) -> TurnEnding | None:
        if self._instability:
            return self._instability
        if self.world.physics.out_of_time:
            return self._out_of_time()
        return None

    def _note_instability(self, error: PhysicsError) -> None:
        """Fail the episode. If the policy had not yet acted, it is not to blame, and the error is raised instead."""
        if not self._running_episode().dispatcher.has_acted:
            raise error
        self._instability = TurnEnding(UNSTABLE, f"{UNSTABLE}: the episode is lost. {error}")
        # The last pictures and the record need finite numbers, so the scene goes back to its last recorded `qpos`.
        physics = self.world.physics
        mujoco.mj_resetData(physics.model, physics.data)
        self.world.pass_through(self.world.motion()[-1])

    def _end_episode(self) -> None:
        super()._end_episode()
        if self._world:
            # The physics' callbacks form a reference cycle, which would keep it in memory until the next collection.
            self._world.physics.clear_watchers()
        self._world = None


def rig_with(rig: Rig, arm: str) -> Rig:
    """Return a task's rig as the option `arm` changes it.

    The word "task" keeps the rig, and a robot file (.toml) is applied to it. Anything else names an arm to swap in.
    """
    if arm == "task":
        return rig
    if arm.lower().endswith(".toml"):
        from capgym.hardware.rigs import simulated_rig
        from capgym.hardware.robot_file import RobotFile

        return simulated_rig(RobotFile.read(arm), rig)
    return rig.with_arm(arm_named(arm))
