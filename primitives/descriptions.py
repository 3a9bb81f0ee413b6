"""This module chooses the object that a few words describe, such as "the left red cube", with no learned model.

Words for a name, a colour or a shape filter the candidates. Words for size or place, such as "largest" or "left", then
rank those that remain, in the order written. If that does not leave exactly one, an error lists what there is.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from capgym.errors import InputError
from capgym.primitives.reasons import CallError
from capgym.primitives.results import short_text
from capgym.primitives.vision.colors import COLOR_WORDS
from capgym.robots.pose import Array

MAX_DESCRIPTION_LENGTH = 200
MAX_LISTED_OBJECTS = 12
MIN_LEAD = 0.008
"""The leftmost, largest or highest object must lead the next by this many metres for that word to mean it."""
EVEN_RATIO = 1.25
"""A cube's or a ball's longest side is less than this many times its shortest."""
BAR_RATIO = 2.5
"""A bar's longest side is more than this many times the next."""
PLATE_RATIO = 4
"""A plate's longest side is more than this many times its shortest."""

# The "s" is what is left of a possessive, as in "the pot's handle".
FILLER_WORDS = frozenset("the a an of on at in is that which one object thing item most side s".split())  # noqa: SIM905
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
"""This matches a negation or a relation to another object, neither of which is understood. "On the left" is neither."""


@dataclass(frozen=True, eq=False)
class DescribedObject:
    """This is one object that a description might mean.

    Attributes:
        words: The words that are known to fit it.
        position: Its centre, in metres in the base frame.
        size: The sides of its box, in metres, with the height last.
        label: What to call it in a message.
        rightward_offset: How many metres it lies to the right, as the main camera sees it.
        is_part: Whether it is a part of an object, such as a handle. A part is meant only if no whole object fits.
    """

    words: frozenset[str]
    position: Array
    size: Array
    label: str
    rightward_offset: float
    is_part: bool = False


Measure: TypeAlias = Callable[[DescribedObject], float]

# Far and near are measured horizontally, from the base frame's origin.
_MEASURES: dict[str, Measure] = {
    "left leftmost": lambda candidate: -candidate.rightward_offset,
    "right rightmost": lambda candidate: candidate.rightward_offset,
    "far farthest furthest": lambda candidate: math.hypot(*candidate.position[:2]),
    "near nearest closest": lambda candidate: -math.hypot(*candidate.position[:2]),
    "top topmost upper highest": lambda candidate: candidate.position[2],
    "bottom lower lowest": lambda candidate: -candidate.position[2],
    "big bigger biggest large larger largest": lambda candidate: math.cbrt(candidate.size.prod()),
    "small smaller smallest little": lambda candidate: -math.cbrt(candidate.size.prod()),
    "tall taller tallest": lambda candidate: candidate.size[2],
    "short shorter shortest": lambda candidate: -candidate.size[2],
}
SUPERLATIVES = {word: measure for words, measure in _MEASURES.items() for word in words.split()}
"""Each of these words picks the candidate for which its measure, in metres, is the greatest."""


class NotFoundError(InputError):
    """No object fits the description. Another camera might still see one that does."""


def words_of(text: str) -> list[str]:
    """Return the text's words in lower case, with the filler words left out and the synonyms replaced."""
    words = re.findall(r"[^\W_]+", text.lower())
    return [SYNONYMS.get(word, word) for word in words if word not in FILLER_WORDS]


def shape_words(size: Array, outline: str) -> set[str]:
    """Return the words that fit an object's shape.

    Args:
        size: The sides of its box.
        outline: "square" or "round", as it looks from above, or "dome" if it has no flat top.
    """
    shortest, middle, longest = sorted(size.tolist())
    has_even_sides = longest < EVEN_RATIO * shortest
    words = set()
    if outline == "square":
        words.add("box")
        if has_even_sides:
            words.add("cube")
        if longest > BAR_RATIO * middle:
            words.add("bar")
    elif outline == "round":
        words.add("cylinder")
        if longest > PLATE_RATIO * shortest:
            words.add("plate")
    elif has_even_sides:
        words.add("ball")
    return words


def check_description(description: str) -> None:
    """Raise CallError if the description is too long."""
    if len(description) > MAX_DESCRIPTION_LENGTH:
        raise CallError(f"object_name must be at most {MAX_DESCRIPTION_LENGTH} characters.")


def choose_object(description: str, candidates: Sequence[DescribedObject]) -> tuple[int, list[str]]:
    """Return the index of the one candidate that fits the description, and the words that could not be checked.

    A word is unchecked if it is no known colour, shape, name or ranking word. This raises `NotFoundError` if no
    candidate fits, and InputError if several do or the words are unclear.
    """
    check_description(description)
    words = words_of(description)
    vocabulary = set(COLOR_WORDS | SHAPE_WORDS)
    for candidate in candidates:
        vocabulary |= candidate.words
    required_words = {word for word in words if word in vocabulary}
    # A word that is in some object's name, such as "top", filters and does not rank.
    ranking_words = [word for word in words if word in SUPERLATIVES and word not in vocabulary]
    unchecked_words = [word for word in words if word not in vocabulary and word not in ranking_words]
    if _RELATION.search(description.lower()) or (unchecked_words and not required_words):
        advice = "Give only its own colour, shape, size or place."
        raise InputError(f'cannot tell what "{description}" is. {advice} {_listing(candidates)}')

    fitting = [candidate for candidate in candidates if required_words <= candidate.words]
    if not fitting:
        raise _not_found(description, candidates)
    whole_objects = [candidate for candidate in fitting if not candidate.is_part]
    fitting = whole_objects or fitting
    for word in ranking_words:
        fitting = _leaders(fitting, SUPERLATIVES[word])
    if len(fitting) > 1:
        advice = "Add a word such as left, near or top."
        raise InputError(f'"{description}" fits several objects. {advice} {_listing(fitting)}')

    chosen = fitting[0]
    # An unchecked word may name a shape, as in "red hammer". A plain red cube or ball must not pass for that.
    names_unknown_shape = unchecked_words and not required_words & SHAPE_WORDS
    if names_unknown_shape and chosen.words & {"cube", "ball"}:
        raise _not_found(description, candidates)
    return candidates.index(chosen), unchecked_words


def _leaders(candidates: Sequence[DescribedObject], measure: Measure) -> list[DescribedObject]:
    """Return the candidate with the greatest measure, and those that it does not clearly lead."""
    greatest = max(map(measure, candidates))
    return [candidate for candidate in candidates if measure(candidate) > greatest - MIN_LEAD]


def _not_found(description: str, candidates: Sequence[DescribedObject]) -> NotFoundError:
    return NotFoundError(f'nothing that can be seen fits "{description}". {_listing(candidates)}')


def _listing(candidates: Sequence[DescribedObject]) -> str:
    """Return a sentence that lists the first few candidates with their positions."""
    listed = candidates[:MAX_LISTED_OBJECTS]
    entries = "; ".join(f"{candidate.label} at {short_text(candidate.position)}" for candidate in listed)
    return f"There is: {entries or 'nothing'}."
