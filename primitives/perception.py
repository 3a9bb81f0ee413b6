"""The primitives that see. They use pixels, depth and the joint encoders, and nothing else."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import cv2
import numpy as np

from capgym.errors import InputError
from capgym.primitives.arguments import Convert, Image, Mask, MismatchError, Vector, finite
from capgym.primitives.camera import Camera
from capgym.primitives.definition import primitive
from capgym.primitives.reasons import CallError
from capgym.primitives.results import Result, rounded, short_text
from capgym.primitives.session import Session
from capgym.primitives.vision.prompted import BACKGROUND, mask_at, mask_in_box
from capgym.primitives.vision.segmentation import Detection, Segmentation
from capgym.robots.camera import Frame
from capgym.robots.pose import Array

MAX_SHOWN = 8
MAX_SHOWN_PIXELS = 2048 * 2048
"""Pictures a turn, and their pixels in all. The docstring of `show` tells the policy both."""
FUSED_CELL = 0.002
MAX_CAMERAS = 16
SPILL = 0.01
FILLED = 0.995


def _box(value: Any) -> Array:
    return finite(value, "4 numbers, two opposite corners in pixels", (4,))


def _names(value: Any) -> list[str]:
    names = list(value) if isinstance(value, list | tuple) else [value]
    if not 1 <= len(names) <= MAX_CAMERAS or not all(isinstance(name, str) for name in names):
        raise MismatchError("a camera's name, or a list of names")
    return names


@dataclass(frozen=True, eq=False)
class View(Result):
    rgb: Array
    depth: Array
    intrinsics: Array = field(repr=False)
    pose: Array = field(repr=False)


@dataclass(frozen=True, eq=False)
class Object(Result):
    color: str
    position: Array
    size: Array
    yaw: float
    pixel: tuple[int, int]
    points: Array = field(repr=False)


@dataclass(frozen=True, eq=False)
class Segment(Result):
    mask: Array = field(repr=False)
    points: Array
    box: tuple[int, int, int, int]


@primitive
def look(camera: Camera) -> View:
    """A picture: `.rgb` (height x width x 3), `.depth` (metres, NaN where unknown), the 3 x 3 `.intrinsics`, and
    the 4 x 4 `.pose` that takes camera coordinates (x right, y down, z ahead) to the base frame."""
    frame = camera.frame()
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = frame.pose.rotation, frame.pose.position
    return View(frame.rgb, frame.depth, frame.intrinsics.matrix, pose)


@primitive
def deproject(session: Session, camera: Camera, u: float, v: float) -> Array:
    """The [x, y, z] of the surface seen at a pixel."""
    point = camera.point(u, v)
    if session.robot.rig.workspace.excess(point):
        session.notify(f"the pixel {camera.pixels.ordered(u, v)} shows the background, outside the workspace")
    return rounded(point)


@primitive
def project(camera: Camera, point: Vector) -> tuple[float, float]:
    """The pixel (u, v) at which a point would be seen. It may lie off the image."""
    frame = camera.frame()
    u, v, depth = frame.project(point).tolist()
    if depth < 1e-3:
        raise InputError(f'point {short_text(point)} is behind the camera "{camera.name}".')
    return camera.pixels.from_pixels(u, v, frame.intrinsics)


@primitive
def find_objects(camera: Camera) -> list[Object]:
    """What stands on the table, or on something that does, from left to right in the image.

    Each has a `.color` word, the `.position` of its centre, its `.size` [along x, along y, height] when turned
    by `.yaw`, a `.pixel` (u, v) on it, and its visible `.points`. What the arm hides or the picture's edge cuts off
    is missed, and often what the hand holds.
    A box goes down to what it seems to stand on, so for a raised part use `.points`. A printed object's colour
    word is rough, and a thing with a handle or a cap may be listed as several: check in the picture.
    """
    survey = _survey_in_depth(camera)
    return [_describe(camera, survey, found) for found in survey.objects]


@primitive
def object_at(camera: Camera, u: float, v: float) -> Object:
    """The object of `find_objects` that is seen at a pixel."""
    survey = _survey_in_depth(camera)
    found = survey.object_at(*camera.pixels.to_pixels(u, v, survey.frame.intrinsics))
    if found is None:
        seen = ", ".join(f"{each.color} at {each.pixel}" for each in find_objects(camera)[:10]) or "none"
        raise InputError(f"no object is seen at {short_text(camera.pixels.ordered(u, v))}. Objects in view: {seen}.")
    return _describe(camera, survey, found)


@primitive
def segment(
    session: Session,
    camera: Camera,
    u: float | None = None,
    v: float | None = None,
    box: Annotated[Array, Convert(_box)] | None = None,
) -> Segment:
    """The thing at a pixel, or the main thing in `box` = [u0, v0, u1, v1]: its `.mask`, `.points` and `.box`.

    Unlike `find_objects`, it also finds flat marks, and things that stand on nothing.
    """
    frame, pixels, learned = camera.frame(), camera.pixels, session.segmenter
    image = frame.intrinsics
    if box is None and u is not None and v is not None:
        pixel = pixels.to_pixels(u, v, image)
        mask = learned.mask(frame.rgb, np.array([pixel])) if learned else mask_at(camera.segmentation(), *pixel)
    elif box is not None and u is None and v is None:
        corners = [pixels.to_pixels(*pixels.ordered(*corner), image) for corner in box.reshape(2, 2).tolist()]
        (left, right), (top, bottom) = (sorted(map(round, pair)) for pair in zip(*corners, strict=True))
        if learned:
            mask = learned.mask(frame.rgb, np.array([(left, top), (right, bottom)]))
        else:
            mask = mask_in_box(camera.segmentation(), (slice(top, bottom + 1), slice(left, right + 1)))
    else:
        raise InputError("give either a pixel, u and v, or a box.")
    if not mask.any():
        raise InputError("nothing was found there.")
    if camera.senses_depth and camera.segmentation().robot_share(mask) > 0.5:
        session.notify("this is part of the robot, which may be hiding what you meant")
    if box is not None and mask[top : bottom + 1, left : right + 1].mean() > FILLED:
        session.notify("this fills the whole box, so it may be the table or the background")
    if mask.mean() > BACKGROUND:
        session.notify(f"this covers {mask.mean():.0%} of the image, so it may be the table or the background")
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    bounds = (*pixels.whole(left, top, image), *pixels.whole(left + width - 1, top + height - 1, image))
    return Segment(mask, frame.points(_cleared_of_spill(frame, mask) if learned else mask), bounds)


@primitive
def point_cloud(
    session: Session, mask: Mask | None = None, camera: Annotated[list[str], Convert(_names)] | None = None
) -> Array:
    """The N x 3 points of the pixels in `mask`, which must be of this `camera`'s present view.

    With no mask: all in the workspace, the robot left out; and a list of cameras gives their points fused.
    """
    cameras = list(dict.fromkeys(map(session.camera, camera))) if camera else [session.camera()]
    if mask is None:
        clouds = [survey.frame.points(survey.scene_mask()) for survey in (each.segmentation() for each in cameras)]
        return (clouds[0] if len(clouds) == 1 else _fused(np.concatenate(clouds))).astype(np.float32)
    if len(cameras) > 1:
        raise InputError("a mask is of one camera's picture, so give one camera with it.")
    frame = cameras[0].frame()
    if mask.shape != frame.depth.shape:
        raise InputError(f"mask must have the image's shape {frame.depth.shape}, got {mask.shape}.")
    return frame.points(mask).astype(np.float32)


@primitive
def show(session: Session, image: Image) -> None:
    """Add a picture (RGB, a mask or a depth image) to what you get back from this turn: up to 8, each at most 2048
    pixels a side, with 2048 x 2048 pixels in all."""
    if len(session.shown) >= MAX_SHOWN:
        raise InputError(f"at most {MAX_SHOWN} pictures can be shown in a turn.")
    if image.shape[1:] == (3,):
        raise CallError(f"image must be a picture, got {len(image)} points. `project` gives their pixels.")
    if sum(each.shape[0] * each.shape[1] for each in (*session.shown, image)) > MAX_SHOWN_PIXELS:
        raise InputError(
            f"a turn's pictures may have {MAX_SHOWN_PIXELS} pixels in all. Thin it, as in image[::2, ::2]."
        )
    if image.dtype != np.uint8:
        image = _to_bytes(image)
    session.shown.append(np.array(image if image.ndim == 3 else np.dstack([image] * 3)))


def _cleared_of_spill(frame: Frame, mask: Array) -> Array:
    """A learned mask may be a pixel too wide, and there its points would lie on whatever is far behind."""
    inner = cv2.erode(mask.astype(np.uint8), np.ones((5, 5), np.uint8)).view(bool) & np.isfinite(frame.depth)
    farthest = cv2.dilate(np.where(inner, frame.depth, 0).astype(np.float32), np.ones((7, 7), np.uint8))
    near: Array = mask & ((farthest == 0) | (frame.depth < farthest + SPILL))
    return near


def _fused(points: Array) -> Array:
    """The mean of the points in each small cube, so that what several cameras see counts once."""
    cells = np.floor(points / FUSED_CELL).astype(np.int64) @ [1 << 42, 1 << 21, 1]
    _, owners, counts = np.unique(cells, return_inverse=True, return_counts=True)
    means: Array = np.column_stack([np.bincount(owners, axis) for axis in points.T]) / counts[:, None]
    return means


def _to_bytes(image: Array) -> Array:
    """Colours keep their scale, be it 0 to 1 or 0 to 255. One channel is stretched over the whole range."""
    with np.errstate(all="ignore"):
        values = image.astype(np.float64)
        known = np.isfinite(values)
        low, high = (values[known].min(), values[known].max()) if known.any() else (0.0, 1.0)
        if image.ndim == 2 and len(np.unique(values[known][::97])) > 50:
            # By rank, or a far wall would take the whole range and leave the table black.
            values[known] = np.searchsorted(np.sort(values[known]), values[known])
            low, high = 0.0, values[known].max()
        if image.ndim == 3 or low == high:
            low, high = 0.0, 1.0 if high <= 1 else 255.0
        scaled = np.nan_to_num((values - low) / (high - low), posinf=0.0)
    return np.asarray((scaled.clip(0, 1) * 255).round(), dtype=np.uint8)


def _survey_in_depth(camera: Camera) -> Segmentation:
    if not camera.senses_depth:
        raise InputError(f'the camera "{camera.name}" has no depth. Point at a pixel, with `deproject` or `segment`.')
    return camera.segmentation()


def _describe(camera: Camera, survey: Segmentation, found: Detection) -> Object:
    pixel = camera.pixels.whole(*found.pixel, survey.frame.intrinsics)
    box = found.box
    return Object(found.color, box.centre, box.size, box.yaw, pixel, found.part.points.astype(np.float32))
