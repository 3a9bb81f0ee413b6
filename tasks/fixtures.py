"""Fixtures: things that are bolted to the table and have a joint. Each faces along its own x axis.

Their handles are black fins that a hand can pinch from above.
"""

import math

from capgym.robots.shapes import Shape, box, cylinder
from capgym.tasks.objects import HANDLE, WALL, inside_of, tray
from capgym.tasks.thing import COLORS, Joint, Part, Thing, rgb

GRIP_COLOR = COLORS["black"]
FIN = (0.044, 0.012, 0.024)


def _cabinet(name: str, size: tuple[float, float, float], color: str) -> list[Shape]:
    """A top, two sides and a back."""
    (depth, width, height), paint = size, rgb(name, color)
    return [
        box((0, 0, (height - WALL) / 2), (depth, width, WALL), paint),
        box(((WALL - depth) / 2, 0, -WALL / 2), (WALL, width - 2 * WALL, height - WALL), paint),
        *(box((0, side * (width - WALL) / 2, -WALL / 2), (depth, WALL, height - WALL), paint) for side in (-1, 1)),
    ]


class Drawer(Thing):
    """A low cabinet with one drawer, which holds objects up to 4.5 cm high."""

    def __init__(self, name: str, color: str = "brown") -> None:
        depth, width, height = size = (0.18, 0.18, 0.066)
        centre, tray_size = (0.006, 0.0, -0.007), (depth - 0.012, width - 0.018, 0.044)
        handle = Part(HANDLE, (depth / 2 + WALL + FIN[0] / 2, 0, height / 2 - 0.016), FIN)
        front = box(((depth + WALL) / 2, 0, -0.001), (WALL, width - 0.004, height - 0.006), COLORS["white"])
        moving = (*tray(centre, tray_size, COLORS["white"]), front, box(handle.position, FIN, GRIP_COLOR))
        joint = Joint("slide", (1, 0, 0), (0, 0, 0), 0.15, moving, friction=1.5, damping=10.0)
        super().__init__(name, size, color, _cabinet(name, size, color), [handle, inside_of(centre, tray_size)], joint)

    @property
    def footprint(self) -> tuple[float, float]:
        return 0.08, 0.21


class Door(Thing):
    """A cupboard whose door swings out on an upright hinge."""

    def __init__(self, name: str, color: str = "brown") -> None:
        depth, width, height = size = (0.12, 0.16, 0.11)
        face = depth / 2 + WALL
        handle = Part(HANDLE, (face + WALL / 2 + FIN[0] / 2, width / 2 - 0.02, height / 2 - 0.016), FIN)
        leaf = box((face, 0, 0.002), (WALL, width, height - 0.004), COLORS["white"])
        pin = cylinder((face, -width / 2, -0.05), (face, -width / 2, height / 2 + 0.003), 0.007, COLORS["gray"])
        moving = (leaf, pin, box(handle.position, FIN, GRIP_COLOR))
        joint = Joint(
            "hinge", (0, 0, -1), (face, -width / 2, height / 2 + 0.003), 1.6, moving, friction=0.1, damping=0.2
        )
        super().__init__(name, size, color, _cabinet(name, size, color), [handle], joint)

    @property
    def footprint(self) -> tuple[float, float]:
        return 0.07, 0.21


class Knob(Thing):
    """A dial that turns on by a quarter turn, anticlockwise from above."""

    def __init__(self, name: str, color: str = "gray") -> None:
        size = (0.09, 0.09, 0.03)
        handle = Part(HANDLE, (0, 0, 0.035), (0.056, 0.014, 0.028))
        dial = cylinder((0, 0, 0.015), (0, 0, 0.021), 0.032, COLORS["white"])
        moving = (dial, box(handle.position, handle.size, GRIP_COLOR))
        joint = Joint("hinge", (0, 0, 1), (0, 0, 0.049), math.pi / 2, moving, friction=0.03, damping=0.02)
        super().__init__(name, size, color, [box((0, 0, 0), size, rgb(name, color))], [handle], joint)


class Button(Thing):
    """A coloured cap on a gray box. It springs back."""

    def __init__(self, name: str, color: str = "red") -> None:
        size = (0.06, 0.06, 0.025)
        cap = cylinder((0, 0, 0.005), (0, 0, 0.0265), 0.02, rgb(name, color))
        joint = Joint("slide", (0, 0, -1), (0, 0, 0.0265), 0.008, (cap,), damping=8.0, spring=700.0)
        super().__init__(name, size, color, [box((0, 0, 0), size, COLORS["gray"])], [], joint)
