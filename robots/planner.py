"""From a path to a trajectory, checked whole for workspace, reach, joint limits and self-collision."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.kinematics import Kinematics
from capgym.robots.paths import TURN_RADIUS, Path, line
from capgym.robots.pose import Array, Pose, norm
from capgym.robots.robot import Status, Trajectory
from capgym.robots.time_parameterization import time_path

KNOT_SPACING = 0.03
"""Metres between solutions of the inverse kinematics. The curve between them strays under 0.5 mm."""
MAX_JOINT_STEP = 0.2
"""Radians between knots. A longer step is halved, since it may hide a swing or a collision."""
MIN_SPACING = 0.001
"""Metres. Where even this step needs a joint to jump, the path crosses a singularity."""
RELAXING_DISTANCE = 0.3
"""Metres of travel over which spare joints return most of the way to their home angles."""
JOINT_KNOT_SPACING = 0.05
LONG_WAY_FROM = math.radians(60)
MAX_DURATION = 300.0
"""Seconds that one trajectory may last, which bounds its memory."""
MAX_LENGTH = 30.0
"""Metres of path, which bounds the time spent planning it."""
SPEED_SHARE = 0.95
"""Of the rig's top speed. Between two knots the hand may be a little faster than on average."""
FENCE_MARGIN = 0.002
"""Metres kept from the fence, so that an arm which ends a little off is still inside."""


@dataclass(frozen=True)
class Refusal:
    status: Status
    reason: str


@dataclass(frozen=True)
class MotionPlan:
    """A trajectory, or a refusal, or (for a probe) the part that can be done and why the rest cannot."""

    trajectory: Trajectory | None
    refusal: Refusal | None = None


def plan_paths(
    kinematics: Kinematics, start: Array, paths: Mapping[int, Path], speed: float, *, partial: bool = False
) -> MotionPlan:
    """Take each arm along its path, all starting and ending together."""
    length, speed = max(path.length for path in paths.values()), min(speed, SPEED_SHARE * kinematics.rig.max_speed)
    checks = _Checks(kinematics, start, tuple(paths))
    if not partial:
        ends = (checks.workspace(arm, path.at(1.0).position) for arm, path in paths.items())
        if refusal := next(filter(None, ends), None) or _too_long(length, speed):
            return MotionPlan(None, refusal)

    fractions, targets, knots, refusal = _solve_along(checks, start, paths, length)
    refusal = _too_long(fractions[-1] * length, speed) or refusal
    if refusal and (not partial or len(knots) == 1 or refusal.status == "timeout"):
        return MotionPlan(None, refusal)
    stops = {stop for path in paths.values() for stop in path.stops}
    cuts = [0, *(index for index, fraction in enumerate(fractions[:-1]) if fraction in stops), len(knots) - 1]
    distances, joints = np.array(fractions) * length, np.array(knots)
    heights = np.min([_tip_heights(kinematics, arm, [each[arm] for each in targets]) for arm in paths], axis=0)
    spans = [slice(first, last + 1) for first, last in itertools.pairwise(cuts)]
    pieces = [time_path(kinematics.rig, distances[span], joints[span], heights[span], speed) for span in spans]
    return MotionPlan(Trajectory(tuple(paths), np.concatenate(pieces)), refusal)


def plan_lines(kinematics: Kinematics, start: Array, ends: Mapping[int, tuple[Pose, Pose]], speed: float) -> MotionPlan:
    """Take each arm straight from one pose to another. A large turn that meets a limit goes the other way round."""
    short = {arm: line(*poses) for arm, poses in ends.items()}
    plan = plan_paths(kinematics, start, short, speed)
    turning = {arm: line(*poses, long_way=True) for arm, poses in ends.items() if Pose.angle(*poses) > LONG_WAY_FROM}
    options = [{arm: path} for arm, path in turning.items()] + ([turning] if len(turning) > 1 else [])
    for option in options if plan.refusal and plan.refusal.status == "unreachable" else []:
        if not (other := plan_paths(kinematics, start, short | option, speed)).refusal:
            return other
    return plan


def plan_joints(kinematics: Kinematics, start: Array, arm: int, target: Array, speed: float) -> MotionPlan:
    """Take one arm straight through joint space, with its hand no faster than `speed`."""
    own, speed = kinematics.rig.joint_slices[arm], min(speed, SPEED_SHARE * kinematics.rig.max_speed)
    for number, (angle, low, high) in enumerate(zip(target, *kinematics.rig.joint_limits[:, own], strict=True), 1):
        if not low <= angle <= high:
            reason = f"joints: joint {number} turns from {low:g} to {high:g} rad, not to {angle:g}"
            return MotionPlan(None, Refusal("unreachable", reason))
    end = start.copy()
    end[own] = target
    knots = np.linspace(start, end, math.ceil(abs(end - start).max() / JOINT_KNOT_SPACING) + 2)
    checks = _Checks(kinematics, start, (arm,))
    poses = [kinematics.pose(arm, joints) for joints in knots]
    for joints, pose in zip(knots[1:], poses[1:], strict=True):
        if refusal := checks.workspace(arm, pose.position) or checks.collision(joints):
            return MotionPlan(None, refusal)
    # The last term gives a length to a swing of the elbow that leaves the hand where it is.
    least = norm(knots[1] - knots[0]) * TURN_RADIUS / 2
    steps = [max(a.distance(b), a.angle(b) * TURN_RADIUS, least) for a, b in itertools.pairwise(poses)]
    distances = np.linspace(0, max(steps) * len(steps), len(knots))
    if refusal := _too_long(float(distances[-1]), speed):
        return MotionPlan(None, refusal)
    heights = _tip_heights(kinematics, arm, poses)
    return MotionPlan(Trajectory((arm,), time_path(kinematics.rig, distances, knots, heights, speed)))


def _tip_heights(kinematics: Kinematics, arm: int, poses: list[Pose]) -> Array:
    table, gripper = kinematics.rig.workspace.table, kinematics.rig.arms[arm].model.hand.gripper
    if table is None:
        return np.ones(len(poses))
    touching = table + (gripper.tip_reach if gripper else 0.0)
    return np.array([pose.position[2] - touching for pose in poses])


def _too_long(length: float, speed: float) -> Refusal | None:
    if length > MAX_LENGTH:
        return Refusal("timeout", f"the path is {length:.3g} m long, and the limit is {MAX_LENGTH:g} m")
    if length / speed > MAX_DURATION:
        return Refusal("timeout", f"at this speed it takes {length / speed:.0f} s; the limit is {MAX_DURATION:g} s")
    return None


def _place(position: Array) -> str:
    return "[" + ", ".join(f"{round(value, 3) + 0.0:g}" for value in position.tolist()) + "]"


class _Checks:
    """An arm that starts in breach of a rule may still move, so long as the breach gets no worse."""

    def __init__(self, kinematics: Kinematics, start: Array, arms: tuple[int, ...]) -> None:
        self.kinematics = kinematics
        self._workspace = kinematics.rig.workspace
        self._excess = {arm: self._workspace.excess(kinematics.pose(arm, start).position) for arm in arms}
        collision = kinematics.collision(start)
        self._gap = collision[0] if collision else math.inf
        self._fence = WorkspaceCollisionChecker(kinematics.rig, FENCE_MARGIN) if self._workspace.is_fenced else None
        if self._fence:
            self._fence.begin(start, kinematics.widths)

    def workspace(self, arm: int, position: Array) -> Refusal | None:
        if self._workspace.excess(position) <= self._excess[arm] + 1e-9:
            return None
        reason = f"position {_place(position)} is outside the workspace ({self._workspace}, in metres)"
        return Refusal("out_of_bounds", reason)

    def collision(self, joints: Array) -> Refusal | None:
        collision = self.kinematics.collision(joints)
        if collision is not None and collision[0] < self._gap - 1e-4:
            return Refusal("unreachable", f"{collision[1]} would collide")
        breach = self._fence and self._fence.breach(joints, slack=1e-4)
        return Refusal("out_of_bounds", breach) if breach else None

    def step(self, targets: Mapping[int, Pose], last: Array, change: Array, distance: float) -> Array | Refusal:
        """The joints that bring every arm `distance` on to its target, near to `last + change`."""
        joints = last
        for arm, target in targets.items():
            if refusal := self.workspace(arm, target.position):
                return refusal
            guess = self.kinematics.predict(arm, joints, change, distance / RELAXING_DISTANCE)
            solved = self.kinematics.solve(arm, target, guess)
            if solved is None or abs(solved - last).max() > MAX_JOINT_STEP:
                stuck = self.kinematics.at_limit(arm, last, within=0.02)
                cause = f"joint {stuck[0]} meets its limit" if stuck else "the arm runs out of reach"
                who = f"for arm {arm}, " if len(targets) > 1 else ""
                where = (
                    f"at position {_place(target.position)}, pointing along {_place(target.rotation[:, 2].round(2))}"
                )
                return Refusal("unreachable", f"{who}{cause} {where}. Try another position or orientation")
            joints = solved
        return self.collision(joints) or joints


def _solve_along(
    checks: _Checks, start: Array, paths: Mapping[int, Path], length: float
) -> tuple[list[float], list[dict[int, Pose]], list[Array], Refusal | None]:
    """Fractions of the way with the poses and joints at each, as far as the arms can go, and what stopped them."""
    marks = sorted({0.0, 1.0, *(knot for path in paths.values() for knot in path.knots)})
    pending: list[float] = []
    for first, last in itertools.pairwise(marks):
        count = max(math.ceil(min((last - first) * length, MAX_LENGTH) / KNOT_SPACING), 1 if len(marks) > 2 else 2)
        pending += [first + (last - first) * step / count for step in range(1, count)] + [last]
    pending.reverse()

    fractions, knots, slope = [0.0], [start], np.zeros_like(start)
    poses = [{arm: path.at(0.0) for arm, path in paths.items()}]
    while pending:
        step = pending[-1] - fractions[-1]
        targets = {arm: path.at(pending[-1]) for arm, path in paths.items()}
        result = checks.step(targets, knots[-1], slope * step, step * length)
        if not isinstance(result, Refusal):
            slope = (result - knots[-1]) / step
            fractions.append(pending.pop())
            poses.append(targets)
            knots.append(result)
        elif step * length > MIN_SPACING:
            pending.append(fractions[-1] + step / 2)
        else:
            return fractions, poses, knots, result
    return fractions, poses, knots, None
