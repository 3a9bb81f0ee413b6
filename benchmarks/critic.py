"""The critic against rollouts from forks, and at finding an injected fatal turn: on held-out seeds, and held-out tasks.

The policy is the scripted expert with the low-level primitives, and with faults injected.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

import numpy as np

import capgym
from capgym.bench import bench
from capgym.expert import Expert
from capgym.records.layout import episode_folder
from capgym.records.snapshots import read_snapshots
from capgym.runs import load_results
from capgym.tasks.loader import tasks_of
from capgym.train import Critic, credit_run, train_critic
from capgym.train.data.faults import FaultyTeacher

OPTIONS = {"turns": 12, "images": False}
TEACHER = partial(FaultyTeacher, teacher=partial(Expert, text_mode=False), rate=0.12, fatal_rate=0.05)
TRAINING = [*tasks_of("tabletop-train"), "capbench/lift", "capbench/stack", "capbench/restack"]


def true_chance(run: Path, forks: int, start: tuple[str, int, int]) -> float:
    """Of success after so many turns of a recorded episode. Each fork's later faults are drawn anew."""
    task, seed, turns = start
    successes = 0
    with capgym.make(task, **OPTIONS) as env:
        text = env.reset(seed=seed)[0]["text"]
        for turn in load_results(run).episode(task, seed).turns[:turns]:
            text = env.step(turn.code)[0]["text"]
        for number in range(forks):
            teachers = []

            def follow(twin, text, teachers=teachers):
                if not teachers:
                    teachers.append(TEACHER(twin))
                    teachers[0].reset(twin.prompt)
                teachers[0].act(text, {})

            with env.fork(follow) as fork:
                teacher, said, over = teachers[0] if teachers else TEACHER(fork), text, False
                if not teachers:
                    teacher.reset(fork.prompt)
                teacher.rng = Random(f"{start} {number}")
                while not over and (action := teacher.act(said, {})):
                    observation, _, terminated, truncated, _ = fork.step(action.code)
                    said, over = observation["text"], terminated or truncated
                successes += fork.world.judge()[0]
    return successes / forks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/critic"))
    parser.add_argument("--seeds", type=int, default=60, help="of each training task")
    parser.add_argument("--first-test-seed", type=int, default=2000)
    parser.add_argument("--states", type=int, default=24)
    parser.add_argument("--forks", type=int, default=24)
    given = parser.parse_args()
    play = partial(bench, agent=TEACHER, video=False, **OPTIONS)
    play(TRAINING, range(given.seeds), given.out / "training")
    train_critic([given.out / "training"], given.out)
    critic = Critic.load(given.out)
    for name, tasks, count in (("held-out seeds", TRAINING, 20), ("held-out tasks", "tabletop-held-out", 30)):
        run = given.out / name.replace(" ", "-")
        scores = play(tasks, range(given.first_test_seed, given.first_test_seed + count), run).scores
        print(f"{name}. {credit_run(critic, run)}", flush=True)
        rng = Random(0)
        if not (starts := [(s.task, s.seed, rng.randrange(s.turns)) for s in rng.sample(scores, given.states)]):
            continue
        predicted = [critic.predict(read_snapshots(episode_folder(run, task, seed)))[at] for task, seed, at in starts]
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            true = np.array(list(pool.map(partial(true_chance, run, given.forks), starts)))
        noise = np.sqrt(2 / np.pi * true * (1 - true) / given.forks).mean()
        print(
            f"    At {len(starts)} states: {abs(true - predicted).mean():.3f} from {given.forks} forks on average,",
            f"and the best constant {abs(true - np.median(true)).mean():.3f}. The forks' own noise is {noise:.3f}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
