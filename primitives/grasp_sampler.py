"""This module samples parallel-jaw grasps of an object from a partial point cloud.

`antipodal.py` finds pairs of opposite contacts on the object's outline. Each pair becomes a grasp here, if the hand can
close on it at some depth with its fingers and palm clear of the table, of other objects and of the rest of the object.

Lengths are in metres. Most of the work is in the approach frame, whose z axis is the direction in which the hand comes
in, so that the smallest z is the nearest to the hand. The tool point is the point between the fingertips. The
hand's own z axis is along the approach too, and its fingers close along its y axis.

A pair's `front` is the z at which the object begins at its contacts. Of the gripper's dimensions, `depth` is how far
the palm lies behind the tool point, `tip_reach` is how far the fingertips reach past it, and `palm_size` is the palm's
extent across and along the direction in which the fingers close.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from capgym.primitives.antipodal import CELL_SIZE, ContactPair, best_contact_pairs
from capgym.primitives.shape_fits import subsample, tool_frame
from capgym.primitives.vision.support import SupportPlane
from capgym.robots.arm_model import Gripper
from capgym.robots.pose import Array, Pose, about_z

CLEARANCE = 0.003
"""The fingers and the palm keep this far from everything as they come in."""
MAX_GRASP_DEPTH = 0.022
"""The tool point goes this far past the object's front, but never more than halfway through the object."""
SHALLOWER_STEP = 0.01
"""If the palm would hit something, the grasp is tried again this much shallower."""
THIN_WALL = 0.025
"""A wall that is thinner than this may be pinched by its rim."""
RIM_DEPTH = 0.008
"""A pinch of a rim puts the tool point this far past the rim's edge."""
FALLBACK_SCORE_FACTOR = 0.8
"""A score is multiplied by this for a shallower grasp, and for a pinch of a rim."""
MIN_SCORE_SHARE = 0.55
"""A grasp is offered only if it has more than this share of the best one's score."""
STRAY_POINTS = 2
"""Up to this many points in the path of a finger, or of the palm, are put down to noise."""
FROM_ABOVE_COSINE = 0.98
"""An approach is from above if it makes at least this cosine with straight down. Any other is from the side."""
MIN_DESCENT = 0.5
"""Drawing back lifts the hand off the table only if its approach makes more than this cosine with straight down."""
CONTACT_TOLERANCE = 2 * CELL_SIZE
"""A point is taken to touch a finger if it lies this near to the line along which the finger comes in."""
MAX_EXTRUSION_LEVELS = 60
GOLDEN_FRACTION = 0.618
"""The multiples of this spread evenly between 0 and 1, once their whole parts are dropped."""

# These caps on the numbers of points keep the sampler fast.
MAX_OBJECT_POINTS = 50_000
MAX_EXTRUDED_OBJECT_POINTS = 40_000
MAX_EXTRUDED_OBSTACLE_POINTS = 20_000
MAX_OBJECT_COLLISION_POINTS = 800
MAX_OBSTACLE_COLLISION_POINTS = 4000


class _Rejection(Enum):
    """These are the reasons for which a pair of contacts gives no grasp. Each value is the message for the policy."""

    ONLY_EDGES = (
        "the points show only edges, and not two sides to squeeze. Try the wrist camera or another approach; or, as "
        "for a bar handle, move to its centre with gripper_towards(approach)"
    )
    HITS_TABLE = "the hand would hit the table"
    HITS_OBSTACLE = "something beside it, or on it, is in the hand's way; move that, or try a slanted approach"


@dataclass(frozen=True, eq=False)
class GraspCandidate:
    """This is a grasp that is free of collisions. The arm may still be unable to reach it.

    Attributes:
        pose: The pose of the tool point, in the base frame.
        width: The object's width between the fingers.
        opening: How far the fingers may be open as they come in.
        score: The grasp's quality, from 0 to 1.
    """

    pose: Pose
    width: float
    opening: float
    score: float


def candidate_grasps(
    points: Array, obstacles: Array, support: SupportPlane, approach: Array, gripper: Gripper
) -> tuple[list[GraspCandidate], str]:
    """Return the collision-free grasps, best first, and a message that is meant only for when there is none.

    Args:
        points: The object's visible surface, as N x 3 points in the base frame.
        obstacles: The base-frame points that the hand has to keep clear of, which may include the object's own.
        support: The table's plane.
        approach: The unit direction in which the hand comes in, in the base frame.
        gripper: The hand's dimensions.
    """
    scene = _GraspScene(points, obstacles, support, approach, gripper)
    max_width = gripper.max_width - 2 * CLEARANCE
    candidates = []
    rejections = Counter[_Rejection]()
    for pair in best_contact_pairs(scene.object_points, max_width, top_depth=MAX_GRASP_DEPTH):
        outcome = scene.grasp_at(pair)
        if isinstance(outcome, GraspCandidate):
            candidates.append(outcome)
        else:
            rejections[outcome] += 1

    candidates.sort(key=lambda candidate: -candidate.score)
    offered = [candidate for candidate in candidates if candidate.score > MIN_SCORE_SHARE * candidates[0].score]
    if not rejections:
        return offered, f"it has no two opposite faces under {max_width:g} m apart"
    commonest_rejection, _ = rejections.most_common(1)[0]
    return offered, commonest_rejection.value


class _GraspScene:
    """This holds the object and its surroundings in the approach frame, and fits the hand to pairs of contacts."""

    def __init__(
        self, points: Array, obstacles: Array, support: SupportPlane, approach: Array, gripper: Gripper
    ) -> None:
        self._support = support
        self._approach = approach
        self._gripper = gripper
        self._is_from_side = approach[2] > -FROM_ABOVE_COSINE
        if self._is_from_side:
            # The hand meets sides that the camera may not see, so the object and its near neighbours are made solid.
            distances = np.linalg.norm(obstacles[:, :2] - points[:, :2].mean(axis=0), axis=1)
            obstacles = obstacles[distances < gripper.palm_size[1]]
            points = _extrude_down(points, points[:, 2].min(), MAX_EXTRUDED_OBJECT_POINTS)
            obstacles = _extrude_down(obstacles, support.z_at(*points[0, :2]), MAX_EXTRUDED_OBSTACLE_POINTS)

        self._frame = tool_frame(approach)
        self.object_points = subsample(points, MAX_OBJECT_POINTS) @ self._frame.rotation
        obstacles = obstacles @ self._frame.rotation
        palm_radius = math.hypot(*gripper.palm_size) / 2
        low = self.object_points[:, :2].min(axis=0) - palm_radius
        high = self.object_points[:, :2].max(axis=0) + palm_radius
        is_near = ((obstacles[:, :2] > low) & (obstacles[:, :2] < high)).all(axis=1)
        object_sample = subsample(self.object_points, MAX_OBJECT_COLLISION_POINTS)
        obstacle_sample = subsample(obstacles[is_near], MAX_OBSTACLE_COLLISION_POINTS)
        self._collision_points = np.concatenate([object_sample, obstacle_sample])

    def grasp_at(self, pair: ContactPair) -> GraspCandidate | _Rejection:
        """Return a collision-free grasp at a pair of contacts, or the reason why there is none."""
        gripper = self._gripper
        back = self.object_points[:, 2].max()
        if self._is_from_side:
            front, back = self._contact_depths(pair)
            # The fingers need a stretch of surface to squeeze, of at least half their own width.
            if back - front < gripper.finger_width / 2:
                return _Rejection.ONLY_EDGES
            pair = replace(pair, front=front)

        depth = pair.front + min(MAX_GRASP_DEPTH, (back - pair.front) / 2, gripper.depth - 2 * CLEARANCE)
        pose = self._lift_off_table(self._frame @ _hand_pose(pair, depth), pair.width)
        if pose is None:
            return _Rejection.HITS_TABLE
        depth = float(pose.position @ self._approach)
        if depth + gripper.tip_reach < pair.front + CLEARANCE:
            # It has been drawn back so far that the fingertips no longer reach the object.
            return _Rejection.HITS_TABLE

        score = pair.score
        opening = self._widest_opening((pair.x, pair.y, depth), pair.angle, pair.width)
        if not opening and depth - pair.front > 2 * SHALLOWER_STEP:
            # The palm would meet something, such as a lid's knob.
            pose = pose.shifted(-self._approach * SHALLOWER_STEP)
            score *= FALLBACK_SCORE_FACTOR
            opening = self._widest_opening((pair.x, pair.y, depth - SHALLOWER_STEP), pair.angle, pair.width)
        if opening >= pair.width + 2 * CLEARANCE:
            # A grasp loses up to a fifth of its score for having no room to open the fingers.
            room = min((opening - pair.width) / (gripper.max_width - pair.width), 1.0)
            return GraspCandidate(pose, pair.width, opening, score * (0.8 + 0.2 * room))
        if pair.width < THIN_WALL:
            return self._pinch_rim(pair, score * FALLBACK_SCORE_FACTOR)
        return _Rejection.HITS_OBSTACLE

    def _pinch_rim(self, pair: ContactPair, score: float) -> GraspCandidate | _Rejection:
        """Try a shallow pinch of a thin wall that slopes away under the fingers, as a bowl's does.

        This new pose is not checked against the table.
        """
        offsets = self.object_points - (pair.x, pair.y, pair.front)
        along, across = _finger_coordinates(offsets, pair.angle)
        is_between_fingers = (abs(across) < self._gripper.finger_width / 2) & (abs(along) < THIN_WALL)
        wall = along[is_between_fingers & (offsets[:, 2] < RIM_DEPTH + self._gripper.tip_reach)]
        if not wall.size:
            return _Rejection.HITS_OBSTACLE
        wall_middle = (wall.min() + wall.max()) / 2
        wall_span = float(np.ptp(wall))
        pose = _hand_pose(pair, pair.front) @ Pose.of((0, wall_middle, RIM_DEPTH))
        opening = self._widest_opening(pose.position, pair.angle, wall_span)
        if opening >= wall_span + 2 * CLEARANCE:
            return GraspCandidate(self._frame @ pose, pair.width, min(opening, wall_span + THIN_WALL), score)
        return _Rejection.HITS_OBSTACLE

    def _contact_depths(self, pair: ContactPair) -> tuple[float, float]:
        """Return the range of z over which both fingers would touch the object, or (0, 0) if one would not at all.

        From the side, an outline may be made by two edges that lie at different depths, and that cannot be squeezed.
        """
        offsets = self.object_points - (pair.x, pair.y, 0)
        along, across = _finger_coordinates(offsets, pair.angle)
        is_in_line = abs(across) < CONTACT_TOLERANCE
        fronts = []
        backs = []
        for finger_position in (-pair.width / 2, pair.width / 2):
            depths = offsets[is_in_line & (abs(along - finger_position) < CONTACT_TOLERANCE), 2]
            if not len(depths):
                return 0.0, 0.0
            fronts.append(float(depths.min()))
            backs.append(float(depths.max()))
        return max(fronts), min(backs)

    def _lift_off_table(self, pose: Pose, width: float) -> Pose | None:
        """Return the base-frame pose, drawn back along the approach until the hand clears the table.

        Return None if it does not clear it, and the approach is too level for drawing back to help.
        """
        gripper = self._gripper
        # These say how steeply each axis of the hand rises from the table.
        x_rise, y_rise, z_rise = (self._support.normal @ pose.rotation).tolist()
        finger_drop = abs(x_rise) * gripper.finger_width / 2 + abs(y_rise) * (width / 2 + gripper.finger_thickness)
        palm_drop = (abs(x_rise) * gripper.palm_size[0] + abs(y_rise) * gripper.palm_size[1]) / 2
        drop_below_tool_point = max(finger_drop - z_rise * gripper.tip_reach, palm_drop + z_rise * gripper.depth)
        missing_height = drop_below_tool_point + CLEARANCE - self._support.height_of(pose.position)
        if missing_height <= 0:
            return pose
        if z_rise < -MIN_DESCENT:
            return pose.shifted(pose.rotation[:, 2] * missing_height / z_rise)
        return None

    def _widest_opening(self, tool_point: Array | tuple[float, float, float], angle: float, width: float) -> float:
        """Return how far the fingers may open around an object of this width, or 0 if the palm would hit something.

        `tool_point` is in the approach frame, and `angle` is the direction of closing, in radians from its x axis.
        """
        gripper = self._gripper
        offsets = self._collision_points - tool_point
        along, across = map(abs, _finger_coordinates(offsets, angle))
        is_under_palm = (across < gripper.palm_size[0] / 2) & (along < gripper.palm_size[1] / 2)
        hits_palm = is_under_palm & (offsets[:, 2] < CLEARANCE - gripper.depth)
        if np.count_nonzero(hits_palm) > STRAY_POINTS:
            return 0.0
        is_in_finger_lane = (across < gripper.finger_width / 2 + CLEARANCE) & (offsets[:, 2] < gripper.tip_reach)
        obstacle_distances = np.sort(along[is_in_finger_lane & (along > width / 2 + 2 * CLEARANCE)])
        if len(obstacle_distances) <= STRAY_POINTS:
            return gripper.max_width
        nearest_obstacle = float(obstacle_distances[STRAY_POINTS])
        return min(2 * (nearest_obstacle - gripper.finger_thickness - CLEARANCE), gripper.max_width)


def _hand_pose(pair: ContactPair, depth: float) -> Pose:
    """Return the approach-frame pose that is midway between the contacts at this z, with its y axis through them."""
    return Pose.of((pair.x, pair.y, depth), about_z(pair.angle - math.pi / 2))


def _finger_coordinates(points: Array, angle: float) -> tuple[Array, Array]:
    """Return the points' coordinates along the direction in which the fingers close, and across it."""
    cos = math.cos(angle)
    sin = math.sin(angle)
    return points[:, 0] * cos + points[:, 1] * sin, points[:, 1] * cos - points[:, 0] * sin


def _extrude_down(points: Array, floor: float, max_points: int) -> Array:
    """Fill the space from base-frame points down to the height `floor`, to stand in for the sides that are hidden."""
    if not len(points):
        return points
    level_count = int(np.clip((points[:, 2].max() - floor) / (2 * CELL_SIZE), 2, MAX_EXTRUSION_LEVELS))
    levels = np.linspace(0, 1, level_count)
    level_step = levels[1]
    tops = subsample(points, max_points // level_count)
    # The columns are staggered, so that subsampling the result later leaves no gaps.
    stagger = np.arange(len(tops)) * GOLDEN_FRACTION % 1 * level_step
    shares_of_height = (levels[:, None] + stagger) / (1 + level_step)
    filled = np.repeat(tops[None], level_count, axis=0)
    filled[..., 2] -= shares_of_height * (tops[:, 2] - floor)
    return filled.reshape(-1, 3)
