"""This module writes capgym's own files whole or not at all, and checks their format's version as it reads them."""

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

MAX_JSON_BYTES = 256 << 20
MAX_ARRAY_BYTES = 1 << 30
_DAMAGE_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    RecursionError,
    MemoryError,
    zipfile.BadZipFile,
    zlib.error,
    msgspec.DecodeError,
)
"""The readers of JSON and of NumPy's archives raise these on a damaged file."""

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    """This reads only the version out of a JSON file, whose other fields depend on it."""

    format: int


def to_json(value: object) -> bytes:
    """Return a value as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"


def to_arrays(version: int, *, compressed: bool, **arrays: Any) -> bytes:
    """Return the contents of an `.npz` file that holds the named arrays and its format's version."""
    file = io.BytesIO()
    save = np.savez_compressed if compressed else np.savez
    save(file, format=version, **arrays)
    return file.getvalue()


def write_atomically(path: Path, data: bytes, *, sync: bool = False) -> None:
    """Write a file so that a reader sees either all of the old contents, or all of the new.

    With `sync`, the data is on the disk before the name leads to it, so that a power cut leaves no empty file.
    Two threads of one process must not write the same path at once, since they would share the temporary file.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Make the folder, and turn an OSError from that or from the block into an InputError that names the folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write to the folder {folder}: {cause}.") from error


def read_versioned(path: Path, kind: type[T], newest_format: int) -> T:
    """Read a JSON file into the type `kind`, which must be able to hold every format up to `newest_format`.

    The file gives its version, from 1 upwards, in its field "format". A newer or damaged one raises an InputError.
    """
    with _naming_read_errors(path):
        if path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"{path} is larger than {MAX_JSON_BYTES >> 20} MiB.")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        check_format(path, msgspec.json.decode(text, type=_Versioned).format, newest_format)
        return msgspec.json.decode(text, type=kind)


def read_arrays(path: Path, newest_format: int, *names: str) -> list[Any]:
    """Read the named arrays from a file that `to_arrays` made. Pickles are refused, so nothing in it can run."""
    with _naming_read_errors(path), zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as arrays:
        if sum(member.file_size for member in archive.infolist()) > MAX_ARRAY_BYTES:
            raise InputError(f"{path} holds more than {MAX_ARRAY_BYTES >> 20} MiB.")
        check_format(path, int(arrays["format"]), newest_format)
        return [arrays[name] for name in names]


def check_format(path: object, version: object, newest_format: int) -> None:
    """Raise an InputError unless the `version` that a file states is one that this capgym can read."""
    if version not in range(1, newest_format + 1):
        raise InputError(
            f"{path} has format {version!s:.20}, and this capgym reads format {newest_format}. Upgrade capgym."
        )


@contextmanager
def _naming_read_errors(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into an InputError that names the file."""
    try:
        yield
    # An InputError is also a ValueError, which the last clause would report as damage.
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _DAMAGE_ERRORS as error:
        raise InputError(f"{path} is damaged: {error}.") from error
