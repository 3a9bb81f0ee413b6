"""This module defines the agent that plays a fixed Python program from a file, whatever it observes.

An episode is a sequence of turns, in each of which the env runs one piece of code on the robot.
"""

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

_CELL_SEPARATOR = re.compile(r"^# ?%%.*$", re.MULTILINE)


class ProgramAgent:
    """This agent plays a file as one turn. If lines that start with `# %%` cut it into cells, each cell is a turn."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        self._cells = _split_into_cells(read_text(self._path, "program"))
        if not self._cells:
            raise InputError(f"The program {self._path} is empty.")
        self._remaining_cells: Iterator[str] = iter(())

    def describe(self) -> AgentInfo:
        """Return the file's name and a hash of its code, for the episode's record."""
        digest = hashlib.sha256("\0".join(self._cells).encode()).hexdigest()
        return AgentInfo("program", self._path.name, settings={"sha256": digest})

    def reset(self, prompt: str) -> None:
        """Go back to the program's first cell."""
        self._remaining_cells = iter(self._cells)

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        """Return the next cell, or None when the program has ended."""
        cell = next(self._remaining_cells, None)
        if cell is None:
            return None
        return Action(cell)


def _split_into_cells(source: str) -> list[str]:
    """Return the code of each turn, without the cells that are blank."""
    first_cell, *later_cells = [cell.rstrip() for cell in _CELL_SEPARATOR.split(source)]
    # The first cell keeps its leading blank lines, so that a traceback gives the file's line numbers.
    cells = [first_cell] + [cell.lstrip("\n") for cell in later_cells]
    # A heading of comments above the first separator is not worth a turn.
    if later_cells and _has_only_comments(first_cell):
        del cells[0]
    return [cell for cell in cells if cell]


def _has_only_comments(cell: str) -> bool:
    lines = [line.lstrip() for line in cell.splitlines()]
    return all(line.startswith("#") for line in lines if line)
