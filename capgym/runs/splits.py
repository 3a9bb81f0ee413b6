"""The episodes that something was trained on, so that a test on any of them is reported."""

from collections.abc import Iterable, Mapping

import msgspec


class Seeds(msgspec.Struct):
    spans: list[tuple[int, int]]
    """Each one's first and last seed."""
    starts: int | None = None
    """If the task has a fixed list of starts, its length. The spans are then of those."""

    def __contains__(self, seed: int) -> bool:
        return any(first <= (seed % self.starts if self.starts else seed) <= last for first, last in self.spans)


def with_episodes(
    known: Mapping[str, Seeds], episodes: Iterable[tuple[str, int]], starts: Mapping[str, int | None]
) -> dict[str, Seeds]:
    split = {task: Seeds(list(seeds.spans), seeds.starts) for task, seeds in known.items()}
    for task, seed in episodes:
        own = split.setdefault(task, Seeds([], starts.get(task)))
        own.spans.append((seed % own.starts,) * 2 if own.starts else (seed, seed))
    for own in split.values():
        spans, own.spans = sorted(own.spans), []
        for first, last in spans:
            if own.spans and first <= own.spans[-1][1] + 1:
                first, last = own.spans[-1][0], max(own.spans.pop()[1], last)
            own.spans.append((first, last))
    return split


def overlap(split: Mapping[str, Seeds], episodes: Iterable[tuple[str, int]], what: str) -> str:
    """In a sentence, how far the episodes are held out from the `split`."""
    episodes = list(episodes)
    if seen := [(task, seed) for task, seed in episodes if task in split and seed in split[task]]:
        example = f"{seen[0][0]}, seed {seen[0][1]}"
        return f"Overlap: {what} was trained on {len(seen)} of these {len(episodes)} episodes, such as {example}."
    tasks = {task for task, _ in episodes}
    share = f"{len(tasks & set(split))} of their {len(tasks)} tasks"
    return f"Held out: {what} was trained on none of these episodes, and on {share}."
