"""Code that pinches a handle, from two pixels along its top."""

import math

from capgym.expert.pointing import Pointer
from capgym.robots.pose import Array, Pose, floats

SPREAD = 0.33
"""Of a part's length, how far from its middle each pixel is."""
WRIST_MIDDLE = 0.6
"""The yaw in the middle of the wrist's range, around which a swing is centred."""
LET_GO = "open_gripper(0.05)\nmove_by([0, 0, 0.08])\nhome()"


def ends(part: tuple[Pose, Array], facing: float = 0.0, spread: float = SPREAD) -> tuple[Array, Array]:
    """Two points along the top of a level part, ordered so that the way from one to the other is near `facing`."""
    pose, size = part
    along = size * spread * (floats((1, 0, 0)) if size[0] >= size[1] else floats((0, 1, 0)))
    first, second = (pose.apply(floats((0, 0, size[2] / 2)) + side * along) for side in (-1, 1))
    heading = math.atan2(second[1] - first[1], second[0] - first[0])
    return (first, second) if math.cos(heading - facing) >= 0 else (second, first)


def locate(pointer: Pointer, points: tuple[Array, Array], suffix: str = "") -> str:
    """Sets `grip` and `yaw`, with `suffix` on their names."""
    return f"""\
a, b = {pointer.point(points[0])}, {pointer.point(points[1])}
grip{suffix}, yaw{suffix} = (a + b) / 2 - [0, 0, 0.01], math.atan2(b[1] - a[1], b[0] - a[0])"""


def pinch(pointer: Pointer, points: tuple[Array, Array]) -> str:
    return f"""\
{locate(pointer, points)}
open_gripper(0.05)
move_to(grip + [0, 0, 0.08], gripper_down(yaw))
move_to(grip)
print(close_gripper())"""
