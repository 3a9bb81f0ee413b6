"""Writing a tree of a compiled scene as URDF, which is how PyBullet takes compound bodies with their inertias."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

GEOMS, JOINTS = mujoco.mjtGeom, mujoco.mjtJoint


def write_urdf(model: mujoco.MjModel, root: int, folder: Path) -> Path:
    """Each link and its joint are named by the body's number. A link's frame lies at its joint's anchor."""
    robot = Element("robot", name=str(root))
    for body in np.flatnonzero(model.body_rootid == root).tolist():
        link = SubElement(robot, "link", name=str(body))
        _add_inertia(model, body, link, fixed=body == root and not model.body_jntnum[body])
        for geom in np.flatnonzero((model.geom_bodyid == body) & (model.geom_contype > 0)).tolist():
            collision = SubElement(link, "collision")
            _place(collision, model.geom_pos[geom] - _anchor(model, body), model.geom_quat[geom])
            _add_shape(model, geom, SubElement(collision, "geometry"), folder)
        if body != root:
            _add_joint(model, body, robot)
    # PyBullet's reader cuts long lines.
    indent(robot)
    ElementTree(robot).write(path := folder / f"{root}.urdf")
    return path


def _anchor(model: mujoco.MjModel, body: int) -> np.ndarray:
    return np.array(model.jnt_pos[model.body_jntadr[body]] if model.body_jntnum[body] else np.zeros(3))


def _add_inertia(model: mujoco.MjModel, body: int, link: Element, fixed: bool) -> None:
    inertial, moments = SubElement(link, "inertial"), model.body_inertia[body].copy()
    mass = 0.0 if fixed else float(model.body_mass[body])
    # PyBullet has no rotor inertia, and a light link with none cannot be held stiffly.
    if model.body_jntnum[body] and model.jnt_type[model.body_jntadr[body]] == JOINTS.mjJNT_HINGE:
        moments += model.dof_armature[model.body_dofadr[body]]
    _place(inertial, model.body_ipos[body] - _anchor(model, body), model.body_iquat[body])
    SubElement(inertial, "mass", value=repr(mass))
    diagonal = dict(zip(("ixx", "iyy", "izz"), map(repr, moments.tolist()), strict=True))
    SubElement(inertial, "inertia", diagonal, ixy="0", ixz="0", iyz="0")


def _add_shape(model: mujoco.MjModel, geom: int, geometry: Element, folder: Path) -> None:
    kind, size = GEOMS(model.geom_type[geom]), model.geom_size[geom]
    if kind == GEOMS.mjGEOM_BOX:
        SubElement(geometry, "box", size=_numbers(2 * size))
    elif kind == GEOMS.mjGEOM_MESH:
        mesh = model.mesh(int(model.geom_dataid[geom]))
        lines = [f"v {_numbers(each)}" for each in model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]]
        lines += [f"f {a} {b} {c}" for a, b, c in model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]] + 1]
        (folder / f"{geom}.obj").write_text("\n".join(lines))
        SubElement(geometry, "mesh", filename=f"{geom}.obj")
    else:
        name = kind.name.removeprefix("mjGEOM_").lower()
        SubElement(geometry, name, radius=_numbers(size[:1]), length=_numbers(2 * size[1:2]))


def _add_joint(model: mujoco.MjModel, body: int, robot: Element) -> None:
    parent, index = int(model.body_parentid[body]), model.body_jntadr[body]
    kind = "fixed" if index < 0 else "revolute" if model.jnt_type[index] == JOINTS.mjJNT_HINGE else "prismatic"
    joint = SubElement(robot, "joint", name=str(body), type=kind)
    SubElement(joint, "parent", link=str(parent))
    SubElement(joint, "child", link=str(body))
    anchor = Rotation.from_quat(model.body_quat[body], scalar_first=True).apply(_anchor(model, body))
    _place(joint, model.body_pos[body] + anchor - _anchor(model, parent), model.body_quat[body])
    if index >= 0:
        low, high = model.jnt_range[index].tolist() if model.jnt_limited[index] else (-1.0, 1.0)
        SubElement(joint, "axis", xyz=_numbers(model.jnt_axis[index]))
        SubElement(joint, "limit", lower=repr(low), upper=repr(high), effort="1000", velocity="100")


def _place(parent: Element, position: ArrayLike, quaternion: ArrayLike) -> None:
    angles = Rotation.from_quat(quaternion, scalar_first=True).as_euler("xyz", suppress_warnings=True)
    SubElement(parent, "origin", xyz=_numbers(position), rpy=_numbers(angles))


def _numbers(values: ArrayLike) -> str:
    return " ".join(map(repr, np.asarray(values, float).tolist()))
