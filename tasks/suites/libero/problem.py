"""This module defines the content of a BDDL file, the Lisp-like text in which LIBERO describes a task.

BDDL calls a task a problem. A problem declares fixtures (furniture that is fixed in place) and loose objects, names
regions of the table or of an object, and states what is true at the start and what must be true at the end. Every part
keeps the number of its `line` in the file, for error messages.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from capgym.errors import TaskError


@dataclass(frozen=True)
class Declaration:
    """This gives an object or a fixture its `name` and its `kind` of model, as in "plate_1 - plate"."""

    name: str
    kind: str
    line: int


@dataclass(frozen=True)
class BddlRegion:
    """This is a named place: either rectangles on the table, or the MuJoCo site of the same name on an object.

    Attributes:
        target: The name of the table or the object that it is on.
        rectangles: For the table, each rectangle as (least x, least y, greatest x, greatest y) in metres. They
            are measured from the room's `region_origin`, with x ahead of the arm and y to its left.
        yaw_range: The range in radians from which the yaw of a fixture that stands there is drawn.
    """

    target: str
    rectangles: tuple[tuple[float, ...], ...]
    yaw_range: tuple[float, ...]
    line: int


@dataclass(frozen=True)
class Statement:
    """This is a predicate with the names of its objects or regions, such as (On bowl_1 plate_1), in lower case."""

    predicate: str
    names: tuple[str, ...]
    line: int

    @property
    def is_placement(self) -> bool:
        """Return whether it says where an object is. Any other statement is about a drawer, a door or a knob."""
        return self.predicate in ("on", "in")

    @property
    def is_opening(self) -> bool:
        """Return whether it says that a drawer or a door is open, or that a knob is on."""
        return self.predicate in ("open", "turnon")


@dataclass(frozen=True, eq=False)
class Problem:
    """This is a whole BDDL file.

    Attributes:
        header: The section `(problem NAME)`. Its `kind` is that name, which selects the room.
        language: The task's instruction.
        regions: The regions by their full names, which are the target's name and the region's own, joined by "_".
        init: The statements that are true at the start.
        goal: The statements that must all be true for success.
    """

    path: Path
    header: Declaration
    language: str
    fixtures: tuple[Declaration, ...]
    objects: tuple[Declaration, ...]
    regions: dict[str, BddlRegion]
    init: tuple[Statement, ...]
    goal: tuple[Statement, ...]

    def refuse(self, line: int, cause: str) -> NoReturn:
        """Raise the error for a mistake at a line of the file."""
        raise TaskError(f"{self.path}, line {line}: {cause}")
