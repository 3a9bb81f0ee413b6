"""What an episode costs, against the bare engine and robosuite; and how a run scales.

Every episode is examples/programs/stack.py on capbench/stack. This machine's speed drifts, so the two sides of
each ratio take turns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import psutil
from metering import ENGINE, Tape, family_seconds, metered

import capgym
from capgym.agents import ProgramAgent
from capgym.bench import Progress, bench
from capgym.primitives import arm, camera, manipulation
from capgym.primitives.scene.seen_scene import SeenScene
from capgym.robots.camera_registration import Registration
from capgym.robots.sim.robot import SimRobot
from capgym.runs import play

HERE = Path(__file__).resolve().parent
TASK, PROGRAM = "capbench/stack", HERE.parent / "examples/programs/stack.py"
ROBOSUITE = ("robosuite==1.5.2", "mujoco==3.3.7")
WARM_UP, ROUNDS = 5, 3
PARTS = ENGINE | {
    "IK and timing": [(arm, "plan_paths"), (arm, "plan_lines"), (arm, "plan_joints")],
    "perception and grasps": [(camera, "segment_frame"), (Registration, "updated"), (manipulation, "choose_grasps")],
    "the seen scene": [(SeenScene, "_catch_up")],
    "control loop and guards": [(SimRobot, "execute"), (SimRobot, "grip")],
}


def cost(count: int) -> None:
    agent, seeds = ProgramAgent(PROGRAM), range(count)
    with capgym.make(TASK) as env:
        tapes = [Tape(partial(play, env, agent, seed)) for seed in seeds]
        bare, own, everything, simulated = Counter[str](), time.process_time(), family_seconds(), 0.0
        replaying = 0.0
        for seed in seeds:
            simulated += play(env, agent, seed).turns[-1].time
            began = time.process_time()
            bare += tapes[seed].play_bare()
            replaying += time.process_time() - began
        env.close()
        host, whole = time.process_time() - own - replaying, family_seconds() - everything - replaying
        with metered(PARTS) as parts:
            began = time.process_time()
            for seed in seeds:
                play(env, agent, seed)
            scale = host / (time.process_time() - began)
    shares = {name: seconds * scale for name, seconds in parts.items()}
    shares |= {"rest of the host": host - sum(shares.values()), "sandbox": whole - host}
    print(f"{count} episodes, each of {simulated / count:.1f} simulated s and {tapes[0].frames} frames; {env.renderer}")
    for name, seconds in [*((f"bare {name}", seconds) for name, seconds in bare.items()), *shares.items()]:
        print(f"{name:>26}: {1000 * seconds / count:6.1f} ms, {seconds / bare.total():.2f} of the bare engine")
    apart = shares["IK and timing"] + shares["perception and grasps"] + shares["the seen scene"]
    print(f"an episode / bare engine: {whole / bare.total():.2f}")
    print(f"the same with IK and perception apart: {(whole - apart) / bare.total():.2f}")
    print(f"the same in `capgym bench`, with its record and report: {_cost_in_bench(tapes):.2f}", flush=True)


def _cost_in_bench(tapes: list[Tape]) -> float:
    """After each episode the worker is paused, and the bare engine has its turn."""
    bare, start = Counter[str](), 0.0

    def watch(progress: Progress) -> None:
        nonlocal start
        if progress.done == WARM_UP:
            start = family_seconds()
        elif progress.done > WARM_UP and progress.score:
            began, family = time.thread_time(), psutil.Process().children()
            for process in family:
                process.suspend()
            bare.update(tapes[progress.score.seed].play_bare())
            for process in family:
                process.resume()
            start += time.thread_time() - began

    with tempfile.TemporaryDirectory() as out:
        bench(TASK, range(len(tapes)), out, agent=ProgramAgent(PROGRAM), workers=1, video=False, watch=watch)
        return (family_seconds() - start) / bare.total()


def engines(python: Path | None) -> None:
    python, rows = python or _robosuite_python(), {}
    for _ in range(ROUNDS):
        for name, images, pictures, episodes in (
            ("cameras off", False, "0", 3),
            ("the same pictures", True, None, 2),
            ("cameras on", True, "all", 1),
        ):
            ours = _ours(images, 15)
            arguments = (episodes, ours["simulated"] / 15, pictures or round(ours["frames"]))
            command = [python, HERE / "robosuite_stack.py", *map(str, arguments)]
            output = subprocess.run(command, env=os.environ | {"MUJOCO_GL": "egl"}, capture_output=True, text=True)
            if output.returncode:
                sys.exit(output.stderr)
            theirs = json.loads(output.stdout.splitlines()[-1]) | {"episodes": episodes}
            rows.setdefault(name, []).append((ours, theirs))
    print(f"\nSimulated seconds a CPU second, reset included; robosuite {theirs['versions']}")
    for name, pairs in rows.items():
        speeds, notes = [], []
        for side in zip(*pairs, strict=True):
            total = {key: sum(run[key] for run in side) for key in ("simulated", "cpu", "solved", "episodes")}
            speeds.append(total["simulated"] / total["cpu"])
            notes.append(
                f"{speeds[-1]:.2f} ({side[0]['frames']:g} frames, {total['solved']}/{total['episodes']} solved)"
            )
        print(f"{name:>18}: ours {notes[0]}, robosuite {notes[1]}: {speeds[0] / speeds[1]:.1f} times", flush=True)


def _ours(images: bool, count: int) -> dict[str, float]:
    with capgym.make(TASK, images=images) as env:
        frames, began = Tape(partial(play, env, ProgramAgent(PROGRAM), 0)).frames, family_seconds()
        episodes = [play(env, ProgramAgent(PROGRAM), seed) for seed in range(count)]
    figures = {"cpu": family_seconds() - began, "simulated": sum(episode.turns[-1].time for episode in episodes)}
    return figures | {"frames": frames, "solved": sum(episode.success for episode in episodes), "episodes": count}


def _robosuite_python() -> Path:
    folder = HERE.parent / "build/robosuite"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *ROBOSUITE], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def scaling(count: int) -> None:
    print("\n`capgym bench`, from the command to its end, with no videos")
    one, two = [], []
    for _ in range(ROUNDS):
        one.append(_command(count, 1))
        two.append(_command(count, 2))
    long = _command(10 * count, 2)
    two += [_command(count, 2) for _ in range(ROUNDS)]
    for label, runs in (
        (f"1 worker, {count}", one),
        (f"2 workers, {count}", two),
        (f"2 workers, {10 * count}", [long]),
    ):
        print(f"{label} episodes: " + ", ".join(f"{run['seconds']:.1f}" for run in runs) + " s")
        peaks = {name: max(run[name] for run in runs) for name in ("worker", "with its sandbox", "the command")}
        print("    peak MB: " + ", ".join(f"{name} {size / 1e6:.0f}" for name, size in peaks.items()))
        print("    first episode's start: " + ", ".join(f"{run['first']:.2f}" for run in runs) + " s")

    def mean(runs: list[dict[str, float]]) -> float:
        return sum(run["seconds"] for run in runs) / len(runs)

    print(f"two workers / one: {mean(one) / mean(two[:ROUNDS]):.2f}")
    print(f"time of {10 * count} / of {count}: {long['seconds'] / mean(two):.1f}")


def _command(count: int, workers: int) -> dict[str, float]:
    """Memory is resident size, with the sandbox's shared pages counted once."""
    with tempfile.TemporaryDirectory() as out:
        options = ("--seeds", f"0-{count - 1}", "--workers", workers, "--program", PROGRAM, "--no-video", "--out", out)
        command, peaks = [sys.executable, "-m", "capgym", "bench", TASK, *map(str, options)], Counter[str]()
        began, run = time.time(), psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while True:
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                run.wait(2)
                break
            with suppress(psutil.Error, ValueError):
                peaks |= {"the command": run.memory_info().rss}
                # A warm parent is the command's child or its worker's. Its own children have the same command line.
                family = run.children(recursive=True)
                sandboxes = [each for each in family if "warm_parent" in " ".join(each.cmdline())]
                own = max(each.memory_info().rss for each in family if each not in sandboxes)
                sandbox = max(
                    parent.memory_info().rss + sum(each.memory_full_info().uss for each in parent.children())
                    for parent in sandboxes
                )
                peaks |= {"worker": own, "with its sandbox": own + sandbox}
        seconds, results = time.time() - began, capgym.runs.load_results(out)
        assert results.overall.episodes == count and not results.overall.errors
        starts = [results.episode(TASK, seed).started for seed in range(workers)]
    return dict(peaks) | {"seconds": seconds, "first": datetime.fromisoformat(min(starts)).timestamp() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=("cost", "engines", "scaling"), action="append")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--robosuite", type=Path, help="A Python that has it. By default, one is set up in build/.")
    given = parser.parse_args()
    parts = {"cost": partial(cost, given.episodes), "engines": partial(engines, given.robosuite)}
    for name in given.part or ("cost", "engines", "scaling"):
        parts.get(name, partial(scaling, given.episodes))()


if __name__ == "__main__":
    main()
