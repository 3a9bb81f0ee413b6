"""This module defines the commands under `capgym tasks`, which list, fetch, write, draw and check tasks.

A suite is a named set of tasks. For `--arm`, the value "task" keeps the task's own arm.
"""

from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import capgym
from capgym.cli.flags import ArmOption, TaskArgument, Unconfined, parse_seeds
from capgym.cli.terminal import say
from capgym.errors import InputError, unknown_name
from capgym.tasks.catalogue import BUILT_IN, HELD_OUT, SUITES, installed_tasks, suite_of

MAX_CHECKED_SEEDS = 10_000
MAX_SHEET_SEEDS = 64
MAX_SHOWN_PROBLEMS = 3
TEMPLATE = '''\
"""Try it with `capgym run` and `capgym tasks check`, followed by this file's name."""

from numpy.random import Generator

from capgym.tasks import NEAR, Bowl, Cube, Goal, In, Scene, Task


class CubeInBowl(Task):
    """Put the cube that is named in the bowl."""

    def build(self, scene: Scene, rng: Generator) -> Goal:
        # NEAR is a region of the table in easy reach of the arm. Lengths are in metres.
        bowl = scene.add(Bowl("white bowl"), within=NEAR)
        # Each cube has sides of 0.035, and is placed at least 0.04 from the other objects.
        cubes = [scene.add(Cube(f"{color} cube", 0.035, color), within=NEAR, gap=0.04) for color in ("red", "blue")]
        wanted = cubes[rng.integers(2)]
        self.instruction = f"Put the {wanted.name} in the bowl."
        return In(wanted, bowl)
'''

app = typer.Typer(help="List, fetch, write, draw and check tasks.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_tasks() -> None:
    """Show the built-in tasks and those of installed packages."""
    for name, task in BUILT_IN.items():
        suite = suite_of(name)
        note = ""
        # A port imitates another benchmark's task on our own models. No agent is to be trained on a held-out task.
        if suite and suite.port_of:
            note = " (a port)"
        elif name in HELD_OUT:
            note = " (held out)"
        summary = (task.__doc__ or "").splitlines()[0]
        say(f"{name:<34}{summary}{note}")
    for suite in SUITES.values():
        # A selection only gathers tasks of other suites, which are listed under those.
        if suite.download and not suite.is_selection:
            ids = f"{suite.name}/0 to {len(suite.tasks) - 1}"
            say(f"{ids:<34}After `capgym tasks fetch {suite.download.name}`.")
    # These are the entry points by which other packages offer tasks.
    for point in installed_tasks().values():
        say(f"{point.name:<33} From {point.value}.")


@app.command()
def fetch(
    benchmark: Annotated[str, Argument(help="Name the benchmark to fetch, such as libero or libero-pro.")],
    clones: Annotated[
        list[Path] | None,
        Option("--from", help="Copy from this clone in place of downloading. The flag may be repeated."),
    ] = None,
) -> None:
    """Get a benchmark's files from its authors, into the cache or CAPGYM_DATA."""
    from rich import progress
    from rich.console import Console

    downloads = {suite.download.name: suite.download for suite in SUITES.values() if suite.download}
    download = downloads.get(benchmark.strip().lower())
    if download is None:
        raise InputError(unknown_name("benchmark", benchmark, downloads))
    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    with progress.Progress("{task.description}", *columns, console=Console(stderr=True)) as bars:
        # Each title gets one row, which is added when the title is first seen.
        row_for = cache(bars.add_task)

        def show_progress(title: str, done: int, total: int) -> None:
            bars.update(row_for(title), completed=done, total=total)

        folder = download.fetch(clones or (), show_progress)
    say(f"The files are in {folder}")


@app.command()
def new(file: Annotated[Path, Argument(help="Name the Python file to write.")]) -> None:
    """Write a working example to start from."""
    if file.suffix.lower() != ".py":
        raise InputError(f"A task file's name ends in .py, as in {file.name}.py.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as output:
            output.write(TEMPLATE)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from error
    say(f"Wrote {file}. Next: capgym run {file}")


@app.command()
def show(
    task: TaskArgument,
    seeds: Annotated[str, Option(help="Draw these seeds, as in 0-7 or 1,5,9.")] = "0-7",
    out: Annotated[Path | None, Option(help="Write this PNG file. By default it is named after the task.")] = None,
    arm: ArmOption = "task",
    viewer: Annotated[bool, Option("--viewer", help="Open the first seed in MuJoCo's viewer instead.")] = False,
) -> None:
    """Draw a sheet of a task's seeds."""
    seed_list = parse_seeds(seeds, MAX_SHEET_SEEDS)
    # No agent's code runs, so `unconfined` is safe, and lets this work where the sandbox cannot confine. The sheet
    # takes its own pictures, so the observations need none.
    with capgym.make(task, images=False, image_size=640, arm=arm, unconfined=True) as env:
        from capgym.png import encode_png
        from capgym.records.layout import safe_name
        from capgym.report.task_sheet import draw_sheet
        from capgym.runs.live_view import LiveView

        if viewer:
            with closing(LiveView()) as view:
                env.reset(seed=seed_list[0])
                view.follow(env.world)
                view.wait_until_closed()
            return
        sheet = draw_sheet(env, seed_list)
        out = out or Path(f"{safe_name(env.task.id)}-seeds.png")
    try:
        out.write_bytes(encode_png(sheet))
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from error
    say(f"Wrote {out}")


@app.command()
def check(
    task: TaskArgument,
    seeds: Annotated[str, Option(help="Check these seeds, as in 0-9 or 1,5,9.")] = "0-9",
    arm: ArmOption = "task",
    unconfined: Unconfined = False,
) -> None:
    """Look for what would ruin a task as a benchmark."""
    seed_list = parse_seeds(seeds, MAX_CHECKED_SEEDS)
    with capgym.make(task, arm=arm, unconfined=unconfined) as env:
        from capgym.checks.task_check import CHECKS, check_task

        report = check_task(env, seed_list)
    for name in CHECKS:
        problems = report.problems.get(name)
        if problems:
            lines = problems[:MAX_SHOWN_PROBLEMS]
            if len(problems) > MAX_SHOWN_PROBLEMS:
                lines.append(f"and {len(problems) - MAX_SHOWN_PROBLEMS} more")
            say(f"FAILED   {name}", "red")
            say("\n".join(lines), indent=" " * len("FAILED   "))
        elif name in report.skipped:
            say(f"skipped  {name}: {report.skipped[name]}", "yellow")
        else:
            say(f"ok       {name}", "green")
    if report.problems:
        raise typer.Exit(1)
