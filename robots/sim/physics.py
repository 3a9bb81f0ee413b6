"""Stepping MuJoCo: the clock, the time limit, and noticing a blow-up."""

import math
from collections.abc import Callable

import mujoco

from capgym.errors import PhysicsError
from capgym.robots.robot import CONTROL_PERIOD

WATCH_TICKS = 5
"""Control periods between calls of the watchers: every 50 simulated milliseconds."""

# MuJoCo would otherwise drop a log file into the user's working directory.
_log = mujoco.MjLogConfig.get()
_log.logto_file = False
_log.set()


class Physics:
    """A model and its state, advanced in whole control periods."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self.ticks = 0
        self.watchers: list[Callable[[], None]] = []
        self.filters: list[Callable[[], None]] = []
        """Called every control period."""
        self.engine: Callable[[], None] | None = None
        """Another simulator's control period, in place of MuJoCo's. It leaves its state in `data`."""
        self._last_tick = math.inf
        self._steps = round(CONTROL_PERIOD / model.opt.timestep)
        self._warnings = self.data.warning.number.data
        self._no_warnings = bytes(self._warnings.nbytes)

    @property
    def time(self) -> float:
        return round(self.ticks * CONTROL_PERIOD, 6)

    @property
    def out_of_time(self) -> bool:
        return self.ticks >= self._last_tick

    def start_clock(self, time_limit: float) -> None:
        self.ticks, self.data.time = 0, 0.0
        self._last_tick = time_limit / CONTROL_PERIOD

    def tick(self) -> None:
        try:
            if self.engine:
                self.engine()
            else:
                mujoco.mj_step(self.model, self.data, self._steps)
        except mujoco.FatalError as error:
            raise PhysicsError(f"MuJoCo failed at {self.time:g} s: {error}") from error
        self.ticks += 1
        if self._warnings.tobytes() != self._no_warnings:
            kind = int(self.data.warning.number.argmax())
            cause = mujoco.mju_warningText(kind, int(self.data.warning.lastinfo[kind]))
            raise PhysicsError(f"The simulation became unstable at {self.time:g} s: {cause}")
        for update in self.filters:
            update()
        if self.ticks % WATCH_TICKS == 0:
            for watcher in self.watchers:
                watcher()
