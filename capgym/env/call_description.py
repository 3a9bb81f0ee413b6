"""This module describes a call of a primitive, from the frames that crossed between the sandbox and the host.

Policy code runs in a sandbox process. A primitive is a robot function that it calls, such as `move_to`, and that runs
in this process, the host. A frame is one encoded message between the two. A primitive's result is decoded from it as a
`Record`, whose `_kind` is the name of the result's class.
"""

from dataclasses import dataclass, fields
from typing import Any

from capgym.primitives import Motion
from capgym.primitives.results import short_text
from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import Record

MAX_TEXT_LENGTH = 600
"""A call's arguments, and its result, are each described in at most this many characters."""
_MOTION_FIELDS = {field.name for field in fields(Motion)}


@dataclass(frozen=True)
class CallDescription:
    """This describes one call, for the episode's record and for the trace (the list of calls that a policy is shown).

    Attributes:
        arguments: The arguments as short text.
        result: The result as short text, or the error that the call raised.
        status: A motion's status, such as "reached". For another call it is "ok", "empty" if the result was an empty
            list, or "raised". Of several arms' motions, the first that did not reach its target gives the status.
        reason: Why that motion did not go as asked, as one of the words in `capgym.primitives.reasons`.
        summary: How a motion or a grip went, in the few words that a trace gives it. It is None for other calls.
    """

    arguments: str = ""
    result: str = ""
    status: str | None = None
    reason: str | None = None
    summary: str | None = None


def describe_call(request: bytes, reply: bytes) -> CallDescription:
    """Describe the call in the frame `request`, which was answered with the frame `reply`."""
    arguments = _arguments_text(request)[:MAX_TEXT_LENGTH]
    answer, unpacker = messages.decode_from_host(reply)
    if isinstance(answer, messages.Raised):
        # Policy code gets every such error as a ValueError.
        return CallDescription(arguments, f"ValueError: {answer.message}"[:MAX_TEXT_LENGTH], "raised")
    assert isinstance(answer, messages.Returned)
    value = unpacker.unpack(answer.value)
    result = _value_text(value)[:MAX_TEXT_LENGTH]

    values = value if isinstance(value, list | tuple) else [value]
    if values and all(_is_motion(each) for each in values):
        decisive = next((motion for motion in values if motion.status != "reached"), values[0])
        summary = ", ".join(_motion_summary(motion) for motion in values)
        if isinstance(value, list | tuple):
            summary = f"[{summary}]" if isinstance(value, list) else f"({summary})"
        return CallDescription(arguments, result, decisive.status, decisive.reason, summary)
    # A grip is what the gripper's primitives return.
    if isinstance(value, Record) and value._kind == "Grip":
        return CallDescription(arguments, result, "ok", summary=result)
    is_empty = isinstance(value, list) and not value
    return CallDescription(arguments, result, "empty" if is_empty else "ok")


def _arguments_text(request: bytes) -> str:
    """Return the call's arguments as they would be written in Python, with long values cut short."""
    call, unpacker = messages.decode_from_sandbox(request)
    assert isinstance(call, messages.Call)
    positional = [_value_text(unpacker.unpack(value)) for value in call.args]
    named = [f"{name}={_value_text(unpacker.unpack(value))}" for name, value in call.kwargs.items()]
    return ", ".join(positional + named)


def _value_text(value: object) -> str:
    """Return a value as short text. A primitive's result, or a list of them, already prints short."""
    is_list_of_results = isinstance(value, list) and bool(value) and isinstance(value[0], Record)
    if isinstance(value, Record) or is_list_of_results:
        return repr(value)
    return short_text(value)


def _is_motion(value: object) -> bool:
    """Return whether a value is a `Motion`, and not a user's own result that happens to have that name."""
    if not (isinstance(value, Record) and value._kind == "Motion" and vars(value).keys() >= _MOTION_FIELDS):
        return False
    return isinstance(value.status, str) and isinstance(value.reason, str | None)


def _motion_summary(motion: Any) -> str:
    """Return a motion in full if it did not reach its target, and otherwise only the force that it met."""
    if motion.status != "reached":
        return repr(motion)
    return f"reached, {short_text(motion.peak_force)} N at most"
