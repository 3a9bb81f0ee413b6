"""LIBERO's instructions against its goals, and the prompt against its scenes."""

import re

import numpy as np
import pytest

from capgym.tasks.loader import load_task
from capgym.tasks.suites.libero import suite_files
from tests.prompts import check_prompt, direction

pytestmark = pytest.mark.usefixtures("data")

ROOMS = ("libero-goal/7", "libero-10/2", "libero-object/0", "libero-pro-10-task/4", "libero-10/5")
NOUNS = {
    "mug": "mug|cup",
    "frypan": "pan",
    "cheese": "cream cheese",
    "soup": "alphabet soup",
    "bbq_sauce": "bbq sauce",
    "tomato_sauce": "tomato sauce",
}
MUGS = {
    "porcelain_mug": r"the white mug|place white mug|put white mug",
    "white_yellow_mug": r"yellow.*white mug|cup",
    "red_coffee_mug": r"red mug",
}


@pytest.mark.slow
@pytest.mark.parametrize("task", ROOMS)
def test_the_prompt_is_true_in_each_room(make, task):
    env = make(task, image_size=128)
    check_prompt(env)
    assert "won if its goal holds at any moment" in env.prompt


def test_the_prompts_sides_are_those_of_the_goals(make):
    env = make("libero-pro-10-task/4")
    assert re.search("left plate.*right plate", env.world.instruction)
    left, right = (each.place.at(env.world.start).position for each in env.world.goal.predicates)
    assert (left - right) @ direction(env.prompt, "left is") > 0.5
    env = make("libero-90/16")
    assert "bowl at the front on the black bowl in the middle" in env.world.instruction
    (goal,), start = env.world.goal.predicates, env.world.start
    assert (start[goal.thing].position - goal.place.at(start).position) @ direction(env.prompt, "towards") > 0.1


def names_the_kind(instruction, kind):
    """LIBERO-PRO recolours things on purpose, so only the mugs, which differ in nothing else, go by colour."""
    noun = next((words for ending, words in NOUNS.items() if kind.endswith(ending)), kind.rpartition("_")[2])
    return re.search(MUGS.get(kind, noun), instruction.lower())


def test_every_task_that_moves_another_kind_of_object_than_it_names_has_a_caveat():
    wrong = set()
    for name in suite_files.TASK_IDS:
        task = load_task(name).task
        problem = task._definition.problem
        kinds = {each.name: each.kind for each in problem.objects}
        moved = [kinds[each.names[0]] for each in problem.goal if len(each.names) == 2]
        if not all(names_the_kind(task.instruction, kind) for kind in moved):
            wrong.add(name)
    assert wrong == {name for name in suite_files.CAVEATS if "-10-object/" in name}
    assert set(suite_files.CAVEATS) <= set(suite_files.TASK_IDS)


def test_the_other_caveats_are_of_objects_that_are_not_where_the_instruction_says(make):
    def start(task):
        assert task in suite_files.CAVEATS
        env = make(task)
        places = {name: true.position[:2] for name, true in env.world.start.things.items()}
        return env, places.pop(env.world.goal.predicates[0].thing.name), places

    env, pot, others = start("libero-pro-10-task/8")
    assert "left moka pot" in env.world.instruction
    assert (pot - others["moka pot 2"]) @ direction(env.prompt, "right is")[:2] > 0.1
    for task in ("libero-pro-spatial-swap/0", "libero-pro-spatial-swap/8"):
        _, bowl, others = start(task)
        assert np.linalg.norm(bowl - others["cookies"]) < np.linalg.norm(bowl - others["plate"]) - 0.05
