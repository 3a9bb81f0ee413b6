"""This script compares the speed of capgym's LIBERO with that of the authors' code ("upstream").

A fixed program picks and places one object in capgym. Upstream's hand then follows the path that capgym's took, in
`upstream_speed.py`. Time is counted in CPU seconds, summed over every process that takes part.
"""

import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from data import DATA_FOLDER, run_upstream

import capgym
from capgym.env import CodeEnv

sys.path.append(str(Path(__file__).parents[1]))
from metering import family_seconds

TASKS = ("libero-object/1", "libero-goal/6", "libero-90/47")
"""These are in three different rooms. All move the cream cheese, which a program with no perception can grasp."""
REPEATS = 8
IMAGE_SIZE = 256
CAMERA_COUNT = 2
CLOSED_GRIPPER_WIDTH = 0.06
"""Upstream's gripper is told to close while capgym's is commanded to less than this many metres."""
TURNS = (
    "move_to(thing + [0, 0, 0.15], gripper_down()); move_to(thing + [0, 0, 0.004]); close_gripper()",
    "move_by([0, 0, 0.2]); move_to([*place[:2], robot_state().position[2]]); move_by([0, 0, -0.08])",
    "open_gripper(); wait(0.5); home()",
)


@dataclass(frozen=True)
class SpeedFigures:
    """These are one simulator's figures for one task. `upstream_speed.py` prints the same fields as JSON.

    Attributes:
        success: Whether the motion met the goal.
        speed_without_cameras: The simulated seconds for each CPU second, with no pictures and no reset.
        speed_with_cameras: The same for a whole episode, with its reset and its pictures.
        frames: The number of pictures in such an episode.
        reset_seconds: The CPU seconds of a reset.
        soft_reset_seconds: The CPU seconds of a reset that reuses the compiled model, as capgym's always does.
    """

    success: bool
    speed_without_cameras: float
    speed_with_cameras: float
    frames: int
    reset_seconds: float
    soft_reset_seconds: float


def play(env: CodeEnv) -> bool:
    """Run the program, with the true positions of the object and its place written in. Return whether it succeeds."""
    goal = env.world.goal.predicates[0]
    state = env.world.state()
    object_position = state[goal.thing].position.tolist()
    place_position = goal.place.at(state).position.tolist()
    definitions = f"thing, place = np.array({object_position}), {place_position}\n"
    for code in TURNS:
        *_, info = env.step(definitions + code)
    return info["success"]


def record_path(env: CodeEnv) -> list[list[float]]:
    """Return a list that gains the hand's x, y and z, and whether it is closed, at each 50 ms of this episode."""
    world = env.world
    commanded_width = world.physics.data.act[-1:]
    path = []

    def add_waypoint() -> None:
        is_closed = commanded_width[0] < CLOSED_GRIPPER_WIDTH
        path.append([*world.robot.state(0).pose.position, is_closed])

    world.physics.watchers.append(add_waypoint)
    return path


def measure_capgym(task: str) -> tuple[SpeedFigures, dict]:
    """Return capgym's figures for a task, and the request that makes upstream repeat the same motion."""
    with capgym.make(task, images=False) as env:
        env.reset(seed=0)
        path = record_path(env)
        success = play(env)
        simulated_seconds = env.world.robot.time
        playing_seconds = 0.0
        for _ in range(REPEATS):
            env.reset(seed=0)
            began = family_seconds()
            play(env)
            playing_seconds += family_seconds() - began
        definition = env.task.task._definition
    with capgym.make(task, image_size=IMAGE_SIZE) as env:
        env.reset(seed=0)
        reset_seconds = 0.0
        episode_seconds = 0.0
        for _ in range(REPEATS):
            began = family_seconds()
            env.reset(seed=0)
            reset_seconds += family_seconds() - began
            play(env)
            episode_seconds += family_seconds() - began
    figures = SpeedFigures(
        success=success,
        speed_without_cameras=REPEATS * simulated_seconds / playing_seconds,
        speed_with_cameras=REPEATS * simulated_seconds / episode_seconds,
        frames=CAMERA_COUNT * (1 + len(TURNS)),
        reset_seconds=reset_seconds / REPEATS,
        soft_reset_seconds=reset_seconds / REPEATS,
    )
    request = {
        "bddl": str(definition.problem.path),
        "start": definition.starts[0].tolist(),
        "path": np.array(path).tolist(),
    }
    return figures, request


def measure_upstream(request: dict) -> SpeedFigures:
    """Return upstream's figures for the motion in a request."""
    with tempfile.TemporaryDirectory() as folder:
        output = run_upstream("upstream_speed.py", folder=folder, input_text=json.dumps(request))
    # Upstream prints notices of its own first.
    last_line = output.splitlines()[-1]
    return SpeedFigures(**json.loads(last_line))


def print_speeds(title: str, speed: float, upstream_speed: float) -> None:
    """Print two speeds, and how many times faster capgym is."""
    print(f"    simulated s a CPU s, {title}: {speed:.3g}, {upstream_speed:.3g}, {speed / upstream_speed:.1f}")


def print_costs(title: str, seconds: float, upstream_seconds: float) -> None:
    """Print two costs, and how many times faster capgym is."""
    print(f"    CPU s a {title}: {seconds:.3g}, {upstream_seconds:.3g}, {upstream_seconds / seconds:.1f}", flush=True)


def main() -> None:
    """Measure each task in both simulators, on one thread, and print the figures side by side."""
    os.environ["CAPGYM_DATA"] = str(DATA_FOLDER)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["LP_NUM_THREADS"] = "0"
    for task in TASKS:
        figures, request = measure_capgym(task)
        upstream = measure_upstream(request)
        print(f"{task}: ours, upstream's, and the ratio. Success: {figures.success} and {upstream.success}")
        print_speeds("cameras off", figures.speed_without_cameras, upstream.speed_without_cameras)
        episode_title = f"whole episode, {figures.frames} and {upstream.frames} frames"
        print_speeds(episode_title, figures.speed_with_cameras, upstream.speed_with_cameras)
        print_costs("reset", figures.reset_seconds, upstream.reset_seconds)
        print_costs("soft reset", figures.soft_reset_seconds, upstream.soft_reset_seconds)


if __name__ == "__main__":
    main()
