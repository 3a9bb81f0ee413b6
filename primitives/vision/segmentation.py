"""This module segments one RGB-D frame into the table's plane and the objects that stand on it, with no learned model.

`segment_frame` shows the steps. It fits the plane, and keeps the pixels that rise above it and are not the robot. It
cuts those into regions by colour and depth, separates touching objects, and joins up the fragments of each. Last, it
fits each object a level box that reaches down to what it stands on. Lengths are in metres, in the base frame.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from capgym.primitives.shape_fits import subsample
from capgym.primitives.vision.bounding_boxes import BoundingBox, BoxedRegion, extend_over_hidden_parts
from capgym.primitives.vision.merged_regions import is_scrap, merge_fragments
from capgym.primitives.vision.regions import ImageRegion, find_regions, region_color
from capgym.primitives.vision.self_filter import Solid, remove_robot
from capgym.primitives.vision.separation import split_touching_objects
from capgym.primitives.vision.support import NEGLIGIBLE_NOISE, SupportPlane, find_support
from capgym.robots.camera import Frame
from capgym.robots.pose import Array
from capgym.robots.rig import Workspace

MIN_HEIGHT = 0.003
"""A pixel may be an object's if it is higher above the table than this plus `HEIGHT_SIGMAS` deviations of noise."""
HEIGHT_SIGMAS = 2.5
MIN_SIZE = 0.008
"""An object's visible part must span this much in two directions."""
OFF_TABLE_HEIGHT = 0.015
"""Only what is at least this far above the table may be taken to move with the robot."""
NEAR_ROBOT_DISTANCE = 0.02
"""A raised object is in the hand if its box comes this near to the point between the fingertips."""
CLINGING_SHARE = 0.9
"""A raised object clings to the arm if more than this share of its points are within `NEAR_ROBOT_DISTANCE` of it."""
CLINGING_SAMPLES = 30
POINTING_SLACK = 4.0
"""Whoever points at an object may miss it by this many pixels."""


@dataclass(frozen=True, eq=False)
class Detection:
    """This is one object that has been found in a picture.

    Attributes:
        region: The region of the picture that shows it, with its visible points.
        box: The box around it, including what is hidden. It is level, which means turned only about z.
        color: The name of its colour.
        pixel: The pixel (u, v) that lies deepest inside its region.
    """

    region: ImageRegion
    box: BoundingBox
    color: str
    pixel: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Segmentation:
    """This is all that has been found in one frame.

    Attributes:
        frame: The picture that was segmented.
        workspace: The space in which objects were looked for.
        robot_solids: The robot's shapes, as they were placed then.
        support: The table's plane.
        regions: All that rises from the table and is not the robot, even what is too small to be an object or is held.
        objects: The objects, from left to right in the picture.
    """

    frame: Frame
    workspace: Workspace
    robot_solids: Sequence[Solid]
    support: SupportPlane
    regions: list[ImageRegion]
    objects: list[Detection]

    def object_at(self, u: float, v: float, slack: float = POINTING_SLACK) -> Detection | None:
        """Return the object that is nearest to a pixel, or None if there is none within `slack` pixels of it."""
        distances = [detection.region.pixel_distance(u, v) for detection in self.objects]
        if distances and min(distances) <= slack:
            return self.objects[int(np.argmin(distances))]
        return None

    def obstacles(self) -> Array:
        """Return the N x 3 points of all that rises from the table and is not the robot."""
        return np.concatenate([np.empty((0, 3)), *(region.points for region in self.regions)])

    def robot_share(self, mask: Array) -> float:
        """Return the share of the mask's pixels that show the robot. The mask must not be empty."""
        without_robot = mask.copy()
        remove_robot(without_robot, self.frame, self.robot_solids, self.support.noise)
        return 1 - np.count_nonzero(without_robot) / int(np.count_nonzero(mask))

    def scene_mask(self) -> Array:
        """Return the mask of the pixels that show something in the workspace, other than the robot."""
        mask = np.ones(self.frame.depth.shape, bool)
        _crop_to_workspace(mask, self.frame, self.workspace, axes=(0, 1, 2))
        remove_robot(mask, self.frame, self.robot_solids, self.support.noise)
        return mask


def segment_frame(
    frame: Frame, workspace: Workspace, robot_solids: Sequence[Solid], hand_positions: Sequence[Array]
) -> Segmentation:
    """Find the table and the objects on it.

    Args:
        frame: The RGB-D picture, with the camera's pose.
        workspace: The space in which to look.
        robot_solids: The robot's shapes, placed by its joint encoders, so that it can be left out.
        hand_positions: The point between each hand's fingertips, so that what it holds can be left out.
    """
    support = find_support(frame, workspace)
    mask = _mask_above_table(frame, support)
    _crop_to_workspace(mask, frame, workspace, axes=(0, 1))
    remove_robot(mask, frame, robot_solids, support.noise)

    regions = []
    for region in find_regions(frame, mask, support.noise):
        regions += split_touching_objects(frame, region)

    objects = []
    for boxed in merge_fragments(frame, regions):
        _, middle_side, _ = np.sort(boxed.box.size)
        if middle_side >= MIN_SIZE and not _moves_with_robot(boxed, support, robot_solids, hand_positions):
            objects.append(boxed)
    extend_over_hidden_parts(frame, objects, support)

    detections = []
    for boxed in objects:
        # A scrap is a leftover fragment that lies on the faces of a much larger object's box, and is dropped. It can be
        # told only now that the boxes include their hidden parts.
        if not is_scrap(boxed.region, objects):
            pixel, _ = boxed.region.innermost_pixel()
            detections.append(Detection(boxed.region, boxed.box, region_color(frame, boxed.region), pixel))
    detections.sort(key=lambda detection: detection.pixel)
    return Segmentation(frame, workspace, robot_solids, support, regions, detections)


def _mask_above_table(frame: Frame, support: SupportPlane) -> Array:
    """Return the mask of the pixels that lie above the table by more than the depth's noise could explain."""
    # These are measured from the base frame's origin, and the table is at `support.offset`.
    heights = frame.distances_along(support.normal)
    if support.noise > NEGLIGIBLE_NOISE:
        camera_height = abs(frame.pose.position[2] - support.offset)
        # `noise` is the standard deviation at 1 m. A depth is off by noise * depth², and camera_height / depth of that
        # error is in the height.
        heights -= HEIGHT_SIGMAS * support.noise * frame.depth * camera_height
    return heights > support.offset + MIN_HEIGHT


def _crop_to_workspace(mask: Array, frame: Frame, workspace: Workspace, axes: Sequence[int]) -> None:
    """Clear, in place, the pixels of `mask` whose points lie outside the workspace along any of these axes."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    window = (slice(top, top + height), slice(left, left + width))
    for axis in axes:
        coordinates = frame.distances_along(np.eye(3)[axis], window)
        mask[window] &= (coordinates >= workspace.low[axis]) & (coordinates <= workspace.high[axis])


def _moves_with_robot(
    boxed: BoxedRegion, support: SupportPlane, robot_solids: Sequence[Solid], hand_positions: Sequence[Array]
) -> bool:
    """Return whether it is off the table, and is held or clings to an arm, as an unmodelled cable would."""
    centre = boxed.box.centre
    if boxed.box.low[2] - support.z_at(*centre[:2]) < OFF_TABLE_HEIGHT:
        return False
    if boxed.box.contains(np.array(hand_positions), NEAR_ROBOT_DISTANCE).any():
        return True
    points = subsample(boxed.region.points, CLINGING_SAMPLES)
    is_on_robot = np.zeros(len(points), bool)
    for shape, position, rotation in robot_solids:
        # For speed, only the shapes that are near the object are tested. `bounds` has a shape's half sides, and the
        # factor of 3 leaves room for the margin and for points that lie away from the object's centre.
        if math.dist(position, centre) < math.hypot(*shape.bounds) + 3 * NEAR_ROBOT_DISTANCE:
            x, y, z = ((points - position) @ rotation).T
            is_on_robot |= shape.contains(x, y, z, margin=NEAR_ROBOT_DISTANCE)
    return bool(is_on_robot.mean() > CLINGING_SHARE)
