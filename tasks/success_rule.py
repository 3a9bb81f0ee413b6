"""This module defines the rules by which a task's goal decides whether an episode has succeeded.

The policy is the agent under test, usually a language model that writes code for the robot.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class SuccessRule:
    """This says when a goal has to hold, and how that is explained to the policy and to the reader of a report.

    Attributes:
        counts_first_moment: Whether it is enough that the goal held at some moment. Otherwise it must hold at the end
            of the episode, with the scene at rest.
        prompt: The sentences that tell the policy the rule.
        note: The sentences that a report adds for a benchmark's official rule. capgym's own rule needs none.
    """

    counts_first_moment: bool
    prompt: str
    note: str | None = None


AT_REST = SuccessRule(
    counts_first_moment=False, prompt="The task is judged at the end, once everything has come to rest."
)
"""This is capgym's own rule, which every task has unless it names another."""
