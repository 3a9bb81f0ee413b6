"""This module turns an object's pinches into grasps: poses at which the whole hand, and then the arm, has room.

Lengths are in metres, and poses are those of the point between the fingertips, in the base frame. An approach is the
unit direction in which the hand points and comes in.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from capgym.primitives.handling.floors import MAX_SPOT_POINTS
from capgym.primitives.handling.pinches import CLEARANCE, MIN_ENGAGEMENT, Pinch, find_pinches
from capgym.primitives.scene.surfaces import POINT_SPACING, Surfaces, search_tree
from capgym.primitives.shape_fits import footprint_yaw, level_box, subsample, tool_frame
from capgym.primitives.vision.point_clouds import one_per_voxel
from capgym.robots.arm_model import Hand
from capgym.robots.clearance import hand_solids, least_clearances
from capgym.robots.pose import Array, Pose, floats, norm

DOWN = floats((0, 0, -1))
FROM_ABOVE_COSINE = 0.98
"""An approach is from above if it makes at least this cosine with straight down."""
SLANTS = ((math.radians(65), 0.9), (math.radians(45), 0.85), (math.radians(25), 0.8), (math.radians(5), 0.75))
"""From any side, the hand comes in at these angles below level. A grasp's score is multiplied by the second number."""
HEADING_COUNT = 8
PINCHES_FOR_ONE_APPROACH = 24
PINCHES_FOR_EACH_OF_MANY = 6
SPOT_RADIUS = 0.04
MAX_SPOT_DISTANCE = 0.028
"""A single spot stands for all that was seen within the first distance of it, and is grasped within the second."""
FINEST_SPACING = 0.001
MAX_POINTS = 20_000
"""An object's points are thinned to this spacing, and to this number."""
SPARSE_SPACING = 0.006
MAX_GAP = 0.02
"""Points that lie further apart than the first, as in a small picture, are joined across gaps of up to the second."""
NEIGHBOUR_COUNT = 8
MAX_WALL_POINTS = 80
"""The hidden sides of a large object are filled in with this many points along its length."""
MAX_TIP_DEPTH = 0.03
"""The fingertips go at most this far past the last of the object's points, behind which it may be hidden."""
MIN_SEEN_HEIGHT = 0.008
"""Points that span less height than this show only a top, and not how far down the object goes."""
SPARE_OPENINGS = (math.inf, 0.04, 0.024, 0.014, 0.007)
"""The fingers are tried this much wider than the object, and the widest opening that has room is given."""
SHALLOWER_STEPS = (0.0, 0.006, 0.009, 0.012, 0.018)
"""A grasp that has no room is tried again this much shallower."""
SHALLOWER_COST = 15.0
"""It loses this share of its score for each metre of that."""
APPROACH_CHECKS = (0.0, 0.025, 0.05, 0.08)
"""The hand must have room at these distances back along its approach."""
LEAST_ROOM = 0.001
AMPLE_ROOM = 0.006
PALM_SHARE = 0.5
"""Room round the palm counts for this share of its size, since a palm that touches knocks things over."""
TIGHT_SCORE = 0.75
"""A score falls to this share as the hand's room falls from the ample to the least."""
HAND_REACH = 0.25
"""Only what lies this close to the object can be in the hand's way."""


@dataclass(frozen=True, eq=False)
class HandGrasp:
    """This is a grasp at which the hand has room. The arm may still be unable to reach it.

    Attributes:
        poses: The one or two poses, half a turn apart, at which it does.
        width: The object's width between the fingers.
        opening: How far the fingers may be open as they come in.
        score: The grasp's quality, from 0 to 1.
    """

    poses: Sequence[Pose]
    width: float
    opening: float
    score: float


def hand_grasps(points: Array, surfaces: Surfaces, approach: Array | None, hand: Hand) -> tuple[list[HandGrasp], str]:
    """Return the grasps of an object's points, best first, and a message that is meant only for when there is none.

    With no `approach`, the hand may come from any side. A few points stand for the spot in their middle.
    """
    assert hand.gripper is not None
    spot = None
    if len(points) <= MAX_SPOT_POINTS:
        spot = points.mean(axis=0)
        points = surfaces.points[(np.linalg.norm(surfaces.points - spot, axis=1) < SPOT_RADIUS) & ~surfaces.is_guessed]
        if len(points) <= MAX_SPOT_POINTS:
            return [], "nothing has been seen there"
    points = _densified(floats(subsample(points[one_per_voxel(points, FINEST_SPACING)], MAX_POINTS)))
    nearby = surfaces.within(points.min(axis=0) - HAND_REACH, points.max(axis=0) + HAND_REACH).with_points(points)
    approaches = list(_approaches(points)) if approach is None else [(approach, 1.0)]
    count = PINCHES_FOR_EACH_OF_MANY if approach is None else PINCHES_FOR_ONE_APPROACH
    shape = _Shape(points, spot, surfaces)
    found: list[tuple[Pose, Pinch]] = []
    for direction, factor in approaches:
        frame = tool_frame(direction)
        pinches = shape.pinches(frame, hand, PINCHES_FOR_ONE_APPROACH if direction is DOWN else count)
        found += [(frame @ pinch.pose, replace(pinch, score=pinch.score * factor)) for pinch in pinches]
    if spot is not None:
        found = [(pose, pinch) for pose, pinch in found if norm(pose.position - spot) < MAX_SPOT_DISTANCE]
    if not found:
        widest = hand.gripper.max_width - CLEARANCE
        return [], f'it shows no two opposite sides less than {widest:g} m apart. Try approach="any", or another camera'

    grasps: list[HandGrasp] = []
    for step in SHALLOWER_STEPS:
        tried = [(pose, pinch) for pose, pinch in found if pinch.engagement - step >= MIN_ENGAGEMENT - 1e-6]
        drawn_back = [(pose.shifted(-step * pose.rotation[:, 2]), pinch) for pose, pinch in tried]
        results = _with_room(drawn_back, nearby, hand) if tried else []
        grasps += [replace(grasp, score=grasp.score * (1 - SHALLOWER_COST * step)) for grasp in results if grasp]
        found = [each for each, grasp in zip(tried, results, strict=True) if not grasp]
    grasps.sort(key=lambda grasp: -grasp.score)
    problem = "the table, or something beside it or on it, is in the hand's way"
    if spot is None and level_box(points)[1][:2].min() > hand.gripper.max_width:
        problem = f"it is wider than the fingers open, and at its edges {problem}"
    return grasps, f"{problem}. Make room" + ("" if approach is None else ', or try approach="any"')


def _densified(points: Array) -> Array:
    """Return the points, with more on the lines between neighbours if they are too sparse to show an outline."""
    distances, neighbours = search_tree(points).query(points, NEIGHBOUR_COUNT + 1)
    spacing = float(np.median(distances[:, NEIGHBOUR_COUNT // 2]))
    if spacing < SPARSE_SPACING or len(points) * NEIGHBOUR_COUNT > MAX_POINTS:
        return points
    firsts, ranks = np.nonzero(distances < min(2 * spacing, MAX_GAP))
    lines = np.linspace(points[firsts], points[neighbours[firsts, ranks]], round(MAX_GAP / POINT_SPACING))
    filled = np.concatenate([points, *lines])
    return floats(subsample(filled[one_per_voxel(filled, FINEST_SPACING)], MAX_POINTS))


def _approaches(points: Array) -> Iterator[tuple[Array, float]]:
    """Yield the approaches that "any" stands for, which are square to the object's sides, each with a score."""
    yield DOWN, 1.0
    headings = footprint_yaw(points) + np.linspace(0, math.tau, HEADING_COUNT, endpoint=False)
    for slant, factor in SLANTS:
        for heading in headings.tolist():
            level = math.cos(slant)
            yield floats((level * math.cos(heading), level * math.sin(heading), -math.sin(slant))), factor


class _Shape:
    """This is an object as far as it shows, with the sides that are hidden under its points."""

    def __init__(self, points: Array, spot: Array | None, surfaces: Surfaces) -> None:
        self._spot = spot
        self._points = points
        self._surfaces = surfaces
        self._ground = float(points[0, 2] - surfaces.heights(points[0]))
        self._bottom = float(points[:, 2].min())
        if np.ptp(points[:, 2]) < MIN_SEEN_HEIGHT:
            self._bottom = max(self._bottom - 2 * MAX_TIP_DEPTH, self._ground)
        self._filled: Array | None = None

    def pinches(self, frame: Pose, hand: Hand, count: int) -> list[Pinch]:
        """Return the best pinches for a hand that comes in along a frame's z axis, in that frame."""
        assert hand.gripper is not None
        is_from_above = frame.rotation[2, 2] < -FROM_ABOVE_COSINE
        local = self._solid_points(is_from_above) @ frame.rotation
        # The footprint's middle is nearer the centre of mass than the mean of the points, which crowd on the near side.
        footprint = self._points[one_per_voxel(self._points * (1, 1, 0), 2 * POINT_SPACING), :2]
        centre = floats((*footprint.mean(axis=0), (self._bottom + self._points[:, 2].max()) / 2))
        if self._spot is not None:
            centre = self._spot
        deepest_tip = float(local[:, 2].max()) + hand.gripper.tip_reach + POINT_SPACING
        if is_from_above:
            deepest_tip = min(deepest_tip, -self._ground - CLEARANCE + float(centre[:2] @ frame.rotation[:2, 2]))
        return find_pinches(local, centre @ frame.rotation, deepest_tip, hand.gripper, count)

    def _solid_points(self, is_from_above: bool) -> Array:
        """Return the points with the hidden sides. From above, a copy of them at the object's bottom does for those."""
        if is_from_above:
            return np.concatenate([self._points, self._points * (1, 1, 0) + (0, 0, self._bottom)])
        if self._filled is None:
            spacing = max(POINT_SPACING, float(np.ptp(self._points, axis=0).max()) / MAX_WALL_POINTS)
            walls = self._surfaces.walls_under(self._points, spacing, self._bottom)
            self._filled = np.concatenate([self._points, walls])
        return self._filled


def _with_room(pinches: Sequence[tuple[Pose, Pinch]], surfaces: Surfaces, hand: Hand) -> list[HandGrasp | None]:
    """Return for each pinch, which comes with its pose in the base frame, its grasp or None if the hand has no room."""
    assert hand.gripper is not None
    grasps: list[HandGrasp | None] = []
    for pose, pinch in pinches:
        axis = pose.rotation[:, 2]
        turns = [pose, pose.turned(axis * math.pi)]
        poses = [each.shifted(-distance * axis) for each in turns for distance in APPROACH_CHECKS]
        palm = [solid for solid in hand_solids(hand, poses, 0.0, None) if solid.part != "fingers"]
        palm_rooms = (
            least_clearances(palm, surfaces, AMPLE_ROOM / PALM_SHARE).reshape(len(turns), -1).min(axis=1) * PALM_SHARE
        )
        if palm_rooms.max() < LEAST_ROOM:
            grasps.append(None)
            continue
        opening, finger_room = _widest_opening(pose, pinch.width, surfaces, hand)
        room = min(finger_room, palm_rooms.max())
        fitting = [each for each, palm_room in zip(turns, palm_rooms, strict=True) if palm_room > room - LEAST_ROOM]
        score = pinch.score * float(np.interp(room, (LEAST_ROOM, AMPLE_ROOM), (TIGHT_SCORE, 1.0)))
        grasps.append(HandGrasp(fitting, pinch.width, opening, score) if room >= LEAST_ROOM else None)
    return grasps


def _widest_opening(pose: Pose, width: float, surfaces: Surfaces, hand: Hand) -> tuple[float, float]:
    """Return the widest opening that gives the fingers about as much room as any does, and that room."""
    assert hand.gripper is not None
    openings = np.unique(np.minimum(width + floats(SPARE_OPENINGS), hand.gripper.max_width))
    poses = [pose.shifted(-distance * pose.rotation[:, 2]) for distance in APPROACH_CHECKS[:2]]
    solids = hand_solids(hand, poses * len(openings), np.repeat(openings, len(poses)), None)
    fingers = [solid for solid in solids if solid.part == "fingers"]
    rooms = least_clearances(fingers, surfaces, AMPLE_ROOM).reshape(len(openings), -1).min(axis=1)
    # The fingers also sweep all that lies between their opening and the object.
    widest = int(rooms.argmax())
    while widest + 1 < len(openings) and rooms[widest + 1] >= rooms.max() - LEAST_ROOM / 2:
        widest += 1
    return float(openings[widest]), float(rooms[widest])
