"""This module imagines the state that a step would lead to.

The planner tries each step against the goal's `Never` rules in this way before it takes it. With no turn to spare for
looking, the expert also plans one step after another on imagined states. Lengths are in metres.
"""

from dataclasses import replace

from capgym.expert.planning.aims import PLACING, WORKING, placing_of, worked_part
from capgym.expert.steps import Carry, Destination
from capgym.robots.pose import Array, Pose, floats
from capgym.tasks.goals import Goal, Predicate
from capgym.tasks.predicates import Held, In, Lifted, On
from capgym.tasks.scene import TABLE
from capgym.tasks.state import PrivilegedState, ThingState

_NOBODY = frozenset[int]()


class Rules:
    """These are the `Never` rules that are in force at the goal's present stage."""

    def __init__(self, goal: Goal, state: PrivilegedState) -> None:
        # A state that was read from text may seem to break a rule already, and then says nothing about that rule.
        self._forbidden = [rule.goal for rule in goal.rules if not rule.goal.holds(state)]
        self._state = state

    def allow(self, *changed: ThingState) -> bool:
        """Return whether no rule would be broken if these things were so."""
        imagined = with_changes(self._state, *changed)
        return not any(goal.holds(imagined) for goal in self._forbidden)

    def allow_outcome(self, predicate: Predicate) -> bool:
        """Return whether no rule would be broken if the predicate were brought about next."""
        state = self._state
        if isinstance(predicate, WORKING):
            part, opens = worked_part(predicate, state)
            return self.allow(opened(state[part], float(opens)))
        if isinstance(predicate, Held | Lifted):
            return self.allow(carried(state[predicate.thing], getattr(predicate, "height", 0.0)))
        if isinstance(predicate, PLACING) and isinstance(predicate, On | In):
            placing = placing_of(predicate, state)
            assert placing.anchor is not None
            anchor = state[placing.anchor]
            destination = Destination("in" if placing.is_inside else "on", anchor, anchor.position)
            return self.allow(put(state[placing.thing], destination, state.table_rise))
        return True


def with_changes(state: PrivilegedState, *changed: ThingState) -> PrivilegedState:
    """Return the state with these things in place of those of the same names."""
    return replace(state, things={**state.things, **{each.thing.name: each for each in changed}})


def after(state: PrivilegedState, step: Carry) -> PrivilegedState:
    """Return the state once a thing has been carried."""
    if step.destination is None:
        return with_changes(state, carried(step.thing, step.lift, step.arm))
    return with_changes(state, put(step.thing, step.destination, state.table_rise))


def carried(thing: ThingState, lift: float, arm: int = 0) -> ThingState:
    """Return a thing as it would be in an arm's hand, this much higher."""
    pose = thing.pose.shifted((0, 0, lift))
    hands = frozenset({arm})
    return replace(thing, pose=pose, moving_pose=pose, touching=frozenset(), touched_by=hands, held_by=hands)


def put(thing: ThingState, destination: Destination, table: float) -> ThingState:
    """Return a thing as it would lie at a destination. `table` is the height of the table's top."""
    anchor = destination.anchor
    if anchor is None or destination.relation not in ("on", "in"):
        return on_table(thing, destination.position, table)
    height = anchor.position[2]
    if destination.relation == "on":
        height += (anchor.extent[2] + thing.extent[2]) / 2
    return resting(thing, floats((*destination.position[:2], height)), anchor.thing.name)


def on_table(thing: ThingState, spot: Array, table: float) -> ThingState:
    """Return a thing as it would stand on the table at a spot's x and y."""
    return resting(thing, floats((*spot[:2], table + thing.extent[2] / 2)), TABLE)


def resting(thing: ThingState, position: Array, support: str) -> ThingState:
    """Return a thing as it would be with its centre at a position, let go and touching only its support."""
    pose = Pose(position, thing.pose.quaternion)
    touching = frozenset({support})
    return replace(thing, pose=pose, moving_pose=pose, touching=touching, touched_by=_NOBODY, held_by=_NOBODY)


def opened(fixture: ThingState, opening: float) -> ThingState:
    """Return a fixture as it would be when open by this share of its travel."""
    joint = fixture.thing.joint
    assert joint is not None
    motion = floats(joint.axis) * joint.travel * opening
    moved = Pose.of(motion)
    if joint.kind == "hinge":
        anchor = Pose.of(joint.anchor)
        moved = anchor @ Pose.of().turned(motion) @ anchor.inverse()
    return replace(fixture, opening=opening, moving_pose=fixture.pose @ moved)
