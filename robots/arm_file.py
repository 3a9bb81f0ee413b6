"""An arm from a user's MJCF or URDF file, up to the body that is named as its hand."""

import math
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from capgym.errors import InputError, unknown_name
from capgym.robots.arm_model import ArmModel, Hand, Link
from capgym.robots.hand_file import NoHandError, load_hand
from capgym.robots.importing import compile_file, rated_effort, read_file, solid_shapes
from capgym.robots.kinematics import Kinematics
from capgym.robots.panda import HAND_LENGTH, PANDA, WHITE
from capgym.robots.pose import DOWN, IDENTITY, Array, Pose, about_z
from capgym.robots.rig import Mount, Rig
from capgym.robots.shapes import Shape, sphere

VELOCITY, ACCELERATION, TORQUE = 2.0, 8.0, 100.0
"""MuJoCo keeps no speed limit from either format, and a file may give no torque. These are cautious."""
LEAST_MASS, LEAST_INERTIA = 1e-3, 1e-7
"""Kilograms and kg·m² of a link that the file gives none, so that its joint can be simulated."""
HOME_TRIES = 60
MIN_JOINTS = 5


def load_arm(path: Path, hand: str) -> ArmModel:
    model = compile_file(read_file(path), path, LEAST_MASS, LEAST_INERTIA)
    names = [model.body(body).name for body in range(1, model.nbody)]
    if hand not in names:
        raise InputError(f"{path}: {unknown_name('body', hand, names)}")
    chain = [model.body(hand).id]
    while chain[0]:
        chain.insert(0, model.body_parentid[chain[0]])
    data = mujoco.MjData(model)
    data.qpos[model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE]] = 0
    mujoco.mj_kinematics(model, data)

    # With every joint at 0, each link's frame is at its joint and parallel to the base's.
    base: list[Shape] = []
    links: list[Link] = []
    frame = Pose.of()
    for body in chain[1:]:
        for joint in range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body]):
            if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_HINGE:
                raise InputError(f'{path}: the joint "{model.joint(joint).name}" is not revolute.')
            links.append(_link(model, data, joint, frame))
            frame = Pose.of(data.xanchor[joint])
        if body == chain[-1] and len(links) >= MIN_JOINTS:
            break
        if links:
            parts = _with_fixed_branches(model, body, chain)
            shapes = [shape for part in parts for shape in solid_shapes(model, data, part, frame, WHITE)]
            mass = links[-1].mass + float(model.body_mass[parts].sum())
            links[-1] = replace(links[-1], shapes=(*links[-1].shapes, *shapes), mass=mass)
        else:
            base += solid_shapes(model, data, body, frame, WHITE)
    if len(links) < MIN_JOINTS:
        raise InputError(
            f'{path}: from the base to "{hand}" there are {len(links)} joints, and an arm needs {MIN_JOINTS}.'
        )

    try:
        gripper = load_hand(model, data, chain[-1], frame) or _lent_hand(model, data, chain[-1], frame)
    except NoHandError as error:
        raise InputError(
            f'{path}: "{hand}" is no hand with two fingers: {error}. Name the hand itself, or a flange that carries '
            "nothing that moves, which gets the Panda's gripper."
        ) from error
    arm = _with_home(ArmModel(path.stem, tuple(base), tuple(links), gripper, (0.0,) * len(links), PANDA.reach), path)
    if abs(arm.home[-1] - sum(links[-1].limits) / 2) > math.pi / 2:
        # The fingers are alike, so either may be the left one. This way the wrist can turn further.
        arm = _with_home(replace(arm, hand=_half_turned(gripper)), path)
    return arm


def _with_fixed_branches(model: mujoco.MjModel, body: int, chain: list[int]) -> list[int]:
    """A body of the chain, and those beside the chain that are fixed to it, such as a cover or a camera."""
    parts = [body]
    for other in range(body + 1, model.nbody):
        if model.body_parentid[other] in parts and other not in chain and not model.body_jntnum[other]:
            parts.append(other)
    return parts


def _half_turned(hand: Hand) -> Hand:
    turn = Pose.of(quaternion=about_z(math.pi))
    places = (turn @ Pose.of(shape.position, shape.quaternion) for shape in hand.shapes)
    shapes = tuple(
        replace(shape, position=tuple(place.position.tolist()), quaternion=tuple(place.quaternion.tolist()))
        for shape, place in zip(hand.shapes, places, strict=True)
    )
    quaternion = tuple((Pose.of(quaternion=hand.quaternion) @ turn).quaternion.tolist())
    # The Panda's camera has a housing, which must stay behind it.
    return replace(hand, quaternion=quaternion, shapes=hand.shapes if hand.camera is PANDA.hand.camera else shapes)


def _lent_hand(model: mujoco.MjModel, data: mujoco.MjData, flange: int, link: Pose) -> Hand:
    """The Panda's, along the z axis of a body that has no fingers."""
    tool = Pose.of(data.xpos[flange], data.xquat[flange]) @ Pose.of((0, 0, HAND_LENGTH))
    place, shapes = link.inverse() @ tool, (*PANDA.hand.shapes, *solid_shapes(model, data, flange, tool, WHITE))
    position, quaternion = tuple(place.position.tolist()), tuple(place.quaternion.tolist())
    mass = PANDA.hand.mass + float(model.body_mass[flange])
    return replace(PANDA.hand, position=position, quaternion=quaternion, shapes=shapes, mass=mass)


def _link(model: mujoco.MjModel, data: mujoco.MjData, joint: int, parent: Pose) -> Link:
    low, high = model.jnt_range[joint].tolist() if model.jnt_limited[joint] else (-2 * math.pi, 2 * math.pi)
    torque = rated_effort(model, joint) or TORQUE
    position, axis = (data.xanchor[joint] - parent.position).tolist(), data.xaxis[joint].tolist()
    # The small sphere carries the mass of a link that has no shape.
    hub = (sphere((0, 0, 0), 0.005, WHITE),)
    return Link(tuple(position), IDENTITY, (low, high), VELOCITY, ACCELERATION, torque, 0.01, hub, tuple(axis))


def _with_home(arm: ArmModel, path: Path) -> ArmModel:
    """Home is a posture above the table with the hand down, the elbow up and the joints far from their limits."""
    rig = Rig((Mount(arm),))
    kinematics, rng = Kinematics(rig), np.random.default_rng(0)
    span = sum(math.hypot(*link.position) for link in arm.links[2:])
    target = Pose.of((0.55 * span, 0, 0.38 * span), DOWN)
    low, high = rig.joint_limits.clip(-math.pi, math.pi)
    solutions = (
        kinematics.solve(0, target, 0.7 * (low + (high - low) * rng.random(len(low))), 80) for _ in range(HOME_TRIES)
    )
    postures = [joints for joints in solutions if joints is not None and kinematics.collision(joints) is None]
    if not postures:
        raise InputError(f"{path}: found no posture that points the hand down over the table. Is its z axis outwards?")

    def comfort(joints: Array) -> float:
        highest = max(position[2] for _, position, _ in kinematics.solids(joints))
        return float(4 * highest / span - np.square((joints - (low + high) / 2) / (high - low) * 2).sum())

    home = max(postures, key=comfort)

    def furthest(step: float) -> float:
        """How far the hand gets from home along x, at carrying height."""
        x, joints = float(target.position[0]), home
        while (moved := kinematics.solve(0, Pose.of((x + step, 0, 0.15), DOWN), joints, 60)) is not None and x > 0.1:
            if kinematics.collision(moved):
                break
            x, joints = x + step, moved
        return x

    return replace(
        arm, home=tuple(home.tolist()), reach=(round(furthest(-0.02) + 0.03, 2), round(0.95 * furthest(0.02), 2))
    )
