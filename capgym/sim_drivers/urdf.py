"""This module writes one tree of a MuJoCo model's bodies as a URDF file.

That is the form in which PyBullet takes bodies of several shapes together with their inertias. Each MuJoCo body becomes
a link, and both the link and its joint are named by the body's id. URDF puts a link's origin on its joint, while MuJoCo
lets a joint's anchor lie anywhere in the body, so every position is shifted by that anchor.

Only geoms that collide are written, and each must be a box, a sphere, a cylinder, a capsule or a mesh. Each body below
the root may have at most one joint, which is a hinge or a slide.
"""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import mujoco
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

DEFAULT_JOINT_RANGE = (-1.0, 1.0)
"""URDF needs limits on every moving joint, so one that has none gets these, in radians or metres.

PyBullet then keeps the joint within them. That is ample for the sprung slide that gives a robot's wrist its flex.
"""


def write_urdf(model: mujoco.MjModel, root: int, folder: Path) -> Path:
    """Write the body `root` and all below it into `folder`, with their meshes, and return the URDF file's path."""
    robot = Element("robot", name=str(root))
    for body in np.flatnonzero(model.body_rootid == root).tolist():
        link = SubElement(robot, "link", name=str(body))
        _add_inertia(model, body, link, is_fixed=body == root and not model.body_jntnum[body])
        # A geom that is made from one of capgym's shapes has a `conaffinity` equal to its `contype`.
        colliding_geoms = np.flatnonzero((model.geom_bodyid == body) & (model.geom_contype > 0))
        for geom in colliding_geoms.tolist():
            collision = SubElement(link, "collision")
            _add_origin(collision, model.geom_pos[geom] - _joint_anchor(model, body), model.geom_quat[geom])
            _add_shape(model, geom, SubElement(collision, "geometry"), folder)
        if body != root:
            _add_joint(model, body, robot)
    # Indenting puts each element on a line of its own. PyBullet's reader cuts long lines.
    indent(robot)
    path = folder / f"{root}.urdf"
    ElementTree(robot).write(path)
    return path


def _joint_anchor(model: mujoco.MjModel, body: int) -> np.ndarray:
    """Return the position of a body's joint in the body's frame, or the origin if it has no joint."""
    if not model.body_jntnum[body]:
        return np.zeros(3)
    return np.array(model.jnt_pos[model.body_jntadr[body]])


def _joint_type(model: mujoco.MjModel, body: int) -> str:
    """Return URDF's name for the kind of joint that attaches a body to its parent."""
    joint_id = model.body_jntadr[body]
    if joint_id < 0:
        return "fixed"
    if model.jnt_type[joint_id] == mujoco.mjtJoint.mjJNT_HINGE:
        return "revolute"
    return "prismatic"


def _add_inertia(model: mujoco.MjModel, body: int, link: Element, is_fixed: bool) -> None:
    """Add a body's mass and inertia to its link. PyBullet takes a mass of 0 to mean that the link is fixed."""
    mass = 0.0 if is_fixed else float(model.body_mass[body])
    moments = model.body_inertia[body].copy()
    # PyBullet has no rotor inertia, and cannot hold a light link stiffly without it. So it is added to the link's.
    if _joint_type(model, body) == "revolute":
        moments += model.dof_armature[model.body_dofadr[body]]
    ixx, iyy, izz = moments.tolist()
    inertial = SubElement(link, "inertial")
    _add_origin(inertial, model.body_ipos[body] - _joint_anchor(model, body), model.body_iquat[body])
    SubElement(inertial, "mass", value=repr(mass))
    SubElement(inertial, "inertia", ixx=repr(ixx), iyy=repr(iyy), izz=repr(izz), ixy="0", ixz="0", iyz="0")


def _add_shape(model: mujoco.MjModel, geom: int, geometry: Element, folder: Path) -> None:
    """Add a geom's shape to a `geometry` element. MuJoCo gives half lengths, and URDF takes whole ones."""
    geom_type = mujoco.mjtGeom(model.geom_type[geom])
    size = model.geom_size[geom]
    if geom_type == mujoco.mjtGeom.mjGEOM_BOX:
        SubElement(geometry, "box", size=_format_numbers(2 * size))
    elif geom_type == mujoco.mjtGeom.mjGEOM_MESH:
        file_name = f"{geom}.obj"
        _write_mesh(model, int(model.geom_dataid[geom]), folder / file_name)
        SubElement(geometry, "mesh", filename=file_name)
    else:
        # A sphere, a cylinder and a capsule have the same names in both formats.
        tag = geom_type.name.removeprefix("mjGEOM_").lower()
        SubElement(geometry, tag, radius=_format_numbers(size[:1]), length=_format_numbers(2 * size[1:2]))


def _write_mesh(model: mujoco.MjModel, mesh_id: int, path: Path) -> None:
    """Write one of the model's meshes as an OBJ file, in which vertices are counted from 1."""
    mesh = model.mesh(mesh_id)
    first_vertex = mesh.vertadr[0]
    first_face = mesh.faceadr[0]
    vertices = model.mesh_vert[first_vertex : first_vertex + mesh.vertnum[0]]
    faces = model.mesh_face[first_face : first_face + mesh.facenum[0]]
    lines = [f"v {_format_numbers(vertex)}" for vertex in vertices]
    lines += [f"f {a} {b} {c}" for a, b, c in faces + 1]
    path.write_text("\n".join(lines))


def _add_joint(model: mujoco.MjModel, body: int, robot: Element) -> None:
    """Add the joint that attaches a body's link to its parent's."""
    parent = int(model.body_parentid[body])
    joint = SubElement(robot, "joint", name=str(body), type=_joint_type(model, body))
    SubElement(joint, "parent", link=str(parent))
    SubElement(joint, "child", link=str(body))
    rotation_in_parent = Rotation.from_quat(model.body_quat[body], scalar_first=True)
    anchor_in_parent = model.body_pos[body] + rotation_in_parent.apply(_joint_anchor(model, body))
    _add_origin(joint, anchor_in_parent - _joint_anchor(model, parent), model.body_quat[body])
    joint_id = model.body_jntadr[body]
    if joint_id < 0:
        return
    low, high = DEFAULT_JOINT_RANGE
    if model.jnt_limited[joint_id]:
        low, high = model.jnt_range[joint_id].tolist()
    SubElement(joint, "axis", xyz=_format_numbers(model.jnt_axis[joint_id]))
    # The effort and the velocity are only placeholders. Each motor gets its force limit when it is commanded.
    SubElement(joint, "limit", lower=repr(low), upper=repr(high), effort="1000", velocity="100")


def _add_origin(parent: Element, position: ArrayLike, quaternion: ArrayLike) -> None:
    """Give an element its pose, from a position and a quaternion with w first."""
    roll_pitch_yaw = Rotation.from_quat(quaternion, scalar_first=True).as_euler("xyz", suppress_warnings=True)
    SubElement(parent, "origin", xyz=_format_numbers(position), rpy=_format_numbers(roll_pitch_yaw))


def _format_numbers(values: ArrayLike) -> str:
    """Write numbers at full precision, with spaces between them."""
    return " ".join(map(repr, np.asarray(values, float).tolist()))
