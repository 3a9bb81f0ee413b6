"""This module defines the six tabletop tasks on which no model is to be trained, so that they test generalisation.

Lengths are in metres and angles in radians. Positions are in the arm's base frame, with x forward and y to its left.
The first line of each task's docstring is what `capgym tasks list` shows. A task's `version` goes up with each change
that makes earlier scores incomparable.

`a & b` asks for both goals at once, `InOrder` for one stage after another, and `Never` forbids a goal from ever
holding, or within a stage, from holding during that stage. `scene.add` draws a place unless it is given one, and `gap`
is the least room that it then leaves to the other objects. `box` and `Part` take a centre and the whole sides. A shape
with `solid=False` is only drawn, and a `Part` only names a volume.
"""

import math

from numpy.random import Generator

from capgym.robots import box
from capgym.tasks.fixtures import Button, Drawer
from capgym.tasks.goals import Goal, Never
from capgym.tasks.joint_predicates import Pressed
from capgym.tasks.objects import INSIDE, Bowl, Box, Plate, Sphere
from capgym.tasks.predicates import In, On
from capgym.tasks.scene import Scene
from capgym.tasks.stages import InOrder
from capgym.tasks.strict_predicates import Forced, PushedUnless, Raised, ShutWithin
from capgym.tasks.suites.tabletop.layout import (
    BRIGHT_COLORS,
    DRAWER_REGION,
    FINGER_GAP,
    ITEM_REGION,
    LIFT_CLEARANCE,
    SHUT_GAP,
    colored_cube,
    draw_colors,
)
from capgym.tasks.task import Task
from capgym.tasks.thing import COLORS, Part, Thing

MAX_SOCKET_FORCE = 60.0
"""Pressing on the socket with more newtons than this loses the task.

A harder push would bend the arm and tilt the peg in the fingers until it skidded into the hole, with no search.
"""
SOCKET_WIDTH = 0.09
SOCKET_HEIGHT = 0.03
HOLE_WIDTH = 0.031
"""The socket's square hole is this many metres wide, which leaves 0.5 mm on each side of the peg."""
HOLE_OFFSET = 0.003
"""The hole is this many metres from the socket's centre."""
COVER_MARGIN = 0.0004
"""The socket's cover is this many metres larger than the socket, so that cameras see only the cover."""
CLUTTER_SPACING = 0.046
"""The centres of the cubes in `Clutter` are this many metres apart, which leaves gaps of 6 mm."""


class PressInOrder(Task):
    """Press two of three buttons, in order."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add three buttons. Pressing the second too early, or the third at all, loses the task."""
        buttons = [scene.add(Button(f"{color} button", color), gap=0.03) for color in draw_colors(rng, 3)]
        first, second, distractor = buttons
        self.instruction = f"Press the {first.name} and then the {second.name}. Do not press the other."
        first_stage = Pressed(first) & Never(Pressed(second))
        return InOrder(first_stage, Pressed(second)) & Never(Pressed(distractor))


class BallInBowl(Task):
    """Put a ball in a bowl."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add a white bowl, and a ball of a random colour."""
        color = draw_colors(rng, 1)[0]
        bowl = scene.add(Bowl("white bowl"))
        ball = scene.add(Sphere(f"{color} ball", radius=0.022, color=color), gap=FINGER_GAP)
        self.instruction = f"Put the {ball.name} in the bowl."
        return In(ball, bowl)


class InsertPeg(Task):
    """Find a hole by touch: it has 0.5 mm of clearance, and lies 3 mm from where it seems to."""

    instruction = (
        "Push the red peg down into the gray socket, and let it go. The hole is square and just fits. "
        "A soft cover hides it, and it is about 3 mm off the socket's centre. "
        f"Never press on the socket or knock it with more than {MAX_SOCKET_FORCE:g} N."
    )
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the peg, and a socket whose hole is off its centre in a random direction."""
        direction = rng.uniform(0, 2 * math.pi)
        socket = scene.add(_socket(HOLE_OFFSET * math.cos(direction), HOLE_OFFSET * math.sin(direction)))
        peg = scene.add(Box("red peg", (0.03, 0.03, 0.08), "red"), gap=0.06)
        return In(peg, socket) & Never(Forced(socket, MAX_SOCKET_FORCE))


class Clutter(Task):
    """Lift a cube that others hem in on every side."""

    instruction = "Lift the red cube 10 cm off the table."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add the red cube, with another cube too close to each of its four sides for a finger to fit."""
        x = rng.uniform(0.46, 0.54)
        y = rng.uniform(-0.08, 0.08)
        yaw = rng.uniform(-0.7, 0.7)
        target = scene.add(colored_cube("red", 0.04), at=(x, y), yaw=yaw)

        other_colors = [color for color in BRIGHT_COLORS if color != "red"]
        for side, color in enumerate(rng.permutation(other_colors)[:4]):
            direction = yaw + side * math.pi / 2
            position = (x + CLUTTER_SPACING * math.cos(direction), y + CLUTTER_SPACING * math.sin(direction))
            scene.add(colored_cube(str(color), 0.04), at=position, yaw=yaw)
        return Raised(target, LIFT_CLEARANCE)


class FindHidden(Task):
    """Find a cube in one of two drawers."""

    instruction = "A red cube is in one of the two drawers. Put it on the white plate."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add two shut drawers, with the cube in a random one, and a plate between and beyond them."""
        # Left and right are as the front camera sees them. It faces the arm, so "right" is at +y. The robot functions
        # that find an object by its description use the words in the same way.
        right_drawer = scene.add(Drawer("right drawer"), at=(rng.uniform(0.34, 0.38), 0.2))
        left_drawer = scene.add(Drawer("left drawer"), at=(rng.uniform(0.34, 0.38), -0.2))
        drawers = [right_drawer, left_drawer]
        hiding_drawer = drawers[rng.integers(2)]
        # `hidden` only tells `capgym tasks check` that no camera is meant to see the cube.
        cube = scene.add(colored_cube("red"), inside=hiding_drawer, yaw=rng.uniform(-0.3, 0.3), hidden=True)
        plate = scene.add(Plate("white plate", radius=0.05), at=(rng.uniform(0.5, 0.62), 0))
        return On(cube, plate)


class TidyUp(Task):
    """A long chore: two cubes into a drawer, the drawer shut, and then a button."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add a drawer, two cubes, and a button that may be pressed only while the cubes are shut in the drawer."""
        drawer = scene.add(Drawer("drawer"), within=DRAWER_REGION)
        first_color, second_color, button_color = draw_colors(rng, 3)
        button = scene.add(Button(f"{button_color} button", button_color), within=ITEM_REGION)
        first_cube = scene.add(colored_cube(first_color), within=ITEM_REGION, gap=FINGER_GAP)
        second_cube = scene.add(colored_cube(second_color), within=ITEM_REGION, gap=FINGER_GAP)
        self.instruction = (
            f"Put both cubes in the drawer and shut it fully, to within 3 mm. Only then press the {button.name}."
        )
        tidy = In(first_cube, drawer) & In(second_cube, drawer) & ShutWithin(drawer, SHUT_GAP)
        tidying_stage = tidy & Never(Pressed(button))
        # `Pressed` remembers a press, so a rule is needed against one that is made while things are untidy again.
        pressing_stage = tidy & Pressed(button) & Never(PushedUnless(button, tidy))
        return InOrder(tidying_stage, pressing_stage)


def _socket(hole_x: float, hole_y: float) -> Thing:
    """Return a slippery, fixed block with a square hole at (hole_x, hole_y), under a cover that is only drawn."""
    gray = COLORS["gray"]
    cover_size = (SOCKET_WIDTH + COVER_MARGIN, SOCKET_WIDTH + COVER_MARGIN, SOCKET_HEIGHT + COVER_MARGIN)
    shapes = [box((0, 0, 0), cover_size, gray, solid=False)]
    # Four walls surround the hole. A wall is thinner on the side towards which the hole is offset.
    for side in (-1, 1):
        x_thickness = (SOCKET_WIDTH - HOLE_WIDTH) / 2 - side * hole_x
        y_thickness = (SOCKET_WIDTH - HOLE_WIDTH) / 2 - side * hole_y
        wall_x = side * (SOCKET_WIDTH - x_thickness) / 2
        wall_y = side * (SOCKET_WIDTH - y_thickness) / 2
        shapes.append(box((wall_x, 0, 0), (x_thickness, SOCKET_WIDTH, SOCKET_HEIGHT), gray))
        shapes.append(box((0, wall_y, 0), (SOCKET_WIDTH, y_thickness, SOCKET_HEIGHT), gray))
    # The goal `In` looks for the part of this name.
    hole = Part(INSIDE, (hole_x, hole_y, 0), (HOLE_WIDTH, HOLE_WIDTH, SOCKET_HEIGHT))
    size = (SOCKET_WIDTH, SOCKET_WIDTH, SOCKET_HEIGHT)
    return Thing("gray socket", size, "gray", shapes, [hole], fixed=True, friction=0.05)


HELD_OUT_TASKS: dict[str, type[Task]] = {
    "tabletop/press-in-order": PressInOrder,
    "tabletop/ball-in-bowl": BallInBowl,
    "tabletop/insert-peg": InsertPeg,
    "tabletop/clutter": Clutter,
    "tabletop/find-hidden": FindHidden,
    "tabletop/tidy-up": TidyUp,
}
