"""One episode's simulation: the robot for the policy's side, and the truth for the task's."""

import copy
import hashlib
from functools import partial

import mujoco
import numpy as np

from capgym.errors import TaskError
from capgym.robots.pose import Array
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.cameras import CameraSettings
from capgym.robots.sim.physics import WATCH_TICKS, Physics
from capgym.robots.sim.robot import SimRobot
from capgym.tasks.author_errors import author_errors
from capgym.tasks.goals import UNMET_PROGRESS, FirstMoment, Goal
from capgym.tasks.monitor import Monitor
from capgym.tasks.scene import NoRoomError, Scene
from capgym.tasks.scene_model import CompiledTableScene
from capgym.tasks.spill import Spill
from capgym.tasks.state import PrivilegedState
from capgym.tasks.task import Task
from capgym.tasks.truth import Truth

REST_SPEED = 0.003
REST_SPIN = 0.05
"""m/s and rad/s under which an object is at rest."""
MAX_SETTLING = 3.0
"""Seconds that a scene gets to come to rest."""
JITTER_TICKS = 30
LAYOUT_TRIES = 20


class World:
    def __init__(self, task: Task, seed: int, cameras: CameraSettings, time_limit: float) -> None:
        self._origin = task, seed, cameras, time_limit
        self.task, self.scene, self.goal = task, scene, goal = _build(task, seed)
        self.instruction = task.instruction
        self.compiled = compiled = scene.compiled or CompiledTableScene(scene)
        self.physics = physics = Physics(compiled.model)
        compiled.place(physics.data)
        self.robot = SimRobot(physics, scene.rig, cameras, compiled.joints)
        compiled.initialize_episode(physics)
        self._rest_speeds = _rest_speeds(physics.model)
        self.spill = Spill(scene, physics)
        self.truth = truth = Truth(scene, compiled.bindings, physics, self.robot, self.spill)
        self._settled_at = -1
        self.at_rest = False
        self.settle()
        physics.start_clock(time_limit)
        self._settled_at = 0
        self.start = self.state()
        with author_errors(task, missing="its goal names an object that was never added to the scene"):
            for each in (goal, *(disturbance.when for disturbance in scene.disturbances)):
                each.begin(self.start)

        qpos = physics.data.qpos
        samples = self._samples = [qpos.astype(np.float32)]
        self._sample = lambda: samples.append(qpos.astype(np.float32))
        physics.watchers.append(self._sample)
        compiled.update_visuals(physics.model, qpos)
        physics.watchers.append(partial(compiled.update_visuals, physics.model, qpos))
        if scene.marks:
            spill = self.spill
            physics.step_watchers.append(lambda time: spill.feel())
            physics.watchers.append(spill.wipe)
        self._monitor = monitor = Monitor(task, scene, goal, physics, truth)
        if goal.watches or scene.disturbances or type(task).expert_turn is not Task.expert_turn:
            physics.watchers.append(author_errors(task)(monitor.observe))
            # A benchmark's own rule keeps that benchmark's rate of checks.
            if not isinstance(goal, FirstMoment):
                physics.step_watchers.append(monitor.glance)
        self._recorded_events: list[PrivilegedState] = []
        self._recorded_wipes = self.spill.wiped_at.copy()

    def __del__(self) -> None:
        """The watchers hold the simulation in a cycle. A LIBERO scene is 100 MB, and a collection may be far off."""
        if hasattr(self, "physics"):
            self.physics.clear_watchers()

    def state(self) -> PrivilegedState:
        return self.truth.state()

    def motion(self) -> Array:
        """Every joint position of the scene so far, one row each 50 simulated milliseconds."""
        return np.array(self._samples)

    def stop_recording(self) -> None:
        """For a world that runs for hours, whose `motion` would fill the memory."""
        self.physics.watchers.remove(self._sample)

    def restarted(self) -> "World":
        """Another world, as this one was at its start, which can `pass_through` this one's `motion`."""
        world = World(*self._origin)
        # Positions each 50 ms show neither a brief knock nor a force, so what those did is handed over.
        world._recorded_events = list(self._monitor.events)
        world._recorded_wipes = self.spill.wiped_at.copy()
        return world

    def pass_through(self, positions: Array) -> None:
        """Take the next row of a recorded `motion` as the present, without simulating."""
        physics = self.physics
        physics.data.qpos[:] = positions
        physics.ticks += WATCH_TICKS
        mujoco.mj_forward(physics.model, physics.data)
        self.spill.remove(self._recorded_wipes <= physics.time)
        while self._recorded_events and self._recorded_events[0].time <= physics.time:
            self.goal.glance(self._recorded_events.pop(0))
        for watcher in physics.watchers:
            watcher()

    @property
    def is_still(self) -> bool:
        """At this instant."""
        return self._is_still(self.physics.data.qvel)

    def settle(self) -> None:
        """Let time pass until the objects are still, which one instant cannot show: they may start to fall."""
        physics = self.physics
        if self._settled_at == physics.ticks and self.at_rest:
            return
        deadline, still = physics.time + MAX_SETTLING, 0
        began, earlier = physics.ticks, physics.data.qpos.copy()
        while still < WATCH_TICKS and physics.time < deadline:
            physics.tick()
            still = still + 1 if self._is_still(physics.data.qvel) else 0
            if self.scene.disturbances and physics.data.xfrc_applied.any():
                # A push that has just begun has yet to move anything.
                still = 0
            if self.compiled.has_stiff_contacts and (physics.ticks - began) % JITTER_TICKS == 0:
                # A box may buzz on the spot for ever, so its mean speed decides.
                drift, now = np.empty(physics.model.nv), physics.data.qpos.copy()
                mujoco.mj_differentiatePos(physics.model, drift, JITTER_TICKS * CONTROL_PERIOD, earlier, now)
                still, earlier = WATCH_TICKS if self._is_still(drift) else still, now
        self._settled_at, self.at_rest = physics.ticks, still >= WATCH_TICKS

    def judge(self) -> tuple[bool, float, bool]:
        """Success by the task's rule, progress, and whether the goal holds at rest. Call `settle` first."""
        state, goal = self.state(), self.goal
        with author_errors(self.task):
            success = at_rest = self.at_rest and bool(
                (goal.goal if isinstance(goal, FirstMoment) else goal).holds(state)
            )
            if isinstance(goal, FirstMoment):
                success = goal.holds(state)
            return success, 1.0 if success else min(float(goal.progress(state, self.start)), UNMET_PROGRESS), at_rest

    def digest(self) -> str:
        """Equal only for states that are equal bit for bit."""
        model, kind = self.physics.model, mujoco.mjtState.mjSTATE_INTEGRATION
        state = np.empty(mujoco.mj_stateSize(model, kind))
        mujoco.mj_getState(model, self.physics.data, state, kind)
        # Fixtures and marks have their places in the model, and not in the state.
        places = model.body_pos, model.body_quat, self.spill.positions, self.spill.wiped_at
        return hashlib.sha256(b"".join(array.tobytes() for array in (state, *places))).hexdigest()[:32]

    def _is_still(self, velocities: Array) -> bool:
        return bool((abs(velocities) < self._rest_speeds).all())


def _rest_speeds(model: mujoco.MjModel) -> Array:
    """For each degree of freedom. The robot's have none."""
    speeds, kinds = np.full(model.nv, np.inf), mujoco.mjtJoint
    for joint, (kind, first) in enumerate(zip(model.jnt_type.tolist(), model.jnt_dofadr.tolist(), strict=True)):
        if kind == kinds.mjJNT_FREE:
            speeds[first : first + 6] = (REST_SPEED,) * 3 + (REST_SPIN,) * 3
        elif not model.body(model.body_rootid[model.jnt_bodyid[joint]]).name.endswith("/base"):
            speeds[first] = REST_SPEED if kind == kinds.mjJNT_SLIDE else REST_SPIN
    return speeds


def _build(original: Task, seed: int) -> tuple[Task, Scene, Goal]:
    rng = np.random.default_rng(seed)
    with author_errors(original):
        for remaining in reversed(range(LAYOUT_TRIES)):
            # A copy, so that what `build` stores on the task cannot reach a later episode.
            task = copy.deepcopy(original, {id(original.rig): original.rig})
            try:
                goal = task.build(scene := Scene(task.rig, rng, seed), rng)
                break
            except NoRoomError:
                if not remaining:
                    raise
    name = type(task).__name__
    if not isinstance(goal, Goal):
        raise TaskError(f"{name}.build must return a goal, such as On(a, b); it returned {goal!r}.")
    if not isinstance(task.instruction, str) or not task.instruction.strip():
        raise TaskError(f"{name} has no instruction. Set `instruction` on the class or in `build`.")
    if task.success_rule.counts_first_moment:
        goal = FirstMoment(goal)
    return task, scene, goal
