"""This module loads the driver of an arm or a camera that a robot file names, and the vendor's library for it.

The robot file is the TOML file that describes one robot. Vendors' libraries are optional, and each is installed by one
of capgym's pip extras.
"""

import importlib
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from capgym.errors import InputError, MissingExtraError, unknown_name
from capgym.hardware.tables import Section
from capgym.source_files import import_file

ARM_DRIVERS = "capgym.drivers"
"""Packages publish their arm drivers in this group of entry points."""
CAMERA_DRIVERS = "capgym.cameras"
"""Packages publish their camera drivers in this group of entry points."""


def load_class(section: Section, key: str, group: str, base: type) -> Any:
    """Load the driver class that a key of a robot file names, as an entry point or as "file.py:Class".

    Args:
        section: The table of the robot file that has the key.
        key: The key whose value is the driver's name.
        group: The group of entry points to look in.
        base: The class that the driver must derive from.
    """
    entry_points = {entry_point.name.lower(): entry_point for entry_point in metadata.entry_points(group=group)}
    known_names = sorted(entry_points)
    name = section.values.get(key)
    if not isinstance(name, str):
        raise section.error(key, f"this key is needed. Choose from: {', '.join(known_names)}, or file.py:Class.")
    file, _, class_name = name.strip().rpartition(":")
    entry_point_name = name.strip().lower()
    if file.lower().endswith(".py"):
        module = import_file(section.resolve_path(file), "driver")
        driver_class = getattr(module, class_name, None)
    elif entry_point_name in entry_points:
        driver_class = entry_points[entry_point_name].load()
    else:
        problem = section.error(key, unknown_name("driver", name, known_names))
        raise InputError(f"{problem} Or give file.py:Class.")
    if not (isinstance(driver_class, type) and issubclass(driver_class, base)):
        raise section.error(key, f"{name} is no subclass of capgym.hardware.{base.__name__}.")
    return driver_class


def vendor_library(module: str, extra: str) -> Any:
    """Import a vendor's module, or raise an error that tells the user to install that `extra` of capgym."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise MissingExtraError(extra, error) from error


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    """Return the version of each of these distributions by its name, or "unknown" for one that is not installed."""
    versions = {}
    for name in packages:
        candidates = (distribution.version for distribution in metadata.distributions(name=name))
        versions[name] = next(candidates, "unknown")
    return versions
