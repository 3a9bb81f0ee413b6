"""This module takes the robot, and what it holds, out of what a camera sees, by the shapes of its links.

The pixels that lie on those shapes go first. A cable, a cover that the model lacks, or an error in the calibration
leaves some over. Those are known later, as objects that stand on nothing and cling to the robot.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from capgym.primitives.shape_fits import subsample
from capgym.robots.camera import Frame
from capgym.robots.convex_bounds import bound_of
from capgym.robots.pose import IDENTITY, Array
from capgym.robots.shapes import CORNERS, Shape
from capgym.robots.solid_distances import Solid, nearest_surface

MARGIN = 0.006
"""A point is on the robot within this many metres of a shape. That allows for trim, flex and a pixel's width."""
NOISE_SIGMAS = 3.5
"""That margin grows by this many standard deviations of the depth noise."""
MIN_DEPTH = 0.005
"""A point that is less than this many metres ahead of the camera cannot be projected reliably."""
CLINGING_DISTANCE = 0.035
"""What stands on nothing clings to the robot if most of it is within this many metres of it."""
CLINGING_SHARE = 0.8
CLINGING_SAMPLES = 30
HELD_DISTANCE = 0.03
"""A hand that holds something holds what comes within this many metres of the point between its fingertips."""


@dataclass(frozen=True, eq=False)
class RobotBody:
    """This is where the robot's joint encoders place it.

    Attributes:
        solids: Its shapes.
        grips: The point between the fingertips of each hand that holds something.
    """

    solids: Sequence[Solid]
    grips: Sequence[Array] = ()

    def clings(self, points: Array) -> bool:
        """Return whether nearly all of the points are close to the robot."""
        distances, _ = nearest_surface(subsample(points, CLINGING_SAMPLES), self.solids, CLINGING_DISTANCE)
        return bool(np.isfinite(distances).mean() > CLINGING_SHARE)

    def encloses(self, points: Array) -> Array:
        """Return for each point whether it lies well inside the robot, where nothing else can be."""
        is_inside = np.zeros(len(points), bool)
        for shape, position, rotation in self.solids:
            # The bound is in the frame of the shape's body, and this is the shape's own.
            own_shape = replace(shape, position=(0.0, 0.0, 0.0), quaternion=IDENTITY)
            near = np.flatnonzero(abs(points[:, 2] - position[2]) < abs(rotation[2]) @ shape.bounds)
            local = (points[near] - position) @ rotation
            in_box = (abs(local) < shape.bounds).all(axis=1)
            if in_box.any():
                is_inside[near[in_box]] |= bound_of(own_shape).distances(local[in_box]) < -MARGIN
        return is_inside

    def grip_distances(self, points: Array) -> list[float]:
        """Return, for each hand that holds something, how near the points come to its fingertips."""
        return [float(np.linalg.norm(points - grip, axis=1).min()) for grip in self.grips]


def remove_robot(
    mask: Array, frame: Frame, solids: Sequence[Solid], noise: float, least_margin: float = MARGIN
) -> None:
    """Clear, in place, the pixels of `mask` whose points lie on the robot, or within `least_margin` metres of it.

    `noise` is the standard deviation of the depth at 1 m, in metres. It grows with the square of the depth.
    """
    if not solids:
        return
    positions = np.array([position for _, position, _ in solids])
    rotations = np.array([rotation for _, _, rotation in solids])
    half_sizes = np.array([shape.bounds for shape, _, _ in solids]) + least_margin
    # `project` gives each point's column, row and depth.
    margins = least_margin + NOISE_SIGMAS * noise * frame.project(positions)[:, 2] ** 2

    # For speed, each solid is tested only in the window of the picture that its bounding box covers.
    corners = (CORNERS * half_sizes[:, None]) @ rotations.transpose(0, 2, 1) + positions[:, None]
    projected_corners = frame.project(corners)
    corner_pixels = projected_corners[..., :2]
    corner_depths = projected_corners[..., 2]
    image_size = np.array([frame.intrinsics.width, frame.intrinsics.height])
    # A solid that reaches behind the camera may show anywhere.
    reaches_behind = corner_depths.min(axis=1, keepdims=True) < MIN_DEPTH
    starts = np.where(reaches_behind, 0, corner_pixels.min(axis=1).clip(0, image_size))
    stops = np.where(reaches_behind, image_size, (corner_pixels.max(axis=1) + 1).clip(0, image_size))
    bounds = np.hstack([starts, stops]).astype(int).tolist()
    are_ahead = corner_depths.max(axis=1) > 0

    for solid, margin, bound, is_ahead in zip(solids, margins.tolist(), bounds, are_ahead, strict=True):
        shape, position, rotation = solid
        left, top, right, bottom = bound
        window = (slice(top, bottom), slice(left, right))
        if is_ahead and mask[window].any():
            x, y, z = (frame.distances_along(axis, window, position) for axis in rotation.T)
            mask[window] &= ~shape.contains(x, y, z, margin=margin)


def robot_silhouette(frame: Frame, solids: Sequence[Solid], margin: float) -> Array:
    """Return the mask of the pixels that the robot covers when it is grown by `margin` metres. No depth is used."""
    mask = np.zeros(frame.depth.shape, np.uint8)
    for shape, position, rotation in solids:
        projected = frame.project(_enclosing_points(shape, margin) @ rotation.T + position)
        pixels = projected[projected[:, 2] > MIN_DEPTH, :2]
        if len(pixels) >= 3:
            cv2.fillConvexPoly(mask, cv2.convexHull(np.rint(pixels.clip(-1e4, 1e4)).astype(np.int32)), (1,))
    return mask.view(bool)


def _enclosing_points(shape: Shape, margin: float) -> Array:
    """Return points, in a shape's frame, whose convex hull encloses it closely."""
    half_sides = np.add(shape.bounds, margin)
    if shape.kind in ("box", "hull"):
        return np.asarray(CORNERS * half_sides)
    # An octagon's corners are 8% farther out than its sides.
    angles = np.arange(8) * np.pi / 4
    ring = np.column_stack([1.08 * np.cos(angles), 1.08 * np.sin(angles), np.ones(8)])
    return np.asarray(np.concatenate([ring, ring * (1, 1, -1)]) * half_sides)
