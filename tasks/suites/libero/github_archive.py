"""This module gets the needed files of a GitHub repository from one archive of its pinned commit.

A `Source` names the repository and the commit, and has a pattern that picks out the files that are needed. The archive
is downloaded to a temporary file and checked from end to end. Only then are the needed files written to the cache. A
manifest of their SHA-256 digests is written last, so that a later fetch can tell, with no request, that they are all
still intact. GitHub makes archives on demand, so a download that is cut has to begin again.
"""

import gzip
import hashlib
import tarfile
import tempfile
import time
import zlib
from functools import partial
from pathlib import Path
from typing import IO

import httpx2
import msgspec
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import http_stream_backoff  # type: ignore[attr-defined]

from capgym.tasks.suite import ProgressCallback
from capgym.tasks.suites.libero import file_cache
from capgym.tasks.suites.libero.file_cache import RefusedDownloadError
from capgym.tasks.suites.libero.sources import Source

GITHUB_URL = "https://github.com"
TIMEOUT_SECONDS = 60.0
"""A connection that is silent for this long counts as cut."""
DOWNLOAD_ATTEMPTS = 4
"""An archive that arrives cut or damaged is asked for this many times in all."""
RETRY_PAUSE_SECONDS = 2.0
BUSY_RETRIES = 5
"""A request is repeated this many times if the server answers that it is busy, as with the status 429."""
FIRST_BUSY_PAUSE_SECONDS = 4.0
"""Unless a busy server says how long to wait, the pauses begin with this and double, for two minutes in all."""
MAX_BUSY_PAUSE_SECONDS = 60.0

# These limits are far above what the repositories need. They keep a faulty server from filling the disk.
MAX_ARCHIVE_BYTES = 4 << 30
MAX_UNPACKED_BYTES = 8 << 30
MAX_ARCHIVE_ENTRIES = 200_000

GUESSED_ARCHIVE_BYTES = 400 << 20
"""Progress is shown against this size while an archive arrives whose size the server has not stated."""
CHUNK_BYTES = 1 << 20

_DAMAGE_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error, tarfile.TarError)
"""These mean that the archive did not arrive intact, so another attempt may succeed."""


class _Manifest(msgspec.Struct):
    """This records what was unpacked from an archive.

    Attributes:
        commit: The commit that the archive was of.
        pattern: The regular expression by which the files were chosen.
        digests: The SHA-256 digest of each file, by its path relative to the manifest's folder.
    """

    commit: str
    pattern: str
    digests: dict[str, str]


def download_from_github(source: Source, folder: Path, on_progress: ProgressCallback) -> None:
    """Put the needed files of `source` in `folder`. Nothing is downloaded if they are all there and intact."""
    manifest_file = folder / "manifest.json"
    if _is_intact(source, manifest_file):
        return
    url = f"{GITHUB_URL}/{source.repository}/archive/{source.commit}.tar.gz"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The system's temporary folder is often too small for an archive.
        with tempfile.TemporaryFile(dir=folder) as archive_file:
            _download_checked_archive(url, source, archive_file, on_progress)
            digests = _unpack_needed_files(archive_file, source, folder)
        manifest = _Manifest(source.commit, source.pattern, digests)
        manifest_file.write_bytes(msgspec.json.encode(manifest))
    except (httpx2.HTTPStatusError, HfHubHTTPError) as error:
        cause = f"the server answered {error.response.status_code} {error.response.reason_phrase}"
        raise file_cache.download_fault(url, cause) from error
    except httpx2.RequestError as error:
        raise file_cache.download_fault(url, f"the connection failed ({error})") from error
    except _DAMAGE_ERRORS as error:
        raise file_cache.download_fault(url, f"it did not arrive intact ({error})") from error
    except (OSError, RefusedDownloadError) as error:
        raise file_cache.download_fault(url, str(error)) from error


def _is_intact(source: Source, manifest_file: Path) -> bool:
    """Return whether an earlier download of this same source finished, and all its files are correct.

    A file that is missing or changed is first mended from a correct copy elsewhere in the cache, if there is one.
    """
    try:
        manifest = msgspec.json.decode(manifest_file.read_bytes(), type=_Manifest)
    except (OSError, msgspec.DecodeError):
        return False
    if manifest.commit != source.commit or manifest.pattern != source.pattern:
        return False
    for path, digest in manifest.digests.items():
        if not file_cache.restore_from_cache(manifest_file.parent / path, partial(_has_digest, digest)):
            return False
    return True


def _has_digest(digest: str, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == digest


def _download_checked_archive(url: str, source: Source, archive_file: IO[bytes], on_progress: ProgressCallback) -> None:
    """Fill `archive_file` with an archive that has passed every check, and try again if one is cut or damaged."""
    for attempt in range(1, DOWNLOAD_ATTEMPTS + 1):
        try:
            _download_archive(url, source.title, archive_file, on_progress)
            _check_archive(archive_file, source)
            return
        except (httpx2.RequestError, *_DAMAGE_ERRORS):
            if attempt == DOWNLOAD_ATTEMPTS:
                raise
            time.sleep(RETRY_PAUSE_SECONDS)


def _download_archive(url: str, title: str, archive_file: IO[bytes], on_progress: ProgressCallback) -> None:
    """Replace the content of `archive_file` with what the server sends."""
    archive_file.seek(0)
    archive_file.truncate()
    # This is the Hub library's plain HTTP request, which waits for as long as a busy server asks. It adds no token.
    request = http_stream_backoff(
        "GET",
        url,
        timeout=TIMEOUT_SECONDS,
        max_retries=BUSY_RETRIES,
        base_wait_time=FIRST_BUSY_PAUSE_SECONDS,
        max_wait_time=MAX_BUSY_PAUSE_SECONDS,
        # A failed connection is left to the caller, which begins the download again.
        retry_on_exceptions=(),
    )
    received_bytes = 0
    with request as response:
        response.raise_for_status()
        stated_length = response.headers.get("Content-Length")
        expected_bytes = int(stated_length or GUESSED_ARCHIVE_BYTES)
        for chunk in response.iter_bytes(CHUNK_BYTES):
            received_bytes += len(chunk)
            if received_bytes > MAX_ARCHIVE_BYTES:
                raise RefusedDownloadError(f"it is larger than {MAX_ARCHIVE_BYTES >> 20} MiB")
            archive_file.write(chunk)
            on_progress(title, received_bytes, max(expected_bytes, received_bytes))
    on_progress(title, received_bytes, received_bytes)


def _check_archive(archive_file: IO[bytes], source: Source) -> None:
    """Raise unless the archive is intact, names no other commit than the pinned one, and is safe to unpack."""
    _check_compression(archive_file)
    archive_file.seek(0)
    has_needed_file = False
    with tarfile.open(fileobj=archive_file, mode="r:gz") as archive:
        # Git writes the commit's hash into an archive as its comment. An archive with no comment passes.
        commit = archive.pax_headers.get("comment", source.commit)
        if commit != source.commit:
            raise RefusedDownloadError(f"it is an archive of another commit, {commit!r}")
        for count, entry in enumerate(archive, 1):
            if count > MAX_ARCHIVE_ENTRIES:
                raise RefusedDownloadError(f"it has more than {MAX_ARCHIVE_ENTRIES} entries")
            # This refuses a path that could lead out of the folder.
            file_cache.check_path(entry.name)
            path = _needed_path(entry, source)
            if path is not None:
                file_cache.check_file_size(path, entry.size)
                has_needed_file = True
    if not has_needed_file:
        raise RefusedDownloadError("it holds none of the needed files")


def _check_compression(archive_file: IO[bytes]) -> None:
    """Decompress the archive to its very end, where gzip checks its length and its CRC. `tarfile` stops earlier."""
    archive_file.seek(0)
    with gzip.GzipFile(fileobj=archive_file, mode="rb") as stream:
        while stream.read(CHUNK_BYTES):
            if stream.tell() > MAX_UNPACKED_BYTES:
                raise RefusedDownloadError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")


def _unpack_needed_files(archive_file: IO[bytes], source: Source, folder: Path) -> dict[str, str]:
    """Write the needed files of a checked archive into `folder`, and return their digests by path."""
    archive_file.seek(0)
    digests = {}
    with tarfile.open(fileobj=archive_file, mode="r:gz") as archive:
        for entry in archive:
            path = _needed_path(entry, source)
            if path is None:
                continue
            entry_file = archive.extractfile(entry)
            assert entry_file is not None
            content = entry_file.read()
            file_cache.store_file(folder / path, content)
            digests[path] = hashlib.sha256(content).hexdigest()
    return digests


def _needed_path(entry: tarfile.TarInfo, source: Source) -> str | None:
    """Return where an entry goes in the source's folder, or None if it is not needed. Links are never unpacked."""
    if not entry.isfile():
        return None
    # GitHub puts everything in one top folder, which is named after the repository and the commit.
    _, _, repository_path = entry.name.partition("/")
    return source.needed_path(repository_path)
