"""Two runs side by side, on the episodes that both have judged."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from capgym.runs.provenance import SOURCE
from capgym.runs.results import Results, Score, load_results
from capgym.runs.setup import WORLD_VERSIONS
from capgym.runs.statistics import mcnemar, paired_interval


@dataclass(frozen=True)
class Paired:
    pairs: int
    first: int
    second: int
    """The successes of each."""
    only_first: int
    only_second: int
    difference: float
    """The second's success rate less the first's."""
    low: float
    high: float
    """Its 95% interval."""
    p_value: float
    """Of McNemar's exact test."""

    @classmethod
    def of(cls, pairs: Sequence[tuple[Score, Score]]) -> "Paired":
        wins = [(one.outcome == "success", other.outcome == "success") for one, other in pairs]
        both, lost, gained = (wins.count(each) for each in ((True, True), (True, False), (False, True)))
        low, high = paired_interval(lost, gained, len(wins))
        difference = (gained - lost) / len(wins)
        return cls(len(wins), both + lost, both + gained, lost, gained, difference, low, high, mcnemar(lost, gained))


@dataclass(frozen=True)
class Comparison:
    tasks: dict[str, Paired]
    overall: Paired | None
    """None if the runs are not comparable at all."""
    obstacles: list[str]
    """Why the runs, or some of their tasks, are not comparable."""
    cautions: list[str]
    differences: list[str]
    """In their settings."""


def compare(first: Results | str | os.PathLike[str], second: Results | str | os.PathLike[str]) -> Comparison:
    """Of two runs' results, or their folders."""
    first, second = (each if isinstance(each, Results) else load_results(each) for each in (first, second))
    differences = first.setup.differences(second.setup, "{} is {} in the first, and {} in the second")
    if obstacles := _different_worlds(first, second):
        return Comparison({}, None, obstacles, [], differences)
    groups: dict[str, list[tuple[Score, Score]]] = {}
    for one in first.scores:
        if (other := second.score(one.task, one.seed)) and one.is_judged and other.is_judged:
            groups.setdefault(one.task, []).append((one, other))
    paired = sum(map(len, groups.values()))
    if not paired:
        obstacles.append("they have judged no task on the same seed")
    for task, pairs in list(groups.items()):
        if obstacle := _different_task(first, second, task, pairs):
            obstacles.append(obstacle)
            del groups[task]

    cautions = []
    if any(left_out := [len(run.scores) - paired for run in (first, second)]) and paired:
        cautions.append(
            f"{left_out[0]} episodes of the first and {left_out[1]} of the second are left out: one of the two runs "
            "lacks them, had an error, or left them unjudged."
        )
    if first.setup.privileged != second.setup.privileged:
        cautions.append("Only one of the two used the simulator's true state, so this is no fair contest.")
    if first.versions.get(SOURCE) != second.versions.get(SOURCE):
        cautions.append("capgym's own source differs between the two, which may itself change a score.")
    cautions += [f"{task}: {caveat}" for task, caveat in first.caveats.items() if task in groups]
    everything = [pair for pairs in groups.values() for pair in pairs]
    tasks = {task: Paired.of(pairs) for task, pairs in groups.items()}
    return Comparison(tasks, Paired.of(everything) if everything else None, obstacles, cautions, differences)


def _different_task(first: Results, second: Results, task: str, pairs: list[tuple[Score, Score]]) -> str | None:
    """Why the two runs have not played the same task under this name, or None if they have."""
    versions = first.task_versions[task], second.task_versions[task]
    if versions[0] != versions[1]:
        return f"{task} is version {versions[0]} in one, and version {versions[1]} in the other"
    if first.task_digests[task] != second.task_digests[task]:
        return f"the code of {task} differs"
    # Another CPU or library may settle a scene differently in the last bit.
    same_platform = {**first.versions, SOURCE: []} == {**second.versions, SOURCE: []}
    if same_platform and any(one.start_state != other.start_state for one, other in pairs):
        return f"the same seeds of {task} gave other scenes"
    described = [(one, other) for one, other in pairs if one.scene_digest and other.scene_digest]
    if first.versions == second.versions and any(one.scene_digest != other.scene_digest for one, other in described):
        return f"the same seeds of {task} gave other objects, instructions or goals"
    return None


def _different_worlds(first: Results, second: Results) -> list[str]:
    facts = [
        {"the arm": "the task's own" if (arm := run.setup.options.get("arm")) == "task" else arm}
        | {"the robot": str(run.setup.robot or "the task's own")}
        | {name: run.setup.versions.get(name) for name in WORLD_VERSIONS}
        for run in (first, second)
    ]
    return [
        f"{name} is {value} in one, and {facts[1][name]} in the other"
        for name, value in facts[0].items()
        if facts[1][name] != value
    ]
