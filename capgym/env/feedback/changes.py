"""A text of what changed in a turn, for the option `changes`."""

import math

from capgym.env.addons import Describer
from capgym.errors import InputError
from capgym.primitives import Session
from capgym.primitives.results import short_text
from capgym.primitives.vision.changes import MOVED, Change, ChangeTracker, turn_between
from capgym.primitives.vision.segmentation import Detection
from capgym.robots.rig import Rig

MAX_TOLD, MAX_DESCRIPTION = 8, 1500
TIPPED = 1.6
"""By this factor an object's height changes when it falls over, or is stood up."""


def check_rig(rig: Rig, describer: Describer | None) -> None:
    if not rig.camera_names:
        raise InputError("The option changes needs a camera.")
    if not describer and (rig.camera_names[0] in rig.wrist_cameras or not rig.camera(rig.camera_names[0]).senses_depth):
        raise InputError("Changes are measured by a fixed main camera with depth. Without one, name a --describer.")


class ChangeReporter:
    """It looks through the main camera, now and at each call of `lines`."""

    def __init__(self, session: Session, describer: Describer | None, instruction: str, numbered: bool) -> None:
        self._numbered = numbered
        self._session, self._describer, self._instruction = session, describer, instruction
        self._watch = None if describer else ChangeTracker(session.camera().segmentation())
        self._before = session.camera().frame().rgb

    def lines(self, *, wanted: bool = True) -> list[str]:
        """If they are not `wanted`, no model is asked."""
        camera = self._session.camera()
        if self._watch:
            states = (arm.state() for arm in self._session.arms)
            hands = [each.pose.position for each in states if each.gripper and each.gripper.holding]
            survey = camera.segmentation()
            marks = survey.objects if self._numbered else []
            told = list(dict.fromkeys(_in_words(each, marks) for each in self._watch.changes(survey, hands)))
            told[MAX_TOLD:] = [f"and {len(told) - MAX_TOLD} more"] * (len(told) > MAX_TOLD)
        else:
            assert self._describer is not None
            before, self._before = self._before, camera.frame().rgb
            said = self._describer.describe(before, self._before, self._instruction) if wanted else ""
            told = [" ".join(said.split())[:MAX_DESCRIPTION]]
        return [f"[changed] {line}" for line in told if line]


def _in_words(change: Change, marks: list[Detection]) -> str:
    before, after = change.before, change.after
    if after is None:
        assert before is not None
        fate = "seems to be in the hand" if change.is_held else "cannot be seen"
        return f"{_named(before)} has left its place, and {fate}"

    def number(found: Detection) -> str:
        return f" (number {marks.index(found)})" if marks else ""

    place = short_text(after.box.centre) + number(after)
    if support := change.support:
        inside = after.box.low[2] < support.box.high[2] - 2 * MOVED
        place += f", and now {'is in' if inside else 'rests on'} the {support.color} one{number(support)}"
    if before is None:
        return f"something {after.color}, which may be a part, has come into view at {place}"
    distance, turn = math.dist(before.box.centre, after.box.centre), math.degrees(turn_between(before, after))
    if distance < MOVED and not turn:
        return f"{_named(before)} is back in its place"
    heights = before.box.size[2], after.box.size[2]
    more = f" turned {abs(turn):.0f} degrees and" * bool(turn)
    if max(heights) > TIPPED * min(heights) + MOVED and not support:
        more = f" is now {heights[1] * 100:.0f} cm tall and not {heights[0] * 100:.0f}, and"
    return f"{_named(before)}{more} moved {distance * 100:.0f} cm to {place}"


def _named(found: Detection) -> str:
    return f"the {found.color} object from {short_text(found.box.centre)}"
