"""What the tiers S1 and S2 allow: one fixed, one-turn program for each CaP-Bench task."""

import argparse
from pathlib import Path

import capgym
from capgym.agents import ProgramAgent
from capgym.runs import play

PROGRAMS = Path(__file__).parent.parent / "examples/programs/capbench"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=100)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print(f"Successes in {len(seeds)} seeds, from {seeds.start}\n| task | S1 | S2 |")
    for program in sorted(PROGRAMS.glob("*.py")):
        scores = []
        for tier in ("S1", "S2"):
            with capgym.make(f"capbench/{program.stem}", tier=tier) as env:
                scores.append(sum(bool(play(env, ProgramAgent(program), seed).success) for seed in seeds))
        print(f"| capbench/{program.stem} | {scores[0]} | {scores[1]} |", flush=True)


if __name__ == "__main__":
    main()
