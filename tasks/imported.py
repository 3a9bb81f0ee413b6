"""An object from a user's own file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from capgym.errors import InputError, TaskError
from capgym.robots.pose import Pose
from capgym.tasks.thing import Material, Thing, between, rgb, sides


class FromFile(Thing):
    """A rigid object from an STL or OBJ mesh, or from the colliding geoms of an MJCF or URDF file.

    `scale` multiplies a mesh's coordinates. A concave mesh is refused unless `as_hull` accepts its convex hull.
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
        import mujoco

        from capgym.robots.importing import compile_file, solid_shapes

        scale, paint = between(name, "scale", scale, 1e-6, 1e3), rgb(name, color)
        try:
            model = compile_file(Path(file).expanduser(), scale)
            if (model.jnt_type != mujoco.mjtJoint.mjJNT_FREE).any():
                raise InputError(f"{file} has joints, and only a rigid object can be read from a file.")
            mujoco.mj_kinematics(model, data := mujoco.MjData(model))
            shapes = [
                shape
                for body in range(model.nbody)
                for shape in solid_shapes(model, data, body, Pose.of(), paint, as_hull=as_hull)
            ]
        except InputError as error:
            raise TaskError(f"{name}: {error}") from error
        if not shapes:
            raise TaskError(f"{name}: {file} has no geom that collides.")
        corners = np.concatenate([shape.corners for shape in shapes])
        centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
        shapes = [replace(shape, position=tuple((shape.position - centre).tolist())) for shape in shapes]
        super().__init__(name, sides(name, np.ptp(corners, axis=0).tolist()), color, shapes, **material)
