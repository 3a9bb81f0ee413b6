"""This module adds the surroundings of a tabletop scene to a MuJoCo model: the table, floor, walls and lights.

Only the table's top and the floor collide. The legs and the walls have `solid=False`, and are only drawn. Lengths are
in metres, and `box` takes a centre and the whole sides.

Positions are in the first arm's base frame. A `Rig` describes the arms and the cameras. Its `table_rise` is 0 unless a
robot file, a user's description of their own setup, moves the table up or down.
"""

from dataclasses import dataclass

import mujoco

from capgym.robots import mjcf
from capgym.robots.pose import Triple
from capgym.robots.rig import Rig
from capgym.robots.shapes import Shape, box
from capgym.tasks.scene import TABLE
from capgym.tasks.table import TABLE_THICKNESS, Rectangle, table_boards, table_outline

TABLE_HEIGHT = 0.75
"""The table's top is this many metres above the floor, unless a robot file has raised it."""
LEG_WIDTH = 0.06
LEG_INSET = 0.08
"""The centre of each leg is this many metres in from the table's edges."""
ROOM_WIDTH = 6.0
FLOOR_THICKNESS = 0.5
WALL_HEIGHT = 4.0
WALL_THICKNESS = 0.1

LEG_RGB = (0.2, 0.2, 0.22)
FLOOR_RGB = (0.3, 0.33, 0.38)
WALL_RGB = (0.55, 0.61, 0.68)


@dataclass(frozen=True)
class _Light:
    """This is a white directional light, which shines along `direction`. Its two strengths are from 0 to 1."""

    direction: Triple
    diffuse: float
    ambient: float = 0.0


# These give each face of an object a different shade, and none is under half as bright as another. Perception relies on
# that to tell shading from a change of colour.
_LIGHTS = (
    _Light((-0.35, 0.2, -1.0), diffuse=0.42, ambient=0.53),
    _Light((-0.8, -0.6, -0.25), diffuse=0.2),
    _Light((0.6, 0.7, -0.2), diffuse=0.08),
)


def add_room(spec: mujoco.MjSpec, rig: Rig) -> None:
    """Add the table, with its top at z = `rig.table_rise`, and the room around it."""
    outline = table_outline(rig)
    boards = table_boards(rig, outline)
    table_body = spec.worldbody.add_body(name=TABLE, pos=(0, 0, rig.table_rise))
    mjcf.add_shapes(spec, table_body, boards)

    # The floor stays below the arms, however high the table is.
    table_height = TABLE_HEIGHT + max(rig.table_rise, 0.0)
    floor = box((0, 0, -table_height - FLOOR_THICKNESS / 2), (ROOM_WIDTH, ROOM_WIDTH, FLOOR_THICKNESS), FLOOR_RGB)
    room_body = spec.worldbody.add_body(name="room", pos=(0, 0, rig.table_rise))
    mjcf.add_shapes(spec, room_body, [*_legs(outline, table_height), floor, *_walls(table_height)])

    _add_lights(spec)
    _set_render_quality(spec)


def _legs(outline: Rectangle, table_height: float) -> list[Shape]:
    """Return the table's four legs, in a frame in which its top is z = 0."""
    centre_x, centre_y = outline.centre
    length, width = outline.size
    z = -(table_height + TABLE_THICKNESS) / 2
    size = (LEG_WIDTH, LEG_WIDTH, table_height - TABLE_THICKNESS)
    legs = []
    for x_sign in (-1, 1):
        for y_sign in (-1, 1):
            x = centre_x + x_sign * (length / 2 - LEG_INSET)
            y = centre_y + y_sign * (width / 2 - LEG_INSET)
            legs.append(box((x, y, z), size, LEG_RGB, solid=False))
    return legs


def _walls(table_height: float) -> list[Shape]:
    """Return the room's four walls, in a frame in which the table's top is z = 0."""
    z = WALL_HEIGHT / 2 - table_height
    offsets = (-ROOM_WIDTH / 2, ROOM_WIDTH / 2)
    walls = []
    for x in offsets:
        walls.append(box((x, 0.0, z), (WALL_THICKNESS, ROOM_WIDTH, WALL_HEIGHT), WALL_RGB, solid=False))
    for y in offsets:
        walls.append(box((0.0, y, z), (ROOM_WIDTH, WALL_THICKNESS, WALL_HEIGHT), WALL_RGB, solid=False))
    return walls


def _add_lights(spec: mujoco.MjSpec) -> None:
    """Replace MuJoCo's headlight with fixed lights that make neither shadows nor highlights."""
    spec.visual.headlight.active = 0
    for light in _LIGHTS:
        spec.worldbody.add_light(
            type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
            dir=light.direction,
            diffuse=(light.diffuse, light.diffuse, light.diffuse),
            ambient=(light.ambient, light.ambient, light.ambient),
            specular=(0.0, 0.0, 0.0),
            castshadow=False,
        )


def _set_render_quality(spec: mujoco.MjSpec) -> None:
    """Turn off multisampling and shadows, and draw shapes with few triangles."""
    quality = spec.visual.quality
    # Multisampling would blend the depths of an edge's two sides into a point that lies on neither.
    quality.offsamples = 0
    quality.shadowsize = 0
    quality.numquads = 1
    quality.numslices = 24
    quality.numstacks = 8
