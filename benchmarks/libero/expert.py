"""This script measures how often the scripted expert succeeds in LIBERO, LIBERO-PRO and the WidowX tasks.

With --idle it measures how often doing nothing succeeds. Each suite is a run of one worker, with a folder of its own
under --out, so the same command resumes after a stop.
"""

import argparse
import json
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from data import BUILD_FOLDER, DATA_FOLDER
from watched_expert import WatchedExpert

from capgym.agents import ProgramAgent
from capgym.bench import bench
from capgym.runs import Results
from capgym.tasks.suites.libero.suite_files import PRO_SUITES

SUITE_GROUPS = {
    "the four main suites": ["libero-spatial", "libero-object", "libero-goal", "libero-10"],
    "libero-90": ["libero-90"],
    "LIBERO-PRO": PRO_SUITES,
    "widowx": ["widowx"],
}
"""The table has a row of totals for each of these groups."""


class MemoryMonitor:
    """This looks once a second at every child process, and keeps the largest peak of resident memory in `peak_kib`."""

    def __init__(self) -> None:
        self.peak_kib = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while True:
            for process in psutil.Process().children(recursive=True):
                # The process may have ended since it was listed.
                with suppress(OSError, IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    _, _, after_label = status.partition("VmHWM:")
                    self.peak_kib = max(self.peak_kib, int(after_label.split()[0]))
            time.sleep(1)


def play_suite(arguments: argparse.Namespace, suite: str) -> Results:
    """Play one suite with the expert, or with a program that only waits."""
    seeds = None
    if suite != "widowx":
        seeds = range(arguments.first_start, arguments.first_start + arguments.starts)
    # The expert reads no observation's pictures, so they are not drawn. Its code still uses the cameras.
    run_bench = partial(bench, suite, seeds, workers=1, video=False, images=False)
    if arguments.idle:
        folder = arguments.out / "idle"
        return run_bench(folder / suite, agent=ProgramAgent(folder / "idle.py"), turns=1)
    folder = expert_folder(arguments) / suite
    errors = {"depth_noise": 1, "calibration_error": 1} if arguments.rough else {}
    return run_bench(folder, agent=partial(WatchedExpert, notes=notes_folder(folder)), **errors)


def expert_folder(arguments: argparse.Namespace) -> Path:
    """Return the folder under which the expert's runs are kept."""
    return arguments.out / ("rough" if arguments.rough else "expert")


def notes_folder(run: Path) -> Path:
    """Return the folder, beside a run's, in which the expert's watcher keeps a note on each episode."""
    return run.with_name(f"{run.name}-notes")


def print_notes(runs: Path, suites: list[str]) -> None:
    """Print how often other objects were knocked in each group of suites, and all the numbers in the expert's code."""
    numbers = set()
    for group, members in SUITE_GROUPS.items():
        files = [file for suite in suites if suite in members for file in notes_folder(runs / suite).glob("*.json")]
        notes = [json.loads(file.read_text()) for file in files]
        numbers.update(number for note in notes for number in note["numbers"])
        if notes:
            print(f"In {group}, another object was knocked in {sum(bool(note['knocked']) for note in notes)} episodes.")
    print("Apart from pixels, the code's numbers are", *sorted(numbers))


def table_row(name: str, runs: list[Results]) -> str:
    """Return a row of a Markdown table that sums up some runs."""
    scores = [score for results in runs for score in results.scores]
    outcomes = Counter(score.outcome for score in scores)
    successes = outcomes["success"]
    rate = successes / len(scores)
    successes_at_rest = sum(score.success_at_rest for score in scores)
    cause_counts = Counter(score.cause for score in scores if score.cause)
    causes = ", ".join(f"{cause} {count}" for cause, count in cause_counts.most_common())
    errors = outcomes["error"]
    return f"| {name} | {successes} of {len(scores)} | {rate:.1%} | {successes_at_rest} | {errors} | {causes} |"


def print_table(runs: dict[str, Results]) -> None:
    """Print a row for each suite that was played, and one for each group."""
    print("| suite | successes | rate | at rest | errors | failures began in |")
    for group, suites in SUITE_GROUPS.items():
        played_suites = [suite for suite in suites if suite in runs]
        if not played_suites:
            continue
        suite_rows = []
        if len(suites) > 1:
            suite_rows = [table_row(suite, [runs[suite]]) for suite in played_suites]
        print("\n".join(suite_rows))
        print(table_row(f"**{group}**", [runs[suite] for suite in played_suites]))


def print_notable_tasks(runs: dict[str, Results], is_idle: bool) -> None:
    """Print the tasks that the expert ever failed, or that doing nothing ever solved."""
    for results in runs.values():
        for task, tally in results.tasks.items():
            expected_successes = 0 if is_idle else tally.episodes
            if tally.successes != expected_successes:
                print(f"{task}: {tally.successes} of {tally.episodes}")


def main() -> None:
    """Play the suites, several at once, and print the results."""
    all_suites = [suite for suites in SUITE_GROUPS.values() for suite in suites]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=all_suites)
    parser.add_argument("--starts", type=int, default=10, help="of each LIBERO task; the WidowX tasks play all 24")
    parser.add_argument("--first-start", type=int, default=0)
    parser.add_argument("--idle", action="store_true", help="wait for a second, in place of the expert")
    parser.add_argument("--rough", action="store_true", help="with depth_noise=1 and calibration_error=1")
    parser.add_argument("--runs-at-once", type=int, default=os.cpu_count())
    parser.add_argument("--out", type=Path, default=BUILD_FOLDER / "runs")
    arguments = parser.parse_args()
    os.environ["CAPGYM_DATA"] = str(DATA_FOLDER)
    if arguments.idle:
        idle_program = arguments.out / "idle/idle.py"
        idle_program.parent.mkdir(parents=True, exist_ok=True)
        idle_program.write_text("wait(1)")

    memory = MemoryMonitor()
    with ThreadPoolExecutor(arguments.runs_at_once) as pool:
        results = pool.map(partial(play_suite, arguments), arguments.suites)
        runs = dict(zip(arguments.suites, results, strict=True))
    print_table(runs)
    print_notable_tasks(runs, arguments.idle)
    if not arguments.idle:
        print_notes(expert_folder(arguments), arguments.suites)
    print(f"The largest process held {memory.peak_kib >> 10} MiB.")


if __name__ == "__main__":
    main()
