"""This module segments one RGB-D frame into the table and the objects that stand on it, or on anything else.

`segment_frame` shows the steps, which need no learned model. It measures the depth's flaws on the table and reduces
them. It keeps the pixels that rise above the table or the floor, and are not the robot. It cuts those into patches at
jumps and creases, and joins the patches into objects. Last, it fits each object a level box that reaches down to what
it stands on. Lengths are in metres, in the base frame.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from capgym.primitives.vision.bounding_boxes import BoxedRegion, extend_over_hidden_parts, round_box, visible_box
from capgym.primitives.vision.depth_cleaning import CleanDepth, clean_depth
from capgym.primitives.vision.detections import Detection
from capgym.primitives.vision.foreground import MIN_HEIGHT, SURE_SIGMAS, Foreground
from capgym.primitives.vision.grouping import group_pieces
from capgym.primitives.vision.level_surfaces import LevelSurface, find_level_surfaces
from capgym.primitives.vision.patches import find_patches
from capgym.primitives.vision.pieces import Piece, footprint_of
from capgym.primitives.vision.regions import NEGLIGIBLE_POINT_NOISE, ImageRegion
from capgym.primitives.vision.self_filter import HELD_DISTANCE, RobotBody, remove_robot
from capgym.primitives.vision.separation import has_large_hole, split_touching_objects
from capgym.primitives.vision.support import SupportPlane, find_support, plane_through
from capgym.robots.camera import Frame
from capgym.robots.pose import Array
from capgym.robots.rig import Workspace

MIN_SIZE = 0.008
"""An object's visible part must span this much in two directions."""
MAX_SIZE = 1.0
"""What is longer than this is a wall or a piece of furniture, and no object."""
MAX_BLOCKS_SIZE = 0.2
"""A plain thing with steps or waists that is longer than this is taken for furniture, and not for several blocks."""
MAX_HELD_SIZE = 0.35
"""What stands, and is longer than this, is listed even while a hand holds it, as a cabinet is by its handle."""
WORKSPACE_MARGIN = 0.05
"""An object may reach this far out of the workspace, if most of it is inside."""
MIN_DROP = 0.04
"""A level surface that lies this far below the table is another ground, such as the floor."""
MAX_HEIGHT_ON_FLOOR = 0.45
LEG_SHARE = 0.75
"""What rises from the floor by more than that, or this share of the way to the table, is taken for the table's legs."""
LINE_PIXELS = 2.5
"""A flat piece that is narrower than this many pixels is a mere line."""
SPECK_TOLERANCES = 3
"""In noisy depth, a piece has to cover a square of this many times its points' tolerance, and be half that wide."""
WHOLE_FILL = 0.97
TOP_FILL = 0.75
"""A piece is one box if its footprint, and a sample of its top, fill these shares of its rectangle."""
POINTING_SLACK = 4.0
"""Whoever points at an object may miss it by this many pixels."""

Refiner = Callable[[list[Piece]], list[Piece]]
"""A refiner regroups the objects that were found, as a learned model can."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """This is all that has been found in one frame.

    Attributes:
        frame: The picture that was segmented.
        clean: That picture with its depth cleaned, which is where the objects' points are from.
        workspace: The space in which objects were looked for.
        robot: The robot, as it was placed then.
        support: The table's plane.
        regions: All that rises from the table and is not the robot, even what is too small to be an object or is held.
        objects: The objects, from left to right in the picture.
        held: What the hands hold, which is not among the objects.
    """

    frame: Frame
    clean: CleanDepth
    workspace: Workspace
    robot: RobotBody
    support: SupportPlane
    regions: list[ImageRegion]
    objects: list[Detection]
    held: list[Detection]

    def object_at(self, u: float, v: float, slack: float = POINTING_SLACK) -> Detection | None:
        """Return the object that is nearest to a pixel, or None if there is none within `slack` pixels of it.

        What a hand holds counts too, since whoever points at it means it.
        """
        detections = self.objects + self.held
        distances = [detection.region.pixel_distance(u, v) for detection in detections]
        if distances and min(distances) <= slack:
            return detections[int(np.argmin(distances))]
        return None

    def obstacles(self) -> Array:
        """Return the N x 3 points of all that rises from the table and is not the robot."""
        return np.concatenate([np.empty((0, 3)), *(region.points for region in self.regions)])

    def robot_share(self, mask: Array) -> float:
        """Return the share of the mask's pixels that show the robot. The mask must not be empty."""
        without_robot = mask.copy()
        remove_robot(without_robot, self.frame, self.robot.solids, self.support.noise)
        return 1 - np.count_nonzero(without_robot) / int(np.count_nonzero(mask))

    def scene_mask(self) -> Array:
        """Return the mask of the pixels that show something in the workspace, other than the robot."""
        mask = np.ones(self.frame.depth.shape, bool)
        crop_to_workspace(mask, self.frame, self.workspace, axes=(0, 1, 2))
        remove_robot(mask, self.frame, self.robot.solids, self.support.noise)
        return mask

    def level_surfaces(self) -> list[LevelSurface]:
        """Return the level surfaces over, under and within the workspace, from the lowest to the highest."""
        mask = np.ones(self.frame.depth.shape, bool)
        crop_to_workspace(mask, self.frame, self.workspace, axes=(0, 1))
        remove_robot(mask, self.frame, self.robot.solids, self.support.noise)
        return find_level_surfaces(self.clean, mask)


def segment_frame(frame: Frame, workspace: Workspace, robot: RobotBody, refine: Refiner | None = None) -> Segmentation:
    """Find the table, and the objects that are in the workspace."""
    support = find_support(frame, workspace)
    clean = clean_depth(frame, support)
    regions: list[ImageRegion] = []
    detections: list[Detection] = []
    for foreground, mask, ceiling in _grounds(clean, support, workspace):
        crop_to_workspace(mask, clean.frame, workspace, axes=(0, 1), margin=WORKSPACE_MARGIN)
        remove_robot(mask, clean.frame, robot.solids, support.noise)
        patches = list(find_patches(clean, mask))
        pieces = group_pieces([Piece(clean.frame, patch) for patch in patches], foreground.support)
        if refine:
            pieces = refine(pieces)
        pieces = [piece for piece in pieces if piece.high[2] < ceiling and not _is_artefact(piece, foreground)]
        detections += _detect([piece for whole in pieces for piece in _split_blocks(whole)], foreground)
        regions += patches

    detections = [detection for detection in detections if _is_object(detection, workspace)]
    held = _held_objects(detections, robot)
    objects = [
        detection
        for detection in detections
        if detection not in held and (detection.box.stands or not robot.clings(detection.region.points))
    ]
    objects.sort(key=lambda detection: detection.pixel)
    return Segmentation(frame, clean, workspace, robot, support, regions, objects, held)


def crop_to_workspace(mask: Array, frame: Frame, workspace: Workspace, axes: Sequence[int], margin: float = 0) -> None:
    """Clear, in place, the pixels of `mask` that lie more than `margin` outside the workspace along any of the axes."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    window = (slice(top, top + height), slice(left, left + width))
    for axis in axes:
        coordinates = frame.distances_along(np.eye(3)[axis], window)
        mask[window] &= (coordinates >= workspace.low[axis] - margin) & (coordinates <= workspace.high[axis] + margin)


def _grounds(clean: CleanDepth, table: SupportPlane, workspace: Workspace) -> Iterator[tuple[Foreground, Array, float]]:
    """Yield the table and each level surface below it, with the pixels that rise from each and the z they stay under.

    What stands on a shelf or a cabinet rises from the table too, and so needs no ground of its own.
    """
    on_table = Foreground(clean, table)
    yield on_table, on_table.raised_mask(), np.inf
    if workspace.low[2] > table.offset - 2 * MIN_DROP:
        return
    is_below = on_table.heights < -MIN_DROP
    crop_to_workspace(is_below, clean.frame, workspace, axes=(0, 1, 2), margin=WORKSPACE_MARGIN)
    surfaces = find_level_surfaces(clean, is_below)
    if surfaces:
        # Whatever else is level down there stands on the lowest, and what stands on it is found with that.
        floor = Foreground(clean, plane_through(surfaces[0].points, table.noise))
        drop = table.offset - surfaces[0].height
        ceiling = surfaces[0].height + min(MAX_HEIGHT_ON_FLOOR, LEG_SHARE * drop, drop - MIN_DROP - MIN_SIZE)
        yield floor, floor.raised_mask() & is_below, ceiling


def _is_artefact(piece: Piece, foreground: Foreground) -> bool:
    """Return whether a piece may be no more than a noisy camera's flying pixels, or a bump that it gives the table."""
    region = piece.region
    if region.noise <= NEGLIGIBLE_POINT_NOISE:
        # Even exact depth leaves a line of pixels over where a side is seen edge on.
        return piece.width < LINE_PIXELS * region.spacing and piece.is_sheet
    least_width = SPECK_TOLERANCES * piece.tolerance
    if piece.width < least_width / 2 or len(piece) * region.spacing**2 < least_width**2:
        return True
    height = foreground.support.height_of(np.append(piece.points.mean(axis=0)[:2], piece.high[2]))
    has_support_color = foreground.has_support_color(region.u, region.v).mean() > 0.5
    return bool(height < MIN_HEIGHT + SURE_SIGMAS * region.noise * (2.0 if has_support_color else 0.5))


def _split_blocks(piece: Piece) -> list[Piece]:
    """Return the blocks of one colour that a piece is made of, which no crease parts where they are flush."""
    if piece.parts or piece.breadths[1] > MAX_BLOCKS_SIZE or not piece.is_block or piece.round_shape:
        return [piece]
    rectangle_area = math.prod(piece.breadths)
    fills_rectangle = cv2.contourArea(piece.footprint) > WHOLE_FILL * rectangle_area
    if fills_rectangle and cv2.contourArea(footprint_of(piece.top_points)) > TOP_FILL * rectangle_area:
        # It is plainly one box, which saves looking further.
        return [piece]
    if has_large_hole(piece.region.mask(piece.frame, margin=1)[0], piece.region.spacing):
        # A ring has waists all round.
        return [piece]
    regions = split_touching_objects(piece.frame, piece.region)
    if len(regions) == 1:
        return [piece]
    return [Piece(piece.frame, region) for region in regions]


def _detect(pieces: list[Piece], foreground: Foreground) -> list[Detection]:
    """Fit each piece a box, which includes what is hidden of it."""
    frame = foreground.clean.frame
    detections = []
    for piece in pieces:
        box = visible_box(piece.core, frame.pose.position)
        _, middle_side, _ = np.sort(box.size)
        if middle_side < MIN_SIZE:
            continue
        if piece.round_shape:
            box = round_box(box, piece.round_shape)
        if not piece.has_solid_top:
            is_bowl = piece.is_hollow and not piece.has_bulk and not piece.parts
            piece = Piece(frame, foreground.with_floor(piece.region, is_bowl), piece.parts)
        detections.append(Detection(piece, box, piece.outline.hidden_share))
    extend_over_hidden_parts(frame, [BoxedRegion(each.region, each.box) for each in detections], foreground.support)
    return detections


def _is_object(detection: Detection, workspace: Workspace) -> bool:
    """Return whether a detection is small enough to be an object, and lies mostly within the workspace."""
    footprint = detection.piece.points[:, :2]
    is_inside = ((footprint >= workspace.low[:2]) & (footprint <= workspace.high[:2])).all(axis=1)
    return bool(is_inside.mean() > 0.5 and detection.box.size.max() < MAX_SIZE)


def _held_objects(detections: list[Detection], robot: RobotBody) -> list[Detection]:
    """Return what is between the fingers of the hands that hold something. A finger may cut that in two."""
    if not robot.grips or not detections:
        return []
    distances = np.array([robot.grip_distances(detection.region.points) for detection in detections])
    held = []
    for index, detection in enumerate(detections):
        is_nearest = distances[index] == distances.min(axis=0)
        is_around = detection.box.contains(np.array(robot.grips), detection.piece.tolerance)
        is_at_hand = (distances[index] < HELD_DISTANCE) | is_around
        is_between_fingers = (is_at_hand & is_nearest).any() and detection.box.size.max() < MAX_HELD_SIZE
        if is_between_fingers or (is_at_hand.any() and not detection.box.stands):
            held.append(detection)
    return held
