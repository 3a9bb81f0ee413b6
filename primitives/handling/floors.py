"""This module finds the floors that some points offer: level places on which an object might be set down.

The points may be those of a surface, a container, a piece of furniture with a cavity, or just one spot. The work is
done on a map, which is a grid seen from above. Lengths are in metres, in the base frame.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from capgym.primitives.scene.surfaces import Surfaces
from capgym.robots.pose import Array, floats

CELL_SIZE = 0.004
MAX_HALF_SIDE = 0.25
"""A floor is searched up to this far from the place that is aimed at."""
SPOT_HALF_SIDE = 0.1
"""A floor that is given by a single spot is searched up to this far from it."""
MAX_SPOT_POINTS = 8
"""Up to this many points stand for the spot in their middle, and not for a surface."""
SPOT_RADIUS = 0.006
"""The floor under a spot is the highest that is seen within this distance of it."""
LEVEL_BAND = 0.004
"""Points within this much of one height lie on one level."""
DISTINCT_LEVELS = 0.012
MAX_LEVELS = 4
WALL_HEIGHT = 0.02
"""What rises by this much from a floor is a wall, or else a roof."""
MAX_WALL_HEIGHT = 0.3
ROOFED_SHARE = 0.3
"""A floor lies in a cavity if this share of it has a roof."""
SECTOR_COUNT = 24
MAX_ROOM_RADIUS = 0.2
WALLED_SHARE = 0.9
"""A spot has walls all round if this share of the sectors round it has one within that radius."""
MIN_AREA_SHARE = 0.2
_SMALLEST_FLOOR = np.ones((3, 3), np.uint8)
_WALL_REACH = np.ones((11, 11), np.uint8)
"""A floor's wall is looked for within this many cells round its edge, since a bowl's leans outwards."""


@dataclass(frozen=True, eq=False)
class Map:
    """This is a grid seen from above, whose rows run along y. `origin` is the x and y of its first cell."""

    origin: Array
    shape: tuple[int, int]

    @classmethod
    def around(cls, low: Array, high: Array) -> "Map":
        """Return the map that covers a rectangle."""
        columns, rows = (np.ceil((high - low) / CELL_SIZE).astype(int) + 1).tolist()
        return cls(low, (rows, columns))

    def cells(self, points: Array) -> Array:
        """Return the column and the row of each point, which may lie off the map."""
        return np.asarray(np.rint((points[..., :2] - self.origin) / CELL_SIZE).astype(np.int32))

    def positions(self) -> Array:
        """Return the x and y of every cell."""
        return np.asarray(np.indices(self.shape)[::-1].transpose(1, 2, 0) * CELL_SIZE + self.origin)

    def highest(self, points: Array, empty: float) -> Array:
        """Return the greatest z in each cell, which is at least `empty`."""
        columns, rows = self.cells(points).T
        is_on_map = (columns >= 0) & (columns < self.shape[1]) & (rows >= 0) & (rows < self.shape[0])
        heights = np.full(self.shape, empty, np.float32)
        np.maximum.at(heights, (rows[is_on_map], columns[is_on_map]), points[is_on_map, 2].astype(np.float32))
        return heights

    def covered(self, points: Array) -> Array:
        """Return 1 in the cells that the points cover, with the small gaps between them closed, and 0 in the rest."""
        has_points = np.isfinite(self.highest(points, -np.inf)).view(np.uint8)
        return cv2.morphologyEx(has_points, cv2.MORPH_CLOSE, _SMALLEST_FLOOR)

    def hull(self, cells: Array) -> Array:
        """Return the mask of the convex hull of some cells, each given as its column and row."""
        mask = np.zeros(self.shape, np.uint8)
        cv2.fillConvexPoly(mask, cv2.convexHull(cells), (1,))
        return mask.view(bool)


@dataclass(frozen=True, eq=False)
class Floor:
    """This is a level place.

    Attributes:
        height: Its z.
        region: The mask of the map's cells over which an object's centre is supported.
        aim: The x and y to which the object should come nearest.
        is_walled: Whether it has walls all round, so that what is dropped onto it stays there.
        is_roofed: Whether it lies in a cavity.
    """

    height: float
    region: Array
    aim: Array
    is_walled: bool
    is_roofed: bool


def find_floors(
    target: Array, near: Array | None, start: Array, radius: float, surfaces: Surfaces
) -> tuple[Map, list[Floor]]:
    """Return the floors that the target's points offer, and the map that they are drawn on.

    Args:
        near: The point to aim at. By default it is each floor's middle, or on a large one the nearest to `start`.
        start: Where the object now is.
        radius: How far the object reaches from its centre, seen from above.
    """
    if len(target) <= MAX_SPOT_POINTS:
        spot = target.mean(axis=0)
        grid = Map.around(spot[:2] - SPOT_HALF_SIDE - radius, spot[:2] + SPOT_HALF_SIDE + radius)
        return grid, [_floor_under(spot, spot if near is None else near, grid, surfaces)]
    low = target[:, :2].min(axis=0)
    high = target[:, :2].max(axis=0)
    if (high - low).max() > 2 * MAX_HALF_SIDE:
        near = start if near is None else near
        middle = near[:2].clip(low, high)
        low = np.maximum(low, middle - MAX_HALF_SIDE)
        high = np.minimum(high, middle + MAX_HALF_SIDE)
    grid = Map.around(low - radius - WALL_HEIGHT, high + radius + WALL_HEIGHT)
    floors = [_floor(height, region, near, grid, surfaces) for height, region in _levels(target, grid)]
    # The floor of a container may be hidden, or be taken for the table.
    bottom = float(target[:, 2].min())
    hollow = _walled_cells(bottom, grid, surfaces) & grid.hull(grid.cells(target))
    if hollow.sum() > _SMALLEST_FLOOR.size:
        floors = [floor for floor in floors if not (floor.is_walled and floor.height < bottom + WALL_HEIGHT)]
        floors.append(_floor(bottom, hollow, near, grid, surfaces))
    # An object may also bridge a rim or a grate.
    top = float(target[:, 2].max())
    if all(floor.height < top - WALL_HEIGHT for floor in floors):
        floors.append(
            _floor(top, grid.hull(grid.cells(target[target[:, 2] > top - 2 * LEVEL_BAND])), near, grid, surfaces)
        )
    # A bit of a rim or of a slope may pass for a level.
    largest = max(int(floor.region.sum()) for floor in floors)
    return grid, [floor for floor in floors if floor.region.sum() >= MIN_AREA_SHARE * largest]


def wall_height(floor: Floor, grid: Map, surfaces: Surfaces) -> float:
    """Return how far most of what stands round a floor rises above it."""
    tops = grid.highest(surfaces.points[surfaces.points[:, 2] < floor.height + MAX_WALL_HEIGHT], floor.height)
    region = floor.region.view(np.uint8)
    edge = (region - cv2.erode(region, _SMALLEST_FLOOR)).view(bool)
    if not edge.any():
        return 0.0
    return float(np.median(cv2.dilate(tops, _WALL_REACH)[edge])) - floor.height


def _levels(points: Array, grid: Map) -> list[tuple[float, Array]]:
    """Return the height and the region of each level on which the points cover an area, the largest first."""
    found = []
    bands = np.rint(points[:, 2] / LEVEL_BAND)
    for band in np.unique(bands).tolist():
        on_level = points[abs(points[:, 2] - band * LEVEL_BAND) < LEVEL_BAND]
        # A wall covers only a line, which the opening takes away.
        area = cv2.morphologyEx(grid.covered(on_level), cv2.MORPH_OPEN, _SMALLEST_FLOOR)
        if area.any():
            found.append((int(area.sum()), float(np.median(on_level[:, 2])), area))
    tops = cv2.dilate(grid.highest(points, -np.inf), _SMALLEST_FLOOR)
    levels: list[tuple[float, Array]] = []
    for _, height, area in sorted(found, key=lambda level: -level[0]):
        if all(abs(height - other) > DISTINCT_LEVELS for other, _ in levels):
            # The hull takes in what is hidden of the level, but not what is seen to lie lower, as within a rim.
            is_lower = np.isfinite(tops) & (tops < height - DISTINCT_LEVELS)
            levels.append((height, grid.hull(cv2.findNonZero(area)) & ~is_lower))
    return levels[:MAX_LEVELS]


def _floor_under(spot: Array, aim: Array, grid: Map, surfaces: Surfaces) -> Floor:
    """Return the floor that lies at a spot or under it."""
    points = surfaces.points[~surfaces.is_guessed]
    is_in_column = np.linalg.norm(points[:, :2] - spot[:2], axis=1) < SPOT_RADIUS
    is_under = is_in_column & (points[:, 2] < spot[2] + LEVEL_BAND)
    ground = float(spot[2] - surfaces.heights(spot))
    height = float(points[is_under, 2].max(initial=ground if np.isfinite(ground) else spot[2]))
    is_covered = _is_covered(points[points[:, 2] >= spot[2] + LEVEL_BAND, :2] - spot[:2])
    # Under a roof only what is low can be a wall.
    region, is_walled = _room_round(spot, height, 2 * WALL_HEIGHT if is_covered else MAX_WALL_HEIGHT, grid, surfaces)
    has_way_out = region[[0, -1]].any() or region[:, [0, -1]].any()
    if is_covered and not (has_way_out and surfaces.is_free(floats([(*spot[:2], height + WALL_HEIGHT)]))[0]):
        # Something stands on the spot, and the floor is all that lies round it.
        region = _open_cells(height, grid, surfaces).view(bool)
        is_walled = False
    if height > ground + DISTINCT_LEVELS and not is_walled:
        # A raised floor with no walls ends somewhere.
        column, row = grid.cells(spot)
        on_level = grid.covered(points[abs(points[:, 2] - height) < 2 * LEVEL_BAND])
        on_level[row, column] = 1
        _, pieces = cv2.connectedComponents(on_level)
        region = region & grid.hull(cv2.findNonZero((pieces == pieces[row, column]).view(np.uint8)))
    return replace(_floor(height, region, aim, grid, surfaces), is_walled=is_walled and not is_covered)


def _is_covered(overhead: Array) -> bool:
    """Return whether something lies over a spot, given the x and y from that spot of all the points that are higher."""
    distances = np.linalg.norm(overhead, axis=1)
    # A wall that stands close by has points on one side only. A roof that was seen at a slant has few, but all round.
    close = _quadrant_count(overhead[distances < SPOT_RADIUS])
    wider = _quadrant_count(overhead[distances < 2 * SPOT_RADIUS])
    return close > 2 or (close > 0 and wider == 4)


def _quadrant_count(offsets: Array) -> int:
    """Return how many of the four quadrants round a spot hold one of these offsets from it."""
    return len(np.unique(offsets > 0, axis=0))


def _room_round(spot: Array, height: float, wall_top: float, grid: Map, surfaces: Surfaces) -> tuple[Array, bool]:
    """Return the mask of the cells that no wall parts from a spot, and whether it has walls all round.

    The nearest wall is found in each sector round the spot, so one that was seen only in part still shuts the room.
    """
    rises = surfaces.points[:, 2] - height
    walls = surfaces.points[(rises > WALL_HEIGHT / 2) & (rises < wall_top), :2] - spot[:2]
    cells = grid.positions() - spot[:2]

    def sectors(offsets: Array) -> Array:
        return (np.arctan2(offsets[..., 1], offsets[..., 0]) / math.tau * SECTOR_COUNT % SECTOR_COUNT).astype(int)

    nearest = np.full(SECTOR_COUNT + 1, np.inf)
    np.minimum.at(nearest, sectors(walls), np.linalg.norm(walls, axis=1))
    is_walled = (nearest[:SECTOR_COUNT] < MAX_ROOM_RADIUS).mean() > WALLED_SHARE
    return np.linalg.norm(cells, axis=2) < nearest[sectors(cells)], bool(is_walled)


def _floor(height: float, region: Array, aim: Array | None, grid: Map, surfaces: Surfaces) -> Floor:
    """Return the floor with this height and region. With no `aim`, it is the region's middle."""
    if aim is None:
        cells = cv2.findNonZero(region.view(np.uint8))
        aim = grid.origin if cells is None else floats(cv2.minAreaRect(cells)[0]) * CELL_SIZE + grid.origin
    size = max(int(region.sum()), 1)
    is_walled = (_walled_cells(height, grid, surfaces) & region).sum() / size > ROOFED_SHARE
    overhead = grid.covered(surfaces.points[surfaces.points[:, 2] > height + 2 * WALL_HEIGHT]).view(bool)
    is_roofed = (overhead & _open_cells(height, grid, surfaces).view(bool) & region).sum() / size > ROOFED_SHARE
    return Floor(height, region, aim[:2], bool(is_walled), bool(is_roofed))


def _open_cells(height: float, grid: Map, surfaces: Surfaces) -> Array:
    """Return 1 in the cells where nothing stands on a floor at this height, and 0 in the rest."""
    rises = surfaces.points[:, 2] - height
    return np.asarray(1 - grid.covered(surfaces.points[(rises > WALL_HEIGHT / 2) & (rises < 2 * WALL_HEIGHT)]))


def _walled_cells(height: float, grid: Map, surfaces: Surfaces) -> Array:
    """Return the mask of the cells that have walls all round them, above a floor at this height."""
    rises = surfaces.points[:, 2] - height
    walls = grid.covered(surfaces.points[(rises > WALL_HEIGHT) & (rises < MAX_WALL_HEIGHT)])
    _, labels = cv2.connectedComponents(1 - walls, connectivity=4)
    outside = np.concatenate([[0], labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    return ~np.isin(labels, outside)
