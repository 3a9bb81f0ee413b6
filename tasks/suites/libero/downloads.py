"""Listing a repository on GitHub or the Hugging Face Hub, and downloading its files with checks and resume."""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from capgym.errors import FaultError

GITHUB_API, GITHUB_FILES = "https://api.github.com", "https://raw.githubusercontent.com"
TIMEOUT, TRIES, FIRST_PAUSE = 60.0, 4, 1.0
T = TypeVar("T")


@dataclass(frozen=True)
class Remote:
    path: str
    url: str
    size: int
    digest: str
    """Git's SHA-1 of the blob, or the SHA-256 of a large file."""


def github_files(repository: str, revision: str) -> list[Remote]:
    url, files = (
        f"{GITHUB_API}/repos/{repository}/git/trees/{revision}?recursive=1",
        f"{GITHUB_FILES}/{repository}/{revision}",
    )

    def listing() -> list[Remote]:
        if (answer := _json(url)[0]).get("truncated"):
            raise ValueError("its list of files is cut short")
        blobs = (entry for entry in answer["tree"] if entry["type"] == "blob")
        return [Remote(each["path"], f"{files}/{quote(each['path'])}", each["size"], each["sha"]) for each in blobs]

    return _retried(url, listing)


def hub_files(dataset: str, revision: str) -> list[Remote]:
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    url, files = (
        f"{hub}/api/datasets/{dataset}/tree/{revision}?recursive=true",
        f"{hub}/datasets/{dataset}/resolve/{revision}",
    )

    def listing() -> list[Remote]:
        entries, page = [], url
        while page:
            more, page = _json(page)
            entries += [each for each in more if each["type"] == "file"]
        return [
            Remote(each["path"], f"{files}/{quote(each['path'])}", each["size"], (each.get("lfs") or each)["oid"])
            for each in entries
        ]

    return _retried(url, listing)


def download(remote: Remote, path: Path) -> None:
    """What an earlier try left of it is gone on from."""
    partial = path.with_name(f"{path.name}.partial")

    def attempt() -> None:
        have = partial.stat().st_size if partial.exists() else 0
        if have < remote.size or not have:
            with (
                urlopen(
                    Request(remote.url, headers={"Range": f"bytes={have}-"} if have else {}), timeout=TIMEOUT
                ) as response,
                partial.open("ab" if response.status == 206 else "wb") as file,
            ):
                shutil.copyfileobj(response, file)
        if partial.stat().st_size < remote.size:
            raise ValueError("the connection was cut")
        if not matches(remote, partial):
            partial.unlink()
            raise ValueError("its checksum is wrong")
        partial.replace(path)

    if not (path.exists() and matches(remote, path)):
        path.parent.mkdir(parents=True, exist_ok=True)
        _retried(remote.url, attempt)


def matches(remote: Remote, path: Path) -> bool:
    content = path.read_bytes()
    digest = (
        hashlib.sha256(content) if len(remote.digest) == 64 else hashlib.sha1(b"blob %d\0" % len(content) + content)
    )
    return digest.hexdigest() == remote.digest


def _json(url: str) -> tuple[Any, str]:
    """With the address of the next page, if there is one."""
    with urlopen(url, timeout=TIMEOUT) as response:
        later = re.search(r'<([^>]+)>;\s*rel="next"', response.headers.get("Link", ""))
        return json.load(response), later[1] if later else ""


def _retried(url: str, action: Callable[[], T]) -> T:
    for attempt in range(TRIES):
        try:
            return action()
        except (OSError, HTTPException, ValueError, KeyError, TypeError, AttributeError) as error:
            if attempt == TRIES - 1 or (isinstance(error, HTTPError) and error.code in (401, 403, 404)):
                advice = "The same command goes on from here, and --from DIR takes a clone in its place."
                raise FaultError(f"Cannot download {url}: {error}. {advice}") from error
            time.sleep(FIRST_PAUSE * 2**attempt)
    raise AssertionError
