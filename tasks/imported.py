"""An object from a user's own file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from capgym.errors import InputError, TaskError
from capgym.robots.pose import Pose
from capgym.tasks.thing import FRICTION_LIMITS, Material, Thing, between, rgb, sides


class FromFile(Thing):
    """A rigid object from an STL or OBJ mesh, or from the colliding geoms of an MJCF or URDF file.

    `scale` multiplies a mesh's coordinates. A concave mesh is refused unless `as_hull` accepts its convex hull.
    The file's mass, inertia and friction are kept. A `mass` or `friction` that is given here takes the place of the
    file's, and that mass is spread as the file's was.
    """

    def __init__(
        self,
        name: str,
        file: str | os.PathLike[str],
        color: str,
        *,
        scale: float = 1.0,
        as_hull: bool = False,
        **material: Unpack[Material],
    ) -> None:
        from capgym.robots.model_file import geom_shapes, is_solid
        from capgym.tasks.rigid_file import RigidFile

        scale, paint = between(name, "scale", scale, 1e-6, 1e3), rgb(name, color)
        shapes, frictions = [], []
        try:
            read = RigidFile(Path(file).expanduser(), scale)
            for geom in np.flatnonzero(is_solid(read.model)).tolist():
                pieces = geom_shapes(read.model, read.data, geom, Pose.of(), paint, as_hull=as_hull)
                shapes += pieces
                frictions += [read.friction(geom)] * len(pieces)
        except InputError as error:
            raise TaskError(f"{name}: {error}") from error
        if not shapes:
            raise TaskError(f"{name}: {file} has no geom that collides.")

        corners = np.concatenate([shape.corners for shape in shapes])
        size = sides(name, np.ptp(corners, axis=0).tolist())
        centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
        shapes = [replace(shape, position=tuple((shape.position - centre).tolist())) for shape in shapes]

        if "friction" not in material:
            sliding, turning = zip(*frictions, strict=True)
            shapes = [replace(shape, friction=own) for shape, own in zip(shapes, sliding, strict=True)]
            material["friction"] = float(np.clip(np.median(sliding), *FRICTION_LIMITS))
            object.__setattr__(self, "turning_friction", turning)
        if read.mass is not None:
            material.setdefault("mass", read.mass)
            object.__setattr__(self, "inertia", read.inertia(centre, size))
        super().__init__(name, size, color, shapes, **material)
