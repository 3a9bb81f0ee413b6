"""Segmenting what a pixel or a box points at."""

import cv2
import numpy as np

from capgym.primitives.vision.colors import alike, tints
from capgym.primitives.vision.regions import ImageRegion, label_regions
from capgym.primitives.vision.segmentation import Segmentation
from capgym.robots.camera import Window
from capgym.robots.pose import Array

MOSTLY = 0.6
"""The share of a thing that must lie inside a box for the box to mean it."""
BACKGROUND = 0.3
"""The share of the picture over which a mask is taken for the table or the room."""


def mask_at(survey: Segmentation, u: float, v: float) -> Array:
    if found := survey.object_at(u, v, slack=1.5):
        return _mask(survey, found.part)
    labels = _labels(survey)
    column, row = round(u), round(v)
    colors, region = tints(survey.frame.rgb), labels == labels[row, column]
    similar = alike(colors, colors[:, row, column, None, None])
    # A lens blurs edges, and through them a mark's region leaks into all the table.
    if labels[row, column] and not (region.mean() > BACKGROUND and similar[region].mean() < 1 - MOSTLY):
        return _closed(region)
    # Then, or with no depth there, colour alone has to do.
    patches = cv2.connectedComponents(similar.astype(np.uint8))[1]
    mask: Array = patches == patches[row, column]
    return mask


def mask_in_box(survey: Segmentation, window: Window) -> Array:
    """The largest object that lies mostly in the window; else the largest such region; else its commonest."""
    masks = [_mask(survey, found.part) for found in survey.objects]
    if enclosed := [mask for mask in masks if np.count_nonzero(mask[window]) > MOSTLY * np.count_nonzero(mask)]:
        return max(enclosed, key=np.count_nonzero)
    labels = _labels(survey)
    totals = np.bincount(labels.ravel())
    within = np.bincount(labels[window].ravel(), minlength=len(totals))
    within[0] = 0
    mostly = np.where(within > MOSTLY * totals, within, 0)
    if mostly.max() > 0.05 * labels[window].size:
        return _closed(labels == mostly.argmax())
    mask = np.zeros(labels.shape, bool)
    mask[window] = labels[window] == within.argmax()
    return mask


def _labels(survey: Segmentation) -> Array:
    return label_regions(survey.frame, np.isfinite(survey.frame.depth), survey.support.noise)


def _mask(survey: Segmentation, part: ImageRegion) -> Array:
    mask = np.zeros(survey.frame.depth.shape, bool)
    mask[part.v, part.u] = True
    return _closed(mask) if survey.support.noise > 1e-5 else mask


def _closed(mask: Array) -> Array:
    """With the specks filled in where the camera gave no depth."""
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)).view(bool)
