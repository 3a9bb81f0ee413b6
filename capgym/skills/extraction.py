"""The functions in an episode's code that can stand alone, found without running any of it."""

import ast
import builtins
import re
import symtable
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from capgym.source_files import normalize_newlines

GIVEN = frozenset({"np", "math", *vars(builtins)})
MAX_EXAMPLE = 160
_NOTHING = """
class _Nothing:
    def _itself(self, *args, **kwargs): return self
    def _never(self, *args): return False
    __getattr__ = __call__ = __getitem__ = __round__ = __abs__ = __neg__ = _itself
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _itself
    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _never
    def __iter__(self): return iter(())
    def __len__(self): return 0
    def __format__(self, form): return "nothing"
"""


@dataclass(frozen=True)
class Definition:
    """A function, or an import or a constant that one needs."""

    source: str
    needs: frozenset[str] = frozenset()
    is_function: bool = False

    @property
    def meaning(self) -> str:
        """The same whatever the comments and the docstring."""
        (node,) = _parsed(self.source)
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
        return ast.dump(node)

    @property
    def hollowed(self) -> str:
        """A function of its name that does nothing. The result can be printed or tested, and is of no other use."""
        (node,) = _parsed(self.source)
        assert isinstance(node, ast.FunctionDef)
        results = (each.value for each in ast.walk(node) if isinstance(each, ast.Return))
        count = max((len(each.elts) for each in results if isinstance(each, ast.Tuple)), default=0)
        return f"{_NOTHING}def {node.name}(*args, **kwargs): return {'_Nothing(), ' * count or '_Nothing()'}\n"


class Program:
    """An episode's turns. Of a function that was written twice, the later counts."""

    def __init__(self, turns: Sequence[str], primitives: Collection[str]) -> None:
        self._turns = [
            (code, statements) for turn in turns if (statements := _parsed(code := normalize_newlines(turn)))
        ]
        self._known, self.definitions = {*GIVEN, *primitives}, dict[str, Definition]()
        nodes = [node for _, statements in self._turns for each in statements for node in ast.walk(each)]
        stores = Counter(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        stores.update(
            getattr(node.value, "id", "")
            for node in nodes
            if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store)
        )
        calls = [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
        for code, statements in self._turns:
            for each in statements:
                with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                    self.definitions.update(_defined(each, code, stores, calls))
        variables = (
            node
            for _, statements in self._turns
            for each in statements
            if isinstance(each, ast.Assign)
            for node in each.targets
        )
        self._known -= {getattr(node, "id", "") for node in variables}
        self._shadows = {name for name in self.definitions if name in primitives}

    @property
    def functions(self) -> list[str]:
        return [name for name, each in self.definitions.items() if each.is_function]

    def closure(self, name: str) -> dict[str, Definition]:
        """The function with all that it needs. ValueError says why it cannot stand alone."""
        names = [name]
        for each in names:
            if each in self._shadows:
                raise ValueError(f"the episode gave the primitive {each} another meaning")
            if each in self.definitions:
                names += sorted(self.definitions[each].needs - set(names))
            elif each not in self._known:
                raise ValueError(f"it needs the episode's variable {each}")
        return {each: self.definitions[each] for each in reversed(names) if each in self.definitions}

    def without(self, functions: Collection[str]) -> list[str]:
        """The turns, with those functions left for a library to define."""
        kept = (
            [each for each in statements if not (isinstance(each, ast.FunctionDef) and each.name in functions)]
            for _, statements in self._turns
        )
        return ["\n".join(map(ast.unparse, statements)) for statements in kept if statements]


def _defined(
    node: ast.stmt, code: str, stores: Counter[str], calls: Sequence[ast.Call]
) -> Iterator[tuple[str, Definition]]:
    if isinstance(node, ast.FunctionDef):
        source = _documented(node, code, calls)
        yield node.name, Definition(source, frozenset(_globals(symtable.symtable(source, "", "exec"))), True)
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            if (name := alias.asname or alias.name.partition(".")[0]) not in GIVEN:
                yield name, Definition(f"{origin}import {ast.unparse(alias)}")
    elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name) and stores[target.id] == 1:
        # What is set once and in capitals is a setting. Anything else may be of this scene.
        names = {each.id for each in ast.walk(node.value) if isinstance(each, ast.Name)}
        if target.id.isupper() and names <= {"np", "math"}:
            yield target.id, Definition(f"{target.id} = {ast.unparse(node.value)}")


def _globals(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced())
    for child in table.get_children():
        yield from _globals(child)


def _documented(node: ast.FunctionDef, code: str, calls: Sequence[ast.Call]) -> str:
    """As it was written. With no docstring, one is added that shows how it was called."""
    first, lines = node.body[0], code.split("\n")
    start = (node.decorator_list[0].lineno if node.decorator_list else node.lineno) - 1
    uses = [ast.unparse(call) for call in calls if getattr(call.func, "id", None) == node.name]
    indent = lines[first.lineno - 1][: first.col_offset]
    if uses and ast.get_docstring(node) is None and indent.isspace() and not getattr(first, "decorator_list", None):
        at = first.lineno - 1
        while lines[at - 1].strip()[:1] in ("", "#"):
            at -= 1
        lines[at] = f"{indent}{f'Called as: {uses[-1][:MAX_EXAMPLE]}'!r}\n{lines[at]}"
    # A comment at the margin could pass for one of the library's own.
    return re.sub(r"(?m)^#", " #", "\n".join(lines[start : node.end_lineno]))


def _parsed(code: str) -> list[ast.stmt]:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        ast.unparse(tree := ast.parse(code))
        return tree.body
    return []
