"""This module defines `World`, the simulation of one episode of a task.

A world has two sides. The policy, which is the agent under test, acts through its `robot`, which offers only what a
real robot could sense. The task's goal, the scripted expert that demonstrates the task, and the episode's record read
its true state.

The simulation advances in ticks of 10 ms, each of several physics steps. It calls its `watchers` each 50 ms, and its
`step_watchers` after every step. A goal that has to remember what happened is shown the state through both: its
`observe` is called each 50 ms, and its `glance`, which notes brief events such as a knock, after every step.

A task's success rule normally asks that the goal hold at the end, with the scene at rest. Some benchmarks count the
first moment at which it holds, and their goals come wrapped in `FirstMoment`.

An episode's state is more than MuJoCo's. A `snapshot` also has what the goal remembers, and the state of every part
that has joined the world. `capgym.tasks.snapshot` says how a part lists its state.
"""

import copy
import hashlib
from dataclasses import dataclass
from functools import partial

import mujoco
import numpy as np

from capgym.robots.pose import Array
from capgym.robots.sim.cameras import CameraSettings
from capgym.robots.sim.physics import WATCH_TICKS, Physics, SavedEngine
from capgym.robots.sim.robot import SimRobot
from capgym.tasks.author_errors import author_errors
from capgym.tasks.goals import UNMET_PROGRESS, FirstMoment
from capgym.tasks.ground_truth import GroundTruth
from capgym.tasks.monitor import Monitor
from capgym.tasks.rest_detector import RestDetector
from capgym.tasks.scene_builder import build_scene
from capgym.tasks.scene_model import CompiledTableScene
from capgym.tasks.snapshot import SavedParts, StatefulPart
from capgym.tasks.spill import Spill
from capgym.tasks.state import PrivilegedState
from capgym.tasks.task import Task

MAX_SETTLING_SECONDS = 3.0
"""A scene gets this many simulated seconds to come to rest."""


@dataclass(frozen=True, eq=False)
class WorldSnapshot:
    """This is the whole state of an episode at one moment: MuJoCo's, and that of the world's other parts."""

    engine: SavedEngine
    parts: SavedParts


class _Recording:
    """This keeps the `frames` of an episode's motion, each of which is a copy of MuJoCo's `qpos`."""

    STATE_ATTRIBUTES = ("frames",)

    def __init__(self, qpos: Array) -> None:
        self._qpos = qpos
        # Bytes are quick to copy for a snapshot, however many frames they hold.
        self.frames = bytearray()

    def add_frame(self) -> None:
        """Add the present positions, as float32."""
        self.frames += self._qpos.astype(np.float32).tobytes()


class World:
    """This builds a task's scene for one seed, lets it settle, and then simulates and judges the episode.

    Args:
        time_limit: The simulated seconds that the episode may take. The first settling does not count.

    Attributes:
        task: The copy of the task that built this scene.
        instruction: What the policy is told to do.
        compiled: The scene's MuJoCo model, with the bodies that stand for each object.
        physics: The simulator and its clock.
        robot: The simulated arms and cameras.
        spill: The marks that are to be wiped off the table, of which most scenes have none.
        truth: The reader of the simulation's true state.
        start: The true state when the episode began.
        at_rest: Whether the objects came to rest in the latest `settle`, or at the start if there has been none.
    """

    STATE_ATTRIBUTES = ("task", "goal", "at_rest", "_settled_at_tick", "_recorded_events", "_recorded_wipe_times")

    def __init__(self, task: Task, seed: int, cameras: CameraSettings, time_limit: float) -> None:
        self._arguments = (task, seed, cameras, time_limit)
        self.task, self.scene, self.goal = build_scene(task, seed)
        self.instruction = self.task.instruction

        # `scene.compiled` is set only by a task that builds its MuJoCo model itself, as LIBERO's do.
        self.compiled = self.scene.compiled or CompiledTableScene(self.scene)
        self.physics = Physics(self.compiled.model, self.compiled.scenery)
        self.compiled.place(self.physics.data)
        self._assemble()
        self.compiled.initialize_episode(self.physics)

        self.at_rest = self._rest_detector.run_until_rest(MAX_SETTLING_SECONDS)
        self.physics.start_clock(time_limit)
        self.robot.cameras.draw_calibration_errors(seed)
        self._settled_at_tick = 0
        self.start = self.state()
        self._begin_goals()
        self._is_monitored = self._needs_monitor()
        self._start_watchers()

        # `restarted` replaces these two with those of the episode that is to be gone through again.
        self._recorded_events: list[PrivilegedState] = []
        self._recorded_wipe_times = self.spill.wiped_at.copy()

    def __del__(self) -> None:
        """Break the reference cycles that the watchers form, which would keep its memory until the next collection."""
        if hasattr(self, "physics"):
            self.physics.clear_watchers()

    def state(self) -> PrivilegedState:
        """Return a snapshot of the present true state."""
        return self.truth.state()

    def motion(self) -> Array:
        """Return the recorded motion so far: one row of MuJoCo's `qpos`, as float32, for each 50 simulated ms."""
        return np.frombuffer(bytes(self._recording.frames), np.float32).reshape(-1, self.physics.model.nq).copy()

    def stop_recording(self) -> None:
        """Stop adding to `motion`, which would fill the memory in a world that runs for hours."""
        self.physics.watchers.remove(self._recording.add_frame)

    def join(self, name: str, part: StatefulPart) -> None:
        """Have later snapshots cover the state of one more part."""
        self._parts[name] = part

    def snapshot(self) -> WorldSnapshot:
        """Return the whole state of the episode. Raise a ForkError if the task has state that cannot be copied."""
        return WorldSnapshot(self.physics.save_engine(), SavedParts.of({"world": self, **self._parts}))

    def restore(self, snapshot: WorldSnapshot) -> None:
        """Go to a snapshot of this world, or of the one whose `twin` it is. `goal` is then a new object."""
        self.physics.restore_engine(snapshot.engine)
        snapshot.parts.restore({"world": self, **self._parts})

    def twin(self) -> "World":
        """Return another world of the same scene, which is of no use until it has restored a snapshot."""
        physics = Physics(copy.copy(self.physics.model), self.physics.scenery)
        twin = copy.copy(self)
        twin.physics = physics
        twin._assemble()
        twin._start_watchers()
        return twin

    def restarted(self) -> "World":
        """Return another world, as this one was at its start, which can `pass_through` this one's `motion`."""
        world = World(*self._arguments)
        # Positions each 50 ms show neither a brief knock nor a force. The new world is therefore given the states in
        # which the goal's `glance` noted an event, and the times at which marks were wiped.
        world._recorded_events = list(self._monitor.events)
        world._recorded_wipe_times = self.spill.wiped_at.copy()
        return world

    def pass_through(self, positions: Array) -> None:
        """Advance by 50 ms to the next row of a recorded `motion`, without simulating, and update the goal.

        To go through an episode again, give a world from `restarted` each row but the first, which is the start.
        """
        physics = self.physics
        physics.data.qpos[:] = positions
        physics.ticks += WATCH_TICKS
        mujoco.mj_forward(physics.model, physics.data)
        self.spill.remove(self._recorded_wipe_times <= physics.time)
        while self._recorded_events and self._recorded_events[0].time <= physics.time:
            self.goal.glance(self._recorded_events.pop(0))
        for watcher in physics.watchers:
            watcher()

    @property
    def is_still(self) -> bool:
        """Return whether the objects are still at this instant."""
        return self._rest_detector.is_still()

    def settle(self) -> None:
        """Let time pass until the objects are at rest. One instant cannot show that, since they may start to fall."""
        if self.at_rest and self._settled_at_tick == self.physics.ticks:
            return
        self.at_rest = self._rest_detector.run_until_rest(MAX_SETTLING_SECONDS)
        self._settled_at_tick = self.physics.ticks

    def judge(self) -> tuple[bool, float, bool]:
        """Judge the episode as it stands. Call `settle` first.

        Returns:
            Whether it is a success by the task's success rule; its progress, from 0 to 1; and whether the goal holds
            now, with the scene at rest. The first and the last differ only if the rule counts the first moment.
        """
        state = self.truth.lazy_state(self.physics.time)
        goal = self.goal
        with author_errors(self.task):
            if isinstance(goal, FirstMoment):
                holds_at_rest = self.at_rest and bool(goal.goal.holds(state))
                success = goal.holds(state)
            else:
                holds_at_rest = self.at_rest and bool(goal.holds(state))
                success = holds_at_rest
            progress = 1.0
            if not success:
                # Without success, progress is capped just under 1, even if the goal holds while the scene moves.
                progress = min(float(goal.progress(state, self.start)), UNMET_PROGRESS)
        return success, progress, holds_at_rest

    def digest(self) -> str:
        """Return a hash of the simulation's state, which is the same only for states that are equal bit for bit."""
        model = self.physics.model
        state_parts = mujoco.mjtState.mjSTATE_INTEGRATION
        state = np.empty(mujoco.mj_stateSize(model, state_parts))
        mujoco.mj_getState(model, self.physics.data, state, state_parts)
        # Fixed objects and marks have their places in the model, and not in MuJoCo's state.
        arrays = (state, model.body_pos, model.body_quat, self.spill.positions, self.spill.wiped_at)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:32]

    def _begin_goals(self) -> None:
        """Show the starting state to the task's goal, and to the goals that trigger disturbances."""
        with author_errors(self.task, missing="its goal names an object that was never added to the scene"):
            self.goal.begin(self.start)
            for disturbance in self.scene.disturbances:
                disturbance.when.begin(self.start)

    def _assemble(self) -> None:
        """Put the robot into the physics, and make the parts that read and keep its state."""
        _, _, cameras, _ = self._arguments
        physics = self.physics
        self.robot = SimRobot(physics, self.scene.rig, cameras, self.compiled.joints)
        self.spill = Spill(self.scene, physics)
        self.truth = GroundTruth(self.scene, self.compiled.bindings, physics, self.robot, self.spill)
        self._rest_detector = RestDetector(
            physics, has_disturbances=bool(self.scene.disturbances), has_stiff_contacts=self.compiled.has_stiff_contacts
        )
        self._monitor = Monitor(self.task, self.scene, self.goal, physics, self.truth)
        self._recording = _Recording(physics.data.qpos)
        self._parts: dict[str, StatefulPart] = {
            "physics": physics,
            "robot": self.robot,
            "servos": self.robot.servos,
            "cameras": self.robot.cameras,
            "spill": self.spill,
            "truth": self.truth,
            "monitor": self._monitor,
            "recording": self._recording,
        }
        for arm, sensor in enumerate(self.robot.servos.sensors):
            self._parts[f"wrist sensor {arm}"] = sensor

    def _needs_monitor(self) -> bool:
        """Return whether the goal has to be shown the state as it passes, which is slow."""
        # A task may script the expert's next block of code by overriding `expert_turn`. That method may read peak
        # contact forces, which only the monitor measures.
        has_expert_turn = type(self.task).expert_turn is not Task.expert_turn
        return bool(self.goal.needs_monitoring or self.scene.disturbances or has_expert_turn)

    def _start_watchers(self) -> None:
        """Have the simulation record the motion, update what is only drawn, wipe marks, and call the monitor."""
        # No watcher may refer to the world itself, or `__del__` would not run when the world is dropped.
        physics = self.physics
        update_visuals = partial(self.compiled.update_visuals, physics.model, physics.data.qpos)
        for watcher in (self._recording.add_frame, update_visuals):
            watcher()
            physics.watchers.append(watcher)
        if self.scene.marks:
            spill = self.spill
            # A pad is a geom of a wiper. It removes the marks that it slides over while it presses on the table.
            physics.step_watchers.append(lambda time: spill.note_pressing_pads())
            physics.watchers.append(spill.wipe)
        if self._is_monitored:
            physics.watchers.append(self._monitor.observe)
            # A first-moment rule is checked only each 50 ms, as its benchmark does, and not after every physics step.
            if not isinstance(self.goal, FirstMoment):
                physics.step_watchers.append(self._monitor.glance)
