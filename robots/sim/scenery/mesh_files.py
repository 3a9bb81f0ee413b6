"""This module reads the file of a visual mesh, and simplifies the mesh. That takes seconds, so the result is cached.

The cache is a folder of files, which are named by a digest of the mesh's file and of all that affects the result. It
can be deleted at any time, and the same meshes are made without it if it cannot be written.
"""

import hashlib
import io
import threading
import zipfile
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path

import mujoco
import numpy as np

from capgym.errors import FaultError
from capgym.robots.pose import Pose, Triple
from capgym.robots.sim.scenery.detail import Detail
from capgym.robots.sim.scenery.textures import TextureMapping
from capgym.robots.triangle_mesh import TriangleMesh, face_normals, unit_rows
from capgym.source_files import data_folder
from capgym.stored import write_atomically

CACHE_VERSION = 1
"""Increase this whenever the same file would give another mesh, so that no earlier result is used."""
KEPT_MESHES = 512
"""This many of the most recently used meshes stay in memory."""
MIN_SMOOTH_COSINE = 0.8
"""In a mesh with no texture coordinates, MuJoCo uses a triangle's normal if a vertex's has a lower cosine with it."""

_lock = threading.Lock()
"""The episodes of a worker often ask for the same mesh at once. With this, only the first of them makes it."""


@dataclass(frozen=True)
class MeshFile:
    """This names a visual mesh, and says how it is to be prepared.

    Attributes:
        path: A file of a kind that MuJoCo reads.
        scale: The factors from the file's units to metres, along x, y and z.
        detail: How far it may be simplified.
        mapping: How its texture is laid on it if the file has no texture coordinates, or None if it has no texture.
    """

    path: Path
    scale: Triple
    detail: Detail
    mapping: TextureMapping | None

    def load(self) -> TriangleMesh:
        """Return the simplified mesh, in the file's frame. Callers share it, and must not change it."""
        with _lock:
            try:
                status = self.path.stat()
                return _simplified_mesh(self, (status.st_mtime_ns, status.st_size))
            except (OSError, ValueError) as error:
                # This may happen within a call of the policy's, which an InputError would blame.
                cause = " ".join(str(error).split())
                raise FaultError(f"Cannot read {self.path}: {cause}. `capgym tasks fetch` mends such files.") from error


@lru_cache(maxsize=KEPT_MESHES)
def _simplified_mesh(file: MeshFile, file_version: object) -> TriangleMesh:
    """Return the mesh from the cache, or else make it and put it there. A new `file_version` reads the file again."""
    settings = repr((CACHE_VERSION, file.scale, file.detail, file.mapping))
    digest = hashlib.sha256(settings.encode() + file.path.read_bytes()).hexdigest()[:32]
    cache_path = data_folder() / "meshes" / f"{digest}.npz"
    # The archive has checksums, so a damaged entry is noticed, and is made again like a missing one.
    with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile):
        return TriangleMesh(**np.load(io.BytesIO(cache_path.read_bytes())))

    mesh = file.detail.simplify(_read_mesh(file))
    archive = io.BytesIO()
    np.savez(archive, **{field.name: getattr(mesh, field.name) for field in fields(mesh)})
    with suppress(OSError):
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cache_path, archive.getvalue())
    return mesh


def _read_mesh(file: MeshFile) -> TriangleMesh:
    """Return the whole mesh as MuJoCo would draw it."""
    spec = mujoco.MjSpec()
    spec.add_mesh(name="mesh", file=str(file.path), scale=file.scale)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="mesh", contype=0, conaffinity=0)
    model = spec.compile()

    positions = model.mesh_vert[model.mesh_face.ravel()].astype(np.float64)
    normals = model.mesh_normal[model.mesh_facenormal.ravel()].astype(np.float64)
    has_own_coordinates = model.nmeshtexcoord > 0
    if not has_own_coordinates:
        flat_normals = np.repeat(unit_rows(face_normals(positions)), 3, axis=0)
        is_crease = np.sum(normals * flat_normals, axis=1) < MIN_SMOOTH_COSINE
        normals[is_crease] = flat_normals[is_crease]

    if file.mapping is None:
        texture_coordinates = np.zeros((len(positions), 2))
    elif has_own_coordinates:
        texture_coordinates = model.mesh_texcoord[model.mesh_facetexcoord.ravel()]
    else:
        texture_coordinates = file.mapping.coordinates(positions, model.geom_size[0])

    # MuJoCo has moved the mesh to its principal axes of inertia.
    pose_in_file = Pose.of(model.mesh_pos[0], model.mesh_quat[0])
    return TriangleMesh.of_corners(
        pose_in_file.apply(positions), normals @ pose_in_file.rotation.T, texture_coordinates
    )
