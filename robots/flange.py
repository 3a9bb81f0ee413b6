"""This module finds where to mount a gripper on an arm whose URDF or MJCF file has none.

The flange is a frame on the last link whose z axis points out of the arm. Files follow no one convention for it, so
each candidate frame is checked against the last link's geometry. Where that leaves doubt, the user is asked to name
the flange. All poses and points are in the model's world frame, and bodies, joints and sites are given by their ids.
"""

import re
from dataclasses import dataclass

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.base_frame import PARALLEL_COSINE
from capgym.robots.model_file import ancestry, solid_corners
from capgym.robots.pose import Array, Pose, norm, unit

FLANGE_NAME = re.compile(r"attach|flange|tool0", re.IGNORECASE)
"""This matches what MuJoCo Menagerie and ROS-Industrial call the frame at which a tool is mounted."""
OUTWARD_COSINE = 0.5
"""A z axis points outwards if its cosine is above this. It allows a tool on a bracket that is bent by up to 60°."""
MIN_OFFSET = 0.005
"""One point must lie this many metres beyond another for the offset to show a direction."""
SAME_POSITION = 0.001
"""Two frames are at the same position if they are within this many metres."""
MAX_OVERHANG = 0.06
"""A link that reaches more metres than this past its origin would stand between the fingers of a gripper put there."""


@dataclass(frozen=True, eq=False)
class _LastLink:
    """This holds the geometry that shows which direction points out of the arm at its last link.

    Attributes:
        anchor: A point on the last joint's axis.
        axis: The direction of that axis, which may point into the arm or out of it.
        corners: The corners of the link's solid shapes. It may have none.
        previous_link_centre: The centre of the link before it.
    """

    anchor: Array
    axis: Array
    corners: Array
    previous_link_centre: Array

    def outward_axis(self, default_centre: Array) -> Array | None:
        """Return the joint's axis, pointing outwards, if the link extends along it, and otherwise None.

        Args:
            default_centre: The point that stands in for the link's centre if the link has no shapes.
        """
        centre = _box_centre(self.corners, default_centre)
        axial_offset = float((centre - self.previous_link_centre) @ self.axis)
        # A link that lies over twice as far beside the axis as along it does not count as extending along it.
        if abs(axial_offset) < max(MIN_OFFSET, norm(self.radial_offset(centre)) / 2):
            return None
        if axial_offset > 0:
            return self.axis
        return -self.axis

    def radial_offset(self, point: Array) -> Array:
        """Return the shortest vector from the joint's axis to a point."""
        from_anchor = point - self.anchor
        offset: Array = from_anchor - self.axis * (from_anchor @ self.axis)
        return offset

    def points_outwards(self, frame: Pose) -> bool:
        """Return whether a frame's z axis points out of the arm. It is also True if the geometry shows no direction.

        A tool may be mounted along the last joint's axis, or on the side of the link that sticks out from that axis.
        """
        outward_directions = []
        outward_axis = self.outward_axis(frame.position)
        if outward_axis is not None:
            outward_directions.append(outward_axis)
        radial_offset = self.radial_offset(frame.position)
        if norm(radial_offset) < MIN_OFFSET and outward_axis is None:
            radial_offset = self.radial_offset(_box_centre(self.corners, frame.position))
        if norm(radial_offset) >= MIN_OFFSET:
            outward_directions.append(unit(radial_offset))
        if not outward_directions:
            return True
        return any(frame.rotation[:, 2] @ direction > OUTWARD_COSINE for direction in outward_directions)

    def end_face(self, frame: Pose) -> Pose:
        """Return the frame, moved along its z axis to where the link's shapes end."""
        forward = frame.rotation[:, 2]
        overhang = ((self.corners - frame.position) @ forward).max(initial=0.0)
        return frame.shifted(forward * overhang)


def find_flange(model: mujoco.MjModel, data: mujoco.MjData, joints: list[int], body: int, site: int | None) -> Pose:
    """Return the flange on the link that the last of `joints` turns.

    It is the named site, or else a frame that is named as a flange, or else it is derived from the body and its shapes.

    Args:
        body: The body that the user named, or the one that has the named site.
        site: The site that the user named, if any. It is used as it is, provided that it points outwards.

    Raises:
        InputError: The model leaves the outward direction in doubt. The message names the frames that would do.
    """
    link = _measure_last_link(model, data, joints)
    named_frames = _named_frames(model, data, int(model.body_weldid[body]))
    outward_frames = {name: frame for name, frame in named_frames.items() if link.points_outwards(frame)}
    if site is not None:
        site_frame = Pose.of(data.site_xpos[site], data.site_xquat[site])
        if not link.points_outwards(site_frame):
            problem = f'the z axis of the site "{model.site(site).name}" does not point out of the arm'
            raise _flange_error(problem, outward_frames)
        return site_frame

    body_name = model.body(body).name
    body_frame = Pose.of(data.xpos[body], data.xquat[body])
    flanges = {name: frame for name, frame in outward_frames.items() if FLANGE_NAME.search(name)}
    if link.points_outwards(body_frame):
        # The named body would do, so only one of its sites may take its place.
        body_sites = {model.site(site_id).name for site_id in np.flatnonzero(model.site_bodyid == body)}
        flanges = {name: frame for name, frame in flanges.items() if name in body_sites}
    if flanges:
        first, *others = flanges.values()
        if not all(_is_same_flange(first, other) for other in others):
            raise _flange_error(f'"{body_name}" has more than one flange', flanges)
        return first

    flange = _flange_from_geometry(link, body_frame, has_joint=bool(model.body_jntnum[body]))
    if flange is None:
        problem = f'the z axis of "{body_name}" does not point out of the arm, and its shapes show no flange'
        raise _flange_error(problem, outward_frames)
    return flange


def _flange_from_geometry(link: _LastLink, body_frame: Pose, has_joint: bool) -> Pose | None:
    """Derive the flange from the named body's frame and the link's shapes, or return None if they show none.

    The origin of a body that has a joint is at that joint, which may be deep inside the link. A fixed body's origin
    was put where it is on purpose, so it is never moved.
    """
    if link.points_outwards(body_frame):
        end_face = link.end_face(body_frame)
        if has_joint and end_face.distance(body_frame) > MAX_OVERHANG:
            return end_face
        return body_frame

    outward_axis = link.outward_axis(body_frame.position)
    if outward_axis is None:
        return None
    turned_frame = _with_z_along(body_frame, outward_axis)
    is_centred = norm(link.radial_offset(_box_centre(link.corners, body_frame.position))) < MIN_OFFSET
    if turned_frame is None or not is_centred:
        return None
    if not has_joint:
        return turned_frame
    if not len(link.corners):
        return None
    return link.end_face(turned_frame)


def _measure_last_link(model: mujoco.MjModel, data: mujoco.MjData, joints: list[int]) -> _LastLink:
    last_joint = joints[-1]
    last_body = int(model.jnt_bodyid[last_joint])
    anchor = data.xanchor[last_joint].copy()
    # If the previous link has no shapes, an earlier joint stands in for it. The joints of a wrist often meet in one
    # point, which shows no direction, so it is the last joint that lies somewhere else.
    previous_anchor = anchor
    for other_anchor in data.xanchor[joints]:
        if norm(other_anchor - anchor) > MIN_OFFSET:
            previous_anchor = other_anchor
    previous_body = ancestry(model, last_body)[-2]
    previous_link_centre = _box_centre(_link_corners(model, data, previous_body), previous_anchor)
    return _LastLink(anchor, data.xaxis[last_joint].copy(), _link_corners(model, data, last_body), previous_link_centre)


def _link_corners(model: mujoco.MjModel, data: mujoco.MjData, body: int) -> Array:
    """Return the corners of the solid shapes of a body, and of all bodies that are rigidly joined to it."""
    rigid_group = np.flatnonzero(model.body_weldid == model.body_weldid[body]).tolist()
    return solid_corners(model, data, rigid_group)


def _named_frames(model: mujoco.MjModel, data: mujoco.MjData, link_body: int) -> dict[str, Pose]:
    """Return the frames of the named bodies that are fixed to a link, and of the named sites on all of them."""
    bodies = np.flatnonzero(model.body_weldid == link_body)
    frames = {}
    for body in bodies:
        if body != link_body:
            frames[model.body(body).name] = Pose.of(data.xpos[body], data.xquat[body])
    for site in np.flatnonzero(np.isin(model.site_bodyid, bodies)):
        frames.setdefault(model.site(site).name, Pose.of(data.site_xpos[site], data.site_xquat[site]))
    frames.pop("", None)
    return frames


def _box_centre(points: Array, default: Array) -> Array:
    """Return the centre of the points' bounding box, or `default` if there are no points."""
    if not len(points):
        return default
    centre: Array = (points.min(axis=0) + points.max(axis=0)) / 2
    return centre


def _is_same_flange(first: Pose, second: Pose) -> bool:
    """Return whether two frames have the same origin and the same z axis."""
    is_parallel = bool(first.rotation[:, 2] @ second.rotation[:, 2] > PARALLEL_COSINE)
    return first.distance(second) < SAME_POSITION and is_parallel


def _with_z_along(frame: Pose, direction: Array) -> Pose | None:
    """Turn a frame by a quarter or a half turn, so that its z axis points along `direction`.

    Return None unless ±x, ±y or -z points that way already.
    """
    x, y, z = frame.rotation.T
    axes_and_rotations = [
        (y, -x * np.pi / 2),
        (-y, x * np.pi / 2),
        (x, y * np.pi / 2),
        (-x, -y * np.pi / 2),
        (-z, x * np.pi),
    ]
    for axis, rotation in axes_and_rotations:
        if axis @ direction > PARALLEL_COSINE:
            return frame.turned(rotation)
    return None


def _flange_error(problem: str, suitable_frames: dict[str, Pose]) -> InputError:
    """Return the error that states a problem, and tells the user which frame to name or to add."""
    if suitable_frames:
        names = ", ".join(f'"{name}"' for name in suitable_frames)
        return InputError(f"{problem}. Name the flange, whose z axis points outwards. These would do: {names}.")
    return InputError(f"{problem}. Add a site or a fixed link at the flange, with its z axis outwards, and name that.")
