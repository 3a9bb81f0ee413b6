"""This module estimates how near and how far an arm can work on a table that is above or below its base.

It tries inverse kinematics, with the hand pointing down, at a row of points straight ahead of the base. An arm's
`reach` is the least and the greatest horizontal distance from its base at which it can work. Distances and heights are
in metres, in the arm's base frame.
"""

import numpy as np

from capgym.robots.arm_model import ArmModel
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import DOWN, Pose
from capgym.robots.rig import Mount, Rig

WORKING_HEIGHTS = (0.02, 0.12)
"""The hand grasps an object at the first of these heights above the table, in metres, and carries it at the second."""
DISTANCE_STEP = 0.01
"""The distances that are tried are this many metres apart, since a reach is only stated roughly."""
SEARCH_FACTOR = 1.5
"""Distances are tried up to this multiple of the arm's stated reach, which has a margin."""
MIN_SPAN = 0.05
"""A task needs at least this many metres between the least reach and the greatest."""
IK_ITERATIONS = 80
"""Inverse kinematics gets this many iterations, since its first guess may be far from the solution."""


def reach_at_table(arm: ArmModel, table: float) -> tuple[float, float] | None:
    """Return the part of the arm's `reach` that is left with the table at z = `table`, or None if too little is.

    A model's reach is stated for a table at z = 0, and includes margins. To keep them, each of its ends is moved in by
    as much as the kinematics lose at that end.
    """
    if table == 0:
        return arm.reach
    kinematics = Kinematics(Rig((Mount(arm),)))
    distances_at_zero = _reachable_distances(kinematics, 0.0)
    distances_at_table = _reachable_distances(kinematics, table)
    if not distances_at_zero or not distances_at_table:
        return None
    near_loss = max(min(distances_at_table) - min(distances_at_zero), 0.0)
    far_loss = max(max(distances_at_zero) - max(distances_at_table), 0.0)
    near = arm.reach[0] + near_loss
    far = arm.reach[1] - far_loss
    if far - near < MIN_SPAN:
        return None
    return round(near, 3), round(far, 3)


def _reachable_distances(kinematics: Kinematics, table: float) -> set[float]:
    """Return the distances straight ahead at which the hand can point down at every working height."""
    near, far = kinematics.rig.arms[0].model.reach
    distances = np.arange(near, SEARCH_FACTOR * far, DISTANCE_STEP).tolist()
    reachable = set(distances)
    for height in WORKING_HEIGHTS:
        guess = kinematics.rig.home
        for distance in distances:
            target = Pose.of((distance, 0, table + height), DOWN)
            joints = kinematics.solve(0, target, guess, IK_ITERATIONS)
            if joints is None or kinematics.self_collision(joints):
                reachable.discard(distance)
            else:
                guess = joints
    return reachable
