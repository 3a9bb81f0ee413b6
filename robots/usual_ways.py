"""This module tries the ways that a person would take to a goal: straight there, or up, across and down.

The hand may be drawn back along its own axis at either end, or leave and enter a cavity on the level.

A knot is a vector of the angles of all the rig's joints, and a way is an array of knots that lie close together.
"""

import itertools
from collections.abc import Iterator, Sequence

from capgym.robots.clearance import level_way_out
from capgym.robots.free_space import MARGINS, SLACK, FreeSpace, densify
from capgym.robots.pose import Array, Pose, floats

RETREATS = (0.08, 0.16)
"""The hand leaves and arrives along its own axis over one of these distances, in metres."""
LEVEL_RETREATS = (0.14, 0.24)
"""It leaves and enters a cavity on the level, over one of these."""
RISES = (0.04, 0.12, 0.2, 0.3)
"""The hand crosses over at one of these heights above the higher end, in metres."""


def usual_way(space: FreeSpace) -> Array | None:
    """Return the first of the usual ways that has the widest margins, or None if none of them is free."""
    best: Array | None = None
    best_rank = len(MARGINS)
    for corners in _usual_corners(space):
        way = _along_lines(space, corners)
        rank = len(MARGINS) if way is None else space.rank(way)
        if rank < best_rank:
            best = way
            best_rank = rank
        if best_rank == 0:
            break
    return None if best is None else space.rounded(best, MARGINS[best_rank])


def ways_back(space: FreeSpace) -> Iterator[Array]:
    """Yield the short ways by which an empty hand backs out of where it is, as it came in.

    The fingers are not checked. What they have just moved or let go of is often remembered as lying against them.
    """
    if space.checker.load:
        return
    start = space.end_poses[0]
    for direction in (-start.rotation[:, 2], level_way_out(start, None)):
        if direction is None:
            continue
        knots = space.solve_lines(space.start, [start, start.shifted(direction * RETREATS[0])])
        if knots is None:
            continue
        way = densify(knots)
        clearances = space.checker.clearances(way, SLACK)
        is_checked = [solid.part != "fingers" for solid in space.checker.solids(way[:1])]
        if (clearances >= clearances[0] - SLACK)[:, is_checked].all() and all(map(space.is_allowed, way)):
            yield way


def _usual_corners(space: FreeSpace) -> Iterator[list[Pose]]:
    """Yield the poses at which each of the usual ways turns, from the simplest way on."""
    start, goal = space.end_poses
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
        yield from _through_mouths(space, retreat, rise)


def _through_mouths(space: FreeSpace, retreat: float, rise: float) -> Iterator[list[Pose]]:
    """Yield the corners of the ways that leave or enter a cavity on the level, at either end or at both."""
    choices = []
    for pose in space.end_poses:
        way_out = level_way_out(pose, space.checker.load)
        choices.append([pose] if way_out is None else [pose.shifted(retreat * way_out), pose])
    # The last pair is that of the ends themselves, which has been tried.
    for ends in list(itertools.product(*choices))[:-1]:
        yield [ends[0], *_raised(ends, rise), ends[1]]


def _along_lines(space: FreeSpace, corners: Sequence[Pose]) -> Array | None:
    """Return the way through the corners, solved from both ends. The two halves are joined through joint space."""
    middle = len(corners) // 2
    outward = space.solve_lines(space.start, [space.end_poses[0], *corners[:middle]])
    homeward = space.solve_lines(space.goal, [space.end_poses[1], *corners[middle:][::-1]])
    if outward is None or homeward is None:
        return None
    return densify([*outward, *homeward[::-1]])


def _raised(poses: Sequence[Pose], rise: float) -> list[Pose]:
    """Return the poses at one height, which is this far above the highest of them."""
    height = max(pose.position[2] for pose in poses) + rise
    return [Pose(floats((*pose.position[:2], height)), pose.quaternion) for pose in poses]
