"""This module writes LIBERO's files into the user's cache, and holds the rules that every download obeys.

The cache has a folder for each benchmark, "libero" and "libero-pro". Most of LIBERO-PRO's assets are the same as
LIBERO's, so those are hard links to LIBERO's files, and are stored once.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from capgym.errors import FaultError
from capgym.source_files import data_folder

MAX_FILE_BYTES = 256 << 20
"""A download may hold no needed file larger than this. The largest that is known, a texture, has 13 MB."""


class RefusedDownloadError(Exception):
    """This is raised for a download that is unsafe, too large or not what was asked for."""


def download_fault(url: str, cause: str) -> FaultError:
    """Return the error that tells the user why a download failed, and what to do next."""
    advice = "The same command goes on from here, and --from DIR takes a clone in its place."
    return FaultError(f"Cannot download {url}: {cause.rstrip('.')}. {advice}")


def check_path(path: str) -> None:
    """Refuse a path from a server if it could lead out of the folder to which it is joined."""
    parts = re.split(r"[/\\]", path)
    is_absolute = parts[0] == ""
    if is_absolute or ".." in parts:
        raise RefusedDownloadError(f"it holds the unsafe path {path!r}")


def check_file_size(name: str, size: int) -> None:
    """Refuse a file whose `size` in bytes is over the limit."""
    if size > MAX_FILE_BYTES:
        raise RefusedDownloadError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB")


def store_file(target: Path, content: bytes) -> None:
    """Make a file of the cache hold `content`. If this is interrupted, the file is never left half written."""
    if restore_from_cache(target, lambda cached_content: cached_content == content):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial_file = target.with_name(f"{target.name}.partial")
    partial_file.write_bytes(content)
    partial_file.replace(target)


def restore_from_cache(target: Path, is_correct: Callable[[bytes], bool]) -> bool:
    """Try to get a correct file at `target` from what the cache already holds, and return whether that worked.

    It works if the file is correct already, or if LIBERO has a correct file at the same path, which is then linked.
    """
    with suppress(OSError):
        if is_correct(target.read_bytes()):
            return True
    benchmark, *path_parts = target.relative_to(data_folder()).parts
    if benchmark == "libero":
        return False
    libero_file = data_folder().joinpath("libero", *path_parts)
    # LIBERO may have no such file, and some file systems have no hard links.
    with suppress(OSError):
        if is_correct(libero_file.read_bytes()):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            target.hardlink_to(libero_file)
            return True
    return False
