"""This module reads a user's mesh, MJCF or URDF file with MuJoCo, and converts its geoms into plain `Shape`s.

It serves both arms and the objects of a task. It fills the gaps in MuJoCo's readers, such as ROS package paths and
meshes of several objects, and it reports every problem with a file as an InputError. Reading and compiling name the
file in it, and `errors_prefixed_with` adds the name for the other functions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.meshes import MESH_TYPES, convex_pieces, is_closed, read_mesh
from capgym.robots.pose import Array, Pose, Triple
from capgym.robots.shapes import Shape, hull

MAX_FILE_BYTES = 64 << 20
"""A larger model or mesh file is refused, since reading it would take too much time and memory."""
_SHAPE_KINDS: dict[str, Literal["box", "cylinder", "capsule", "sphere"]] = {
    "BOX": "box",
    "CYLINDER": "cylinder",
    "CAPSULE": "capsule",
    "SPHERE": "sphere",
}
"""This maps MuJoCo's names of the primitive geom types to the kinds of `Shape`."""
_ANY_COLOR = (0.0, 0.0, 0.0)
"""Shapes that are only measured, and never drawn, get this colour."""


def read_file(path: Path, scale: float = 1.0) -> mujoco.MjSpec:
    """Read the model in an MJCF or URDF file, with all the objects in its meshes.

    An STL or OBJ file becomes a model of one body with one geom. Only such a file may be scaled.
    """
    with _as_input_errors(path):
        _check_size(path)
        if path.suffix.lower() in MESH_TYPES:
            spec = mujoco.MjSpec()
            _load_mesh_into(spec.add_mesh(name="mesh", scale=(scale, scale, scale)), path)
            spec.worldbody.add_body().add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh")
            return spec
        if scale != 1:
            raise InputError(f"{path} is no mesh, so it cannot be scaled.")
        spec = _read_spec(path.absolute())
        for mesh in spec.meshes:
            mesh.file = _resolve_package_path(mesh.file, path)
            mesh_file = mesh.file
            if spec.strippath:
                mesh_file = Path(mesh_file).name
            _load_mesh_into(mesh, Path(spec.modelfiledir, mesh.compiler.meshdir, mesh_file))
        return spec


def compile_file(spec: mujoco.MjSpec, path: Path, least_mass: float, least_inertia: float) -> mujoco.MjModel:
    """Compile the model that was read from `path`.

    A body with no mass is not an error: each gets at least `least_mass` in kilograms and `least_inertia` in kg·m².
    """
    # The names of fixed links, such as a tool's, must survive.
    spec.compiler.fusestatic = False
    spec.compiler.boundmass = least_mass
    spec.compiler.boundinertia = least_inertia
    # An inertia that no real body could have is evened out, and not refused.
    spec.compiler.balanceinertia = True
    with _as_input_errors(path):
        model = spec.compile()
        # Only the compiler knows where the meshes of an attached model lie, so those are loaded now.
        unloaded_meshes = [mesh for mesh in spec.meshes if Path(mesh.file).suffix.lower() in MESH_TYPES]
        if not unloaded_meshes:
            return model
        for mesh in unloaded_meshes:
            path_start = model.mesh_pathadr[model.mesh(mesh.name).id]
            mesh_path, _, _ = model.paths[path_start:].partition(b"\0")
            _load_mesh_into(mesh, Path(mesh_path.decode()))
        return spec.compile()


@contextmanager
def errors_prefixed_with(path: Path) -> Iterator[None]:
    """Put the file's path before the message of any InputError that does not already begin with it."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error


def ancestry(model: mujoco.MjModel, body: int) -> list[int]:
    """Return the ids of the bodies from the world, whose id is 0, down to and including this one."""
    chain = [body]
    while chain[0] != 0:
        chain.insert(0, int(model.body_parentid[chain[0]]))
    return chain


def is_solid(model: mujoco.MjModel) -> Array:
    """Return a mask of the geoms that collide, leaving out planes, which are floors."""
    collides = (model.geom_contype | model.geom_conaffinity).astype(bool)
    mask: Array = collides & (model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE)
    return mask


def solid_shapes(model: mujoco.MjModel, data: mujoco.MjData, body: int, frame: Pose, color: Triple) -> list[Shape]:
    """Return a body's colliding geoms, posed as `data` has them, as shapes in `frame`. Each mesh becomes one hull."""
    shapes = []
    for geom in np.flatnonzero(is_solid(model) & (model.geom_bodyid == body)).tolist():
        shapes += geom_shapes(model, data, geom, frame, color, as_hull=True)
    return shapes


def solid_corners(model: mujoco.MjModel, data: mujoco.MjData, bodies: list[int]) -> Array:
    """Return the `Shape.corners` of all these bodies' colliding geoms, as N x 3 points in the world frame."""
    corners = [np.empty((0, 3))]
    for body in bodies:
        corners += [shape.corners for shape in solid_shapes(model, data, body, Pose.of(), _ANY_COLOR)]
    return np.concatenate(corners)


def geom_shapes(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int, frame: Pose, color: Triple, *, as_hull: bool
) -> list[Shape]:
    """Convert one geom, posed as `data` has it, into shapes in `frame`.

    A mesh becomes one hull for each of its convex pieces, or with `as_hull` one hull round all of them.
    """
    geom_type = mujoco.mjtGeom(int(model.geom_type[geom])).name.removeprefix("mjGEOM_")
    pose = frame.inverse() @ Pose.of(data.geom_xpos[geom], data.geom_xquat[geom])
    if geom_type == "MESH":
        mesh = model.mesh(model.geom_dataid[geom])
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]].astype(np.float64)
        if as_hull:
            return [hull(pose.apply(vertices), color)]
        faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
        return [hull(pose.apply(piece), color) for piece in convex_pieces(vertices, faces)]
    if geom_type not in _SHAPE_KINDS:
        raise InputError(
            f"a geom is of the type {geom_type.lower()}; only boxes, cylinders, capsules, spheres and meshes are read."
        )
    half_size = _half_size(geom_type, model.geom_size[geom])
    position = tuple(pose.position.tolist())
    quaternion = tuple(pose.quaternion.tolist())
    return [Shape(_SHAPE_KINDS[geom_type], half_size, position, quaternion, color)]


def _half_size(geom_type: str, geom_size: Array) -> Triple:
    """Convert MuJoCo's size of a primitive geom into half of its extent along each axis."""
    if geom_type == "BOX":
        half_x, half_y, half_z = geom_size.tolist()
        return half_x, half_y, half_z
    radius, half_length, _ = geom_size.tolist()
    if geom_type == "SPHERE":
        return radius, radius, radius
    return radius, radius, half_length


@contextmanager
def _as_input_errors(path: Path) -> Iterator[None]:
    """Turn the errors of the file system and of MuJoCo into InputErrors that name the file."""
    try:
        yield
    except InputError:
        # It is a ValueError too, and must not be wrapped by the last clause.
        raise
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    except (ValueError, mujoco.FatalError) as error:
        one_line_message = " ".join(str(error).split())
        raise InputError(f"{path}: {one_line_message}") from error


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB.")


def _load_mesh_into(mesh: mujoco.MjsMesh, path: Path) -> None:
    """Give MuJoCo the triangles of an STL or OBJ file. By itself it reads only an OBJ's first object, and no text STL.

    A file of another type, or one that is missing, is left to MuJoCo.
    """
    if path.suffix.lower() not in MESH_TYPES or not path.exists():
        return
    _check_size(path)
    vertices, faces = read_mesh(path)
    mesh.file = ""
    mesh.content_type = ""
    mesh.uservert = vertices.ravel()
    mesh.userface = faces.ravel()
    # MuJoCo's default overstates the volume, and so the mass, of any mesh that is not one convex piece.
    if mesh.inertia == mujoco.mjtMeshInertia.mjMESH_INERTIA_LEGACY and is_closed(vertices, faces):
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_EXACT


def _read_spec(path: Path) -> mujoco.MjSpec:
    """Parse an MJCF or URDF file, whatever its suffix is."""
    if path.suffix in (".xml", ".urdf"):
        return mujoco.MjSpec.from_file(str(path))
    # MuJoCo chooses its reader by the exact suffix, so any other file is passed to it as text.
    spec = mujoco.MjSpec.from_string(path.read_text("utf-8-sig", "replace"))
    spec.modelfiledir = f"{path.resolve().parent}/"
    return spec


def _resolve_package_path(file: str, urdf_path: Path) -> str:
    """Find the file that ROS writes as package://NAME/rest. Any other path, or one that is not found, is kept.

    With no ROS to ask, both NAME/rest and rest are looked for in the URDF's folder and in each folder above it.
    """
    if not file.startswith("package:"):
        return file
    parts = Path(file.removeprefix("package:").lstrip("/")).parts
    for folder in urdf_path.resolve().parents:
        for candidate in (folder.joinpath(*parts), folder.joinpath(*parts[1:])):
            if candidate.is_file():
                return str(candidate)
    return file
