"""This module defines the ready-made fixtures, which are objects that are bolted to the table and have one joint.

Each faces along its x axis, and has its origin at the centre of its housing. The handles are black fins that a gripper
can pinch from above. Lengths are in metres. `box` takes a centre and the whole sides. So does `Part`, which names a
volume that goals can refer to. The shapes of a `Joint` are those that move, as they are when it is shut. Its friction,
damping and spring are in SI units, and its `anchor` is a point on its axis. `cylinder` takes the centres of its two
ends, and a radius.
"""

import math

from capgym.robots.pose import Triple
from capgym.robots.shapes import Shape, box, cylinder
from capgym.tasks.objects import HANDLE, WALL_THICKNESS, tray_inside, tray_shapes
from capgym.tasks.thing import COLORS, Joint, Part, Thing, rgb_of

HANDLE_RGB = COLORS["black"]
HANDLE_LENGTH = 0.044
"""The handle of a drawer or a door sticks out by this many metres."""
HANDLE_SIZE = (HANDLE_LENGTH, 0.012, 0.024)
HANDLE_DROP = 0.016
"""The centre of that handle is this many metres below the top of the cabinet."""


class Drawer(Thing):
    """This is a low cabinet with one drawer, which slides out by 15 cm and holds objects up to 4.5 cm high."""

    def __init__(self, name: str, color: str = "brown") -> None:
        size = (0.18, 0.18, 0.066)
        depth, width, height = size
        tray_centre = (0.006, 0.0, -0.007)
        tray_size = (depth - 0.012, width - 0.018, 0.044)
        handle = Part(
            HANDLE, (depth / 2 + WALL_THICKNESS + HANDLE_LENGTH / 2, 0, height / 2 - HANDLE_DROP), HANDLE_SIZE
        )

        tray = tray_shapes(tray_centre, tray_size, COLORS["white"])
        front_panel = box(
            ((depth + WALL_THICKNESS) / 2, 0, -0.001), (WALL_THICKNESS, width - 0.004, height - 0.006), COLORS["white"]
        )
        moving_shapes = (*tray, front_panel, box(handle.position, handle.size, HANDLE_RGB))
        joint = Joint(
            "slide", axis=(1, 0, 0), anchor=(0, 0, 0), travel=0.15, shapes=moving_shapes, friction=1.5, damping=10.0
        )
        parts = [handle, tray_inside(tray_centre, tray_size)]
        super().__init__(name, size, color, _cabinet_shapes(size, rgb_of(name, color)), parts, joint)

    @property
    def footprint(self) -> tuple[float, float]:
        """Return the circle of the table to keep clear, as (offset along x, radius), so the drawer can come out."""
        return 0.08, 0.21


class Door(Thing):
    """This is a cupboard whose door swings out by 1.6 radians on an upright hinge."""

    def __init__(self, name: str, color: str = "brown") -> None:
        size = (0.12, 0.16, 0.11)
        depth, width, height = size
        panel_x = depth / 2 + WALL_THICKNESS
        handle_x = panel_x + WALL_THICKNESS / 2 + HANDLE_LENGTH / 2
        handle = Part(HANDLE, (handle_x, width / 2 - 0.02, height / 2 - HANDLE_DROP), HANDLE_SIZE)
        hinge_bottom = (panel_x, -width / 2, -0.05)
        hinge_top = (panel_x, -width / 2, height / 2 + 0.003)

        panel = box((panel_x, 0, 0.002), (WALL_THICKNESS, width, height - 0.004), COLORS["white"])
        hinge_pin = cylinder(hinge_bottom, hinge_top, 0.007, COLORS["gray"])
        moving_shapes = (panel, hinge_pin, box(handle.position, handle.size, HANDLE_RGB))
        joint = Joint(
            "hinge", axis=(0, 0, -1), anchor=hinge_top, travel=1.6, shapes=moving_shapes, friction=0.1, damping=0.2
        )
        super().__init__(name, size, color, _cabinet_shapes(size, rgb_of(name, color)), [handle], joint)

    @property
    def footprint(self) -> tuple[float, float]:
        """Return the circle of the table to keep clear, as (offset along x, radius), so the door can swing."""
        return 0.07, 0.21


class Knob(Thing):
    """This is a dial on a coloured base. It is turned on by a quarter turn, anticlockwise as seen from above."""

    def __init__(self, name: str, color: str = "gray") -> None:
        size = (0.09, 0.09, 0.03)
        handle = Part(HANDLE, (0, 0, 0.035), (0.056, 0.014, 0.028))
        dial = cylinder((0, 0, 0.015), (0, 0, 0.021), 0.032, COLORS["white"])
        joint = Joint(
            "hinge",
            axis=(0, 0, 1),
            anchor=(0, 0, 0.049),
            travel=math.pi / 2,
            shapes=(dial, box(handle.position, handle.size, HANDLE_RGB)),
            friction=0.03,
            damping=0.02,
        )
        base = box((0, 0, 0), size, rgb_of(name, color))
        super().__init__(name, size, color, [base], [handle], joint)


class Button(Thing):
    """This is a coloured cap on a gray base. It can be pushed down by 8 mm, and springs back."""

    def __init__(self, name: str, color: str = "red") -> None:
        size = (0.06, 0.06, 0.025)
        cap_top = (0, 0, 0.0265)
        cap = cylinder((0, 0, 0.005), cap_top, 0.02, rgb_of(name, color))
        joint = Joint("slide", axis=(0, 0, -1), anchor=cap_top, travel=0.008, shapes=(cap,), damping=8.0, spring=700.0)
        base = box((0, 0, 0), size, COLORS["gray"])
        super().__init__(name, size, color, [base], [], joint)


def _cabinet_shapes(size: Triple, rgb: Triple) -> list[Shape]:
    """Return the top, the back and the two sides of a cabinet that is open towards +x."""
    depth, width, height = size
    top = box((0, 0, (height - WALL_THICKNESS) / 2), (depth, width, WALL_THICKNESS), rgb)
    back = box(
        ((WALL_THICKNESS - depth) / 2, 0, -WALL_THICKNESS / 2),
        (WALL_THICKNESS, width - 2 * WALL_THICKNESS, height - WALL_THICKNESS),
        rgb,
    )
    sides = [
        box(
            (0, sign * (width - WALL_THICKNESS) / 2, -WALL_THICKNESS / 2),
            (depth, WALL_THICKNESS, height - WALL_THICKNESS),
            rgb,
        )
        for sign in (-1, 1)
    ]
    return [top, back, *sides]
