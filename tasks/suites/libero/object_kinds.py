"""This module holds what LIBERO's authors keep in their code, and not in their files, about each kind of object.

A kind is the name of an object's model, such as "wooden_cabinet". The facts are when a joint counts as open or shut,
and how an object is oriented at the start of an episode.
"""

import math
from dataclasses import dataclass

from capgym.robots.pose import Quad

COLLECTIONS = ("stable_hope_objects", "stable_scanned_objects", "turbosquid_objects", "articulated_objects")
"""The objects' models lie in these folders under "assets", which are searched in this order."""


@dataclass(frozen=True)
class Mechanism:
    """This says when the joint of a drawer, door or knob counts as open or shut. For a knob, open means on.

    Values are positions of the joint, in metres for a drawer and in radians otherwise.

    Attributes:
        opens_at: The joint is open beyond this position. Its sign is the direction in which the joint opens.
        shuts_at: The joint is shut beyond this position, in the other direction.
        open_range: The range from which the position is drawn, if the joint is to start open.
        shut_range: The range from which it is drawn, if the joint is to start shut.
    """

    opens_at: float
    shuts_at: float
    open_range: tuple[float, float]
    shut_range: tuple[float, float]


_DRAWER = Mechanism(opens_at=-0.14, shuts_at=0.0, open_range=(-0.16, -0.14), shut_range=(0.0, 0.005))
_KNOB = Mechanism(opens_at=0.5, shuts_at=0.0, open_range=(0.5, 2.1), shut_range=(-0.005, 0.0))
_DOOR = Mechanism(opens_at=-1.3, shuts_at=-0.005, open_range=(-2.094, -1.3), shut_range=(-0.005, 0.0))
MECHANISMS = {
    "wooden_cabinet": _DRAWER,
    "white_cabinet": _DRAWER,
    "yellow_cabinet": _DRAWER,
    "flat_stove": _KNOB,
    "yellow_stove": _KNOB,
    "microwave": _DOOR,
}
"""Only these kinds may have joints."""


@dataclass(frozen=True)
class StartOrientation:
    """This is how a kind of object is oriented at the start of an episode.

    Attributes:
        upright: The quaternion (w, x, y, z) that stands its model upright.
        yaw_range: The range in radians from which a further rotation about the vertical is drawn.
    """

    upright: Quad
    yaw_range: tuple[float, float]


_NO_ROTATION: Quad = (1, 0, 0, 0)
_UPRIGHT_CAN: Quad = (0, 0, math.sqrt(0.5), math.sqrt(0.5))
_UPRIGHT_BOTTLE: Quad = (0.5, 0.5, 0.5, 0.5)

# The keys of both tables are endings of kinds, so that recoloured variants match too. The first match counts.
_UPRIGHT_ROTATIONS = {
    "alphabet_soup": _UPRIGHT_CAN,
    "tomato_sauce": _UPRIGHT_CAN,
    "blue_ketchup": _UPRIGHT_CAN,
    "yellow_milk": _UPRIGHT_CAN,
    "ketchup": _UPRIGHT_BOTTLE,
    "macaroni_and_cheese": _UPRIGHT_BOTTLE,
    "mayo": _UPRIGHT_BOTTLE,
    "milk": _UPRIGHT_BOTTLE,
    "orange_juice": _UPRIGHT_BOTTLE,
    "salad_dressing": _UPRIGHT_BOTTLE,
}
_YAW_RANGES = {
    "butter": (math.pi, math.pi),
    "chocolate_pudding": (math.pi, math.pi),
    "cream_cheese": (math.pi, math.pi),
    "popcorn": (math.pi, math.pi),
    "book": (1.25 * math.pi, 1.5 * math.pi),
    "mug": (1.5 * math.pi, 1.5 * math.pi),
}


def start_orientation(kind: str, collection: str) -> StartOrientation:
    """Return how an object of this kind, from one of the `COLLECTIONS`, is oriented at the start."""
    for ending, upright in _UPRIGHT_ROTATIONS.items():
        if kind.endswith(ending):
            return StartOrientation(upright, (0.0, 0.0))
    for ending, yaw_range in _YAW_RANGES.items():
        if kind.endswith(ending):
            return StartOrientation(_NO_ROTATION, yaw_range)
    if collection == "turbosquid_objects":
        return StartOrientation(_NO_ROTATION, (math.pi, math.pi))
    return StartOrientation(_NO_ROTATION, (math.pi / 2, math.pi / 2))
