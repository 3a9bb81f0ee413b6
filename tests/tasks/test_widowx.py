import pytest

from capgym.runs import load_results
from capgym.tasks.loader import tasks_of
from tests.support import cli


@pytest.mark.parametrize("task", tasks_of("widowx"))
def test_there_are_24_starts(make, task):
    env, starts = make(task), []
    for seed in range(25):
        env.reset(seed=seed)
        starts.append(env.world.digest())
    assert len(set(starts)) == 24 and starts[24] == starts[0]


def test_the_starts_are_simplerenvs_in_the_arms_frame(make):
    state = make("widowx/stack-cube", seed=12).privileged_state()
    assert state["green block"].position[:2] == pytest.approx([0.147 + 0.26, 0.028 + 0.1], abs=1e-4)
    assert state["yellow block"].position[:2] == pytest.approx([0.147 + 0.26, 0.028 - 0.1], abs=1e-4)


@pytest.mark.slow
def test_a_run_plays_each_start_once_and_warns_if_asked_to_repeat_them(tmp_path):
    (program := tmp_path / "idle.py").write_text("done()")
    command = (
        "bench",
        "widowx/stack-cube",
        "--program",
        program,
        "--no-images",
        "--no-video",
        "--out",
        tmp_path / "run",
    )
    result = cli(*command)
    assert [score.seed for score in load_results(tmp_path / "run").scores] == list(range(24))
    assert "ports from SimplerEnv" in result.stdout and "repeat" not in result.stdout + result.stderr
    assert "Some seeds repeat a start (widowx/stack-cube has 24)" in cli(*command, "--seeds", "24").stderr
    assert "Some seeds repeat a start" in (tmp_path / "run/report.html").read_text()
