"""A task of your own: capgym run examples/tower.py"""

from numpy.random import Generator

from capgym.tasks import NEAR, Cube, Goal, On, Scene, Task


class Tower(Task):
    instruction = "Build a tower: blue at the bottom, then yellow, then red."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        blue = scene.add(Cube("blue cube", size=0.05, color="blue"), within=NEAR)
        yellow = scene.add(Cube("yellow cube", size=0.042, color="yellow"), within=NEAR)
        red = scene.add(Cube("red cube", size=0.035, color="red"), within=NEAR)
        return On(yellow, blue) & On(red, yellow)
