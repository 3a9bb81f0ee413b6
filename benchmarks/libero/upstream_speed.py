"""Upstream's side of speed.py, which runs this in upstream's environment."""

import json
import sys
import time

import numpy as np
from libero.libero.envs.env_wrapper import ControlEnv

SETTLING_STEPS, SIZE = 10, 256
"""As in the evaluations that VLA papers use."""
REACH = 0.05
"""Metres that an action of 1 asks for."""


def reset(env: ControlEnv, start: list[float]) -> tuple[dict, float]:
    began = time.process_time()
    env.reset()
    env.set_init_state(np.array(start))
    for _ in range(SETTLING_STEPS):
        observation = env.step([0] * 6 + [-1])[0]
    return observation, time.process_time() - began


def follow(env: ControlEnv, observation: dict, path: list[list[float]]) -> tuple[float, bool]:
    began, base, success = time.process_time(), env.sim.data.get_body_xpos("robot0_base"), False
    for *position, closed in path:
        action = (3 * (position + base - observation["robot0_eef_pos"]) / REACH).clip(-1, 1)
        observation, _, done, _ = env.step([*action, 0, 0, 0, 1 if closed else -1])
        success |= bool(done)
    return time.process_time() - began, success


def main() -> None:
    request = json.load(sys.stdin)
    start, path, simulated = request["start"], request["path"], len(request["path"]) / 20
    env = ControlEnv(request["bddl"], use_camera_obs=False, has_offscreen_renderer=False, ignore_done=True)
    seconds, success = follow(env, reset(env, start)[0], path)
    figures = {"off": simulated / seconds, "success": success, "frames": 2 * (len(path) + SETTLING_STEPS + 1)}
    env = ControlEnv(request["bddl"], camera_heights=SIZE, camera_widths=SIZE, ignore_done=True)
    observation, figures["reset"] = reset(env, start)
    figures["on"] = simulated / (figures["reset"] + follow(env, observation, path)[0])
    env.env.hard_reset = False
    figures["soft reset"] = reset(env, start)[1]
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
