"""This module reads ground truth out of a running simulation: the scene's state, peak forces, and what rays hit.

A thing's peak force is the most that any one body has pressed on it, in newtons, at any call of `update_peak_forces`.
"""

from collections.abc import Callable, Iterable, Mapping

import mujoco
import numpy as np

from capgym.robots.pose import Array
from capgym.robots.sim.physics import Physics
from capgym.robots.sim.rays import cast_rays
from capgym.robots.sim.robot import SimRobot
from capgym.tasks.body_index import WORLD_BODY, BodyIndex, Owner
from capgym.tasks.compiled_scene import Binding
from capgym.tasks.lazy_state import LazyState
from capgym.tasks.scene import Scene
from capgym.tasks.spill import Spill
from capgym.tasks.state import PrivilegedState
from capgym.tasks.thing import Thing


class GroundTruth:
    """This answers questions about one episode's simulation in terms of the scene's objects ("things").

    Args:
        bindings: The names of each thing's bodies in the MuJoCo model, by the thing's name.
        spill: The marks that are to be wiped off the table, of which most scenes have none.
    """

    STATE_ATTRIBUTES = ("_peak_forces",)

    def __init__(
        self, scene: Scene, bindings: Mapping[str, Binding], physics: Physics, robot: SimRobot, spill: Spill
    ) -> None:
        self._physics = physics
        self._robot = robot
        self._spill = spill
        self._index = BodyIndex(scene, bindings, physics.model)
        self._geom_bodies: list[int] = physics.model.geom_bodyid.tolist()
        self._peak_forces: Mapping[Owner, float] = {}

    def state(self) -> PrivilegedState:
        """Return the present state, as plain values."""
        return self.lazy_state(self._physics.time).evaluated()

    def lazy_state(self, time: float) -> LazyState:
        """Return the present state, stamped with `time` in seconds, in a form cheap enough for every physics step."""
        return LazyState(time, self._index, self._physics.data, self._robot, self._peak_forces, self._spill.remaining)

    def pose_reader(self, things: Iterable[Thing]) -> Callable[[], list[float]]:
        """Return a quick function that lists the present positions and quaternions of these things' bodies.

        If the list changes by a Euclidean distance d, no two points that are within half a metre of the bodies' origins
        have moved by more than 2d relative to each other.
        """
        data = self._physics.data
        known_things = [self._index.things[thing.name] for thing in things if thing.name in self._index.things]
        bodies = {body for thing in known_things for body in (thing.root, thing.moving)}
        bodies.discard(WORLD_BODY)
        views = [array[body].data for body in sorted(bodies) for array in (data.xpos, data.xquat)]
        return lambda: [value for view in views for value in view.tolist()]

    def update_peak_forces(self) -> None:
        """Raise each thing's peak force to the total normal force with which any one body now presses on it."""
        force_by_pair: dict[tuple[int, int], float] = {}
        for first_geom, second_geom, force in self._physics.contact_forces():
            first_body = self._geom_bodies[first_geom]
            second_body = self._geom_bodies[second_geom]
            # MuJoCo orders a contact's geoms by their types, so the same two bodies may come in either order.
            pair = (first_body, second_body) if first_body < second_body else (second_body, first_body)
            force_by_pair[pair] = force_by_pair.get(pair, 0.0) + force

        for pair, total_force in force_by_pair.items():
            for body in pair:
                owner = self._index.owners[body]
                if total_force > self._peak_forces.get(owner, 0.0):
                    # The mapping is replaced and never changed, since earlier states share it.
                    peak_forces = dict(self._peak_forces)
                    peak_forces[owner] = total_force
                    self._peak_forces = peak_forces

    def hits(self, origin: Array, directions: Array) -> tuple[list[str | None], Array]:
        """Cast rays from one point, and find the first visible geom that each of them hits.

        Args:
            origin: The point, in the base frame of the first arm.
            directions: One row (x, y, z) for each ray.

        Returns:
            For each ray, the name of the thing that it hits, or "table", or None for anything else, such as the
            robot. Then, for each ray, the distance to the hit as a multiple of its direction vector.
        """
        physics = self._physics
        model = physics.model
        geoms, distances, _ = cast_rays(model, physics.data, physics.scenery, origin, directions, mujoco.mjMAXVAL)
        # A ray that hits nothing gets the geom -1.
        bodies = np.where(geoms < 0, WORLD_BODY, model.geom_bodyid[geoms])
        names_by_body = [owner if isinstance(owner, str) else None for owner in self._index.owners]
        return [names_by_body[body] for body in bodies.tolist()], distances
