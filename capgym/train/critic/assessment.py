"""Fitting a critic to stored runs, and crediting the turns of one."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from capgym.errors import InputError
from capgym.records.credit import CREDIT_FILE
from capgym.records.layout import episode_folder
from capgym.records.manifest import read_manifest
from capgym.records.results import Results, load_results
from capgym.records.scores import Score
from capgym.records.snapshots import read_snapshots
from capgym.records.splits import with_episodes
from capgym.report.notes import overlap_note
from capgym.report.run_report import write_report
from capgym.source_files import Paths, as_list
from capgym.stored import to_json, write_atomically, writing_in
from capgym.tasks.catalogue import HELD_OUT
from capgym.train.critic.forest import CRITIC_FILE, Critic, Trace
from capgym.train.data.faults import FATAL

TEST_EVERY = 5
"""Every fifth seed is kept out of the first fit, to test it on."""


@dataclass(frozen=True)
class Assessment:
    episodes: int
    error: float
    baseline: float
    """The mean squared error of its predictions, and of always giving their true mean."""
    fatal: tuple[int, int]
    delayed: tuple[int, int]
    """Of the failed episodes with an injected fatal turn: those in which that got the lowest credit, and all.
    The delayed are those that went on after it."""
    overlap: str = ""
    """Whether the critic has seen these episodes, in words."""

    def __str__(self) -> str:
        text = (
            f"On {self.episodes} episodes its squared error is {self.error:.3f}, and a constant's {self.baseline:.3f}."
        )
        found = " The fatal turn has the lowest credit in {} of {}, and in {} of the {} that went on after it."
        return text + found.format(*self.fatal, *self.delayed) * bool(self.fatal[1])


def train_critic(
    runs: Paths, out: str | os.PathLike[str], *, tell: Callable[[str], None] = print
) -> tuple[Critic, Assessment | None]:
    """Fit it to the judged episodes of those runs, bar held-out tasks, and save it in the folder `out`.

    The assessment is of a first fit that leaves out every fifth seed.
    """
    loaded = [load_results(run) for run in as_list(runs)]
    cases = [(run, score, trace) for run in loaded for score, trace in _traces(run, tell) if score.task not in HELD_OUT]
    if len({trace.success for *_, trace in cases}) < 2:
        raise InputError("A critic needs both successes and failures. Collect with --faults and --fatal-faults.")
    tested = [case for case in cases if case[1].seed % TEST_EVERY == TEST_EVERY - 1]
    rest = [trace for _, score, trace in cases if score.seed % TEST_EVERY != TEST_EVERY - 1]
    assessment = _assess(Critic.fit(rest), tested) if tested and rest else None
    starts = {task: n for run in loaded if (plan := read_manifest(run.folder)) for task, n in plan.starts.items()}
    split = with_episodes({}, ((score.task, score.seed) for _, score, _ in cases), starts)
    critic, folder = Critic.fit([trace for *_, trace in cases], split), Path(out).expanduser()
    with writing_in(folder):
        critic.save(folder / CRITIC_FILE)
    return critic, assessment


def credit_run(critic: Critic, run: str | os.PathLike[str], *, tell: Callable[[str], None] = print) -> Assessment:
    """Credit every turn, and write the report again."""
    results = load_results(run)
    if not (cases := [(results, score, trace) for score, trace in _traces(results, tell)]):
        raise InputError(f"{run} has no judged episode of a simulated task.")
    for _, score, trace in cases:
        write_atomically(
            episode_folder(results.folder, score.task, score.seed) / CREDIT_FILE, to_json(critic.credit(trace))
        )
    write_report(results)
    seen = overlap_note(critic.trained_on, ((score.task, score.seed) for _, score, _ in cases), "the critic")
    return replace(_assess(critic, cases), overlap=seen)


def _traces(results: Results, tell: Callable[[str], None]) -> Iterator[tuple[Score, Trace]]:
    for problem in results.unreadable.values():
        tell(f"Left out: {problem}")
    for score in results.scores:
        if score.is_judged and score.turns and score.start_state:
            try:
                moments = read_snapshots(episode_folder(results.folder, score.task, score.seed))
            except InputError as error:
                tell(f"Left out: {error}")
                continue
            yield score, Trace.of(moments, score.outcome == "success")


def _assess(critic: Critic, cases: list[tuple[Results, Score, Trace]]) -> Assessment:
    pairs, finds = [], []
    for results, score, trace in cases:
        credit = critic.credit(trace)
        pairs += [(chance, trace.success) for chance in credit.chances[:-1]]
        turns = [] if trace.success else results.episode(score.task, score.seed).turns
        finds += [
            (credit.losing_turn == n, n < len(turns)) for n, turn in enumerate(turns, 1) if turn.injected in FATAL
        ]
    (chances, outcomes), delayed = np.array(pairs).T, [found for found, went_on in finds if went_on]
    error, fatal = float(np.mean((chances - outcomes) ** 2)), (sum(found for found, _ in finds), len(finds))
    return Assessment(len(cases), error, float(outcomes.var()), fatal, (sum(delayed), len(delayed)))
