"""This module checks each configuration of a motion that is being planned, and says why an unsafe one is refused.

The rig is the whole setup of one or more arms. Its workspace has a box within which each tool point (between the
fingertips) must stay, and may have keep-out boxes that no part may enter. Positions are in the first arm's base frame.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.kinematics import Kinematics
from capgym.robots.paths import Path
from capgym.robots.pose import Array
from capgym.robots.robot import Status

OBSTACLE_MARGIN = 0.002
"""Plans keep this many metres from the table and the keep-out boxes, so an arm that ends a little off is clear."""
BOUNDS_TOLERANCE = 1e-9
"""The tool point may get this many metres further outside the workspace than it starts, which allows for rounding."""
COLLISION_TOLERANCE = 1e-4
"""A collision may get this many metres deeper than it is at the start, so that an arm which touches can still move."""


@dataclass(frozen=True)
class Refusal:
    """This says why a motion cannot be made, as a status and as words for the language model that asked for it."""

    status: Status
    reason: str


class MotionChecker:
    """This checks the poses and joint configurations of one motion.

    An arm that starts out of bounds or in collision may still move, as long as that gets no worse. For self-collision
    only the smallest gap is compared, whichever parts it is between. The grippers are as open as `kinematics` has them.
    """

    def __init__(self, kinematics: Kinematics, start: Array, arms: tuple[int, ...]) -> None:
        """Prepare for a motion of the arms with these indices. `start` has the angles of all the rig's joints."""
        self.kinematics = kinematics
        self._workspace = kinematics.rig.workspace
        self._start_excess = {
            arm: self._workspace.distance_outside(kinematics.pose(arm, start).position) for arm in arms
        }
        # This is the gap in metres between the two closest parts, if they already start too close.
        self._start_gap = math.inf
        self_collision = kinematics.self_collision(start)
        if self_collision:
            self._start_gap, _ = self_collision
        self._collision_checker = None
        if self._workspace.has_obstacles:
            self._collision_checker = WorkspaceCollisionChecker(kinematics.rig, OBSTACLE_MARGIN)
            self._collision_checker.begin(start, kinematics.widths)

    def check_bounds(self, arm: int, position: Array) -> Refusal | None:
        """Refuse a position of the tool point that is further outside the workspace than the arm starts."""
        if self._workspace.distance_outside(position) <= self._start_excess[arm] + BOUNDS_TOLERANCE:
            return None
        reason = f"position {format_vector(position)} is outside the workspace ({self._workspace}, in metres)"
        return Refusal("out_of_bounds", reason)

    def check_path_ends(self, paths: Mapping[int, Path]) -> Refusal | None:
        """Refuse the first path that ends out of bounds."""
        for arm, path in paths.items():
            refusal = self.check_bounds(arm, path.at(1.0).position)
            if refusal:
                return refusal
        return None

    def check_collisions(self, joints: Array) -> Refusal | None:
        """Refuse a configuration in which the rig collides with itself, the table or a keep-out box."""
        self_collision = self.kinematics.self_collision(joints)
        if self_collision is not None:
            gap, part_names = self_collision
            if gap < self._start_gap - COLLISION_TOLERANCE:
                return Refusal("unreachable", f"{part_names} would collide")
        if self._collision_checker:
            breach = self._collision_checker.breach(joints, slack=COLLISION_TOLERANCE)
            if breach:
                return Refusal("out_of_bounds", breach)
        return None


def format_vector(vector: Array) -> str:
    """Write a vector as a list with at most three decimals."""
    # Adding 0.0 turns a negative zero into a plain one.
    components = [f"{round(value, 3) + 0.0:g}" for value in vector.tolist()]
    return f"[{', '.join(components)}]"
