"""Choosing the object that a few words describe: by its name, colour, shape, size and place."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from capgym.errors import InputError
from capgym.primitives.reasons import CallError
from capgym.primitives.results import short_text
from capgym.primitives.vision.colors import COLOR_WORDS
from capgym.robots.pose import Array

MAX_DESCRIPTION = 200
CLEAR_LEAD = 0.008
"""Metres by which the leftmost, largest or highest must lead the next for that word to mean it."""

FILLERS = frozenset("the a an of on at in is that which one object thing item most side s".split())  # noqa: SIM905
SYNONYMS = {
    "grey": "gray",
    "violet": "purple",
    "block": "box",
    "brick": "box",
    "stick": "bar",
    "can": "cylinder",
    "sphere": "ball",
    "stain": "spill",
    "mark": "spill",
    "marks": "spill",
}
SHAPE_WORDS = frozenset({"cube", "box", "bar", "cylinder", "ball", "plate", "bowl", "bin", "handle", "spill"})
_RELATION = re.compile(
    r"\b(not|no|next|beside|behind|above|below|under|between|from|than|other|second|third|without|to)\b"
    r"|\b(left|right|top|front) of\b"
    r"|\b(on|in|at)\b(?!\s+(the\s+)?(very\s+)?(left|right|top|bottom|far|near|table)\b)"
)


@dataclass(frozen=True, eq=False)
class DescribedObject:
    """An object, and the words that are known to fit it."""

    words: frozenset[str]
    position: Array
    size: Array
    label: str
    across: float
    """Metres to the right, as the main camera sees it."""
    is_part: bool = False
    """A part is meant only if no whole object fits."""


# Each word picks the greatest of its measure.
_MEASURES: dict[str, Callable[[DescribedObject], float]] = {
    "left leftmost": lambda each: -each.across,
    "right rightmost": lambda each: each.across,
    "far farthest furthest": lambda each: math.hypot(*each.position[:2]),
    "near nearest closest": lambda each: -math.hypot(*each.position[:2]),
    "top topmost upper highest": lambda each: each.position[2],
    "bottom lower lowest": lambda each: -each.position[2],
    "big bigger biggest large larger largest": lambda each: math.cbrt(each.size.prod()),
    "small smaller smallest little": lambda each: -math.cbrt(each.size.prod()),
    "tall taller tallest": lambda each: each.size[2],
    "short shorter shortest": lambda each: -each.size[2],
}
SUPERLATIVES = {word: measure for words, measure in _MEASURES.items() for word in words.split()}


class NotFoundError(InputError):
    """Nothing fits. Another camera might still see something that does."""


def words_of(text: str) -> list[str]:
    return [SYNONYMS.get(word, word) for word in re.findall(r"[^\W_]+", text.lower()) if word not in FILLERS]


def shape_words(size: Array, outline: str) -> set[str]:
    """For an object whose `outline` from above is "square" or "round", or "dome" if it has no flat top."""
    shortest, middle, longest = sorted(size.tolist())
    even = longest < 1.25 * shortest
    if outline == "square":
        return {"box", *["cube"] * even, *["bar"] * (longest > 2.5 * middle)}
    if outline == "round":
        return {"cylinder", *["plate"] * (longest > 4 * shortest)}
    return {"ball"} if even else set()


def check_description(description: str) -> None:
    if len(description) > MAX_DESCRIPTION:
        raise CallError(f"object_name must be at most {MAX_DESCRIPTION} characters.")


def choose(description: str, candidates: Sequence[DescribedObject]) -> tuple[int, list[str]]:
    """The index of the one candidate that fits, and the words that could not be checked. It never guesses."""
    check_description(description)
    words = words_of(description)
    known = {*COLOR_WORDS, *SHAPE_WORDS, *(word for each in candidates for word in each.words)}
    required = {word for word in words if word in known}
    ranking = [word for word in words if word in SUPERLATIVES and word not in known]
    unchecked = [word for word in words if word not in known and word not in ranking]
    if _RELATION.search(description.lower()) or (unchecked and not required):
        raise InputError(
            f'cannot tell what "{description}" is. Give only its own colour, shape, size or place. {_list(candidates)}'
        )
    fitting = [each for each in candidates if required <= each.words]
    if not fitting:
        raise NotFoundError(f'nothing that can be seen fits "{description}". {_list(candidates)}')
    fitting = [each for each in fitting if not each.is_part] or fitting
    for word in ranking:
        best = max(map(SUPERLATIVES[word], fitting))
        fitting = [each for each in fitting if SUPERLATIVES[word](each) > best - CLEAR_LEAD]
    if len(fitting) > 1:
        raise InputError(
            f'"{description}" fits several objects. Add a word such as left, near or top. {_list(fitting)}'
        )
    # A plain cube or ball is no hammer, whatever its colour.
    if unchecked and not required & SHAPE_WORDS and fitting[0].words & {"cube", "ball"}:
        raise NotFoundError(f'nothing that can be seen fits "{description}". {_list(candidates)}')
    return candidates.index(fitting[0]), unchecked


def _list(candidates: Sequence[DescribedObject]) -> str:
    return (
        "There is: "
        + ("; ".join(f"{each.label} at {short_text(each.position)}" for each in candidates[:12]) or "nothing")
        + "."
    )
