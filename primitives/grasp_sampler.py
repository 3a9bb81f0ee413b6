"""Antipodal grasps from a partial point cloud.

A camera sees only the near side of an object, but it sees the whole outline along the approach. So
opposite contacts are looked for on that outline: of the whole object, and of its top alone, which is
where a rim stands free.
"""

import math
from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from capgym.primitives.shape_fits import thinned, tool_frame
from capgym.primitives.vision.support import Support
from capgym.robots.arm_model import Gripper
from capgym.robots.pose import Array, Pose, about_z

CELL = 0.0015
MAX_CELLS = 160
BORDER = 8
OUTLINE_POINTS = 110
FRICTION_CONE = math.radians(22)
CORNER = 0.27
"""The bulge past which a contact is a corner. A right angle has 0.5, and a circle no more than 0.21."""
MAX_DEPTH = 0.022
"""Metres below the local top at which the tool point goes, unless the object is lower than twice that."""
SHALLOWER = 0.01
CLEARANCE = 0.003
STRAY_POINTS = 2
"""Points in a finger's way that are put down to noise."""
FROM_ABOVE = 0.98
THIN_WALL, RIM_DEPTH = 0.025, 0.008
WORTHWHILE = 0.55
"""Of the best grasp's score, the share below which another is not offered."""
SHORTLIST = 16
DISTINCT = (0.012, math.radians(25))
"""Grasps closer than this in both position and turn count as one."""
ONLY_EDGES = (
    "the points show only edges, and not two sides to squeeze. Try the wrist camera or another approach; or, as for a "
    "bar handle, move to its centre with gripper_towards(approach)"
)


@dataclass(frozen=True, eq=False)
class GraspCandidate:
    pose: Pose
    width: float
    opening: float
    score: float


def candidate_grasps(
    points: Array, obstacles: Array, support: Support, approach: Array, gripper: Gripper
) -> tuple[list[GraspCandidate], str]:
    """Grasps that are clear of `obstacles`, the support and the rest of the object, best first; and what
    stood most in the way."""
    if approach[2] > -FROM_ABOVE:
        near = np.linalg.norm(obstacles[:, :2] - points[:, :2].mean(axis=0), axis=1) < gripper.palm_size[1]
        points = _extruded(points, points[:, 2].min(), 40_000)
        obstacles = _extruded(obstacles[near], support.z_at(*points[0, :2]), 20_000)
    # From here on, z is the approach: the smallest z is the nearest to the hand.
    frame = tool_frame(approach)
    local = thinned(points, 50_000) @ frame.rotation
    reach = math.hypot(*gripper.palm_size) / 2
    others = obstacles @ frame.rotation
    near = (
        (others[:, :2] > local[:, :2].min(axis=0) - reach) & (others[:, :2] < local[:, :2].max(axis=0) + reach)
    ).all(axis=1)
    others = np.concatenate([thinned(local, 800), thinned(others[near], 4000)])

    found, hindrances = [], Counter[str]()
    for x, y, front, angle, width, score in _shortlist(local, gripper):
        back = local[:, 2].max()
        if approach[2] > -FROM_ABOVE:
            front, back = _shared_depths(local - (x, y, 0), angle, width)
            if back - front < gripper.finger_width / 2:
                hindrances[ONLY_EDGES] += 1
                continue
        depth = front + min(MAX_DEPTH, (back - front) / 2, gripper.depth - 2 * CLEARANCE)
        pose = _above_support(frame @ Pose.of((x, y, depth), about_z(angle - math.pi / 2)), support, gripper, width)
        if pose is None or (depth := float(pose.position @ approach)) + gripper.tip_reach < front + CLEARANCE:
            hindrances["the hand would hit the table"] += 1
            continue
        opening = _widest_opening(others - (x, y, depth), angle, width, gripper)
        if not opening and depth - front > 2 * SHALLOWER:
            # The palm would meet something, such as a lid's knob.
            pose, score = pose.shifted(-approach * SHALLOWER), score * 0.8
            opening = _widest_opening(others - (x, y, depth - SHALLOWER), angle, width, gripper)
        if opening >= width + 2 * CLEARANCE:
            room = min((opening - width) / (gripper.max_width - width), 1.0)
            found.append(GraspCandidate(pose, width, opening, score * (0.8 + 0.2 * room)))
        elif width < THIN_WALL and (rim := _on_rim(local, others, (x, y, front), angle, gripper)):
            found.append(GraspCandidate(frame @ rim[0], width, rim[1], score * 0.8))
        else:
            hindrances["something beside it, or on it, is in the hand's way; move that, or try a slanted approach"] += 1
    found.sort(key=lambda candidate: -candidate.score)
    too_wide = f"it has no two opposite faces under {gripper.max_width - 2 * CLEARANCE:g} m apart"
    return [each for each in found if each.score > WORTHWHILE * found[0].score], max(
        hindrances, key=hindrances.__getitem__, default=too_wide
    )


def _on_rim(
    local: Array, others: Array, top: tuple[float, float, float], angle: float, gripper: Gripper
) -> tuple[Pose, float] | None:
    """A shallow pinch and its opening, for a thin wall that slopes away under the fingers, as a bowl's does."""
    closing, across = _along_and_across(below := local - top, angle)
    wall = (abs(across) < gripper.finger_width / 2) & (abs(closing) < THIN_WALL)
    if not (wall := closing[wall & (below[:, 2] < RIM_DEPTH + gripper.tip_reach)]).size:
        return None
    pose = Pose.of(top, about_z(angle - math.pi / 2)) @ Pose.of((0, (wall.min() + wall.max()) / 2, RIM_DEPTH))
    opening = _widest_opening(others - pose.position, angle, span := float(np.ptp(wall)), gripper)
    return (pose, min(opening, span + THIN_WALL)) if opening >= span + 2 * CLEARANCE else None


def _extruded(points: Array, floor: float, budget: int) -> Array:
    """The points and what lies beneath them, which stands in for the sides that the camera cannot see."""
    if not len(points):
        return points
    levels = np.linspace(0, 1, int(np.clip((points[:, 2].max() - floor) / (2 * CELL), 2, 60)))
    columns = thinned(points, budget // len(levels))
    # Staggered, so that thinning the result later leaves no gaps.
    shares = (levels[:, None] + np.arange(len(columns)) * 0.618 % 1 * levels[1]) / (1 + levels[1])
    filled = np.repeat(columns[None], len(levels), axis=0)
    filled[..., 2] -= shares * (columns[:, 2] - floor)
    return filled.reshape(-1, 3)


def _shortlist(local: Array, gripper: Gripper) -> list[list[float]]:
    """Rows of x, y, nearest z, closing angle, width and score, that differ from each other."""
    top = local[local[:, 2] < local[:, 2].min() + MAX_DEPTH]
    layers = [local] if _area(top) > 0.8 * _area(local) else [local, top]
    centre = (local[:, :2].min(axis=0) + local[:, :2].max(axis=0)) / 2
    pairs = np.concatenate([_opposite_pairs(layer, centre, gripper) for layer in layers])
    pairs = pairs[np.argsort(-pairs[:, 5], kind="stable")]
    kept: list[list[float]] = []
    while len(pairs) and len(kept) < SHORTLIST:
        best = pairs[0]
        turn = (pairs[:, 3] - best[3] + math.pi / 2) % math.pi - math.pi / 2
        alike = (np.hypot(*(pairs[:, :2] - best[:2]).T) < DISTINCT[0]) & (abs(turn) < DISTINCT[1])
        # Neighbouring pairs on the same faces average out the outline's pixel steps.
        kept.append([*best[:3], best[3] + turn[alike].mean(), *best[4:]])
        pairs = pairs[~alike]
    return kept


def _area(points: Array) -> int:
    """How many coarse cells the points cover."""
    cells = np.floor(points[:, :2] / (4 * CELL)).astype(np.int64)
    return len(np.unique(cells[:, 0] * (1 << 32) + cells[:, 1]))


def _opposite_pairs(points: Array, centre: Array, gripper: Gripper) -> Array:
    low, span = points[:, :2].min(axis=0), float(np.ptp(points[:, :2], axis=0).max())
    cell = max(CELL, span / MAX_CELLS)
    cells = np.rint((points[:, :2] - low) / cell).astype(np.intp) + BORDER
    nearest = np.full(cells.max(axis=0)[::-1] + BORDER + 1, np.inf, np.float32)
    np.minimum.at(nearest, (cells[:, 1], cells[:, 0]), points[:, 2].astype(np.float32))

    spacing = 4 * CELL * math.sqrt(_area(points) / len(points))
    kernel = np.ones((min(2 * math.ceil(1.5 * spacing / cell) + 1, BORDER - 1),) * 2, np.uint8)
    filled = cv2.morphologyEx(np.isfinite(nearest).astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    nearest = cv2.erode(nearest, np.ones((BORDER - 1,) * 2, np.uint8))
    outlines = [
        _outline(contour[:, 0]) for contour in cv2.findContours(filled, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    ]
    outline = thinned(np.concatenate(outlines), OUTLINE_POINTS * len(outlines[:3]))
    contour, inward, bulge = np.split(outline[outline[:, 4] < CORNER], [2, 4], axis=1)
    fronts = nearest[contour[:, 1].astype(np.intp), contour[:, 0].astype(np.intp)]

    chords = contour[None] - contour[:, None]
    lengths = np.maximum(np.hypot(chords[..., 0], chords[..., 1]), 1e-6)
    facing = (chords * inward[:, None]).sum(axis=2) / lengths
    facing = np.minimum(facing, facing.T)
    fits = (facing > math.cos(FRICTION_CONE)) & (lengths * cell < gripper.max_width - 2 * CLEARANCE)
    first, second = np.nonzero(np.triu(fits))

    middles = ((contour[first] + contour[second]) / 2 - BORDER) * cell + low
    closing = inward[first] - inward[second]
    squareness = 1 - np.arccos(np.minimum(facing[first, second], 1.0)) / (2 * FRICTION_CONE)
    # An object held away from its middle twists out of the fingers.
    balance = 1 / (1 + np.hypot(*(middles - centre).T) / 0.03)
    flatness = 1 - np.maximum(bulge[first, 0], bulge[second, 0])
    widths = lengths[first, second] * cell
    columns = (
        *middles.T,
        np.maximum(fronts[first], fronts[second]),
        np.arctan2(closing[:, 1], closing[:, 0]),
        widths,
    )
    pairs: Array = np.column_stack([*columns, squareness * balance * flatness])
    return pairs[np.isfinite(pairs[:, 2])]


def _outline(contour: Array) -> Array:
    """Rows of x, y, the inward normal and how much the outline bulges, taken over about a finger's width."""
    reach = min(6, max(len(contour) // 8, 1))
    ahead, behind = np.roll(contour, -reach, axis=0), np.roll(contour, reach, axis=0)
    chords = np.maximum(np.hypot(*(ahead - behind).T), 1e-6)
    tangent = (ahead - behind) / chords[:, None]
    inward = np.column_stack([tangent[:, 1], -tangent[:, 0]])
    bulge = np.maximum((((ahead + behind) / 2 - contour) * inward).sum(axis=1), 0) / chords
    return np.column_stack([contour, inward, bulge]).astype(np.float32)


def _shared_depths(points: Array, angle: float, width: float) -> tuple[float, float]:
    """From the side, an outline may be made by edges. This is the range of z over which both fingers touch."""
    closing, across = _along_and_across(points, angle)
    touching = [points[(abs(across) < 2 * CELL) & (abs(closing - side * width / 2) < 2 * CELL), 2] for side in (-1, 1)]
    if not all(map(len, touching)):
        return 0.0, 0.0
    return max(float(z.min()) for z in touching), min(float(z.max()) for z in touching)


def _along_and_across(points: Array, angle: float) -> tuple[Array, Array]:
    cos, sin = math.cos(angle), math.sin(angle)
    return points[:, 0] * cos + points[:, 1] * sin, points[:, 1] * cos - points[:, 0] * sin


def _above_support(pose: Pose, support: Support, gripper: Gripper, width: float) -> Pose | None:
    """The pose, drawn back if that keeps the hand off the table; None if nothing does."""
    across, closing, forward = (support.normal @ pose.rotation).tolist()
    fingers = abs(across) * gripper.finger_width / 2 + abs(closing) * (width / 2 + gripper.finger_thickness)
    palm = (abs(across) * gripper.palm_size[0] + abs(closing) * gripper.palm_size[1]) / 2
    lowest = max(fingers - forward * gripper.tip_reach, palm + forward * gripper.depth)
    lacking = lowest + CLEARANCE - support.height_of(pose.position)
    if lacking <= 0:
        return pose
    return pose.shifted(pose.rotation[:, 2] * lacking / forward) if forward < -0.5 else None


def _widest_opening(others: Array, angle: float, width: float, gripper: Gripper) -> float:
    """How far the fingers may open as they come in; 0 if the palm would hit something."""
    closing, across = map(abs, _along_and_across(others, angle))
    under_palm = (across < gripper.palm_size[0] / 2) & (closing < gripper.palm_size[1] / 2)
    if np.count_nonzero(under_palm & (others[:, 2] < CLEARANCE - gripper.depth)) > STRAY_POINTS:
        return 0.0
    in_lane = (across < gripper.finger_width / 2 + CLEARANCE) & (others[:, 2] < gripper.tip_reach)
    beside = np.sort(closing[in_lane & (closing > width / 2 + 2 * CLEARANCE)])
    if len(beside) <= STRAY_POINTS:
        return gripper.max_width
    return min(2 * (float(beside[STRAY_POINTS]) - gripper.finger_thickness - CLEARANCE), gripper.max_width)
