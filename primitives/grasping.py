"""Antipodal grasps from a partial point cloud.

A camera sees only the near side of an object, but it sees the whole outline along the approach. So
opposite contacts are looked for on that outline: of the whole object, and of its top alone, which is
where a rim stands free.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from capgym.primitives.fitting import thinned, tool_frame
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
CLEARANCE = 0.003
STRAY_POINTS = 2
"""Points in a finger's way that are put down to noise."""
SHORTLIST = 16
DISTINCT = (0.012, math.radians(25))
"""Grasps closer than this in both position and turn count as one."""


@dataclass(frozen=True, eq=False)
class Candidate:
    pose: Pose
    width: float
    opening: float
    score: float


def candidate_grasps(
    points: Array, obstacles: Array, support: Support, approach: Array, gripper: Gripper
) -> list[Candidate]:
    """Grasps that are clear of `obstacles`, of the support and of the rest of the object, best first."""
    # From here on, z is the approach: the smallest z is the nearest to the hand.
    frame = tool_frame(approach)
    local = thinned(points, 20_000) @ frame.rotation
    reach = math.hypot(*gripper.palm_size) / 2
    others = obstacles @ frame.rotation
    near = (
        (others[:, :2] > local[:, :2].min(axis=0) - reach) & (others[:, :2] < local[:, :2].max(axis=0) + reach)
    ).all(axis=1)
    others = np.concatenate([thinned(local, 600), thinned(others[near], 2500)])

    found = []
    for x, y, front, angle, width, score in _shortlist(local, gripper):
        depth = front + min(MAX_DEPTH, (local[:, 2].max() - front) / 2, gripper.depth - 2 * CLEARANCE)
        pose = frame @ Pose.of((x, y, depth), about_z(angle - math.pi / 2))
        pose = _above_support(pose, support, gripper, width)
        if pose is None or (depth := float(pose.position @ approach)) + gripper.tip_reach < front + CLEARANCE:
            continue
        opening = _widest_opening(others - (x, y, depth), angle, width, gripper)
        if opening >= width + 2 * CLEARANCE:
            room = min((opening - width) / (gripper.max_width - width), 1.0)
            found.append(Candidate(pose, width, opening, score * (0.8 + 0.2 * room)))
    return sorted(found, key=lambda candidate: -candidate.score)


def _shortlist(local: Array, gripper: Gripper) -> list[list[float]]:
    """Rows of x, y, nearest z, closing angle, width and score, that differ from each other."""
    top = local[local[:, 2] < local[:, 2].min() + MAX_DEPTH]
    layers = [local] if _area(top) > 0.8 * _area(local) else [local, top]
    centre = (local[:, :2].min(axis=0) + local[:, :2].max(axis=0)) / 2
    pairs = np.concatenate([_opposite_pairs(layer, centre, gripper) for layer in layers])
    pairs = pairs[np.argsort(-pairs[:, 5], kind="stable")]
    kept = []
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
    closing = abs(others[:, 0] * math.cos(angle) + others[:, 1] * math.sin(angle))
    across = abs(others[:, 1] * math.cos(angle) - others[:, 0] * math.sin(angle))
    under_palm = (across < gripper.palm_size[0] / 2) & (closing < gripper.palm_size[1] / 2)
    if np.count_nonzero(under_palm & (others[:, 2] < CLEARANCE - gripper.depth)) > STRAY_POINTS:
        return 0.0
    in_lane = (across < gripper.finger_width / 2 + CLEARANCE) & (others[:, 2] < gripper.tip_reach)
    beside = np.sort(closing[in_lane & (closing > width / 2 + 2 * CLEARANCE)])
    if len(beside) <= STRAY_POINTS:
        return gripper.max_width
    return min(2 * (float(beside[STRAY_POINTS]) - gripper.finger_thickness - CLEARANCE), gripper.max_width)
