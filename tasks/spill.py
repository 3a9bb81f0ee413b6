"""The marks of a spill on the table, and wiping them away."""

import numpy as np

from capgym.robots import mjcf
from capgym.robots.pose import Array
from capgym.robots.sim.physics import Physics
from capgym.tasks.scene import TABLE, Scene
from capgym.tasks.scene_model import HIDDEN_GROUP, MARKS

PAD_GAP = 0.0007
"""Metres from a mark's centre within which a wiper covers it. A sliding pad rides up by about this much."""
RUB_DISTANCE = 0.002
"""Metres that a pressed pad must slide over a mark. It is more than a pad creeps when it is only set down."""


class Spill:
    """The marks on the table. One goes when a wiper that presses on the table slides over it."""

    def __init__(self, scene: Scene, physics: Physics) -> None:
        model, self._physics = physics.model, physics
        self.positions = np.array(scene.marks).reshape(-1, 2)
        self.remaining = self.positions
        self.wiped_at = np.full(len(scene.marks), np.inf)
        self.geoms = np.arange(len(scene.marks)) + (model.body(MARKS).geomadr[0] if scene.marks else 0)
        bare = [arm for arm, mount in enumerate(scene.rig.arms) if not mount.model.hand.gripper]
        hands = [model.body(mjcf.part_name(arm, "hand")).id for arm in bare]
        self._pads = set(np.flatnonzero(np.isin(model.geom_bodyid, hands)).tolist())
        self._table = set(np.flatnonzero(model.geom_bodyid == model.body(TABLE).id).tolist())
        self._pressed: set[int] = set()
        self._last_pressed: dict[int, tuple[Array, Array]] = {}
        """For each pad that was pressed at the last `wipe`: where the marks were in its frame, and which it covered."""
        self._rubbed = np.zeros(len(scene.marks))

    def feel(self) -> None:
        """Note which pads press on the table. A sliding pad chatters, so one instant would not show it."""
        for one, other, force in self._physics.contact_forces():
            if force > 0 and (one in self._table or other in self._table):
                self._pressed |= self._pads & {one, other}

    def wipe(self) -> None:
        """Take away the marks that have been rubbed enough by now."""
        model, data = self._physics.model, self._physics.data
        before, self._last_pressed = self._last_pressed, {}
        for pad in self._pressed:
            local = (data.geom_xpos[self.geoms] - data.geom_xpos[pad]) @ data.geom_xmat[pad].reshape(3, 3)
            covered = (abs(local) < model.geom_aabb[pad, 3:] + PAD_GAP).all(axis=1)
            self._last_pressed[pad] = local, covered
            if pad in before:
                local_before, covered_before = before[pad]
                shifts = (local - local_before) @ data.geom_xmat[pad].reshape(3, 3).T
                self._rubbed += (covered | covered_before) * np.linalg.norm(shifts[:, :2], axis=1)
        self._pressed.clear()
        self.remove(self._rubbed >= RUB_DISTANCE)

    def remove(self, wiped: Array) -> None:
        """Take away the marks for which `wiped` is true."""
        self.wiped_at[wiped] = np.minimum(self.wiped_at[wiped], self._physics.time)
        self._physics.model.geom_group[self.geoms[wiped]] = HIDDEN_GROUP
        self.remaining = self.positions[np.isinf(self.wiped_at)]
