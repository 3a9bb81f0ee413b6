"""This module measures the surface that a window of a depth image shows: its normals, its jumps and its creases.

Solid things are mostly convex, and where two of them touch, the surface bends inwards. So a concave crease, like a jump
in depth, is a sign that one object ends and another begins. Distances are often given here in pixel widths, where one
is what a pixel covers at that depth.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from capgym.primitives.vision.depth_cleaning import CleanDepth, bend_reach
from capgym.robots.camera import Window
from capgym.robots.pose import Array

JUMP_PIXEL_WIDTHS = 6.0
"""A step in depth of this many pixel widths is an edge, and not a surface that is seen at a slant."""
KINK_PIXEL_WIDTHS = 2.0
"""So is a step that is this much larger than the steps on both sides of it."""
JUMP_SIGMAS = 2.0
"""With noisy depth, an edge's step has to be larger still, by this many standard deviations of the noise."""
WELL_FACING = 0.55
"""Noisy depth is fully trusted on a surface if the cosine between its normal and the view is at least this."""

NEIGHBOURS = ((np.s_[..., :-1], np.s_[..., 1:]), (np.s_[..., :-1, :], np.s_[..., 1:, :]))
"""These slices of an image pair each pixel with the one to its right, and then with the one below it."""


@dataclass(frozen=True, eq=False)
class Surface:
    """This is the surface in a window of the picture. Each array has the window's rows and columns as its last axes.

    Attributes:
        mask: The pixels that are looked at.
        points: Three planes with their x, y and z in the base frame.
        normals: Three planes with their unit normals, which face the camera.
        links: For each entry of `NEIGHBOURS`, whether the two pixels are on one surface, with no jump between them.
        concavity: About how many radians the surface bends inwards at each pixel, across the way that it bends most.
        depth: The mean depth, in metres.
    """

    window: Window
    mask: Array
    points: Array
    normals: Array
    links: tuple[Array, Array]
    concavity: Array
    depth: float


def measure_surface(clean: CleanDepth, mask: Array, window: Window) -> Surface:
    """Measure the surface at the pixels of `mask`, which is of the window's size and must not be empty."""
    frame = clean.frame
    depth = np.where(mask, frame.depth[window], np.nan)
    points = np.stack([np.where(mask, frame.distances_along(axis, window), 0) for axis in np.eye(3)])
    across = _find_links(depth, clean)
    down = _find_links(depth.T, clean).T
    normals = _normals(points, (across, down))
    concavity = _concavity(points, normals, (across, down), bend_reach(clean.blur))
    if clean.blur:
        concavity *= _trust(points - frame.pose.position[:, None, None].astype(np.float32), normals, clean.blur)
    return Surface(window, mask, points, normals, (across, down), concavity, float(depth[mask].mean()))


def _find_links(depth: Array, clean: CleanDepth) -> Array:
    """Return whether each pixel is on one surface with the pixel to its right."""
    steps = np.diff(depth, axis=1)
    pixel_widths = depth[:, 1:] / clean.frame.intrinsics.fx
    allowance = JUMP_SIGMAS * clean.noise * depth[:, 1:] ** 2
    padded = np.pad(steps, ((0, 0), (1, 1)), constant_values=np.nan)
    # On a steep surface a large step has another like it beside it.
    kinks = np.fmin(abs(steps - padded[:, :-2]), abs(steps - padded[:, 2:]))
    is_kink = np.minimum(kinks, abs(steps)) > KINK_PIXEL_WIDTHS * pixel_widths + allowance
    links: Array = (abs(steps) < JUMP_PIXEL_WIDTHS * pixel_widths + allowance) & ~is_kink
    return links


def _normals(points: Array, links: tuple[Array, Array]) -> Array:
    """Return each pixel's unit normal, from its linked neighbours alone. With too few of those, it is zero."""
    tangents = []
    for is_linked, (first, second) in zip(links, NEIGHBOURS, strict=True):
        steps = (points[second] - points[first]) * is_linked
        tangent = np.zeros_like(points)
        tangent[first] += steps
        tangent[second] += steps
        tangents.append(tangent)
    (right_x, right_y, right_z), (down_x, down_y, down_z) = tangents
    normals = np.stack(
        [down_y * right_z - down_z * right_y, down_z * right_x - down_x * right_z, down_x * right_y - down_y * right_x]
    )
    normals /= np.sqrt((normals * normals).sum(axis=0)) + 1e-20
    return normals


def _trust(rays: Array, normals: Array, blur: float) -> Array:
    """Return how far a bend may be trusted, from 0 to 1. A real camera makes stairs of a face that is edge on."""
    facing = -(rays * normals).sum(axis=0) / np.sqrt((rays * rays).sum(axis=0))
    side = 2 * bend_reach(blur) + 1
    trust: Array = cv2.blur(facing, (side, side)) / (cv2.blur((facing > 0).astype(np.float32), (side, side)) + 1e-6)
    return (trust / WELL_FACING).clip(0, 1)


def _concavity(points: Array, normals: Array, links: tuple[Array, Array], reach: int) -> Array:
    """Return how much the normals at `reach` pixels to each side of a pixel lean towards each other, at most."""
    has_normal: Array = np.asarray(normals.any(axis=0))
    concavity = np.zeros(has_normal.shape, np.float32)
    span = 2 * reach
    spans = (
        (np.s_[..., :-span], np.s_[..., reach:-reach], np.s_[..., span:], np.ones((1, span), np.uint8)),
        (np.s_[..., :-span, :], np.s_[..., reach:-reach, :], np.s_[..., span:, :], np.ones((span, 1), np.uint8)),
    )
    for is_linked, (first, middle, last, kernel), (before, _) in zip(links, spans, NEIGHBOURS, strict=True):
        if min(has_normal[first].shape) == 0:
            continue
        all_links = np.zeros(has_normal.shape, np.uint8)
        all_links[before] = is_linked
        is_unbroken = cv2.erode(all_links, kernel).view(bool)[middle] & has_normal[first] & has_normal[last]
        chords = points[last] - points[first]
        lengths = np.sqrt((chords * chords).sum(axis=0)) + 1e-9
        leaning = ((normals[first] - normals[last]) * chords).sum(axis=0) / lengths
        # A crease at a slant shows partly across and partly down.
        concavity[middle] += np.where(is_unbroken, leaning.clip(min=0) ** 2, 0)
    return np.sqrt(concavity)
