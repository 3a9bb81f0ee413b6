"""What happens in a scene besides physics, each 50 simulated ms: wiping, disturbances, and goals that remember."""

from collections.abc import Callable

import numpy as np

from capgym.robots import mjcf
from capgym.robots.sim.physics import Physics
from capgym.tasks.compiling import HIDDEN_GROUP, MARKS, body_name
from capgym.tasks.goals import Goal
from capgym.tasks.scene import Scene
from capgym.tasks.state import PrivilegedState

PAD_GAP = 0.0007
"""Metres from a mark's centre within which a wiper touches it. A sliding pad rides up by about this much."""


class Spill:
    """The marks on the table. One goes when a wiper touches it."""

    def __init__(self, scene: Scene, physics: Physics) -> None:
        model, self._physics = physics.model, physics
        self.positions = np.array(scene.marks).reshape(-1, 2)
        self.wiped_at = np.full(len(scene.marks), np.inf)
        self.geoms = np.arange(len(scene.marks)) + (model.body(MARKS).geomadr[0] if scene.marks else 0)
        bare = [arm for arm, mount in enumerate(scene.rig.arms) if not mount.model.hand.gripper]
        hands = [model.body(mjcf.part_name(arm, "hand")).id for arm in bare]
        self._pads = [geom for geom in range(model.ngeom) if model.geom_bodyid[geom] in hands] if hands else []

    def wipe(self) -> None:
        model, data = self._physics.model, self._physics.data
        for pad in self._pads:
            local = (data.geom_xpos[self.geoms] - data.geom_xpos[pad]) @ data.geom_xmat[pad].reshape(3, 3)
            under = (abs(local) < model.geom_aabb[pad, 3:] + PAD_GAP).all(axis=1)
            self.wiped_at[under] = np.minimum(self.wiped_at[under], self._physics.time)
            model.geom_group[self.geoms[under]] = HIDDEN_GROUP


class Monitor:
    def __init__(self, scene: Scene, goal: Goal, physics: Physics, state: Callable[[], PrivilegedState]) -> None:
        self._goal, self._physics, self._state = goal, physics, state
        self._waiting = list(scene.disturbances)
        self._pushing: dict[int, float] = {}

    def observe(self) -> None:
        state, (model, data) = self._state(), (self._physics.model, self._physics.data)
        self._goal.observe(state)
        for body in [body for body, until in self._pushing.items() if state.time >= until - 1e-9]:
            data.xfrc_applied[body] = 0
            del self._pushing[body]
        for disturbance in list(self._waiting):
            disturbance.when.observe(state)
            if disturbance.when.holds(state):
                self._waiting.remove(disturbance)
                body = model.body(body_name(disturbance.thing)).id
                data.xfrc_applied[body, :3], self._pushing[body] = disturbance.force, state.time + disturbance.seconds
