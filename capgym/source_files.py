"""Reading the text and Python files that users write, however their editor saved them."""

import codecs
import hashlib
import linecache
import os
import sys
import tokenize
import traceback
from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from capgym.errors import InputError

MAX_FILE_BYTES = 4 << 20

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def listed(given: Any) -> list[Any]:
    """One path, name or object, or several."""
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def tidy(text: str) -> str:
    """With no byte-order mark, and with "\\n" wherever Python's parser ends a line."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def valid_text(text: str) -> str:
    """With "?" for each half of a surrogate pair, which JSON can spell and UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()


def read_text(path: Path, kind: str, error: type[InputError] = InputError) -> str:
    """The file's text with "\\n" line ends, from UTF-8, UTF-16, a declared encoding or Windows-1252."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as cause:
        raise error(f"Cannot read the {kind} {path}: {cause.strerror}.") from cause
    if len(data) > MAX_FILE_BYTES:
        raise error(f"The {kind} {path} is larger than {MAX_FILE_BYTES >> 20} MiB.")
    for encoding in _likely_encodings(data):
        with suppress(UnicodeError, LookupError):
            text = data.decode(encoding)
            if "\0" not in text:
                # DOS editors end a file with Ctrl-Z.
                return tidy(text).removesuffix("\x1a")
    raise error(f"The {kind} {path} is not text. Save it as UTF-8.")


def import_file(path: Path, kind: str, error: type[InputError] = InputError) -> ModuleType:
    """Run a user's Python file, unconfined, as a module. A mistake in it is reported with its line."""
    source, filename = read_text(path, kind, error), str(path.resolve())
    module = ModuleType(f"_capgym_file_{hashlib.sha256(filename.encode()).hexdigest()[:12]}")
    module.__file__ = filename
    sys.modules[module.__name__] = module
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    # As for a script, modules beside the file can be imported; but they never shadow installed ones.
    folder = str(path.resolve().parent)
    sys.path.append(folder)
    try:
        exec(compile(source, filename, "exec"), vars(module))
    except SyntaxError as cause:
        raise error(f"{cause.filename}, line {cause.lineno}: SyntaxError: {cause.msg}") from cause
    except (Exception, SystemExit) as cause:
        raise error(f"{place_in(path, cause) or path}: {type(cause).__name__}: {cause}") from cause
    finally:
        sys.path.reverse()
        sys.path.remove(folder)
        sys.path.reverse()
    with suppress(OSError, RuntimeError):
        mark = _trust_mark(path)
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return module


def place_in(path: Path, error: BaseException) -> str | None:
    """The file with its last line that the exception passed through, if there is one."""
    names = str(path), str(path.resolve())
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename in names]
    return f"{path}, line {lines[-1]}" if lines else None


def was_run_here(path: Path) -> bool:
    """Whether this user has had capgym run this very file before, which no shared record can fake."""
    with suppress(OSError, RuntimeError):
        return _trust_mark(path).exists()
    return False


def data_folder() -> Path:
    """The user's cache."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "capgym")
    return Path(os.environ.get("CAPGYM_DATA") or usual).expanduser().absolute()


def _trust_mark(path: Path) -> Path:
    with path.open("rb") as file:
        digest = hashlib.sha256(os.fsencode(path.resolve()) + b"\0" + file.read(MAX_FILE_BYTES + 1))
    return data_folder() / "run-files" / digest.hexdigest()


def _likely_encodings(data: bytes) -> list[str]:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ["utf-16"]
    try:
        declared = tokenize.detect_encoding(BytesIO(data).readline)[0]
    except SyntaxError:
        declared = "utf-8-sig"
    return [declared, "cp1252"]
