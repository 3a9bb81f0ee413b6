"""What upstream keeps in code and not in its files: the rooms' measures, and the kinds of object."""

import math
from dataclasses import dataclass

from capgym.robots.pose import Quad, Triple

_STEEP: Quad = (0.6380177736282349, 0.3048497438430786, 0.30484986305236816, 0.6380177736282349)
_SHALLOW: Quad = (0.6182166934013367, 0.3432307541370392, 0.3432314395904541, 0.6182177066802979)
PANDA_FILES = ("robots/panda/robot.xml", "grippers/panda_gripper.xml", "mounts/rethink_mount.xml")
TABLE_SIZE: Triple = (1.0, 1.2, 0.05)
MOUNT_HEIGHT = 0.912
ZONE_HALF_HEIGHT = 0.007


@dataclass(frozen=True)
class Room:
    """Positions are in upstream's world frame."""

    scene: str
    table: str
    """The kind that a BDDL file gives its table."""
    base: Triple
    """Of the arm. It stands on a mount where that is at MOUNT_HEIGHT."""
    origin: Triple
    """Of the regions."""
    surface: float
    fixture_drop: float
    """Below the origin, where a fixture's bottom site goes."""
    zone_height: float
    """Of the regions' sites."""
    camera: tuple[Triple, Quad]
    floor_texture: str = "light-gray-floor-tile.png"
    wall_texture: str = "light-gray-plaster.png"
    table_friction: float | None = None
    """For a table that is made to measure."""
    keeps_inside: bool = False
    """Whether an object's whole radius, and not only its centre, is to lie in its region."""
    sunken_table: tuple[str, float] | None = None
    """The mesh of a table that upstream draws below its solid top, and by how many metres."""


ROOMS = {
    "libero_tabletop_manipulation": Room(
        "libero_tabletop_base_style", "table", (-0.66, 0, MOUNT_HEIGHT), (0, 0, 0.9), 0.9, 0.04, 0.895,
        ((0.6586131746834771, 0, 1.6103500240372424), _STEEP), table_friction=0.6, keeps_inside=True,
    ),
    "libero_kitchen_tabletop_manipulation": Room(
        "libero_kitchen_tabletop_base_style", "kitchen_table", (-0.66, 0, MOUNT_HEIGHT), (0, 0, 0.9), 0.9, 0.04, 0.875,
        ((0.6586131746834771, 0, 1.6103500240372424), _STEEP),
        "gray_ceramic_tile.png", "yellow_linen_wall_texture.png", 1.0,
    ),
    "libero_floor_manipulation": Room(
        "libero_floor_base_style", "floor", (-0.6, 0, 0), (0, 0, -0.035), 0.0, 0.025, 0.02,
        ((0.8965773716836134, 5.216182733499864e-07, 0.65), _SHALLOW), keeps_inside=True,
    ),
    "libero_living_room_tabletop_manipulation": Room(
        "libero_living_room_tabletop_base_style", "living_room_table", (-0.51, 0, 0.42), (0, 0, 0.41),
        0.43676, 0.014, 0.41, ((0.6065773716836134, 0, 0.96), _SHALLOW), "seamless_wood_planks_floor.png",
        sunken_table=("living_room_table_vis", 0.0119),
    ),
    "libero_study_tabletop_manipulation": Room(
        "libero_study_base_style", "study_table", (-0.75, 0, MOUNT_HEIGHT), (-0.2, 0, 0.867), 0.88513, 0.04, 0.867,
        ((0.4586131746834771, 0, 1.6103500240372424), _STEEP), sunken_table=("desk_vis", 0.0047),
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Mechanism:
    """A joint counts as open, or on, past `opens_at`, and as shut past `shuts_at` the other way."""

    opens_at: float
    shuts_at: float
    open_range: tuple[float, float]
    shut_range: tuple[float, float]
    """What a start draws it from."""


_DRAWER = Mechanism(-0.14, 0.0, (-0.16, -0.14), (0.0, 0.005))
_KNOB = Mechanism(0.5, 0.0, (0.5, 2.1), (-0.005, 0.0))
MECHANISMS = {
    **dict.fromkeys(("wooden_cabinet", "white_cabinet", "yellow_cabinet"), _DRAWER),
    **dict.fromkeys(("flat_stove", "yellow_stove"), _KNOB),
    "microwave": Mechanism(-1.3, -0.005, (-2.094, -1.3), (-0.005, 0.0)),
}
FOLDERS = ("stable_hope_objects", "stable_scanned_objects", "turbosquid_objects", "articulated_objects")

_HALF = math.sqrt(0.5)
_CAN: Quad = (0, 0, _HALF, _HALF)
_BOTTLE: Quad = (0.5, 0.5, 0.5, 0.5)
_STANDING = {
    **dict.fromkeys(("alphabet_soup", "tomato_sauce", "blue_ketchup", "yellow_milk"), _CAN),
    **dict.fromkeys(("ketchup", "macaroni_and_cheese", "mayo", "milk", "orange_juice", "salad_dressing"), _BOTTLE),
}
_YAWS = {
    **dict.fromkeys(("butter", "chocolate_pudding", "cream_cheese", "popcorn"), (math.pi, math.pi)),
    "book": (1.25 * math.pi, 1.5 * math.pi),
    "mug": (1.5 * math.pi, 1.5 * math.pi),
}


def resting_turn(kind: str, folder: str) -> tuple[Quad, tuple[float, float]]:
    """How a kind of object is stood in a start: a rotation, and then a range of turns about z."""
    if name := next((name for name in _STANDING if kind.endswith(name)), None):
        return _STANDING[name], (0.0, 0.0)
    usual = math.pi if folder == "turbosquid_objects" else math.pi / 2
    return (1, 0, 0, 0), next((yaws for name, yaws in _YAWS.items() if kind.endswith(name)), (usual, usual))
