"""This module defines the objects, parts and supports that perception hands to the policy.

The policy is the code, usually a language model's, that calls the primitives. Lengths are in metres in the base frame,
and pixels are in the policy's convention.
"""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from capgym.primitives.camera import Camera
from capgym.primitives.results import Result
from capgym.primitives.vision.bounding_boxes import BoundingBox
from capgym.primitives.vision.detections import Detection
from capgym.primitives.vision.level_surfaces import LevelSurface
from capgym.robots.pose import Array

NOTABLE_UNCERTAINTY = 0.005
"""An object's uncertainty is printed only if it is at least this."""


@dataclass(frozen=True, eq=False)
class Object(Result):
    """This is one detected object, or one part of an object, as `find_objects` and `locate` describe it.

    Attributes:
        pixel: A pixel on it, in the picture of `camera`.
        radius: The radius of its body if that is round about an upright axis, which then runs through `position`.
        cut_off: Whether it reaches beyond the picture.
        hidden: Whether something is in front of a part of it.
        uncertainty: The metres by which `position` may well be off.
        parts: Its parts by name, such as "handle", "cap" and "rim". A second handle is "handle2".
    """

    color: str
    position: Array
    size: Array
    yaw: float
    pixel: tuple[int, int]
    camera: str
    points: Array = field(repr=False)
    radius: float | None = None
    cut_off: bool = False
    hidden: bool = False
    uncertainty: float = 0.0
    parts: dict[str, "Object"] = field(default_factory=dict)

    def _shown_fields(self) -> dict[str, object]:
        """Leave out what is as usual, and give the parts by their names alone."""
        shown = super()._shown_fields() | {"parts": list(self.parts)}
        if self.uncertainty < NOTABLE_UNCERTAINTY:
            del shown["uncertainty"]
        optional_names = ("radius", "cut_off", "hidden", "parts")
        return {name: value for name, value in shown.items() if name not in optional_names or value}


@dataclass(frozen=True, eq=False)
class Support(Result):
    """This is a level surface, as far as it shows. `size` is along its x and y axes when it is turned by `yaw`."""

    position: Array
    size: Array
    yaw: float
    points: Array = field(repr=False)


def to_object(
    camera: Camera, detection: Detection, box: BoundingBox | None = None, points: Array | None = None
) -> Object:
    """Return a camera's detection as the policy gets it. `box` and `points` replace its own, if they are given."""
    box = box or detection.box
    if points is None:
        points = detection.region.points
    parts: dict[str, Object] = {}
    for part in detection.parts:
        count = sum(name.startswith(part.name) for name in parts)
        parts[f"{part.name}{count + 1}" if count else part.name] = to_object(camera, part)
    return Object(
        color=detection.color,
        position=box.centre,
        size=box.size,
        yaw=box.yaw,
        pixel=camera.pixels.from_pixels_rounded(*detection.pixel, detection.piece.frame.intrinsics),
        camera=camera.name,
        points=points.astype(np.float32),
        radius=float(box.size[0] / 2) if box.is_round else None,
        cut_off=detection.is_cut_off,
        hidden=detection.is_hidden,
        uncertainty=detection.uncertainty,
        parts=parts,
    )


def to_support(surface: LevelSurface) -> Support:
    """Return a level surface as the policy gets it."""
    centre, sides, degrees = cv2.minAreaRect(surface.points[:, :2].astype(np.float32))
    quarter_turns = round(degrees / 90)
    size = np.roll(sides, quarter_turns)
    yaw = math.radians(degrees - 90 * quarter_turns)
    return Support(np.append(centre, surface.height), size, yaw, surface.points.astype(np.float32))
