"""This module builds the MuJoCo model of a LIBERO task, by joining the MJCF of its room, its arm and its objects.

The physical parameters are those of the authors' code ("upstream"). The model's world frame is the arm's base, as
everywhere in capgym, so the room is shifted from where upstream has it.
"""

import itertools
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np

from capgym.errors import TaskError
from capgym.robots.mjcf import part_name
from capgym.robots.pose import floats
from capgym.robots.rig import Rig
from capgym.robots.sim.actuation import add_controller
from capgym.robots.sim.scenery.surfaces import Scenery
from capgym.robots.sim.scenery.textures import downscaled_texture
from capgym.tasks.scene import TABLE
from capgym.tasks.suites.libero.assets import (
    MjcfFragment,
    find_element,
    format_numbers,
    read_fragment,
)
from capgym.tasks.suites.libero.panda import panda_fragment
from capgym.tasks.suites.libero.problem import Problem
from capgym.tasks.suites.libero.rooms import TABLE_SIZE, Room, room_of
from capgym.tasks.suites.libero.scene_objects import SceneObject
from capgym.tasks.suites.libero.visuals import Visuals

COLLISION_GROUP = 3
"""Collision geoms move to this group, which is not drawn. Upstream has them in group 0, which capgym would draw."""
SOLVER_MEMORY_BYTES = 32 << 20
"""MuJoCo has this much memory for the contacts and constraints of a step."""
SEPARATE_ARM_BODIES = (
    ("arm0/link0", "arm0/link1"),
    ("arm0/link0", "arm0/link2"),
    ("arm0/link1", "arm0/link3"),
    ("arm0/link2", "arm0/link4"),
    ("arm0/link3", "arm0/link5"),
    ("arm0/link4", "arm0/link6"),
    ("arm0/link6", "gripper/right_gripper"),
)
"""The joints' limits keep the two bodies of each of these pairs from touching."""
TABLE_LEG_INSET = 0.1
"""A table's legs stand this many metres in from its edges."""
TABLE_LEG_RADIUS = 0.025
TABLE_TORSIONAL_FRICTION = 0.005
TABLE_ROLLING_FRICTION = 0.0001


def compile_problem(
    problem: Problem, objects: dict[str, SceneObject], libero_folder: Path, rig: Rig
) -> tuple[mujoco.MjModel, Scenery]:
    """Build a task's model and its scenery. Its fixtures, such as cabinets, are at the origin until they are placed.

    Args:
        problem: The content of the BDDL file, the text that describes the task.
        objects: The objects and fixtures that it declares, by their names.
        libero_folder: The folder of LIBERO's downloaded files.
        rig: The description of the arm, from which its actuators are made.
    """
    mjcf = _scene_mjcf(room_of(problem), objects, libero_folder)
    visuals = Visuals(mjcf)
    model = _compile(mjcf, problem, rig)
    return model, visuals.scenery(model)


def compile_in_detail(
    problem: Problem, objects: dict[str, SceneObject], libero_folder: Path, rig: Rig
) -> mujoco.MjModel:
    """Build the same model with its textures and its whole visual meshes in it. That takes seconds, and 100 MB."""
    mjcf = _scene_mjcf(room_of(problem), objects, libero_folder)
    for texture in mjcf.iterfind("asset/texture"):
        # From MuJoCo 3.3.3 on, a file's own colour space counts, which would darken some floors.
        texture.set("colorspace", "linear")
        file = texture.get("file")
        if file:
            texture.set("file", str(downscaled_texture(Path(file))))
    return _compile(mjcf, problem, rig)


def _compile(mjcf: Element, problem: Problem, rig: Rig) -> mujoco.MjModel:
    """Add the arm's controller to a scene, and compile it."""
    _drop_unused_assets(find_element(mjcf, "asset"), find_element(mjcf, "worldbody"))
    try:
        spec = mujoco.MjSpec.from_string(tostring(mjcf, "unicode"))
        spec.memory = SOLVER_MEMORY_BYTES
        arm_root = spec.body(part_name(0, "link0"))
        # The arm feels no gravity, as if its controller compensated for it exactly.
        for body in [arm_root, *arm_root.find_all("body")]:
            body.gravcomp = 1.0
        add_controller(spec, rig)
        model = spec.compile()
    except ValueError as error:
        cause = " ".join(str(error).split())
        raise TaskError(f"{problem.path}: its scene cannot be built: {cause}") from error
    model.geom_group[:] = np.where(model.geom_group == 0, COLLISION_GROUP, model.geom_group)
    return model


def _scene_mjcf(room: Room, objects: dict[str, SceneObject], libero_folder: Path) -> Element:
    """Return the `<mujoco>` element of the whole scene, which has no actuators yet."""
    root = Element("mujoco")
    # Only the collision geoms, which are still in group 0, count towards the bodies' masses.
    SubElement(root, "compiler", angle="radian", inertiagrouprange="0 0")
    # These are upstream's values. The density (kg/m³) and the viscosity (Pa·s) are those of air, which gives drag.
    SubElement(root, "option", impratio="20", cone="elliptic", density="1.2", viscosity="0.00002")
    visual = SubElement(root, "visual")
    # There are no shadows, and no multisampling, which would blend the depths of an edge's two sides.
    SubElement(visual, "quality", offsamples="0", shadowsize="0")
    # MuJoCo would otherwise note at every step which bounding boxes it has tested, for its viewer to show.
    SubElement(visual, "global", bvactive="false")
    assets = SubElement(root, "asset")
    worldbody = SubElement(root, "worldbody")

    fragments = [_room_fragment(room, libero_folder), panda_fragment(libero_folder, has_pedestal=room.has_pedestal)]
    fragments += [_object_fragment(scene_object) for scene_object in objects.values()]
    for fragment in fragments:
        assets.extend(fragment.assets)
        worldbody.extend(fragment.worldbody)
    # capgym has cameras of its own, and MuJoCo would place these at every step.
    for body in worldbody.iter("body"):
        for camera in body.findall("camera"):
            body.remove(camera)
    contact = SubElement(root, "contact")
    for first, second in separate_bodies(worldbody):
        SubElement(contact, "exclude", body1=first, body2=second)
    return root


def separate_bodies(worldbody: Element) -> list[tuple[str, str]]:
    """Return the names of pairs of bodies that are always close, but that their joints never let touch.

    MuJoCo would test each for contact at every step. They are some of the arm's links, and the drawers of one cabinet.
    """
    pairs = list(SEPARATE_ARM_BODIES)
    for housing in worldbody.iter("body"):
        drawers = [body.attrib["name"] for body in housing.findall("body") if _is_drawer(body)]
        pairs += itertools.combinations(drawers, 2)
    return pairs


def _is_drawer(body: Element) -> bool:
    return body.find("joint[@type='slide']") is not None and "_cabinet_" in body.get("name", "")


def _room_fragment(room: Room, libero_folder: Path) -> MjcfFragment:
    """Return the room as one body, which is shifted so that the arm's base is at the origin."""
    fragment = read_fragment(libero_folder / "assets/scenes" / f"{room.scene_file_stem}.xml")
    assets = Element("asset")
    assets.extend(fragment.assets)
    for name, file in (("texplane", room.floor_texture), ("tex-wall", room.wall_texture)):
        texture = find_element(assets, f"texture[@name='{name}']")
        texture.set("file", str(libero_folder / "assets/textures" / file))
    # Only a room whose table is a box on four legs states a friction.
    if room.table_friction is not None:
        table = find_element(fragment.worldbody, "body[@name='table']")
        _size_table(table, room.surface_height, room.table_friction)
    if room.sunken_table:
        # Upstream draws this table's mesh `gap` metres below its solid top. The mesh is raised by that much, or the
        # depth cameras would see the table lower than the hand and the objects meet it.
        table_mesh = find_element(fragment.worldbody, f".//geom[@mesh='{room.sunken_table.mesh}']")
        table_mesh.set("pos", format_numbers((0, 0, room.sunken_table.gap)))
    for body in fragment.worldbody.iter("body"):
        name = body.get("name", "")
        if name:
            body.set("name", f"room/{name}")

    # The rest of capgym knows all fixed surroundings as the table, so the room's body takes that name.
    worldbody = Element("worldbody")
    room_position = -floats(room.arm_base)
    room_body = SubElement(worldbody, "body", name=TABLE, pos=format_numbers(room_position.tolist()))
    room_body.extend(fragment.worldbody)
    return MjcfFragment(fragment.assets, worldbody)


def _size_table(table: Element, surface_height: float, sliding_friction: float) -> None:
    """Give a table of a box and four legs its size, its height in metres and its friction."""
    half_size = floats(TABLE_SIZE) / 2
    centre_height = surface_height - half_size[2]
    table.set("pos", format_numbers((0, 0, centre_height)))
    friction = (sliding_friction, TABLE_TORSIONAL_FRICTION, TABLE_ROLLING_FRICTION)
    find_element(table, "geom[@name='table_collision']").set("friction", format_numbers(friction))
    for name in ("table_collision", "table_visual"):
        find_element(table, f"geom[@name='{name}']").set("size", format_numbers(half_size.tolist()))
    corners = ((1, 1), (-1, 1), (-1, -1), (1, -1))
    for number, (x_sign, y_sign) in enumerate(corners, 1):
        leg = find_element(table, f"geom[@name='table_leg{number}_visual']")
        x = x_sign * (half_size[0] - TABLE_LEG_INSET)
        y = y_sign * (half_size[1] - TABLE_LEG_INSET)
        leg.set("pos", format_numbers((x, y, -centre_height / 2)))
        leg.set("size", format_numbers((TABLE_LEG_RADIUS, centre_height / 2)))


def _object_fragment(scene_object: SceneObject) -> MjcfFragment:
    """Return an object's body, with a free joint unless it is a fixture."""
    fragment = read_fragment(scene_object.file, prefix=f"{scene_object.name}_")
    # An object's file wraps its body in an outer one, which has only the sites that measure it and is left out.
    root_body = find_element(fragment.worldbody, f"body/body[@name='{scene_object.body_name}']")
    if not scene_object.is_fixture:
        # The damping is upstream's.
        SubElement(root_body, "joint", type="free", damping="0.0005")
    for body in root_body.iter("body"):
        for site in body.findall("site"):
            if site.get("name") == f"{scene_object.name}_burner":
                # Upstream shows this site while the stove is on. capgym draws no sites, so a geom stands in.
                # `CompiledLiberoScene.update_visuals` hides it while the stove is off.
                shape = {key: site.attrib[key] for key in ("type", "pos", "size", "rgba")}
                name = scene_object.glow_geom_name
                SubElement(body, "geom", shape, name=name, group="1", contype="0", conaffinity="0")
            elif site.get("type") == "mesh":
                # This is a transparent copy of the object's mesh. It has no name, so no task can refer to it.
                body.remove(site)
    worldbody = Element("worldbody")
    worldbody.append(root_body)
    return MjcfFragment(fragment.assets, worldbody)


def _drop_unused_assets(assets: Element, worldbody: Element) -> None:
    """Remove the meshes, materials and textures that no geom uses, since MuJoCo would load them all."""
    used: set[tuple[str, str | None]] = set()
    for geom in worldbody.iter("geom"):
        used.add(("mesh", geom.get("mesh")))
        used.add(("material", geom.get("material")))

    def is_used(asset: Element) -> bool:
        return (asset.tag, asset.get("name")) in used

    textures_of_materials = {("texture", asset.get("texture")) for asset in assets if is_used(asset)}
    used.update(textures_of_materials)
    assets[:] = [asset for asset in assets if is_used(asset) or asset.get("type") == "skybox"]
