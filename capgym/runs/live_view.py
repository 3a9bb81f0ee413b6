"""This module shows a running simulation in a window, with MuJoCo's own viewer."""

import os
import sys
import time
from typing import Any

from capgym.errors import InputError
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.physics import WATCH_TICKS
from capgym.tasks.world import World

FRAME_SECONDS = WATCH_TICKS * CONTROL_PERIOD
"""The window is refreshed at this simulated interval, 50 ms.

The simulation calls each function in its `watchers` once in `WATCH_TICKS` control periods, on the thread that steps it.
"""
CLOSING_SECONDS = 0.3
"""The viewer's thread gets this long to let go of its OpenGL context, which it must before Python exits."""


class LiveView:
    """This is a window on a simulation. It shows a copy of the scene, so nothing done in it can change the episode."""

    def __init__(self) -> None:
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise InputError("A live view needs a display, and there is none. Use the video, or `capgym tasks show`.")
        self._window: Any = None

    def follow(self, world: World) -> None:
        """Open the window on this world, and slow its simulation to real time for as long as the window is open."""
        import mujoco.viewer

        physics = world.physics
        model = world.compiled.detailed_model()
        data = mujoco.MjData(model)
        next_frame_time = time.monotonic()
        window = mujoco.viewer.launch_passive(model, data, show_left_ui=False, show_right_ui=False)
        # The view starts on the table in front of the arm. Lengths are in metres, and angles in degrees.
        window.cam.lookat = (0.4, 0, 0.2)
        window.cam.distance = 1.6
        window.cam.azimuth = 135
        window.cam.elevation = -25
        self._window = window

        def refresh() -> None:
            nonlocal next_frame_time
            if not window.is_running():
                return
            with window.lock():
                data.qpos[:] = physics.data.qpos
                # A geom's group decides whether it is drawn, which is how a wiped spot of a spill is hidden.
                spill_geoms = world.spill.geoms
                model.geom_group[spill_geoms] = physics.model.geom_group[spill_geoms]
                world.compiled.update_visuals(model, data.qpos)
                mujoco.mj_forward(model, data)
            window.sync()
            next_frame_time = max(next_frame_time + FRAME_SECONDS, time.monotonic())
            time.sleep(max(next_frame_time - time.monotonic(), 0))

        refresh()
        physics.watchers.append(refresh)

    def wait_until_closed(self) -> None:
        """Keep the window responsive until the user closes it. `follow` must have opened it."""
        while self._window.is_running():
            self._window.sync()
            time.sleep(FRAME_SECONDS)

    def close(self) -> None:
        """Close the window, if it was opened."""
        if self._window:
            self._window.close()
            time.sleep(CLOSING_SECONDS)
