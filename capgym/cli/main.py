"""This module puts the `capgym` command together, and turns our errors into messages and exit statuses."""

import signal
import sys

import typer

import capgym
from capgym.cli import bench, bridge, doctor, mcp, replay, report, run, shell, skills, tasks, train
from capgym.cli.terminal import say
from capgym.errors import CapgymError, InputError

# A fault is a failure of capgym or its infrastructure, and bad input is the user's to mend.
FAULT_STATUS = 1
BAD_INPUT_STATUS = 2

app = typer.Typer(
    help="A language model's Python drives a robot from a sandbox.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
app.command()(bench.bench)
app.command()(report.report)
app.command()(replay.replay)
app.command()(shell.shell)
app.command()(mcp.mcp)
app.command()(skills.skills)
app.add_typer(tasks.app, name="tasks")
app.add_typer(bridge.app, name="bridge")
app.command()(train.collect)
app.add_typer(train.app, name="train")
app.command()(doctor.doctor)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"capgym {capgym.__version__}")
        raise typer.Exit


@app.callback()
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
    try:
        app()
    except (CapgymError, OSError) as error:
        say(str(error), "red", error=True)
        sys.exit(BAD_INPUT_STATUS if isinstance(error, InputError) else FAULT_STATUS)
