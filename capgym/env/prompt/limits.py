"""This module tells the policy of the limits that its code can meet, from the very numbers that enforce them.

The policy is the model that writes the robot's code, and a turn is one run of that code. The text's "calls" are those
of primitives: robot functions, such as `move_to`, which run outside the code's sandbox. Its "computing" is CPU time,
and not time on the wall clock. `MAX_ARRAY_BYTES` and `MAX_MESSAGE_BYTES` are the bytes that one call may send as arrays
and as other values.

The episode's record has to keep what a replay needs, within `MAX_ESSENTIAL_BYTES`. That is chiefly the arguments of
motions, and the answers of "outside tools": primitives whose answers may not repeat, such as one that asks a model.
"""

from capgym.env.call_log import MAX_ESSENTIAL_BYTES
from capgym.env.options import Options
from capgym.primitives.arguments import MAX_POINTS
from capgym.sandbox.inside.messages import MAX_ARRAY_BYTES, MAX_MESSAGE_BYTES


def describe_limits(options: Options) -> str:
    """Return the prompt's item on limits."""
    limits = options.limits
    return (
        f"- Limits: {limits.cpu_seconds:g} s of computing and {limits.calls} calls a turn; {options.sim_seconds:g} s "
        f"of robot time in all. A turn's calls may compute for another {limits.primitive_seconds:g} s, and its code "
        f"may sleep for {limits.sleep_seconds:g} s, be {_size(limits.source_bytes)} long and hold "
        f"{_size(limits.memory_bytes)}. You get the head and tail of its output, {_size(limits.output_bytes)} at most. "
        f"A call takes up to {MAX_POINTS} points, {_size(MAX_ARRAY_BYTES)} of arrays and "
        f"{_size(MAX_MESSAGE_BYTES)} of lists. "
        f"The episode ends once its motions' arguments and outside tools' answers fill {_size(MAX_ESSENTIAL_BYTES)}."
    )


def _size(count: int) -> str:
    """Return a number of bytes in the largest unit that divides it."""
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count % size == 0:
            return f"{count // size} {unit}"
    return f"{count} bytes"
