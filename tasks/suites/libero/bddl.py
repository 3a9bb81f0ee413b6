"""Reading a BDDL file, LIBERO's description of a task. Nothing in it is ever evaluated."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from capgym.errors import TaskError, unknown_name
from capgym.source_files import read_text

MAX_DEPTH, MAX_TOKENS, MAX_OBJECTS = 12, 100_000, 40
ARITIES = {"on": 2, "in": 2, "open": 1, "close": 1, "turnon": 1, "turnoff": 1}
_SECTIONS = (
    "problem",
    ":domain",
    ":requirements",
    ":language",
    ":regions",
    ":fixtures",
    ":objects",
    ":obj_of_interest",
    ":init",
    ":goal",
)
_TOKEN = re.compile(r"[()]|[^\s();]+")
_NAME = re.compile(r"[a-z][a-z0-9_]{0,79}")
_ANGLE = re.compile(r"(-?)(?:([0-9.]+)\*)?(?:np\.)?pi(?:/([1-9][0-9.]*))?")


@dataclass(frozen=True)
class Entity:
    name: str
    kind: str
    line: int


@dataclass(frozen=True)
class Zone:
    """A region: rectangles (x, y, x, y) on the table, or the site of that name on its target."""

    target: str
    ranges: tuple[tuple[float, ...], ...]
    yaw: tuple[float, ...]
    line: int


@dataclass(frozen=True)
class Statement:
    predicate: str
    names: tuple[str, ...]
    line: int


@dataclass(frozen=True, eq=False)
class Problem:
    path: Path
    domain: Entity
    """Its `kind` names the room."""
    language: str
    fixtures: tuple[Entity, ...]
    objects: tuple[Entity, ...]
    zones: dict[str, Zone]
    """By the target's name and the region's own, joined."""
    init: tuple[Statement, ...]
    goal: tuple[Statement, ...]

    def refuse(self, line: int, cause: str) -> NoReturn:
        raise TaskError(f"{self.path}, line {line}: {cause}")


@dataclass(frozen=True)
class _Node:
    """A word, or the items between two brackets."""

    line: int
    text: str = ""
    items: tuple["_Node", ...] = ()

    @property
    def word(self) -> str:
        return self.text.lower()

    @property
    def head(self) -> str:
        return self.items[0].word if self.items else ""


class _MistakeError(Exception):
    def __init__(self, node: _Node, cause: str) -> None:
        super().__init__(f"line {node.line}: {cause}")


def read_problem(path: Path) -> Problem:
    try:
        return _problem(path, _parse(read_text(path, "BDDL file", TaskError)))
    except _MistakeError as mistake:
        raise TaskError(f"{path}, {mistake}") from None


def _parse(text: str) -> _Node:
    stack: list[tuple[int, list[_Node]]] = [(1, [])]
    count = 0
    for number, line in enumerate(text.split("\n"), 1):
        for match in _TOKEN.finditer(line.partition(";")[0]):
            if (count := count + 1) > MAX_TOKENS or len(stack) > MAX_DEPTH:
                raise _MistakeError(_Node(number), f"a file may have {MAX_TOKENS} words, nested {MAX_DEPTH} deep.")
            if match[0] == "(":
                stack.append((number, []))
            elif match[0].lower() in _SECTIONS[1:] and len(stack) > 3:
                raise _MistakeError(
                    _Node(stack[2][0]), f"a ( from here on is not closed before {match[0]}, in line {number}."
                )
            elif match[0] != ")":
                stack[-1][1].append(_Node(number, match[0]))
            elif len(stack) == 1:
                raise _MistakeError(_Node(number), "this ) closes nothing.")
            else:
                opened, items = stack.pop()
                stack[-1][1].append(_Node(opened, items=tuple(items)))
    if len(stack) > 1:
        raise _MistakeError(_Node(stack[-1][0]), "a ( here is never closed.")
    if len(top := stack[0][1]) != 1 or top[0].head != "define":
        raise _MistakeError(top[-1] if top else _Node(1), "the file must be one (define (problem ...) ...).")
    return top[0]


def _problem(path: Path, root: _Node) -> Problem:
    sections: dict[str, _Node] = {}
    for node in root.items[1:]:
        if node.head not in _SECTIONS or node.head in sections:
            twice = node.head in sections
            raise _MistakeError(
                node,
                f"{node.head} is given twice." if twice else unknown_name("section", node.head or node.text, _SECTIONS),
            )
        sections[node.head] = node
    for name in ("problem", ":language", ":fixtures", ":init", ":goal"):
        if name not in sections or len(sections[name].items) < 2:
            raise _MistakeError(sections.get(name, root), f"the section ({name} ...) is missing or empty.")

    def body(name: str) -> tuple[_Node, ...]:
        return sections[name].items[1:] if name in sections else ()

    fixtures, objects = _entities(body(":fixtures")), _entities(body(":objects"))
    names: set[str] = set()
    for entity in (*fixtures, *objects):
        if entity.name in names or len(names) >= MAX_OBJECTS:
            cause = (
                f"{entity.name} is declared twice."
                if entity.name in names
                else f"a task may have {MAX_OBJECTS} objects."
            )
            raise _MistakeError(_Node(entity.line), cause)
        names.add(entity.name)
    zones: dict[str, Zone] = {}
    for name, zone in map(_zone, body(":regions")):
        if replace(zones.setdefault(name, zone), line=zone.line) != zone:
            raise _MistakeError(_Node(zone.line), f"the region {name} is given twice.")
    # Upstream's files have regions on objects that they do not declare.
    known = [*names, *(name for name, zone in zones.items() if zone.target in names)]
    goals = [each for node in body(":goal") for each in (node.items[1:] if node.head == "and" else (node,))]
    if not goals:
        raise _MistakeError(sections[":goal"], "the goal is empty.")
    return Problem(
        path=path,
        domain=Entity("problem", _name(body("problem")[0]), sections["problem"].line),
        language=" ".join(_words(node) for node in body(":language")),
        fixtures=fixtures,
        objects=objects,
        zones=zones,
        init=tuple(_statement(node, known) for node in body(":init")),
        goal=tuple(_statement(node, known) for node in goals),
    )


def _words(node: _Node) -> str:
    return node.text or f"({' '.join(map(_words, node.items))})"


def _name(node: _Node) -> str:
    if not _NAME.fullmatch(node.word):
        raise _MistakeError(node, f'expected a name of letters, digits and _, and got "{_words(node)[:80]}".')
    return node.word


def _entities(nodes: tuple[_Node, ...]) -> tuple[Entity, ...]:
    """From lines such as "plate_1 plate_2 - plate". Those of a kind come together, which is their order in a start."""
    kinds: dict[str, list[Entity]] = {}
    waiting, rest = list[_Node](), iter(nodes)
    for node in rest:
        if node.text != "-":
            waiting.append(node)
        elif kind := next(rest, None):
            kinds.setdefault(_name(kind), []).extend(Entity(_name(each), kind.word, each.line) for each in waiting)
            waiting = []
    if waiting:
        raise _MistakeError(waiting[0], f'"{_words(waiting[0])[:80]}" has no kind. Write it as: plate_1 - plate')
    return tuple(entity for entities in kinds.values() for entity in entities)


def _zone(node: _Node) -> tuple[str, Zone]:
    fields = {each.head: each.items[1:] for each in node.items[1:]}
    for each in node.items[1:]:
        if each.head not in (allowed := (":target", ":ranges", ":yaw_rotation", ":rgba")):
            raise _MistakeError(each, unknown_name("field of a region", each.head or each.text, allowed))
    if len(fields.get(":target", ())) != 1:
        raise _MistakeError(node, "a region is (NAME (:target OBJECT) ...).")
    ranges, yaws = (
        [_numbers(row, count) for rows in fields.get(name, ()) for row in rows.items or (rows,)]
        for name, count in ((":ranges", 4), (":yaw_rotation", 2))
    )
    if any(x0 > x1 or y0 > y1 for x0, y0, x1, y1 in ranges):
        raise _MistakeError(node, "a range is (least x, least y, greatest x, greatest y).")
    target = _name(fields[":target"][0])
    return f"{target}_{_name(node.items[0])}", Zone(target, tuple(ranges), yaws[-1] if yaws else (0.0, 0.0), node.line)


def _numbers(node: _Node, count: int) -> tuple[float, ...]:
    try:
        numbers = tuple(map(_number, node.items))
    except ValueError:
        numbers = ()
    if len(numbers) != count or not all(abs(number) < 100 for number in numbers):
        raise _MistakeError(
            node, f'expected {count} numbers in brackets, each under 100, and got "{_words(node)[:80]}".'
        )
    return numbers


def _number(node: _Node) -> float:
    if angle := _ANGLE.fullmatch(node.word):
        return float(f"{angle[1]}{angle[2] or 1}") * math.pi / float(angle[3] or 1)
    return float(node.text)


def _statement(node: _Node, known: list[str]) -> Statement:
    if node.head not in ARITIES:
        raise _MistakeError(node, unknown_name("predicate", node.head or node.text, ARITIES))
    if len(names := tuple(map(_name, node.items[1:]))) != ARITIES[node.head]:
        raise _MistakeError(node, f"{node.items[0].text} takes {ARITIES[node.head]} names, and has {len(names)}.")
    if len(set(names)) < len(names):
        raise _MistakeError(node, f"{names[0]} cannot be {node.head} itself.")
    if unknown := [name for name in names if name not in known]:
        raise _MistakeError(node, unknown_name("object or region", unknown[0], sorted(known)))
    return Statement(node.head, names, node.line)
