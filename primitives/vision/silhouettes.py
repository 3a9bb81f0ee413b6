"""This module finds the objects on a table with a camera that has no depth, by their colours.

It learns the bare table's colour from the picture, and takes what differs from that for the silhouette of an object.
The robot is left out by where its links would be seen. `solid_fits` then says which solid, standing on the table, has
that silhouette. Such a camera's frame has the depth of the table's plane in every pixel.
"""

from dataclasses import replace

import cv2
import numpy as np

from capgym.primitives.vision.colors import color_features, is_same_color, is_same_tint
from capgym.primitives.vision.depth_cleaning import CleanDepth
from capgym.primitives.vision.detections import Detection
from capgym.primitives.vision.patches import connected_pixels
from capgym.primitives.vision.pieces import Piece
from capgym.primitives.vision.regions import find_blobs, region_at
from capgym.primitives.vision.segmentation import MIN_SIZE, Segmentation, crop_to_workspace
from capgym.primitives.vision.self_filter import CLINGING_SHARE, HELD_DISTANCE, RobotBody, robot_silhouette
from capgym.primitives.vision.solid_fits import fit_solid
from capgym.primitives.vision.support import SIGMAS_PER_MEDIAN, SupportPlane
from capgym.primitives.vision.surfaces import NEIGHBOURS
from capgym.robots.camera import Frame, Window
from capgym.robots.pose import Array
from capgym.robots.rig import Workspace

ROBOT_MARGIN = 0.004
"""The robot's silhouette is grown by this many metres."""
CLINGING_MARGIN = 0.03
"""What lies mostly within this many metres of that, and is of the robot's colour there, is the robot too."""
ROBOT_COLOR_SHARE = 0.3
"""That is so if this share of the robot's pixels within `ROBOT_COLOR_PIXELS` of it have its colour."""
ROBOT_COLOR_PIXELS = 10
MAX_TURN = 0.08
"""The robot is looked for within this many radians of where it should be seen."""
MIN_ROBOT_PIXELS = 500
MIN_CONFLICT_SHARE = 0.08
"""It is taken to be elsewhere if it should cover that many pixels, and the bare table shows in this share of them."""
MARGIN_PER_RADIAN = 0.25
TURN_SAFETY = 2.0
"""An object may then be off by this many times what that turn explains, since the camera may have shifted too."""
MAX_OPEN_SHARE = 0.75
"""A silhouette is of the room if more than this share of its edge borders on anything but the table or the robot."""
SAMPLE_STRIDE = 8
COLOR_WIDTH = 6.0
"""The table's colour at a place is a mean over a Gaussian of this many samples, since the light varies across it."""
MIN_TINT = 0.06
TINT_SIGMAS = 4.0
"""A pixel is not the table's if its shares of red, green and blue differ by this, plus these deviations of grain."""
DEEPEST_SHADOW = 0.45
BRIGHTEST_GLARE = 1.35
"""Nor is it if it has less than the first, or more than the second, times the table's brightness."""
MIN_PIXELS = 40
MAX_SIZE = 0.45
"""What seems longer than this many metres is the room beyond the table, or a change in the table itself."""
MAX_OBJECTS = 30
MIN_PLAIN_SHARE = 0.04
PLAIN_COVER = 0.93
"""A silhouette is of several objects if plain areas, each with the first share of it, cover the second share."""
OTHER_SHAPE_SHARE = 0.15
"""Many shapes have one silhouette, so even a perfect fit may be off by this share of the object's size."""
BORDER_PIXELS = 3


def segment_silhouettes(frame: Frame, workspace: Workspace, robot: RobotBody) -> Segmentation:
    """Find the objects in a picture that has no depth of its own. Each is taken to stand on the table."""
    table = SupportPlane(np.array([0.0, 0.0, 1.0]), workspace.table or 0.0, 0.0)
    expected_robot = robot_silhouette(frame, robot.solids, ROBOT_MARGIN)
    is_over_table = np.isfinite(frame.depth)
    crop_to_workspace(is_over_table, frame, workspace, axes=(0, 1))
    differs = _differs_from_table(frame, is_over_table & ~expected_robot)
    shift = _robot_shift(frame, robot_silhouette(frame, robot.solids, 0.0), differs, is_over_table)
    # One shift cannot make up for all of a calibration's error, so the rest is taken to be in proportion to it.
    turn = float(np.hypot(*shift)) / frame.intrinsics.fx
    is_robot = _shifted(robot_silhouette(frame, robot.solids, ROBOT_MARGIN + turn * MARGIN_PER_RADIAN), shift)
    is_near_robot = _shifted(robot_silhouette(frame, robot.solids, CLINGING_MARGIN), shift)
    is_foreground = differs & np.isfinite(frame.depth) & ~is_robot

    masks = [(mask, window) for blob, window in find_blobs(is_foreground) for mask in _plain_parts(frame, blob, window)]
    masks.sort(key=lambda entry: np.count_nonzero(entry[0]), reverse=True)
    objects: list[Detection] = []
    held = []
    for mask, window in masks:
        rows, columns = np.nonzero(mask)
        v = rows + window[0].start
        u = columns + window[1].start
        if len(u) < MIN_PIXELS or len(objects) == MAX_OBJECTS or not _could_stand(frame, u, v, is_over_table):
            continue
        near_share = is_near_robot[v, u].mean()
        if (turn and near_share > CLINGING_SHARE) or (
            near_share > 0.5 and _is_robot_color(frame, u, v, is_robot, window)
        ):
            continue
        detection = _detect(frame, u, v, is_robot, is_foreground, table)
        if detection is None:
            continue
        # The camera is off by at least that turn, which moves a point along the table by more the lower it looks.
        offset = detection.box.centre - frame.pose.position
        calibration_error = TURN_SAFETY * turn * (offset @ offset) / abs(offset[2])
        detection = replace(detection, guess_error=detection.guess_error + calibration_error)
        if _is_at_grip(frame, u, v, robot):
            held.append(detection)
        else:
            objects.append(detection)
    objects.sort(key=lambda detection: detection.pixel)
    regions = [detection.region for detection in objects]
    return Segmentation(frame, CleanDepth(frame), workspace, robot, table, regions, objects, held)


def _robot_shift(frame: Frame, expected: Array, differs: Array, is_over_table: Array) -> tuple[int, int]:
    """Return by how many pixels, across and down, the robot is seen from its expected silhouette, if it clearly is."""
    reach = round(MAX_TURN * frame.intrinsics.fx)
    left, top, width, height = cv2.boundingRect(expected.view(np.uint8))
    if np.count_nonzero(expected & is_over_table) < MIN_ROBOT_PIXELS:
        return 0, 0
    # Only the bare table is evidence against a shift, since the robot cannot be where that shows.
    is_bare = np.pad(is_over_table & ~differs, reach).astype(np.float32)
    template = expected[top : top + height, left : left + width].astype(np.float32)
    conflicts = cv2.matchTemplate(
        is_bare[top : top + height + 2 * reach, left : left + width + 2 * reach], template, cv2.TM_CCORR
    )
    unshifted = conflicts[reach, reach]
    if unshifted < MIN_CONFLICT_SHARE * template.sum() or conflicts.min() > unshifted / 2:
        return 0, 0
    # Of the shifts that fit about as well as any, the least is the likeliest.
    rows, columns = np.nonzero(conflicts <= conflicts.min() + 0.05 * (unshifted - conflicts.min()))
    least = np.hypot(rows - reach, columns - reach).argmin()
    return int(columns[least] - reach), int(rows[least] - reach)


def _shifted(mask: Array, shift: tuple[int, int]) -> Array:
    matrix = np.array([[1, 0, shift[0]], [0, 1, shift[1]]], np.float32)
    return cv2.warpAffine(mask.view(np.uint8), matrix, mask.shape[::-1], borderMode=cv2.BORDER_REPLICATE).view(bool)


def _differs_from_table(frame: Frame, is_over_table: Array) -> Array:
    """Return the mask of the pixels that are not of the table's colour, under any shadow or glare."""
    colors = color_features(frame.rgb)
    samples = colors[:, ::SAMPLE_STRIDE, ::SAMPLE_STRIDE]
    is_sampled = is_over_table[::SAMPLE_STRIDE, ::SAMPLE_STRIDE]
    if not is_sampled.any():
        return np.zeros(is_over_table.shape, bool)
    # The table's colour is the commonest, which is the one that most others are like.
    candidates = samples[:, is_sampled][:, :: max(np.count_nonzero(is_sampled) // 200, 1)]
    typical = candidates[:, is_same_color(candidates[:, :, None], candidates[:, None]).sum(axis=1).argmax()]
    is_bare = is_sampled & is_same_color(samples, typical[:, None, None])
    typical = np.median(samples[:, is_bare], axis=1)
    grain = SIGMAS_PER_MEDIAN * float(np.median(abs(samples[:3, is_bare] - typical[:3, None]).sum(axis=0)))
    is_bare &= _is_shade_of(samples, typical[:, None, None], grain)

    weights = cv2.GaussianBlur(is_bare.astype(np.float32), (0, 0), COLOR_WIDTH) + 1e-3
    table_colors = []
    for plane, usual in zip(samples, typical, strict=True):
        local_mean = (cv2.GaussianBlur(plane * is_bare, (0, 0), COLOR_WIDTH) + 1e-3 * usual) / weights
        table_colors.append(cv2.resize(local_mean, frame.depth.shape[::-1]))
    differs = ~_is_shade_of(colors, np.stack(table_colors), grain)
    return cv2.morphologyEx(differs.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).view(bool)


def _is_shade_of(colors: Array, table_colors: Array, grain: float) -> Array:
    """Return where `color_features` could be the table's. `grain` is how much its own tint varies."""
    change = colors - table_colors
    has_same_tint = abs(change[:3]).sum(axis=0) < MIN_TINT + TINT_SIGMAS * grain
    is_shade: Array = has_same_tint & (change[3] > np.log(DEEPEST_SHADOW)) & (change[3] < np.log(BRIGHTEST_GLARE))
    return is_shade


def _plain_parts(frame: Frame, blob: Array, window: Window) -> list[Array]:
    """Return the masks of the plain objects that overlap in a blob. A printed or patterned blob stays whole."""
    # Brightness is left out, since each face of an object has its own.
    colors = color_features(frame.rgb[window])
    across, down = (is_same_tint(colors[first], colors[second]) for first, second in NEIGHBOURS)
    labels = connected_pixels(blob, (across, down))
    shares = np.bincount(labels[blob]) / np.count_nonzero(blob)
    large_labels = np.flatnonzero(shares > MIN_PLAIN_SHARE)
    if frame.depth[window][blob].mean() * max(blob.shape) / frame.intrinsics.fx > MAX_SIZE:
        # An object may stand in front of the room, which is far larger than it.
        return [labels == label for label in np.flatnonzero(shares * np.count_nonzero(blob) > MIN_PIXELS)[:MAX_OBJECTS]]
    if len(large_labels) > 1 and shares[large_labels].sum() > PLAIN_COVER:
        return [labels == label for label in large_labels]
    return [blob]


def _could_stand(frame: Frame, u: Array, v: Array, is_over_table: Array) -> bool:
    """Return whether a silhouette is of an object's size, with its nearest edge on the table in the workspace."""
    depths = frame.depth[v, u]
    nearest = depths.argmin()
    length = max(np.ptp(u), np.ptp(v)) * depths[nearest] / frame.intrinsics.fx
    return bool(is_over_table[v[nearest], u[nearest]] and MIN_SIZE < length < MAX_SIZE)


def _is_robot_color(frame: Frame, u: Array, v: Array, is_robot: Array, window: Window) -> bool:
    """Return whether a silhouette's colour is one that the robot has beside it."""
    rows, columns = (slice(max(side.start - ROBOT_COLOR_PIXELS, 0), side.stop + ROBOT_COLOR_PIXELS) for side in window)
    robot_colors = color_features(frame.rgb[rows, columns][is_robot[rows, columns]])
    color = np.median(color_features(frame.rgb[v, u]), axis=1)
    return bool(robot_colors.size and is_same_color(robot_colors, color[:, None]).mean() > ROBOT_COLOR_SHARE)


def _is_at_grip(frame: Frame, u: Array, v: Array, robot: RobotBody) -> bool:
    """Return whether a silhouette is seen at the fingertips of a hand that holds something."""
    for grip in robot.grips:
        grip_u, grip_v, depth = frame.project(grip)
        if np.hypot(u - grip_u, v - grip_v).min() * depth / frame.intrinsics.fx < HELD_DISTANCE / 2:
            return True
    return False


def _detect(
    frame: Frame, u: Array, v: Array, is_robot: Array, is_foreground: Array, table: SupportPlane
) -> Detection | None:
    """Fit a solid to a silhouette, or return None if it is more likely the room than an object."""
    region = region_at(frame, u, v, noise=0.0)
    mask, window = region.mask(frame, BORDER_PIXELS)
    is_other = (is_robot[window] | is_foreground[window]) & (mask == 0)
    side = 2 * BORDER_PIXELS - 1
    borders_other = cv2.dilate(is_other.view(np.uint8), np.ones((side, side), np.uint8)).view(bool)
    is_covered = borders_other[v - window[0].start, u - window[1].start][region.is_at_edge]
    height, width = frame.depth.shape
    edge = np.column_stack([u, v])[region.is_at_edge]
    is_open = is_covered | (edge == 0).any(axis=1) | (edge == (width - 1, height - 1)).any(axis=1)
    if is_open.mean() > MAX_OPEN_SHARE and not is_robot[window].any():
        return None

    fit = fit_solid(frame, edge, is_open, table.offset)
    if fit.box.size.max() > MAX_SIZE:
        return None
    points, normals = fit.surface_at(frame, u, v)
    piece = Piece(frame, replace(region, points=points, normals=normals))
    # The solids are convex, so they say little of a silhouette that has bays.
    hull_area = cv2.contourArea(cv2.convexHull(edge.astype(np.int32)))
    error = fit.error + (OTHER_SHAPE_SHARE + max(1 - len(u) / max(hull_area, 1), 0)) * fit.box.size.max()
    detection = Detection(
        piece,
        fit.box,
        hidden_share=float(is_covered.mean()),
        guess_error=error,
        guessed_noun="bowl" if fit.is_bowl else "",
    )
    return None if detection.is_cut_off and detection.uncertainty > MAX_SIZE / 2 else detection
