"""Tasks of our own, for what CaP-Bench does not cover. They use only the public task API."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from capgym.robots import box
from capgym.tasks.fixtures import Button, Door, Drawer, Knob
from capgym.tasks.goals import All, Goal, InOrder, Never, Predicate
from capgym.tasks.objects import Bin, Bowl, Box, Cube, Cylinder, Plate, Sphere
from capgym.tasks.predicates import Closed, In, Lifted, Near, On, Open, Pressed, TurnedOn, Upright
from capgym.tasks.scene import Region, Scene
from capgym.tasks.state import PrivilegedState
from capgym.tasks.task import Task
from capgym.tasks.thing import COLORS, Part, Thing

LEFT_BACK = Region((0.34, 0.38), (0.17, 0.21))
RIGHT = Region((0.4, 0.62), (-0.26, -0.08))
BRIGHT = ["red", "green", "blue", "yellow", "purple", "orange"]
FINGER_ROOM = 0.04


def colors(rng: Generator, count: int) -> list[str]:
    return [str(color) for color in rng.choice(BRIGHT, count, replace=False)]


def cube(color: str, size: float = 0.035) -> Cube:
    return Cube(f"{color} cube", size, color)


class OpenDrawer(Task):
    """Pull a drawer open."""

    instruction = "Pull the drawer open, by at least 11 cm."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        return Open(scene.add(Drawer("drawer"), within=Region((0.33, 0.4), (-0.2, 0.2)), yaw=rng.uniform(-0.5, 0.5)))


class OpenDoor(Task):
    """Swing a door open."""

    instruction = "Open the cupboard's door wide, by at least 65 degrees."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        return Open(scene.add(Door("cupboard"), within=Region((0.36, 0.44), (-0.15, 0.15)), yaw=rng.uniform(-0.4, 0.4)))


class TurnKnob(Task):
    """Turn the one knob that is named."""

    def build(self, scene: Scene, rng: Generator) -> Goal:
        wanted, other = (scene.add(Knob(f"{c} knob", c), yaw=rng.uniform(-1, 1), gap=0.05) for c in colors(rng, 2))
        self.instruction = (
            f"Turn the knob on the {wanted.color} base on, by a quarter turn anticlockwise. Leave the other off."
        )
        return TurnedOn(wanted) & Never(TurnedOn(other))


class PutInDrawer(Task):
    """Open a drawer, put a cube in, and shut it."""

    def build(self, scene: Scene, rng: Generator) -> Goal:
        drawer = scene.add(Drawer("drawer"), within=LEFT_BACK, yaw=rng.uniform(-0.2, 0.2))
        item = scene.add(cube(colors(rng, 1)[0]), within=RIGHT)
        self.instruction = f"Put the {item.name} in the drawer, and leave the drawer fully shut."
        return In(item, drawer) & Closed(drawer)


class PickNamed(Task):
    """Lift the one object that is named."""

    def build(self, scene: Scene, rng: Generator) -> Goal:
        a, b, c = colors(rng, 3)
        things = [cube(a, 0.04), Cylinder(f"{b} cylinder", 0.02, 0.06, b), Box(f"{c} bar", (0.1, 0.028, 0.028), c)]
        wanted = [scene.add(thing, gap=FINGER_ROOM) for thing in things][rng.integers(3)]
        self.instruction = f"Lift the {wanted.name} 10 cm off the table."
        return Lifted(wanted, height=0.1)


class Sort(Task):
    """Put each cube in the bin of its colour."""

    instruction = "Put each cube in the bin of its own colour."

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

    def build(self, scene: Scene, rng: Generator) -> Goal:
        bottom, middle, top = (scene.add(cube(color, 0.04), gap=0.02) for color in colors(rng, 3))
        self.instruction = f"Build a tower: {bottom.color} at the bottom, then {middle.color}, then {top.color}."
        return On(middle, bottom) & On(top, middle)


@dataclass(eq=False)
class _Moved(Predicate):
    thing: Thing
    start: tuple[float, float, float]

    def holds(self, state: PrivilegedState) -> bool:
        return math.dist(state[self.thing].position, self.start) > 0.02


class MoveNear(Task):
    """Bring one object beside another."""

    def build(self, scene: Scene, rng: Generator) -> Goal:
        a, b = colors(rng, 2)
        item, can = scene.add(cube(a)), scene.add(Cylinder(f"{b} cylinder", 0.025, 0.05, b), gap=0.15)
        self.instruction = (
            f"Put the {item.name} on the table within 9 cm of the {can.name}, which must stay where it is."
        )
        return Near(item, can, within=0.09) & Never(_Moved(can, scene.placement(can).position))


class _LeftOn(On):
    """On, with the hand clear of it."""

    def holds(self, state: PrivilegedState) -> bool:
        return super().holds(state) and state.hands[0].pose.distance(state[self.thing].pose) > 0.05


class Recover(Task):
    """A cube is knocked off its plate once, as the hand leaves."""

    instruction = "Put the red cube on the white plate, move the hand well clear, and make sure that the cube stays."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        plate = scene.add(Plate("white plate", radius=0.05, mass=1.0), within=Region.around(0.5, 0, dx=0.04, dy=0.08))
        item = scene.add(Cube("red cube", 0.04, "red", mass=0.05), gap=FINGER_ROOM)
        scene.disturb(item, when=_LeftOn(item, plate), force=(0, rng.choice([-1, 1]) * 0.95, 0), seconds=0.1)
        return InOrder(_LeftOn(item, plate), On(item, plate))


class StandUp(Task):
    """Set a fallen box on its end."""

    instruction = "The blue box has fallen over. Stand it upright, with its white end at the top."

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

    def build(self, scene: Scene, rng: Generator) -> Goal:
        first, second, wrong = (scene.add(Button(f"{c} button", c), gap=0.03) for c in colors(rng, 3))
        self.instruction = f"Press the {first.name} and then the {second.name}. Do not press the other."
        return InOrder(Pressed(first) & Never(Pressed(second)), Pressed(second)) & Never(Pressed(wrong))


class BallInBowl(Task):
    """Put a ball in a bowl."""

    def build(self, scene: Scene, rng: Generator) -> Goal:
        (color,) = colors(rng, 1)
        bowl, ball = scene.add(Bowl("white bowl")), scene.add(Sphere(f"{color} ball", 0.022, color), gap=FINGER_ROOM)
        self.instruction = f"Put the {ball.name} in the bowl."
        return In(ball, bowl)


class InsertPeg(Task):
    """Find a hole by touch: it has 0.5 mm of clearance, and lies 3 mm from where it seems to."""

    instruction = (
        "Push the red peg down into the gray socket, and let it go. The hole is square and just fits. "
        "A soft cover hides it, and it is about 3 mm off the socket's centre."
    )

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
        return In(scene.add(Box("red peg", (0.03, 0.03, 0.08), "red"), gap=0.06), socket)


class Clutter(Task):
    """Lift a cube that others hem in on every side."""

    instruction = "Lift the red cube 10 cm off the table."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        x, y, yaw = rng.uniform(0.46, 0.54), rng.uniform(-0.08, 0.08), rng.uniform(-0.7, 0.7)
        wanted = scene.add(cube("red", 0.04), at=(x, y), yaw=yaw)
        for quarter, color in enumerate(rng.permutation(BRIGHT[1:])[:4]):
            turn = yaw + quarter * math.pi / 2
            scene.add(cube(str(color), 0.04), at=(x + 0.046 * math.cos(turn), y + 0.046 * math.sin(turn)), yaw=yaw)
        return Lifted(wanted, height=0.1)


class FindHidden(Task):
    """Find a cube in one of two drawers."""

    instruction = "A red cube is in one of the two drawers. Put it on the white plate."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        places = (("left", 0.2), ("right", -0.2))
        drawers = [scene.add(Drawer(f"{side} drawer"), at=(rng.uniform(0.34, 0.38), y)) for side, y in places]
        item = scene.add(cube("red"), inside=drawers[rng.integers(2)], yaw=rng.uniform(-0.3, 0.3), hidden=True)
        return On(item, scene.add(Plate("white plate", radius=0.05), at=(rng.uniform(0.5, 0.62), 0)))


class TidyUp(Task):
    """A long chore: two cubes into a drawer, the drawer shut, and then a button."""

    def build(self, scene: Scene, rng: Generator) -> Goal:
        drawer = scene.add(Drawer("drawer"), within=LEFT_BACK)
        a, b, c = colors(rng, 3)
        button = scene.add(Button(f"{c} button", c), within=RIGHT)
        one, other = (scene.add(cube(color), within=RIGHT, gap=FINGER_ROOM) for color in (a, b))
        self.instruction = f"Put both cubes in the drawer and shut it fully. Only then press the {button.name}."
        tidy = In(one, drawer) & In(other, drawer) & Closed(drawer)
        return InOrder(tidy & Never(Pressed(button)), tidy & Pressed(button))
