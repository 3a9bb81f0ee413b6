"""This module is the expert's loop: it finds out how things stand, plans one step, writes its code, and checks it.

Every way of playing uses the same planner. They differ in where its state comes from: the simulator, the printed list
of objects, or the imagination when there is no turn to spare for looking.
"""

from collections import Counter
from collections.abc import Generator
from dataclasses import replace
from typing import TypeAlias

from capgym.env.code_env import CodeEnv
from capgym.errors import TaskError
from capgym.expert import readings
from capgym.expert.planning import imagination
from capgym.expert.planning.planner import Planner
from capgym.expert.steps import Carry, Push, PutDown, Raise, Step, Wipe, Work, name_of
from capgym.expert.writing import other_levels, writer
from capgym.expert.writing.finders import Finder, HiddenError, Pointer, by_color
from capgym.expert.writing.names import with_arm
from capgym.expert.writing.surveys import survey
from capgym.tasks.author_errors import author_errors
from capgym.tasks.goals import FirstMoment
from capgym.tasks.state import PrivilegedState, ThingState

Script: TypeAlias = Generator[str, str, None]
"""A script yields each turn's code, and is sent what that turn printed."""

MAX_TRIES = 5
"""The expert gives up once it has taken one step this many times in one stage of the goal."""
MAX_PUSHES = 12
"""A push goes only a short way, and may be made this many times."""
MAX_SURVEYS = 3
NO_ROOM = "in the hand's way"
"""`grasps` prints this when a thing is hemmed in."""
HOME_TOLERANCE = 0.05
"""An arm is at home if each joint is within this many radians of its home angle."""


def play(env: CodeEnv, is_in_text_mode: bool) -> Script:
    """Yield the turns of one episode."""
    solution = env.world.task.solution
    if solution and env.options.level != "brief":
        yield solution
        return
    yield from (_TextPlay(env) if is_in_text_mode else _PointingPlay(env)).turns()
    yield writer.FINISH


class _Play:
    """This counts the tries at each step, and plans the next."""

    def __init__(self, env: CodeEnv) -> None:
        self._env = env
        self._goal = env.world.goal
        self._rig = env.world.scene.rig
        self._stage = self._goal.agenda
        self._tries: Counter[str] = Counter()
        self._hemmed_in: set[str] = set()

    def _plan(self, state: PrivilegedState) -> Step | None:
        """Return the next step, or None if there is none or it has been tried too often."""
        if self._goal.agenda != self._stage:
            self._stage = self._goal.agenda
            self._tries.clear()
        step = Planner(self._goal, self._rig, state, self._tries, self._hemmed_in).next_step()
        if step is None or self._tries[name_of(step)] >= (MAX_PUSHES if isinstance(step, Push) else MAX_TRIES):
            return None
        # A benchmark that counts the first moment may be satisfied, though a thing has since slid a little.
        if self._tries[name_of(step)] and isinstance(self._goal, FirstMoment) and self._goal.holds(state):
            return None
        return step

    def _count(self, step: Step) -> int:
        """Count a try at a step, and return how many came before it."""
        self._tries[name_of(step)] += 1
        return self._tries[name_of(step)] - 1

    def _note_room(self, step: Step, printed: str) -> None:
        """Remember if `grasps` has found a thing hemmed in, on a turn that ended for want of a grasp."""
        is_hemmed_in = isinstance(step, Carry) and NO_ROOM in printed and "IndexError" in printed
        self._hemmed_in = {step.thing.thing.name} if isinstance(step, Carry) and is_hemmed_in else set()

    def _turns_left(self) -> int:
        return self._env.options.turns - self._env.turn


class _PointingPlay(_Play):
    """This plays from true state, with the low-level primitives or the high-level ones."""

    def turns(self) -> Script:
        """Yield the turns up to the one that ends the episode."""
        while True:
            state = self._env.privileged_state()
            own_turn = self._own_turn(state)
            if own_turn:
                self._tries[own_turn] += 1
                yield own_turn
                if self._tries[own_turn] >= MAX_TRIES:
                    return
                continue
            step = self._plan(state)
            if step is None:
                return
            if self._turns_left() < 2 and self._can_go_blind(step, state):
                yield self._all_at_once(state)
            else:
                yield from self._take(step)

    def _own_turn(self, state: PrivilegedState) -> str | None:
        """Return the turn that the task itself scripts for this state, if it does."""
        task = self._env.world.task
        with author_errors(task):
            code = task.expert_turn(state)
            if not isinstance(code, str | None):
                raise TaskError(f"expert_turn must return a string of code or None, not a {type(code).__name__}.")
        return code

    def _take(self, step: Step) -> Script:
        """Yield a step's turns for as long as they go well, and then whatever clears the view again."""
        attempt = self._count(step)
        turns = yield from self._written(step, attempt)
        if len(turns) > self._turns_left():
            turns = ["\n\n".join(turns)]
        for index, turn in enumerate(turns):
            if index and not self._is_held(step):
                break
            self._note_room(step, (yield turn))
        if isinstance(step, Carry) and step.destination and step.thing.held_by and self._is_held(step):
            # Placing has failed twice with this grasp, so the next try begins with another.
            [turn] = writer.write(PutDown(step.arm), Finder(by_color), attempt=0)
            yield turn
        things = self._env.privileged_state().things.values()
        is_loaded = any(self._is_gripped(thing) and not thing.thing.fixed for thing in things)
        if not is_loaded and not self._is_home():
            yield other_levels.HIGH_LEVEL_RETREAT if self._env.options.level == "high" else writer.retreat(self._rig)

    def _written(self, step: Step, attempt: int) -> Generator[str, str, list[str]]:
        """Return a step's turns, after yielding those that look for whatever it has to point at. They may fail to."""
        if self._env.options.level == "high":
            if isinstance(step, Carry) and not step.thing.held_by:
                return other_levels.high_level_carry(step, self._env.privileged_state())
            return [other_levels.HIGH_LEVEL_RETREAT]
        pointer = Pointer(self._env, attempt)
        for count in range(MAX_SURVEYS + 1):
            try:
                return writer.write(step, pointer, attempt)
            except HiddenError as error:
                hidden = error.landmark
            if count == MAX_SURVEYS or not self._rig.wrist_cameras:
                break
            try:
                # The best viewpoint comes first on every try, and after it those that earlier tries have not used.
                rank = count + attempt * (MAX_SURVEYS - 1) if count else 0
                looking = survey(self._env.world, hidden, pointer, rank)
            except HiddenError:
                break
            yield with_arm(writer.with_findings(looking, pointer), writer.arm_of(step))
        return []

    def _can_go_blind(self, step: Step, state: PrivilegedState) -> bool:
        """Return whether a step can be written with no pixel, so that others may follow it in the same turn."""
        if not isinstance(step, Carry) or step.grip or (step.destination and step.destination.landmark):
            return False
        colors = Counter(thing.thing.color for thing in state.things.values())
        named = [step.thing, step.destination.anchor if step.destination else None]
        return self._env.options.level == "high" or all(colors[thing.thing.color] == 1 for thing in named if thing)

    def _all_at_once(self, state: PrivilegedState) -> str:
        """Return one turn with as many steps as can be planned on imagined states, finding things by their colours."""
        turns = []
        step = self._plan(state)
        while isinstance(step, Carry) and self._can_go_blind(step, state):
            self._count(step)
            if self._env.options.level == "high":
                turns += other_levels.high_level_carry(step, state)
            else:
                turns += writer.write(step, Finder(by_color), attempt=0)
            state = imagination.after(state, step)
            step = self._plan(state)
        return "\n\n".join([*turns, writer.FINISH])

    def _is_held(self, step: Step) -> bool:
        if isinstance(step, Wipe | Raise | PutDown | Work):
            return False
        return self._is_gripped(self._env.privileged_state()[step.thing.thing])

    def _is_gripped(self, thing: ThingState) -> bool:
        """Return whether a hand holds a thing and knows it. Fingers on a thin edge may take themselves for shut."""
        grippers = [self._env.world.robot.state(arm).gripper for arm in thing.held_by]
        return any(gripper and gripper.holding for gripper in grippers)

    def _is_home(self) -> bool:
        robot = self._env.world.robot
        offsets = [robot.state(arm).joints - mount.model.home for arm, mount in enumerate(self._rig.arms)]
        return all(abs(offset).max() < HOME_TOLERANCE for offset in offsets)


class _TextPlay(_Play):
    """This plays from what its own turns print, with the low-level primitives or the brief ones."""

    def __init__(self, env: CodeEnv) -> None:
        super().__init__(env)
        self._is_brief = env.options.level == "brief"
        self._look = "see()" if self._is_brief else writer.LOOK
        self._named = [thing for predicate in self._goal.predicates for thing in predicate.named_things]
        # The brief list does not say what is near what, so that is remembered.
        self._neighbours: dict[str, str] = {}

    def turns(self) -> Script:
        """Yield the turns up to the one that ends the episode."""
        printed = yield self._look
        while self._tries["look"] < MAX_TRIES:
            reading = self._read(printed)
            if reading is None:
                self._tries["look"] += 1
                printed = yield self._look if self._is_brief else f"{writer.retreat(self._rig)}\n{self._look}"
                continue
            step = self._plan(reading.state)
            if not isinstance(step, Carry):
                return
            stage = self._goal.agenda
            printed, is_held = yield from self._carry(step, reading)
            if is_held and step.destination is None:
                if self._goal.agenda == stage:
                    return
                printed = yield self._putting_down(step, reading)

    def _read(self, printed: str) -> readings.Reading | None:
        """Return the state that a turn's text describes, or None if it does not show all that the goal names."""
        objects = readings.listed_objects(printed)
        if self._is_brief:
            objects = readings.briefly_listed_objects(printed, self._rig.table_rise) or []
        reading = readings.read(objects, self._named, self._rig)
        if any(thing.name not in reading.numbers for thing in self._named):
            return None
        state = reading.state
        for name, neighbour in self._neighbours.items():
            spot = state[neighbour].pose.shifted((readings.BRIEF_SIZE / 4, 0, 0)).position
            state = imagination.with_changes(state, imagination.on_table(state[name], spot, state.table_rise))
        return replace(reading, state=state)

    def _carry(self, step: Carry, reading: readings.Reading) -> Generator[str, str, tuple[str, bool]]:
        """Yield the turns of a carry. Return what the last one printed, and whether the thing was picked up."""
        attempt = self._count(step)
        if self._is_brief:
            printed = yield other_levels.brief_carry(step, reading.numbers)
            # `put` ends by printing the list, unless it was refused.
            is_done = readings.briefly_listed_objects(printed, self._rig.table_rise) is not None
            if is_done and step.destination and step.destination.relation == "beside" and step.destination.anchor:
                self._neighbours[step.thing.thing.name] = step.destination.anchor.thing.name
            return printed, f"holding {step.thing.thing.color}" in printed
        finder = Finder(lambda thing: f"objects[{reading.numbers[thing.thing.name]}]")
        picking, *placing = writer.write(step, finder, attempt)
        printed = yield picking
        self._note_room(step, printed)
        if "holding=True" not in printed or "slipped" in printed:
            return (yield f"{writer.retreat(self._rig)}\n{self._look}"), False
        for turn in placing:
            printed = yield f"{turn}\n{self._look}"
            # Placing prints its probe's status only if it got as far as putting the thing down.
            if not {"contact", "reached"} & set(printed.splitlines()):
                printed = yield self._putting_down(step, reading)
        return printed, True

    def _putting_down(self, step: Carry, reading: readings.Reading) -> str:
        """Return the turn that empties the hand, and lists the objects again."""
        if self._is_brief:
            return f"put({reading.numbers[step.thing.thing.name]})"
        [turn] = writer.write(PutDown(step.arm), Finder(by_color), attempt=0)
        return f"{turn}\n{self._look}"
