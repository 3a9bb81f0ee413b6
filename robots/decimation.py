"""This module simplifies a mesh that is only drawn, while keeping its shape and its texture.

It collapses edges by quadric error. A collapse moves a vertex onto a neighbour, so every vertex that remains is one of
the original's, with its own texture coordinates. Those count in the error as two further dimensions of space.

A point is a position that one or more vertices share. There are several along a seam, where they differ in their
texture coordinates. All the vertices of a point move together, so the mesh never tears.

The libraries for this that come as wheels drop the texture coordinates, and aim at a count of triangles and not at an
error.
"""

from collections.abc import Iterator

import numpy as np

from capgym.robots.pose import Array
from capgym.robots.triangle_mesh import TriangleMesh, crease_normals, distinct_rows, unit_rows

TOLERANCE_STEPS = (0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
"""The allowed error rises through these shares of the tolerance, so that the cheapest collapses come first."""
MAX_PASSES = 12
"""At each of those steps, the mesh is gone over at most this many times."""
TEXTURE_WEIGHT = 0.5
"""A texture that slips along the surface counts this much, compared with a surface that moves as far."""
MIN_TURN_COSINE = 0.3
"""A collapse is refused if it turns a triangle so far that the cosine of the angle is less than this."""


def simplifications(mesh: TriangleMesh, tolerance: float) -> Iterator[TriangleMesh]:
    """Yield meshes of ever fewer triangles, with new normals. The last is within about `tolerance` metres of `mesh`.

    The tolerance bounds the root mean square of the distance around each vertex, and not the greatest distance.
    """
    # Vertices that differ only in their normals are joined, or a mesh with flat shading would be all seams.
    corners = mesh.triangles.ravel()
    no_normals = np.zeros((len(corners), 3))
    joined = TriangleMesh.of_corners(mesh.positions[corners], no_normals, mesh.texture_coordinates[corners])
    decimator = _Decimator(joined)
    for share in TOLERANCE_STEPS:
        decimator.collapse_edges(share * tolerance)
        if not len(decimator.triangles):
            # The whole mesh is smaller than the error.
            return
        corners = decimator.triangles.ravel()
        positions = joined.positions[corners]
        yield TriangleMesh.of_corners(positions, crease_normals(positions), joined.texture_coordinates[corners])


class _Decimator:
    """This holds a mesh's remaining `triangles`, and each vertex's quadric, which measures the error of moving it.

    A quadric is a matrix Q, such that xᵀQx is a weighted sum of squared distances from x to the planes of the original
    triangles. Here x is a vertex's position and texture coordinates, both scaled to metres, followed by 1.
    """

    def __init__(self, mesh: TriangleMesh) -> None:
        first_vertices, self._point_of = distinct_rows(mesh.positions)
        self._positions = mesh.positions[first_vertices].astype(np.float64)
        self._point_count = len(first_vertices)
        self.triangles = self._without_collapsed(mesh.triangles.astype(np.int64))
        self._coordinates = _error_coordinates(mesh)
        self._quadrics, self._areas = _triangle_quadrics(self._coordinates, self.triangles)
        _add_border_quadrics(self._quadrics, self._coordinates, self.triangles)
        self._rng = np.random.default_rng(0)

    def collapse_edges(self, max_error: float) -> None:
        """Collapse edges, many in each pass, until none is left whose error is under `max_error` metres."""
        refused_moves = np.empty(0, np.int64)
        for _ in range(MAX_PASSES):
            sources, targets = self._directed_edges()
            destinations = self._cheapest_destinations(sources, targets, max_error, refused_moves)
            is_moving = destinations != np.arange(self._point_count)
            if not is_moving.any():
                return
            folding_points = self._folding_points(destinations)
            new_refusals = folding_points * self._point_count + destinations[folding_points]
            refused_moves = np.concatenate([refused_moves, new_refusals])
            is_moving[folding_points] = False

            source_points = self._point_of[sources]
            is_chosen = self._independent_points(is_moving)[source_points]
            is_chosen &= destinations[source_points] == self._point_of[targets]
            self._move(sources[is_chosen], targets[is_chosen])

    def _directed_edges(self) -> tuple[Array, Array]:
        """Return each vertex once for each neighbouring point, and beside it the vertex that it meets at that point."""
        starts = self.triangles.ravel()
        ends = np.roll(self.triangles, -1, axis=1).ravel()
        sources = np.concatenate([starts, ends])
        targets = np.concatenate([ends, starts])
        _, first_edges = np.unique(sources * self._point_count + self._point_of[targets], return_index=True)
        return sources[first_edges], targets[first_edges]

    def _cheapest_destinations(self, sources: Array, targets: Array, max_error: float, refused_moves: Array) -> Array:
        """Return the point to which each point can move with the least error, or else that point itself.

        A move from one point to another is numbered `start * point_count + end`.
        """
        target_coordinates = self._coordinates[targets]
        transformed = np.einsum("eij,ej->ei", self._quadrics[sources], target_coordinates)
        edge_errors = np.einsum("ei,ei->e", transformed, target_coordinates)
        edge_moves = self._point_of[sources] * self._point_count + self._point_of[targets]
        moves, move_of_edge, edge_counts = np.unique(edge_moves, return_inverse=True, return_counts=True)
        starts, ends = np.divmod(moves, self._point_count)
        move_areas = np.bincount(move_of_edge, self._areas[sources])
        squared_errors = np.bincount(move_of_edge, edge_errors) / np.maximum(move_areas, np.finfo(float).tiny)

        # Every vertex of the point needs an edge to the destination, so a point on a seam moves only along the seam.
        vertex_counts = np.bincount(self._point_of[np.unique(sources)], minlength=self._point_count)
        is_allowed = (edge_counts == vertex_counts[starts]) & (squared_errors < max_error**2)
        allowed = np.flatnonzero(is_allowed & ~np.isin(moves, refused_moves))
        cheapest_first = allowed[np.argsort(squared_errors[allowed], kind="stable")]
        moving_points, first_moves = np.unique(starts[cheapest_first], return_index=True)
        destinations = np.arange(self._point_count)
        destinations[moving_points] = ends[cheapest_first[first_moves]]
        return destinations

    def _folding_points(self, destinations: Array) -> Array:
        """Return the points whose move would turn one of their triangles over, or nearly so."""
        folding_points = []
        for corner in range(3):
            point, second, third = np.roll(self._point_of[self.triangles], -corner, axis=1).T
            destination = destinations[point]
            is_reshaped = (destination != point) & (destination != second) & (destination != third)
            point = point[is_reshaped]
            base = self._positions[second[is_reshaped]]
            far_side = self._positions[third[is_reshaped]] - base
            old_normals = unit_rows(np.cross(far_side, self._positions[point] - base))
            new_normals = unit_rows(np.cross(far_side, self._positions[destinations[point]] - base))
            has_area = old_normals.any(axis=1)
            folding_points.append(point[has_area & (np.sum(old_normals * new_normals, axis=1) < MIN_TURN_COSINE)])
        return np.unique(np.concatenate(folding_points))

    def _independent_points(self, is_candidate: Array) -> Array:
        """Choose some of the candidates, of which no two share a triangle, so that their moves cannot interfere."""
        triangle_points = self._point_of[self.triangles]
        priorities = self._rng.permutation(self._point_count) + 1
        is_chosen = np.zeros(self._point_count, bool)
        while is_candidate.any():
            corner_priorities = (priorities * is_candidate)[triangle_points]
            is_outranked = corner_priorities < corner_priorities.max(axis=1, keepdims=True)
            is_winner = is_candidate.copy()
            is_winner[triangle_points[is_outranked]] = False
            is_chosen |= is_winner
            is_candidate = is_candidate & ~is_winner
            is_candidate[triangle_points[is_winner[triangle_points].any(axis=1)]] = False
        return is_chosen

    def _move(self, sources: Array, targets: Array) -> None:
        """Replace each source vertex with its target, which takes over its quadric."""
        np.add.at(self._quadrics, targets, self._quadrics[sources])
        np.add.at(self._areas, targets, self._areas[sources])
        replacements = np.arange(len(self._point_of))
        replacements[sources] = targets
        self.triangles = self._without_collapsed(replacements[self.triangles])

    def _without_collapsed(self, triangles: Array) -> Array:
        """Return the triangles whose corners are at three different points."""
        first, second, third = self._point_of[triangles].T
        remaining: Array = triangles[(first != second) & (second != third) & (third != first)]
        return remaining


def _error_coordinates(mesh: TriangleMesh) -> Array:
    """Return each vertex's position and texture coordinates, both scaled to metres of error, followed by 1."""
    positions = mesh.positions.astype(np.float64)
    edge_lengths = np.linalg.norm(np.diff(positions[mesh.triangles], axis=1), axis=2).sum()
    texture_lengths = np.linalg.norm(np.diff(mesh.texture_coordinates[mesh.triangles], axis=1), axis=2).sum()
    metres_per_texture = edge_lengths / texture_lengths if texture_lengths else 0.0
    scaled_texture = mesh.texture_coordinates * (metres_per_texture * TEXTURE_WEIGHT)
    return np.hstack([positions, scaled_texture, np.ones((len(positions), 1))])


def _triangle_quadrics(coordinates: Array, triangles: Array) -> tuple[Array, Array]:
    """Return for each vertex the sum of its triangles' quadrics, weighted by their areas, and the sum of those."""
    first, second, third = coordinates[triangles, :-1].transpose(1, 0, 2)
    along = unit_rows(second - first)
    across = unit_rows(_rejection(third - first, along))
    # This projects an offset onto the directions that lead out of the triangle's plane.
    projections = np.eye(first.shape[1]) - _outer(along) - _outer(across)
    areas = np.linalg.norm(np.cross((second - first)[:, :3], (third - first)[:, :3]), axis=1) / 2
    quadrics = _distance_quadrics(projections, first) * areas[:, None, None]

    vertex_quadrics = np.zeros((len(coordinates), *quadrics.shape[1:]))
    for corners in triangles.T:
        np.add.at(vertex_quadrics, corners, quadrics)
    vertex_areas = np.bincount(triangles.ravel(), np.repeat(areas, 3), minlength=len(coordinates))
    return vertex_quadrics, vertex_areas


def _add_border_quadrics(quadrics: Array, coordinates: Array, triangles: Array) -> None:
    """Add the error of moving a border or a seam sideways, which the triangles' own planes would allow."""
    starts = triangles.ravel()
    ends = np.roll(triangles, -1, axis=1).ravel()
    opposites = np.roll(triangles, -2, axis=1).ravel()
    vertex_count = len(coordinates)
    is_border = ~np.isin(starts * vertex_count + ends, ends * vertex_count + starts)
    starts = starts[is_border]
    ends = ends[is_border]

    origins = coordinates[starts, :-1]
    edges = coordinates[ends, :3] - origins[:, :3]
    inward = np.zeros_like(origins)
    inward[:, :3] = unit_rows(_rejection(coordinates[opposites[is_border], :3] - origins[:, :3], unit_rows(edges)))
    border_quadrics = _distance_quadrics(_outer(inward), origins) * np.sum(edges**2, axis=1)[:, None, None]
    np.add.at(quadrics, starts, border_quadrics)
    np.add.at(quadrics, ends, border_quadrics)


def _distance_quadrics(projections: Array, origins: Array) -> Array:
    """Return the matrices Q for which [x 1] Q [x 1]ᵀ is the squared length of `projection @ (x - origin)`."""
    count, dimensions = origins.shape
    projected_origins = np.einsum("nij,nj->ni", projections, origins)
    quadrics = np.empty((count, dimensions + 1, dimensions + 1))
    quadrics[:, :-1, :-1] = projections
    quadrics[:, :-1, -1] = -projected_origins
    quadrics[:, -1, :-1] = -projected_origins
    quadrics[:, -1, -1] = np.sum(projected_origins * origins, axis=1)
    return quadrics


def _rejection(vectors: Array, units: Array) -> Array:
    """Return the part of each vector that is perpendicular to the unit vector in the same row."""
    rejections: Array = vectors - units * np.sum(vectors * units, axis=1, keepdims=True)
    return rejections


def _outer(vectors: Array) -> Array:
    products: Array = vectors[:, :, None] * vectors[:, None, :]
    return products
