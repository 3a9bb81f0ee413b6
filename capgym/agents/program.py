"""An agent that plays a program from a file."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from capgym.agents.agent import Action
from capgym.errors import InputError
from capgym.records.agent import AgentInfo
from capgym.robots.pose import Array
from capgym.source_files import read_text

_CELL_MARK = re.compile(r"^# ?%%.*$", re.MULTILINE)


class ProgramAgent:
    """The file is one turn, unless lines that start with `# %%` cut it into several."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        self._cells = [cell.rstrip() for cell in _CELL_MARK.split(read_text(self._path, "program"))]
        self._cells[1:] = [cell.lstrip("\n") for cell in self._cells[1:]]
        # A heading of comments above the first mark is not worth a turn.
        if len(self._cells) > 1 and all(line.lstrip()[:1] in ("", "#") for line in self._cells[0].splitlines()):
            del self._cells[0]
        self._cells = [cell for cell in self._cells if cell]
        if not self._cells:
            raise InputError(f"The program {self._path} is empty.")
        self._remaining: Iterator[str] = iter(())

    def describe(self) -> AgentInfo:
        digest = hashlib.sha256("\0".join(self._cells).encode()).hexdigest()
        return AgentInfo("program", self._path.name, settings={"sha256": digest})

    def reset(self, prompt: str) -> None:
        self._remaining = iter(self._cells)

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        return next(map(Action, self._remaining), None)
