"""The things that a scene is made of, as plain data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from capgym.errors import TaskError, unknown_name
from capgym.robots.pose import Triple
from capgym.robots.shapes import Shape, box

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


@dataclass(frozen=True, init=False)
class Thing:
    """A free rigid body. Its origin is the centre of its bounding box, whose sides are `size`."""

    name: str
    size: Triple
    color: str
    shapes: tuple[Shape, ...]
    mass: float
    friction: float

    def __init__(
        self,
        name: str,
        size: Triple,
        color: str,
        shapes: Sequence[Shape],
        mass: float | None,
        friction: float,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise TaskError(f"An object's name must be some text, got {name!r}.")
        mass = WOOD_DENSITY * sum(shape.volume for shape in shapes) if mass is None else mass
        values = {
            "name": name,
            "size": size,
            "color": color,
            "shapes": tuple(shapes),
            "mass": _between(name, "mass", mass, 1e-6, 1e4, "kg"),
            "friction": _between(name, "friction", friction, 0.01, 10.0, ""),
        }
        for field, value in values.items():
            object.__setattr__(self, field, value)

    @property
    def radius(self) -> float:
        """Of the circle that holds its footprint at any yaw."""
        return math.hypot(self.size[0], self.size[1]) / 2

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Box(Thing):
    """A box with sides `size`. Without a `mass` it weighs what wood does."""

    def __init__(
        self,
        name: str,
        size: Sequence[float],
        color: str,
        *,
        mass: float | None = None,
        friction: float = 1.0,
    ) -> None:
        if isinstance(size, Real | str) or len(size) != 3:
            raise TaskError(f"{name}: size must be 3 side lengths in metres, got {size!r}.")
        x, y, z = (_between(name, "size", side, *SIZE_LIMITS, "m") for side in size)
        word = _color_word(name, color)
        super().__init__(name, (x, y, z), word, [box((0, 0, 0), (x, y, z), COLORS[word])], mass, friction)


class Cube(Box):
    """A cube whose sides are `size` long."""

    def __init__(self, name: str, size: float, color: str, *, mass: float | None = None, friction: float = 1.0) -> None:
        super().__init__(name, (size, size, size), color, mass=mass, friction=friction)


def _between(name: str, what: str, value: object, low: float, high: float, unit: str) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise TaskError(f"{name}: {what} must be from {low:g} to {f'{high:g} {unit}'.strip()}, got {value!r}.")
    return float(value)


def _color_word(name: str, color: str) -> str:
    word = str(color).strip().lower().replace("grey", "gray")
    if word not in COLORS:
        raise TaskError(f"{name}: {unknown_name('color', color, COLORS)}")
    return word
