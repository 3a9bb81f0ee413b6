"""This module says which arm of a rig reaches what. Arms are numbered from 0, and positions are in the base frame."""

import math
from collections.abc import Sequence

from capgym.robots.pose import Array, floats
from capgym.robots.rig import Mount, Rig

EASY_REACH = (0.12, 0.84)
"""An arm works easily between these shares of the way from its least reach to its greatest."""


def reaches(mount: Mount, point: Array) -> bool:
    """Return whether a point, seen from above, lies within the ring in which an arm can work."""
    least, greatest = mount.model.reach
    return least < math.dist(point[:2], mount.position[:2]) < greatest


def reaches_easily(mount: Mount, point: Array) -> bool:
    """Return whether a point lies well within that ring."""
    least, greatest = mount.model.reach
    share = (math.dist(point[:2], mount.position[:2]) - least) / (greatest - least)
    return EASY_REACH[0] < share < EASY_REACH[1]


def best_arm(rig: Rig, points: Sequence[Array], busy: Sequence[int], barred: Sequence[int] = ()) -> int:
    """Return the arm with a gripper that reaches most of the points, the first above all. A free one is preferred."""

    def merit(arm: int) -> tuple[bool, list[bool], bool, float]:
        mount = rig.arms[arm]
        is_able = bool(mount.model.hand.gripper) and arm not in barred
        within_reach = [reaches(mount, point) for point in points]
        return is_able, within_reach, arm not in busy, -math.dist(points[0][:2], mount.position[:2])

    return max(range(len(rig.arms)), key=merit)


def midway(rig: Rig) -> Array:
    """Return the point between the bases of the first two arms."""
    return (floats(rig.arms[0].position) + rig.arms[1].position) / 2
