"""This module defines what a task's goal is, and how goals are combined.

A goal is a tree. Its leaves are predicates, which are single conditions on the scene's true state, such as
`On(cube, plate)`. `All` asks for several goals at once, and `InOrder` (in `capgym.tasks.stages`) for one after another,
each of which is then called a stage. `Never` turns a goal into a rule, which forbids it.

Some goals remember what has happened. The simulation calls their `begin` at the start, their `observe` each 50
simulated ms, and their `glance` after every physics step. `glance` is for events that are too brief for `observe`, such
as a knock, and has to be cheap. A goal that is wrapped in `FirstMoment` gets no `glance`.
"""

from abc import ABC, abstractmethod
from typing import NoReturn

from capgym.errors import TaskError
from capgym.robots.pose import Array
from capgym.tasks.state import PrivilegedState
from capgym.tasks.thing import Thing

UNMET_PROGRESS = 0.99
"""This is the cap on progress for as long as a goal does not hold, so that 1 always means that it does."""


class Goal(ABC):
    """This is what a task asks for. Combine goals with `&`."""

    needs_monitoring = True
    """This says whether the simulation must call `observe` and `glance` during the episode, which slows it.

    A goal that has nothing left to note may turn it off, and `observe` may then be left out.
    """

    @abstractmethod
    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the goal is met in this state."""

    @abstractmethod
    def distance(self, state: PrivilegedState) -> float:
        """Return roughly how many metres the hand has yet to travel to meet the goal, which is 0 when it holds."""

    @abstractmethod
    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        """Return a number from 0, if the goal is no nearer than in the episode's `start` state, to 1, if it holds."""

    @property
    @abstractmethod
    def predicates(self) -> tuple["Predicate", ...]:
        """Return all the predicates that must be made to hold, at one stage or another."""

    @property
    def agenda(self) -> tuple["Predicate", ...]:
        """Return the predicates that must be made to hold at the present stage."""
        return self.predicates

    @property
    def rules(self) -> tuple["Never", ...]:
        """Return the rules that are in force at the present stage."""
        return ()

    def begin(self, state: PrivilegedState) -> None:
        """Forget what came before. This is called when the episode begins, and again when the goal's stage does."""
        # Evaluating the goal once makes a mistake in it show at reset.
        self.distance(state)

    def observe(self, state: PrivilegedState) -> None:  # noqa: B027
        """Update what the goal remembers. This is called each 50 simulated ms."""

    def glance(self, state: PrivilegedState) -> bool:
        """Note any brief event, and return whether there was one. This is called after every physics step.

        Return True whenever what the goal remembers has changed. The simulation then keeps this state, and shows it to
        `glance` again when it goes through the episode's recorded motion, which has only one frame each 50 ms.
        """
        return False

    def least_motion_to_hold(self, state: PrivilegedState) -> float:
        """Return how many metres its objects must move, relative to each other, before the goal can hold.

        Until they have, the simulation may leave `observe` out. So a goal that remembers anything must return 0.
        Only its predicates' `named_things` count, and of those only points within half a metre of their origins.
        """
        return 0.0

    def __and__(self, other: "Goal") -> "All":
        return All(self, other)

    def __or__(self, other: object) -> NoReturn:
        raise TaskError("Goals have no |. For one of several conditions, write a Predicate of your own.")

    def __invert__(self) -> NoReturn:
        raise TaskError("Goals have no ~. Use Never(goal) for what must not happen, or write a Predicate of your own.")

    def __bool__(self) -> bool:
        raise TaskError("Combine goals with & or All(...): `and` would keep only one of them.")


class Predicate(Goal):
    """This is a goal of one condition. A subclass defines `holds`, and `distance` if it can say how far off it is."""

    def distance(self, state: PrivilegedState) -> float:
        """Return 0 if the condition holds, and 1 if it does not."""
        if self.holds(state):
            return 0.0
        return 1.0

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        """Return the share of the distance at `start` that has been covered."""
        if self.holds(state):
            return 1.0
        start_distance = self.distance(start)
        if start_distance > 0:
            covered_share = 1 - self.distance(state) / start_distance
            return min(max(covered_share, 0.0), UNMET_PROGRESS)
        return 0.0

    @property
    def predicates(self) -> tuple["Predicate", ...]:
        """Return only this predicate."""
        return (self,)

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return the objects that the condition is about: first the one to be moved, and then any that it goes to.

        The built-in predicates list theirs. For a user's own, they are its attributes that are objects of the scene.
        """
        return tuple(value for value in vars(self).values() if isinstance(value, Thing))

    @property
    def subject_thing(self) -> Thing | None:
        """Return the object that the robot has to act on, which by convention is the attribute `thing`, if any."""
        subject = getattr(self, "thing", None)
        return subject if isinstance(subject, Thing) else None

    def target_position(self, state: PrivilegedState) -> Array | None:
        """Return where the first of the `named_things` has to go, in the first arm's base frame.

        By default that is the position of the second, or None if there is no second. Things that `state` lacks are not
        counted, since a user's predicate may have an attribute that is a thing but was never added to the scene.
        """
        things = [thing for thing in self.named_things if thing.name in state.things]
        if len(things) < 2:
            return None
        return state[things[1]].position


class CompoundGoal(Goal):
    """This is the base of the goals that are made of one or more other `goals`."""

    def __init__(self, *goals: Goal) -> None:
        if not goals or not all(isinstance(goal, Goal) for goal in goals):
            raise TaskError(f"{type(self).__name__} takes one or more goals, got {goals!r}.")
        self.goals = goals

    def begin(self, state: PrivilegedState) -> None:
        """Begin each of the goals."""
        for goal in self.goals:
            goal.begin(state)

    @property
    def predicates(self) -> tuple[Predicate, ...]:
        """Return the predicates of all the goals, in order."""
        return tuple(predicate for goal in self.goals for predicate in goal.predicates)


class All(CompoundGoal):
    """This holds when every one of its goals holds at once. `a & b` is short for `All(a, b)`."""

    def __init__(self, *goals: Goal) -> None:
        # Nested conjunctions are flattened, so that each goal of `a & b & c` has the same weight in the progress.
        flattened: list[Goal] = []
        for goal in goals:
            if isinstance(goal, All):
                flattened += goal.goals
            else:
                flattened.append(goal)
        super().__init__(*flattened)
        self.needs_monitoring = any(goal.needs_monitoring for goal in self.goals)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether all the goals hold."""
        return all(goal.holds(state) for goal in self.goals)

    def distance(self, state: PrivilegedState) -> float:
        """Return the sum of the goals' distances."""
        return sum(goal.distance(state) for goal in self.goals)

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        """Return the mean progress of the goals that need doing, or 0 if one of the goals is a broken rule."""
        if any(isinstance(goal, Never) and goal.broken for goal in self.goals):
            return 0.0
        # What held at the start and still does earns nothing, such as a rule, or a drawer that is to be left shut.
        counted_goals = [goal for goal in self.goals if not (goal.holds(start) and goal.holds(state))]
        if not counted_goals:
            counted_goals = list(self.goals)
        return sum(goal.progress(state, start) for goal in counted_goals) / len(counted_goals)

    @property
    def agenda(self) -> tuple[Predicate, ...]:
        """Return the predicates that any of the goals needs now."""
        return tuple(predicate for goal in self.goals for predicate in goal.agenda)

    @property
    def rules(self) -> tuple["Never", ...]:
        """Return the rules that any of the goals has in force now."""
        return tuple(rule for goal in self.goals for rule in goal.rules)

    def observe(self, state: PrivilegedState) -> None:
        """Show the state to every goal."""
        for goal in self.goals:
            goal.observe(state)

    def glance(self, state: PrivilegedState) -> bool:
        """Show the state to every goal, and return whether any of them noted an event."""
        # This is a list, since `any` would stop a generator before the later goals had seen the state.
        noted = [goal.glance(state) for goal in self.goals]
        return any(noted)

    def least_motion_to_hold(self, state: PrivilegedState) -> float:
        """Return the greatest of the goals' values, since all must hold, unless one of them remembers something."""
        if self.needs_monitoring:
            return 0.0
        return max(goal.least_motion_to_hold(state) for goal in self.goals)


class Never(Goal):
    """This is a rule: once `goal` has held after any physics step, the rule is broken and never holds again.

    A rule that is part of a stage is in force only during that stage. Any other is in force for the whole episode.

    Attributes:
        goal: What is forbidden.
        broken: Whether that has held since the rule came into force.
    """

    def __init__(self, goal: Goal) -> None:
        if not isinstance(goal, Goal):
            raise TaskError(f"Never takes a goal, got {goal!r}.")
        self.goal = goal
        self.broken = False

    def begin(self, state: PrivilegedState) -> None:
        """Bring the rule into force, unbroken."""
        self.broken = False
        self.goal.begin(state)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the forbidden goal holds neither now nor at any earlier moment."""
        return not self.broken and not self.goal.holds(state)

    def distance(self, state: PrivilegedState) -> float:
        """Return 0 while the rule is kept, and otherwise 1."""
        return float(not self.holds(state))

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        """Return 1 while the rule is kept, and otherwise 0."""
        return float(self.holds(state))

    @property
    def predicates(self) -> tuple[Predicate, ...]:
        """Return no predicates, since a rule asks for nothing to be done."""
        return ()

    @property
    def rules(self) -> tuple["Never", ...]:
        """Return only this rule."""
        return (self,)

    def observe(self, state: PrivilegedState) -> None:
        """Mark the rule as broken if the forbidden goal holds."""
        self.goal.observe(state)
        self.broken = self.broken or self.goal.holds(state)

    def glance(self, state: PrivilegedState) -> bool:
        """Mark the rule as broken if the forbidden goal holds. Return whether that or any other event is new."""
        if self.broken:
            return False
        has_noted_event = self.goal.glance(state)
        self.broken = bool(self.goal.holds(state))
        return has_noted_event or self.broken


class FirstMoment(Goal):
    """This wraps the whole goal of a task whose benchmark counts a success as soon as the goal holds, at rest or not.

    The goal is checked each 50 simulated ms, so it may hold for less than that and not be counted.

    Attributes:
        goal: The task's goal.
    """

    def __init__(self, goal: Goal) -> None:
        self.goal = goal
        self._has_held = False

    def begin(self, state: PrivilegedState) -> None:
        """Forget any earlier success."""
        self._has_held = False
        self.needs_monitoring = True
        self.goal.begin(state)

    def observe(self, state: PrivilegedState) -> None:
        """Remember it if the goal holds now."""
        self.goal.observe(state)
        self._has_held = self.holds(state)
        # Once it has held, only a goal with a memory of its own has anything left to observe.
        self.needs_monitoring = not self._has_held or self.goal.needs_monitoring

    def least_motion_to_hold(self, state: PrivilegedState) -> float:
        """Return the value of the wrapped goal."""
        return self.goal.least_motion_to_hold(state)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the goal holds now, or was ever observed to."""
        return self._has_held or bool(self.goal.holds(state))

    def distance(self, state: PrivilegedState) -> float:
        """Return the goal's distance, which stays 0 once it has held."""
        if self._has_held:
            return 0.0
        return self.goal.distance(state)

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        """Return the goal's progress, which stays 1 once it has held."""
        if self._has_held:
            return 1.0
        return self.goal.progress(state, start)

    @property
    def predicates(self) -> tuple[Predicate, ...]:
        """Return the predicates of the wrapped goal."""
        return self.goal.predicates

    @property
    def agenda(self) -> tuple[Predicate, ...]:
        """Return the predicates that the wrapped goal needs now."""
        return self.goal.agenda

    @property
    def rules(self) -> tuple[Never, ...]:
        """Return the rules that the wrapped goal has in force now."""
        return self.goal.rules
