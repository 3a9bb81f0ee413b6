"""Tasks of our own, for what CaP-Bench does not cover."""

import math

from numpy.random import Generator

from capgym.robots import box
from capgym.tasks.conditions import (
    Forced,
    LeftOn,
    Moved,
    NearOnTable,
    OpenBy,
    PushedUnless,
    Raised,
    ShutWithin,
    TurnedBy,
)
from capgym.tasks.fixtures import Button, Door, Drawer, Knob
from capgym.tasks.goals import All, Goal, InOrder, Never
from capgym.tasks.objects import Bin, Bowl, Box, Cube, Cylinder, Plate, Sphere
from capgym.tasks.predicates import In, On, Pressed, Upright
from capgym.tasks.scene import Region, Scene
from capgym.tasks.suite import Suite
from capgym.tasks.task import Task
from capgym.tasks.thing import COLORS, Part, Thing

LEFT_BACK = Region((0.34, 0.38), (0.17, 0.21))
RIGHT = Region((0.4, 0.62), (-0.26, -0.08))
BRIGHT = ["red", "green", "blue", "yellow", "purple", "orange"]
FINGER_ROOM = 0.04
TEN_CENTIMETRES = 0.1 - 0.002
"""Metres of clearance for a lift "10 cm off the table". A hand that rises by just that lets the thing sag a little."""
SHUT_GAP = 0.003
"""Metres by which a fully shut drawer may stand out, since letting go of its handle can drag it."""
PEG_FORCE = 60.0
"""Newtons on the socket. A harder push bends the arm and tilts the peg in the fingers, until it skids into the hole."""


def colors(rng: Generator, count: int) -> list[str]:
    return [str(color) for color in rng.choice(BRIGHT, count, replace=False)]


def cube(color: str, size: float = 0.035) -> Cube:
    return Cube(f"{color} cube", size, color)


class OpenDrawer(Task):
    """Pull a drawer open."""

    instruction = "Pull the drawer open, by at least 11 cm."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        drawer = scene.add(Drawer("drawer"), within=Region((0.33, 0.4), (-0.2, 0.2)), yaw=rng.uniform(-0.5, 0.5))
        return OpenBy(drawer, 0.11)


class OpenDoor(Task):
    """Swing a door open."""

    instruction = "Open the cupboard's door wide, by at least 65 degrees."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        door = scene.add(Door("cupboard"), within=Region((0.36, 0.44), (-0.15, 0.15)), yaw=rng.uniform(-0.4, 0.4))
        return OpenBy(door, math.radians(65))


class TurnKnob(Task):
    """Turn the one knob that is named."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        wanted, other = (scene.add(Knob(f"{c} knob", c), yaw=rng.uniform(-1, 1), gap=0.05) for c in colors(rng, 2))
        self.instruction = (
            f"Turn the knob on the {wanted.color} base on, by a quarter turn anticlockwise from above: at least 75 "
            "degrees. Leave the other off: it must never turn by 10 degrees."
        )
        return TurnedBy(wanted, math.radians(75)) & Never(TurnedBy(other, math.radians(10)))


class PutInDrawer(Task):
    """Open a drawer, put a cube in, and shut it."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        drawer = scene.add(Drawer("drawer"), within=LEFT_BACK, yaw=rng.uniform(-0.2, 0.2))
        item = scene.add(cube(colors(rng, 1)[0]), within=RIGHT)
        self.instruction = f"Put the {item.name} in the drawer, and leave the drawer fully shut, to within 3 mm."
        return In(item, drawer) & ShutWithin(drawer, SHUT_GAP)


class PickNamed(Task):
    """Lift the one object that is named."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        a, b, c = colors(rng, 3)
        things = [cube(a, 0.04), Cylinder(f"{b} cylinder", 0.02, 0.06, b), Box(f"{c} bar", (0.1, 0.028, 0.028), c)]
        wanted = [scene.add(thing, gap=FINGER_ROOM) for thing in things][rng.integers(3)]
        self.instruction = f"Lift the {wanted.name} 10 cm off the table."
        return Raised(wanted, TEN_CENTIMETRES)


class Sort(Task):
    """Put each cube in the bin of its colour."""

    instruction = "Put each cube in the bin of its own colour."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        shades = colors(rng, 2)
        bins = [
            scene.add(Bin(f"{c} bin", color=c, mass=0.5), at=(0.48, y), yaw=0)
            for c, y in zip(shades, (-0.27, 0.27), strict=True)
        ]
        goals = []
        for number, which in enumerate([0, 1, int(rng.integers(2))], 1):
            item = Cube(f"{shades[which]} cube {number}", 0.035, shades[which])
            goals.append(In(scene.add(item, within=Region((0.38, 0.64), (-0.1, 0.1)), gap=FINGER_ROOM), bins[which]))
        return All(*goals)


class Tower(Task):
    """Stack three cubes in the order that is given."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        bottom, middle, top = (scene.add(cube(color, 0.04), gap=0.02) for color in colors(rng, 3))
        self.instruction = f"Build a tower: {bottom.color} at the bottom, then {middle.color}, then {top.color}."
        return On(middle, bottom) & On(top, middle)


class MoveNear(Task):
    """Bring one object beside another."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        a, b = colors(rng, 2)
        item, can = scene.add(cube(a)), scene.add(Cylinder(f"{b} cylinder", 0.025, 0.05, b), gap=0.15)
        self.instruction = (
            f"Put the {item.name} on the table within 9 cm of the {can.name}, centre to centre. "
            "The cylinder must stay where it is, to within 5 mm."
        )
        return NearOnTable(item, can, within=0.09) & Never(Moved(can, scene.placement(can).position, tolerance=0.005))


class Recover(Task):
    """A cube is knocked off its plate once, as the hand leaves."""

    instruction = (
        "Put the red cube on the white plate, move the hand well clear, over 5 cm from the cube's centre, and make "
        "sure that the cube stays."
    )
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        plate = scene.add(Plate("white plate", radius=0.05, mass=1.0), within=Region.around(0.5, 0, dx=0.04, dy=0.08))
        item = scene.add(Cube("red cube", 0.04, "red", mass=0.05), gap=FINGER_ROOM)
        left_on_plate = LeftOn(item, plate, clearance=0.05)
        scene.disturb(item, when=left_on_plate, force=(0, rng.choice([-1, 1]) * 0.95, 0), seconds=0.1)
        return InOrder(left_on_plate, LeftOn(item, plate, clearance=0.05))


class StandUp(Task):
    """Set a fallen box on its end."""

    instruction = "The blue box has fallen over. Stand it upright, with its white end at the top."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        shapes = [
            box((0, 0, -0.01), (0.036, 0.036, 0.09), COLORS["blue"]),
            box((0, 0, 0.045), (0.036, 0.036, 0.02), COLORS["white"]),
        ]
        carton = Thing("blue box", (0.036, 0.036, 0.11), "blue", shapes)
        yaw = rng.choice([-1, 1]) * math.pi / 2 + rng.uniform(-0.3, 0.3)
        return Upright(scene.add(carton, within=Region.around(0.52, 0, dx=0.05, dy=0.1), yaw=yaw, lying=True))


class PressInOrder(Task):
    """Press two of three buttons, in order."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        first, second, wrong = (scene.add(Button(f"{c} button", c), gap=0.03) for c in colors(rng, 3))
        self.instruction = f"Press the {first.name} and then the {second.name}. Do not press the other."
        return InOrder(Pressed(first) & Never(Pressed(second)), Pressed(second)) & Never(Pressed(wrong))


class BallInBowl(Task):
    """Put a ball in a bowl."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        (color,) = colors(rng, 1)
        bowl, ball = scene.add(Bowl("white bowl")), scene.add(Sphere(f"{color} ball", 0.022, color), gap=FINGER_ROOM)
        self.instruction = f"Put the {ball.name} in the bowl."
        return In(ball, bowl)


class InsertPeg(Task):
    """Find a hole by touch: it has 0.5 mm of clearance, and lies 3 mm from where it seems to."""

    instruction = (
        "Push the red peg down into the gray socket, and let it go. The hole is square and just fits. "
        "A soft cover hides it, and it is about 3 mm off the socket's centre. "
        f"Never press on the socket or knock it with more than {PEG_FORCE:g} N."
    )
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        angle, hole, outer, height = rng.uniform(0, 2 * math.pi), 0.031, 0.09, 0.03
        x, y, paint = 0.003 * math.cos(angle), 0.003 * math.sin(angle), COLORS["gray"]
        shapes = [box((0, 0, 0), (outer + 0.0004, outer + 0.0004, height + 0.0004), paint, solid=False)]
        for side in (-1, 1):
            deep, wide = (outer - hole) / 2 - side * x, (outer - hole) / 2 - side * y
            shapes.append(box((side * (outer - deep) / 2, 0, 0), (deep, outer, height), paint))
            shapes.append(box((0, side * (outer - wide) / 2, 0), (outer, wide, height), paint))
        room = Part("inside", (x, y, 0), (hole, hole, height))
        socket = scene.add(
            Thing("gray socket", (outer, outer, height), "gray", shapes, [room], fixed=True, friction=0.05)
        )
        peg = scene.add(Box("red peg", (0.03, 0.03, 0.08), "red"), gap=0.06)
        return In(peg, socket) & Never(Forced(socket, PEG_FORCE))


class Clutter(Task):
    """Lift a cube that others hem in on every side."""

    instruction = "Lift the red cube 10 cm off the table."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        x, y, yaw = rng.uniform(0.46, 0.54), rng.uniform(-0.08, 0.08), rng.uniform(-0.7, 0.7)
        wanted = scene.add(cube("red", 0.04), at=(x, y), yaw=yaw)
        for quarter, color in enumerate(rng.permutation(BRIGHT[1:])[:4]):
            turn = yaw + quarter * math.pi / 2
            scene.add(cube(str(color), 0.04), at=(x + 0.046 * math.cos(turn), y + 0.046 * math.sin(turn)), yaw=yaw)
        return Raised(wanted, TEN_CENTIMETRES)


class FindHidden(Task):
    """Find a cube in one of two drawers."""

    instruction = "A red cube is in one of the two drawers. Put it on the white plate."
    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        # Left and right are the front camera's, as they are for the high-level primitives.
        places = (("right", 0.2), ("left", -0.2))
        drawers = [scene.add(Drawer(f"{side} drawer"), at=(rng.uniform(0.34, 0.38), y)) for side, y in places]
        item = scene.add(cube("red"), inside=drawers[rng.integers(2)], yaw=rng.uniform(-0.3, 0.3), hidden=True)
        return On(item, scene.add(Plate("white plate", radius=0.05), at=(rng.uniform(0.5, 0.62), 0)))


class TidyUp(Task):
    """A long chore: two cubes into a drawer, the drawer shut, and then a button."""

    version = 2

    def build(self, scene: Scene, rng: Generator) -> Goal:
        drawer = scene.add(Drawer("drawer"), within=LEFT_BACK)
        a, b, c = colors(rng, 3)
        button = scene.add(Button(f"{c} button", c), within=RIGHT)
        one, other = (scene.add(cube(color), within=RIGHT, gap=FINGER_ROOM) for color in (a, b))
        self.instruction = (
            f"Put both cubes in the drawer and shut it fully, to within 3 mm. Only then press the {button.name}."
        )
        tidy = In(one, drawer) & In(other, drawer) & ShutWithin(drawer, SHUT_GAP)
        return InOrder(tidy & Never(Pressed(button)), tidy & Pressed(button) & Never(PushedUnless(button, tidy)))


_TRAINING_TASKS: dict[str, type[Task]] = {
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
_HELD_OUT_TASKS: dict[str, type[Task]] = {
    "tabletop/press-in-order": PressInOrder,
    "tabletop/ball-in-bowl": BallInBowl,
    "tabletop/insert-peg": InsertPeg,
    "tabletop/clutter": Clutter,
    "tabletop/find-hidden": FindHidden,
    "tabletop/tidy-up": TidyUp,
}
"""This split is fixed, so that a score on these tasks shows how a trained policy does on ones that it has not met."""

SUITES = [
    Suite(name="tabletop", tasks={**_TRAINING_TASKS, **_HELD_OUT_TASKS}, held_out=frozenset(_HELD_OUT_TASKS)),
    Suite(name="tabletop-train", tasks=_TRAINING_TASKS),
    Suite(name="tabletop-held-out", tasks=_HELD_OUT_TASKS),
]
