"""This module says which ways between two postures keep an arm, and what it holds, clear of obstacles.

A knot is a vector of the angles of all the rig's joints, and a way is an array of knots that lie close together.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capgym.robots.clearance import ClearanceChecker
from capgym.robots.motion_checker import MotionChecker
from capgym.robots.paths import line
from capgym.robots.pose import Array, Pose, floats, norm

KNOT_ANGLE = 0.02
"""A way has a knot every this many radians, as the norm over all joints. That is about a centimetre at the hand."""
LINE_STEP = 0.04
"""Along a straight stretch, inverse kinematics is solved every this many metres."""
MAX_LINE_JUMP = 0.5
"""A straight stretch cannot be followed if a joint has to move by more radians than this in one such step."""
SLACK = 0.001
"""A solid that is close to an obstacle at one end of the way may come this many metres closer."""
WIDENING = 0.25
"""Away from the ends, the margin that is asked for grows by this many metres for each metre."""
MAX_EXTRA_TILT = 0.5
"""What is held may tip by this many radians more than it does between the way's ends."""
ROUNDING_WIDTHS = (9, 3)
"""Corners are rounded by averaging over the first of these numbers of knots to each side that leaves the way free."""


@dataclass(frozen=True)
class Margins:
    """This says how far a way keeps from obstacles, in metres.

    Attributes:
        cruising: The margin in the middle of the way.
        close_zone: Within this distance of either end, the tool may pass as close as it has to be at that end.
        least: The margin there, unless the end itself is closer.
    """

    cruising: float
    close_zone: float
    least: float = 0.004


MARGINS = (Margins(0.025, 0.02), Margins(0.016, 0.12), Margins(0.005, 0.2), Margins(0.005, 0.2, least=0.0))
"""These are tried in turn, from the most careful. The last is for a mouth that only just admits what is held."""


class FreeSpace:
    """This judges the ways of one arm from a start to a goal. Near those ends, it asks for less of a margin.

    Attributes:
        end_poses: The tool's poses at the start and at the goal.
    """

    def __init__(self, checker: ClearanceChecker, start: Array, goal: Array) -> None:
        self.checker = checker
        self.kinematics = checker.kinematics
        self.arm = checker.arm
        self._limits = MotionChecker(self.kinematics, start, (self.arm,))
        self.start = start
        self.goal = goal
        self.end_poses = [self.kinematics.pose(self.arm, knot) for knot in (start, goal)]
        self._end_margins = checker.clearances(floats([start, goal]), MARGINS[0].least + SLACK) - SLACK

    def solve_lines(self, first_knot: Array, poses: Sequence[Pose]) -> list[Array] | None:
        """Return knots that take the tool straight from each pose to the next, or None if the arm cannot."""
        knots = [first_knot]
        for before, after in itertools.pairwise(poses):
            path = line(before, after)
            for fraction in np.linspace(0, 1, math.ceil(path.length / LINE_STEP) + 1)[1:].tolist():
                knot = self.kinematics.solve(self.arm, path.at(fraction), knots[-1])
                if knot is None or abs(knot - knots[-1]).max() > MAX_LINE_JUMP:
                    return None
                knots.append(knot)
        return knots

    def rank(self, way: Array) -> int:
        """Return the index of the first margins that a way keeps, or their number if it keeps none."""
        # Most ways that fail do so plainly, and a few of their knots show it.
        sparse = way[:: max(len(way) // 6, 1)]
        if not self._keep_margins(sparse, MARGINS[-1:]).all():
            return len(MARGINS)
        is_kept = self._keep_margins(way, MARGINS).all(axis=1)
        if not is_kept.any() or not all(map(self.is_allowed, way)):
            return len(MARGINS)
        return int(is_kept.argmax())

    def is_allowed(self, knot: Array) -> bool:
        """Return whether a knot is within the rig's own limits, and keeps what is held the right way up."""
        pose = self.kinematics.pose(self.arm, knot)
        if self.checker.load:
            # The last row of a rotation is the upward direction in the hand's frame.
            first, last = (end.rotation[2] for end in self.end_poses)
            detour = math.dist(first, pose.rotation[2]) + math.dist(pose.rotation[2], last) - math.dist(first, last)
            if detour > 2 * MAX_EXTRA_TILT:
                return False
        return not (self._limits.check_bounds(self.arm, pose.position) or self._limits.check_collisions(knot))

    def free_count(self, knots: Array, margins: Margins) -> int:
        """Return how many of the knots, from the first on, are free."""
        keeps_margins = self._keep_margins(knots, [margins])[0]
        for index, knot in enumerate(knots):
            if not keeps_margins[index] or not self.is_allowed(knot):
                return index
        return len(knots)

    def rounded(self, way: Array, margins: Margins) -> Array:
        """Return the way with its corners rounded, as widely as keeps it free."""
        for width in ROUNDING_WIDTHS:
            if len(way) <= 2 * width:
                continue
            # Mirroring the way through its ends keeps those, and the directions there, as they are.
            padded = np.pad(way, ((width, width), (0, 0)), mode="reflect", reflect_type="odd")
            rounded: Array = np.lib.stride_tricks.sliding_window_view(padded, 2 * width + 1, axis=0).mean(axis=2)
            rounded[[0, -1]] = way[[0, -1]]
            changed = rounded[abs(rounded - way).max(axis=1) > SLACK]
            if not len(changed) or self.free_count(changed, margins) == len(changed):
                return rounded
        return way

    def _keep_margins(self, knots: Array, choices: Sequence[Margins]) -> Array:
        """Return, with a row for each choice of margins, whether each knot keeps them."""
        clearances = self.checker.clearances(knots, max(margins.cruising for margins in choices))
        positions = floats([self.kinematics.pose(self.arm, knot).position for knot in knots])
        from_ends = floats([np.linalg.norm(positions - end.position, axis=1) for end in self.end_poses])
        rows = []
        for margins in choices:
            widening = WIDENING * (from_ends - margins.close_zone).clip(min=0)
            at_ends = self._end_margins.clip(max=margins.least)
            needed = (at_ends[:, None] + widening[..., None]).min(axis=0).clip(max=margins.cruising)
            rows.append((clearances >= needed).all(axis=1))
        return np.array(rows)


def densify(corners: Sequence[Array]) -> Array:
    """Return evenly spaced knots along the straight lines through joint space that join the corners."""
    lengths = [norm(after - before) for before, after in itertools.pairwise(corners)]
    distances = np.concatenate([[0.0], np.cumsum(lengths)])
    samples = np.linspace(0, distances[-1], math.ceil(distances[-1] / KNOT_ANGLE) + 2)
    return np.column_stack([np.interp(samples, distances, angles) for angles in floats(corners).T])
