"""Triangle meshes: reading an STL or OBJ file whole, and finding the convex pieces that a mesh consists of."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from capgym.errors import InputError
from capgym.robots.pose import Array

MESH_TYPES = (".stl", ".obj")
CONVEX = 0.9
"""Of its convex hull's volume, the share that a piece must fill to collide as it looks."""


def read_mesh(path: Path) -> tuple[Array, Array]:
    """The vertices and triangles of all of a file's objects, groups and solids, with the triangles in file order.

    A file that has only vertices gives no triangles.
    """
    try:
        loaded = _load(path)
        parts = list(loaded["geometry"].values()) if "geometry" in loaded else [loaded]
        if not parts or parts[0].get("vertices") is None:
            raise ValueError("it has no vertices")
        if "faces" not in parts[0]:
            return parts[0]["vertices"], np.empty((0, 3), int)
        corners = np.concatenate([part["vertices"][_triangles(part["faces"])] for part in parts])
        if corners.shape[1:] != (3, 3) or not np.isfinite(corners).all():
            raise ValueError("a vertex is not three finite numbers")
    except (ValueError, IndexError) as error:
        raise InputError(f"{path} is no valid mesh: {error}.") from error
    vertices, faces = _welded(corners)
    faces = _without_doubles(faces)
    # Each piece gets vertices of its own, so that it is a proper surface even where it touches another.
    keys = _piece_labels(faces, len(vertices)).astype(np.int64)[:, None] * len(vertices) + faces
    kept, indices = np.unique(keys, return_inverse=True)
    return vertices[kept % len(vertices)], indices.reshape(-1, 3)


def _load(path: Path) -> dict[str, Any]:
    """trimesh's readers, without its later processing, which would reorder the faces."""
    from trimesh.exchange import obj, stl

    content = path.read_bytes()
    if path.suffix.lower() == ".obj":
        return obj.load_obj(io.StringIO(_plain_obj(_text(content))))
    try:
        return stl.load_stl_binary(io.BytesIO(content))
    except stl.HeaderError:
        text = _text(content)
    # trimesh passes over a last solid that is not closed.
    if text.lower().rfind("endloop") > text.lower().rfind("endsolid"):
        raise ValueError('its last solid has no "endsolid", so the file may be cut short')
    return stl.load_stl_ascii(io.StringIO(text))


def _text(content: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors="replace").read()


def _plain_obj(text: str) -> str:
    """Only the vertices and faces, one a line, with absolute indices.

    trimesh passes over lines that are indented or have tabs. It also counts a negative index back from the end of
    the file, where OBJ counts from the latest vertex, which puts all objects in the place of the last.
    """
    vertices: list[str] = []
    faces: list[str] = []
    for line in text.replace("\\\n", " ").splitlines():
        keyword, *values = line.partition("#")[0].split() or [""]
        if keyword == "v":
            vertices.append(" ".join(["v", *values[:3]]))
        elif keyword == "f":
            indices = [int(value.partition("/")[0]) for value in values]
            if 0 in indices:
                raise ValueError("a face has the index 0, and OBJ counts from 1")
            absolute = [index if index > 0 else len(vertices) + 1 + index for index in indices]
            faces.append(" ".join(["f", *map(str, absolute)]))
    return "\n".join([*vertices, *faces])


def _triangles(polygons: Array) -> Array:
    """Each polygon as a fan of triangles."""
    fan = [(0, corner, corner + 1) for corner in range(1, polygons.shape[1] - 1)]
    return polygons[:, fan].reshape(-1, 3)


def _welded(corners: Array) -> tuple[Array, Array]:
    """Vertices and triangles from the triangles' corners, with one vertex for each place, and no collapsed triangle."""
    vertices, indices = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
    faces = indices.reshape(-1, 3)
    return vertices, faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def _without_doubles(faces: Array) -> Array:
    """Leave out a triangle that was written twice. One that two closed pieces share has no edge left over."""
    edges = np.sort(np.stack([faces, np.roll(faces, 1, axis=1)], axis=2), axis=2).astype(np.int64)
    _, which, counts = np.unique(edges[..., 0] << 32 | edges[..., 1], return_inverse=True, return_counts=True)
    uses = counts[which.reshape(-1, 3)]
    suspects = np.flatnonzero(((uses > 2) & (uses % 2 == 1)).any(axis=1))
    firsts = np.unique(np.sort(faces[suspects], axis=1), axis=0, return_index=True)[1]
    return np.delete(faces, np.delete(suspects, firsts), axis=0)


def is_closed(vertices: Array, faces: Array) -> bool:
    """Whether each piece encloses a volume and faces outwards, with each edge walked once in each direction."""
    starts, ends = faces.ravel().astype(np.int64), np.roll(faces, 1, axis=1).ravel().astype(np.int64)
    forwards, backwards = np.unique(starts * len(vertices) + ends), np.sort(ends * len(vertices) + starts)
    if not faces.size or not np.array_equal(forwards, backwards):
        return False
    volumes = np.bincount(_piece_labels(faces, len(vertices)), np.linalg.det(vertices[faces]))
    return bool((volumes > 0).all())


def convex_pieces(vertices: Array, faces: Array) -> list[Array]:
    """The corners of each piece of a mesh. A piece that is flat or concave is refused."""
    from scipy.spatial import ConvexHull, QhullError

    vertices, faces = _welded(vertices[faces])
    labels = _piece_labels(faces, len(vertices))
    pieces = []
    for label in np.unique(labels):
        own = faces[labels == label]
        points = vertices[np.unique(own)]
        try:
            outer = ConvexHull(points)
        except QhullError:
            raise InputError("a piece of the mesh is flat, and has no volume.") from None
        volume = abs(np.linalg.det(vertices[own] - points.mean(axis=0)).sum()) / 6
        if volume < CONVEX * outer.volume:
            raise InputError(
                f"the mesh is concave: it fills {volume / outer.volume:.0%} of its convex hull, which is what MuJoCo "
                "would collide. Split it into convex pieces, as CoACD does, or pass as_hull=True to accept the hull."
            )
        pieces.append(points[outer.vertices])
    return pieces


def _piece_labels(faces: Array, vertex_count: int) -> Array:
    """For each triangle, the number of the surface that it belongs to.

    On a closed surface each edge joins two triangles. Where pieces touch, an edge has four or more, and they are
    paired in file order, since a file lists one piece after another. Open surfaces are joined where their rims meet.
    """
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    edges = np.sort(np.stack([faces, np.roll(faces, 1, axis=1)], axis=2).reshape(-1, 2), axis=1)
    keys = edges[:, 0].astype(np.int64) * vertex_count + edges[:, 1]
    order = np.argsort(keys, kind="stable")
    edges, keys, owners = edges[order], keys[order], order // 3

    is_first = (np.arange(len(keys)) - np.searchsorted(keys, keys)) % 2 == 0
    has_next = np.append(keys[1:] == keys[:-1], False)
    paired, rim = np.flatnonzero(is_first & has_next), np.flatnonzero(is_first & ~has_next)

    # The graph's nodes are the triangles, and after them the vertices.
    starts = np.concatenate([owners[paired], np.repeat(owners[rim], 2)])
    ends = np.concatenate([owners[paired + 1], len(faces) + edges[rim].ravel()])
    graph = coo_matrix((np.ones(len(starts)), (starts, ends)), (len(faces) + vertex_count,) * 2)
    labels: Array = connected_components(graph, directed=False)[1]
    return labels[: len(faces)]
