"""This module reads triangle meshes from STL and OBJ files, and splits a mesh into the convex pieces it consists of.

A mesh is a pair of arrays: N x 3 `vertices`, and M x 3 `faces` whose rows are the vertex indices of triangles. A piece
is one connected surface of a mesh. MuJoCo collides a mesh as its convex hull, so a concave object has to be made of
several convex pieces.
"""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from capgym.errors import InputError
from capgym.robots.pose import Array

MESH_TYPES = (".stl", ".obj")
"""These are the suffixes of the files that `read_mesh` reads."""
MIN_HULL_SHARE = 0.9
"""A piece must fill this share of its convex hull's volume to collide as it looks."""


def read_mesh(path: Path) -> tuple[Array, Array]:
    """Return the vertices and faces of all of a file's objects, groups and solids, with the faces in file order.

    A file that has only vertices gives no faces.
    """
    try:
        parts = _load_parts(path)
        if not parts or parts[0].get("vertices") is None:
            raise ValueError("it has no vertices")
        if "faces" not in parts[0]:
            return parts[0]["vertices"], np.empty((0, 3), int)
        triangles = np.concatenate([part["vertices"][_triangulate(part["faces"])] for part in parts])
        if triangles.shape[1:] != (3, 3) or not np.isfinite(triangles).all():
            raise ValueError("a vertex is not three finite numbers")
    except (ValueError, IndexError) as error:
        raise InputError(f"{path} is no valid mesh: {error}.") from error
    vertices, faces = _merge_vertices(triangles)
    return _separate_pieces(vertices, _without_duplicate_faces(faces))


def is_closed(vertices: Array, faces: Array) -> bool:
    """Return whether every piece of a mesh is watertight, encloses a volume, and has its normals pointing outwards."""
    if not faces.size:
        return False
    # On such a surface each edge is traversed exactly once in each direction.
    edge_starts = faces.ravel().astype(np.int64)
    edge_ends = np.roll(faces, 1, axis=1).ravel().astype(np.int64)
    forward_edges = np.unique(edge_starts * len(vertices) + edge_ends)
    backward_edges = np.sort(edge_ends * len(vertices) + edge_starts)
    if not np.array_equal(forward_edges, backward_edges):
        return False
    signed_volumes = np.bincount(_piece_labels(faces, len(vertices)), weights=np.linalg.det(vertices[faces]))
    return bool((signed_volumes > 0).all())


def convex_pieces(vertices: Array, faces: Array) -> list[Array]:
    """Return the vertices of each piece's convex hull. Raise an InputError if a piece is flat or concave."""
    from scipy.spatial import ConvexHull, QhullError

    vertices, faces = _merge_vertices(vertices[faces])
    labels = _piece_labels(faces, len(vertices))
    pieces = []
    for label in np.unique(labels):
        piece_faces = faces[labels == label]
        points = vertices[np.unique(piece_faces)]
        try:
            hull = ConvexHull(points)
        except QhullError:
            raise InputError("a piece of the mesh is flat, and has no volume.") from None
        # Each face forms a tetrahedron with the centroid, whose signed volume is a sixth of this determinant.
        determinants = np.linalg.det(vertices[piece_faces] - points.mean(axis=0))
        volume = abs(determinants.sum()) / 6
        if volume < MIN_HULL_SHARE * hull.volume:
            raise InputError(
                f"the mesh is concave: it fills {volume / hull.volume:.0%} of its convex hull, which is what MuJoCo "
                "would collide. Split it into convex pieces, as CoACD does, or pass as_hull=True to accept the hull."
            )
        pieces.append(points[hull.vertices])
    return pieces


def _load_parts(path: Path) -> list[dict[str, Any]]:
    """Return each object or solid in a file as trimesh reads it, with the keys "vertices" and perhaps "faces"."""
    loaded = _read_with_trimesh(path)
    if "geometry" in loaded:
        return list(loaded["geometry"].values())
    return [loaded]


def _read_with_trimesh(path: Path) -> dict[str, Any]:
    """Call trimesh's readers directly, since its later processing would reorder the faces."""
    from trimesh.exchange import obj, stl

    content = path.read_bytes()
    if path.suffix.lower() == ".obj":
        return obj.load_obj(io.StringIO(_normalize_obj(_decode(content))))
    try:
        return stl.load_stl_binary(io.BytesIO(content))
    except stl.HeaderError:
        text = _decode(content)
    # trimesh silently skips a last solid that is not closed.
    if text.lower().rfind("endloop") > text.lower().rfind("endsolid"):
        raise ValueError('its last solid has no "endsolid", so the file may be cut short')
    return stl.load_stl_ascii(io.StringIO(text))


def _decode(content: bytes) -> str:
    """Decode text that is in UTF-8, UTF-16 or UTF-32, and normalize its line endings."""
    encoding = json.detect_encoding(content)
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace").read()


def _normalize_obj(text: str) -> str:
    """Rewrite an OBJ file as only its vertices and faces, one on each line, with absolute indices.

    trimesh skips lines that are indented or have tabs. It also counts a negative index back from the end of the file,
    where OBJ counts from the latest vertex, which puts all objects in the place of the last.
    """
    vertex_lines: list[str] = []
    face_lines: list[str] = []
    for line in text.replace("\\\n", " ").splitlines():
        words = line.partition("#")[0].split()
        if not words:
            continue
        keyword, *values = words
        if keyword == "v":
            vertex_lines.append(" ".join(["v", *values[:3]]))
        elif keyword == "f":
            # A corner is written as vertex/texture/normal, and only the vertex is wanted.
            indices = [int(value.partition("/")[0]) for value in values]
            if 0 in indices:
                raise ValueError("a face has the index 0, and OBJ counts from 1")
            absolute_indices = [index if index > 0 else len(vertex_lines) + 1 + index for index in indices]
            face_lines.append(" ".join(["f", *map(str, absolute_indices)]))
    return "\n".join([*vertex_lines, *face_lines])


def _triangulate(polygons: Array) -> Array:
    """Split each row of vertex indices into a fan of triangles."""
    fan = [(0, corner, corner + 1) for corner in range(1, polygons.shape[1] - 1)]
    return polygons[:, fan].reshape(-1, 3)


def _merge_vertices(triangles: Array) -> tuple[Array, Array]:
    """Turn M x 3 x 3 coordinates into a mesh with one vertex for each position, and with no degenerate face."""
    vertices, indices = np.unique(triangles.reshape(-1, 3), axis=0, return_inverse=True)
    faces = indices.reshape(-1, 3)
    has_three_vertices = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
    return vertices, faces[has_three_vertices]


def _edges(faces: Array) -> Array:
    """Return the three edges of each face in turn, as rows of two vertex indices with the lower one first."""
    edges = np.stack([faces, np.roll(faces, 1, axis=1)], axis=2).reshape(-1, 2)
    return np.sort(edges, axis=1)


def _without_duplicate_faces(faces: Array) -> Array:
    """Drop the repeats of a face that was written twice by mistake.

    Such a face has an edge that an odd number of faces share. A face that two closed pieces have in common also
    appears twice, but all its edges are shared by an even number, so it is kept.
    """
    edges = _edges(faces).astype(np.int64)
    edge_keys = edges[:, 0] << 32 | edges[:, 1]
    _, edge_ids, face_counts = np.unique(edge_keys, return_inverse=True, return_counts=True)
    faces_at_edge = face_counts[edge_ids.reshape(-1, 3)]
    has_extra_face = (faces_at_edge > 2) & (faces_at_edge % 2 == 1)
    suspects = np.flatnonzero(has_extra_face.any(axis=1))
    _, first_occurrences = np.unique(np.sort(faces[suspects], axis=1), axis=0, return_index=True)
    repeats = np.delete(suspects, first_occurrences)
    return np.delete(faces, repeats, axis=0)


def _separate_pieces(vertices: Array, faces: Array) -> tuple[Array, Array]:
    """Give each piece its own copy of its vertices, so that it is a proper surface even where it touches another."""
    labels = _piece_labels(faces, len(vertices)).astype(np.int64)
    # Each key stands for a pair of a piece and a vertex.
    keys = labels[:, None] * len(vertices) + faces
    unique_keys, new_indices = np.unique(keys, return_inverse=True)
    return vertices[unique_keys % len(vertices)], new_indices.reshape(-1, 3)


def _piece_labels(faces: Array, vertex_count: int) -> Array:
    """Return, for each face, the number of the piece that it belongs to.

    On a closed surface each edge joins two faces. Where pieces touch, an edge has four or more, and they are paired in
    file order, since a file lists one piece after another. Open surfaces are joined where their boundaries meet.
    """
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    # Sort the edges so that the copies of each are together, in file order.
    edges = _edges(faces)
    edge_keys = edges[:, 0].astype(np.int64) * vertex_count + edges[:, 1]
    order = np.argsort(edge_keys, kind="stable")
    edges = edges[order]
    edge_keys = edge_keys[order]
    edge_faces = order // 3

    # Pair the first copy with the second, the third with the fourth, and so on. One left over is on a boundary.
    copy_numbers = np.arange(len(edge_keys)) - np.searchsorted(edge_keys, edge_keys)
    starts_pair = copy_numbers % 2 == 0
    has_next_copy = np.append(edge_keys[1:] == edge_keys[:-1], False)
    paired = np.flatnonzero(starts_pair & has_next_copy)
    boundary = np.flatnonzero(starts_pair & ~has_next_copy)

    # The graph's nodes are the faces, and after them the vertices. A face is linked to those that it is paired with,
    # and to both vertices of each of its boundary edges.
    link_starts = np.concatenate([edge_faces[paired], np.repeat(edge_faces[boundary], 2)])
    link_ends = np.concatenate([edge_faces[paired + 1], len(faces) + edges[boundary].ravel()])
    node_count = len(faces) + vertex_count
    graph = coo_matrix((np.ones(len(link_starts)), (link_starts, link_ends)), (node_count, node_count))
    labels: Array = connected_components(graph, directed=False)[1]
    return labels[: len(faces)]
