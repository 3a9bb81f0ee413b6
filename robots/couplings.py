"""Finding an arm's joints that a file ties to others. Our arms move each joint on its own, so those are refused."""

from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.model_file import ancestry


def require_independent(model: mujoco.MjModel, joints: list[int], urdf: Mapping[str, Element]) -> None:
    """Raise an InputError that names the first of an arm's joints that is not free to move on its own."""
    for joint, tie in _ties(model, joints, urdf):
        if joint in joints:
            raise InputError(
                f'the joint "{model.joint(joint).name or joint}" {tie}, and each joint between an arm\'s base and its '
                "hand must move on its own."
            )


def _ties(model: mujoco.MjModel, joints: list[int], urdf: Mapping[str, Element]) -> Iterator[tuple[int, str]]:
    """Joints that are tied, each with how in words."""
    for joint in joints:
        element = urdf.get(model.joint(joint).name)
        mimic = None if element is None else element.find("mimic")
        if mimic is not None:
            yield joint, f'mimics "{mimic.get("joint")}"'
    for equality in np.flatnonzero(model.eq_active0).tolist():
        kind = mujoco.mjtEq(int(model.eq_type[equality]))
        one, other = int(model.eq_obj1id[equality]), int(model.eq_obj2id[equality])
        if kind == mujoco.mjtEq.mjEQ_JOINT and other < 0:
            yield one, "is locked by an equality"
        elif kind == mujoco.mjtEq.mjEQ_JOINT:
            # A part beside the arm, such as a counterweight, may follow one of its joints. The hand's may not.
            yield one, f'follows "{model.joint(other).name}" by an equality'
            if model.jnt_bodyid[joints[-1]] in ancestry(model, int(model.jnt_bodyid[one])):
                yield other, f'leads "{model.joint(one).name}" by an equality'
        elif kind == mujoco.mjtEq.mjEQ_TENDON:
            for tendon in {one, other} - {-1}:
                yield from ((joint, "is tied by a tendon's equality") for joint in _tendon_joints(model, tendon))
        elif kind in (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD):
            by_sites = model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE
            bodies = model.site_bodyid[[one, other]].tolist() if by_sites else [one, other]
            # A weld to a mocap body is a way of driving the hand, and no part of the mechanism.
            if (model.body_mocapid[model.body_rootid[bodies]] < 0).all():
                yield from ((joint, "is in a closed loop") for joint in _joints_between(model, bodies))
    for tendon in np.flatnonzero(model.tendon_limited).tolist():
        yield from ((joint, "is held by a tendon's limits") for joint in _tendon_joints(model, tendon))


def _tendon_joints(model: mujoco.MjModel, tendon: int) -> list[int]:
    """The joints that change a tendon's length."""
    path = slice(model.tendon_adr[tendon], model.tendon_adr[tendon] + model.tendon_num[tendon])
    kinds, objects = model.wrap_type[path], model.wrap_objid[path]
    bodies = model.site_bodyid[objects[kinds == mujoco.mjtWrap.mjWRAP_SITE]].tolist()
    return [*objects[kinds == mujoco.mjtWrap.mjWRAP_JOINT].tolist(), *_joints_between(model, bodies)]


def _joints_between(model: mujoco.MjModel, bodies: list[int]) -> list[int]:
    """The joints that move some of these bodies, and not all."""
    chains = [set(ancestry(model, body)) for body in bodies]
    if not chains:
        return []
    between = set.union(*chains) - set.intersection(*chains)
    return [joint for joint, body in enumerate(model.jnt_bodyid.tolist()) if body in between]
