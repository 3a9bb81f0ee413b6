import warnings
from functools import partial

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

import capgym
from tests.support import CUBE_TASKS, one_cube


@pytest.mark.parametrize(
    "task", [*CUBE_TASKS, "capbench/handover", one_cube()], ids=lambda task: task if isinstance(task, str) else "custom"
)
def test_check_env_passes_with_no_warning(task):
    with capgym.make(task, image_size=64) as env, warnings.catch_warnings(action="error"):
        check_env(env)


def test_gymnasium_makes_it_by_its_id():
    with gymnasium.make("capgym:capbench/lift", turns=3, image_size=64, render_mode="rgb_array") as env:
        observation, _ = env.reset(seed=0)
        assert "3 turns" in env.prompt and (env.render() == observation["images"]["front"]).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "vectorize",
    [
        gymnasium.vector.SyncVectorEnv,
        partial(gymnasium.vector.AsyncVectorEnv, context="fork"),
        partial(gymnasium.vector.AsyncVectorEnv, context="fork", shared_memory=False),
        partial(gymnasium.vector.AsyncVectorEnv, context="spawn"),
    ],
    ids=["sync", "fork", "fork with pipes", "spawn"],
)
def test_vector_envs_carry_text_and_pictures_after_the_parent_has_rendered(make, vectorize):
    parent = make(images=True, image_size=64)
    expected = [parent.reset(seed=seed)[0]["images"]["front"] for seed in (4, 5)]
    parent.step("mine = 'still here'")

    envs = vectorize([partial(capgym.make, "capbench/stack", image_size=64)] * 2)
    first, _ = envs.reset(seed=4)
    second, _, terminated, _, info = envs.step(["print('turn 45° 机器人 🦾')", "done()"])
    third, *_ = envs.step(["1 / 0", "pass"])
    envs.close()

    assert tuple(first["text"]) == ("Stack the red cube on the green cube.",) * 2
    assert (first["images"]["front"] == expected).all()
    assert tuple(second["text"]) == ("turn 45° 机器人 🦾\n", "") and terminated.tolist() == [False, True]
    assert info["success"].tolist() == [False, False]
    assert "ZeroDivisionError" in third["text"][0] and third["text"][1] == first["text"][1]
    assert parent.step("mine")[0]["text"] == "'still here'\n"
