import ctypes
import gc
import resource
from fractions import Fraction
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import capgym
from capgym.env import Options
from capgym.errors import InputError, PhysicsError
from capgym.primitives.standard import standard_primitives
from capgym.robots.sim.physics import Physics
from capgym.runs import play
from capgym.tasks import PrivilegedState
from tests.support import PICK_RED, TWO_ARMS, Scripted, one_cube, play_turn, python, value

LIFT = PICK_RED + "move_by([0, 0, 0.1])\n"


def test_the_observation_holds_text_and_images_and_nothing_else():
    with capgym.make("capbench/stack") as env:
        observation, info = env.reset(seed=0)
        assert observation["text"] == "Stack the red cube on the green cube."
        assert set(observation) == {"text", "images"}
        assert {name: (image.shape, image.dtype) for name, image in observation["images"].items()} == dict.fromkeys(
            ("front", "wrist"), ((512, 512, 3), np.uint8)
        )
        assert info == {"success": False, "success_at_rest": False, "progress": 0.0, "error": None, "shown": []}
        assert env.step("print(robot_state().position)")[0]["text"] == "[0.4466 0.     0.3262]\n"


def test_variables_last_from_turn_to_turn_and_are_gone_after_reset(env):
    assert play_turn(env, "x = 20\ndef twice(): return 2 * x") == ""
    assert play_turn(env, "x += 1\ntwice()") == "42\n"
    assert play_turn(env, "None") == ""
    env.reset(seed=0)
    assert env.step("x")[4]["error"] == "NameError"


def test_a_warning_names_no_file_of_the_host(env):
    assert env.step("mean = np.mean([])")[0]["text"].startswith("RuntimeWarning: Mean of empty slice")


def test_a_mistake_is_text_with_a_traceback_of_the_policys_own_lines(env):
    env.step("def helper():\n    return move_to('up')")
    observation, reward, terminated, truncated, info = env.step("print('first')\nhelper()\nprint('never')")
    assert (reward, terminated, truncated, info["error"]) == (0, False, False, "ValueError")
    assert observation["text"] == (
        "first\nTraceback (most recent call last):\n"
        '  File "<turn 2>", line 2, in <module>\n    helper()\n'
        "  File \"<turn 1>\", line 2, in helper\n    return move_to('up')\n"
        "ValueError: move_to: position must be 3 finite numbers in metres, got 'up'.\n"
    )


def test_code_with_a_syntax_error_does_not_run_at_all(env):
    observation, *_, info = env.step("move_by([0, 0, 0.1])\nif x")
    assert info["error"] == "SyntaxError" and "line 2" in observation["text"] and env.world.robot.time == 0


def test_code_with_a_bom_and_crlf_runs(env):
    assert play_turn(env, "\ufeffx = '°'\r\nif x:\r\n    print(x)\r\n") == "°\n"


def test_success_does_not_end_the_episode_and_is_rewarded_only_at_its_end(make):
    env = make("capbench/lift")
    _, reward, terminated, truncated, info = env.step(LIFT)
    assert (reward, terminated, truncated, info["success"], info["progress"]) == (0, False, False, True, 1)
    observation, reward, terminated, truncated, info = env.step("done()\nopen_gripper()")
    assert (observation["text"], reward, terminated, truncated, info["error"]) == ("", 1, True, False, None)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step("pass")


def test_done_cannot_be_undone(make):
    step = make("capbench/lift").step(LIFT + "try: done()\nexcept BaseException: open_gripper()")
    assert step[1:3] == (1, True)


def test_a_truncated_episode_is_rewarded_if_it_succeeded(make):
    assert make("capbench/lift", turns=1).step(LIFT)[1:4] == (1, False, True)
    assert make("capbench/lift", tier="s3").step("pass")[1:4] == (0, False, True)


def test_success_is_judged_at_the_end_and_at_rest(make):
    env = make("capbench/lift")
    env.step(LIFT)
    _, reward, *_, info = env.step("open_gripper(0.045)\ndone()")
    assert reward == 0 and not info["success"]
    assert abs(env.privileged_state()["red cube"].velocity).max() < 0.003


def test_time_passes_only_in_motions_waiting_and_settling(env):
    play_turn(env, "find_objects()\nimport time\ntime.sleep(0.05)")
    assert env.world.robot.time == 0
    play_turn(env, "wait(1.5)")
    assert 1.5 <= env.world.robot.time < 1.6


EPISODE = "env.reset(seed=3); env.step('move_to(find_objects()[0].position)'); digest = env.world.digest()"


def test_a_result_depends_on_neither_the_process_nor_earlier_episodes(make):
    fresh = python("-c", f"import capgym; env = capgym.make('capbench/stack', depth_noise=1); {EPISODE}; print(digest)")
    scope = {"env": make(seed=8, depth_noise=1)}
    scope["env"].step(PICK_RED.replace("close_gripper()", "close_gripper(70)") + "look('wrist')")
    exec(EPISODE, scope)
    assert fresh.stdout.strip() == scope["digest"]


def test_privileged_state_is_a_typed_copy_that_no_policy_gets_unless_the_run_says_so(make):
    env = make()
    state = env.privileged_state()
    assert isinstance(state, PrivilegedState) and state["red cube"].touching == {"table"}
    before = env.world.digest()
    state["red cube"].position[:] = state["red cube"].velocity[:] = 9
    assert env.world.digest() == before
    assert "true_objects" not in env.prompt and env.step("true_objects()")[4]["error"] == "NameError"

    env = make(privileged=True)
    assert "true_objects()" in env.prompt
    assert value(env, "true_objects()['red cube'].position") == pytest.approx(
        env.privileged_state()["red cube"].position, abs=1e-5
    )


@pytest.mark.parametrize("poison", [np.nan, 1e30])
def test_a_blow_up_is_a_named_fault_and_never_a_quiet_reset(env, poison, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env.world.physics.data.qvel[-1] = poison
    with pytest.raises(PhysicsError, match="unstable"):
        env.step("wait(1)")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step("pass")
    env.reset(seed=0)
    assert play_turn(env, "wait(1)") == "" and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_nothing_piles_up_over_a_thousand_resets(make):
    env = make("capbench/lift", images=True, image_size=32)

    def usage(seeds):
        for seed in seeds:
            env.reset(seed=seed)
            if seed % 10 == 0:
                env.step("look()")
        gc.collect()
        # Freed pages that glibc keeps for reuse come to tens of megabytes, and are no leak.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize(), len(
            list(Path("/proc/self/fd").iterdir())
        )

    (memory, files), (later_memory, later_files) = usage(range(100)), usage(range(100, 1100))
    assert later_memory - memory < 15 << 20 and later_files <= files


def test_the_prompt_is_generated_from_the_primitives_and_the_options(make):
    env = make(turns=7, cpu_seconds=2)
    for section in standard_primitives(env.world.robot.rig).values():
        for primitive in section:
            assert primitive.name == "register" or " ".join(primitive.doc.split()) in env.prompt
    assert "move_to(position, quaternion=None, speed=0.3," in env.prompt
    assert "7 turns" in env.prompt and "2 s of computing" in env.prompt and "picture from each" not in env.prompt
    assert "arm=" not in env.prompt and "move_arms" not in env.prompt
    assert "compliance=None, arm=0)" in make(one_cube(TWO_ARMS)).prompt
    assert "# Example" in make(tier="S3").prompt and "# Example" not in make(tier="S4").prompt


def test_the_prompts_example_works(make):
    env = make(one_cube())
    play_turn(env, env.prompt.split("```python")[1].split("```")[0].replace("blue", "red"))
    assert env.privileged_state()["red cube"].position == pytest.approx([0.5, 0.2, 0.02], abs=0.004)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trns": 3}, 'No option "trns". Did you mean "turns"?'),
        ({"turns": 0}, "turns must be from 1"),
        ({"turns": 2.5}, "turns must be a whole number"),
        ({"images": "no"}, "images must be True or False"),
        ({"cpu_seconds": float("nan")}, "cpu_seconds must be from"),
        ({"pixels": "xy"}, "Choose from: uv, vu"),
        ({"tier": "S9"}, 'No tier "S9"'),
        ({"primitives": [print]}, "marked with @primitive"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError) as caught:
        capgym.make("capbench/lift", **options)
    assert message in str(caught.value)


def test_a_bad_seed_or_action_is_named(env):
    with pytest.raises(InputError, match="seed"):
        env.reset(seed=-1)
    with pytest.raises(InputError, match="string of Python code"):
        env.step([0.1, 0.2])


@pytest.mark.slow
def test_a_failed_episodes_worlds_are_freed_with_no_collection(make):
    env = make("tabletop/recover")
    gc.collect()
    gc.disable()
    try:
        before = sum(isinstance(each, Physics) for each in gc.get_objects())
        assert not any(play(env, Scripted("wait(0.1)"), seed).success for seed in range(3))
        assert sum(isinstance(each, Physics) for each in gc.get_objects()) == before
    finally:
        gc.enable()


def test_an_option_takes_any_kind_of_number_as_a_plain_one():
    options = Options(depth_noise=True, sim_seconds=Fraction(1, 2), turns=np.int64(3), cpu_seconds=2)
    values = (options.depth_noise, options.sim_seconds, options.turns, options.cpu_seconds)
    assert values == (1, 0.5, 3, 2) and [type(value) for value in values] == [float, float, int, float]
