"""A BDDL problem as a MuJoCo model, in the frame of the arm's base."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np

from capgym.errors import TaskError, unknown_name
from capgym.robots.mjcf import part_name
from capgym.robots.pose import floats
from capgym.robots.rig import Rig
from capgym.robots.sim.actuation import add_controller
from capgym.tasks.scene import TABLE
from capgym.tasks.suites.libero.assets import Piece, child, find_kind, known_kinds, lighter_texture, numbers, read_piece
from capgym.tasks.suites.libero.bddl import Entity, Problem
from capgym.tasks.suites.libero.facts import MECHANISMS, MOUNT_HEIGHT, ROOMS, TABLE_SIZE, Room
from capgym.tasks.suites.libero.panda import panda_piece

COLLIDING_GROUP = 3
"""Upstream draws group 1 alone. We draw 0 to 2, so what only collides is moved here."""
ASSET_CACHE = 250 << 20
"""Bytes of meshes and textures that MuJoCo may keep from scene to scene: about those of two."""
LEG_INSET, LEG_RADIUS = 0.1, 0.025


@dataclass(frozen=True)
class Item:
    """An object or fixture, with the measures by which upstream places it."""

    entity: Entity
    file: Path
    collection: str
    is_fixture: bool
    bottom: float
    top: float
    radius: float

    @property
    def body(self) -> str:
        return f"{self.entity.name}_object"


def room_of(problem: Problem) -> Room:
    if problem.domain.kind not in ROOMS:
        problem.refuse(problem.domain.line, unknown_name("problem", problem.domain.kind, ROOMS))
    return ROOMS[problem.domain.kind]


def items_of(problem: Problem, folders: Sequence[Path]) -> dict[str, Item]:
    """In the order of their joints in a start."""
    items, table = {}, room_of(problem).table
    for entity in (*problem.objects, *(each for each in problem.fixtures if each.kind != table)):
        if (found := find_kind(folders, entity.kind)) is None:
            problem.refuse(entity.line, unknown_name("kind of object", entity.kind, known_kinds(folders)))
        piece, is_fixture = read_piece(found[0]), entity in problem.fixtures
        world = piece.world
        if world.find(".//joint") is not None and not (is_fixture and entity.kind in MECHANISMS):
            problem.refuse(
                entity.line, f"{entity.kind} has joints. Only these may, as fixtures: {', '.join(MECHANISMS)}."
            )
        if missing := [name for each in piece.assets if (name := each.get("file")) and not Path(name).exists()]:
            problem.refuse(entity.line, f"{entity.kind} needs the file {missing[0]}, which is not there.")
        bottom, top, side = (
            floats(child(world, f"body/site[@name='{name}_site']").attrib["pos"].split())
            for name in ("bottom", "top", "horizontal_radius")
        )
        items[entity.name] = Item(entity, *found, is_fixture, bottom[2], top[2], side[0])
    return items


def compile_problem(problem: Problem, items: dict[str, Item], folder: Path, rig: Rig) -> mujoco.MjModel:
    """Fixtures are at the origin, until a start places them. `folder` is LIBERO's own."""
    room, root = room_of(problem), Element("mujoco")
    SubElement(root, "compiler", angle="radian", inertiagrouprange="0 0")
    SubElement(root, "option", impratio="20", cone="elliptic", density="1.2", viscosity="0.00002")
    SubElement(SubElement(root, "visual"), "quality", offsamples="0", shadowsize="0")
    assets, world = SubElement(root, "asset"), SubElement(root, "worldbody")
    for piece in (
        _room(room, folder),
        panda_piece(folder, mounted=room.base[2] == MOUNT_HEIGHT),
        *map(_item, items.values()),
    ):
        assets.extend(piece.assets)
        world.extend(piece.world)
    _drop_unused(assets, world)
    for texture in assets.iter("texture"):
        # From MuJoCo 3.3.3 a file's own colour space counts, which darkens some floors.
        texture.set("colorspace", "linear")
        if file := texture.get("file"):
            texture.set("file", str(lighter_texture(Path(file))))
    cache = mujoco.mj_getCache()
    mujoco.mj_setCacheCapacity(cache, min(mujoco.mj_getCacheCapacity(cache), ASSET_CACHE))
    try:
        spec = mujoco.MjSpec.from_string(tostring(root, "unicode"))
        spec.memory = 32 << 20
        for body in [base := spec.body(part_name(0, "link0")), *base.find_all("body")]:
            body.gravcomp = 1.0
        add_controller(spec, rig)
        model = spec.compile()
    except ValueError as error:
        raise TaskError(f"{problem.path}: its scene cannot be built: {' '.join(str(error).split())}") from error
    model.geom_group[:] = np.where(model.geom_group == 0, COLLIDING_GROUP, model.geom_group)
    return model


def _room(room: Room, folder: Path) -> Piece:
    piece, assets = read_piece(folder / "assets/scenes" / f"{room.scene}.xml"), Element("asset")
    assets.extend(piece.assets)
    for name, file in (("texplane", room.floor_texture), ("tex-wall", room.wall_texture)):
        child(assets, f"texture[@name='{name}']").set("file", str(folder / "assets/textures" / file))
    if room.table_friction is not None:
        table, half = child(piece.world, "body[@name='table']"), floats(TABLE_SIZE) / 2
        table.set("pos", numbers((0, 0, height := room.surface - half[2])))
        child(table, "geom[@name='table_collision']").set("friction", numbers((room.table_friction, 0.005, 0.0001)))
        for name in ("collision", "visual"):
            child(table, f"geom[@name='table_{name}']").set("size", numbers(half.tolist()))
        for number, (x, y) in enumerate(((1, 1), (-1, 1), (-1, -1), (1, -1)), 1):
            leg = child(table, f"geom[@name='table_leg{number}_visual']")
            leg.set("pos", numbers((x * (half[0] - LEG_INSET), y * (half[1] - LEG_INSET), -height / 2)))
            leg.set("size", numbers((LEG_RADIUS, height / 2)))
    if room.sunken_table:
        # Otherwise the depth cameras would see the table lower than the hand and the objects meet it.
        mesh, gap = room.sunken_table
        child(piece.world, f".//geom[@mesh='{mesh}']").set("pos", numbers((0, 0, gap)))
    for body in piece.world.iter("body"):
        if name := body.get("name", ""):
            body.set("name", f"room/{name}")
    world = Element("worldbody")
    SubElement(world, "body", name=TABLE, pos=numbers((-floats(room.base)).tolist())).extend(piece.world)
    return Piece(piece.assets, world)


def _item(item: Item) -> Piece:
    piece, world = read_piece(item.file, f"{item.entity.name}_"), Element("worldbody")
    world.append(body := child(piece.world, f"body/body[@name='{item.body}']"))
    if not item.is_fixture:
        SubElement(body, "joint", type="free", damping="0.0005")
    for holder in body.iter("body"):
        for site in holder.findall("site"):
            if site.get("name") == f"{item.entity.name}_burner":
                # Upstream shows this site while the stove is on. We draw no sites.
                shape = {key: site.attrib[key] for key in ("type", "pos", "size", "rgba")}
                SubElement(holder, "geom", shape, name=glow_name(item), group="1", contype="0", conaffinity="0")
            elif site.get("type") == "mesh":
                holder.remove(site)
    return Piece(piece.assets, world)


def glow_name(item: Item) -> str:
    return f"{item.entity.name}/glow"


def _drop_unused(assets: Element, world: Element) -> None:
    used = {(key, geom.get(key)) for geom in world.iter("geom") for key in ("mesh", "material")}
    used |= {("texture", each.get("texture")) for each in assets if (each.tag, each.get("name")) in used}
    assets[:] = [each for each in assets if (each.tag, each.get("name")) in used or each.get("type") == "skybox"]
