"""Pointing at a thing in the picture, as a perfect vision-language model would."""

import itertools

import numpy as np

from capgym.robots.camera import Frame
from capgym.tasks.state import ThingState
from capgym.tasks.world import World

GRID = 13
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


def pixel_on(world: World, frame: Frame, target: ThingState) -> tuple[float, float] | None:
    """A pixel well inside what shows of the thing, or None if it is hidden or out of view."""
    corners = frame.project(target.pose.apply(_CORNERS * target.thing.size))
    last = np.array([frame.intrinsics.width - 1, frame.intrinsics.height - 1])
    low, high = corners[:, :2].min(axis=0).clip(0, last), corners[:, :2].max(axis=0).clip(0, last)
    u, v = (grid.ravel() for grid in np.meshgrid(*np.linspace(low, high, GRID).T))
    seen = world.seen_at(frame.pose.position, frame.intrinsics.rays(u, v) @ frame.pose.rotation.T)
    hits = np.array([name == target.thing.name for name in seen])
    if not hits.any():
        return None
    pixels = np.column_stack([u, v])
    # The hit furthest from any miss, and from the edges of the searched box.
    room = np.minimum(pixels[hits] - low, high - pixels[hits]).min(axis=1)
    if not hits.all():
        room = np.minimum(room, np.linalg.norm(pixels[hits, None] - pixels[~hits], axis=2).min(axis=1))
    best = pixels[hits][room.argmax()]
    return float(best[0]), float(best[1])
