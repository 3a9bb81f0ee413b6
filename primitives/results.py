"""This module makes the results of primitives print short and rounded, because a language model reads them.

A primitive is a robot function, such as `move_to`, that the model calls from its code.
"""

from dataclasses import dataclass, fields

import numpy as np

KEPT_DECIMALS = 5
"""A result keeps its numbers to a hundredth of a millimetre, so that one taken out of it still prints short."""
SHOWN_DECIMALS = 3
MAX_SHOWN_ITEMS = 16
"""An array or a list with more items than this is shown only by its size. Such an array is not rounded either."""
MAX_SHOWN_LENGTH = 80
"""The text of any other value is cut after this many characters."""


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """Extend this in a frozen dataclass to have its floats and small arrays rounded, and to have it print short.

    A field with `repr=False` can be read, but is not printed.
    """

    def __init_subclass__(cls) -> None:
        # This is set before @dataclass runs, which then leaves it alone.
        cls.__repr__ = Result._short_repr  # type: ignore[method-assign, assignment]

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, float):
                # Adding zero turns -0.0 into 0.0.
                object.__setattr__(self, field.name, round(float(value), KEPT_DECIMALS) + 0.0)
            elif isinstance(value, np.ndarray) and value.size <= MAX_SHOWN_ITEMS and value.dtype.kind == "f":
                object.__setattr__(self, field.name, rounded(value))

    def _shown_fields(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    def _short_repr(self) -> str:
        shown = [f"{name}={short_text(value)}" for name, value in self._shown_fields().items()]
        return f"{type(self).__name__}({', '.join(shown)})"


def rounded(array: np.ndarray) -> np.ndarray:
    """Return a float64 copy of the array, rounded to `KEPT_DECIMALS` and with no negative zeros."""
    rounded_array: np.ndarray = array.astype(np.float64).round(KEPT_DECIMALS) + 0.0
    return rounded_array


def short_text(value: object) -> str:
    """Return a short text for any value, in which numbers are rounded and anything long is given only by its size."""
    if isinstance(value, float):
        shown = round(value, SHOWN_DECIMALS) + 0.0
        return f"{shown:g}"
    if isinstance(value, np.ndarray):
        if value.size > MAX_SHOWN_ITEMS or not value.size:
            return f"<{value.dtype} array of shape {value.shape}>"
        return short_text(value.tolist())
    if isinstance(value, list | tuple):
        if len(value) > MAX_SHOWN_ITEMS:
            return f"<{len(value)} items>"
        items = ", ".join(map(short_text, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, Result):
        return repr(value)
    text = repr(value)
    if len(text) > MAX_SHOWN_LENGTH:
        return text[:MAX_SHOWN_LENGTH] + "..."
    return text
