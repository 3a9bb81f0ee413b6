"""Our LIBERO against upstream's, in CPU seconds of every process. Upstream's hand follows the path that ours took."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from data import DATA, upstream_command

import capgym
from capgym.env import CodeEnv

sys.path.append(str(Path(__file__).parents[1]))
from metering import family_seconds

TASKS = ("libero-object/1", "libero-goal/6", "libero-90/47")
"""One in each of three rooms. All move the cream cheese, which a program with no perception can take."""
REPEATS = 8
TURNS = (
    "move_to(thing + [0, 0, 0.15], gripper_down()); move_to(thing + [0, 0, 0.004]); close_gripper()",
    "move_by([0, 0, 0.2]); move_to([*place[:2], robot_state().position[2]]); move_by([0, 0, -0.08])",
    "open_gripper(); wait(0.5); home()",
)


def play(env: CodeEnv, path: list | None = None) -> tuple[float, bool]:
    """Simulated seconds, and success."""
    world = env.world
    goal, state = world.goal.predicates[0], world.state()
    known = (
        f"thing, place = np.array({state[goal.thing].position.tolist()}), {goal.place.at(state).position.tolist()}\n"
    )
    if path is not None:
        gripper = world.physics.data.act[-1:]
        world.physics.watchers.append(lambda: path.append([*world.robot.state(0).pose.position, gripper[0] < 0.06]))
    for code in TURNS:
        info = env.step(known + code)[4]
    return world.robot.time, info["success"]


def ours(task: str) -> tuple[dict, dict]:
    figures, path = {}, []
    with capgym.make(task, images=False) as env:
        env.reset(seed=0)
        simulated, figures["success"] = play(env, path)
        playing = 0.0
        for _ in range(REPEATS):
            env.reset(seed=0)
            began = family_seconds()
            play(env)
            playing += family_seconds() - began
        figures["off"], source = REPEATS * simulated / playing, env.task.task._source
    with capgym.make(task, image_size=256) as env:
        env.reset(seed=0)
        resetting = whole = 0.0
        for _ in range(REPEATS):
            began = family_seconds()
            env.reset(seed=0)
            resetting += family_seconds() - began
            play(env)
            whole += family_seconds() - began
    figures |= {"on": REPEATS * simulated / whole, "reset": resetting / REPEATS, "frames": 2 * (1 + len(TURNS))}
    request = {"bddl": str(source.problem.path), "start": source.starts[0].tolist(), "path": np.array(path).tolist()}
    return figures, request


def main() -> None:
    os.environ |= {"CAPGYM_DATA": str(DATA), "OPENBLAS_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}
    for task in TASKS:
        own, request = ours(task)
        with tempfile.TemporaryDirectory() as folder:
            command, variables = upstream_command("upstream_speed.py")
            settings = {"env": variables, "cwd": folder, "text": True, "capture_output": True, "check": True}
            other = json.loads(subprocess.run(command, input=json.dumps(request), **settings).stdout.splitlines()[-1])
        print(f"{task}: ours, upstream's, and the ratio. Success: {own['success']} and {other['success']}")
        for key, title in (
            ("off", "cameras off"),
            ("on", f"whole episode, {own['frames']} and {other['frames']} frames"),
        ):
            print(f"    simulated s a CPU s, {title}: {own[key]:.3g}, {other[key]:.3g}, {own[key] / other[key]:.1f}")
        for key in ("reset", "soft reset"):
            print(
                f"    CPU s a {key}: {own['reset']:.3g}, {other[key]:.3g}, {other[key] / own['reset']:.1f}", flush=True
            )


if __name__ == "__main__":
    main()
