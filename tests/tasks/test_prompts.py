"""Every statement of the prompt must be true of its task."""

import pytest

from capgym.primitives import Arm, Camera, primitive
from capgym.tasks import Cube
from capgym.tasks.catalogue import BUILT_IN
from tests.prompts import check_names, check_prompt, figures, shown_signatures
from tests.support import TWO_ARMS, one_cube, play_turn, task_of, value

ARMS = ("fr3", "ur5e", "widowx250", "widowxai", "so101")


@pytest.mark.parametrize(("task", "arm"), [(task, "task") for task in BUILT_IN] + [("capbench/lift", a) for a in ARMS])
def test_the_prompts_figures_are_the_simulations(make, task, arm):
    check_prompt(make(task, arm=arm, image_size=128))


def test_the_prompt_follows_cameras_that_a_scene_moves(make):
    def build(scene, rng):
        scene.add(Cube("cube", 0.04, "red"))
        scene.randomize(camera=0.1)

    env = make(task_of(build), image_size=128)
    for seed in (1, 2):
        env.reset(seed=seed)
        check_prompt(env)


@pytest.mark.parametrize("task", ["capbench/lift", "capbench/wipe", "capbench/handover"])
def test_the_high_level_prompt_speaks_only_of_its_own_functions(make, task):
    check_names(make(task, level="high"))


@pytest.mark.parametrize("arm", ["task", *ARMS])
def test_the_example_does_what_its_title_says(make, arm):
    env = make("capbench/lift", arm=arm)
    play_turn(env, env.prompt.split("```python")[1].split("```")[0].replace("blue", "red"))
    cube = env.privileged_state()["red cube"]
    assert cube.position[:2] == pytest.approx(figures(env.prompt, "down at x = #, y = #"), abs=0.015)
    assert cube.touching == {"table"} and not cube.touched_by


@pytest.mark.parametrize("rig", [None, TWO_ARMS], ids=["one arm", "two arms"])
def test_each_argument_binds_to_the_name_that_is_shown_in_its_place(make, rig):
    @primitive
    def aim(arm: Arm, camera: Camera, height: float = 0.1) -> str:
        """Look along the hand."""
        return camera.name

    @primitive
    def greet(arm: str, times: int = 1) -> str:
        """Say hello with the left or the right arm."""
        return arm * times

    env = make(one_cube(rig), primitives=[aim, greet], pixels="vu")
    signatures = dict(shown_signatures(env.prompt))
    assert list(signatures["greet"].parameters) == ["arm", "times"]
    chosen_arm = "1, " if rig else ""
    assert value(env, f"aim(0.2, {chosen_arm}'wrist')") == "wrist" and value(env, "aim(arm=0)") == "front"
    assert value(env, f"len(grasps(find_objects()[0].points, (0, 0, -1), {chosen_arm and '0, '}'front'))") > 0
    # No argument takes a nested dict, so the error names whichever parameter got it.
    for name, signature in signatures.items():
        positional = [each for each in signature.parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
        if positional and all(each.default is not each.empty for each in positional):
            arguments = "".join(f"{each.default!r}, " for each in positional[:-1])
            assert f"{positional[-1].name} must be" in env.step(f"{name}({arguments}{{'a': {{}}}})")[0]["text"]


def test_the_drawers_are_named_as_the_picture_shows_them(make):
    env = make("tabletop/find-hidden", privileged=True)
    left, right = (value(env, f"project(true_objects()['{side} drawer'].position)[0]") for side in ("left", "right"))
    assert left < right
