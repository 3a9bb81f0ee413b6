"""Where a failure began, from the episode's calls and the true state after each.

It is the first mishap after the last advance, which is a goal's object taken in hand or a condition newly met.
A mishap before that was recovered from.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from capgym.robots.pose import floats, norm
from capgym.runs.episode import Call, Cause, Episode, Failure, Turn
from capgym.runs.motion import FRAME_RATE
from capgym.tasks.goals import Goal
from capgym.tasks.predicates import Held, Lifted, Pressed
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.thing import Thing
from capgym.tasks.world import World

BESIDE = 0.03
"""Metres from an object within which fingers that close on nothing were at least aimed at it."""
MOVED, OPENED = 0.01, 0.002
SEEING = ("look", "deproject", "find_objects", "object_at", "segment", "point_cloud", "get_object_pose")
GRASPING = ("grasps", "sample_grasp_pose")
_STATUS = re.compile(r"status='(\w+)'")


@dataclass(frozen=True)
class _Moment:
    state: PrivilegedState
    met: frozenset[int]
    held: frozenset[str]
    """Of the things that the goal is about."""


def diagnose(episode: Episode, played: World) -> Failure:
    """For an episode that was judged a failure, with the world as it ended."""
    last = len(episode.turns)
    if episode.ending == "unstable":
        return Failure("other", last, "it made the physics unstable")
    try:
        return _diagnose(episode, played)
    except Exception as error:
        # The episode has been judged. An error here would take it out of the rate, and only ever a failure.
        return Failure("other", last, f"its cause could not be worked out ({type(error).__name__}: {error})"[:300])


def _diagnose(episode: Episode, played: World) -> Failure:
    story = _Story(played)
    for number, turn in enumerate(episode.turns, 1):
        story.follow(number, turn)
    if story.mishap:
        return story.mishap
    last, start, end = len(episode.turns), played.start, played.state()
    if episode.ending == "refused":
        return Failure("other", last, "the server's moderation refused the conversation")
    if episode.ending.endswith("_limit") and (episode.ending != "turn_limit" or last > 1):
        return Failure("limit", last, f"it met the {episode.ending.replace('_', ' ')}")
    if not played.at_rest:
        return Failure("placement", last, "the scene did not come to rest")
    if story.advanced or len(end.marks) < len(start.marks) or any(_has_moved(start[n], end[n]) for n in story.wanted):
        return Failure("placement", last, "it stopped with the goal not yet met")
    if other := next((name for name in end.things if _has_moved(start[name], end[name])), None):
        return Failure("placement", last, f"it moved the {other}, and stopped with the goal not yet met")
    if story.hand_moved:
        return Failure("reach", last, "the hand moved, and never took hold of what the goal is about")
    return Failure("other", last, "it stopped with nothing done")


class _Story:
    """The episode gone through again, on its recorded motion."""

    def __init__(self, played: World) -> None:
        self._motion, self._world, self._frame = played.motion(), played.restarted(), 0
        self._goal: Goal = self._world.goal
        # What has only to be pressed need not be held.
        about = [each for each in self._goal.predicates if not isinstance(each, Pressed)]
        self.wanted = {thing.name for each in about if isinstance(thing := getattr(each, "thing", None), Thing)}
        self._to_keep = {each.thing.name for each in about if isinstance(each, Held | Lifted)}
        self._now = self._moment(0.0)
        self.mishap: Failure | None = None
        self.advanced = self.hand_moved = self._rule_broken = False
        self._turn = 0

    def follow(self, number: int, turn: Turn) -> None:
        self._turn, let_go = number, set[str]()
        moves = bool(turn.calls) and turn.calls[-1].time > self._now.state.time
        if self.mishap and self.mishap.cause == "code_error" and moves and not turn.error:
            self.mishap = None
        for call in turn.calls:
            name, before = re.sub(r"_arm\d+$", "", call.name), self._advance_to(call.time)
            for lost in sorted(before.held - self._now.held):
                arm = min(before.state[lost].held_by)
                if self._now.state.hands[arm].width < before.state.hands[arm].width + OPENED:
                    self._note("drop", f"the {lost} left the hand during {call.name}")
                elif lost in self._to_keep:
                    self._note("drop", f"it let go of the {lost}")
                else:
                    let_go.add(lost)
            if (
                name == "close_gripper"
                and self.wanted
                and not self._now.held
                and _has_left(self._world.start, self._now.state)
            ):
                self._note(*self._missed_grasp())
            self._check_motion(name, call)
        self._advance_to(turn.time)
        for released in sorted(let_go - self._now.held):
            about = [
                i for i, p in enumerate(self._goal.predicates) if getattr(getattr(p, "thing", 0), "name", 0) == released
            ]
            if not self._now.met & set(about):
                self._note("placement", f"it let go of the {released} where the goal does not want it")
        if turn.problem:
            self._note("code_error", "the reply had no code to run")
        elif turn.error:
            self._note(*_cause_of_error(turn))

    def _advance_to(self, seconds: float) -> _Moment:
        """Returns the moment before."""
        before, self._now = self._now, self._moment(seconds)
        self.hand_moved |= _has_left(self._world.start, self._now.state)
        if not self._rule_broken and any(rule.broken for rule in self._goal.rules):
            self._rule_broken, self.mishap = True, Failure("other", self._turn, "it broke one of the task's rules")
        if (self._now.met - before.met or self._now.held - before.held) and not self._rule_broken:
            self.mishap, self.advanced = None, True
        return before

    def _moment(self, seconds: float) -> _Moment:
        while self._frame < min(math.ceil(seconds * FRAME_RATE - 1e-6), len(self._motion) - 1):
            self._frame += 1
            self._world.pass_through(self._motion[self._frame])
        state = self._world.state()
        met = frozenset(index for index, each in enumerate(self._goal.predicates) if each.holds(state))
        return _Moment(state, met, frozenset(name for name in self.wanted if state[name].held_by))

    def _missed_grasp(self) -> tuple[Cause, str]:
        state = self._now.state
        if other := next((name for name, true in state.things.items() if true.held_by), None):
            return "perception", f"it took the {other}, which the goal is not about"
        gap, name = min((_gap(state[name], hand.pose.position), name) for name in self.wanted for hand in state.hands)
        if gap > BESIDE:
            return "perception", f"the fingers closed {gap * 100:.0f} cm from the {name}"
        return "grasp", f"the fingers closed at the {name}, and did not hold it"

    def _check_motion(self, name: str, call: Call) -> None:
        for status in _STATUS.findall(call.result):
            collided = status == "contact" and name != "move_until_contact"
            if status in ("unreachable", "out_of_bounds") or ((collided or status == "blocked") and not self._now.held):
                self._note("reach", f'{call.name} ended as "{status}"')

    def _note(self, cause: Cause, detail: str) -> None:
        self.mishap = self.mishap or Failure(cause, self._turn, detail)


def _cause_of_error(turn: Turn) -> tuple[Cause, str]:
    error = str(turn.error)
    if error.endswith("Limit"):
        return "limit", f"the turn met the {error}"
    if turn.calls:
        call = turn.calls[-1]
        name, refused = re.sub(r"_arm\d+$", "", call.name), call.result.startswith("ValueError")
        # These words come from the checks of arguments, whose mistakes are the code's own.
        found_none = (
            (refused and not re.search(r" must be |It takes ", call.result))
            or error == "StopIteration"
            or call.result == "[]"
        )
        if found_none and name in GRASPING and (call.result == "[]" or "no grasp" in call.result):
            return "reach" if "out of reach" in turn.output else "grasp", f"{call.name} found no grasp"
        if found_none and (name in SEEING or (refused and name in GRASPING)):
            return "perception", f"{call.name} did not give what the code looked for"
    return "code_error", f"the code raised {error}"


def _gap(true: ThingState, point: np.ndarray) -> float:
    boxes = [(true.pose, floats(true.thing.size)), *(true.part(part.name) for part in true.thing.parts)]
    return min(norm(np.maximum(abs(pose.inverse().apply(point)) - size / 2, 0)) for pose, size in boxes)


def _has_left(start: PrivilegedState, now: PrivilegedState) -> bool:
    return any(one.pose.distance(other.pose) > MOVED for one, other in zip(start.hands, now.hands, strict=True))


def _has_moved(start: ThingState, end: ThingState) -> bool:
    return start.moving_pose.distance(end.moving_pose) > MOVED or abs(start.opening - end.opening) > 0.05
