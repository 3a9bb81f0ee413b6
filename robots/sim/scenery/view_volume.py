"""This module describes the space in which a camera can see something, so that all outside it can be left undrawn."""

import math
from dataclasses import dataclass

from capgym.robots.pose import Array, floats
from capgym.robots.sim.view import View
from capgym.robots.triangle_mesh import unit_rows


@dataclass(frozen=True, eq=False)
class ViewVolume:
    """This is bounded by the four sides of a view and by a greatest depth. All points are offsets from the camera.

    Attributes:
        normals: The unit normal of each of the five planes. They point inwards.
        margins: How many metres the camera is inside each of them.
    """

    normals: Array
    margins: Array

    @classmethod
    def of(cls, view: View, max_depth: float = math.inf) -> "ViewVolume":
        """Return a view's volume, along the axes of the world."""
        left, right, upper, lower = view.slopes
        in_camera = floats([(1, 0, -left), (-1, 0, right), (0, 1, -upper), (0, -1, lower), (0, 0, -1)])
        return cls(unit_rows(in_camera) @ view.pose.rotation.T, floats((0, 0, 0, 0, max_depth)))

    def along(self, axes: Array) -> "ViewVolume":
        """Return the same volume along other axes, which are the columns of a rotation matrix."""
        return ViewVolume(self.normals @ axes, self.margins)

    def may_hold(self, box_corners: Array) -> Array:
        """Return for each box whether no one plane has all of its corners outside."""
        greatest_margins = (box_corners @ self.normals.T + self.margins).max(axis=1)
        may_hold: Array = greatest_margins.min(axis=1) >= 0
        return may_hold

    def may_hold_spheres(self, centres: Array, radii: Array) -> Array:
        """Return for each sphere whether no one plane has all of it outside."""
        may_hold: Array = (centres @ self.normals.T + self.margins).min(axis=1) > -radii
        return may_hold
