"""This module lets a recorder follow what happens inside a turn, while the turn is still running.

A turn is one run of the policy's code. A primitive is a robot function that the code calls, such as `move_to`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from capgym.env.call_log import Exchange
from capgym.robots.robot import Trajectory


@dataclass
class TurnHooks:
    """These are the functions that an env calls during a turn. Each is None while nobody listens.

    They run on the thread that steps the env, and the turn waits for them.

    Attributes:
        on_plan: This is called with each trajectory that a primitive has planned, just before the robot follows it.
        on_call: This is called with each call of a primitive, once that has ended.
    """

    on_plan: Callable[[Trajectory], None] | None = None
    on_call: Callable[[Exchange], None] | None = None

    def report_plan(self, trajectory: Trajectory) -> None:
        """Pass a planned trajectory on, if somebody listens."""
        if self.on_plan:
            self.on_plan(trajectory)

    def report_call(self, exchange: Exchange) -> None:
        """Pass a call on, if somebody listens."""
        if self.on_call:
            self.on_call(exchange)

    def clear(self) -> None:
        """Stop calling anybody."""
        self.on_plan = None
        self.on_call = None
