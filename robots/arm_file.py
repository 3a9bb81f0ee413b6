"""An arm from a user's MJCF or URDF file, up to the body or the site that is named as its hand or flange."""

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
from capgym.robots.base_frame import base_body, base_frame, is_ur, move_to_origin
from capgym.robots.couplings import require_independent
from capgym.robots.flange import find_flange
from capgym.robots.hand_file import NoHandError, load_hand
from capgym.robots.home_posture import with_home
from capgym.robots.model_file import ancestry, compile_file, naming, read_file, solid_shapes
from capgym.robots.panda import HAND_LENGTH, PANDA, WHITE
from capgym.robots.pose import IDENTITY, Pose
from capgym.robots.ratings import Rating, joint_rating
from capgym.robots.shapes import Shape, sphere
from capgym.robots.xml_file import urdf_joints

MAX_VELOCITY = 2.0
"""rad/s. A joint is held to its rating, and to this too, since exporters write 10 or 1000 for one that has none."""
SPEED_UP_SECONDS = 0.25
"""The least time in which a joint gets to its full speed. Few files state an acceleration."""
TORQUE = 100.0
"""N·m of a joint for which the file gives none."""
LEAST_MASS, LEAST_INERTIA = 1e-3, 1e-7
"""Kilograms and kg·m² of a link that the file gives none, so that its joint can be simulated."""
MIN_JOINTS = 5


def load_arm(path: Path, name: str) -> ArmModel:
    """The arm that ends in the body or site of this name, in its own base frame and within the file's ratings."""
    file = ArmFile(path, name)
    model, data, joints = file.model, file.data, file.joints
    with naming(path):
        urdf = urdf_joints(path)
        require_independent(model, joints, urdf)
        ratings = {each: joint_rating(model, each, urdf.get(model.joint(each).name)) for each in joints + file.fingers}
        move_to_origin(model, data, file.body, base_frame(model, data, joints))
        flange = partial(find_flange, model, data, joints, file.body, file.site)
        arm = file.assemble(ratings, base_body(model, joints[0]), flange)
        # A UR arm has eight postures for a pose, and can work over the whole table from only some.
        return with_home(arm, UR5E.home if is_ur(model, joints) else None)


class ArmFile:
    """A compiled file, and the chain of revolute joints in it that leads to one body or site. All of them are at 0."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.model = model = compile_file(read_file(path), path, LEAST_MASS, LEAST_INERTIA)
        bodies = [model.body(body).name for body in range(1, model.nbody)]
        sites = [model.site(site).name for site in range(model.nsite)]
        if not name or name not in bodies + sites:
            raise InputError(f"{path}: {unknown_name('body or site', name, filter(None, bodies + sites))}")
        self.site = None if name in bodies else sites.index(name)
        self.body = int(model.body(name).id if self.site is None else model.site_bodyid[self.site])
        self.chain = ancestry(model, self.body)
        self.joints: list[int] = np.flatnonzero(np.isin(model.jnt_bodyid, self.chain)).tolist()
        for joint in self.joints:
            if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_HINGE:
                raise InputError(f'{path}: the joint "{model.joint(joint).name}" is not revolute.')
        if len(self.joints) < MIN_JOINTS:
            raise InputError(
                f'{path}: from the base to "{name}" there are {len(self.joints)} joints, and an arm needs {MIN_JOINTS}.'
            )
        self.fingers = [
            joint for joint, body in enumerate(model.jnt_bodyid.tolist()) if self.body in ancestry(model, body)[:-1]
        ]
        """The joints beyond the body."""
        self.data = mujoco.MjData(model)
        self.data.qpos[model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE]] = 0
        mujoco.mj_kinematics(model, self.data)

    def assemble(self, ratings: Mapping[int, Rating], base: int, flange: Callable[[], Pose]) -> ArmModel:
        """The arm from the body `base` on, in the model's world frame, and with no home yet.

        `flange` is asked for the place of a gripper only if the file has no hand.
        """
        model, data = self.model, self.data
        # With every joint at 0, each link's frame is at its joint and parallel to the base's.
        base_shapes: list[Shape] = []
        links: list[Link] = []
        frame = Pose.of()
        for body in self.chain[max(self.chain.index(base), 1) :]:
            for joint in range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body]):
                links.append(_link(data, joint, frame, ratings[joint]))
                frame = Pose.of(data.xanchor[joint])
            if body == self.body:
                break
            if links:
                parts = _with_fixed_branches(model, body, self.chain)
                shapes = [shape for part in parts for shape in solid_shapes(model, data, part, frame, WHITE)]
                mass = links[-1].mass + float(model.body_mass[parts].sum())
                links[-1] = replace(links[-1], shapes=(*links[-1].shapes, *shapes), mass=mass)
            else:
                base_shapes += solid_shapes(model, data, body, frame, WHITE)

        try:
            hand = load_hand(model, data, self.body, frame, ratings)
        except NoHandError as error:
            raise InputError(
                f'"{self.name}" is no hand with two fingers: {error}. Name the hand itself, or a flange that carries '
                "nothing that moves, which gets the Panda's gripper."
            ) from error
        hand = hand or _lent_hand(model, data, self.body, flange(), frame)
        return ArmModel(self.path.stem, tuple(base_shapes), tuple(links), hand, (0.0,) * len(links), PANDA.reach)


def _with_fixed_branches(model: mujoco.MjModel, body: int, chain: list[int]) -> list[int]:
    """A body of the chain, and those beside the chain that are fixed to it, such as a cover or a camera."""
    parts = [body]
    for other in range(body + 1, model.nbody):
        if model.body_parentid[other] in parts and other not in chain and not model.body_jntnum[other]:
            parts.append(other)
    return parts


def _lent_hand(model: mujoco.MjModel, data: mujoco.MjData, body: int, flange: Pose, link: Pose) -> Hand:
    """The Panda's, along the z axis of the flange of a body that has no fingers."""
    tool = flange @ Pose.of((0, 0, HAND_LENGTH))
    place, shapes = link.inverse() @ tool, (*PANDA.hand.shapes, *solid_shapes(model, data, body, tool, WHITE))
    position, quaternion = tuple(place.position.tolist()), tuple(place.quaternion.tolist())
    mass = PANDA.hand.mass + float(model.body_mass[body])
    return replace(PANDA.hand, position=position, quaternion=quaternion, shapes=shapes, mass=mass)


def _link(data: mujoco.MjData, joint: int, parent: Pose, rating: Rating) -> Link:
    # A joint that turns without end is kept to one turn each way, since its cables may not.
    low = rating.low if math.isfinite(rating.low) else -2 * math.pi
    high = rating.high if math.isfinite(rating.high) else 2 * math.pi
    velocity = min(rating.velocity, MAX_VELOCITY)
    acceleration = min(rating.acceleration, velocity / SPEED_UP_SECONDS)
    torque = rating.effort if math.isfinite(rating.effort) else TORQUE
    position, axis = (data.xanchor[joint] - parent.position).tolist(), data.xaxis[joint].tolist()
    # The small sphere carries the mass of a link that has no shape.
    hub = (sphere((0, 0, 0), 0.005, WHITE),)
    return Link(tuple(position), IDENTITY, (low, high), velocity, acceleration, torque, 0.01, hub, tuple(axis))
