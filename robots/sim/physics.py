"""This module steps a MuJoCo simulation, keeps its clock and its time limit, and notices when it diverges.

Time advances in ticks. One tick is one control period, and consists of several physics steps.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import mujoco

from capgym.errors import PhysicsError
from capgym.robots.pose import Array
from capgym.robots.robot import CONTROL_PERIOD
from capgym.robots.sim.scenery.surfaces import GeomPoses, Scenery

WATCH_TICKS = 5
"""The callbacks in `Physics.watchers` run once in this many ticks, which is every 50 simulated milliseconds."""
MIN_BODIES_TO_SKIP_SENSORS = 24
"""Sensors are read only after a tick's last step. With this many bodies, sparing the others pays for a call."""
CHANGING_MODEL_FIELDS = ("actuator_forcerange", "geom_group")
"""An episode changes these arrays of its model: the force of a grip, and which marks and glows are shown."""

_SENSORS_OFF = int(mujoco.mjtDisableBit.mjDSBL_SENSOR)

# MuJoCo would otherwise drop a log file into the user's working directory.
_log_config = mujoco.MjLogConfig.get()
_log_config.logto_file = False
_log_config.set()


@dataclass(frozen=True, eq=False)
class SavedEngine:
    """This is MuJoCo's state at one moment, with its contacts and sensors, and the `CHANGING_MODEL_FIELDS`."""

    data: mujoco.MjData
    model_fields: dict[str, Array]


class Physics:
    """This is a MuJoCo model and its state, which advance in whole ticks.

    Attributes:
        scenery: How the model's geoms look, or None if the model itself has all that is drawn.
        start_poses: The poses of the geoms when the clock was started.
        ticks: The number of ticks since the clock was started.
        watchers: Callbacks that run every WATCH_TICKS ticks, for example to record the motion or to check a goal.
        filters: Callbacks that run after every tick, before the watchers, for example to smooth a sensor.
        step_watchers: Callbacks that get the time after every physics step. They must not change the simulation.
        engine: If set, this advances another simulator by one tick in place of MuJoCo, and leaves its state in `data`.
    """

    STATE_ATTRIBUTES = ("ticks", "start_poses", "_tick_limit")

    def __init__(self, model: mujoco.MjModel, scenery: Scenery | None = None) -> None:
        self.model = model
        self.data = mujoco.MjData(model)
        self.scenery = scenery
        self.start_poses: GeomPoses | None = None
        self.ticks = 0
        self.watchers: list[Callable[[], None]] = []
        self.filters: list[Callable[[], None]] = []
        self.step_watchers: list[Callable[[float], None]] = []
        self.engine: Callable[[], None] | None = None
        self._tick_limit = math.inf
        self._steps_per_tick = round(CONTROL_PERIOD / model.opt.timestep)
        self._options = model.opt
        self._skips_sensors = model.nbody >= MIN_BODIES_TO_SKIP_SENSORS
        # MuJoCo counts its warnings. Comparing the counters as bytes is cheap enough to do at every step.
        self._warning_counts = self.data.warning.number.data
        self._zero_warning_counts = bytes(self._warning_counts.nbytes)

    @property
    def time(self) -> float:
        """Return the simulated seconds since the clock was started."""
        return round(self.ticks * CONTROL_PERIOD, 6)

    @property
    def out_of_time(self) -> bool:
        """Return whether the time limit has been reached. It is up to the callers of `tick` to stop then."""
        return self.ticks >= self._tick_limit

    def start_clock(self, time_limit: float) -> None:
        """Set the clock to zero, and allow `time_limit` simulated seconds from now."""
        self.ticks = 0
        self.data.time = 0.0
        self.start_poses = GeomPoses.of(self.data)
        self._tick_limit = time_limit / CONTROL_PERIOD

    def save_engine(self) -> SavedEngine:
        """Return a copy of all that MuJoCo itself holds of the present state."""
        model_fields = {name: getattr(self.model, name).copy() for name in CHANGING_MODEL_FIELDS}
        return SavedEngine(copy.copy(self.data), model_fields)

    def restore_engine(self, saved: SavedEngine) -> None:
        """Put MuJoCo back in a saved state. That happens in place, so all views of its arrays stay valid."""
        mujoco.mj_copyData(self.data, self.model, saved.data)
        for name, values in saved.model_fields.items():
            getattr(self.model, name)[:] = values

    def contact_forces(self) -> Iterator[tuple[int, int, float]]:
        """Yield the ids of the two geoms of each active contact, and its normal force in newtons."""
        contacts = self.data.contact
        constraint_forces = self.data.efc_force.tolist()
        # With elliptic friction cones, which all of capgym's models have, a contact's first row is its normal force.
        for (first_geom, second_geom), row in zip(contacts.geom.tolist(), contacts.efc_address.tolist(), strict=True):
            if row >= 0:
                yield first_geom, second_geom, constraint_forces[row]

    def clear_watchers(self) -> None:
        """Remove all watchers and step watchers. The filters stay."""
        self.watchers.clear()
        self.step_watchers.clear()

    def tick(self) -> None:
        """Advance by one control period and run the callbacks that are due. Raise a PhysicsError if MuJoCo fails."""
        try:
            self._simulate_tick()
        except mujoco.FatalError as error:
            raise PhysicsError(f"MuJoCo failed at {self.time:g} s: {error}") from error
        self.ticks += 1
        if self._is_unstable():
            warning_kind = int(self.data.warning.number.argmax())
            cause = mujoco.mju_warningText(warning_kind, int(self.data.warning.lastinfo[warning_kind]))
            raise PhysicsError(f"The simulation became unstable at {self.time:g} s: {cause}")
        for update_filter in self.filters:
            update_filter()
        if self.ticks % WATCH_TICKS == 0:
            for watcher in self.watchers:
                watcher()

    def _simulate_tick(self) -> None:
        """Run one tick's physics steps, in a single call to MuJoCo unless a step watcher has to see each."""
        if self.engine:
            self.engine()
            self._call_step_watchers(self.time + CONTROL_PERIOD)
        elif self.step_watchers:
            start_time = self.time
            timestep = CONTROL_PERIOD / self._steps_per_tick
            for step in range(1, self._steps_per_tick + 1):
                mujoco.mj_step(self.model, self.data)
                self._call_step_watchers(start_time + step * timestep)
        elif self._skips_sensors:
            options = self._options
            flags = options.disableflags
            options.disableflags = flags | _SENSORS_OFF
            try:
                mujoco.mj_step(self.model, self.data, self._steps_per_tick - 1)
            finally:
                options.disableflags = flags
            mujoco.mj_step(self.model, self.data, 1)
        else:
            mujoco.mj_step(self.model, self.data, self._steps_per_tick)

    def _call_step_watchers(self, time: float) -> None:
        """Call the step watchers, unless the simulation has diverged and its state means nothing."""
        if not self._is_unstable():
            for watcher in self.step_watchers:
                watcher(round(time, 6))

    def _is_unstable(self) -> bool:
        """Return whether MuJoCo has given a warning. Every kind counts, and so does one from an earlier tick."""
        return bool(self._warning_counts.tobytes() != self._zero_warning_counts)
