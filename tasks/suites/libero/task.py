"""This module makes a capgym task from a BDDL file, the text in which the LIBERO benchmark describes a task.

The file is either one of a suite's, which comes with official initial states ("starts"), or a user's own.
"""

import hashlib
import math
import re
from pathlib import Path

from numpy.random import Generator

from capgym.errors import TaskError
from capgym.robots.pose import Pose, floats
from capgym.robots.rig import FixedCamera, Mount, Rig, Workspace
from capgym.source_files import data_folder
from capgym.tasks.goals import All, Goal
from capgym.tasks.scene import Placement, Scene
from capgym.tasks.suites.libero import OFFICIAL_SUCCESS_RULE, suite_files
from capgym.tasks.suites.libero.bddl import read_problem
from capgym.tasks.suites.libero.compiled_scene import CompiledLiberoScene, TaskDefinition
from capgym.tasks.suites.libero.goal_builder import GoalBuilder
from capgym.tasks.suites.libero.panda import panda_model
from capgym.tasks.suites.libero.rooms import Room, room_of
from capgym.tasks.suites.libero.scene_objects import load_objects
from capgym.tasks.suites.libero.starts import START_FILE_SUFFIXES, read_starts
from capgym.tasks.task import DataTask

CAMERA_FIELD_OF_VIEW = math.radians(45)
"""This is the vertical field of view of the main camera."""
# The point between the fingertips must stay between these two corners, in metres in the frame of the arm's base.
WORKSPACE_LOWER_CORNER = (0.15, -0.6, -0.05)
WORKSPACE_UPPER_CORNER = (1.0, 0.6, 1.0)


class LiberoTask(DataTask):
    """This is a task of LIBERO or LIBERO-PRO, with the official robot, room and success rule."""

    success_rule = OFFICIAL_SUCCESS_RULE

    def __init__(self, bddl_file: Path, start_file: Path | None = None, instruction: str | None = None) -> None:
        """Read and check the task's files. Its scene is compiled later, for the first episode.

        Args:
            bddl_file: The task's description.
            start_file: Its official starts. Without them, each start is drawn from the BDDL file's regions.
            instruction: What the agent is asked to do, if that is not the BDDL file's `:language`.
        """
        problem = read_problem(bddl_file)
        libero_folder = suite_files.folder_of("libero")
        objects = load_objects(problem, [libero_folder, data_folder() / "libero-pro"])
        room = room_of(problem)
        self.instruction = instruction or problem.language
        self.rig = _official_rig(room, libero_folder)
        # Some rooms' official files draw the table below its solid top. capgym raises it, which changes the pictures,
        # so those tasks are version 2.
        self.version = 2 if room.sunken_table else 1

        files = [bddl_file]
        starts = None
        # `self.starts` is the number of official starts, and `starts` has the states themselves.
        self.starts = None
        if start_file:
            files.append(start_file)
            starts = read_starts(start_file)
            self.starts = len(starts)
        self._definition = TaskDefinition(problem, objects, libero_folder, self.rig, starts)

        # Copies of these files differ, so an episode's record says which it was played from. The hash leaves out
        # meshes, textures, and the files of the room and the robot.
        files += [scene_object.file for scene_object in objects.values()]
        content = b"".join(file.read_bytes() for file in files)
        self.digest = hashlib.sha256(content).hexdigest()[:16]

    def build(self, scene: Scene, rng: Generator) -> Goal:
        """Give the scene its compiled model and its objects, and return the goal of the BDDL file."""
        definition = self._definition
        # The rig differs from the official one only if the user has asked for another arm or setup.
        if scene.rig.table_rise:
            raise TaskError("A LIBERO task has the official table, which a robot file's limits.table cannot move.")
        if scene.rig.arms != definition.rig.arms:
            raise TaskError("A LIBERO task has the official arm, and takes no other.")
        compiled = CompiledLiberoScene(definition, scene.seed, rng)
        scene.compiled = compiled
        # The compiled scene places the objects itself, so these placements only list them.
        things = [bound.thing for bound in compiled.bound_things]
        scene.placements = {thing.name: Placement(thing, (0.0, 0.0, 0.0), 0.0) for thing in things}
        builder = GoalBuilder(definition.problem, definition.objects, compiled.model, compiled.bound_things)
        predicates = [builder.predicate(statement) for statement in definition.problem.goal]
        return All(*predicates)


def official_task(suite: str, number: int) -> LiberoTask:
    """Load a task of a suite such as "libero-goal" from the cache. Tasks are numbered from 0."""
    folder = suite_files.folder_of(suite_files.benchmark_of(suite))
    stem = suite_files.file_stem(suite, number)
    suite_folder_name = suite_files.upstream_name(suite)
    bddl_file = folder / "bddl_files" / suite_folder_name / f"{stem}.bddl"
    candidates = [folder / "init_files" / suite_folder_name / f"{stem}{suffix}" for suffix in START_FILE_SUFFIXES]
    # If none exists, reading the first reports it as missing.
    start_file = next((file for file in candidates if file.exists()), candidates[0])
    return LiberoTask(bddl_file, start_file, _instruction_from_file_name(suite, stem))


def _instruction_from_file_name(suite: str, stem: str) -> str | None:
    """Return the instruction that the authors' evaluation takes from a file's name, or None where that is wrong."""
    # These suites of LIBERO-PRO change the wording or the goal inside a file, and leave its name as it was.
    if suite.endswith(("-lan", "-task")):
        return None
    without_scene_name = re.sub(r"^[A-Z_]+SCENE\d+_", "", stem)
    return without_scene_name.replace("_", " ")


def _official_rig(room: Room, libero_folder: Path) -> Rig:
    """Return the room's arm, main camera and workspace, in the frame of the arm's base."""
    camera_pose = Pose.of(floats(room.camera_position) - room.arm_base, room.camera_quaternion)
    # A MuJoCo camera looks along its own -z axis, and a `FixedCamera` is given a point to look at.
    point_ahead = camera_pose.apply(floats((0, 0, -1)))
    camera_position = tuple(camera_pose.position.tolist())
    camera = FixedCamera("front", camera_position, tuple(point_ahead.tolist()), CAMERA_FIELD_OF_VIEW)
    table_height = round(room.surface_height - room.arm_base[2], 3)
    workspace = Workspace(WORKSPACE_LOWER_CORNER, WORKSPACE_UPPER_CORNER, table_height)
    arm = panda_model(libero_folder, room.has_pedestal)
    return Rig((Mount(arm),), (camera,), workspace)
