"""The files that capgym stores: written whole or not at all, and read with their format's version checked."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from capgym.errors import InputError

MAX_JSON_BYTES, MAX_ARRAY_BYTES = 256 << 20, 1 << 30
T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"


def to_arrays(version: int, *, compressed: bool, **arrays: Any) -> bytes:
    (np.savez_compressed if compressed else np.savez)(file := io.BytesIO(), format=version, **arrays)
    return file.getvalue()


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Makes the folder. An OSError, there or within, becomes an InputError that names it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write to the folder {folder}: {cause}.") from error


def read_versioned(path: Path, kind: type[T], known: int) -> T:
    """A JSON file, whose "format" must be the `known` one or an earlier one, which `kind` has to read too."""
    with _reading(path):
        if path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"{path} is larger than {MAX_JSON_BYTES >> 20} MiB.")
        data = (saved := path.read_bytes()).decode(json.detect_encoding(saved))
        check_format(path, msgspec.json.decode(data, type=_Versioned).format, known)
        return msgspec.json.decode(data, type=kind)


def read_arrays(path: Path, known: int, *names: str) -> list[Any]:
    """From what `to_arrays` made. Nothing in the file can run."""
    with _reading(path), zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as arrays:
        if sum(member.file_size for member in archive.infolist()) > MAX_ARRAY_BYTES:
            raise InputError(f"{path} holds more than {MAX_ARRAY_BYTES >> 20} MiB.")
        check_format(path, int(arrays["format"]), known)
        return [arrays[name] for name in names]


def check_format(path: object, version: object, known: int) -> None:
    if version not in range(1, known + 1):
        raise InputError(f"{path} has format {version!s:.20}, and this capgym reads format {known}. Upgrade capgym.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        RecursionError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
        msgspec.DecodeError,
    ) as error:
        raise InputError(f"{path} is damaged: {error}.") from error
