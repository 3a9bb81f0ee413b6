"""The `capgym` command, and its exit statuses."""

import signal
import sys

import typer

import capgym
from capgym.cli import bench, bridge, doctor, mcp, replay, report, run, shell, skills, tasks, train
from capgym.cli.terminal import say
from capgym.errors import CapgymError, InputError

BAD_INPUT, FAULT = 2, 1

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
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    pass


def main() -> None:
    # As an exception, so that what has been played is stored on the way out.
    for name in ("SIGTERM", "SIGHUP"):
        # nohup ignores the second, and Windows lacks it.
        if (ending := getattr(signal, name, None)) and signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    try:
        app()
    except (CapgymError, OSError) as error:
        say(str(error), "red", error=True)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAULT)
