"""Where the arm may be: for setpoints, and for the measured joints."""

import math
from collections.abc import Sequence

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.driver import Reading
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array

SLACK = 0.001
"""Metres by which a curve may stray past the workspace, or a part that is in breach get deeper on its way out."""


class Bounds:
    """The workspace, the fence and the robot's own body, for a motion that begins at `start`."""

    def __init__(
        self, kinematics: Kinematics, fence: WorkspaceCollisionChecker, arms: Sequence[int], start: Array, now: Reading
    ) -> None:
        self._kinematics, self._fence, self._workspace = kinematics, fence, kinematics.rig.workspace
        kinematics.set_widths(widths(now))
        fence.begin(start, widths(now))
        self._excess = {arm: self._workspace.excess(kinematics.pose(arm, start).position) for arm in arms}
        self._overlap = max(-(kinematics.collision(start) or (0.0, ""))[0], 0.0)
        self._fence_slack = SLACK if fence.breach(start, gain=math.inf) else 0.0

    def breach(self, joints: Array, slack: float = 0.0, gain: float = 0.0) -> str | None:
        """With a `gain`, what began in breach must have come out by that much."""
        for arm, excess in self._excess.items():
            if (
                self._workspace.excess(self._kinematics.pose(arm, joints).position)
                > max(excess - gain, 0) + SLACK + slack
            ):
                return f"the hand would be outside the workspace ({self._workspace}, in metres)"
        gap, parts = self._kinematics.collision(joints) or (0.0, "")
        if -gap > max(self._overlap - gain, 0) + SLACK + slack:
            return f"{parts} would collide"
        return self._fence.breach(joints, self._fence_slack + slack, gain)


class Backstop:
    """On the measured joints. A breach may only shrink, or motions that each go a little deeper would add up."""

    def __init__(self, kinematics: Kinematics, tolerance: float) -> None:
        self._kinematics, self._fence, self._tolerance = (
            kinematics,
            WorkspaceCollisionChecker(kinematics.rig),
            tolerance,
        )
        self.forget()

    def forget(self) -> None:
        """The operator accepts where the arm is."""
        self._least = np.full(3, np.inf)

    def check(self, now: Reading) -> None:
        kinematics, rig = self._kinematics, self._kinematics.rig
        kinematics.set_widths(widths(now))
        self._fence.set_widths(widths(now))
        outside = max(rig.workspace.excess(kinematics.pose(arm, now.joints).position) for arm in range(len(rig.arms)))
        overlap = max(-(kinematics.collision(now.joints) or (0.0, ""))[0], 0.0)
        depths = np.array([outside, self._fence.deepest(now.joints), overlap])
        self._least = np.minimum(self._least, depths)
        for kind in np.flatnonzero(depths > self._least + self._tolerance):
            where = ("outside its workspace", "inside a keep-out box or the table", "into itself")[kind]
            raise DriverError(f"It has got {1000 * depths[kind]:.0f} mm {where}.")


def widths(reading: Reading) -> list[float]:
    return [gripper.width if gripper else 0.0 for gripper in reading.grippers]
