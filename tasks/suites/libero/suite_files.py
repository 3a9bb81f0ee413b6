"""This module names the suites of LIBERO and LIBERO-PRO, and finds their files in the user's cache.

LIBERO is a benchmark of five suites of manipulation tasks. LIBERO-PRO perturbs four of those suites in four ways each,
to test whether a policy has only memorized them. "Upstream" means the authors' own code and files.
"""

import ast
from functools import lru_cache
from pathlib import Path

from capgym.errors import TaskError
from capgym.source_files import data_folder, read_text

LIBERO_SIZES = {"libero-spatial": 10, "libero-object": 10, "libero-goal": 10, "libero-10": 10, "libero-90": 90}
"""This is the number of tasks in each of LIBERO's own suites."""
PERTURBATIONS = ("lan", "object", "swap", "task")
"""In this order, they change the wording of the instruction, the look of the objects, their positions and the goal."""
PRO_SUITES = [
    f"libero-pro-{base}-{perturbation}"
    for base in ("spatial", "object", "goal", "10")
    for perturbation in PERTURBATIONS
]
SUITE_SIZES = LIBERO_SIZES | dict.fromkeys(PRO_SUITES, 10)
TASK_IDS = [f"{suite}/{number}" for suite, size in SUITE_SIZES.items() for number in range(size)]
CAVEATS = {
    "libero-pro-10-object/5": "The instruction names the book, but the goal is about a black bowl.",
    "libero-pro-10-object/6": "The instruction names the white mug, but the goal is about a yellow and white mug.",
    "libero-pro-10-object/9": "The instruction names the yellow and white mug, but the goal is about a red mug.",
    "libero-pro-10-task/8": "The instruction names the left moka pot, but the goal is about the right one.",
    "libero-pro-spatial-swap/0": (
        "The instruction names the bowl between the plate and the ramekin, but the goal's bowl lies between the "
        "cookie box and the ramekin."
    ),
    "libero-pro-spatial-swap/8": (
        "The instruction names the bowl next to the plate, but the goal's bowl lies next to the cookie box."
    ),
}
"""In these tasks, the instruction and the goal name different objects. A report shows the sentence with the score."""

# The next three are paths within a benchmark's folder.
TASK_ORDER_FILE = "benchmark/libero_suite_task_map.py"
"""This file of upstream's lists the tasks of each suite in order, which gives them their numbers."""
PANDA_FILES = (
    "robosuite/robots/panda/robot.xml",
    "robosuite/grippers/panda_gripper.xml",
    "robosuite/mounts/rethink_mount.xml",
)
"""These are the MJCF files of the arm, its gripper and its pedestal."""
COMPLETE_MARKER = "complete"
"""`capgym tasks fetch` writes this empty file last."""


def benchmark_of(suite: str) -> str:
    """Return the benchmark that a suite belongs to, which is "libero" or "libero-pro"."""
    if suite in LIBERO_SIZES:
        return "libero"
    return "libero-pro"


def folder_of(benchmark: str) -> Path:
    """Return the folder of "libero" or "libero-pro" in the cache, or raise an error if it has not been fetched."""
    folder = data_folder() / benchmark
    if not (folder / COMPLETE_MARKER).exists():
        raise TaskError(f"The files of {benchmark} are not in {folder}. Get them with: capgym tasks fetch {benchmark}")
    return folder


def upstream_name(suite: str) -> str:
    """Return the name of a suite's folders, such as "libero_goal_swap" for "libero-pro-goal-swap"."""
    return suite.replace("libero-pro-", "libero-").replace("-", "_")


def file_stem(suite: str, number: int) -> str:
    """Return the name, without a suffix, that a task's description (BDDL file) and its initial states share."""
    base_suite = upstream_name(suite)
    if suite not in LIBERO_SIZES:
        # LIBERO-PRO's files have the names, and the order, of those that they perturb.
        base_suite = base_suite.rpartition("_")[0]
    path = folder_of("libero") / TASK_ORDER_FILE
    try:
        return str(_read_task_order(path)[base_suite][number])
    except (SyntaxError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise TaskError(f"{path} is damaged. Get it again with: capgym tasks fetch libero") from error


@lru_cache(maxsize=2)
def _read_task_order(path: Path) -> dict[str, list[str]]:
    """Return the file stems of each suite. Upstream keeps them as one Python literal, which is parsed and never run."""
    module = ast.parse(read_text(path, "list of tasks", TaskError))
    assignment = module.body[0]
    return dict(ast.literal_eval(assignment.value))  # type: ignore[attr-defined]
