"""Our LIBERO scenes against upstream's own, on MuJoCo 3.3.0. Run `make libero-data` first."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import mujoco
import numpy as np
from data import DATA, upstream_command
from physical import parameters

from capgym.robots.sim.cameras import CameraSettings
from capgym.robots.sim.renderers import choose_renderer
from capgym.tasks.loader import load_task
from capgym.tasks.suites.libero import suite_files
from capgym.tasks.suites.libero.placement_sampler import Placer
from capgym.tasks.suites.libero.scene_model import room_of
from capgym.tasks.world import World

TOLERANCE, NEAR, MAX_PIXEL_ERROR = 1e-4, 0.005, 5.0
BATCH = 5


@dataclass
class Findings:
    task: str
    differing: list[str]
    verdicts: list[tuple[list[bool], list[bool], bool]]
    """Ours and upstream's, and whether the two versions of MuJoCo found the same contacts to judge by."""
    offsets: list[tuple[float, str]]
    """For each start, the object that settled furthest from upstream's."""
    pixel_error: float | None


def compare(name: str, answer: dict) -> Findings:
    task, offsets = load_task(name).task, []
    source, cameras = task._source, CameraSettings(choose_renderer("auto"), 256)
    base = np.array(room_of(source.problem).base)
    for seed, start in enumerate(answer["starts"]):

        def as_upstream(placer: Placer, fixtures: dict = start["fixtures"]) -> None:
            for fixture, pose in fixtures.items():
                body = placer._model.body(source.items[fixture].body)
                body.pos, body.quat = pose[:3] - base, pose[3:]

        with patch.object(Placer, "place_fixtures", as_upstream):
            world = World(task, seed, cameras, 10)
        model, data = world.physics.model, world.physics.data
        free = [
            (model.body(body).name, at)
            for body, at, kind in zip(model.jnt_bodyid, model.jnt_qposadr, model.jnt_type, strict=True)
            if not kind
        ]

        def ours(qpos: list[float], free: list = free) -> np.ndarray:
            shifted = np.array(qpos)
            shifted[8] *= -1
            for _, at in free:
                shifted[at : at + 3] -= base
            return shifted

        theirs = ours(start["qpos"])
        offsets.append(max((float(np.linalg.norm((data.qpos - theirs)[at : at + 3])), body) for body, at in free))
        if not seed:
            data.qpos[:] = ours(source.starts[0, 1 : 1 + model.nq])
            mujoco.mj_kinematics(model, data)
            own, other = parameters(model, data, np.zeros(3)), answer["parameters"]
            differing = [
                key
                for key in {**own, **other}
                if np.shape(own.get(key)) != np.shape(other.get(key))
                or not np.allclose(own[key], other[key], atol=TOLERANCE)
            ]

    world.pass_through(theirs)
    error = (
        float(abs(world.robot.picture("front") - np.array(answer["picture"])).mean()) if "picture" in answer else None
    )
    verdicts = []
    for qpos, verdict, touching in answer["states"]:
        data.qpos[:] = ours(qpos)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        state = world.state()
        pairs = zip(world.goal.predicates, touching, strict=True)
        same_contacts = all(touches == each.touches(state) for each, touches in pairs if touches is not None)
        verdicts.append(([each.holds(state) for each in world.goal.predicates], verdict, same_contacts))
    return Findings(name, differing, verdicts, offsets, error)


def examine(names: list[str], starts: int, states: int, all_pictures: bool) -> list[Findings]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.json") for number in range(len(names))]
        for name, file in zip(names, files, strict=True):
            source = load_task(name).task._source
            request = {"bddl": str(source.problem.path), "starts": source.starts[:starts].tolist(), "states": states}
            file.write_text(json.dumps(request | {"picture": all_pictures or file is files[0]}))
        command, variables = upstream_command("upstream.py")
        command += files
        if (result := subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)).returncode:
            raise RuntimeError(result.stderr[-3000:])
        return [
            compare(name, json.loads(file.with_suffix(".answer").read_text()))
            for name, file in zip(names, files, strict=True)
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[name for name in suite_files.IDS if "-pro-" not in name])
    parser.add_argument("--starts", type=int, default=5)
    parser.add_argument("--states", type=int, default=77)
    parser.add_argument("--all-pictures", action="store_true", help=f"and not only those of every {BATCH}th task")
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    os.environ |= {"CAPGYM_DATA": str(DATA), "OPENBLAS_NUM_THREADS": "1"}
    batches = [given.tasks[at : at + BATCH] for at in range(0, len(given.tasks), BATCH)]
    with ProcessPoolExecutor(given.workers, mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(examine, batch, given.starts, given.states, given.all_pictures) for batch in batches]
        found = [each for job in jobs for each in job.result()]

    unlike = [f"{each.task}: {each.differing}" for each in found if each.differing]
    print(f"physical parameters agree in {len(found) - len(unlike)} of {len(found)} scenes", *unlike, sep="\n    ")
    verdicts = [(each.task, *pair) for each in found for pair in each.verdicts]
    wrong = [(task, same_contacts) for task, ours, theirs, same_contacts in verdicts if ours != theirs]
    true = sum(all(theirs) for _, _, theirs, _ in verdicts)
    print(f"predicates agree in {len(verdicts) - len(wrong)} of {len(verdicts)} states, of which {true} meet the goal")
    for task, same_contacts in wrong:
        print(f"    {task}: {'the rules differ' if same_contacts else 'only one version of MuJoCo finds a contact'}")
    offsets = [(each.task, seed, *offset) for each in found for seed, offset in enumerate(each.offsets)]
    far = [
        f"{task}, start {seed}: {body} by {metres * 1000:.0f} mm"
        for task, seed, metres, body in offsets
        if metres > NEAR
    ]
    print(f"settled starts within {NEAR * 1000:g} mm: {len(offsets) - len(far)} of {len(offsets)}", *far, sep="\n    ")
    errors = [each.pixel_error for each in found if each.pixel_error is not None]
    print(f"mean pixel error over {len(errors)} pictures: {np.mean(errors):.2f}, and at worst {max(errors):.2f}")
    sys.exit(bool(unlike or any(same for _, same in wrong) or max(errors) > MAX_PIXEL_ERROR))


if __name__ == "__main__":
    main()
