"""How often the scripted expert succeeds, and how often doing nothing does."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import capgym
from capgym.expert import Expert
from capgym.runs import play
from capgym.tasks.loading import BUILT_IN

CUBES = ("capbench/lift", "capbench/stack", "capbench/restack")
IDLE = {"images": False, "turns": 1}
TABLES = {
    "tasks": (tuple(BUILT_IN), {"expert": {}, "doing nothing": IDLE}),
    "senses": (CUBES, {"depth noise": {"depth_noise": 1}, "text mode": {"images": False}}),
    "arms": (CUBES[:2], {arm: {"arm": arm} for arm in ("ur5e", "widowx250", "so101")}),
}


def score(task: str, seeds: range, options: dict) -> str:
    with capgym.make(task, **options) as env:
        if options == IDLE:
            return str(sum(env.reset(seed=seed)[1]["success"] or env.step("wait(1)")[4]["success"] for seed in seeds))
        failed = [seed for seed in seeds if not play(env, Expert(env), seed).success]
    return f"{len(seeds) - len(failed)}" + (f" (failed: {failed})" if failed else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--table", choices=TABLES, action="append")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print(f"Successes in {len(seeds)} seeds, from {seeds.start}")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as workers:
        for tasks, columns in (TABLES[name] for name in arguments.table or TABLES):
            rows = {task: [workers.submit(score, task, seeds, each) for each in columns.values()] for task in tasks}
            print("\n| task |", " | ".join(columns), "|")
            for task, cells in rows.items():
                print(f"| {task} |", " | ".join(cell.result() for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
