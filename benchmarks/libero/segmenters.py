"""This script scores SAM 2.1 and the weight-free segmenter on LIBERO's loose objects, against the simulator's masks.

Both go through the primitive `segment`, with three prompts for each object: the pixel deepest inside it, a random pixel
on it, and its bounding box. The score is the intersection over union (IoU) of the two masks.
"""

import argparse
import os
import time
from collections import defaultdict

import cv2
import numpy as np
from data import DATA_FOLDER

import capgym
from capgym.env import CodeEnv
from capgym.primitives import SamSegmenter, Session
from capgym.primitives.perception import segment
from capgym.robots.camera import pixel_rays

TASKS = [f"{suite}/{number}" for suite in ("libero-object", "libero-10") for number in range(0, 10, 2)]
TASKS += ["libero-spatial/0", "libero-spatial/5", "libero-goal/0", "libero-90/75"]
MIN_PIXELS = 150
"""An object that shows fewer pixels than this is left out."""
EDGE_MARGIN_PIXELS = 2
"""The random pixel is at least this far inside the object's outline, if the object is wide enough."""
GOOD_IOU = 0.8


def true_masks(env: CodeEnv) -> dict[str, np.ndarray]:
    """Return by name the mask of each loose object that the main camera sees, casting a ray through every pixel."""
    frame = env.robot.capture(env.robot.rig.camera_names[0])
    rays = pixel_rays(frame.intrinsics).reshape(-1, 3) @ frame.pose.rotation.T
    hit_names = env.world.truth.hits(frame.pose.position, rays)[0]
    name_at_pixel = np.array(hit_names, object).reshape(frame.depth.shape)
    masks = {}
    for name, state in env.privileged_state().things.items():
        is_loose = not (state.thing.fixed or state.thing.joint)
        mask = name_at_pixel == name
        if is_loose and mask.sum() >= MIN_PIXELS:
            masks[name] = mask
    return masks


def make_prompts(mask: np.ndarray, rng: np.random.Generator) -> dict[str, dict[str, object]]:
    """Return the keyword arguments of `segment` for each of the three prompts, by the prompt's label in the table."""
    v, u = np.nonzero(mask)
    distance_to_edge = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3)[v, u]
    deepest = distance_to_edge.argmax()
    margin = min(EDGE_MARGIN_PIXELS, distance_to_edge.max())
    anywhere = rng.choice(np.flatnonzero(distance_to_edge >= margin))
    return {
        "its middle": {"u": float(u[deepest]), "v": float(v[deepest])},
        "anywhere on it": {"u": float(u[anywhere]), "v": float(v[anywhere])},
        "its box": {"box": np.array([u.min(), v.min(), u.max(), v.max()], float)},
    }


def main() -> None:
    """Segment every object of every task in both ways, and print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=10)
    arguments = parser.parse_args()
    os.environ["CAPGYM_DATA"] = str(DATA_FOLDER)
    segmenters = {"weight-free": None, "SAM 2.1 tiny, at 512": SamSegmenter()}
    rng = np.random.default_rng(0)
    ious = defaultdict(list)
    cpu_seconds = defaultdict(list)
    for task in TASKS:
        with capgym.make(task, images=False) as env:
            env.reset(seed=arguments.start)
            cases = [(true_mask, make_prompts(true_mask, rng)) for true_mask in true_masks(env).values()]
            for segmenter_label, segmenter in segmenters.items():
                session = Session(env.robot, segmenter=segmenter)
                began = time.process_time()
                for true_mask, prompts in cases:
                    for prompt_label, prompt in prompts.items():
                        mask = segment(session, session.camera(), **prompt).mask
                        iou = (mask & true_mask).sum() / (mask | true_mask).sum()
                        ious[segmenter_label, prompt_label].append(iou)
                cpu_seconds[segmenter_label].append(time.process_time() - began)

    print(f"| segmenter | from | objects | mean IoU | IoU over {GOOD_IOU} |\n|---|---|---|---|---|")
    for (segmenter_label, prompt_label), values in ious.items():
        good_share = np.mean(np.array(values) > GOOD_IOU)
        print(f"| {segmenter_label} | {prompt_label} | {len(values)} | {np.mean(values):.2f} | {good_share:.0%} |")
    weight_free_seconds, sam_seconds = (np.median(values) for values in cpu_seconds.values())
    print(f"For a picture's prompts, SAM takes {sam_seconds / weight_free_seconds:.0f} times the CPU time.")


if __name__ == "__main__":
    main()
