"""This module simulates wiping a spill off the table.

A spill is a set of marks, which are small discs that are drawn on the table and collide with nothing. A pad is any geom
of a hand that has no gripper, such as a wiper. A mark goes once a pad that presses on the table has slid over it.
"""

from dataclasses import dataclass

import numpy as np

from capgym.robots import mjcf
from capgym.robots.pose import Array
from capgym.robots.sim.physics import Physics
from capgym.tasks.scene import TABLE, Scene
from capgym.tasks.scene_model import HIDDEN_GROUP, MARKS_BODY

COVER_MARGIN = 0.0007
"""A pad covers a mark whose centre is within this many metres of it. A sliding pad rides up by about this much."""
RUB_DISTANCE = 0.002
"""A pad must slide this many metres over a mark. That is more than a pad creeps when it is only set down."""


@dataclass(frozen=True, eq=False)
class _PadView:
    """This is how the marks lie relative to one pad at one time.

    Attributes:
        positions: The position of each mark in the pad's frame.
        is_covered: For each mark, whether the pad covers it.
    """

    positions: Array
    is_covered: Array


class Spill:
    """This keeps track of which of a scene's marks have been wiped, and hides those from the cameras.

    Attributes:
        positions: The (x, y) of every mark, in metres in the first arm's base frame.
        remaining: The (x, y) of the marks that are still there.
        wiped_at: For each mark, the simulated time at which it was wiped, or infinity.
        geoms: The id of each mark's geom.
    """

    STATE_ATTRIBUTES = ("remaining", "wiped_at", "_pressing_pads", "_pad_views", "_rubbed_distances")

    def __init__(self, scene: Scene, physics: Physics) -> None:
        model = physics.model
        mark_count = len(scene.marks)
        self._physics = physics
        self.positions = np.array(scene.marks).reshape(-1, 2)
        self.remaining = self.positions
        self.wiped_at = np.full(mark_count, np.inf)
        self.geoms = np.arange(mark_count)
        if scene.marks:
            self.geoms += model.body(MARKS_BODY).geomadr[0]

        wiping_arms = [arm for arm, mount in enumerate(scene.rig.arms) if not mount.model.hand.gripper]
        hand_bodies = [model.body(mjcf.part_name(arm, "hand")).id for arm in wiping_arms]
        self._pad_geoms = set(np.flatnonzero(np.isin(model.geom_bodyid, hand_bodies)).tolist())
        self._table_geoms = set(np.flatnonzero(model.geom_bodyid == model.body(TABLE).id).tolist())

        # These pads have pressed on the table since the last call of `wipe`.
        self._pressing_pads: set[int] = set()
        # This has the view that the last call of `wipe` took from each pad that was pressing then.
        self._pad_views: dict[int, _PadView] = {}
        self._rubbed_distances = np.zeros(mark_count)

    def note_pressing_pads(self) -> None:
        """Note which pads press on the table. Call it after every physics step, since a sliding pad chatters."""
        for first_geom, second_geom, force in self._physics.contact_forces():
            if force > 0 and (first_geom in self._table_geoms or second_geom in self._table_geoms):
                self._pressing_pads |= self._pad_geoms & {first_geom, second_geom}

    def wipe(self) -> None:
        """Add up how far the pressing pads have slid over each mark since the last call, and remove the rubbed ones.

        The simulation calls this each 50 simulated ms.
        """
        previous_views = self._pad_views
        self._pad_views = {}
        for pad in self._pressing_pads:
            pad_rotation = self._physics.data.geom_xmat[pad].reshape(3, 3)
            view = self._view_from(pad, pad_rotation)
            self._pad_views[pad] = view
            if pad in previous_views:
                previous = previous_views[pad]
                # Only sliding counts, so the displacements are turned into the world's frame, and their z is dropped.
                displacements = (view.positions - previous.positions) @ pad_rotation.T
                slid_distances = np.linalg.norm(displacements[:, :2], axis=1)
                was_covered = view.is_covered | previous.is_covered
                self._rubbed_distances[was_covered] += slid_distances[was_covered]
        self._pressing_pads.clear()
        self.remove(self._rubbed_distances >= RUB_DISTANCE)

    def remove(self, is_wiped: Array) -> None:
        """Remove the marks that a boolean mask selects. One that has already gone keeps its earlier time."""
        self.wiped_at[is_wiped] = np.minimum(self.wiped_at[is_wiped], self._physics.time)
        self._physics.model.geom_group[self.geoms[is_wiped]] = HIDDEN_GROUP
        self.remaining = self.positions[np.isinf(self.wiped_at)]

    def _view_from(self, pad: int, pad_rotation: Array) -> _PadView:
        """Return where the marks now are in a pad's frame, and which of them lie within its bounding box."""
        geom_positions = self._physics.data.geom_xpos
        positions = (geom_positions[self.geoms] - geom_positions[pad]) @ pad_rotation
        pad_half_size = self._physics.model.geom_aabb[pad, 3:]
        is_covered = (abs(positions) < pad_half_size + COVER_MARGIN).all(axis=1)
        return _PadView(positions, is_covered)
