"""A scene as a MuJoCo model."""

import copy
from functools import lru_cache

import mujoco

from capgym.robots import mjcf
from capgym.robots.rig import Rig
from capgym.robots.shapes import box
from capgym.robots.sim.actuation import physics_spec
from capgym.tasks.objects import Thing
from capgym.tasks.scene import TABLE, Scene

TABLE_COLOR = (0.76, 0.69, 0.58)
TABLE_THICKNESS = 0.05
TABLE_HEIGHT = 0.75
TABLE_X, TABLE_Y = (-0.3, 1.0), (-0.7, 0.7)
BASE_MARGIN = 0.3
"""Metres of table around each arm's base."""
FLOOR_COLOR = (0.3, 0.33, 0.38)
WALL_COLOR = (0.55, 0.61, 0.68)
ROOM = 6.0

# Each face gets its own shade, and none is under half as bright as another: perception relies on that
# to tell shading from a change of colour.
LIGHTS = (((-0.35, 0.2, -1.0), 0.42), ((-0.8, -0.6, -0.25), 0.2), ((0.6, 0.7, -0.2), 0.08))
AMBIENT = 0.53


def body_name(thing: Thing) -> str:
    return f"thing/{thing.name}"


def compile_scene(scene: Scene) -> mujoco.MjModel:
    """A model of the caller's own. Start poses are state, so seeds with the same objects compile once."""
    return copy.copy(_compile(scene.rig, tuple(placement.thing for placement in scene.placements.values())))


@lru_cache(maxsize=16)
def _compile(rig: Rig, things: tuple[Thing, ...]) -> mujoco.MjModel:
    spec = physics_spec(rig)
    spec.memory = (4 + len(things)) << 20
    _add_room(spec, rig)
    for thing in things:
        body = spec.worldbody.add_body(name=body_name(thing))
        body.add_freejoint()
        for geom in mjcf.add_shapes(body, thing.shapes, thing.mass):
            geom.friction[0] = thing.friction
    return spec.compile()


def _add_room(spec: mujoco.MjSpec, rig: Rig) -> None:
    xs = [*TABLE_X, *(mount.position[0] + side * BASE_MARGIN for mount in rig.arms for side in (-1, 1))]
    ys = [*TABLE_Y, *(mount.position[1] + side * BASE_MARGIN for mount in rig.arms for side in (-1, 1))]
    x, y, length, width = (
        (max(xs) + min(xs)) / 2,
        (max(ys) + min(ys)) / 2,
        max(xs) - min(xs),
        max(ys) - min(ys),
    )
    table = spec.worldbody.add_body(name=TABLE)
    mjcf.add_shapes(table, [box((x, y, -TABLE_THICKNESS / 2), (length, width, TABLE_THICKNESS), TABLE_COLOR)])

    legs = [
        box(
            (
                x + along * (length / 2 - 0.08),
                y + across * (width / 2 - 0.08),
                -(TABLE_HEIGHT + TABLE_THICKNESS) / 2,
            ),
            (0.06, 0.06, TABLE_HEIGHT - TABLE_THICKNESS),
            (0.2, 0.2, 0.22),
            solid=False,
        )
        for along in (-1, 1)
        for across in (-1, 1)
    ]
    walls = [
        box(
            (dx * ROOM / 2, dy * ROOM / 2, 1.25),
            (0.1 if dx else ROOM, 0.1 if dy else ROOM, 4),
            WALL_COLOR,
            solid=False,
        )
        for dx, dy in ((-1, 0), (1, 0), (0, -1), (0, 1))
    ]
    floor = box((0, 0, -TABLE_HEIGHT - 0.25), (ROOM, ROOM, 0.5), FLOOR_COLOR)
    mjcf.add_shapes(spec.worldbody.add_body(name="room"), [*legs, floor, *walls])

    spec.visual.headlight.active = 0
    for number, (direction, strength) in enumerate(LIGHTS):
        spec.worldbody.add_light(
            type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
            dir=direction,
            diffuse=(strength,) * 3,
            ambient=(0.0 if number else AMBIENT,) * 3,
            specular=(0.0, 0.0, 0.0),
            castshadow=False,
        )
    # Multisampling would blend the depths of an edge's two sides into a point on neither.
    spec.visual.quality.offsamples = 0
    spec.visual.quality.shadowsize = 0
    spec.visual.quality.numquads = 1
    spec.visual.quality.numslices, spec.visual.quality.numstacks = 24, 8
