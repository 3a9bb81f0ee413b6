import json
import math
import re

import numpy as np
import pytest

import capgym
from capgym.agents import ProgramAgent
from capgym.bench import bench
from capgym.checks.task_check import check_task
from capgym.errors import InputError, TaskError
from capgym.expert import Expert
from capgym.expert.pointing import pixel_on
from capgym.runs import load_results, play, replay
from capgym.tasks.loader import load_task, tasks_of
from capgym.tasks.suites.libero import suite_files
from tests.expert.test_no_secrets import assert_has_no_secrets
from tests.primitives.test_handling import TAKE
from tests.support import ROOT, Scripted, cli, play_turn, python, value

pytestmark = pytest.mark.usefixtures("data")
EXAMPLE = ROOT / "examples/bowl_on_plate.bddl"


def test_all_290_tasks_are_read_with_their_starts():
    tasks = {name: load_task(name).task for name in suite_files.TASK_IDS}
    assert len(tasks) == 290 and {task.starts for task in tasks.values()} == {50}
    assert len(tasks_of("libero-pro")) == 160 and len(tasks_of("libero-pro-capx")) == 60
    assert tasks["libero-goal/7"].instruction == "turn on the stove"
    assert tasks["libero-90/0"].instruction == "close the top drawer of the cabinet"
    # There the file's name is wrong on purpose.
    assert tasks["libero-pro-goal-task/1"].instruction == "Put the plate on the stove"
    assert tasks["libero-goal/1"].digest != tasks["libero-pro-goal-swap/1"].digest


@pytest.mark.slow
def test_a_sample_agrees_with_upstream():
    sample = ("libero-goal/3", "libero-object/0", "libero-10/9")
    result = python(ROOT / "benchmarks/libero/fidelity.py", *sample, "--starts", 1, "--states", 60)
    assert result.returncode == 0, result.stdout + result.stderr
    for line in ("agree in 3 of 3 scenes", "agree in 180 of 180 states", "within 5 mm: 3 of 3"):
        assert line in result.stdout


def test_a_seed_takes_its_official_start_and_an_episode_leaves_nothing_behind(make):
    env = make("libero-object/0", seed=3)
    first = env.world.digest()
    play_turn(env, "move_by([0.1, 0, -0.1]); close_gripper(3)")
    for seed, is_same in ((4, False), (53, True), (3, True)):
        env.reset(seed=seed)
        assert (env.world.digest() == first) == is_same
    assert env.world.physics.model.actuator_forcerange.max() == 20
    assert make("libero-object/0", seed=3).world.physics.model is not env.world.physics.model


def test_the_official_rule_counts_a_moment_and_ours_the_end(make):
    env = make("libero-goal/7", images=True)
    (expert := Expert(env)).reset(env.prompt)
    turning = expert.act("", {}).code
    before = env.world.robot.picture("front").astype(int)
    observation, *_, info = env.step(turning)
    assert (info["success"], info["success_at_rest"]) == (True, True)
    red = [
        np.count_nonzero(each[..., 0] > each[..., 1] + 100)
        for each in (before, observation["images"]["front"].astype(int))
    ]
    assert red[1] > red[0] + 100
    back = turning.replace("-math.pi", "math.pi")
    info = env.step("\n".join(line for line in back.splitlines() if "deproject" not in line))[4]
    assert (info["success"], info["success_at_rest"]) == (True, False)


def test_the_arm_makes_large_turns_and_feels_the_table_gently(make):
    env = make("libero-goal/7")
    assert (
        value(env, "[move_to([0.6, 0.05, 0.3], gripper_towards([0, -0.5, -1], 3.1)).status, home().status]")
        == ["reached"] * 2
    )
    assert value(env, "move_to([0.62, 0.3, 0.05], gripper_down()).status") == "reached"
    status, force, height = value(env, "(m := move_until_contact([0, 0, -1])).status, m.peak_force, m.position[2]")
    assert status == "contact" and force < 40 and height == pytest.approx(-0.012 + 0.009, abs=0.003)


def test_printed_packages_and_bowls_are_each_seen_as_one_object(make):
    for task, names in (("libero-90/50", ("tomato sauce", "butter", "milk")), ("libero-goal/1", ("akita black bowl",))):
        env = make(task)
        for name in names:
            true = env.privileged_state()[name]
            u, v = pixel_on(env.world, env.world.robot.capture("front"), true)
            position, size = value(env, f"(seen := object_at({u}, {v})).position, seen.size")
            assert math.dist(position[:2], true.position[:2]) < 0.012, name
            assert max(size[:2]) == pytest.approx(max(true.thing.size[:2]), abs=0.015), name


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", ["spatial/4", "object/9", "goal/0", "goal/3", "goal/5", "goal/9", "10/8", "10/9", "90/0", "90/74"]
)
def test_the_expert_solves_each_kind_of_task_from_pixels(make, task):
    env = make(f"libero-{task}")
    episode = play(env, Expert(env, text_mode=False), 40)
    assert episode.success and episode.success_at_rest
    assert_has_no_secrets(episode.turns)


@pytest.mark.slow
@pytest.mark.parametrize("suite", sorted({task.partition("/")[0] for task in suite_files.TASK_IDS}))
def test_the_expert_begins_every_task_with_no_secret(suite):
    """Whole episodes of them all take too long for a test. benchmarks/libero/expert.py lists the numbers in those."""
    for task in tasks_of(suite):
        with capgym.make(task, images=False, image_size=256) as env:
            env.reset(seed=41)
            (expert := Expert(env, text_mode=False)).reset(env.prompt)
            assert_has_no_secrets([expert.act("", {})])


def test_the_expert_declines_where_it_cannot_point(make):
    for options in ({"tier": "S1"}, {"images": False}):
        with pytest.raises(TaskError, match="he expert"):
            Expert(env := make("libero-goal/7", **options)).reset(env.prompt)


@pytest.mark.slow
def test_a_users_own_file_is_a_task_with_drawn_starts(make):
    env, bowls = make(EXAMPLE, images=True, image_size=256), []
    for seed in range(6):
        env.reset(seed=seed)
        bowls.append(env.privileged_state()["akita black bowl"].position - np.array([0.66, 0, 0]))
    assert (np.min(bowls, axis=0)[:2] > (-0.151, -0.201)).all() and (np.max(bowls, axis=0)[:2] < (-0.049, -0.099)).all()
    assert np.ptp(bowls, axis=0)[:2].min() > 0.03
    report = check_task(env, [0, 1])
    assert (report.problems, report.skipped) == ({}, {})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("plate_1 - plate", "plate_1 - plait", "line 16: .*plait"),
        ("    (On plate_1 kitchen_table_plate_region)\n", "", "line 16: plate_1 has no place"),
        ("(TurnOn flat_stove_1)", "(TurnOn plate_1)", "line 24: plate_1 has no joint"),
        ("0.0 -0.02 0.05 0.05", "50 0 51 1", "line 7: .*off the table"),
        ("0.0 -0.02 0.05 0.05", "-0.66 0 -0.65 0.01", "line 7: .*the arm's base"),
        ("(:init", "(:init (On plate_1 kitchen_table_bowl_region)", "line 20: plate_1 has a place already"),
        ("0.0 -0.02 0.05 0.05", "-0.24 0.21 -0.24 0.21", r"line \d+: found no free place for plate_1"),
        ("Kitchen_Tabletop", "Garage", "line 2: "),
    ],
)
def test_a_scene_that_cannot_be_built_is_refused_with_its_line(make, tmp_path, old, new, message):
    (file := tmp_path / "mine.bddl").write_text(EXAMPLE.read_text().replace(old, new))
    with pytest.raises(TaskError, match=f"^{re.escape(str(file))}, {message}"):
        make(file)


@pytest.mark.slow
def test_a_run_is_recorded_filmed_and_replayed_with_neither_robosuite_nor_torch(tmp_path):
    for name in ("robosuite", "torch"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    out, hidden = tmp_path / "run", {"PYTHONPATH": str(tmp_path)}
    result = cli("run", "libero-goal/7", "--set", "image_size=128", "--out", out, **hidden)
    assert result.returncode == 0, result.stderr
    episode = load_results(out).episode("libero-goal/7", 0)
    assert episode.success and episode.task_digest == load_task("libero-goal/7").task.digest
    assert next(out.rglob("video.mp4")).stat().st_size and "At rest" in (out / "report.html").read_text()
    assert cli("replay", out, **hidden).returncode == 0


def test_a_replay_refuses_a_file_that_has_changed(make, tmp_path):
    (file := tmp_path / "mine.bddl").write_text(EXAMPLE.read_text())
    play(make(file), Scripted("wait(0.1)"), 0, tmp_path / "record")
    assert replay(tmp_path / "record").mismatch is None
    file.write_text(EXAMPLE.read_text().replace("TurnOn", "TurnOff"))
    with pytest.raises(InputError, match="have changed"):
        replay(tmp_path / "record")


def test_true_state_tells_a_fixtures_parts_apart(make):
    env = make("libero-goal/0", tier="S1", turns=9)
    names = ("wooden cabinet", "top drawer", "middle drawer", "middle drawer handle", "flat stove", "stove knob")
    cabinet, top, middle, handle, stove, knob = np.array(value(env, f"[get_object_pose(n)[0] for n in {names}]"))
    assert top[2] - middle[2] == pytest.approx(0.07, abs=0.003)
    assert handle - cabinet == pytest.approx([0, 0.117, -0.007], abs=0.008)
    assert stove[0] - knob[0] == pytest.approx(0.15, abs=0.01)


def test_the_presets_budget_is_fixed(tmp_path):
    for options in ({"turns": 12}, {"sim_seconds": 200}):
        with pytest.raises(InputError, match="libero-pro-capx allows up to 11 turns, and 120"):
            bench("libero-pro-capx", [0], tmp_path, **options)

    def stop(progress):
        raise KeyboardInterrupt

    (program := tmp_path / "idle.py").write_text("pass")
    with pytest.raises(KeyboardInterrupt):
        bench("libero-pro-capx", None, tmp_path / "run", agent=ProgramAgent(program), workers=1, watch=stop)
    plan = json.loads((tmp_path / "run/bench.json").read_text())
    assert (plan["setup"]["options"]["turns"], plan["setup"]["options"]["sim_seconds"]) == (11, 120)
    assert list(plan["seeds"].values()) == [list(range(50))] * 60


def test_a_robot_file_cannot_move_the_official_table(make, tmp_path):
    (robot := tmp_path / "riser.toml").write_text("[limits]\ntable = -0.15\n")
    with pytest.raises(TaskError, match=r"limits\.table cannot move"):
        make("libero-goal/7", arm=str(robot))


def test_a_basket_does_not_become_part_of_what_is_lowered_into_it(make):
    env = make("libero-pro-object-lan/6")
    env.reset(seed=30)
    play_turn(env, f"basket = object_at(394, 251); grasp = grasps(object_at(132, 258))[0]{TAKE}move_by([0, 0, 0.05])")
    play_turn(env, "place = placements(basket)[0]; move_planned(place.position, place.quaternion)")
    assert value(env, "held_object().size") == pytest.approx([0.076, 0.04, 0.018], abs=0.005)
    assert value(env, "move_until_contact([0, 0, -1]).touched") == "palm"


def test_a_plate_is_lifted_by_following_what_grasps_says(make):
    env = make("libero-pro-goal-task/4")
    assert 'try approach="any"' in play_turn(env, "plate = locate('the plate'); options = grasps(plate)")
    advice = play_turn(env, "grasp = grasps(plate, 'any')[0]").partition("call ")[2]
    play_turn(env, f"open_gripper(grasp.opening); move_planned(grasp.position, grasp.quaternion); {advice}")
    assert value(env, "close_gripper().holding and bool(move_by([0, 0, 0.15]))")
    assert [thing.thing.name for thing in env.privileged_state().things.values() if thing.held_by] == ["plate"]
