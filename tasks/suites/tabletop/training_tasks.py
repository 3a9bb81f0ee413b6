"""This module defines the ten tabletop tasks on which a model may be trained.

Lengths are in metres and angles in radians. Positions are in the arm's base frame, with x forward and y to its left.
The first line of each task's docstring is what `capgym tasks list` shows. A task's `version` goes up with each change
that makes earlier scores incomparable.

`a & b` asks for both goals at once, `InOrder` for one stage after another, and `Never` forbids a goal from ever
holding. `scene.add` draws a place unless it is given one, and `gap` is the least room that it then leaves to the other
objects. `box` takes a centre and the whole sides. Masses are in kilograms.
"""

import math

from numpy.random import Generator

from capgym.robots import box
from capgym.tasks.fixtures import Door, Drawer, Knob
from capgym.tasks.goals import All, Goal, Never
from capgym.tasks.objects import Bin, Box, Cube, Cylinder, Plate
from capgym.tasks.predicates import In, On, Upright
from capgym.tasks.region import Region
from capgym.tasks.scene import Scene
from capgym.tasks.stages import InOrder
from capgym.tasks.strict_predicates import LeftOn, Moved, NearOnTable, OpenBy, Raised, ShutWithin, TurnedBy
from capgym.tasks.suites.tabletop.layout import (
    DRAWER_REGION,
    FINGER_GAP,
    ITEM_REGION,
    LIFT_CLEARANCE,
    SHUT_GAP,
    colored_cube,
    draw_colors,
)
from capgym.tasks.task import Task
from capgym.tasks.thing import COLORS, Thing

KNOCK_FORCE = 0.95
"""A sideways push of this many newtons, for 0.1 s, knocks the cube of `Recover` off its plate."""


class OpenDrawer(Task):
    """Pull a drawer open."""

    instruction = "Pull the drawer open, by at least 11 cm."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add a shut drawer that faces roughly away from the arm."""
        yaw = rng.uniform(-0.5, 0.5)
        drawer = scene.add(Drawer("drawer"), within=Region(x=(0.33, 0.4), y=(-0.2, 0.2)), yaw=yaw)
        return OpenBy(drawer, 0.11)


class OpenDoor(Task):
    """Swing a door open."""

    instruction = "Open the cupboard's door wide, by at least 65 degrees."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add a shut cupboard that faces roughly away from the arm."""
        yaw = rng.uniform(-0.4, 0.4)
        door = scene.add(Door("cupboard"), within=Region(x=(0.36, 0.44), y=(-0.15, 0.15)), yaw=yaw)
        return OpenBy(door, math.radians(65))


class TurnKnob(Task):
    """Turn the one knob that is named."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add two knobs of different colours, of which the second must never be turned."""
        knobs = []
        for color in draw_colors(rng, 2):
            yaw = rng.uniform(-1, 1)
            knobs.append(scene.add(Knob(f"{color} knob", color), yaw=yaw, gap=0.05))
        target, distractor = knobs
        self.instruction = (
            f"Turn the knob on the {target.color} base on, by a quarter turn anticlockwise from above: at least 75 "
            "degrees. Leave the other off: it must never turn by 10 degrees."
        )
        return TurnedBy(target, math.radians(75)) & Never(TurnedBy(distractor, math.radians(10)))


class PutInDrawer(Task):
    """Open a drawer, put a cube in, and shut it."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add a shut drawer on the arm's left, and a cube on its right."""
        drawer = scene.add(Drawer("drawer"), within=DRAWER_REGION, yaw=rng.uniform(-0.2, 0.2))
        color = draw_colors(rng, 1)[0]
        cube = scene.add(colored_cube(color), within=ITEM_REGION)
        self.instruction = f"Put the {cube.name} in the drawer, and leave the drawer fully shut, to within 3 mm."
        return In(cube, drawer) & ShutWithin(drawer, SHUT_GAP)


class PickNamed(Task):
    """Lift the one object that is named."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add three objects that differ in shape and colour, and name one of them at random."""
        cube_color, cylinder_color, bar_color = draw_colors(rng, 3)
        things = [
            colored_cube(cube_color, 0.04),
            Cylinder(f"{cylinder_color} cylinder", radius=0.02, height=0.06, color=cylinder_color),
            Box(f"{bar_color} bar", (0.1, 0.028, 0.028), bar_color),
        ]
        for thing in things:
            scene.add(thing, gap=FINGER_GAP)
        target = things[rng.integers(3)]
        self.instruction = f"Lift the {target.name} 10 cm off the table."
        return Raised(target, LIFT_CLEARANCE)


class Sort(Task):
    """Put each cube in the bin of its colour."""

    instruction = "Put each cube in the bin of its own colour."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add a bin on each side, and three cubes between them: one for each bin, and a third for either."""
        right_color, left_color = draw_colors(rng, 2)
        right_bin = scene.add(Bin(f"{right_color} bin", color=right_color, mass=0.5), at=(0.48, -0.27), yaw=0)
        left_bin = scene.add(Bin(f"{left_color} bin", color=left_color, mass=0.5), at=(0.48, 0.27), yaw=0)
        bins = [right_bin, left_bin]
        third_bin = bins[rng.integers(2)]

        goals = []
        for number, target_bin in enumerate([*bins, third_bin], start=1):
            cube = Cube(f"{target_bin.color} cube {number}", 0.035, target_bin.color)
            scene.add(cube, within=Region(x=(0.38, 0.64), y=(-0.1, 0.1)), gap=FINGER_GAP)
            goals.append(In(cube, target_bin))
        return All(*goals)


class Tower(Task):
    """Stack three cubes in the order that is given."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add three cubes that differ only in colour."""
        bottom, middle, top = [scene.add(colored_cube(color, 0.04), gap=0.02) for color in draw_colors(rng, 3)]
        self.instruction = f"Build a tower: {bottom.color} at the bottom, then {middle.color}, then {top.color}."
        return On(middle, bottom) & On(top, middle)


class MoveNear(Task):
    """Bring one object beside another."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add a cube, and well away from it a cylinder that must never move."""
        cube_color, cylinder_color = draw_colors(rng, 2)
        cube = scene.add(colored_cube(cube_color))
        cylinder = Cylinder(f"{cylinder_color} cylinder", radius=0.025, height=0.05, color=cylinder_color)
        scene.add(cylinder, gap=0.15)
        self.instruction = (
            f"Put the {cube.name} on the table within 9 cm of the {cylinder.name}, centre to centre. "
            "The cylinder must stay where it is, to within 5 mm."
        )
        cylinder_moved = Moved(cylinder, start=scene.placement(cylinder).position, tolerance=0.005)
        return NearOnTable(cube, cylinder, within=0.09) & Never(cylinder_moved)


class Recover(Task):
    """A cube is knocked off its plate once, as the hand leaves."""

    instruction = (
        "Put the red cube on the white plate, move the hand well clear, over 5 cm from the cube's centre, and make "
        "sure that the cube stays."
    )
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add a heavy plate and a light cube, with a sideways push that the first placement sets off."""
        plate = scene.add(Plate("white plate", radius=0.05, mass=1.0), within=Region.around(0.5, 0, dx=0.04, dy=0.08))
        cube = scene.add(Cube("red cube", 0.04, "red", mass=0.05), gap=FINGER_GAP)
        # The first placement sets the push off, so the task is won only if the cube is on the plate again at the end.
        # The `clearance` is the distance from the cube's centre beyond which the hand has to be.
        first_placement = LeftOn(cube, plate, clearance=0.05)
        final_placement = LeftOn(cube, plate, clearance=0.05)
        direction = rng.choice([-1, 1])
        scene.disturb(cube, when=first_placement, force=(0, direction * KNOCK_FORCE, 0), seconds=0.1)
        return InOrder(first_placement, final_placement)


class StandUp(Task):
    """Set a fallen box on its end."""

    instruction = "The blue box has fallen over. Stand it upright, with its white end at the top."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Add a tall box that lies on its side, with its white end pointing roughly left or right."""
        blue_body = box((0, 0, -0.01), (0.036, 0.036, 0.09), COLORS["blue"])
        white_end = box((0, 0, 0.045), (0.036, 0.036, 0.02), COLORS["white"])
        carton = Thing("blue box", (0.036, 0.036, 0.11), "blue", [blue_body, white_end])
        direction = rng.choice([-1, 1])
        yaw = direction * math.pi / 2 + rng.uniform(-0.3, 0.3)
        # `lying` tips the box's z axis onto the table, where it points along the `yaw`.
        scene.add(carton, within=Region.around(0.52, 0, dx=0.05, dy=0.1), yaw=yaw, lying=True)
        return Upright(carton)


TRAINING_TASKS: dict[str, type[Task]] = {
    "tabletop/open-drawer": OpenDrawer,
    "tabletop/open-door": OpenDoor,
    "tabletop/turn-knob": TurnKnob,
    "tabletop/put-in-drawer": PutInDrawer,
    "tabletop/pick-named": PickNamed,
    "tabletop/sort": Sort,
    "tabletop/tower": Tower,
    "tabletop/move-near": MoveNear,
    "tabletop/recover": Recover,
    "tabletop/stand-up": StandUp,
}
