"""This module carries out `capgym tasks fetch`: it puts the files of LIBERO or LIBERO-PRO in the user's cache.

These are two benchmarks of manipulation tasks. A benchmark's files come from several repositories, called its sources.
Each source is copied from a local clone if the user gives one, and is otherwise downloaded. A marker file is written
last, and tasks load only once it exists.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from capgym.errors import InputError, unknown_name
from capgym.source_files import data_folder
from capgym.tasks.suite import ProgressCallback
from capgym.tasks.suites.libero import suite_files
from capgym.tasks.suites.libero.file_cache import store_file
from capgym.tasks.suites.libero.sources import LIBERO_PRO_OBJECTS, SOURCES, Source


def _ignore_progress(title: str, done_bytes: int, total_bytes: int) -> None:
    pass


def fetch(name: str, clones: Sequence[Path] = (), on_progress: ProgressCallback = _ignore_progress) -> Path:
    """Get a benchmark's files, and return their folder. Files that are already there and intact are left alone.

    Args:
        name: Either "libero" or "libero-pro". The second needs the first, and fetches it too if it is missing.
        clones: Local copies of any of the sources. They are copied without a check of their content.
        on_progress: This is called with a source's title, the bytes of it that are done, and its bytes in all.
    """
    benchmark = name.strip().lower()
    if benchmark not in SOURCES:
        raise InputError(unknown_name("benchmark", name, SOURCES))
    for clone in clones:
        _check_clone(clone)
    has_libero = (data_folder() / "libero" / suite_files.COMPLETE_MARKER).exists()
    if benchmark != "libero" and not has_libero:
        _fetch_benchmark("libero", clones, on_progress)
    return _fetch_benchmark(benchmark, clones, on_progress)


def _check_clone(clone: Path) -> None:
    """Refuse a folder that is not a copy of any source."""
    for sources in SOURCES.values():
        if any(source.root_in(clone) for source in sources):
            return
    raise InputError(f"{clone} is no clone of LIBERO, of LIBERO-PRO or its data set, or of robosuite.")


def _fetch_benchmark(benchmark: str, clones: Sequence[Path], on_progress: ProgressCallback) -> Path:
    """Get every source of one benchmark, mark its folder as complete, and return that folder."""
    folder = data_folder() / benchmark
    for source in SOURCES[benchmark]:
        clone_root = _find_clone_root(source, clones)
        if clone_root:
            _copy_from_clone(source, clone_root, folder / source.cache_subfolder, on_progress)
        else:
            _download(source, folder / source.cache_subfolder, on_progress)
    _check_nothing_is_missing(benchmark, folder)
    (folder / suite_files.COMPLETE_MARKER).touch()
    return folder


def _find_clone_root(source: Source, clones: Sequence[Path]) -> Path | None:
    """Return the folder of the source's files in the best of the clones, or None if no clone has them."""
    # A clone of LIBERO-PRO has LIBERO's files too, but not always as LIBERO has them, so it is tried last.
    ordered_clones = sorted(clones, key=lambda clone: LIBERO_PRO_OBJECTS.root_in(clone) is not None)
    for clone in ordered_clones:
        root = source.root_in(clone)
        if root:
            return root
    return None


def _copy_from_clone(source: Source, root: Path, folder: Path, on_progress: ProgressCallback) -> None:
    """Copy the needed files from under `root` into `folder`."""
    files = []
    for top_folder in root.iterdir():
        # Hidden folders, such as .git, are large and hold nothing that is needed.
        if not top_folder.is_dir() or top_folder.name.startswith("."):
            continue
        for file in top_folder.rglob("*"):
            if re.fullmatch(source.pattern, file.relative_to(root).as_posix()):
                files.append(file)
    total_bytes = sum(file.stat().st_size for file in files)
    done_bytes = 0
    for file in files:
        content = file.read_bytes()
        store_file(folder / file.relative_to(root), content)
        done_bytes += len(content)
        on_progress(source.title, done_bytes, total_bytes)


def _download(source: Source, folder: Path, on_progress: ProgressCallback) -> None:
    """Download the needed files into `folder`. Only this imports `huggingface_hub`, which is slow to load."""
    from capgym.tasks.suites.libero.github_archive import download_from_github
    from capgym.tasks.suites.libero.hub_dataset import download_from_hub

    if source.host == "github":
        download_from_github(source, folder, on_progress)
    else:
        download_from_hub(source, folder, on_progress)


def _check_nothing_is_missing(benchmark: str, folder: Path) -> None:
    """Raise an error if the folder lacks one of the main files, or has too few files for a suite.

    An empty or malformed task file passes. Its own task reports it later, so that the other tasks can be played.
    """
    if benchmark == "libero":
        required_files = [suite_files.TASK_ORDER_FILE, *suite_files.PANDA_FILES]
        suites = list(suite_files.LIBERO_SIZES)
    else:
        required_files = []
        suites = suite_files.PRO_SUITES
    for name in required_files:
        if not (folder / name).is_file():
            raise InputError(f"{folder / name} should be there now. The copy that it comes from lacks it.")
    for suite in suites:
        task_count = suite_files.SUITE_SIZES[suite]
        # Each task has a description in the first folder, and its initial states in the second.
        for kind in ("bddl_files", "init_files"):
            suite_folder = folder / kind / suite_files.upstream_name(suite)
            if len(list(suite_folder.glob("*"))) < task_count:
                raise InputError(f"{suite_folder} should have {task_count} files now. Their source lacks some.")
