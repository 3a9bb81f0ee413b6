"""Every public name with its arguments, and every command with its flags, a line each.

After adding one on purpose: python -m tests.public_surface > tests/public_surface.txt
"""

import importlib
import inspect

import typer.main

from capgym.cli.main import app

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


def commands(name="capgym", command=None):
    command = command or typer.main.get_command(app)
    yield name, [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", inner)


def lines():
    for package in (importlib.import_module(f"capgym.{name}".rstrip(".")) for name in PACKAGES):
        yield from (
            f"{package.__name__}.{name}{_arguments(getattr(package, name))}" for name in sorted(package.__all__)
        )
    yield from (" ".join([name, *flags]) for name, flags in commands())


if __name__ == "__main__":
    print(*lines(), sep="\n")
