"""Every public name with its arguments, and every command with its flags, a line each.

After adding one on purpose: python -m tests.public_surface > tests/public_surface.txt
"""

import ast
import importlib.util
import inspect
from pathlib import Path

import typer.main

from capgym.cli.main import make_app
from capgym.errors import MissingExtraError

PACKAGES = ("", "agents", "bench", "env", "errors", "expert", "hardware", "mcp", "primitives", "robots", "runs")
PACKAGES += ("skills", "tasks", "train")


def _arguments(value):
    """Of a function, or of a class that users make."""
    if not callable(value) or (isinstance(value, type) and issubclass(value, BaseException)):
        return ""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return ""
    bare = (
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in parameters
    )
    return str(inspect.Signature(list(bare))).replace("=Ellipsis", "=")


def _public_value(package, name):
    try:
        return getattr(package, name)
    except MissingExtraError:
        return _stand_in(package, name)


def _stand_in(package, name):
    """An empty function with the parameters that the source gives a name whose extra is not installed."""
    imports = (node for node in ast.walk(ast.parse(inspect.getsource(package))) if isinstance(node, ast.ImportFrom))
    module = next(node.module for node in imports if node.names[0].name == name)
    statements = ast.parse(Path(importlib.util.find_spec(module).origin).read_text()).body
    definition = next(node for node in statements if getattr(node, "name", None) == name)
    if isinstance(definition, ast.ClassDef):
        definition = next(node for node in definition.body if getattr(node, "name", None) == "__init__")
        del definition.args.args[0]
    parameters = definition.args
    for node in ast.walk(parameters):
        node.annotation = None
    parameters.defaults = [ast.Constant(0) for _ in parameters.defaults]
    parameters.kw_defaults = [default and ast.Constant(0) for default in parameters.kw_defaults]
    return eval(f"lambda {ast.unparse(parameters)}: None")


def commands(name="capgym", command=None):
    command = command or typer.main.get_command(make_app())
    yield name, [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", inner)


def lines():
    for package in (importlib.import_module(f"capgym.{name}".rstrip(".")) for name in PACKAGES):
        yield from (
            f"{package.__name__}.{name}{_arguments(_public_value(package, name))}" for name in sorted(package.__all__)
        )
    yield from (" ".join([name, *flags]) for name, flags in commands())


if __name__ == "__main__":
    print(*lines(), sep="\n")
