"""Which step a goal of places and joints calls for next."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from capgym.expert import writing
from capgym.expert.geometric.carrying import Carry
from capgym.expert.geometric.rests import Rests
from capgym.expert.geometric.search import Search
from capgym.expert.geometric.sweeping import Sweep, Sweeper
from capgym.expert.naming import in_comment
from capgym.expert.pointing import Pointer
from capgym.expert.skill import Skill
from capgym.robots.pose import Pose, floats
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.suites.libero.goals import InRegion, OnRegion, Place, Put, Worked
from capgym.tasks.thing import Thing
from capgym.tasks.world import World

GEOMETRIC = (Put, Worked)
ALL_OPEN, WIDE_OPEN, AJAR = 0.97, 0.55, 0.1
"""Shares of a joint's travel."""
PAST_THE_MARK = 0.08
CROWDED = 0.16
"""Metres between two centres."""
Step: TypeAlias = Callable[[], Skill | None]


def _admits(lid: ThingState, thing: Thing) -> bool:
    """Whether it is open far enough to try. A wide thing needs all of a drawer's travel."""
    assert lid.thing.joint is not None
    needs_all = lid.thing.joint.kind == "slide" and min(thing.size[:2]) > lid.thing.joint.travel * WIDE_OPEN
    return lid.opening > (ALL_OPEN if needs_all else WIDE_OPEN)


class Steps:
    """For one moment. `tries` counts the skills that have been played, by name."""

    def __init__(self, world: World, pointer: Pointer, state: PrivilegedState, tries: Counter[str]) -> None:
        self._world, self._pointer, self._state, self._tries = world, pointer, state, tries
        self._puts = [each for each in world.goal.agenda if isinstance(each, Put)]
        self._worked = [each for each in world.goal.agenda if isinstance(each, Worked)]

    def next(self) -> Skill | None:
        """The first for which a way is found."""
        return next(filter(None, (step() for step in self._wishes())), None)

    def _wishes(self) -> Iterator[Step]:
        state = self._state
        if held := next((true for true in state.things.values() if true.held_by and not true.thing.fixed), None):
            yield from (partial(self._carry, goal) for goal in self._puts if goal.thing == held.thing)
            yield partial(self._set_aside, held)
            yield lambda: Skill("put down", [writing.PUT_DOWN])
        unmet = [each for each in self._puts if not each.holds(state)]
        moving = {each.thing for each in unmet}
        # What a thing is put on comes to its own place first.
        for goal in sorted(unmet, key=lambda each: each.place.carrier in moving):
            yield from (partial(self._work, lid, 1.0) for lid in self._lids(goal) if not _admits(lid, goal.thing))
            yield partial(self._carry, goal)
            if goal.place.carrier is None:
                yield partial(self._slide, goal)
            yield from self._making_way(self._lids(goal))
            yield from (partial(self._set_aside, other) for other in self._crowding(state[goal.thing]))
        # A drawer that is shut is in the way of none.
        for worked in sorted((each for each in self._worked if not each.holds(state)), key=lambda each: each.opening):
            parts = [state[part] for part in worked.parts]
            if not worked.opening and any(lid in parts for goal in unmet for lid in self._lids(goal)):
                continue
            for part in parts:
                assert part.thing.joint is not None
                past_the_mark = abs(worked.mechanism.opens_at) / part.thing.joint.travel + PAST_THE_MARK
                share = 1.0 if part.thing.joint.kind == "slide" else past_the_mark
                if worked.opening or not Worked(part.thing, (part.thing,), worked.mechanism, False).holds(state):
                    yield partial(self._work, part, share * worked.opening)
                if worked.opening and part.opening < AJAR:
                    # Once it is half open, it can be pushed from within.
                    yield partial(self._work, part, share / 2)
            yield from self._making_way(parts)

    def _lids(self, goal: Put) -> list[ThingState]:
        """The drawer that the place is in, or the doors before it."""
        carrier, parts = goal.place.carrier, (self._state[name] for name in sorted(goal.place.parts))
        if not isinstance(goal, InRegion) or carrier is None:
            return []
        if carrier.joint:
            return [self._state[carrier]]
        return [part for part in parts if part.thing.joint and part.thing.joint.kind == "hinge"]

    def _making_way(self, needed: Sequence[ThingState]) -> Iterator[Step]:
        """Open what is needed all the way, and shut the other drawers."""
        yield from (partial(self._work, part, 1.0) for part in needed if WIDE_OPEN <= part.opening < ALL_OPEN - AJAR)
        kept = [*(part.thing for part in needed), *(p for each in self._worked if each.opening for p in each.parts)]
        for true in self._state.things.values():
            if (joint := true.thing.joint) and joint.kind == "slide" and true.opening > AJAR and true.thing not in kept:
                yield partial(self._work, true, 0.0)

    def _crowding(self, true: ThingState) -> list[ThingState]:
        """The loose things beside it that are taller, and that the goal is not about; the nearest first."""
        named = {thing for each in self._puts for thing in each.named_things}
        others = (each for each in self._state.things.values() if not each.thing.fixed and each.thing not in named)
        close = [each for each in others if each.pose.distance(true.pose) < CROWDED and each.extent[2] > true.extent[2]]
        return sorted(close, key=lambda each: each.pose.distance(true.pose))

    def _set_aside(self, true: ThingState) -> Skill | None:
        """To the roomiest part of the table."""
        spots = floats(list(itertools.product(np.linspace(0.35, 0.7, 8), np.linspace(-0.3, 0.3, 13))))
        others = (each for each in self._state.things.values() if each is not true)
        gaps = [
            np.linalg.norm(np.maximum(abs(spots - each.position[:2]) - each.extent[:2] / 2, 0), axis=1)
            for each in others
        ]
        spot = Pose.of((*spots[np.min(gaps, axis=0).argmax()], self._world.scene.rig.workspace.table or 0.0))
        origin = Place(true.thing, Pose.of(), floats((0, 0, 0)))
        return self._carry(OnRegion(true.thing, origin, Place(None, spot, floats((0.04, 0.04, 0)))))

    def _search(
        self, name: str, subject: ThingState, goes_along: Callable[[ThingState], object] = lambda other: False
    ) -> Search:
        """A loose thing that goes along with the subject is no obstacle."""
        things = self._state.things.items()
        staying = {key: true for key, true in things if true is subject or true.thing.fixed or not goes_along(true)}
        return Search(self._world, self._pointer, replace(self._state, things=staying), subject, self._tries[name])

    def _carry(self, goal: Put) -> Skill | None:
        state, true = self._state, self._state[goal.thing]
        search = self._search(name := f"{'place' if true.held_by else 'pick'} {goal.thing.name}", true)
        shutting = [part for each in self._worked if not each.opening for part in each.parts]
        to_shut = [lid for lid in self._lids(goal) if lid.thing in shutting]
        site = goal.place.at(state)
        company = any(
            each is not goal and not each.holds(state) and each.place.at(state).distance(site) < 1e-6
            for each in self._puts
        )
        rests = Rests(search.trial, state, goal, to_shut, search.rig.workspace.table or 0.0, company)
        carry = Carry(search, goal, rests, only_to_stay=self._world.goal.holds(state))
        code = carry.place() if true.held_by else carry.pick()
        return Skill(name, [code], None if true.held_by else goal.thing.name) if code else None

    def _slide(self, goal: Put) -> Skill | None:
        way = (goal.place.at(self._state).position - goal.origin.at(self._state).position) * (1, 1, 0)
        true, name = self._state[goal.thing], f"push {goal.thing.name}"
        # What lies on its way, it pushes aside.
        course = np.linspace(true.position, true.position + way)[:, :2]
        reach = min(true.thing.size[:2]) / 2
        search = self._search(
            name, true, lambda other: np.linalg.norm(course - other.position[:2], axis=1).min() < reach
        )
        heading = f"Slide the {in_comment(goal.thing.name)} over the table."
        code = Sweeper(search, Sweep(way), heading, to_a_stop=False).by_touch()
        return Skill(name, [code]) if code else None

    def _work(self, part: ThingState, share: float) -> Skill | None:
        joint, verb = part.thing.joint, "Open" if share else "Shut"
        assert joint is not None
        offset = part.pose.rotation @ floats(joint.axis) * joint.travel * (share - max(part.opening, 0.01))
        sweep = Sweep(offset, part.pose.apply(floats(joint.anchor)) if joint.kind == "hinge" else None)
        heading = f"{verb if joint.kind == 'slide' else 'Turn'} the {in_comment(part.thing.name)}."
        search = self._search(
            name := f"{verb} {part.thing.name}", part, lambda other: part.thing.name in other.touching
        )
        sweeper = Sweeper(search, sweep, heading, to_a_stop=share in (0.0, 1.0))
        ways = [sweeper.by_pinch, sweeper.by_touch]
        code = next(filter(None, (way() for way in (ways if share or not sweeper.is_large else ways[::-1]))), None)
        return Skill(name, [code]) if code else None
