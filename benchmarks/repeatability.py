"""Whether every episode ends the same with one worker, two, many in flight, on Dask, and after a kill."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
from distributed import LocalCluster
from scoring import parse

from capgym.runs import load_results

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


def start(out: Path, seeds: range, *options: str) -> subprocess.Popen:
    command = ["bench", "capbench", "tabletop", "--seeds", f"{seeds[0]}-{seeds[-1]}", "--no-video", "--out", str(out)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-m", "capgym", *command, *options], **quiet)


def wait_for(out: Path, count: int, run: subprocess.Popen) -> None:
    while len(list(out.glob("episodes/*/*/episode.json"))) < count:
        assert run.poll() is None, "the run ended early"
        time.sleep(0.1)


def fingerprints(out: Path) -> dict[tuple[str, int], dict]:
    """Each turn's code, output, pictures and state."""
    results, prints = load_results(out), {}
    for score in results.scores:
        folder = out / "episodes" / score.task.replace("/", "-") / str(score.seed)
        turns = [(turn.code, turn.output, turn.state) for turn in results.episode(score.task, score.seed).turns]
        pictures = {file.name: hash(cv2.imread(str(file)).tobytes()) for file in folder.glob("*.png")}
        prints[score.task, score.seed] = {
            "outcome": (score.outcome, score.progress),
            **dict(enumerate(turns, 1)),
            **pictures,
        }
    return prints


def main() -> None:
    seeds = parse(argparse.ArgumentParser(description=__doc__), seeds=5)[1]
    with tempfile.TemporaryDirectory() as folder:
        names = ("one worker", "two workers", "16 in flight", "Dask, a worker killed", "killed twice and resumed")
        one, two, many, dask, killed = outs = [Path(folder, name) for name in names]
        start(one, seeds, "--workers", "1").wait()
        start(two, seeds, "--workers", "2").wait()
        start(many, seeds, "--workers", "2", "--concurrency", "16").wait()
        reference = fingerprints(one)
        with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **LOOPBACK) as cluster:
            wait_for(dask, len(reference) // 3, run := start(dask, seeds, "--scheduler", cluster.scheduler_address))
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
            run.wait()
        for share in (1, 2):
            wait_for(killed, share * len(reference) // 3, run := start(killed, seeds))
            run.kill()
            run.wait()
        start(killed, seeds).wait()
        for out in outs[1:]:
            prints = fingerprints(out)
            differing = [key for key in reference if prints.get(key) != reference[key]]
            print(f"{out.name}: {len(reference) - len(differing)} of {len(reference)} episodes are as with one worker")
            for key in differing:
                print("   ", *key, [item for item in prints.get(key, {}).items() if item not in reference[key].items()])


if __name__ == "__main__":
    main()
