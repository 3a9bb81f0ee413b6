"""This module defines `View`, which says what a renderer is to draw, and the range of depths that OpenGL draws."""

from dataclasses import dataclass

import numpy as np

from capgym.robots.camera import MAX_DEPTH, Intrinsics
from capgym.robots.pose import Array, Pose, Quad
from capgym.robots.sim.scenery.surfaces import GeomPoses

NEAR_PLANE = 0.01
"""Nothing that is closer to a camera than this many metres is drawn."""
FAR_PLANE = MAX_DEPTH
"""Nothing that is further from a camera than this many metres is drawn."""


@dataclass(frozen=True, eq=False)
class View:
    """This is a camera of which one picture is wanted.

    Attributes:
        pose: Its pose in the model's world frame. It looks along its z axis, with x to the right and y down the
            picture, and depth is measured along that z axis.
        intrinsics: Its lens, and the size of its picture.
        with_depth: Whether the depth is wanted too.
        start_poses: For a camera that never moves, the poses of the geoms when the episode began. What is still there
            then need not be drawn anew for each picture.
    """

    pose: Pose
    intrinsics: Intrinsics
    with_depth: bool = True
    start_poses: GeomPoses | None = None

    @property
    def slopes(self) -> Quad:
        """Return x / z at the picture's left and right borders, and then y / z at its upper and lower ones."""
        lens = self.intrinsics
        # Whole coordinates are pixel centres, so the picture's border lies half a pixel further out.
        left = -(lens.cx + 0.5) / lens.fx
        upper = -(lens.cy + 0.5) / lens.fy
        return left, left + lens.width / lens.fx, upper, upper + lens.height / lens.fy


def depth_in_metres(buffer: Array) -> Array:
    """Convert a reversed depth buffer to metres in place. In it 1 is the near plane, and 0 is the far plane."""
    if buffer.min() == 0:
        buffer[buffer == 0] = np.nan
    buffer += np.float32(NEAR_PLANE / (FAR_PLANE - NEAR_PLANE))
    np.divide(np.float32(NEAR_PLANE * FAR_PLANE / (FAR_PLANE - NEAR_PLANE)), buffer, out=buffer)
    return buffer
