"""`check_move` and `move_planned` go by what was seen, and a contact says which part of the robot made it."""

import numpy as np
import pytest

from capgym.tasks import Box
from tests.primitives.test_seen_scene import ROUGH, TAKE_RED, post, wall
from tests.support import TWO_ARMS, hand, play_turn, task_of, value


def block(size, at, **properties):
    return lambda scene, rng: scene.add(Box("block", size, "blue", fixed=True, **properties), at=at, yaw=0)


def post_and_wall(scene, rng):
    post(scene, rng)
    scene.add(Box("block", (0.2, 0.02, 0.15), "blue", fixed=True), at=(0.5, 0.15), yaw=0)


PARTS = {
    "fingers": (block((0.04, 0.12, 0.04), (0.5, 0)), "move_to([0.5, 0, 0.2])", [0.5, 0, 0.02]),
    "palm": (block((0.03, 0.03, 0.14), (0.5, 0.08)), "move_to([0.5, 0, 0.25])", [0.5, 0, 0.05]),
    "wrist camera": (block((0.02, 0.02, 0.16), (0.552, 0)), "move_to([0.5, 0, 0.25])", [0.5, 0, 0.05]),
    "arm": (block((0.03, 0.03, 0.45), (0.4, 0.14)), "move_to([0.7, -0.1, 0.1])", [0.6, 0.35, 0.1]),
    "held object": (post_and_wall, TAKE_RED + "move_to([0.5, 0, 0.2])", [0.5, 0.3, 0.2]),
}


@pytest.mark.parametrize("part", PARTS)
def test_a_dry_run_names_the_part_that_then_touches(make, part):
    build, start, target = PARTS[part]
    env = make(task_of(build))
    play_turn(env, f"find_objects()\n{start}")
    before = env.world.physics.time
    assert value(env, f"(c := check_move({target})).ok, c.status, c.part") == [False, "contact", part]
    assert env.world.physics.time == before
    assert value(env, f"(m := move_to({target}, speed=0.1)).touched, bool(m)") == [part, False]


def test_a_dry_run_passes_a_free_move_and_gives_a_refusals_status(make):
    env = make(task_of(wall))
    assert value(env, "[check_move(p).status for p in ([0.4, 0.3, 0.3], [1.05, 0, 0.1], [0.4, 0, -1])]") == [
        "reached",
        "unreachable",
        "out_of_bounds",
    ]


@pytest.mark.parametrize("options", [{}, ROUGH], ids=["clean", "rough"])
def test_a_planned_move_goes_round_a_wall_that_stops_a_straight_one(make, options):
    env = make(task_of(wall), **options)
    assert value(env, "[move_planned([0.5, y, 0.05]).status for y in (-0.2, 0.2)]") == ["reached"] * 2
    assert hand(env).position == pytest.approx([0.5, 0.2, 0.05], abs=0.001)
    assert env.privileged_state()["wall"].peak_force == 0
    assert value(env, "move_to([0.5, -0.2, 0.05]).status") == "contact"


def test_a_planned_move_lifts_what_hangs_below_the_hand_over_a_wall(make):
    env = make(task_of(post_and_wall))
    play_turn(env, TAKE_RED)
    assert value(env, "bool(move_planned([0.5, 0.32, 0.12]))")
    assert env.privileged_state()["block"].peak_force == 0 and env.privileged_state()["post"].held_by


def test_a_planned_move_into_something_is_refused_and_says_where(make):
    env = make(task_of(wall))
    start = hand(env).position
    text = play_turn(env, "move_planned([0.5, 0, 0.1]).status")
    assert "would hit what was seen at" in text and text.endswith("'unreachable'\n")
    assert np.array_equal(hand(env).position, start)


def test_the_second_arm_plans_too(make):
    env = make(task_of(block((0.2, 0.02, 0.2), (0.68, 0)), TWO_ARMS))
    play_turn(env, "move_to([0.3, 0.3, 0.3], arm=0)")
    assert value(env, "[move_planned([0.68, y, 0.05], arm=1).status for y in (-0.2, 0.2)]") == ["reached"] * 2
    assert value(env, "bool(home(planned=True, arm=1))") and env.privileged_state()["block"].peak_force == 0


def test_what_one_arm_holds_is_kept_off_the_other(make):
    def build(scene, rng):
        scene.add(Box("bar", (0.3, 0.03, 0.03), "red"), at=(0.45, -0.2), yaw=0)

    env = make(task_of(build, TWO_ARMS))
    play_turn(env, "move_to([0.72, 0, 0.2], arm=1)" + TAKE_RED + "move_by([0, 0, 0.25])")
    assert value(env, "(c := check_move([0.58, 0, 0.27])).ok, c.part") == [False, "held object"]
    assert value(env, "check_move([0.45, 0, 0.27]).ok")


@pytest.mark.parametrize("height", [0.015, 0.05, 0.15])
def test_a_light_probe_peaks_near_what_was_asked(make, height):
    env = make(task_of(block((0.12, 0.12, 0.04), (0.5, 0))))
    play_turn(env, f"find_objects(); move_to([0.5, 0, {0.04 + height}])")
    status, peak = value(env, "(m := move_until_contact([0, 0, -1], force=3)).status, m.peak_force")
    assert status == "contact" and 3 <= peak < 5
