"""The CPU time of a stack episode, in every process, over that of its own mj_step and render calls."""

import argparse
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import mujoco

import capgym
from capgym.expert import Expert
from capgym.runs import play
from capgym.sandbox.launcher import shared_launcher

ENGINE_CALLS = {
    "mj_step": "physics",
    "mjv_updateScene": "rendering",
    "mjr_render": "rendering",
    "mjr_readPixels": "rendering",
}
spent: Counter[str] = Counter()
made: Counter[str] = Counter()


def metered(name: str, kind: str) -> Callable:
    function = getattr(mujoco, name)

    def call(*arguments: object) -> None:
        start = time.process_time()
        function(*arguments)
        spent[kind] += time.process_time() - start
        made[name] += 1

    return call


def sandbox_seconds() -> float:
    """Of the sandbox's parent, and of all the episodes' processes, which it has reaped."""
    fields = Path(f"/proc/{shared_launcher().process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=50)
    count = parser.parse_args().episodes
    with capgym.make("capbench/stack") as env:
        if env.renderer == "raycast":
            ENGINE_CALLS["mj_multiRay"] = "rendering"
        # One episode first: imports and the GL context are paid once a process, and not once an episode.
        play(env, Expert(env), 10_000)
        for name, kind in ENGINE_CALLS.items():
            setattr(mujoco, name, metered(name, kind))
        host, sandbox = time.process_time(), sandbox_seconds()
        episodes = [play(env, Expert(env), seed) for seed in range(count)]
    host, sandbox = time.process_time() - host, sandbox_seconds() - sandbox

    simulated = sum(episode.turns[-1].time for episode in episodes) / count
    print(f"{count} episodes of capbench/stack, {sum(episode.success for episode in episodes)} solved; {env.renderer}")
    print(f"each: {simulated:.1f} simulated s, {made['mjr_render'] / count:.1f} OpenGL pictures of 512 x 512")
    engine = spent.total()
    for name, seconds in {**spent, "rest of the host": host - engine, "sandbox": sandbox}.items():
        print(f"{name:>18}: {seconds / count * 1000:6.1f} ms")
    print(f"episode / (mj_step + render calls): {(host + sandbox) / engine:.2f}")


if __name__ == "__main__":
    main()
