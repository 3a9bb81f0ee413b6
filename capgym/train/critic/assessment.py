"""This module fits a critic to stored runs, credits the turns of a run with it, and measures how good it is.

A turn is one piece of code that the robot runs. The critic predicts the chance of success from the simulator's true
state, and a turn's credit is the change in that chance across it. A good critic predicts better than a constant does.
It also gives the lowest credit to a fatal turn, which is one that was spoiled on purpose during collection so that the
episode could no longer succeed.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from capgym.errors import InputError
from capgym.records.credit import CREDIT_FILE
from capgym.records.layout import episode_folder
from capgym.records.manifest import read_manifest
from capgym.records.results import Results, load_results
from capgym.records.snapshots import read_snapshots
from capgym.records.splits import Seeds, with_episodes
from capgym.report.notes import overlap_note
from capgym.report.run_report import write_report
from capgym.source_files import Paths, as_list
from capgym.stored import to_json, write_atomically, writing_in
from capgym.tasks.catalogue import HELD_OUT
from capgym.train.critic.features import EpisodeFeatures
from capgym.train.critic.forest import CRITIC_FILE, Critic
from capgym.train.data.faults import FATAL_FAULTS

TEST_SEED_INTERVAL = 5
"""One seed in this many is kept out of a trial fit, so that the fit can be tested on episodes that it has not seen."""


@dataclass(frozen=True)
class Assessment:
    """This says how well a critic did on some episodes.

    Attributes:
        episodes: The number of episodes.
        error: The mean squared error of the predicted chances, over the states before all turns.
        baseline: The same error for the best constant prediction, which is the mean outcome.
        fatal: The number of failed episodes whose injected fatal turn got the lowest credit, and then the number of all
            failed episodes with such a turn.
        delayed: The same two numbers, for only those episodes that went on after the fatal turn.
        overlap: A sentence that says whether the critic was fitted to any of these episodes.
    """

    episodes: int
    error: float
    baseline: float
    fatal: tuple[int, int]
    delayed: tuple[int, int]
    overlap: str = ""

    def __str__(self) -> str:
        text = (
            f"On {self.episodes} episodes its squared error is {self.error:.3f}, and a constant's {self.baseline:.3f}."
        )
        fatal_blamed, fatal_total = self.fatal
        delayed_blamed, delayed_total = self.delayed
        if fatal_total:
            text += (
                f" The fatal turn has the lowest credit in {fatal_blamed} of {fatal_total}, "
                f"and in {delayed_blamed} of the {delayed_total} that went on after it."
            )
        return text


@dataclass(frozen=True)
class _StoredEpisode:
    """This is one episode of a stored run, with the features of its states."""

    run: Results
    task: str
    seed: int
    features: EpisodeFeatures


def train_critic(
    runs: Paths, out: str | os.PathLike[str], *, tell: Callable[[str], None] = print
) -> tuple[Critic, Assessment | None]:
    """Fit a critic to the runs' successes and failures, except those of tasks held out for tests, and save it.

    Args:
        runs: The folders that `capgym collect` or `capgym bench` wrote.
        out: The folder in which to write `critic.npz`.
        tell: The function that is given a notice about each damaged record that is left out.

    Returns:
        The critic, and the assessment of a trial fit that left out every fifth seed and was tested on those. The
        assessment is None if the seeds are all on one side of that split.
    """
    loaded_runs = [load_results(run) for run in as_list(runs)]
    episodes = []
    for run in loaded_runs:
        episodes += [episode for episode in _read_episodes(run, tell) if episode.task not in HELD_OUT]
    outcomes = {episode.features.success for episode in episodes}
    if outcomes != {True, False}:
        raise InputError("A critic needs both successes and failures. Collect with --faults and --fatal-faults.")

    assessment = _assess_trial_fit(episodes)
    trained_on = _seeds_by_task(episodes, loaded_runs)
    critic = Critic.fit([episode.features for episode in episodes], trained_on)
    folder = Path(out).expanduser()
    with writing_in(folder):
        critic.save(folder / CRITIC_FILE)
    return critic, assessment


def credit_run(critic: Critic, run: str | os.PathLike[str], *, tell: Callable[[str], None] = print) -> Assessment:
    """Write the credit of every turn into a run's folder, write its report again, and assess the critic on it.

    Only simulated episodes that were judged get credit. `tell` is given a notice about each damaged record that is left
    out.
    """
    results = load_results(run)
    episodes = _read_episodes(results, tell)
    if not episodes:
        raise InputError(f"{run} has no judged episode of a simulated task.")
    for episode in episodes:
        folder = episode_folder(results.folder, episode.task, episode.seed)
        write_atomically(folder / CREDIT_FILE, to_json(critic.credit(episode.features)))
    write_report(results)
    tasks_and_seeds = [(episode.task, episode.seed) for episode in episodes]
    overlap = overlap_note(critic.trained_on, tasks_and_seeds, "the critic")
    return replace(_assess(critic, episodes), overlap=overlap)


def _read_episodes(run: Results, tell: Callable[[str], None]) -> list[_StoredEpisode]:
    """Read the simulated episodes of a run that had at least one turn, and were judged a success or a failure."""
    for problem in run.unreadable.values():
        tell(f"Left out: {problem}")
    episodes = []
    for score in run.scores:
        # Only a simulated episode has a digest of its start state.
        if not (score.is_judged and score.turns and score.start_state):
            continue
        try:
            snapshots = read_snapshots(episode_folder(run.folder, score.task, score.seed))
        except InputError as error:
            tell(f"Left out: {error}")
            continue
        features = EpisodeFeatures.of(snapshots, score.outcome == "success")
        episodes.append(_StoredEpisode(run, score.task, score.seed, features))
    return episodes


def _seeds_by_task(episodes: Iterable[_StoredEpisode], runs: Iterable[Results]) -> dict[str, Seeds]:
    """Gather the episodes' seeds. A manifest's `starts` counts a task's initial states, if its seeds wrap round."""
    start_counts: dict[str, int | None] = {}
    for run in runs:
        manifest = read_manifest(run.folder)
        if manifest:
            start_counts.update(manifest.starts)
    tasks_and_seeds = [(episode.task, episode.seed) for episode in episodes]
    return with_episodes({}, tasks_and_seeds, start_counts)


def _assess_trial_fit(episodes: list[_StoredEpisode]) -> Assessment | None:
    """Fit a critic without the test seeds and assess it on them, or return None if either set is empty."""
    test_set = []
    training_set = []
    for episode in episodes:
        if episode.seed % TEST_SEED_INTERVAL == TEST_SEED_INTERVAL - 1:
            test_set.append(episode)
        else:
            training_set.append(episode.features)
    if not test_set or not training_set:
        return None
    return _assess(Critic.fit(training_set), test_set)


def _assess(critic: Critic, episodes: list[_StoredEpisode]) -> Assessment:
    """Compare the critic's predictions with the outcomes, and the turns that it blames with the fatal ones."""
    chances = []
    outcomes = []
    # These hold, for each fatal turn, whether it got its episode's lowest credit.
    fatal_blamed = []
    delayed_blamed = []
    for episode in episodes:
        credit = critic.credit(episode.features)
        # The last entry is the outcome itself, and no prediction.
        for chance in credit.chances[:-1]:
            chances.append(chance)
            outcomes.append(float(episode.features.success))
        if episode.features.success:
            continue
        turns = episode.run.episode(episode.task, episode.seed).turns
        for number, turn in enumerate(turns, 1):
            # `injected` names the way in which the turn was spoiled, if it was.
            if turn.injected not in FATAL_FAULTS:
                continue
            is_blamed = credit.losing_turn == number
            fatal_blamed.append(is_blamed)
            if number < len(turns):
                delayed_blamed.append(is_blamed)
    return Assessment(
        episodes=len(episodes),
        error=float(np.mean(np.subtract(chances, outcomes) ** 2)),
        baseline=float(np.var(outcomes)),
        fatal=(sum(fatal_blamed), len(fatal_blamed)),
        delayed=(sum(delayed_blamed), len(delayed_blamed)),
    )
