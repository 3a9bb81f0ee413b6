"""SAM 2.1 and the weight-free segmenter on LIBERO's loose objects, against the simulator's own masks.

Each goes through `segment`: from the pixel deepest inside the object, from a random one, and from its box.
"""

import argparse
import os
import time
from collections import defaultdict

import cv2
import numpy as np
from data import DATA

import capgym
from capgym.primitives import SamSegmenter, Session
from capgym.primitives.perception import segment
from capgym.robots.camera import pixel_rays

TASKS = [f"{suite}/{number}" for suite in ("libero-object", "libero-10") for number in range(0, 10, 2)]
TASKS += ["libero-spatial/0", "libero-spatial/5", "libero-goal/0", "libero-90/75"]
MIN_PIXELS = 150


def prompts(mask: np.ndarray, rng: np.random.Generator) -> dict[str, dict[str, object]]:
    inside, (v, u) = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3), np.nonzero(mask)
    deepest, anywhere = inside[v, u].argmax(), rng.choice(np.flatnonzero(inside[v, u] >= min(2, inside.max())))
    points = {"its middle": deepest, "anywhere on it": anywhere}
    box = {"its box": {"box": np.array([u.min(), v.min(), u.max(), v.max()], float)}}
    return {name: {"u": float(u[at]), "v": float(v[at])} for name, at in points.items()} | box


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=10)
    given = parser.parse_args()
    os.environ["CAPGYM_DATA"] = str(DATA)
    segmenters, rng = {"weight-free": None, "SAM 2.1 tiny, at 512": SamSegmenter()}, np.random.default_rng(0)
    overlaps, seconds = defaultdict(list), defaultdict(list)
    for task in TASKS:
        with capgym.make(task, images=False) as env:
            env.reset(seed=given.start)
            frame = env.robot.capture(env.robot.rig.camera_names[0])
            rays = pixel_rays(frame.intrinsics).reshape(-1, 3) @ frame.pose.rotation.T
            owners = np.array(env.world.truth.hits(frame.pose.position, rays)[0], object).reshape(frame.depth.shape)
            loose = (
                name
                for name, true in env.privileged_state().things.items()
                if not (true.thing.fixed or true.thing.joint)
            )
            cases = [(mask, prompts(mask, rng)) for name in loose if (mask := owners == name).sum() >= MIN_PIXELS]
            for label, segmenter in segmenters.items():
                session, began = Session(env.robot, segmenter=segmenter), time.process_time()
                for true, asked in cases:
                    for kind, prompt in asked.items():
                        found = segment(session, session.camera(), **prompt).mask
                        overlaps[label, kind].append((found & true).sum() / (found | true).sum())
                seconds[label].append(time.process_time() - began)
    print("| segmenter | from | objects | mean IoU | IoU over 0.8 |\n|---|---|---|---|---|")
    for (label, kind), each in overlaps.items():
        print(f"| {label} | {kind} | {len(each)} | {np.mean(each):.2f} | {np.mean(np.array(each) > 0.8):.0%} |")
    plain, learned = (np.median(each) for each in seconds.values())
    print(f"For a picture's prompts, SAM takes {learned / plain:.0f} times the CPU time.")


if __name__ == "__main__":
    main()
