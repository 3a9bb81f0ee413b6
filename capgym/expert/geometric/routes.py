"""Ways for the hand, in straight lines, that the primitives will accept and on which nothing is in the way."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capgym.expert.geometric.rests import UP
from capgym.expert.geometric.rough import Turn, plus, vector, whole_centimetres
from capgym.expert.geometric.trial import Trial
from capgym.primitives.arm import DEFAULT_SPEED
from capgym.robots.kinematics import Kinematics
from capgym.robots.paths import Path, line
from capgym.robots.planner import MotionPlan, plan_joints, plan_lines, plan_paths
from capgym.robots.pose import Array, Pose, floats, unit
from capgym.robots.rig import Rig

COMPASS = floats([(np.cos(angle), np.sin(angle), 0) for angle in np.arange(8) * np.pi / 4])
IN_TRANSIT, CLOSE_UP, GRAZING = 0.007, 0.001, -0.002
"""The least gaps, in metres: on the way; at either end; and for a carried thing as it leaves or meets its support."""
SPARE_REACH = 0.008
STRIDE = 0.02
SAMPLED_TICKS = 8
RISES = (0.0, 0.08, 0.16, 0.26)
TILT_COST, TURN_COST, INWARD_COST = 0.45, 0.12, 0.6


@dataclass(frozen=True, eq=False)
class Load:
    """How the hand is, on a way."""

    width: float
    held: Pose | None = None
    """The subject's pose in the hand."""
    left: Pose | None = None
    """Or where the subject lies, as one more obstacle."""


@dataclass(frozen=True, eq=False)
class Route:
    rise: float
    stops: list[Array]
    """Offsets from the target, which is the last."""
    joints: Array

    def code(self, target: str, turn: Turn) -> str:
        """A condition, so that nothing follows a motion that went wrong."""
        moves = [f"move_by({vector(UP * self.rise)})"] * bool(self.rise)
        moves += [f"move_to({target}{plus(stop)}{'' if n else f', {turn.code}'})" for n, stop in enumerate(self.stops)]
        return " and ".join(moves)


class Router:
    def __init__(self, rig: Rig, trial: Trial) -> None:
        self._rig, self._trial, self.kinematics = rig, trial, Kinematics(rig)
        self._home = self.kinematics.pose(0, rig.home).rotation

    def awkwardness(self, positions: Array, rotations: Array) -> Array:
        """A cost for each pose of the hand, which is best pointing down, and worst pointing at the base."""
        forward = rotations[..., 2]
        outwards = positions[..., :2] / np.linalg.norm(positions[..., :2], axis=-1, keepdims=True)
        inward = np.maximum(-(forward[..., :2] * outwards).sum(axis=-1), 0)
        turn = np.arccos((((rotations * self._home).sum(axis=(-1, -2)) - 1) / 2).clip(-1, 1))
        cost = TILT_COST * np.arccos((-forward[..., 2]).clip(-1, 1)) + TURN_COST * turn + INWARD_COST * inward
        return np.where(forward[..., 2] < 0.15, cost, np.inf)

    def is_free(self, hand: Pose, load: Load, gap: float = CLOSE_UP) -> bool:
        """For the hand alone, which is quick."""
        trial, carrying = self._trial, GRAZING if gap <= CLOSE_UP else gap
        return (
            trial.hand_to_scene(hand, load.width) >= gap
            and (not load.left or trial.hand_to_subject(hand, load.width, load.left) >= min(gap, 0.002) - 0.001)
            and (not load.held or trial.subject_to_scene(hand @ load.held) >= carrying)
        )

    def is_open(self, path: Path, load: Load, gap: float = CLOSE_UP) -> bool:
        count = int(path.length / STRIDE) + 1
        return all(self.is_free(path.at(step / count), load, gap) for step in range(1, count + 1))

    def can_reach(self, hand: Pose, width: float) -> bool:
        """A quick test that spares the search for a route."""
        home = self._rig.home
        start, joints = self.kinematics.pose(0, home), home
        hand = hand.shifted(unit(hand.position) * SPARE_REACH)
        for share in (0.35, 0.7, 1.0):
            if (solved := self.kinematics.solve(0, line(start, hand).at(share), joints, 12)) is None:
                return False
            joints = solved
        return self._trial.arm_to_scene(joints, width) > -0.008 - SPARE_REACH

    def go(self, joints: Array, to: Pose | Path, load: Load, gap: float = CLOSE_UP) -> Array | None:
        """The joints at the end, or None if the way is barred."""
        self.kinematics.set_widths([load.width])
        if isinstance(to, Path):
            return self._check(plan_paths(self.kinematics, joints, {0: to}, DEFAULT_SPEED), load, gap)
        ends = {0: (self.kinematics.pose(0, joints), to)}
        end = self._check(plan_lines(self.kinematics, joints, ends, DEFAULT_SPEED), load, gap)
        # The code will aim a few millimetres off, which must still be in reach.
        beyond = to.shifted(unit(to.position) * SPARE_REACH)
        return None if end is None or self.kinematics.solve(0, beyond, end) is None else end

    def through(self, joints: Array, poses: Sequence[Pose], load: Load, gaps: Sequence[float] = ()) -> Array | None:
        there: Array | None = joints
        for pose, gap in zip(poses, gaps or [CLOSE_UP] * len(poses), strict=True):
            there = None if there is None else self.go(there, pose, load, gap)
        return there

    def route(self, joints: Array, target: Pose, entry: Array, load: Load) -> Route | None:
        """It comes to the target from `entry`, an offset."""
        start, gate = self.kinematics.pose(0, joints), target.shifted(entry)
        rises = sorted({*RISES, max(round(float(gate.position[2] - start.position[2]), 2), 0.0)})
        for rise, by_level in [(0.0, False), *((rise, True) for rise in rises)]:
            above = whole_centimetres(UP * max(start.position[2] + rise - gate.position[2], 0))
            above = above if above[2] > 0.01 else UP * 0
            if by_level and not rise and not above.any():
                continue
            stops = [*[entry + above] * bool(by_level and above.any()), entry, UP * 0]
            poses = [*[start.shifted(UP * rise)] * bool(rise), *map(target.shifted, stops)]
            gaps = [*[CLOSE_UP] * bool(rise), *[IN_TRANSIT] * (len(stops) - 1), CLOSE_UP]
            legs = zip(itertools.pairwise([start, *poses]), gaps, strict=True)
            if not all(self.is_open(line(*ends), load, gap) for ends, gap in legs):
                continue
            if (there := self.through(joints, poses, load, gaps)) is not None:
                return Route(rise, stops, there)
            if rise:
                break
        return None

    def way_in(self, target: Pose, entries: Sequence[Array], load: Load) -> Array | None:
        """The first of the offsets from which the hand has a straight way to the target."""
        for entry in map(whole_centimetres, entries):
            gate = target.shifted(entry)
            if self.is_free(gate, load, IN_TRANSIT) and self.is_open(line(gate, target), load):
                return entry
        return None

    def way_home(self, joints: Array, exits: Sequence[Array], load: Load) -> list[str] | None:
        """Lines of code. Where no swing home is free, the hand only gets clear."""
        here, fallback = self.kinematics.pose(0, joints), None
        for offset in map(whole_centimetres, exits):
            if not self.is_open(line(here, here.shifted(offset)), load, GRAZING):
                continue
            there, lines, step = joints, list[str](), offset
            for _ in RISES:
                if (moved := self.go(there, self.kinematics.pose(0, there).shifted(step), load, GRAZING)) is None:
                    break
                there, lines, step = moved, [*lines, f"move_by({vector(step)})"], UP * 0.1
                fallback = fallback or lines
                if (
                    self._check(plan_joints(self.kinematics, there, 0, self._rig.home, DEFAULT_SPEED), load, 0.003)
                    is not None
                ):
                    return [*lines, "home()"]
        return fallback

    def _check(self, plan: MotionPlan, load: Load, gap: float) -> Array | None:
        if plan.trajectory is None:
            return None
        rows, trial, carrying = plan.trajectory.joints, self._trial, GRAZING if gap <= CLOSE_UP else gap / 2
        for joints in rows[:SAMPLED_TICKS:-SAMPLED_TICKS]:
            if (
                trial.arm_to_scene(joints, load.width) < min(gap, gap / 2)
                or (load.left and trial.arm_to_subject(joints, load.width, load.left) < min(gap, 0) - 0.001)
                or (load.held and trial.subject_to_scene(self.kinematics.pose(0, joints) @ load.held) < carrying)
            ):
                return None
        end: Array = rows[-1]
        return end
