"""This script takes one measurement of whichever capgym it imports, and prints the figures as JSON.

`release.py` runs it on the released version and on this one. So it uses only public names. Its arguments are the name
of a function here, and then that function's own.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path

import psutil

import capgym
from capgym.agents import Action, AgentInfo
from capgym.bench import bench
from capgym.runs import load_results
from capgym.tasks import Cube, InOrder, Lifted, Never, On, Predicate, Task

STACK_PROGRAM = Path(__file__).resolve().parent.parent / "examples/programs/stack.py"
SHORT_TURNS = ("move_by([0, 0.05, 0])", "move_by([0, 0, -0.05])", "move_by([0, -0.05, 0])", "move_by([0, 0, 0.05])")
LONG_TURNS = (
    "move_by([0.1, 0.1, 0]); move_by([0, 0, -0.05]); close_gripper(); move_by([0, 0, 0.1])",
    "move_by([0, -0.2, 0]); move_by([0, 0, -0.1]); open_gripper(); home()",
)
TURN_COUNT = 12
FORK_COUNT = 9
IN_FLIGHT = 32
SAMPLE_SECONDS = 0.1


def turn_cost(task: str, kind: str, pictures: str) -> dict[str, float]:
    """Return the mean CPU seconds of a turn, over two episodes after one that warms the caches."""
    turns = SHORT_TURNS if kind == "short" else LONG_TURNS
    seconds = []
    with capgym.make(task, images=pictures == "on") as env:
        for seed in range(3):
            env.reset(seed=seed)
            for number in range(TURN_COUNT):
                began = time.process_time()
                *_, info = env.step(turns[number % len(turns)])
                seconds.append(time.process_time() - began)
                assert info["error"] is None
    return {"seconds": statistics.mean(seconds[TURN_COUNT:])}


def scene_cost() -> dict[str, float]:
    """Return the mean CPU seconds from making a new LIBERO task's env to its first pictures."""
    seconds = []
    for task in ("libero-goal/7", "libero-object/1", "libero-90/47", "libero-90/80", "libero-10/9", "libero-spatial/3"):
        began = time.process_time()
        with capgym.make(task) as env:
            env.reset(seed=0)
        seconds.append(time.process_time() - began)
    # The first also pays for the imports and for OpenGL.
    return {"seconds": statistics.mean(seconds[1:])}


class HandAbove(Predicate):
    """This holds while the hand is higher than `height` metres."""

    def __init__(self, height: float) -> None:
        self.height = height

    def holds(self, state) -> bool:
        return state.hands[0].pose.position[2] > self.height


class StagedStack(Task):
    """This is a stack in three stages, with a rule."""

    instruction = "Raise the hand, but not too far. Then lift the red cube, and stack it on the green one."

    def build(self, scene, rng):
        red = scene.add(Cube("red cube", 0.04, "red"), at=(0.5, 0.1))
        green = scene.add(Cube("green cube", 0.05, "green"), at=(0.5, -0.1))
        return InOrder(HandAbove(0.4), Lifted(red), On(red, green)) & Never(HandAbove(0.6))


def fork_cost() -> dict[str, float]:
    """Return the median seconds of a fork after 1 and after 31 turns, and whether the last goes on like its parent."""
    figures = {}
    with capgym.make(StagedStack(), turns=40) as env:
        env.reset(seed=0)
        for turn in range(1, 32):
            env.step(f"seen = find_objects(); move_to([0.4, 0, {0.45 if turn % 2 else 0.35}])")
            if turn in (1, 31):
                seconds = []
                for _ in range(FORK_COUNT):
                    began = time.perf_counter()
                    with env.fork():
                        seconds.append(time.perf_counter() - began)
                figures[f"turn {turn}"] = statistics.median(seconds)
        with env.fork() as fork:
            figures["is the same"] = _ending(fork) == _ending(env)
    return figures


def _ending(env) -> list:
    """Finish the stack, and return all that the policy is told on the way, with the true state at the end."""
    told = []
    for code in STACK_PROGRAM.read_text().split("# %%")[1:]:
        observation, _, _, _, info = env.step(f"print(seen)  # {code}")
        told += [
            observation["text"],
            [picture.tobytes() for picture in observation["images"].values()],
            info["progress"],
        ]
    assert info["success"]
    return [told, env.world.digest()]


def start_cost() -> dict[str, float]:
    """Return the seconds from the start of `capgym bench` to its first episode's start and end, and to its own end."""
    with tempfile.TemporaryDirectory() as out:
        flags = ["--seeds", "0-1", "--workers", "1", "--program", str(STACK_PROGRAM), "--no-video", "--out", out]
        began = time.time()
        subprocess.run(
            [sys.executable, "-m", "capgym", "bench", "capbench/stack", *flags], capture_output=True, check=True
        )
        whole = time.time() - began
        episode = load_results(out).episode("capbench/stack", 0)
    start = datetime.fromisoformat(episode.started).timestamp() - began
    return {"start": start, "first end": start + episode.wall_seconds, "whole": whole}


class WaitingAgent:
    """This plays two turns, and after each waits until all the episodes in flight have come as far."""

    def __init__(self) -> None:
        self.turn = 0

    def describe(self) -> AgentInfo:
        return AgentInfo(kind="custom", name="waiting")

    def reset(self, prompt: str) -> None:
        self.turn = 0

    def act(self, text: str, images: dict) -> Action | None:
        # Each episode has a copy of this class, so the barrier is kept in a module that they all share.
        vars(threading).setdefault("benchmark_barrier", threading.Barrier(IN_FLIGHT)).wait(timeout=600)
        self.turn += 1
        if self.turn > 2:
            return None
        return Action("seen = find_objects(); frame = look('wrist'); move_by([0, 0.05, 0])")


def memory_cost(task_count: str) -> dict[str, float]:
    """Return the peak bytes of one worker with 32 LIBERO episodes of so many tasks in flight, and of its sandboxes."""
    count = int(task_count)
    # These are spread over all five rooms.
    tasks = [f"libero-90/{number * 89 // count}" for number in range(count - 2)] + ["libero-goal/7", "libero-object/1"]
    peaks = {"worker": 0, "with sandboxes": 0}
    is_done = threading.Event()

    def watch() -> None:
        while not is_done.wait(SAMPLE_SECONDS):
            try:
                for worker in psutil.Process().children():
                    own = worker.memory_info().rss
                    # A page that several sandbox processes share is counted once.
                    sandboxes = sum(child.memory_full_info().pss for child in worker.children(recursive=True))
                    peaks["worker"] = max(peaks["worker"], own)
                    peaks["with sandboxes"] = max(peaks["with sandboxes"], own + sandboxes)
            except psutil.Error:
                continue

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        with tempfile.TemporaryDirectory() as out:
            seeds = range(IN_FLIGHT // count)
            results = bench(tasks, seeds, out, agent=WaitingAgent(), workers=1, concurrency=IN_FLIGHT, video=False)
            assert results.overall.episodes == IN_FLIGHT and not results.overall.errors
    finally:
        is_done.set()
        watcher.join()
    return peaks


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
