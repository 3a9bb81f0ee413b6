"""This module defines `InOrder`, a goal that is made of stages which have to be completed one after another.

Two calls show a goal the state as the episode runs: `glance` after every physics step, and `observe` each 50 simulated
ms. A predicate is a single condition, and a rule is a `Never`, which forbids something.
"""

from capgym.tasks.goals import CompoundGoal, Goal, Never, Predicate
from capgym.tasks.state import PrivilegedState


class InOrder(CompoundGoal):
    """This holds if each of its goals has held at some moment after the one before it, and the last holds now.

    Only the present stage is shown the state, so a button that is pressed too early is not remembered.

    Attributes:
        goals: The goal of each stage.
        stage: The index of the present stage. It never goes back, and it stops at the last.
    """

    def __init__(self, *goals: Goal) -> None:
        super().__init__(*goals)
        self.stage = 0
        # A stage that waits for an event, such as a press, is checked after every physics step. One that only places
        # objects is checked each 50 ms, so that one bounce seldom passes for a placement.
        self._is_checked_every_step: list[bool] = []
        for goal in goals:
            self._is_checked_every_step.append(any(predicate.needs_monitoring for predicate in goal.predicates))

    def begin(self, state: PrivilegedState) -> None:
        """Go back to the first stage."""
        self.stage = 0
        super().begin(state)

    def holds(self, state: PrivilegedState) -> bool:
        """Return whether the last stage has been reached, and its goal holds."""
        return self.stage == len(self.goals) - 1 and self.goals[-1].holds(state)

    def distance(self, state: PrivilegedState) -> float:
        """Return the sum of the distances of the present stage and the later ones."""
        return sum(goal.distance(state) for goal in self.goals[self.stage :])

    def progress(self, state: PrivilegedState, start: PrivilegedState) -> float:
        """Return the share of the stages that is done, in which the present stage counts by its own progress."""
        stage_progress = self.goals[self.stage].progress(state, start)
        return (self.stage + stage_progress) / len(self.goals)

    @property
    def agenda(self) -> tuple[Predicate, ...]:
        """Return the predicates that the present stage needs."""
        return self.goals[self.stage].agenda

    @property
    def rules(self) -> tuple[Never, ...]:
        """Return the rules of the present stage."""
        return self.goals[self.stage].rules

    def observe(self, state: PrivilegedState) -> None:
        """Show the state to the present stage, and go on to the next if it holds. This is called each 50 ms."""
        self.goals[self.stage].observe(state)
        self._advance(state)

    def glance(self, state: PrivilegedState) -> bool:
        """Show one physics step to the present stage, and return whether it noted an event or was completed."""
        has_noted_event = self.goals[self.stage].glance(state)
        has_advanced = False
        if self._is_checked_every_step[self.stage]:
            has_advanced = self._advance(state)
        return has_noted_event or has_advanced

    def _advance(self, state: PrivilegedState) -> bool:
        """Begin the next stage if there is one and the present stage holds. Return whether that happened."""
        if self.stage == len(self.goals) - 1 or not self.goals[self.stage].holds(state):
            return False
        self.stage += 1
        self.goals[self.stage].begin(state)
        return True
