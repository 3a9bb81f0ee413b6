"""This module checks that the arm stays in bounds, both in its setpoints and in its measured joints.

An arm is in *breach* of its bounds if its tool point is outside the workspace, if it collides with itself, or if any
part of it is in the table or a keep-out box. An arm that is already in breach has to be able to come out, so both
checks here refuse only a breach that gets deeper. All depths are in metres.
"""

import math
from collections.abc import Sequence

import numpy as np

from capgym.errors import DriverError
from capgym.hardware.driver import Reading
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array

PATH_TOLERANCE = 0.001
"""A curve may stray this many metres past the workspace, and a part in breach may go so much deeper on its way out."""
_BREACH_KINDS = ("outside its workspace", "inside a keep-out box or the table", "into itself")


class MotionBounds:
    """This checks the setpoints of one motion against the bounds, allowing for any breach that it begins in.

    It keeps the motion's start in the collision checker, so nothing else may use that checker until the motion ends.
    """

    def __init__(
        self,
        kinematics: Kinematics,
        collision_checker: WorkspaceCollisionChecker,
        arms: Sequence[int],
        start_joints: Array,
        reading: Reading,
    ) -> None:
        """Measure how deep any breach is at `start_joints`, with the fingers as far open as in the `reading`."""
        self._kinematics = kinematics
        self._collision_checker = collision_checker
        self._workspace = kinematics.rig.workspace
        kinematics.set_widths(gripper_widths(reading))
        collision_checker.begin(start_joints, gripper_widths(reading))
        self._start_excesses = {arm: _workspace_excess(kinematics, arm, start_joints) for arm in arms}
        self._start_overlap = _self_overlap(kinematics, start_joints)
        # An infinite retreat excuses nothing, so this asks whether any part is in an obstacle at all.
        starts_in_obstacle = collision_checker.breach(start_joints, min_retreat=math.inf)
        self._obstacle_tolerance = PATH_TOLERANCE if starts_in_obstacle else 0.0

    def breach(self, joints: Array, tolerance: float = 0.0, min_retreat: float = 0.0) -> str | None:
        """Describe the first breach that is too deep at these joints, or return None if there is none.

        Args:
            joints: The angles of all the rig's joints.
            tolerance: The metres by which any breach may be deeper than it otherwise could.
            min_retreat: The metres by which a breach from the start must have shrunk. With infinity, the start
                excuses nothing.
        """
        for arm, start_excess in self._start_excesses.items():
            allowed_excess = max(start_excess - min_retreat, 0) + PATH_TOLERANCE + tolerance
            if _workspace_excess(self._kinematics, arm, joints) > allowed_excess:
                return f"the hand would be outside the workspace ({self._workspace}, in metres)"
        # The gap between the two closest parts is negative if they overlap.
        gap, parts = self._kinematics.self_collision(joints) or (0.0, "")
        allowed_overlap = max(self._start_overlap - min_retreat, 0) + PATH_TOLERANCE + tolerance
        if -gap > allowed_overlap:
            return f"{parts} would collide"
        return self._collision_checker.breach(joints, self._obstacle_tolerance + tolerance, min_retreat)


class BoundsWatchdog:
    """This checks the measured joints against the bounds, in case the arm goes where its setpoints did not.

    It remembers the least depth of each kind of breach from one motion to the next. A breach may only shrink, since
    motions that each go a little deeper would otherwise add up.
    """

    def __init__(self, kinematics: Kinematics, tolerance: float) -> None:
        """Make a watchdog that trips when a breach has grown by more than `tolerance` metres."""
        self._kinematics = kinematics
        self._collision_checker = WorkspaceCollisionChecker(kinematics.rig)
        self._tolerance = tolerance
        self.reset()

    def reset(self) -> None:
        """Accept wherever the arm is at the next check. This is called when the arm's operator clears a stop."""
        self._least_depths = np.full(len(_BREACH_KINDS), np.inf)

    def check(self, reading: Reading) -> None:
        """Raise a DriverError if a breach has grown by more than the tolerance. That stops the arm as a fault."""
        kinematics = self._kinematics
        kinematics.set_widths(gripper_widths(reading))
        self._collision_checker.set_widths(gripper_widths(reading))
        excess = max(_workspace_excess(kinematics, arm, reading.joints) for arm in range(len(kinematics.rig.arms)))
        overlap = _self_overlap(kinematics, reading.joints)
        obstacle_depth = self._collision_checker.deepest_penetration(reading.joints)
        depths = np.array([excess, obstacle_depth, overlap])
        self._least_depths = np.minimum(self._least_depths, depths)
        for kind, depth, least_depth in zip(_BREACH_KINDS, depths, self._least_depths, strict=True):
            if depth > least_depth + self._tolerance:
                raise DriverError(f"It has got {1000 * depth:.0f} mm {kind}.")


def gripper_widths(reading: Reading) -> list[float]:
    """Return the gap between each arm's fingers, or 0 for an arm that has no gripper."""
    return [gripper.width if gripper else 0.0 for gripper in reading.grippers]


def _workspace_excess(kinematics: Kinematics, arm: int, joints: Array) -> float:
    """Return how far an arm's tool point is outside the workspace, or 0 if it is inside."""
    return kinematics.rig.workspace.distance_outside(kinematics.pose(arm, joints).position)


def _self_overlap(kinematics: Kinematics, joints: Array) -> float:
    """Return how deeply two parts of the robot overlap, or 0 if none do."""
    gap, _ = kinematics.self_collision(joints) or (0.0, "")
    return max(-gap, 0.0)
