"""This module takes the textures and the visual meshes out of a LIBERO scene's MJCF, and makes a `Scenery` of them.

MJCF is MuJoCo's XML format. A visual mesh collides with nothing and has no mass, so the physics is the same without it.
Its geom stays as a stand-in, which is a tiny sphere that keeps track of the mesh's pose.
"""

from pathlib import Path
from xml.etree.ElementTree import Element

import mujoco

from capgym.robots.mjcf import part_name
from capgym.robots.pose import Triple
from capgym.robots.sim.scenery.detail import Detail
from capgym.robots.sim.scenery.mesh_files import MeshFile
from capgym.robots.sim.scenery.surfaces import STAND_IN_GROUP, Scenery, Texture
from capgym.robots.sim.scenery.textures import TextureMapping
from capgym.tasks.scene import TABLE
from capgym.tasks.suites.libero.assets import find_element

VISUAL_GROUP = 1
"""LIBERO's files keep the geoms that are drawn in this group."""
OBJECT_DETAIL = Detail(tolerance=5e-4, right_share=0.982, enough_triangles=4000)
"""Policies measure objects, so 99% of their depths must be right. The worst side, which is edge on, may have fewer."""
ROBOT_DETAIL = Detail(tolerance=3e-4)
"""The robot has many small meshes, which add up. Its shading would look blotchy if they were any coarser."""
PEDESTAL_DETAIL = Detail(tolerance=1e-3)
"""The robot's pedestal stands below the table's top, and out of the hand's reach."""
ROOM_DETAIL = Detail(tolerance=0.0)
"""A room's meshes stay whole. Light is worked out at their vertices, and varies across a table or a wall."""
STAND_IN_RADIUS = 1e-6
PEDESTAL = "mount/base"


class Visuals:
    """This removes the textures and the visual meshes from a scene's `<mujoco>` element, and remembers them."""

    def __init__(self, mjcf: Element) -> None:
        assets = find_element(mjcf, "asset")
        self._assets = {(asset.tag, asset.get("name")): asset for asset in assets}
        skybox = find_element(assets, "texture[@type='skybox'][@builtin='gradient']")
        self._sky = (_triple(skybox.attrib["rgb1"]), _triple(skybox.attrib["rgb2"]))
        self._mesh_files: dict[str, MeshFile] = {}
        self._textures: dict[str, Texture] = {}

        details: dict[Element, Detail] = {}
        # The pedestal is inside the robot's base, so it comes later and takes precedence.
        for body, detail in ((TABLE, ROOM_DETAIL), (part_name(0, "base"), ROBOT_DETAIL), (PEDESTAL, PEDESTAL_DETAIL)):
            details |= dict.fromkeys(mjcf.iterfind(f".//body[@name='{body}']//geom"), detail)
        for number, geom in enumerate(mjcf.iterfind(f".//geom[@group='{VISUAL_GROUP}']")):
            name = geom.attrib.setdefault("name", f"visual/{number}")
            texture = self._texture_of(geom)
            if texture:
                self._textures[name] = texture
            if geom.get("type") == "mesh" and geom.get("contype") == geom.get("conaffinity") == "0":
                self._mesh_files[name] = self._mesh_file_of(geom, texture, details.get(geom, OBJECT_DETAIL))
                del geom.attrib["mesh"]
                geom.attrib.update(type="sphere", size=repr(STAND_IN_RADIUS), group=str(STAND_IN_GROUP))

        assets[:] = [asset for asset in assets if asset.tag != "texture"]
        for material in assets.iterfind("material"):
            material.attrib.pop("texture", None)

    def scenery(self, model: mujoco.MjModel) -> Scenery:
        """Return the scenery of the model that has been compiled from what was left."""
        mesh_files = {model.geom(name).id: file for name, file in self._mesh_files.items()}
        textures = {model.geom(name).id: texture for name, texture in self._textures.items()}
        return Scenery(model, mesh_files, textures, self._sky)

    def _texture_of(self, geom: Element) -> Texture | None:
        """Return the texture of a geom's material, if it has one from a file. The defaults are MuJoCo's."""
        material = self._assets.get(("material", geom.get("material")))
        if material is None or "texture" not in material.attrib:
            return None
        texture = self._assets.get(("texture", material.get("texture")))
        if texture is None or "file" not in texture.attrib:
            return None
        repeat_x, repeat_y = map(float, material.get("texrepeat", "1 1").split())
        mapping = TextureMapping(
            is_cube=texture.get("type") != "2d",
            repeat=(repeat_x, repeat_y),
            is_uniform=material.get("texuniform") == "true",
        )
        return Texture(Path(texture.attrib["file"]), mapping)

    def _mesh_file_of(self, geom: Element, texture: Texture | None, detail: Detail) -> MeshFile:
        mesh = self._assets["mesh", geom.get("mesh")]
        scale = _triple(mesh.get("scale", "1 1 1"))
        return MeshFile(Path(mesh.attrib["file"]), scale, detail, texture.mapping if texture else None)


def _triple(text: str) -> Triple:
    x, y, z = map(float, text.split())
    return x, y, z
