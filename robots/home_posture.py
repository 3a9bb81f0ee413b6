"""This module chooses a home posture, and measures the reach, for an arm from a URDF or MJCF file, which has neither.

The home posture holds the hand above the table and points it down, with the elbow up and the joints far from their
limits. It is picked from the solutions that inverse kinematics finds from many starting points. The random numbers
have a fixed seed, so one file always gives the same home.

The reach is the least and the greatest distance ahead of the base at which the hand can work, pointing down. Positions
are in the arm's base frame, where x is ahead, z is up, and the table is at z = 0.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from capgym.errors import InputError
from capgym.robots.arm_model import ArmModel, Hand
from capgym.robots.kinematics import Kinematics
from capgym.robots.panda import PANDA
from capgym.robots.pose import DOWN, Array, Pose, about_z, floats
from capgym.robots.rig import Mount, Rig

HOME_DISTANCE_SHARE = 0.55
"""At home the hand is ahead of the base by this share of the arm's length."""
HOME_HEIGHT_SHARE = 0.38
"""At home the hand is above the base by this share of the arm's length."""
RANDOM_GUESSES = 60
"""Inverse kinematics is started from this many random postures."""
GUESS_SCALE = 0.7
"""Each random posture is scaled by this factor towards zero, which keeps it away from the joint limits."""
HOME_ITERATIONS = 80
"""Inverse kinematics gets this many iterations from each guess, which may be far from any solution."""
ELBOW_HEIGHT_WEIGHT = 4
"""A posture's score counts the height of its highest part this many times, against its joints' nearness to limits."""
CARRYING_HEIGHT = 0.15
"""The reach is measured with the hand this many metres above the table."""
REACH_STEP = 0.02
"""To measure the reach, the hand is moved from home in steps of this many metres."""
REACH_ITERATIONS = 60
"""Inverse kinematics gets this many iterations for each of those steps."""
MIN_REACH = 0.1
"""The hand is moved no further once it is within this many metres of the base."""
NEAR_MARGIN = 0.03
"""The stated reach begins this many metres beyond the nearest point that the hand got to."""
FAR_SHARE = 0.95
"""The stated reach ends at this share of the distance to the furthest point that the hand got to."""


def with_home(arm: ArmModel, preferred_posture: Sequence[float] | None = None) -> ArmModel:
    """Return the arm with a home posture and a reach. If possible, its home resembles `preferred_posture`.

    Its tool frame may come back turned by 180° about z. An InputError is raised if no posture reaches the home pose.
    """
    homed_arm = _try_home(arm, preferred_posture)
    if homed_arm is None or _is_wrist_far_from_centre(homed_arm):
        # The fingers are alike, so either may be the left one. With them swapped, the wrist can turn further.
        swapped_arm = replace(arm, hand=_half_turned(arm.hand))
        homed_arm = _try_home(swapped_arm, preferred_posture) or homed_arm
    if homed_arm is None:
        raise InputError(
            "within its joints' limits, the arm has no posture that points the hand down at "
            f"{_home_pose(arm).position.round(2).tolist()} in its base's frame, where x is ahead and z is up."
        )
    return homed_arm


def _is_wrist_far_from_centre(arm: ArmModel) -> bool:
    """Return whether the last joint's home angle is more than a quarter turn from the middle of its range."""
    middle = sum(arm.links[-1].limits) / 2
    return abs(arm.home[-1] - middle) > math.pi / 2


def _arm_length(arm: ArmModel) -> float:
    """Return the metres from the shoulder to the last joint when the arm is stretched out."""
    # A link's position is its joint's offset from the joint before, and the shoulder is the second joint.
    return sum(math.hypot(*link.position) for link in arm.links[2:])


def _home_pose(arm: ArmModel) -> Pose:
    length = _arm_length(arm)
    return Pose.of((HOME_DISTANCE_SHARE * length, 0, HOME_HEIGHT_SHARE * length), DOWN)


def _half_turned(hand: Hand) -> Hand:
    """Return the hand with its tool frame turned by 180° about z."""
    half_turn = Pose.of(quaternion=about_z(math.pi))
    turned_frame = Pose.of(quaternion=hand.quaternion) @ half_turn
    turned_hand = replace(hand, quaternion=tuple(turned_frame.quaternion.tolist()))
    if hand.camera is PANDA.hand.camera:
        # The Panda's camera has a housing, which must stay behind it. So that hand's shapes turn with the frame.
        return turned_hand
    # Any other hand stays where it is on the arm, so its shapes are turned back within the new frame.
    shapes = []
    for shape in hand.shapes:
        pose = half_turn @ Pose.of(shape.position, shape.quaternion)
        position = tuple(pose.position.tolist())
        shapes.append(replace(shape, position=position, quaternion=tuple(pose.quaternion.tolist())))
    return replace(turned_hand, shapes=tuple(shapes))


def _try_home(arm: ArmModel, preferred_posture: Sequence[float] | None) -> ArmModel | None:
    """Return the arm with its best home posture and its reach, or None if no posture reaches the home pose."""
    kinematics = Kinematics(Rig((Mount(arm),)))
    home_pose = _home_pose(arm)
    # The guesses and the score consider only half a turn each way, even for a joint that can go further.
    low, high = kinematics.rig.joint_limits.clip(-math.pi, math.pi)

    postures = []
    if preferred_posture is not None:
        # The last joint's angle depends on how the hand is mounted, so a quarter turn each way is tried for it.
        guesses = [floats((*preferred_posture[:-1], roll)) for roll in (-math.pi / 2, math.pi / 2)]
        postures = _collision_free_solutions(kinematics, home_pose, guesses)
    if not postures:
        rng = np.random.default_rng(0)
        guesses = [GUESS_SCALE * (low + (high - low) * rng.random(len(low))) for _ in range(RANDOM_GUESSES)]
        postures = _collision_free_solutions(kinematics, home_pose, guesses)
    if not postures:
        return None

    def score(joints: Array) -> float:
        elbow_height = max(position[2] for _, position, _ in kinematics.solids(joints))
        # This is 0 for a joint in the middle of its range, and 1 or -1 for one at a limit.
        off_centre = (joints - (low + high) / 2) / (high - low) * 2
        return float(ELBOW_HEIGHT_WEIGHT * elbow_height / _arm_length(arm) - np.square(off_centre).sum())

    home = max(postures, key=score)
    home_x = float(home_pose.position[0])
    nearest = _last_reachable_x(kinematics, home, home_x, -REACH_STEP)
    furthest = _last_reachable_x(kinematics, home, home_x, REACH_STEP)
    reach = (round(nearest + NEAR_MARGIN, 2), round(FAR_SHARE * furthest, 2))
    return replace(arm, home=tuple(home.tolist()), reach=reach)


def _collision_free_solutions(kinematics: Kinematics, target: Pose, guesses: list[Array]) -> list[Array]:
    """Solve inverse kinematics from each guess, and return the solutions in which the arm does not hit itself."""
    solutions = []
    for guess in guesses:
        joints = kinematics.solve(0, target, guess, HOME_ITERATIONS)
        if joints is not None and kinematics.self_collision(joints) is None:
            solutions.append(joints)
    return solutions


def _last_reachable_x(kinematics: Kinematics, joints: Array, x: float, step: float) -> float:
    """Move the hand along the x axis at carrying height, from `x` in steps of `step` metres. Return its last x."""
    while x > MIN_REACH:
        target = Pose.of((x + step, 0, CARRYING_HEIGHT), DOWN)
        next_joints = kinematics.solve(0, target, joints, REACH_ITERATIONS)
        if next_joints is None or kinematics.self_collision(next_joints):
            break
        x += step
        joints = next_joints
    return x
