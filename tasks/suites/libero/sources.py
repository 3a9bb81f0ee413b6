"""This module lists the four repositories that LIBERO's files come from, and which of their files are needed.

They serve two benchmarks, LIBERO and its extension LIBERO-PRO. Each repository is pinned to a commit, so every user
plays the same tasks.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from capgym.tasks.suites.libero import suite_files


@dataclass(frozen=True, kw_only=True)
class Source:
    """This is a repository from which a benchmark takes some of its files.

    Attributes:
        title: The name that is shown beside its progress bar.
        host: Whether it is a repository on GitHub or a data set on the Hugging Face Hub.
        repository: Its name there, as "owner/name".
        commit: The full hash of the commit that is fetched.
        root: The folder of the repository, with a final slash or empty, under which the needed files lie.
        other_roots: Where that folder may be instead in a user's copy, such as an installed package.
        pattern: A regular expression that matches the paths of the needed files, relative to the root.
        landmark: A path under the root by which a user's copy is recognized.
        cache_subfolder: Where the files go, relative to the benchmark's folder in the cache.
    """

    title: str
    host: Literal["github", "hub"]
    repository: str
    commit: str
    root: str
    other_roots: tuple[str, ...]
    pattern: str
    landmark: str
    cache_subfolder: str = ""

    def needed_path(self, repository_path: str) -> str | None:
        """Return a file's path relative to the root, or None if the file is not needed."""
        if not repository_path.startswith(self.root):
            return None
        path = repository_path.removeprefix(self.root)
        if not re.fullmatch(self.pattern, path):
            return None
        return path

    def root_in(self, clone: Path) -> Path | None:
        """Return the root within a user's folder, or None if that folder is not a copy of this repository."""
        for relative_root in (self.root, *self.other_roots):
            root = clone.expanduser() / relative_root
            if (root / self.landmark).exists():
                return root
        return None


def _task_files_pattern(suites: Iterable[str]) -> str:
    """Return a regular expression for some suites' task descriptions (BDDL files) and saved initial states."""
    folders = "|".join(suite_files.upstream_name(suite) for suite in suites)
    return rf"(bddl_files|init_files)/({folders})/[^/]+\.(bddl|pruned_init|pruned_init\.npz)"


_ASSETS_PATTERN = r"assets/.+\.(xml|png|jpg|msh|obj|stl)"

LIBERO = Source(
    title="LIBERO",
    host="github",
    repository="Lifelong-Robot-Learning/LIBERO",
    commit="8f1084e3132a39270c3a13ebe37270a43ece2a01",
    root="libero/libero/",
    other_roots=("libero/", ""),
    pattern="|".join(
        [_ASSETS_PATTERN, _task_files_pattern(suite_files.LIBERO_SIZES), re.escape(suite_files.TASK_ORDER_FILE)]
    ),
    landmark="assets/scenes",
)
ROBOSUITE = Source(
    title="robosuite's Panda",
    host="github",
    repository="ARISE-Initiative/robosuite",
    commit="fbee5844ff5632f5b5698e204ec5357ca50be0df",  # This is the release v1.4.0.
    root="robosuite/models/assets/",
    other_roots=("models/assets/",),
    pattern=r"(robots/panda/.+|grippers/(meshes/)?panda_gripper.*|mounts/(meshes/)?rethink_mount.*)\.(xml|obj|stl)",
    landmark="robots/panda/robot.xml",
    cache_subfolder="robosuite",
)
LIBERO_PRO_OBJECTS = Source(
    title="LIBERO-PRO's objects",
    host="github",
    repository="Zxy-MLlab/LIBERO-PRO",
    commit="2b910b5b5f53016bef9907632f6f840f1ce2229c",
    root="libero/libero/",
    other_roots=("libero/", ""),
    pattern=_ASSETS_PATTERN,
    landmark="assets/stable_scanned_objects/red_basket",
)
LIBERO_PRO_TASKS = Source(
    title="LIBERO-PRO's tasks",
    host="hub",
    repository="zhouxueyang/LIBERO-Pro",
    commit="c86fc3b8293185a6f373677018ff3e37f8391602",
    root="",
    other_roots=("libero/libero/", "libero/"),
    pattern=_task_files_pattern(suite_files.PRO_SUITES),
    landmark="bddl_files/libero_goal_swap",
)

SOURCES = {
    "libero": (LIBERO, ROBOSUITE),
    "libero-pro": (LIBERO_PRO_OBJECTS, LIBERO_PRO_TASKS),
}
"""These are the sources of each benchmark, in the order in which they are fetched."""
