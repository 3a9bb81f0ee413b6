"""This module builds an `ArmModel` from a user's MJCF or URDF file.

The user names a body or a site in the file, and the arm is the chain of revolute joints that leads to it. If the named
body carries two fingers, it becomes the arm's hand. If it carries nothing that moves, it is taken as the flange, and
gets the Panda's gripper. Anything else is refused. A joint's rating is the set of limits that the file states for it.
The tool frame lies between the fingertips, with z pointing out of the hand.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import mujoco
import numpy as np

from capgym.errors import InputError, unknown_name
from capgym.robots.arm_model import ArmModel, Hand, Link
from capgym.robots.arms import UR5E
from capgym.robots.base_frame import base_body, base_frame, is_ur_arm, move_to_origin
from capgym.robots.couplings import require_independent_joints
from capgym.robots.flange import find_flange
from capgym.robots.hand_file import load_hand
from capgym.robots.hand_fingers import NoHandError
from capgym.robots.home_posture import with_home
from capgym.robots.model_file import ancestry, compile_file, errors_prefixed_with, read_file, solid_shapes
from capgym.robots.panda import HAND_LENGTH, PANDA, WHITE
from capgym.robots.pose import IDENTITY, Pose
from capgym.robots.ratings import Rating, joint_rating
from capgym.robots.shapes import Shape, sphere
from capgym.robots.xml_file import urdf_joints

MAX_VELOCITY = 2.0
"""No joint is faster than this, in rad/s, since exporters write 10 or 1000 for a joint that has no rating."""
SPEED_UP_SECONDS = 0.25
"""A joint takes at least this long to reach its full speed. Few files state an acceleration."""
DEFAULT_TORQUE = 100.0
"""A joint for which the file states no torque limit gets this one, in N·m."""
MIN_MASS = 1e-3
"""A body with no mass in the file, or with less, gets this many kilograms, so that its joint can be simulated."""
MIN_INERTIA = 1e-7
"""Each body also gets at least this inertia, in kg·m²."""
HUB_RADIUS = 0.005
"""Each link gets a sphere with this radius in metres at its joint, which carries the mass of a link with no shape."""
HUB_MASS = 0.01
"""That sphere adds this many kilograms to the link."""
MIN_JOINTS = 5
"""An arm needs this many joints to put its hand at a position and also point it."""


def load_arm(path: Path, name: str) -> ArmModel:
    """Load the arm that ends in the body or site `name`, in the arm's base frame and within the file's ratings."""
    file = ArmFile(path, name)
    model = file.model
    data = file.data
    with errors_prefixed_with(path):
        urdf_elements = urdf_joints(path)
        require_independent_joints(model, file.joints, urdf_elements)
        ratings = {}
        for joint in file.joints + file.finger_joints:
            ratings[joint] = joint_rating(model, joint, urdf_elements.get(model.joint(joint).name))
        move_to_origin(model, data, file.end_body, base_frame(model, data, file.joints))
        locate_flange = partial(find_flange, model, data, file.joints, file.end_body, file.end_site)
        arm = file.assemble(ratings, base_body(model, file.joints[0]), locate_flange)
        if is_ur_arm(model, file.joints):
            # A UR arm has eight postures for a pose, and can work over the whole table from only some of them.
            return with_home(arm, preferred_posture=UR5E.home)
        return with_home(arm)


class ArmFile:
    """This is a compiled MJCF or URDF file, with the chain of revolute joints that leads to one named body or site.

    Attributes:
        data: The model's state with all revolute joints at 0.
        end_site: The id of the named site, or None if the name is a body's.
        end_body: The id of the named body, or of the body that has the named site.
        chain: The ids of the bodies from the world to `end_body`.
        joints: The ids of the arm's joints, from the base on.
        finger_joints: The ids of the joints beyond `end_body`.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        model = compile_file(read_file(path), path, MIN_MASS, MIN_INERTIA)
        self.model = model
        self.end_body, self.end_site = self._find_end()
        self.chain = ancestry(model, self.end_body)
        self.joints: list[int] = np.flatnonzero(np.isin(model.jnt_bodyid, self.chain)).tolist()
        self._check_joints()
        self.finger_joints = []
        for joint, body in enumerate(model.jnt_bodyid.tolist()):
            if self.end_body in ancestry(model, body)[:-1]:
                self.finger_joints.append(joint)
        self.data = mujoco.MjData(model)
        is_revolute = model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE
        self.data.qpos[model.jnt_qposadr[is_revolute]] = 0
        mujoco.mj_kinematics(model, self.data)

    def assemble(self, ratings: Mapping[int, Rating], base: int, locate_flange: Callable[[], Pose]) -> ArmModel:
        """Build the arm in the model's world frame.

        Its `home` (the starting joint angles) and its `reach` (the distances at which it can work) are only
        placeholders, which `with_home` replaces. Measuring a hand leaves `self.model` unfit to simulate.

        Args:
            ratings: The rating of each joint of the arm and of its fingers, by the joint's id.
            base: The id of the first body that belongs to the arm. With 0, the whole chain does.
            locate_flange: Returns the pose at which to mount a gripper. It is called only if the file has no hand.
        """
        base_shapes, links, last_link_frame = self._read_links(ratings, base)
        try:
            hand = load_hand(self.model, self.data, self.end_body, last_link_frame, ratings)
        except NoHandError as error:
            raise InputError(
                f'"{self.name}" is no hand with two fingers: {error}. Name the hand itself, or a flange that carries '
                "nothing that moves, which gets the Panda's gripper."
            ) from error
        if hand is None:
            hand = self._panda_hand(locate_flange(), last_link_frame)
        home = (0.0,) * len(links)
        return ArmModel(self.path.stem, tuple(base_shapes), tuple(links), hand, home, PANDA.reach)

    def _find_end(self) -> tuple[int, int | None]:
        """Return the ids of the body and of the site that the name stands for. A body's name takes precedence."""
        model = self.model
        body_names = [model.body(body).name for body in range(1, model.nbody)]
        site_names = [model.site(site).name for site in range(model.nsite)]
        known_names = [name for name in body_names + site_names if name]
        if self.name not in known_names:
            raise InputError(f"{self.path}: {unknown_name('body or site', self.name, known_names)}")
        if self.name in body_names:
            return int(model.body(self.name).id), None
        site = site_names.index(self.name)
        return int(model.site_bodyid[site]), site

    def _check_joints(self) -> None:
        """Raise an InputError unless the chain has enough joints, and all of them are revolute."""
        for joint in self.joints:
            if self.model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_HINGE:
                raise InputError(f'{self.path}: the joint "{self.model.joint(joint).name}" is not revolute.')
        if len(self.joints) < MIN_JOINTS:
            raise InputError(
                f'{self.path}: from the base to "{self.name}" there are {len(self.joints)} joints, '
                f"and an arm needs {MIN_JOINTS}."
            )

    def _read_links(self, ratings: Mapping[int, Rating], base: int) -> tuple[list[Shape], list[Link], Pose]:
        """Walk the chain from the body `base`, and return the base's shapes, the links, and the last link's frame."""
        model = self.model
        data = self.data
        base_shapes: list[Shape] = []
        links: list[Link] = []
        # With every joint at 0, each link's frame is at its joint and parallel to the base frame.
        link_frame = Pose.of()
        # The chain begins with the world body, which is never a part of the arm.
        first_index = max(self.chain.index(base), 1)
        for body in self.chain[first_index:]:
            first_joint = model.body_jntadr[body]
            for joint in range(first_joint, first_joint + model.body_jntnum[body]):
                links.append(_new_link(data, joint, link_frame, ratings[joint]))
                link_frame = Pose.of(data.xanchor[joint])
            if body == self.end_body:
                # This body's shapes and mass go to the hand.
                break
            if links:
                links[-1] = self._with_body(links[-1], link_frame, body)
            else:
                base_shapes += solid_shapes(model, data, body, link_frame, WHITE)
        return base_shapes, links, link_frame

    def _with_body(self, link: Link, link_frame: Pose, body: int) -> Link:
        """Add to a link the shapes and mass of a body, and of what is fixed beside it, such as a cover or a camera.

        A side part that has a joint of its own is left out of the arm.
        """
        model = self.model
        parts = [body]
        for other in range(body + 1, model.nbody):
            if model.body_parentid[other] in parts and other not in self.chain and not model.body_jntnum[other]:
                parts.append(other)
        shapes = list(link.shapes)
        for part in parts:
            shapes += solid_shapes(model, self.data, part, link_frame, WHITE)
        return replace(link, shapes=tuple(shapes), mass=link.mass + float(model.body_mass[parts].sum()))

    def _panda_hand(self, flange: Pose, last_link_frame: Pose) -> Hand:
        """Return the Panda's hand, mounted along the flange's z axis, with the end body's shapes and mass added."""
        tool_frame = flange @ Pose.of((0, 0, HAND_LENGTH))
        tool_in_link = last_link_frame.inverse() @ tool_frame
        end_body_shapes = solid_shapes(self.model, self.data, self.end_body, tool_frame, WHITE)
        return replace(
            PANDA.hand,
            position=tuple(tool_in_link.position.tolist()),
            quaternion=tuple(tool_in_link.quaternion.tolist()),
            shapes=(*PANDA.hand.shapes, *end_body_shapes),
            mass=PANDA.hand.mass + float(self.model.body_mass[self.end_body]),
        )


def _new_link(data: mujoco.MjData, joint: int, parent_frame: Pose, rating: Rating) -> Link:
    """Return the link that a joint turns, with its limits and with no shape yet but its hub."""
    # A joint that turns without end is kept to one turn in each direction, since more could wind up its cables.
    low = _finite_or(rating.low, -2 * math.pi)
    high = _finite_or(rating.high, 2 * math.pi)
    velocity = min(rating.velocity, MAX_VELOCITY)
    position = data.xanchor[joint] - parent_frame.position
    return Link(
        position=tuple(position.tolist()),
        quaternion=IDENTITY,
        limits=(low, high),
        max_velocity=velocity,
        max_acceleration=min(rating.acceleration, velocity / SPEED_UP_SECONDS),
        max_torque=_finite_or(rating.effort, DEFAULT_TORQUE),
        mass=HUB_MASS,
        shapes=(sphere((0, 0, 0), HUB_RADIUS, WHITE),),
        axis=tuple(data.xaxis[joint].tolist()),
    )


def _finite_or(value: float, default: float) -> float:
    return value if math.isfinite(value) else default
