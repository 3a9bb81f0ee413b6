"""This module finds the object that a description such as "red cube" means, for the high-level primitives.

A locator is a function that does so. `locate_by_sight` matches the words against the colours, shapes and places of the
detected objects, with no learned model. `locate_by_pointing` asks a vision model to point at the object.

The high-level primitives are the functions by which a model's code gets the pose or a grasp of a named object. The main
camera is the first fixed one, or the first wrist camera if none is fixed. A spill is a patch of flat marks on the
table, which is there to be wiped away. Poses and points are in metres in the base frame.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import cv2
import numpy as np

from capgym.errors import InputError
from capgym.primitives.descriptions import (
    DescribedObject,
    NotFoundError,
    check_description,
    choose_object,
    shape_words,
    words_of,
)
from capgym.primitives.session import Session
from capgym.primitives.vision.bounding_boxes import visible_box
from capgym.primitives.vision.features import find_marks, find_protrusion, is_handle
from capgym.primitives.vision.regions import ImageRegion, region_color
from capgym.primitives.vision.segmentation import POINTING_SLACK, Detection, Segmentation
from capgym.primitives.vision.support import SupportPlane
from capgym.primitives.vision.tops import find_top
from capgym.robots.pose import Array, Pose, about_z

SQUARE_FILL = 0.87
"""An outline is square if it fills more than this share of its rectangle. A circle fills 0.79, and a rectangle all."""
OCCLUDER_GAP = 0.05
"""Something hides an object if it borders on it in the picture, and is this many metres nearer to the camera."""
MAX_HIDDEN_SHARE = 0.03
"""An object is in plain view if less than this share of its outline is hidden."""
OUTLINE_PIXELS = 2
"""An object's outline is looked at in a band this many pixels wide, just outside it."""
LABEL_NOUNS = ("handle", "spill", "bowl", "bin", "plate", "cube", "bar", "box", "cylinder", "ball")
"""A message calls an object by the first of these that fits it."""


@dataclass(frozen=True, eq=False)
class LocatedObject:
    """This is the object that a description means, with all that it takes to plan a grasp of it.

    Attributes:
        pose: The pose of its box's centre.
        size: The sides of that box, along the x, y and z axes of `pose`.
        points: Its surface as far as it is known, as N x 3 points.
        obstacles: The points of all that stands on the table, including this object.
        support: The table's plane.
    """

    pose: Pose
    size: Array
    points: Array
    obstacles: Array
    support: SupportPlane


Locator: TypeAlias = Callable[[Session, str], LocatedObject]


class Grounder(Protocol):
    """A grounder points at what words describe in a picture, as a vision model can."""

    def point(self, rgb: Array, description: str) -> tuple[float, float] | None:
        """Return a pixel (u, v) on the object that is described, or None if it cannot tell."""

    def settings(self) -> dict[str, object]:
        """Return what an episode's record should say about this grounder."""


@dataclass(frozen=True, eq=False)
class _Match:
    """This is the detection that fits a description in one camera's picture.

    Attributes:
        hidden_share: The share of its outline that borders on something in front of it, or on the picture's edge.
        unchecked_words: The description's words that were not understood, and so played no part.
    """

    segmentation: Segmentation
    detection: Detection
    hidden_share: float
    unchecked_words: list[str]


def locate_by_sight(session: Session, description: str) -> LocatedObject:
    """Find the object through the first camera that has it in plain view, or else the one that sees it best."""
    # This is called only to raise InputError if the robot has no camera at all.
    session.camera()
    matches: list[_Match] = []
    errors: list[NotFoundError] = []
    for name in session.robot.rig.camera_names:
        try:
            matches.append(_match_in_camera(session, name, description))
        except NotFoundError as error:
            errors.append(error)
            continue
        if matches[-1].hidden_share < MAX_HIDDEN_SHARE:
            break
    if not matches:
        raise errors[0]
    best = min(matches, key=lambda match: match.hidden_share)
    if best.unchecked_words:
        word = best.unchecked_words[0]
        session.notify(f'cannot check the word "{word}"; this is the only object that fits the rest')
    if best.hidden_share >= MAX_HIDDEN_SHARE:
        session.notify(f'"{description}" is partly hidden, so its pose may be off')
    return _to_located_object(best.detection, best.segmentation)


def locate_by_pointing(grounder: Grounder, session: Session, description: str) -> LocatedObject:
    """Have the grounder point in the main camera's picture, and return the object that is detected there.

    The pixel may miss the object by up to `POINTING_SLACK` pixels.
    """
    check_description(description)
    segmentation = session.camera().segmentation()
    pixel = grounder.point(segmentation.frame.rgb, description)
    if pixel is None:
        raise InputError(f'the vision model cannot tell where "{description}" is.')
    # Handles and a spill come last, so going backwards prefers a handle to the object that it is a part of.
    for detection, _ in reversed(_candidates(session, segmentation, description)):
        if detection.region.pixel_distance(*pixel) <= POINTING_SLACK:
            return _to_located_object(detection, segmentation)
    raise InputError(f'the vision model pointed at no object for "{description}".')


def camera_right_direction(session: Session) -> Array:
    """Return the base-frame direction that is to the right in the main camera's picture."""
    # A fixed camera's pose is known without taking a picture, whereas a wrist camera's moves with the hand.
    fixed_cameras = session.robot.rig.cameras
    pose = fixed_cameras[0].pose if fixed_cameras else session.camera().frame().pose
    return pose.rotation[:, 0]


def _match_in_camera(session: Session, camera_name: str, description: str) -> _Match:
    """Return what fits the description in this camera's picture, or raise `NotFoundError` if nothing does."""
    segmentation = session.camera(camera_name).segmentation()
    candidates = _candidates(session, segmentation, description)
    index, unchecked_words = choose_object(description, [described for _, described in candidates])
    detection, _ = candidates[index]
    return _Match(segmentation, detection, _hidden_share(segmentation, detection), unchecked_words)


def _to_located_object(detection: Detection, segmentation: Segmentation) -> LocatedObject:
    box = detection.box
    pose = Pose(box.centre, about_z(box.yaw))
    return LocatedObject(pose, box.size, detection.region.points, segmentation.obstacles(), segmentation.support)


def _candidates(
    session: Session, segmentation: Segmentation, description: str
) -> list[tuple[Detection, DescribedObject]]:
    """Return each object with the words that fit it. Handles and a spill follow, if the description names them."""
    asked_words = words_of(description)
    right = camera_right_direction(session)
    candidates = []
    for detection in segmentation.objects:
        candidates.append((detection, _describe(detection, _shape_words_for(detection, segmentation), right)))
    if "handle" in asked_words:
        for detection in segmentation.objects:
            # A handle of another colour is detected by itself. One of its object's colour is found as a protrusion.
            region = detection.region if is_handle(detection, segmentation) else find_protrusion(detection.region)
            if region:
                handle = _detection_of(region, segmentation)
                candidates.append((handle, _describe(handle, {"handle"}, right, is_part=True)))
    if "spill" in asked_words:
        region = find_marks(segmentation)
        if region:
            spill = _detection_of(region, segmentation)
            candidates.append((spill, _describe(spill, {"spill"}, right)))
    return candidates


def _describe(detection: Detection, nouns: set[str], right: Array, is_part: bool = False) -> DescribedObject:
    """Return a detection in the form that words are matched against.

    `right` is the direction that is rightwards. One that `is_part` of an object is chosen only if no whole object fits.
    """
    label_noun = next((noun for noun in LABEL_NOUNS if noun in nouns), "object")
    return DescribedObject(
        words=frozenset({detection.color, *nouns}),
        position=detection.box.centre,
        size=detection.box.size,
        label=f"{detection.color} {label_noun}",
        rightward_offset=float(detection.box.centre @ right),
        is_part=is_part,
    )


def _detection_of(region: ImageRegion, segmentation: Segmentation) -> Detection:
    """Return a detection for a handle or a spill. No locator reads its `pixel`, which is only a placeholder."""
    frame = segmentation.frame
    return Detection(region, visible_box(region, frame.pose.position), region_color(frame, region), pixel=(0, 0))


def _shape_words_for(detection: Detection, segmentation: Segmentation) -> set[str]:
    """Return the nouns that fit an object, judged by its outline from above, its top, and whether it is hollow."""
    box = detection.box
    points = detection.region.points
    outline_area = cv2.contourArea(cv2.convexHull(points[:, :2].astype(np.float32)))
    outline = "square" if outline_area > SQUARE_FILL * math.prod(box.size[:2]) else "round"

    distances_from_axis = np.hypot(*(points - box.centre)[:, :2].T)
    # It is hollow if all that shows near its vertical axis lies below its centre, as a container's floor does.
    central_heights = points[distances_from_axis < min(box.size[:2]) / 4, 2]
    is_hollow = len(central_heights) > 0 and central_heights.max() < box.centre[2]
    if is_hollow:
        return {"bin", "box"} if outline == "square" else {"bowl"}

    # Segmentation sets the bottom of a box that stands on another to the very height of that one's top. So this tests
    # for equal heights, and needs no allowance for noise.
    others = [other for other in segmentation.objects if other is not detection]
    is_covered = any(abs(other.box.low[2] - box.high[2]) < 1e-6 for other in others)
    if is_covered:
        # Its outline does not show, so it may be of any shape that has a flat top.
        return shape_words(box.size, "square") | shape_words(box.size, "round")
    # `on_top` is the mask of the points on a flat top, or None if the top is not flat.
    _, on_top = find_top(detection.region)
    if on_top is None:
        return shape_words(box.size, "dome")
    return shape_words(box.size, outline)


def _hidden_share(segmentation: Segmentation, detection: Detection) -> float:
    """Return the share of the object's outline that borders on something in front of it, or on the picture's edge."""
    # With a depth of 0, what lies beyond the picture's edge counts as being in front.
    depth = np.pad(segmentation.frame.depth, OUTLINE_PIXELS, constant_values=0.0)
    mask = np.zeros(depth.shape, np.uint8)
    mask[detection.region.v + OUTLINE_PIXELS, detection.region.u + OUTLINE_PIXELS] = 1
    kernel_side = 2 * OUTLINE_PIXELS + 1
    outline_depths = depth[cv2.dilate(mask, np.ones((kernel_side, kernel_side), np.uint8)) > mask]
    nearest_depth = np.nanmin(depth[mask > 0])
    return float((outline_depths < nearest_depth - OCCLUDER_GAP).mean())
