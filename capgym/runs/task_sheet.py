"""A sheet of a task's seeds, each as the main camera sees it."""

import textwrap
from collections.abc import Sequence

import cv2
import numpy as np

from capgym.env.code_env import CodeEnv
from capgym.robots.pose import Array

COLUMNS, SIDE, CAPTION = 4, 320, 58


def draw_sheet(env: CodeEnv, seeds: Sequence[int]) -> Array:
    """An RGB picture."""
    columns = min(COLUMNS, len(seeds))
    sheet = np.full((-(-len(seeds) // columns) * (SIDE + CAPTION), columns * SIDE, 3), 255, np.uint8)
    for index, seed in enumerate(seeds):
        text = env.reset(seed=seed)[0]["text"]
        robot, top, left = env.world.robot, index // columns * (SIDE + CAPTION), index % columns * SIDE
        picture = robot.picture(robot.rig.camera_names[0])
        sheet[top : top + SIDE, left : left + SIDE - 2] = cv2.resize(
            picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA
        )[:, :-2]
        for row, line in enumerate(textwrap.wrap(f"{seed}: {text}", 48, max_lines=3)):
            cv2.putText(
                sheet,
                line,
                (left + 4, top + SIDE + 16 + 16 * row),
                cv2.FONT_HERSHEY_SIMPLEX,
                0.42,
                (0, 0, 0),
                1,
                cv2.LINE_AA,
            )
    return sheet
