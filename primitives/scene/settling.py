"""This module measures how an object has settled in the hand since it was picked up.

Fingers that close on a slanted wall tip the object, and its weight may swing it about them. The model of the object is
fitted to what a camera now sees of it: first by trying tilts, and then by iterative closest points. Points are in the
tool frame, which lies between the fingertips, in metres.
"""

import itertools

import numpy as np

from capgym.primitives.scene.surfaces import search_tree
from capgym.primitives.shape_fits import subsample
from capgym.robots.pose import Array, Pose, floats, from_matrix

TILTS = np.radians(np.arange(-32, 33, 8))
"""These are tried about each of the tool's x and y axes."""
MIN_POINTS = 60
MAX_POINTS = 200
MATCH_DISTANCE = 0.012
"""A seen point that is farther than this from the model shows something that the model lacks."""
ITERATIONS = 6
MIN_GAIN = 0.75
GOOD_FIT = 0.003
"""A fit is taken if its mean error is under that share of the old one, unless the old one was already under this."""


def settling_motion(model: Array, seen: Array) -> Pose | None:
    """Return the rigid motion that lays a model onto what is seen of the object, or None if it has not moved."""
    if min(len(model), len(seen)) < MIN_POINTS:
        return None
    seen = subsample(seen, MAX_POINTS)
    tree = search_tree(model)

    def error(undoing: Pose) -> float:
        distances, _ = tree.query(undoing.apply(seen), distance_upper_bound=MATCH_DISTANCE)
        return float(np.minimum(distances, MATCH_DISTANCE).mean())

    old_error = error(Pose.of())
    if old_error < GOOD_FIT:
        return None
    undoing = min((Pose.of().turned(floats((x, y, 0))) for x, y in itertools.product(TILTS, TILTS)), key=error)
    for _ in range(ITERATIONS):
        distances, indices = tree.query(undoing.apply(seen), distance_upper_bound=MATCH_DISTANCE)
        is_matched = np.isfinite(distances)
        if is_matched.sum() < MIN_POINTS / 2:
            return None
        undoing = _best_fit(seen[is_matched], model[indices[is_matched]])
    return undoing.inverse() if error(undoing) < MIN_GAIN * old_error else None


def _best_fit(source: Array, target: Array) -> Pose:
    """Return the rigid motion that best lays each source point onto its target, by Kabsch's method."""
    source_centre = source.mean(axis=0)
    target_centre = target.mean(axis=0)
    left, _, right = np.linalg.svd((target - target_centre).T @ (source - source_centre))
    rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    return Pose(target_centre - rotation @ source_centre, from_matrix(rotation))
