"""Where a set of shapes can be touched, and pinched. Each shape counts as the box around it."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from capgym.robots.arm_model import Gripper
from capgym.robots.pose import Array, floats, to_matrix
from capgym.robots.shapes import Shape

SPACING = 0.012
MAX_POINTS, MAX_PINCHES = 2500, 260
PAD = 0.006
"""Metres to each side of a contact at which the faces should still be there."""
EVEN = 0.003
FINGER_ROOM = 0.012
"""Metres of air that end a wall. Across a narrower gap the pinch goes on."""
SPARE_WIDTH = 0.006
TURNS = 24
PAD_BEHIND_TOOL = 0.002


@dataclass(frozen=True, eq=False)
class Pinches:
    """Poses of the hand, in the shapes' frame."""

    positions: Array
    rotations: Array
    widths: Array
    costs: Array


class _Boxes:
    def __init__(self, shapes: tuple[Shape, ...]) -> None:
        solid = [shape for shape in shapes if shape.solid]
        self.centres, self.halves = floats([s.position for s in solid]), floats([s.bounds for s in solid])
        self.axes = np.array([to_matrix(floats(shape.quaternion)) for shape in solid])

    def local(self, points: Array) -> Array:
        """Each point in each box's frame."""
        local: Array = (points @ self.axes - self.centres[:, None] @ self.axes).swapaxes(0, 1)
        return local

    def crossings(self, origins: Array, directions: Array) -> tuple[Array, Array, Array]:
        """For each line and box, where the line goes in and out, and how squarely it goes out. A miss is at inf."""
        start, way = self.local(origins), (directions @ self.axes).swapaxes(0, 1)
        way = np.where(abs(way) < 1e-9, 1e-9, way)
        middle, half = -start / way, self.halves / abs(way)
        enters, leaves = (middle - half).max(axis=2), middle + half
        square = abs(np.take_along_axis(way, leaves.argmin(axis=2)[..., None], 2)[..., 0])
        hit = enters < (leaves := leaves.min(axis=2))
        return np.where(hit, enters, np.inf), np.where(hit, leaves, np.inf), square


@lru_cache(maxsize=16)
def surface(shapes: tuple[Shape, ...]) -> tuple[Array, Array]:
    """Points on what is exposed, and their normals."""
    boxes, points, normals = _Boxes(shapes), [], []
    for centre, half, axes in zip(boxes.centres, boxes.halves, boxes.axes, strict=True):
        counts = 2 * np.floor(half / SPACING).astype(int) + 1
        steps = [(np.arange(count) - count // 2) * 2 * side / count for count, side in zip(counts, half, strict=True)]
        for axis in range(3):
            for side in (-1, 1):
                grid = np.meshgrid(*(side * half[axis] if each == axis else steps[each] for each in range(3)))
                points.append(face := np.stack(grid, axis=-1).reshape(-1, 3) @ axes.T + centre)
                normals.append(np.tile(side * axes[:, axis], (len(face), 1)))
    every = np.random.default_rng(0).permutation(sum(map(len, points)))[:MAX_POINTS]
    on, out = np.concatenate(points)[every], np.concatenate(normals)[every]
    exposed = (abs(boxes.local(on + out * 0.0005)) - boxes.halves).max(axis=2).min(axis=1) >= 0
    return on[exposed], out[exposed]


@lru_cache(maxsize=16)
def pinches(shapes: tuple[Shape, ...], gripper: Gripper) -> Pinches:
    """Between opposite faces, from every side on which the palm has room."""
    points, normals = surface(shapes)
    middles, closing, widths, costs = _opposite_faces(_Boxes(shapes), points, normals, gripper)
    down, across = _tangents(closing)
    angles = np.arange(TURNS)[:, None] * 2 * math.pi / TURNS
    forward = down[:, None] * np.cos(angles) + across[:, None] * np.sin(angles)
    sideways = np.cross(closing[:, None], forward)

    cloud = points[:: len(points) // 250 + 1].T - middles[..., None]
    by_palm = (abs(closing[:, None] @ cloud) < gripper.palm_size[1] / 2) & (abs(sideways @ cloud) < 0.02)
    pinch, turn = np.nonzero(~(by_palm & (forward @ cloud < 2 * PAD_BEHIND_TOOL - gripper.depth)).any(axis=2))
    rotations = np.stack([sideways[pinch, turn], closing[pinch], forward[pinch, turn]], axis=-1)
    positions = middles[pinch] + forward[pinch, turn] * PAD_BEHIND_TOOL
    # The fingers are alike, so a half turn is the same pinch.
    both = np.concatenate([rotations, rotations * (-1, -1, 1)])
    return Pinches(np.tile(positions, (2, 1)), both, np.tile(widths[pinch], 2), np.tile(costs[pinch], 2))


def _tangents(normals: Array) -> tuple[Array, Array]:
    """The first points down, where it can."""
    wish = np.where(abs(normals[:, 2:]) < 0.9, (0, 0, -1.0), (1.0, 0, 0))
    first = wish - normals * (wish * normals).sum(axis=1, keepdims=True)
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    return first, np.cross(normals, first)


def _opposite_faces(
    boxes: _Boxes, points: Array, normals: Array, gripper: Gripper
) -> tuple[Array, Array, Array, Array]:
    """Their middles, the directions between them, their widths and costs."""
    near, far, square = _spans(boxes, points, -normals)
    fits = (abs(near) < 0.001) & (far < gripper.max_width - SPARE_WIDTH) & (square > 0.9)
    # A container also has a pinch across its outside.
    whole_near, whole_far, whole_square = _spans(boxes, points, -normals, math.inf)
    around = (abs(whole_near) < 0.001) & (whole_far < gripper.max_width - SPARE_WIDTH) & (whole_square > 0.9)
    chosen, widths = fits | around, np.where(around, whole_far, far)
    points, normals, widths, around = points[chosen], normals[chosen], widths[chosen], around[chosen]

    support = np.zeros(len(points))
    for offset in (side * PAD * tangent for tangent in _tangents(normals) for side in (-1, 1)):
        near, far, _ = _spans(boxes, points + offset, -normals, np.where(around, math.inf, FINGER_ROOM))
        support += (abs(near) < EVEN) & (abs(far - widths) < EVEN)
    middles, volumes = points - normals * widths[:, None] / 2, boxes.halves.prod(axis=1)
    lever = np.linalg.norm((middles - volumes @ boxes.centres / volumes.sum())[:, :2], axis=1)
    tight = np.maximum(widths - (gripper.max_width - 0.02), 0)
    costs = (
        0.15 * (4 - support)
        + 2 * lever
        + 15 * tight
        + 0.3 * (1 - np.where(around, whole_square[chosen], square[chosen]))
    )

    order = np.argsort(costs, kind="stable")
    axes = normals * np.sign(normals @ (1.0, 0.41, 0.17))[:, None]
    cells = np.rint(np.column_stack([middles / SPACING, axes * 3]))[order]
    kept = order[np.sort(np.unique(cells, axis=0, return_index=True)[1])]
    kept = kept[costs[kept] < costs.min(initial=0.0) + 1.0]
    kept = kept[:: len(kept) // MAX_PINCHES + 1]
    return middles[kept], normals[kept], widths[kept], costs[kept]


def _spans(
    boxes: _Boxes, origins: Array, directions: Array, gap: Array | float = FINGER_ROOM
) -> tuple[Array, Array, Array]:
    """Along each line, the ends of the solid at its origin, bridging gaps up to `gap`; and how squarely it leaves."""
    enters, leaves, square = boxes.crossings(origins, directions)
    enters[leaves < -np.reshape(gap, (-1, 1))] = np.inf
    order = np.argsort(enters, axis=1)[:, :12]
    enters, leaves, square = (np.take_along_axis(each, order, 1) for each in (enters, leaves, square))
    far, squareness = leaves[:, 0], square[:, 0]
    for column in range(1, order.shape[1]):
        goes_on = np.isfinite(enters[:, column]) & (enters[:, column] < far + gap) & (leaves[:, column] > far)
        far, squareness = np.where(goes_on, leaves[:, column], far), np.where(goes_on, square[:, column], squareness)
    return enters[:, 0], far, squareness
