"""Each kind of file that users write, with a sample and what capgym makes of it: python -m tests.readers KIND FILE"""

import shutil
import sys
from pathlib import Path

import msgspec

from capgym.agents import FileAgent, ProgramAgent
from capgym.env import Skills
from capgym.errors import InputError
from capgym.hardware import RobotFile
from capgym.tasks.loader import load_task
from capgym.tasks.suites.libero.bddl import read_problem
from capgym.train.card import Card
from capgym.train.data.conversations import read_rows
from tests.support import ROOT

STORED = ROOT / "tests/formats/1"


def _program(path):
    (agent := ProgramAgent(path)).reset("")
    return [action.code.split() for action in iter(lambda: agent.act("", {}), None)]


def _robot(path):
    file = RobotFile.read(path)
    return file.arm, file.limits, file.tool, [camera.name for camera in file.cameras]


def _calibration(path):
    robot = shutil.copy(STORED / "robot.toml", path.with_name(path.name.replace(".calibration.json", ".toml")))
    return RobotFile.read(robot).cameras[0].calibration


def _bddl(path):
    problem = read_problem(path)
    return problem.language, len(problem.objects), sorted(problem.regions), len(problem.init)


def _dataset(path):
    return [(row.task, row.seed, msgspec.to_builtins(row.messages)) for row in read_rows(path)]


def _skills(path):
    return (skills := Skills.read(path)).level, skills.tasks, skills.manual()


KINDS = {
    "program": (ROOT / "examples/programs/stack.py", _program),
    "task": (ROOT / "examples/tower.py", lambda path: load_task(path).task.instruction),
    "agent": (ROOT / "examples/own_agent.py", lambda path: FileAgent(str(path)).name),
    "skills": (STORED / "skills.txt", _skills),
    "robot": (ROOT / "examples/robots/franka.toml", _robot),
    "calibration": (STORED / "robot.calibration.json", _calibration),
    "bddl": (ROOT / "examples/bowl_on_plate.bddl", _bddl),
    "dataset": (STORED / "run/sft.jsonl", _dataset),
    "card": (STORED / "run/capgym.json", lambda path: Card.read(path.parent)),
}

if __name__ == "__main__":
    try:
        print(KINDS[sys.argv[1]][1](Path(sys.argv[2])))
    except InputError as error:
        sys.exit(str(error))
