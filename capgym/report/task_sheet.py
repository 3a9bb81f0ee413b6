"""This module draws a contact sheet of a task: the start of each seed, as the main camera sees it."""

import math
import textwrap
from collections.abc import Sequence

import cv2
import numpy as np

from capgym.env.code_env import CodeEnv
from capgym.robots.pose import Array

MAX_COLUMNS = 4
# These sizes are in pixels.
PICTURE_SIDE = 320
CAPTION_HEIGHT = 58
LINE_HEIGHT = 16
GUTTER = 2
TILE_HEIGHT = PICTURE_SIDE + CAPTION_HEIGHT

CAPTION_LINE_LENGTH = 48  # characters
CAPTION_LINES = 3
FONT_SCALE = 0.42
BLACK = (0, 0, 0)


def draw_sheet(env: CodeEnv, seeds: Sequence[int]) -> Array:
    """Return an RGB picture with one tile for each seed, under which stand the seed and its instruction."""
    columns = min(MAX_COLUMNS, len(seeds))
    rows = math.ceil(len(seeds) / columns)
    sheet = np.full((rows * TILE_HEIGHT, columns * PICTURE_SIDE, 3), 255, np.uint8)
    for index, seed in enumerate(seeds):
        observation, _ = env.reset(seed=seed)
        robot = env.world.robot
        picture = robot.picture(robot.rig.camera_names[0])
        thumbnail = cv2.resize(picture, (PICTURE_SIDE, PICTURE_SIDE), interpolation=cv2.INTER_AREA)

        row, column = divmod(index, columns)
        top = row * TILE_HEIGHT
        left = column * PICTURE_SIDE
        sheet[top : top + PICTURE_SIDE, left : left + PICTURE_SIDE - GUTTER] = thumbnail[:, :-GUTTER]
        _draw_caption(sheet, f"{seed}: {observation['text']}", left + 4, top + PICTURE_SIDE)
    return sheet


def _draw_caption(sheet: Array, caption: str, left: int, top: int) -> None:
    """Write a wrapped caption onto the sheet, with the caption's top left corner at the pixel (left, top)."""
    lines = textwrap.wrap(caption, CAPTION_LINE_LENGTH, max_lines=CAPTION_LINES)
    for number, line in enumerate(lines, 1):
        baseline = (left, top + number * LINE_HEIGHT)
        cv2.putText(sheet, line, baseline, cv2.FONT_HERSHEY_SIMPLEX, FONT_SCALE, BLACK, 1, cv2.LINE_AA)
