"""This module makes the meshes of MuJoCo's plain shapes, and of the sky.

Lighting is worked out at the vertices, so flat faces are divided into a grid, as finely as MuJoCo divides them. Each
function that gives corners returns their positions and their normals, with three rows for each triangle.
"""

import math
from functools import lru_cache

import mujoco
import numpy as np

from capgym.errors import FaultError
from capgym.robots.pose import Array, Triple, floats
from capgym.robots.sim.scenery.textures import TextureMapping
from capgym.robots.triangle_mesh import TriangleMesh

BOX_DIVISIONS = 4
"""Each edge of a box is divided into this many parts."""
ROUND_DIVISIONS = 28
"""A circle is drawn with this many sides."""


@lru_cache(maxsize=256)
def shape_mesh(geom_type: int, size: Triple, mapping: TextureMapping | None) -> TriangleMesh:
    """Return the mesh of a geom of this type and size, both as MuJoCo gives them."""
    if geom_type == mujoco.mjtGeom.mjGEOM_BOX:
        half_size = floats(size)
        positions, normals = _box_corners()
    elif geom_type == mujoco.mjtGeom.mjGEOM_CYLINDER:
        half_size = floats((size[0], size[0], size[1]))
        positions, normals = _cylinder_corners()
    elif geom_type == mujoco.mjtGeom.mjGEOM_CAPSULE:
        half_size = floats((size[0], size[0], size[0] + size[1]))
        positions, normals = _capsule_corners(*size[:2])
        positions /= half_size
    elif geom_type == mujoco.mjtGeom.mjGEOM_SPHERE:
        half_size = np.full(3, size[0])
        positions, normals = _capsule_corners(radius=1, half_length=0)
    elif geom_type == mujoco.mjtGeom.mjGEOM_PLANE and min(size) > 0:
        half_size = floats((size[0], size[1], 0))
        # A plane's third size is half the spacing of its grid.
        positions, normals = _square_corners(math.ceil(max(size[:2]) / size[2]))
    else:
        kind = mujoco.mjtGeom(geom_type).name.removeprefix("mjGEOM_").lower()
        raise FaultError(f"A furnished scene cannot show this {kind}.")
    positions = positions * half_size
    texture_coordinates = np.zeros((len(positions), 2))
    if mapping:
        texture_coordinates = mapping.coordinates(positions, half_size)
    return TriangleMesh.of_corners(positions, normals, texture_coordinates)


def sky_directions() -> Array:
    """Return the corners of a sphere of radius 1, whose triangles face inwards."""
    positions, _ = _capsule_corners(radius=1, half_length=0)
    return -positions


def _capsule_corners(radius: float, half_length: float) -> tuple[Array, Array]:
    """Return two half spheres, whose centres are `half_length` from the origin along z, and the tube between them."""
    turns = np.linspace(0, 2 * np.pi, ROUND_DIVISIONS + 1)
    upper_elevations = np.linspace(0, np.pi / 2, ROUND_DIVISIONS // 4 + 1)
    elevations = np.concatenate([-upper_elevations[::-1], upper_elevations])
    turn, elevation = np.meshgrid(turns, elevations, indexing="ij")
    normals = np.dstack([np.cos(elevation) * np.cos(turn), np.cos(elevation) * np.sin(turn), np.sin(elevation)])
    centres = np.repeat(floats([(0, 0, -half_length), (0, 0, half_length)]), len(upper_elevations), axis=0)
    return _grid_corners(centres + radius * normals), _grid_corners(normals)


def _square_corners(divisions: int) -> tuple[Array, Array]:
    """Return a square from -1 to 1 in the plane z = 0, which faces up."""
    steps = np.linspace(-1, 1, divisions + 1)
    x, y = np.meshgrid(steps, steps, indexing="ij")
    positions = _grid_corners(np.dstack([x, y, np.zeros_like(x)]))
    return positions, np.tile(floats((0, 0, 1)), (len(positions), 1))


def _box_corners() -> tuple[Array, Array]:
    """Return a cube from -1 to 1."""
    square, up = _square_corners(BOX_DIVISIONS)
    half_turn = floats((1, -1, -1))
    positions = np.concatenate([square + up, (square + up) * half_turn])
    normals = np.concatenate([up, -up])
    # Rolling the coordinates turns the top and the bottom into each other pair of faces.
    all_positions = np.concatenate([np.roll(positions, shift, axis=1) for shift in range(3)])
    all_normals = np.concatenate([np.roll(normals, shift, axis=1) for shift in range(3)])
    return all_positions, all_normals


def _cylinder_corners() -> tuple[Array, Array]:
    """Return a cylinder of radius 1, from z = -1 to 1."""
    angles = np.linspace(0, 2 * np.pi, ROUND_DIVISIONS + 1)
    rim = np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])
    up = floats((0, 0, 1))
    heights = np.linspace(-1, 1, BOX_DIVISIONS + 1)
    side = _grid_corners(rim[:, None] + heights[:, None] * up)
    top = _grid_corners(np.stack([rim, 0 * rim], axis=1) + up)
    bottom = _grid_corners(np.stack([0 * rim, rim], axis=1) - up)
    normals = [side * (1, 1, 0), top * up, bottom * up]
    return np.concatenate([side, top, bottom]), np.concatenate(normals)


def _grid_corners(grid: Array) -> Array:
    """Return two triangles for each cell of a grid of points. They face along its first direction cross its second."""
    near = grid[:-1]
    far = grid[1:]
    corners = (near[:, :-1], far[:, :-1], near[:, 1:], far[:, :-1], far[:, 1:], near[:, 1:])
    return np.stack(corners, axis=2).reshape(-1, 3)
