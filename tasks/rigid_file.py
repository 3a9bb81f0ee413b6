"""The mass, inertia and friction that an MJCF or URDF file states for a rigid object."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.robots.meshes import MESH_TYPES
from capgym.robots.model_file import compile_file, read_file
from capgym.robots.pose import Array, Triple, from_matrix
from capgym.robots.xml_file import read_xml
from capgym.tasks.thing import FRICTION_LIMITS, Inertia, TurningFriction

LEAST_MASS, LEAST_INERTIA = 1e-12, 1e-14
"""Kilograms and kg·m² of a body that has none: enough for MuJoCo's compiler, and too little to count."""
POINT_MASS = 1e-8
"""A moment of inertia for each kilogram, in m², below which a file has left the inertia out."""
DEFAULT_DENSITY, DEFAULT_TORSIONAL, DEFAULT_ROLLING = 1000.0, 0.005, 0.0001
"""What MuJoCo gives a geom for which the file states none."""
LEAST_STATED_MASS = 1e-6
"""Kilograms. Exporters write less as a placeholder."""
LINK_FRICTIONS = (
    ("contact/lateral_friction", "value", 0),
    ("contact/spinning_friction", "value", 1),
    ("contact/rolling_friction", "value", 2),
    ("mu1", "value", 0),
)
"""PyBullet's and Gazebo's: the element, its attribute, and its place among MuJoCo's three frictions."""
COLLISION_FRICTIONS = (
    ("contact_coefficients", "mu", 0),
    ("surface/friction/ode/mu", "value", 0),
    ("proximity_properties/mu_dynamic", "value", 0),
)
"""URDF's own, Gazebo's and Drake's, which stand in one <collision>."""


class RigidFile:
    """A file's model, with all its bodies at rest in the file's frame."""

    def __init__(self, path: Path, scale: float) -> None:
        spec = read_file(path, scale)
        text = "" if path.suffix.lower() in MESH_TYPES else path.read_text("utf-8-sig", "replace")
        text = re.sub(r"<!--.*?-->", "", text, flags=re.DOTALL)
        if re.search(r"<robot[\s>]", text):
            _apply_urdf_rules(spec, path)
        _weigh_world_geoms(spec)
        has_mass = _states_mass(spec, text + _included_text(text, path))

        self.model = compile_file(spec, path, LEAST_MASS, LEAST_INERTIA)
        if (self.model.jnt_type != mujoco.mjtJoint.mjJNT_FREE).any():
            raise InputError(f"{path} has joints, and only a rigid object can be read from a file.")
        self.data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, self.data)
        self._masses = np.where(self.model.body_mass > LEAST_MASS, self.model.body_mass, 0.0)
        self.mass = float(self._masses.sum()) if has_mass and self._masses.sum() >= LEAST_STATED_MASS else None
        """Kilograms, or None if the file states no mass."""

    def friction(self, geom: int) -> tuple[float, TurningFriction]:
        """A geom's sliding friction, and what the file states of its other two."""
        sliding, torsional, rolling = self.model.geom_friction[geom].tolist()
        # Gazebo's users write a huge number for a grip that never slips.
        return min(sliding, FRICTION_LIMITS[1]), TurningFriction(
            None if torsional == DEFAULT_TORSIONAL else torsional, None if rolling == DEFAULT_ROLLING else rolling
        )

    def inertia(self, origin: Array, size: Triple) -> Inertia:
        """That of all the bodies together, for a thing whose box has this `size` and its centre at `origin`."""
        total = self._masses.sum()
        centre = self._masses @ self.data.xipos / total
        tensor = np.zeros((3, 3))
        for body in np.flatnonzero(self._masses):
            rotation, offset = self.data.ximat[body].reshape(3, 3), self.data.xipos[body] - centre
            tensor += rotation @ np.diag(self.model.body_inertia[body]) @ rotation.T
            tensor += self._masses[body] * (offset @ offset * np.eye(3) - np.outer(offset, offset))

        moments, axes = np.linalg.eigh(tensor / total)
        if moments[0] < POINT_MASS:
            # A point cannot be simulated, so it turns as the box around the thing would.
            squares = np.square(size)
            moments, axes = np.linalg.eigh(tensor / total + np.diag(squares.sum() - squares) / 12)
        # Rounding must not take a flat plate past what MuJoCo allows.
        moments[2] = min(moments[2], (moments[0] + moments[1]) * (1 - 1e-12))
        axes[:, 2] = np.cross(axes[:, 0], axes[:, 1])
        return Inertia(tuple((centre - origin).tolist()), tuple(from_matrix(axes).tolist()), tuple(moments.tolist()))


def _included_text(text: str, path: Path) -> str:
    """The text of the files that an MJCF file includes directly."""
    names = re.findall(r"""<include\s+file\s*=\s*["']([^"']+)""", text)
    return "".join((path.parent / name).read_text("utf-8-sig", "replace") for name in names)


def _states_mass(spec: mujoco.MjSpec, text: str) -> bool:
    if spec.compiler.settotalmass > 0 or any(body.mass > 0 for body in spec.bodies):
        return True
    if any(geom.mass > 0 or geom.density not in (0, DEFAULT_DENSITY) for geom in spec.geoms):
        return True
    # The parsed model does not tell water's density, stated, from none.
    return bool(re.search(r"""<geom\s[^>]*\bdensity\s*=\s*["']\s*[1-9]""", text))


def _weigh_world_geoms(spec: mujoco.MjSpec) -> None:
    """MuJoCo counts no mass for the world's own geoms, so a body gets a twin of each that collides with nothing."""
    for geom in spec.worldbody.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:
            continue
        body = spec.worldbody.add_body()
        if geom.frame:
            body.set_frame(geom.frame)
        twin = body.add_geom(contype=0, conaffinity=0)
        for name in ("type", "size", "pos", "quat", "alt", "fromto", "meshname", "mass", "density", "typeinertia"):
            setattr(twin, name, getattr(geom, name))


def _apply_urdf_rules(spec: mujoco.MjSpec, path: Path) -> None:
    """MuJoCo reads no friction from a URDF, and gives a link that has no <inertial> a mass, where URDF gives none."""
    if any(body.mass > 0 for body in spec.bodies):
        for geom in spec.geoms:
            geom.density = 0.0
    robot = read_xml(path)
    for element in [*robot.findall("link"), *robot.findall("gazebo")]:
        name = element.get("name") or element.get("reference")
        body = spec.body(name) if name else None
        if body is None:
            continue
        where = f"{path}: {body.name}"
        _apply_frictions(element, LINK_FRICTIONS, list(body.geoms), where)
        collisions, solids = element.findall("collision"), [geom for geom in body.geoms if geom.contype]
        for number, collision in enumerate(collisions):
            # A <gazebo> has one <collision> for all of its link's.
            own = [solids[number]] if len(collisions) == len(solids) else solids
            _apply_frictions(collision, COLLISION_FRICTIONS, own, where)


def _apply_frictions(
    element: ElementTree.Element, forms: Iterable[tuple[str, str, int]], geoms: list[mujoco.MjsGeom], where: str
) -> None:
    for tag, attribute, place in forms:
        stated = element.find(tag)
        if stated is not None:
            value = _coefficient(stated.get(attribute, stated.text), f"{where}: <{stated.tag}>")
            for geom in geoms:
                geom.friction[place] = value


def _coefficient(text: str | None, what: str) -> float:
    try:
        value = float(text or "")
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"{what} must be a number, 0 or more; got {text!r}.")
    return value
