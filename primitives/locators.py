"""Finding an object from its description, in the cameras' pictures."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import cv2
import numpy as np

from capgym.errors import InputError
from capgym.primitives.descriptions import (
    DescribedObject,
    NotFoundError,
    check_description,
    choose,
    shape_words,
    words_of,
)
from capgym.primitives.session import Session
from capgym.primitives.vision.colors import color_word
from capgym.primitives.vision.extent import visible_extent
from capgym.primitives.vision.features import is_handle, marks, protrusion
from capgym.primitives.vision.regions import ImageRegion
from capgym.primitives.vision.segmentation import POINTING_SLACK, Detection, Segmentation
from capgym.primitives.vision.separation import flat_top
from capgym.primitives.vision.support import Support
from capgym.robots.pose import Array, Pose, about_z

SQUARE_FILL = 0.87
"""Of its bounding rectangle, a circle fills 0.79 and a rectangle all."""
OCCLUDER_GAP = 0.05
PLAIN_VIEW = 0.03
"""The share of an object's outline that may border on something well in front of it."""


@dataclass(frozen=True, eq=False)
class LocatedObject:
    pose: Pose
    size: Array
    points: Array
    """Its surface, as far as it is known."""
    obstacles: Array
    support: Support


Locator: TypeAlias = Callable[[Session, str], LocatedObject]


class Grounder(Protocol):
    """Something that points at what words describe, such as a vision model."""

    def point(self, rgb: Array, description: str) -> tuple[float, float] | None:
        """A pixel (u, v) on it, or None if it cannot tell."""

    def settings(self) -> dict[str, object]:
        """For the record."""


def locate_by_sight(session: Session, description: str) -> LocatedObject:
    """Through the first camera that has the object in plain view, or else the one that sees it best."""
    views: list[tuple[float, Segmentation, Detection, list[str]]] = []
    misses: list[NotFoundError] = []
    for name in session.robot.rig.camera_names:
        survey = session.camera(name).segmentation()
        seen = list(_describe(survey, set(words_of(description)), rightwards(session)))
        try:
            index, unchecked = choose(description, [candidate for _, candidate in seen])
        except NotFoundError as miss:
            misses.append(miss)
            continue
        views.append((_hidden_share(survey, seen[index][0]), survey, seen[index][0], unchecked))
        if views[-1][0] < PLAIN_VIEW:
            break
    if not views:
        raise misses[0]
    hidden, survey, found, unchecked = min(views, key=lambda view: view[0])
    if unchecked:
        session.notify(f'cannot check the word "{unchecked[0]}"; this is the only object that fits the rest')
    if hidden >= PLAIN_VIEW:
        session.notify(f'"{description}" is partly hidden, so its pose may be off')
    return _located(found, survey)


def locate_by_pointing(grounder: Grounder, session: Session, description: str) -> LocatedObject:
    check_description(description)
    survey = session.camera().segmentation()
    if (pixel := grounder.point(survey.frame.rgb, description)) is None:
        raise InputError(f'the vision model cannot tell where "{description}" is.')
    for found, _ in reversed(list(_describe(survey, set(words_of(description)), rightwards(session)))):
        if np.hypot(found.part.u - pixel[0], found.part.v - pixel[1]).min() <= POINTING_SLACK:
            return _located(found, survey)
    raise InputError(f'the vision model pointed at no object for "{description}".')


def rightwards(session: Session) -> Array:
    """The direction that is to the right in the main camera's picture."""
    cameras = session.robot.rig.cameras
    pose = cameras[0].pose if cameras else session.camera().frame().pose
    return pose.rotation[:, 0]


def _located(found: Detection, survey: Segmentation) -> LocatedObject:
    box = found.box
    return LocatedObject(
        Pose(box.centre, about_z(box.yaw)), box.size, found.part.points, survey.obstacles(), survey.support
    )


def _describe(survey: Segmentation, asked: set[str], right: Array) -> Iterator[tuple[Detection, DescribedObject]]:
    """Each object; then, if the words ask for them, handles and marks."""

    def entry(found: Detection, words: set[str], is_part: bool = False) -> tuple[Detection, DescribedObject]:
        noun = next(
            (
                word
                for word in ("handle", "spill", "bowl", "bin", "plate", "cube", "bar", "box", "cylinder", "ball")
                if word in words
            ),
            "object",
        )
        box = found.box
        return found, DescribedObject(
            frozenset({found.color, *words}),
            box.centre,
            box.size,
            f"{found.color} {noun}",
            float(box.centre @ right),
            is_part,
        )

    def piece(part: ImageRegion) -> Detection:
        return Detection(
            part, visible_extent(part, survey.frame.pose.position), color_word(survey.frame.rgb[part.v, part.u]), (0, 0)
        )

    for found in survey.objects:
        yield entry(found, _shapes(found, survey))
    for found in survey.objects if "handle" in asked else []:
        if part := found.part if is_handle(found, survey) else protrusion(found.part):
            yield entry(piece(part), {"handle"}, is_part=True)
    if "spill" in asked and (part := marks(survey)):
        yield entry(piece(part), {"spill"})


def _shapes(found: Detection, survey: Segmentation) -> set[str]:
    box = found.box
    points = found.part.points
    area = cv2.contourArea(cv2.convexHull(points[:, :2].astype(np.float32)))
    outline = "square" if area > SQUARE_FILL * math.prod(box.size[:2]) else "round"
    middle = points[np.hypot(*(points - box.centre)[:, :2].T) < min(box.size[:2]) / 4, 2]
    if len(middle) and middle.max() < box.centre[2]:
        return {"bin", "box"} if outline == "square" else {"bowl"}
    if any(other is not found and abs(other.box.low[2] - box.high[2]) < 1e-6 for other in survey.objects):
        # With something on it, its outline does not show: it may be of any shape that has a flat top.
        return shape_words(box.size, "square") | shape_words(box.size, "round")
    if flat_top(found.part)[1] is None:
        return shape_words(box.size, "dome")
    return shape_words(box.size, outline)


def _hidden_share(survey: Segmentation, found: Detection) -> float:
    """Beyond the picture's edge counts as hidden too."""
    depth = np.pad(survey.frame.depth, 2, constant_values=0.0)
    mask = np.zeros(depth.shape, np.uint8)
    mask[found.part.v + 2, found.part.u + 2] = 1
    around = depth[cv2.dilate(mask, np.ones((5, 5), np.uint8)) > mask]
    return float((around < np.nanmin(depth[mask > 0]) - OCCLUDER_GAP).mean())
