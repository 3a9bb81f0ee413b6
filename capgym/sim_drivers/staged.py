"""What the simulated drivers share: a task's scene, its pictures, and its judge."""

import copy
import threading
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated

import mujoco
from msgspec import Meta

from capgym.errors import InputError
from capgym.hardware import Driver, Reading, RobotFile, Shot, TomlTable, Tracking
from capgym.hardware.rigs import simulated_rig
from capgym.hardware.server.views import SIMULATED_SIZE
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.cameras import CameraSettings, camera_pose
from capgym.robots.sim.renderers import choose_renderer, render
from capgym.tasks.loader import TaskLike, load_task
from capgym.tasks.world import MAX_SETTLING, World


class StagedDriver(Driver):
    """It judges its task in the server's log, after each trial. No true state crosses the bridge."""

    senses_force = True
    simulated = True
    tracking = Tracking(touch_lag=0.0005)
    packages: tuple[str, ...] = ("mujoco",)

    class Settings(TomlTable):
        task: str = ""
        seed: Annotated[int, Meta(ge=0)] = 0
        pace: Annotated[float, Meta(ge=0.1, le=100)] = 1.0
        """Simulated seconds a second, if the machine keeps up."""

    def __init__(self, file: RobotFile, task: TaskLike | None = None) -> None:
        settings = file.settings(self.Settings)
        if task is None and not settings.task:
            raise InputError("A simulated driver needs a scene. Name one, as in --task capbench/stack.")
        loaded = load_task(task or settings.task)
        played = copy.copy(loaded.task)
        played.rig = simulated_rig(file, played.rig)
        self._renderer, self._name = choose_renderer("auto"), f"{loaded.id}, seed {settings.seed}"
        self.world = world = World(played, settings.seed, CameraSettings(self._renderer, SIMULATED_SIZE), float("inf"))
        world.stop_recording()
        self.rig, self.period = world.scene.rig, CONTROL_PERIOD / settings.pace
        self._stepping, self._frozen = threading.Lock(), mujoco.MjData(world.physics.model)
        self._was_already_solved = False
        for camera in self.rig.camera_names:
            # The first picture loads OpenGL, which would stall the control loop.
            self.picture(camera)

    @abstractmethod
    def _step(self) -> Reading: ...

    def read(self) -> Reading:
        with self._stepping:
            return self._step()

    def begin_trial(self) -> None:
        with self._stepping:
            self._was_already_solved = bool(self.world.goal.holds(self.world.state()))

    def judge_trial(self, read: Callable[[], None]) -> str:
        world = self.world
        deadline = world.physics.time + MAX_SETTLING
        while not world.is_still and world.physics.time < deadline:
            read()
        with self._stepping:
            world.at_rest = False
            if world.is_still:
                world.settle()
            success, progress, _ = world.judge()
        if not success:
            return f"Judged {self._name}: failure, with progress {progress:.2f}."
        # Nobody resets a simulated scene between trials.
        caveat = ", but the goal already held when the trial began" if self._was_already_solved else ""
        return f"Judged {self._name}: success{caveat}."

    def picture(self, camera: str) -> Shot:
        model = self.world.physics.model
        with self._stepping:
            mujoco.mj_copyData(self._frozen, model, self.world.physics.data)
        pose, lens = camera_pose(self.rig, camera, self._frozen), self.rig.intrinsics(camera, SIMULATED_SIZE)
        return Shot(*render(self._renderer, model, self._frozen, pose, lens, with_depth=True))
