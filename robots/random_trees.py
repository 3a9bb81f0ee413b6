"""This module finds a way to a goal by growing a random tree from each end until they meet (RRT-Connect).

The search is bounded by counts, so the same inputs and generator give the same way.

A knot is a vector of the angles of all the rig's joints, and a way is an array of knots that lie close together.
"""

import math

import numpy as np

from capgym.robots.clearance import level_way_out
from capgym.robots.free_space import KNOT_ANGLE, MARGINS, ROUNDING_WIDTHS, FreeSpace, Margins, densify
from capgym.robots.paths import line
from capgym.robots.pose import Array, floats
from capgym.robots.usual_ways import RETREATS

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
RANDOM_MARGINS = MARGINS[1:3]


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


def random_way(space: FreeSpace, generator: np.random.Generator) -> Array | None:
    """Return a way that two random trees find, shortened and rounded, or None if they do not meet."""
    for margins in RANDOM_MARGINS:
        corners = _connect_trees(space, margins, generator)
        if corners:
            return space.rounded(_shortened(space, densify(corners), margins, generator), margins)
    return None


def _connect_trees(space: FreeSpace, margins: Margins, generator: np.random.Generator) -> list[Array] | None:
    """Grow a tree from each end until they meet, and return the knots at which the way turns."""
    trees = [_Tree(space.start), _Tree(space.goal)]
    # A random step seldom leaves a narrow place, so each tree begins with the straight ways out.
    for tree, pose in zip(trees, space.end_poses, strict=True):
        ways_out = (-pose.rotation[:, 2], floats((0, 0, 1)), level_way_out(pose, space.checker.load))
        for offset in (way for way in ways_out if way is not None):
            parent = 0
            for knot in (space.solve_lines(tree.knots[0], [pose, pose.shifted(offset * RETREATS[-1])]) or [])[1:]:
                if not _extend(space, tree, parent, knot, margins):
                    break
                parent = len(tree.knots) - 1
    sizes = [len(tree.knots) for tree in trees]
    for index in range(MAX_SAMPLES):
        is_shut_in = any(len(tree.knots) == size for tree, size in zip(trees, sizes, strict=True))
        if is_shut_in and index == SHUT_IN_SAMPLES:
            return None
        growing, other = trees if index % 2 else trees[::-1]
        sample = _sample(space, growing, generator)
        count = len(growing.knots)
        if sample is not None:
            _extend(space, growing, growing.nearest(sample), sample, margins, MAX_BRANCH_ANGLE)
        newest = growing.knots[-1]
        if len(growing.knots) > count and _extend(space, other, other.nearest(newest), newest, margins):
            return [*trees[0].branch()[::-1], *trees[1].branch()]
    return None


def _sample(space: FreeSpace, tree: _Tree, generator: np.random.Generator) -> Array | None:
    """Return a posture that puts the tool somewhere near the line between the ends, or None if there is none."""
    pose = line(*space.end_poses).at(float(np.clip(generator.uniform(-0.2, 1.2), 0, 1)))
    offset = generator.normal((0, 0, SAMPLE_SPREAD), SAMPLE_SPREAD)
    turn = generator.normal(0, SAMPLE_TURN, 3)
    if space.checker.load:
        turn *= (0, 0, 1)
    guess = tree.knots[generator.integers(len(tree.knots))].copy()
    joints = space.kinematics.rig.joint_slices[space.arm]
    # This lets a redundant arm try its elbow in other places too.
    guess[joints] += generator.normal(0, SAMPLE_TURN, len(guess[joints]))
    return space.kinematics.solve(space.arm, pose.shifted(offset).turned(turn), guess)


def _extend(
    space: FreeSpace, tree: _Tree, parent: int, target: Array, margins: Margins, limit: float = math.inf
) -> bool:
    """Grow a tree from one of its knots towards a target for as far as is free. Return whether it got there."""
    knots = densify([tree.knots[parent], target])
    tried = knots if math.isinf(limit) else knots[: round(limit / KNOT_ANGLE)]
    count = space.free_count(tried, margins)
    if count == len(knots):
        tree.add(target, parent)
        return True
    # A branch that ends hard against an obstacle could hardly grow on.
    if count > ROUNDING_WIDTHS[0]:
        tree.add(knots[count - ROUNDING_WIDTHS[1]], parent)
    return False


def _shortened(space: FreeSpace, way: Array, margins: Margins, generator: np.random.Generator) -> Array:
    """Return the way with random stretches replaced by straight ones through joint space, where those are free."""
    for _ in range(SHORTCUT_TRIES):
        first, last = np.sort(generator.integers(len(way), size=2)).tolist()
        shortcut = densify([way[first], way[last]])
        if len(shortcut) < last - first and space.free_count(shortcut, margins) == len(shortcut):
            way = np.concatenate([way[:first], shortcut, way[last + 1 :]])
    return way
