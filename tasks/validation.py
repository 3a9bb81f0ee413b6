"""This module checks the numbers that a task's author gives, and raises a TaskError that says what is allowed.

In each function, `owner` is the name with which the message begins. It is usually that of an object, as in
"red cube: size must be from 0.002 to 2 m, got 40."
"""

from collections.abc import Sequence
from numbers import Real

from capgym.errors import TaskError
from capgym.robots.pose import Triple

MIN_LENGTH = 0.002
"""No dimension of an object may be under this many metres."""
MAX_LENGTH = 2.0
"""No dimension of an object may be over this many metres. This catches a size that was given in millimetres."""


def checked_number(owner: str, quantity: str, value: object, low: float, high: float, unit: str = "") -> float:
    """Return the value as a float, if it is a real number from `low` to `high`, both included."""
    if not isinstance(value, Real) or not low <= float(value) <= high:
        high_with_unit = f"{high:g} {unit}".strip()
        raise TaskError(f"{owner}: {quantity} must be from {low:g} to {high_with_unit}, got {value!r}.")
    return float(value)


def checked_length(owner: str, quantity: str, value: object) -> float:
    """Return the value as a float, if it is a length in metres that an object may have."""
    return checked_number(owner, quantity, value, MIN_LENGTH, MAX_LENGTH, "m")


def checked_size(owner: str, size: Sequence[float]) -> Triple:
    """Return the size as a tuple of floats, if it is three side lengths in metres that an object may have."""
    if isinstance(size, Real | str) or len(size) != 3:
        raise TaskError(f"{owner}: size must be 3 side lengths in metres, got {size!r}.")
    x, y, z = (checked_length(owner, "size", side) for side in size)
    return x, y, z
