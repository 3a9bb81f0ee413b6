"""Thousands of mixed episodes, a tenth of them with runaway or broken code: is anything lost, leaked or growing?"""

import argparse
import gc
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from random import Random

import numpy as np
import psutil

from capgym.agents import Action
from capgym.bench import Progress, bench
from capgym.env import CodeEnv
from capgym.expert import Expert
from capgym.runs import load_results

TASKS = [f"capbench/{name}" for name in ("lift", "stack", "restack", "nut-assembly", "two-arm-lift")]
TASKS += [f"tabletop/{name}" for name in ("open-drawer", "turn-knob", "pick-named", "stand-up", "ball-in-bowl")]
BAD = {
    "an endless loop": "while True: pass",
    "one that will not be stopped": "while True:\n    try:\n        while True: pass\n    except BaseException: pass",
    "endless memory": "hoard = []\nwhile True: hoard.append(bytearray(1 << 24))",
    "endless output": "while True: print('x' * 1000)",
    "endless calls": "while True: robot_state()",
    "endless recursion": "def f(): f()\nf()",
    "a sleep": "import time; time.sleep(1e6)",
    "an exit": "import os; os._exit(1)",
    "a crash": "import os; os.abort()",
    "a broken channel": "import os; os.write(3, b'\\xff' * 99); home()",
    "a syntax error": "move_to(",
    "a bad argument": "move_to([float('nan')] * 3)",
}


class Unruly(Expert):
    """In a tenth of the scenes, its first turn is bad code. It then goes on as the expert."""

    def __init__(self, env: CodeEnv) -> None:
        super().__init__(env)
        self._world_of = env

    def reset(self, prompt: str) -> None:
        super().reset(prompt)
        rng = Random(self._world_of.world.digest())
        self._bad, self._instruction = rng.choice(list(BAD)) if rng.random() < 0.1 else None, None

    def act(self, text: str, images: Mapping[str, np.ndarray]) -> Action | None:
        if bad := self._bad:
            self._bad, self._instruction = None, text
            return Action(BAD[bad], injected=bad)
        text, self._instruction = self._instruction or text, None
        return super().act(text, images)


def census() -> tuple[int, int, float]:
    """Processes, descriptors and MB of this process and all under it, each at its least over a moment."""
    counts = []
    for _ in range(20):
        with suppress(psutil.Error):
            family = [me := psutil.Process(), *me.children(recursive=True)]
            lasting = [each for each in family if each.create_time() < me.create_time() + 60]
            megabytes = sum(each.memory_info().rss for each in lasting) / 1e6
            counts.append((len(family), sum(each.num_fds() for each in family), megabytes))
        time.sleep(0.05)
    return tuple(np.min(counts, axis=0).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=5000)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    seeds, before = range(given.first_seed, given.first_seed + given.episodes // len(TASKS)), psutil.Process().num_fds()

    def watch(progress: Progress) -> None:
        if progress.score and progress.done % (progress.total // 10) == 0:
            print("| {} | {:.0f} | {:.0f} | {:.0f} |".format(progress.done, *census()), flush=True)

    print("| episodes | processes | descriptors | MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as out:
        settings = {"cpu_seconds": 0.3, "memory_bytes": 256 << 20, "calls": 500, "image_size": 256, "video": False}
        bench(TASKS, seeds, out, agent=Unruly, episode_retries=0, watch=watch, **settings)
        results = load_results(out)
        first = (results.episode(score.task, score.seed).turns[:1] for score in results.scores)
        bad = Counter((turn.injected, turn.error) for turns in first for turn in turns if turn.injected)
    gc.collect()
    tally, me = results.overall, psutil.Process()
    print(f"{tally.episodes} of {results.planned} were stored: {tally.successes} successes, {tally.errors} errors.")
    print(
        f"{bad.total()} began with bad code:",
        *(f"  {n} with {what}: {end}" for (what, end), n in bad.items()),
        sep="\n",
    )
    print(f"Left behind: {len(me.children(recursive=True))} processes, {me.num_fds() - before} descriptors.")


if __name__ == "__main__":
    main()
