"""Finding an object from its description, in the cameras' pictures."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import cv2
import numpy as np

from capgym.primitives.grounding import Candidate, NotFoundError, choose, shape_words
from capgym.primitives.session import Session
from capgym.primitives.vision.splitting import flat_top
from capgym.primitives.vision.support import Support
from capgym.primitives.vision.survey import Found, Survey
from capgym.robots.pose import Array, Pose, about_z

SQUARE_FILL = 0.87
"""Of its bounding rectangle, a circle fills 0.79 and a rectangle all."""
OCCLUDER_GAP = 0.05
PLAIN_VIEW = 0.03
"""The share of an object's outline that may border on something well in front of it."""


@dataclass(frozen=True, eq=False)
class Located:
    pose: Pose
    size: Array
    points: Array
    """Its surface, as far as it is known."""
    obstacles: Array
    support: Support


Locator: TypeAlias = Callable[[Session, str], Located]


def locate_by_sight(session: Session, description: str) -> Located:
    """Through the first camera that has the object in plain view, or else the one that sees it best."""
    views: list[tuple[float, Survey, Found, list[str]]] = []
    misses: list[NotFoundError] = []
    for name in session.robot.rig.camera_names:
        survey = session.camera(name).survey()
        try:
            index, unchecked = choose(description, [_candidate(found, survey) for found in survey.objects])
        except NotFoundError as miss:
            misses.append(miss)
            continue
        views.append((_hidden_share(survey, survey.objects[index]), survey, survey.objects[index], unchecked))
        if views[-1][0] < PLAIN_VIEW:
            break
    if not views:
        raise misses[0]
    hidden, survey, found, unchecked = min(views, key=lambda view: view[0])
    if unchecked:
        session.notify(f'cannot check the word "{unchecked[0]}"; this is the only object that fits the rest')
    if hidden >= PLAIN_VIEW:
        session.notify(f'"{description}" is partly hidden, so its pose may be off')
    box = found.box
    return Located(Pose(box.centre, about_z(box.yaw)), box.size, found.part.points, survey.obstacles(), survey.support)


def _candidate(found: Found, survey: Survey) -> Candidate:
    box, on_top = found.box, flat_top(found.part)[1]
    if any(other is not found and abs(other.box.low[2] - box.high[2]) < 1e-6 for other in survey.objects):
        # With something on it, its outline does not show: it may be of any shape that has a flat top.
        shapes = shape_words(box.size, "square") | shape_words(box.size, "round")
    elif on_top is None:
        shapes = shape_words(box.size, "dome")
    else:
        area = cv2.contourArea(cv2.convexHull(found.part.points[:, :2].astype(np.float32)))
        shapes = shape_words(box.size, "square" if area > SQUARE_FILL * math.prod(box.size[:2]) else "round")
    noun = next((word for word in ("cube", "bar", "box", "cylinder", "ball") if word in shapes), "object")
    return Candidate(frozenset({found.color, *shapes}), box.centre, box.size, f"{found.color} {noun}")


def _hidden_share(survey: Survey, found: Found) -> float:
    """Beyond the picture's edge counts as hidden too."""
    depth = np.pad(survey.frame.depth, 2, constant_values=0.0)
    mask = np.zeros(depth.shape, np.uint8)
    mask[found.part.v + 2, found.part.u + 2] = 1
    around = depth[cv2.dilate(mask, np.ones((5, 5), np.uint8)) > mask]
    return float((around < np.nanmin(depth[mask > 0]) - OCCLUDER_GAP).mean())
