"""Stepping MuJoCo: the clock, the time limit, and noticing a blow-up."""

import math
from collections.abc import Callable, Iterator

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
        self.step_watchers: list[Callable[[float], None]] = []
        """Called after every physics step, with the time. They must leave the simulator as it is."""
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

    def contact_forces(self) -> Iterator[tuple[int, int, float]]:
        """The two geoms of each active contact, and its normal force in newtons."""
        contacts, forces = self.data.contact, self.data.efc_force.tolist()
        # With elliptic friction cones, which all of our models have, a contact's first row is its normal force.
        for (one, other), row in zip(contacts.geom.tolist(), contacts.efc_address.tolist(), strict=True):
            if row >= 0:
                yield one, other, forces[row]

    def clear_watchers(self) -> None:
        self.watchers.clear()
        self.step_watchers.clear()

    def tick(self) -> None:
        try:
            self._advance()
        except mujoco.FatalError as error:
            raise PhysicsError(f"MuJoCo failed at {self.time:g} s: {error}") from error
        self.ticks += 1
        if self._is_unstable():
            kind = int(self.data.warning.number.argmax())
            cause = mujoco.mju_warningText(kind, int(self.data.warning.lastinfo[kind]))
            raise PhysicsError(f"The simulation became unstable at {self.time:g} s: {cause}")
        for update in self.filters:
            update()
        if self.ticks % WATCH_TICKS == 0:
            for watcher in self.watchers:
                watcher()

    def _advance(self) -> None:
        if self.engine:
            self.engine()
            self._watch_step(self.time + CONTROL_PERIOD)
        elif self.step_watchers:
            start, timestep = self.time, CONTROL_PERIOD / self._steps
            for step in range(1, self._steps + 1):
                mujoco.mj_step(self.model, self.data)
                self._watch_step(start + step * timestep)
        else:
            mujoco.mj_step(self.model, self.data, self._steps)

    def _watch_step(self, time: float) -> None:
        if not self._is_unstable():
            for watcher in self.step_watchers:
                watcher(round(time, 6))

    def _is_unstable(self) -> bool:
        return bool(self._warnings.tobytes() != self._no_warnings)
