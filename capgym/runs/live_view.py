"""A window on the running simulation, in MuJoCo's own viewer."""

import copy
import os
import sys
import time
from typing import Any

from capgym.errors import InputError
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.physics import WATCH_TICKS
from capgym.tasks.world import World

FRAME_SECONDS = WATCH_TICKS * CONTROL_PERIOD
CLOSING_SECONDS = 0.3


class LiveView:
    """It shows a copy of the scene, so nothing done in the window can change the episode."""

    def __init__(self) -> None:
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise InputError("A live view needs a display, and there is none. Use the video, or `capgym tasks show`.")
        self._window: Any = None

    def follow(self, world: World) -> None:
        """Show this episode, slowed to real time."""
        import mujoco.viewer

        live, model = world.physics, copy.copy(world.physics.model)
        data, due = mujoco.MjData(model), time.monotonic()
        window = self._window = mujoco.viewer.launch_passive(model, data, show_left_ui=False, show_right_ui=False)
        window.cam.lookat, window.cam.distance, window.cam.azimuth, window.cam.elevation = (0.4, 0, 0.2), 1.6, 135, -25

        def refresh() -> None:
            nonlocal due
            if window.is_running():
                with window.lock():
                    data.qpos[:], model.geom_group[:] = live.data.qpos, live.model.geom_group
                    mujoco.mj_forward(model, data)
                window.sync()
                due = max(due + FRAME_SECONDS, time.monotonic())
                time.sleep(max(due - time.monotonic(), 0))

        refresh()
        live.watchers.append(refresh)

    def wait_until_closed(self) -> None:
        while self._window.is_running():
            self._window.sync()
            time.sleep(FRAME_SECONDS)

    def close(self) -> None:
        if self._window:
            self._window.close()
            # The viewer's thread must let go of its context before the interpreter ends.
            time.sleep(CLOSING_SECONDS)
