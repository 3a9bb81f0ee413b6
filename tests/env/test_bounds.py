"""Whatever policy code does, its episode is judged, and takes a bounded amount of memory and disk."""

import tracemalloc

import numpy as np
import pytest

from capgym.primitives import Session, primitive
from capgym.robots import box
from capgym.runs import film, load_episode, play, replay
from capgym.tasks import COLORS, Cube, Lifted, Predicate, Thing
from tests.support import PICK_RED, Scripted, play_turn, task_of, value

NOISE = "rng = np.random.default_rng(0)\n"


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        NOISE + "for _ in range(25): fit_box(rng.normal(size=(60_000, 3)))",
        "for _ in range(25): look('wrist'); move_by([0.0005, 0, -0.001])",
        NOISE + "for _ in range(4): show(rng.integers(0, 255, (1024, 1024, 3), np.uint8))",
    ],
    ids=("arguments", "results", "pictures"),
)
def test_large_calls_fill_neither_the_host_nor_the_record(make, tmp_path, code):
    env = make(turns=4)
    tracemalloc.start()
    try:
        episode = play(env, Scripted(*[code] * 4), 0, tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [turn.error for turn in episode.turns] == [None] * 4
    assert peak < 90 << 20 and size_of(tmp_path) < 28 << 20
    assert replay(tmp_path).matches


@pytest.mark.slow
def test_an_episode_whose_calls_were_not_all_kept_still_forks_and_replays_past_a_time_limit(make, tmp_path):
    flood = NOISE + "for _ in range(4): box = fit_box(rng.normal(size=(250_000, 3)))\n"
    turns = flood, flood + "move_by([0, 0, 0.02])\nwhile True: pass"
    env = make(cpu_seconds=0.5)
    assert play(env, Scripted(*turns), 0, tmp_path).turns[1].error == "CpuLimit" and replay(tmp_path).matches
    with env.fork() as fork:
        assert value(fork, "box.size") == value(env, "box.size")


def test_answers_that_a_replay_needs_are_bounded_too(make):
    @primitive(external=True)
    def oracle() -> np.ndarray:
        """Answers at length."""
        return np.random.default_rng(0).random(1 << 20)

    episode = play(make(primitives=[oracle]), Scripted("for _ in range(9): oracle()", "done()"), 0)
    assert (episode.outcome, episode.ending, len(episode.turns)) == ("failure", "record_limit", 1)


def test_a_turn_may_show_only_so_many_pixels(env):
    text = env.step("for _ in range(2): show(np.zeros((2048, 2048)))")[0]["text"]
    assert "pixels in all" in text and "2048 x 2048 pixels in all" in env.prompt


@pytest.mark.parametrize("level", ["low", "high", "brief"])
def test_the_prompt_states_each_limit_that_is_in_force(make, level):
    limits = {"cpu_seconds": 7, "calls": 99, "memory_bytes": 64 << 20, "source_bytes": 2048, "output_bytes": 999}
    prompt = make(level=level, **limits).prompt
    for stated in ("7 s of computing", "99 calls", "84 s", "sleep for 23 s", "2 KiB", "64 MiB", "999 bytes", "24 MiB"):
        assert stated in prompt


@primitive
def kick(session: Session) -> None:
    """Stands for a blow that is too hard for the simulator."""
    session.robot._physics.data.qvel[-1] = 1e30


@pytest.mark.slow
@pytest.mark.parametrize("blow", ["kick(); move_by([0, 0, 0.1]); print('on')", "kick(); done()"])
def test_physics_that_the_policy_made_unstable_is_its_failure(make, tmp_path, blow):
    env = make("capbench/lift", primitives=[kick], images=True, image_size=128, trace=True, changes=True, marks=True)
    episode = play(env, Scripted(f"{PICK_RED}move_by([0, 0, 0.15])", f"wait(0.1); {blow}", "done()"), 0, tmp_path)
    assert episode.turns[0].success and len(episode.turns) == 2
    assert (episode.outcome, episode.ending, episode.failure.turn) == ("failure", "unstable", 2)
    assert load_episode(tmp_path) == episode and replay(tmp_path, primitives=[kick]).matches and film(tmp_path).exists()


def test_two_tops_in_one_line_under_a_plank_do_not_trouble_perception(make):
    def build(scene, rng):
        shapes = [
            box((0, -0.03, -0.005), (0.04, 0.06, 0.06), COLORS["red"]),
            box((0, 0.02, -0.005), (0.04, 0.04, 0.06), COLORS["green"]),
            box((0, -0.01, 0.03), (0.05, 0.11, 0.01), COLORS["blue"]),
        ]
        scene.add(Thing("shelf", (0.05, 0.13, 0.07), "red", shapes, fixed=True), at=(0.68, 0), yaw=0)
        return Lifted(scene.add(Cube("cube", 0.04, "yellow"), at=(0.5, 0.2)))

    env = make(task_of(build), images=True, marks=True, changes=True)
    play_turn(env, "point_cloud(camera=['front', 'wrist'])")
    assert "yellow" in value(env, "[each.color for each in find_objects()]")


def test_a_diagnosis_that_fails_leaves_the_failure_a_failure(make):
    class Moving(Predicate):
        """It divides by a speed, which the recorded motion does not have."""

        def holds(self, state):
            return state.time > 0.2 and 1 / float(abs(state["cube"].velocity).sum()) < 0

    def build(scene, rng):
        cube = scene.add(Cube("cube", 0.04, "red"))
        return Moving() & Lifted(cube)

    episode = play(make(task_of(build)), Scripted("wait(0.5)"), 0)
    assert episode.outcome == "failure" and episode.failure.cause == "other"
