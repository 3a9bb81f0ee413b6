"""This module refuses an arm whose URDF or MJCF file couples one of its joints to something else.

capgym's kinematics move each joint independently. They would be wrong for a mimic joint, a closed kinematic loop, or a
joint that an equality constraint or a tendon restricts. Joints and bodies are given by their ids in the compiled model.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.model_file import ancestry


class _Coupling(NamedTuple):
    """This is a joint that cannot move on its own, with the words that say why, such as "is in a closed loop"."""

    joint: int
    description: str


def require_independent_joints(model: mujoco.MjModel, joints: list[int], urdf_elements: Mapping[str, Element]) -> None:
    """Raise an InputError if any of an arm's joints cannot move independently, and name the first such one found.

    The joints of the hand may be coupled to each other, as two fingers usually are.

    Args:
        joints: The arm's joints, from the base on.
        urdf_elements: The <joint> element of each joint that comes from a URDF, by the joint's name.
    """
    for joint, description in _couplings(model, joints, urdf_elements):
        if joint in joints:
            raise InputError(
                f'the joint "{model.joint(joint).name or joint}" {description}, and each joint between an arm\'s base '
                "and its hand must move on its own."
            )


def _couplings(model: mujoco.MjModel, joints: list[int], urdf_elements: Mapping[str, Element]) -> Iterator[_Coupling]:
    """Yield the model's coupled joints, which may include some that do not belong to the arm."""
    # MuJoCo turns a <mimic> element into an equality, but drops one that names no moving joint. So the arm's own are
    # read from the URDF, to miss none. Those of other joints, such as the hand's, are found among the equalities below.
    for joint in joints:
        element = urdf_elements.get(model.joint(joint).name)
        if element is None:
            continue
        mimic = element.find("mimic")
        if mimic is not None:
            yield _Coupling(joint, f'mimics "{mimic.get("joint")}"')
    for equality in np.flatnonzero(model.eq_active0).tolist():
        yield from _equality_couplings(model, equality, last_arm_joint=joints[-1])
    for tendon in np.flatnonzero(model.tendon_limited).tolist():
        for joint in _tendon_joints(model, tendon):
            yield _Coupling(joint, "is held by a tendon's limits")


def _equality_couplings(model: mujoco.MjModel, equality: int, last_arm_joint: int) -> Iterator[_Coupling]:
    """Yield the joints that one equality constraint couples."""
    kind = mujoco.mjtEq(int(model.eq_type[equality]))
    # These are joints, tendons, bodies or sites, depending on the kind. The second is -1 if there is only one.
    first = int(model.eq_obj1id[equality])
    second = int(model.eq_obj2id[equality])
    if kind == mujoco.mjtEq.mjEQ_JOINT and second < 0:
        yield _Coupling(first, "is locked by an equality")
    elif kind == mujoco.mjtEq.mjEQ_JOINT:
        yield _Coupling(first, f'follows "{model.joint(second).name}" by an equality')
        # A part beside the arm, such as a counterweight, may follow one of its joints. A joint of the hand may not,
        # since capgym's gripper opens independently of the arm.
        if model.jnt_bodyid[last_arm_joint] in ancestry(model, int(model.jnt_bodyid[first])):
            yield _Coupling(second, f'leads "{model.joint(first).name}" by an equality')
    elif kind == mujoco.mjtEq.mjEQ_TENDON:
        for tendon in {first, second} - {-1}:
            for joint in _tendon_joints(model, tendon):
                yield _Coupling(joint, "is tied by a tendon's equality")
    elif kind in (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD):
        bodies = [first, second]
        if model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE:
            bodies = model.site_bodyid[[first, second]].tolist()
        # A weld to a mocap body is a means of driving the hand, and no part of the mechanism.
        involves_mocap = (model.body_mocapid[model.body_rootid[bodies]] >= 0).any()
        if not involves_mocap:
            for joint in _joints_between(model, bodies):
                yield _Coupling(joint, "is in a closed loop")


def _tendon_joints(model: mujoco.MjModel, tendon: int) -> list[int]:
    """Return the joints that change a tendon's length: those that it lists, and those between its sites."""
    first_wrap = model.tendon_adr[tendon]
    wraps = slice(first_wrap, first_wrap + model.tendon_num[tendon])
    wrap_types = model.wrap_type[wraps]
    wrap_objects = model.wrap_objid[wraps]
    listed_joints = wrap_objects[wrap_types == mujoco.mjtWrap.mjWRAP_JOINT].tolist()
    sites = wrap_objects[wrap_types == mujoco.mjtWrap.mjWRAP_SITE]
    return [*listed_joints, *_joints_between(model, model.site_bodyid[sites].tolist())]


def _joints_between(model: mujoco.MjModel, bodies: list[int]) -> list[int]:
    """Return the joints that move some of these bodies but not all of them."""
    chains = [set(ancestry(model, body)) for body in bodies]
    if not chains:
        return []
    unshared_bodies = set.union(*chains) - set.intersection(*chains)
    return [joint for joint, body in enumerate(model.jnt_bodyid.tolist()) if body in unshared_bodies]
