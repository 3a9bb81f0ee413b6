"""This module measures how far an arm, its hand and what it holds are from obstacles, in many postures at once.

The obstacles are points on surfaces, and a ground. They come through the `Obstacles` protocol, so nothing here knows
how they were seen. A clearance is a distance in metres, which is negative where a part overlaps an obstacle. The tool
frame lies between the fingertips. A knot is a vector of the angles of all the rig's joints.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol, TypeAlias

import numpy as np

from capgym.robots.arm_model import Hand
from capgym.robots.convex_bounds import ConvexBound, bound_of
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, Pose, floats, norm, unit

Part: TypeAlias = Literal["fingers", "palm", "wrist camera", "arm", "held object"]
"""These are the words for the parts of an arm that can meet something."""

POSES_PER_BATCH = 8
"""A solid is tested in this many poses at a time, against the points near all of them."""
LEAST_SLANT = 0.3
LEAST_OVERHANG = 0.04
"""A hand has a level way out if its axis has that sine with the vertical, or its load is this far to one side."""
_HALF_TURN = floats((-1, -1, 1))
"""Multiplying the tool frame's x and y axes by -1 turns one finger into the other."""


class Obstacles(Protocol):
    """This is what a motion has to keep clear of, in the base frame."""

    @property
    def points(self) -> Array:
        """Return N x 3 points on the obstacles' surfaces, a few millimetres apart. The ground is left out."""

    def distances(self, points: Array, reach: float) -> Array:
        """Return each point's distance from the nearest of those, or infinity if that is more than `reach`."""

    def heights(self, points: Array) -> Array:
        """Return each point's height above the ground, or infinity if it is not over the ground."""


@dataclass(frozen=True)
class Collision:
    """This says which part comes too close to an obstacle, and at which point of that obstacle."""

    part: Part
    point: Array


@dataclass(frozen=True, eq=False)
class PlacedSolid:
    """This is one convex solid of a part, in K poses: K x 3 `positions` and K x 3 x 3 `rotations`."""

    part: Part
    bound: ConvexBound
    positions: Array
    rotations: Array

    def placed(self, points: Array) -> Array:
        """Return K x N x 3 base-frame points, for N points in the solid's own frame."""
        return np.asarray(points @ self.rotations.transpose(0, 2, 1) + self.positions[:, None])

    def clearances(self, obstacles: Obstacles, reach: float) -> Array:
        """Return the solid's clearance in each pose. One of more than `reach` is given as `reach`."""
        clearances: Array = obstacles.heights(self.placed(self.bound.corners)).min(axis=1).clip(max=reach)
        centres = self.placed(self.bound.sphere_centres)
        radius = self.bound.sphere_radius + reach
        is_near = np.isfinite(obstacles.distances(centres, radius))
        near_poses = np.flatnonzero(is_near.any(axis=1))
        if not len(near_poses):
            return clearances
        all_nearby = _around(obstacles.points, centres[is_near], radius)
        for first in range(0, len(near_poses), POSES_PER_BATCH):
            batch = near_poses[first : first + POSES_PER_BATCH]
            nearby = _around(all_nearby, centres[batch][is_near[batch]], radius)
            np.minimum.at(clearances, *self._point_distances(batch, nearby, reach))
        return clearances

    def collision(self, obstacles: Obstacles, index: int) -> Collision:
        """Return the point of the obstacles, or of the ground, that is nearest to the solid in one of its poses."""
        corners = self.placed(self.bound.corners)[index]
        heights = obstacles.heights(corners)
        distances = self.bound.distances((obstacles.points - self.positions[index]) @ self.rotations[index])
        if heights.min() < distances.min(initial=np.inf):
            return Collision(self.part, corners[heights.argmin()] - (0, 0, heights.min()))
        return Collision(self.part, floats(obstacles.points[distances.argmin()]))

    def _point_distances(self, poses: Array, points: Array, reach: float) -> tuple[Array, Array]:
        """Return the index of the pose, and the distance, for each pairing of a pose with a point that is close."""
        to_local = self.rotations[poses].transpose(0, 2, 1).astype(np.float32)
        local = to_local @ points.T - to_local @ self.positions[poses, :, None].astype(np.float32)
        low = (self.bound.corners.min(axis=0)[:, None] - reach).astype(np.float32)
        high = (self.bound.corners.max(axis=0)[:, None] + reach).astype(np.float32)
        rows, columns = np.nonzero(((local > low) & (local < high)).all(axis=1))
        return poses[rows], self.bound.distances(local[rows, :, columns])


def hand_solids(
    hand: Hand, poses: Sequence[Pose], widths: Array | float, load: ConvexBound | None
) -> list[PlacedSolid]:
    """Return the solids of a hand at each of the tool's poses.

    Args:
        widths: The gap between the fingers, for all the poses or for each.
        load: The bound of what the hand holds, in the tool frame.
    """
    positions = floats([pose.position for pose in poses])
    rotations = floats([pose.rotation for pose in poses])
    solids = []
    for shape in hand.shapes:
        # A camera's housing is the only part of a hand that is mounted beside the palm.
        is_housing = hand.camera and hand.gripper and abs(shape.position[0]) > hand.gripper.palm_size[0] / 2
        if shape.solid:
            solids.append(PlacedSolid("wrist camera" if is_housing else "palm", bound_of(shape), positions, rotations))
    if hand.gripper:
        for finger_rotations in (rotations, rotations * _HALF_TURN):
            finger_positions = positions + finger_rotations[:, :, 1] * np.reshape(widths, (-1, 1)) / 2
            bounds = [bound_of(shape) for shape in hand.gripper.finger if shape.solid]
            solids += [PlacedSolid("fingers", bound, finger_positions, finger_rotations) for bound in bounds]
    if load:
        solids.append(PlacedSolid("held object", load, positions, rotations))
    return solids


def level_way_out(pose: Pose, load: ConvexBound | None) -> Array | None:
    """Return the level unit direction in which a hand leaves a cavity that opens sideways, if it has one.

    A slanted hand backs away. One that points down draws its load after it, as by a pan's handle.
    """
    way = -pose.rotation[:, 2] * (1, 1, 0)
    if norm(way) > LEAST_SLANT:
        return unit(way)
    if load:
        way = (pose.position - pose.apply(load.corners.mean(axis=0))) * (1, 1, 0)
        return unit(way) if norm(way) > LEAST_OVERHANG else None
    return None


def are_clear(solids: Sequence[PlacedSolid], obstacles: Obstacles, room: float) -> Array:
    """Return for each pose whether all the solids have this clearance. A pose that one fails is tested no further."""
    is_clear = np.ones(len(solids[0].positions), bool)
    for solid in solids:
        if is_clear.any():
            remaining = replace(solid, positions=solid.positions[is_clear], rotations=solid.rotations[is_clear])
            is_clear[is_clear] = remaining.clearances(obstacles, max(room, 0.0)) >= room
    return is_clear


def least_clearances(solids: Sequence[PlacedSolid], obstacles: Obstacles, reach: float) -> Array:
    """Return, for each pose, the least clearance of any of the solids."""
    return np.asarray(np.min([solid.clearances(obstacles, reach) for solid in solids], axis=0))


@dataclass(frozen=True, eq=False)
class ClearanceChecker:
    """This measures one arm's clearance from the obstacles.

    Attributes:
        width: The gap between the arm's fingers.
        load: The bound of what its hand holds, in the tool frame.
    """

    kinematics: Kinematics
    arm: int
    obstacles: Obstacles
    width: float
    load: ConvexBound | None = None

    def solids(self, knots: Array) -> list[PlacedSolid]:
        """Return the arm's solids at each knot. Those of the first link are left out, since it only spins."""
        model = self.kinematics.rig.arms[self.arm].model
        tool_poses, positions, rotations = self.kinematics.link_frames(self.arm, knots)
        solids = hand_solids(model.hand, tool_poses, self.width, self.load)
        for index, link in enumerate(model.links[1:], start=1):
            bounds = [bound_of(shape) for shape in link.shapes if shape.solid]
            solids += [PlacedSolid("arm", bound, positions[:, index], rotations[:, index]) for bound in bounds]
        return solids

    def shell(self, knot: Array) -> Array:
        """Return points on the arm at a knot, which make it an obstacle for another."""
        return np.concatenate([solid.placed(solid.bound.shell)[0] for solid in self.solids(knot[None])])

    def clearances(self, knots: Array, reach: float) -> Array:
        """Return the clearances, up to `reach`, with a row for each knot and a column for each solid."""
        return np.column_stack([solid.clearances(self.obstacles, reach) for solid in self.solids(knots)])

    def first_collision(self, knots: Array, margin: float, slack: float) -> Collision | None:
        """Return where a motion through the knots first comes within `margin` of an obstacle, if it does.

        A solid that starts closer than that may move on, as long as it gets no more than `slack` closer again.
        """
        clearances = self.clearances(knots, margin + slack)
        shortfalls = np.maximum.accumulate(clearances, axis=0) - slack - clearances
        colliding_knots = np.flatnonzero((shortfalls > 0).any(axis=1))
        if not len(colliding_knots):
            return None
        first = colliding_knots[0]
        return self.collision(knots[first], int(shortfalls[first].argmax()))

    def collision(self, knot: Array, column: int) -> Collision:
        """Return what is nearest, at a knot, to the solid that has this column of the clearances."""
        return self.solids(knot[None])[column].collision(self.obstacles, 0)


def _around(points: Array, centres: Array, radius: float) -> Array:
    """Return those of the points that lie in the box around some spheres."""
    low = (centres.min(axis=0) - radius).tolist()
    high = (centres.max(axis=0) + radius).tolist()
    x, y, z = points.T
    return np.asarray(
        points[(x > low[0]) & (x < high[0]) & (y > low[1]) & (y < high[1]) & (z > low[2]) & (z < high[2])]
    )
