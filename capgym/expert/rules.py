"""Keeping a goal's `Never` rules: each step is imagined first, and tried against them."""

from dataclasses import replace

from capgym.robots.pose import Array, Pose, floats
from capgym.tasks.goals import Goal, Predicate
from capgym.tasks.joint_predicates import Closed, Open, Pressed, TurnedOn
from capgym.tasks.objects import INSIDE
from capgym.tasks.predicates import Held, In, Lifted, On
from capgym.tasks.scene import TABLE
from capgym.tasks.state import PrivilegedState, ThingState

_NOBODY = frozenset[int]()


class Rules:
    """The rules in force at the goal's present stage."""

    def __init__(self, goal: Goal, state: PrivilegedState) -> None:
        self._forbidden, self._state = [rule.goal for rule in goal.rules], state

    def allow(self, *changed: ThingState) -> bool:
        things = {**self._state.things, **{true.thing.name: true for true in changed}}
        imagined = replace(self._state, things=things)
        return not any(goal.holds(imagined) for goal in self._forbidden)

    def allow_outcome(self, predicate: Predicate) -> bool:
        state = self._state
        if isinstance(predicate, Open | TurnedOn | Pressed | Closed):
            return self.allow(opened(state[predicate.thing], float(not isinstance(predicate, Closed))))
        if isinstance(predicate, Held | Lifted):
            return self.allow(carried(state[predicate.thing], getattr(predicate, "height", 0.0)))
        if isinstance(predicate, In):
            room = state[predicate.container].part(INSIDE)[0].position
            return self.allow(_moved(state[predicate.thing], room, predicate.container.name))
        if isinstance(predicate, On):
            true, below = state[predicate.thing], state[predicate.support]
            above = floats((0, 0, (below.extent[2] + true.extent[2]) / 2))
            return self.allow(_moved(true, below.position + above, predicate.support.name))
        return True


def carried(true: ThingState, lift: float, arm: int = 0) -> ThingState:
    pose, hand = true.pose.shifted((0, 0, lift)), frozenset({arm})
    return replace(true, pose=pose, moving_pose=pose, touching=frozenset(), touched_by=hand, held_by=hand)


def on_table(true: ThingState, spot: Array, table: float) -> ThingState:
    return _moved(true, floats((*spot, table + true.extent[2] / 2)), TABLE)


def opened(fixture: ThingState, opening: float) -> ThingState:
    joint = fixture.thing.joint
    assert joint is not None
    motion, anchor = floats(joint.axis) * joint.travel * opening, Pose.of(joint.anchor)
    moved = Pose.of(motion) if joint.kind == "slide" else anchor @ Pose.of().turned(motion) @ anchor.inverse()
    return replace(fixture, opening=opening, moving_pose=fixture.pose @ moved)


def _moved(true: ThingState, position: Array, support: str) -> ThingState:
    pose = Pose(position, true.pose.quaternion)
    return replace(
        true, pose=pose, moving_pose=pose, touching=frozenset({support}), touched_by=_NOBODY, held_by=_NOBODY
    )
