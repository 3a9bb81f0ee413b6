"""This module reduces a camera's picture to a depth view, which says where surfaces are and which space is empty.

A view is coarser than the picture, and leaves out the robot and the pixels whose depth cannot be trusted. Lengths are
in metres, and points are in the base frame.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from capgym.primitives.vision.depth_cleaning import clean_depth
from capgym.primitives.vision.segmentation import Segmentation, crop_to_workspace, segment_frame
from capgym.primitives.vision.self_filter import RobotBody, remove_robot, robot_silhouette
from capgym.primitives.vision.silhouettes import segment_silhouettes
from capgym.primitives.vision.support import NEGLIGIBLE_NOISE, SupportPlane, find_support
from capgym.primitives.vision.surfaces import NEIGHBOURS
from capgym.robots.camera import Frame, Intrinsics
from capgym.robots.pose import Array, Pose
from capgym.robots.rig import Workspace

VIEW_WIDTH = 256
"""A view keeps every so many pixels of a picture, so that it is about this many wide."""
ROBOT_MARGIN = 0.014
"""What a fixed camera sees this close to the robot is left out, since an error in its pose may have put it there."""
WRIST_ROBOT_MARGIN = 0.007
"""A wrist camera moves with the hand, and so places it better."""
LINK_MARGIN = 0.035
HAND_LENGTH = 0.1
"""The margin is the first of these for solids farther than the second from the fingertips, since links have covers and
cables that their model lacks."""
WORKSPACE_MARGIN = 0.25
"""Surfaces count up to this far outside the workspace, which bounds only the point between the fingertips."""
GROUND_THICKNESS = 0.003
"""What is seen this close to the table's plane is the table."""
SAME_DEPTH = 0.003
"""A point lies on a surface that is seen if their depths differ by less than this."""
NOISE_SIGMAS = 3.0
"""Each of those tolerances grows by this many standard deviations of the depth's noise."""
JUMP_PIXEL_WIDTHS = 4.0
"""Neighbouring pixels show different surfaces if their depths differ by more than this many times their width."""
_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Picture:
    """This is a camera's frame, with the robot as it stood then.

    Attributes:
        hands: For each arm, the pose of the point between its fingertips.
        is_from_wrist: Whether the camera is on a hand.
    """

    camera: str
    frame: Frame
    body: RobotBody
    hands: Sequence[Pose]
    senses_depth: bool
    is_from_wrist: bool

    def segmentation(self, workspace: Workspace) -> Segmentation:
        """Return the objects in the picture. No learned model is asked, so the answer is the same in a replay."""
        if self.senses_depth:
            return segment_frame(self.frame, workspace, self.body)
        return segment_silhouettes(self.frame, workspace, self.body)


@dataclass(frozen=True, eq=False)
class DepthView:
    """This is what one picture says about space.

    Attributes:
        frame: The coarse picture, whose depth is NaN where it is unknown.
        support: The table's plane in it.
        noise: The standard deviation of its depth at 1 m. It grows with the square of the depth.
        is_surface: The mask of the pixels that show the surroundings, the table included.
    """

    frame: Frame
    support: SupportPlane
    noise: float
    is_surface: Array

    @classmethod
    def of(cls, picture: Picture, workspace: Workspace) -> "DepthView":
        """Return the view that a picture gives."""
        if picture.senses_depth:
            support = find_support(picture.frame, workspace)
            clean = clean_depth(picture.frame, support)
            frame = _coarse(clean.frame)
            noise = clean.noise
        else:
            segmentation = picture.segmentation(workspace)
            support = segmentation.support
            frame = _coarse(_with_guessed_depth(picture, segmentation))
            noise = 0.0
        is_surface = np.isfinite(frame.depth)
        crop_to_workspace(is_surface, frame, workspace, axes=(0, 1, 2), margin=WORKSPACE_MARGIN)
        margin = WRIST_ROBOT_MARGIN if picture.is_from_wrist else ROBOT_MARGIN
        remove_robot(is_surface, frame, picture.body.solids, noise, margin)
        links = [solid for solid in picture.body.solids if _distance_from_hands(solid[1], picture) > HAND_LENGTH]
        remove_robot(is_surface, frame, links, noise, LINK_MARGIN)
        view = cls(frame, support, noise, is_surface)
        if noise > NEGLIGIBLE_NOISE:
            is_surface &= ~view._is_flying()
        return view

    def ground_mask(self) -> Array:
        """Return the mask of the pixels that show the table."""
        heights = self.frame.distances_along(self.support.normal) - self.support.offset
        return np.asarray(self.is_surface & (abs(heights) < GROUND_THICKNESS + self._noise_margin(self.frame.depth)))

    def edge_mask(self) -> Array:
        """Return the mask of the pixels at which a surface ends, and something farther or unknown shows beside it."""
        depth = self.frame.depth
        # A depth camera leaves a shadow with no depth beside an edge, which is wider than its specks.
        shadows = cv2.morphologyEx(np.isnan(depth).view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
        farthest = cv2.dilate(np.where(shadows, np.inf, np.nan_to_num(depth)).astype(np.float32), _NEIGHBOURHOOD)
        return np.asarray(self.is_surface & (farthest - depth > self._jumps))

    def links(self) -> tuple[Array, Array]:
        """Return, across and then down the picture, which neighbouring pixels show one surface."""
        depth = self.frame.depth
        across, down = (abs(depth[first] - depth[second]) < self._jumps[first] for first, second in NEIGHBOURS)
        return across, down

    def sees_through(self, points: Array) -> Array:
        """Return for each point whether the camera saw past it, so that it lies in empty space."""
        gaps, tolerances, _ = self._gaps(points)
        return np.asarray(gaps > tolerances)

    def outdates(self, points: Array) -> Array:
        """Return for each point whether the camera saw past it, or has measured the surface that it lies on anew."""
        gaps, tolerances, shows_surface = self._gaps(points)
        return np.asarray(gaps > np.where(shows_surface, -tolerances, tolerances))

    def _gaps(self, points: Array) -> tuple[Array, Array, Array]:
        """Return how far in front of what was seen each point lies, its tolerance, and whether a surface showed there.

        The gap is NaN for a point that is out of view, or at a pixel with no depth.
        """
        u, v, depths = self.frame.project(points).T
        height, width = self.frame.depth.shape
        is_in_view = (depths > 0) & (u > -0.5) & (u < width - 0.5) & (v > -0.5) & (v < height - 0.5)
        pixels = np.where(is_in_view, np.rint(v) * width + np.rint(u), 0).astype(np.intp)
        gaps = np.where(is_in_view, self._nearest_depths.take(pixels) - depths, np.nan)
        return gaps, SAME_DEPTH + self._noise_margin(depths), self.is_surface.take(pixels)

    @cached_property
    def _nearest_depths(self) -> Array:
        """Return the least depth round each pixel, so that a point on an edge is not taken to be seen through."""
        depth = self.frame.depth
        is_unknown = np.isnan(depth)
        return np.where(is_unknown, np.nan, cv2.erode(np.where(is_unknown, np.inf, depth), _NEIGHBOURHOOD))

    @property
    def _jumps(self) -> Array:
        depth = self.frame.depth
        return np.asarray(depth * (JUMP_PIXEL_WIDTHS / self.frame.intrinsics.fx) + self._noise_margin(depth))

    def _noise_margin(self, depths: Array) -> Array:
        return np.asarray(NOISE_SIGMAS * self.noise * depths**2)

    def _is_flying(self) -> Array:
        """Return the mask of the pixels that are linked to too few neighbours, as those between two surfaces are."""
        link_counts = np.zeros(self.frame.depth.shape, np.uint8)
        for is_linked, (first, second) in zip(self.links(), NEIGHBOURS, strict=True):
            link_counts[first] += is_linked
            link_counts[second] += is_linked
        return link_counts < 2


def _distance_from_hands(position: Array, picture: Picture) -> float:
    return min(math.dist(position, hand.position) for hand in picture.hands)


def _coarse(frame: Frame) -> Frame:
    """Return every so many of a frame's pixels. The arrays are copies, so that the frame's own can be freed."""
    whole = frame.intrinsics
    stride = math.ceil(whole.width / VIEW_WIDTH)
    depth = frame.depth[::stride, ::stride].astype(np.float32)
    height, width = depth.shape
    intrinsics = Intrinsics(width, height, whole.fx / stride, whole.fy / stride, whole.cx / stride, whole.cy / stride)
    return Frame(np.empty((0, 0, 3), np.uint8), depth, intrinsics, frame.pose)


def _with_guessed_depth(picture: Picture, segmentation: Segmentation) -> Frame:
    """Return the frame of a camera that senses no depth, with that of the shapes which its outlines suggest."""
    frame = picture.frame
    depth = frame.depth.copy()
    depth[robot_silhouette(frame, picture.body.solids, ROBOT_MARGIN)] = np.nan
    for detection in segmentation.objects:
        region = detection.region
        depth[region.v, region.u] = frame.project(region.points)[:, 2]
    return Frame(frame.rgb, depth, frame.intrinsics, frame.pose)
