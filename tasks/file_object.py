"""This module defines `FromFile`, an object of a scene that is read from a user's mesh, MJCF or URDF file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from capgym.errors import InputError, TaskError
from capgym.robots.pose import Pose
from capgym.robots.shapes import Shape
from capgym.tasks.thing import MAX_FRICTION, MIN_FRICTION, Material, Thing, rgb_of
from capgym.tasks.validation import checked_number, checked_size


class FromFile(Thing):
    """This is a rigid object from an STL or OBJ mesh, or from the colliding geoms of an MJCF or URDF file.

    Any mass, inertia and friction that the file states are kept. If it states no mass, the object has the density of
    wood. The object's origin is moved to the centre of its bounding box.

    Args:
        name: The name by which goals and messages refer to the object.
        color: The name of the colour in which the whole object is drawn, such as "red".
        scale: The factor by which a mesh's coordinates are multiplied to give metres.
        as_hull: Whether a concave mesh may be replaced by its convex hull. Otherwise it is refused.
        material: A `mass` or a `friction` that is given here takes the place of the file's. That mass is distributed
            as the file's was.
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
        # These load MuJoCo, which importing `capgym.tasks` must not do.
        from capgym.robots.model_file import geom_shapes, is_solid
        from capgym.tasks.rigid_file import RigidFile

        scale = checked_number(name, "scale", scale, 1e-6, 1e3)
        rgb = rgb_of(name, color)
        shapes: list[Shape] = []
        # A mesh geom may give several shapes. This has the id of the geom that each shape came from.
        source_geoms: list[int] = []
        try:
            source = RigidFile(Path(file).expanduser(), scale)
            for geom in np.flatnonzero(is_solid(source.model)).tolist():
                for shape in geom_shapes(source.model, source.data, geom, Pose.of(), rgb, as_hull=as_hull):
                    shapes.append(shape)
                    source_geoms.append(geom)
        except InputError as error:
            raise TaskError(f"{name}: {error}") from error
        if not shapes:
            raise TaskError(f"{name}: {file} has no geom that collides.")

        corners = np.concatenate([shape.corners for shape in shapes])
        size = checked_size(name, np.ptp(corners, axis=0).tolist())
        centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
        shapes = [replace(shape, position=tuple((shape.position - centre).tolist())) for shape in shapes]

        if "friction" not in material:
            frictions = [source.sliding_friction(geom) for geom in source_geoms]
            shapes = [replace(shape, friction=friction) for shape, friction in zip(shapes, frictions, strict=True)]
            # Each shape is simulated with its own friction. The object needs one figure too, and gets the median.
            material["friction"] = float(np.clip(np.median(frictions), MIN_FRICTION, MAX_FRICTION))
            turning_frictions = tuple(source.turning_friction(geom) for geom in source_geoms)
            # A `Thing` is frozen, and its constructor takes neither this nor the inertia below.
            object.__setattr__(self, "turning_friction", turning_frictions)
        if source.mass is not None:
            material.setdefault("mass", source.mass)
            object.__setattr__(self, "inertia", source.inertia(centre, size))
        super().__init__(name, size, color, shapes, **material)
