"""This module lists the physical parameters of a compiled LIBERO scene, so that two builds of it can be compared.

One build is capgym's, and the other is that of the authors' code ("upstream"). Both environments import this module, so
it uses nothing of either. They name their bodies differently, so the parameters are listed under common names.
"""

import re

import mujoco
import numpy as np

NAME_SUBSTITUTIONS = {
    r"^room/|^robot0_|^arm0/": "",
    r"^(gripper|mount)(0_|/)": r"\1 ",
    r"_(main|object)$": "",
    r"^gripper rightfinger$": "left_finger",
    r"^gripper leftfinger$": "right_finger",
}
"""Applied in order, these turn either build's name for a body into the common one."""
OPTION_FIELDS = (
    "timestep",
    "impratio",
    "cone",
    "integrator",
    "solver",
    "iterations",
    "tolerance",
    "density",
    "viscosity",
    "gravity",
)
GEOM_FIELDS = (
    "type",
    "contype",
    "conaffinity",
    "condim",
    "friction",
    "solref",
    "solimp",
    "margin",
    "gap",
    "priority",
)


def physical_parameters(model: mujoco.MjModel, data: mujoco.MjData, origin: np.ndarray) -> dict[str, list[float]]:
    """Return a flat list of numbers for each body, by its common name, and one for the solver's "options".

    The numbers describe the body's inertia, its joints and its colliding geoms. Positions are those in `data`, measured
    from `origin`.
    """
    options = np.hstack([getattr(model.opt, field) for field in OPTION_FIELDS])
    parameters: dict[str, list[float]] = {"options": options.tolist()}
    can_collide = (model.geom_contype | model.geom_conaffinity).astype(bool)
    for body in range(model.nbody):
        values = []
        can_move = model.body_weldid[body] != 0
        if can_move and model.body_mass[body]:
            values += _inertial_values(model, data, body, origin)
        for joint in np.flatnonzero(model.jnt_bodyid == body):
            values += _joint_values(model, data, joint)
        for geom in np.flatnonzero((model.geom_bodyid == body) & can_collide):
            values += [getattr(model, f"geom_{field}")[geom] for field in GEOM_FIELDS]
            values.append(_bounding_box(model, data, geom, origin))
        if values:
            parameters.setdefault(_common_name(model, body), []).extend(np.hstack(values).tolist())
    return parameters


def _common_name(model: mujoco.MjModel, body: int) -> str:
    """Return the name under which a body is listed for both builds."""
    name = model.body(body).name
    is_capgym_model = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, "arm0/base") >= 0
    # capgym's room is one body, where upstream has it in the world itself.
    if is_capgym_model and name == "table":
        return "world"
    for pattern, replacement in NAME_SUBSTITUTIONS.items():
        name = re.sub(pattern, replacement, name)
    return name


def _inertial_values(model: mujoco.MjModel, data: mujoco.MjData, body: int, origin: np.ndarray) -> list:
    """Return a body's mass, centre of mass and inertia. The inertia is scaled, so that one tolerance suits any size."""
    principal_axes = data.ximat[body].reshape(3, 3)
    principal_moments = model.body_inertia[body]
    inertia_tensor = principal_axes * principal_moments @ principal_axes.T
    return [
        model.body_mass[body],
        data.xipos[body] - origin,
        inertia_tensor.ravel() / principal_moments.max(),
        np.log(principal_moments.sum()),
    ]


def _joint_values(model: mujoco.MjModel, data: mujoco.MjData, joint: int) -> list:
    """Return a joint's parameters. Its limits are vectors along its axis, which are the same if it is mirrored."""
    dof = model.jnt_dofadr[joint]
    limits = np.sort(model.jnt_range[joint, :, None] * data.xaxis[joint], axis=0)
    return [
        model.jnt_type[joint],
        limits.ravel(),
        model.dof_damping[dof],
        model.dof_armature[dof],
        model.dof_frictionloss[dof],
    ]


def _bounding_box(model: mujoco.MjModel, data: mujoco.MjData, geom: int, origin: np.ndarray) -> np.ndarray:
    """Return two corners of a box round a geom. This stands for its pose, since a mesh's frame varies with MuJoCo."""
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        first_vertex = model.mesh_vertadr[mesh]
        local_points = model.mesh_vert[first_vertex : first_vertex + model.mesh_vertnum[mesh]]
    else:
        local_points = np.vstack([np.diag(model.geom_size[geom]), -model.geom_size[geom]])
    points = local_points @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom] - origin
    return np.hstack([points.min(axis=0), points.max(axis=0)])
