"""This module turns a top-level statement of a policy's code into definitions that a library of skills can hold.

A policy is the model that writes the robot's code, one piece in each turn of an episode. A skill is a function from
that code which is kept for later episodes. A library holds such functions, and the imports and constants that they
need. The policy's code is untrusted, so it is only parsed here, and never run.
"""

import ast
import builtins
import re
import symtable
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

PREDEFINED_MODULES = frozenset({"np", "math"})
PREDEFINED_NAMES = PREDEFINED_MODULES | frozenset(vars(builtins))
"""Besides the robot's own functions, a policy's code can use these names without defining them."""
MAX_EXAMPLE_LENGTH = 160
"""The example call in a generated docstring is cut to this many characters, since it goes into the prompt."""

_NULL_OBJECT_SOURCE = """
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
"""A stub returns an object of this class, which can be printed or tested without an error, and is of no other use."""


@dataclass(frozen=True)
class Definition:
    """This is the source of a function, or of an import or a constant that a function needs.

    Attributes:
        source: One top-level statement.
        dependencies: The global names that a function reads.
        is_function: Whether the statement defines a function.
    """

    source: str
    dependencies: frozenset[str] = frozenset()
    is_function: bool = False

    @property
    def normalized_ast(self) -> str:
        """Return a dump of the syntax tree, which is equal for definitions that differ only in documentation."""
        (node,) = parse_statements(self.source)
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
        return ast.dump(node)

    @property
    def stub_source(self) -> str:
        """Return the source of a stub: a function of the same name that does nothing.

        A function is put to the test by running the episode's code with its stub. The stub returns as many null objects
        as the longest tuple in the function's `return` statements has, or else one. So code that only unpacks and
        prints them still runs, and does not seem to need the function.
        """
        (function,) = parse_statements(self.source)
        assert isinstance(function, ast.FunctionDef)
        tuple_length = 0
        for node in ast.walk(function):
            if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
                tuple_length = max(tuple_length, len(node.value.elts))
        result = "_Nothing()"
        if tuple_length:
            result = "".join("_Nothing(), " for _ in range(tuple_length))
        return f"{_NULL_OBJECT_SOURCE}def {function.name}(*args, **kwargs): return {result}\n"


def parse_statements(code: str) -> list[ast.stmt]:
    """Return the code's top-level statements, or none if it cannot be parsed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
            # Code may parse and yet be nested too deeply to be written out again, which is needed later.
            ast.unparse(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return tree.body


def definitions_in(
    statement: ast.stmt, turn_code: str, assignment_counts: Counter[str], calls: Sequence[ast.Call]
) -> dict[str, Definition]:
    """Return the function, imports or constant that a top-level statement defines, by name.

    Args:
        statement: The statement.
        turn_code: The source that it was parsed from.
        assignment_counts: How often the whole episode assigns to each name, or to an item or attribute of it.
        calls: All the calls in the episode's code, from which a function may get an example of its use.
    """
    if isinstance(statement, ast.FunctionDef):
        source = _function_source(statement, turn_code, calls)
        dependencies = frozenset(_global_names_read(symtable.symtable(source, "", "exec")))
        return {statement.name: Definition(source, dependencies, is_function=True)}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return _import_definitions(statement)
    if isinstance(statement, ast.Assign):
        return _constant_definition(statement, assignment_counts)
    return {}


def _import_definitions(statement: ast.Import | ast.ImportFrom) -> dict[str, Definition]:
    """Return a separate import for each name that the statement binds, unless that name is predefined."""
    keywords = "import"
    if isinstance(statement, ast.ImportFrom):
        # A policy's code is in no package, so a relative import can only have failed.
        if statement.level:
            return {}
        keywords = f"from {statement.module} import"
    definitions = {}
    for alias in statement.names:
        name = alias.asname or alias.name.partition(".")[0]
        if name not in PREDEFINED_NAMES:
            definitions[name] = Definition(f"{keywords} {ast.unparse(alias)}")
    return definitions


def _constant_definition(statement: ast.Assign, assignment_counts: Counter[str]) -> dict[str, Definition]:
    """Return the assignment if it defines a constant: a name in capitals that is set once, from no other variable.

    Any other variable may hold something that is particular to the episode's scene, such as an object's position.
    """
    target = statement.targets[0]
    if not isinstance(target, ast.Name) or not target.id.isupper() or assignment_counts[target.id] != 1:
        return {}
    names_read = {node.id for node in ast.walk(statement.value) if isinstance(node, ast.Name)}
    if not names_read <= PREDEFINED_MODULES:
        return {}
    return {target.id: Definition(f"{target.id} = {ast.unparse(statement.value)}")}


def _global_names_read(scope: symtable.SymbolTable) -> Iterator[str]:
    """Yield the global names that are read in this scope, or in any scope inside it."""
    for symbol in scope.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for inner_scope in scope.get_children():
        yield from _global_names_read(inner_scope)


def _function_source(function: ast.FunctionDef, turn_code: str, calls: Sequence[ast.Call]) -> str:
    """Return the function as it was written. If it has no docstring, one is added that shows how it was called."""
    lines = turn_code.split("\n")
    example_calls = [ast.unparse(call) for call in calls if getattr(call.func, "id", None) == function.name]
    if example_calls and ast.get_docstring(function) is None:
        _insert_docstring(lines, function, f"Called as: {example_calls[-1][:MAX_EXAMPLE_LENGTH]}")
    first_line_number = function.lineno
    if function.decorator_list:
        first_line_number = function.decorator_list[0].lineno
    source = "\n".join(lines[first_line_number - 1 : function.end_lineno])
    # A comment at the margin is indented, or it could pass for one of the library's headers, such as "# From:".
    return re.sub(r"(?m)^#", " #", source)


def _insert_docstring(lines: list[str], function: ast.FunctionDef, docstring: str) -> None:
    """Put a docstring at the top of the function's body, inside an entry of `lines`, so that no line's index moves."""
    first_statement = function.body[0]
    index = first_statement.lineno - 1
    indent = lines[index][: first_statement.col_offset]
    # There is no place for it if the body is on the line of the `def`, or if it begins with a decorator.
    if not indent.isspace() or getattr(first_statement, "decorator_list", None):
        return
    while _is_blank_or_comment(lines[index - 1]):
        index -= 1
    lines[index] = f"{indent}{docstring!r}\n{lines[index]}"


def _is_blank_or_comment(line: str) -> bool:
    text = line.strip()
    return not text or text.startswith("#")
