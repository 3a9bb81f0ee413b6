"""This module chooses, among the grasps and the placements at which a hand has room, those that its arm can reach.

Every set of primitives picks and places by these choices. Lengths are in metres in the base frame, and quaternions are
(w, x, y, z). A message is for the policy, which is usually a language model.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from capgym.errors import InputError
from capgym.primitives.arm import NOTABLE_TILT, Arm
from capgym.primitives.avoidance import reachable_poses
from capgym.primitives.handling.grasp_search import hand_grasps
from capgym.primitives.handling.rests import Release, find_rests, release_opening, release_poses
from capgym.primitives.reasons import CallError
from capgym.primitives.results import Result
from capgym.primitives.scene.loads import Load, without_object
from capgym.primitives.scene.seen_scene import SeenScene
from capgym.primitives.scene.surfaces import Surfaces
from capgym.robots.pose import Array, Pose, canonical

MAX_CHOICES = 5
MAX_TRIED_GRASPS = 60
MAX_TRIED_RELEASES = 30
"""Only this many of the best grasps, and of the best placements, are tried with inverse kinematics."""
MAX_RELEASES_PER_GRASP = 6
MAX_RESTS_PER_GRASP = 50
MIN_SCORE_SHARE = 0.4
"""A grasp is offered only if it has this share of the best one's score."""
DISTINCT_DISTANCE = 0.015
DISTINCT_ANGLE = 0.5
"""Two placements count as one if the hand's poses are within that distance and this many radians of each other."""


@dataclass(frozen=True, eq=False)
class Grasp(Result):
    """This is a pose of the hand at which closing the fingers pinches an object.

    Attributes:
        position: Where the point between the fingertips is to be.
        width: The object's width between the fingers.
        opening: How far the fingers may be open as they come in, without hitting anything.
        score: The grasp's quality, from 0 to 1.
        approach: The unit direction in which the hand points, and comes in.
    """

    position: Array
    quaternion: Array
    width: float
    opening: float
    score: float
    approach: Array = field(repr=False)


@dataclass(frozen=True, eq=False)
class Placement(Result):
    """This is a pose of the hand at which opening the fingers leaves what they hold standing.

    Attributes:
        opening: How far the fingers may open there, without hitting anything.
        drop: How far the object is above where it will stand.
        approach: The unit direction in which the hand points, and comes in.
    """

    position: Array
    quaternion: Array
    opening: float
    drop: float
    approach: Array = field(repr=False)


def choose_grasps(
    arm: Arm,
    points: Array,
    surfaces: Surfaces,
    approach: Array | None,
    fits_destination: Callable[[Pose, float], bool] | None = None,
) -> list[Grasp]:
    """Return the best grasps of an object's points, or raise a CallError that says why there is none.

    Args:
        approach: The unit direction in which the hand comes in, or None for any.
        fits_destination: If given, this says of a pose and a width whether the object can be set down so.
    """
    if arm.model.hand.gripper is None:
        raise InputError(f"arm {arm.index} has no gripper.")
    candidates, message = hand_grasps(points, surfaces, approach, arm.model.hand)
    if not candidates:
        raise CallError(message, "no_grasp")
    present = arm.state().pose
    chosen: list[Grasp] = []
    is_any_in_reach = False
    for candidate in candidates[:MAX_TRIED_GRASPS]:
        if len(chosen) == MAX_CHOICES or (chosen and candidate.score < MIN_SCORE_SHARE * chosen[0].score):
            break
        for pose in reachable_poses(arm, sorted(candidate.poses, key=present.angle), surfaces):
            is_any_in_reach = True
            if fits_destination is None or fits_destination(pose, candidate.width):
                measures = (candidate.width, candidate.opening, candidate.score)
                chosen.append(Grasp(pose.position, canonical(pose.quaternion), *measures, pose.rotation[:, 2]))
                break
    if chosen:
        return chosen
    if is_any_in_reach:
        raise CallError('with none of them does it fit at the target. Try approach="any", or look there', "no_grasp")
    raise CallError("all are out of reach, or would make the robot touch something", "out_of_reach")


class Destination:
    """This says whether an object that still stands somewhere could be set down at a target with a given grasp."""

    def __init__(self, arm: Arm, scene: SeenScene, points: Array, target: Array) -> None:
        self._arm = arm
        # The points may be those of a handle, and it is the whole object that has to fit.
        seen, guessed = scene.object_around(points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()])
        self._points = np.concatenate([points, seen, guessed])
        self._surfaces = without_object(scene.surfaces(), self._points)
        self._rests = find_rests(self._points, points.mean(axis=0), target, None, self._surfaces)[:MAX_RESTS_PER_GRASP]

    def fits(self, grasp: Pose, width: float) -> bool:
        """Return whether the arm can set the object down if it takes hold at this pose, where it is `width` wide."""
        load = Load.of(self._points, self._points[:0], grasp)
        releases = release_poses(self._rests, load, width, self._arm.model.hand, self._surfaces)
        return any(_reachable(self._arm, releases[:MAX_RELEASES_PER_GRASP], self._surfaces))


def choose_placements(arm: Arm, load: Load, target: Array, near: Array | None, surfaces: Surfaces) -> list[Placement]:
    """Return the best placements of what an arm holds, or raise a CallError that says why there is none."""
    try:
        return _placements(arm, load, target, near, surfaces)
    except CallError:
        if load.level_at.angle(load.taken_at) < NOTABLE_TILT:
            raise
    # Tilting the hand would set the object down level, but there is no room for that. It rights itself when let go.
    return _placements(arm, replace(load, level_at=load.taken_at), target, near, surfaces)


def _placements(arm: Arm, load: Load, target: Array, near: Array | None, surfaces: Surfaces) -> list[Placement]:
    state = arm.state()
    assert state.gripper is not None
    rests = find_rests(load.level_at.apply(load.points), state.pose.position, target, near, surfaces)
    if not rests:
        raise CallError("no level place that was seen there has room for what is held", "no_placement")
    hand = arm.model.hand
    releases = release_poses(rests, load, state.gripper.width, hand, surfaces)
    if not releases:
        advice = 'Put it down, and take one of grasps(points, approach="any", target=...)'
        raise CallError(f"it fits there, but the hand does not. {advice}", "no_placement")
    opening = release_opening(state.gripper.width, hand)
    placements = [
        Placement(each.pose.position, canonical(each.pose.quaternion), opening, each.drop, each.pose.rotation[:, 2])
        for each in itertools.islice(_reachable(arm, releases, surfaces), MAX_CHOICES)
    ]
    if not placements:
        raise CallError("all are out of reach, or would make the robot touch something", "out_of_reach")
    return placements


def _reachable(arm: Arm, releases: Sequence[Release], surfaces: Surfaces) -> Iterator[Release]:
    """Yield those of the releases that the arm can reach, leaving out any that is much like an earlier one."""
    tried: list[Pose] = []
    for release in releases:
        pose = release.pose
        if any(pose.distance(other) < DISTINCT_DISTANCE and pose.angle(other) < DISTINCT_ANGLE for other in tried):
            continue
        tried.append(pose)
        if any(reachable_poses(arm, [pose], surfaces)):
            yield release
        if len(tried) == MAX_TRIED_RELEASES:
            return
