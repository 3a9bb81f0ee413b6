"""This module finds the postures in which an arm puts its tool at a pose, wherever the arm now is.

Inverse kinematics only improves a guess, and a hand that points sideways often needs another bend of the elbow or the
wrist than the arm has. So several guesses are tried, which are the same every time. A posture is a vector of the angles
of all the rig's joints, of which only one arm's change.
"""

import math
from collections.abc import Iterator

import numpy as np

from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, Pose

ITERATIONS = 40
SCATTERED_GUESSES = 10
"""After the present posture and the home posture, this many guesses are spread round the latter."""
SCATTER_SHARE = 0.3
"""Those differ from it by up to this share of each joint's range."""
DISTINCT_ANGLE = 0.4
"""Two postures count as one if no joint differs by more than this many radians."""
MAX_TILT = 0.05
"""A posture must meet the pose's orientation within this many radians."""
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
"""The multiples of these numbers' square roots spread evenly between 0 and 1, once their whole parts are dropped."""


def postures_for(
    kinematics: Kinematics,
    arm: int,
    target: Pose,
    start: Array,
    max_tilt: float = MAX_TILT,
    *,
    tries_others: bool = True,
) -> Iterator[Array]:
    """Yield different postures that reach the target with no self-collision, beginning with any that is near `start`.

    Unless it `tries_others`, that is the only one.
    """
    mount = kinematics.rig.arms[arm]
    if kinematics.rig.workspace.distance_outside(target.position):
        return
    offsets = [*(link.position for link in mount.model.links), mount.model.hand.position]
    greatest_reach = sum(math.hypot(*offset) for offset in offsets)
    if math.dist(target.position, mount.position) > greatest_reach:
        return
    found: list[Array] = []
    for guess in _guesses(kinematics, arm, target, start) if tries_others else [start]:
        posture = kinematics.solve(arm, target, guess, ITERATIONS)
        if posture is None or any(abs(posture - other).max() < DISTINCT_ANGLE for other in found):
            continue
        found.append(posture)
        if kinematics.pose(arm, posture).angle(target) <= max_tilt and not kinematics.self_collision(posture):
            yield posture


def _guesses(kinematics: Kinematics, arm: int, target: Pose, start: Array) -> Iterator[Array]:
    """Yield `start`, then the home posture with the arm turned towards the target, and then postures round that."""
    yield start
    rig = kinematics.rig
    joints = rig.joint_slices[arm]
    low, high = rig.joint_limits[:, joints]
    aimed = start.copy()
    aimed[joints] = rig.home[joints]
    at_home = kinematics.pose(arm, aimed).position - rig.arms[arm].position
    wanted = target.position - rig.arms[arm].position
    turn = math.remainder(math.atan2(wanted[1], wanted[0]) - math.atan2(at_home[1], at_home[0]), math.tau)
    # The last row of the Jacobian says which way the first joint turns about z.
    aimed[joints.start] += turn * kinematics.jacobian(arm, aimed)[5, 0]
    spans = np.minimum(high - low, math.tau) * SCATTER_SHARE
    steps = np.sqrt(np.resize(_PRIMES, len(low)))
    for index in range(SCATTERED_GUESSES + 1):
        guess = aimed.copy()
        shares = 2 * ((index * steps + 0.5) % 1) - 1
        guess[joints] = np.clip(aimed[joints] + shares * spans, low, high)
        yield guess
