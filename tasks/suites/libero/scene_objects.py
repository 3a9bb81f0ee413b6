"""This module finds the model of each object that a LIBERO task declares, and reads the measures for placing it.

A task is described by a BDDL file, whose content is a `Problem`. A region of an object is a named place on it, such as
the inside of a drawer, which a MuJoCo site marks. A fixture is an object that is fixed in place, such as a cabinet.
Only fixtures may have joints.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from capgym.errors import unknown_name
from capgym.robots.pose import Array, floats
from capgym.tasks.suites.libero.assets import MjcfFragment, find_element, read_fragment
from capgym.tasks.suites.libero.object_kinds import COLLECTIONS, MECHANISMS
from capgym.tasks.suites.libero.problem import Declaration, Problem, Statement
from capgym.tasks.suites.libero.rooms import room_of


@dataclass(frozen=True, kw_only=True)
class SceneObject:
    """This is an object or a fixture of a task. Its measures come from three marker sites in its MJCF file.

    Attributes:
        name: Its name in the BDDL file, such as "plate_1".
        kind: The name of its model, such as "plate".
        line: The line of the BDDL file that declares it.
        file: Its MJCF file.
        collection: The folder of models in which that file lies.
        bottom: The height of its bottom above its origin, in metres. This is usually negative.
        top: The height of its top above its origin, in metres.
        radius: Its horizontal radius, in metres.
    """

    name: str
    kind: str
    line: int
    file: Path
    collection: str
    is_fixture: bool
    bottom: float
    top: float
    radius: float

    @property
    def body_name(self) -> str:
        """Return the name of its root body in the scene's model."""
        return f"{self.name}_object"

    @property
    def glow_geom_name(self) -> str:
        """Return the name of the geom that is shown while it is on. Only a stove has such a geom."""
        return f"{self.name}/glow"


def load_objects(problem: Problem, benchmark_folders: Sequence[Path]) -> dict[str, SceneObject]:
    """Return a task's objects and fixtures by name, in the order of their joints in the authors' saved states.

    The table is left out, since it is part of the room. Models are looked for in each of the folders in turn.
    """
    table_kind = room_of(problem).table_kind
    fixtures = [fixture for fixture in problem.fixtures if fixture.kind != table_kind]
    objects = {}
    for declaration in (*problem.objects, *fixtures):
        objects[declaration.name] = _load_object(problem, declaration, benchmark_folders)
    return objects


def _load_object(problem: Problem, declaration: Declaration, benchmark_folders: Sequence[Path]) -> SceneObject:
    """Read one object's model, and refuse it if it is unknown, incomplete or wrongly jointed."""
    kind = declaration.kind
    line = declaration.line
    location = _find_model(benchmark_folders, kind)
    if location is None:
        problem.refuse(line, unknown_name("kind of object", kind, _known_kinds(benchmark_folders)))
    file, collection = location
    fragment = read_fragment(file)
    is_fixture = declaration in problem.fixtures
    has_joints = fragment.worldbody.find(".//joint") is not None
    if has_joints and not (is_fixture and kind in MECHANISMS):
        problem.refuse(line, f"{kind} has joints. Only these may, as fixtures: {', '.join(MECHANISMS)}.")
    for asset in fragment.assets:
        asset_file = asset.get("file")
        if asset_file and not Path(asset_file).exists():
            problem.refuse(line, f"{kind} needs the file {asset_file}, which is not there.")
    return SceneObject(
        name=declaration.name,
        kind=kind,
        line=line,
        file=file,
        collection=collection,
        is_fixture=is_fixture,
        bottom=_site_position(fragment, "bottom_site")[2],
        top=_site_position(fragment, "top_site")[2],
        radius=_site_position(fragment, "horizontal_radius_site")[0],
    )


def _site_position(fragment: MjcfFragment, name: str) -> Array:
    site = find_element(fragment.worldbody, f"body/site[@name='{name}']")
    return floats(site.attrib["pos"].split())


def _find_model(benchmark_folders: Sequence[Path], kind: str) -> tuple[Path, str] | None:
    """Return the MJCF file of a kind of object and the name of its collection, or None if there is no such kind."""
    for benchmark_folder in benchmark_folders:
        for collection in COLLECTIONS:
            folder = benchmark_folder / "assets" / collection
            for file in (folder / kind / f"{kind}.xml", folder / f"{kind}.xml"):
                if file.is_file():
                    return file, collection
    return None


def _known_kinds(benchmark_folders: Sequence[Path]) -> list[str]:
    """Return every kind of object that has a model, in alphabetical order."""
    stems: set[str] = set()
    for benchmark_folder in benchmark_folders:
        for collection in COLLECTIONS:
            folder = benchmark_folder / "assets" / collection
            stems.update(file.stem for file in folder.rglob("*.xml"))
    return sorted(stem for stem in stems if _find_model(benchmark_folders, stem))


def region_site_id(problem: Problem, model: mujoco.MjModel, region_name: str, line: int) -> int:
    """Return the id of the site that marks a region of an object. If there is none, the error names `line`."""
    site_id = int(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, region_name))
    if site_id < 0:
        problem.refuse(line, f"{problem.regions[region_name].target} has no site for the region {region_name}.")
    return site_id


def joints_named_by(
    statement: Statement, problem: Problem, objects: dict[str, SceneObject], model: mujoco.MjModel
) -> tuple[SceneObject, list[int]]:
    """Return the fixture that a statement such as (Open NAME) is about, and the ids of the joints that it means.

    The name of a fixture means all its joints. The name of a region, such as a cabinet's top drawer, means the joint
    that moves that region.
    """
    name = statement.names[0]
    region = problem.regions.get(name)
    fixture = objects.get(region.target if region else name)
    joint_ids: list[int] = []
    if fixture and fixture.kind in MECHANISMS:
        if region:
            site_id = region_site_id(problem, model, name, statement.line)
            is_meant = model.jnt_bodyid == model.site_bodyid[site_id]
        else:
            is_meant = model.body_rootid[model.jnt_bodyid] == model.body(fixture.body_name).id
        joint_ids = np.flatnonzero(is_meant).tolist()
    if not fixture or not joint_ids:
        problem.refuse(statement.line, f"{name} has no joint to open, shut or turn.")
    return fixture, joint_ids
