"""This module finds the rests of an object: ways in which it would stand, stable and free, on or in a target.

The object stays the way up that it is given in, and is tried at every heading. For each, its footprint is slid over a
map of heights to find where it would come to lie. The hand is left out until `release_poses`, so the rests are found
once for any number of grasps. Lengths are in metres, in the base frame.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from capgym.primitives.handling.floors import CELL_SIZE, Floor, Map, find_floors
from capgym.primitives.scene.loads import Load
from capgym.primitives.scene.surfaces import Surfaces
from capgym.primitives.shape_fits import footprint_yaw, level_box
from capgym.robots.arm_model import Hand
from capgym.robots.clearance import hand_solids, least_clearances
from capgym.robots.pose import Array, Pose, about_z, floats, to_matrix

HEADING_COUNT = 24
LAYER_BOTTOMS = (0.0, 0.008, 0.018, 0.035)
"""An object is cut into layers that begin this far above its foot, so that a bowl fits where only its foot does."""
HEADROOM = 0.012
"""What is this far above the object's top is a roof, and not in its way."""
MAX_RISE = 0.02
"""An object may come to lie this far above a floor, as a bowl does on a plate's slope."""
AMPLE_MARGIN = 0.016
"""An object should be this far from the nearest place at which it would not fit or would fall."""
SPOTS_PER_HEADING = 3
DISTINCT_SPOTS = 0.025
DROPS = (0.012, 0.005, 0.02, 0.03)
WALLED_DROPS = (*DROPS, 0.045, 0.06, 0.08, 0.1, 0.125)
"""A placement holds the object above its rest by the first of these at which there is room. Between walls it may be
let go from higher up."""
RELEASE_OPENING = 0.016
"""The fingers let go by opening this much further."""
HAND_ROOM = 0.003
LOAD_ROOM = -0.001
"""The hand must keep the first distance from all that was seen, and the object's generous bound the second."""
RETREATS = (0.04, 0.08, 0.12)
"""They must have that room at these distances back along the hand's axis too, which is how they come in."""

# A rest's cost is its distance from the aim, plus these many metres for each metre or radian of its faults.
RISE_COST = 3.0
MARGIN_COST = 2.0
TURN_COST = 0.003
DROP_COST = 0.3
OUTSIDE_COST = 0.1
"""This is added for a floor that is neither walled nor roofed, and up to as much again for a smaller floor."""


@dataclass(frozen=True, eq=False)
class Rest:
    """This is one way for an object to stand.

    Attributes:
        motion: The turn about z and the shift that take the object there from where it was given.
        cost: How poor a choice it is.
        drops: The heights from which it may be let go.
    """

    motion: Pose
    cost: float
    drops: Sequence[float]


@dataclass(frozen=True, eq=False)
class Release:
    """This is a pose of the hand at which it can let go, and how far the object then falls."""

    pose: Pose
    drop: float
    cost: float


def find_rests(points: Array, start: Array, target: Array, near: Array | None, surfaces: Surfaces) -> list[Rest]:
    """Return the rests, best first, of an object that has these points and is now at `start`."""
    frame, size = level_box(points)
    foot = floats((*_weight_centre(points, frame), points[:, 2].min()))
    local = points - foot
    radius = float(np.linalg.norm(local[:, :2], axis=1).max())
    grid, floors = find_floors(target, near, start, radius, surfaces)
    square = _wall_heading(floors) - footprint_yaw(points)
    headings = [
        0.0,
        *(math.remainder(square + step * math.tau / HEADING_COUNT, math.tau) for step in range(HEADING_COUNT)),
    ]
    layers = [local[local[:, 2] < top, :2] for top in (*LAYER_BOTTOMS[1:], math.inf)]
    outlines = [cv2.convexHull(layer.astype(np.float32))[:, 0] for layer in layers]
    largest = max(int(floor.region.sum()) for floor in floors) or 1

    rests = []
    for floor in floors:
        floor_cost = 0.0 if floor.is_walled or floor.is_roofed else OUTSIDE_COST * (2 - floor.region.sum() / largest)
        is_low = surfaces.points[:, 2] < floor.height + size[2] + HEADROOM
        heights = grid.highest(surfaces.points[is_low], floor.height)
        floor = replace(floor, region=floor.region & ~_unseen_cavities(grid, floor, size[2], surfaces))
        for heading in headings:
            rotation = to_matrix(about_z(heading))
            turned = [outline @ rotation[:2, :2].T for outline in outlines]
            for position, cost in _best_spots(grid, floor, _resting_heights(heights, turned, radius)):
                motion = Pose(position - rotation @ foot, about_z(heading))
                drops = WALLED_DROPS if floor.is_walled else DROPS
                rests.append(Rest(motion, cost + floor_cost + TURN_COST * abs(heading), drops))
    return sorted(rests, key=lambda rest: rest.cost)


def release_poses(rests: Sequence[Rest], load: Load, width: float, hand: Hand, surfaces: Surfaces) -> list[Release]:
    """Return, best first, the poses at which a hand that holds a load `width` wide has room to let go of it."""
    opening = release_opening(width, hand)
    releases = []
    waiting = list(rests)
    for drop in WALLED_DROPS:
        waiting = [rest for rest in waiting if drop in rest.drops]
        poses = [(rest.motion @ load.level_at).shifted((0, 0, drop)) for rest in waiting]
        has_room = np.ones(len(poses), bool)
        for retreat in (0.0, *RETREATS):
            drawn_back = [pose.shifted(-retreat * pose.rotation[:, 2]) for pose in np.compress(has_room, poses)]
            if drawn_back:
                *own, held = hand_solids(hand, drawn_back, opening, load.bound)
                is_hand_free = least_clearances(own, surfaces, HAND_ROOM) >= HAND_ROOM
                has_room[has_room] = is_hand_free & (held.clearances(surfaces, HAND_ROOM) >= LOAD_ROOM)
        for index in np.flatnonzero(has_room).tolist():
            # A hand that only just has room starts higher, so that it can still feel its way down.
            spare = DROPS[0] if drop > DROPS[0] else 0.0
            releases.append(
                Release(poses[index].shifted((0, 0, spare)), drop + spare, waiting[index].cost + DROP_COST * drop)
            )
        waiting = [rest for rest, is_done in zip(waiting, has_room, strict=True) if not is_done]
    return sorted(releases, key=lambda release: release.cost)


def release_opening(width: float, hand: Hand) -> float:
    """Return the gap to which the fingers open to let go of something of this width."""
    assert hand.gripper is not None
    return min(width + RELEASE_OPENING, hand.gripper.max_width)


def _weight_centre(points: Array, box: Pose) -> Array:
    """Return the x and y of the middle of an object's lower half, which a handle or a spout does not shift."""
    lower = points[points[:, 2] <= points[:, 2].min() + LAYER_BOTTOMS[2]]
    if len(lower) < len(LAYER_BOTTOMS):
        return box.position[:2]
    return floats(cv2.minAreaRect(lower[:, :2].astype(np.float32))[0])


def _wall_heading(floors: Sequence[Floor]) -> float:
    """Return the heading of the sides of the first floor that has walls, or else of the first floor."""
    region = max(floors, key=lambda floor: floor.is_walled).region
    if not region.any():
        return 0.0
    return math.radians(cv2.minAreaRect(cv2.findNonZero(region.view(np.uint8)))[2])


def _unseen_cavities(grid: Map, floor: Floor, height: float, surfaces: Surfaces) -> Array:
    """Return the mask of the cells that lie under a roof, where no camera has seen that there is room."""
    is_roofed = grid.covered(surfaces.points[surfaces.points[:, 2] > floor.height + height]).view(bool) & floor.region
    positions = grid.positions()[is_roofed]
    middles = np.column_stack([positions, np.full(len(positions), floor.height + height / 2)])
    is_roofed[is_roofed] = ~surfaces.is_free(middles)
    return is_roofed


def _resting_heights(heights: Array, outlines: Sequence[Array], radius: float) -> Array:
    """Return, for each cell, the z at which the foot of an object with these layers comes to lie there."""
    middle = math.ceil(radius / CELL_SIZE)
    resting = heights
    for bottom, outline in zip(LAYER_BOTTOMS, outlines, strict=True):
        footprint = np.zeros((2 * middle + 1, 2 * middle + 1), np.uint8)
        cv2.fillConvexPoly(footprint, np.rint(outline / CELL_SIZE).astype(np.int32) + middle, (1,))
        resting = np.maximum(resting, cv2.dilate(heights, footprint) - bottom)
    return resting


def _best_spots(grid: Map, floor: Floor, resting: Array) -> Iterator[tuple[Array, float]]:
    """Yield a few different positions for the object's foot on a floor, each with its cost."""
    rises = resting - floor.height
    fits = floor.region & (rises < MAX_RISE)
    if not fits.any():
        return
    margins = cv2.distanceTransform(fits.view(np.uint8), cv2.DIST_L2, 3)[fits] * CELL_SIZE
    positions = grid.positions()[fits]
    costs = np.linalg.norm(positions - floor.aim, axis=1) + RISE_COST * rises[fits]
    costs += MARGIN_COST * (AMPLE_MARGIN - margins).clip(min=0)
    for _ in range(SPOTS_PER_HEADING):
        best = int(costs.argmin())
        if math.isinf(costs[best]):
            return
        # The aim itself is more exact than the middle of its cell.
        is_at_aim = math.dist(positions[best], floor.aim) < CELL_SIZE
        yield floats((*(floor.aim if is_at_aim else positions[best]), resting[fits][best])), float(costs[best])
        costs[np.linalg.norm(positions - positions[best], axis=1) < DISTINCT_SPOTS] = math.inf
