"""This module keeps track of the episodes that a model or a critic was trained on, to warn of a test on them.

An episode is known by its task and its seed. A critic is a model that predicts whether an episode will succeed.
"""

from collections.abc import Iterable, Mapping

import msgspec


class Seeds(msgspec.Struct):
    """This is the set of one task's seeds that were trained on.

    Attributes:
        spans: The first and the last seed of each unbroken range.
        starts: The number of initial states, if the task has a fixed list of them. Seeds beyond the list wrap round
            and repeat it, so the spans then hold places in that list.
    """

    spans: list[tuple[int, int]]
    starts: int | None = None

    def start_of(self, seed: int) -> int:
        """Return the number under which the spans know this seed's scene."""
        return seed % self.starts if self.starts else seed

    def __contains__(self, seed: int) -> bool:
        start = self.start_of(seed)
        return any(first <= start <= last for first, last in self.spans)


def with_episodes(
    known: Mapping[str, Seeds], episodes: Iterable[tuple[str, int]], starts: Mapping[str, int | None]
) -> dict[str, Seeds]:
    """Return a copy of the `known` seeds of each task, to which the `episodes`, as (task, seed), have been added.

    `starts` gives the number of initial states of each task that has a fixed list of them.
    """
    split = {task: Seeds(list(seeds.spans), seeds.starts) for task, seeds in known.items()}
    for task, seed in episodes:
        seeds = split.setdefault(task, Seeds([], starts.get(task)))
        start = seeds.start_of(seed)
        seeds.spans.append((start, start))
    for seeds in split.values():
        seeds.spans = _merge_spans(seeds.spans)
    return split


def _merge_spans(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sort the spans, and join those that overlap or touch."""
    merged: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 1:
            previous_first, previous_last = merged.pop()
            merged.append((previous_first, max(previous_last, last)))
        else:
            merged.append((first, last))
    return merged
