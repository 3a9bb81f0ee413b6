"""This module says in words what a turn has changed in the scene, for the option `changes`.

A turn is one run of the policy's code. The changes are measured from the depth and colour of the main camera, which is
the robot's first. If there is a describer, which is a vision model, it is asked to describe them instead. Positions are
in metres in the base frame.
"""

import math
from collections.abc import Sequence

import numpy as np

from capgym.env.addons import Describer
from capgym.errors import InputError
from capgym.primitives import Session
from capgym.primitives.results import short_text
from capgym.primitives.vision.changes import MIN_MOVE_DISTANCE, Change, ChangeTracker, turn_between
from capgym.primitives.vision.detections import Detection
from capgym.robots.pose import Array
from capgym.robots.rig import Rig

MAX_LISTED_CHANGES = 8
MAX_DESCRIPTION_LENGTH = 1500
"""A vision model's account is cut to this many characters."""
TIPPED_HEIGHT_RATIO = 1.6
"""An object has tipped, either over or upright, if its height has changed by this factor and `MIN_MOVE_DISTANCE` more.

That distance, 1 cm, is the least shift that counts as a move, since a smaller one may come from a partial view.
"""


def check_rig(rig: Rig, describer: Describer | None) -> None:
    """Raise an InputError if the rig's cameras cannot show what has changed."""
    if not rig.camera_names:
        raise InputError("The option changes needs a camera.")
    main_camera = rig.camera_names[0]
    can_measure = main_camera not in rig.wrist_cameras and rig.camera(main_camera).senses_depth
    if not (describer or can_measure):
        raise InputError("Changes are measured by a fixed main camera with depth. Without one, name a --describer.")


class ChangeReporter:
    """This looks through the main camera at the start and after each turn, and reports the differences."""

    STATE_ATTRIBUTES = ("_tracker", "_last_picture")

    def __init__(self, session: Session, describer: Describer | None, instruction: str, numbers_objects: bool) -> None:
        """With `numbers_objects`, each object is also named by the number that the option `marks` draws on it."""
        self._session = session
        self._describer = describer
        self._instruction = instruction
        self._numbers_objects = numbers_objects
        self._tracker: ChangeTracker | None = None
        self._last_picture: Array = np.empty(0)

    def begin(self) -> None:
        """Take the first look, with which the first turn's is compared."""
        camera = self._session.camera()
        if not self._describer:
            self._tracker = ChangeTracker(camera.segmentation())
        self._last_picture = camera.frame().rgb

    def lines(self, *, asks_describer: bool) -> list[str]:
        """Return a line for each change since the last call. Without `asks_describer`, a vision model is not asked."""
        if self._tracker:
            sentences = self._measured_changes(self._tracker)
        else:
            sentences = [self._described_changes(asks_describer)]
        return [f"[changed] {sentence}" for sentence in sentences if sentence]

    def _measured_changes(self, tracker: ChangeTracker) -> list[str]:
        arm_states = [arm.state() for arm in self._session.arms]
        holding_hands = [state.pose.position for state in arm_states if state.gripper and state.gripper.holding]
        segmentation = self._session.camera().segmentation()
        numbered = segmentation.objects if self._numbers_objects else []
        changes = tracker.changes(segmentation, holding_hands)
        # Two parts of one object may give the same sentence.
        sentences = list(dict.fromkeys(_change_text(change, numbered) for change in changes))
        left_out = len(sentences) - MAX_LISTED_CHANGES
        if left_out > 0:
            return [*sentences[:MAX_LISTED_CHANGES], f"and {left_out} more"]
        return sentences

    def _described_changes(self, asks_describer: bool) -> str:
        before = self._last_picture
        self._last_picture = self._session.camera().frame().rgb
        if not (asks_describer and self._describer):
            return ""
        description = self._describer.describe(before, self._last_picture, self._instruction)
        return " ".join(description.split())[:MAX_DESCRIPTION_LENGTH]


def _change_text(change: Change, numbered: Sequence[Detection]) -> str:
    """Describe an object that has gone, has appeared, or has moved."""
    before = change.before
    after = change.after
    if after is None:
        assert before is not None
        fate = "seems to be in the hand" if change.is_held else "cannot be seen"
        return f"{_object_name(before)} has left its place, and {fate}"
    place = _place_text(after, change.resting_on, numbered)
    if before is None:
        return f"something {after.color}, which may be a part, has come into view at {place}"

    distance = math.dist(before.box.centre, after.box.centre)
    # This is the rotation about z. It is 0 if it is small, or if the object's outline cannot show it.
    degrees = math.degrees(turn_between(before, after))
    if distance < MIN_MOVE_DISTANCE and not degrees:
        return f"{_object_name(before)} is back in its place"
    old_height = before.box.size[2]
    new_height = after.box.size[2]
    has_tipped = max(old_height, new_height) > TIPPED_HEIGHT_RATIO * min(old_height, new_height) + MIN_MOVE_DISTANCE
    rotation = ""
    # An object that lies in or on another may only seem to have another height.
    if has_tipped and not change.resting_on:
        rotation = f" is now {new_height * 100:.0f} cm tall and not {old_height * 100:.0f}, and"
    elif degrees:
        rotation = f" turned {abs(degrees):.0f} degrees and"
    return f"{_object_name(before)}{rotation} moved {distance * 100:.0f} cm to {place}"


def _place_text(detection: Detection, support: Detection | None, numbered: Sequence[Detection]) -> str:
    """Say where an object now is, and what it lies in or on, if that is not the table."""
    place = short_text(detection.box.centre) + _number_text(detection, numbered)
    if support is None:
        return place
    # It is inside if its bottom lies below the other's top by clearly more than a measurement can be off.
    is_inside = detection.box.low[2] < support.box.high[2] - 2 * MIN_MOVE_DISTANCE
    relation = "is in" if is_inside else "rests on"
    return f"{place}, and now {relation} the {support.color} one{_number_text(support, numbered)}"


def _number_text(detection: Detection, numbered: Sequence[Detection]) -> str:
    return f" (number {numbered.index(detection)})" if numbered else ""


def _object_name(detection: Detection) -> str:
    """Name an object by its colour and its earlier place, which is all that the camera knows of it."""
    return f"the {detection.color} object from {short_text(detection.box.centre)}"
