"""This module puts the `capgym` command together, and turns our errors into messages and exit statuses."""

import signal
import sys
from collections.abc import Iterable
from importlib import import_module

import typer

import capgym
from capgym.cli.terminal import say
from capgym.errors import CapgymError, InputError

# A fault is a failure of capgym or its infrastructure, and bad input is the user's to mend.
FAULT_STATUS = 1
BAD_INPUT_STATUS = 2

COMMAND_MODULES = {
    "run": "run",
    "bench": "bench",
    "report": "report",
    "replay": "replay",
    "shell": "shell",
    "mcp": "mcp",
    "skills": "skills",
    "tasks": "tasks",
    "bridge": "bridge",
    "collect": "train",
    "train": "train",
    "doctor": "doctor",
}
"""Each command is in this module of the package. It is the function of its name there, unless it is a group."""
GROUPS = ("tasks", "bridge", "train")
"""These commands have subcommands of their own, which are in their module's `app`."""


def make_app(command_names: Iterable[str] = COMMAND_MODULES) -> typer.Typer:
    """Return the `capgym` command with these of its subcommands."""
    app = typer.Typer(
        help="A language model's Python drives a robot from a sandbox.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_global_flags)
    for name in command_names:
        module = import_module(f"capgym.cli.{COMMAND_MODULES[name]}")
        if name in GROUPS:
            app.add_typer(module.app, name=name)
        else:
            app.command()(getattr(module, name))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        say(f"capgym {capgym.__version__}")
        raise typer.Exit


def _global_flags(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    """Declare the flags that come before any command. Their callbacks do the work."""


def _exit_on_signals() -> None:
    """Make SIGTERM and SIGHUP raise SystemExit, so that what has been played is stored on the way out."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # Windows has no SIGHUP, and under nohup it is to stay ignored.
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, frame: sys.exit(128 + received))


def main() -> None:
    """Run the command that the process's arguments name."""
    _exit_on_signals()
    # Preparing all the commands takes a tenth of a second, so one that is named first is prepared alone.
    named_commands = [name for name in sys.argv[1:2] if name in COMMAND_MODULES]
    try:
        make_app(named_commands or COMMAND_MODULES)()
    except (CapgymError, OSError) as error:
        say(str(error), "red", error=True)
        sys.exit(BAD_INPUT_STATUS if isinstance(error, InputError) else FAULT_STATUS)
