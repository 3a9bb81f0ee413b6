"""This module reads a library of skills, which is a Python file of functions that the policy's code may call.

Skills are built from primitives, which are the env's own functions for seeing and moving. This process only parses the
file, to check it and to describe it in the policy's prompt. The file is run only in the sandbox that runs the policy's
code.
"""

import ast
import hashlib
import os
import re
import warnings
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from capgym.env.options import LEVELS
from capgym.errors import InputError
from capgym.source_files import normalize_newlines, read_text

FORMAT = 1
"""This is the only version of the file's format that can be read."""
MAX_BYTES = 256 << 10
MAX_DOCSTRING_LENGTH = 600
"""The prompt shows this many characters of each skill's docstring."""
HELPER = "# Helper: not listed in the prompt."
"""This comment, on the line above a function, keeps it out of the prompt."""
_HELPER_PATTERN = re.compile(r"#\s*helper\s*:", re.IGNORECASE)
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)


@dataclass(frozen=True)
class Skills:
    """This is a library of skills, given by its file's name and its source code.

    Three kinds of comment say more about it, and each may be left out. "# Format: 1" is the version of the file,
    "# Level: low" names the set of primitives that it is written for, and "# From: TASK, TASK" names the tasks that a
    skill came from.
    """

    name: str
    source: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", normalize_newlines(self.source))
        if len(self.source.encode(errors="replace")) > MAX_BYTES:
            raise InputError(f"The skills of {self.name} are larger than {MAX_BYTES >> 10} KiB.")
        for version in self._comment_values("format"):
            if version.isdecimal() and version != str(FORMAT):
                raise InputError(
                    f"{self.name} has format {version:.20}, and this capgym reads {FORMAT}. Upgrade capgym."
                )
        if not self.functions:
            raise InputError(f"{self.name} defines no function.")

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Skills":
        """Read a library from a Python file."""
        return cls(Path(path).name, read_text(Path(path).expanduser(), "skills file"))

    @cached_property
    def functions(self) -> list[ast.FunctionDef]:
        """Return the functions at the top level. Of two with the same name, the later one counts, as in Python.

        A statement there that is no definition, import, assignment or constant raises an InputError.
        """
        functions = {}
        for statement in self._parse():
            # A docstring, or a line such as `TRIES += 1`, is allowed too. An assignment's value is not checked.
            is_constant = isinstance(statement, ast.Expr | ast.AugAssign) and isinstance(statement.value, ast.Constant)
            if not (is_constant or isinstance(statement, _DEFINITIONS)):
                raise InputError(
                    f"{self.name}, line {statement.lineno}: skills are only definitions, imports and constants."
                )
            if isinstance(statement, ast.FunctionDef):
                functions[statement.name] = statement
        return list(functions.values())

    @property
    def level(self) -> str | None:
        """Return the level of primitives that the library says it is written for, if it says."""
        stated = [value.lower() for value in self._comment_values("level")]
        return next((level for level in stated if level in LEVELS), None)

    @property
    def tasks(self) -> list[str]:
        """Return the ids of the tasks that the library says its skills came from."""
        names = {name.strip() for value in self._comment_values("from") for name in value.split(",")}
        return sorted(name for name in names if name)

    def check_names(self, primitive_names: Container[str]) -> None:
        """Raise an InputError if a skill would hide a primitive."""
        for function in self.functions:
            if function.name in primitive_names:
                raise InputError(f"The skill {function.name} has the name of a primitive. Rename it.")

    def manual(self) -> str:
        """Return the prompt's section on the skills, with each one's signature and docstring."""
        lines = [
            "# Skills",
            "These functions are defined already. They were written for other scenes, so check results.",
        ]
        source_lines = self.source.split("\n")
        for function in self.functions:
            if _is_helper(function, source_lines):
                continue
            lines.append(f"{function.name}({ast.unparse(function.args)})")
            docstring = ast.get_docstring(function)
            if docstring:
                lines.append(f"    {' '.join(docstring.split())[:MAX_DOCSTRING_LENGTH]}")
        return "\n".join(lines)

    def settings(self) -> dict[str, object]:
        """Return what an episode's record keeps. It has the whole source, so that a replay does not need the file."""
        digest = hashlib.sha256(self.source.encode(errors="replace")).hexdigest()
        return {"name": self.name, "sha256": digest, "tasks": self.tasks, "source": self.source}

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the name and the source, and not the cached syntax trees."""
        return Skills, (self.name, self.source)

    def _parse(self) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.source).body
        except SyntaxError as error:
            raise InputError(f"{self.name}, line {error.lineno or 1}: {error.msg}.") from None
        except (RecursionError, MemoryError, ValueError):
            raise InputError(f"{self.name} cannot be read as Python, or is nested too deeply.") from None

    def _comment_values(self, key: str) -> list[str]:
        """Return the value of each unindented comment line of the form "# KEY: VALUE", in any letter case."""
        values = re.findall(rf"^#[ \t]*{key}[ \t]*:(.*)$", self.source, re.IGNORECASE | re.MULTILINE)
        return [value.strip() for value in values if value.strip()]


SkillSource: TypeAlias = Skills | str | os.PathLike[str]
"""A user gives either a library, or the path of its file."""


def _is_helper(function: ast.FunctionDef, source_lines: list[str]) -> bool:
    """Return whether a function's name begins with an underscore, or the line above it marks it as a helper."""
    if function.name.startswith("_"):
        return True
    first_line = function.lineno
    if function.decorator_list:
        first_line = function.decorator_list[0].lineno
    # Line numbers count from 1.
    return first_line > 1 and bool(_HELPER_PATTERN.match(source_lines[first_line - 2]))
