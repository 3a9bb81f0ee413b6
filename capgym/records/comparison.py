"""This module compares two runs on the episodes that both have judged, pairing them by task and seed.

An episode is judged if it is a success or a failure. One that ended in an error of the infrastructure, or that nobody
gave a verdict on, is in no pair.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from capgym.records.results import Results
from capgym.records.scores import Score
from capgym.records.setup import SOURCE_DIGEST, WORLD_VERSIONS, Setup
from capgym.records.statistics import mcnemar, paired_interval

ScorePair: TypeAlias = tuple[Score, Score]
"""These are the scores of the first and the second run on the same task and seed."""


@dataclass(frozen=True)
class Paired:
    """This is a paired comparison of two runs' successes on the same episodes.

    Attributes:
        pairs: How many episodes both runs have judged.
        first: The first run's successes among them.
        second: The second run's successes.
        only_first: In how many of them only the first run succeeded.
        only_second: In how many only the second did.
        difference: The second run's success rate minus the first's.
        low: The lower end of that difference's 95% interval.
        high: Its upper end.
        p_value: The p-value of McNemar's exact test.
    """

    pairs: int
    first: int
    second: int
    only_first: int
    only_second: int
    difference: float
    low: float
    high: float
    p_value: float

    @classmethod
    def of(cls, pairs: Sequence[ScorePair]) -> "Paired":
        """Compare the successes in one or more pairs of scores."""
        outcomes = Counter((first.outcome, second.outcome) for first, second in pairs)
        both = outcomes["success", "success"]
        only_first = outcomes["success", "failure"]
        only_second = outcomes["failure", "success"]
        low, high = paired_interval(only_first, only_second, len(pairs))
        return cls(
            pairs=len(pairs),
            first=both + only_first,
            second=both + only_second,
            only_first=only_first,
            only_second=only_second,
            difference=(only_second - only_first) / len(pairs),
            low=low,
            high=high,
            p_value=mcnemar(only_first, only_second),
        )


@dataclass(frozen=True)
class Comparison:
    """This is the comparison of two runs.

    Attributes:
        tasks: The comparison on each task that both runs have played alike.
        overall: The comparison over all those tasks, or None if the runs cannot be compared at all.
        obstacles: Why the runs, or some of their tasks, cannot be compared.
        cautions: What a reader must know before trusting the comparison.
        differences: The settings in which the runs differ.
    """

    tasks: dict[str, Paired]
    overall: Paired | None
    obstacles: list[str]
    cautions: list[str]
    differences: list[str]


def pair_scores(first: Results, second: Results) -> dict[str, list[ScorePair]]:
    """Return, for each task, the pairs of scores of the episodes that both runs have judged."""
    pairs_by_task: dict[str, list[ScorePair]] = {}
    for first_score in first.scores:
        second_score = second.score(first_score.task, first_score.seed)
        if second_score and first_score.is_judged and second_score.is_judged:
            pairs_by_task.setdefault(first_score.task, []).append((first_score, second_score))
    return pairs_by_task


def world_mismatches(first: Setup, second: Setup) -> list[str]:
    """Say how two runs differ in their robot or their simulator, either of which rules a comparison out."""
    first_facts = _world_facts(first)
    second_facts = _world_facts(second)
    return [
        f"{name} is {value} in one, and {second_facts[name]} in the other"
        for name, value in first_facts.items()
        if second_facts[name] != value
    ]


def task_mismatch(first: Results, second: Results, task: str, pairs: Sequence[ScorePair]) -> str | None:
    """Say why the two runs have not played the same task under this name, or return None if they have."""
    first_version = first.task_versions[task]
    second_version = second.task_versions[task]
    if first_version != second_version:
        return f"{task} is version {first_version} in one, and version {second_version} in the other"
    if first.task_digests[task] != second.task_digests[task]:
        return f"the code of {task} differs"
    # `start_state` is a digest of the simulator's state, and another CPU or library may settle the same scene
    # differently in the last bit.
    is_same_platform = _platform(first) == _platform(second)
    if is_same_platform and any(one.start_state != other.start_state for one, other in pairs):
        return f"the same seeds of {task} gave other scenes"
    # `scene_digest` covers the objects, the instruction and the goal, and is set only for a user's own task or arm.
    # It is compared only if even capgym's code was the same.
    with_digests = [(one, other) for one, other in pairs if one.scene_digest and other.scene_digest]
    if first.versions == second.versions and any(one.scene_digest != other.scene_digest for one, other in with_digests):
        return f"the same seeds of {task} gave other objects, instructions or goals"
    return None


def _platform(results: Results) -> dict[str, list[str]]:
    """Return the versions that a run was played on, apart from the digest of capgym's own code."""
    return {name: versions for name, versions in results.versions.items() if name != SOURCE_DIGEST}


def _world_facts(setup: Setup) -> dict[str, object]:
    """Return the arm, the robot and the versions that decide what a run's tasks are."""
    arm = setup.options.get("arm")
    facts: dict[str, object] = {
        # The option's value "task" keeps the task's own arm. `robot` is set only for a run over the network bridge.
        "the arm": "the task's own" if arm == "task" else arm,
        "the robot": str(setup.robot or "the task's own"),
    }
    return facts | {name: setup.versions.get(name) for name in WORLD_VERSIONS}
