"""One picture's account of the scene: the support surface, and each object that stands on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from capgym.errors import InputError
from capgym.primitives.shape_fits import fit_circle, thinned
from capgym.primitives.vision.colors import color_word
from capgym.primitives.vision.extent import Extent, stand, visible_extent
from capgym.primitives.vision.regions import EMPTY, HIDDEN, ImageRegion, find_parts, sight
from capgym.primitives.vision.self_filter import remove_robot
from capgym.primitives.vision.separation import split
from capgym.primitives.vision.support import Support, find_support
from capgym.robots.camera import Frame
from capgym.robots.pose import Array
from capgym.robots.rig import Workspace
from capgym.robots.shapes import Shape

MIN_HEIGHT = 0.003
HEIGHT_SIGMAS = 2.5
MIN_SIZE = 0.008
"""Metres that an object's visible part must span in two directions."""
PATCH_MARGIN = 0.003
SCRAP_RATIO = 4
SAME_LEVEL = 0.006
SLIVER_PIXELS = 2.0
RIM_POINTS = 20
IN_HAND = 0.02
"""Metres from the tool point within which a raised object is being held."""
RAISED = 0.015
POINTING_SLACK = 4.0
"""Pixels by which a pointer may miss."""


@dataclass(frozen=True, eq=False)
class Detection:
    part: ImageRegion
    box: Extent
    color: str
    pixel: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Segmentation:
    frame: Frame
    workspace: Workspace
    solids: Sequence[tuple[Shape, Array, Array]]
    support: Support
    parts: list[ImageRegion]
    """All that rises from the support and is not the robot."""
    objects: list[Detection]

    def object_at(self, u: float, v: float, slack: float = POINTING_SLACK) -> Detection | None:
        misses = [np.hypot(found.part.u - u, found.part.v - v).min() for found in self.objects]
        return self.objects[int(np.argmin(misses))] if misses and min(misses) <= slack else None

    def obstacles(self) -> Array:
        return np.concatenate([np.empty((0, 3)), *(part.points for part in self.parts)])

    def robot_share(self, mask: Array) -> float:
        rest = mask.copy()
        remove_robot(rest, self.frame, self.solids, self.support.noise)
        return 1 - np.count_nonzero(rest) / int(np.count_nonzero(mask))

    def scene_mask(self) -> Array:
        """The pixels that show the workspace and not the robot."""
        mask = np.ones(self.frame.depth.shape, bool)
        _keep_workspace(mask, self.frame, self.workspace, axes=(0, 1, 2))
        remove_robot(mask, self.frame, self.solids, self.support.noise)
        return mask


def segment_frame(
    frame: Frame, workspace: Workspace, solids: Sequence[tuple[Shape, Array, Array]], tools: Sequence[Array]
) -> Segmentation:
    support = find_support(frame, workspace)
    heights = frame.distances_along(support.normal)
    if support.noise > 1e-5:
        heights -= HEIGHT_SIGMAS * support.noise * frame.depth * abs(frame.pose.position[2] - support.offset)
    mask = heights > support.offset + MIN_HEIGHT
    _keep_workspace(mask, frame, workspace, axes=(0, 1))
    remove_robot(mask, frame, solids, support.noise)

    parts = [piece for part in find_parts(frame, mask, support.noise) for piece in split(frame, part)]
    measured = [(part, box) for part, box in _absorb_patches(frame, parts) if np.sort(box.size)[1] >= MIN_SIZE]
    standing = [(part, box) for part, box in measured if not _goes_with_robot(part, box, support, solids, tools)]
    stand(frame, standing, support)
    # Only now is a covered object's whole box known, and with it which scraps are its own.
    standing = [(part, box) for part, box in standing if not _is_scrap_of_another(part, standing)]
    objects = [Detection(part, box, _color(frame, part), _innermost(part)[0]) for part, box in standing]
    return Segmentation(frame, workspace, solids, support, parts, sorted(objects, key=lambda found: found.pixel))


def _keep_workspace(mask: Array, frame: Frame, workspace: Workspace, axes: Sequence[int]) -> None:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    window = (slice(top, top + height), slice(left, left + width))
    for axis in axes:
        along = frame.distances_along(np.eye(3)[axis], window)
        mask[window] &= (along >= workspace.low[axis]) & (along <= workspace.high[axis])


def _absorb_patches(frame: Frame, parts: list[ImageRegion]) -> list[tuple[ImageRegion, Extent]]:
    """Join to a larger part each one that has no bulk of its own: a label on it, or a sliver of its side."""
    kept: list[tuple[ImageRegion, Extent]] = []
    for part in sorted(parts, key=len, reverse=True):
        box = visible_extent(part, frame.pose.position)
        margin = PATCH_MARGIN + 2 * part.noise
        sliver = _innermost(part)[1] < SLIVER_PIXELS
        flat = sliver or box.size.min() < margin + part.spacing
        for index, (larger, bounds) in enumerate(kept):
            if (flat and bounds.contains(part.points, margin).mean() > 0.8) or (
                sliver and _continues(frame, larger, bounds, part)
            ):
                kept[index] = (larger.joined(part), bounds)
                break
            if (
                (flat and _is_crest(bounds, part, box))
                or _shares_rim(larger, bounds, part, box)
                or _emerges_behind(frame, larger, bounds, part, box)
            ):
                kept[index] = (whole := larger.joined(part), visible_extent(whole, frame.pose.position))
                break
        else:
            kept.append((part, box))
    return kept


def _continues(frame: Frame, larger: ImageRegion, bounds: Extent, sliver: ImageRegion) -> bool:
    """A side seen almost edge on falls apart into strips, each a jump in depth from the last."""
    beside = np.hypot(larger.u - sliver.u.mean(), larger.v - sliver.v.mean()).min() < 3 * SLIVER_PIXELS
    return bool(
        beside
        and _color(frame, sliver) == _color(frame, larger)
        and bounds.contains(sliver.points, bounds.size.max()).all()
    )


def _is_crest(bounds: Extent, fin: ImageRegion, box: Extent) -> bool:
    """An upright fin on a top that is not flat, such as a carton's seam, could not stand there by itself."""
    is_upright = box.size[2] > box.size[:2].min() and abs(box.low[2] - bounds.high[2]) < SAME_LEVEL
    return bool(is_upright and not bounds.has_flat_top and bounds.contains(fin.points, box.size[2] + SAME_LEVEL).all())


def _shares_rim(larger: ImageRegion, bounds: Extent, wall: ImageRegion, box: Extent) -> bool:
    """The outside of a bowl may have another colour than its inside, but both end in one circle."""
    if abs(box.high[2] - bounds.high[2]) > SAME_LEVEL or not bounds.contains(box.centre[None], RAISED * 2)[0]:
        return False
    inner, outer = (thinned(part.points[part.points[:, 2] > box.high[2] - SAME_LEVEL], 100) for part in (larger, wall))
    if min(len(inner), len(outer)) < RIM_POINTS:
        return False
    try:
        _, _, radius, error = fit_circle(np.concatenate([inner, outer]) * (1, 1, 0))
    except InputError:
        # The two tops lie on one line, as the fronts of two boxes do.
        return False
    return bool(error < PATCH_MARGIN and radius < np.ptp(outer, axis=0).max())


def _emerges_behind(frame: Frame, larger: ImageRegion, bounds: Extent, patch: ImageRegion, box: Extent) -> bool:
    """A top that is crossed by something on it shows again on the far side, at the same height."""
    is_a_top = (patch.points[:, 2] > bounds.high[2] - SAME_LEVEL).mean() > 0.5
    if not is_a_top or box.high[2] > bounds.high[2] + SAME_LEVEL or _color(frame, patch) != _color(frame, larger):
        return False
    between = np.linspace(bounds.centre, box.centre, 40)
    between[:, 2] = min(box.high[2], bounds.high[2])
    seen = sight(frame, between, larger)
    return HIDDEN in seen and EMPTY not in seen


def _is_scrap_of_another(part: ImageRegion, measured: list[tuple[ImageRegion, Extent]]) -> bool:
    larger = (box for other, box in measured if len(other) > SCRAP_RATIO * len(part))
    return any(box.contains(part.points, PATCH_MARGIN + 2 * part.noise).all() and _hugs(box, part) for box in larger)


def _hugs(box: Extent, part: ImageRegion) -> bool:
    """Whether the part lies on the box's faces. What is deeper inside is in a container."""
    return not box.contains(part.points, -PATCH_MARGIN - 2 * part.noise).any()


def _color(frame: Frame, part: ImageRegion) -> str:
    return color_word(frame.rgb[part.v, part.u])


def _goes_with_robot(
    part: ImageRegion,
    box: Extent,
    support: Support,
    solids: Sequence[tuple[Shape, Array, Array]],
    tools: Sequence[Array],
) -> bool:
    """Whether it is off the table and in the hand, or clings to the arm, as a cable that its model lacks would."""
    if box.low[2] - support.z_at(*box.centre[:2]) < RAISED:
        return False
    if box.contains(np.array(tools), IN_HAND).any():
        return True
    points, centre = thinned(part.points, 30), box.centre
    near = [solid for solid in solids if math.dist(solid[1], centre) < math.hypot(*solid[0].bounds) + 3 * IN_HAND]
    touching = [
        shape.contains(*((points - position) @ rotation).T, margin=IN_HAND) for shape, position, rotation in near
    ]
    return bool(near and np.any(touching, axis=0).mean() > 0.9)


def _innermost(part: ImageRegion) -> tuple[tuple[int, int], float]:
    """The pixel deepest inside the part, and how deep. A centroid may be in a hole, or on something in front."""
    left, top = int(part.u.min()) - 1, int(part.v.min()) - 1
    mask = np.zeros((part.v.max() - top + 2, part.u.max() - left + 2), np.uint8)
    mask[part.v - top, part.u - left] = 1
    _, depth, _, (u, v) = cv2.minMaxLoc(cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_3))
    return (u + left, v + top), depth
