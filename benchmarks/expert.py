"""How often the scripted expert succeeds, and how often doing nothing does."""

import argparse

import capgym
from capgym.expert import Expert
from capgym.runs import play
from capgym.tasks.loading import BUILT_IN

CONDITIONS = {
    "default": {},
    "depth noise": {"depth_noise": 1.0},
    "text mode": {"images": False},
    "text, noise": {"images": False, "depth_noise": 1.0},
}


def expert_score(task: str, seeds: range, options: dict) -> str:
    with capgym.make(task, **options) as env:
        failed = [seed for seed in seeds if not play(env, Expert(env), seed).success]
    return f"{len(seeds) - len(failed)}" + (f" (failed: {failed})" if failed else "")


def idle_score(task: str, seeds: range) -> str:
    successes = 0
    with capgym.make(task, images=False) as env:
        for seed in seeds:
            successes += env.reset(seed=seed)[1]["success"] or env.step("wait(1)\ndone()")[4]["success"]
    return str(successes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--renderer", default="auto")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print(f"Successes in {len(seeds)} seeds, from {seeds.start}")
    print("| task |", " | ".join(CONDITIONS), "| doing nothing |")
    for task in BUILT_IN:
        scores = [expert_score(task, seeds, {"renderer": arguments.renderer} | each) for each in CONDITIONS.values()]
        print(f"| {task} |", " | ".join(scores), f"| {idle_score(task, seeds)} |", flush=True)


if __name__ == "__main__":
    main()
