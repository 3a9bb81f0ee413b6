"""This script counts how many of LIBERO's visible loose objects `find_objects` lists whole and once.

An object is whole if one listed object overlaps the simulator's mask of it with an intersection over union (IoU) of
`GOOD_IOU`. It is listed once if no other listed object lies mostly on it. Every task of the four suites and of
LIBERO-90 is looked at, through the main camera, from one of its official starts.
"""

import argparse
import os
from collections import Counter

import numpy as np
from data import DATA_FOLDER
from segmenters import GOOD_IOU, true_masks

import capgym
from capgym.primitives import Session

SUITES = {"libero-spatial": 10, "libero-object": 10, "libero-goal": 10, "libero-10": 10, "libero-90": 90}


def main() -> None:
    """Print the share of objects that are whole and once, and which were not."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--depth-noise", type=float, default=0.0)
    arguments = parser.parse_args()
    os.environ["CAPGYM_DATA"] = str(DATA_FOLDER)
    total = 0
    misses = Counter()
    for task in (f"{suite}/{number}" for suite, count in SUITES.items() for number in range(count)):
        with capgym.make(task, images=False, depth_noise=arguments.depth_noise) as env:
            env.reset(seed=arguments.start)
            segmentation = Session(env.robot).camera().segmentation()
            has_depth = np.isfinite(segmentation.frame.depth)
            regions = [detection.region for detection in segmentation.objects]
            sizes = np.array([has_depth[region.v, region.u].sum() for region in regions])
            for name, mask in true_masks(env).items():
                mask &= has_depth
                shared = np.array([mask[region.v, region.u].sum() for region in regions])
                is_whole = (shared / (sizes + mask.sum() - shared)).max(initial=0) >= GOOD_IOU
                total += 1
                if not is_whole or np.count_nonzero(shared > sizes / 2) > 1:
                    misses[name.rstrip(" 0123456789")] += 1
                    print(f"{task}: {name} is {'listed more than once' if is_whole else 'not whole'}", flush=True)
    good = total - misses.total()
    print(f"Whole and once: {good} of {total} ({good / total:.1%}). Missed: {dict(misses.most_common())}")


if __name__ == "__main__":
    main()
