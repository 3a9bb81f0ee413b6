"""This module holds the measures of LIBERO's five rooms, which the authors keep in their code and not in their files.

Lengths are in metres. Positions are in the world frame of the authors' code ("upstream"), where the floor is at z = 0.
A BDDL file is the text in which the LIBERO benchmark describes a task. It names the room, and gives regions of the
table, which are rectangles in which objects start or have to end.
"""

from dataclasses import dataclass

from capgym.errors import unknown_name
from capgym.robots.pose import Quad, Triple
from capgym.tasks.suites.libero.problem import Problem

TABLE_SIZE: Triple = (1.0, 1.2, 0.05)
"""These are the sides of the top of a table that is built from a box and four legs."""
PEDESTAL_HEIGHT = 0.912
"""The arm's base is at this height when it stands on its pedestal."""
REGION_HALF_HEIGHT = 0.007
"""A region of the table is a thin box, and this is half its height."""

_STEEP_VIEW: Quad = (0.6380177736282349, 0.3048497438430786, 0.30484986305236816, 0.6380177736282349)
_SHALLOW_VIEW: Quad = (0.6182166934013367, 0.3432307541370392, 0.3432314395904541, 0.6182177066802979)


@dataclass(frozen=True)
class SunkenTable:
    """This is a table that upstream draws too low. Its visual `mesh` is `gap` metres below its solid top."""

    mesh: str
    gap: float


@dataclass(frozen=True, kw_only=True)
class Room:
    """This is one of the rooms in which a task can take place.

    Attributes:
        scene_file_stem: The name of its MJCF file, without the suffix.
        table_kind: The kind of fixture that stands for its table in a BDDL file.
        arm_base: The position of the arm's base.
        region_origin: The point from which a BDDL file measures the regions of the table.
        surface_height: The height of the surface on which the objects rest.
        fixture_depth: How far below the region origin a fixture, such as a cabinet, is put. This is measured to the
            site that marks the bottom in the fixture's MJCF file.
        region_height: The height of the centre of a region of the table.
        camera_position: The position of the main camera.
        camera_quaternion: Its orientation as (w, x, y, z). It looks along its own -z axis.
        table_friction: The sliding friction of a table that is built to `TABLE_SIZE`, or None for any other table.
        keeps_radius_in_region: Whether an object's whole radius, and not only its centre, must start in its region.
        sunken_table: The table's mesh, if it has to be raised to the solid top.
    """

    scene_file_stem: str
    table_kind: str
    arm_base: Triple
    region_origin: Triple
    surface_height: float
    fixture_depth: float
    region_height: float
    camera_position: Triple
    camera_quaternion: Quad
    floor_texture: str = "light-gray-floor-tile.png"
    wall_texture: str = "light-gray-plaster.png"
    table_friction: float | None = None
    keeps_radius_in_region: bool = False
    sunken_table: SunkenTable | None = None

    @property
    def has_pedestal(self) -> bool:
        """Return whether the arm stands on its pedestal in this room."""
        return self.arm_base[2] == PEDESTAL_HEIGHT


ROOMS = {
    "libero_tabletop_manipulation": Room(
        scene_file_stem="libero_tabletop_base_style",
        table_kind="table",
        arm_base=(-0.66, 0, PEDESTAL_HEIGHT),
        region_origin=(0, 0, 0.9),
        surface_height=0.9,
        fixture_depth=0.04,
        region_height=0.895,
        camera_position=(0.6586131746834771, 0, 1.6103500240372424),
        camera_quaternion=_STEEP_VIEW,
        table_friction=0.6,
        keeps_radius_in_region=True,
    ),
    "libero_kitchen_tabletop_manipulation": Room(
        scene_file_stem="libero_kitchen_tabletop_base_style",
        table_kind="kitchen_table",
        arm_base=(-0.66, 0, PEDESTAL_HEIGHT),
        region_origin=(0, 0, 0.9),
        surface_height=0.9,
        fixture_depth=0.04,
        region_height=0.875,
        camera_position=(0.6586131746834771, 0, 1.6103500240372424),
        camera_quaternion=_STEEP_VIEW,
        floor_texture="gray_ceramic_tile.png",
        wall_texture="yellow_linen_wall_texture.png",
        table_friction=1.0,
    ),
    "libero_floor_manipulation": Room(
        scene_file_stem="libero_floor_base_style",
        table_kind="floor",
        arm_base=(-0.6, 0, 0),
        region_origin=(0, 0, -0.035),
        surface_height=0.0,
        fixture_depth=0.025,
        region_height=0.02,
        camera_position=(0.8965773716836134, 5.216182733499864e-07, 0.65),
        camera_quaternion=_SHALLOW_VIEW,
        keeps_radius_in_region=True,
    ),
    "libero_living_room_tabletop_manipulation": Room(
        scene_file_stem="libero_living_room_tabletop_base_style",
        table_kind="living_room_table",
        arm_base=(-0.51, 0, 0.42),
        region_origin=(0, 0, 0.41),
        surface_height=0.43676,
        fixture_depth=0.014,
        region_height=0.41,
        camera_position=(0.6065773716836134, 0, 0.96),
        camera_quaternion=_SHALLOW_VIEW,
        floor_texture="seamless_wood_planks_floor.png",
        sunken_table=SunkenTable(mesh="living_room_table_vis", gap=0.0119),
    ),
    "libero_study_tabletop_manipulation": Room(
        scene_file_stem="libero_study_base_style",
        table_kind="study_table",
        arm_base=(-0.75, 0, PEDESTAL_HEIGHT),
        region_origin=(-0.2, 0, 0.867),
        surface_height=0.88513,
        fixture_depth=0.04,
        region_height=0.867,
        camera_position=(0.4586131746834771, 0, 1.6103500240372424),
        camera_quaternion=_STEEP_VIEW,
        sunken_table=SunkenTable(mesh="desk_vis", gap=0.0047),
    ),
}
"""These are the rooms, by the name that a BDDL file gives in `(problem NAME)`."""


def room_of(problem: Problem) -> Room:
    """Return the room that a BDDL file names, or raise an error if there is no such room."""
    room_name = problem.header.kind
    if room_name not in ROOMS:
        problem.refuse(problem.header.line, unknown_name("problem", room_name, ROOMS))
    return ROOMS[room_name]
