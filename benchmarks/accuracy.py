"""How exactly the primitives see and move, against the simulator's truth."""

import argparse
import json
import math

import mujoco
import numpy as np
from scoring import parse

import capgym
from capgym.robots.pose import Pose

CUBES = ("capbench/lift", "capbench/stack", "capbench/restack")


def perception(task: str, seeds: range, depth_noise: float) -> str:
    errors, miscounted = [], 0
    with capgym.make(task, images=False, depth_noise=depth_noise) as env:
        for seed in seeds:
            env.reset(seed=seed)
            text = env.step("import json; print(json.dumps([o.position.tolist() for o in find_objects()]))")[0]["text"]
            found, things = np.array(json.loads(text)), env.privileged_state().things.values()
            miscounted += len(found) != len(things)
            errors += [np.linalg.norm(found - thing.position, axis=1).min() * 1000 for thing in things]
    return f"mean {np.mean(errors):.1f} mm, worst {max(errors):.1f} mm, wrong count in {miscounted} scenes"


def arrival(seeds: range) -> str:
    misses, refused = [], 0
    with capgym.make("capbench/lift", images=False) as env:
        for seed in seeds:
            env.reset(seed=seed)
            rng = np.random.default_rng(seed)
            for _ in range(3):
                position = rng.uniform((0.3, -0.35, 0.15), (0.65, 0.35, 0.45))
                target = Pose.of(position, (0, 0, 1, 0)).turned(rng.uniform((-0.4, -0.4, -1.5), (0.4, 0.4, 1.5)))
                code = f"print(move_to({position.tolist()}, {target.quaternion.tolist()}).status)"
                if "unreachable" in env.step(code)[0]["text"]:
                    refused += 1
                    continue
                tool = env.world.physics.data.site("arm0/tool")
                reached = Pose.of(tool.xpos, tool.xquat)
                misses.append((reached.distance(target) * 1000, math.degrees(reached.angle(target))))
    worst = np.max(misses, axis=0)
    return f"worst {worst[0]:.2f} mm and {worst[1]:.2f} deg in {len(misses)} moves; {refused} refused as unreachable"


def probing(seeds: range, move: str) -> str:
    """The table's true contact force at every physics step, which is more than the wrist sensor samples."""
    peak, contacts, step = 0.0, 0, mujoco.mj_step

    def watched_step(model: mujoco.MjModel, data: mujoco.MjData, count: int) -> None:
        nonlocal peak
        for _ in range(count):
            step(model, data)
            fingers = [data.body(f"arm0/{side}_finger").cfrc_ext[3:] for side in ("left", "right")]
            peak = max(peak, float(np.linalg.norm(sum(fingers))))

    mujoco.mj_step = watched_step
    try:
        with capgym.make("capbench/lift", images=False) as env:
            for seed in seeds:
                env.reset(seed=seed)
                rng = np.random.default_rng(seed)
                x, y = rng.uniform(0.3, 0.68), rng.choice([-1, 1]) * rng.uniform(0.15, 0.3)
                text = env.step(f"move_to([{x}, {y}, 0.12])\nprint({move}.status)")[0]["text"]
                contacts += text.split()[-1] == "contact"
    finally:
        mujoco.mj_step = step
    return f"peak {peak:.1f} N; stopped with contact in {contacts} of {len(seeds)}"


def main() -> None:
    seeds = parse(argparse.ArgumentParser(description=__doc__))[1]
    for noise in (0.0, 1.0):
        for task in CUBES:
            print(f"find_objects, {task}, depth noise {noise:g}: {perception(task, seeds, noise)}", flush=True)
    print(f"move_to: {arrival(seeds)}")
    for move in ("move_until_contact([0, 0, -1], distance=0.6)", "move_by([0, 0, -0.15])"):
        print(f"{move} into the table: {probing(seeds, move)}")


if __name__ == "__main__":
    main()
