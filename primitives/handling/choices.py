"""This module chooses, among the grasps and the placements at which a hand has room, those that its arm can reach.

Every set of primitives picks and places by these choices. Lengths are in metres in the base frame, and quaternions are
(w, x, y, z). A message is for the policy, which is usually a language model.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from capgym.errors import InputError
from capgym.primitives.arm import NOTABLE_TILT, Arm
from capgym.primitives.avoidance import reachable_poses
from capgym.primitives.handling.grasp_search import HAND_REACH, hand_grasps
from capgym.primitives.handling.rests import Aim, Release, find_rests, release_opening, release_poses
from capgym.primitives.reasons import CallError
from capgym.primitives.results import Result
from capgym.primitives.scene.loads import Load, without_object
from capgym.primitives.scene.seen_scene import SeenScene
from capgym.primitives.scene.surfaces import Surfaces
from capgym.robots.pose import Array, Pose, canonical, floats, norm

MAX_CHOICES = 5
MAX_TRIED_GRASPS = 150
MAX_TRIED_RELEASES = 30
"""Only this many of the best grasps, and of the best placements, are tried with inverse kinematics."""
MAX_TRIED_FITS = 48
MAX_RELEASES_PER_GRASP = 6
"""That many grasps are tried at a destination, each with up to this many placements."""
STEEPNESS_COST = 0.7
"""For a cavity, a grasp from straight above is tried as late as if it lacked this share of its score."""
FREE_COST = 0.01
HALVING_COST = 0.02
"""A grasp's score is halved if its placement costs the sum of these more than the object's best rest does."""
GOOD_ENOUGH_SHARE = 0.8
MIN_SCORE_SHARE = 0.4
"""A grasp is offered only if it has the second share of the best one's score. The search ends once
there are enough with the first share of the next candidate's."""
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
    arm: Arm, points: Array, surfaces: Surfaces, approach: Array | None, destination: "Destination | None" = None
) -> list[Grasp]:
    """Return the best grasps of an object's points, or raise a CallError that says why there is none.

    Args:
        approach: The unit direction in which the hand comes in, or None for any.
        destination: If given, only grasps with which the object can be set down there are returned.
    """
    if arm.model.hand.gripper is None:
        raise InputError(f"arm {arm.index} has no gripper.")
    candidates, message = hand_grasps(points, surfaces, approach, arm.model.hand)
    if not candidates:
        raise CallError(message, "no_grasp")
    if destination and destination.is_roofed:
        candidates.sort(key=lambda each: -each.score * (1 + STEEPNESS_COST * each.poses[0].rotation[2, 2]))
    present = arm.state().pose
    chosen: list[Grasp] = []
    tries = 0
    for candidate in candidates[:MAX_TRIED_GRASPS]:
        if tries >= MAX_TRIED_FITS or _are_enough(chosen, candidate.score):
            break
        for pose in reachable_poses(arm, sorted(candidate.poses, key=present.angle), surfaces):
            tries += 1
            score = candidate.score * (destination.suitability(pose, candidate.width) if destination else 1.0)
            if score:
                measures = (candidate.width, candidate.opening, score)
                chosen.append(Grasp(pose.position, canonical(pose.quaternion), *measures, pose.rotation[:, 2]))
                break
    if chosen:
        return sorted(chosen, key=lambda grasp: -grasp.score)[:MAX_CHOICES]
    if tries:
        raise CallError('with none of them does it fit at the target. Try approach="any", or look there', "no_grasp")
    raise CallError("all are out of reach, or would make the robot touch something", "out_of_reach")


def _are_enough(chosen: Sequence[Grasp], next_score: float) -> bool:
    """Return whether no further candidate, whose score can be at most this, is worth trying."""
    better = [grasp.score for grasp in chosen if grasp.score >= next_score * GOOD_ENOUGH_SHARE]
    return len(better) >= MAX_CHOICES or any(next_score < MIN_SCORE_SHARE * score for score in better)


class Destination:
    """This says whether an object that still stands somewhere could be set down at a target with a given grasp."""

    def __init__(self, arm: Arm, scene: SeenScene, points: Array, aim: Aim) -> None:
        self._arm = arm
        # The points may be those of a handle, and it is the whole object that has to fit.
        seen, guessed = scene.object_around(points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()])
        self._points = np.concatenate([points, seen, guessed])
        self._surfaces = without_object(scene.surfaces(), self._points)
        self._rests = find_rests(self._points, points.mean(axis=0), aim, self._surfaces)
        if not self._rests:
            raise CallError(f"no level place that was seen at the target has room for it{_advice(aim)}", "no_grasp")
        centres = floats([rest.motion.apply(self._points.mean(axis=0)) for rest in self._rests])
        reach = HAND_REACH + norm(np.ptp(self._points, axis=0)) / 2
        self._nearby = self._surfaces.within(centres.min(axis=0) - reach, centres.max(axis=0) + reach)

    @property
    def is_roofed(self) -> bool:
        """Return whether the target is a cavity that is entered from the side."""
        return self._rests[0].is_roofed

    def suitability(self, grasp: Pose, width: float) -> float:
        """Return how well the object can be set down if it is taken at this pose, where it is `width` wide.

        That is 1 if it can go to its best rest, less if it has to stay off that, and 0 if it cannot be set down.
        """
        load = Load.of(self._points, self._points[:0], grasp)
        releases = release_poses(self._rests, load, width, self._arm.model.hand, self._nearby)
        best = next(_reachable(self._arm, releases, self._surfaces, MAX_RELEASES_PER_GRASP), None)
        if best is None:
            return 0.0
        return 1 / (1 + max(best.cost - self._rests[0].cost - FREE_COST, 0) / HALVING_COST)


def choose_placements(arm: Arm, load: Load, aim: Aim, surfaces: Surfaces) -> list[Placement]:
    """Return the best placements of what an arm holds, or raise a CallError that says why there is none."""
    try:
        return _placements(arm, load, aim, surfaces)
    except CallError:
        if load.level_at.angle(load.taken_at) < NOTABLE_TILT:
            raise
    # Tilting the hand would set the object down level, but there is no room for that. It rights itself when let go.
    return _placements(arm, replace(load, level_at=load.taken_at), aim, surfaces)


def _placements(arm: Arm, load: Load, aim: Aim, surfaces: Surfaces) -> list[Placement]:
    state = arm.state()
    assert state.gripper is not None
    rests = find_rests(load.level_at.apply(load.points), state.pose.position, aim, surfaces)
    if not rests:
        raise CallError(f"no level place that was seen there has room for it{_advice(aim)}", "no_placement")
    hand = arm.model.hand
    releases = release_poses(rests, load, state.gripper.width, hand, surfaces)
    if not releases:
        advice = 'Put it down, and take one of grasps(points, approach="any", target=...)'
        raise CallError(f"it fits there, but the hand does not. {advice}", "no_placement")
    opening = release_opening(state.gripper.width, hand)
    placements = [
        Placement(each.pose.position, canonical(each.pose.quaternion), opening, each.drop, each.pose.rotation[:, 2])
        for each in itertools.islice(_reachable(arm, releases, surfaces, MAX_TRIED_RELEASES), MAX_CHOICES)
    ]
    if not placements:
        raise CallError("all are out of reach, or would make the robot touch something", "out_of_reach")
    return placements


def _advice(aim: Aim) -> str:
    return ". Look there from close by" + ("" if aim.is_lying else ", or try lying=True")


def _reachable(arm: Arm, releases: Sequence[Release], surfaces: Surfaces, max_tries: int) -> Iterator[Release]:
    """Yield those of the releases that the arm can reach, leaving out any that is much like an earlier one."""
    tried: list[Pose] = []
    for release in releases:
        pose = release.pose
        if any(pose.distance(other) < DISTINCT_DISTANCE and pose.angle(other) < DISTINCT_ANGLE for other in tried):
            continue
        tried.append(pose)
        if any(reachable_poses(arm, [pose], surfaces)):
            yield release
        if len(tried) == max_tries:
            return
