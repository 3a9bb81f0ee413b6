"""This script times the authors' own LIBERO code ("upstream") on one motion, for `speed.py` to compare.

It runs in upstream's virtual environment, which has no capgym. It reads a JSON request from standard input, with the
path of a "bddl" file, an official "start", and the "path" for the hand to follow. It prints the fields of
`speed.SpeedFigures` as JSON.
"""

import json
import sys
import time

import numpy as np
from libero.libero.envs.env_wrapper import ControlEnv

# These two are as in the evaluations that papers on vision-language-action models use.
SETTLING_STEPS = 10
IMAGE_SIZE = 256

CONTROL_RATE = 20
"""Upstream takes this many actions in a simulated second, and the path has a waypoint for each."""
CAMERA_COUNT = 2
METRES_PER_UNIT_ACTION = 0.05
"""An action of 1 asks the hand to move this far."""
TRACKING_GAIN = 3
"""The controller covers only part of an action in one step, so the position error is scaled up by this."""
GRIPPER_OPEN = -1
GRIPPER_CLOSED = 1


def timed_reset(env: ControlEnv, start: list[float]) -> tuple[dict, float]:
    """Reset to an official start and let it settle. Return the last observation, and the CPU seconds that it took."""
    began = time.process_time()
    env.reset()
    env.set_init_state(np.array(start))
    for _ in range(SETTLING_STEPS):
        observation, *_ = env.step([0, 0, 0, 0, 0, 0, GRIPPER_OPEN])
    return observation, time.process_time() - began


def timed_follow(env: ControlEnv, observation: dict, path: list[list[float]]) -> tuple[float, bool]:
    """Follow a path, and return the CPU seconds that it took and whether the goal ever held.

    Each waypoint is the hand's x, y and z in the frame of the arm's base, and then whether the gripper is closed.
    """
    began = time.process_time()
    arm_base = env.sim.data.get_body_xpos("robot0_base")
    success = False
    for *position, is_closed in path:
        error = position + arm_base - observation["robot0_eef_pos"]
        translation = (TRACKING_GAIN * error / METRES_PER_UNIT_ACTION).clip(-1, 1)
        gripper = GRIPPER_CLOSED if is_closed else GRIPPER_OPEN
        observation, _, done, _ = env.step([*translation, 0, 0, 0, gripper])
        success |= bool(done)
    return time.process_time() - began, success


def main() -> None:
    """Play the request's motion without cameras and then with them, and print the figures."""
    request = json.load(sys.stdin)
    start = request["start"]
    path = request["path"]
    simulated_seconds = len(path) / CONTROL_RATE

    env = ControlEnv(request["bddl"], use_camera_obs=False, has_offscreen_renderer=False, ignore_done=True)
    observation, _ = timed_reset(env, start)
    seconds_without_cameras, success = timed_follow(env, observation, path)

    env = ControlEnv(request["bddl"], camera_heights=IMAGE_SIZE, camera_widths=IMAGE_SIZE, ignore_done=True)
    observation, reset_seconds = timed_reset(env, start)
    seconds_with_cameras, _ = timed_follow(env, observation, path)
    env.env.hard_reset = False
    _, soft_reset_seconds = timed_reset(env, start)

    figures = {
        "success": success,
        "speed_without_cameras": simulated_seconds / seconds_without_cameras,
        "speed_with_cameras": simulated_seconds / (reset_seconds + seconds_with_cameras),
        "frames": CAMERA_COUNT * (len(path) + SETTLING_STEPS + 1),
        "reset_seconds": reset_seconds,
        "soft_reset_seconds": soft_reset_seconds,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
