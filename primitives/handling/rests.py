"""This module finds the rests of an object: ways in which it would stand, stable and free, on or in a target.

The object stays the way up that it is given in, or is tipped onto each of its sides, and is tried at every heading. For
each, its footprint is slid over a map of heights to find where it would come to lie. The hand is left out until
`release_poses`, so the rests are found once for any number of grasps. Lengths are in metres, in the base frame.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from capgym.primitives.handling.floors import CELL_SIZE, Floor, Map, find_floors, wall_height
from capgym.primitives.scene.loads import Load
from capgym.primitives.scene.surfaces import Surfaces
from capgym.primitives.shape_fits import footprint_yaw, level_box
from capgym.robots.arm_model import Hand
from capgym.robots.clearance import are_clear, hand_solids, level_way_out
from capgym.robots.pose import Array, Pose, about_z, floats, to_matrix

MAX_OBJECT_SIZE = 0.8
"""No place is sought for an object that is longer than this."""
HEADING_COUNT = 24
LAYER_BOTTOMS = (0.0, 0.008, 0.018, 0.028, 0.04)
"""An object is cut into layers that begin this far above its foot, so that a bowl fits where only its foot does."""
HEADROOM = 0.008
"""What is this far above the object's top is a roof, and not in its way."""
MAX_RISE = 0.02
"""An object may come to lie this far above a floor, as a bowl does on a plate's slope."""
NESTING_SHARE = 0.8
"""Between walls it may lie up to this share of their height, as a bowl does in another."""
AMPLE_MARGIN = 0.016
"""An object should be this far from the nearest place at which it would not fit or would fall."""
SPOTS_PER_HEADING = 3
SPOTS_IN_A_CAVITY = 5
"""More are tried under a roof, where the hand may fit only near the mouth."""
DISTINCT_SPOTS = 0.025
DROPS = (0.012, 0.005, 0.02, 0.03)
ROOFED_DROPS: Sequence[float] = DROPS[:2]
WALLED_DROPS = (*DROPS, 0.045, 0.06, 0.08, 0.1, 0.125)
"""A placement holds the object above its rest by the first of these at which there is room. Between walls it may be
let go from higher up."""
MAX_TRIED_RESTS = 125
MAX_UPWARD_SLOPE = 0.2
"""The hand is tried at that many of the best rests, at which its axis rises by no more than this."""
RELEASE_OPENING = 0.016
"""The fingers let go by opening this much further."""
HAND_ROOM = 0.003
LOAD_ROOM = -0.001
"""The hand must keep the first distance from all that was seen, and the object's generous bound the second."""
RETREATS = (0.04, 0.08, 0.12)
"""They must have that room at these distances back along the hand's axis too, or on the level under a roof."""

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
        motion: The turn and the shift that take the object there from where it was given.
        cost: How poor a choice it is.
        drops: The heights from which it may be let go.
        is_roofed: Whether it lies in a cavity, which is entered from the side.
    """

    motion: Pose
    cost: float
    drops: Sequence[float]
    is_roofed: bool


@dataclass(frozen=True, eq=False)
class Release:
    """This is a pose of the hand at which it can let go, and how far the object then falls."""

    pose: Pose
    drop: float
    cost: float


@dataclass(frozen=True, eq=False)
class Aim:
    """This says where and how an object is to be set down.

    Attributes:
        target: The points of what it goes on or in, or one spot.
        near: The point to come nearest to, if that is not the target's middle.
        is_lying: Whether it is to lie on one of its sides, and not the way up that it stood.
    """

    target: Array
    near: Array | None = None
    is_lying: bool = False


def find_rests(points: Array, start: Array, aim: Aim, surfaces: Surfaces) -> list[Rest]:
    """Return the rests, best first, of an object that has these points and is now at `start`."""
    if np.ptp(points, axis=0).max() > MAX_OBJECT_SIZE:
        return []
    tips = [Pose.of()]
    if aim.is_lying:
        sides = to_matrix(about_z(footprint_yaw(points)))[:, :2].T
        tips = [Pose.of().turned(side * angle) for side in sides for angle in (-math.pi / 2, math.pi / 2)]
    rests = []
    for tip in tips:
        upright_rests = _upright_rests(tip.apply(points), start, aim, surfaces)
        rests += [replace(rest, motion=rest.motion @ tip) for rest in upright_rests]
    return sorted(rests, key=lambda rest: rest.cost)


def _upright_rests(points: Array, start: Array, aim: Aim, surfaces: Surfaces) -> list[Rest]:
    """Return the rests of an object that stays the way up that these points are."""
    frame, size = level_box(points)
    foot = floats((*_weight_centre(points, frame), points[:, 2].min()))
    local = points - foot
    radius = float(np.linalg.norm(local[:, :2], axis=1).max())
    grid, floors = find_floors(aim.target, aim.near, start, radius, surfaces)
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
        drops = ROOFED_DROPS if floor.is_roofed else DROPS
        max_rise = MAX_RISE
        if floor.is_walled:
            drops = WALLED_DROPS
            max_rise = max(MAX_RISE, NESTING_SHARE * wall_height(floor, grid, surfaces))
        for heading in headings:
            rotation = to_matrix(about_z(heading))
            turned = [outline @ rotation[:2, :2].T for outline in outlines]
            for position, cost in _best_spots(grid, floor, _resting_heights(heights, turned, radius), max_rise):
                motion = Pose(position - rotation @ foot, about_z(heading))
                rests.append(Rest(motion, cost + floor_cost + TURN_COST * abs(heading), drops, floor.is_roofed))
    return rests


def release_poses(rests: Sequence[Rest], load: Load, width: float, hand: Hand, surfaces: Surfaces) -> list[Release]:
    """Return, best first, the poses at which a hand that holds a load `width` wide has room to let go of it."""
    opening = release_opening(width, hand)
    # A hand cannot set anything down from below.
    axis = load.level_at.rotation[:, 2]
    waiting = [rest for rest in rests if rest.motion.rotation[2] @ axis < MAX_UPWARD_SLOPE][:MAX_TRIED_RESTS]
    releases = []
    for drop in WALLED_DROPS:
        waiting = [rest for rest in waiting if drop in rest.drops]
        poses = [(rest.motion @ load.level_at).shifted((0, 0, drop)) for rest in waiting]
        has_room = np.ones(len(poses), bool)
        for retreat in (0.0, *RETREATS):
            indices = np.flatnonzero(has_room).tolist()
            drawn_back = [_drawn_back(poses[index], retreat, waiting[index], load) for index in indices]
            has_room[has_room] = _have_room(drawn_back, load, opening, hand, surfaces)
        indices = np.flatnonzero(has_room).tolist()
        # A hand that only just has room starts higher if it can, so that it can still feel its way down.
        spare = DROPS[0] if drop > DROPS[0] else 0.0
        raised = [poses[index].shifted((0, 0, spare)) for index in indices]
        for index, pose, is_free in zip(
            indices, raised, _have_room(raised, load, opening, hand, surfaces), strict=True
        ):
            cost = waiting[index].cost + DROP_COST * drop
            releases.append(Release(pose, drop + spare, cost) if is_free else Release(poses[index], drop, cost))
        waiting = [rest for rest, is_done in zip(waiting, has_room, strict=True) if not is_done]
    return sorted(releases, key=lambda release: release.cost)


def release_opening(width: float, hand: Hand) -> float:
    """Return the gap to which the fingers open to let go of something of this width."""
    assert hand.gripper is not None
    return min(width + RELEASE_OPENING, hand.gripper.max_width)


def _drawn_back(pose: Pose, distance: float, rest: Rest, load: Load) -> Pose:
    """Return the pose of a hand that has taken its load this far away from a rest."""
    level = level_way_out(pose, load.bound) if rest.is_roofed and distance else None
    return pose.shifted(distance * (-pose.rotation[:, 2] if level is None else level))


def _have_room(poses: Sequence[Pose], load: Load, opening: float, hand: Hand, surfaces: Surfaces) -> Array:
    """Return for each pose whether the hand, with its fingers at this opening, and its load have room there."""
    if not poses:
        return np.zeros(0, bool)
    *own, held = hand_solids(hand, poses, opening, load.bound)
    has_room = are_clear(own, surfaces, HAND_ROOM)
    if has_room.any():
        held = replace(held, positions=held.positions[has_room], rotations=held.rotations[has_room])
        has_room[has_room] = held.clearances(surfaces, HAND_ROOM) >= LOAD_ROOM
    return has_room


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
    return np.asarray(is_roofed)


def _resting_heights(heights: Array, outlines: Sequence[Array], radius: float) -> Array:
    """Return, for each cell, the z at which the foot of an object with these layers comes to lie there."""
    middle = math.ceil(radius / CELL_SIZE)
    resting = heights
    for bottom, outline in zip(LAYER_BOTTOMS, outlines, strict=True):
        footprint = np.zeros((2 * middle + 1, 2 * middle + 1), np.uint8)
        cv2.fillConvexPoly(footprint, np.rint(outline / CELL_SIZE).astype(np.int32) + middle, (1,))
        resting = np.maximum(resting, cv2.dilate(heights, footprint) - bottom)
    return resting


def _best_spots(grid: Map, floor: Floor, resting: Array, max_rise: float) -> Iterator[tuple[Array, float]]:
    """Yield a few different positions for the object's foot on a floor, each with its cost."""
    rises = resting - floor.height
    fits = floor.region & (rises < max_rise)
    if not fits.any():
        return
    margins = cv2.distanceTransform(fits.view(np.uint8), cv2.DIST_L2, 3)[fits] * CELL_SIZE
    positions = grid.positions()[fits]
    costs = np.linalg.norm(positions - floor.aim, axis=1) + RISE_COST * rises[fits]
    costs += MARGIN_COST * (AMPLE_MARGIN - margins).clip(min=0)
    for _ in range(SPOTS_IN_A_CAVITY if floor.is_roofed else SPOTS_PER_HEADING):
        best = int(costs.argmin())
        if math.isinf(costs[best]):
            return
        # The aim itself is more exact than the middle of its cell.
        is_at_aim = math.dist(positions[best], floor.aim) < CELL_SIZE
        yield floats((*(floor.aim if is_at_aim else positions[best]), resting[fits][best])), float(costs[best])
        costs[np.linalg.norm(positions - positions[best], axis=1) < DISTINCT_SPOTS] = math.inf
