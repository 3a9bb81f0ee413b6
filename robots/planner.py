"""This module turns a Cartesian path, or a goal in joint space, into a timed trajectory.

It does not search for a route round obstacles. It samples the path that it is given, solves inverse kinematics at each
sample, and times the joint configurations that result, which are called knots. Every knot is checked for the
workspace's bounds, the arm's reach, joint limits and collisions before anything moves. A motion that fails a check is
refused, with a reason that the policy (the language model that controls the robot) can read.

A rig is a setup of one or more arms, and an arm's tool is the frame between its fingertips. In every function, `start`
holds the angles of all the rig's joints, and `speed` is the hand's top speed in m/s. Collisions are those of the arms
with themselves, the table and keep-out boxes, with the grippers as open as `kinematics` has them. A scene's objects are
unknown here.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from capgym.robots.kinematics import Kinematics
from capgym.robots.motion_checker import (
    MotionChecker,
    Refusal,
    format_vector,
)
from capgym.robots.paths import TURN_RADIUS, Path, line
from capgym.robots.pose import Array, Pose, norm
from capgym.robots.rig import Rig
from capgym.robots.robot import Trajectory
from capgym.robots.time_parameterization import time_parameterize

KNOT_SPACING = 0.03
"""Inverse kinematics is solved at least every this many metres. The curve between the knots strays under 0.5 mm."""
MAX_JOINT_STEP = 0.2
"""A step in which a joint moves by more radians than this is halved, since it may hide a swing or a collision."""
MIN_KNOT_SPACING = 0.001
"""No step is halved below this many metres. If a joint still has to jump, the path crosses a singularity."""
RELAXING_DISTANCE = 0.3
"""Redundant joints return most of the distance to their home angles over this many metres of travel."""
JOINT_KNOT_SPACING = 0.05
"""A motion through joint space is checked at least every this many radians."""
MIN_REVERSIBLE_ROTATION = math.radians(60)
"""A rotation larger than this that cannot be made is tried in the opposite direction too."""
MAX_DURATION = 300.0
"""One trajectory may last this many seconds, which bounds its memory."""
MAX_LENGTH = 30.0
"""One path may be this many metres long, which bounds the time that is spent planning it."""
SPEED_SHARE = 0.95
"""Plans use this share of the rig's top speed, since between two knots the hand may be a little faster than average."""
NEAR_LIMIT = 0.02
"""A joint that is within this many radians of its limit is named as the reason why a pose cannot be reached."""


@dataclass(frozen=True)
class MotionPlan:
    """This is the result of planning, which is a trajectory or a refusal.

    A partial plan may have both: the part that can be done, and why the rest cannot. It serves a motion that is meant
    to end on contact, and so may never need the rest.
    """

    trajectory: Trajectory | None
    refusal: Refusal | None = None


def plan_paths(
    kinematics: Kinematics, start: Array, paths: Mapping[int, Path], speed: float, *, partial: bool = False
) -> MotionPlan:
    """Plan to take each arm along its path, with all arms starting and ending together.

    Args:
        paths: The path for each arm that moves, by the arm's index. It must begin at that arm's pose at `start`.
        partial: Whether to plan as far as is possible, instead of refusing a path that cannot be finished. It is still
            refused if not even one step is possible, or if the possible part is too long or too slow.
    """
    length = max(path.length for path in paths.values())
    speed = min(speed, SPEED_SHARE * kinematics.rig.max_speed)
    checker = MotionChecker(kinematics, start, tuple(paths))
    if not partial:
        refusal = checker.check_path_ends(paths) or _check_length(length, speed)
        if refusal:
            return MotionPlan(None, refusal)

    solved = _solve_paths(checker, start, paths, length)
    refusal = _check_length(solved.fractions[-1] * length, speed) or solved.refusal
    if refusal and (not partial or len(solved.knots) == 1 or refusal.status == "timeout"):
        return MotionPlan(None, refusal)
    return MotionPlan(_time_paths(kinematics.rig, paths, solved, length, speed), refusal)


def plan_lines(kinematics: Kinematics, start: Array, ends: Mapping[int, tuple[Pose, Pose]], speed: float) -> MotionPlan:
    """Plan to take each arm in a straight line between the two poses that `ends` has for it.

    If that is unreachable, for example because a joint meets its limit, large rotations are tried in the opposite
    direction: first for one arm at a time, and then for all of them.
    """
    direct_paths = {arm: line(*poses) for arm, poses in ends.items()}
    direct_plan = plan_paths(kinematics, start, direct_paths, speed)
    if not direct_plan.refusal or direct_plan.refusal.status != "unreachable":
        return direct_plan

    reversed_paths = {}
    for arm, (start_pose, end_pose) in ends.items():
        if start_pose.angle(end_pose) > MIN_REVERSIBLE_ROTATION:
            reversed_paths[arm] = line(start_pose, end_pose, long_way=True)
    alternatives = [{arm: path} for arm, path in reversed_paths.items()]
    if len(reversed_paths) > 1:
        alternatives.append(reversed_paths)
    for replacements in alternatives:
        plan = plan_paths(kinematics, start, direct_paths | replacements, speed)
        if not plan.refusal:
            return plan
    return direct_plan


def plan_joints(kinematics: Kinematics, start: Array, arm: int, target: Array, speed: float) -> MotionPlan:
    """Plan to take one arm in a straight line through joint space to `target`, which has only that arm's angles."""
    rig = kinematics.rig
    refusal = _check_joint_limits(rig, arm, target)
    if refusal:
        return MotionPlan(None, refusal)

    end = start.copy()
    end[rig.joint_slices[arm]] = target
    knot_count = math.ceil(abs(end - start).max() / JOINT_KNOT_SPACING) + 2
    return plan_knots(kinematics, arm, np.linspace(start, end, knot_count), speed)


def plan_knots(kinematics: Kinematics, arm: int, knots: Array, speed: float) -> MotionPlan:
    """Plan to take one arm through knots that lie close together, the first of which is where it is."""
    rig = kinematics.rig
    speed = min(speed, SPEED_SHARE * rig.max_speed)
    checker = MotionChecker(kinematics, knots[0], (arm,))
    poses = [kinematics.pose(arm, joints) for joints in knots]
    for joints, pose in zip(knots[1:], poses[1:], strict=True):
        refusal = checker.check_bounds(arm, pose.position) or checker.check_collisions(joints)
        if refusal:
            return MotionPlan(None, refusal)

    # This lower bound gives a length to a swing of the elbow that leaves the hand where it is.
    min_step_length = norm(knots[1] - knots[0]) * TURN_RADIUS / 2
    step_lengths = [
        max(before.distance(after), before.angle(after) * TURN_RADIUS, min_step_length)
        for before, after in itertools.pairwise(poses)
    ]
    # Every step is timed as if it were the longest, so that the hand is too fast in none of them.
    distances = np.linspace(0, max(step_lengths) * len(step_lengths), len(knots))
    refusal = _check_length(float(distances[-1]), speed)
    if refusal:
        return MotionPlan(None, refusal)
    heights = _fingertip_heights(rig, arm, poses)
    return MotionPlan(Trajectory((arm,), time_parameterize(rig, distances, knots, heights, speed)))


@dataclass(frozen=True)
class _SolvedPaths:
    """These are the samples of the paths that the arms can reach, from the start on.

    Attributes:
        fractions: How far along the paths each sample lies, from 0 to 1.
        poses: For each sample, the pose of each moving arm's tool.
        knots: For each sample, the angles of all the rig's joints.
        refusal: Why the arms can go no further, or None if the last sample is the end.
    """

    fractions: list[float]
    poses: list[dict[int, Pose]]
    knots: list[Array]
    refusal: Refusal | None


def _solve_paths(checker: MotionChecker, start: Array, paths: Mapping[int, Path], length: float) -> _SolvedPaths:
    """Solve inverse kinematics along the paths for as far as the arms can go, and halve each step that fails."""
    # This is a stack, with the next sample last.
    pending = _sample_fractions(paths, length)[::-1]
    fractions = [0.0]
    poses = [{arm: path.at(0.0) for arm, path in paths.items()}]
    knots = [start]
    joints_per_fraction = np.zeros_like(start)
    while pending:
        step = pending[-1] - fractions[-1]
        targets = {arm: path.at(pending[-1]) for arm, path in paths.items()}
        result = _solve_knot(checker, targets, knots[-1], joints_per_fraction * step, step * length)
        if not isinstance(result, Refusal):
            joints_per_fraction = (result - knots[-1]) / step
            fractions.append(pending.pop())
            poses.append(targets)
            knots.append(result)
        elif step * length > MIN_KNOT_SPACING:
            pending.append(fractions[-1] + step / 2)
        else:
            return _SolvedPaths(fractions, poses, knots, refusal=result)
    return _SolvedPaths(fractions, poses, knots, refusal=None)


def _sample_fractions(paths: Mapping[int, Path], length: float) -> list[float]:
    """Return the rising fractions, after 0, at which to solve the paths: their waypoints and even steps between."""
    waypoints = {0.0, 1.0}
    for path in paths.values():
        waypoints.update(path.waypoints)
    # A path with no waypoints between its ends is also sampled in its middle, however short it is.
    min_step_count = 1 if len(waypoints) > 2 else 2
    fractions: list[float] = []
    for first, last in itertools.pairwise(sorted(waypoints)):
        distance = min((last - first) * length, MAX_LENGTH)
        step_count = max(math.ceil(distance / KNOT_SPACING), min_step_count)
        fractions += [first + (last - first) * step / step_count for step in range(1, step_count)]
        fractions.append(last)
    return fractions


def _solve_knot(
    checker: MotionChecker, targets: Mapping[int, Pose], last_knot: Array, expected_change: Array, distance: float
) -> Array | Refusal:
    """Return joint angles near `last_knot + expected_change` that put each arm at its target, `distance` metres on."""
    kinematics = checker.kinematics
    joints = last_knot
    for arm, target in targets.items():
        refusal = checker.check_bounds(arm, target.position)
        if refusal:
            return refusal
        guess = kinematics.predict(arm, joints, expected_change, distance / RELAXING_DISTANCE)
        solution = kinematics.solve(arm, target, guess)
        if solution is None or abs(solution - last_knot).max() > MAX_JOINT_STEP:
            reason = _explain_unreachable(kinematics, arm, last_knot, target)
            if len(targets) > 1:
                reason = f"for arm {arm}, {reason}"
            return Refusal("unreachable", reason)
        joints = solution
    return checker.check_collisions(joints) or joints


def _explain_unreachable(kinematics: Kinematics, arm: int, joints: Array, target: Pose) -> str:
    """Tell the policy why an arm cannot go on from `joints` to `target`."""
    cause = "the arm runs out of reach"
    joints_at_limit = kinematics.at_limit(arm, joints, within=NEAR_LIMIT)
    if joints_at_limit:
        cause = f"joint {joints_at_limit[0]} meets its limit"
    position = format_vector(target.position)
    direction = format_vector(target.rotation[:, 2].round(2))
    return f"{cause} at position {position}, pointing along {direction}. Try another position or orientation"


def _time_paths(rig: Rig, paths: Mapping[int, Path], solved: _SolvedPaths, length: float, speed: float) -> Trajectory:
    """Time the solved samples, in sections that each run from rest to rest between the paths' stops."""
    stops: set[float] = set()
    heights_by_arm = []
    for arm, path in paths.items():
        stops.update(path.stops)
        heights_by_arm.append(_fingertip_heights(rig, arm, [poses[arm] for poses in solved.poses]))
    heights = np.min(heights_by_arm, axis=0)
    distances = np.array(solved.fractions) * length
    knots = np.array(solved.knots)

    slow_stretches = [path.slow_stretch for path in paths.values() if path.slow_stretch]
    stop_indices = [index for index, fraction in enumerate(solved.fractions[:-1]) if fraction in stops]
    sections = []
    for first, last in itertools.pairwise([0, *stop_indices, len(knots) - 1]):
        section = slice(first, last + 1)
        sections.append(
            time_parameterize(rig, distances[section], knots[section], heights[section], speed, slow_stretches)
        )
    return Trajectory(tuple(paths), np.concatenate(sections))


def _fingertip_heights(rig: Rig, arm: int, poses: list[Pose]) -> Array:
    """Return the metres between the table and the fingertips of a hand that points down, for each tool pose."""
    if rig.workspace.table is None:
        # With no known table, any height that is too great to slow the hand will do.
        return np.ones(len(poses))
    gripper = rig.arms[arm].model.hand.gripper
    tip_reach = gripper.tip_reach if gripper else 0.0
    touching_height = rig.workspace.table + tip_reach
    return np.array([pose.position[2] - touching_height for pose in poses])


def _check_joint_limits(rig: Rig, arm: int, target: Array) -> Refusal | None:
    """Refuse angles for one arm's joints if any is beyond its limits."""
    lows, highs = rig.joint_limits[:, rig.joint_slices[arm]]
    for number, (angle, low, high) in enumerate(zip(target, lows, highs, strict=True), 1):
        if not low <= angle <= high:
            reason = f"joints: joint {number} turns from {low:g} to {high:g} rad, not to {angle:g}"
            return Refusal("unreachable", reason)
    return None


def _check_length(length: float, speed: float) -> Refusal | None:
    """Refuse a path of this many metres if it is too long, or would take too long."""
    if length > MAX_LENGTH:
        return Refusal("timeout", f"the path is {length:.3g} m long, and the limit is {MAX_LENGTH:g} m")
    if length / speed > MAX_DURATION:
        return Refusal("timeout", f"at this speed it takes {length / speed:.0f} s; the limit is {MAX_DURATION:g} s")
    return None
