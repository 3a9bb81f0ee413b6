"""How often the scripted expert succeeds, and how often doing nothing does."""

import argparse

from scoring import parse, print_table

from capgym.agents import Action, AgentInfo


class Idle:
    def describe(self) -> AgentInfo:
        return AgentInfo("program", "doing nothing")

    def reset(self, prompt: str) -> None:
        pass

    def act(self, text: str, images: object) -> Action:
        return Action("wait(1)")


CUBES = ("capbench/lift", "capbench/stack", "capbench/restack")
IDLE = {"images": False, "turns": 1, "agent": Idle()}
TABLES = {
    "tasks": (("capbench", "tabletop"), {"expert": {}, "doing nothing": IDLE}),
    "senses": (CUBES, {"depth noise": {"depth_noise": 1}, "text mode": {"images": False}}),
    "arms": (CUBES[:2], {arm: {"arm": arm} for arm in ("ur5e", "widowx250", "so101")}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=TABLES, action="append")
    arguments, seeds = parse(parser)
    for name in arguments.table or TABLES:
        print_table(*TABLES[name], seeds)


if __name__ == "__main__":
    main()
