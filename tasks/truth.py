"""Reading a scene's true state out of the simulator."""

from collections.abc import Collection, Mapping

import mujoco
import numpy as np

from capgym.robots.pose import Array
from capgym.robots.sim.physics import Physics
from capgym.robots.sim.raycast import VISIBLE_GROUPS
from capgym.robots.sim.robot import SimRobot
from capgym.tasks.compiled_scene import Binding
from capgym.tasks.lazy_state import BodyIndex, LazyState
from capgym.tasks.scene import Scene
from capgym.tasks.spill import Spill
from capgym.tasks.state import PrivilegedState


class Truth:
    def __init__(
        self, scene: Scene, bindings: Mapping[str, Binding], physics: Physics, robot: SimRobot, spill: Spill
    ) -> None:
        self._physics, self._robot, self._spill = physics, robot, spill
        self._index = BodyIndex(scene, bindings, physics.model)
        self._geom_bodies: list[int] = physics.model.geom_bodyid.tolist()
        self._peaks: Mapping[object, float] = {}

    def state(self, only: Collection[str] | None = None) -> PrivilegedState:
        """With `only`, of the things of those names, and of no hand."""
        return self.snapshot(self._physics.time).worked_out(only)

    def snapshot(self, time: float) -> LazyState:
        return LazyState(time, self._index, self._physics.data, self._robot, self._peaks, self._spill.remaining)

    def measure_forces(self) -> None:
        """Bring the peak forces up to date with the latest physics step."""
        totals: dict[tuple[int, int], float] = {}
        for one_geom, other_geom, force in self._physics.contact_forces():
            one, other = self._geom_bodies[one_geom], self._geom_bodies[other_geom]
            # MuJoCo orders a contact's geoms by their kinds, so two bodies may come in either order.
            pair = (one, other) if one < other else (other, one)
            totals[pair] = totals.get(pair, 0.0) + force
        for pair, total in totals.items():
            for body in pair:
                owner = self._index.owners[body]
                if total > self._peaks.get(owner, 0.0):
                    # A new mapping, since earlier snapshots share the old one.
                    self._peaks = {**self._peaks, owner: total}

    def hits(self, origin: Array, directions: Array) -> tuple[list[str | None], Array]:
        """The thing, or table, that each ray meets first, or None for the robot; and at what multiple of the ray."""
        model, data, count = self._physics.model, self._physics.data, len(directions)
        geoms, distances, rays = np.empty(count, np.int32), np.empty(count), directions.ravel()
        mujoco.mj_multiRay(
            model, data, origin, rays, VISIBLE_GROUPS, True, -1, geoms, distances, None, count, mujoco.mjMAXVAL
        )
        owners = (self._index.owners[body] for body in np.where(geoms < 0, 0, model.geom_bodyid[geoms]).tolist())
        return [owner if isinstance(owner, str) else None for owner in owners], distances
