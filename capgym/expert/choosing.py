"""Which step the goal calls for next, judged from true state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from capgym.errors import TaskError
from capgym.expert import fixtures, obstacles, skills, two_arms, writing
from capgym.expert.layout import true_layout
from capgym.expert.planning import Move, bottom_up, in_easy_reach, plan, set_aside, things_named, whole_lift
from capgym.expert.pointing import Pointer
from capgym.expert.rules import Rules, carried, on_table, opened
from capgym.robots.pose import Array, floats
from capgym.tasks.goals import Goal, Predicate
from capgym.tasks.objects import HANDLE, INSIDE
from capgym.tasks.predicates import Around, Closed, Held, In, Lifted, Near, On, Open, Pressed, TurnedOn, Upright, Wiped
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.world import World

ORDER = (Upright, On, In, Near, Around, Wiped, Closed, Open, TurnedOn, Pressed, Held, Lifted)
"""Things move first, and a drawer is opened as that needs. Last comes what has to stay in the hand."""
LOW_LIFTS = (0.1, 0.08, 0.06, 0.04, 0.02)
"""For a thing that a rule forbids to lift as high as usual."""
LIFT_SLACK = 0.005


@dataclass(frozen=True)
class Skill:
    name: str
    turns: list[str]
    thing: str | None = None
    """What must be held between its turns."""


def is_plain(predicate: Predicate) -> bool:
    """Whether picking up and putting down with any one arm achieves it."""
    if isinstance(predicate, Held):
        return predicate.arm is None and predicate.by is None
    return isinstance(predicate, On | Near) or (isinstance(predicate, Lifted) and predicate.arms == 1)


def require_standard(predicates: Sequence[Predicate]) -> None:
    for predicate in predicates:
        if not isinstance(predicate, ORDER):
            raise TaskError(
                f"The expert cannot plan for {type(predicate).__name__}. Give the task a `solution` or an "
                "`expert_turn`, or play it with a program or a model."
            )


def ordered_agenda(goal: Goal) -> list[Predicate]:
    agenda = [each for each in bottom_up(goal.agenda) if isinstance(each, ORDER)]
    # Being near goes both ways, so it is the loose one that moves.
    agenda = [Near(p.other, p.thing, p.within) if isinstance(p, Near) and p.thing.fixed else p for p in agenda]
    return sorted(agenda, key=lambda each: [isinstance(each, kind) for kind in ORDER].index(True))


class Chooser:
    """For one moment. `hemmed_in` names a thing round which `grasps` has just found no room."""

    def __init__(self, pointer: Pointer, world: World, state: PrivilegedState, hemmed_in: str | None) -> None:
        self._pointer, self._rig, self._state, self._hemmed_in = pointer, world.scene.rig, state, hemmed_in
        self._agenda, self._rules = ordered_agenda(world.goal), Rules(world.goal, state)
        self.layout = true_layout(state)

    def next_step(self) -> Skill | list[Move]:
        """A skill, or the moves that remain. HiddenError if the step cannot be pointed at."""
        if not (unmet := [each for each in self._agenda if not each.holds(self._state)]):
            return []
        goal = next(filter(self._rules.allow_outcome, unmet), unmet[0])
        if isinstance(goal, Wiped):
            wiper = next((arm for arm, mount in enumerate(self._rig.arms) if not mount.model.hand.gripper), 0)
            return self._skill("wipe", wiper, skills.wipe(self._pointer, self._state.marks))
        assert isinstance(goal, ORDER) and not isinstance(goal, Wiped)
        true = self._state[goal.thing]
        if isinstance(goal, Open | Closed | TurnedOn | Pressed):
            return self._work(true, opening=not isinstance(goal, Closed))
        if isinstance(goal, Lifted) and len(true.held_by) >= goal.arms == 1:
            lift = whole_lift(goal.height + 0.02 - true.position[2])
            return self._skill("raise", min(true.held_by), [f"# Lift it higher.\nprint(move_by([0, 0, {lift:g}]))"])
        return self._put_down(true) or self._make_way(goal, true) or self._move(goal, true, unmet)

    def _put_down(self, true: ThingState, arm: int | None = None) -> Skill | None:
        """The thing, if it is held; or else whatever the arm holds that is to work on it."""
        arm = self._arm_for(true.position) if arm is None else arm
        holders = true.held_by or {arm} & set(self._busy_arms())
        return self._skill("put down", min(holders), [writing.PUT_DOWN]) if holders else None

    def _work(self, fixture: ThingState, *, opening: bool) -> Skill | list[Move]:
        state, name = self._state, fixture.thing.name
        if not self._rules.allow(wanted := opened(fixture, float(opening))):
            others = (each for each in state.things.values() if each.thing.joint and each is not fixture)
            if to_shut := next((each for each in others if self._rules.allow(wanted, opened(each, 0.0))), None):
                return self._work(to_shut, opening=False)
        arm = self._arm_for(fixture.position)
        if emptying := self._put_down(fixture, arm):
            return emptying
        if blocker := obstacles.in_the_sweep(state, fixture):
            return self._set_aside(blocker)
        turn = fixtures.move_joint(self._pointer, fixture, self._rig.arms[arm].yaw, opening=opening)
        return self._skill(f"{'open' if opening else 'shut'} {name}", arm, [turn])

    def _make_way(self, goal: Predicate, true: ThingState) -> Skill | list[Move] | None:
        state, named = self._state, things_named([goal])
        for drawer in state.things.values():
            is_shut = drawer.thing.joint and drawer.thing.part(INSIDE) and not Open(drawer.thing).holds(state)
            if is_shut and (
                any(not thing.fixed and In(thing, drawer.thing).holds(state) for thing in named)
                or (isinstance(goal, In) and goal.container == drawer.thing)
            ):
                return self._work(drawer, opening=True)
        if not is_plain(goal):
            # The plan of plain moves clears tops by itself, and what stands on a cabinet is in no way.
            tops = (obstacles.on_top(state, state[thing]) for thing in named if not thing.joint)
            if blocker := next(filter(None, tops), None):
                return self._set_aside(blocker)
        if obstacles.on_top(state, true) or self._must_push(goal, true):
            return None
        blocker = obstacles.beside(state, true, self._rules, self._hemmed_in == true.thing.name)
        return self._set_aside(blocker) if blocker else None

    def _move(self, goal: Predicate, true: ThingState, unmet: list[Predicate]) -> Skill | list[Move]:
        pointer, state, name = self._pointer, self._state, true.thing.name
        label, target = f"{type(goal).__name__} {name}", state[things_named([goal])[-1]]
        arm = self._arm_for(true.position, target.position)
        mount = self._rig.arms[arm]
        if isinstance(goal, Lifted) and goal.arms > 1:
            return Skill(label, two_arms.lift_together(pointer, self._rig, true, goal.height), name)
        if isinstance(goal, Held) and not is_plain(goal):
            return self._take(goal, true, arm)
        if isinstance(goal, Near) and self._must_push(goal, true):
            steps = round(math.dist(true.position[:2], target.position[:2]) / skills.PUSH_STEP * 2)
            return self._skill(f"push {name} {steps}", arm, [skills.push(pointer, true, target, goal.within, mount)])
        if is_plain(goal):
            # What holds already stays in the list, since it decides where the rest of a row goes.
            plain = [each for each in self._agenda if is_plain(each) and each not in unmet[: unmet.index(goal)]]
            return self._assign(plan(plain, self.layout, lambda each: each.holds(state), self._suits))
        if relay := self._relay(name, arm, target.position):
            return relay
        if isinstance(goal, In):
            company = sum(isinstance(other, In) and other.container == goal.container for other in self._agenda) > 1
            turns = skills.put_in(
                pointer, state, true, target, company, mount.yaw, self._lift(name, skills.clearing(state))
            )
        elif isinstance(goal, Around):
            turns = skills.put_around(pointer, true, target, mount.yaw)
        else:
            label, turns = skills.stand_up(pointer, true, mount)
        return self._skill(label, arm, turns, name)

    def _take(self, goal: Held, true: ThingState, nearest: int) -> Skill | list[Move]:
        name, arm = true.thing.name, nearest if goal.arm is None else goal.arm
        part = goal.by or (HANDLE if true.thing.part(HANDLE) else None)
        box = true.part(part) if part else (true.pose, floats(true.thing.size))
        if not two_arms.reaches(self._rig.arms[arm], true.position) and nearest != arm:
            if max(box[1][:2]) < two_arms.ROOM_FOR_TWO:
                return self._relay(name, nearest, self._ahead_of(arm)) or []
            return Skill(
                f"hand over {name}", two_arms.hand_over(self._pointer, self._rig, true, box, nearest, arm), name
            )
        if emptying := self._put_down(true, arm):
            return emptying
        if goal.by is None:
            return [Move(name, whole_lift(0), arm=arm)]
        return self._skill(
            f"take {name}", arm, [skills.take_by(self._pointer, true, goal.by, self._rig.arms[arm].yaw)], name
        )

    def _must_push(self, goal: Predicate, true: ThingState) -> bool:
        gripper = self._rig.arms[self._arm_for(true.position)].model.hand.gripper
        too_wide = not true.thing.parts and min(true.thing.size[:2]) > (gripper.max_width - 0.006 if gripper else 0)
        return isinstance(goal, Near) and (too_wide or not self._rules.allow(carried(true, LOW_LIFTS[-1] + LIFT_SLACK)))

    def _set_aside(self, name: str) -> list[Move]:
        return self._assign([set_aside(name, self.layout, self._suits)])

    def _assign(self, moves: list[Move]) -> list[Move]:
        """With the lifts that the rules allow, and the first given to an arm that reaches."""
        if not moves:
            return []
        first, *rest = (replace(move, lift=self._lift(move.thing, move.lift)) for move in moves)
        start, anchor = self.layout[first.thing].position, self.layout[first.onto or first.beside or first.thing]
        end = anchor.position[:2] + (first.aside or (0, 0))
        arm = self._arm_for(start, end)
        return self._relay(first.thing, arm, end) or [replace(first, arm=arm), *rest]

    def _relay(self, name: str, arm: int, end: Array) -> list[Move] | None:
        """Where only another arm reaches the end, the thing is first put down between the two."""
        other = self._arm_for(end)
        if other == arm or two_arms.reaches(self._rig.arms[arm], end):
            return None
        move = set_aside(name, self.layout, self._suits, around=two_arms.midway(self._rig, arm, other))
        return [replace(move, arm=arm)]

    def _lift(self, name: str, usual: float) -> float:
        lifts = (usual, *(lift for lift in LOW_LIFTS if lift < usual))
        return next((lift for lift in lifts if self._rules.allow(carried(self._state[name], lift + LIFT_SLACK))), usual)

    def _suits(self, name: str, spot: Array) -> bool:
        """Whether a thing may be put down there: in easy reach, clear of drawers and doors, and within the rules."""
        radius, things = self.layout[name].radius, self._state.things.values()
        return (
            in_easy_reach(self._rig, name, spot)
            and self._rules.allow(on_table(self._state[name], spot))
            and not any(obstacles.sweeps(each, spot, radius) for each in things if each.thing.joint)
        )

    def _ahead_of(self, arm: int) -> Array:
        """A point that this arm reaches, and one across the table from it does not."""
        mount = self._rig.arms[arm]
        return (
            floats(mount.position) + floats((math.cos(mount.yaw), math.sin(mount.yaw), 0)) * mount.model.reach[0] * 1.1
        )

    def _busy_arms(self) -> list[int]:
        return [arm for true in self._state.things.values() for arm in true.held_by]

    def _arm_for(self, *points: Array) -> int:
        return two_arms.best_arm(self._rig, points, self._busy_arms())

    def _skill(self, name: str, arm: int, turns: list[str], thing: str | None = None) -> Skill:
        return Skill(name, [two_arms.with_arm(turn, arm) for turn in turns], thing)
