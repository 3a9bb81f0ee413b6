"""This module defines `Scenery`, which says how each geom of a model looks.

A stand-in is a geom that takes the place of a visual mesh in the model. It has no size to speak of and collides with
nothing, but MuJoCo keeps its pose up to date, which is the pose of the mesh's file.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import mujoco
import numpy as np

from capgym.robots.pose import Array, Quad, Triple
from capgym.robots.sim.model_rays import VISIBLE_GROUPS
from capgym.robots.sim.scenery.mesh_files import MeshFile
from capgym.robots.sim.scenery.shape_meshes import shape_mesh
from capgym.robots.sim.scenery.textures import TextureMapping
from capgym.robots.triangle_mesh import TriangleMesh

STAND_IN_GROUP = 4
"""Stand-ins are in this group, so that MuJoCo neither draws them nor casts rays at them."""
MIN_OPAQUE_ALPHA = 0.995
"""MuJoCo draws a surface with a lower alpha as transparent, and leaves it out of the depth."""
DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)
"""A geom that has this colour, which is MuJoCo's default, takes that of its material."""


@dataclass(frozen=True)
class Texture:
    """This is the file of a picture, with the way in which it is laid on a surface."""

    path: Path
    mapping: TextureMapping


@dataclass(frozen=True)
class Finish:
    """This says how a surface takes the light, in the terms of a MuJoCo material. The defaults are MuJoCo's."""

    rgba: Quad
    specular: float = 0.5
    shininess: float = 0.5
    emission: float = 0.0


@dataclass(frozen=True, eq=False)
class Surface:
    """This is what is drawn for one geom: a mesh in the geom's frame, with its finish and any texture's file."""

    geom: int
    load_mesh: Callable[[], TriangleMesh]
    finish: Finish
    texture: Path | None

    @cached_property
    def mesh(self) -> TriangleMesh:
        """Return the mesh, which is loaded when it is first needed."""
        return self.load_mesh()

    @property
    def is_opaque(self) -> bool:
        """Return whether the surface hides what is behind it."""
        return self.finish.rgba[3] >= MIN_OPAQUE_ALPHA


@dataclass(frozen=True, eq=False)
class GeomPoses:
    """These are the positions and the rotation matrices of all of a model's geoms, in the world frame."""

    positions: Array
    rotations: Array

    @classmethod
    def of(cls, data: mujoco.MjData) -> "GeomPoses":
        """Return a copy of the poses of all the geoms."""
        return cls(data.geom_xpos.copy(), data.geom_xmat.reshape(-1, 3, 3).copy())


@dataclass(frozen=True, eq=False)
class PlacedSurfaces:
    """These are the positions, rotation matrices and bounding boxes' corners of a scenery's surfaces, in the world."""

    positions: Array
    rotations: Array
    box_corners: Array


class Scenery:
    """This holds the look of one scene, which all its episodes share. No file is read until something is drawn.

    Args:
        model: The scene's model. Any geom that an episode may show has to be in a visible group here.
        mesh_files: The mesh of each stand-in, by its geom's id.
        textures: The texture of each geom that has one, by its id.

    Attributes:
        sky: The colours straight above and straight below, where nothing else is seen.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        mesh_files: Mapping[int, MeshFile],
        textures: Mapping[int, Texture],
        sky: tuple[Triple, Triple],
    ) -> None:
        self.sky = sky
        is_drawn = VISIBLE_GROUPS[model.geom_group].astype(bool) | (model.geom_group == STAND_IN_GROUP)
        self.geoms = np.flatnonzero(is_drawn)
        """These are the ids of the geoms that have a surface. The other arrays here are in the same order."""
        self.is_stand_in: Array = model.geom_group[self.geoms] == STAND_IN_GROUP
        bodies = model.geom_bodyid[self.geoms]
        robot_roots = model.body_rootid[model.jnt_bodyid[model.actuator_trnid[:, 0]]]
        self.is_driven: Array = np.isin(model.body_rootid[bodies], robot_roots) & (model.body_weldid[bodies] != 0)
        """This says for each surface whether it is on a moving link of a robot."""
        self.surfaces = [
            _surface(model, geom, mesh_files.get(geom), textures.get(geom)) for geom in self.geoms.tolist()
        ]
        self.is_opaque = np.array([surface.is_opaque for surface in self.surfaces], dtype=bool)
        """This says for each surface whether it hides what is behind it."""

    def is_shown(self, model: mujoco.MjModel) -> Array:
        """Return for each surface whether an episode's model shows it now."""
        is_shown: Array = self.is_stand_in | VISIBLE_GROUPS[model.geom_group[self.geoms]].astype(bool)
        return is_shown

    def placed(self, geom_poses: GeomPoses) -> PlacedSurfaces:
        """Return where the surfaces are, given the poses of all the model's geoms."""
        positions = geom_poses.positions[self.geoms]
        rotations = geom_poses.rotations[self.geoms]
        box_corners = self._local_box_corners @ rotations.transpose(0, 2, 1) + positions[:, None]
        return PlacedSurfaces(positions, rotations, box_corners)

    @cached_property
    def _local_box_corners(self) -> Array:
        signs = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])
        bounds = [surface.mesh.bounds for surface in self.surfaces]
        return np.array([centre + signs * half_size for centre, half_size in bounds]).reshape(-1, 8, 3)


def _surface(model: mujoco.MjModel, geom: int, mesh_file: MeshFile | None, texture: Texture | None) -> Surface:
    """Return a geom's surface, whose mesh comes from a file if it is a stand-in, and else from its own shape."""
    load_mesh: Callable[[], TriangleMesh]
    if mesh_file:
        load_mesh = mesh_file.load
    else:
        mapping = texture.mapping if texture else None
        load_mesh = partial(shape_mesh, int(model.geom_type[geom]), tuple(model.geom_size[geom].tolist()), mapping)
    return Surface(geom, load_mesh, _finish(model, geom), texture.path if texture else None)


def _finish(model: mujoco.MjModel, geom: int) -> Finish:
    """Return a geom's finish, from its own colour and its material."""
    rgba = tuple(model.geom_rgba[geom].tolist())
    material = model.geom_matid[geom]
    if material < 0:
        return Finish(rgba)
    if rgba == DEFAULT_RGBA:
        rgba = tuple(model.mat_rgba[material].tolist())
    properties = (model.mat_specular, model.mat_shininess, model.mat_emission)
    return Finish(rgba, *(float(values[material]) for values in properties))
