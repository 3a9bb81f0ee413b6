"""This module describes a piece, which is a patch of surface or several that have been joined, by its shape and colour.

The rules that join pieces into objects ask these questions. Lengths are in metres, in the base frame. A piece's
footprint is the convex hull of its points, as seen from above.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from capgym.primitives.shape_fits import subsample
from capgym.primitives.vision.colors import color_features, is_same_color, is_same_tint
from capgym.primitives.vision.regions import NEGLIGIBLE_POINT_NOISE, ImageRegion, Outline, find_outline
from capgym.primitives.vision.round_shapes import RoundShape, find_round_shape
from capgym.primitives.vision.support import quantile
from capgym.robots.camera import Frame
from capgym.robots.pose import Array

SAMPLES = 120
"""Most questions are answered from this many of a piece's points."""
OUTLINE_SAMPLES = 300
HULL_SAMPLES = 1000
TOUCHING_GAP = 0.004
"""Two pieces touch if they come this near, plus twice the tolerance of their points."""
STRAY_SHARE = 0.01
"""This share of a noisy piece's points may lie above its top, and as many below its bottom."""
TURNED_COSINE = math.cos(math.radians(45))
"""Two points are on different sides of a shape if their normals differ by more than this angle."""
MIN_TURNED_SHARE = 0.12
"""A piece is a flat sheet if fewer than this share of the pairs of its points are on different sides."""
PLAIN_SHARE = 0.85
"""A piece is plain if this share of it is of one colour."""
SHARED_COLOR_SHARE = 0.5
SQUARE_SHARE = 0.65
"""A piece has level and upright faces if this share of its normals are within about 25° of those."""
LEVEL_COSINE = 0.9
"""A surface faces upwards if its normal rises by more than this."""
UPRIGHT_RISE = 0.45
"""It is upright if its normal rises by less than this."""
SOLID_TOP_SHARE = 0.5
"""A top is solid if it covers more than this share of the footprint."""
RIM_BAND = 0.006
"""A rim is what lies within this distance of a piece's top, plus the tolerance."""
WALL_THICKNESS = 0.013
"""A container's wall is no thicker than this, plus the tolerance."""
FRINGE_PIXELS = 3
"""Noisy depth may take this many pixels of the background for a thing's own, which their colour gives away."""
MAX_STRIP_SHARE = 0.05
MIN_BLOCK_WIDTH = 0.012
"""A block is at least this wide where it shows best."""


@dataclass(frozen=True, eq=False)
class Piece:
    """This is a region of a frame, with the parts that have been joined to it.

    Attributes:
        parts: The regions within it that are parts with a name, such as a "handle" or a "cap".
    """

    frame: Frame
    region: ImageRegion
    parts: tuple[tuple[str, ImageRegion], ...] = ()

    def __len__(self) -> int:
        return len(self.region)

    def joined(self, others: Sequence["Piece"], part_name: str | None = None) -> "Piece":
        """Return one piece with this one and the others, each of which becomes a part if a name is given."""
        parts = list(self.parts)
        for other in others:
            parts += [(part_name, other.region)] if part_name else other.parts
        return Piece(self.frame, self.region.joined([other.region for other in others]), tuple(parts))

    @cached_property
    def tolerance(self) -> float:
        """Return how far apart two of its points may be measured that are really in one place."""
        return 0.001 + self.region.spacing + 2 * self.region.noise

    @cached_property
    def points(self) -> Array:
        """Return a sample of its points."""
        return self.region.points[self._sample]

    @cached_property
    def normals(self) -> Array:
        """Return the normals at `points`."""
        return self.region.normals[self._sample]

    @cached_property
    def low(self) -> Array:
        """Return the least x, y and z of its points."""
        return self._bounds(STRAY_SHARE)

    @cached_property
    def high(self) -> Array:
        """Return the greatest x, y and z of its points."""
        return self._bounds(1 - STRAY_SHARE)

    @cached_property
    def footprint(self) -> Array:
        """Return the corners of its footprint, anticlockwise."""
        points = self.region.points
        if len(points) > 2 * HULL_SAMPLES:
            points = np.concatenate([self.edge_points, points[spread_indices(len(points), HULL_SAMPLES)]])
        return footprint_of(points)

    @cached_property
    def edge_points(self) -> Array:
        """Return the points of its outermost pixels."""
        return np.asarray(self.region.points[self.region.is_at_edge])

    @cached_property
    def outline(self) -> Outline:
        """Return what borders on it."""
        return find_outline(self.frame, self.region)

    @cached_property
    def width(self) -> float:
        """Return the diameter of the largest disc that fits into it in the picture, in metres."""
        _, pixels_from_edge = self.region.innermost_pixel()
        return 2 * pixels_from_edge * self.region.spacing

    @cached_property
    def is_sheet(self) -> bool:
        """Return whether it faces much the same way everywhere."""
        convex_share, concave_share = self._turned_shares
        return convex_share + concave_share < MIN_TURNED_SHARE

    @cached_property
    def has_bulk(self) -> bool:
        """Return whether it bulges, as the outside of a solid does. A sheet does not, nor the inside of a bowl."""
        convex_share, concave_share = self._turned_shares
        return not self.is_sheet and convex_share > concave_share

    @cached_property
    def is_hollow(self) -> bool:
        """Return whether much of it is the inside of something."""
        _, concave_share = self._turned_shares
        return concave_share > MIN_TURNED_SHARE

    @cached_property
    def breadths(self) -> tuple[float, float]:
        """Return the shorter and the longer side of the least rectangle round its footprint."""
        _, sides, _ = cv2.minAreaRect(self.footprint)
        return min(sides), max(sides)

    @cached_property
    def round_shape(self) -> RoundShape | None:
        """Return its axis and radius, if it is round as seen from above."""
        return find_round_shape(self.footprint, self.points, self.normals, self.region.spacing, self.region.noise)

    @cached_property
    def has_solid_top(self) -> bool:
        """Return whether a level top covers most of its footprint."""
        top_area = self._level_area(2 * self.tolerance)
        is_wider_than_rim = top_area > min(MIN_BLOCK_WIDTH, self.breadths[1] / 2) * self.breadths[1]
        return bool(is_wider_than_rim and top_area > SOLID_TOP_SHARE * cv2.contourArea(self.footprint))

    @cached_property
    def top_points(self) -> Array:
        """Return exactly `SAMPLES` points that are spread over the band at its top."""
        points = self.region.points
        top = points[points[:, 2] > self.high[2] - RIM_BAND - self.tolerance]
        return np.asarray(top[spread_indices(len(top), SAMPLES)])

    @cached_property
    def has_rim(self) -> bool:
        """Return whether its top is a ring, an arc or a line, as a wall's is, and neither a plate nor a dome."""
        hull = footprint_of(self.top_points)
        _, sides, _ = cv2.minAreaRect(hull)
        is_line = min(sides) < WALL_THICKNESS + self.tolerance and max(sides) > 2.5 * min(sides)
        return is_line or self._level_area(RIM_BAND + self.tolerance, 0.6) < SOLID_TOP_SHARE * cv2.contourArea(hull)

    @cached_property
    def colors(self) -> Array:
        """Return the 4 x N `color_features` of `points`."""
        return color_features(self.frame.rgb[self.region.v[self._sample], self.region.u[self._sample]])

    @cached_property
    def color(self) -> Array:
        """Return its median `color_features`."""
        color: Array = np.sort(self.colors, axis=1)[:, self.colors.shape[1] // 2]
        return color

    @cached_property
    def is_plain(self) -> bool:
        """Return whether it is of one colour, apart from its shading."""
        return bool(is_same_tint(self.colors, self.color[:, None]).mean() >= PLAIN_SHARE)

    @cached_property
    def core(self) -> ImageRegion:
        """Return its region without the stray pixels at its edge, which would widen its box."""
        region = self.region
        is_kept = np.ones(len(region), bool)
        if self.high[2] - self.low[2] > 4 * self.tolerance and self.has_solid_top:
            # Pixels in the crease at its foot may be of what it stands on.
            is_at_foot = region.points[:, 2] < self.low[2] + self.tolerance
            is_kept &= ~(is_at_foot & (region.normals[:, 2] > UPRIGHT_RISE))
        is_level = self.normals[:, 2] > LEVEL_COSINE
        if self.is_block and not self.parts and is_level.any():
            # A strip that rises from its top, and has no top itself, is the side of what stands on it.
            is_above = region.points[:, 2] > self.points[is_level, 2].max() + self.tolerance
            if is_above.mean() < MAX_STRIP_SHARE:
                is_kept &= ~is_above
        if region.noise > NEGLIGIBLE_POINT_NOISE and self.is_plain:
            is_of_color = is_same_tint(color_features(self.frame.rgb[region.v, region.u]), self.color[:, None])
            is_kept &= is_of_color | (region.pixels_from_edge > FRINGE_PIXELS)
            is_kept &= region.normals.any(axis=1)
        return region.select(is_kept) if is_kept.mean() > 0.5 else region

    @cached_property
    def is_block(self) -> bool:
        """Return whether it looks like a toy block, or the face of one: plain, with level and upright faces."""
        rises = abs(self.normals[:, 2])
        is_square = ((rises < UPRIGHT_RISE) | (rises > LEVEL_COSINE)).mean() > SQUARE_SHARE
        is_solid = self.has_bulk or self.is_sheet
        return bool(is_square and is_solid and self.is_plain and self.width >= MIN_BLOCK_WIDTH)

    def shares_colors(self, other: "Piece") -> bool:
        """Return whether much of each has colours that the other has too."""
        is_shared = is_same_color(self.colors[:, ::2, None], other.colors[:, None, ::2])
        return bool(min(is_shared.any(axis=0).mean(), is_shared.any(axis=1).mean()) > SHARED_COLOR_SHARE)

    def covers(self, points: Array) -> Array:
        """Return whether each of some points would be seen at one of its pixels."""
        mask, (rows, columns) = self.region.mask(self.frame, margin=1)
        u, v, _ = np.moveaxis(np.rint(self.frame.project(points)).astype(np.intp), -1, 0)
        height, width = mask.shape
        return np.asarray(mask[(v - rows.start).clip(0, height - 1), (u - columns.start).clip(0, width - 1)] > 0)

    def seam_share(self, other: "Piece") -> float:
        """Return the share of its outline that touches the other's."""
        if other not in self._seam_shares:
            self._seam_shares[other] = self.touching_share(other, TOUCHING_GAP + 2 * self.tolerance)
        return self._seam_shares[other]

    def touching_share(self, other: "Piece", gap: float) -> float:
        """Return the share of its outline that lies within `gap` of the other's."""
        own_points = _within_bounds(self.edge_points, other.low - 2 * gap, other.high + 2 * gap)
        other_points = _within_bounds(other.edge_points, self.low - 2 * gap, self.high + 2 * gap)
        if not len(own_points) or not len(other_points):
            return 0.0
        own_sample = subsample(own_points, OUTLINE_SAMPLES // 3)
        other_sample = subsample(other_points, OUTLINE_SAMPLES)
        squared = (other_sample**2).sum(axis=1) - 2 * own_sample @ other_sample.T
        is_near = squared.min(axis=1) + (own_sample**2).sum(axis=1) < gap**2
        return float(is_near.mean() * len(own_points) / len(self.edge_points))

    @cached_property
    def _seam_shares(self) -> "WeakKeyDictionary[Piece, float]":
        # Several rules ask for the same seam. The keys are weak, so that a piece does not keep another in memory.
        return WeakKeyDictionary()

    @cached_property
    def _sample(self) -> Array:
        return spread_indices(len(self), SAMPLES) if len(self) > SAMPLES else np.arange(len(self))

    def _level_area(self, band: float, min_rise: float = LEVEL_COSINE) -> float:
        """Return the area, as seen from above, of what faces upwards within `band` of its top."""
        is_top = (self.normals[:, 2] > min_rise) & (self.points[:, 2] > self.high[2] - band)
        rays = self.points[is_top] - self.frame.pose.position
        # A pixel covers more of a level surface the more slanted the view of it is.
        pixel_areas = self.region.spacing**2 * np.linalg.norm(rays, axis=1) / (abs(rays[:, 2]) + 1e-3)
        return float(pixel_areas.sum() * len(self) / len(self.points))

    @cached_property
    def _turned_shares(self) -> tuple[float, float]:
        """Return the shares of the pairs of points that are on different sides of a bulge, and of a hollow."""
        has_normal = self.normals.any(axis=1)
        normals = self.normals[has_normal]
        if len(normals) < 2:
            return 0.0, 0.0
        is_turned = normals @ normals.T < TURNED_COSINE
        # Entry (i, j) is how far point j lies in front of the plane that touches the surface at point i.
        ahead = normals @ self.points[has_normal].T
        ahead -= ahead.diagonal().copy()[:, None]
        is_convex = ahead + ahead.T < 0
        return float((is_turned & is_convex).mean()), float((is_turned & ~is_convex).mean())

    def _bounds(self, share: float) -> Array:
        if self.region.noise <= NEGLIGIBLE_POINT_NOISE:
            share = round(share)
        return np.array([quantile(coordinates, share) for coordinates in self.region.points.T])


def spread_indices(length: int, count: int) -> Array:
    """Return `count` indices from all over a length. An even stride might fall into step with a picture's rows."""
    golden_fraction = 0.6180339887
    return (np.arange(count) * golden_fraction % 1 * length).astype(np.intp)


def footprint_of(points: Array) -> Array:
    """Return the corners of the convex hull of points as seen from above, anticlockwise."""
    return np.asarray(cv2.convexHull(points[:, :2].astype(np.float32))[:, 0])


def depth_within(footprint: Array, points: Array) -> Array:
    """Return how far each point lies inside a footprint, as seen from above. It is negative outside."""
    if len(footprint) < 3:
        return np.asarray(-np.linalg.norm(points[:, :2] - footprint.mean(axis=0), axis=1))
    edges = np.roll(footprint, -1, axis=0) - footprint
    inwards = edges[:, ::-1] * (-1, 1) / (np.linalg.norm(edges, axis=1, keepdims=True) + 1e-12)
    return np.asarray((points[:, :2] @ inwards.T - (footprint * inwards).sum(axis=1)).min(axis=1))


def _within_bounds(points: Array, low: Array, high: Array) -> Array:
    return np.asarray(points[((points > low) & (points < high)).all(axis=1)])
