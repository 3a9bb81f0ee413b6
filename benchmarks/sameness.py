"""Show that a change to the code has changed no episode.

Run `record FOLDER` before the change and again after it, and then `compare BEFORE AFTER`. The comparison covers each
turn's code, text and simulator state, the prompt, the verdict, the cause of a failure, the pictures and the motion.
It uses only public names, so the same file runs on both versions.
"""

import argparse
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from capgym.bench import bench
from capgym.train import collect

LIBERO_SUITES = ["libero-spatial", "libero-object", "libero-goal", "libero-10", "libero-90"]
LIBERO_PRO_SUITES = [
    f"libero-pro-{base}-{change}"
    for base in ("spatial", "object", "goal", "10")
    for change in ("lan", "object", "swap", "task")
]
CUBE_TASKS = ["capbench/lift", "capbench/stack"]
VOLATILE_FIELDS = ("started", "wall_seconds", "versions")
"""These fields of a record differ between any two runs, or between any two versions of the source."""


@dataclass(frozen=True)
class Batch:
    """A set of episodes that are played with the same options."""

    tasks: list[str]
    seeds: list[int]
    options: dict[str, Any] = field(default_factory=dict)
    fault_rate: float = 0.0
    """The chance that a turn of the expert's is spoilt on purpose, so that there are failures to diagnose."""


BATCHES = {
    "suites": Batch(["capbench", "tabletop", "widowx"], [7001]),
    "libero": Batch([f"{suite}/1" for suite in LIBERO_SUITES + LIBERO_PRO_SUITES], [3], {"image_size": 256}),
    "feedback": Batch(
        ["capbench", "widowx"], [7002], {"trace": True, "marks": True, "changes": True, "depth_noise": 1.0}
    ),
    "high-level": Batch(CUBE_TASKS, [7003, 7013], {"tier": "M3", "trace": True}),
    "privileged": Batch(CUBE_TASKS, [7004, 7014], {"tier": "S1"}),
    "ur5e": Batch(["capbench/lift", "capbench/stack", "tabletop/open-drawer"], [7005], {"arm": "ur5e"}),
    "so101": Batch(["capbench/lift", "capbench/stack", "tabletop/tower"], [7006], {"arm": "so101"}),
    "failures": Batch(["capbench", "tabletop", "widowx"], [7007], {"trace": True, "turns": 6}, fault_rate=0.35),
}
"""Together these are 100 episodes."""


def record(out: Path) -> None:
    """Play every batch with the scripted expert, each into a folder of its own under `out`."""
    for name, batch in BATCHES.items():
        if batch.fault_rate:
            rates = {"faults": batch.fault_rate, "fatal_faults": batch.fault_rate}
            results = collect(batch.tasks, batch.seeds, out / name, **rates, **batch.options).results
        else:
            results = bench(batch.tasks, batch.seeds, out / name, video=False, **batch.options)
        tally = results.overall
        print(f"{name}: {tally.successes} successes, {tally.failures} failures, {tally.errors} errors", flush=True)


def compare(before: Path, after: Path) -> bool:
    """Print what differs between the two recordings, and return whether nothing does."""
    episodes = sorted(path.parent.relative_to(before) for path in before.glob("*/episodes/*/*/episode.json"))
    same_count = 0
    for episode in episodes:
        differences = _episode_differences(before / episode, after / episode)
        if differences:
            print(f"{episode} differs in: {', '.join(differences[:5])}")
        else:
            same_count += 1
    print(f"{same_count} of {len(episodes)} episodes are the same.")
    return bool(episodes) and same_count == len(episodes)


def _episode_differences(before: Path, after: Path) -> list[str]:
    """List the fields and files in which two records of one episode differ."""
    differences = []
    for name in ("episode.json", "states.json"):
        old = json.loads((before / name).read_text())
        new = json.loads((after / name).read_text())
        for volatile in VOLATILE_FIELDS:
            old.pop(volatile, None)
        differences += _value_differences(old, new, name)
    for picture in before.glob("*.png"):
        twin = after / picture.name
        if not twin.exists() or not np.array_equal(cv2.imread(str(twin)), cv2.imread(str(picture))):
            differences.append(picture.name)
    with np.load(before / "motion.npz") as old_motion, np.load(after / "motion.npz") as new_motion:
        differences += [name for name in old_motion if old_motion[name].tobytes() != new_motion[name].tobytes()]
    return differences


def _value_differences(old: Any, new: Any, place: str) -> list[str]:
    """List the places at which two JSON values differ. A field that only the new one has is no difference."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(old[key], new.get(key), f"{place}.{key}") for key in old]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(item, new[index], f"{place}[{index}]") for index, item in enumerate(old)]
    else:
        return [] if old == new else [place]
    return [difference for pair in pairs for difference in _value_differences(*pair)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("record").add_argument("out", type=Path)
    commands.add_parser("compare").add_argument("folders", type=Path, nargs=2)
    arguments = parser.parse_args()
    if arguments.command == "record":
        record(arguments.out)
    elif not compare(*arguments.folders):
        sys.exit(1)


if __name__ == "__main__":
    main()
