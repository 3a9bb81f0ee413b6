"""This module computes digests of live Python objects, by which a resumed run tells whether it has the same ones.

A pickle will not do: it leaves out the code of whatever can be imported, and equal objects may pickle differently. So
an object is taken apart into smaller values, down to numbers and strings, and the digests of those are combined. The
user's own functions and classes count with their bytecode. Installed ones count with their package's version.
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
"""A scene's numbers are rounded to this many decimals, since another CPU may compute their last bits differently."""
NATIVE_SUFFIXES = (".safetensors", ".onnx", ".gguf", ".h5", ".hdf5", ".parquet", ".engine", ".tflite")
"""Compiled code reads weights and data of these kinds, so watching what Python opens would miss them."""
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]{2,}")


def fingerprint(value: object) -> str:
    """Return a digest of an object's state and of the user's code behind it.

    It also covers the environment variables that this code names, and the files of weights or data that a string names.
    If the object is nested too deeply to be read, the digest is random, so that it matches no other.
    """
    return _Digester(is_scene=False).short_digest(value)


def scene_fingerprint(value: object) -> str:
    """Return a digest like `fingerprint`'s for a task's scene, which is to be the same on any machine.

    Numbers are rounded. The files and the environment variables that the scene names are not read.
    """
    return _Digester(is_scene=True).short_digest(value)


def named_variables(texts: Iterable[str]) -> list[tuple[str, str]]:
    """Return the texts that are names of environment variables, with their values. API keys are left out."""
    names = {text for text in texts if _VARIABLE_NAME.fullmatch(text) and not CREDENTIAL_NAME.search(text)}
    return [(name, os.environ[name]) for name in sorted(names) if name in os.environ]


def named_files(texts: Iterable[str], folder: Path) -> list[bytes]:
    """Return the digests of the weights and data that the texts name, in `folder` or in the working directory."""
    digests = set()
    for text in texts:
        if not text.endswith(NATIVE_SUFFIXES):
            continue
        for parent in (folder, Path.cwd()):
            # Unlike Path's methods, these two do not raise for a text that is no possible path.
            file = parent / os.path.expanduser(text)  # noqa: PTH111
            if os.path.isfile(file):  # noqa: PTH113
                digests.add(_file_digest(str(file), file.stat().st_mtime_ns))
    return sorted(digests)


def is_ours(value: object) -> bool:
    """Return whether this is one of capgym's own classes, or an object of one."""
    kind = value if isinstance(value, type) else type(value)
    return str(kind.__module__).startswith("capgym.")


class _Digester:
    """This computes the digest of one object, and of all that it refers to."""

    def __init__(self, is_scene: bool) -> None:
        self._is_scene = is_scene
        self._visited: dict[int, tuple[object, bytes]] = {}
        """This holds each object with its digest, by id. Keeping the object alive keeps its id from being reused."""

    def short_digest(self, value: object) -> str:
        try:
            return self._digest(value).hex()[:16]
        except RecursionError:
            return f"unknown-{secrets.token_hex(4)}"

    def _digest(self, value: Any) -> bytes:
        if isinstance(value, float) and self._is_scene:
            # Adding zero turns -0.0 into 0.0.
            value = round(float(value), SCENE_DECIMALS) + 0.0
        if type(value) is bytes:
            return hashlib.sha256(value).digest()
        if value is None or type(value) in (bool, int, float, complex, str):
            data = ascii(value).encode()
            if type(value) is str and not self._is_scene:
                data += b"".join(named_files([value], Path()))
            return hashlib.sha256(data).digest()
        if id(value) not in self._visited:
            # A part that leads back to this object gets this placeholder.
            self._visited[id(value)] = (value, b"a cycle")
            part_digests = b"".join(self._digest(part) for part in self._parts(value))
            digest = hashlib.sha256(type(value).__name__.encode() + part_digests).digest()
            self._visited[id(value)] = (value, digest)
        _, digest = self._visited[id(value)]
        return digest

    def _parts(self, value: Any) -> Iterable[object]:
        """Return the smaller values that make up an object."""
        if type(value) in (list, tuple):
            return list(value)
        if type(value) in (set, frozenset):
            return sorted(self._digest(member) for member in value)
        if type(value) in (dict, types.MappingProxyType):
            return list(value.items())
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            if self._is_scene and value.dtype.kind == "f":
                value = value.round(SCENE_DECIMALS) + 0.0
            return str(value.dtype), value.shape, value.tobytes()
        if isinstance(value, PurePath):
            return [str(value)]
        if isinstance(value, type):
            return _class_parts(value)
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, types.ModuleType):
            return [_module_identity(value.__name__)]
        if isinstance(value, property):
            return [value.fget, value.fset]
        return _instance_parts(value)

    def _function_parts(self, function: types.FunctionType) -> Iterator[object]:
        """Yield a function's closure, and for a user's own also its code, its defaults and the globals that it uses."""
        for cell in function.__closure__ or ():
            yield _cell_contents(cell)
        code = function.__code__
        if is_installed(code.co_filename):
            yield function.__qualname__
            yield _module_identity(function.__module__)
            return
        yield from (code, function.__defaults__, function.__kwdefaults__)
        instructions = list(_all_instructions(code))
        global_names = {step.argval for step in instructions if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        # Names such as __file__ say only where the code lies.
        yield {name: function.__globals__.get(name) for name in sorted(global_names) if not name.startswith("__")}
        texts = {step.argval for step in instructions if isinstance(step.argval, str)}
        if not self._is_scene and ("environ" in texts or "getenv" in texts):
            yield named_variables(texts)


def _class_parts(kind: type) -> Iterator[object]:
    """Yield a class's name, and then its module's identity if it is installed, or else its bases and its members."""
    yield kind.__qualname__
    package = kind.__module__.partition(".")[0]
    file = _module_file(kind.__module__)
    if package in sys.stdlib_module_names or (file and is_installed(file)):
        yield _module_identity(kind.__module__)
        return
    yield kind.__bases__
    # Python's own entries say where the class lies, or come and go as it is used.
    yield {
        name: member for name, member in vars(kind).items() if callable(member) or not name.startswith(("__", "_abc_"))
    }


def _instance_parts(value: Any) -> Iterable[object]:
    """Return the parts of any other object, which are mostly those that pickling it would store."""
    if value is os.environ:
        # Only the variables that the code names count.
        return []
    # Our own agents, and their helpers such as vision models, say for themselves which of their settings matter.
    if is_ours(value) and callable(getattr(value, "settings", None)):
        return [_without_connection_settings(value.settings())]
    if is_ours(value) and hasattr(value, "act"):
        info = value.describe()
        return [info.kind, info.name, _without_connection_settings(info.settings)]
    if "__wrapped__" in getattr(value, "__dict__", ()) or isinstance(value, staticmethod | classmethod):
        return [value.__wrapped__]
    try:
        # The 4 is the version of pickle's protocol.
        pickle_recipe = value.__reduce_ex__(4)
    except Exception:
        # What cannot be pickled, such as a lock or an open file, counts only by the name of its type.
        return []
    if isinstance(pickle_recipe, str):
        return [pickle_recipe]
    parts: list[object] = []
    for part in pickle_recipe:
        if isinstance(part, Iterator):
            parts.append(list(part))
        elif type(part) is dict:
            parts.append(_without_cached_properties(part, type(value)))
        else:
            parts.append(part)
    return parts


def _without_cached_properties(state: dict[Any, object], kind: type) -> dict[Any, object]:
    """Leave out cached properties, which follow from the rest and are there only once the object has been used."""
    return {
        name: value for name, value in state.items() if not isinstance(getattr(kind, str(name), None), cached_property)
    }


def _without_connection_settings(settings: Mapping[str, object]) -> dict[str, object]:
    """Leave out the settings that say only how a model's server is reached, such as its timeout."""
    return {name: value for name, value in settings.items() if name not in CONNECTION_SETTINGS}


def _cell_contents(cell: types.CellType) -> object:
    """Return the value of a variable in a closure, or None if it has not been assigned yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _all_instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Yield the bytecode instructions of a function, and of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _all_instructions(constant)


def _module_identity(name: str | None) -> tuple[object, ...]:
    """Return a module's name, its package's version and its file's digest.

    For Python's modules and capgym's the name is enough, since the run records their versions.
    """
    package = str(name).partition(".")[0]
    file = _module_file(str(name))
    if package == "capgym" or package in sys.stdlib_module_names or not file or not Path(file).is_file():
        return (name,)
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    return name, version, _file_digest(file, Path(file).stat().st_mtime_ns)


def _module_file(name: str) -> str | None:
    return getattr(sys.modules.get(name), "__file__", None)


@cache
def _file_digest(file: str, modified_time: int) -> bytes:
    """Return a file's digest. Its time of modification is an argument so that a changed file misses the cache."""
    with Path(file).open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()
