"""Household things, made of simple shapes."""

import math

from capgym.robots import box, cylinder
from capgym.robots.pose import about_z
from capgym.tasks import COLORS, Thing
from tests.support import task_of


def standing(thing, at=(0.5, 0.0), yaw=0.0):
    return task_of(lambda scene, rng: scene.add(thing, at=at, yaw=yaw))


def mug(color, name="mug"):
    """It is 8 cm wide and 9 cm tall, and its handle is along x."""
    rgb = COLORS[color]
    shapes = [cylinder((0, 0, -0.045), (0, 0, -0.04), 0.039, rgb)]
    for angle in (step * math.pi / 12 for step in range(24)):
        place = (0.038 * math.cos(angle), 0.038 * math.sin(angle), 0)
        shapes.append(box(place, (0.004, 0.0106, 0.09), rgb, quaternion=tuple(about_z(angle))))
    shapes += [box((0.053, 0, z), (0.028, 0.012, 0.008), rgb) for z in (-0.02, 0.028)]
    shapes.append(box((0.067, 0, 0.004), (0.008, 0.012, 0.056), rgb))
    return Thing(name, (0.142, 0.08, 0.09), color, shapes, fixed=True)


def bottle(color, cap_color, name="bottle"):
    """It is 6 cm wide and 16 cm tall, and narrows to its cap in small steps."""
    shapes = [cylinder((0, 0, -0.08), (0, 0, 0.02), 0.03, COLORS[color])]
    for step in range(20):
        bottom = 0.02 + 0.002 * step
        shapes.append(cylinder((0, 0, bottom), (0, 0, bottom + 0.002), 0.03 - 0.0009 * step, COLORS[color]))
    shapes.append(cylinder((0, 0, 0.06), (0, 0, 0.08), 0.015, COLORS[cap_color]))
    return Thing(name, (0.06, 0.06, 0.16), color, shapes, fixed=True)


def shelf():
    """It is open towards x. The tops of its boards are 6 and 22 cm above the table, and the upper one is shallower."""
    brown = COLORS["brown"]
    shapes = [box((0, y, 0), (0.22, 0.01, 0.22), brown) for y in (-0.145, 0.145)]
    shapes.append(box((-0.105, 0, 0), (0.01, 0.28, 0.22), brown))
    shapes += [box((0, 0, -0.055), (0.22, 0.28, 0.01), brown), box((-0.04, 0, 0.105), (0.14, 0.28, 0.01), brown)]
    return Thing("shelf", (0.22, 0.3, 0.22), "brown", shapes, fixed=True)
