"""Orientations and offsets as roughly as an eye could judge them, with the code that says each."""

import math
from dataclasses import dataclass

import numpy as np

from capgym.primitives.shape_fits import tool_frame
from capgym.robots.pose import DOWN, Array, Pose, about_z, floats, multiply, unit


@dataclass(frozen=True, eq=False)
class Turn:
    quaternion: Array
    code: str


def rough_turn(rotation: Array) -> Turn:
    """In tenths: of a radian, and of a direction's longest component."""
    forward, closing = rotation[:, 2], rotation[:, 1]
    direction = (forward / abs(forward).max()).round(1)
    if direction.tolist() == [0, 0, -1]:
        yaw = round(math.atan2(-closing[0], closing[1]), 1) + 0.0
        return Turn(multiply(about_z(yaw), floats(DOWN)), f"gripper_down({f'{yaw:g}' if yaw else ''})")
    frame = tool_frame(axis := unit(direction))
    roll = round(math.atan2(-closing @ frame.rotation[:, 0], closing @ frame.rotation[:, 1]), 1) + 0.0
    return Turn(
        frame.turned(axis * roll).quaternion, f"gripper_towards({vector(direction)}{f', {roll:g}' if roll else ''})"
    )


def whole_centimetres(offset: Array) -> Array:
    rounded: Array = np.round(offset, 2)
    return rounded


def vector(values: Array) -> str:
    return f"[{', '.join(f'{round(value, 3) + 0.0:g}' for value in values.tolist())}]"


def plus(offset: Array) -> str:
    return f" + {vector(offset)}" if abs(offset).max() > 1e-6 else ""


def at(position: Array, turn: Turn) -> Pose:
    return Pose(position, turn.quaternion)
