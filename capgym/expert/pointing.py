"""This module points at things and spots in the cameras' pictures, as a perfect vision-language model would.

It casts rays in the simulator to learn what each pixel shows. A pixel is all that leaves it. Lengths are in metres.
"""

import math
from dataclasses import dataclass

import numpy as np

from capgym.expert.steps import Landmark
from capgym.robots.camera import Frame
from capgym.robots.pose import Array, floats
from capgym.robots.shapes import CORNERS
from capgym.tasks.objects import INSIDE
from capgym.tasks.scene import TABLE
from capgym.tasks.state import ThingState
from capgym.tasks.world import World

THING_GRID = 13
"""A thing is looked for at this many by this many pixels across its box."""
SPOT_GRID = 10
"""A landmark is looked for at up to this many pixels to each side of it, spaced so as to cover its tolerance."""
SAME_DEPTH = 0.015
"""A pixel is trusted if its depth is this close to the ray's. A camera sees through glass, where a ray does not."""
EDGE_COST = 0.006
"""A pixel at the edge of a surface, where depth is poor, counts as this much farther from the landmark."""
EDGE_JUMP = 0.01


@dataclass(frozen=True)
class Sighting:
    """This is a pixel of one camera's picture, and how good a view it gives. Any view is better than none."""

    camera: str
    u: float
    v: float
    merit: float


def sight_thing(world: World, thing: ThingState) -> list[Sighting]:
    """Return a pixel on a thing for each camera that sees it. Its merit is the share of its box that shows it."""
    sightings = []
    for camera in world.robot.rig.camera_names:
        found = _best_pixel_on(world, world.robot.cameras.true_frame(camera), thing)
        if found:
            sightings.append(Sighting(camera, *found))
    return sightings


def pixel_on(world: World, frame: Frame, thing: ThingState) -> tuple[float, float] | None:
    """Return a pixel well inside what shows of a thing, or None if it is hidden or out of view."""
    found = _best_pixel_on(world, frame, thing)
    return found[:2] if found else None


def sight_landmark(world: World, landmark: Landmark) -> list[Sighting]:
    """Return a pixel at a landmark for each camera that sees it. Its merit is its distance from it, negated."""
    sightings = []
    for camera in world.robot.rig.camera_names:
        frame = world.robot.cameras.true_frame(camera)
        centre_u, centre_v, depth = frame.project(landmark.position).tolist()
        if depth <= landmark.tolerance:
            continue
        stride = math.ceil(landmark.tolerance * frame.intrinsics.fx / depth / SPOT_GRID)
        steps = np.arange(-SPOT_GRID, SPOT_GRID + 1) * stride
        u, v = np.meshgrid(round(centre_u) + steps, round(centre_v) + steps)
        is_in_picture = (u > 0) & (u < frame.intrinsics.width - 1) & (v > 0) & (v < frame.intrinsics.height - 1)
        u = u[is_in_picture]
        v = v[is_in_picture]
        if not len(u):
            continue
        rays = frame.intrinsics.rays(u, v) @ frame.pose.rotation.T
        distances, depths = distances_from(world, landmark, frame.pose.position, rays)
        distances[~(abs(frame.depth[v, u] - depths) < SAME_DEPTH)] = np.inf
        around = floats([frame.depth[v + down, u + across] for across, down in ((-1, 0), (1, 0), (0, -1), (0, 1))])
        distances += EDGE_COST * ~(np.ptp(around, axis=0) < EDGE_JUMP)
        best = int(distances.argmin())
        if np.isfinite(distances[best]):
            sightings.append(Sighting(camera, float(u[best]), float(v[best]), -float(distances[best])))
    return sightings


def distances_from(world: World, landmark: Landmark, origin: Array, rays: Array) -> tuple[Array, Array]:
    """Return how far from a landmark each ray lands, or infinity where that will not do, and each ray's depth."""
    names, depths = world.truth.hits(origin, rays)
    offsets = origin + rays * depths[:, None] - landmark.position
    distances = np.linalg.norm(offsets, axis=1)
    is_near = (np.linalg.norm(offsets[:, :2], axis=1) < landmark.tolerance) & (
        abs(offsets[:, 2]) < min(landmark.height_tolerance, 2 * landmark.tolerance)
    )
    # A mark on the table has no name, nor has a table that is part of the room.
    is_owned = np.array([(name or TABLE) in landmark.owners for name in names])
    return np.where(is_near & is_owned, distances, np.inf), depths


def _best_pixel_on(world: World, frame: Frame, thing: ThingState) -> tuple[float, float, float] | None:
    """Return a pixel well inside what shows of a thing, and the share of its box in the picture that shows it."""
    corners = frame.project(thing.pose.apply(CORNERS * thing.thing.size / 2))
    if corners[:, 2].min() <= 0:
        return None
    last = np.array([frame.intrinsics.width - 1, frame.intrinsics.height - 1])
    low = corners[:, :2].min(axis=0).clip(0, last)
    high = corners[:, :2].max(axis=0).clip(0, last)
    u, v = (grid.ravel() for grid in np.meshgrid(*np.linspace(low, high, THING_GRID).T))
    rays = frame.intrinsics.rays(u, v) @ frame.pose.rotation.T
    names, depths = world.truth.hits(frame.pose.position, rays)
    hits = np.array([name == thing.thing.name for name in names])
    share = float(hits.mean() * np.prod(high - low) / np.prod(np.ptp(corners[:, :2], axis=0)))
    if thing.thing.part(INSIDE) or len(thing.thing.shapes) > 1:
        # A container's thin floor may be taken for the table.
        walls = hits & (frame.pose.position[2] + rays[:, 2] * depths > thing.position[2] - thing.extent[2] / 8)
        hits = walls if walls.any() else hits
    if not share:
        return None
    pixels = np.column_stack([u, v])
    # This is how far each hit is from any miss, and from the edges of the searched box.
    room = np.minimum(pixels[hits] - low, high - pixels[hits]).min(axis=1)
    if not hits.all():
        room = np.minimum(room, np.linalg.norm(pixels[hits, None] - pixels[~hits], axis=2).min(axis=1))
    best_u, best_v = pixels[hits][room.argmax()].tolist()
    return best_u, best_v, share
