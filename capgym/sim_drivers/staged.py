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
from capgym.hardware.rigging import simulated_rig
from capgym.hardware.server.views import SIMULATED_SIZE
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.cameras import CameraSettings, camera_pose
from capgym.robots.sim.rendering import choose_renderer, render
from capgym.tasks.loading import TaskLike, load_task
from capgym.tasks.world import MAX_SETTLING, World


class StagedDriver(Driver):
    """It judges its task in the server's log, each time that a client leaves. No true state crosses the bridge."""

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
        self._judging: tuple[float, Callable[[str], None]] | None = None
        for camera in self.rig.camera_names:
            # The first picture loads OpenGL, which would stall the control loop.
            self.picture(camera)

    @abstractmethod
    def _step(self) -> Reading: ...

    def read(self) -> Reading:
        with self._stepping:
            if self._judging and (self.world.is_still or self.world.physics.time > self._judging[0]):
                self._judge(self._judging[1])
            return self._step()

    def released(self, tell: Callable[[str], None]) -> None:
        self._judging = self.world.physics.time + MAX_SETTLING, tell

    def picture(self, camera: str) -> Shot:
        model = self.world.physics.model
        with self._stepping:
            mujoco.mj_copyData(self._frozen, model, self.world.physics.data)
        pose, lens = camera_pose(self.rig, camera, self._frozen), self.rig.intrinsics(camera, SIMULATED_SIZE)
        return Shot(*render(self._renderer, model, self._frozen, pose, lens, with_depth=True))

    def _judge(self, tell: Callable[[str], None]) -> None:
        self._judging, self.world.at_rest = None, False
        if self.world.is_still:
            self.world.settle()
        success, progress, _ = self.world.judge()
        tell(f"Judged {self._name}: {'success' if success else f'failure, with progress {progress:.2f}'}.")
