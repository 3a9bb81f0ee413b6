import json
import subprocess
import sys
import threading

import pytest

from capgym.runs import load_episode
from tests.support import ROOT, cli, counts

KEY = "sk-a-key-for-the-test"


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.slow
def test_with_no_agent_named_the_expert_stacks_and_everything_is_left_behind(tmp_path):
    result = cli("run", "capbench/stack", "--seed", 11, cwd=tmp_path)
    assert result.returncode == 0 and result.stderr == ""
    assert "reads true state" in result.stdout and "| Grip(holding=True" in result.stdout and "Success" in result.stdout
    (out,) = (tmp_path / "runs").iterdir()
    assert summary(out)["format"] == 1 and summary(out)["agent"]["kind"] == "expert"
    assert counts(out) == {"capbench/stack": (1, 1, 0)}
    assert (out / "report.html").exists() and (out / "episodes/capbench-stack/11/video.mp4").stat().st_size > 10_000
    assert cli("replay", out).returncode == 0


@pytest.mark.slow
def test_a_program_that_fails_is_still_a_job_done(tmp_path):
    (tmp_path / "p.py").write_text("print('[red]\\x1b[2J°')\n1 / 0")
    options = ["--no-video", "--set", "CPU-seconds=2", "--set", "pixels=VU", "--tier", "S4"]
    result = cli(
        "run", "capbench/lift", "--program", "p.py", "--out", "out", *options, cwd=tmp_path, PYTHONIOENCODING="ascii"
    )
    assert result.returncode == 0 and "ZeroDivisionError" in result.stdout and "Failure" in result.stdout
    assert "| [red]" in result.stdout and "\x1b" not in result.stdout
    assert counts(tmp_path / "out") == {"capbench/lift": (1, 0, 0)}
    assert {"cpu_seconds": 2, "pixels": "vu", "turns": 1}.items() <= summary(tmp_path / "out")["options"].items()


@pytest.mark.slow
def test_a_model_plays_and_the_record_keeps_all_its_settings_but_the_key(server, tmp_path):
    server.replies = [f"The key is {KEY}.\n```python\n{(ROOT / 'examples/programs/stack.py').read_text()}```"]
    (tmp_path / "prompt.txt").write_text("Mine. {manual}")
    model = ["--model", "m", "--base-url", server.url.replace("//", "//user:a-password@"), "--key-variable", "MY_KEY"]
    tuning = [
        "--temperature",
        0.3,
        "--max-tokens",
        99,
        "--reasoning-effort",
        "high",
        "--timeout",
        77,
        "--prompt",
        "prompt.txt",
    ]
    extra = ["--extra", json.dumps({"top_p": 0.5, "user": KEY})]
    result = cli(
        "run", "capbench/stack", *model, *tuning, *extra, "--no-video", "--out", "out", cwd=tmp_path, MY_KEY=KEY
    )

    assert result.returncode == 0 and "Success" in result.stdout
    assert server.requests[0]["messages"][0]["content"].startswith("Mine. You control")
    assert load_episode(tmp_path / "out/episodes/capbench-stack/0").agent.settings == {
        "name": "m",
        "base_url": server.url,
        "key_variable": "MY_KEY",
        "temperature": 0.3,
        "max_tokens": 99,
        "reasoning_effort": "high",
        "timeout": 77,
        "retries": 8,
        "extra": {"top_p": 0.5, "user": "[hidden]"},
        "images": True,
        "tool": False,
        "prompt": "Mine. {manual}",
        "candidates": [],
        "keep_images": 2,
        "keep_turns": None,
        "episode_tokens": None,
    }
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert KEY.encode() not in stored and b"a-password" not in stored and KEY not in result.stdout


@pytest.mark.slow
def test_each_turn_is_shown_before_the_next_is_asked_for(server, tmp_path):
    shown = threading.Event()
    server.replies = ["print(6 * 7)", lambda request: "done()" if shown.wait(60) else (400, "nothing was shown")]
    command = [
        sys.executable,
        "-m",
        "capgym",
        "run",
        "capbench/lift",
        "--model",
        "m",
        "--base-url",
        server.url,
        "--no-video",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as process:
        for line in process.stdout:
            if "| 42" in line:
                shown.set()
    assert process.returncode == 0


@pytest.mark.slow
def test_a_run_that_is_terminated_keeps_its_turns(server, tmp_path):
    server.replies = ["print(6 * 7)", lambda request: (process.terminate(), process.wait(60), "drop")[2]]
    command = [sys.executable, "-m", "capgym", "run", "capbench/lift", "--model", "m", "--base-url", server.url]
    process = subprocess.Popen([*command, "--out", tmp_path], stdout=subprocess.DEVNULL)
    assert process.wait(120) == 143
    assert load_episode(tmp_path / "episodes/capbench-lift/0").turns[0].output == "42\n"


def test_a_server_that_keeps_failing_is_a_fault(server, tmp_path):
    server.replies = [(500, "broken")]
    result = cli(
        "run",
        "capbench/lift",
        "--model",
        "m",
        "--base-url",
        server.url,
        "--retries",
        0,
        "--no-video",
        "--out",
        tmp_path,
    )
    assert result.returncode == 1 and "not counted as a failure" in result.stderr and "Traceback" not in result.stderr
    assert counts(tmp_path) == {"capbench/lift": (1, 0, 1)}


def test_a_refused_key_is_bad_input_and_is_not_printed(server, tmp_path):
    server.replies = [(401, f"bad key {KEY}")]
    result = cli("run", "capbench/lift", "--model", "m", "--base-url", server.url, cwd=tmp_path, OPENAI_API_KEY=KEY)
    assert result.returncode == 2 and "OPENAI_API_KEY" in result.stderr and KEY not in result.stderr + result.stdout
    assert not list((tmp_path / "runs").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run capbench/stak", 'Did you mean "capbench/stack"?'),
        ("run capbench/lift --program none.py", "Cannot read the program none.py"),
        ("run capbench/lift --program file --model m", "either --program or --model"),
        ("run capbench/lift --temperature 1", "--temperature is a setting of a model"),
        ("run capbench/lift --model m --extra {", "--extra takes a JSON object"),
        ('run capbench/lift --model m --extra {"top_p":NaN}', "JSON object"),
        ("run capbench/lift --model m --prompt /dev/null", "is empty"),
        ("run capbench/lift --set turns", "NAME=VALUE"),
        ("run capbench/lift --seed -1", "--seed"),
        ("run capbench/lift --out file", "it is a file"),
        ("replay nowhere", "no folder nowhere"),
        ("replay .", "holds no episode records"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(tmp_path, arguments, message):
    (tmp_path / "file").write_text("pass")
    result = cli(*arguments.split(), cwd=tmp_path)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.slow
def test_doctor_reports_the_renderer_the_sandbox_and_the_extras():
    result = cli("doctor", MUJOCO_GL="disable")
    lines = dict(line.split(":", 1) for line in result.stdout.splitlines())
    assert result.returncode == 0 and list(lines)[:3] == ["versions", "renderer", "sandbox"]
    assert {"extra open3d", "extra dask", "extra train"} <= set(lines)
    assert "raycast" in lines["renderer"] and "seccomp" in lines["sandbox"]


def test_set_takes_only_the_envs_options(tmp_path):
    result = cli("bench", "capbench/lift", "--set", "workers=2", cwd=tmp_path)
    assert result.returncode == 2 and "--set takes an env option" in result.stderr
