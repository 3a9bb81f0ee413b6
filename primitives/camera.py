"""One camera, as primitives use it."""

import math

import numpy as np

from capgym.errors import FaultError, InputError, with_place
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.vision.segmentation import Segmentation, segment_frame
from capgym.robots.camera import Frame
from capgym.robots.kinematics import Kinematics, sense
from capgym.robots.pose import Array
from capgym.robots.robot import Robot

SAME_SURFACE = 0.03
"""Neighbouring depths within this share of each other lie on one surface, and may be interpolated."""
HOLE_RADIUS = 3
"""Pixels around a hole in the depth image from which it is filled."""


class Camera:
    """A primitive that takes a `Camera` gets the one that the policy chose with `camera=`."""

    def __init__(self, robot: Robot, kinematics: Kinematics, name: str, pixels: PixelConvention) -> None:
        self.name, self.pixels = name, pixels
        self._robot, self._kinematics = robot, kinematics
        self._survey: Segmentation | None = None
        self.senses_depth = robot.rig.camera(name).senses_depth

    def frame(self) -> Frame:
        return self._robot.capture(self.name)

    def segmentation(self) -> Segmentation:
        """The support surface and the objects on it, worked out once for each picture."""
        frame = self.frame()
        if self._survey is None or self._survey.frame is not frame:
            joints, rig = sense(self._robot, self._kinematics), self._robot.rig
            tools = [self._kinematics.pose(arm, joints).position for arm in range(len(rig.arms))]
            try:
                self._survey = segment_frame(frame, rig.workspace, self._kinematics.solids(joints), tools)
            except InputError as error:
                # No argument goes into a survey, so this is never a mistake of the policy's or of the user's.
                raise FaultError(f"Perception failed: {with_place(error)}") from error
        return self._survey

    def point(self, u: float, v: float) -> Array:
        """The surface point under a pixel, which is given in the policy's units."""
        frame = self.frame()
        column, row = self.pixels.to_pixels(u, v, frame.intrinsics)
        depth = _depth_at(frame.depth, column, row)
        if math.isnan(depth):
            raise InputError(
                f"the depth at {self.pixels.ordered(u, v)} is unknown. Try a pixel nearby, or another camera."
            )
        return frame.deproject(column, row, depth)


def _depth_at(depth: Array, u: float, v: float) -> float:
    left, top = min(int(u), depth.shape[1] - 2), min(int(v), depth.shape[0] - 2)
    corners = depth[top : top + 2, left : left + 2].astype(np.float64)
    if corners.max() - corners.min() < SAME_SURFACE * corners.min():
        # On a plane it is the inverse of the depth that is linear across the image.
        across, down = u - left, v - top
        return float(1 / (np.array([1 - down, down]) @ (1 / corners) @ np.array([1 - across, across])))
    column, row = round(u), round(v)
    for radius in range(HOLE_RADIUS + 1):
        around = depth[max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1]
        if known := sorted(around[np.isfinite(around)].tolist()):
            # A real sample, since a mean across an edge would lie in mid-air.
            return float(known[(len(known) - 1) // 2])
    return math.nan
