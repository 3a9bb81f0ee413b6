"""`capgym report`, and the tables that it and `bench` print."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from capgym.cli.terminal import say, say_report, say_table
from capgym.errors import InputError

if TYPE_CHECKING:
    from capgym.runs import Comparison, Results


def report(
    folders: Annotated[list[Path], Argument(help="A run's folder. With several, each is compared with the first.")],
    video: Annotated[
        list[str] | None, Option(help="Draw these videos: TASK:SEEDS, as in capbench/stack:3,7. Repeatable.")
    ] = None,
    task: Annotated[str | None, Option(help="For --video: the task's file, if it has moved or changed.")] = None,
    out: Annotated[Path | None, Option(help="An HTML file to write a comparison to.")] = None,
    critic: Annotated[Path | None, Option(help="Credit each turn with this critic, and plot its chances.")] = None,
) -> None:
    """Write a run's report again from its records, or compare runs on the same seeds."""
    if len(folders) > 1 and (video or task or critic):
        raise InputError("--video, --task and --critic are for one run, and not for a comparison.")
    if len(folders) == 1 and out:
        raise InputError("--out is for a comparison. One run's report goes into its own folder.")
    from capgym import runs
    from capgym.report.pages import write_comparison

    first, *others = loaded = [runs.load_results(folder) for folder in folders]
    if not others:
        try:
            for folder in [each for wish in video or [] for each in _episodes(first, wish)]:
                say(f"Wrote {runs.film(folder, task=task)}")
        finally:
            runs.write_report(first)
        if critic:
            from capgym.train import Critic, credit_run

            assessment = credit_run(Critic.load(critic), first.folder, tell=say)
            say(f"{assessment.overlap} {assessment}")
        show_results(first)
        return
    comparisons = [runs.compare(first, other) for other in others]
    for other, comparison in zip(others, comparisons, strict=True):
        _show_comparison(first, other, comparison)
    if out:
        try:
            write_comparison(out, loaded, comparisons)
        except OSError as error:
            raise InputError(f"Cannot write {out}: {error.strerror}.") from error
        say(f"Report: {out}")


def show_results(results: "Results") -> None:
    from capgym.report import notes
    from capgym.report.pages import percent

    tasks, overall, at_rest = results.tasks, results.overall, bool(notes.official_rules(results))
    caveats = notes.caveats(results)
    _show_setup("", results)
    rows = [
        [
            f"{name} *" if name in caveats else name,
            f"{tally.successes}/{tally.successes + tally.failures}",
            percent(tally.success_rate),
            f"{100 * tally.success_low:.0f}-{100 * tally.success_high:.0f}",
            *[str(tally.successes_at_rest)] * at_rest,
            str(tally.errors),
            *(
                "-" if mean is None else f"{mean:.{digits}f}"
                for mean, digits in (
                    (tally.mean_progress, 2),
                    (tally.mean_turns, 1),
                    (tally.mean_sim_seconds, 1),
                    (tally.mean_wall_seconds, 1),
                )
            ),
            f"{tally.input_tokens + tally.output_tokens:,}",
        ]
        for name, tally in [*tasks.items(), *[("overall", overall)] * (len(tasks) > 1)]
    ]
    header = ["task", "success", "rate", "95%", *["at rest"] * at_rest, "errors", "progress", "turns"]
    say_table([*header, "sim s", "wall s", "tokens"], rows)
    for task, caveat in caveats.items():
        say(f"* {task}: {caveat}", "yellow")
    for note in notes.notes(results):
        say(note, "dim")
    if causes := [f"{cause.replace('_', ' ')} {count}" for cause, count in overall.causes.items() if count]:
        say(f"Failures began in: {', '.join(causes)}.")
    if results.missing:
        say(
            f"The run is not finished: {results.missing} of its {results.planned} episodes have not been played.",
            "yellow",
        )
    for problem in results.unreadable.values():
        say(f"Left out: {problem}", "yellow")
    say_report(results.folder)


def _show_setup(label: str, results: "Results") -> None:
    from capgym.report import setup_text

    setup = results.setup
    say(
        f"{label}Agent: {setup.agent.name} ({setup.agent.kind}). Tier: {setup.tier or 'none'}. "
        f"{f'Options: {setup_text.changed_options(setup)}. ' if setup_text.changed_options(setup) else ''}"
        f"{f'With: {setup_text.additions(setup)}. ' if setup_text.additions(setup) else ''}"
        f"Privileged state: {'used' if setup.privileged else 'not used'}. "
        f"capgym {setup.versions.get('capgym')}, MuJoCo {setup.versions.get('mujoco')}.",
        "bold",
    )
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
    if (overall := comparison.overall) is None:
        return
    rows = [
        [
            name,
            *map(str, (paired.pairs, paired.first, paired.second, paired.only_first, paired.only_second)),
            f"{100 * paired.difference:+.1f}",
            f"{100 * paired.low:+.1f} to {100 * paired.high:+.1f}",
            f"{paired.p_value:.2g}",
        ]
        for name, paired in [*comparison.tasks.items(), ("overall", overall)]
    ]
    say_table(["task", "pairs", "first", "second", "only 1st", "only 2nd", "points", "95%", "p"], rows)
    verdict = (
        f"The {'second' if overall.difference > 0 else 'first'} is better"
        if overall.p_value < 0.05
        else "No difference is shown"
    )
    say(f"{verdict} (p = {overall.p_value:.2g}, McNemar's exact test on {overall.pairs} pairs).", "bold")


def _episodes(results: "Results", wish: str) -> list[Path]:
    from capgym.cli.flags import parse_seeds
    from capgym.cli.tasks import MAX_SEEDS
    from capgym.errors import unknown_name
    from capgym.records.layout import episode_folder

    name, colon, seeds = wish.rpartition(":")
    tasks = {task.lower(): task for task in results.task_digests}
    if not colon and len(tasks) > 1:
        raise InputError(f'--video takes TASK:SEEDS, as in {next(iter(tasks.values()))}:3; got "{wish[:80]}".')
    if (task := tasks.get(name.strip().lower()) if colon else next(iter(tasks.values()))) is None:
        raise InputError(unknown_name("task", name, tasks.values()))
    chosen = parse_seeds(seeds, MAX_SEEDS, "--video")
    if absent := [seed for seed in chosen if not results.score(task, seed)]:
        raise InputError(f"{results.folder} has no episode of {task} with seed {absent[0]}.")
    return [episode_folder(results.folder, task, seed) for seed in chosen]
