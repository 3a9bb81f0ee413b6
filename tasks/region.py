"""This module defines the rectangles of the table's top within which a task places objects at random."""

import math
from dataclasses import dataclass

from capgym.errors import TaskError


@dataclass(frozen=True)
class Region:
    """This is a rectangle on the table, from which the centre of an object is drawn uniformly.

    Attributes:
        x: The lowest and the highest x, in metres ahead of the first arm's base.
        y: The lowest and the highest y, in metres to the left of that base.
    """

    x: tuple[float, float]
    y: tuple[float, float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "x", _checked_range("x", self.x))
        object.__setattr__(self, "y", _checked_range("y", self.y))

    @classmethod
    def around(cls, x: float, y: float, *, dx: float, dy: float) -> "Region":
        """Return the region that reaches `dx` and `dy` metres to either side of the point (x, y)."""
        return cls((x - dx, x + dx), (y - dy, y + dy))


def _checked_range(axis: str, bounds: tuple[float, float]) -> tuple[float, float]:
    """Return the bounds as floats, if they are two finite numbers with the lower one first."""
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        low = math.nan
        high = math.nan
    # A string of two digits would otherwise pass for two numbers.
    if isinstance(bounds, str) or not -math.inf < low <= high < math.inf:
        raise TaskError(f"Region: {axis} must be (lowest, highest) in metres, got {bounds!r}.")
    return low, high


NEAR = Region.around(0.5, 0.0, dx=0.12, dy=0.18)
"""This region is in easy reach of the arm, and in plain view of the front camera."""
