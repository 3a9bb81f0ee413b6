"""A LIBERO task: one of a suite, with its official starts, or a user's own BDDL file."""

import copy
import hashlib
import math
import re
import weakref
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import mujoco
import numpy as np
from numpy.random import Generator

from capgym.errors import TaskError
from capgym.robots.pose import Array, Pose, floats
from capgym.robots.rig import FixedCamera, Mount, Rig, Workspace
from capgym.robots.sim.physics import Physics
from capgym.source_files import data_folder
from capgym.tasks.goals import All, Goal
from capgym.tasks.scene import Placement, Scene
from capgym.tasks.scene_model import HIDDEN_GROUP
from capgym.tasks.suites.libero import FIRST_MOMENT, suite_files
from capgym.tasks.suites.libero.bddl import Problem, read_problem
from capgym.tasks.suites.libero.facts import MECHANISMS, MOUNT_HEIGHT, Room
from capgym.tasks.suites.libero.goals import predicate_of
from capgym.tasks.suites.libero.panda import HOME, panda_model
from capgym.tasks.suites.libero.placement_sampler import Placer
from capgym.tasks.suites.libero.scene_model import Item, compile_problem, glow_name, items_of, room_of
from capgym.tasks.suites.libero.starts import SUFFIXES, read_starts
from capgym.tasks.suites.libero.things import Bound, bind
from capgym.tasks.task import DataTask

FIELD_OF_VIEW = math.radians(45)
GENTLE_SECONDS, GENTLE_SPEED, FREE_SECONDS = 0.8, 0.2, 0.7
"""A start has objects in the air, and some inside others, which MuJoCo 3.4 and later throw if left free."""
CHANGED_BY_AN_EPISODE = ("body_pos", "body_quat", "geom_group", "actuator_forcerange")


@dataclass(frozen=True, eq=False)
class _Source:
    """What does not change from seed to seed."""

    problem: Problem
    items: dict[str, Item]
    folder: Path
    rig: Rig
    starts: Array | None

    def __deepcopy__(self, memo: object) -> "_Source":
        return self


class LiberoTask(DataTask):
    success_rule = FIRST_MOMENT

    def __init__(self, bddl: Path, starts: Path | None = None, instruction: str | None = None) -> None:
        problem, folder = read_problem(bddl), suite_files.folder_of("libero")
        items, room = items_of(problem, [folder, data_folder() / "libero-pro"]), room_of(problem)
        self.instruction, self.rig = instruction or problem.language, _rig(room, folder)
        self.version = 2 if room.sunken_table else 1
        self._source = _Source(problem, items, folder, self.rig, read_starts(starts) if starts else None)
        self.starts = None if self._source.starts is None else len(self._source.starts)
        files = [bddl, *filter(None, [starts]), *(item.file for item in items.values())]
        self.digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]

    def build(self, scene: Scene, rng: Generator) -> Goal:
        source = self._source
        if scene.rig.table_rise:
            raise TaskError("A LIBERO task has the official table, which a robot file's limits.table cannot move.")
        if scene.rig.arms != source.rig.arms:
            raise TaskError("A LIBERO task has the official arm, and takes no other.")
        models, bound = _compiled(source)
        scene.compiled = compiled = _CompiledLiberoScene(source, models, bound, scene.seed, rng)
        scene.placements = {each.thing.name: Placement(each.thing, (0.0, 0.0, 0.0), 0.0) for each in bound}
        problem = source.problem
        predicates = [predicate_of(each, problem, source.items, compiled.model, bound) for each in problem.goal]
        return All(*predicates)


def official_task(suite: str, number: int) -> LiberoTask:
    folder, stem = suite_files.folder_of(suite_files.benchmark_of(suite)), suite_files.file_stem(suite, number)
    name = suite_files.upstream_name(suite)
    starts = [folder / "init_files" / name / f"{stem}{suffix}" for suffix in SUFFIXES]
    # Upstream's own evaluation takes the instruction from the file's name, which these two changes make wrong.
    instruction = (
        None if suite.endswith(("-lan", "-task")) else re.sub(r"^[A-Z_]+SCENE\d+_", "", stem).replace("_", " ")
    )
    return LiberoTask(
        folder / "bddl_files" / name / f"{stem}.bddl", next(filter(Path.exists, starts), starts[0]), instruction
    )


def _rig(room: Room, folder: Path) -> Rig:
    view, table = Pose.of(floats(room.camera[0]) - room.base, room.camera[1]), round(room.surface - room.base[2], 3)
    camera = FixedCamera(
        "front", tuple(view.position.tolist()), tuple(view.apply(floats((0, 0, -1))).tolist()), FIELD_OF_VIEW
    )
    arm = panda_model(folder, room.base[2] == MOUNT_HEIGHT)
    return Rig((Mount(arm),), (camera,), Workspace((0.15, -0.6, -0.05), (1.0, 0.6, 1.0), table))


class _Models:
    """Copies of one model. Each takes over 100 MB and longer to make than a reset, so they are reused."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._first, self._spare = model, [model]
        self._changing = {name: getattr(model, name).copy() for name in CHANGED_BY_AN_EPISODE}

    def take(self) -> mujoco.MjModel:
        try:
            model = self._spare.pop()
        except IndexError:
            model = copy.copy(self._first)
        for name, values in self._changing.items():
            getattr(model, name)[:] = values
        return model

    def take_back_after(self, physics: Physics) -> None:
        weakref.finalize(physics, self._spare.append, physics.model)


@lru_cache(maxsize=1)
def _compiled(source: _Source) -> tuple[_Models, list[Bound]]:
    model = compile_problem(source.problem, source.items, source.folder, source.rig)
    return _Models(model), list(bind(source.items, model))


class _CompiledLiberoScene:
    drops_objects = True
    has_stiff_contacts = True
    is_furnished = True

    def __init__(self, source: _Source, models: _Models, bound: list[Bound], seed: int, rng: Generator) -> None:
        self.model = model = models.take()
        self.bindings = {each.thing.name: each.binding for each in bound}
        self._source, self._models, self._rng = source, models, rng
        self._start = None if source.starts is None else source.starts[seed % len(source.starts)]
        if self._start is not None and len(self._start) != 1 + model.nq + model.nv:
            raise TaskError(
                f"{source.problem.path}: its starts are of another scene, with {len(self._start)} numbers each."
            )
        self.joints = floats(HOME if self._start is None else self._start[1:8])
        self._glows = [
            (glow, model.jnt_qposadr[each.joint], MECHANISMS[each.item.entity.kind].opens_at)
            for each in bound
            if each.joint is not None
            and (glow := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, glow_name(each.item))) >= 0
        ]

    def place(self, data: mujoco.MjData) -> None:
        source, model = self._source, self.model
        (placer := Placer(source.problem, source.items, model, data, self._rng)).place_fixtures()
        if self._start is None:
            placer.place_objects()
            return
        data.qpos[:] = self._start[1 : 1 + model.nq]
        for address in model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]:
            data.qpos[address : address + 3] -= room_of(source.problem).base

    def initialize_episode(self, physics: Physics) -> None:
        model, data = physics.model, physics.data
        self._models.take_back_after(physics)
        speeds = data.qvel[9 : 9 + 6 * int((model.jnt_type == mujoco.mjtJoint.mjJNT_FREE).sum())]
        for _ in range(round(GENTLE_SECONDS / model.opt.timestep)):
            mujoco.mj_step(model, data)
            np.clip(speeds, -GENTLE_SPEED, GENTLE_SPEED, out=speeds)
        mujoco.mj_step(model, data, round(FREE_SECONDS / model.opt.timestep))

    def update_visuals(self, model: mujoco.MjModel, positions: Array) -> None:
        for glow, address, on_from in self._glows:
            model.geom_group[glow] = 1 if positions[address] >= on_from else HIDDEN_GROUP
