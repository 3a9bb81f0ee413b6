"""Goals, and the ways to combine them."""

from abc import ABC, abstractmethod
from typing import NoReturn

from capgym.errors import TaskError
from capgym.robots.pose import Array
from capgym.tasks.state import PrivilegedState
from capgym.tasks.thing import Thing

UNMET_PROGRESS = 0.99
"""Progress stays below 1 until the goal really holds."""


class Goal(ABC):
    """What a task asks for. Combine goals with `&`."""

    watches = True
    """Whether the simulator must show it the state while the episode runs, which takes time."""

    @abstractmethod
    def holds(self, state: PrivilegedState) -> bool: ...

    @abstractmethod
    def distance(self, state: PrivilegedState) -> float:
        """Roughly the metres of hand travel that remain; 0 when it holds."""

    @abstractmethod
    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        """From 0, no nearer than at `start`, to 1, which means that it holds."""

    @property
    @abstractmethod
    def predicates(self) -> tuple["Predicate", ...]:
        """All that must be brought about, at one stage or another."""

    @property
    def agenda(self) -> tuple["Predicate", ...]:
        """Those that must be brought about now."""
        return self.predicates

    @property
    def rules(self) -> tuple["Never", ...]:
        """Those that are in force now."""
        return ()

    def begin(self, state: PrivilegedState) -> None:
        """Called when the episode or its stage begins, to forget what came before. It also tries the goal once,
        so that a mistake in it shows at reset."""
        self.distance(state)

    def observe(self, state: PrivilegedState) -> None:  # noqa: B027
        """Called each 50 simulated ms, for a goal that remembers."""

    def glance(self, state: PrivilegedState) -> bool:
        """Called after every physics step, for a goal that must not miss a brief event. True if it noted one."""
        return False

    def __and__(self, other: "Goal") -> "All":
        return All(self, other)

    def __or__(self, other: object) -> NoReturn:
        raise TaskError("Goals have no |. For one of several conditions, write a Predicate of your own.")

    def __invert__(self) -> NoReturn:
        raise TaskError("Goals have no ~. Use Never(goal) for what must not happen, or write a Predicate of your own.")

    def __bool__(self) -> bool:
        raise TaskError("Combine goals with & or All(...): `and` would keep only one of them.")


class Predicate(Goal):
    """One condition. A subclass gives `holds`, and `distance` if it can say how far off it is."""

    def distance(self, state: PrivilegedState) -> float:
        return 0.0 if self.holds(state) else 1.0

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        if self.holds(state):
            return 1.0
        initial = self.distance(start)
        return min(max(1 - self.distance(state) / initial, 0.0), UNMET_PROGRESS) if initial > 0 else 0.0

    @property
    def predicates(self) -> tuple["Predicate", ...]:
        return (self,)

    @property
    def named_things(self) -> tuple[Thing, ...]:
        """Return the objects that the condition is about: first the one to be moved, and then any that it goes to.

        The built-in predicates list theirs. For a user's own, they are its attributes that are objects of the scene.
        """
        return tuple(value for value in vars(self).values() if isinstance(value, Thing))

    def target_position(self, state: PrivilegedState) -> Array | None:
        """Return where the first of the `named_things` has to go, or None if the condition names no place."""
        things = [thing for thing in self.named_things if thing.name in state.things]
        return state[things[1]].position if len(things) > 1 else None


class _Compound(Goal):
    def __init__(self, *goals: Goal) -> None:
        if not goals or not all(isinstance(goal, Goal) for goal in goals):
            raise TaskError(f"{type(self).__name__} takes one or more goals, got {goals!r}.")
        self.goals = goals

    def begin(self, state: PrivilegedState) -> None:
        for goal in self.goals:
            goal.begin(state)

    @property
    def predicates(self) -> tuple[Predicate, ...]:
        return tuple(predicate for goal in self.goals for predicate in goal.predicates)


class All(_Compound):
    """Every one of the goals at once."""

    def __init__(self, *goals: Goal) -> None:
        super().__init__(*(part for goal in goals for part in (goal.goals if isinstance(goal, All) else (goal,))))
        self.watches = any(goal.watches for goal in self.goals)

    def holds(self, state: PrivilegedState) -> bool:
        return all(goal.holds(state) for goal in self.goals)

    def distance(self, state: PrivilegedState) -> float:
        return sum(goal.distance(state) for goal in self.goals)

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        """Keeping a rule earns nothing, and breaking one loses all."""
        if any(isinstance(goal, Never) and goal.broken for goal in self.goals):
            return 0.0
        # What held from the start and still does, such as a drawer that is to be left shut, earns nothing either.
        counted = [goal for goal in self.goals if not (goal.holds(start) and goal.holds(state))] or list(self.goals)
        return sum(goal.progress(state, start) for goal in counted) / len(counted)

    @property
    def agenda(self) -> tuple[Predicate, ...]:
        return tuple(predicate for goal in self.goals for predicate in goal.agenda)

    @property
    def rules(self) -> tuple["Never", ...]:
        return tuple(rule for goal in self.goals for rule in goal.rules)

    def observe(self, state: PrivilegedState) -> None:
        for goal in self.goals:
            goal.observe(state)

    def glance(self, state: PrivilegedState) -> bool:
        noted = [goal.glance(state) for goal in self.goals]
        return any(noted)


class InOrder(_Compound):
    """Stages. Each must hold at some moment after the one before it, and the last must hold at the end."""

    def __init__(self, *goals: Goal) -> None:
        super().__init__(*goals)
        self.stage = 0
        self._is_brief = [any(predicate.watches for predicate in goal.predicates) for goal in goals]

    def begin(self, state: PrivilegedState) -> None:
        self.stage = 0
        super().begin(state)

    def holds(self, state: PrivilegedState) -> bool:
        return self.stage == len(self.goals) - 1 and self.goals[-1].holds(state)

    def distance(self, state: PrivilegedState) -> float:
        return sum(goal.distance(state) for goal in self.goals[self.stage :])

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        return (self.stage + self.goals[self.stage].progress(state, start)) / len(self.goals)

    @property
    def agenda(self) -> tuple[Predicate, ...]:
        return self.goals[self.stage].agenda

    @property
    def rules(self) -> tuple["Never", ...]:
        return self.goals[self.stage].rules

    def observe(self, state: PrivilegedState) -> None:
        # Only the present stage sees the state, so a button pressed too early is not remembered.
        self.goals[self.stage].observe(state)
        self._advance(state)

    def glance(self, state: PrivilegedState) -> bool:
        noted = self.goals[self.stage].glance(state)
        # A stage that only places things waits for `observe`, so that one bounce seldom passes for a placement.
        advanced = self._is_brief[self.stage] and self._advance(state)
        return noted or advanced

    def _advance(self, state: PrivilegedState) -> bool:
        """Go on to the next stage if the present one holds. True if it did."""
        if self.stage == len(self.goals) - 1 or not self.goals[self.stage].holds(state):
            return False
        self.stage += 1
        self.goals[self.stage].begin(state)
        return True


class Never(Goal):
    """A rule: if `goal` holds after any physics step, the episode can no longer succeed."""

    def __init__(self, goal: Goal) -> None:
        if not isinstance(goal, Goal):
            raise TaskError(f"Never takes a goal, got {goal!r}.")
        self.goal, self.broken = goal, False

    def begin(self, state: PrivilegedState) -> None:
        self.broken = False
        self.goal.begin(state)

    def holds(self, state: PrivilegedState) -> bool:
        return not self.broken and not self.goal.holds(state)

    def distance(self, state: PrivilegedState) -> float:
        return float(not self.holds(state))

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        return float(self.holds(state))

    @property
    def predicates(self) -> tuple[Predicate, ...]:
        return ()

    @property
    def rules(self) -> tuple["Never", ...]:
        return (self,)

    def observe(self, state: PrivilegedState) -> None:
        self.goal.observe(state)
        self.broken = self.broken or self.goal.holds(state)

    def glance(self, state: PrivilegedState) -> bool:
        if self.broken:
            return False
        noted = self.goal.glance(state)
        self.broken = bool(self.goal.holds(state))
        return noted or self.broken


class FirstMoment(Goal):
    """Some benchmarks' rule for a whole goal: success at the first moment that it holds, at rest or not.

    While it watches, it is shown only the things that it is `about`, which is several times as fast.
    """

    def __init__(
        self,
        goal: Goal,
    ) -> None:
        self.goal = goal
        self.about = frozenset(thing.name for predicate in goal.predicates for thing in predicate.named_things)
        self._has_held = False

    def begin(self, state: PrivilegedState) -> None:
        self._has_held = False
        self.goal.begin(state)

    def observe(self, state: PrivilegedState) -> None:
        self.goal.observe(state)
        self._has_held = self.holds(state)

    def holds(self, state: PrivilegedState) -> bool:
        return self._has_held or bool(self.goal.holds(state))

    def distance(self, state: PrivilegedState) -> float:
        return 0.0 if self._has_held else self.goal.distance(state)

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        return 1.0 if self._has_held else self.goal.progress(state, start)

    @property
    def predicates(self) -> tuple[Predicate, ...]:
        return self.goal.predicates

    @property
    def agenda(self) -> tuple[Predicate, ...]:
        return self.goal.agenda

    @property
    def rules(self) -> tuple[Never, ...]:
        return self.goal.rules
