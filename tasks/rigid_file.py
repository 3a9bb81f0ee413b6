"""This module reads the mass, the inertia and the friction that an MJCF or URDF file states for a rigid object.

MuJoCo parses and compiles the file. Its compiler fills in defaults for whatever a file leaves out, and ignores a URDF's
friction, so this module also looks at the XML to find what the file really states.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.meshes import MESH_TYPES
from capgym.robots.model_file import compile_file, read_file
from capgym.robots.pose import Array, Triple, from_matrix
from capgym.robots.xml_file import read_xml
from capgym.tasks.thing import MAX_FRICTION, Inertia, TurningFriction

NEGLIGIBLE_MASS = 1e-12
"""A massless body gets this many kilograms, which is enough for MuJoCo's compiler and too little to count."""
NEGLIGIBLE_INERTIA = 1e-14
"""Such a body likewise gets moments of inertia of this many kg·m²."""
MIN_STATED_MASS = 1e-6
"""A total mass under this many kilograms is taken for an exporter's placeholder."""
MIN_STATED_MOMENT = 1e-8
"""A file is taken to state no inertia if a principal moment, divided by the mass, is under this many m²."""

# MuJoCo gives these to a geom for which the file states none.
DEFAULT_DENSITY = 1000.0
DEFAULT_TORSIONAL_FRICTION = 0.005
DEFAULT_ROLLING_FRICTION = 0.0001

# These are the indices of a MuJoCo geom's three friction coefficients.
SLIDING = 0
TORSIONAL = 1
ROLLING = 2

_WEIGHT_ATTRIBUTES = ("type", "size", "pos", "quat", "alt", "fromto", "meshname", "mass", "density", "typeinertia")
"""These attributes of a geom decide its mass and its inertia."""


@dataclass(frozen=True)
class _FrictionTag:
    """This is one of the ways in which a URDF may state a friction coefficient.

    Attributes:
        path: The path of the XML element, from the element that it applies to.
        attribute: The attribute that holds the number. Without that attribute, the element's text does.
        coefficient: Which of MuJoCo's three coefficients it is.
    """

    path: str
    attribute: str
    coefficient: int


_LINK_FRICTION_TAGS = (
    _FrictionTag("contact/lateral_friction", "value", SLIDING),
    _FrictionTag("contact/spinning_friction", "value", TORSIONAL),
    _FrictionTag("contact/rolling_friction", "value", ROLLING),
    _FrictionTag("mu1", "value", SLIDING),
)
"""PyBullet and Gazebo state the friction of a whole link with these."""
_COLLISION_FRICTION_TAGS = (
    _FrictionTag("contact_coefficients", "mu", SLIDING),
    _FrictionTag("surface/friction/ode/mu", "value", SLIDING),
    _FrictionTag("proximity_properties/mu_dynamic", "value", SLIDING),
)
"""URDF itself, Gazebo and Drake state the friction of one <collision> with these."""


class RigidFile:
    """This is a mesh, MJCF or URDF file of a rigid object, compiled by MuJoCo. Any joint but a free one is refused.

    Args:
        scale: The factor by which a mesh's coordinates are multiplied to give metres.

    Attributes:
        model: The compiled model.
        data: The poses of its bodies and geoms, in the file's frame.
        mass: The total mass in kilograms, or None if the file states no mass.
    """

    def __init__(self, path: Path, scale: float) -> None:
        spec = read_file(path, scale)
        xml = _xml_without_comments(path)
        is_urdf = bool(re.search(r"<robot[\s>]", xml))
        if is_urdf:
            _clear_default_densities(spec)
            _apply_urdf_frictions(spec, path)
        _give_mass_to_world_geoms(spec)
        is_mass_stated = _is_mass_stated(spec, xml + _included_xml(xml, path))

        self.model = compile_file(spec, path, NEGLIGIBLE_MASS, NEGLIGIBLE_INERTIA)
        if (self.model.jnt_type != mujoco.mjtJoint.mjJNT_FREE).any():
            raise InputError(f"{path} has joints, and only a rigid object can be read from a file.")
        self.data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, self.data)

        self._body_masses = np.where(self.model.body_mass > NEGLIGIBLE_MASS, self.model.body_mass, 0.0)
        total_mass = float(self._body_masses.sum())
        self.mass: float | None = None
        if is_mass_stated and total_mass >= MIN_STATED_MASS:
            self.mass = total_mass

    def sliding_friction(self, geom: int) -> float:
        """Return the sliding friction of the geom that has this id."""
        # Gazebo's users write a huge number for a grip that never slips.
        return min(float(self.model.geom_friction[geom, SLIDING]), MAX_FRICTION)

    def turning_friction(self, geom: int) -> TurningFriction:
        """Return the geom's torsional and rolling friction, in metres, with None for one that is MuJoCo's default."""
        _, torsional, rolling = self.model.geom_friction[geom].tolist()
        if torsional == DEFAULT_TORSIONAL_FRICTION:
            torsional = None
        if rolling == DEFAULT_ROLLING_FRICTION:
            rolling = None
        return TurningFriction(torsional, rolling)

    def inertia(self, box_centre: Array, box_size: Triple) -> Inertia:
        """Return the inertia of all the file's bodies together, per kilogram. Call it only if `mass` is not None.

        Args:
            box_centre: The centre of the object's bounding box, in the file's frame. The result has its origin there.
            box_size: The sides of that box.
        """
        total_mass = self._body_masses.sum()
        centre_of_mass = self._body_masses @ self.data.xipos / total_mass
        tensor_per_kilogram = self._inertia_tensor(centre_of_mass) / total_mass

        moments, axes = np.linalg.eigh(tensor_per_kilogram)
        if moments[0] < MIN_STATED_MOMENT:
            # A point mass cannot be simulated, so the object turns as its bounding box would.
            squares = np.square(box_size)
            box_tensor = np.diag(squares.sum() - squares) / 12
            moments, axes = np.linalg.eigh(tensor_per_kilogram + box_tensor)
        # MuJoCo refuses a moment that exceeds the sum of the other two, and rounding could take a flat plate past that.
        moments[2] = min(moments[2], (moments[0] + moments[1]) * (1 - 1e-12))
        # The eigenvectors may form a left-handed frame.
        axes[:, 2] = np.cross(axes[:, 0], axes[:, 1])
        return Inertia(
            centre=tuple((centre_of_mass - box_centre).tolist()),
            axes=tuple(from_matrix(axes).tolist()),
            moments=tuple(moments.tolist()),
        )

    def _inertia_tensor(self, centre_of_mass: Array) -> Array:
        """Sum the bodies' inertia tensors about their common centre of mass, by the parallel axis theorem."""
        tensor = np.zeros((3, 3))
        for body in np.flatnonzero(self._body_masses):
            rotation = self.data.ximat[body].reshape(3, 3)
            offset = self.data.xipos[body] - centre_of_mass
            tensor += rotation @ np.diag(self.model.body_inertia[body]) @ rotation.T
            tensor += self._body_masses[body] * (offset @ offset * np.eye(3) - np.outer(offset, offset))
        return tensor


def _xml_without_comments(path: Path) -> str:
    """Return the file's text without its XML comments, or "" if it is a mesh."""
    if path.suffix.lower() in MESH_TYPES:
        return ""
    xml = path.read_text("utf-8-sig", "replace")
    return re.sub(r"<!--.*?-->", "", xml, flags=re.DOTALL)


def _included_xml(xml: str, path: Path) -> str:
    """Return the text of the files that an MJCF file includes directly."""
    names = re.findall(r"""<include\s+file\s*=\s*["']([^"']+)""", xml)
    return "".join((path.parent / name).read_text("utf-8-sig", "replace") for name in names)


def _is_mass_stated(spec: mujoco.MjSpec, xml: str) -> bool:
    """Return whether the file states a mass or a density anywhere."""
    if spec.compiler.settotalmass > 0 or any(body.mass > 0 for body in spec.bodies):
        return True
    if any(geom.mass > 0 or geom.density not in (0, DEFAULT_DENSITY) for geom in spec.geoms):
        return True
    # In the parsed model, a stated density that equals the default looks like none.
    return bool(re.search(r"""<geom\s[^>]*\bdensity\s*=\s*["']\s*[1-9]""", xml))


def _give_mass_to_world_geoms(spec: mujoco.MjSpec) -> None:
    """Copy each geom of the world body into a new body, where it has mass but collides with nothing.

    MuJoCo counts no mass for the geoms of the world body itself.
    """
    for geom in spec.worldbody.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:
            continue
        body = spec.worldbody.add_body()
        if geom.frame:
            body.set_frame(geom.frame)
        duplicate = body.add_geom(contype=0, conaffinity=0)
        for attribute in _WEIGHT_ATTRIBUTES:
            setattr(duplicate, attribute, getattr(geom, attribute))


def _clear_default_densities(spec: mujoco.MjSpec) -> None:
    """If a URDF states any mass, leave its links without <inertial> massless, as URDF does and MuJoCo does not."""
    if any(body.mass > 0 for body in spec.bodies):
        for geom in spec.geoms:
            geom.density = 0.0


def _apply_urdf_frictions(spec: mujoco.MjSpec, path: Path) -> None:
    """Give the geoms the frictions that the URDF states, since MuJoCo reads none from it."""
    robot = read_xml(path)
    for element in [*robot.findall("link"), *robot.findall("gazebo")]:
        link_name = element.get("name") or element.get("reference")
        if not link_name:
            continue
        body = spec.body(link_name)
        if body is None:
            continue
        location = f"{path}: {body.name}"
        _apply_friction_tags(element, _LINK_FRICTION_TAGS, list(body.geoms), location)

        collisions = element.findall("collision")
        solid_geoms = [geom for geom in body.geoms if geom.contype]
        for index, collision in enumerate(collisions):
            # A <gazebo> element has one <collision> that stands for all of its link's.
            geoms = [solid_geoms[index]] if len(collisions) == len(solid_geoms) else solid_geoms
            _apply_friction_tags(collision, _COLLISION_FRICTION_TAGS, geoms, location)


def _apply_friction_tags(
    parent: ElementTree.Element, tags: Iterable[_FrictionTag], geoms: list[mujoco.MjsGeom], location: str
) -> None:
    """Set the geoms' friction from each of the tags that the parent element has. An error names the `location`."""
    for tag in tags:
        element = parent.find(tag.path)
        if element is None:
            continue
        text = element.get(tag.attribute, element.text)
        coefficient = _parse_coefficient(text, f"{location}: <{element.tag}>")
        for geom in geoms:
            geom.friction[tag.coefficient] = coefficient


def _parse_coefficient(text: str | None, location: str) -> float:
    """Return the number in the text, which must be finite and not negative."""
    try:
        coefficient = float(text or "")
    except ValueError:
        coefficient = math.nan
    if not 0 <= coefficient < math.inf:
        raise InputError(f"{location} must be a number, 0 or more; got {text!r}.")
    return coefficient
