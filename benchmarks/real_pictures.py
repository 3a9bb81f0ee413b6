"""This script scores `find_objects` on labelled RGB-D pictures from real cameras, and can draw what it found.

A scene is a folder with `color.png`, `depth.png` (millimetres, 0 where unknown), `labels.png` (0 for no object) and
`camera.json`. That has `width`, `height`, `fx`, `fy`, `cx` and `cy`, the camera's 4 x 4 `pose` over a table at z = 0,
and the workspace's corners `low` and `high`. Scenes are grouped by their names up to the first hyphen.

An object is found if one listed object overlaps it with an intersection over union (IoU) of `GOOD_IOU`, counted over
the pixels that have a depth.
"""

import argparse
import json
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from capgym.primitives import SamSegmenter
from capgym.primitives.vision.learned_outlines import refine_pieces
from capgym.primitives.vision.segmentation import RobotBody, segment_frame
from capgym.robots.camera import Frame, Intrinsics
from capgym.robots.pose import Pose, from_matrix
from capgym.robots.rig import Workspace

GOOD_IOU = 0.75
PALETTE = np.random.default_rng(1).integers(40, 255, (1000, 3))


def read_scene(folder: Path) -> tuple[Frame, Workspace, np.ndarray]:
    """Return a scene's frame, its workspace and its labels."""
    camera = json.loads((folder / "camera.json").read_text(encoding="utf-8-sig"))
    intrinsics = Intrinsics(*(camera[key] for key in ("width", "height", "fx", "fy", "cx", "cy")))
    pose = np.array(camera["pose"])
    rgb = cv2.imread(str(folder / "color.png"), cv2.IMREAD_COLOR_RGB)
    millimetres = cv2.imread(str(folder / "depth.png"), cv2.IMREAD_UNCHANGED)
    depth = np.where(millimetres > 0, millimetres / 1000, np.nan).astype(np.float32)
    frame = Frame(rgb, depth, intrinsics, Pose(pose[:3, 3], from_matrix(pose[:3, :3])))
    return frame, Workspace(camera["low"], camera["high"]), cv2.imread(str(folder / "labels.png"), cv2.IMREAD_UNCHANGED)


def best_ious(labels: np.ndarray, listed: np.ndarray) -> list[float]:
    """Return, for each labelled object, its best IoU with a listed one. Both arrays number objects from 1."""
    ious = []
    for label in np.unique(labels[labels > 0]):
        shared = np.bincount(listed[labels == label], minlength=listed.max() + 2)
        either = np.bincount(listed, minlength=len(shared)) + np.count_nonzero(labels == label) - shared
        ious.append(float((shared / either)[1:].max()))
    return ious


def overlay(rgb: np.ndarray, labels: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Return the picture with each listed object tinted, and the labels outlined in white."""
    picture = np.where(listed[..., None] > 0, 0.3 * rgb + 0.7 * PALETTE[listed], rgb / 2).astype(np.uint8)
    picture[(labels != np.roll(labels, 1, axis=0)) | (labels != np.roll(labels, 1, axis=1))] = 255
    return picture


def main() -> None:
    """Score each scene, and print a Markdown table with a row for each group and one for all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--sam", action="store_true", help="Let SAM 2.1 improve the objects.")
    parser.add_argument("--overlays", type=Path, help="Draw each scene into this folder, named by how many it missed.")
    arguments = parser.parse_args()
    refine = partial(refine_pieces, SamSegmenter()) if arguments.sam else None
    rows = defaultdict(list)
    for folder in arguments.scenes:
        frame, workspace, labels = read_scene(folder)
        began = time.process_time()
        objects = segment_frame(frame, workspace, RobotBody([]), refine).objects
        seconds = time.process_time() - began
        listed = np.zeros(labels.shape, np.intp)
        for number, detection in enumerate(objects, 1):
            listed[detection.region.v, detection.region.u] = number
        has_depth = np.isfinite(frame.depth)
        is_found = np.array(best_ious(labels[has_depth], listed[has_depth])) >= GOOD_IOU
        for group in (folder.name.split("-")[0], "all"):
            rows[group].append((is_found.sum(), len(is_found), len(objects), seconds))
        if arguments.overlays:
            arguments.overlays.mkdir(parents=True, exist_ok=True)
            file = arguments.overlays / f"{np.count_nonzero(~is_found):02}-{folder.name}.png"
            cv2.imwrite(str(file), overlay(frame.rgb, labels, listed)[..., ::-1])

    print("| scenes | pictures | objects found | listed for each | CPU seconds |\n|---|---|---|---|---|")
    for group, scenes in sorted(rows.items()):
        found, total, listed_count, seconds = np.sum(scenes, axis=0)
        found_text = f"{found:.0f} of {total:.0f} ({found / total:.1%})"
        print(f"| {group} | {len(scenes)} | {found_text} | {listed_count / total:.2f} | {seconds / len(scenes):.2f} |")


if __name__ == "__main__":
    main()
