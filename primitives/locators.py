"""This module finds the object that a description such as "red cube" means, for `locate` and the high-level primitives.

Without a learned model, the words are matched against the colours, shapes, parts and places of the detected objects. An
open-vocabulary detector adds any name to that. A pointing model is given the whole description instead.

The main camera is the first fixed one, or the first wrist camera if none is fixed. A spill is a patch of flat marks on
the table, which is there to be wiped away. Poses and points are in metres in the base frame.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from capgym.errors import InputError
from capgym.primitives.camera import Camera
from capgym.primitives.descriptions import PART_WORDS, NotFoundError, check_description, choose_object, words_of
from capgym.primitives.relations import DescribedObject
from capgym.primitives.session import Grounder, Session
from capgym.primitives.vision.detections import Detection
from capgym.primitives.vision.features import find_marks, find_protrusion
from capgym.primitives.vision.fusion import likeness
from capgym.primitives.vision.object_detector import ObjectDetector
from capgym.primitives.vision.regions import MIN_REGION_PIXELS
from capgym.primitives.vision.segmentation import POINTING_SLACK, Segmentation
from capgym.primitives.vision.shape_names import nouns_for
from capgym.primitives.vision.support import SupportPlane
from capgym.robots.pose import Array, Pose, about_z

LABEL_NOUNS = ("mug", "pan", "pot", "bottle", "bowl", "bin", "plate", "cube", "bar", "box", "cylinder", "ball")
"""A message calls an object by the first of these that fits it."""
MIN_BOX_OVERLAP = 0.4
"""A detector's box is of an object if this share of the area in either it or the object's bounds is in both."""
MIN_SCORE_SHARE = 0.6
"""An object has a name if the detector gives it this share of the best score that it gives any."""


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


@dataclass(frozen=True, eq=False)
class Match:
    """This is the detection that fits a description in one camera's picture.

    Attributes:
        unchecked_words: The description's words that were not understood, and so played no part.
    """

    camera: Camera
    segmentation: Segmentation
    detection: Detection
    unchecked_words: Sequence[str] = ()

    @property
    def doubt(self) -> float:
        """Return 0 if the object is in plain view, and otherwise more the less of it shows."""
        return self.detection.hidden_share * self.detection.is_hidden + self.detection.is_cut_off


def find_described(session: Session, description: str, cameras: Sequence[Camera]) -> Match:
    """Find an object through the first of the cameras that has it in plain view, or else the one that sees it best."""
    check_description(description)
    if session.grounder and not isinstance(session.grounder, ObjectDetector):
        return _match_by_pointing(session, session.grounder, cameras[0], description)
    matches: list[Match] = []
    errors: list[NotFoundError] = []
    unfitting: list[Detection] = []
    for camera in cameras:
        try:
            match = _match_by_words(session, camera, description)
        except NotFoundError as error:
            errors.append(error)
            unfitting += [each for each in camera.segmentation(session.segmenter).objects if not each.is_partial]
            continue
        except InputError:
            # A further camera was asked only for a better view of what the first had found.
            if not matches:
                raise
            continue
        # What was in plain view and did not fit does not begin to fit because less of it shows from elsewhere.
        if not match.detection.name and any(likeness(match.detection, other) for other in unfitting):
            continue
        matches.append(match)
        if not match.doubt:
            break
    if not matches:
        raise errors[0]
    # A further camera may not see the object at all, and then another one fits the words there.
    first = matches[0].detection
    reach = first.box.size.max() + first.uncertainty
    same_object = [each for each in matches if np.linalg.norm(each.detection.box.centre - first.box.centre) < reach]
    best = min(same_object, key=lambda match: match.doubt)
    if best.unchecked_words:
        word = best.unchecked_words[0]
        session.notify(f'cannot check the word "{word}"; this is the only object that fits the rest')
    return best


def locate_by_sight(session: Session, description: str) -> LocatedObject:
    """Find an object for the high-level primitives, through whichever camera sees it best."""
    match = find_described(session, description, session.cameras or [session.camera()])
    if match.doubt:
        session.notify(f'"{description}" is partly hidden, so its pose may be off')
    box = match.detection.box
    pose = Pose(box.centre, about_z(box.yaw))
    segmentation = match.segmentation
    return LocatedObject(pose, box.size, match.detection.region.points, segmentation.obstacles(), segmentation.support)


def camera_right_direction(session: Session) -> Array:
    """Return the base-frame direction that is to the right in the main camera's picture, as the rig states it."""
    # A fixed camera's pose is known without taking a picture, whereas a wrist camera's moves with the hand.
    fixed_cameras = session.robot.rig.cameras
    pose = fixed_cameras[0].pose if fixed_cameras else session.camera().frame().pose
    return pose.rotation[:, 0]


def _match_by_pointing(session: Session, grounder: Grounder, camera: Camera, description: str) -> Match:
    """Have the grounder point in a camera's picture, and return the object that is within `POINTING_SLACK` of there."""
    segmentation = camera.segmentation(session.segmenter)
    pixel = grounder.point(segmentation.frame.rgb, description)
    if pixel is None:
        raise InputError(f'the vision model cannot tell where "{description}" is.')
    # Parts and a spill come last, so going backwards prefers a handle to the object that it is a part of.
    for detection in reversed(_candidates(session, segmentation, description)):
        if detection.region.pixel_distance(*pixel) <= POINTING_SLACK:
            return Match(camera, segmentation, detection)
    raise InputError(f'the vision model pointed at no object for "{description}".')


def _match_by_words(session: Session, camera: Camera, description: str) -> Match:
    """Return what fits the description in this camera's picture, or raise `NotFoundError` if nothing does."""
    segmentation = camera.segmentation(session.segmenter)
    candidates = _candidates(session, segmentation, description)
    namer = None
    if isinstance(session.grounder, ObjectDetector):
        namer = partial(_named_by_detector, session.grounder, segmentation, candidates)
    index, unchecked_words = choose_object(description, list(candidates.values()), namer)
    return Match(camera, segmentation, list(candidates)[index], unchecked_words)


def _candidates(session: Session, segmentation: Segmentation, description: str) -> dict[Detection, DescribedObject]:
    """Return each object with the words that fit it. Parts and a spill follow, if the description names them."""
    asked_words = set(words_of(description))
    right = session.camera().frame().pose.rotation[:, 0]
    wholes = segmentation.objects + segmentation.held
    candidates = {whole: _describe(whole, nouns_for(whole, wholes), right) for whole in wholes}
    for whole in wholes:
        for part in _parts_named(whole, asked_words & PART_WORDS):
            candidates[part] = _describe(part, {part.name}, right, owner=candidates[whole])
    marks = find_marks(segmentation) if "spill" in asked_words else None
    if marks:
        spill = Detection.of_part(segmentation.frame, marks, "spill")
        candidates[spill] = _describe(spill, {"spill"}, right)
    return candidates


def _parts_named(whole: Detection, names: set[str]) -> list[Detection]:
    """Return an object's parts that have one of the names. Its "body" is all but its handles."""
    if not names:
        return []
    frame = whole.piece.frame
    parts = list(whole.parts)
    if not any(part.name == "handle" for part in parts):
        protrusion = find_protrusion(whole.region) if not whole.box.is_round else None
        if protrusion:
            parts.append(Detection.of_part(frame, protrusion, "handle"))
    is_handle = np.zeros(frame.depth.shape, bool)
    for part in parts:
        is_handle[part.region.v, part.region.u] |= part.name == "handle"
    body = whole.region.select(~is_handle[whole.region.v, whole.region.u])
    if "body" in names and MIN_REGION_PIXELS <= len(body) < len(whole.region):
        parts.append(Detection.of_part(frame, body, "body"))
    return [part for part in parts if part.name in names]


def _describe(
    detection: Detection, nouns: set[str], right: Array, owner: DescribedObject | None = None
) -> DescribedObject:
    """Return a detection in the form that words are matched against. A part has its owner's words too."""
    noun = detection.name or next((noun for noun in LABEL_NOUNS if noun in nouns), "object")
    words = frozenset({detection.color, *nouns, *(owner.words if owner else ())})
    box = detection.box
    minor_words = frozenset({*detection.minor_colors(), *(owner.minor_words if owner else ())})
    label = f"{detection.color} {noun}"
    return DescribedObject(words, box.centre, box.size, label, right, owner is not None, owner, minor_words)


def _named_by_detector(
    detector: ObjectDetector, segmentation: Segmentation, candidates: dict[Detection, DescribedObject], phrase: str
) -> list[DescribedObject]:
    """Return the whole objects round which the detector draws its best boxes for a phrase."""
    boxes = detector.boxes(segmentation.frame.rgb, phrase)
    scores = {}
    for detection, described in candidates.items():
        region = detection.region
        bounds = np.array([region.u.min(), region.v.min(), region.u.max() + 1, region.v.max() + 1])
        shared = (np.minimum(boxes[:, 2:4], bounds[2:]) - np.maximum(boxes[:, :2], bounds[:2])).clip(min=0).prod(axis=1)
        either = (boxes[:, 2:4] - boxes[:, :2]).prod(axis=1) + (bounds[2:] - bounds[:2]).prod() - shared
        is_its_box = shared > MIN_BOX_OVERLAP * either
        if is_its_box.any() and not described.is_part:
            scores[described] = boxes[is_its_box, 4].max()
    return [described for described, score in scores.items() if score >= MIN_SCORE_SHARE * max(scores.values())]
