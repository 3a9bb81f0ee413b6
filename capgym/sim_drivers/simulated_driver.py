"""This module holds what the simulated drivers share: a task's scene, its cameras, and the judging of its goal.

The robot's server is the program between a client and the hardware. A driver is the part of it that moves one kind of
arm, and a robot file is the TOML file that describes the setup. With a simulated driver, the server serves a simulated
arm exactly as it would a real one, so that a user can rehearse without hardware. A "trial" is one attempt at the task
by a client.
"""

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
from capgym.hardware.server.calibrated_cameras import SIMULATED_IMAGE_SIZE
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.cameras import CameraSettings, camera_pose
from capgym.robots.sim.renderers import choose_renderer, render
from capgym.robots.sim.view import View
from capgym.tasks.loader import TaskLike, load_task
from capgym.tasks.world import MAX_SETTLING_SECONDS, World


class SimulatedDriver(Driver):
    """This is the base of the drivers whose arm stands in a task's scene. A subclass steps the physics.

    The verdict on each trial goes only to the server's log, so no client learns the scene's true state.

    The server calls `picture` on a second thread, beside its control loop. `_physics_lock` keeps the simulation's state
    from being copied while it changes. Calls of `picture` must not overlap, since they share that copy.

    Attributes:
        world: The task's simulated scene and its goal.
        rig: The arms, cameras and workspace of that scene.
        period: The wall-clock seconds that one control period takes.
    """

    senses_force = True
    simulated = True
    # An arm that is set to sense no force has made contact once its hand is held back by this many metres.
    tracking = Tracking(touch_lag=0.0005)
    # The versions of these are recorded with a run.
    packages: tuple[str, ...] = ("mujoco",)

    class Settings(TomlTable):
        """These are a simulated driver's keys in the `[driver]` table of a robot file.

        Attributes:
            task: The task whose scene is built.
            seed: The seed with which it is built.
            pace: The simulated seconds that pass in a second, if the machine keeps up.
        """

        task: str = ""
        seed: Annotated[int, Meta(ge=0)] = 0
        pace: Annotated[float, Meta(ge=0.1, le=100)] = 1.0

    def __init__(self, file: RobotFile, task: TaskLike | None = None) -> None:
        """Build the scene of `task`, or else of the robot file's task, round the robot that the file describes."""
        settings = file.settings(self.Settings)
        if task is None and not settings.task:
            raise InputError("A simulated driver needs a scene. Name one, as in --task capbench/stack.")
        loaded = load_task(task or settings.task)
        task_with_robot = copy.copy(loaded.task)
        task_with_robot.rig = simulated_rig(file, task_with_robot.rig)
        self._renderer = choose_renderer("auto")
        self._scene_name = f"{loaded.id}, seed {settings.seed}"
        no_time_limit = float("inf")
        self.world = World(
            task_with_robot, settings.seed, CameraSettings(self._renderer, SIMULATED_IMAGE_SIZE), no_time_limit
        )
        # A server may run for hours, and a recording of the motion would fill the memory.
        self.world.stop_recording()
        self.rig = self.world.scene.rig
        self.period = CONTROL_PERIOD / settings.pace
        self._physics_lock = threading.Lock()
        self._render_data = mujoco.MjData(self.world.physics.model)
        self._was_already_solved = False
        for camera in self.rig.camera_names:
            # The first picture loads OpenGL, which would stall the control loop if it were left until later.
            self.picture(camera)

    @abstractmethod
    def _step(self) -> Reading:
        """Simulate one control period, and return what the robot senses after it."""

    def read(self) -> Reading:
        """Simulate one control period, and return what the robot senses. These calls are what makes time pass."""
        with self._physics_lock:
            return self._step()

    def begin_trial(self) -> None:
        """Note whether the goal holds already. It may, since nobody resets a simulated scene between trials."""
        with self._physics_lock:
            self._was_already_solved = bool(self.world.goal.holds(self.world.state()))

    def judge_trial(self, read: Callable[[], None]) -> str:
        """Let the objects come to rest, and return the verdict for the log. `read` lets one control period pass."""
        world = self.world
        deadline = world.physics.time + MAX_SETTLING_SECONDS
        while not world.is_still and world.physics.time < deadline:
            read()
        with self._physics_lock:
            # A scene that is moving even now is judged as not at rest. For a still one, `settle` simulates a little
            # longer to confirm that nothing starts to fall, and sets `at_rest`.
            world.at_rest = False
            if world.is_still:
                world.settle()
            success, progress, _ = world.judge()
        if not success:
            return f"Judged {self._scene_name}: failure, with progress {progress:.2f}."
        if self._was_already_solved:
            return f"Judged {self._scene_name}: success, but the goal already held when the trial began."
        return f"Judged {self._scene_name}: success."

    def picture(self, camera: str) -> Shot:
        """Render a camera's colour and depth. It draws a copy of the state, so that the control loop need not wait."""
        model = self.world.physics.model
        with self._physics_lock:
            mujoco.mj_copyData(self._render_data, model, self.world.physics.data)
        pose = camera_pose(self.rig, camera, self._render_data)
        lens = self.rig.intrinsics(camera, SIMULATED_IMAGE_SIZE)
        rgb, depth = render(self._renderer, model, self._render_data, self.world.physics.scenery, View(pose, lens))
        return Shot(rgb, depth)
