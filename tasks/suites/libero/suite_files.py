"""The names of LIBERO's suites, and where their files lie."""

import ast
from functools import lru_cache
from pathlib import Path

from capgym.errors import TaskError
from capgym.source_files import data_folder, read_text

BASE = {"libero-spatial": 10, "libero-object": 10, "libero-goal": 10, "libero-10": 10, "libero-90": 90}
CHANGES = ("lan", "object", "swap", "task")
SIZES = BASE | {f"libero-pro-{base}-{change}": 10 for base in ("spatial", "object", "goal", "10") for change in CHANGES}
PRO = [suite for suite in SIZES if suite not in BASE]
IDS = [f"{suite}/{number}" for suite, size in SIZES.items() for number in range(size)]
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
"""The tasks whose instruction names another object than their goal does, each with a sentence to go by its score."""
ORDER_FILE = "benchmark/libero_suite_task_map.py"
COMPLETE = "complete"
"""A file that `fetch` writes last."""


def benchmark_of(suite: str) -> str:
    return "libero" if suite in BASE else "libero-pro"


def folder_of(benchmark: str) -> Path:
    """Of "libero" or "libero-pro"."""
    if not ((folder := data_folder() / benchmark) / COMPLETE).exists():
        raise TaskError(f"The files of {benchmark} are not in {folder}. Get them with: capgym tasks fetch {benchmark}")
    return folder


def upstream_name(suite: str) -> str:
    return suite.replace("libero-pro-", "libero-").replace("-", "_")


def file_stem(suite: str, number: int) -> str:
    """LIBERO-PRO's files have the names, and the order, of those that they change."""
    base = upstream_name(suite) if suite in BASE else upstream_name(suite).rpartition("_")[0]
    path = folder_of("libero") / ORDER_FILE
    try:
        return str(_order(path)[base][number])
    except (SyntaxError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise TaskError(f"{path} is damaged. Get it again with: capgym tasks fetch libero") from error


@lru_cache(maxsize=2)
def _order(path: Path) -> dict[str, list[str]]:
    """Upstream keeps it as one Python literal, which is read and not run."""
    assignment = ast.parse(read_text(path, "list of tasks", TaskError)).body[0]
    return dict(ast.literal_eval(assignment.value))  # type: ignore[attr-defined]
