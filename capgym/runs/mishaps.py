"""This module finds the first mishap of an episode that the policy did not recover from.

It goes through the episode's recorded motion again, and looks at the true state after each call of a primitive. A
mishap is a missed or wrong grasp, a dropped or misplaced object, a refused or blocked motion, or a turn whose code is
missing, raises an error or meets a limit. The policy has recovered from it if it later advances, by taking an object of
the goal in hand or by newly meeting a condition. A mere mistake in the code is also made good by a later turn that
drives the robot with no error.

The policy is whatever writes the code of each turn, and a primitive is a function that this code calls, such as
`close_gripper`. The goal consists of conditions, or predicates, such as `On`. It may also have rules, which forbid
something for the whole episode. A broken rule is a mishap too, which replaces any earlier one and has no recovery.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from capgym.records.episode import Call, Cause, Failure, Turn
from capgym.records.motion import FRAME_RATE
from capgym.robots.pose import Array, floats, norm
from capgym.tasks.goals import Predicate
from capgym.tasks.joint_predicates import Pressed
from capgym.tasks.predicates import Held, Lifted
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.world import World

AIMED_DISTANCE = 0.03
"""Fingers that close on nothing within this many metres of an object were at least aimed at it."""
MOVED_DISTANCE = 0.01
"""A hand or an object has moved if it is more than this many metres from where it began."""
RELEASE_WIDTH = 0.002
"""An object was let go, and did not slip out, if the fingers opened by at least this many metres as it left."""
PERCEPTION_PRIMITIVES = (
    "look",
    "deproject",
    "find_objects",
    "object_at",
    "locate",
    "segment",
    "point_cloud",
    "get_object_pose",
)
GRASP_PRIMITIVES = ("grasps", "sample_grasp_pose")
PROBING_PRIMITIVES = ("move_until_contact", "pull", "twist")
"""These are meant to end in contact, with a surface or with a mechanism's stop."""


@dataclass(frozen=True)
class _GoalStatus:
    """This is how the goal stands at one time.

    Attributes:
        state: The true state of the scene.
        met: The indices of the goal's predicates that hold.
        held: The names of the goal's objects that a hand holds.
    """

    state: PrivilegedState
    met: frozenset[int]
    held: frozenset[str]


class MishapTracker:
    """This follows an episode turn by turn, and keeps the first mishap since the last advance.

    Attributes:
        mishap: That mishap, or None if none still stands. Once a rule is broken, it is that breach for good.
        goal_objects: The names of the objects that the goal needs to be moved.
        has_advanced: Whether the policy ever took one of them in hand, or newly met a condition.
        has_hand_moved: Whether any hand ever left its start.
    """

    def __init__(self, played: World) -> None:
        """Begin at the start of the episode that was `played`, in a copy of its world."""
        self._motion = played.motion()
        self._world = played.restarted()
        self._goal = self._world.goal
        self._frame = 0
        self._turn_number = 0
        self._is_rule_broken = False
        # A button has only to be pressed, and need never be held.
        predicates = [predicate for predicate in self._goal.predicates if not isinstance(predicate, Pressed)]
        self.goal_objects = {name for name in map(_subject_name, predicates) if name is not None}
        # The goal wants these held or lifted at the end, so even letting go of one on purpose counts as a drop.
        self._objects_to_keep = {_subject_name(each) for each in predicates if isinstance(each, Held | Lifted)}
        self._now = self._status_at(0.0)
        self.mishap: Failure | None = None
        self.has_advanced = False
        self.has_hand_moved = False

    def follow_turn(self, number: int, turn: Turn) -> None:
        """Go through the next turn, whose `number` is counted from 1."""
        self._turn_number = number
        # A simulated robot's clock runs only while it moves or waits, so a turn that only looks takes no time.
        moves_robot = bool(turn.calls) and turn.calls[-1].time > self._now.state.time
        if self.mishap and self.mishap.cause == "code_error" and moves_robot and not turn.error:
            # Code that now runs has made good an earlier error.
            self.mishap = None
        released: set[str] = set()
        for call in turn.calls:
            before = self._now
            self._advance_to(call.time)
            released |= self._check_lost_objects(call, before)
            self._check_grasp(call)
            self._check_motion(call)
        self._advance_to(turn.time)
        for name in sorted(released - self._now.held):
            self._check_placement(name)
        if turn.problem:
            self._note_mishap("code_error", "the reply had no code to run")
        elif turn.error:
            self._note_mishap(*_cause_of_error(turn.error, turn.calls[-1] if turn.calls else None))

    def _advance_to(self, seconds: float) -> None:
        """Move on to a time of the episode, and notice a broken rule or an advance on the way."""
        before = self._now
        self._now = self._status_at(seconds)
        self.has_hand_moved = self.has_hand_moved or self._is_hand_away()
        if self._is_rule_broken:
            # No later advance makes up for a broken rule.
            return
        if any(rule.broken for rule in self._goal.rules):
            self._is_rule_broken = True
            self.mishap = Failure("other", self._turn_number, "it broke one of the task's rules")
        elif self._now.met - before.met or self._now.held - before.held:
            self.mishap = None
            self.has_advanced = True

    def _status_at(self, seconds: float) -> _GoalStatus:
        """Step through the recorded poses of the scene to the first at or after `seconds`, and look at the goal."""
        # The tolerance keeps a time that lies exactly on a frame from being rounded up to the next.
        target_frame = min(math.ceil(seconds * FRAME_RATE - 1e-6), len(self._motion) - 1)
        while self._frame < target_frame:
            self._frame += 1
            self._world.pass_through(self._motion[self._frame])
        state = self._world.state()
        met = frozenset(index for index, predicate in enumerate(self._goal.predicates) if predicate.holds(state))
        held = frozenset(name for name in self.goal_objects if state[name].held_by)
        return _GoalStatus(state, met, held)

    def _check_lost_objects(self, call: Call, before: _GoalStatus) -> set[str]:
        """Note each object that was dropped during the call, and return those that were let go on purpose."""
        released = set()
        for name in sorted(before.held - self._now.held):
            # `held_by` has the indices of the arms that hold it. Of two, only the first is looked at.
            arm = min(before.state[name].held_by)
            if self._now.state.hands[arm].width < before.state.hands[arm].width + RELEASE_WIDTH:
                self._note_mishap("drop", f"the {name} left the hand during {call.name}")
            elif name in self._objects_to_keep:
                self._note_mishap("drop", f"it let go of the {name}")
            else:
                released.add(name)
        return released

    def _check_grasp(self, call: Call) -> None:
        """Note a mishap if the call closed the fingers, away from the start, on none of the goal's objects."""
        if _primitive_name(call) != "close_gripper" or not self.goal_objects:
            return
        # Closing the fingers with the hands still at their start is taken as getting ready, and not as a grasp.
        if self._now.held or not self._is_hand_away():
            return
        state = self._now.state
        wrong_objects = [name for name, thing in state.things.items() if thing.held_by]
        if wrong_objects:
            self._note_mishap("perception", f"it took the {wrong_objects[0]}, which the goal is not about")
            return
        distance, nearest = min(
            (_distance_to_object(hand.pose.position, state[name]), name)
            for name in self.goal_objects
            for hand in state.hands
        )
        if distance > AIMED_DISTANCE:
            self._note_mishap("perception", f"the fingers closed {distance * 100:.0f} cm from the {nearest}")
        else:
            self._note_mishap("grasp", f"the fingers closed at the {nearest}, and did not hold it")

    def _check_motion(self, call: Call) -> None:
        """Note a mishap if the call was a motion that was refused, or in which the empty hand ran into something."""
        was_refused = call.status in ("unreachable", "out_of_bounds")
        is_unwanted_contact = call.status == "contact" and _primitive_name(call) not in PROBING_PRIMITIVES
        has_collided = is_unwanted_contact or call.status == "blocked"
        # With an object in hand, contact is the usual way to set it down.
        if was_refused or (has_collided and not self._now.held):
            self._note_mishap("reach", f'{call.name} ended as "{call.status}"')

    def _check_placement(self, name: str) -> None:
        """Note a mishap if an object that was let go meets none of the conditions that are about it."""
        met_predicates = [self._goal.predicates[index] for index in self._now.met]
        if not any(_subject_name(predicate) == name for predicate in met_predicates):
            self._note_mishap("placement", f"it let go of the {name} where the goal does not want it")

    def _is_hand_away(self) -> bool:
        """Return whether any hand is now away from where it began."""
        hands = zip(self._world.start.hands, self._now.state.hands, strict=True)
        return any(start.pose.distance(now.pose) > MOVED_DISTANCE for start, now in hands)

    def _note_mishap(self, cause: Cause, detail: str) -> None:
        """Keep this mishap, unless an earlier one still stands."""
        if self.mishap is None:
            self.mishap = Failure(cause, self._turn_number, detail)


def _cause_of_error(error: str, last_call: Call | None) -> tuple[Cause, str]:
    """Put an exception in the policy's code down to a cause, which may be that its last call had found nothing."""
    # The error is a name, and that of each limit ends in "Limit", as "CpuLimit" does.
    if error.endswith("Limit"):
        return "limit", f"the turn met the {error}"
    if last_call:
        name = _primitive_name(last_call)
        if name in GRASP_PRIMITIVES and last_call.reason in ("no_grasp", "out_of_reach"):
            cause: Cause = "reach" if last_call.reason == "out_of_reach" else "grasp"
            return cause, f"{last_call.name} found no grasp"
        if name == "placements" and last_call.reason in ("no_placement", "out_of_reach"):
            return "placement", "placements found no place"
        # A bad argument is the code's own mistake.
        has_given_up = last_call.status == "raised" and last_call.reason != "bad_argument"
        # StopIteration comes from code such as `next(o for o in find_objects() if o.color == "blue")`.
        has_found_nothing = has_given_up or last_call.status == "empty" or error == "StopIteration"
        if (name in PERCEPTION_PRIMITIVES and has_found_nothing) or (name in GRASP_PRIMITIVES and has_given_up):
            return "perception", f"{last_call.name} did not give what the code looked for"
    return "code_error", f"the code raised {error}"


def _primitive_name(call: Call) -> str:
    """Return the call's name without the suffix, such as "_arm0", that high-level primitives have with two arms."""
    return re.sub(r"_arm\d+$", "", call.name)


def _subject_name(predicate: Predicate) -> str | None:
    """Return the name of the object that a predicate is chiefly about, such as the upper one of `On`."""
    subject = predicate.subject_thing
    return subject.name if subject else None


def _distance_to_object(point: Array, target: ThingState) -> float:
    """Return the metres from a point to an object's bounding box, or to the box of a part such as its handle."""
    boxes = [(target.pose, floats(target.thing.size))]
    boxes += [target.part(part.name) for part in target.thing.parts]
    distances = []
    for pose, size in boxes:
        point_in_box_frame = pose.inverse().apply(point)
        distances.append(norm(np.maximum(abs(point_in_box_frame) - size / 2, 0)))
    return min(distances)
