"""From an object's visible points to its whole box, with what is hidden inferred from what it stands on."""

from dataclasses import dataclass

import numpy as np

from capgym.primitives.shape_fits import footprint_yaw
from capgym.primitives.vision.regions import EMPTY, ImageRegion, sight
from capgym.primitives.vision.separation import flat_top
from capgym.primitives.vision.support import Support, quantile
from capgym.robots.camera import Frame
from capgym.robots.pose import Array, about_z, to_matrix, unit

RESTING_GAP = 0.015
"""Metres by which an overhang can hide the top of the object beneath."""
FLOATING = 0.03
OVERLAP = 0.006
STRAY_SHARE = 0.01
SIDE_SHARE = 0.12


@dataclass(eq=False)
class Extent:
    """A level box: its bounds in the frame that is turned by `yaw` about z."""

    yaw: float
    low: Array
    high: Array
    has_flat_top: bool

    @property
    def rotation(self) -> Array:
        return to_matrix(about_z(self.yaw))

    @property
    def centre(self) -> Array:
        centre: Array = self.rotation @ (self.low + self.high) / 2
        return centre

    @property
    def size(self) -> Array:
        size: Array = self.high - self.low
        return size

    def contains(self, points: Array, margin: float) -> Array:
        local = points @ self.rotation
        return np.asarray(((local > self.low - margin) & (local < self.high + margin)).all(axis=1))


def visible_extent(part: ImageRegion, viewpoint: Array) -> Extent:
    level, on_top = flat_top(part)
    points, noisy = part.points, part.noise > 1e-4
    if noisy and on_top is not None and viewpoint[2] > level + RESTING_GAP:
        # A pixel's direction is exact, so where its ray meets a flat top is free of the depth's noise.
        rays = points[on_top] - viewpoint
        points = points.copy()
        points[on_top] = viewpoint + rays * ((level - viewpoint[2]) / rays[:, 2:])
    yaw = footprint_yaw(points)
    local = points @ to_matrix(about_z(yaw))
    low, high = local.min(axis=0), local.max(axis=0)
    if noisy:
        sides = local[local[:, 2] < level - 4 * part.noise]
        low[2] = quantile(local[:, 2], STRAY_SHARE)
        # Noise lies along the rays, so across the view a bound is nearly exact.
        view = unit(points[0] - viewpoint)[:2] @ to_matrix(about_z(yaw))[:2, :2]
        for axis, noise in enumerate(abs(view) * part.noise):
            low[axis] = -_noisy_bound(-local[:, axis], -sides[:, axis], noise)
            high[axis] = _noisy_bound(local[:, axis], sides[:, axis], noise)
    high[2] = level
    return Extent(yaw, low, high, on_top is not None)


def _noisy_bound(values: Array, side_values: Array, noise: float) -> float:
    """The upper bound of `values`. Where a side is seen there, its points scatter evenly about the bound."""
    outermost = quantile(values, 1 - STRAY_SHARE / 2)
    on_side = side_values[side_values > outermost - 7 * noise]
    return quantile(on_side, 0.6) if len(on_side) > SIDE_SHARE * len(values) else outermost


def stand(frame: Frame, measured: list[tuple[ImageRegion, Extent]], support: Support) -> None:
    """Extend each box, in place, down to what it stands on, and complete those that are covered."""
    measured = sorted(measured, key=lambda pair: pair[1].high[2])
    for index, (part, box) in enumerate(measured):
        if not (under := [pair for pair in measured[:index] if _rests_on(box, pair[1])]):
            if not _floats(frame, part, box, floor := support.z_at(*box.centre[:2])):
                box.low[2] = floor
            continue
        covered, beneath = max(under, key=lambda pair: len(pair[0]))
        if not beneath.has_flat_top:
            beneath.high[2] = max(beneath.high[2], box.low[2] - part.spacing / 2)
        _complete_covered(frame, covered, beneath)
        box.low[2] = beneath.high[2]


def _floats(frame: Frame, part: ImageRegion, box: Extent, floor: float) -> bool:
    """Whether the camera sees through where its lower part would be, as under something that is carried."""
    if box.low[2] - floor < FLOATING:
        return False
    beneath = np.linspace((*box.centre[:2], floor + RESTING_GAP), (*box.centre[:2], box.low[2]), 8)
    return EMPTY in sight(frame, beneath, part)


def _rests_on(box: Extent, other: Extent) -> bool:
    if not -OVERLAP < box.low[2] - other.high[2] < RESTING_GAP:
        return False
    # Of a covered object only the near side may show, so the footprints need only meet.
    offset = abs(box.centre @ other.rotation - (other.low + other.high) / 2)[:2]
    reach = (abs(other.rotation.T @ box.rotation) @ box.size + other.size)[:2] / 2
    top_shows = other.has_flat_top and min(other.size[:2]) > 2 * OVERLAP
    return bool((offset < reach + (-OVERLAP if top_shows else OVERLAP)).all())


def _complete_covered(frame: Frame, part: ImageRegion, box: Extent) -> None:
    """With its top hidden, an object's depth is unknown. Take it to be as deep as it is wide, unless the
    camera sees through where it would then be."""
    view = ((box.centre - frame.pose.position) @ box.rotation)[:2]
    deep = int(abs(view).argmax())
    if (missing := box.size[1 - deep] - box.size[deep]) <= 0:
        return
    bound, outwards = (box.high, 1.0) if view[deep] > 0 else (box.low, -1.0)
    inset, steps = 2 * part.spacing + 2 * part.noise, np.linspace(0, missing, 40)
    rows = np.empty((len(steps), 9, 3))
    rows[..., deep] = (bound[deep] + outwards * steps)[:, None]
    rows[..., 1 - deep] = np.linspace(box.low[1 - deep] + inset, box.high[1 - deep] - inset, 9)
    rows[..., 2] = box.high[2] - part.noise
    empty = (sight(frame, rows @ box.rotation.T, part) == EMPTY).any(axis=1)
    bound[deep] += outwards * (max(steps[empty.argmax()] - part.spacing, 0.0) if empty.any() else missing)
