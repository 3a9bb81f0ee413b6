"""This module has the regions, tolerances and small helpers that several tabletop tasks share.

A region is a rectangle of the table from which an object's centre is drawn. It is given in metres in the arm's base
frame, with x forward and y to its left.
"""

from numpy.random import Generator

from capgym.tasks.objects import Cube
from capgym.tasks.region import Region

DRAWER_REGION = Region(x=(0.34, 0.38), y=(0.17, 0.21))
"""A drawer that is to be filled stands here, close to the arm and to its left."""
ITEM_REGION = Region(x=(0.4, 0.62), y=(-0.26, -0.08))
"""The other objects of such a task start here, to the arm's right."""
BRIGHT_COLORS = ["red", "green", "blue", "yellow", "purple", "orange"]
FINGER_GAP = 0.04
"""A gap of this many metres between two objects leaves room for a finger."""
LIFT_CLEARANCE = 0.1 - 0.002
"""An object this many metres up counts as "10 cm off the table". It may sag by 2 mm in a hand that rises 10 cm."""
SHUT_GAP = 0.003
"""A fully shut drawer may stand out by this many metres, since letting go of its handle can drag it."""


def draw_colors(rng: Generator, count: int) -> list[str]:
    """Draw the names of `count` different bright colours."""
    return [str(color) for color in rng.choice(BRIGHT_COLORS, count, replace=False)]


def colored_cube(color: str, size: float = 0.035) -> Cube:
    """Return a cube that is named after its colour, such as "red cube", with edges of `size` metres."""
    return Cube(f"{color} cube", size, color)
