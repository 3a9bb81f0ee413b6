"""This module defines `Planner`, which chooses the next step that a goal calls for in one state of the scene.

It takes the first predicate that does not hold, and asks what must happen before that can be brought about: a hand must
be emptied, a drawer opened, or something moved out of the way. It keeps nothing between steps, so after any mishap the
next step is simply planned from the new state. Lengths are in metres.
"""

import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from capgym.expert.planning import aims, landmarks, obstacles
from capgym.expert.planning.carries import FLAT_HEIGHT, Carrier
from capgym.expert.planning.holds import Holder
from capgym.expert.planning.imagination import Rules, opened
from capgym.expert.steps import (
    NO_SIDE,
    Destination,
    Insert,
    Push,
    PutDown,
    Raise,
    Step,
    Thread,
    Wipe,
    name_of,
)
from capgym.robots.pose import norm
from capgym.robots.rig import Rig
from capgym.tasks.goals import Goal, Predicate
from capgym.tasks.objects import HANDLE, INSIDE
from capgym.tasks.predicates import Around, Held, In, Lifted, Near, Wiped
from capgym.tasks.state import PrivilegedState, ThingState

WIDE_OPEN = {"slide": 0.75, "hinge": 0.55}
"""A drawer or a door admits a hand once it is open by this share of its travel."""
AJAR = 0.1
SNUG_PLAY = 0.006
"""A thing with less play than this in a container has to be inserted by touch."""
CLOSE_FIT = 0.01
TALLER_THAN_DRAWER = 3.0
"""A thing may not stand in a place with less headroom than the first, nor in a drawer if it is this many times as tall
as half of that."""
DRAWER_ROOM = 0.05
FULLY_OPEN = 0.97
"""A drawer is pulled out to that share of its travel, unless it is this much further out than a thing is wide."""
GRIP_ROOM = 0.006
"""A thing has to be this much narrower than the open fingers to be picked up."""


class Planner:
    """This plans for one moment.

    Args:
        tries: How often each step has been taken so far, by its name.
        hemmed_in: The names of the things round which `grasps` has just found no room.
    """

    def __init__(
        self,
        goal: Goal,
        rig: Rig,
        state: PrivilegedState,
        tries: Counter[str],
        hemmed_in: Collection[str] = (),
    ) -> None:
        self._rig = rig
        self._state = state
        self._tries = tries
        self._hemmed_in = hemmed_in
        self._rules = Rules(goal, state)
        self._carrier = Carrier(rig, state, self._rules)
        self._agenda = aims.ordered_agenda(goal, state)
        self._unmet = [predicate for predicate in self._agenda if not predicate.holds(state)]
        self._holder = Holder(rig, state, self._carrier, self._agenda, self._unmet)

    def next_step(self) -> Step | None:
        """Return the next step, or None if all that the goal asks for now holds."""
        if not self._unmet:
            return None
        aim = next(filter(self._rules.allow_outcome, self._unmet), self._unmet[0])
        if isinstance(aim, Held):
            # Both hands must still be free while anything has to be passed across.
            aim = next(filter(self._holder.is_across, self._unmet), aim)
        if isinstance(aim, Wiped):
            wiper = next((arm for arm, mount in enumerate(self._rig.arms) if not mount.model.hand.gripper), 0)
            return Wipe(landmarks.wiping_path(self._state.marks, self._state.table_rise), wiper)
        if isinstance(aim, aims.WORKING):
            part, opens = aims.worked_part(aim, self._state)
            return self._work(self._state[part], opens)
        if isinstance(aim, aims.PLACING):
            return self._place(aim, aims.placing_of(aim, self._state))
        thing = self._state[aim.named_things[0]]
        if isinstance(aim, Lifted) and len(thing.held_by) >= aim.arms == 1:
            return Raise(min(thing.held_by))
        if thing.held_by:
            return PutDown(min(thing.held_by))
        return self._make_way(thing) or self._holder.take(aim, thing)

    def _work(self, fixture: ThingState, opens: bool) -> Step:
        """Return the step that opens or shuts a fixture, or what has to come before that."""
        state = self._state
        wanted = opened(fixture, float(opens))
        if not self._rules.allow(wanted):
            others = [each for each in state.things.values() if each.thing.joint and each is not fixture]
            for other, other_opens in itertools.product(others, (False, True)):
                first = opened(other, float(other_opens))
                if self._rules.allow(first) and self._rules.allow(wanted, first):
                    return self._work(other, other_opens)
        arm = self._carrier.arm_for(fixture.position)
        if arm in self._carrier.busy_arms():
            return PutDown(arm)
        # What is still needed comes out before the drawer is shut.
        needed = [state[aim.named_things[0]] for aim in self._unmet if aim.named_things and not opens]
        shut_in = [thing for thing in needed if not thing.thing.fixed and fixture in self._covers_of(thing)]
        # What has been put in its place stays there. A door that shuts nudges it further in.
        met = [aim for aim in self._agenda if isinstance(aim, aims.PLACING) and aim not in self._unmet and not opens]
        placed = {aim.named_things[0].name for aim in met}
        blocker = obstacles.in_the_sweep(state, fixture, float(opens), placed)
        if shut_in and self._admits(fixture):
            blocker = shut_in[0]
        if blocker:
            return self._carrier.set_aside(blocker)
        step = landmarks.work_on(state, fixture, opens, arm, attempt=0)
        return landmarks.work_on(state, fixture, opens, arm, self._tries[name_of(step)])

    def _place(self, aim: Predicate, placing: aims.Placing) -> Step:
        """Return the step that puts a thing in its place, or what has to come before that."""
        state = self._state
        thing = state[placing.thing]
        anchor = state[placing.anchor] if placing.anchor else None
        destination = self._destination(aim, placing, thing, anchor)
        arm = self._carrier.arm_for(thing.position, destination.position, holding=thing)
        is_pushed = destination.relation == "beside" or anchor is None
        if is_pushed and not thing.held_by and self._must_push(thing, arm):
            return Push(thing, destination, arm, is_flat=bool(thing.extent[2] < FLAT_HEIGHT))
        preparation = self._clear_place(placing, thing, anchor) or self._make_way(thing)
        is_special = isinstance(aim, Around) or (isinstance(aim, In) and self._is_snug(thing, state[aim.container]))
        if thing.held_by and (preparation or is_special):
            return PutDown(arm)
        if preparation:
            return preparation
        carry = self._carrier.carry(thing, destination)
        if not is_special and self._goes_in_lying(placing, thing, self._tries[name_of(carry)]):
            return self._carrier.carry(thing, replace(destination, is_lying=True))
        if anchor is None or not is_special or carry.destination is not destination:
            return carry
        if isinstance(aim, Around):
            return Thread(thing, anchor, arm, landmarks.part_landmark(thing, HANDLE))
        return Insert(thing, anchor, arm)

    def _destination(
        self, aim: Predicate, placing: aims.Placing, thing: ThingState, anchor: ThingState | None
    ) -> Destination:
        if isinstance(aim, Near) and anchor:
            return self._carrier.beside(thing, anchor)
        # The first of several things that share a place goes to one side, and the next to the other.
        sharing: list[Predicate] = [
            each for each in self._agenda if isinstance(each, aims.PLACING) and self._is_same_place(each, placing)
        ]
        side = (0, 1 if sharing.index(aim) % 2 else -1) if len(sharing) > 1 else NO_SIDE
        relation: Literal["in", "on"] = "in" if placing.is_inside else "on"
        is_whole = anchor is not None and not anchor.thing.fixed
        if anchor and (placing.centre is None or (is_whole and placing.is_inside)):
            return Destination(relation, anchor, anchor.position, side=side)
        landmark = landmarks.place_landmark(self._state, placing)
        return Destination(relation, anchor, landmark.position, landmark, side)

    def _goes_in_lying(self, placing: aims.Placing, thing: ThingState, tries: int) -> bool:
        """Return whether a thing is laid on its side: if it is taller than a drawer, or has not gone in standing."""
        if not placing.is_inside or placing.half_sides is None or placing.anchor is None:
            return False
        is_tall = thing.extent[2] > max(thing.extent[:2].min(), 2 * placing.half_sides[2] - CLOSE_FIT)
        if placing.anchor.joint:
            return bool(is_tall and thing.extent[2] > TALLER_THAN_DRAWER * placing.half_sides[2])
        return bool(is_tall and tries % 2)

    def _is_same_place(self, aim: Predicate, placing: aims.Placing) -> bool:
        other = aims.placing_of(aim, self._state)
        if other.centre is not None and placing.centre is not None:
            return norm(other.centre - placing.centre) == 0
        return other.anchor == placing.anchor and not isinstance(aim, Near)

    def _clear_place(self, placing: aims.Placing, thing: ThingState, anchor: ThingState | None) -> Step | None:
        """Return a step that opens a place or takes something off it, if one is needed."""
        if anchor is None:
            return None
        state = self._state
        if placing.is_inside:
            parts = [state[name] for name in sorted(placing.owners)]
            doors = [part for part in parts if part.thing.joint and part.thing.joint.kind == "hinge"]
            covers = [anchor] if anchor.thing.joint else doors
            for cover in covers:
                if not self._admits(cover):
                    return self._work(cover, opens=True)
            joint = anchor.thing.joint
            if joint and joint.kind == "slide" and anchor.opening < FULLY_OPEN and not thing.held_by:
                step = self._work(anchor, opens=True)
                is_tight = joint.travel * anchor.opening < thing.extent[:2].min() + DRAWER_ROOM
                if is_tight and not self._tries[name_of(step)]:
                    return step
            # An open drawer covers the one below it.
            for part in parts:
                is_above = anchor.thing.joint and part.thing.joint and part.opening > AJAR and part is not anchor
                if is_above and state.bounding_box(part)[0].position[2] > state.bounding_box(anchor)[0].position[2]:
                    return self._work(part, opens=False)
        if anchor.thing.joint or placing.centre is not None:
            return None
        guests = [aims.moved_and_anchor(aim) for aim in self._agenda if isinstance(aim, aims.PLACING)]
        staying = frozenset({thing.thing.name, *(guest.name for guest, host in guests if host == placing.anchor)})
        blocker = obstacles.on_top(state, anchor, staying)
        return self._carrier.set_aside(blocker) if blocker else None

    def _make_way(self, thing: ThingState) -> Step | None:
        """Return a step that has to come before a thing can be picked up, if there is one."""
        if thing.held_by:
            return None
        arm = self._carrier.arm_for(thing.position, holding=thing)
        if arm in self._carrier.busy_arms():
            return PutDown(arm)
        for cover in self._covers_of(thing):
            if not self._admits(cover):
                return self._work(cover, opens=True)
        is_hemmed_in = thing.thing.name in self._hemmed_in
        blocker = obstacles.on_top(self._state, thing) or obstacles.beside(
            self._state, thing, self._rules, is_hemmed_in
        )
        return self._carrier.set_aside(blocker) if blocker else None

    def _covers_of(self, thing: ThingState) -> list[ThingState]:
        """Return the drawers that a thing lies in, and the lids that it lies under."""
        covers = []
        for fixture in self._state.things.values():
            if fixture.thing.joint and fixture.thing.part(INSIDE):
                # A hinged lid's box stays where it is, though its parts are said to move with the lid.
                container = fixture if fixture.thing.joint.kind == "slide" else opened(fixture, 0.0)
                pose, size = container.part(INSIDE)
                if (abs(pose.inverse().apply(thing.position)) < size / 2 + (0, 0, thing.extent[2] / 2)).all():
                    covers.append(fixture)
        return covers

    def _admits(self, cover: ThingState) -> bool:
        """Return whether a drawer or a door is open far enough for a hand."""
        assert cover.thing.joint is not None
        return cover.opening > WIDE_OPEN[cover.thing.joint.kind]

    def _is_snug(self, thing: ThingState, container: ThingState) -> bool:
        return bool(min(container.part(INSIDE)[1][:2]) - max(thing.thing.size[:2]) < SNUG_PLAY)

    def _must_push(self, thing: ThingState, arm: int) -> bool:
        """Return whether a thing may not be picked up, or offers the fingers nothing."""
        gripper = self._rig.arms[arm].model.hand.gripper
        is_too_wide = not thing.thing.parts and min(thing.thing.size[:2]) > (
            gripper.max_width - GRIP_ROOM if gripper else 0
        )
        is_solid = len(thing.thing.shapes) == 1 or thing.extent[2] < FLAT_HEIGHT
        return bool(is_too_wide and is_solid) or not self._carrier.may_hold(thing, arm)
