"""A compiled scene's physical parameters, by names that we and upstream share. Both environments import this."""

import re

import mujoco
import numpy as np

RENAMED = {
    r"^room/|^robot0_|^arm0/": "",
    r"^(gripper|mount)(0_|/)": r"\1 ",
    r"_(main|object)$": "",
    r"^gripper rightfinger$": "left_finger",
    r"^gripper leftfinger$": "right_finger",
}
OPTIONS = (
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
GEOM = (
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


def shared_name(model: mujoco.MjModel, body: int) -> str:
    name = model.body(body).name
    # Our room is one body, where upstream has it in the world itself.
    if model.body(body).name == "table" and mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, "arm0/base") >= 0:
        return "world"
    for pattern, replacement in RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name


def parameters(model: mujoco.MjModel, data: mujoco.MjData, origin: np.ndarray) -> dict[str, list[float]]:
    """Each geom that collides is placed as `data` has it, measured from `origin`."""
    rows: dict[str, list[float]] = {"options": np.hstack([getattr(model.opt, name) for name in OPTIONS]).tolist()}
    for body in range(model.nbody):
        row = []
        if model.body_weldid[body] and model.body_mass[body]:
            axes = data.ximat[body].reshape(3, 3)
            row += [
                model.body_mass[body],
                data.xipos[body] - origin,
                (axes * model.body_inertia[body] @ axes.T).ravel() / model.body_inertia[body].max(),
                np.log(model.body_inertia[body].sum()),
            ]
        for joint in np.flatnonzero(model.jnt_bodyid == body):
            dof, ends = model.jnt_dofadr[joint], np.sort(model.jnt_range[joint, :, None] * data.xaxis[joint], axis=0)
            row += [
                model.jnt_type[joint],
                ends.ravel(),
                model.dof_damping[dof],
                model.dof_armature[dof],
                model.dof_frictionloss[dof],
            ]
        for geom in np.flatnonzero(
            (model.geom_bodyid == body) & (model.geom_contype | model.geom_conaffinity).astype(bool)
        ):
            row += [*(getattr(model, f"geom_{name}")[geom] for name in GEOM), _extent(model, data, geom, origin)]
        if row:
            rows.setdefault(shared_name(model, body), []).extend(np.hstack(row).tolist())
    return rows


def _extent(model: mujoco.MjModel, data: mujoco.MjData, geom: int, origin: np.ndarray) -> np.ndarray:
    """The box round it. A mesh's own frame depends on MuJoCo's version."""
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    else:
        points = np.vstack([np.diag(model.geom_size[geom]), -model.geom_size[geom]])
    placed = points @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom] - origin
    return np.hstack([placed.min(axis=0), placed.max(axis=0)])
