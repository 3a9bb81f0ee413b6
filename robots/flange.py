"""Where a gripper goes on an arm whose file has none: a frame whose z axis points out of the last link."""

import re
from dataclasses import dataclass

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.base_frame import PARALLEL
from capgym.robots.model_file import ancestry, solid_shapes
from capgym.robots.panda import WHITE
from capgym.robots.pose import Array, Pose, norm, unit

FLANGE_NAME = re.compile(r"attach|flange|tool0", re.IGNORECASE)
"""What MuJoCo Menagerie and ROS-Industrial call the place for a tool."""
OUTWARDS = 0.5
"""The cosine above which a z axis points outwards. It allows a tool on a bracket that is bent by up to 60°."""
CLEAR_OFFSET = 0.005
"""Metres by which one part must lie beyond another for that to show a direction."""
SAME_PLACE = 0.001
"""Metres within which two frames are at one place."""
BURIED = 0.06
"""Metres. A link that reaches further past its own origin would stand between the fingers of a gripper put there."""


@dataclass(frozen=True, eq=False)
class _LastLink:
    """What the last joint and the shapes around it show of the way out of the arm."""

    anchor: Array
    axis: Array
    corners: Array
    """Of the link's solid shapes. It may have none."""
    behind: Array
    """The middle of the link before it."""

    def along(self, point: Array) -> Array | None:
        """The joint's axis, pointing outwards, if the link lies along it. `point` stands in for missing shapes."""
        middle = _middle(self.corners, point)
        ahead = float((middle - self.behind) @ self.axis)
        if abs(ahead) < max(CLEAR_OFFSET, norm(self.sideways(middle)) / 2):
            return None
        return self.axis if ahead > 0 else -self.axis

    def sideways(self, point: Array) -> Array:
        """The shortest way from the joint's axis to a point."""
        offset: Array = point - self.anchor - self.axis * ((point - self.anchor) @ self.axis)
        return offset

    def allows(self, frame: Pose) -> bool:
        """Whether the frame's z axis points out of the arm, or nothing shows which way that is."""
        along = self.along(frame.position)
        side = self.sideways(frame.position)
        if norm(side) < CLEAR_OFFSET and along is None:
            side = self.sideways(_middle(self.corners, frame.position))
        ways = [] if along is None else [along]
        if norm(side) >= CLEAR_OFFSET:
            ways.append(unit(side))
        return not ways or any(frame.rotation[:, 2] @ way > OUTWARDS for way in ways)


def find_flange(model: mujoco.MjModel, data: mujoco.MjData, joints: list[int], body: int, site: int | None) -> Pose:
    """The flange at a site, or else on a body, of the link that the last of `joints` turns.

    Raises an InputError, which names the frames that would do, if the model leaves the way out in doubt.
    """
    link = _last_link(model, data, joints)
    frames = _frames(model, data, int(model.body_weldid[body]))
    fitting = {name: frame for name, frame in frames.items() if link.allows(frame)}
    if site is not None:
        frame = Pose.of(data.site_xpos[site], data.site_xquat[site])
        if not link.allows(frame):
            raise _refusal(f'the z axis of the site "{model.site(site).name}" does not point out of the arm', fitting)
        return frame

    name, own = model.body(body).name, Pose.of(data.xpos[body], data.xquat[body])
    sites = {model.site(each).name for each in np.flatnonzero(model.site_bodyid == body)}
    marked = {each: frame for each, frame in fitting.items() if FLANGE_NAME.search(each)}
    if link.allows(own):
        marked = {each: frame for each, frame in marked.items() if each in sites}
    if marked:
        first, *others = marked.values()
        if not all(_is_same(first, other) for other in others):
            raise _refusal(f'"{name}" has more than one flange', marked)
        return first

    # The origin of a link with a joint is at that joint, which may be deep inside it. A fixed frame was put in place.
    is_link = bool(model.body_jntnum[body])
    if link.allows(own):
        face = _face(link, own)
        return face if is_link and face.distance(own) > BURIED else own
    outwards = link.along(own.position)
    turned = None if outwards is None else _turned(own, outwards)
    is_centred = norm(link.sideways(_middle(link.corners, own.position))) < CLEAR_OFFSET
    if turned is None or not is_centred or (is_link and not len(link.corners)):
        raise _refusal(f'the z axis of "{name}" does not point out of the arm, and its shapes show no flange', fitting)
    return _face(link, turned) if is_link else turned


def _last_link(model: mujoco.MjModel, data: mujoco.MjData, joints: list[int]) -> _LastLink:
    def corners(body: int) -> Array:
        parts = np.flatnonzero(model.body_weldid == model.body_weldid[body]).tolist()
        shapes = [shape for part in parts for shape in solid_shapes(model, data, part, Pose.of(), WHITE)]
        return np.concatenate([np.empty((0, 3)), *(shape.corners for shape in shapes)])

    last, anchor = int(model.jnt_bodyid[joints[-1]]), data.xanchor[joints[-1]].copy()
    # The joints of a wrist often meet in one point, which shows no direction.
    apart = [each for each in data.xanchor[joints] if norm(each - anchor) > CLEAR_OFFSET]
    behind = _middle(corners(ancestry(model, last)[-2]), (apart or [anchor])[-1])
    return _LastLink(anchor, data.xaxis[joints[-1]].copy(), corners(last), behind)


def _frames(model: mujoco.MjModel, data: mujoco.MjData, link: int) -> dict[str, Pose]:
    """The named sites of a link, and the named bodies that are fixed to it."""
    bodies = np.flatnonzero(model.body_weldid == link)
    frames = {model.body(each).name: Pose.of(data.xpos[each], data.xquat[each]) for each in bodies if each != link}
    for site in np.flatnonzero(np.isin(model.site_bodyid, bodies)):
        frames.setdefault(model.site(site).name, Pose.of(data.site_xpos[site], data.site_xquat[site]))
    frames.pop("", None)
    return frames


def _middle(corners: Array, default: Array) -> Array:
    return (corners.min(axis=0) + corners.max(axis=0)) / 2 if len(corners) else default


def _is_same(one: Pose, other: Pose) -> bool:
    return one.distance(other) < SAME_PLACE and bool(one.rotation[:, 2] @ other.rotation[:, 2] > PARALLEL)


def _turned(frame: Pose, outwards: Array) -> Pose | None:
    """The frame with its z axis where another of its axes points outwards, or None if none does."""
    x, y, z = frame.rotation.T
    turns = [(y, -x * np.pi / 2), (-y, x * np.pi / 2), (x, y * np.pi / 2), (-x, -y * np.pi / 2), (-z, x * np.pi)]
    return next((frame.turned(turn) for axis, turn in turns if axis @ outwards > PARALLEL), None)


def _face(link: _LastLink, frame: Pose) -> Pose:
    """The frame, moved along its z axis to where the link's shapes end."""
    forward = frame.rotation[:, 2]
    return frame.shifted(forward * ((link.corners - frame.position) @ forward).max(initial=0.0))


def _refusal(problem: str, frames: dict[str, Pose]) -> InputError:
    if frames:
        names = ", ".join(f'"{name}"' for name in frames)
        return InputError(f"{problem}. Name the flange, whose z axis points outwards. These would do: {names}.")
    return InputError(f"{problem}. Add a site or a fixed link at the flange, with its z axis outwards, and name that.")
