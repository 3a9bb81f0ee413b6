"""This module reads a BDDL file, LIBERO's description of a task. Nothing in the file is ever evaluated.

A file looks like this, and any mistake in it is reported with its line:

    (define (problem LIBERO_Tabletop_Manipulation)
      (:language Put the bowl on the plate)
      (:regions (left (:target main_table) (:ranges ((-0.1 -0.2 0.0 -0.1)))) ...)
      (:fixtures main_table - table)
      (:objects bowl_1 - akita_black_bowl plate_1 - plate)
      (:init (On bowl_1 main_table_left) ...)
      (:goal (And (On bowl_1 plate_1))))

Fixtures are fixed in place, and objects are loose. A region is a named place on the table or on an object. The sections
`:domain`, `:requirements` and `:obj_of_interest`, and a region's `:rgba`, are accepted and ignored.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from capgym.errors import TaskError, unknown_name
from capgym.source_files import read_text
from capgym.tasks.suites.libero.bddl_syntax import SECTION_KEYWORDS, BddlError, Expression, parse
from capgym.tasks.suites.libero.problem import BddlRegion, Declaration, Problem, Statement

MAX_OBJECTS = 40
"""A task may declare this many objects and fixtures together."""
MAX_MAGNITUDE = 100
"""Numbers are metres or radians, so one of this size or more is a mistake."""
MAX_QUOTED_LENGTH = 80
"""An error message quotes at most this many characters of the file."""
PREDICATE_ARITIES = {"on": 2, "in": 2, "open": 1, "close": 1, "turnon": 1, "turnoff": 1}
"""This is how many names each predicate takes."""

_SECTIONS = ("problem", *SECTION_KEYWORDS)
_REQUIRED_SECTIONS = ("problem", ":language", ":fixtures", ":init", ":goal")
_REGION_FIELDS = (":target", ":ranges", ":yaw_rotation", ":rgba")
_NAME = re.compile(r"[a-z][a-z0-9_]{0,79}")
_MULTIPLE_OF_PI = re.compile(r"(?P<sign>-?)(?:(?P<factor>[0-9.]+)\*)?(?:np\.)?pi(?:/(?P<divisor>[1-9][0-9.]*))?")
"""An angle may be written as in "-np.pi/2" or "0.5*pi"."""


def read_problem(path: Path) -> Problem:
    """Read and check a BDDL file. A mistake raises a `TaskError` that names the file and the line."""
    try:
        definition = parse(read_text(path, "BDDL file", TaskError))
        return _read_definition(path, definition)
    except BddlError as mistake:
        raise TaskError(f"{path}, {mistake}") from None


def _read_definition(path: Path, definition: Expression) -> Problem:
    """Build the problem from the file's `(define ...)` list."""
    sections = _read_sections(definition)

    def content_of(section: str) -> tuple[Expression, ...]:
        if section not in sections:
            return ()
        return sections[section].arguments

    fixtures = _read_declarations(content_of(":fixtures"))
    objects = _read_declarations(content_of(":objects"))
    object_names = _unique_names([*fixtures, *objects])
    regions = _read_regions(content_of(":regions"))
    # The official files have regions on objects that they do not declare. That is allowed, if no statement uses them.
    usable_regions = [name for name, region in regions.items() if region.target in object_names]
    known_names = [*object_names, *usable_regions]
    goal_conditions = _goal_conditions(sections[":goal"])
    room_name = _read_name(content_of("problem")[0])
    return Problem(
        path=path,
        header=Declaration("problem", room_name, sections["problem"].line),
        language=" ".join(word.as_text() for word in content_of(":language")),
        fixtures=fixtures,
        objects=objects,
        regions=regions,
        init=tuple(_read_statement(condition, known_names) for condition in content_of(":init")),
        goal=tuple(_read_statement(condition, known_names) for condition in goal_conditions),
    )


def _read_sections(definition: Expression) -> dict[str, Expression]:
    """Return the sections by their keywords, and refuse any that is unknown, repeated or missing."""
    sections: dict[str, Expression] = {}
    for section in definition.arguments:
        if section.head in sections:
            raise BddlError(section.line, f"{section.head} is given twice.")
        if section.head not in _SECTIONS:
            raise BddlError(section.line, unknown_name("section", section.head or section.text, _SECTIONS))
        sections[section.head] = section
    for keyword in _REQUIRED_SECTIONS:
        if keyword not in sections or not sections[keyword].arguments:
            line = sections.get(keyword, definition).line
            raise BddlError(line, f"the section ({keyword} ...) is missing or empty.")
    return sections


def _read_declarations(words: Sequence[Expression]) -> tuple[Declaration, ...]:
    """Read declarations such as "plate_1 plate_2 - plate".

    Those of one kind are returned together, since that is the order of their joints in the initial states that
    LIBERO's authors have saved.
    """
    declarations_by_kind: dict[str, list[Declaration]] = {}
    names_without_kind: list[Expression] = []
    remaining_words = iter(words)
    for word in remaining_words:
        if word.text != "-":
            names_without_kind.append(word)
            continue
        kind_word = next(remaining_words, None)
        if kind_word is None:
            break
        kind = _read_name(kind_word)
        declarations_of_kind = declarations_by_kind.setdefault(kind, [])
        for name in names_without_kind:
            declarations_of_kind.append(Declaration(_read_name(name), kind, name.line))
        names_without_kind = []
    if names_without_kind:
        name = names_without_kind[0]
        raise BddlError(name.line, f"{_quote(name)} has no kind. Write it as: plate_1 - plate")
    declarations = []
    for declarations_of_kind in declarations_by_kind.values():
        declarations += declarations_of_kind
    return tuple(declarations)


def _unique_names(declarations: Sequence[Declaration]) -> set[str]:
    """Return the declared names, and refuse a repeated name or too many of them."""
    names: set[str] = set()
    for declaration in declarations:
        if declaration.name in names:
            raise BddlError(declaration.line, f"{declaration.name} is declared twice.")
        if len(names) >= MAX_OBJECTS:
            raise BddlError(declaration.line, f"a task may have {MAX_OBJECTS} objects.")
        names.add(declaration.name)
    return names


def _read_regions(expressions: Sequence[Expression]) -> dict[str, BddlRegion]:
    """Return the regions by their full names, "TARGET_NAME". A region may be repeated only with the same content."""
    regions: dict[str, BddlRegion] = {}
    for expression in expressions:
        region = _read_region(expression)
        full_name = f"{region.target}_{_read_name(expression.items[0])}"
        first_region = regions.setdefault(full_name, region)
        if replace(first_region, line=region.line) != region:
            raise BddlError(region.line, f"the region {full_name} is given twice.")
    return regions


def _read_region(expression: Expression) -> BddlRegion:
    """Read `(NAME (:target OBJECT) (:ranges (...)) (:yaw_rotation (...)))`, where only the target is required.

    Each range is a rectangle in metres. Each yaw rotation is a range in radians, and only the last of them counts.
    """
    fields = {}
    for field in expression.arguments:
        if field.head not in _REGION_FIELDS:
            raise BddlError(field.line, unknown_name("field of a region", field.head or field.text, _REGION_FIELDS))
        fields[field.head] = field.arguments
    if len(fields.get(":target", ())) != 1:
        raise BddlError(expression.line, "a region is (NAME (:target OBJECT) ...).")
    rectangles = _read_rows(fields.get(":ranges", ()), row_length=4)
    yaw_ranges = _read_rows(fields.get(":yaw_rotation", ()), row_length=2)
    for min_x, min_y, max_x, max_y in rectangles:
        if min_x > max_x or min_y > max_y:
            raise BddlError(expression.line, "a range is (least x, least y, greatest x, greatest y).")
    target = _read_name(fields[":target"][0])
    yaw_range = yaw_ranges[-1] if yaw_ranges else (0.0, 0.0)
    return BddlRegion(target, tuple(rectangles), yaw_range, expression.line)


def _read_rows(tables: Sequence[Expression], row_length: int) -> list[tuple[float, ...]]:
    """Read the rows of numbers from lists such as ((0 1) (2 3))."""
    rows = []
    for table in tables:
        # A bare word or an empty list is passed on as a row, so that it is refused.
        for row in table.items or (table,):
            rows.append(_read_numbers(row, row_length))
    return rows


def _read_numbers(row: Expression, count: int) -> tuple[float, ...]:
    """Read a list of exactly `count` numbers."""
    try:
        numbers = tuple(_read_number(item) for item in row.items)
    except ValueError:
        numbers = ()
    # This comparison is false for NaN too.
    are_in_range = all(abs(number) < MAX_MAGNITUDE for number in numbers)
    if len(numbers) != count or not are_in_range:
        expected = f"{count} numbers in brackets, each under {MAX_MAGNITUDE}"
        raise BddlError(row.line, f"expected {expected}, and got {_quote(row)}.")
    return numbers


def _read_number(expression: Expression) -> float:
    """Read a decimal number or a multiple of pi, and raise `ValueError` for anything else."""
    angle = _MULTIPLE_OF_PI.fullmatch(expression.word)
    if angle is None:
        return float(expression.text)
    factor = float(angle["sign"] + (angle["factor"] or "1"))
    divisor = float(angle["divisor"] or "1")
    return factor * math.pi / divisor


def _goal_conditions(goal_section: Expression) -> list[Expression]:
    """Return the conditions of the goal, taken out of any `(And ...)` round them."""
    conditions: list[Expression] = []
    for expression in goal_section.arguments:
        if expression.head == "and":
            conditions += expression.arguments
        else:
            conditions.append(expression)
    if not conditions:
        raise BddlError(goal_section.line, "the goal is empty.")
    return conditions


def _read_statement(expression: Expression, known_names: list[str]) -> Statement:
    """Read a statement such as (On bowl_1 plate_1), which may use only the `known_names`."""
    predicate = expression.head
    line = expression.line
    if predicate not in PREDICATE_ARITIES:
        raise BddlError(line, unknown_name("predicate", predicate or expression.text, PREDICATE_ARITIES))
    names = tuple(_read_name(argument) for argument in expression.arguments)
    arity = PREDICATE_ARITIES[predicate]
    if len(names) != arity:
        raise BddlError(line, f"{expression.items[0].text} takes {arity} names, and has {len(names)}.")
    if len(set(names)) < len(names):
        raise BddlError(line, f"{names[0]} cannot be {predicate} itself.")
    for name in names:
        if name not in known_names:
            raise BddlError(line, unknown_name("object or region", name, sorted(known_names)))
    return Statement(predicate, names, line)


def _read_name(expression: Expression) -> str:
    """Return a name in lower case, and refuse anything that is not a name."""
    if not _NAME.fullmatch(expression.word):
        raise BddlError(expression.line, f"expected a name of letters, digits and _, and got {_quote(expression)}.")
    return expression.word


def _quote(expression: Expression) -> str:
    return f'"{expression.as_text()[:MAX_QUOTED_LENGTH]}"'
