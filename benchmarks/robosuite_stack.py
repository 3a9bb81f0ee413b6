"""The stacking program on robosuite's Stack, for speed.py, which runs it in robosuite's own environment.

It takes positions from true state, so robosuite pays for no perception, and it resets without reloading the model.
Arguments: episodes, simulated seconds of each, and pictures of each, or "all" for robosuite's camera observations.
"""

import json
import sys
import time

import mujoco
import numpy as np
import robosuite

RATE, SIZE, CAMERAS = 20, 512, ("agentview", "robot0_eye_in_hand")
OPEN, SHUT = -1, 1
# The cube to go to, the height above its centre, the gripper, and the share of the time.
STEPS = (
    ("cubeA", 0.1, OPEN, 0.16),
    ("cubeA", 0.0, OPEN, 0.12),
    ("cubeA", 0.0, SHUT, 0.08),
    ("cubeA", 0.12, SHUT, 0.1),
    ("cubeB", 0.12, SHUT, 0.18),
    ("cubeB", 0.047, SHUT, 0.18),
    ("cubeB", 0.047, OPEN, 0.08),
    ("cubeB", 0.15, OPEN, 0.1),
)


def play(env, seconds: float, pictures: int) -> bool:
    seen = start = env.reset()
    w, z = start["cubeA_quat"][3], start["cubeA_quat"][2]
    twist = (2 * np.arctan2(z, w) + np.pi / 4) % (np.pi / 2) - np.pi / 4
    plan = [step for step in STEPS for _ in range(round(step[3] * seconds * RATE))]
    for number, (cube, height, grip, _) in enumerate(plan):
        offset = start[f"{cube}_pos"] + (0, 0, height) - seen["robot0_eef_pos"]
        x, y = seen["robot0_eef_quat"][:2]
        turn = (twist - 2 * np.arctan2(y, x) + np.pi / 2) % np.pi - np.pi / 2
        seen = env.step([*(offset * 25).clip(-1, 1), 0, 0, np.clip(2 * turn, -0.5, 0.5), grip])[0]
        if (number + 1) * pictures // len(plan) > (drawn := number * pictures // len(plan)):
            env.sim.render(SIZE, SIZE, camera_name=CAMERAS[drawn % 2], depth=not drawn % 2)
    return bool(env._check_success())


def main() -> None:
    episodes, seconds, observing = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3] == "all"
    pictures, frames, render = 0 if observing else int(sys.argv[3]), [], mujoco.mjr_render
    mujoco.mjr_render = lambda *given, **named: (frames.append(1), render(*given, **named))
    env = robosuite.make(
        "Stack",
        robots="Panda",
        has_renderer=False,
        has_offscreen_renderer=observing or pictures > 0,
        use_camera_obs=observing,
        camera_names=CAMERAS,
        camera_heights=SIZE,
        camera_widths=SIZE,
        camera_depths=[True, False],
        control_freq=RATE,
        hard_reset=False,
        seed=0,
    )
    # Its controllers are compiled on first use.
    play(env, 0.5, 0)
    frames.clear()
    began, simulated, solved = time.process_time(), 0.0, 0
    for _ in range(episodes):
        solved += play(env, seconds, pictures)
        simulated += env.timestep / RATE
    figures = {"cpu": time.process_time() - began, "simulated": simulated, "frames": len(frames) / episodes}
    print(
        json.dumps(figures | {"solved": solved, "versions": f"{robosuite.__version__} on MuJoCo {mujoco.__version__}"})
    )


if __name__ == "__main__":
    main()
