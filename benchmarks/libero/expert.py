"""How often the scripted expert succeeds in LIBERO, LIBERO-PRO and the WidowX tasks, and how often doing nothing does.

Each suite is a run of one worker, with a folder of its own under --out, so the same command goes on after a stop.
"""

import argparse
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from data import DATA, FOLDER

from capgym.agents import ProgramAgent
from capgym.bench import bench
from capgym.expert import Expert
from capgym.runs import Results
from capgym.tasks.suites.libero.suite_files import SIZES

GROUPS = {
    "the four main suites": ["libero-spatial", "libero-object", "libero-goal", "libero-10"],
    "libero-90": ["libero-90"],
    "LIBERO-PRO": [suite for suite in SIZES if "-pro-" in suite],
    "widowx": ["widowx"],
}


def watch_memory(peaks: list[int]) -> None:
    while True:
        for process in psutil.Process().children(recursive=True):
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks[0] = max(peaks[0], int(status.partition("VmHWM:")[2].split()[0]))
        time.sleep(1)


def row(name: str, runs: list[Results]) -> str:
    scores = [score for results in runs for score in results.scores]
    outcomes, causes = Counter(score.outcome for score in scores), Counter(s.cause for s in scores if s.cause)
    rate, at_rest = outcomes["success"] / len(scores), sum(score.success_at_rest for score in scores)
    why = ", ".join(f"{cause} {count}" for cause, count in causes.most_common())
    return f"| {name} | {outcomes['success']} of {len(scores)} | {rate:.1%} | {at_rest} | {outcomes['error']} | {why} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=[suite for suites in GROUPS.values() for suite in suites])
    parser.add_argument("--starts", type=int, default=10, help="of each LIBERO task; the WidowX tasks play all 24")
    parser.add_argument("--first-start", type=int, default=0)
    parser.add_argument("--idle", action="store_true", help="wait for a second, in place of the expert")
    parser.add_argument("--runs-at-once", type=int, default=os.cpu_count())
    parser.add_argument("--out", type=Path, default=FOLDER / "runs")
    given = parser.parse_args()
    os.environ["CAPGYM_DATA"], out = str(DATA), given.out / ("idle" if given.idle else "expert")
    # The expert reads no observation's pictures, so they are not drawn. Its code still uses the cameras.
    options = {"agent": partial(Expert, text_mode=False), "images": False}
    if given.idle:
        out.mkdir(parents=True, exist_ok=True)
        (out / "idle.py").write_text("wait(1)")
        options |= {"agent": ProgramAgent(out / "idle.py"), "turns": 1}
    threading.Thread(target=watch_memory, args=[peaks := [0]], daemon=True).start()

    def play(suite: str) -> Results:
        seeds = None if suite == "widowx" else range(given.first_start, given.first_start + given.starts)
        return bench(suite, seeds, out / suite, workers=1, video=False, **options)

    with ThreadPoolExecutor(given.runs_at_once) as pool:
        runs = dict(zip(given.suites, pool.map(play, given.suites), strict=True))
    print("| suite | successes | rate | at rest | errors | failures began in |")
    for name, suites in GROUPS.items():
        if played := [suite for suite in suites if suite in runs]:
            print(*(row(suite, [runs[suite]]) for suite in played if len(suites) > 1), sep="\n")
            print(row(f"**{name}**", [runs[suite] for suite in played]))
    for results in runs.values():
        for task, tally in results.tasks.items():
            if tally.successes if given.idle else tally.successes < tally.episodes:
                print(f"{task}: {tally.successes} of {tally.episodes}")
    print(f"The largest process held {peaks[0] >> 10} MiB.")


if __name__ == "__main__":
    main()
