"""Getting LIBERO's and LIBERO-PRO's files from their authors, or from a clone, into the user's cache."""

import filecmp
import re
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from capgym.errors import InputError, unknown_name
from capgym.source_files import data_folder
from capgym.tasks.suites.libero import suite_files
from capgym.tasks.suites.libero.downloads import Remote, download, github_files, hub_files, matches
from capgym.tasks.suites.libero.facts import PANDA_FILES

DOWNLOADS_AT_ONCE = 6
_BASE_SUITES, _PRO_SUITES = (
    "|".join(map(suite_files.upstream_name, names)) for names in (suite_files.BASE, suite_files.PRO)
)
_TASKS = r"(bddl_files|init_files)/({})/[^/]+\.(bddl|pruned_init|pruned_init\.npz)"
_ASSETS = r"assets/.+\.(xml|png|jpg|msh|obj|stl)"


@dataclass(frozen=True)
class Source:
    title: str
    listing: Callable[[], list[Remote]]
    roots: tuple[str, ...]
    """Where its files lie within the repository, and then where they may lie in a user's copy."""
    pattern: str
    """Of the files that are needed, from there."""
    landmark: str
    """A path by which a user's copy is known."""
    into: str = ""


SOURCES = {
    "libero": (
        Source(
            "LIBERO",
            lambda: github_files("Lifelong-Robot-Learning/LIBERO", "8f1084e3132a39270c3a13ebe37270a43ece2a01"),
            ("libero/libero/", "libero/", ""),
            f"{_ASSETS}|{_TASKS.format(_BASE_SUITES)}|{re.escape(suite_files.ORDER_FILE)}",
            "assets/scenes",
        ),
        Source(
            "robosuite's Panda",
            lambda: github_files("ARISE-Initiative/robosuite", "v1.4.0"),
            ("robosuite/models/assets/", "models/assets/"),
            r"(robots/panda/.+|grippers/(meshes/)?panda_gripper.*|mounts/(meshes/)?rethink_mount.*)\.(xml|obj|stl)",
            "robots/panda/robot.xml",
            "robosuite",
        ),
    ),
    "libero-pro": (
        Source(
            "LIBERO-PRO's objects",
            lambda: github_files("Zxy-MLlab/LIBERO-PRO", "2b910b5b5f53016bef9907632f6f840f1ce2229c"),
            ("libero/libero/", "libero/", ""),
            _ASSETS,
            "assets/stable_scanned_objects/red_basket",
        ),
        Source(
            "LIBERO-PRO's tasks",
            lambda: hub_files("zhouxueyang/LIBERO-Pro", "c86fc3b8293185a6f373677018ff3e37f8391602"),
            ("", "libero/libero/", "libero/"),
            _TASKS.format(_PRO_SUITES),
            "bddl_files/libero_goal_swap",
        ),
    ),
}

Watcher = Callable[[str, int, int], None]
"""Called with a source's title, and the bytes of it that are done and in all."""


def fetch(name: str, clones: Sequence[Path] = (), watch: Watcher = lambda title, done, total: None) -> Path:
    """What none of the `clones` holds is downloaded. Files that are already there, and whole, are left."""
    if (benchmark := name.strip().lower()) not in SOURCES:
        raise InputError(unknown_name("benchmark", name, SOURCES))
    needed = (
        [benchmark]
        if benchmark == "libero" or (data_folder() / "libero" / suite_files.COMPLETE).exists()
        else ["libero", benchmark]
    )
    for clone in clones:
        if not any(_root_in(clone, source) for sources in SOURCES.values() for source in sources):
            raise InputError(f"{clone} is no clone of LIBERO, of LIBERO-PRO or its data set, or of robosuite.")
    for each in needed:
        folder = data_folder() / each
        for source in SOURCES[each]:
            # A clone of LIBERO-PRO has LIBERO's files too, but not always as LIBERO has them.
            fitting = sorted(clones, key=lambda clone: bool(_root_in(clone, SOURCES["libero-pro"][0])))
            if root := next(filter(None, (_root_in(clone, source) for clone in fitting)), None):
                _copy(source, root, folder / source.into, watch)
            else:
                _download(source, folder / source.into, watch)
        _check(each, folder)
        (folder / suite_files.COMPLETE).touch()
    return folder


def _root_in(clone: Path, source: Source) -> Path | None:
    return next(
        (root for inner in source.roots if ((root := clone.expanduser() / inner) / source.landmark).exists()), None
    )


def _copy(source: Source, root: Path, folder: Path, watch: Watcher) -> None:
    tops = (top for top in root.iterdir() if top.is_dir() and not top.name.startswith("."))
    files = [
        path
        for top in tops
        for path in top.rglob("*")
        if re.fullmatch(source.pattern, path.relative_to(root).as_posix())
    ]
    done, total = 0, sum(file.stat().st_size for file in files)
    for file in files:
        (target := folder / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        if not _share(target, partial(filecmp.cmp, file, shallow=False)):
            Path(shutil.copyfile(file, target.with_name(f"{target.name}.partial"))).replace(target)
        watch(source.title, done := done + target.stat().st_size, total)


def _download(source: Source, folder: Path, watch: Watcher) -> None:
    listed = {
        each.path.removeprefix(source.roots[0]): each
        for each in source.listing()
        if each.path.startswith(source.roots[0])
    }
    files = {
        folder / path: each
        for path, each in listed.items()
        if re.fullmatch(source.pattern, path) and ".." not in path.split("/")
    }
    done, total, pool = 0, sum(each.size for each in files.values()), ThreadPoolExecutor(DOWNLOADS_AT_ONCE)
    try:
        for size in pool.map(_get, files.values(), files):
            watch(source.title, done := done + size, total)
    finally:
        pool.shutdown(cancel_futures=True)


def _get(remote: Remote, path: Path) -> int:
    if not _share(path, partial(matches, remote)):
        download(remote, path)
    return remote.size


def _share(target: Path, is_right: Callable[[Path], bool]) -> bool:
    """Most of LIBERO-PRO's assets are LIBERO's, which are then linked and neither fetched nor stored twice."""
    with suppress(OSError):
        benchmark, *rest = target.relative_to(data_folder()).parts
        if benchmark != "libero" and is_right(twin := data_folder().joinpath("libero", *rest)):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            target.hardlink_to(twin)
            return True
    return False


def _check(benchmark: str, folder: Path) -> None:
    """An empty or malformed task file is left for its task to name, so that the others can be played."""
    for name in (
        (suite_files.ORDER_FILE, *(f"robosuite/{each}" for each in PANDA_FILES)) if benchmark == "libero" else ()
    ):
        if not (folder / name).is_file():
            raise InputError(f"{folder / name} should be there now. The copy that it comes from lacks it.")
    for suite in suite_files.BASE if benchmark == "libero" else suite_files.PRO:
        for kind in ("bddl_files", "init_files"):
            if (
                len(list((place := folder / kind / suite_files.upstream_name(suite)).glob("*")))
                < suite_files.SIZES[suite]
            ):
                raise InputError(f"{place} should have {suite_files.SIZES[suite]} files now. Their source lacks some.")
