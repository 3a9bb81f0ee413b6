"""This module segments what a pixel or a box points at, by depth and colour, for `segment` when it has no model.

`segment` is the function by which a model's code asks for a mask. A detected object is preferred. Failing that, it
takes a region of the whole picture: connected pixels of one colour with no jump in depth, such as a flat mark. Each
mask is a boolean image of the frame's size. A pixel (u, v) is a column and a row, and a window is a box's slices of
rows and columns.
"""

import cv2
import numpy as np

from capgym.primitives.vision.colors import color_features, is_same_color
from capgym.primitives.vision.patches import connected_pixels
from capgym.primitives.vision.regions import ImageRegion
from capgym.primitives.vision.segmentation import Segmentation
from capgym.primitives.vision.support import NEGLIGIBLE_NOISE
from capgym.primitives.vision.surfaces import JUMP_PIXEL_WIDTHS, NEIGHBOURS
from capgym.robots.camera import Window
from capgym.robots.pose import Array

PIXEL_SLACK = 1.5
"""A pixel picks a detected object if it lies within this many pixels of that object."""
MAJORITY_SHARE = 0.6
"""This share counts as "most". A box picks a whole object or region only if most of that lies inside the box."""
MIN_BOX_SHARE = 0.05
"""A region has to fill more than this share of a box for the box to pick it."""
JUMP_SIGMAS = 4.0
"""A jump in raw depth has to exceed this many standard deviations of its noise."""
BACKGROUND_SHARE = 0.3
"""A mask that covers more than this share of the picture is taken for the table or the room."""


def mask_at(segmentation: Segmentation, u: float, v: float) -> Array:
    """Return the mask of the object at a pixel, or else of the region there, or else of the patch of its colour."""
    detection = segmentation.object_at(u, v, slack=PIXEL_SLACK)
    if detection:
        return _object_mask(segmentation, detection.region)
    column = round(u)
    row = round(v)
    labels = _label_whole_frame(segmentation)
    colors = color_features(segmentation.frame.rgb)
    has_same_color = is_same_color(colors, colors[:, row, column, None, None])
    has_depth = labels[row, column] != 0
    if has_depth:
        region = labels == labels[row, column]
        # A lens blurs edges, and through them a mark's region can leak into all the table.
        has_leaked = region.mean() > BACKGROUND_SHARE and has_same_color[region].mean() < 1 - MAJORITY_SHARE
        if not has_leaked:
            return _fill_specks(region)
    # The pixel has no depth, or its region has leaked, so only its colour is used.
    _, patch_labels = cv2.connectedComponents(has_same_color.astype(np.uint8))
    mask: Array = patch_labels == patch_labels[row, column]
    return mask


def mask_in_box(segmentation: Segmentation, window: Window) -> Array:
    """Return the mask of the largest object that lies mostly in the window, or else of the largest such region.

    If there is neither, return the part of the window that its commonest region covers.
    """
    enclosed_masks = []
    for detection in segmentation.objects:
        mask = _object_mask(segmentation, detection.region)
        if np.count_nonzero(mask[window]) > MAJORITY_SHARE * np.count_nonzero(mask):
            enclosed_masks.append(mask)
    if enclosed_masks:
        return max(enclosed_masks, key=np.count_nonzero)

    # These counts of pixels are indexed by a region's label. The label 0 is for the pixels that have no depth.
    labels = _label_whole_frame(segmentation)
    total_counts = np.bincount(labels.ravel())
    window_counts = np.bincount(labels[window].ravel(), minlength=len(total_counts))
    window_counts[0] = 0
    enclosed_counts = np.where(window_counts > MAJORITY_SHARE * total_counts, window_counts, 0)
    if enclosed_counts.max() > MIN_BOX_SHARE * labels[window].size:
        return _fill_specks(labels == enclosed_counts.argmax())
    mask = np.zeros(labels.shape, bool)
    mask[window] = labels[window] == window_counts.argmax()
    return mask


def _label_whole_frame(segmentation: Segmentation) -> Array:
    """Return the number of each pixel's region, or 0 where the depth is unknown."""
    frame = segmentation.frame
    depth = frame.depth
    colors = color_features(frame.rgb)
    jump = depth * (JUMP_PIXEL_WIDTHS / frame.intrinsics.fx + JUMP_SIGMAS * segmentation.support.noise * depth)
    across, down = (
        (abs(depth[first] - depth[second]) < jump[first]) & is_same_color(colors[first], colors[second])
        for first, second in NEIGHBOURS
    )
    return connected_pixels(np.isfinite(depth), (across, down))


def _object_mask(segmentation: Segmentation, region: ImageRegion) -> Array:
    """Return the mask of a detected object's region."""
    mask = np.zeros(segmentation.frame.depth.shape, bool)
    mask[region.v, region.u] = True
    # This is the camera's depth noise, as measured on the table.
    if segmentation.support.noise > NEGLIGIBLE_NOISE:
        return _fill_specks(mask)
    return mask


def _fill_specks(mask: Array) -> Array:
    """Return the mask with its small holes closed, which are where the camera gave no depth."""
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)).view(bool)
