"""What the tiers S1 and S2 allow: one fixed, one-turn program for each CaP-Bench task."""

import argparse
from pathlib import Path

from scoring import parse, print_table

from capgym.agents import ProgramAgent
from capgym.env import CodeEnv

PROGRAMS = Path(__file__).resolve().parent.parent / "examples/programs/capbench"


def program(env: CodeEnv) -> ProgramAgent:
    return ProgramAgent(PROGRAMS / f"{env.task.id.partition('/')[2]}.py")


def main() -> None:
    seeds = parse(argparse.ArgumentParser(description=__doc__))[1]
    print_table(["capbench"], {tier: {"tier": tier, "agent": program} for tier in ("S1", "S2")}, seeds)


if __name__ == "__main__":
    main()
