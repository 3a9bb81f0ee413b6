"""This module defines `capgym report`, and prints the tables of results that it and `capgym bench` show.

A tally sums up the scores of many episodes. A critic is a model that predicts an episode's success from its true state,
and so credits each turn of the agent's code with the change that it made in that chance.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from capgym.cli.flags import parse_seeds
from capgym.cli.terminal import say, say_report, say_table
from capgym.errors import InputError, unknown_name

if TYPE_CHECKING:
    from capgym.runs import Comparison, Paired, Results, Tally

MAX_VIDEOS = 10_000
SIGNIFICANCE_LEVEL = 0.05


def report(
    folders: Annotated[
        list[Path], Argument(help="Name a run's folder. With several, each is compared with the first.")
    ],
    video: Annotated[
        list[str] | None,
        Option(help="Draw these videos, given as TASK:SEEDS, such as capbench/stack:3,7. The flag may be repeated."),
    ] = None,
    task: Annotated[str | None, Option(help="With --video, use this task file, if it has moved or changed.")] = None,
    out: Annotated[Path | None, Option(help="Write a comparison to this HTML file.")] = None,
    critic: Annotated[Path | None, Option(help="Credit each turn with this critic, and plot its predictions.")] = None,
) -> None:
    """Write a run's report again from its records, or compare runs on the same seeds."""
    if len(folders) > 1 and (video or task or critic):
        raise InputError("--video, --task and --critic are for one run, and not for a comparison.")
    if len(folders) == 1 and out:
        raise InputError("--out is for a comparison. One run's report goes into its own folder.")
    from capgym.runs import load_results

    runs = [load_results(folder) for folder in folders]
    if len(runs) == 1:
        _report_run(runs[0], video or [], task, critic)
    else:
        _compare_runs(runs, out)


def show_results(results: "Results") -> None:
    """Print a run's setup, its table of scores, and the notes that go with them."""
    from capgym.report import notes

    caveats = notes.caveats(results)
    # LIBERO counts the first moment that a goal holds. Under such a rule, a further column says how often the goal also
    # held at the end, with the scene at rest.
    shows_at_rest = bool(notes.official_rules(results))
    overall = results.overall
    header = ["task", "success", "rate", "95%"]
    if shows_at_rest:
        header.append("at rest")
    header += ["errors", "progress", "turns", "sim s", "wall s", "tokens"]
    rows = []
    for task, tally in results.tasks.items():
        rows.append(_tally_row(f"{task} *" if task in caveats else task, tally, shows_at_rest))
    if len(rows) > 1:
        rows.append(_tally_row("overall", overall, shows_at_rest))

    _show_setup("", results)
    say_table(header, rows)
    for task, caveat in caveats.items():
        say(f"* {task}: {caveat}", "yellow")
    for note in notes.notes(results):
        say(note, "dim")
    causes = [f"{cause.replace('_', ' ')} {count}" for cause, count in overall.causes.items() if count]
    if causes:
        say(f"Failures began in: {', '.join(causes)}.")
    if results.missing:
        missing = f"{results.missing} of its {results.planned} episodes"
        say(f"The run is not finished: {missing} have not been played.", "yellow")
    for problem in results.unreadable.values():
        say(f"Left out: {problem}", "yellow")
    say_report(results.folder)


def _report_run(results: "Results", videos: list[str], task: str | None, critic: Path | None) -> None:
    """Draw any videos that are asked for, write the report, apply any critic, and print the results."""
    from capgym.runs import film, write_report

    try:
        folders = [folder for selection in videos for folder in _selected_episodes(results, selection)]
        for folder in folders:
            say(f"Wrote {film(folder, task=task)}")
    finally:
        # The report is to show the videos that were drawn, even if a later one failed.
        write_report(results)
    if critic:
        from capgym.train import Critic, credit_run

        assessment = credit_run(Critic.load(critic), results.folder, tell=say)
        # `overlap` says whether the critic was fitted to any of these episodes. The rest says how well it did on them.
        say(f"{assessment.overlap} {assessment}")
    show_results(results)


def _compare_runs(runs: list["Results"], out: Path | None) -> None:
    """Print the comparison of each run after the first with the first, and write them all to the page `out`."""
    from capgym.runs import compare, write_comparison

    first, *others = runs
    comparisons = [compare(first, other) for other in others]
    for other, comparison in zip(others, comparisons, strict=True):
        _show_comparison(first, other, comparison)
    if out:
        try:
            write_comparison(out, runs, comparisons)
        except OSError as error:
            raise InputError(f"Cannot write {out}: {error.strerror}.") from error
        say(f"Report: {out}")


def _tally_row(name: str, tally: "Tally", shows_at_rest: bool) -> list[str]:
    """Return one row of scores. Errors of the infrastructure are left out of the success rate and its 95% interval.

    Progress is how near the goal an episode was at its end, from 0 to 1.
    """
    from capgym.report.pages import percent

    row = [
        name,
        f"{tally.successes}/{tally.successes + tally.failures}",
        percent(tally.success_rate),
        f"{100 * tally.success_low:.0f}-{100 * tally.success_high:.0f}",
    ]
    if shows_at_rest:
        row.append(str(tally.successes_at_rest))
    row += [
        str(tally.errors),
        _mean_text(tally.mean_progress, decimals=2),
        _mean_text(tally.mean_turns, decimals=1),
        _mean_text(tally.mean_sim_seconds, decimals=1),
        _mean_text(tally.mean_wall_seconds, decimals=1),
        f"{tally.input_tokens + tally.output_tokens:,}",
    ]
    return row


def _mean_text(mean: float | None, decimals: int) -> str:
    return "-" if mean is None else f"{mean:.{decimals}f}"


def _show_setup(label: str, results: "Results") -> None:
    """Print one line on who played with which options, after `label`, and then any warnings about that."""
    from capgym.report import setup_text

    setup = results.setup
    # A tier is a named preset of the env's options, and privileged state is the simulator's true state.
    sentences = [f"Agent: {setup.agent.name} ({setup.agent.kind}).", f"Tier: {setup.tier or 'none'}."]
    changed_options = setup_text.changed_options(setup)
    if changed_options:
        sentences.append(f"Options: {changed_options}.")
    additions = setup_text.additions(setup)
    if additions:
        sentences.append(f"With: {additions}.")
    sentences.append(f"Privileged state: {'used' if setup.privileged else 'not used'}.")
    sentences.append(f"capgym {setup.versions.get('capgym')}, MuJoCo {setup.versions.get('mujoco')}.")
    say(label + " ".join(sentences), "bold")
    for notice in setup_text.notices(setup):
        say(notice, "yellow")


def _show_comparison(first: "Results", second: "Results", comparison: "Comparison") -> None:
    _show_setup(f"First, {first.folder}. ", first)
    _show_setup(f"Second, {second.folder}. ", second)
    for difference in comparison.differences:
        say(f"- {difference}")
    for obstacle in comparison.obstacles:
        say(f"Not comparable: {obstacle}.", "red")
    for caution in comparison.cautions:
        say(caution, "yellow")
    overall = comparison.overall
    if overall is None:
        return
    rows = [_paired_row(task, paired) for task, paired in comparison.tasks.items()]
    rows.append(_paired_row("overall", overall))
    say_table(["task", "pairs", "first", "second", "only 1st", "only 2nd", "points", "95%", "p"], rows)
    if overall.p_value >= SIGNIFICANCE_LEVEL:
        verdict = "No difference is shown"
    elif overall.difference > 0:
        verdict = "The second is better"
    else:
        verdict = "The first is better"
    say(f"{verdict} (p = {overall.p_value:.2g}, McNemar's exact test on {overall.pairs} pairs).", "bold")


def _paired_row(name: str, paired: "Paired") -> list[str]:
    """Return one row of a comparison, in which a pair is an episode that both runs played to a success or a failure.

    The other counts are successes. The difference is the second's rate minus the first's, in percentage points.
    """
    counts = (paired.pairs, paired.first, paired.second, paired.only_first, paired.only_second)
    return [
        name,
        *(str(count) for count in counts),
        f"{100 * paired.difference:+.1f}",
        f"{100 * paired.low:+.1f} to {100 * paired.high:+.1f}",
        f"{paired.p_value:.2g}",
    ]


def _selected_episodes(results: "Results", selection: str) -> list[Path]:
    """Return the folders of the episodes that "TASK:SEEDS" names. In a run of one task, "SEEDS" is enough."""
    from capgym.records.layout import episode_folder

    tasks = list(results.task_digests)
    name, colon, seeds_text = selection.rpartition(":")
    if colon:
        tasks_by_name = {task.lower(): task for task in tasks}
        task = tasks_by_name.get(name.strip().lower())
        if task is None:
            raise InputError(unknown_name("task", name, tasks))
    elif len(tasks) == 1:
        task = tasks[0]
    else:
        raise InputError(f'--video takes TASK:SEEDS, as in {tasks[0]}:3; got "{selection[:80]}".')
    seeds = parse_seeds(seeds_text, MAX_VIDEOS, "--video")
    for seed in seeds:
        if not results.score(task, seed):
            raise InputError(f"{results.folder} has no episode of {task} with seed {seed}.")
    return [episode_folder(results.folder, task, seed) for seed in seeds]
