"""This module lets a package import each of its public names only when that name is first used."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module


def lazy_names(
    package: str, names_by_module: Mapping[str, Sequence[str]]
) -> tuple[list[str], Callable[[str], object], Callable[[], list[str]]]:
    """Return the `__all__`, `__getattr__` and `__dir__` of a package whose names are imported on demand.

    Args:
        package: The package's own name, for the message about a name that it lacks.
        names_by_module: The full name of each module, with the public names that it defines.
    """
    module_by_name = {name: module for module, names in names_by_module.items() for name in names}

    def import_name(name: str) -> object:
        if name not in module_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(module_by_name[name])
        return getattr(module, name)

    def list_names() -> list[str]:
        return sorted(module_by_name)

    return list_names(), import_name, list_names
