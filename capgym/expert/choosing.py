"""Which step the goal calls for next, judged from true state."""

import itertools
import math
from dataclasses import replace

from capgym.expert import fixtures, obstacles, skills, two_arms, writing
from capgym.expert.carrying import Carrier
from capgym.expert.ordering import ORDER, is_plain, ordered_agenda
from capgym.expert.planning import Move, plan, things_named, whole_lift
from capgym.expert.pointing import Pointer
from capgym.expert.rules import Rules, on_table, opened
from capgym.expert.skill import Skill
from capgym.robots.pose import floats
from capgym.tasks.goals import Predicate
from capgym.tasks.joint_predicates import Closed, Open, Pressed, TurnedOn
from capgym.tasks.objects import HANDLE, INSIDE
from capgym.tasks.predicates import Around, Held, In, Lifted, Near, Wiped
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.two_arm_predicates import HandedOver
from capgym.tasks.world import World


class Chooser:
    """For one moment. `hemmed_in` names a thing round which `grasps` has just found no room."""

    def __init__(self, pointer: Pointer, world: World, state: PrivilegedState, hemmed_in: str | None) -> None:
        self._pointer, self._rig, self._state, self._hemmed_in = pointer, world.scene.rig, state, hemmed_in
        self._agenda, self._rules = ordered_agenda(world.goal), Rules(world.goal, state)
        self._carrier, self._world = Carrier(self._rig, state, self._rules), world
        self._unmet = [each for each in self._agenda if not each.holds(state)]
        self.layout = self._carrier.layout

    def all_moves(self) -> list[Move]:
        """For when there is no turn to look again: what clears the way, and then the rest, on an imagined state."""
        chooser, moves = self, list[Move]()
        while isinstance(step := chooser.next_step(), list) and step and len(moves) < len(self.layout):
            if len(step) > 1 or step[0].onto or step[0].beside or not step[0].aside:
                return moves + step
            moves.append(move := step[0])
            true = chooser._state[move.thing]
            set_down = on_table(true, true.position[:2] + move.aside, self._state.table_rise)
            things = {**chooser._state.things, move.thing: set_down}
            chooser = Chooser(self._pointer, self._world, replace(self._state, things=things), None)
        return moves

    def next_step(self) -> Skill | list[Move]:
        """A skill, or the moves that remain. HiddenError if the step cannot be pointed at."""
        if not (unmet := self._unmet):
            return []
        goal = next(filter(self._rules.allow_outcome, unmet), unmet[0])
        if isinstance(goal, Held):
            # Both hands must still be free while anything has to be passed across.
            goal = next(filter(self._is_across, unmet), goal)
        if isinstance(goal, Wiped):
            wiper = next((arm for arm, mount in enumerate(self._rig.arms) if not mount.model.hand.gripper), 0)
            return self._skill("wipe", wiper, skills.wipe(self._pointer, self._state.marks, self._state.table_rise))
        assert isinstance(goal, ORDER) and not isinstance(goal, Wiped)
        true = self._state[goal.thing]
        if isinstance(goal, Open | Closed | TurnedOn | Pressed):
            return self._work(true, opening=not isinstance(goal, Closed))
        if isinstance(goal, Lifted) and len(true.held_by) >= goal.arms == 1:
            lift = whole_lift(self._state.table_rise + goal.height + 0.02 - true.position[2])
            return self._skill("raise", min(true.held_by), [f"# Lift it higher.\nprint(move_by([0, 0, {lift:g}]))"])
        return self._put_down(true) or self._make_way(goal, true) or self._move(goal, true, unmet)

    def _is_across(self, goal: Predicate) -> bool:
        if not isinstance(goal, Held) or goal.arm is None:
            return False
        return not two_arms.reaches(self._rig.arms[goal.arm], self._state[goal.thing].position)

    def _put_down(self, true: ThingState, arm: int | None = None) -> Skill | None:
        """The thing, if it is held; or else whatever the arm holds that is to work on it."""
        arm = self._carrier.arm_for(true.position) if arm is None else arm
        holders = true.held_by or {arm} & set(self._carrier.busy_arms())
        return self._skill("put down", min(holders), [writing.PUT_DOWN]) if holders else None

    def _work(self, fixture: ThingState, *, opening: bool) -> Skill | list[Move]:
        state, name = self._state, fixture.thing.name
        if not self._rules.allow(wanted := opened(fixture, float(opening))):
            others = [each for each in state.things.values() if each.thing.joint and each is not fixture]
            for other, opens in itertools.product(others, (False, True)):
                if self._rules.allow(first := opened(other, float(opens))) and self._rules.allow(wanted, first):
                    return self._work(other, opening=opens)
        arm = self._carrier.arm_for(fixture.position)
        if emptying := self._put_down(fixture, arm):
            return emptying
        if not opening and fixture.thing.part(INSIDE) and Open(fixture.thing).holds(state):
            # What is still needed comes out before the drawer is shut.
            needed = (thing for goal in self._unmet for thing in things_named([goal])[:1] if not thing.fixed)
            if inside := next((thing for thing in needed if In(thing, fixture.thing).holds(state)), None):
                return self._carrier.set_aside(inside.name)
        if blocker := obstacles.in_the_sweep(state, fixture, float(opening)):
            return self._carrier.set_aside(blocker)
        turn = fixtures.move_joint(self._pointer, fixture, self._rig.arms[arm].yaw, opening=opening)
        return self._skill(f"{'open' if opening else 'shut'} {name}", arm, [turn])

    def _make_way(self, goal: Predicate, true: ThingState) -> Skill | list[Move] | None:
        state, named = self._state, things_named([goal])
        drawers = [each.thing for each in state.things.values() if each.thing.joint and each.thing.part(INSIDE)]
        needed = [each for thing in named if not thing.fixed for each in drawers if In(thing, each).holds(state)]
        needed += [goal.container] if isinstance(goal, In) and goal.container in drawers else []
        if shut := next((each for each in needed if not Open(each).holds(state)), None):
            return self._work(state[shut], opening=True)
        if not is_plain(goal):
            # The plan of plain moves clears tops by itself, and what stands on a cabinet is in no way.
            tops = (obstacles.on_top(state, state[thing]) for thing in named if not thing.joint)
            if blocker := next(filter(None, tops), None):
                return self._carrier.set_aside(blocker)
        if obstacles.on_top(state, true) or self._must_push(goal, true):
            return None
        blocker = obstacles.beside(state, true, self._rules, self._hemmed_in == true.thing.name)
        return self._carrier.set_aside(blocker) if blocker else None

    def _move(self, goal: Predicate, true: ThingState, unmet: list[Predicate]) -> Skill | list[Move]:
        pointer, state, name = self._pointer, self._state, true.thing.name
        label, target = f"{type(goal).__name__} {name}", state[things_named([goal])[-1]]
        arm = self._carrier.arm_for(true.position, target.position, holding=true)
        mount = self._rig.arms[arm]
        if isinstance(goal, Lifted) and goal.arms > 1:
            return Skill(label, two_arms.lift_together(pointer, self._rig, true, goal.height), name)
        if isinstance(goal, Held) and not is_plain(goal):
            return self._take(goal, true, arm)
        if isinstance(goal, Near) and self._must_push(goal, true):
            steps = round(math.dist(true.position[:2], target.position[:2]) / skills.PUSH_STEP * 2)
            turn = skills.push(pointer, true, target, goal.within, mount, state.table_rise)
            return self._skill(f"push {name} {steps}", arm, [turn])
        if is_plain(goal):
            # What holds already stays in the list, since it decides where the rest of a row goes.
            plain = [each for each in self._agenda if is_plain(each) and each not in unmet[: unmet.index(goal)]]
            return self._carrier.assign(plan(plain, self.layout, lambda each: each.holds(state), self._carrier.suits))
        if relay := self._carrier.relay(name, arm, target.position):
            return relay
        if isinstance(goal, In):
            company = sum(isinstance(other, In) and other.container == goal.container for other in self._agenda) > 1
            turns = skills.put_in(
                pointer, state, true, target, company, mount.yaw, self._carrier.lift(name, skills.clearing(state))
            )
        elif isinstance(goal, Around):
            turns = skills.put_around(pointer, true, target, mount.yaw)
        else:
            label, turns = skills.stand_up(pointer, true, mount, state.table_rise)
        return self._skill(label, arm, turns, name)

    def _take(self, goal: Held, true: ThingState, nearest: int) -> Skill | list[Move]:
        name, arm = true.thing.name, nearest if goal.arm is None else goal.arm
        part = goal.by or (HANDLE if true.thing.part(HANDLE) else None)
        box = true.part(part) if part else (true.pose, floats(true.thing.size))
        giver = goal.giver if isinstance(goal, HandedOver) else nearest
        if (isinstance(goal, HandedOver) or self._is_across(goal)) and giver != arm:
            if max(box[1][:2]) < two_arms.ROOM_FOR_TWO:
                return self._carrier.relay(name, nearest, self._carrier.ahead_of(arm)) or []
            return Skill(f"hand over {name}", two_arms.hand_over(self._pointer, self._rig, true, box, giver, arm), name)
        if emptying := self._put_down(true, arm):
            return emptying
        if goal.by is None:
            return [Move(name, whole_lift(0), arm=arm, withdraws=len(self._unmet) > 1)]
        return self._skill(
            f"take {name}", arm, [skills.take_by(self._pointer, true, goal.by, self._rig.arms[arm].yaw)], name
        )

    def _must_push(self, goal: Predicate, true: ThingState) -> bool:
        arm = self._carrier.arm_for(true.position, holding=true)
        gripper = self._rig.arms[arm].model.hand.gripper
        too_wide = not true.thing.parts and min(true.thing.size[:2]) > (gripper.max_width - 0.006 if gripper else 0)
        return isinstance(goal, Near) and (too_wide or not self._carrier.may_hold(true, arm))

    def _skill(self, name: str, arm: int, turns: list[str], thing: str | None = None) -> Skill:
        return Skill(name, [two_arms.with_arm(turn, arm) for turn in turns], thing)
