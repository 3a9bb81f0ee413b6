"""Digests of live Python objects, by which a resumed run tells whether it has been given the same ones.

A pickle will not do: it leaves out the code of whatever can be imported, and equal objects may pickle differently.
"""

import dis
import hashlib
import os
import re
import secrets
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from capgym.agents.model import CREDENTIAL_NAME
from capgym.records.agent import CONNECTION_SETTINGS
from capgym.runs.provenance import is_installed

SCENE_DECIMALS = 6
"""A scene's numbers are rounded to these, since another CPU may compute their last bits differently."""
NATIVE_SUFFIXES = (".safetensors", ".onnx", ".gguf", ".h5", ".hdf5", ".parquet", ".engine", ".tflite")
"""Of weights and data that compiled code reads, so that Python never opens them."""
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]{2,}")


def fingerprint(value: object) -> str:
    """A digest of an object's state, of the user's code behind it, and of the environment variables that this names.

    If the object is nested too deeply to be read, the digest is random, so that it matches no other.
    """
    return _Walk(is_scene=False).short_digest(value)


def scene_fingerprint(value: object) -> str:
    """Like `fingerprint`, but the same on any machine of a cluster."""
    return _Walk(is_scene=True).short_digest(value)


def named_variables(words: Iterable[str]) -> list[tuple[str, str]]:
    """Those of the words that are variables of the environment, with their values. Keys may change, so they are not."""
    names = {word for word in words if _VARIABLE.fullmatch(word) and not CREDENTIAL_NAME.search(word)}
    return [(name, os.environ[name]) for name in sorted(names) if name in os.environ]


def named_files(words: Iterable[str], folder: Path) -> list[bytes]:
    """Digests of the weights and data that the words name, in that folder or in the working directory."""
    names = sorted({word for word in words if word.endswith(NATIVE_SUFFIXES)})
    files = [place / os.path.expanduser(name) for name in names for place in (folder, Path.cwd())]  # noqa: PTH111
    found = dict.fromkeys(file for file in files if os.path.isfile(file))  # noqa: PTH113
    return sorted({_file_digest(str(file), file.stat().st_mtime_ns) for file in found})


def is_ours(value: object) -> bool:
    """Whether it is one of capgym's own classes, or an object of one."""
    kind = value if isinstance(value, type) else type(value)
    return str(kind.__module__).startswith("capgym.")


class _Walk:
    def __init__(self, is_scene: bool) -> None:
        self._is_scene = is_scene
        self._seen: dict[int, tuple[object, bytes]] = {}
        """By id. Each object is kept alive here, so that its id cannot go to another."""

    def short_digest(self, value: object) -> str:
        try:
            return self._digest(value).hex()[:16]
        except RecursionError:
            return f"unknown-{secrets.token_hex(4)}"

    def _digest(self, value: Any) -> bytes:
        if isinstance(value, float) and self._is_scene:
            value = round(float(value), SCENE_DECIMALS) + 0.0
        if type(value) is bytes:
            return hashlib.sha256(value).digest()
        if value is None or type(value) in (bool, int, float, complex, str):
            files = named_files([value], Path()) if type(value) is str and not self._is_scene else []
            return hashlib.sha256(b"".join([ascii(value).encode(), *files])).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"a cycle"
            parts = b"".join(map(self._digest, self._parts(value)))
            self._seen[id(value)] = value, hashlib.sha256(type(value).__name__.encode() + parts).digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[object]:
        """What an object is made of."""
        if type(value) in (list, tuple):
            return list(value)
        if type(value) in (set, frozenset):
            return sorted(map(self._digest, value))
        if type(value) in (dict, types.MappingProxyType):
            return list(value.items())
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            is_rounded = self._is_scene and value.dtype.kind == "f"
            array = value.round(SCENE_DECIMALS) + 0.0 if is_rounded else value
            return str(array.dtype), array.shape, array.tobytes()
        if isinstance(value, PurePath):
            return [str(value)]
        if isinstance(value, type):
            return _class_parts(value)
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, types.ModuleType):
            return [_module_digest(value.__name__)]
        if isinstance(value, property):
            return [value.fget, value.fset]
        return _object_parts(value)

    def _function_parts(self, function: types.FunctionType) -> Iterator[object]:
        code = function.__code__
        yield from (_contents(cell) for cell in function.__closure__ or ())
        if is_installed(code.co_filename):
            yield from (function.__qualname__, _module_digest(function.__module__))
            return
        yield from (code, function.__defaults__, function.__kwdefaults__)
        steps = [step for each in _with_inner_code(code) for step in dis.get_instructions(each)]
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        # Names such as __file__ say only where the code lies.
        yield {name: function.__globals__.get(name) for name in sorted(names) if not name.startswith("__")}
        words = {step.argval for step in steps if isinstance(step.argval, str)}
        if not self._is_scene and words & {"environ", "getenv"}:
            yield named_variables(words)


def _class_parts(kind: type) -> Iterator[object]:
    yield kind.__qualname__
    module = sys.modules.get(kind.__module__)
    file = getattr(module, "__file__", None)
    if kind.__module__.partition(".")[0] in sys.stdlib_module_names or (file and is_installed(file)):
        yield _module_digest(kind.__module__)
        return
    yield kind.__bases__
    # Python's own entries say where the class lies, or come and go as it is used.
    yield {name: each for name, each in vars(kind).items() if not name.startswith(("__", "_abc_")) or callable(each)}


def _object_parts(value: Any) -> Iterable[object]:
    if value is os.environ:
        return []
    # Ours say for themselves which of their settings matter.
    if is_ours(value) and callable(getattr(value, "settings", None)):
        return [_lasting(value.settings())]
    if is_ours(value) and hasattr(value, "act"):
        info = value.describe()
        return [info.kind, info.name, _lasting(info.settings)]
    if "__wrapped__" in getattr(value, "__dict__", ()) or isinstance(value, staticmethod | classmethod):
        return [value.__wrapped__]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        # A lock or an open file holds no settings.
        return []
    if isinstance(reduced, str):
        return [reduced]
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    return [_without_cached(part, type(value)) if type(part) is dict else part for part in parts]


def _without_cached(state: dict[Any, object], kind: type) -> dict[Any, object]:
    """Leave out cached properties, which follow from the rest and are there only once the object has been used."""
    return {
        name: each for name, each in state.items() if not isinstance(getattr(kind, str(name), None), cached_property)
    }


def _lasting(settings: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in settings.items() if name not in CONNECTION_SETTINGS}


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _with_inner_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_inner_code(constant)


def _module_digest(name: str | None) -> tuple[object, ...]:
    """A module by its name, its package's version and its file. Python's and ours are known by their versions."""
    package = str(name).partition(".")[0]
    file = getattr(sys.modules.get(str(name)), "__file__", None)
    if package == "capgym" or package in sys.stdlib_module_names or not file or not Path(file).is_file():
        return (name,)
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    return name, version, _file_digest(file, Path(file).stat().st_mtime_ns)


@cache
def _file_digest(file: str, modified: int) -> bytes:
    with Path(file).open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()
