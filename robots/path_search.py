"""This module searches for a way to a goal posture that keeps an arm, and what it holds, clear of obstacles.

It first tries the ways that a person would: straight there, or up, across and down, with the hand drawn back along its
own axis at either end. If none is free, it grows two random trees towards each other (RRT-Connect) and cuts the corners
of the way that they find. Every search is bounded by counts, so the same inputs and generator give the same way.

A knot is a vector of the angles of all the rig's joints, and a way is an array of knots that lie close together.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from capgym.robots.clearance import ClearanceChecker, level_way_out
from capgym.robots.motion_checker import MotionChecker
from capgym.robots.paths import line
from capgym.robots.pose import Array, Pose, floats, norm

KNOT_ANGLE = 0.02
"""A way has a knot every this many radians, as the norm over all joints. That is about a centimetre at the hand."""
LINE_STEP = 0.04
"""Along a straight stretch, inverse kinematics is solved every this many metres."""
MAX_LINE_JUMP = 0.5
"""A straight stretch cannot be followed if a joint has to move by more radians than this in one such step."""
RETREATS = (0.08, 0.16)
"""The hand leaves and arrives along its own axis over one of these distances, in metres."""
LEVEL_RETREATS = (0.14, 0.24)
"""It leaves and enters a cavity on the level, over one of these."""
RISES = (0.04, 0.12, 0.2, 0.3)
"""The hand crosses over at one of these heights above the higher end, in metres."""
SLACK = 0.001
"""A solid that is close to an obstacle at one end of the way may come this many metres closer."""
WIDENING = 0.25
"""Away from the ends, the margin that is asked for grows by this many metres for each metre."""
MAX_EXTRA_TILT = 0.5
"""What is held may tip by this many radians more than it does between the way's ends."""
MAX_SAMPLES = 150
"""The trees get this many samples for each set of margins."""
SHUT_IN_SAMPLES = 40
"""The search ends if a tree has not grown at all after this many."""
MAX_BRANCH_ANGLE = 1.2
"""A tree grows by at most this many radians towards one sample."""
SAMPLE_SPREAD = 0.12
"""The tool's position is sampled round the line between the ends, with this standard deviation in metres."""
SAMPLE_TURN = 0.4
"""An empty hand's orientation is sampled with this standard deviation, in radians."""
SHORTCUT_TRIES = 12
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
RANDOM_MARGINS = MARGINS[1:3]


class PathSearch:
    """This searches for ways between two postures of one arm."""

    def __init__(self, checker: ClearanceChecker, start: Array, goal: Array) -> None:
        self._checker = checker
        self._kinematics = checker.kinematics
        self._arm = checker.arm
        self._limits = MotionChecker(self._kinematics, start, (self._arm,))
        self._start = start
        self.goal = goal
        self._end_poses = [self._kinematics.pose(self._arm, knot) for knot in (start, goal)]
        self._end_margins = checker.clearances(floats([start, goal]), MARGINS[0].least + SLACK) - SLACK

    def plain_way(self) -> Array | None:
        """Return the first of the usual ways that has the widest margins, or None if none of them is free."""
        best: Array | None = None
        best_rank = len(MARGINS)
        for corners in self._usual_corners():
            way = self._along_lines(corners)
            rank = len(MARGINS) if way is None else self._rank(way)
            if rank < best_rank:
                best = way
                best_rank = rank
            if best_rank == 0:
                break
        return None if best is None else self._rounded(best, MARGINS[best_rank])

    def ways_back(self) -> Iterator[Array]:
        """Yield the short ways by which an empty hand backs out of where it is, as it came in.

        The fingers are not checked. What they have just moved or let go of is often remembered as lying against them.
        """
        if self._checker.load:
            return
        start = self._end_poses[0]
        for direction in (-start.rotation[:, 2], level_way_out(start, None)):
            if direction is None:
                continue
            knots = self._solve_lines(self._start, [start, start.shifted(direction * RETREATS[0])])
            if knots is None:
                continue
            way = _densify(knots)
            clearances = self._checker.clearances(way, SLACK)
            is_checked = [solid.part != "fingers" for solid in self._checker.solids(way[:1])]
            if (clearances >= clearances[0] - SLACK)[:, is_checked].all() and all(map(self._is_allowed, way)):
                yield way

    def random_way(self, generator: np.random.Generator) -> Array | None:
        """Return a way that two random trees find, shortened and rounded, or None if they do not meet."""
        for margins in RANDOM_MARGINS:
            corners = self._connect_trees(margins, generator)
            if corners:
                return self._rounded(self._shortened(_densify(corners), margins, generator), margins)
        return None

    def _usual_corners(self) -> Iterator[list[Pose]]:
        """Yield the poses at which each of the usual ways turns, from the simplest way on."""
        start, goal = self._end_poses
        yield []
        short_retreat, long_retreat = RETREATS
        for retreat, rise in [
            (short_retreat, 0.0),
            *itertools.product([0.0, short_retreat], RISES),
            (long_retreat, 0.1),
        ]:
            drawn_back = [pose.shifted(-retreat * pose.rotation[:, 2]) for pose in (start, goal)]
            if not rise:
                yield drawn_back[1:]
                yield drawn_back
            yield [drawn_back[0], *_raised(drawn_back, rise), drawn_back[1]]
        for retreat, rise in itertools.product(LEVEL_RETREATS, RISES[::2]):
            yield from self._through_mouths(retreat, rise)

    def _through_mouths(self, retreat: float, rise: float) -> Iterator[list[Pose]]:
        """Yield the corners of the ways that leave or enter a cavity on the level, at either end or at both."""
        choices = []
        for pose in self._end_poses:
            way_out = level_way_out(pose, self._checker.load)
            choices.append([pose] if way_out is None else [pose.shifted(retreat * way_out), pose])
        # The last pair is that of the ends themselves, which has been tried.
        for ends in list(itertools.product(*choices))[:-1]:
            yield [ends[0], *_raised(ends, rise), ends[1]]

    def _along_lines(self, corners: Sequence[Pose]) -> Array | None:
        """Return the way through the corners, solved from both ends. The two halves are joined through joint space."""
        middle = len(corners) // 2
        outward = self._solve_lines(self._start, [self._end_poses[0], *corners[:middle]])
        homeward = self._solve_lines(self.goal, [self._end_poses[1], *corners[middle:][::-1]])
        if outward is None or homeward is None:
            return None
        return _densify([*outward, *homeward[::-1]])

    def _solve_lines(self, first_knot: Array, poses: Sequence[Pose]) -> list[Array] | None:
        """Return knots that take the tool straight from each pose to the next, or None if the arm cannot."""
        knots = [first_knot]
        for before, after in itertools.pairwise(poses):
            path = line(before, after)
            for fraction in np.linspace(0, 1, math.ceil(path.length / LINE_STEP) + 1)[1:].tolist():
                knot = self._kinematics.solve(self._arm, path.at(fraction), knots[-1])
                if knot is None or abs(knot - knots[-1]).max() > MAX_LINE_JUMP:
                    return None
                knots.append(knot)
        return knots

    def _rank(self, way: Array) -> int:
        """Return the index of the first margins that a way keeps, or their number if it keeps none."""
        # Most ways that fail do so plainly, and a few of their knots show it.
        sparse = way[:: max(len(way) // 6, 1)]
        if not self._keep_margins(sparse, MARGINS[-1:]).all():
            return len(MARGINS)
        is_kept = self._keep_margins(way, MARGINS).all(axis=1)
        if not is_kept.any() or not all(map(self._is_allowed, way)):
            return len(MARGINS)
        return int(is_kept.argmax())

    def _keep_margins(self, knots: Array, choices: Sequence[Margins]) -> Array:
        """Return, with a row for each choice of margins, whether each knot keeps them."""
        clearances = self._checker.clearances(knots, max(margins.cruising for margins in choices))
        positions = floats([self._kinematics.pose(self._arm, knot).position for knot in knots])
        from_ends = floats([np.linalg.norm(positions - end.position, axis=1) for end in self._end_poses])
        rows = []
        for margins in choices:
            widening = WIDENING * (from_ends - margins.close_zone).clip(min=0)
            at_ends = self._end_margins.clip(max=margins.least)
            needed = (at_ends[:, None] + widening[..., None]).min(axis=0).clip(max=margins.cruising)
            rows.append((clearances >= needed).all(axis=1))
        return np.array(rows)

    def _is_allowed(self, knot: Array) -> bool:
        """Return whether a knot is within the rig's own limits, and keeps what is held the right way up."""
        pose = self._kinematics.pose(self._arm, knot)
        if self._checker.load:
            # The last row of a rotation is the upward direction in the hand's frame.
            first, last = (end.rotation[2] for end in self._end_poses)
            detour = math.dist(first, pose.rotation[2]) + math.dist(pose.rotation[2], last) - math.dist(first, last)
            if detour > 2 * MAX_EXTRA_TILT:
                return False
        return not (self._limits.check_bounds(self._arm, pose.position) or self._limits.check_collisions(knot))

    def _free_count(self, knots: Array, margins: Margins) -> int:
        """Return how many of the knots, from the first on, are free."""
        keeps_margins = self._keep_margins(knots, [margins])[0]
        for index, knot in enumerate(knots):
            if not keeps_margins[index] or not self._is_allowed(knot):
                return index
        return len(knots)

    def _connect_trees(self, margins: Margins, generator: np.random.Generator) -> list[Array] | None:
        """Grow a tree from each end until they meet, and return the knots at which the way turns."""
        trees = [_Tree(self._start), _Tree(self.goal)]
        # A random step seldom leaves a narrow place, so each tree begins with the straight ways out.
        for tree, pose in zip(trees, self._end_poses, strict=True):
            ways_out = (-pose.rotation[:, 2], floats((0, 0, 1)), level_way_out(pose, self._checker.load))
            for offset in (way for way in ways_out if way is not None):
                parent = 0
                for knot in (self._solve_lines(tree.knots[0], [pose, pose.shifted(offset * RETREATS[-1])]) or [])[1:]:
                    if not self._extend(tree, parent, knot, margins):
                        break
                    parent = len(tree.knots) - 1
        sizes = [len(tree.knots) for tree in trees]
        for index in range(MAX_SAMPLES):
            is_shut_in = any(len(tree.knots) == size for tree, size in zip(trees, sizes, strict=True))
            if is_shut_in and index == SHUT_IN_SAMPLES:
                return None
            growing, other = trees if index % 2 else trees[::-1]
            sample = self._sample(growing, generator)
            count = len(growing.knots)
            if sample is not None:
                self._extend(growing, growing.nearest(sample), sample, margins, MAX_BRANCH_ANGLE)
            newest = growing.knots[-1]
            if len(growing.knots) > count and self._extend(other, other.nearest(newest), newest, margins):
                return [*trees[0].branch()[::-1], *trees[1].branch()]
        return None

    def _sample(self, tree: "_Tree", generator: np.random.Generator) -> Array | None:
        """Return a posture that puts the tool somewhere near the line between the ends, or None if there is none."""
        pose = line(*self._end_poses).at(float(np.clip(generator.uniform(-0.2, 1.2), 0, 1)))
        offset = generator.normal((0, 0, SAMPLE_SPREAD), SAMPLE_SPREAD)
        turn = generator.normal(0, SAMPLE_TURN, 3)
        if self._checker.load:
            turn *= (0, 0, 1)
        guess = tree.knots[generator.integers(len(tree.knots))].copy()
        joints = self._kinematics.rig.joint_slices[self._arm]
        # This lets a redundant arm try its elbow in other places too.
        guess[joints] += generator.normal(0, SAMPLE_TURN, len(guess[joints]))
        return self._kinematics.solve(self._arm, pose.shifted(offset).turned(turn), guess)

    def _extend(self, tree: "_Tree", parent: int, target: Array, margins: Margins, limit: float = math.inf) -> bool:
        """Grow a tree from one of its knots towards a target for as far as is free. Return whether it got there."""
        knots = _densify([tree.knots[parent], target])
        tried = knots if math.isinf(limit) else knots[: round(limit / KNOT_ANGLE)]
        count = self._free_count(tried, margins)
        if count == len(knots):
            tree.add(target, parent)
            return True
        # A branch that ends hard against an obstacle could hardly grow on.
        if count > ROUNDING_WIDTHS[0]:
            tree.add(knots[count - ROUNDING_WIDTHS[1]], parent)
        return False

    def _shortened(self, way: Array, margins: Margins, generator: np.random.Generator) -> Array:
        """Return the way with random stretches replaced by straight ones through joint space, where those are free."""
        for _ in range(SHORTCUT_TRIES):
            first, last = np.sort(generator.integers(len(way), size=2)).tolist()
            shortcut = _densify([way[first], way[last]])
            if len(shortcut) < last - first and self._free_count(shortcut, margins) == len(shortcut):
                way = np.concatenate([way[:first], shortcut, way[last + 1 :]])
        return way

    def _rounded(self, way: Array, margins: Margins) -> Array:
        """Return the way with its corners rounded, as widely as keeps it free."""
        for width in ROUNDING_WIDTHS:
            if len(way) <= 2 * width:
                continue
            # Mirroring the way through its ends keeps those, and the directions there, as they are.
            padded = np.pad(way, ((width, width), (0, 0)), mode="reflect", reflect_type="odd")
            rounded: Array = np.lib.stride_tricks.sliding_window_view(padded, 2 * width + 1, axis=0).mean(axis=2)
            rounded[[0, -1]] = way[[0, -1]]
            changed = rounded[abs(rounded - way).max(axis=1) > SLACK]
            if not len(changed) or self._free_count(changed, margins) == len(changed):
                return rounded
        return way


class _Tree:
    """This is a tree of knots, each joined to its parent by a free straight line through joint space."""

    def __init__(self, root: Array) -> None:
        self.knots = [root]
        self._parents = [0]

    def add(self, knot: Array, parent: int) -> None:
        """Add a knot as a child of the one with this index."""
        self.knots.append(knot)
        self._parents.append(parent)

    def nearest(self, knot: Array) -> int:
        """Return the index of the tree's knot that is nearest to this one."""
        return int(np.linalg.norm(floats(self.knots) - knot, axis=1).argmin())

    def branch(self) -> list[Array]:
        """Return the knots from the newest back to the root."""
        indices = [len(self.knots) - 1]
        while indices[-1]:
            indices.append(self._parents[indices[-1]])
        return [self.knots[index] for index in indices]


def _raised(poses: Sequence[Pose], rise: float) -> list[Pose]:
    """Return the poses at one height, which is this far above the highest of them."""
    height = max(pose.position[2] for pose in poses) + rise
    return [Pose(floats((*pose.position[:2], height)), pose.quaternion) for pose in poses]


def _densify(corners: Sequence[Array]) -> Array:
    """Return evenly spaced knots along the straight lines through joint space that join the corners."""
    lengths = [norm(after - before) for before, after in itertools.pairwise(corners)]
    distances = np.concatenate([[0.0], np.cumsum(lengths)])
    samples = np.linspace(0, distances[-1], math.ceil(distances[-1] / KNOT_ANGLE) + 2)
    return np.column_stack([np.interp(samples, distances, angles) for angles in floats(corners).T])
