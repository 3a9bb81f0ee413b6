"""The seen scene remembers, forgets, knows what is in the hand, and is fed by the primitives' own looks alone."""

import numpy as np
import pytest

from capgym.primitives import Camera, primitive
from capgym.runs import play, replay
from capgym.tasks import Box, Cube
from tests.support import Scripted, hand, play_turn, task_of, value

ROUGH = {"depth_noise": 1, "calibration_error": 1}
TAKE_RED = """
red = next(o for o in find_objects() if o.color == "red")
grasp = grasps(red)[0]
open_gripper(grasp.opening)
assert move_planned(grasp.position, grasp.quaternion) and close_gripper()
"""
AROUND_THE_WALL = "move_planned([0.5, -0.2, 0.05]); print(move_planned([0.5, 0.2, 0.05]).status)"


def wall(scene, rng):
    scene.add(Box("wall", (0.2, 0.02, 0.2), "blue", fixed=True), at=(0.5, 0), yaw=0)


def post(scene, rng):
    scene.add(Box("post", (0.03, 0.03, 0.12), "red"), at=(0.5, 0), yaw=0.3)


def test_it_remembers_what_no_camera_sees_any_more(make):
    task = task_of(lambda scene, rng: scene.add(Cube("cube", 0.03, "red", fixed=True), at=(0.45, 0), yaw=0))
    # The hand comes down between the front camera and the cube, and its own camera sees only the table ahead.
    hide = "open_gripper(0.002); move_to([0.56, 0, 0.15]); move_by([0, 0, -0.13])"
    remembering, ignorant = make(task), make(task)
    play_turn(remembering, f"find_objects(); {hide}")
    play_turn(ignorant, hide)
    assert value(ignorant, "check_move([0.45, 0, 0.02]).ok")
    ok, point = value(remembering, "(c := check_move([0.45, 0, 0.02])).ok, c.point")
    assert not ok and point == pytest.approx([0.45, 0, 0.03], abs=0.02)


def test_it_forgets_what_has_been_pushed_away(make):
    env = make(task_of(lambda scene, rng: scene.add(Cube("cube", 0.04, "red"), at=(0.5, 0), yaw=0)))
    probe = "open_gripper(0.002); move_to([0.5, 0, 0.2]); print(check_move([0.5, 0, 0.02]).ok)"
    assert play_turn(env, probe) == "False\n"
    play_turn(env, "move_to([0.5, -0.08, 0.2]); move_by([0, 0, -0.18]); move_by([0, 0.2, 0], speed=0.1); home()")
    assert env.privileged_state()["cube"].position[1] > 0.1
    assert play_turn(env, probe) == "True\n"


@pytest.mark.parametrize("options", [{}, ROUGH], ids=["clean", "rough"])
def test_the_held_object_moves_with_the_hand(make, options):
    env = make(task_of(post), **options)
    assert value(env, "held_object()") is None
    play_turn(env, TAKE_RED + "move_to([0.45, 0.2, 0.3], gripper_down(1.0)); held = held_object()")
    true = env.privileged_state()["post"]
    tolerance = 0.012 if options else 0.004
    assert value(env, "held.position") == pytest.approx(true.position, abs=tolerance)
    assert value(env, "held.size") == pytest.approx([0.03, 0.03, 0.12], abs=1.5 * tolerance)
    assert value(env, "held.hangs") == pytest.approx(hand(env).position[2] - true.bottom, abs=tolerance)
    play_turn(env, "open_gripper()")
    assert value(env, "held_object()") is None


def test_what_was_taken_without_a_look_is_measured_once_it_shows(make):
    env = make(task_of(post))
    play_turn(env, "move_to([0.5, 0, 0.2], gripper_down(0.3)); move_by([0, 0, -0.1]); close_gripper()")
    play_turn(env, "move_by([0, 0, 0.1])")
    assert value(env, "held_object().hangs") == pytest.approx(0.1, abs=0.006)


def test_pictures_and_feedback_do_not_feed_it(make):
    digests = set()
    for options in ({"images": False}, {"images": True, "marks": True, "changes": True}):
        env = make(task_of(wall), **options)
        play_turn(env, "move_to([0.4, 0.3, 0.3])")
        assert env._episode.session.scene.event_count == 0
        assert play_turn(env, AROUND_THE_WALL).startswith("reached")
        digests.add(env.world.physics.data.qpos.tobytes())
    assert len(digests) == 1


def test_an_external_primitives_look_survives_a_replay(make, tmp_path):
    answers = iter([1, 2])

    @primitive(external=True)
    def ask_a_model(camera: Camera) -> int:
        """Look, and never say the same thing twice."""
        camera.frame()
        return next(answers)

    env = make("capbench/stack", primitives=[ask_a_model])
    turns = ("ask_a_model(); move_to([0.4, 0.3, 0.2])", TAKE_RED + "print(held_object().points.shape)")
    episode = play(env, Scripted(*turns), 0, tmp_path)
    assert not any(turn.error for turn in episode.turns)
    assert replay(tmp_path, primitives=[ask_a_model]).matches


def test_a_fork_has_a_scene_of_its_own(make):
    env = make(task_of(post))
    play_turn(env, TAKE_RED + "move_by([0, 0, 0.05])")
    with env.fork() as dropped, env.fork() as twin:
        play_turn(dropped, "open_gripper(); held_object()")
        for each in (env, twin):
            play_turn(each, "place = placements([0.45, 0.2, 0])[0]; move_planned(place.position, place.quaternion)")
        assert value(dropped, "held_object()") is None
        assert np.array_equal(env.world.physics.data.qpos, twin.world.physics.data.qpos)
