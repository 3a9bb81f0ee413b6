"""This script compares the pictures that capgym draws of LIBERO's scenes with MuJoCo's own, of the whole meshes.

Each task's hand first goes over one of its objects, so that the wrist camera sees that from close by. A pixel is on an
object if its ray meets one of the task's objects or fixtures first. Run `make libero-data` first. The exit status is 1
if the depth is worse than the target.
"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import mujoco
import numpy as np
from data import DATA_FOLDER

import capgym
from capgym.robots.camera import pixel_rays
from capgym.robots.sim.renderers import render
from capgym.robots.sim.view import View
from capgym.tasks.suites.libero import suite_files

DEPTH_TOLERANCE = 0.001
TARGET_SHARE = 0.99
"""The depth is to be within that many metres for this share of the pixels on objects."""
HOVER_HEIGHT = 0.12
START = 35
"""The tolerances of the meshes were chosen on other starts."""


@dataclass(frozen=True)
class PictureComparison:
    """This is how one camera's picture compares.

    Attributes:
        object_pixels: How many of its pixels are on objects.
        close_pixels: How many of those have a depth within the tolerance.
        pixel_error: The mean difference of the colours over the whole picture, out of 255.
    """

    task: str
    camera: str
    object_pixels: int
    close_pixels: int
    pixel_error: float


def compare_task(task: str) -> list[PictureComparison]:
    """Compare the pictures of both of a task's cameras."""
    with capgym.make(task, images=False) as env:
        env.reset(seed=START)
        world = env.world
        subject = world.start[world.goal.predicates[0].named_things[0]]
        env.step(f"move_to({(subject.position + np.array([0, 0, subject.extent[2] / 2 + HOVER_HEIGHT])).tolist()})")
        model = world.compiled.detailed_model()
        data = mujoco.MjData(model)
        data.qpos[:] = world.physics.data.qpos
        world.compiled.update_visuals(model, data.qpos)
        mujoco.mj_forward(model, data)

        comparisons = []
        for camera in world.scene.rig.camera_names:
            frame = world.robot.capture(camera)
            rgb, depth = render(env.renderer, model, data, None, View(frame.pose, frame.intrinsics))
            rays = pixel_rays(frame.intrinsics).reshape(-1, 3) @ frame.pose.rotation.T
            names, _ = world.truth.hits(frame.pose.position, rays)
            is_object = np.array([name in world.start.things for name in names]).reshape(depth.shape)
            is_close = abs(frame.depth - depth)[is_object] < DEPTH_TOLERANCE
            pixel_error = float(abs(frame.rgb.astype(int) - rgb).mean())
            comparisons.append(PictureComparison(task, camera, len(is_close), int(is_close.sum()), pixel_error))
    return comparisons


def report(camera: str, comparisons: list[PictureComparison]) -> bool:
    """Print the figures of one camera, and return whether its depth meets the target."""
    share = sum(each.close_pixels for each in comparisons) / sum(each.object_pixels for each in comparisons)
    errors = [each.pixel_error for each in comparisons]
    print(f"{camera}, {len(comparisons)} pictures: {share:.2%} of the pixels on objects are within 1 mm")
    print(f"    mean pixel error: {np.mean(errors):.2f}, and at worst {max(errors):.2f}")
    for each in comparisons:
        if each.close_pixels < TARGET_SHARE * each.object_pixels:
            print(f"    {each.task}: {each.close_pixels / each.object_pixels:.2%}")
    return share >= TARGET_SHARE


def main() -> None:
    """Compare the tasks in several processes, and print a summary."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[name for name in suite_files.TASK_IDS if "-pro-" not in name])
    arguments = parser.parse_args()
    os.environ["CAPGYM_DATA"] = str(DATA_FOLDER)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        comparisons = [each for pair in pool.map(compare_task, arguments.tasks) for each in pair]
    cameras = dict.fromkeys(each.camera for each in comparisons)
    are_good = [report(camera, [each for each in comparisons if each.camera == camera]) for camera in cameras]
    if not all(are_good):
        sys.exit(1)


if __name__ == "__main__":
    main()
