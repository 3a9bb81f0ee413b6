"""A motion that felt more than its `max_force` never says "reached", and a loaded arm can still get free."""

import math

import numpy as np
import pytest

from capgym.robots import Rig
from capgym.tasks import Box
from tests.support import PICK_RED, hand, one_cube, play_turn, task_of, value


def anvil(size=(0.1, 0.3, 0.1), **material):
    return task_of(lambda scene, rng: scene.add(Box("anvil", size, "gray", fixed=True, **material), at=(0.5, 0), yaw=0))


def watched(env, call):
    """The motion's status and peak force, and the most that the wrist felt at any control period of it."""
    physics, servos = env.world.physics, env.world.robot.servos
    felt = [math.hypot(*servos.force(0))]
    physics.filters.append(lambda: felt.append(math.hypot(*servos.force(0))))
    play_turn(env, f"result = {call}")
    physics.filters.pop()
    return *value(env, "[result.status, result.peak_force]"), max(felt)


@pytest.fixture
def pressing(make):
    """The hand presses on an anvil with about 30 N."""
    env = make(anvil(friction=0.01))
    play_turn(env, "close_gripper(); move_to([0.5, 0, 0.115])")
    play_turn(env, "move_to([0.5, 0, 0.079], speed=0.01, compliance=[0, 0, 0.001])")
    assert 25 < env.world.robot.state(0).force[2] < 35
    return env


@pytest.mark.parametrize("compliance", [0.001, None])
def test_a_load_from_a_crooked_grip_on_a_fixed_thing_counts(make, compliance):
    env = make(anvil((0.03, 0.02, 0.08)))
    play_turn(env, "move_to([0.5, 0.008, 0.12]); move_to([0.5, 0.008, 0.075]); close_gripper(3); close_gripper(40)")
    start = hand(env)
    status, peak, felt = watched(env, f"move_by([0.003, 0, 0], max_force=30, compliance={compliance})")
    assert felt > 30 and status == "contact" and peak == pytest.approx(felt, abs=0.01)
    assert hand(env).distance(start) < 0.01


def test_small_pushes_do_not_add_up_past_the_limit(make):
    env = make(anvil())
    play_turn(env, "close_gripper(); move_to([0.5, 0, 0.115]); move_until_contact([0, 0, -1])")
    play_turn(env, "start = robot_state().position")
    play_turn(env, "results = [move_to(start - [0, 0, 0.00005 * step], max_force=10) for step in range(40)]")
    results = value(env, "[(each.status, each.peak_force) for each in results]")
    assert all(peak <= 10 for status, peak in results if status == "reached")
    assert results[-1][0] == "contact" and env.world.robot.state(0).force[2] < 11


def test_a_loaded_hand_backs_away_with_a_lower_limit(pressing):
    status, peak, _ = watched(pressing, "move_by([0, 0, 0.05], max_force=10)")
    assert status == "reached" and peak <= 10 and hand(pressing).position[2] > 0.15


def test_a_loaded_hand_does_not_push_on(pressing):
    status, peak, felt = watched(pressing, "move_by([0, 0, -0.00005], max_force=10)")
    assert status == "contact" and peak == pytest.approx(felt, abs=0.01)


def test_a_weight_over_the_limit_can_be_lowered_but_that_is_not_reached(make):
    env = make(one_cube(mass=2.0))
    play_turn(env, PICK_RED.replace("close_gripper()", "close_gripper(70)") + "move_by([0, 0, 0.1], speed=0.1)")
    start = hand(env).position
    text = play_turn(env, "result = move_by([0, 0, -0.05], speed=0.02, max_force=10)")
    assert "contact: it went the whole way" in text and value(env, "result.peak_force") > 19
    assert hand(env).position == pytest.approx(start - np.array([0, 0, 0.05]), abs=0.002)


@pytest.mark.parametrize(("press", "expected"), [(8, "reached"), (25, "contact")])
def test_a_press_counts_towards_the_limit(make, press, expected):
    env = make(anvil(friction=0.01))
    play_turn(env, "close_gripper()")
    status, peak, felt = watched(env, f"follow([[0.5, -0.05, 0.11], [0.5, 0.05, 0.11]], press={press}, max_force=20)")
    assert status == expected and peak == pytest.approx(felt, abs=0.01)


def test_a_path_is_not_followed_if_finding_the_surface_took_too_much_force(make):
    env = make(anvil(friction=0.01))
    play_turn(env, "close_gripper(); move_to([0.5, 0, 0.13]); wait(0.3)")
    status, peak, _ = watched(env, "follow([[0.5, 0, 0.11], [0.5, 0.05, 0.11]], press=3, max_force=3)")
    assert status == "contact" and peak > 3 and hand(env).position[1] < 0.001


def test_the_peak_of_a_pressing_path_includes_finding_the_surface(make):
    env = make(anvil(friction=0.01))
    play_turn(env, "close_gripper()")
    status, peak, felt = watched(env, "follow([[0.5, 0, 0.11], [0.5, 0.01, 0.11]], press=1, speed=0.01)")
    assert status == "reached" and peak == pytest.approx(felt, abs=0.01)


def test_the_peak_of_a_high_level_motion_includes_its_approach(make):
    env = make(level="high")
    status, peak, felt = watched(env, "goto_pose([0.5, 0.3, 0.3], [0, 0, 1, 0], z_approach=0.001)")
    assert status == "reached" and peak == pytest.approx(felt, abs=0.01)


def test_the_rigs_limit_holds_where_the_policy_asks_for_a_higher_one(make):
    env = make(one_cube(Rig(max_force=12)))
    text = play_turn(env, "move_to([0.4, 0.25, 0.03])\nmove_by([0, 0, -0.04], max_force=60).peak_force")
    assert "over the limit of 12 N" in text and float(text.split()[-1]) < 60
