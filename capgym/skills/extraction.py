"""This module finds the functions in an episode's code that can stand alone, and so could become reusable skills.

The code comes in pieces, called turns, which share their variables. It moves the robot by calling given functions, the
primitives. A function stands alone if each name that it reads is a builtin, `np`, `math` or a primitive, or is another
function, an import or a constant that can go into a library of skills with it. One that reads a variable of the
episode, such as a position that was measured in an earlier turn, does not. This is decided by static analysis, and no
code is run.
"""

import ast
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from capgym.skills.definitions import PREDEFINED_NAMES, Definition, definitions_in, parse_statements
from capgym.source_files import normalize_newlines


@dataclass(frozen=True)
class _ParsedTurn:
    """This is one turn's code, with its top-level statements."""

    code: str
    statements: list[ast.stmt]


class EpisodeCode:
    """This is the parsed code of all the turns of an episode. A turn that does not parse is left out.

    Args:
        turns: The code of each turn.
        primitives: The names of the robot's primitives, which the code can call without defining them.

    Attributes:
        definitions: The top-level functions, imports and constants by name. Of two with one name, the later counts.
    """

    def __init__(self, turns: Sequence[str], primitives: Collection[str]) -> None:
        self._turns = _parse_turns(turns)
        self.definitions = _find_definitions(self._turns)
        # A predefined name such as `max` is a variable of the episode once the code has assigned to it.
        self._predefined_names = {*PREDEFINED_NAMES, *primitives} - _top_level_variables(self._turns)
        self._redefined_primitives = {name for name in self.definitions if name in primitives}

    @property
    def functions(self) -> list[str]:
        """Return the names of the top-level functions, in the order in which they were first defined."""
        return [name for name, definition in self.definitions.items() if definition.is_function]

    def closure(self, name: str) -> dict[str, Definition]:
        """Return the definitions that a function needs, directly or through others, and lastly the function itself.

        Raises:
            ValueError: The function cannot stand alone. The message says why, in words for the user.
        """
        needed_names = [name]
        # This is a breadth-first search: the list grows while it is gone through.
        for needed in needed_names:
            if needed in self._redefined_primitives:
                raise ValueError(f"the episode gave the primitive {needed} another meaning")
            if needed in self.definitions:
                new_names = self.definitions[needed].dependencies - set(needed_names)
                needed_names += sorted(new_names)
            elif needed not in self._predefined_names:
                raise ValueError(f"it needs the episode's variable {needed}")
        return {needed: self.definitions[needed] for needed in reversed(needed_names) if needed in self.definitions}

    def turns_without(self, function_names: Collection[str]) -> list[str]:
        """Return each turn's code without those functions, which a library is to define. Emptied turns are dropped."""
        turns = []
        for turn in self._turns:
            kept_statements = []
            for statement in turn.statements:
                is_removed = isinstance(statement, ast.FunctionDef) and statement.name in function_names
                if not is_removed:
                    kept_statements.append(ast.unparse(statement))
            if kept_statements:
                turns.append("\n".join(kept_statements))
        return turns


def _parse_turns(turns: Sequence[str]) -> list[_ParsedTurn]:
    parsed_turns = []
    for turn in turns:
        code = normalize_newlines(turn)
        statements = parse_statements(code)
        if statements:
            parsed_turns.append(_ParsedTurn(code, statements))
    return parsed_turns


def _find_definitions(turns: Sequence[_ParsedTurn]) -> dict[str, Definition]:
    """Return the functions, imports and constants that the turns define at their top level, by name."""
    nodes: list[ast.AST] = []
    for turn in turns:
        for statement in turn.statements:
            nodes += ast.walk(statement)
    assignment_counts = _count_assignments(nodes)
    calls = [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]

    definitions: dict[str, Definition] = {}
    for turn in turns:
        for statement in turn.statements:
            # A statement can parse and still be invalid, like a function with two parameters of one name.
            with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                definitions.update(definitions_in(statement, turn.code, assignment_counts, calls))
    return definitions


def _count_assignments(nodes: Sequence[ast.AST]) -> Counter[str]:
    """Count the assignments to each name. One to an item or an attribute, such as `X[0] = 1`, counts for `X`."""
    counts: Counter[str] = Counter()
    for node in nodes:
        if not isinstance(node, ast.Name | ast.Subscript | ast.Attribute) or not isinstance(node.ctx, ast.Store):
            continue
        if isinstance(node, ast.Name):
            counts[node.id] += 1
        elif isinstance(node.value, ast.Name):
            counts[node.value.id] += 1
    return counts


def _top_level_variables(turns: Sequence[_ParsedTurn]) -> set[str]:
    """Return the names that the turns set with a plain assignment at their top level."""
    names: set[str] = set()
    for turn in turns:
        for statement in turn.statements:
            if isinstance(statement, ast.Assign):
                names.update(target.id for target in statement.targets if isinstance(target, ast.Name))
    return names
