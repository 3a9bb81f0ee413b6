"""What every object of a scene is, as plain data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, TypedDict, Unpack

from capgym.errors import TaskError, unknown_name
from capgym.robots.pose import Quad, Triple
from capgym.robots.shapes import Shape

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
WOOD_DENSITY = 700.0
SIZE_LIMITS = (0.002, 2.0)
FRICTION_LIMITS = (0.01, 10.0)


class Material(TypedDict, total=False):
    """What every object also takes."""

    mass: float
    """Kilograms. Without it, the object weighs what its file says, or else what wood does."""
    friction: float
    """Against the table and the fingers, whose own is 1, the coefficient is the square root of this."""
    softness: float
    """The time constant of its contacts, in seconds."""
    fixed: bool
    """Bolted to the table."""


@dataclass(frozen=True)
class Part:
    """A named box in a thing's frame, such as a handle or the inside of a container."""

    name: str
    position: Triple
    size: Triple

    def __post_init__(self) -> None:
        # Things are keys of a cache, and a user may give lists.
        object.__setattr__(self, "position", tuple(self.position))
        object.__setattr__(self, "size", tuple(self.size))


@dataclass(frozen=True)
class Joint:
    """What moves in a fixture: from 0 to `travel`, along or about `axis`. The fixture's parts move with it."""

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
    """How a thing's mass is spread, whatever that mass is."""

    centre: Triple
    """The centre of mass, in the thing's frame."""
    axes: Quad
    """The orientation of the principal axes."""
    moments: Triple
    """The principal moments for each kilogram, in m²."""


@dataclass(frozen=True)
class TurningFriction:
    """A shape's resistance to spinning and to rolling, in metres, as MuJoCo has them. None leaves our own."""

    torsional: float | None = None
    rolling: float | None = None


@dataclass(frozen=True, init=False)
class Thing:
    """A rigid body, or a fixture with one joint. Its origin is the centre of the box whose sides are `size`."""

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
    """From a file. Without it, the mass is spread evenly through the solid shapes."""
    turning_friction: tuple[TurningFriction, ...] = ()
    """From a file, for each of the shapes."""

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
        for key in set(material) - set(Material.__annotations__):
            raise TaskError(f"{name}: {unknown_name('property', key, Material.__annotations__)}")
        if "mass" not in material:
            material["mass"] = WOOD_DENSITY * sum(shape.volume for shape in shapes if shape.solid)
        values = {
            "name": name,
            "size": tuple(size),
            "color": color_word(name, color),
            "shapes": tuple(shapes),
            "parts": tuple(parts),
            "joint": joint,
            "mass": between(name, "mass", material["mass"], 1e-6, 1e4, "kg"),
            "friction": between(name, "friction", material.get("friction", 1.0), *FRICTION_LIMITS),
            "softness": between(name, "softness", material.get("softness", 0.006), 0.001, 0.1, "s"),
            "fixed": bool(joint or material.get("fixed")),
        }
        for field, value in values.items():
            object.__setattr__(self, field, value)

    def part(self, name: str) -> Part | None:
        return next((part for part in self.parts if part.name == name), None)

    @property
    def footprint(self) -> tuple[float, float]:
        """The circle on the table that it needs to itself: how far along its x axis the centre is, and the radius."""
        return 0.0, math.hypot(self.size[0], self.size[1]) / 2

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def between(name: str, what: str, value: object, low: float, high: float, unit: str = "") -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise TaskError(f"{name}: {what} must be from {low:g} to {f'{high:g} {unit}'.strip()}, got {value!r}.")
    return float(value)


def length(name: str, what: str, value: object) -> float:
    return between(name, what, value, *SIZE_LIMITS, "m")


def sides(name: str, size: Sequence[float]) -> Triple:
    if isinstance(size, Real | str) or len(size) != 3:
        raise TaskError(f"{name}: size must be 3 side lengths in metres, got {size!r}.")
    x, y, z = (length(name, "size", side) for side in size)
    return x, y, z


def color_word(name: str, color: str) -> str:
    word = str(color).strip().lower().replace("grey", "gray")
    if word not in COLORS:
        raise TaskError(f"{name}: {unknown_name('color', color, COLORS)}")
    return word


def rgb(name: str, color: str) -> Triple:
    return COLORS[color_word(name, color)]
