"""`capgym bench`."""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import typer
from typer import Argument, Option

from capgym.cli.agent_flags import MODEL_CONCURRENCY, AgentFlags
from capgym.cli.flags import parse_seeds, with_flags
from capgym.cli.terminal import say
from capgym.workers.spawner import start_spare

if TYPE_CHECKING:
    from capgym.bench import Progress

MAX_SEEDS = 1_000_000
LINE_SECONDS = 30.0
SHOWN_ERRORS = 5

Tasks = Annotated[list[str], Argument(help="Suites such as capbench, tasks' ids, or Python or BDDL files.")]
RunTokens = Annotated[int | None, Option(help="No episode begins once the run has used this many.")]


@with_flags
def bench(
    playing: AgentFlags,
    tasks: Tasks,
    seeds: Annotated[
        str | None, Option(help="As in 0-99 or 1,5,9. By default, each official start once, or else 0-99.")
    ] = None,
    out: Annotated[Path | None, Option(help="The folder to write, or to go on with. By default, a new one.")] = None,
    workers: Annotated[int | None, Option(help="Processes. By default, one for each core.")] = None,
    concurrency: Annotated[
        int | None,
        Option(help=f"Episodes in flight. By default one a worker; with a model, {MODEL_CONCURRENCY} or more."),
    ] = None,
    scheduler: Annotated[str | None, Option(help="Run on the Dask cluster at this address.")] = None,
    ship: Annotated[list[Path] | None, Option(help="A file or folder of data that a task needs. Repeatable.")] = None,
    episode_retries: Annotated[int, Option(help="How often an episode goes on after an error.")] = 2,
    run_tokens: RunTokens = None,
    video: Annotated[bool, Option(help="Draw one success and two failures of each task.")] = True,
) -> None:
    """Play suites or tasks over many seeds, and leave a report. The same command goes on after any interruption."""
    chosen = None if seeds is None else parse_seeds(seeds, MAX_SEEDS)
    if scheduler is None:
        start_spare()
    from capgym.bench.benchmark import bench as play_all
    from capgym.cli.report import show_results
    from capgym.runs.run_folder import fresh_folder

    folder, display = out or fresh_folder(Path(tasks[0]).stem if "." in tasks[0] else tasks[0]), Display()
    if scheduler:
        say(f"Waiting for a worker of {scheduler}.", "dim", error=True)
    try:
        with playing.player() as agent, display:
            results = play_all(
                tasks,
                chosen,
                folder,
                agent=agent,
                workers=workers,
                concurrency=playing.concurrency(concurrency, workers, scheduler),
                scheduler=scheduler,
                ship=ship or (),
                episode_retries=episode_retries,
                run_tokens=run_tokens,
                video=video,
                watch=display.show,
                **playing.env_arguments(),
            )
    except BaseException:
        if display.stored:
            again = "The same command goes on" + ("." if out else f", with --out {folder}")
            say(f"Stopped. Episodes stored in {folder}: {display.stored}. {again}", "yellow", error=True)
        raise
    show_results(results)
    if errors := display.outcomes["error"]:
        say(f"Errors: {errors}, not counted as failures. The same command goes on with them.", "red", error=True)
        raise typer.Exit(1)


class Display:
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        console = Console(stderr=True)
        self._bar = progress.Progress(
            "{task.description}",
            *columns,
            "{task.fields[tally]}",
            console=console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=300,
            disable=not console.is_terminal,
        )
        self._row = self._bar.add_task("starting", total=None, tally="")
        self.outcomes: Counter[str] = Counter()
        self._said_at, self.stored = time.monotonic(), 0

    def show(self, progress: "Progress") -> None:
        if progress.stage == "episodes" and not (progress.score or progress.problem):
            self.outcomes.update(score.outcome for score in progress.results.scores if score.outcome != "error")
            if progress.results.repeating:
                from capgym.report.notes import repeated_starts_note

                say(repeated_starts_note(progress.results), "yellow", error=True)
            if progress.done:
                say(f"Going on: {progress.done} of {progress.total} episodes are already done.", error=True)
            self._bar.start()
        if progress.stage == "episodes":
            self.stored = progress.done
        if score := progress.score:
            self.outcomes[score.outcome] += 1
            if score.outcome == "error" and self.outcomes["error"] <= SHOWN_ERRORS:
                say(f"{score.task}, seed {score.seed}: {score.detail}", "yellow", error=True)
        if progress.problem:
            say(progress.problem, "yellow", error=True)
        counts = self.outcomes
        tally = f"{counts['success']} successes, {counts['failure']} failures, {counts['error']} errors"
        if self._bar.tasks[0].description != progress.stage:
            self._bar.reset(
                self._row, description=progress.stage, total=progress.total, completed=progress.done, tally=""
            )
        self._bar.update(self._row, completed=progress.done, tally=tally)
        if self._bar.disable and time.monotonic() > self._said_at + LINE_SECONDS:
            self._said_at = time.monotonic()
            say(f"{progress.done} of {progress.total} {progress.stage}: {tally}", error=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
