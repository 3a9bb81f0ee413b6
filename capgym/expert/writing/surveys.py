"""This module writes the turn that takes the wrist camera to where it sees something that is hidden from home.

The code points at a visible spot near it, and looks from above or from one of four sides, as a person would.
"""

import itertools

import numpy as np

from capgym.expert.pointing import distances_from
from capgym.expert.steps import Landmark
from capgym.expert.writing.finders import Finder, HiddenError
from capgym.robots.pose import Array, floats
from capgym.tasks.scene import TABLE
from capgym.tasks.world import World

VIEWPOINTS = {
    "above": (0, 0, 0.2),
    "the left": (0, -0.25, 0.15),
    "the right": (0, 0.25, 0.15),
    "behind": (-0.2, 0, 0.2),
    "low on the left": (0, -0.25, 0.08),
    "low on the right": (0, 0.25, 0.08),
}
"""The hand goes to one of these offsets from the spot that is pointed at, in metres, and points at that spot."""
NEARBY_DISTANCES = (0.04, 0.08, 0.15, 0.3)
"""The spot that is pointed at is the nearest to what is hidden, within one of these distances in metres."""
CAMERA_SETBACK = 1.3
"""The wrist camera is about this many times as far from that spot as the fingertips are."""
_SPREAD = floats(list(itertools.product((-0.7, -0.35, 0, 0.35, 0.7), repeat=2)))


def survey(world: World, hidden: Landmark, finder: Finder, rank: int) -> str:
    """Return the turn that looks for a hidden landmark, from the viewpoint that has this rank by how well it shows
    that. Raise the HiddenError again if nothing near it can be pointed at."""
    ranked = sorted(VIEWPOINTS, key=lambda name: -_visible_share(world, hidden, floats(VIEWPOINTS[name])))
    name = ranked[rank % len(ranked)]
    anything = frozenset({TABLE, *world.state().things})
    for distance in NEARBY_DISTANCES:
        try:
            nearby = finder.expression_at(Landmark("target", hidden.position, anything, distance))
        except HiddenError:
            continue
        return f"""\
# Look from {name}.
way = np.array({list(VIEWPOINTS[name])})
target = {nearby}
for roll in (0, math.pi):
    if move_planned(target + way, gripper_towards(-way, roll)):
        break"""
    raise HiddenError(hidden)


def _visible_share(world: World, hidden: Landmark, offset: Array) -> float:
    """Return the share of a bundle of rays from a viewpoint that land at a landmark."""
    origin = hidden.position + CAMERA_SETBACK * offset
    targets = hidden.position + np.column_stack([_SPREAD * hidden.tolerance, np.zeros(len(_SPREAD))])
    distances, _ = distances_from(world, hidden, origin, targets - origin)
    return float(np.isfinite(distances).mean())
