"""This module remembers the surfaces that the cameras have shown, as points a few millimetres apart.

A point stays until a later view sees through it. A camera sees only the near side of a thing, so a wall is guessed
under every edge that it sees. Once a view sees through that wall, the edge is known to overhang, and only a short skirt
is left of it. The table is kept as a plane. Lengths are in metres, and points are in the base frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from capgym.primitives.scene.depth_views import DepthView
from capgym.primitives.vision.point_clouds import one_per_voxel
from capgym.primitives.vision.support import SupportPlane
from capgym.robots.paths import line
from capgym.robots.pose import Array

if TYPE_CHECKING:
    from scipy.spatial import KDTree

POINT_SPACING = 0.003
"""At most one point is kept in each cube of this side."""
WALL_SPACING = 0.005
"""The points of a guessed wall lie this far apart."""
MAX_WALL_HEIGHT = 0.4
SKIRT_HEIGHT = 0.012
WELL_RADIUS = 0.25
MAX_VIEWS = 7
"""This many views are kept, to say which space is empty."""
MAX_POINTS = 300_000
"""Beyond this many points, the oldest are forgotten."""
_EVERYWHERE = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])


@dataclass(frozen=True, eq=False)
class Surfaces:
    """These are the remembered surfaces at one time. They serve as the `Obstacles` of a motion.

    Attributes:
        ground: The table's plane.
        wells: The x and y of each arm's base that stands below it. The table does not reach there.
        ground_bounds: The least and the greatest x and y at which there is that table.
        points: The N x 3 float32 points of everything else, the newest first.
        is_guessed: For each point, whether it belongs to a guessed wall.
        views: The views that are kept, the newest first.
    """

    ground: SupportPlane
    wells: Sequence[Array] = ()
    ground_bounds: Array = field(default_factory=_EVERYWHERE.copy)
    points: Array = field(default_factory=lambda: np.empty((0, 3), np.float32))
    is_guessed: Array = field(default_factory=lambda: np.empty(0, bool))
    views: Sequence[DepthView] = ()

    def distances(self, points: Array, reach: float) -> Array:
        """Return each point's distance from the nearest remembered one, or infinity if that is more than `reach`."""
        distances, _ = self._tree.query(points, distance_upper_bound=reach)
        return np.asarray(distances)

    def heights(self, points: Array) -> Array:
        """Return each point's height above the table, or infinity if it is not over the table."""
        low, high = self.ground_bounds
        is_over = ((points[..., :2] > low) & (points[..., :2] < high)).all(axis=-1)
        for well in self.wells:
            is_over &= np.linalg.norm(points[..., :2] - well, axis=-1) > WELL_RADIUS
        return np.where(is_over, points @ self.ground.normal - self.ground.offset, np.inf)

    def is_free(self, points: Array) -> Array:
        """Return for each point whether a view has seen it to be empty. Any other is either taken or unseen."""
        is_free = np.zeros(len(points), bool)
        for view in self.views:
            undecided = np.flatnonzero(~is_free)
            is_free[undecided] = view.sees_through(points[undecided])
        return is_free

    def within(self, low: Array, high: Array) -> "Surfaces":
        """Return only what lies in a box, which is quicker to search."""
        return self.without(np.asarray(((self.points < low) | (self.points > high)).any(axis=1)))

    def without(self, is_gone: Array) -> "Surfaces":
        """Return these surfaces without the points that a mask selects."""
        return replace(self, points=self.points[~is_gone], is_guessed=self.is_guessed[~is_gone])

    def seen_again(self, view: DepthView) -> "Surfaces":
        """Return these surfaces with a new view among those kept, and without what that view outdates."""
        is_gone = view.outdates(self.points)
        walls = self.points[self.is_guessed]
        is_gone[self.is_guessed] |= _in_overhangs(walls, view.sees_through(walls))
        return replace(self.without(is_gone), views=_most_varied([view, *self.views]))

    def with_points(self, seen: Array, guessed: Array | None = None) -> "Surfaces":
        """Return these surfaces with more points. A seen point takes the place of any other that is next to it."""
        guessed = seen[:0] if guessed is None else guessed
        points = np.concatenate([seen, self.points, guessed], dtype=np.float32)
        is_guessed = np.concatenate([np.zeros(len(seen), bool), self.is_guessed, np.ones(len(guessed), bool)])
        kept = one_per_voxel(points, POINT_SPACING)[:MAX_POINTS]
        return replace(self, points=points[kept], is_guessed=is_guessed[kept])

    def walls_under(self, edges: Array, spacing: float = WALL_SPACING, floor: float | None = None) -> Array:
        """Return points straight under the edges, down to the table or `floor`, or to space that was seen empty."""
        tops = edges[one_per_voxel(edges, spacing)]
        heights = tops @ self.ground.normal - self.ground.offset if floor is None else tops[:, 2] - floor
        drops = np.arange(spacing, min(heights.max(initial=0), MAX_WALL_HEIGHT), spacing)
        is_wall = drops < heights[:, None]
        columns = tops[:, None] - drops[:, None] * (0, 0, 1)
        is_free = np.zeros_like(is_wall)
        is_free[is_wall] = self.is_free(columns[is_wall])
        is_wall &= np.logical_and.accumulate(~is_free, axis=1)
        if floor is None:
            is_wall &= ~is_free.any(axis=1, keepdims=True) | (drops <= SKIRT_HEIGHT)
        walls = columns[is_wall]
        return np.asarray(walls[one_per_voxel(walls, spacing)])

    @cached_property
    def _tree(self) -> "KDTree":
        return search_tree(self.points)


def _in_overhangs(walls: Array, is_free: Array) -> Array:
    """Return which points of guessed walls lie below the skirt, in a column of which some point was seen to be free."""
    # The points of one column have the very same x and y.
    _, columns = np.unique(walls[:, 0] + 1j * walls[:, 1], return_inverse=True)
    tops = np.full(len(walls), -np.inf)
    np.maximum.at(tops, columns, walls[:, 2])
    return np.asarray(np.isin(columns, columns[is_free]) & (walls[:, 2] < tops[columns] - SKIRT_HEIGHT + WALL_SPACING))


def _most_varied(views: list[DepthView]) -> list[DepthView]:
    """Return at most `MAX_VIEWS`, without the one that is most like a newer one. The oldest stays, since the arm was
    most likely out of its way."""
    if len(views) <= MAX_VIEWS:
        return views

    def novelty(index: int) -> tuple[float, int]:
        pose = views[index].frame.pose
        return min(line(pose, newer.frame.pose).length for newer in views[:index]), -index

    dropped = min(range(1, len(views) - 1), key=novelty)
    return views[:dropped] + views[dropped + 1 :]


def search_tree(points: Array) -> "KDTree":
    """Return a tree that finds the nearest of these points. It is of the kind that is quickest to build."""
    from scipy.spatial import KDTree

    return KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)


def is_near(points: Array, others: Array, distance: float) -> Array:
    """Return for each of the points whether one of the others lies within this distance of it."""
    is_close = np.zeros(len(points), bool)
    if len(others):
        candidates = ((points > others.min(axis=0) - distance) & (points < others.max(axis=0) + distance)).all(axis=1)
        distances, _ = search_tree(others).query(points[candidates], distance_upper_bound=distance)
        is_close[candidates] = np.isfinite(distances)
    return is_close
