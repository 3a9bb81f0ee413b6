"""This module reads the text files that users write, however their editor saved them, and runs their Python files."""

import codecs
import hashlib
import linecache
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from capgym.errors import InputError

MAX_FILE_BYTES = 4 << 20
ENCODINGS = ("utf-8", "windows-1252", "utf-16le", "utf-16be")
"""A file may be in one of these. The first two are tried in turn, and UTF-16 is known by its byte-order mark."""
_EMPTY_FILES = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
"""The decoder would take a file with no text at all for one that it cannot read."""

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""An argument of this type takes one path, or several."""


def as_list(given: Any) -> list[Any]:
    """Return a list for an argument that takes either one path, name or object, or several."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    return list(given)


def normalize_newlines(text: str) -> str:
    """Return the text without a byte-order mark, and with "\\n" wherever Python's parser would end a line."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def valid_text(text: str) -> str:
    """Return the text with "?" for each lone half of a surrogate pair, which JSON can spell and UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()


def read_text(path: Path, kind: str, error: type[InputError] = InputError) -> str:
    """Return the text of a file in UTF-8, UTF-16 or Windows-1252, with "\\n" for its line ends.

    Args:
        path: The file.
        kind: What to call the file in a message, such as "task file".
        error: The class of the error that is raised if it cannot be read.
    """
    from bs4 import UnicodeDammit

    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as cause:
        raise error(f"Cannot read the {kind} {path}: {cause.strerror}.") from cause
    if len(data) > MAX_FILE_BYTES:
        raise error(f"The {kind} {path} is larger than {MAX_FILE_BYTES >> 20} MiB.")
    if data in _EMPTY_FILES:
        return ""
    decoded = UnicodeDammit(data, user_encodings=ENCODINGS[:2])
    text = decoded.unicode_markup or ""
    if decoded.contains_replacement_characters or decoded.original_encoding not in ENCODINGS or "\0" in text:
        raise error(f"The {kind} {path} is not text. Save it as UTF-8.")
    # DOS editors end a file with Ctrl-Z.
    return normalize_newlines(text).removesuffix("\x1a")


def import_file(path: Path, kind: str, error: type[InputError] = InputError) -> ModuleType:
    """Run a user's Python file as a module, outside the sandbox. A mistake in it is reported with its line.

    The modules beside it can be imported only during this call, and not later from its functions. `kind` and `error`
    are as for `read_text`.
    """
    source = read_text(path, kind, error)
    filename = str(path.resolve())
    # A name made from the path cannot clash with an installed module, as "tasks" would.
    module = ModuleType(f"_capgym_file_{hashlib.sha256(filename.encode()).hexdigest()[:12]}")
    module.__file__ = filename
    sys.modules[module.__name__] = module
    # Tracebacks then show the lines as they were decoded here.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    try:
        with _importing_from(path.resolve().parent):
            exec(compile(source, filename, "exec"), vars(module))
    except SyntaxError as cause:
        raise error(f"{cause.filename}, line {cause.lineno}: SyntaxError: {cause.msg}") from cause
    except (Exception, SystemExit) as cause:
        raise error(f"{place_in(path, cause) or path}: {type(cause).__name__}: {cause}") from cause
    # An episode's record names its files, and may come from a stranger. So a replay of it runs one only if this marker
    # shows that the user has run it before. Without the marker, the replay asks the user to name the file.
    with suppress(OSError, RuntimeError):
        marker = _run_marker(path)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return module


def place_in(path: Path, error: BaseException) -> str | None:
    """Return "FILE, line N" for the last line of that file which the exception passed through, if there is one."""
    filenames = (str(path), str(path.resolve()))
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename in filenames]
    return f"{path}, line {lines[-1]}" if lines else None


def was_run_here(path: Path) -> bool:
    """Return whether this user has had capgym run a file with this path and these contents before."""
    try:
        return _run_marker(path).exists()
    except (OSError, RuntimeError):
        return False


def data_folder() -> Path:
    """Return the folder in which capgym keeps this user's downloads and notes: CAPGYM_DATA, or one in the cache."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "capgym")
    return Path(os.environ.get("CAPGYM_DATA") or default).expanduser().absolute()


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let the modules in a folder be imported, as those beside a script can, but never in place of installed ones."""
    sys.path.append(str(folder))
    try:
        yield
    finally:
        # The user's code may have put the same folder at the front, and that entry has to stay.
        last_index = max(index for index, entry in enumerate(sys.path) if entry == str(folder))
        del sys.path[last_index]


def _run_marker(path: Path) -> Path:
    """Return the empty file whose presence shows that a file with this path and these contents has been run."""
    with path.open("rb") as file:
        digest = hashlib.sha256(os.fsencode(path.resolve()) + b"\0" + file.read(MAX_FILE_BYTES + 1))
    return data_folder() / "run-files" / digest.hexdigest()
