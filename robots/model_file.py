"""Reading a user's mesh, MJCF or URDF file into plain shapes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.meshes import MESH_TYPES, convex_pieces, is_closed, read_mesh
from capgym.robots.pose import Array, Pose, Triple
from capgym.robots.shapes import Shape, hull

MAX_FILE_BYTES = 64 << 20
_KINDS = {"BOX": "box", "CYLINDER": "cylinder", "CAPSULE": "capsule", "SPHERE": "sphere"}


def read_file(path: Path, scale: float = 1.0) -> mujoco.MjSpec:
    """The model in an MJCF or URDF file, with its meshes read whole. A mesh file becomes one body with one geom."""
    with _reading(path):
        _check_size(path)
        if path.suffix.lower() in MESH_TYPES:
            spec = mujoco.MjSpec()
            _fill_mesh(spec.add_mesh(name="mesh", scale=(scale,) * 3), path)
            spec.worldbody.add_body().add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh")
            return spec
        if scale != 1:
            raise InputError(f"{path} is no mesh, so it cannot be scaled.")
        spec = _read_model(path.absolute())
        for mesh in spec.meshes:
            mesh.file = _in_package(mesh.file, path)
            name = Path(mesh.file).name if spec.strippath else mesh.file
            _fill_mesh(mesh, Path(spec.modelfiledir, mesh.compiler.meshdir, name))
        return spec


def compile_file(spec: mujoco.MjSpec, path: Path, least_mass: float, least_inertia: float) -> mujoco.MjModel:
    """Compile what was read from `path`. A link that has no mass is no error, and gets the least, in kg and kg·m²."""
    # Names on fixed links, such as a tool's, must survive.
    spec.compiler.fusestatic = False
    spec.compiler.boundmass, spec.compiler.boundinertia = least_mass, least_inertia
    spec.compiler.balanceinertia = True
    with _reading(path):
        model = spec.compile()
        # Only the compiler knows where the meshes of an attached model lie.
        left = [mesh for mesh in spec.meshes if Path(mesh.file).suffix.lower() in MESH_TYPES]
        for mesh in left:
            found = model.paths[model.mesh_pathadr[model.mesh(mesh.name).id] :].partition(b"\0")[0]
            _fill_mesh(mesh, Path(found.decode()))
        return spec.compile() if left else model


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any InputError that does not begin with it."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB.")


def _fill_mesh(mesh: mujoco.MjsMesh, path: Path) -> None:
    """Hand MuJoCo the triangles of an STL or OBJ file. It would read only an OBJ's first object, and no STL in text."""
    if path.suffix.lower() not in MESH_TYPES or not path.exists():
        return
    _check_size(path)
    vertices, faces = read_mesh(path)
    mesh.file, mesh.content_type = "", ""
    mesh.uservert, mesh.userface = vertices.ravel(), faces.ravel()
    # MuJoCo's default overstates the volume, and so the mass, of any mesh that is not one convex piece.
    if mesh.inertia == mujoco.mjtMeshInertia.mjMESH_INERTIA_LEGACY and is_closed(vertices, faces):
        mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_EXACT


def _read_model(path: Path) -> mujoco.MjSpec:
    if path.suffix in (".xml", ".urdf"):
        return mujoco.MjSpec.from_file(str(path))
    # MuJoCo chooses its reader by the exact suffix.
    spec = mujoco.MjSpec.from_string(path.read_text("utf-8-sig", "replace"))
    spec.modelfiledir = f"{path.resolve().parent}/"
    return spec


def _in_package(file: str, urdf: Path) -> str:
    """ROS writes package://NAME/rest. With no ROS to ask, it is looked for beside and above the URDF."""
    if not file.startswith("package:"):
        return file
    parts = Path(file.removeprefix("package:").lstrip("/")).parts
    places = (folder.joinpath(*parts[skip:]) for folder in urdf.resolve().parents for skip in (0, 1))
    return str(next((place for place in places if place.is_file()), file))


def ancestry(model: mujoco.MjModel, body: int) -> list[int]:
    """The bodies from the world down to this one."""
    chain = [body]
    while chain[0]:
        chain.insert(0, int(model.body_parentid[chain[0]]))
    return chain


def is_solid(model: mujoco.MjModel) -> Array:
    """For each geom, whether it collides and is not a floor."""
    collides = (model.geom_contype | model.geom_conaffinity).astype(bool)
    solid: Array = collides & (model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE)
    return solid


def solid_shapes(model: mujoco.MjModel, data: mujoco.MjData, body: int, frame: Pose, color: Triple) -> list[Shape]:
    """What collides of a body where `data` has it, as shapes in `frame`. Each mesh is one hull."""
    geoms = np.flatnonzero(is_solid(model) & (model.geom_bodyid == body)).tolist()
    return [shape for geom in geoms for shape in geom_shapes(model, data, geom, frame, color, as_hull=True)]


def geom_shapes(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int, frame: Pose, color: Triple, *, as_hull: bool
) -> list[Shape]:
    """A geom as shapes in `frame`. A mesh is one hull for each of its convex pieces, or with `as_hull` one in all."""
    kind = mujoco.mjtGeom(int(model.geom_type[geom])).name.removeprefix("mjGEOM_")
    pose = frame.inverse() @ Pose.of(data.geom_xpos[geom], data.geom_xquat[geom])
    if kind == "MESH":
        mesh = model.mesh(model.geom_dataid[geom])
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]].astype(np.float64)
        faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
        pieces = [vertices] if as_hull else convex_pieces(vertices, faces)
        return [hull(pose.apply(piece), color) for piece in pieces]
    if kind not in _KINDS:
        raise InputError(
            f"a geom is of the type {kind.lower()}; only boxes, cylinders, capsules, spheres and meshes are read."
        )
    x, y, z = model.geom_size[geom].tolist()
    half_size = (x, y, z) if kind == "BOX" else (x, x, x if kind == "SPHERE" else y)
    place = tuple(pose.position.tolist()), tuple(pose.quaternion.tolist())
    return [Shape(_KINDS[kind], half_size, *place, color)]  # type: ignore[arg-type]
