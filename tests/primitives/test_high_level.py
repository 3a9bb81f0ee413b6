import numpy as np
import pytest

from capgym.agents import Model, ModelGrounder, ProgramAgent
from capgym.expert import Expert
from capgym.records.tiers import TIERS, tier_of
from capgym.runs import play, replay
from capgym.tasks import Box, Cube
from tests.support import CUBE_TASKS, ROOT, TWO_ARMS, Scripted, hand, one_cube, play_turn, task_of, value

SOURCES = pytest.mark.parametrize("privileged", [False, True], ids=["perception", "true state"])


def clutter(scene, rng):
    scene.add(Cube("first", 0.04, "red"), at=(0.55, 0.18))
    scene.add(Cube("second", 0.06, "red"), at=(0.55, -0.18))
    scene.add(Cube("fourth", 0.03, "blue"), on=scene.add(Cube("third", 0.05, "blue"), at=(0.4, 0.08)))
    scene.add(Box("fifth", (0.12, 0.03, 0.03), "gray"), at=(0.62, 0), yaw=1.4)


@SOURCES
@pytest.mark.parametrize(
    ("description", "name"),
    [
        ("the left red cube", "second"),
        ("Red_Block on the RIGHT", "first"),
        ("small red cube", "first"),
        ("largest cube", "second"),
        ("top blue cube", "fourth"),
        ("the bottom blue one", "third"),
        ("grey bar", "fifth"),
        ("farthest object", "fifth"),
        ("the cube left of the bar", "second"),
        ("the cube on the blue cube", "fourth"),
    ],
)
def test_words_for_colour_shape_size_and_place_find_their_object(make, privileged, description, name):
    env = make(task_of(clutter), level="high", privileged=privileged)
    position, _, size = value(env, f"get_object_pose({description!r}, return_bbox_extent=True)")
    true = env.privileged_state()[name]
    assert position == pytest.approx(true.position, abs=0.003)
    assert sorted(size) == pytest.approx(sorted(true.thing.size), abs=0.003)


@SOURCES
@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("red cube", "fits several objects"),
        ("left blue cube", "fits several objects"),
        ("green cube", "nothing that can be seen fits"),
        ("red ball", "nothing that can be seen fits"),
        ("gray cube", "nothing that can be seen fits"),
        ("hammer", "cannot tell what"),
        ("left banana", "cannot tell what"),
        ("the bar that is not gray", "cannot tell what"),
        ("the cube on the red cube", "nothing that can be seen fits"),
        ("left red hammer", "nothing that can be seen fits"),
        ("gray plate", "nothing that can be seen fits"),
        ("", "fits several objects"),
    ],
)
def test_when_it_cannot_tell_it_says_so_and_does_not_guess(make, privileged, description, message):
    observation, *_, info = make(task_of(clutter), level="high", privileged=privileged).step(
        f"get_object_pose({description!r})"
    )
    assert info["error"] == "ValueError" and message in observation["text"] and "There is: " in observation["text"]


def test_a_word_that_it_cannot_check_is_pointed_out(make):
    assert 'cannot check the word "hammer"' in play_turn(
        make(task_of(clutter), level="high"), "get_object_pose('gray hammer')"
    )


@pytest.mark.parametrize(("task", "name"), [("ball-in-bowl", "bowl"), ("recover", "plate"), ("sort", "left bin")])
def test_containers_are_known_by_their_shape(make, task, name):
    seen, true = (value(make(f"tabletop/{task}", tier=tier), f"get_object_pose({name!r})[0]") for tier in ("S2", "S1"))
    assert seen == pytest.approx(true, abs=0.005)


def test_only_true_state_knows_the_tasks_own_names(make):
    assert value(make(task_of(clutter), tier="S1"), "get_object_pose('third')")[2] is None
    observation = make(task_of(clutter), tier="S2").step("get_object_pose('third')")[0]
    assert "cannot tell" in observation["text"] and "fourth" not in observation["text"]


def test_an_object_that_the_arm_hides_is_found_by_the_wrist_camera(make):
    env = make(one_cube(at=(0.42, 0)), level="high")
    play_turn(env, "goto_pose([0.45, 0, 0.1], [0, 0, 1, 0])")
    assert value(env, "get_object_pose('red cube')[0]") == pytest.approx([0.42, 0, 0.02], abs=0.003)


def test_z_approach_stops_short_first_and_a_failure_there_ends_the_call(make):
    env, path = make(one_cube(), level="high"), []
    env.world.physics.watchers.append(lambda: path.append(env.world.robot.state(0).pose.position))
    play_turn(env, "goto_pose([0.5, 0.2, 0.05], [0, 0, 1, 0], z_approach=0.1)")
    low = np.array([position for position in path if position[2] < 0.149])
    assert len(low) > 5 and abs(low[:, :2] - [0.5, 0.2]).max() < 0.001
    before = hand(env)
    assert "out_of_bounds" in play_turn(env, "goto_pose([0.5, 0, 0.3], [0, 0, 1, 0], z_approach=0.9)")
    assert hand(env).distance(before) == 0


def test_with_two_arms_the_names_end_in_the_arms_number(make):
    env = make(one_cube(TWO_ARMS, at=(0.6, 0)), level="high")
    code = """
goto_pose_both([0.35, 0, 0.3], [0, 0, 1, 0], [0.75, 0, 0.3], [0, 1, 0, 0])
position, quaternion = sample_grasp_pose_arm1("red cube")
goto_pose_arm1(position, quaternion, z_approach=0.1)
close_gripper_arm1()
"""
    play_turn(env, code)
    assert env.privileged_state()["red cube"].held_by == {1} and hand(env).position == pytest.approx(
        [0.35, 0, 0.3], abs=0.001
    )
    assert env.step("goto_pose")[4]["error"] == "NameError"


def test_the_set_has_cap_xs_signatures_and_no_low_level_primitive(make):
    env = make(tier="M1")
    for signature in (
        "get_object_pose(object_name, return_bbox_extent=False)",
        "sample_grasp_pose(object_name)",
        "goto_pose(position, quaternion_wxyz, z_approach=0.0)",
        "open_gripper()",
        "close_gripper()",
        "home_pose()",
    ):
        assert f"\n{signature}\n" in env.prompt
    assert not any(word in env.prompt for word in ("move_to", "compliance", "max_force", "camera=", "pixel"))
    assert env.step("find_objects()")[4]["error"] == "NameError"


def test_the_high_level_example_works(make):
    env = make(one_cube(), level="high")
    play_turn(env, env.prompt.split("```python")[1].split("```")[0].replace("blue", "red"))
    assert env.privileged_state()["red cube"].position[2] > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("task", CUBE_TASKS)
def test_the_expert_solves_every_task_at_every_tier(make, task, tier):
    env = make(task, tier=tier, images=TIERS[tier]["images"])
    for seed in (700, 701):
        episode = play(env, Expert(env), seed)
        assert episode.success and tier_of(episode.options) == tier
        assert episode.options["privileged"] == (tier == "S1")


@pytest.mark.slow
@pytest.mark.parametrize("tier", ["S1", "S2"])
@pytest.mark.parametrize("program", sorted(ROOT.glob("examples/programs/capbench/*.py")), ids=lambda path: path.stem)
def test_a_one_turn_program_solves_each_cap_bench_task_and_replays(make, tier, program, tmp_path):
    assert play(make(f"capbench/{program.stem}", tier=tier), ProgramAgent(program), 3, tmp_path).success
    assert replay(tmp_path).matches


@SOURCES
def test_the_pots_left_handle_is_the_one_on_the_left_of_the_picture(make, privileged):
    env = make("capbench/two-arm-lift", level="high", privileged=privileged)
    for side, part in (("left", "green handle"), ("right", "blue handle")):
        bar = env.privileged_state()["red pot"].part(part)[0].position
        assert value(env, f'get_object_pose("the pot\'s {side} handle")[0]') == pytest.approx(bar, abs=0.035)


def test_a_vision_model_can_do_the_grounding_and_its_answers_replay(make, server, tmp_path):
    u, v = value(make(one_cube(), pixels="uv1000"), "project([0.5, 0, 0.03])")
    server.replies = [
        f'<think>1, 2</think>{{"point_2d": [{u:.0f}, {v:.0f}]}}',
        "NONE",
        "[500, 990]",
        "[1, 2] or [3, 4]",
    ]
    env = make(one_cube(), tier="M1", grounder=ModelGrounder(Model("eyes", server.url)))
    turns = ["goto_pose(*sample_grasp_pose('the toy'), z_approach=0.1)\nhome_pose()", *["get_object_pose('a cat')"] * 3]
    episode = play(env, Scripted(*turns), 0, tmp_path)

    assert [turn.error for turn in episode.turns] == [None, "ValueError", "ValueError", "ValueError"]
    assert "cannot tell" in episode.turns[1].output and "pointed at no object" in episode.turns[2].output
    assert (
        episode.aids["grounder"]["name"] == "eyes"
        and "the toy" in server.requests[0]["messages"][0]["content"][1]["text"]
    )
    assert replay(tmp_path, task=one_cube()).matches and len(server.requests) == 4


def test_a_run_that_overrides_its_tier_is_of_no_tier(make):
    for options in ({"turns": 2}, {"privileged": True}):
        env = make(tier="S3", **options)
        assert tier_of(vars(env.options)) is None


def test_a_carried_object_is_not_taken_to_reach_down_to_the_table(make):
    env = make("capbench/two-arm-lift", tier="M1")
    play_turn(env, (ROOT / "examples/programs/capbench/two-arm-lift.py").read_text().replace("done()", ""))
    position, _, size = value(env, "get_object_pose('large red pot', True)")
    assert (position[2], size[2]) == pytest.approx((env.privileged_state()["red pot"].position[2], 0.1), abs=0.005)
