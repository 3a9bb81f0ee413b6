"""Finding a driver of an arm or a camera by name, and the vendor's library that it needs."""

import importlib
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from capgym.errors import InputError, MissingExtraError, unknown_name
from capgym.hardware.tables import Section
from capgym.source_files import import_file

ARM_DRIVERS, CAMERA_DRIVERS = "capgym.drivers", "capgym.cameras"
"""The groups of entry points."""


def load_class(section: Section, key: str, group: str, base: type) -> Any:
    """The class that `key` names: an entry point, or "file.py:Class"."""
    entries, name = {each.name.lower(): each for each in metadata.entry_points(group=group)}, section.values.get(key)
    if not isinstance(name, str):
        raise section.error(key, f"this key is needed. Choose from: {', '.join(sorted(entries))}, or file.py:Class.")
    file, _, class_name = name.strip().rpartition(":")
    if file.lower().endswith(".py"):
        found = getattr(import_file(section.beside(file), "driver"), class_name, None)
    elif entry := entries.get(name.strip().lower()):
        found = entry.load()
    else:
        raise InputError(f"{section.error(key, unknown_name('driver', name, sorted(entries)))} Or give file.py:Class.")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise section.error(key, f"{name} is no subclass of capgym.hardware.{base.__name__}.")
    return found


def vendor_library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise MissingExtraError(extra, error) from error


def versions(packages: Iterable[str]) -> dict[str, str]:
    return {name: next((each.version for each in metadata.distributions(name=name)), "unknown") for name in packages}
