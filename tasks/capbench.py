"""Ports of CaP-Bench's tasks: its objects, ranges and rules, on our own models."""

from numpy.random import Generator

from capgym.tasks.goals import Goal, Lifted, On
from capgym.tasks.objects import Cube
from capgym.tasks.scene import Region, Scene
from capgym.tasks.task import Task

CENTRE = Region.around(0.5, 0.0, dx=0.03, dy=0.03)
WIDE = Region.around(0.5, 0.0, dx=0.18, dy=0.12)
TOWER = Region(x=(0.38, 0.66), y=(-0.12, 0.12))


class Lift(Task):
    """Pick a cube up."""

    instruction = "Pick up the red cube and hold it above the table."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        cube = scene.add(Cube("red cube", size=rng.uniform(0.04, 0.044), color="red"), within=CENTRE)
        return Lifted(cube, height=0.04)


class Stack(Task):
    """Put one cube on a larger one."""

    instruction = "Stack the red cube on the green cube."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        red = scene.add(Cube("red cube", size=0.04, color="red"), within=WIDE)
        green = scene.add(Cube("green cube", size=0.05, color="green"), within=WIDE)
        return On(red, green)


class Restack(Task):
    """Turn a tower of two cubes upside down."""

    instruction = "The green cube is on the red cube. Restack them so that the red cube is on the green cube."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        red = scene.add(Cube("red cube", size=0.04, color="red"), within=TOWER)
        green = scene.add(Cube("green cube", size=0.04, color="green"), on=red)
        return On(red, green)
