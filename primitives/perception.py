"""This module defines the primitives that see. They use pixels, depth and the joint encoders, and nothing else.

Primitives are the functions that the policy, usually a language model, calls from its code. Their docstrings are its
prompt, where they appear in this order. It does not pass their `session`, and only chooses their `camera` by name. A
turn is one run of its code, and `session.notify` adds a line to the text that it gets back.

Points are in metres in the base frame. Pixels that come from the policy or go to it are in its `PixelConvention`, which
may put v before u, and may run from 0 to 1000 across the image.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

import cv2
import numpy as np

from capgym.errors import InputError
from capgym.primitives.arguments import Convert, Image, Mask, MismatchError, Vector, finite_array
from capgym.primitives.camera import Camera
from capgym.primitives.definition import primitive
from capgym.primitives.locators import find_described
from capgym.primitives.objects import Object, Support, to_object, to_support
from capgym.primitives.reasons import CallError
from capgym.primitives.results import Result, rounded, short_text
from capgym.primitives.session import Session
from capgym.primitives.vision.display import to_rgb_bytes
from capgym.primitives.vision.fusion import fuse_detections
from capgym.primitives.vision.point_clouds import fuse_points, without_background_fringe
from capgym.primitives.vision.prompted import BACKGROUND_SHARE, mask_at, mask_in_box
from capgym.robots.camera import Frame, Window
from capgym.robots.pose import Array

MAX_SHOWN_PICTURES = 8
MAX_SHOWN_PIXELS = 2048 * 2048
"""A turn's shown pictures may have this many pixels in all. The docstring of `show` repeats both of these limits."""
MAX_CAMERAS = 16
MAX_LISTED_OBJECTS = 10
MIN_PROJECTED_DEPTH = 1e-3
"""A point that is less than this many metres ahead of a camera counts as behind it."""
ROBOT_SHARE = 0.5
"""A mask is taken for a part of the robot if more than this share of it lies on the robot."""
FILLED_BOX_SHARE = 0.995
"""A mask that fills more than this share of its box has no outline there, and so may be the table."""


def _to_pixel_box(value: Any) -> Array:
    return finite_array(value, "4 numbers, two opposite corners in pixels", (4,))


def _to_camera_names(value: Any) -> list[str]:
    names = list(value) if isinstance(value, list | tuple) else [value]
    if not 1 <= len(names) <= MAX_CAMERAS or not all(isinstance(name, str) for name in names):
        raise MismatchError("a camera's name, or a list of names")
    return names


CameraNames: TypeAlias = Annotated[list[str], Convert(_to_camera_names)]


@dataclass(frozen=True, eq=False)
class View(Result):
    """This is the picture that `look` returns, with all that it takes to turn its pixels into points."""

    rgb: Array
    depth: Array
    intrinsics: Array = field(repr=False)
    pose: Array = field(repr=False)


@dataclass(frozen=True, eq=False)
class Segment(Result):
    """This is what `segment` returns. `box` holds the top left and bottom right pixels of the mask's bounds."""

    mask: Array = field(repr=False)
    points: Array
    box: tuple[int, int, int, int]


@primitive
def look(camera: Camera) -> View:
    """A picture: `.rgb` (height x width x 3), `.depth` (metres, NaN where unknown), the 3 x 3 `.intrinsics`, and
    the 4 x 4 `.pose` that takes camera coordinates (x right, y down, z ahead) to the base frame."""
    frame = camera.frame()
    pose = np.eye(4)
    pose[:3, :3] = frame.pose.rotation
    pose[:3, 3] = frame.pose.position
    return View(frame.rgb, frame.depth, frame.intrinsics.matrix, pose)


@primitive
def deproject(session: Session, camera: Camera, u: float, v: float) -> Array:
    """The [x, y, z] of the surface seen at a pixel."""
    point = camera.point(u, v)
    if session.robot.rig.workspace.distance_outside(point):
        session.notify(f"the pixel {camera.pixels.ordered(u, v)} shows the background, outside the workspace")
    return rounded(point)


@primitive
def project(camera: Camera, point: Vector) -> tuple[float, float]:
    """The pixel (u, v) at which a point would be seen. It may lie off the image."""
    frame = camera.frame()
    u, v, depth = frame.project(point).tolist()
    if depth < MIN_PROJECTED_DEPTH:
        raise InputError(f'point {short_text(point)} is behind the camera "{camera.name}".')
    return camera.pixels.from_pixels(u, v, frame.intrinsics)


@primitive
def find_objects(session: Session, camera: CameraNames | None = None) -> list[Object]:
    """The objects in view, from left to right, without the robot and what it holds. A list of cameras is merged.

    Each has a `.color` word, the `.position` of its centre, its `.size` [x, y, height] when turned by `.yaw`, a
    `.pixel` (u, v) in its `.camera`, and its visible `.points`. A round one has a `.radius`, and its `.size` leaves
    out a handle. `.parts` may map "handle", "handle2", "cap", "knob" and "rim" to such objects. If it is `.cut_off`
    or partly `.hidden`, `.position` may be off by `.uncertainty`. Furniture may be listed as several things.
    """
    cameras = _cameras_named(session, camera)
    detections = {chosen.name: chosen.segmentation(session.segmenter).objects for chosen in cameras}
    objects = []
    for fused in fuse_detections(detections):
        name, clearest = fused.views[0]
        objects.append(to_object(session.camera(name), clearest, fused.box(), fused.points))
    return objects


@primitive
def object_at(session: Session, camera: Camera, u: float, v: float) -> Object:
    """The object of `find_objects` that is seen at a pixel."""
    segmentation = camera.segmentation(session.segmenter)
    column, row = camera.pixels.to_pixels(u, v, segmentation.frame.intrinsics)
    detection = segmentation.object_at(column, row)
    if detection is None:
        in_view = find_objects(session, [camera.name])[:MAX_LISTED_OBJECTS]
        listing = ", ".join(f"{other.color} at {other.pixel}" for other in in_view) or "none"
        pixel = short_text(camera.pixels.ordered(u, v))
        raise InputError(f"no object is seen at {pixel}. Objects in view: {listing}.")
    return to_object(camera, detection)


@primitive
def locate(session: Session, description: str, camera: CameraNames | None = None) -> Object:
    """The object or part that words describe: "the left red mug's handle", "the bowl between the plate and the box".

    It goes by colour, shape (cube, box, bar, cylinder, ball, bowl, plate, mug, bottle, pan, pot, bin), part, size,
    place and relation, and raises ValueError if it cannot tell. For names such as stove or butter use `object_at`,
    unless a vision model serves it.
    """
    cameras = _cameras_named(session, camera)
    if camera is None:
        cameras = session.cameras
    match = find_described(session, description, cameras)
    return to_object(match.camera, match.detection)


@primitive
def find_supports(camera: Camera) -> list[Support]:
    """The level surfaces in view, lowest first, each with the `.position`, `.size`, `.yaw` and `.points` that show."""
    return [to_support(surface) for surface in camera.segmentation().level_surfaces()]


@primitive
def segment(
    session: Session,
    camera: Camera,
    u: float | None = None,
    v: float | None = None,
    box: Annotated[Array, Convert(_to_pixel_box)] | None = None,
) -> Segment:
    """The thing at a pixel, or the main one in `box` = [u0, v0, u1, v1], even a flat mark: its `.mask`, `.points` and
    `.box`."""
    frame = camera.frame()
    window = None
    if box is None and u is not None and v is not None:
        mask = _mask_at_pixel(session, camera, frame, u, v)
    elif box is not None and u is None and v is None:
        window = _box_to_window(camera, frame, box)
        mask = _mask_in_window(session, camera, frame, window)
    else:
        raise InputError("give either a pixel, u and v, or a box.")
    if not mask.any():
        raise InputError("nothing was found there.")
    _notify_if_doubtful(session, camera, mask, window)

    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    top_left = camera.pixels.from_pixels_rounded(left, top, frame.intrinsics)
    bottom_right = camera.pixels.from_pixels_rounded(left + width - 1, top + height - 1, frame.intrinsics)
    # A learned mask may spill over the object's edge, where its points would lie on the background.
    points_mask = without_background_fringe(frame, mask) if session.segmenter else mask
    return Segment(mask, frame.points(points_mask), (*top_left, *bottom_right))


@primitive
def point_cloud(session: Session, mask: Mask | None = None, camera: CameraNames | None = None) -> Array:
    """The N x 3 points of `mask`, which is of this `camera`'s present view. With no mask: all in the workspace but
    the robot, from one camera or a list."""
    cameras = _cameras_named(session, camera)
    if mask is None:
        clouds = [_workspace_points(chosen) for chosen in cameras]
        if len(clouds) == 1:
            return clouds[0].astype(np.float32)
        return fuse_points(np.concatenate(clouds)).astype(np.float32)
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
    if len(session.shown) >= MAX_SHOWN_PICTURES:
        raise InputError(f"at most {MAX_SHOWN_PICTURES} pictures can be shown in a turn.")
    if image.shape[1:] == (3,):
        raise CallError(f"image must be a picture, got {len(image)} points. `project` gives their pixels.")
    pixel_count = sum(picture.shape[0] * picture.shape[1] for picture in (*session.shown, image))
    if pixel_count > MAX_SHOWN_PIXELS:
        raise InputError(
            f"a turn's pictures may have {MAX_SHOWN_PIXELS} pixels in all. Thin it, as in image[::2, ::2]."
        )
    session.shown.append(to_rgb_bytes(image))


def _mask_at_pixel(session: Session, camera: Camera, frame: Frame, u: float, v: float) -> Array:
    """Segment what is at the policy's pixel, with the session's learned segmenter if it has one."""
    column, row = camera.pixels.to_pixels(u, v, frame.intrinsics)
    if session.segmenter:
        return session.segmenter.mask(frame.rgb, np.array([(column, row)]))
    return mask_at(camera.segmentation(), column, row)


def _box_to_window(camera: Camera, frame: Frame, box: Array) -> Window:
    """Return the slices of rows and columns that the policy's box covers, whichever opposite corners it gives."""
    columns = []
    rows = []
    for corner in box.reshape(2, 2).tolist():
        u, v = camera.pixels.ordered(*corner)
        column, row = camera.pixels.to_pixels(u, v, frame.intrinsics)
        columns.append(round(column))
        rows.append(round(row))
    return slice(min(rows), max(rows) + 1), slice(min(columns), max(columns) + 1)


def _mask_in_window(session: Session, camera: Camera, frame: Frame, window: Window) -> Array:
    """Segment the main thing in the window, with the session's learned segmenter if it has one."""
    if session.segmenter:
        rows, columns = window
        corners = np.array([(columns.start, rows.start), (columns.stop - 1, rows.stop - 1)])
        return session.segmenter.mask(frame.rgb, corners)
    return mask_in_box(camera.segmentation(), window)


def _notify_if_doubtful(session: Session, camera: Camera, mask: Array, window: Window | None) -> None:
    """Tell the policy if a mask seems to be of the robot, the table or the background, and not of an object."""
    if camera.senses_depth and camera.segmentation().robot_share(mask) > ROBOT_SHARE:
        session.notify("this is part of the robot, which may be hiding what you meant")
    if window is not None and mask[window].mean() > FILLED_BOX_SHARE:
        session.notify("this fills the whole box, so it may be the table or the background")
    if mask.mean() > BACKGROUND_SHARE:
        session.notify(f"this covers {mask.mean():.0%} of the image, so it may be the table or the background")


def _workspace_points(camera: Camera) -> Array:
    """Return the points that the camera sees in the workspace, with the robot left out."""
    segmentation = camera.segmentation()
    return segmentation.frame.points(segmentation.scene_mask())


def _cameras_named(session: Session, names: list[str] | None) -> list[Camera]:
    """Return the cameras with these names, each once, or the main camera if there are no names."""
    return list(dict.fromkeys(session.camera(name) for name in names or [])) or [session.camera()]
