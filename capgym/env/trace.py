"""A turn's calls in words."""

import itertools
import re
from collections.abc import Sequence

from capgym.env.toolbox import Exchange
from capgym.primitives import geometry
from capgym.primitives.results import brief
from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import Record

HEAD, TAIL = 12, 18
"""Lines that are kept of a long trace."""
ARGUMENTS, RESULT = 120, 160
_ARITHMETIC = frozenset({*vars(geometry), "robot_state"}) - {"grasps"}
_REACHED, _BRIEFLY = (
    re.compile(r"Motion\(status='reached', position=.*?\], peak_force=(.*?)\)"),
    r"reached, \1 N at most",
)


def in_words(exchange: Exchange) -> tuple[str, str]:
    """A call's arguments, and its result."""
    call, unpacker = messages.decode_from_sandbox(exchange.request)
    assert isinstance(call, messages.Call)
    arguments = [_words(unpacker.unpack(value)) for value in call.args]
    arguments += [f"{name}={_words(unpacker.unpack(value))}" for name, value in call.kwargs.items()]
    reply, unpacker = messages.decode_from_host(exchange.reply)
    if isinstance(reply, messages.Returned):
        return ", ".join(arguments), _words(unpacker.unpack(reply.value))
    return ", ".join(arguments), f"ValueError: {getattr(reply, 'message', '')}"


def trace(calls: Sequence[Exchange], began: float) -> list[str]:
    """Each call that took the robot's time or was refused to move, with its outcome. The others only by name."""
    starts, lines = [began, *(call.time for call in calls)], list[str]()
    told = [(call, in_words(call), call.time > start) for call, start in zip(calls, starts, strict=False)]
    for moves, group in itertools.groupby(told, lambda each: each[2] or each[1][1].startswith(("Motion(", "Grip("))):
        if moves:
            lines += [
                f"{call.name}({_cut(words[0], ARGUMENTS)}) -> {_cut(_REACHED.sub(_BRIEFLY, words[1]), RESULT)}"
                for call, words, _ in group
            ]
        elif names := dict.fromkeys(call.name for call, *_ in group if call.name not in _ARITHMETIC):
            lines.append(", ".join(names))
    if len(lines) > HEAD + TAIL:
        lines[HEAD:-TAIL] = [f"({len(lines) - HEAD - TAIL} lines are left out)"]
    return [f"[ran] {line.removesuffix(' -> None')}" for line in lines or ["no motion"]]


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]} ... {text[-length // 2 :]}"


def _words(value: object) -> str:
    is_results = isinstance(value, list) and value and isinstance(value[0], Record)
    return repr(value) if is_results or isinstance(value, Record) else brief(value)
