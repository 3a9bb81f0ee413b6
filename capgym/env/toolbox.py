"""This module gathers the primitives that one env offers its policy: our own, and those that the user adds.

A primitive is a function that the policy's code may call to see or to move. The code runs in a sandbox, and the
primitive runs outside it. A rig is the robot's arms, cameras and workspace.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from capgym.env.addons import Addons
from capgym.env.options import Options
from capgym.errors import InputError
from capgym.primitives import Primitive
from capgym.primitives.brief import brief_primitives
from capgym.primitives.high_level import high_level_primitives
from capgym.primitives.locators import locate_by_sight
from capgym.primitives.standard import standard_primitives
from capgym.robots.rig import Rig
from capgym.source_files import import_file

PrimitiveSource: TypeAlias = Primitive[..., Any] | str | os.PathLike[str]
"""A user gives either a primitive, or the path of a Python file that defines some."""
Sections: TypeAlias = Mapping[str, Sequence[Primitive[..., Any]]]
"""These are lists of primitives, each under the heading that it has in the prompt."""

YIELDING_NAMES = frozenset(
    {
        "locate",
        "find_supports",
        "held_object",
        "placements",
        "find_opening",
        "check_move",
        "move_planned",
        "pull",
        "twist",
    }
)
"""A skill may have one of these names, which it could have had before they were primitives. It then replaces ours."""


class Toolbox:
    """This holds an env's primitives. A later one replaces an earlier one of the same name.

    Attributes:
        by_name: Each primitive that policy code may call.
        sections: The same primitives, under their headings in the prompt.
    """

    def __init__(self, sections: Sections) -> None:
        self.by_name = {primitive.name: primitive for section in sections.values() for primitive in section}
        self.sections = {}
        for heading, section in sections.items():
            self.sections[heading] = [primitive for primitive in section if self.by_name[primitive.name] is primitive]


def built_in_sections(rig: Rig, options: Options, addons: Addons) -> Sections:
    """Return the set of our own primitives that the option `level` names, with any add-on put to use in it."""
    if options.level == "brief":
        return brief_primitives(rig)
    if options.level == "high":
        # A model's answers may not repeat, so the primitives that ask one are external, and a replay uses the record.
        return high_level_primitives(rig, locate_by_sight, external=bool(addons.grounder or addons.segmenter))
    sections = standard_primitives(rig, has_segmenter=bool(addons.segmenter), has_grounder=bool(addons.grounder))
    skill_names = {function.name for function in addons.skills.functions} if addons.skills else set()
    taken_names = YIELDING_NAMES & skill_names
    return {title: [each for each in section if each.name not in taken_names] for title, section in sections.items()}


def load_primitives(sources: Iterable[PrimitiveSource]) -> list[Primitive[..., Any]]:
    """Return the user's primitives. Each file among the sources is run, outside the sandbox."""
    primitives: list[Primitive[..., Any]] = []
    for source in sources:
        if isinstance(source, Primitive):
            primitives.append(source)
        elif isinstance(source, str | os.PathLike):
            primitives += _primitives_in_file(source)
        else:
            raise InputError(f"primitives takes files, and functions marked with @primitive; got {source!r}.")
    return primitives


def is_built_in(primitive: Primitive[..., Any]) -> bool:
    """Return whether a primitive is one of capgym's own."""
    return primitive.function.__module__.startswith("capgym.")


def _primitives_in_file(path: str | os.PathLike[str]) -> list[Primitive[..., Any]]:
    """Run a file, and return the primitives that it defines, but not those of ours that it only imports."""
    module = import_file(Path(path).expanduser(), "primitives file")
    defined = [value for value in vars(module).values() if isinstance(value, Primitive) and not is_built_in(value)]
    if not defined:
        raise InputError(f"{path} defines no function marked with @primitive.")
    return defined
