"""This module finds where two fingers can pinch an object that they approach along one direction.

The object is drawn on a grid as the hand sees it, with the depth at which it begins in each cell. A row of that grid
is a lane along which the fingers might close. At a given depth of the fingertips, each run of filled cells in a lane is
something to pinch: a whole box, the wall of a bowl, a neck or a bar. It is a good pinch if its two ends face each
other. The grid is turned to try every direction of closing.

Points are in the approach frame, in metres. Its z axis is the direction in which the hand comes in.
"""

import math
from dataclasses import astuple, dataclass, replace

import cv2
import numpy as np

from capgym.robots.arm_model import Gripper
from capgym.robots.pose import Array, Pose, about_z, floats, to_matrix

CELL_SIZE = 0.002
"""A cell of the grid has this side, unless the object would then be more than `MAX_CELLS` across."""
MAX_CELLS = 150
ANGLES = np.radians(np.arange(0, 180, 15))
FINE_ANGLES = np.radians(np.arange(-24, 25))
"""Each direction of closing is corrected by the one of these that makes the pinch narrowest."""
DEPTH_STEP = 0.005
MAX_DEPTH_STEPS = 30
CLEARANCE = 0.003
"""The open fingers and the palm have to leave this much room round the object."""
SIDE_OFFSET = 0.005
"""The slope of the object's outline under a finger is measured between this far to either side of its middle."""
MAX_SLOPE = 0.5
"""The outline may slope by this much under a finger, which is about as much as friction holds."""
WEDGE_DEPTH = 0.008
"""Along the approach, that slope is measured over this last stretch of the fingers."""
MAX_BULGE = 0.65
"""An outline has a corner where it stands out by more than this share of `SIDE_OFFSET`. A right angle has 1."""
MIN_ENGAGEMENT = 0.004
"""The fingertips must go this far past the place where the object begins."""
MAX_GRASP_DEPTH = 0.022
"""The point between the fingertips should go halfway through the object, but no deeper than this."""
DEPTH_TOLERANCE = 0.02
"""A pinch's score is halved when its depth is this far from that."""
THIN_WALL = 0.028
"""A wall that is thinner than this can be pinched even if it slants, as a bowl's does."""
MIN_RIM_ENGAGEMENT = 0.006
RIM_DEPTH = 0.008
RIM_SCORE = 0.8
"""The fingertips must go the first distance past a slanted wall's rim. It should be pinched the second deep,
and its score is multiplied by this."""
FIRM_RIM_ENGAGEMENT = 0.014
"""Any thin wall's score falls in proportion if they go less than this far past its rim, since they may slide off."""
WIDTH_COST = 0.15
"""A pinch that only just fits between the open fingers loses this share of its score."""
BALANCE_DISTANCES = (0.15, 0.03, 0.1)
"""A score is halved this far from the object's middle: along the lane, across it (where it twists), and in depth."""
DISTINCT_DISTANCE = 0.012
DISTINCT_ANGLE = math.radians(25)
"""Two pinches count as one if they are within that distance and this angle of each other."""
TRIES_PER_PINCH = 4
DISTINCT_SHARE = 0.12
"""On a large object that distance is this share of its length, so that the pinches are spread over all of it."""
_FAR = 1e3
"""This is the depth of an empty cell."""


@dataclass(frozen=True)
class Pinch:
    """This is one way to close the fingers on an object.

    Attributes:
        x: The x of the point between the fingertips. `y` and `z` are its other coordinates.
        angle: The direction in which the fingers close, in radians from the x axis.
        width: The object's width between them.
        engagement: How far the fingertips have gone past the place where the object begins.
        score: The pinch's quality, from 0 to 1.
    """

    x: float
    y: float
    z: float
    angle: float
    width: float
    engagement: float
    score: float

    @property
    def pose(self) -> Pose:
        """Return the hand's pose, whose y axis is the direction of closing."""
        return Pose.of((self.x, self.y, self.z), about_z(self.angle - math.pi / 2))


def find_pinches(points: Array, centre: Array, deepest_tip: float, gripper: Gripper, count: int) -> list[Pinch]:
    """Return up to `count` different pinches, best first.

    Args:
        points: The object, with its hidden sides filled in.
        centre: Where its weight is taken to act.
        deepest_tip: The greatest z to which the fingertips may go.
    """
    grid = _DepthGrid(points, centre)
    first_tip = points[:, 2].min() + MIN_ENGAGEMENT
    step = max(DEPTH_STEP, (deepest_tip - first_tip) / MAX_DEPTH_STEPS)
    tips = np.arange(deepest_tip, first_tip, -step, dtype=np.float32)
    rows = np.concatenate([_Lanes(grid, angle, tips, gripper).pinches() for angle in ANGLES.tolist()])
    rows = rows[np.argsort(-rows[:, -1], kind="stable")]
    distinct_distance = max(DISTINCT_DISTANCE, DISTINCT_SHARE * float(np.ptp(points[:, :2], axis=0).max()))
    pinches: list[Pinch] = []
    for _ in range(count * TRIES_PER_PINCH):
        if not len(rows) or len(pinches) == count:
            break
        best = Pinch(*rows[0].tolist())
        between = _between_fingers(best, points, gripper, grid.cell_size)
        if not len(between) or _is_wedge(best, between, gripper):
            # A deeper pinch at the same place may still be good.
            is_close = np.linalg.norm(rows[:, :3] - rows[0, :3], axis=1) < DISTINCT_DISTANCE
            rows = rows[~is_close | (rows[:, 3] != best.angle)]
            continue
        rows = rows[~_are_alike(rows, best, distinct_distance)]
        squared = _squared(best, between[:, :2], grid.cell_size)
        if not pinches or not _are_alike(floats(list(map(astuple, pinches))), squared, distinct_distance).any():
            pinches.append(squared)
    return pinches


class _DepthGrid:
    """This is an object drawn on a square grid, whose middle cell is at its centre.

    Attributes:
        fronts: The least z in each cell, or `_FAR` if it is empty. Rows run along y.
        backs: The greatest z in each cell, negated, or `_FAR` if it is empty.
    """

    def __init__(self, points: Array, centre: Array) -> None:
        self.centre = centre
        offsets = points[:, :2] - centre[:2]
        radius = float(np.linalg.norm(offsets, axis=1).max())
        self.cell_size = max(CELL_SIZE, 2 * radius / MAX_CELLS)
        self.middle = math.ceil((radius + 2 * SIDE_OFFSET) / self.cell_size) + 2
        columns, rows = (np.rint(offsets / self.cell_size).astype(np.intp) + self.middle).T
        images = []
        for depths in (points[:, 2], -points[:, 2]):
            image = np.full((2 * self.middle + 1,) * 2, _FAR, np.float32)
            np.minimum.at(image, (rows, columns), depths.astype(np.float32))
            # Opening a depth image closes the gaps between its points.
            images.append(cv2.morphologyEx(image, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)))
        self.fronts, self.backs = images

    def turned(self, image: Array, angle: float) -> Array:
        """Return one of the images turned so that its rows run along this direction."""
        matrix = cv2.getRotationMatrix2D((self.middle, self.middle), math.degrees(angle), 1.0)
        return cv2.warpAffine(image, matrix, image.shape, flags=cv2.INTER_NEAREST, borderValue=(_FAR,))

    def least_within(self, image: Array, across: float, along: float) -> Array:
        """Return the least value within a rectangle of these sides, in metres, round each cell."""
        sides = [2 * round(side / 2 / self.cell_size) + 1 for side in (across, along)]
        return cv2.erode(image, np.ones(sides, np.uint8))


class _Lanes:
    """These are the runs of filled cells, at every depth of the fingertips, for one direction of closing."""

    def __init__(self, grid: _DepthGrid, angle: float, tips: Array, gripper: Gripper) -> None:
        self._grid = grid
        self._angle = angle
        self._gripper = gripper
        self._fronts = grid.turned(grid.fronts, angle)
        lane_fronts = grid.least_within(self._fronts, gripper.finger_width, 0)
        # A gap that no finger fits into does not end a run.
        finger_room = np.ones((1, 2 * round(gripper.finger_thickness / 2 / grid.cell_size) + 1), np.uint8)
        closed = cv2.morphologyEx(lane_fronts, cv2.MORPH_OPEN, finger_room)
        closed[:, [0, -1]] = _FAR
        self._side_cells = max(round(SIDE_OFFSET / grid.cell_size), 1)
        lanes = np.arange(self._side_cells, len(closed) - self._side_cells)
        lanes = lanes[(lanes - grid.middle) % 2 == 0]
        steps = np.diff((closed[lanes] < tips[:, None, None]).view(np.int8), axis=2)
        tip_indices, lane_indices, befores = np.nonzero(steps == 1)
        lasts = np.nonzero(steps == -1)[2]
        fits = (lasts - befores - 1) * grid.cell_size < gripper.max_width - CLEARANCE
        self._tips = tips[tip_indices[fits]]
        self._rows = lanes[lane_indices[fits]]
        self._ends = np.array([befores[fits] + 1, lasts[fits]])

    def pinches(self) -> Array:
        """Return a row with the fields of a `Pinch` for each run that the fingers would hold."""
        grid = self._grid
        if not len(self._rows):
            return np.empty((0, 7))
        widths = (self._ends[1] - self._ends[0]) * grid.cell_size
        depths = self._tips - self._gripper.tip_reach
        depth_scores, engagements = self._depth_scores(widths, depths)
        along = (self._ends.mean(axis=0) - grid.middle) * grid.cell_size
        across = (self._rows - grid.middle) * grid.cell_size
        offsets = abs(np.column_stack([along, across, depths - grid.centre[2]]))
        scores = depth_scores * self._outline_scores() / (1 + (offsets / BALANCE_DISTANCES).sum(axis=1))
        scores *= 1 - WIDTH_COST * (widths / self._gripper.max_width) ** 2

        under_palm = grid.least_within(self._fronts, *self._gripper.palm_size)[self._rows, self._ends.sum(axis=0) // 2]
        is_good = (scores > 0) & (under_palm > depths - self._gripper.depth + CLEARANCE)
        cos = math.cos(self._angle)
        sin = math.sin(self._angle)
        x = grid.centre[0] + along * cos - across * sin
        y = grid.centre[1] + along * sin + across * cos
        rows = np.column_stack([x, y, depths, np.full(len(x), self._angle), widths, engagements, scores])
        return np.asarray(rows[is_good])

    def _depth_scores(self, widths: Array, depths: Array) -> tuple[Array, Array]:
        """Return how well the fingers overlap the two ends of each run, from 0 to 1, and their engagement."""
        grid = self._grid
        contact_sides = (self._gripper.finger_width, 2 * grid.cell_size)
        fronts = grid.least_within(self._fronts, *contact_sides)[self._rows, self._ends]
        backs = -grid.least_within(grid.turned(grid.backs, self._angle), *contact_sides)[self._rows, self._ends]
        front = fronts.max(axis=0)
        overlaps = backs.min(axis=0) - front
        is_square = (self._tips - front >= MIN_ENGAGEMENT) & (overlaps > 0)
        # Two mere edges, such as a box shows from an angle, give the fingers little to press on.
        face_scores = np.clip(overlaps / np.minimum(widths / 4 + grid.cell_size, 3 * MIN_ENGAGEMENT), 0, 1)
        best_depths = front + np.minimum(overlaps / 2, MAX_GRASP_DEPTH)
        square_scores = is_square * face_scores / (1 + abs(depths - best_depths) / DEPTH_TOLERANCE)

        rim = fronts.min(axis=0)
        is_rim = (widths < THIN_WALL) & (self._tips - rim >= MIN_RIM_ENGAGEMENT)
        rim_scores = is_rim * RIM_SCORE / (1 + abs(depths - rim - RIM_DEPTH) / DEPTH_TOLERANCE)
        firmness = np.where(widths < THIN_WALL, np.minimum((self._tips - rim) / FIRM_RIM_ENGAGEMENT, 1), 1)
        engagements = self._tips - np.where(is_rim, np.minimum(front, rim + MIN_ENGAGEMENT), front)
        return np.maximum(square_scores, rim_scores) * firmness, engagements

    def _outline_scores(self) -> Array:
        """Return how squarely the two ends of each run face the fingers, from 0 to 1."""
        columns = np.arange(self._fronts.shape[1])
        is_in_run = (columns >= self._ends[0, :, None]) & (columns <= self._ends[1, :, None])
        outlines = []
        for offset in (-self._side_cells, 0, self._side_cells):
            is_filled = is_in_run & (self._fronts[self._rows + offset] < self._tips[:, None])
            # Both ends are counted inwards, so that they can be treated alike.
            ends = floats([is_filled.argmax(axis=1), is_filled[:, ::-1].argmax(axis=1)])
            outlines.append(np.where(is_filled.any(axis=1), ends, np.nan))
        before, middle, after = outlines
        # Where the object ends under the finger, the slope is that of the side which is left. A corner has a steep one.
        rises = np.where(
            np.isnan(after - before), np.fmax(abs(after - middle), abs(before - middle)), (after - before) / 2
        )
        slopes = np.nan_to_num(abs(rises) / self._side_cells).max(axis=0)
        bulges = np.nan_to_num(((before + after) / 2 - middle) / self._side_cells).max(axis=0).clip(min=0)
        # Where the finger hangs over an end of the object, nothing shows that its outline is square.
        coverage = np.isfinite([before[0], middle[0], after[0]]).mean(axis=0)
        is_held = np.isfinite(middle[0]) & (slopes <= MAX_SLOPE) & (bulges <= MAX_BULGE)
        return np.asarray(is_held * coverage**2 * (1 - slopes / MAX_SLOPE / 3) * (1 - bulges / 2))


def _are_alike(rows: Array, pinch: Pinch, distance: float) -> Array:
    """Return for each row, which has the fields of a `Pinch`, whether it counts as the same as this one."""
    # The fingers are alike, so directions that differ by half a turn are the same.
    angle_offsets = (rows[:, 3] - pinch.angle + math.pi / 2) % math.pi - math.pi / 2
    distances = np.linalg.norm((rows[:, :3] - (pinch.x, pinch.y, pinch.z)) * (1, 1, 0.5), axis=1)
    return np.asarray((distances <= distance) & (abs(angle_offsets) <= DISTINCT_ANGLE))


def _between_fingers(pinch: Pinch, points: Array, gripper: Gripper, cell_size: float) -> Array:
    """Return the points that the fingers close on, as offsets from the point between the fingertips."""
    offsets = points[points[:, 2] < pinch.z + gripper.tip_reach] - (pinch.x, pinch.y, pinch.z)
    along, across = (offsets @ to_matrix(about_z(pinch.angle))[:, :2]).T
    return np.asarray(
        offsets[(abs(across) < gripper.finger_width / 2) & (abs(along) < pinch.width / 2 + 1.5 * cell_size)]
    )


def _is_wedge(pinch: Pinch, between: Array, gripper: Gripper) -> bool:
    """Return whether the object still widens quickly at the fingertips, so that a squeeze would push it away."""
    along = between[:, :2] @ (math.cos(pinch.angle), math.sin(pinch.angle))
    nearer = along[between[:, 2] < gripper.tip_reach - WEDGE_DEPTH]
    return bool(
        pinch.width > THIN_WALL and len(nearer) and np.ptp(along) - np.ptp(nearer) > 2 * MAX_SLOPE * WEDGE_DEPTH
    )


def _squared(pinch: Pinch, between: Array, cell_size: float) -> Pinch:
    """Return the pinch turned square to the points between the fingers, with its middle and width measured on them."""
    angles = pinch.angle + FINE_ANGLES
    along = between @ floats([np.cos(angles), np.sin(angles)])
    widths = np.ptp(along, axis=0)
    # A round object is as narrow in any direction, and is not worth a turn.
    best = int((widths + abs(FINE_ANGLES) * cell_size).argmin())
    angle = float(angles[best])
    middle = float(along[:, best].min() + widths[best] / 2)
    x = pinch.x + middle * math.cos(angle)
    y = pinch.y + middle * math.sin(angle)
    return replace(pinch, x=x, y=y, angle=angle, width=float(widths[best]))
