"""This module finds antipodal contacts on an object's outline: pairs that face each other within a friction cone.

A camera sees only the near side of an object, but it sees the whole outline along the direction of approach. So the
object's points are drawn on a grid, and the contacts are looked for on the contours of that silhouette.

Points here are in the approach frame, in metres. Its z axis is the direction in which the hand comes in, so the
smallest z is the nearest to the hand.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from capgym.primitives.shape_fits import subsample
from capgym.robots.pose import Array

CELL_SIZE = 0.0015
"""A cell of the silhouette's grid is this many metres a side, unless it would then have over `MAX_CELLS` a side."""
MAX_CELLS = 160
COARSE_CELL_SIZE = 4 * CELL_SIZE
"""Areas are measured in cells of this many metres a side, which are large enough that sparse points fill them."""
BORDER_CELLS = 8
"""The grid has a margin of this many cells, so that no filter reaches its edge."""
CONTACTS_PER_CONTOUR = 110
"""A silhouette is sampled at up to this many contacts times the number of its contours, counting at most three."""
MAX_TANGENT_CELLS = 6
"""A contour's direction is taken over up to this many cells to each side, which is about a finger's width in all."""
FRICTION_CONE = math.radians(22)
"""The line between two contacts must lie within this angle of the normal at both."""
CORNER_BULGE = 0.27
"""A contour that stands out from a chord by this share of its length has a corner: 90° has 0.5, a circle up to 0.21."""
OFF_CENTRE_DISTANCE = 0.03
"""A pair's score is halved at this many metres from the object's middle, since the object would twist out."""
TOP_LAYER_SHARE = 0.8
"""The object's top is searched by itself too, unless it covers more than this share of the whole silhouette."""
MAX_PAIRS = 16
DISTINCT_DISTANCE = 0.012
DISTINCT_ANGLE = math.radians(25)
"""Two pairs count as one if their middles are within `DISTINCT_DISTANCE` metres and their directions within this."""

# While there are many pairs they are the rows of one array, whose columns are the fields of `ContactPair`.
_FRONT = 2
_ANGLE = 3
_SCORE = 5


@dataclass(frozen=True)
class ContactPair:
    """These are two opposite contacts on the outline, one for each finger.

    Attributes:
        x: The x of the point midway between them.
        y: The y of that point.
        front: The z at which the object begins, at whichever contact it begins farther from the hand.
        angle: The direction in which the fingers close, in radians from the x axis.
        width: The distance between the contacts.
        score: From 0 to 1. It is higher the more directly the two surfaces face each other, the flatter they are, and
            the nearer the pair is to the object's middle.
    """

    x: float
    y: float
    front: float
    angle: float
    width: float
    score: float


def best_contact_pairs(points: Array, max_width: float, top_depth: float) -> list[ContactPair]:
    """Return the best pairs that differ from each other, best first.

    Args:
        points: The object's points, in the approach frame.
        max_width: The contacts of a pair must be less than this far apart.
        top_depth: The points within this distance of the nearest form the object's top. Its outline is searched as well
            as the whole object's, since that is where a rim stands free.
    """
    top = points[points[:, 2] < points[:, 2].min() + top_depth]
    layers = [points]
    if _coarse_area(top) <= TOP_LAYER_SHARE * _coarse_area(points):
        layers.append(top)
    centre = (points[:, :2].min(axis=0) + points[:, :2].max(axis=0)) / 2
    rows = np.concatenate([_all_pairs(layer, centre, max_width) for layer in layers])
    rows = rows[np.argsort(-rows[:, _SCORE], kind="stable")]

    pairs: list[ContactPair] = []
    while len(rows) and len(pairs) < MAX_PAIRS:
        x, y, front, angle, width, score = rows[0]
        distances = np.hypot(rows[:, 0] - x, rows[:, 1] - y)
        # The fingers are alike, so directions that differ by half a turn are the same.
        angle_offsets = (rows[:, _ANGLE] - angle + math.pi / 2) % math.pi - math.pi / 2
        is_duplicate = (distances < DISTINCT_DISTANCE) & (abs(angle_offsets) < DISTINCT_ANGLE)
        # Neighbouring pairs on the same faces average out the steps that the grid puts into the outline.
        mean_angle = angle + angle_offsets[is_duplicate].mean()
        pairs.append(ContactPair(x, y, front, mean_angle, width, score))
        rows = rows[~is_duplicate]
    return pairs


class _Silhouette:
    """This is an object as the hand sees it along the approach, drawn on a grid whose rows run along y.

    Attributes:
        cell_size: The side of a cell, in metres.
        is_filled: 1 in the cells that the object covers, with the gaps between its points closed, and otherwise 0.
        nearest_z: The smallest z of any point in or near each cell, or infinity where there is none.
    """

    def __init__(self, points: Array) -> None:
        self._low = points[:, :2].min(axis=0)
        extent = float(np.ptp(points[:, :2], axis=0).max())
        self.cell_size = max(CELL_SIZE, extent / MAX_CELLS)
        cells = np.rint((points[:, :2] - self._low) / self.cell_size).astype(np.intp) + BORDER_CELLS
        nearest_z = np.full(cells.max(axis=0)[::-1] + BORDER_CELLS + 1, np.inf, np.float32)
        np.minimum.at(nearest_z, (cells[:, 1], cells[:, 0]), points[:, 2].astype(np.float32))

        widest_kernel = BORDER_CELLS - 1
        point_spacing = COARSE_CELL_SIZE * math.sqrt(_coarse_area(points) / len(points))
        # The kernel reaches 1.5 spacings to each side, so that it closes gaps of up to three between the points.
        kernel_side = min(2 * math.ceil(1.5 * point_spacing / self.cell_size) + 1, widest_kernel)
        has_points = np.isfinite(nearest_z).astype(np.uint8)
        self.is_filled = cv2.morphologyEx(has_points, cv2.MORPH_CLOSE, np.ones((kernel_side, kernel_side), np.uint8))
        # Erosion takes the minimum over the kernel.
        self.nearest_z = cv2.erode(nearest_z, np.ones((widest_kernel, widest_kernel), np.uint8))

    def contacts(self) -> tuple[Array, Array, Array]:
        """Sample the contours, leaving out corners. Return the cells (x, y), the inward normals and the bulges."""
        contours, _ = cv2.findContours(self.is_filled, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        rows = np.concatenate([_describe_contour(contour[:, 0]) for contour in contours])
        rows = subsample(rows, CONTACTS_PER_CONTOUR * min(len(contours), 3))
        # The columns are x and y, the inward normal's x and y, and the bulge.
        rows = rows[rows[:, 4] < CORNER_BULGE]
        return rows[:, :2], rows[:, 2:4], rows[:, 4]

    def to_metres(self, cells: Array) -> Array:
        """Return the x and y, in the approach frame, of cells (x, y)."""
        positions: Array = (cells - BORDER_CELLS) * self.cell_size + self._low
        return positions


def _all_pairs(points: Array, centre: Array, max_width: float) -> Array:
    """Return one row for each antipodal pair on the points' outline. `centre` is the x and y of the object's middle."""
    silhouette = _Silhouette(points)
    cells, inward_normals, bulges = silhouette.contacts()
    fronts = silhouette.nearest_z[cells[:, 1].astype(np.intp), cells[:, 0].astype(np.intp)]

    # Entry [i, j] of these arrays is about the line from contact i to contact j.
    chords = cells[None] - cells[:, None]
    lengths_in_cells = np.maximum(np.hypot(chords[..., 0], chords[..., 1]), 1e-6)
    widths = lengths_in_cells * silhouette.cell_size
    cosines = (chords * inward_normals[:, None]).sum(axis=2) / lengths_in_cells
    worse_cosines = np.minimum(cosines, cosines.T)
    is_pair = (worse_cosines > math.cos(FRICTION_CONE)) & (widths < max_width)
    first, second = np.nonzero(np.triu(is_pair))

    middles = silhouette.to_metres((cells[first] + cells[second]) / 2)
    closing_directions = inward_normals[first] - inward_normals[second]
    angles = np.arctan2(closing_directions[:, 1], closing_directions[:, 0])
    # This is 1 if the line between the contacts lies along both normals, and 0.5 at the friction cone's edge.
    squareness = 1 - np.arccos(np.minimum(worse_cosines[first, second], 1.0)) / (2 * FRICTION_CONE)
    balance = 1 / (1 + np.hypot(*(middles - centre).T) / OFF_CENTRE_DISTANCE)
    flatness = 1 - np.maximum(bulges[first], bulges[second])
    scores = squareness * balance * flatness
    pair_fronts = np.maximum(fronts[first], fronts[second])
    rows: Array = np.column_stack([middles, pair_fronts, angles, widths[first, second], scores])
    # A contact with no point near it has an infinite front.
    return rows[np.isfinite(rows[:, _FRONT])]


def _describe_contour(cells: Array) -> Array:
    """Return a row for each cell of a closed contour: its x and y, the inward normal, and the bulge.

    The normal and the bulge come from the chord that joins a cell some steps behind to one as far ahead. The bulge is
    how far the cell stands out from that chord, as a share of the chord's length.
    """
    # On a small contour, the chord spans only about a quarter of the way round.
    steps = min(MAX_TANGENT_CELLS, max(len(cells) // 8, 1))
    ahead = np.roll(cells, -steps, axis=0)
    behind = np.roll(cells, steps, axis=0)
    chord_lengths = np.maximum(np.hypot(*(ahead - behind).T), 1e-6)
    tangents = (ahead - behind) / chord_lengths[:, None]
    # OpenCV traces holes the other way round from outer contours, so the object is always on this side.
    inward_normals = np.column_stack([tangents[:, 1], -tangents[:, 0]])
    to_chord = (ahead + behind) / 2 - cells
    bulges = np.maximum((to_chord * inward_normals).sum(axis=1), 0) / chord_lengths
    return np.column_stack([cells, inward_normals, bulges]).astype(np.float32)


def _coarse_area(points: Array) -> int:
    """Return how many coarse cells the points cover, seen along the approach."""
    cells = np.floor(points[:, :2] / COARSE_CELL_SIZE).astype(np.int64)
    cell_keys = cells[:, 0] * (1 << 32) + cells[:, 1]
    return len(np.unique(cell_keys))
