"""This module chooses the object that a few words describe, such as "the handle of the mug next to the plate".

Words for a name, a colour or a shape filter the candidates, and so does a relation to another object. Words for size or
place, such as "largest" or "left", then rank those that remain, in the order written. If that does not leave exactly
one, an error lists what there is.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from capgym.errors import InputError
from capgym.primitives.reasons import CallError
from capgym.primitives.relations import DescribedObject, related_objects
from capgym.primitives.results import short_text
from capgym.primitives.vision.colors import COLOR_WORDS

MAX_DESCRIPTION_LENGTH = 200
MAX_LISTED_OBJECTS = 12
MIN_LEAD = 0.008
"""The leftmost, largest or highest object must lead the next by this many metres for that word to mean it."""

# The "s" is what is left of a possessive, as in "the pot's handle".
_FILLERS = "the a an and of on at in is that which it lying standing sitting one object thing item most side s table"
FILLER_WORDS = frozenset(_FILLERS.split())
SYNONYMS = {
    "grey": "gray",
    "violet": "purple",
    "block": "box",
    "brick": "box",
    "stick": "bar",
    "can": "cylinder",
    "tin": "cylinder",
    "center": "middle",
    "centre": "middle",
    "central": "middle",
    "sphere": "ball",
    "dish": "plate",
    "carton": "box",
    "lid": "cap",
    "head": "body",
    "stain": "spill",
    "mark": "spill",
    "marks": "spill",
}
PART_WORDS = frozenset({"handle", "cap", "rim", "knob", "body"})
SHAPE_WORDS = frozenset({"cube", "box", "bar", "cylinder", "ball", "plate", "bowl", "bin", "spill", "handle"})
"""An object has to be seen to have the shape that one of these words names."""
KIND_WORDS = frozenset({"mug", "cup", "bottle", "pan", "pot", "basket", "tray"})
"""These name things of many shapes, so one is left unchecked if nothing is seen to be of that kind."""
WHOLE_NOUNS = (SHAPE_WORDS | KIND_WORDS) - PART_WORDS
PLAIN_WORDS = frozenset({"cube", "ball", "bar"})
"""Such a thing goes by its main colour alone. A gray cube is not taken for "the black cube"."""
UNMISTAKABLE_WORDS = frozenset({"cube", "ball", "mug", "bowl", "plate"})
"""A thing that is seen to be one of these is not taken for anything else."""

_RELATION_WORDINGS = {
    "between": "(?:in )?between",
    "next to": "next to|beside|near(?:est)? to|near(?= the)|close(?:st)? to|by",
    "left of": "(?:(?:to|on|at) the )?left (?:side )?of",
    "right of": "(?:(?:to|on|at) the )?right (?:side )?of",
    "in front of": "in front of",
    "behind": "behind",
    "on": "on top of|on",
    "in": "inside(?: of)?|in",
    "above": "above|over",
    "under": "under(?:neath)?|below|beneath",
}
_RELATION = re.compile(
    r"\b(?:" + "|".join(f"({wording})" for wording in _RELATION_WORDINGS.values()) + r")\b(?=\s+\w)"
    r"(?!\s+(?:the\s+)?(?:very\s+)?(?:left|right|top|bottom|far|near|middle|cent(?:er|re)|table)(?:\s+side|\s+of\s+the\s+table)?\W*$)"
)
"""This matches a relation to another object, with one group for each. "On the left" is none."""
_UNSUPPORTED = re.compile(
    r"\b(not|non|no|except|but|from|than|other|second|third|with|without|holding|touching|to|or)\b|n['\u2019]t\b"
    r"|\b(on|in|under|above|below|behind|beside)\W*$"
)
"""This matches a negation, or a clause that is not understood. Skipping its words could give the very opposite."""
_OWNER = re.compile(r"(.*)['\u2019]s\b|\b(?:" + "|".join(sorted(PART_WORDS)) + r")\s+of\b(.*)")
"""This finds the words for a part's owner, in "the mug's handle" or in "the handle of the mug"."""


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
RANKING_WORDS = frozenset({*SUPERLATIVES, "middle"})


Namer: TypeAlias = Callable[[str], Sequence[DescribedObject]]
"""A namer returns the whole objects that a noun phrase names, as a learned detector can."""


class NotFoundError(InputError):
    """No object fits the description. Another camera might still see one that does."""


def words_of(text: str) -> list[str]:
    """Return the text's words in lower case, with the filler words left out and the synonyms replaced."""
    words = re.findall(r"[^\W_]+", text.lower())
    return [SYNONYMS.get(word, word) for word in words if word not in FILLER_WORDS]


def check_description(description: str) -> None:
    """Raise CallError if the description is too long."""
    if len(description) > MAX_DESCRIPTION_LENGTH:
        raise CallError(f"the description must be at most {MAX_DESCRIPTION_LENGTH} characters.")


def choose_object(
    description: str, candidates: Sequence[DescribedObject], namer: Namer | None = None
) -> tuple[int, list[str]]:
    """Return the index of the one candidate that fits the description, and the words that could not be checked.

    A word is unchecked if it is no known colour, shape, name or ranking word, and there is no `namer` to ask. This
    raises `NotFoundError` if no candidate fits, and InputError if several do or the words are unclear.
    """
    check_description(description)
    reader = _Reader(description, candidates, namer)
    fitting = reader.fitting(" ".join(description.lower().replace("_", " ").split()))
    if len(fitting) > 1:
        advice = "Add a word such as left, near or top, or say what it is next to."
        raise InputError(f'"{description}" fits several objects. {advice} {_listing(fitting)}')
    return candidates.index(fitting[0]), reader.unchecked_words


class _Reader:
    """This reads the phrases of one description, and keeps the words that it could not check."""

    def __init__(self, description: str, candidates: Sequence[DescribedObject], namer: Namer | None) -> None:
        self.unchecked_words: list[str] = []
        self._description = description
        self._candidates = candidates
        self._namer = namer
        self._vocabulary = set(COLOR_WORDS | SHAPE_WORDS).union(*(candidate.words for candidate in candidates))

    def fitting(self, text: str) -> Sequence[DescribedObject]:
        """Return the one or more candidates that fit a phrase, with any relation in it."""
        relation = _RELATION.search(text)
        subject = text[: relation.start()] if relation else text
        nouns = [word for word in words_of(subject) if word in WHOLE_NOUNS]
        if _UNSUPPORTED.search(subject) or len(nouns) > len(set(nouns)):
            raise self._unclear()
        fitting: Sequence[DescribedObject] = self._named(subject)
        if relation and relation.lastindex:
            name = list(_RELATION_WORDINGS)[relation.lastindex - 1]
            anchors = self._anchors(name, text[relation.end() :])
            fitting = related_objects(name, fitting, *anchors)
        if not fitting:
            raise _not_found(self._description, self._candidates)

        owner = _OWNER.search(subject)
        owner_words = words_of(owner[1] or owner[2] or "") if owner else []
        for word in words_of(subject):
            # A ranking word that is in some object's name, such as "top", has filtered and does not rank.
            if word == "middle" and word not in self._vocabulary:
                fitting = _leaders(fitting, partial(_nearness_to_middle, fitting), by_owner=False)
            elif word in SUPERLATIVES and word not in self._vocabulary:
                fitting = _leaders(fitting, SUPERLATIVES[word], by_owner=word in owner_words)
        return fitting

    def _anchors(self, relation: str, text: str) -> list[Sequence[DescribedObject]]:
        """Return what fits each phrase after a relation. "Between the bowls" has one phrase for both of its anchors."""
        if relation != "between":
            return [self.fitting(text)]
        first, _, second = text.partition(" and ")
        firsts = self.fitting(first)
        return [firsts, self.fitting(second) if second else firsts]

    def _named(self, text: str) -> list[DescribedObject]:
        """Return the candidates that have the names, colours and shapes in a phrase, whole objects before parts."""
        words = [self._singular(word) for word in words_of(text)]
        words = [word for word in words if word in self._vocabulary or word not in RANKING_WORDS]
        known_words = {word for word in words if word in self._vocabulary or word in PART_WORDS}
        unchecked_words = [word for word in words if word not in known_words]
        fitting = self._having(known_words)
        loose_part_words = (known_words & PART_WORDS) - SHAPE_WORDS
        if not fitting and loose_part_words and not _OWNER.search(text):
            # A knob or a lid may also be an object by itself.
            known_words -= loose_part_words
            unchecked_words += sorted(loose_part_words)
            fitting = self._having(known_words)
        if self._namer and (unchecked_words or not fitting):
            return self._named_by_model(self._namer, text)
        if unchecked_words:
            fitting = self._despite_unchecked(fitting, known_words, unchecked_words)
        return [candidate for candidate in fitting if not candidate.is_part] or fitting

    def _having(self, words: set[str]) -> list[DescribedObject]:
        """Return the candidates that have all the words. If none has, the lesser colours of a named kind count too."""
        fitting = [candidate for candidate in self._candidates if words <= candidate.words]
        if fitting or not (words & WHOLE_NOUNS) - PLAIN_WORDS:
            return fitting
        return [candidate for candidate in self._candidates if words <= candidate.words | candidate.minor_words]

    def _despite_unchecked(
        self, fitting: list[DescribedObject], known_words: set[str], unchecked_words: list[str]
    ) -> list[DescribedObject]:
        """Return those of the candidates that fit the known words, and that the other words may well name."""
        if not known_words:
            if set(unchecked_words) <= KIND_WORDS:
                return []
            raise self._unclear(unchecked_words)
        self.unchecked_words += unchecked_words

        # An unchecked word may name a shape, as in "red hammer". A plain red cube or a mug must not pass for that.
        other_kinds: frozenset[str] = frozenset()
        if KIND_WORDS.intersection(unchecked_words):
            other_kinds = UNMISTAKABLE_WORDS | KIND_WORDS
        elif not known_words & (SHAPE_WORDS | KIND_WORDS):
            other_kinds = UNMISTAKABLE_WORDS
        possible = [candidate for candidate in fitting if not candidate.whole.words & other_kinds]
        if possible and not known_words & WHOLE_NOUNS and len({candidate.whole for candidate in fitting}) > 1:
            # To pick one of them, by a word such as "top" or by what is left, would be a guess at the unknown word.
            raise self._unclear(unchecked_words)
        return possible

    def _named_by_model(self, namer: Namer, text: str) -> list[DescribedObject]:
        """Have the namer find the whole objects in a phrase, and return those or the parts of them that it asks for."""
        owner = _OWNER.search(text)
        part_words = PART_WORDS.intersection(words_of(text))
        words = re.findall(r"[^\W_]+", (owner[1] or owner[2] or "") if owner and part_words else text)
        phrase = " ".join(word for word in words if word not in FILLER_WORDS and word not in RANKING_WORDS)
        wholes = namer(phrase) if phrase else []
        if not (owner and part_words):
            return list(wholes)
        return [part for part in self._candidates if part.owner in wholes and part_words <= part.words]

    def _singular(self, word: str) -> str:
        stems = (SYNONYMS.get(stem, stem) for stem in (word, word.removesuffix("s"), word.removesuffix("es")))
        return next((stem for stem in stems if stem in self._vocabulary), word)

    def _unclear(self, unknown_words: Sequence[str] = ()) -> InputError:
        advice = "Give its colour, shape, size, place or part, or what it is on, in, next to or between."
        if unknown_words:
            advice = f'The word "{unknown_words[-1]}" is not known. {advice}'
        return InputError(f'cannot tell what "{self._description}" is. {advice} {_listing(self._candidates)}')


def _nearness_to_middle(candidates: Sequence[DescribedObject], candidate: DescribedObject) -> float:
    """Return minus its distance from the mean of the candidates. Of two, neither is nearer to that."""
    return -math.dist(candidate.position, np.mean([each.position for each in candidates], axis=0))


def _leaders(candidates: Sequence[DescribedObject], measure: Measure, by_owner: bool) -> list[DescribedObject]:
    """Return the candidate with the greatest measure, and those that it does not clearly lead."""
    values = [measure(candidate.whole if by_owner else candidate) for candidate in candidates]
    return [candidate for candidate, value in zip(candidates, values, strict=True) if value > max(values) - MIN_LEAD]


def _not_found(description: str, candidates: Sequence[DescribedObject]) -> NotFoundError:
    return NotFoundError(f'nothing that can be seen fits "{description}". {_listing(candidates)}')


def _listing(candidates: Sequence[DescribedObject]) -> str:
    """Return a sentence that lists the first few candidates with their positions."""
    listed = candidates[:MAX_LISTED_OBJECTS]
    entries = "; ".join(f"{candidate.label} at {short_text(candidate.position)}" for candidate in listed)
    if len(candidates) > len(listed):
        entries += f"; and {len(candidates) - len(listed)} more"
    return f"There is: {entries or 'nothing'}."
