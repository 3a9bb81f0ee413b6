"""Results that print short and rounded, because a model reads them."""

from dataclasses import dataclass, fields

import numpy as np

KEPT_DECIMALS = 5
"""A hundredth of a millimetre: a number taken out of a result still prints short."""
SHOWN_DECIMALS = 3
SMALL_ARRAY = 16
SHOWN_LENGTH = 80


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A base for frozen dataclasses. A field with `repr=False` can be read but is not printed."""

    def __init_subclass__(cls) -> None:
        # Set before @dataclass runs, which then leaves it alone.
        cls.__repr__ = Result._describe  # type: ignore[method-assign, assignment]

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, float):
                object.__setattr__(self, field.name, round(float(value), KEPT_DECIMALS) + 0.0)
            elif isinstance(value, np.ndarray) and value.size <= SMALL_ARRAY and value.dtype.kind == "f":
                object.__setattr__(self, field.name, rounded(value))

    def _describe(self) -> str:
        shown = (f"{field.name}={short_text(getattr(self, field.name))}" for field in fields(self) if field.repr)
        return f"{type(self).__name__}({', '.join(shown)})"


def rounded(array: np.ndarray) -> np.ndarray:
    # Adding zero turns -0.0 into 0.0.
    tidy: np.ndarray = array.astype(np.float64).round(KEPT_DECIMALS) + 0.0
    return tidy


def short_text(value: object) -> str:
    """A value in a few words: numbers rounded, and anything long given by its size."""
    if isinstance(value, float):
        shown = round(value, SHOWN_DECIMALS) + 0.0
        return f"{shown:g}"
    if isinstance(value, np.ndarray):
        if value.size > SMALL_ARRAY or not value.size:
            return f"<{value.dtype} array of shape {value.shape}>"
        return short_text(value.tolist())
    if isinstance(value, list | tuple):
        if len(value) > SMALL_ARRAY:
            return f"<{len(value)} items>"
        items = ", ".join(map(short_text, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, Result):
        return repr(value)
    text = repr(value)
    return text if len(text) <= SHOWN_LENGTH else text[:SHOWN_LENGTH] + "..."
