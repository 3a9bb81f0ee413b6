"""Measure how well the critic predicts success and finds a fatal turn, on held-out seeds and on held-out tasks.

The policy is the scripted expert with the low-level primitives, and with faults injected into its code. The true chance
of success from a state is estimated by forking the episode there many times, and playing each fork to its end.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

import numpy as np

import capgym
from capgym.bench import bench
from capgym.env import CodeEnv
from capgym.expert import Expert
from capgym.records.layout import episode_folder
from capgym.records.results import Results
from capgym.records.snapshots import read_snapshots
from capgym.runs import load_results
from capgym.tasks.loader import tasks_of
from capgym.train import Critic, credit_run, train_critic
from capgym.train.data.faults import FaultyTeacher

ENV_OPTIONS = {"turns": 12, "images": False}
TRAINING_TASKS = [*tasks_of("tabletop-train"), "capbench/lift", "capbench/stack", "capbench/restack"]
TEST_SETS = (("held-out seeds", TRAINING_TASKS, 20), ("held-out tasks", "tabletop-held-out", 30))
"""Each test set has a name, its tasks, and the number of seeds of each task."""

make_teacher = partial(FaultyTeacher, teacher=partial(Expert, text_mode=False), rate=0.12, fatal_rate=0.05)


@dataclass(frozen=True)
class ForkPoint:
    """This is the state of a recorded episode after `turns_played` of its turns."""

    task: str
    seed: int
    turns_played: int


class ForkTeacher:
    """This is the teacher of one fork. It follows the turns that the fork replays, so that it can go on from there."""

    def __init__(self) -> None:
        self._teacher: FaultyTeacher | None = None

    def follow(self, fork: CodeEnv, text: str) -> None:
        """Show the teacher the observation before one of the replayed turns."""
        self._teacher_of(fork).act(text, {})

    def play_to_end(self, fork: CodeEnv, text: str, rng: Random) -> bool:
        """Go on from the observation `text`, with faults that are drawn from `rng`, and return whether it succeeded."""
        teacher = self._teacher_of(fork)
        teacher.rng = rng
        is_over = False
        while not is_over:
            action = teacher.act(text, {})
            if action is None:
                break
            observation, _, terminated, truncated, _ = fork.step(action.code)
            text = observation["text"]
            is_over = terminated or truncated
        return fork.world.judge()[0]

    def _teacher_of(self, fork: CodeEnv) -> FaultyTeacher:
        """Return the teacher, which is made at the first call, since the fork does not exist before that."""
        if self._teacher is None:
            self._teacher = make_teacher(fork)
            self._teacher.reset(fork.prompt)
        return self._teacher


def measure_chance(run: Path, fork_count: int, point: ForkPoint) -> float:
    """Return the share of forks from a state that succeed. Each fork's later faults are drawn anew."""
    recorded_turns = load_results(run).episode(point.task, point.seed).turns
    successes = 0
    with capgym.make(point.task, **ENV_OPTIONS) as env:
        observation, _ = env.reset(seed=point.seed)
        for turn in recorded_turns[: point.turns_played]:
            observation, *_ = env.step(turn.code)
        for fork_number in range(fork_count):
            teacher = ForkTeacher()
            rng = Random(f"{(point.task, point.seed, point.turns_played)} {fork_number}")
            with env.fork(teacher.follow) as fork:
                successes += teacher.play_to_end(fork, observation["text"], rng)
    return successes / fork_count


def predict_chance(critic: Critic, run: Path, point: ForkPoint) -> float:
    """Return the chance of success that the critic gives a state."""
    snapshots = read_snapshots(episode_folder(run, point.task, point.seed))
    return critic.predict(snapshots)[point.turns_played]


def compare_with_forks(critic: Critic, results: Results, state_count: int, fork_count: int) -> None:
    """Print how far the critic is from the measured chance, at one random state of each of some episodes."""
    rng = Random(0)
    scores = rng.sample(results.scores, state_count)
    points = [ForkPoint(score.task, score.seed, rng.randrange(score.turns)) for score in scores]
    predicted = [predict_chance(critic, results.folder, point) for point in points]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        measured = np.array(list(pool.map(partial(measure_chance, results.folder, fork_count), points)))
    critic_error = abs(measured - predicted).mean()
    constant_error = abs(measured - np.median(measured)).mean()
    # This is the mean absolute error of a share of so many forks, in the normal approximation.
    sampling_error = np.sqrt(2 / np.pi * measured * (1 - measured) / fork_count).mean()
    print(
        f"    At {len(points)} states: {critic_error:.3f} from {fork_count} forks on average,",
        f"and the best constant {constant_error:.3f}. The forks' own noise is {sampling_error:.3f}.",
        flush=True,
    )


def main() -> None:
    """Play the training episodes, fit the critic, and print its figures on each test set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/critic"), help="Keep the runs in this folder.")
    parser.add_argument("--seeds", type=int, default=60, help="Play this many seeds of each training task.")
    parser.add_argument("--first-test-seed", type=int, default=2000, help="Begin the tests' seeds here.")
    parser.add_argument("--states", type=int, default=24, help="Fork from this many states of each test set.")
    parser.add_argument("--forks", type=int, default=24, help="Play this many forks from each of those states.")
    arguments = parser.parse_args()

    play_run = partial(bench, agent=make_teacher, video=False, **ENV_OPTIONS)
    training_run = arguments.out / "training"
    play_run(TRAINING_TASKS, range(arguments.seeds), training_run)
    train_critic([training_run], arguments.out)
    critic = Critic.load(arguments.out)
    for name, tasks, seed_count in TEST_SETS:
        test_run = arguments.out / name.replace(" ", "-")
        seeds = range(arguments.first_test_seed, arguments.first_test_seed + seed_count)
        results = play_run(tasks, seeds, test_run)
        print(f"{name}. {credit_run(critic, test_run)}", flush=True)
        if arguments.states:
            compare_with_forks(critic, results, arguments.states, arguments.forks)


if __name__ == "__main__":
    main()
