"""This script compares what training pays for in this version with the first release: turns, forks, start and memory.

Both versions are installed under build/, as a user has them, and `release_probes.py` measures each in a process of its
own. The machine's speed drifts, so they take turns. Run `make libero-data` first.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE_COMMIT = "4dbfec1"
TURN_TASKS = ("libero-goal/7", "libero-object/1", "libero-90/47")
Figures = dict[str, float]


def install(source: Path, name: str) -> Path:
    """Install one version without its dependencies, and return the folder from which it is imported."""
    folder = ROOT / "build/versions" / name
    shutil.rmtree(folder, ignore_errors=True)
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, source]
    subprocess.run(command, check=True, capture_output=True)
    return folder


def install_release() -> Path:
    """Install the first release from this repository's history."""
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "release.tar")
        subprocess.run(["git", "archive", "--output", archive, RELEASE_COMMIT], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, Path(folder, "source"))
        return install(Path(folder, "source"), RELEASE_COMMIT)


class Comparison:
    """This runs probes on both versions."""

    def __init__(self, rounds: int) -> None:
        self._rounds = rounds
        self._folders = (install_release(), install(ROOT, "current"))

    def measure(self, *arguments: str, rounds: int | None = None) -> tuple[Figures, Figures]:
        """Return the median of each figure of a probe, for the release and then for this version."""
        runs = [[self._probe(folder, arguments) for folder in self._folders] for _ in range(rounds or self._rounds)]
        medians = []
        for version_runs in zip(*runs, strict=True):
            medians.append({name: statistics.median(run[name] for run in version_runs) for name in version_runs[0]})
        release, current = medians
        return release, current

    def _probe(self, folder: Path, arguments: tuple[str, ...]) -> Figures:
        variables = {"PYTHONPATH": str(folder), "CAPGYM_DATA": str(ROOT / "build/libero/data")}
        command = [sys.executable, Path(__file__).with_name("release_probes.py"), *arguments]
        result = subprocess.run(command, env=os.environ | variables, cwd=folder, capture_output=True, text=True)
        if result.returncode:
            sys.exit(result.stderr)
        return json.loads(result.stdout.splitlines()[-1])


def turns(comparison: Comparison) -> None:
    """Print the CPU time of LIBERO's turns with both pictures at 512 pixels, and of a new scene."""
    for kind in ("short", "long"):
        for task in TURN_TASKS:
            release, current = comparison.measure("turn_cost", task, kind, "on")
            blind_release, _ = comparison.measure("turn_cost", task, kind, "off", rounds=1)
            drawing_share = 1 - blind_release["seconds"] / release["seconds"]
            before = 1000 * release["seconds"]
            now = 1000 * current["seconds"]
            print(
                f"a {kind} turn of {task}: {before:.0f} ms, of which {drawing_share:.0%} is drawing, "
                f"and now {now:.0f}: {before / now:.2f} times as fast"
            )
    release, current = comparison.measure("scene_cost")
    print(f"a new scene, up to its first pictures: {release['seconds']:.2f} s, and now {current['seconds']:.2f}")


def forks(comparison: Comparison) -> None:
    """Print the time that a fork takes early and late in an episode."""
    for name, figures in zip(("release", "now"), comparison.measure("fork_cost", rounds=1), strict=True):
        early = figures["turn 1"]
        late = figures["turn 31"]
        print(
            f"a fork, {name}: {1000 * early:.0f} ms at turn 1 and {1000 * late:.0f} at turn 31, "
            f"{late / early:.2f} times. It goes on like its parent: {bool(figures['is the same'])}"
        )


def start(comparison: Comparison) -> None:
    """Print the times from the command `capgym bench` to the start and the end of its work."""
    release, current = comparison.measure("start_cost", rounds=9)
    for name, title in (("start", "first episode's start"), ("first end", "its end"), ("whole", "a run of two")):
        print(f"{title}: {release[name]:.2f} s, and now {current[name]:.2f}: {current[name] / release[name]:.2f} of it")


def memory(comparison: Comparison) -> None:
    """Print the peak memory of a worker with 32 LIBERO episodes in flight."""
    for task_count in ("4", "32"):
        release, current = comparison.measure("memory_cost", task_count, rounds=1)
        for name in release:
            print(f"{task_count} tasks, {name}: {release[name] / 1e9:.2f} GB, and now {current[name] / 1e9:.2f}")


def main() -> None:
    """Measure the parts that the command line names, or all of them."""
    parts = {part.__name__: part for part in (turns, forks, start, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--rounds", type=int, default=3, help="Measure each turn this many times.")
    arguments = parser.parse_args()
    comparison = Comparison(arguments.rounds)
    for name in arguments.part or parts:
        parts[name](comparison)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
