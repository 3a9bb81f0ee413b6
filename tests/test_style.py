"""The habits of the source that ruff has no rule for."""

import ast

import typer.main

from capgym.cli.main import make_app
from tests.support import ROOT

FOLDERS = ("capgym", "robots", "primitives", "tasks", "hardware")
FILES = [file for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")]
TREES = {file.relative_to(ROOT): ast.parse(file.read_text()) for file in FILES}


def places(is_wrong):
    return [f"{file}:{node.lineno}" for file, tree in TREES.items() for node in ast.walk(tree) if is_wrong(node)]


def test_a_line_assigns_one_thing():
    def assigns_several(node):
        return isinstance(node, ast.Assign) and (
            len(node.targets) > 1 or (isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple))
        )

    assert len(TREES) > 300
    assert not places(lambda node: isinstance(node, ast.NamedExpr) or assigns_several(node))


def test_every_module_class_and_public_function_has_a_docstring():
    def undocumented(body):
        for node in body:
            is_public = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.name.startswith("_")
            is_repeat = is_public and any(ast.unparse(d).endswith(("overload", "setter")) for d in node.decorator_list)
            if (isinstance(node, ast.ClassDef) or (is_public and not is_repeat)) and not ast.get_docstring(node):
                yield node.name
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                yield from undocumented(node.body)

    assert not [file for file, tree in TREES.items() if not ast.get_docstring(tree)]
    assert not [f"{file}: {name}" for file, tree in TREES.items() for name in undocumented(tree.body)]


def test_every_flag_and_argument_has_a_sentence_of_help():
    def parameters(command):
        yield from command.params
        for inner in getattr(command, "commands", {}).values():
            yield from parameters(inner)

    helps = {(parameter.name, parameter.help or "") for parameter in parameters(typer.main.get_command(make_app()))}
    assert len(helps) > 100
    assert not [(name, text) for name, text in helps if not (text[:1].isupper() and text.endswith(".") and " " in text)]
