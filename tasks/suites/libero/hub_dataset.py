"""This module gets the needed files of a data set on the Hugging Face Hub, at its pinned commit.

A `Source` names the data set and the commit, and has a pattern that picks out the files that are needed.
`huggingface_hub` makes every request, so the user's token and `HF_ENDPOINT` apply, and so do the library's retries and
its waits at a rate limit. The library checks only a file's size, so each file is checked here against the digest in the
Hub's listing before it enters the cache.
"""

import hashlib
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import HfApi, RepoFile
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, XetDownloadError
from huggingface_hub.utils.tqdm import tqdm

from capgym.tasks.suite import ProgressCallback
from capgym.tasks.suites.libero import file_cache
from capgym.tasks.suites.libero.file_cache import RefusedDownloadError
from capgym.tasks.suites.libero.sources import Source

CONCURRENT_DOWNLOADS = 6

_HUB_ERRORS = (httpx2.HTTPError, OSError, XetDownloadError, RefusedDownloadError)
_MALFORMED_ANSWER_ERRORS = (ValueError, KeyError, TypeError)
"""The library raises these if a mirror or a proxy answers with something that the Hub would not."""
_STATUSES_THAT_A_TOKEN_MAY_MEND = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)


class _SizeGuard(tqdm):
    """This takes the place of the library's progress bar. It draws nothing, and stops a download that is too large."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["disable"] = True
        super().__init__(*args, **kwargs)  # type: ignore[no-untyped-call]
        self._received_bytes = 0

    def update(self, n: float | None = 1) -> None:
        """Count `n` more bytes."""
        self._received_bytes += int(n or 0)
        file_cache.check_file_size("a file", self._received_bytes)


def download_from_hub(source: Source, folder: Path, on_progress: ProgressCallback) -> None:
    """Put the needed files of `source` in `folder`. Those that are already there and intact are not downloaded."""
    hub = HfApi(library_name="capgym")
    try:
        files = _list_needed_files(hub, source, folder)
        _download_files(hub, source, files, on_progress)
    except (*_HUB_ERRORS, *_MALFORMED_ANSWER_ERRORS) as error:
        url = f"{hub.endpoint}/datasets/{source.repository}"
        raise file_cache.download_fault(url, _explain(error)) from error


def _list_needed_files(hub: HfApi, source: Source, folder: Path) -> dict[Path, RepoFile]:
    """Return the Hub's entry for each needed file, by the path that the file is to have in the cache."""
    files = {}
    for entry in hub.list_repo_tree(source.repository, repo_type="dataset", revision=source.commit, recursive=True):
        path = source.needed_path(entry.path)
        if isinstance(entry, RepoFile) and path is not None:
            # These refuse a path that could lead out of `folder`, and a file that is too large.
            file_cache.check_path(path)
            file_cache.check_file_size(path, entry.size)
            files[folder / path] = entry
    return files


def _download_files(hub: HfApi, source: Source, files: dict[Path, RepoFile], on_progress: ProgressCallback) -> None:
    """Download several files at a time, and stop at the first that fails."""
    total_bytes = sum(entry.size for entry in files.values())
    done_bytes = 0
    # The library keeps locks and notes beside what it downloads, and those should not stay in the cache.
    with tempfile.TemporaryDirectory() as scratch_folder:
        download_file = partial(_download_file, hub, source, scratch_folder)
        pool = ThreadPoolExecutor(CONCURRENT_DOWNLOADS)
        try:
            for size in pool.map(download_file, files.values(), files.keys()):
                done_bytes += size
                on_progress(source.title, done_bytes, total_bytes)
        finally:
            pool.shutdown(cancel_futures=True)


def _download_file(hub: HfApi, source: Source, scratch_folder: str, entry: RepoFile, target: Path) -> int:
    """Make `target` hold the file that `entry` lists, and return its size in bytes. This runs in a worker thread."""
    # This succeeds if `target` is correct already, or can be linked to a correct copy elsewhere in the cache.
    if file_cache.restore_from_cache(target, partial(_has_listed_digest, entry)):
        return entry.size
    downloaded_file = hub.hf_hub_download(
        source.repository,
        entry.path,
        repo_type="dataset",
        revision=source.commit,
        local_dir=scratch_folder,
        cache_dir=scratch_folder,
        tqdm_class=_SizeGuard,
    )
    content = Path(downloaded_file).read_bytes()
    if not _has_listed_digest(entry, content):
        raise RefusedDownloadError(f"the checksum of {entry.path} is wrong")
    file_cache.store_file(target, content)
    return entry.size


def _has_listed_digest(entry: RepoFile, content: bytes) -> bool:
    """Compare `content` with the listing, which has a SHA-256 for a file in Git LFS, and Git's own SHA-1 otherwise."""
    if entry.lfs:
        return hashlib.sha256(content).hexdigest() == entry.lfs.sha256
    git_blob = b"blob %d\0" % len(content) + content
    return hashlib.sha1(git_blob).hexdigest() == entry.blob_id


def _explain(error: BaseException) -> str:
    """Return the cause of a failed download in one line, with advice if a token may help."""
    # The library reports any failed look-up as a file that is missing from its own cache.
    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if not isinstance(error, HfHubHTTPError):
        return " ".join(str(error).split())
    status = error.response.status_code
    cause = f"the server answered {status} {error.response.reason_phrase}"
    if status in _STATUSES_THAT_A_TOKEN_MAY_MEND:
        return f"{cause}. A valid token may help: set HF_TOKEN, or run `hf auth login`"
    return cause
