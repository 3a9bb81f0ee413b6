"""This module plans the steps that a goal asks of the hands themselves: lifting, holding, handing over and standing up.

Lengths are in metres, and arms are numbered from 0.
"""

import math
from collections.abc import Sequence

from capgym.expert.planning import arms, landmarks
from capgym.expert.planning.carries import Carrier
from capgym.expert.steps import (
    HandOver,
    Landmark,
    LiftTogether,
    PutDown,
    StandUp,
    Step,
)
from capgym.robots.pose import floats, norm
from capgym.robots.rig import Rig
from capgym.tasks.goals import Predicate
from capgym.tasks.objects import HANDLE
from capgym.tasks.predicates import Held, Lifted, Upright
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.two_arm_predicates import HandedOver

ROOM_FOR_TWO = 0.16
"""A thing must be this long for two hands to hold it at once."""
END_SHARES = {"stand": 0.35, "hand over": 0.38, "lift": 0.42}
"""A thing's ends are pointed at this share of its length from its middle."""
ACROSS_ANGLE = 0.5
"""A thing lies across the arm's line if it is within this many radians of that."""


class Holder:
    """This plans those steps at one moment.

    Args:
        agenda: The predicates of the goal's present stage.
        unmet: Those of them that do not hold.
    """

    def __init__(
        self,
        rig: Rig,
        state: PrivilegedState,
        carrier: Carrier,
        agenda: Sequence[Predicate],
        unmet: Sequence[Predicate],
    ) -> None:
        self._rig = rig
        self._state = state
        self._carrier = carrier
        self._agenda = agenda
        self._unmet = unmet

    def take(self, aim: Predicate, thing: ThingState) -> Step:
        """Return the step that stands a thing up, lifts it, or gets it into the right hand."""
        arm = self._carrier.arm_for(thing.position, holding=thing)
        if isinstance(aim, Upright):
            return self._stand_up(thing, arm)
        if isinstance(aim, Lifted) and aim.arms > 1:
            return LiftTogether(thing, self._two_grips(thing), self._carrier.holding_lift(thing, aim.height))
        name = thing.thing.name
        heights = [each.height for each in self._agenda if isinstance(each, Lifted) and each.thing.name == name]
        if not isinstance(aim, Held):
            return self._carrier.hold(thing, arm, max(heights), None, withdraws=False)
        taker = arm if aim.arm is None else aim.arm
        giver = aim.giver if isinstance(aim, HandedOver) else arm
        if (isinstance(aim, HandedOver) or self.is_across(aim)) and giver != taker:
            part = aim.by or (HANDLE if thing.thing.part(HANDLE) else None)
            box = thing.part(part) if part else (thing.pose, floats(thing.thing.size))
            if max(box[1][:2]) < ROOM_FOR_TWO:
                return self._carrier.relay(thing, arm)
            ends = landmarks.ends_of(thing, box, END_SHARES["hand over"], ("grip", "far_end"))
            return HandOver(thing, giver, taker, *ends)
        if taker in self._carrier.busy_arms():
            return PutDown(taker)
        grip = landmarks.part_landmark(thing, aim.by) if aim.by else None
        withdraws = len(self._rig.arms) > 1 and len(self._unmet) > 1 + len(heights)
        return self._carrier.hold(thing, taker, max(heights, default=0.0), grip, withdraws)

    def is_across(self, aim: Predicate) -> bool:
        """Return whether a predicate wants a thing in a hand that does not reach it."""
        if not isinstance(aim, Held) or aim.arm is None:
            return False
        return not arms.reaches(self._rig.arms[aim.arm], self._state[aim.thing].position)

    def _stand_up(self, thing: ThingState, arm: int) -> StandUp:
        """Return the step that tips a lying thing onto its foot."""
        top = landmarks.top_of(thing.pose, floats(thing.thing.size))
        along = thing.pose.rotation[:, 2] * thing.thing.size[2] * END_SHARES["stand"]
        own = frozenset({thing.thing.name})
        outwards = thing.position - self._rig.arms[arm].position
        angle = math.atan2(along[1], along[0]) - math.atan2(outwards[1], outwards[0])
        needs_turning = abs(math.cos(angle)) > math.sin(ACROSS_ANGLE)
        return StandUp(
            thing, arm, Landmark("foot", top - along, own), Landmark("head", top + along, own), needs_turning
        )

    def _two_grips(self, thing: ThingState) -> tuple[Landmark, Landmark]:
        """Return where each of two arms takes a thing: at its nearer handle, or else at its nearer end."""
        names = [part.name for part in thing.thing.parts if part.name.endswith(HANDLE)]
        grips = [landmarks.part_landmark(thing, name) for name in names]
        if len(grips) < 2:
            box = (thing.pose, floats(thing.thing.size))
            grips = list(landmarks.ends_of(thing, box, END_SHARES["lift"], ("grip", "grip")))
        grips.sort(key=lambda grip: norm(grip.position - self._rig.arms[0].position))
        first, second = (
            Landmark(f"grip{arm}", grip.position, grip.owners, grip.tolerance)
            for arm, grip in enumerate((grips[0], grips[-1]))
        )
        return first, second
