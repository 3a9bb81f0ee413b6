"""This module defines `capgym bench`, which plays many episodes in worker processes, and the display of its progress.

An episode's outcome is a success, a failure, or an error of the infrastructure. Any error gives the exit status 1.

Some tasks, such as LIBERO's, have a fixed list of initial states: their "official starts". Without --seeds, such a task
is played once from each of them, and any other task with the seeds 0 to 99.
"""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import typer
from typer import Argument, Option

from capgym.cli.agent_flags import MODEL_CONCURRENCY, AgentFlags
from capgym.cli.flags import parse_seeds, with_flags
from capgym.cli.terminal import say

if TYPE_CHECKING:
    from capgym.bench import Progress

MAX_SEEDS = 1_000_000
LOG_LINE_SECONDS = 30.0
"""Where the output is no terminal, a line of progress is printed at most this often."""
MAX_SHOWN_ERRORS = 5

Tasks = Annotated[
    list[str], Argument(help="Name what to play: suites such as capbench, tasks' ids, or Python or BDDL files.")
]
RunTokens = Annotated[int | None, Option(help="Begin no episode once the run has used this many tokens.")]


@with_flags
def bench(
    flags: AgentFlags,
    tasks: Tasks,
    seeds: Annotated[
        str | None,
        Option(help="Play these seeds, as in 0-99 or 1,5,9. The default is each official start once, or else 0-99."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write to this folder, or go on with the run in it. By default it is a new one.")
    ] = None,
    workers: Annotated[int | None, Option(help="Use this many processes. The default is one for each core.")] = None,
    concurrency: Annotated[
        int | None,
        Option(
            help="Keep this many episodes in flight. The default is one for each worker, and with a model at least "
            f"{MODEL_CONCURRENCY}."
        ),
    ] = None,
    scheduler: Annotated[str | None, Option(help="Play on the Dask cluster whose scheduler has this address.")] = None,
    ship: Annotated[
        list[Path] | None, Option(help="Send the workers this file or folder of data. The flag may be repeated.")
    ] = None,
    episode_retries: Annotated[int, Option(help="Let an episode go on this many times after an error.")] = 2,
    run_tokens: RunTokens = None,
    video: Annotated[bool, Option(help="Draw videos of one success and two failures of each task.")] = True,
) -> None:
    """Play suites or tasks over many seeds, and leave a report. The same command goes on after any interruption."""
    seed_list = None if seeds is None else parse_seeds(seeds, MAX_SEEDS)
    if scheduler is None:
        from capgym.records.manifest import MANIFEST_FILE
        from capgym.workers.spares import start_spares

        # A run that goes on keeps its earlier renderer.
        is_new_run = out is None or not (out.expanduser() / MANIFEST_FILE).exists()
        names_renderer = any("renderer" in text.lower() for text in flags.settings or ())
        start_spares(workers, opens_renderer=is_new_run and not names_renderer)
    from capgym.bench import bench as play_benchmark
    from capgym.cli.report import show_results
    from capgym.runs.run_folder import fresh_folder

    # A new folder is named after the first task, or after its file if the argument is one.
    first_task = Path(tasks[0]).stem if "." in tasks[0] else tasks[0]
    folder = out or fresh_folder(first_task)
    display = Display()
    if scheduler:
        say(f"Waiting for a worker of {scheduler}.", "dim", error=True)
    try:
        with flags.player() as agent, display:
            results = play_benchmark(
                tasks,
                seed_list,
                folder,
                agent=agent,
                workers=workers,
                concurrency=flags.concurrency(concurrency, workers, scheduler),
                scheduler=scheduler,
                ship=ship or (),
                episode_retries=episode_retries,
                run_tokens=run_tokens,
                video=video,
                watch=display.show,
                **flags.env_arguments(),
            )
    except BaseException:
        if display.stored_count:
            advice = "The same command goes on." if out else f"The same command goes on, with --out {folder}"
            say(f"Stopped. Episodes stored in {folder}: {display.stored_count}. {advice}", "yellow", error=True)
        raise
    show_results(results)
    errors = display.outcomes["error"]
    if errors:
        say(f"Errors: {errors}, not counted as failures. The same command goes on with them.", "red", error=True)
        raise typer.Exit(1)


class Display:
    """This shows a run's progress on stderr: as a bar on a terminal, and elsewhere as a line now and then.

    Attributes:
        outcomes: How many episodes have had each outcome. An earlier run's errors are left out, as they play again.
        stored_count: How many of the episodes that were asked for are done, including an earlier run's.
    """

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        self._bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            "{task.fields[tally]}",
            console=console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=300,
            disable=not console.is_terminal,
        )
        self._row = self._bar.add_task("starting", total=None, tally="")
        self._last_line_time = time.monotonic()
        self.outcomes: Counter[str] = Counter()
        self.stored_count = 0

    def show(self, progress: "Progress") -> None:
        """Show one report of progress: the run's start, an episode's score, a finished video or a problem."""
        if progress.stage == "episodes":
            self.stored_count = progress.done
            if not (progress.score or progress.problem):
                self._show_start(progress)
        score = progress.score
        if score:
            self.outcomes[score.outcome] += 1
            if score.outcome == "error" and self.outcomes["error"] <= MAX_SHOWN_ERRORS:
                say(f"{score.task}, seed {score.seed}: {score.detail}", "yellow", error=True)
        if progress.problem:
            say(progress.problem, "yellow", error=True)
        self._show_counts(progress)

    def _show_start(self, progress: "Progress") -> None:
        from capgym.report.notes import repeated_starts_note

        results = progress.results
        self.outcomes.update(score.outcome for score in results.scores if score.outcome != "error")
        # A task with a fixed list of initial states may get the same one from two seeds.
        if results.repeating:
            say(repeated_starts_note(results), "yellow", error=True)
        if progress.done:
            say(f"Going on: {progress.done} of {progress.total} episodes are already done.", error=True)
        self._bar.start()

    def _show_counts(self, progress: "Progress") -> None:
        counts = self.outcomes
        tally = f"{counts['success']} successes, {counts['failure']} failures, {counts['error']} errors"
        if self._bar.tasks[0].description != progress.stage:
            self._bar.reset(
                self._row, description=progress.stage, total=progress.total, completed=progress.done, tally=""
            )
        self._bar.update(self._row, completed=progress.done, tally=tally)
        if self._bar.disable and time.monotonic() > self._last_line_time + LOG_LINE_SECONDS:
            self._last_line_time = time.monotonic()
            say(f"{progress.done} of {progress.total} {progress.stage}: {tally}", error=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
