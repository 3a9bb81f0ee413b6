"""This module compares two runs, and adds the cautions that a reader of the comparison needs.

Episodes are paired by task and seed. An obstacle rules out the comparison of a task or of the whole runs, and a caution
only qualifies it.
"""

import os

from capgym.records.comparison import Comparison, Paired, pair_scores, task_mismatch, world_mismatches
from capgym.records.results import Results, load_results
from capgym.records.setup import SOURCE_DIGEST
from capgym.report.notes import caveats


def compare(first: Results | str | os.PathLike[str], second: Results | str | os.PathLike[str]) -> Comparison:
    """Compare two runs, given as results or as folders, on the episodes that both have judged."""
    if not isinstance(first, Results):
        first = load_results(first)
    if not isinstance(second, Results):
        second = load_results(second)
    differences = first.setup.differences(second.setup, "{} is {} in the first, and {} in the second")
    obstacles = world_mismatches(first.setup, second.setup)
    if obstacles:
        return Comparison(tasks={}, overall=None, obstacles=obstacles, cautions=[], differences=differences)

    pairs_by_task = pair_scores(first, second)
    if not pairs_by_task:
        obstacles.append("they have judged no task on the same seed")
    tasks = {}
    comparable_pairs = []
    for task, pairs in pairs_by_task.items():
        mismatch = task_mismatch(first, second, task, pairs)
        if mismatch:
            obstacles.append(mismatch)
        else:
            tasks[task] = Paired.of(pairs)
            comparable_pairs += pairs
    overall = Paired.of(comparable_pairs) if comparable_pairs else None

    pair_count = sum(len(pairs) for pairs in pairs_by_task.values())
    cautions = _cautions(first, second, pair_count)
    cautions += [f"{task}: {caveat}" for task, caveat in caveats(first).items() if task in tasks]
    return Comparison(tasks, overall, obstacles, cautions, differences)


def _cautions(first: Results, second: Results, pair_count: int) -> list[str]:
    """Say what could make the comparison mislead, although it can be made."""
    cautions = []
    unpaired_in_first = len(first.scores) - pair_count
    unpaired_in_second = len(second.scores) - pair_count
    if pair_count and (unpaired_in_first or unpaired_in_second):
        cautions.append(
            f"{unpaired_in_first} episodes of the first and {unpaired_in_second} of the second are left out: one of "
            "the two runs lacks them, had an error, or left them unjudged."
        )
    if first.setup.privileged != second.setup.privileged:
        cautions.append("Only one of the two used the simulator's true state, so this is no fair contest.")
    if first.versions.get(SOURCE_DIGEST) != second.versions.get(SOURCE_DIGEST):
        cautions.append("capgym's own source differs between the two, which may itself change a score.")
    return cautions
