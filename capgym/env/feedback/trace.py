"""This module writes the trace of a turn, for the option `trace`: the calls that ran, with each motion's outcome.

A turn is one run of the policy's code, and the calls are those of primitives: robot functions such as `move_to`. The
policy reads the trace after what its code printed.
"""

from collections.abc import Sequence

from capgym.env.call_log import Exchange
from capgym.primitives import geometry

# A long trace keeps this many lines from its start, and from its end.
HEAD = 12
TAIL = 18
# A line keeps this many characters of a call's arguments, and of its outcome.
MAX_ARGUMENTS_LENGTH = 120
MAX_OUTCOME_LENGTH = 160
_UNLISTED = frozenset({*vars(geometry), "robot_state"}) - {"grasps"}
"""The trace leaves out the primitives of `geometry`, which only calculate, and the one that reads the arm's state.

`grasps` is defined in `geometry` too, but it looks through a camera, so it stays.
"""


def trace(calls: Sequence[Exchange], start_time: float) -> list[str]:
    """Return the lines of a turn's trace, given the robot's clock at the start of the turn.

    Each call that took the robot's time, or that was refused a motion, gets a line with its outcome. The calls between
    two of those share one line, which has only their names.
    """
    lines: list[str] = []
    names_since_motion: dict[str, None] = {}
    clock = start_time
    for call in calls:
        # A motion that was refused takes no time, but like every motion and grip it has a summary.
        is_motion = call.time > clock or call.summary is not None
        clock = call.time
        if is_motion:
            if names_since_motion:
                lines.append(", ".join(names_since_motion))
                names_since_motion.clear()
            lines.append(_motion_line(call))
        elif call.name not in _UNLISTED:
            names_since_motion[call.name] = None
    if names_since_motion:
        lines.append(", ".join(names_since_motion))
    if not lines:
        lines = ["no motion"]
    left_out = len(lines) - HEAD - TAIL
    if left_out > 0:
        lines = [*lines[:HEAD], f"({left_out} lines are left out)", *lines[-TAIL:]]
    return [f"[ran] {line}" for line in lines]


def _motion_line(call: Exchange) -> str:
    """Return a call as it was made, followed by its outcome unless it returned nothing."""
    line = f"{call.name}({_cut_middle(call.arguments, MAX_ARGUMENTS_LENGTH)})"
    outcome = call.summary or call.result
    if outcome == repr(None):
        return line
    return f"{line} -> {_cut_middle(outcome, MAX_OUTCOME_LENGTH)}"


def _cut_middle(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    half = length // 2
    return f"{text[:half]} ... {text[-half:]}"
