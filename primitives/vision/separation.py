"""Separating objects of one colour that touch: by a step between their tops, a waist in their outline, or a rim."""

import cv2
import numpy as np

from capgym.primitives.vision.regions import EMPTY, ImageRegion, sight
from capgym.primitives.vision.support import median, quantile
from capgym.robots.camera import Frame
from capgym.robots.pose import Array

MIN_POINTS = 40
MIN_SIDE = 0.012
"""Metres. A narrower piece is a detail of an object, such as a handle or a wall."""
MIN_STEP = 0.005
FLAT_SHARE = 0.04
"""Of a part's points, the share that must lie at its highest level for that to be a flat top."""
SOLID = 0.8
"""Of its convex hull, the share that a top must cover to be an object's whole top, and not a ring."""
CORE = 0.72
"""Of the outline's greatest depth, the share beyond which lie the cores of separate objects."""
MAX_PIECES = 12
MAX_CELLS = 200
BORDER = 4


def flat_top(part: ImageRegion, strays: float = 0.01) -> tuple[float, Array | None]:
    """The height of the part's top, and the points on it if it is flat. A share `strays` may lie higher."""
    heights = part.points[:, 2]
    band = 0.0007 + 2.5 * part.noise
    highest = quantile(heights, 1 - strays)
    level = median(heights[heights > highest - 2 * band])
    on_top = abs(heights - level) < band
    # A side has points at every height, a row of pixels apart. A top has far more at one than lie in the
    # bands below it, of which one may hold a neighbour's top.
    wide = max(band, part.spacing)
    at_top, *below = (np.count_nonzero(abs(heights - level + steps * wide) < wide) for steps in (0, 2, 6))
    if np.count_nonzero(on_top) < FLAT_SHARE * len(part) or at_top < 1.5 * min(below):
        return (highest if part.noise > 1e-4 else float(heights.max())), None
    return level, on_top


def split(frame: Frame, part: ImageRegion) -> list[ImageRegion]:
    pending, pieces = [part], list[ImageRegion]()
    while pending:
        part = pending.pop()
        halves = _split_once(frame, part) if len(pieces) + len(pending) < MAX_PIECES else None
        if halves:
            pending += halves
        else:
            pieces.append(part)
    return pieces


def _split_once(frame: Frame, part: ImageRegion) -> list[ImageRegion] | None:
    if len(part) < 2 * MIN_POINTS:
        return None
    level, on_top = flat_top(part)
    if on_top is None:
        return None
    plan = _HeightMap(part)
    top = plan.fill(on_top)
    hull = plan.hull(top)
    # A notch in the top may be no more than something in front of it.
    rows, columns = np.nonzero(hull > top)
    top[rows, columns] = sight(frame, plan.points(rows, columns, level), part) != EMPTY
    return (
        _split_at_waist(part, plan, top, hull)
        or _split_at_step(part, plan, top, hull, level)
        or _split_contents(part, plan, hull, level)
    )


class _HeightMap:
    """A part seen from above, on a grid."""

    def __init__(self, part: ImageRegion) -> None:
        flat = part.points[:, :2]
        low = self._low = flat.min(axis=0)
        self.cell = max(part.spacing, float((flat.max(axis=0) - low).max()) / MAX_CELLS)
        self.columns, self.rows = (np.rint((flat - low) / self.cell).astype(np.intp) + BORDER).T
        self._shape = (self.rows.max() + BORDER + 1, self.columns.max() + BORDER + 1)

    def points(self, rows: Array, columns: Array, level: float) -> Array:
        flat = (np.column_stack([columns, rows]) - BORDER) * self.cell + self._low
        return np.column_stack([flat, np.full(len(flat), level)])

    def fill(self, chosen: Array) -> Array:
        grid = np.zeros(self._shape, np.uint8)
        grid[self.rows[chosen], self.columns[chosen]] = 1
        return cv2.morphologyEx(grid, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))

    def hull(self, grid: Array) -> Array:
        return cv2.fillConvexPoly(np.zeros(self._shape, np.uint8), cv2.convexHull(cv2.findNonZero(grid)), (1,))

    def is_whole_top(self, grid: Array) -> bool:
        if not grid.any():
            return False
        narrowest = min(cv2.minAreaRect(cv2.findNonZero(grid))[1]) * self.cell
        return bool(narrowest >= MIN_SIDE and np.count_nonzero(grid) > SOLID * np.count_nonzero(self.hull(grid)))


def _split_at_waist(part: ImageRegion, plan: _HeightMap, top: Array, hull: Array) -> list[ImageRegion] | None:
    """Tops at one height. Each lies around its own core, and the cut runs through the narrows between."""
    if np.count_nonzero(top) > 0.93 * np.count_nonzero(hull):
        return None
    outlines, nesting = cv2.findContours(top, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    holes = (outline for outline, (*_, parent) in zip(outlines, nesting[0], strict=True) if parent >= 0)
    # A ring has waists all round.
    if any(cv2.contourArea(hole) * plan.cell**2 > MIN_SIDE**2 for hole in holes):
        return None
    depth = cv2.distanceTransform(top, cv2.DIST_L2, cv2.DIST_MASK_5)
    count, cores = cv2.connectedComponents((depth > CORE * depth.max()).astype(np.uint8))
    if count < 3:
        return None
    owner = np.argmin([_distance_to(cores == core) for core in range(1, count)], axis=0)
    tops = [top * (owner == core) for core in range(count - 1)]
    # Corners reach past the halfway line. Once each top's bulk is known, its rectangle claims them back.
    owner = np.argmin([_distance_to(_bulk(each)) for each in tops], axis=0)
    pieces = [part.select(owner[plan.rows, plan.columns] == core) for core in range(count - 1)]
    whole = all(plan.is_whole_top(top * (owner == core)) for core in range(count - 1))
    return pieces if whole and min(map(len, pieces)) >= MIN_POINTS else None


def _split_at_step(
    part: ImageRegion, plan: _HeightMap, top: Array, hull: Array, level: float
) -> list[ImageRegion] | None:
    """A higher top, on or beside a lower one."""
    away = _distance_to(hull)[plan.rows, plan.columns] * plan.cell
    outside = away > 2 * plan.cell + part.noise
    if np.count_nonzero(outside) < MIN_POINTS or not plan.is_whole_top(top):
        return None
    rest = part.select(outside)
    lower_level, on_lower = flat_top(rest, strays=0.06)
    if on_lower is None or level - lower_level < MIN_STEP + 2 * part.noise:
        return None
    lower_hull = plan.hull(plan.fill(outside))
    middle = cv2.moments(hull)
    if lower_hull[round(middle["m01"] / middle["m00"]), round(middle["m10"] / middle["m00"])]:
        upper = ~outside & (part.points[:, 2] > lower_level + 0.001 + 2 * part.noise)
    elif plan.is_whole_top(lower_top := plan.fill(np.flatnonzero(outside)[on_lower])):
        by_lower = _distance_to(plan.hull(lower_top))[plan.rows, plan.columns] < 3 + 2 * part.noise / plan.cell
        is_low = part.points[:, 2] < lower_level + 0.001 + 2 * part.noise
        upper = ~(by_lower & (outside | is_low & (away > plan.cell))) & (away < MIN_SIDE)
    else:
        return None
    return [part.select(upper), part.select(~upper)] if np.count_nonzero(upper) >= MIN_POINTS else None


def _split_contents(part: ImageRegion, plan: _HeightMap, hull: Array, level: float) -> list[ImageRegion] | None:
    """A top within a rim, below it and above the container's floor."""
    heights, step = part.points[:, 2], MIN_STEP + 2 * part.noise
    inner = (_distance_to(1 - hull)[plan.rows, plan.columns] * plan.cell > MIN_SIDE) & (heights < level - step)
    if np.count_nonzero(inner) < 2 * MIN_POINTS:
        return None
    floor = quantile(heights[inner], 0.05)
    raised = inner & (heights > floor + 2 * step)
    if np.count_nonzero(raised) < MIN_POINTS or (on_top := flat_top(part.select(raised))[1]) is None:
        return None
    _, labels, stats, _ = cv2.connectedComponentsWithStats(plan.fill(np.flatnonzero(raised)[on_top]))
    top = (labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()).astype(np.uint8)
    own = (_distance_to(top)[plan.rows, plan.columns] < 2 + part.noise / plan.cell) & (heights > floor + step / 2)
    return [part.select(own), part.select(~own)] if plan.is_whole_top(top) else None


def _distance_to(grid: Array) -> Array:
    return np.asarray(cv2.distanceTransform((grid == 0).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5))


def _bulk(top: Array) -> Array:
    """The rectangle that fits a top's interior, grown back to its edges."""
    depth = cv2.distanceTransform(top.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    inset = float(depth.max()) / 2
    centre, (width, height), angle = cv2.minAreaRect(cv2.findNonZero((depth >= inset).astype(np.uint8)))
    corners = cv2.boxPoints((centre, (width + inset, height + inset), angle))
    return cv2.fillConvexPoly(np.zeros(top.shape, np.uint8), np.rint(corners).astype(np.int32), (1,))
