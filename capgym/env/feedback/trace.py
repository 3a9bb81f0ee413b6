"""A turn's calls in words."""

import itertools
from collections.abc import Sequence

from capgym.env.call_log import Exchange
from capgym.primitives import geometry

HEAD, TAIL = 12, 18
"""Lines that are kept of a long trace."""
ARGUMENTS, RESULT = 120, 160
_ARITHMETIC = frozenset({*vars(geometry), "robot_state"}) - {"grasps"}


def trace(calls: Sequence[Exchange], began: float) -> list[str]:
    """Each call that took the robot's time or was refused to move, with its outcome. The others only by name."""
    starts = [began, *(call.time for call in calls)]
    are_motions = [call.time > start or call.summary is not None for call, start in zip(calls, starts, strict=False)]
    lines: list[str] = []
    for is_motion, pairs in itertools.groupby(zip(are_motions, calls, strict=True), lambda pair: pair[0]):
        group = [call for _, call in pairs]
        if is_motion:
            lines += map(_with_outcome, group)
        elif names := dict.fromkeys(call.name for call in group if call.name not in _ARITHMETIC):
            lines.append(", ".join(names))
    if len(lines) > HEAD + TAIL:
        lines[HEAD:-TAIL] = [f"({len(lines) - HEAD - TAIL} lines are left out)"]
    return [f"[ran] {line.removesuffix(' -> None')}" for line in lines or ["no motion"]]


def _with_outcome(call: Exchange) -> str:
    outcome = call.summary or call.result
    return f"{call.name}({_cut(call.arguments, ARGUMENTS)}) -> {_cut(outcome, RESULT)}"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]} ... {text[-length // 2 :]}"
