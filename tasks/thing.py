"""This module defines `Thing`, the base class of every object in a scene, and the values that describe one.

A thing is immutable plain data: shapes, a mass and contact properties. It has no pose, which the scene gives it. Most
things are free rigid bodies. A fixture is a thing that is bolted to the table and has one joint, such as a drawer.
Lengths are in metres, and positions are in the thing's frame, whose origin is the centre of its bounding box.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, Unpack

from capgym.errors import TaskError, unknown_name
from capgym.robots.pose import Quad, Triple
from capgym.robots.shapes import Shape
from capgym.tasks.validation import checked_number

COLORS: dict[str, Triple] = {
    "red": (0.85, 0.13, 0.12),
    "orange": (0.95, 0.5, 0.08),
    "yellow": (0.93, 0.82, 0.1),
    "green": (0.15, 0.68, 0.22),
    "cyan": (0.1, 0.75, 0.8),
    "blue": (0.13, 0.3, 0.88),
    "purple": (0.52, 0.2, 0.78),
    "pink": (0.96, 0.45, 0.7),
    "brown": (0.45, 0.26, 0.12),
    "white": (0.97, 0.97, 0.97),
    "gray": (0.42, 0.42, 0.42),
    "black": (0.09, 0.09, 0.09),
}
"""These are the colours that an object may have, each with its red, green and blue from 0 to 1."""
WOOD_DENSITY = 700.0
"""An object that is given no mass has this density, in kg/m³."""
DEFAULT_FRICTION = 1.0
"""An object that is given no friction has this one, which is also that of the table and the fingers."""
DEFAULT_SOFTNESS = 0.006
"""An object that is given no softness has contacts with this time constant, in seconds."""
MIN_FRICTION = 0.01
MAX_FRICTION = 10.0


class Material(TypedDict, total=False):
    """These are the optional keyword arguments that give an object its physical properties.

    Attributes:
        mass: The mass in kilograms. Without it, the object has the mass that its file states, if it was read from
            one, or else the density of wood.
        friction: The sliding friction. Against the table and the fingers, whose friction is 1, the coefficient of the
            contact is the square root of this.
        softness: The time constant of the object's contacts, in seconds.
        fixed: Whether the object is bolted to the table.
    """

    mass: float
    friction: float
    softness: float
    fixed: bool


@dataclass(frozen=True)
class Part:
    """This is a named box in a thing's frame, such as a handle or the inside of a container.

    A part only marks a volume, for goals and for the scripted expert that plans from them. It is not drawn, and nothing
    collides with it.

    Attributes:
        position: The centre of the box.
        size: The full lengths of its sides.
    """

    name: str
    position: Triple
    size: Triple

    def __post_init__(self) -> None:
        # Things have to be hashable, since they are keys of a cache, and a user may give lists.
        object.__setattr__(self, "position", tuple(self.position))
        object.__setattr__(self, "size", tuple(self.size))


@dataclass(frozen=True)
class Joint:
    """This describes a fixture's joint and the shapes that move with it. The fixture's parts move with it too.

    Attributes:
        axis: The direction along which it slides, or about which it turns, as it opens.
        anchor: A point on a hinge's axis.
        travel: Its position when it is fully open, in metres or radians. It is shut at 0.
        shapes: The shapes that move, as they are when it is shut.
        friction: Its dry friction, in N or N·m.
        damping: Its viscous damping, in N·s/m or N·m·s/rad.
        spring: The stiffness of a spring that shuts it, in N/m or N·m/rad.
    """

    kind: Literal["slide", "hinge"]
    axis: Triple
    anchor: Triple
    travel: float
    shapes: tuple[Shape, ...]
    friction: float = 0.0
    damping: float = 0.0
    spring: float = 0.0


@dataclass(frozen=True)
class Inertia:
    """This says how a thing's mass is distributed, whatever that mass is.

    Attributes:
        centre: The centre of mass.
        axes: The orientation of the principal axes, as a quaternion (w, x, y, z).
        moments: The principal moments of inertia divided by the mass, in m².
    """

    centre: Triple
    axes: Quad
    moments: Triple


@dataclass(frozen=True)
class TurningFriction:
    """This is a shape's friction against spinning and against rolling, in metres, as MuJoCo defines them.

    None leaves the default in place.
    """

    torsional: float | None = None
    rolling: float | None = None


@dataclass(frozen=True, init=False)
class Thing:
    """This is an object of a scene: a rigid body, or a fixture with one joint.

    `Material` explains `mass`, `friction`, `softness` and `fixed`, which the constructor takes as keywords. It does not
    take `inertia` or `turning_friction`, which only `FromFile` sets.

    Attributes:
        name: The name by which goals, states and messages refer to it. It is unique in its scene.
        size: The sides of its bounding box, whose centre is its origin.
        color: The name of its main colour, which is one of `COLORS`.
        shapes: The convex shapes that it is made of, without those that move with its joint. One that is not
            `solid` is only drawn.
        parts: Its named volumes, such as "handle" and "inside".
        joint: Its joint, if it is a fixture. A thing with a joint is always `fixed`.
        inertia: For a thing that was read from an MJCF or URDF file, the inertia that the file states. Without it, the
            mass is spread evenly through the solid shapes.
        turning_friction: The torsional and rolling friction that its file states, for each of the shapes.
    """

    name: str
    size: Triple
    color: str
    shapes: tuple[Shape, ...]
    parts: tuple[Part, ...]
    joint: Joint | None
    mass: float
    friction: float
    softness: float
    fixed: bool
    inertia: Inertia | None = None
    turning_friction: tuple[TurningFriction, ...] = ()

    def __init__(
        self,
        name: str,
        size: Triple,
        color: str,
        shapes: Sequence[Shape],
        parts: Sequence[Part] = (),
        joint: Joint | None = None,
        **material: Unpack[Material],
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise TaskError(f"An object's name must be some text, got {name!r}.")
        unknown_keys = list(set(material) - set(Material.__annotations__))
        if unknown_keys:
            raise TaskError(f"{name}: {unknown_name('property', unknown_keys[0], Material.__annotations__)}")

        if "mass" in material:
            mass = material["mass"]
        else:
            mass = WOOD_DENSITY * sum(shape.volume for shape in shapes if shape.solid)
        friction = material.get("friction", DEFAULT_FRICTION)
        softness = material.get("softness", DEFAULT_SOFTNESS)

        # The class is frozen, so plain assignment would raise.
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "size", tuple(size))
        object.__setattr__(self, "color", _checked_color(name, color))
        object.__setattr__(self, "shapes", tuple(shapes))
        object.__setattr__(self, "parts", tuple(parts))
        object.__setattr__(self, "joint", joint)
        object.__setattr__(self, "mass", checked_number(name, "mass", mass, 1e-6, 1e4, "kg"))
        object.__setattr__(self, "friction", checked_number(name, "friction", friction, MIN_FRICTION, MAX_FRICTION))
        object.__setattr__(self, "softness", checked_number(name, "softness", softness, 0.001, 0.1, "s"))
        object.__setattr__(self, "fixed", bool(joint or material.get("fixed")))

    def part(self, name: str) -> Part | None:
        """Return the part of that name, or None if the thing has none."""
        for part in self.parts:
            if part.name == name:
                return part
        return None

    @property
    def footprint(self) -> tuple[float, float]:
        """Return the circle on the table that the thing needs to itself.

        The circle is given as the offset of its centre along the thing's x axis, and its radius.
        """
        return 0.0, math.hypot(self.size[0], self.size[1]) / 2

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def rgb_of(thing_name: str, color: str) -> Triple:
    """Return the red, green and blue of a named colour. The error for an unknown colour names the thing."""
    return COLORS[_checked_color(thing_name, color)]


def _checked_color(thing_name: str, color: str) -> str:
    """Return the colour's name as `COLORS` spells it, in whichever letter case it was given."""
    spelling = str(color).strip().lower().replace("grey", "gray")
    if spelling not in COLORS:
        raise TaskError(f"{thing_name}: {unknown_name('color', color, COLORS)}")
    return spelling
