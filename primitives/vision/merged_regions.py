"""This module joins up the regions of a picture that belong to one object.

Cutting at every change of colour and jump in depth breaks an object into fragments: a label, strips of a side that is
seen edge on, a carton's seam, the outside of a bowl, or the far end of a top that something lies across. Each rule here
recognises one of those, and gives it back to the larger region. Lengths are in metres. A region's `spacing` is the
width that one pixel covers there, and its `noise` is the standard deviation of a point's error. A box is turned only
about the vertical z axis, so `low[2]` and `high[2]` are the heights of its bottom and its top. `visibility` says of a
point that it is `EMPTY` if the camera sees past it, and `HIDDEN` if something is in front of it.
"""

import numpy as np

from capgym.errors import InputError
from capgym.primitives.shape_fits import fit_circle, subsample
from capgym.primitives.vision.bounding_boxes import BoundingBox, BoxedRegion, visible_box
from capgym.primitives.vision.regions import EMPTY, HIDDEN, ImageRegion, region_color, visibility
from capgym.robots.camera import Frame

SURFACE_MARGIN = 0.003
"""A point is on a face of a box if it lies this near to it, or farther by twice the points' noise."""
PATCH_SHARE = 0.8
"""A flat fragment is a patch on a larger object if more than this share of its points lie within that object's box."""
SLIVER_PIXELS = 2.0
"""A region is a sliver if none of its pixels is this many pixels from its edge."""
HEIGHT_TOLERANCE = 0.006
"""Two heights that differ by less than this count as the same."""
RIM_MARGIN = 0.03
"""The middle of a bowl's outer wall lies within this distance of the box around its inside."""
MIN_RIM_POINTS = 20
MAX_RIM_POINTS = 100
MAX_RIM_ERROR = 0.003
"""The tops of two regions form one rim if a circle fits them with less than this RMS error."""
SAMPLES_BETWEEN_TOPS = 40
SCRAP_RATIO = 4
"""A region may be a scrap of another that has more than this many times its pixels."""


def merge_fragments(frame: Frame, regions: list[ImageRegion]) -> list[BoxedRegion]:
    """Join each region that has no bulk of its own to the larger one that it belongs to, and fit boxes to the rest."""
    objects: list[BoxedRegion] = []
    for region in sorted(regions, key=len, reverse=True):
        smaller = BoxedRegion(region, visible_box(region, frame.pose.position))
        if not _join_to_larger(frame, smaller, objects):
            objects.append(smaller)
    return objects


def is_scrap(region: ImageRegion, objects: list[BoxedRegion]) -> bool:
    """Return whether the region lies on the faces of a much larger object's box, and so is only a scrap of that."""
    margin = _surface_margin(region)
    for larger in objects:
        if len(larger.region) <= SCRAP_RATIO * len(region):
            continue
        # What lies deeper inside the box is a separate object, in a container.
        if larger.box.contains(region.points, margin).all() and not larger.box.contains(region.points, -margin).any():
            return True
    return False


def _surface_margin(region: ImageRegion) -> float:
    return SURFACE_MARGIN + 2 * region.noise


def _join_to_larger(frame: Frame, fragment: BoxedRegion, objects: list[BoxedRegion]) -> bool:
    """Join the fragment, in place, to the first of the objects that it belongs to. Return whether there was one."""
    region = fragment.region
    margin = _surface_margin(region)
    _, pixels_from_edge = region.innermost_pixel()
    is_sliver = pixels_from_edge < SLIVER_PIXELS
    is_flat = is_sliver or fragment.box.size.min() < margin + region.spacing
    for index, larger in enumerate(objects):
        is_patch = is_flat and larger.box.contains(region.points, margin).mean() > PATCH_SHARE
        if is_patch or (is_sliver and _is_strip_of_side(frame, larger, region)):
            # These add nothing to the object's extent, so it keeps its box.
            objects[index] = BoxedRegion(larger.region.joined(region), larger.box)
            return True
        if (
            (is_flat and _is_seam(larger.box, fragment))
            or _shares_rim(larger, fragment)
            or _is_far_end_of_top(frame, larger, fragment)
        ):
            joined = larger.region.joined(region)
            objects[index] = BoxedRegion(joined, visible_box(joined, frame.pose.position))
            return True
    return False


def _is_strip_of_side(frame: Frame, larger: BoxedRegion, sliver: ImageRegion) -> bool:
    """Return whether a sliver is a strip of the larger object's side.

    A side that is seen almost edge on falls apart into strips, each a jump in depth from the last.
    """
    is_adjacent = larger.region.pixel_distance(sliver.u.mean(), sliver.v.mean()) < 3 * SLIVER_PIXELS
    if not is_adjacent or region_color(frame, sliver) != region_color(frame, larger.region):
        return False
    return bool(larger.box.contains(sliver.points, margin=larger.box.size.max()).all())


def _is_seam(larger_box: BoundingBox, fin: BoxedRegion) -> bool:
    """Return whether a flat fragment stands upright on a top that is not flat, as a carton's seam does.

    No separate object could stand there by itself.
    """
    fin_height = fin.box.size[2]
    is_upright = fin_height > fin.box.size[:2].min()
    starts_at_top = abs(fin.box.low[2] - larger_box.high[2]) < HEIGHT_TOLERANCE
    if not is_upright or not starts_at_top or larger_box.has_flat_top:
        return False
    return bool(larger_box.contains(fin.region.points, margin=fin_height + HEIGHT_TOLERANCE).all())


def _shares_rim(larger: BoxedRegion, wall: BoxedRegion) -> bool:
    """Return whether both end in one circle, as a bowl's inside and outside do, which may differ in colour."""
    rim_height = wall.box.high[2]
    if abs(rim_height - larger.box.high[2]) > HEIGHT_TOLERANCE:
        return False
    if not larger.box.contains(wall.box.centre[None], RIM_MARGIN)[0]:
        return False
    inner_points = larger.region.points
    outer_points = wall.region.points
    inner_rim = subsample(inner_points[inner_points[:, 2] > rim_height - HEIGHT_TOLERANCE], MAX_RIM_POINTS)
    outer_rim = subsample(outer_points[outer_points[:, 2] > rim_height - HEIGHT_TOLERANCE], MAX_RIM_POINTS)
    if min(len(inner_rim), len(outer_rim)) < MIN_RIM_POINTS:
        return False
    flattened_rim = np.concatenate([inner_rim, outer_rim]) * (1, 1, 0)
    try:
        _, _, radius, error = fit_circle(flattened_rim)
    except InputError:
        # The two tops lie on one line, as the fronts of two boxes do.
        return False
    # A huge circle would fit any nearly straight edge, so the radius must be less than the rim's extent.
    return bool(error < MAX_RIM_ERROR and radius < np.ptp(outer_rim, axis=0).max())


def _is_far_end_of_top(frame: Frame, larger: BoxedRegion, patch: BoxedRegion) -> bool:
    """Return whether the patch is the larger object's top, showing again beyond something that lies across it."""
    top_height = larger.box.high[2]
    is_mostly_top = (patch.region.points[:, 2] > top_height - HEIGHT_TOLERANCE).mean() > 0.5
    if not is_mostly_top or patch.box.high[2] > top_height + HEIGHT_TOLERANCE:
        return False
    if region_color(frame, patch.region) != region_color(frame, larger.region):
        return False
    # The top between the two has to be hidden somewhere, and the camera must see through it nowhere.
    points_between = np.linspace(larger.box.centre, patch.box.centre, SAMPLES_BETWEEN_TOPS)
    points_between[:, 2] = min(patch.box.high[2], top_height)
    answers = visibility(frame, points_between, larger.region)
    return HIDDEN in answers and EMPTY not in answers
