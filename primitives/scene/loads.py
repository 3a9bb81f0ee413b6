"""This module models a load, which is an object that a hand holds or is about to hold.

The model begins as the object looked where it stood, completed by symmetry where no camera saw it. From then on it
moves with the hand, and each new view takes away what it sees through and adds what else is seen to move along. Lengths
are in metres. The tool frame lies between the fingertips.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from capgym.primitives.scene.depth_views import DepthView
from capgym.primitives.scene.settling import settling_motion
from capgym.primitives.scene.surfaces import POINT_SPACING, WALL_SPACING, Surfaces, is_near
from capgym.primitives.shape_fits import footprint_yaw
from capgym.primitives.vision.detections import Detection
from capgym.primitives.vision.patches import connected_pixels
from capgym.primitives.vision.point_clouds import one_per_voxel
from capgym.primitives.vision.segmentation import Segmentation
from capgym.robots.convex_bounds import ConvexBound
from capgym.robots.pose import Array, Pose, about_z, to_matrix

GRIP_REACH = 0.03
"""The object in a hand has been seen within this distance of the point between the fingertips, or round it."""
FURNITURE_SIDES = (0.17, 0.3, 0.6)
"""A thing is furniture if its shortest, middle or longest side is longer than this. Only its handle is then held."""
SAME_SURFACE = 0.007
"""Points that lie this close together belong to one surface."""
OUTDATED_SHARE = 0.3
"""An object has moved since a picture was taken if more than this share of its points has been forgotten."""
MIN_CARRY = 0.02
"""A load grows only once it has been carried this far, since until then it cannot be told from what it stood on."""
JOINING_DISTANCE = 0.02
"""A newly seen surface is part of the load if it comes this close to it."""
MAX_OLD_SHARE = 0.15
"""It is not if this share of it has been seen in the same place before."""
KNOWN_POINTS = 150
UNKNOWN_REACH = 0.05
"""A load with fewer points than that joins within this distance, since views leave out what is next to the fingers."""
MAX_REACH = 0.4
"""No part of a load is farther than this from the fingertips."""
ROUND_SHARE = 0.42
"""Points go round an axis if their mean is within this share of the diameter from it. A half ring's is at 0.32."""
MIN_POINTS = 4


@dataclass(frozen=True, eq=False)
class Load:
    """This is what a hand holds.

    Attributes:
        seen: The points of it that have been seen, in the tool frame.
        guessed: The points that complete it, in the tool frame.
        taken_at: The tool's pose when it took hold.
        level_at: The tool's pose at which the object would stand as it did then. It differs once that has settled.
    """

    seen: Array
    guessed: Array
    taken_at: Pose
    level_at: Pose

    @classmethod
    def of(cls, seen: Array, guessed: Array, hand: Pose) -> "Load":
        """Return the load that these base-frame points become when a hand takes hold of them at this pose."""
        to_tool = hand.inverse()
        return cls(to_tool.apply(seen), to_tool.apply(guessed), hand, hand)

    @cached_property
    def points(self) -> Array:
        """Return all its points, in the tool frame. One that no camera has seen is a speck between the fingertips."""
        points = np.concatenate([self.seen, self.guessed])
        if len(points) < MIN_POINTS:
            return np.concatenate([np.eye(3), -np.eye(3)]) * POINT_SPACING
        return points

    @cached_property
    def bound(self) -> ConvexBound:
        """Return its convex bound, in the tool frame."""
        upright_axes = to_matrix(about_z(footprint_yaw(self.level_at.apply(self.points))))
        return ConvexBound.around(self.points, self.level_at.rotation.T @ upright_axes)

    def seen_again(self, view: DepthView, mask: Array, hand: Pose, still: Surfaces) -> tuple["Load", Array]:
        """Return the load as a new view shows it, and which pixels of `mask` show it. `still` is all else."""
        points = view.frame.points(mask)
        own_points = hand.apply(self.points)
        is_own = is_near(points, own_points, SAME_SURFACE)
        if hand.distance(self.taken_at) < MIN_CARRY:
            return self, _selected(mask, is_own)
        is_in_reach = np.linalg.norm(points - hand.position, axis=1) < MAX_REACH
        is_old = np.zeros_like(is_in_reach)
        is_old[is_in_reach] = np.isfinite(still.distances(points[is_in_reach], SAME_SURFACE))
        # A basket's inside is new too, and close to what is lowered into it, but it continues what has been there.
        pieces = connected_pixels(_selected(mask, is_in_reach & ~is_own), view.links())[mask]
        old_shares = np.bincount(pieces, is_old) / np.bincount(pieces).clip(min=1)
        is_new = is_in_reach & ~is_old & (is_own | (old_shares[pieces] < MAX_OLD_SHARE))
        labels = connected_pixels(_selected(mask, is_new), view.links())[mask]
        is_joined = is_new & is_near(points, own_points, JOINING_DISTANCE if self._is_known else UNKNOWN_REACH)
        is_added = np.isin(labels, np.unique(labels[is_joined]))
        added = hand.inverse().apply(points[is_added])
        settled = self._settled(added)
        old_seen, guessed = (each[~view.sees_through(hand.apply(each))] for each in (settled.seen, settled.guessed))
        seen = np.concatenate([added, old_seen])
        updated = replace(settled, seen=seen[one_per_voxel(seen, POINT_SPACING)], guessed=guessed)
        return updated, _selected(mask, is_own | is_added)

    @property
    def _is_known(self) -> bool:
        return len(self.seen) > KNOWN_POINTS

    def _settled(self, seen: Array) -> "Load":
        """Return the load moved in the hand so that it lies where it is now seen."""
        motion = settling_motion(self.points, seen)
        if motion is None:
            return self
        return Load(
            motion.apply(self.seen), motion.apply(self.guessed), self.taken_at, self.level_at @ motion.inverse()
        )


def object_around(position: Array, segmentations: Sequence[Segmentation], surfaces: Surfaces) -> tuple[Array, Array]:
    """Return the seen and the guessed points of the object that fingertips at this position would hold."""
    nearest = [_detection_at(position, segmentation) for segmentation in segmentations]
    detections = [each for each in nearest if each and _is_still_there(each, surfaces) and not _is_furniture(each)]
    if not detections:
        nearby = surfaces.within(position - GRIP_REACH, position + GRIP_REACH)
        return nearby.points[~nearby.is_guessed], nearby.points[:0]
    clearest = min(detections, key=lambda each: (each.is_cut_off, each.uncertainty))
    seen = np.concatenate([each.region.points for each in detections])
    # Another picture may have merged the object with a neighbour.
    if not clearest.is_cut_off:
        seen = seen[clearest.box.contains(seen, JOINING_DISTANCE) | is_near(seen, clearest.region.points, GRIP_REACH)]
    seen = seen[one_per_voxel(seen, POINT_SPACING)]
    box = clearest.box
    guessed = _mirrored(seen[box.contains(seen, POINT_SPACING)], box.centre, surfaces)
    # An object reaches down to what it stands on, though a camera above it sees none of that.
    both = np.concatenate([seen, guessed])
    floor = min(box.low[2], seen[:, 2].min())
    lowest = both[both[:, 2] <= seen[:, 2].min() + SAME_SURFACE]
    sole = np.column_stack([lowest[:, :2], np.full(len(lowest), floor)])
    guessed = np.concatenate([sole, guessed, surfaces.walls_under(lowest, floor=floor)])
    return seen, guessed[one_per_voxel(guessed, WALL_SPACING)]


def with_far_side(points: Array, segmentations: Sequence[Segmentation], surfaces: Surfaces) -> Array:
    """Return some points of an object, with their mirror image in its axis if it is round."""
    middle = points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]
    for segmentation in segmentations:
        detection = _detection_at(middle, segmentation)
        if detection and detection.box.is_round and _is_still_there(detection, surfaces):
            # Only a part that goes round the axis has a far side. A handle has none, nor has a piece of a rim.
            box = detection.box
            on_body = points[box.contains(points, POINT_SPACING)]
            if len(on_body) and np.linalg.norm(on_body.mean(axis=0)[:2] - box.centre[:2]) < ROUND_SHARE * box.size[0]:
                return np.concatenate([points, _mirrored(on_body, box.centre, surfaces)])
            break
    return points


def without_object(surfaces: Surfaces, points: Array) -> Surfaces:
    """Return the surfaces without the object that has these points, and without the walls guessed under it."""
    if not len(points):
        return surfaces
    bottom = points[:, 2].min()
    is_gone = is_near(surfaces.points, points, SAME_SURFACE)
    # What it stood on is as near, and stays.
    is_gone &= (surfaces.points[:, 2] > bottom + POINT_SPACING / 2) | is_near(surfaces.points, points, POINT_SPACING)
    is_lower_guess = surfaces.is_guessed & (surfaces.points[:, 2] < points[:, 2].max())
    is_gone[is_lower_guess] |= is_near(surfaces.points[is_lower_guess, :2], points[:, :2], SAME_SURFACE)
    return surfaces.without(is_gone)


def _mirrored(points: Array, centre: Array, surfaces: Surfaces) -> Array:
    """Return the points turned half round an upright axis, without those that land in space that was seen empty."""
    mirrored = points * (-1, -1, 1) + 2 * centre * (1, 1, 0)
    return np.asarray(mirrored[~surfaces.is_free(mirrored)])


def _detection_at(position: Array, segmentation: Segmentation) -> Detection | None:
    """Return the object that comes nearest to a position, if any is close or has the position inside it."""
    detections = segmentation.objects + segmentation.held
    distances = [float(np.linalg.norm(each.region.points - position, axis=1).min()) for each in detections]
    for index, detection in enumerate(detections):
        if detection.box.contains(position[None], 0.0)[0] and not _is_furniture(detection):
            distances[index] = min(distances[index], GRIP_REACH) / 2
    if not detections or min(distances) > GRIP_REACH:
        return None
    return detections[int(np.argmin(distances))]


def _is_still_there(detection: Detection, surfaces: Surfaces) -> bool:
    points = detection.region.points
    is_forgotten = np.isinf(surfaces.distances(points, SAME_SURFACE)) & (surfaces.heights(points) > SAME_SURFACE)
    return bool(is_forgotten.mean() < OUTDATED_SHARE)


def _is_furniture(detection: Detection) -> bool:
    return bool((np.sort(detection.box.size) > FURNITURE_SIDES).any())


def _selected(mask: Array, is_selected: Array) -> Array:
    """Return the mask of those of a mask's pixels that are selected, in the order of their rows."""
    selection = np.zeros_like(mask)
    selection[mask] = is_selected
    return selection
