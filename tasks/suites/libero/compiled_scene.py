"""This module gives each episode of a LIBERO task its MuJoCo model, and puts that model in its initial state.

Most capgym tasks have their model built for them. A LIBERO task brings its own, as a `CompiledScene`. The model is
compiled once for a task, and each episode gets a copy. That is small, since the meshes and textures that are only drawn
are in a `Scenery`, which the episodes share.

The initial state is one of the "official starts" that LIBERO's authors have saved, or is drawn at random if the task
has none. A fixture is an object that is fixed in place, such as a cabinet. A `Thing` is capgym's description of an
object, or of one moving part of a fixture.
"""

import copy
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import mujoco
import numpy as np
from numpy.random import Generator

from capgym.errors import TaskError
from capgym.robots.pose import Array, floats
from capgym.robots.rig import Rig
from capgym.robots.sim.physics import Physics
from capgym.robots.sim.scenery.surfaces import Scenery
from capgym.tasks.scene_model import HIDDEN_GROUP
from capgym.tasks.suites.libero.object_kinds import MECHANISMS
from capgym.tasks.suites.libero.panda import HOME_JOINTS
from capgym.tasks.suites.libero.placement_sampler import LiberoPlacementSampler
from capgym.tasks.suites.libero.problem import Problem
from capgym.tasks.suites.libero.rooms import room_of
from capgym.tasks.suites.libero.scene_model import compile_in_detail, compile_problem
from capgym.tasks.suites.libero.scene_objects import SceneObject
from capgym.tasks.suites.libero.things import BoundThing, bind_things
from capgym.tasks.suites.libero.visuals import VISUAL_GROUP

SLOW_SETTLING_SECONDS = 0.8
"""Objects are kept slow for this long at first.

They start in the air, and some overlap others. MuJoCo 3.4 and later would throw those apart if they were left free.
"""
SLOW_SETTLING_SPEED = 0.2
"""While the objects are kept slow, each component of their velocities is held under this, in m/s or rad/s."""
FREE_SETTLING_SECONDS = 0.7
"""After that, the objects settle freely for this long."""

ARM_JOINT_COUNT = 7
ROBOT_DOF_COUNT = 9
"""The arm's joints and the two fingers come first in `qvel`. The loose objects follow, and then the fixtures."""
FREE_JOINT_DOF_COUNT = 6
KEPT_SCENES = 16
"""The compiled scenes of this many tasks are kept. Each takes a few megabytes."""


@dataclass(frozen=True, eq=False)
class TaskDefinition:
    """This is all of a LIBERO task that does not change from seed to seed.

    Attributes:
        problem: The content of its BDDL file, the text that describes the task.
        objects: Its objects and fixtures, by their names in that file.
        libero_folder: The folder of LIBERO's files, which has the rooms and the robot.
        rig: The arm, the camera and the workspace.
        starts: Its official initial states, or None if they are to be drawn. A row is the time, `qpos` and `qvel`.
    """

    problem: Problem
    objects: dict[str, SceneObject]
    libero_folder: Path
    rig: Rig
    starts: Array | None

    def __deepcopy__(self, memo: object) -> "TaskDefinition":
        """Return this same object, so that a copy of a task shares its compiled model."""
        return self


@lru_cache(maxsize=KEPT_SCENES)
def _compile(definition: TaskDefinition) -> tuple[mujoco.MjModel, Scenery, list[BoundThing]]:
    """Compile a task's scene, which callers must not change."""
    model, scenery = compile_problem(definition.problem, definition.objects, definition.libero_folder, definition.rig)
    return model, scenery, bind_things(definition.objects, model)


@dataclass(frozen=True)
class _BurnerGlow:
    """This is the geom that is shown while a stove's knob is at `on_angle` radians or more."""

    geom_id: int
    knob_qpos_address: int
    on_angle: float


class CompiledLiberoScene:
    """This is the scene of one episode, in the form that `capgym.tasks.compiled_scene.CompiledScene` describes.

    Attributes:
        model: A model that no other episode is using.
        scenery: The meshes and textures that are only drawn.
        bound_things: The scene's objects and their moving parts, as capgym's Things.
        bindings: The bodies of each Thing in the model, by the Thing's name.
        joints: The arm's joint angles at the start, in radians.
    """

    drops_objects = True
    has_stiff_contacts = True
    is_furnished = True

    def __init__(self, definition: TaskDefinition, seed: int, rng: Generator) -> None:
        """Prepare an episode. The `seed` selects an official start, and `rng` draws whatever that start leaves open."""
        self._definition = definition
        self._rng = rng
        shared_model, self.scenery, self.bound_things = _compile(definition)
        self.model = copy.copy(shared_model)
        self.bindings = {bound.thing.name: bound.binding for bound in self.bound_things}
        self._start_qpos = self._official_qpos(seed)
        if self._start_qpos is None:
            self.joints = floats(HOME_JOINTS)
        else:
            self.joints = floats(self._start_qpos[:ARM_JOINT_COUNT])
        self._glows = self._find_glows()

    def place(self, data: mujoco.MjData) -> None:
        """Put the fixtures and the objects where they start. The fixtures are drawn, since no start has their poses."""
        model = self.model
        problem = self._definition.problem
        sampler = LiberoPlacementSampler(problem, self._definition.objects, model, data, self._rng)
        sampler.place_fixtures()
        if self._start_qpos is None:
            sampler.place_objects()
            return
        data.qpos[:] = self._start_qpos
        # An official start is in the room's frame, and the model is in the frame of the arm's base.
        for address in model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]:
            data.qpos[address : address + 3] -= room_of(problem).arm_base

    def initialize_episode(self, physics: Physics) -> None:
        """Let the objects fall into place, slowly at first."""
        model = physics.model
        data = physics.data
        object_count = int((model.jnt_type == mujoco.mjtJoint.mjJNT_FREE).sum())
        # This is a view, so clipping it changes the simulation's velocities.
        object_velocities = data.qvel[ROBOT_DOF_COUNT : ROBOT_DOF_COUNT + FREE_JOINT_DOF_COUNT * object_count]
        for _ in range(round(SLOW_SETTLING_SECONDS / model.opt.timestep)):
            mujoco.mj_step(model, data)
            np.clip(object_velocities, -SLOW_SETTLING_SPEED, SLOW_SETTLING_SPEED, out=object_velocities)
        mujoco.mj_step(model, data, round(FREE_SETTLING_SECONDS / model.opt.timestep))

    def detailed_model(self) -> mujoco.MjModel:
        """Return a new model that holds the textures and the whole meshes, with the fixtures where they are here."""
        definition = self._definition
        model = compile_in_detail(definition.problem, definition.objects, definition.libero_folder, definition.rig)
        model.body_pos[:] = self.model.body_pos
        model.body_quat[:] = self.model.body_quat
        return model

    def update_visuals(self, model: mujoco.MjModel, positions: Array) -> None:
        """Show the glow of each stove that is on, and hide the others. `positions` is the scene's `qpos`."""
        for glow in self._glows:
            if positions[glow.knob_qpos_address] >= glow.on_angle:
                model.geom_group[glow.geom_id] = VISUAL_GROUP
            else:
                model.geom_group[glow.geom_id] = HIDDEN_GROUP

    def _official_qpos(self, seed: int) -> Array | None:
        """Return the `qpos` of the seed's official start, or None if there are none. Its velocities are not used."""
        starts = self._definition.starts
        if starts is None:
            return None
        start: Array = starts[seed % len(starts)]
        if len(start) != 1 + self.model.nq + self.model.nv:
            path = self._definition.problem.path
            raise TaskError(f"{path}: its starts are of another scene, with {len(start)} numbers each.")
        return start[1 : 1 + self.model.nq]

    def _find_glows(self) -> list[_BurnerGlow]:
        """Return the glow of each stove. No other fixture has a geom of the name that is looked for."""
        glows = []
        for bound in self.bound_things:
            if bound.joint_id is None:
                continue
            fixture = bound.scene_object
            geom_id = mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_GEOM, fixture.glow_geom_name)
            if geom_id >= 0:
                knob_qpos_address = self.model.jnt_qposadr[bound.joint_id]
                glows.append(_BurnerGlow(geom_id, knob_qpos_address, MECHANISMS[fixture.kind].opens_at))
        return glows
