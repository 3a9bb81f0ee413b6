"""Reading a user's mesh, MJCF or URDF file into plain shapes."""

import re
from pathlib import Path

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.pose import Array, Pose, Triple
from capgym.robots.shapes import Shape, hull

MAX_FILE_BYTES = 64 << 20
MESH_TYPES = (".stl", ".obj")
CONVEX = 0.9
"""Of its convex hull's volume, the share that a mesh must fill to collide as it looks."""
_STL_VERTEX = re.compile(rb"^[ \t]*vertex[ \t]+([-+.\deE \t]+)", re.IGNORECASE | re.MULTILINE)
_KINDS = {"BOX": "box", "CYLINDER": "cylinder", "CAPSULE": "capsule", "SPHERE": "sphere"}


def compile_file(path: Path, scale: float = 1.0) -> mujoco.MjModel:
    """A mesh file becomes one body with one geom."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB.")
        if path.suffix.lower() in MESH_TYPES:
            spec, (name, content) = mujoco.MjSpec(), _mesh_asset(path)
            spec.assets = {name: content}
            spec.add_mesh(name="mesh", file=name, scale=(scale,) * 3)
            spec.worldbody.add_body().add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh")
        elif scale != 1:
            raise InputError(f"{path} is no mesh, so it cannot be scaled.")
        else:
            spec = _read_model(path)
            for mesh in spec.meshes:
                mesh.file = _in_package(mesh.file, path)
            # Names on fixed links, such as a tool's, must survive, and a link with no mass must not be an error.
            spec.compiler.fusestatic = False
            spec.compiler.boundmass, spec.compiler.boundinertia, spec.compiler.balanceinertia = 1e-3, 1e-7, True
        return spec.compile()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error


def _mesh_asset(path: Path) -> tuple[str, bytes]:
    """MuJoCo reads only binary STL, so one in text is handed over as OBJ."""
    content = path.read_bytes()
    if path.suffix.lower() == ".stl" and (corners := _STL_VERTEX.findall(content)):
        faces = [b"f %d %d %d" % (first, first + 1, first + 2) for first in range(1, len(corners) - 1, 3)]
        return "mesh.obj", b"\n".join([*(b"v " + corner for corner in corners), *faces])
    return f"mesh{path.suffix.lower()}", content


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


def rated_effort(model: mujoco.MjModel, joint: int) -> float | None:
    """The most force or torque that the file lets a joint have, by its own limit or its actuator's."""
    limits = [float(model.jnt_actfrcrange[joint, 1])] if model.jnt_actfrclimited[joint] else []
    drives = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT) & (model.actuator_trnid[:, 0] == joint)
    limits += abs(model.actuator_forcerange[:, 1] * model.actuator_gear[:, 0])[
        drives & model.actuator_forcelimited
    ].tolist()
    return min(filter(None, limits), default=None)


def solid_shapes(
    model: mujoco.MjModel, data: mujoco.MjData, body: int, frame: Pose, color: Triple, *, as_hull: bool = True
) -> list[Shape]:
    """What collides of a body where `data` has it, as shapes in `frame`."""
    solid = (model.geom_contype | model.geom_conaffinity).astype(bool) & (
        model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE
    )
    geoms = np.flatnonzero(solid & (model.geom_bodyid == body)).tolist()
    return [shape for geom in geoms for shape in _geom_shapes(model, data, geom, frame, color, as_hull)]


def _geom_shapes(
    model: mujoco.MjModel, data: mujoco.MjData, geom: int, frame: Pose, color: Triple, as_hull: bool
) -> list[Shape]:
    """Each connected piece of a mesh is one hull."""
    kind = mujoco.mjtGeom(int(model.geom_type[geom])).name.removeprefix("mjGEOM_")
    pose = frame.inverse() @ Pose.of(data.geom_xpos[geom], data.geom_xquat[geom])
    if kind == "MESH":
        mesh = model.mesh(model.geom_dataid[geom])
        vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]].astype(np.float64)
        faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
        return [
            hull(pose.apply(piece), color) for piece in ([vertices] if as_hull else _convex_pieces(vertices, faces))
        ]
    if kind not in _KINDS:
        raise InputError(
            f"a geom is of the type {kind.lower()}; only boxes, cylinders, capsules, spheres and meshes are read."
        )
    x, y, z = model.geom_size[geom].tolist()
    half_size = (x, y, z) if kind == "BOX" else (x, x, x if kind == "SPHERE" else y)
    place = tuple(pose.position.tolist()), tuple(pose.quaternion.tolist())
    return [Shape(_KINDS[kind], half_size, *place, color)]  # type: ignore[arg-type]


def _convex_pieces(vertices: Array, faces: Array) -> list[Array]:
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import ConvexHull, QhullError

    vertices, merged = np.unique(vertices, axis=0, return_inverse=True)
    faces = merged.ravel()[faces]
    edges = coo_matrix((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, axis=1).ravel())), (len(vertices),) * 2)
    labels = connected_components(edges, directed=False)[1]
    pieces = []
    for label in np.unique(labels[faces[:, 0]]):
        points = vertices[labels == label]
        corners = vertices[faces[labels[faces[:, 0]] == label]] - points.mean(axis=0)
        try:
            outer = ConvexHull(points)
        except QhullError:
            raise InputError("a piece of the mesh is flat, and has no volume.") from None
        if (filled := abs(np.linalg.det(corners).sum()) / 6 / outer.volume) < CONVEX:
            raise InputError(
                f"the mesh is concave: it fills {filled:.0%} of its convex hull, which is what MuJoCo would collide. "
                "Split it into convex pieces, as CoACD does, or pass as_hull=True to accept the hull."
            )
        pieces.append(points[outer.vertices])
    return pieces
