"""This module fits a level box to an object's visible points, and then extends it over what the camera cannot see.

A level box is turned only about z. What is hidden is inferred from how things stand: an object reaches down to the
table or to the object beneath it, and one whose top is covered is as deep as it is wide. Neither is assumed where the
camera sees through that space, which `visibility` calls `EMPTY`.

A region is a set of pixels with their points. Its `spacing` is the width that one pixel covers there, and its `noise`
is the standard deviation of a point's error. Lengths are in metres.
"""

from dataclasses import dataclass

import numpy as np

from capgym.primitives.shape_fits import footprint_yaw
from capgym.primitives.vision.regions import EMPTY, MIN_REGION_PIXELS, NEGLIGIBLE_POINT_NOISE, ImageRegion, visibility
from capgym.primitives.vision.round_shapes import RoundShape
from capgym.primitives.vision.support import SupportPlane, median, quantile
from capgym.primitives.vision.tops import find_top
from capgym.robots.camera import Frame
from capgym.robots.pose import Array, about_z, to_matrix, unit

MAX_RESTING_GAP = 0.015
"""An object may rest on another across a gap this tall, since its overhang can hide that much of the one beneath."""
MAX_OVERLAP = 0.006
"""The boxes of two objects that only touch may be measured to overlap by this much."""
MIN_FLOATING_HEIGHT = 0.03
"""An object whose lowest visible point is nearer than this to the table is always taken to stand on it."""
LEDGE_REACH = 0.02
"""What an object stands on is looked for within this distance of its box."""
LEDGE_COSINE = 0.95
"""A surface can be stood on if its normal rises by more than this."""
MIN_CAMERA_HEIGHT = 0.015
"""A camera has to be this far above a flat top for its rays to be intersected with it."""
STRAY_SHARE = 0.01
"""This share of a noisy region's points may lie outside its box along each axis."""
MIN_SIDE_SHARE = 0.12
"""A side of an object is in view if more than this share of its points lie on it."""
SIDE_SIGMAS = 7
"""The points of one side scatter over this many standard deviations of the noise."""
SIDE_QUANTILE = 0.6
"""A side is placed at this quantile of its points, which are ordered from the object's inside to its outside."""

# Space is tested for being empty at these numbers of points.
SAMPLES_BENEATH = 8
SAMPLES_IN_DEPTH = 40
SAMPLES_IN_WIDTH = 9


@dataclass(eq=False)
class BoundingBox:
    """This is a level box around an object. Its axes are those of the base frame, turned by `yaw` radians about z.

    Attributes:
        low: Its smallest coordinates along those axes, measured from the base frame's origin.
        high: Its largest coordinates.
        has_flat_top: Whether the object was seen to have a flat top.
        is_round: Whether the box is that of a circle round an upright axis.
        stands: Whether the object stands on something, as far as the camera can tell.
    """

    yaw: float
    low: Array
    high: Array
    has_flat_top: bool
    is_round: bool = False
    stands: bool = True

    @property
    def rotation(self) -> Array:
        """Return the matrix whose columns are the box's axes in the base frame."""
        return to_matrix(about_z(self.yaw))

    @property
    def centre(self) -> Array:
        """Return the box's centre in the base frame."""
        centre: Array = self.rotation @ (self.low + self.high) / 2
        return centre

    @property
    def size(self) -> Array:
        """Return the lengths of the box's sides, with its height last."""
        size: Array = self.high - self.low
        return size

    def contains(self, points: Array, margin: float) -> Array:
        """Return for each base-frame point whether it is inside the box, grown by `margin` (or shrunk, if negative)."""
        local = points @ self.rotation
        return np.asarray(((local > self.low - margin) & (local < self.high + margin)).all(axis=1))


@dataclass(frozen=True, eq=False)
class BoxedRegion:
    """This is a region of the picture together with the box that has been fitted to it."""

    region: ImageRegion
    box: BoundingBox


def visible_box(region: ImageRegion, viewpoint: Array | None) -> BoundingBox:
    """Return the box around the region's points, allowing for their noise.

    `viewpoint` is the camera's position, or None if the points are from several cameras.
    """
    # `on_top` is the mask of the points on a flat top, or None if the top is not flat.
    top_height, on_top = find_top(region)
    points = region.points
    is_noisy = region.noise > NEGLIGIBLE_POINT_NOISE
    if is_noisy and on_top is not None and viewpoint is not None and viewpoint[2] > top_height + MIN_CAMERA_HEIGHT:
        # A pixel's direction is exact, so where its ray meets a flat top is free of the depth's noise.
        rays = points[on_top] - viewpoint
        points = points.copy()
        points[on_top] = viewpoint + rays * ((top_height - viewpoint[2]) / rays[:, 2:])

    yaw = footprint_yaw(points)
    rotation = to_matrix(about_z(yaw))
    local = points @ rotation
    low = local.min(axis=0)
    high = local.max(axis=0)
    if is_noisy:
        # These lie lower than noise could put a point of the top.
        side_points = local[local[:, 2] < top_height - 4 * region.noise]
        low[2] = quantile(local[:, 2], STRAY_SHARE)
        # Noise lies along the rays, so across the view a bound is nearly exact.
        view_direction = np.ones(2)
        if viewpoint is not None:
            view_direction = unit(points[0] - viewpoint)[:2] @ rotation[:2, :2]
        for axis, noise in enumerate(abs(view_direction) * region.noise):
            low[axis] = -_noisy_upper_bound(-local[:, axis], -side_points[:, axis], noise)
            high[axis] = _noisy_upper_bound(local[:, axis], side_points[:, axis], noise)
    high[2] = top_height
    return BoundingBox(yaw, low, high, has_flat_top=on_top is not None)


def _noisy_upper_bound(coordinates: Array, side_coordinates: Array, noise: float) -> float:
    """Return where an object ends along one axis, from the coordinates of all its points and of those below its top.

    If a side is in view at that end, its points scatter evenly about the true bound, and the outermost lie beyond it.
    """
    outermost = quantile(coordinates, 1 - STRAY_SHARE / 2)
    on_this_side = side_coordinates[side_coordinates > outermost - SIDE_SIGMAS * noise]
    if len(on_this_side) > MIN_SIDE_SHARE * len(coordinates):
        return quantile(on_this_side, SIDE_QUANTILE)
    return outermost


def round_box(box: BoundingBox, shape: RoundShape) -> BoundingBox:
    """Return a box of the same heights round a circle. It leaves out a handle, and takes in what does not show."""
    low = np.append(shape.axis - shape.radius, box.low[2])
    high = np.append(shape.axis + shape.radius, box.high[2])
    return BoundingBox(0.0, low, high, box.has_flat_top, is_round=True)


def extend_over_hidden_parts(frame: Frame, objects: list[BoxedRegion], ground: SupportPlane) -> None:
    """Extend each box, in place, down to what it stands on, and complete those that have something on them.

    A box that is seen to be in mid-air is not extended down. `ground` is the plane of the table or the floor.
    """
    lowest_first = sorted(objects, key=lambda boxed: boxed.box.high[2])
    for index, upper in enumerate(lowest_first):
        beneath = [lower for lower in lowest_first[:index] if _rests_on(upper.box, lower.box)]
        if beneath:
            lower = max(beneath, key=lambda boxed: len(boxed.region))
            if not lower.box.has_flat_top:
                # Its top does not show, so it reaches up to within half a pixel of what stands on it.
                lower.box.high[2] = max(lower.box.high[2], upper.box.low[2] - upper.region.spacing / 2)
            if not lower.box.is_round:
                _extend_away_from_camera(frame, lower)
            upper.box.low[2] = lower.box.high[2]
            continue
        ground_height = ground.z_at(*upper.box.centre[:2])
        ledge_height = _ledge_beneath(upper, objects)
        floor_height = ground_height if ledge_height is None else max(ledge_height, ground_height)
        if _is_in_mid_air(frame, upper, floor_height):
            upper.box.stands = False
        else:
            upper.box.low[2] = floor_height


def _ledge_beneath(upper: BoxedRegion, objects: list[BoxedRegion]) -> float | None:
    """Return the height of another object's level surface round this one's foot, such as a shelf or a bin's floor."""
    box = upper.box
    heights = [np.empty(0)]
    for other in objects:
        if other is upper or other.box.low[2] > box.low[2] or not other.box.contains(box.centre[None], LEDGE_REACH)[0]:
            continue
        points = other.region.points[other.region.normals[:, 2] > LEDGE_COSINE]
        points = points[points[:, 2] < box.low[2] + MAX_OVERLAP]
        is_near = box.contains(points * (1, 1, 0) + (0, 0, box.centre[2]), LEDGE_REACH)
        heights.append(points[is_near, 2])
    all_heights = np.concatenate(heights)
    if len(all_heights) < MIN_REGION_PIXELS:
        return None
    highest = quantile(all_heights, 0.9)
    return median(all_heights[all_heights > highest - MAX_OVERLAP])


def _is_in_mid_air(frame: Frame, boxed: BoxedRegion, floor_height: float) -> bool:
    """Return whether the camera sees through the space under the object, as it does under one that is carried."""
    bottom = boxed.box.low[2]
    if bottom - floor_height < MIN_FLOATING_HEIGHT:
        return False
    x, y, _ = boxed.box.centre
    points_beneath = np.linspace((x, y, floor_height + MAX_RESTING_GAP), (x, y, bottom), SAMPLES_BENEATH)
    return EMPTY in visibility(frame, points_beneath, boxed.region)


def _rests_on(upper: BoundingBox, lower: BoundingBox) -> bool:
    """Return whether the upper box begins about where the lower one ends, and their footprints overlap."""
    if not -MAX_OVERLAP < upper.low[2] - lower.high[2] < MAX_RESTING_GAP:
        return False
    # These are along the lower box's x and y axes.
    centre_offsets = abs(upper.centre @ lower.rotation - (lower.low + lower.high) / 2)[:2]
    upper_size = abs(lower.rotation.T @ upper.rotation) @ upper.size
    touching_offsets = (upper_size + lower.size)[:2] / 2
    if lower.has_flat_top and min(lower.size[:2]) > 2 * MAX_OVERLAP:
        return bool((centre_offsets < touching_offsets - MAX_OVERLAP).all())
    # Of a covered object only the near side may show, so the footprints need only meet.
    return bool((centre_offsets < touching_offsets + MAX_OVERLAP).all())


def _extend_away_from_camera(frame: Frame, covered: BoxedRegion) -> None:
    """Make a covered object's box as deep as it is wide, in place, or only as deep as the camera does not see through.

    With its top hidden, there is no measuring how far the object reaches away from the camera.
    """
    box = covered.box
    region = covered.region
    view_direction = ((box.centre - frame.pose.position) @ box.rotation)[:2]
    depth_axis = int(abs(view_direction).argmax())
    width_axis = 1 - depth_axis
    missing_depth = box.size[width_axis] - box.size[depth_axis]
    if missing_depth <= 0:
        return
    if view_direction[depth_axis] > 0:
        far_bounds = box.high
        away = 1.0
    else:
        far_bounds = box.low
        away = -1.0

    # Lay rows of points over where the rest of the top would be, and stop short of the first that shows to be empty.
    extensions = np.linspace(0, missing_depth, SAMPLES_IN_DEPTH)
    inset = 2 * region.spacing + 2 * region.noise
    samples = np.empty((SAMPLES_IN_DEPTH, SAMPLES_IN_WIDTH, 3))
    samples[..., depth_axis] = (far_bounds[depth_axis] + away * extensions)[:, None]
    samples[..., width_axis] = np.linspace(box.low[width_axis] + inset, box.high[width_axis] - inset, SAMPLES_IN_WIDTH)
    samples[..., 2] = box.high[2] - region.noise
    is_row_empty = (visibility(frame, samples @ box.rotation.T, region) == EMPTY).any(axis=1)
    extension = missing_depth
    if is_row_empty.any():
        extension = max(extensions[is_row_empty.argmax()] - region.spacing, 0.0)
    far_bounds[depth_axis] += away * extension
