import csv
import ctypes.util
import json
import signal
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest

from capgym.agents import ChatAgent, Model, ProgramAgent
from capgym.bench import bench
from capgym.env.config import EnvConfig
from capgym.errors import FaultError, InputError, ModelSetupError, TaskError
from capgym.runs import load_results, replay
from capgym.workers.file_spool import FileSpool
from capgym.workers.job import make_job
from capgym.workers.request_handler import RequestHandler
from capgym.workers.requests import DescribeSetup, Play
from tests.support import SMALL, Scripted, all_gone, cli, one_cube, outcomes, stored, until

LIFT = ("capbench/lift", "--seeds", "0-39", "--no-video", "--set", "image_size=128")
TASK_FILE = """
import os
from pathlib import Path
from capgym.tasks import Cube, Lifted, Task

class Odd(Task):
    instruction = "Lift it."

    def build(self, scene, rng):
        is_seed_1 = 0.51 < rng.random() < 0.52
        {}
        return Lifted(scene.add(Cube("red cube", 0.04, "red")))
"""


def task_file(folder, line):
    (file := folder / "odd.py").write_text(TASK_FILE.format(line))
    return file


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return outcomes(bench("capbench/lift", range(40), tmp_path_factory.mktemp("one"), workers=1, **SMALL))


@pytest.mark.slow
def test_a_suite_leaves_its_records_tables_videos_and_report(tmp_path):
    out = tmp_path / "mes résultats"
    result = cli("bench", "CapBench/Lift", "capbench/stack", "--seeds", "3-5", "--out", out, "--set", "image_size=128")
    assert result.returncode == 0, result.stderr
    assert "overall" in result.stdout and "6/6" in result.stdout and "not a model's" in result.stdout
    summary = json.loads((out / "summary.json").read_text())
    assert summary["format"] == 1 and list(summary["tasks"]) == ["capbench/lift", "capbench/stack"]
    assert {"episodes": 3, "successes": 3, "errors": 0}.items() <= summary["tasks"]["capbench/stack"].items()
    rows = list(csv.DictReader((out / "scores.csv").read_text().splitlines()))
    assert [(row["seed"], row["outcome"]) for row in rows] == [(seed, "success") for seed in "345"] * 2
    assert [video.parent.name for video in out.rglob("video.mp4")] == ["3", "3"]
    assert replay(out / "episodes/capbench-stack/4").matches and (out / "report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("how", [{"workers": 2}, {"workers": 1, "concurrency": 5}], ids=str)
def test_results_do_not_depend_on_workers_or_order(tmp_path, reference, how):
    assert outcomes(bench("capbench/lift", range(39, -1, -1), tmp_path, **how, **SMALL)) == reference


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_an_ended_run_leaves_no_process_and_goes_on_where_it_was(start, tmp_path, reference, ending):
    run = start("capgym", "bench", *LIFT, "--workers", 2, "--out", tmp_path)
    until(lambda: len(stored(tmp_path)) >= 4 and len(run.children(recursive=True)) >= 4)
    helpers = run.children(recursive=True)
    run.send_signal(ending)
    text, kept = run.communicate()[0], stored(tmp_path)
    assert len(helpers) >= 3 and all_gone(helpers) and len(kept) < 40 and "Traceback" not in text
    if ending != signal.SIGKILL:
        assert "The same command goes on" in text and "not finished" in (tmp_path / "report.html").read_text()

    assert cli("bench", *LIFT, "--out", tmp_path).returncode == 0
    assert outcomes(load_results(tmp_path)) == reference and kept.items() <= stored(tmp_path).items()


@pytest.mark.slow
def test_a_full_disk_loses_no_episode_that_was_played(tmp_path, server):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    server.replies = ["done()"]
    run = (
        f'"$0" -m capgym bench capbench/lift --seeds 0-59 --no-video --model m --base-url {server.url} --concurrency 3'
    )
    script = f"""mount -t tmpfs -o size=1500k none "$1"; {run} --out "$1/run"; echo "exit $?"; cp -r "$1/run" "$2/cut"
    mount -o remount,size=50m "$1"; {run} --out "$1/run"; echo "exit $?"; cp -r "$1/run" "$2/whole" """
    (disk := tmp_path / "disk").mkdir()
    command = ["unshare", "-rm", "sh", "-c", script, sys.executable, disk, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "is full" in result.stderr and "Traceback" not in result.stderr
    assert [line for line in result.stdout.splitlines() if line.startswith("exit")] == ["exit 1", "exit 0"]
    assert 0 < len(load_results(tmp_path / "cut").scores) < 60 == len(load_results(tmp_path / "whole").scores)
    assert len(server.requests) == 60


def test_a_folder_in_use_is_refused(start, tmp_path):
    run = start("capgym", "bench", *LIFT, "--workers", 1, "--out", tmp_path)
    until(lambda: stored(tmp_path))
    run.suspend()
    with pytest.raises(InputError, match=f"in use by another run .process {run.pid}"):
        bench("capbench/lift", range(40), tmp_path, **SMALL)


@pytest.mark.slow
def test_other_settings_are_refused_by_name_and_more_seeds_are_not(tmp_path):
    out, file = tmp_path / "run", task_file(tmp_path, "pass")
    (program := tmp_path / "program.py").write_text("done()")
    same = {"agent": ProgramAgent(program), **SMALL}
    bench(file, [0], out, **same)
    before = stored(out)
    program.write_text("wait(1)")
    for change, named in (
        ({"tier": "S4"}, 'the tier is "S4" now.*the option turns is 1 now, and was 20'),
        ({"agent": Scripted()}, "the agent is .*scripted turns.* now, and was .*program.py"),
        ({"agent": ProgramAgent(program)}, "the agent's sha256"),
    ):
        with pytest.raises(InputError, match=named):
            bench(file, [0], out, **same | change)
    assert bench([file, "capbench/lift"], [0, 1], out, **same).overall.episodes == 4
    with pytest.raises(InputError, match="the code or data of odd has changed"):
        bench(task_file(tmp_path, "1"), [0], out, **same)
    assert before.items() <= stored(out).items()
    assert "holds a benchmark run" in cli("run", "capbench/lift", "--out", out).stderr


@pytest.mark.slow
def test_a_resume_that_cannot_have_the_runs_renderer_is_refused(tmp_path, monkeypatch):
    bench("capbench/lift", [0], tmp_path, agent=Scripted(), **SMALL)
    plan = json.loads((tmp_path / "bench.json").read_text())
    plan["setup"]["renderer"] = "cgl"
    (tmp_path / "bench.json").write_text(json.dumps(plan))
    with pytest.raises(InputError, match=r'the renderer is .* now, and was "cgl"'):
        bench("capbench/lift", [0, 1], tmp_path, agent=Scripted(), **SMALL)


@pytest.mark.slow
def test_two_workers_keep_32_requests_in_flight(tmp_path, server):
    everyone = threading.Barrier(32, timeout=60)
    server.replies = [lambda request: (everyone.wait(), "done()")[1]]
    agent = ChatAgent(Model("m", server.url, retries=0))
    results = bench("capbench/lift", range(64), tmp_path, agent=agent, workers=2, concurrency=32, **SMALL)
    assert (results.overall.failures, results.overall.input_tokens, len(server.requests)) == (64, 6400, 64)


@pytest.mark.slow
def test_errors_are_retried_counted_apart_and_tried_again_on_resume(tmp_path, server):
    down = (500, {"error": "=cmd() down"})
    server.replies = ["wait(0.1)", down, "done()", down]
    command = ("bench", "capbench/lift", "--seeds", "0-1", "--model", "m", "--base-url", server.url, "--retries", 0)
    command += ("--concurrency", 1, "--no-images", "--no-video", "--out", tmp_path)
    result = cli(*command)
    assert result.returncode == 1 and "not counted as failures" in result.stderr
    results = load_results(tmp_path)
    assert [(s.outcome, s.tries, s.input_tokens) for s in results.scores] == [("failure", 2, 200), ("error", 3, 0)]
    assert (results.overall.errors, results.overall.failures, results.overall.success_rate) == (1, 1, 0)

    server.replies, asked = ["done()"], len(server.requests)
    assert cli(*command, "--timeout", 50).returncode == 0 and len(server.requests) == asked + 1
    assert [(s.outcome, s.tries) for s in load_results(tmp_path).scores] == [("failure", 2), ("failure", 4)]


@pytest.mark.slow
def test_a_refused_key_stops_the_run_at_once_and_is_never_stored(tmp_path, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.replies = ["done()", (401, {"error": "bad key sk-very-secret"})]
    with pytest.raises(ModelSetupError, match="refused the key"):
        bench("capbench/lift", range(50), tmp_path, agent=ChatAgent(Model("m", server.url)), workers=1, **SMALL)
    assert len(server.requests) == 2 and len(stored(tmp_path)) == 1
    assert not any(b"very-secret" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.slow
def test_a_server_that_is_down_for_good_stops_the_run(tmp_path, server):
    server.replies = [(503, "down")]
    with pytest.raises(FaultError, match="50 episodes in a row"):
        agent = ChatAgent(Model("m", server.url, retries=0))
        bench("capbench/lift", range(500), tmp_path, agent=agent, episode_retries=0, images=False, **SMALL)
    assert len(server.requests) < 60


@pytest.mark.slow
def test_a_worker_that_dies_costs_only_the_episode_that_kills_it(tmp_path):
    file = task_file(tmp_path, "is_seed_1 and os.kill(os.getpid(), 9)")
    scores = bench(file, range(4), tmp_path / "run", workers=2, episode_retries=1, **SMALL).scores
    assert [score.outcome for score in scores] == ["success", "error", "success", "success"]
    assert scores[1].tries == 2 and "Killed" in scores[1].detail
    assert not [child for child in psutil.Process().children() if "capgym.bench" in " ".join(child.cmdline())]


@pytest.mark.slow
def test_its_neighbours_in_flight_are_not_blamed_for_an_episode_that_kills_the_worker(tmp_path):
    file = task_file(tmp_path, "is_seed_1 and os.kill(os.getpid(), 9)")
    scores = bench(file, range(4), tmp_path / "run", workers=1, concurrency=4, episode_retries=1, **SMALL).scores
    assert [score.outcome for score in scores] == ["success", "error", "success", "success"]


@pytest.mark.slow
def test_a_mistake_does_not_claim_the_folder_and_one_refused_request_does_not_stop_the_run(tmp_path, server):
    server.replies = [(404, "no such model"), "done()", (400, "content_filter"), "done()"]
    with pytest.raises(ModelSetupError):
        bench("capbench/lift", range(3), tmp_path, agent=ChatAgent(Model("goood", server.url)), workers=1, **SMALL)
    results = bench("capbench/lift", range(3), tmp_path, agent=ChatAgent(Model("good", server.url)), workers=1, **SMALL)
    assert [score.outcome for score in results.scores] == ["failure", "error", "failure"]
    assert load_results(tmp_path).setup.agent.name == "good"


@pytest.mark.slow
def test_a_digest_covers_a_files_own_imports_and_every_file_of_one_name(tmp_path):
    for name, text in {"helper.py": "", "a/data": "1", "b/data": "2"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (other := tmp_path / "other.py").write_text("import helper" + TASK_FILE.format("pass"))
    odd, same = task_file(tmp_path, "pass"), {"agent": Scripted(), "ship": [tmp_path / "a/data", tmp_path / "b/data"]}
    bench([other, odd], [0], tmp_path / "run", **same, **SMALL)
    (tmp_path / "helper.py").write_text("1")
    bench(odd, [0], tmp_path / "run", **same, **SMALL)
    (tmp_path / "a/data").write_text("3")
    with pytest.raises(InputError, match=r"the digest of data .* the code or data of other has changed"):
        bench(other, [0], tmp_path / "run", **same, **SMALL)


@pytest.mark.slow
def test_a_mistake_in_a_task_stops_the_run_only_on_its_first_seed(tmp_path):
    file = task_file(tmp_path, "is_seed_1 and 1 / 0")
    error = bench(file, range(3), tmp_path / "a", **SMALL).scores[1]
    assert (error.outcome, error.tries) == ("error", 1) and "line 11: ZeroDivisionError" in error.detail
    with pytest.raises(TaskError, match=r"odd, seed 1: .*line 11"):
        bench(file, range(1, 50), tmp_path / "b", **SMALL)


@pytest.mark.slow
def test_a_damaged_record_is_named_kept_and_played_again(tmp_path):
    whole = outcomes(bench(one_cube(), range(3), tmp_path, **SMALL))
    (record := tmp_path / "episodes/Made/1/episode.json").write_bytes(record.read_bytes()[:500])
    result = cli("report", tmp_path)
    assert result.returncode == 0 and "Made/1/episode.json is damaged" in result.stdout and "0/2" in result.stdout
    again = bench(one_cube(), range(3), tmp_path, **SMALL)
    assert outcomes(again) == whole and not again.unreadable and list(tmp_path.glob("damaged/*/episode.json"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["capbenc"], 'Did you mean "capbench"'),
        (["capbench", "--seeds", "9-0"], "rising ranges"),
        (["capbench", "--seeds", "0-999999"], "1,000,000 episodes"),
        (["capbench", "--workers", "0"], "workers must be"),
        (["capbench", "--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "Leave out workers"),
        (["capbench", "--ship", "nowhere"], "Cannot read"),
        (["capbench/lift", "--arm", "ur10"], "Choose from: panda"),
    ],
    ids=str,
)
def test_bad_input_is_named_and_leaves_no_folder(tmp_path, arguments, message):
    result = cli("bench", *arguments, "--out", tmp_path / "run", cwd=tmp_path)
    assert result.returncode == 2 and message in result.stderr and not list(tmp_path.iterdir())


def test_a_rollout_keeps_only_its_snapshots_and_is_otherwise_the_same_episode():
    job = make_job(["capbench/lift"], Scripted("move_by([0, 0, 0.05])"), EnvConfig.of(image_size=64), ship=())
    handler = RequestHandler(job)
    setup = handler.answer(DescribeSetup(None), print)
    whole, rollout = (handler.answer(Play(setup, "capbench/lift", 0, is_rollout=flag), print) for flag in (False, True))
    assert rollout.files == {"states.json": whole.files["states.json"]} and len(whole.files) > 4
    assert whole.episode.failure and not rollout.episode.failure and rollout.episode.success is False
    assert [turn.state for turn in rollout.episode.turns] == [turn.state for turn in whole.episode.turns]


def test_files_too_large_for_memory_come_back_whole():
    files = {f"{number}.png": bytes([number]) * 400_000 * number for number in range(5)}
    with closing(FileSpool()) as spool:
        for name, content in files.items():
            spool.add(name, content)
        assert spool.read() == files


@pytest.mark.slow
def test_a_worker_that_is_forked_from_the_command_takes_the_renderer_that_the_run_names(tmp_path):
    if not ctypes.util.find_library("OSMesa"):
        pytest.skip("needs OSMesa")
    flags = ("--no-video", "--set", "image_size=128", "--out", tmp_path)
    assert (
        cli("bench", "capbench/lift", "--seeds", 0, "--set", "renderer=osmesa", *flags, PYOPENGL_PLATFORM="").returncode
        == 0
    )
    assert load_results(tmp_path).episode("capbench/lift", 0).renderer == "osmesa"


@pytest.mark.slow
def test_workers_that_are_forked_from_the_command_draw_their_own_random_numbers(tmp_path):
    (tmp_path / "dice.py").write_text("""
import os
import numpy as np

class Dice:
    def reset(self, prompt):
        pass

    def act(self, text, images):
        return f"done()  # {os.getpid()} {np.random.random()}"
""")
    flags = ("--seeds", "0-1", "--workers", 2, "--no-images", "--no-video", "--out", tmp_path / "run")
    assert cli("bench", "capbench/lift", "--agent", f"{tmp_path / 'dice.py'}:Dice", *flags).returncode == 0
    results = load_results(tmp_path / "run")
    pids, draws = zip(
        *(results.episode("capbench/lift", seed).turns[0].code.split()[-2:] for seed in (0, 1)), strict=True
    )
    assert len(set(pids)) == len(set(draws)) == 2
