"""What the scripts share: their seeds, and a table of successes."""

import argparse
import tempfile
from collections.abc import Mapping, Sequence

from capgym.bench import bench
from capgym.runs import Results

NAMED_SEEDS = 5


def parse(parser: argparse.ArgumentParser, seeds: int = 100) -> tuple[argparse.Namespace, range]:
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=seeds)
    arguments = parser.parse_args()
    return arguments, range(arguments.first_seed, arguments.first_seed + arguments.seeds)


def print_table(tasks: Sequence[str], columns: Mapping[str, dict], seeds: range) -> None:
    """Each column is a run, with those arguments of `bench`."""
    runs = []
    for arguments in columns.values():
        with tempfile.TemporaryDirectory() as out:
            runs.append(bench(tasks, seeds, out, video=False, **arguments))
    print(f"\nSuccesses in {len(seeds)} seeds, from {seeds.start}\n| task |", " | ".join(columns), "|")
    for task in runs[0].tasks:
        print(f"| {task} |", " | ".join(_cell(results, task) for results in runs), "|", flush=True)


def _cell(results: Results, task: str) -> str:
    tally, missed = results.tasks[task], [s.seed for s in results.scores if s.task == task and s.outcome != "success"]
    text = (
        f"{tally.successes} (not {', '.join(map(str, missed))})" if 0 < len(missed) <= NAMED_SEEDS else tally.successes
    )
    return f"{text}, with {tally.errors} errors" if tally.errors else str(text)
