"""A library of skills: a Python file of functions for the policy. The host only reads it, and the sandbox runs it."""

import ast
import hashlib
import os
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from capgym.env.options import LEVELS
from capgym.errors import InputError
from capgym.source_files import normalize_newlines, read_text

FORMAT = 1
MAX_BYTES = 256 << 10
MAX_DOC = 600
HELPER = "# Helper: not listed in the prompt."
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)


@dataclass(frozen=True)
class Skills:
    """Comments hold its "# Format:", its "# Level:" and the tasks that each function came "# From:". None is needed."""

    name: str
    source: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", normalize_newlines(self.source))
        if len(self.source.encode(errors="replace")) > MAX_BYTES:
            raise InputError(f"The skills of {self.name} are larger than {MAX_BYTES >> 10} KiB.")
        for version in set(filter(str.isdecimal, self._comments("format"))) - {str(FORMAT)}:
            raise InputError(f"{self.name} has format {version:.20}, and this capgym reads {FORMAT}. Upgrade capgym.")
        if not self.functions:
            raise InputError(f"{self.name} defines no function.")

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Skills":
        return cls(Path(path).name, read_text(Path(path).expanduser(), "skills file"))

    @cached_property
    def functions(self) -> list[ast.FunctionDef]:
        try:
            with warnings.catch_warnings(action="ignore"):
                statements = ast.parse(self.source).body
        except SyntaxError as error:
            raise InputError(f"{self.name}, line {error.lineno or 1}: {error.msg}.") from None
        except (RecursionError, MemoryError, ValueError):
            raise InputError(f"{self.name} cannot be read as Python, or is nested too deeply.") from None
        for each in statements:
            if not isinstance(each, _DEFINITIONS) and not isinstance(getattr(each, "value", None), ast.Constant):
                raise InputError(
                    f"{self.name}, line {each.lineno}: skills are only definitions, imports and constants."
                )
        return list({each.name: each for each in statements if isinstance(each, ast.FunctionDef)}.values())

    @property
    def level(self) -> str | None:
        return next((each.lower() for each in self._comments("level") if each.lower() in LEVELS), None)

    @property
    def tasks(self) -> list[str]:
        return sorted({task.strip() for line in self._comments("from") for task in line.split(",")} - {""})

    def manual(self) -> str:
        """Of each function whose name does not begin with an underscore, and that is not marked as a helper."""
        lines = [
            "# Skills",
            "These functions are defined already. They were written for other scenes, so check results.",
        ]
        above = ["", *self.source.split("\n")]
        for each in self.functions:
            comment = above[(each.decorator_list[0].lineno if each.decorator_list else each.lineno) - 1]
            if not (each.name.startswith("_") or re.match(r"(?i)#\s*helper\s*:", comment)):
                lines.append(f"{each.name}({ast.unparse(each.args)})")
                lines += [f"    {' '.join(doc.split())[:MAX_DOC]}" for doc in [ast.get_docstring(each)] if doc]
        return "\n".join(lines)

    def settings(self) -> dict[str, object]:
        """With the whole source, so that a record replays whatever becomes of the file."""
        digest = hashlib.sha256(self.source.encode(errors="replace")).hexdigest()
        return {"name": self.name, "sha256": digest, "tasks": self.tasks, "source": self.source}

    def __reduce__(self) -> tuple[object, ...]:
        return Skills, (self.name, self.source)

    def _comments(self, key: str) -> list[str]:
        return [each.strip() for each in re.findall(rf"(?im)^#[ \t]*{key}[ \t]*:(.*)$", self.source) if each.strip()]


SkillSource: TypeAlias = Skills | str | os.PathLike[str]
