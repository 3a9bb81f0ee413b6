import numpy as np
import pytest

from benchmarks.changes import measure
from capgym.agents import ProgramAgent
from capgym.env.feedback.trace import HEAD, TAIL
from capgym.errors import InputError
from capgym.primitives import SamSegmenter
from capgym.runs import play, replay
from tests.support import PICK_RED, one_cube, play_turn, value


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 1])
def test_generated_changes_are_told_rightly_and_the_arm_alone_is_none(noise):
    changes, quiet = measure(500, 12, depth_noise=noise)
    assert changes["right"] >= 11 and set(quiet) == {"right"}


def test_an_object_is_followed_through_the_hand_and_into_a_fork(make):
    env = make(changes=True)
    green = value(env, "next(o for o in find_objects() if o.color == 'green').position")
    assert "[changed]" not in play_turn(env, PICK_RED)
    assert "the red object" in (text := play_turn(env, "move_by([0, 0, 0.15])")) and "in the hand" in text
    assert "[changed]" not in play_turn(env, f"move_to(np.add({green}, [0, 0, 0.12]))")
    put = "move_until_contact([0, 0, -1]); open_gripper(); move_by([0, 0, 0.1]); home()"
    with env.fork() as fork:
        assert play_turn(fork, put) == (text := play_turn(env, put))
    assert text.count("[changed]") == 1 and text.endswith("and now rests on the green one\n")


def test_the_trace_shows_how_far_code_got_and_stays_short(make):
    env = make(trace=True)
    lines = env.step("look(); look(); s = move_to([3, 0, 0]); wait(1); 1 / 0; home()")[0]["text"].splitlines()
    look, move, wait = (line for line in lines if line.startswith("[ran]"))
    assert (look, wait) == ("[ran] look", "[ran] wait(1)") and "status='out_of_bounds'" in move
    assert play_turn(env, "for _ in range(300): wait(0.01)").count("[ran]") == HEAD + TAIL + 1


@pytest.mark.parametrize(("pixels", "size", "tick"), [("uv", 512, 100), ("vu1000", 512, 102), ("uv", 32, 0)])
def test_marks_keep_every_pixel_in_its_place_and_leave_look_alone(make, pixels, size, tick):
    plain, marked = (make(images=True, marks=marks, pixels=pixels, image_size=size) for marks in (False, True))
    (before, after) = (env.reset(seed=0)[0]["images"]["front"] for env in (plain, marked))
    assert before.shape == after.shape and value(marked, "int(look().rgb.sum())") == before.sum()
    if tick:
        assert 0 < (before != after).any(axis=2).mean() < 0.06
        assert after[-1, tick - 1 : tick + 2, 0].tolist() == after[tick - 1 : tick + 2, -1, 0].tolist() == [0, 255, 0]


@pytest.mark.slow
def test_sam_is_behind_segment_and_its_episode_replays_without_it(make, tmp_path):
    pytest.importorskip("transformers")
    env = make(one_cube(), segmenter=SamSegmenter())
    u, v = value(env, "find_objects()[0].pixel")
    play_turn(env, f"s = segment({u}, {v}); t = segment(box=np.add(s.box, [-6, -6, 6, 6]))")
    true = env.robot.picture("front").astype(int) @ [1, -2, 0] > 30
    for name in "st":
        found = np.zeros_like(true)
        found.flat[value(env, f"np.flatnonzero({name}.mask)")] = True
        assert 0.75 < (found & true).sum() / (found | true).sum() < 1
        assert value(env, f"np.ptp({name}.points, axis=0)") == pytest.approx([0.04] * 3, abs=0.015)

    (program := tmp_path / "p.py").write_text("move_to(segment(*find_objects()[0].pixel).points.mean(0) + [0, 0, 0.1])")
    episode = play(make("capbench/lift", segmenter=SamSegmenter()), ProgramAgent(program), 0, tmp_path / "run")
    assert episode.turns[0].error is None and replay(tmp_path / "run").matches
    with pytest.raises(InputError, match="Cannot load the segmenter"):
        make(segmenter=SamSegmenter(str(tmp_path))).step("segment(200, 200)")


def test_segment_says_when_it_has_hit_the_robot(make):
    env = make(one_cube())
    assert "part of the robot" in play_turn(env, "s = segment(*project(robot_state().position + [0, 0, 0.08]))")
    assert "fills the whole box" in play_turn(env, "s = segment(box=[20, 400, 90, 480])")
    assert play_turn(env, "s = segment(*find_objects()[0].pixel)") == ""
