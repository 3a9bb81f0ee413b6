"""This script compares capgym's LIBERO scenes with those of the authors' code ("upstream"), run on MuJoCo 3.3.0.

It compares the physical parameters, the verdicts of the goal's predicates in random states, where the objects settle
from the official starts, and the main camera's picture. `upstream.py` computes upstream's side, in an environment of
its own. Run `make libero-data` first. The exit status is 1 if the two differ in more than MuJoCo's version explains.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import mujoco
import numpy as np
from data import DATA_FOLDER, run_upstream
from physical import physical_parameters

from capgym.robots.sim.cameras import CameraSettings
from capgym.robots.sim.renderers import choose_renderer
from capgym.tasks.loader import load_task
from capgym.tasks.suites.libero import suite_files
from capgym.tasks.suites.libero.placement_sampler import LiberoPlacementSampler
from capgym.tasks.suites.libero.rooms import room_of
from capgym.tasks.world import World

PARAMETER_TOLERANCE = 1e-4
"""Two physical parameters agree if they differ by less than this, in their own unit."""
SETTLING_TOLERANCE = 0.005
"""A start is listed if an object settles more than this many metres from where it does upstream."""
MAX_PIXEL_ERROR = 5.0
"""A picture may differ from upstream's by this many levels of 255, on average."""
IMAGE_SIZE = 256
BATCH_SIZE = 5
"""Upstream is slow to import, so one process of it examines this many tasks."""
MIRRORED_FINGER_ADDRESS = 8
"""The finger joint at this index of `qpos` counts outwards here, and inwards upstream."""


@dataclass
class Verdict:
    """This is how both sides judge one state.

    Attributes:
        capgym: Whether each predicate of the goal holds here.
        upstream: Whether each holds upstream.
        has_same_contacts: Whether the two versions of MuJoCo found the same contacts to judge by.
    """

    capgym: list[bool]
    upstream: list[bool]
    has_same_contacts: bool


@dataclass
class TaskComparison:
    """This is how one task compares with upstream's.

    Attributes:
        differing_bodies: The bodies whose physical parameters differ.
        verdicts: The verdicts in each random state.
        settling_errors: For each start, the metres and the body of the object that settled furthest from upstream's.
        pixel_error: The mean difference between the two pictures, if they were drawn.
    """

    task: str
    differing_bodies: list[str]
    verdicts: list[Verdict]
    settling_errors: list[tuple[float, str]]
    pixel_error: float | None


class MatchedScene:
    """This is capgym's world for one official start, with the fixtures where upstream happened to draw them."""

    def __init__(self, task, seed: int, fixture_poses: dict[str, list[float]]) -> None:
        self._definition = task._definition
        self._arm_base = np.array(room_of(self._definition.problem).arm_base)

        def place_as_upstream(sampler: LiberoPlacementSampler) -> None:
            for name, pose in fixture_poses.items():
                body = sampler._model.body(self._definition.objects[name].body_name)
                body.pos = pose[:3] - self._arm_base
                body.quat = pose[3:]

        with patch.object(LiberoPlacementSampler, "place_fixtures", place_as_upstream):
            self._world = World(task, seed, CameraSettings(choose_renderer("auto"), IMAGE_SIZE), 10)
        self._model = self._world.physics.model
        self._data = self._world.physics.data
        self._position_slices = {}
        for joint in np.flatnonzero(self._model.jnt_type == mujoco.mjtJoint.mjJNT_FREE):
            body_name = self._model.body(self._model.jnt_bodyid[joint]).name
            address = self._model.jnt_qposadr[joint]
            self._position_slices[body_name] = slice(address, address + 3)

    def settling_error(self, upstream_qpos: list[float]) -> tuple[float, str]:
        """Return the metres and the body of the loose object that is furthest from where upstream has it."""
        difference = self._data.qpos - self._convert(upstream_qpos)
        return max((float(np.linalg.norm(difference[part])), body) for body, part in self._position_slices.items())

    def differing_bodies(self, upstream_parameters: dict[str, list[float]]) -> list[str]:
        """Return the bodies whose parameters differ from upstream's, both taken at the first official start."""
        self._data.qpos[:] = self._convert(self._definition.starts[0, 1 : 1 + self._model.nq])
        mujoco.mj_kinematics(self._model, self._data)
        parameters = physical_parameters(self._model, self._data, np.zeros(3))
        bodies = []
        for body in parameters | upstream_parameters:
            values = parameters.get(body)
            upstream_values = upstream_parameters.get(body)
            has_same_length = np.shape(values) == np.shape(upstream_values)
            if not has_same_length or not np.allclose(values, upstream_values, atol=PARAMETER_TOLERANCE):
                bodies.append(body)
        return bodies

    def show(self, upstream_qpos: list[float]) -> None:
        """Put the scene in one of upstream's states, as it would be drawn."""
        self._world.pass_through(self._convert(upstream_qpos))

    def pixel_error(self, upstream_picture: list) -> float:
        """Return the mean difference between the main camera's picture and upstream's."""
        difference = self._world.robot.picture("front") - np.array(upstream_picture)
        return float(abs(difference).mean())

    def judge(self, upstream_qpos: list[float], upstream_verdicts: list[bool], contacts: list[bool | None]) -> Verdict:
        """Judge one of upstream's states. `contacts` has None for each predicate that asks for no contact."""
        self._data.qpos[:] = self._convert(upstream_qpos)
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_collision(self._model, self._data)
        state = self._world.state()
        predicates = self._world.goal.predicates
        has_same_contacts = all(
            touches == predicate.touches(state)
            for predicate, touches in zip(predicates, contacts, strict=True)
            if touches is not None
        )
        return Verdict([predicate.holds(state) for predicate in predicates], upstream_verdicts, has_same_contacts)

    def _convert(self, upstream_qpos: list[float]) -> np.ndarray:
        """Convert upstream's `qpos`, which is in the room's frame, to the frame of the arm's base."""
        qpos = np.array(upstream_qpos)
        qpos[MIRRORED_FINGER_ADDRESS] *= -1
        for position_slice in self._position_slices.values():
            qpos[position_slice] -= self._arm_base
        return qpos


def compare_task(name: str, answer: dict) -> TaskComparison:
    """Compare a task with the `answer` that `upstream.py` wrote for it."""
    task = load_task(name).task
    settling_errors = []
    for seed, start in enumerate(answer["starts"]):
        scene = MatchedScene(task, seed, start["fixtures"])
        settling_errors.append(scene.settling_error(start["qpos"]))
        if seed == 0:
            differing_bodies = scene.differing_bodies(answer["parameters"])
    # Upstream took its picture and its random states in the scene of the last start.
    scene.show(answer["starts"][-1]["qpos"])
    pixel_error = None
    if "picture" in answer:
        pixel_error = scene.pixel_error(answer["picture"])
    verdicts = [scene.judge(*state) for state in answer["states"]]
    return TaskComparison(name, differing_bodies, verdicts, settling_errors, pixel_error)


def compare_batch(names: list[str], start_count: int, state_count: int, all_pictures: bool) -> list[TaskComparison]:
    """Have one process of upstream's examine some tasks, and compare each of them."""
    with tempfile.TemporaryDirectory() as folder:
        request_files = []
        for index, name in enumerate(names):
            definition = load_task(name).task._definition
            request = {
                "bddl": str(definition.problem.path),
                "starts": definition.starts[:start_count].tolist(),
                "states": state_count,
                "picture": all_pictures or index == 0,
            }
            request_file = Path(folder, f"{index}.json")
            request_file.write_text(json.dumps(request))
            request_files.append(request_file)
        run_upstream("upstream.py", *request_files, folder=folder)
        comparisons = []
        for name, request_file in zip(names, request_files, strict=True):
            answer = json.loads(request_file.with_suffix(".answer").read_text())
            comparisons.append(compare_task(name, answer))
        return comparisons


def report_parameters(comparisons: list[TaskComparison]) -> bool:
    """Print in which scenes the physical parameters differ, and return whether they agree in all."""
    differing = [comparison for comparison in comparisons if comparison.differing_bodies]
    print(f"physical parameters agree in {len(comparisons) - len(differing)} of {len(comparisons)} scenes")
    for comparison in differing:
        print(f"    {comparison.task}: {comparison.differing_bodies}")
    return not differing


def report_predicates(comparisons: list[TaskComparison]) -> bool:
    """Print in which states the verdicts differ, and return whether different contacts explain them all."""
    verdicts = [(comparison.task, verdict) for comparison in comparisons for verdict in comparison.verdicts]
    disagreements = [(task, verdict) for task, verdict in verdicts if verdict.capgym != verdict.upstream]
    agreement_count = len(verdicts) - len(disagreements)
    goal_count = sum(all(verdict.upstream) for _, verdict in verdicts)
    print(f"predicates agree in {agreement_count} of {len(verdicts)} states, of which {goal_count} meet the goal")
    for task, verdict in disagreements:
        if verdict.has_same_contacts:
            print(f"    {task}: the rules differ")
        else:
            print(f"    {task}: only one version of MuJoCo finds a contact")
    return not any(verdict.has_same_contacts for _, verdict in disagreements)


def report_settling(comparisons: list[TaskComparison]) -> None:
    """Print the starts in which an object settles far from where it does upstream."""
    start_count = 0
    outliers = []
    for comparison in comparisons:
        for seed, (metres, body) in enumerate(comparison.settling_errors):
            start_count += 1
            if metres > SETTLING_TOLERANCE:
                outliers.append(f"{comparison.task}, start {seed}: {body} by {metres * 1000:.0f} mm")
    print(f"settled starts within {SETTLING_TOLERANCE * 1000:g} mm: {start_count - len(outliers)} of {start_count}")
    for outlier in outliers:
        print(f"    {outlier}")


def report_pictures(comparisons: list[TaskComparison]) -> bool:
    """Print how much the pictures differ, and return whether they are all close enough."""
    errors = [comparison.pixel_error for comparison in comparisons if comparison.pixel_error is not None]
    print(f"mean pixel error over {len(errors)} pictures: {np.mean(errors):.2f}, and at worst {max(errors):.2f}")
    return max(errors) <= MAX_PIXEL_ERROR


def main() -> None:
    """Compare the tasks in several processes, and print a summary."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[name for name in suite_files.TASK_IDS if "-pro-" not in name])
    parser.add_argument("--starts", type=int, default=5)
    parser.add_argument("--states", type=int, default=77)
    parser.add_argument("--all-pictures", action="store_true", help=f"and not only those of every {BATCH_SIZE}th task")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    os.environ["CAPGYM_DATA"] = str(DATA_FOLDER)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

    with ProcessPoolExecutor(arguments.workers, mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = []
        for first in range(0, len(arguments.tasks), BATCH_SIZE):
            batch = arguments.tasks[first : first + BATCH_SIZE]
            jobs.append(pool.submit(compare_batch, batch, arguments.starts, arguments.states, arguments.all_pictures))
        comparisons = [comparison for job in jobs for comparison in job.result()]

    parameters_agree = report_parameters(comparisons)
    predicates_agree = report_predicates(comparisons)
    report_settling(comparisons)
    pictures_agree = report_pictures(comparisons)
    if not (parameters_agree and predicates_agree and pictures_agree):
        sys.exit(1)


if __name__ == "__main__":
    main()
